"""The differences from PostgreSQL that stay. Each is listed in docs/values.md.

An allowance is asked about one row, and its name is what a run counts it under.
"""

import math
import re
from decimal import Decimal
from fractions import Fraction

from .answers import ask
from .expressions import Expression, applied
from .forms import precedence

ALLOWANCES = []
OUT_OF_RANGE = "22003"
UNSUPPORTED = "0A000"
AMBIGUOUS = "42725"
FORMS_OF_TWO_OPERATORS = {form.name for form in precedence()}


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


def finite_numbers(answer):
    return [number for number in numbers(answer) if number and number.is_finite()]


def are_equal_numbers(it):
    return it.expected.type == it.actual.type and numbers(it.expected) == numbers(it.actual) != []


def fails_for_its_value(answer):
    return answer.sqlstate and not answer.is_ill_typed


def is_null(answer):
    return not answer.sqlstate and answer.value is None


def call(it):
    """With the types of its operands, as in `real % real`. That of a bare literal is `unknown`."""
    types = (
        "unknown" if re.fullmatch(r"NULL|'([^']|'')*'", operand.sql) else answer.type
        for operand, answer in zip(it.expression.operands, it.operands, strict=True)
    )
    pieces = it.expression.form.pieces if it.expression.form else [it.name]
    return pieces[0] + "".join(name + piece for name, piece in zip(types, pieces[1:], strict=True))


# Numbers


@allowance
def numeric_has_no_trailing_zeros(it):
    return are_equal_numbers(it) and not re.search(r"\.\d*0\b", it.actual.value) and it.actual.scale is None


@allowance
def a_decimal_has_one_scale_for_all_rows(it):
    unites = r"CASE|coalesce|greatest|least|nullif|ARRAY|array_|_ \|\| _|extract\(julian"
    return are_equal_numbers(it) and re.match(unites, it.name)


@allowance
def numeric_has_38_digits_before_the_point(it):
    return it.actual.sqlstate == OUT_OF_RANGE and any(n.adjusted() >= 38 for n in finite_numbers(it.expected))


@allowance
def numeric_has_38_digits_after_the_point(it):
    """It rounds to them, or fails if that would leave too few significant digits."""
    expected, actual = numbers(it.expected), numbers(it.actual)
    if it.actual.sqlstate == OUT_OF_RANGE:
        is_tiny_literal = re.search(r"e-\d{3} is out of range for NUMERIC", it.actual.message)
        return is_tiny_literal or any(number.adjusted() < -22 for number in finite_numbers(it.expected))

    def is_rounded(a, b):
        return a == b or None not in (a, b) and a.is_finite() and abs(Fraction(a) - Fraction(b)) * 10**38 <= 1

    has_more = any(number.as_tuple().exponent < -38 for number in finite_numbers(it.expected))
    return has_more and len(expected) == len(actual) and all(map(is_rounded, expected, actual))


@allowance
def numeric_has_no_nan_or_infinity(it):
    if "as a decimal is not supported" in it.actual.message:
        return True
    return fails_for_its_value(it.actual) and any(n and not n.is_finite() for n in numbers(it.expected))


@allowance
def decimal_arithmetic_has_38_digits_in_all(it):
    is_arithmetic = re.fullmatch(r"_ [-+*] _|(sum|lcm|round|trunc)\(.*", it.name) and it.actual.sqlstate == OUT_OF_RANGE
    return is_arithmetic and any(len(number.as_tuple().digits) > 38 for number in finite_numbers(it.expected))


@allowance
def a_sum_of_floats_is_rounded_once(it):
    if not re.match(r"(sum|avg)\(", it.name) or not it.expected.type == it.actual.type in ("float4", "float8"):
        return False
    terms = [abs(float(value)) for value in it.operands[0].values if value]
    error = max(terms, default=0) * (1e-6 if it.actual.type == "float4" else 1e-15)
    return (
        it.expected.value
        and it.actual.value
        and math.isclose(float(it.expected.value), float(it.actual.value), rel_tol=0, abs_tol=error)
    )


@allowance
def a_mean_of_floats_does_not_overflow(it):
    return it.name.startswith("avg(") and it.expected.sqlstate == OUT_OF_RANGE and it.actual.type == "float8"


