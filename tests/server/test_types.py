import math
import random
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest
from conftest import refusal

TEXTS = ["", "it's", "''; DROP TABLE t; --", "\\", "$1", 'a\nb\t"c"', "NULL", "{é,日本}", " ${HOME} "]
# plait's type, PostgreSQL's, and values.
COLUMNS = [
    ("BOOLEAN", "bool", [True, False]),
    ("TINYINT", "int2", [-128, 127]),
    ("SMALLINT", "int2", [-32768, 32767]),
    ("INT", "int4", [-(2**31), 2**31 - 1]),
    ("BIGINT", "int8", [-(2**63), 2**63 - 1, 0]),
    ("BIGINT UNSIGNED", "numeric", [2**64 - 1]),
    ("REAL", "float4", [1.5, -0.25, math.inf]),
    ("DOUBLE", "float8", [0.1, -1e300, 5e-324, 123456789012345678.0, -math.inf]),
    ("DECIMAL(38,9)", "numeric(38,9)", [Decimal("-" + "9" * 29 + ".000000001"), Decimal("1E+4"), Decimal("1E-9"), 0]),
    ("NUMERIC", "numeric", [Decimal("-1E+37"), Decimal("1E-38"), Decimal("1.5")]),
    ("UUID", "uuid", [uuid.UUID(int=7)]),
    ("VARCHAR", "text", TEXTS),
    ("BYTEA", "bytea", [b"", b"\x00\xff'\\"]),
    ("DATE", "date", [date(1, 1, 1), date(1999, 12, 31), date(9999, 12, 31)]),
    ("TIME", "time", [time(0), time(23, 59, 59, 999_990)]),
    ("TIMESTAMP", "timestamp", [datetime(1969, 12, 31, 23, 59, 59, 1), datetime(9999, 1, 2, 3, 4, 5)]),
    ("TIMESTAMPTZ", "timestamptz", [datetime(2024, 2, 29, 1, tzinfo=timezone(timedelta(hours=5, minutes=30)))]),
    ("INTERVAL", "interval", [timedelta(0), timedelta(days=-3, microseconds=5), timedelta(days=1, seconds=3661.5)]),
    ("BIGINT[]", "int8[]", [[], [1, None, -(2**40)]]),
    ("VARCHAR[]", "text[]", [TEXTS, [None]]),
    ("DATE[]", "date[]", [[date(2020, 1, 1)]]),
]


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_values_come_back_as_they_went_in(db, placeholder):
    for kind, name, values in COLUMNS:
        db.execute(f"CREATE TABLE t (n INT, v {kind})")
        for row in enumerate([*values, None]):
            db.execute(f"INSERT INTO t VALUES (%s, {placeholder})", row)
        for binary in False, True:
            result = db.execute("SELECT v FROM t ORDER BY n", binary=binary)
            assert (result.description[0].type_display, [v for (v,) in result]) == (name, [*values, None])
        db.execute("DROP TABLE t")


def test_text_is_as_postgresql_writes_it(server):
    written = {
        "true": "t",
        "1e20::DOUBLE": "1e+20",
        "0.00001::DOUBLE": "1e-05",
        "100::DOUBLE": "100",
        "'NaN'::DOUBLE": "NaN",
        "1.50::DECIMAL(5,2)": "1.50",
        "DATE '0001-01-01' - INTERVAL '1 day'": "0001-12-31 00:00:00 BC",
        "TIMESTAMPTZ '2020-01-01 12:00:00.120+02:00'": "2020-01-01 10:00:00.12+00",
        "INTERVAL '14 months -1 day 90 minutes'": "1 year 2 mons -1 days +01:30:00",
        "TIMESTAMP '2020-01-03 01:00:00' - TIMESTAMP '2020-01-01 00:00:00'": "2 days 01:00:00",
        "['a b', NULL, 'null']": '{"a b",NULL,"null"}',
        "[[1], [2, 3]]": "[[1],[2,3]]",
        "named_struct('a', 1)": '{"a":1}',
    }
    done = server.psql(*(f"SELECT {value}" for value in written))
    assert done.stdout.splitlines() == list(written.values()), done.stderr


