"""Values and parameters on the wire, compared byte for byte with those of a real PostgreSQL."""

import psycopg
import pytest
from conftest import refusal
from psycopg.pq import DiagnosticField

VALUES = {
    "bool": ["t", "f"],
    "int2": ["-32768"],
    "int4": ["2147483647"],
    "int8": ["-9223372036854775808"],
    "float4": ["-0", "1e-45", "1234567", "NaN"],
    "float8": ["0.1", "1e15", "-Infinity"],
    "numeric": ["0", "-12345.678", "1e30", "0." + "0" * 37 + "1", "9" * 38 + "." + "9" * 38],
    "text": ["", "NULL", "a 'b' \"c\" \\ {é,}"],
    "bytea": ["\\x", "\\x00ff5c"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "date": ["1999-12-31", "0044-03-15 BC", "infinity", "-infinity"],
    "time": ["00:00", "24:00", "01:02:03.000004"],
    "timestamp": ["1969-12-31 23:59:59.999999", "0001-12-31 01:00 BC", "infinity", "-infinity"],
    "timestamptz": ["2024-02-29 01:00+05:30", "0044-03-15 12:00+00 BC", "infinity", "-infinity"],
    "interval": ["0", "24 hours", "-1 year 2 mons -3 days 04:05:06.000007", "1000000 years"],
}


def oid(name):
    known = psycopg.postgres.types[name.removesuffix("[]")]
    return known.array_oid if name.endswith("[]") else known.oid


def answer(connection, sql, values=(), types=None, is_binary=False, gives_binary=False):
    """The columns' types and the rows' bytes, or else the class of the error."""
    values = [value.encode() if isinstance(value, str) else value for value in values]
    result = connection.pgconn.exec_params(sql.encode(), values, types, [is_binary] * len(values), gives_binary)
    if sqlstate := result.error_field(DiagnosticField.SQLSTATE):
        return sqlstate[:2]
    columns = range(result.nfields)
    return [result.ftype(n) for n in columns], [
        [result.get_value(r, n) for n in columns] for r in range(result.ntuples)
    ]


def array_of(texts):
    return "{" + "".join('"' + text.replace("\\", "\\\\").replace('"', '\\"') + '",' for text in texts) + "NULL}"


@pytest.mark.parametrize("element", VALUES)
def test_values_go_both_ways_in_both_formats(postgres, db, element):
    for name, texts in (element, VALUES[element]), (element + "[]", ["{}", array_of(VALUES[element])]):
        types = [oid(name)]
        for connection in postgres, db:
            connection.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t (n INT, v {name})")
        for n, text in enumerate([*texts, None]):
            _, [[binary]] = answer(postgres, "SELECT $1", [text], types, gives_binary=True)
            for value, is_binary in (text, False), (binary, True):
                for sql in "SELECT $1", f"INSERT INTO t VALUES ({n}, $1)":
                    expected = answer(postgres, sql, [value], types, is_binary)
                    assert answer(db, sql, [value], types, is_binary) == expected, (name, text, is_binary)
        for gives_binary in False, True:
            ours, theirs = (
                answer(it, "SELECT v FROM t ORDER BY n", gives_binary=gives_binary) for it in (db, postgres)
            )
            assert ours == theirs


TABLE = """
    CREATE TABLE t (id INT, name TEXT, price DECIMAL(5,2), at TIMESTAMP, day DATE, clock TIME, key UUID);
    INSERT INTO t VALUES (1, 'b', 1.25, '2024-07-01 12:00', '2024-07-01', '12:00', 'a0eebc999c0b4ef8bb6d6bb9bd380a11'),
        (2, 'a', 2.50, NULL, NULL, NULL, NULL)
"""
UNTYPED = [
    # As JDBC sends setTimestamp, setDate and setTime from Berlin.
    ("SELECT id FROM t WHERE at = $1", "2024-07-01 12:00:00+02"),
    ("SELECT id FROM t WHERE day = $1", "2024-07-01 +02"),
    ("SELECT id FROM t WHERE clock = $1", "12:00:00+01"),
    ("SELECT $1::timestamptz", "2024-07-01 12:00:00+02"),
    ("SELECT id FROM t WHERE key = $1", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"),
    ("SELECT $1::numeric", "1.50"),
    ("SELECT $1::numeric", "0.123456789012345"),
    ("SELECT $1::numeric(4,1)", "1.25"),
    ("SELECT id FROM t WHERE price = $1", "1.254"),
    ("SELECT price * $1 FROM t ORDER BY id", "1.005"),
    ("SELECT CASE WHEN id = 1 THEN $1 ELSE id END FROM t ORDER BY t.id", "7"),
    ("SELECT CASE WHEN $1 THEN 1 END", "yes"),
    ("SELECT id FROM t UNION SELECT $1 ORDER BY 1", "10"),
    ("SELECT coalesce(day, $1) FROM t ORDER BY id", "infinity"),
    ("SELECT round(price, $1) FROM t ORDER BY id", "1"),
    ("SELECT round($1)", "2.5"),
    ("SELECT left('abc', $1)", "2"),
    ("SELECT left($1, 1)", "12"),
    ("SELECT $1", "1"),
    ("SELECT at + $1 FROM t WHERE id = 1", "1 day 02:00"),
    ("SELECT id FROM t WHERE id = ANY($1)", "{2,3}"),
    ("SELECT id FROM t WHERE id IN ($1, 5)", "2"),
    ("SELECT name FROM t ORDER BY $1, id", "1"),
    ("SELECT id FROM t ORDER BY id LIMIT $1", "1"),
    ("SELECT id FROM t ORDER BY id OFFSET $1", "1"),
    ("SELECT id FROM t ORDER BY id FETCH FIRST $1 ROWS ONLY", "1"),
    ("SELECT id FROM t WHERE id = $1", "1.5"),
    ("SELECT id FROM t WHERE id = $1", "3000000000"),
    ("SELECT CASE WHEN false THEN $1 ELSE 1 END", "x"),
]
TYPED = [
    ("SELECT name FROM t ORDER BY $1, id", "1", "int4"),
    ("SELECT count(*) FROM t GROUP BY $1", "1", "int2"),
    ("SELECT id FROM t ORDER BY id FETCH FIRST $1 ROWS ONLY", "1", "int4"),
    ("SELECT id FROM t ORDER BY id LIMIT $1", None, "int8"),
    ("SELECT $1 ^ 2", "-3", "int2"),
    ("SELECT $1 * $1", "200", "int2"),
    ("SELECT $1::text", "1.50", "numeric"),
    ("SELECT $1[2]", "{a,b}", "text[]"),
    ("SELECT 'a%' LIKE 'a!%' ESCAPE $1", "!", "varchar"),
    ("SELECT substring('abc' FROM $1)", "2", "int4"),
    ("SELECT substring('a2c' FROM $1)", "2", "text"),
    ("SELECT extract(year FROM $1)", "2024-07-01", "date"),
    ("SELECT id FROM t WHERE at = $1", "2024-07-01 12:00:00+02", "timestamp"),
    ("SELECT id FROM t WHERE id = $1", "1", "text"),
]


def test_a_parameter_has_the_meaning_that_postgresql_gives_it(postgres, db):
    for connection in postgres, db:
        connection.execute(TABLE)
    cases = [(sql, [value], None) for sql, value in UNTYPED] + [(sql, [it], [oid(name)]) for sql, it, name in TYPED]
    answers = ((case, answer(db, *case), answer(postgres, *case)) for case in cases)
    assert [(case, ours, theirs) for case, ours, theirs in answers if ours != theirs] == []


def test_a_statement_is_described_as_postgresql_describes_it(postgres, db):
    def described(connection, sql):
        connection.pgconn.prepare(b"", sql.encode())
        result = connection.pgconn.describe_prepared(b"")
        return [result.param_type(n) for n in range(result.nparams)], [result.ftype(n) for n in range(result.nfields)]

    for connection in postgres, db:
        connection.execute(TABLE)
    # A position in text is a BIGINT.
    wider = "SELECT left('abc', $1)"
    assert described(db, wider) == ([oid("int8")], [oid("text")])
    answers = ((sql, described(db, sql), described(postgres, sql)) for sql, _ in UNTYPED if sql != wider)
    assert [(sql, ours, theirs) for sql, ours, theirs in answers if ours != theirs] == []


def test_typed_parameters_stand_in_plaits_own_clauses(serve, tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    db, path = serve("--allow-write", folder).connect(), str(folder / "n.csv")
    db.execute("COPY (SELECT %b AS n UNION ALL SELECT 2) TO %b", [1, path])
    db.execute("CREATE TABLE t WITH (path = %b, header = %b)", [path, True])
    assert db.execute("SELECT max(n) FROM %b", [path]).fetchall() == [(2,)]
    top = "SELECT n FROM (SELECT n, row_number() OVER (ORDER BY n) AS place FROM t) ranked WHERE place <= %b"
    assert db.execute(top, [1]).fetchall() == [(1,)]
    db.execute("SET batch_rows = %b", [7])
    assert db.execute("SHOW batch_rows").fetchone()[-1] == "7"
    db.execute("DECLARE c CURSOR FOR SELECT n FROM t ORDER BY n")
    assert db.execute("FETCH %b FROM c", [1]).fetchall() == [(1,)]


def test_a_bad_parameter_is_named(db):
    assert "parameter $2" in str(refusal(db, "SELECT %s::int, %s::uuid", ["1", "2"]))
    too_long = (2**62).to_bytes(8, "big") + bytes(8)
    assert answer(db, "SELECT $1", [too_long], [oid("interval")], is_binary=True) == b"22"