@allowance
def a_number_that_does_not_fit_its_pattern_is_shown(it):
    """PostgreSQL overflows on V and RN, and reads its own output for TH."""
    is_shown = re.match(r"to_char\((int\d|numeric|float\d),", call(it)) and not it.actual.sqlstate
    if is_shown and it.expected.sqlstate:
        return re.search(r"V|RN|TH", it.operands[1].value or "", re.IGNORECASE)
    return is_shown and "#" in (it.expected.value or "") and "#" in (it.actual.value or "")


@allowance
def a_cube_root_is_not_the_c_librarys(it):
    is_root = it.name in ("cbrt(_)", "||/ _") and it.expected.value and it.actual.value
    return is_root and math.isclose(float(it.expected.value), float(it.actual.value), rel_tol=1e-15)


# Text and times


@allowance
def a_cast_names_no_field_of_an_interval(it):
    return it.actual.sqlstate == UNSUPPORTED and re.match(r"the type INTERVAL [A-Z]", it.actual.message)


@allowance
def distinct_intervals_have_no_sum(it):
    return "(DISTINCT) of intervals is not supported" in it.actual.message


@allowance
def there_is_no_time_with_a_zone(it):
    return it.expected.type == "timetz" and it.actual.is_ill_typed


@allowance
def a_date_past_the_last_timestamp_does_not_compare_with_one(it):
    is_far = any(re.match(r"\d{6,}-", operand.value or "") for operand in it.operands)
    return is_far and it.expected.type == "bool" and "the timestamp is out of range" in it.actual.message


@allowance
def an_interval_has_no_stray_punctuation(it):
    return not it.expected.sqlstate and re.match(r"""'[^']*[{"\\%][^']*' is not an INTERVAL""", it.actual.message)


@allowance
def to_timestamp_rounds_the_seconds_since_1970(it):
    if it.name != "to_timestamp(_)" or not it.expected.value or not it.actual.value:
        return False
    if it.operands[0].type == "numeric":
        # PostgreSQL makes a float of it first.
        exact = Expression(f"abs(extract(epoch FROM timestamptz '{it.actual.value}') - {it.operands[0].value}) <= 5e-7")
        return ask(it.comparison.postgres, exact, ()).value == "t"
    distance = Expression(f"abs(extract(epoch FROM timestamptz '{it.expected.value}' - '{it.actual.value}'))")
    return ask(it.comparison.postgres, distance, ()).value == "0.000001"


@allowance
def a_zone_is_not_made_of_two_names_and_an_offset(it):
    return re.search(r"the time zone '([^\d']+\d+[^\d']+|[-+]?\d*\.\d+)' is not known", it.actual.message)


@allowance
def a_pattern_with_a_percent_sign_is_strftimes(it):
    return re.match(r"to_(char|date|timestamp)\(_, _", it.name) and re.search(r"%[A-Za-z]", it.operands[1].value or "")


@allowance
def a_bare_literal_for_to_timestamp_is_text(it):
    return call(it) == "to_timestamp(unknown)" and it.actual.type == "timestamp" and it.actual.value is None


@allowance
def a_date_past_the_last_timestamp_has_fields(it):
    return it.name.startswith("date_part(") and "date out of range" in it.expected.message and not it.actual.sqlstate


@allowance
def a_day_of_the_week_is_at_most_7(it):
    return re.match(r"to_date|to_timestamp", it.name) and "the day of the week is out of range" in it.actual.message


@allowance
def char_is_not_padded(it):
    return "AS char(" in it.name and it.expected.value and it.expected.value.rstrip(" ") == it.actual.value


@allowance
def only_utf8_is_converted(it):
    return it.name.startswith("convert_") and it.actual.sqlstate == UNSUPPORTED and it.operands[1].value == "LATIN1"


@allowance
def the_time_of_an_interval_is_at_most_292_years(it):
    hours = it.expected.type == "interval" and re.search(r"(\d+):\d\d:", it.expected.value or "")
    return fails_for_its_value(it.actual) and hours and int(hours[1]) >= 2**63 // (3600 * 10**9)


@allowance
def an_interval_has_no_iso_year_or_julian_day(it):
    is_formatted = re.fullmatch(r"to_char\((time|interval), \w+\)", call(it)) and fails_for_its_value(it.actual)
    return is_formatted and re.search(r"IY|IW|ID|I\b|J", it.operands[1].value or "")


