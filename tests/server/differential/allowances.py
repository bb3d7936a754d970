"""The differences from PostgreSQL that stay. Each is listed in docs/values.md."""

import re
from decimal import Decimal

ALLOWANCES = []


def allowance(test):
    ALLOWANCES.append(test)
    return test


def allowance_for(difference):
    if difference.actual.sqlstate == "XX000":
        return None
    return next((test.__name__ for test in ALLOWANCES if test(difference)), None)


def numbers(answer):
    """Those of a numeric or an array of them, with None for NULL."""
    if not answer.type.startswith("numeric") or answer.value is None:
        return []
    return [None if it == "NULL" else Decimal(it) for it in re.findall(r"[^{},]+", answer.value)]


def are_equal_numbers(it):
    return it.expected.type == it.actual.type and numbers(it.expected) == numbers(it.actual) != []


@allowance
def numeric_has_no_trailing_zeros(it):
    return are_equal_numbers(it) and not re.search(r"\.\d*0\b", it.actual.value) and it.actual.scale is None


@allowance
def a_decimal_has_one_scale_for_all_rows(it):
    return are_equal_numbers(it) and re.match(r"CASE|coalesce|greatest|least|nullif|ARRAY|array_", it.name)


@allowance
def numeric_has_38_digits_before_the_point(it):
    return it.actual.sqlstate == "22003" and any(
        n and n.is_finite() and n.adjusted() >= 38 for n in numbers(it.expected)
    )


@allowance
def numeric_has_no_nan_or_infinity(it):
    return it.actual.sqlstate and any(n and not n.is_finite() for n in numbers(it.expected))


@allowance
def char_is_not_padded(it):
    return (
        "AS char(" in it.name
        and it.expected.value
        and it.expected.value.rstrip(" ") == (it.actual.value or "").rstrip(" ")
    )


@allowance
def the_time_of_an_interval_is_at_most_292_years(it):
    hours = it.expected.type == "interval" and re.search(r"(\d+):\d\d:", it.expected.value or "")
    return it.actual.sqlstate and hours and int(hours[1]) >= 2**63 // (3600 * 10**9)


@allowance
def an_operand_that_is_not_needed_raises_no_error(it):
    """PostgreSQL computes every constant beforehand, and the operands of AND and OR in the order written."""
    is_lazy = re.search(r"CASE|coalesce|\bAND\b|\bOR\b|BETWEEN| IN \(", it.name) or it.actual.value is None
    has_failed = it.expected.sqlstate.startswith("22") and not it.actual.sqlstate
    return has_failed and is_lazy and any(operand.sqlstate.startswith("22") for operand in it.operands)


@allowance
def floats_have_a_remainder(it):
    has_floats = "%" in it.name and any(operand.type.startswith("float") for operand in it.operands)
    return has_floats and it.expected.is_ill_typed


@allowance
def only_utf8_is_converted(it):
    return it.name.startswith("convert_") and it.actual.sqlstate == "0A000" and it.operands[1].value == "LATIN1"
