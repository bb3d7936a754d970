"""Asks a server for the values of expressions, as the text that it sends."""

from dataclasses import dataclass

import psycopg
from psycopg import pq

from .expressions import ROWS

# plait has one type of text.
TEXT_TYPES = {"varchar", "bpchar"}


@dataclass(frozen=True)
class Answer:
    type: str = ""
    # One for each row.
    values: tuple[str | None, ...] = ()
    # A decimal's, if the server tells it.
    scale: int | None = None
    sqlstate: str = ""
    message: str = ""

    @property
    def value(self):
        return self.values[0] if self.values else None

    @property
    def is_ill_typed(self):
        return self.sqlstate.startswith("42")

    def agrees_with(self, other):
        """Errors need not be the same, but one that is internal agrees with nothing."""
        if self.sqlstate or other.sqlstate:
            return all(state and state != "XX000" for state in (self.sqlstate, other.sqlstate))
        return (self.type, self.values) == (other.type, other.values)

    def __str__(self):
        if self.sqlstate:
            return f"error {self.sqlstate}: {self.message[:150]}"
        return f"{', '.join('NULL' if value is None else repr(value)[:120] for value in self.values)} ({self.type})"


def type_name(oid):
    known = psycopg.postgres.types.get(oid)
    if not known:
        return str(oid)
    return ("text" if known.name in TEXT_TYPES else known.name) + ("[]" if oid == known.array_oid else "")


def ask_together(connection, expressions, rows):
    """An answer for each expression, or a single one that is an error. `rows` is empty for constants."""
    sql = "SELECT " + ", ".join(f"{it.sql} AS e{number}" for number, it in enumerate(expressions))
    is_aggregate = expressions[0].is_aggregate
    reads_table = any(it.reads_table for it in expressions)
    if reads_table:
        sql += " FROM t" if is_aggregate else ", id FROM t"
        sql += "" if rows == ROWS else f" WHERE id IN ({', '.join(map(str, rows))})"
    result = connection.pgconn.exec_(sql.encode())
    if result.status != pq.ExecStatus.TUPLES_OK:
        sqlstate = result.error_field(pq.DiagnosticField.SQLSTATE)
        assert sqlstate, f"the connection was lost at: {sql}"
        message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY).decode(errors="replace")
        return [Answer(sqlstate=sqlstate.decode(), message=message)]

    order = sorted(range(result.ntuples), key=lambda row: result.get_value(row, result.nfields - 1) or b"")
    if not reads_table:
        order *= max(len(rows), 1)

    def answer(column):
        values = (result.get_value(row, column) for row in order)
        name, modifier = type_name(result.ftype(column)), result.fmod(column)
        scale = (modifier - 4) & 0xFFFF if name == "numeric" and modifier >= 0 else None
        return Answer(name, tuple(None if it is None else it.decode(errors="replace") for it in values), scale)

    return [answer(column) for column in range(len(expressions))]


def ask(connection, expression, rows):
    return ask_together(connection, [expression], rows)[0]