@allowance
def an_array_of_arrays_is_a_list_of_lists(it):
    if re.search(r"(ANY|ALL) \(_|^array_", it.name):
        return "could not find array type" in it.expected.message and not it.actual.sqlstate
    return it.name.startswith("ARRAY[") and it.actual.type == "json" and it.operands[0].type.endswith("[]")


# When an error is raised


@allowance
def an_operand_that_is_not_needed_raises_no_error(it):
    """PostgreSQL computes every constant beforehand, and conditions in the order written."""
    is_lazy = (
        re.search(r"CASE|coalesce|\bAND\b|\bOR\b| IN \(|(ANY|ALL) \(|^(ROW)?\(_, _\)", it.name)
        or it.actual.value is None
    )
    has_failed = fails_for_its_value(it.expected) and not it.actual.sqlstate
    if has_failed and it.actual.value is None and it.name in FORMS_OF_TWO_OPERATORS:
        return any(map(is_null, it.operands))
    # Alone, such an operand fails here too, but only for its value.
    if is_lazy and it.expected.sqlstate == AMBIGUOUS and not it.actual.sqlstate:
        return any(operand.sqlstate == AMBIGUOUS for operand in it.operands) or it.name.startswith(("gcd(", "lcm("))
    return has_failed and is_lazy and any(map(fails_for_its_value, it.operands))


@allowance
def a_field_of_a_row_can_raise_an_error_though_another_decides(it):
    is_refused = not it.expected.sqlstate and fails_for_its_value(it.actual)
    return is_refused and re.match(r"(ROW)?\(_, _\)", it.name) and any(map(fails_for_its_value, it.operands))


@allowance
def a_field_that_a_type_lacks_is_refused_though_no_row_reaches_it(it):
    is_refused = not it.expected.sqlstate and it.actual.sqlstate == UNSUPPORTED and "has no field" in it.actual.message
    return is_refused and any(map(fails_for_its_value, it.operands))


@allowance
def an_operand_beside_a_null_can_raise_an_error(it):
    """PostgreSQL drops a call that has a constant NULL as an operand."""
    has_null = not it.expected.sqlstate and any(map(is_null, [it.expected, *it.operands]))
    can_fail = it.name in FORMS_OF_TWO_OPERATORS or any(map(fails_for_its_value, it.operands))
    return has_null and fails_for_its_value(it.actual) and can_fail


@allowance
def a_bad_unit_or_zone_is_refused_for_null_and_infinity_too(it):
    is_passed_on = not it.expected.sqlstate and it.expected.value in (None, "infinity", "-infinity")
    is_refused = re.search(r"has no field|not a unit|time zone", it.actual.message)
    return is_passed_on and is_refused and re.match(r"extract|date_part|date_trunc|timezone|_ AT TIME ZONE", it.name)


@allowance
def array_position_never_starts_at_null(it):
    return it.name == "array_position(_, _, _)" and it.operands[2].value is None and it.expected.value is None


@allowance
def a_like_pattern_that_ends_in_its_escape_fails_only_if_it_is_constant(it):
    """PostgreSQL fails if the match gets that far."""
    return "must not end with escape" in it.expected.message or "cannot end with its escape" in it.actual.message


# Where PostgreSQL overflows or loses digits, and says nothing


@allowance
def infinity_has_no_age(it):
    is_refused = it.name.startswith("age(") and fails_for_its_value(it.actual)
    return is_refused and any("infinity" in (operand.value or "") for operand in it.operands)


@allowance
def too_many_weeks_are_an_error(it):
    is_refused = it.name == "make_interval(weeks => _)" and fails_for_its_value(it.actual)
    return is_refused and abs(7 * int(it.operands[0].value)) >= 2**31


@allowance
def right_can_drop_any_number_of_characters(it):
    return it.name == "right(_, _)" and it.operands[1].value == str(-(2**31)) and it.actual.value == ""


@allowance
def width_bucket_is_exact(it):
    if not it.name.startswith("width_bucket(") or not it.expected.value or not it.actual.value:
        return False
    if not all(math.isfinite(float(operand.value)) for operand in it.operands):
        return False
    value, low, high, count = (Fraction(operand.value) for operand in it.operands)
    return int(it.actual.value) == math.floor((value - low) / (high - low) * count) + 1


