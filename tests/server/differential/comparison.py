"""Finds the expressions on which the servers differ, and shrinks each to its smallest part that does."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from .allowances import allowance_for
from .answers import Answer, ask, ask_together
from .expressions import ROWS, Expression, Generator, applied, constant

EXPRESSIONS_PER_TABLE = 500
EXPRESSIONS_PER_SELECT = 20
EXAMPLES_PER_GROUP = 5
TIMED_OUT = "57014"


@dataclass
class Difference:
    expression: Expression
    rows: tuple[int, ...]
    expected: Answer
    actual: Answer
    comparison: "Comparison"

    @property
    def name(self):
        return self.expression.name

    @cached_property
    def operands(self):
        """PostgreSQL's answer for each."""
        return [ask(self.comparison.postgres, operand, self.rows) for operand in self.expression.operands]

    def __str__(self):
        columns = {
            it: ask(self.comparison.postgres, Expression(it, columns=frozenset([it])), self.rows)
            for it in sorted(self.expression.columns)
        }
        where = "".join(f"\n    where {name} = {answer}" for name, answer in columns.items())
        return f"  {self.expression.sql}{where}\n    PostgreSQL: {self.expected}\n    plait:      {self.actual}"


class Comparison:
    def __init__(self, postgres, plait):
        self.postgres, self.plait = postgres, plait
        # How many expressions PostgreSQL answered and refused, and how often each allowance was used.
        self.counts = Counter()
        # By operator or function, and then by the kind of difference.
        self.found = defaultdict(Counter)
        self.examples = defaultdict(list)

    def run(self, dice, count):
        generator = Generator(dice)
        for done in range(0, count, EXPRESSIONS_PER_TABLE):
            for statement in generator.table():
                self.postgres.execute(statement)
                self.plait.execute(statement)
            self.compare([generator.expression() for _ in range(min(EXPRESSIONS_PER_TABLE, count - done))])

    def compare(self, expressions):
        """An error hides the other values of its SELECT, so only what PostgreSQL answers is asked together."""
        answered = defaultdict(list)
        for expression in expressions:
            rows = ROWS if expression.reads_table else ()
            expected = ask(self.postgres, expression, rows)
            if expected.sqlstate:
                by_row = {row: ask(self.postgres, expression, (row,)) for row in rows}
                failing = tuple(row for row in rows if by_row[row].sqlstate)
                self.check(expression, failing[:1] or rows)
                rows = tuple(row for row in rows if row not in failing)
                expected = ask(self.postgres, expression, rows) if rows else expected
            self.counts["refused" if expected.sqlstate else "answered"] += 1
            if not expected.sqlstate:
                answered[rows, expression.is_aggregate].append((expression, expected))
        for (rows, _), cases in answered.items():
            for start in range(0, len(cases), EXPRESSIONS_PER_SELECT):
                self.compare_together(cases[start : start + EXPRESSIONS_PER_SELECT], rows)

    def compare_together(self, cases, rows):
        """Tells whether plait refused any."""
        answers = ask_together(self.plait, [expression for expression, _ in cases], rows)
        is_refused = bool(answers[0].sqlstate)
        if is_refused and len(cases) > 1:
            halves = cases[: len(cases) // 2], cases[len(cases) // 2 :]
            refusals = [self.compare_together(half, rows) for half in halves]
            if not any(refusals):
                together = Expression(", ".join(expression.sql for expression, _ in cases))
                self.record(Difference(together, rows, cases[0][1], answers[0], self))
            return True
        for (expression, expected), actual in zip(cases, answers, strict=True):
            if not expected.agrees_with(actual):
                self.explain(Difference(expression, rows, expected, actual, self))
        return is_refused

    def difference(self, expression, rows):
        expected = ask(self.postgres, expression, rows)
        if expected.sqlstate == TIMED_OUT:
            return None
        actual = ask(self.plait, expression, rows)
        return None if expected.agrees_with(actual) else Difference(expression, rows, expected, actual, self)

    def check(self, expression, rows):
        if difference := self.difference(expression, rows):
            self.explain(difference)

    def explain(self, difference):
        """Finds an allowance for each of the smallest parts that differ, or else records it."""
        if len(difference.rows) > 1 and not difference.expression.is_aggregate:
            parts = self.by_row(difference)
            for part in parts:
                self.explain(part)
            if not parts:
                self.record(difference)
        elif allowance := allowance_for(difference):
            self.counts[allowance] += 1
        elif remaining := self.without_differing_operands(difference):
            if remaining is difference:
                self.record(difference)
            else:
                self.explain(remaining)

    def by_row(self, difference):
        expression, expected, actual = difference.expression, difference.expected, difference.actual
        if len(expected.values) != len(actual.values) or expected.sqlstate:
            return [part for row in difference.rows if (part := self.difference(expression, (row,)))]
        parts = (
            Difference(
                expression,
                (row,),
                Answer(expected.type, (a,), expected.scale),
                Answer(actual.type, (b,), actual.scale),
                self,
            )
            for row, a, b in zip(difference.rows, expected.values, actual.values, strict=True)
        )
        return [part for part in parts if not part.expected.agrees_with(part.actual)]

    def without_differing_operands(self, difference):
        """Explains the operands that differ, and gives what difference is left once constants take their places."""
        expression, rows = difference.expression, difference.rows
        operands = list(expression.operands)
        for at, operand in enumerate(operands):
            if part := self.difference(operand, rows):
                self.explain(part)
                if part.expected.sqlstate or part.actual.sqlstate or expression.is_aggregate:
                    return None
                operands[at] = constant(part.actual.value, part.expected.type)
                if self.difference(operands[at], rows):
                    return None
            elif difference.expected.sqlstate and (part := self.ill_typed_part(operand, rows)):
                self.explain(part)
                return None
        if tuple(operands) == expression.operands:
            return difference
        return self.difference(applied(expression.form, operands), rows)

    def ill_typed_part(self, expression, rows):
        """A part that only plait takes, in an expression that it then refuses for its values."""
        if not ask(self.postgres, expression, rows).is_ill_typed:
            return None
        parts = (self.difference(it, rows) or self.ill_typed_part(it, rows) for it in expression.operands)
        return next(filter(None, parts), None)

    def record(self, difference):
        expected, actual = difference.expected, difference.actual
        kind = expected.sqlstate or expected.type, actual.sqlstate or actual.type
        seen = self.found[difference.name]
        seen[kind] += 1
        examples = self.examples[difference.name]
        if len(examples) < EXAMPLES_PER_GROUP * (2 if seen[kind] == 1 else 1):
            example = str(self.of_constants(difference) or difference)
            if example not in examples:
                examples.append(example)

    def of_constants(self, difference):
        """The same difference, with each operand replaced by its value, if it then remains."""
        expression = difference.expression
        if not expression.form or any(len(value.values) != 1 for value in difference.operands):
            return None
        operands = [
            constant(value.value, value.type) if operand.form or operand.columns else operand
            for operand, value in zip(expression.operands, difference.operands, strict=True)
        ]
        plain = self.difference(applied(expression.form, operands), difference.rows)
        return (
            plain
            if plain
            and (plain.expected.values, plain.actual.values) == (difference.expected.values, difference.actual.values)
            else None
        )

    def report(self):
        groups = (
            f"{name}: {self.found[name].total()} times\n" + "\n".join(self.examples[name])
            for name in sorted(self.found)
        )
        return "\n\n".join(groups)