def test_random_decimals_and_texts_survive_both_formats(db):
    generator = random.Random(1)
    for _ in range(100):
        number = Decimal(generator.randrange(-(10**12), 10**12)).scaleb(generator.randrange(-20, 10))
        text = "".join(generator.choices("'\"\\$1;-/*\n Eé{},", k=generator.randrange(8)))
        binary = generator.random() < 0.5
        row = db.execute("SELECT %b, %t, %b, %t, %b", [number, number, text, text, [text]], binary=binary).fetchone()
        assert row == (number, number, text, text, [text])


def test_parameters_stand_wherever_a_constant_can(db):
    db.execute("CREATE TABLE t (id INT, name VARCHAR, born DATE)")
    db.execute("INSERT INTO t VALUES (%s, %s, %s), (2, 'b', NULL), (3, 'c', NULL)", ["1", "a", "2020-01-02"])
    key = uuid.UUID(int=7)
    for sql, parameters, expected in [
        ("SELECT id FROM t WHERE born = %s", ["2020-01-02"], [1]),
        ("SELECT id FROM t WHERE id = %s + 1", ["1"], [2]),
        ("SELECT id FROM t WHERE id = ANY(%s) ORDER BY id", [[3, 1]], [1, 3]),
        ("SELECT id FROM t WHERE name = ANY(%s)", [["b"]], [2]),
        ("SELECT id FROM t WHERE name = ANY(%s)", [[]], []),
        ("SELECT id FROM t ORDER BY id LIMIT %s OFFSET %s", [1, 2], [3]),
        ("SELECT id FROM t WHERE born = ANY(%s) OR name = ANY(%s::text[])", [["2020-01-02"], ["z"]], [1]),
        ("SELECT max(CASE id WHEN 1 THEN %s WHEN 2 THEN %s ELSE %s END) FROM t", [10, 9, None], [10]),
        ("SELECT %s / %s", [Decimal(7), Decimal(2)], [3.5]),
        ("SELECT %s::text[]", [["a", "b"]], [["a", "b"]]),
        ("SELECT round(1.25, CAST(%s AS INT))", ["1"], [Decimal("1.3")]),
        ("SELECT %s::bytea", ["\\x0061"], [b"\0a"]),
        ("SELECT 1-%s", [-1], [2]),
        ("SELECT %s", [key], [key]),
        (
            "SELECT %s + %s",
            [datetime(2020, 1, 1, tzinfo=UTC), timedelta(hours=1)],
            [datetime(2020, 1, 1, 1, tzinfo=UTC)],
        ),
    ]:
        assert [value for (value,) in db.execute(sql, parameters)] == expected, sql
    assert db.execute("UPDATE t SET born = %s WHERE id > %s", ["2021-01-01", "1"]).rowcount == 2
    db.execute("CREATE MATERIALIZED VIEW v AS SELECT id FROM t WHERE name = %s", ["c"])
    assert db.execute("SELECT * FROM v").fetchall() == [(3,)]
    assert refusal(db, "SELECT * FROM t WHERE id = %s", ["1 OR true"]).sqlstate == "22P02"
    assert refusal(db, "SELECT %b", [Decimal("NaN")]).sqlstate == "22P03"


def test_a_prepared_statement_tells_its_types_and_keeps_to_them(db):
    db.execute("CREATE TABLE t (id INT, price DECIMAL(5,2))")
    wire, int4, numeric = db.pgconn, 23, 1700
    wire.prepare(b"p", b"SELECT id, price FROM t WHERE id = $1 AND price < $2")
    described = wire.describe_prepared(b"p")
    assert [described.param_type(n) for n in (0, 1)] == [described.ftype(n) for n in (0, 1)] == [int4, numeric]
    wire.prepare(b"q", b"SELECT $1", [numeric])
    wire.describe_prepared(b"q")
    assert wire.exec_prepared(b"q", [b"5"]).ftype(0) == numeric
    db.execute("DROP TABLE t; CREATE TABLE t (id DOUBLE, price DECIMAL(5,2))")
    stale = wire.exec_prepared(b"p", [b"1", b"2"])
    assert b"must not change result type" in stale.error_message
    assert stale.error_field(ord("R")) == b"RevalidateCachedQuery"
