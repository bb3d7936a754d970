"""Random expressions, and the table whose columns they read."""

import itertools
import re
from dataclasses import dataclass

from .forms import DECIMALS, FORMS, Form
from .kinds import KINDS, SPECIALS, TYPES

ROWS = (0, 1, 2, 3)
COLUMNS = {kind: [f"{kind.replace('[]', 's')}_{copy}" for copy in ("ab" if kind in TYPES else "a")] for kind in KINDS}
# What may stand for a kind, since it is cast without being asked.
NARROWER = {
    "integer": ["smallint"],
    "bigint": ["integer"],
    "numeric": [*DECIMALS, *DECIMALS, "integer", "bigint"],
    "double": ["real", "integer", "numeric"],
    "text": ["varchar"],
    "timestamp": ["date"],
    "timestamptz": ["date", "timestamp"],
}
ILL_TYPED_SHARE = 0.1


@dataclass(frozen=True)
class Expression:
    sql: str
    form: Form | None = None
    operands: tuple["Expression", ...] = ()
    columns: frozenset[str] = frozenset()

    @property
    def name(self):
        return self.form.name if self.form else "a column" if self.columns else "a constant"

    @property
    def is_aggregate(self):
        return bool(self.form and self.form.is_aggregate)

    @property
    def reads_table(self):
        return bool(self.columns) or self.is_aggregate


def applied(form, operands):
    def written(operand, after):
        is_subscripted = after.startswith("[") and not operand.columns
        return f"({operand.sql})" if operand.form or is_subscripted else operand.sql

    sql = form.pieces[0] + "".join(
        written(it, after) + after for it, after in zip(operands, form.pieces[1:], strict=True)
    )
    return Expression(sql, form, tuple(operands), frozenset().union(*(operand.columns for operand in operands)))


def quoted(value):
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'"


def constant(value, sql_type):
    return Expression(f"{quoted(value)}::{sql_type}")


class Choices:
    def __init__(self, forms):
        self.forms = forms
        self.totals = list(itertools.accumulate(form.weight for form in forms))

    def draw(self, dice):
        return dice.choices(self.forms, cum_weights=self.totals)[0]


ALL_FORMS = Choices(FORMS)
FORMS_BY_RESULT = {kind: Choices([form for form in FORMS if form.result == kind]) for kind in TYPES}


class Generator:
    def __init__(self, dice):
        self.dice = dice

    def table(self):
        """The statements that make the table `t`, with new values."""
        columns = [(name, KINDS[kind]) for kind, names in COLUMNS.items() for name in names]
        rows = (f"({row}, {', '.join(quoted(kind.value(self.dice)) for _, kind in columns)})" for row in ROWS)
        return [
            "DROP TABLE IF EXISTS t",
            f"CREATE TABLE t (id integer, {', '.join(f'{name} {kind.sql}' for name, kind in columns)})",
            f"INSERT INTO t VALUES {', '.join(rows)}",
        ]

    def expression(self):
        form = ALL_FORMS.draw(self.dice)
        column_share = self.dice.choice([0, 0, 0.6, 0.6, 1])
        kinds = [self.dice.choice(choices) for choices in form.operands]
        depth = self.dice.choice([0, 0, 0, 1, 1, 2])
        if kinds and self.dice.random() < ILL_TYPED_SHARE:
            at = self.dice.randrange(len(kinds))
            # Any other integer as a count could ask for gigabytes.
            kinds[at] = self.dice.choice([kind for kind in TYPES if kinds[at] != "count" or "int" not in kind])
            depth = 0
        return applied(form, [self.operand(kind, depth, column_share) for kind in kinds])

    def operand(self, kind, depth, column_share):
        if kind in NARROWER and self.dice.random() < (0.6 if kind == "numeric" else 0.15):
            kind = self.dice.choice(NARROWER[kind])
        if kind not in SPECIALS and depth > 0 and self.dice.random() < 0.7:
            form = FORMS_BY_RESULT[kind].draw(self.dice)
            kinds = [self.dice.choice(choices) for choices in form.operands]
            return applied(form, [self.operand(kind, depth - 1, column_share) for kind in kinds])
        if self.dice.random() < column_share:
            name = self.dice.choice(COLUMNS[kind])
            return Expression(name, columns=frozenset([name]))
        return self.constant(kind)

    def constant(self, kind):
        value, sql_type = KINDS[kind].value(self.dice), KINDS[kind].sql
        style = self.dice.random()
        if style < (0.6 if sql_type == "text" else 0.1):
            return Expression(quoted(value))
        if value and style < 0.8 and sql_type in ("integer", "numeric", "boolean"):
            return Expression(f"({value})" if value.startswith("-") else value)
        if value and style > 0.8 and re.fullmatch(r"date|time\w*|interval|uuid", sql_type):
            return Expression(f"({sql_type} {quoted(value)})")
        return constant(value, sql_type)