# What only plait takes

FURTHER_CALLS = {
    "floats_have_a_remainder": r".*(float\d %|% float\d).*",
    "any_integer_casts_to_and_from_boolean": r"(CAST\(|- )?(int[28](\[\])?( AS |::)boolean|bool(\[\])?( AS |::)(smallint|bigint|int[28])).*",
    "round_and_log_take_floats": r"(round|trunc)\(float\d, \w+\)|log\((float\d, \w+|\w+, float\d)\)",
    "gcd_lcm_and_to_hex_take_smallint": r"(gcd|lcm|to_hex)\((int2|unknown)(, (int2|unknown))?\)",
    "digests_and_encode_take_text": r"(sha\d+|encode)\(text(, \w+)?\)",
    "bytes_can_be_decoded_and_trimmed": r"decode\(bytea, \w+\)|trim\(\w+ FROM bytea\)",
    "min_and_max_take_any_type": r"(min|max)\((bool|bytea|uuid)\)",
    "time_and_interval_meet": r"(CASE|coalesce|greatest|least|ARRAY)(?=.*\btime\b).*\binterval\b.*",
    "to_timestamp_takes_a_time": r"to_timestamp\((date|timestamp|timestamptz|text)\)",
}


@allowance
def some_calls_that_postgresql_lacks_are_taken(it):
    is_taken = it.expected.is_ill_typed and not it.actual.sqlstate
    return is_taken and any(re.fullmatch(pattern, call(it)) for pattern in FURTHER_CALLS.values())


@allowance
def a_position_can_be_a_bigint(it):
    counts = re.match(r"\w+\(", it.name) or re.fullmatch(r"date [-+] int8|int8 \+ date", call(it))
    if not it.expected.is_ill_typed or it.actual.sqlstate or not counts:
        return False
    operands = zip(it.expression.operands, it.operands, strict=True)
    narrowed = [
        Expression(f"({operand.sql})::int4", columns=operand.columns) if answer.type == "int8" else operand
        for operand, answer in operands
    ]
    expected = ask(it.comparison.postgres, applied(it.expression.form, narrowed), it.rows)
    return expected.sqlstate == OUT_OF_RANGE or expected.agrees_with(it.actual)


@allowance
def a_subscript_can_be_a_bigint(it):
    if it.name.startswith("_[") and is_null(it.operands[0]):
        return it.actual.sqlstate == OUT_OF_RANGE
    return it.name.startswith("_[") and it.expected.message == "integer out of range" and not it.actual.sqlstate


@allowance
def a_bare_literal_that_fits_several_overloads_takes_the_usual_one(it):
    return it.expected.sqlstate == AMBIGUOUS and "unknown" in call(it) and not it.actual.sqlstate


@allowance
def a_bare_literal_for_any_array_is_an_array_of_text(it):
    return "could not determine polymorphic type" in it.expected.message and not it.actual.sqlstate


@allowance
def arrays_meet_if_their_elements_do(it):
    types = {operand.type.removesuffix("[]") for operand in it.operands}
    has_array = any(operand.type.endswith("[]") for operand in it.operands)
    families = r"int\d|numeric|float\d", r"date|timestamp|timestamptz", r"time|interval"
    is_mixed = any(sum(bool(re.fullmatch(family, name)) for name in types) > 1 for family in families)
    return it.expected.sqlstate == "42883" and not it.actual.sqlstate and has_array and is_mixed


@allowance
def text_and_varchar_are_one_type(it):
    return (
        re.search(r"does not exist: .*character varying\[\]", it.expected.message)
        and "text[]" in it.expected.message
        and not it.actual.sqlstate
    )


@allowance
def there_are_no_bit_strings(it):
    return call(it).startswith("get_bit(unknown,")


@allowance
def a_time_is_read_from_an_iso_timestamp(it):
    is_cast = re.fullmatch(r"CAST\(_ AS time\)|_::time", it.name) and not it.actual.sqlstate
    return is_cast and it.expected.sqlstate and re.search(r"\dT\d", it.operands[0].value or "")


@allowance
def date_bin_takes_months(it):
    return it.name.startswith("date_bin(") and it.expected.sqlstate == UNSUPPORTED and not it.actual.sqlstate
