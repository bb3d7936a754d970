"""A prepared statement keeps its plan, and answers as it would if it were planned with its values."""

import datetime
import itertools
from decimal import Decimal

import pytest
from conftest import eventually, numbers, refusal
from psycopg.pq import DiagnosticField
from test_parameters import TABLE, TYPED, UNTYPED, answer, oid

NAMES = itertools.count()


def prepare(connection, sql, types=None):
    """Gives a function of the values, with the same answers as `answer`."""
    name = b"s%d" % next(NAMES)
    connection.pgconn.prepare(name, sql.encode(), types)

    def run(*values):
        result = connection.pgconn.exec_prepared(name, [value and value.encode() for value in values] or None)
        if sqlstate := result.error_field(DiagnosticField.SQLSTATE):
            return sqlstate[:2]
        columns = range(result.nfields)
        rows = [[result.get_value(r, n) for n in columns] for r in range(result.ntuples)]
        return [result.ftype(n) for n in columns], rows

    return run


def planned_anew(connection, sql, values, types):
    # A statement without a name is planned with its values, unless it is the same as the last.
    answer(connection, "SELECT 0")
    return answer(connection, sql, values, types)


def test_a_kept_plan_gives_parameters_their_usual_meaning(server, db):
    db.execute(TABLE)
    cases = [(sql, value, None) for sql, value in UNTYPED] + [(sql, it, [oid(name)]) for sql, it, name in TYPED]
    for sql, value, types in cases:
        run, expected = prepare(db, sql, types), planned_anew(db, sql, [value], types)
        assert [run(value), run(value)] == [expected, expected], sql
    assert server.metric("kept_plans_total") > len(cases) / 2


VALUES = {
    "int2": ["1", "2", "0", "-3", None],
    "int8": ["2", "1", "9223372036854775807", None],
    "numeric": ["1.25", "2", "2.50", "1.254", "0.000", "1e30", None],
    "float8": ["1.25", "-0", "NaN", None],
    "text": ["a", "b", "%", "\\", "1", "day", None],
    "timestamptz": ["2024-07-01 12:00+00", "2024-07-01 00:00+00", "infinity", None],
    "interval": ["1 day", "24 hours", None],
    "int8[]": ["{1,2,3000000000,1}", "{}", "{NULL}", "{2,NULL}", None],
    "int2[]": ["{2,7,8,9,10}", "{1}"],
    "text[]": ["{a,c}", "{NULL,b}"],
    "numeric[]": ["{1.25,2}", "{2.5,1.0}"],
}
EXPRESSIONS = [
    *(f"{column} {test}" for column in ("id", "name", "price", "at", "day") for test in ("= $1", "= ANY($1)", "< $1")),
    *("id IN ($1, 7)", "id NOT IN ($1, 7, 8, 9, $1)", "id <> ALL($1)", "$1 IN (id, 2)", "id = $1 + 1", "id = 1 / $1"),
    *("price * $1", "price / $1", "id + $1", "$1 / 3", "-$1", "$1::numeric", "$1::numeric / 7", "$1::text", "$1::int"),
    *("coalesce(price, $1)", "coalesce($1, id)", "nullif(id, $1)", "greatest(price, $1)", "round(price, $1)"),
    *("CASE id WHEN $1 THEN 1 ELSE 0 END", "CASE WHEN id = 1 THEN $1 ELSE price END", "id IS DISTINCT FROM $1"),
    *("name LIKE $1", "name LIKE '%' || $1", "name ~ $1", "name || $1", "upper($1)", "repeat(name, $1 % 3)"),
    *("at + $1", "at - at < $1", "date_trunc($1, at)", "ARRAY[id, $1]", "$1 IS NULL", "power(price, $1 % 3)"),
]


@pytest.mark.parametrize("kind", VALUES)
def test_one_plan_serves_every_value(server, db, kind):
    db.execute(TABLE + "; CREATE INDEX ON t (id); CREATE INDEX ON t (price); CREATE INDEX ON t (name)")
    db.execute("CREATE INDEX ON t (at); CREATE INDEX ON t (day)")
    for expression in EXPRESSIONS:
        for sql in f"SELECT {expression} FROM t", f"SELECT id FROM t WHERE {expression}":
            run = prepare(db, sql, [oid(kind)])
            for value in VALUES[kind]:
                assert run(value) == planned_anew(db, sql, [value], [oid(kind)]), (sql, value)
    assert server.metric("kept_plan_runs_total") > 0


def test_reads_and_writes_are_planned_once(server, db):
    db.execute("CREATE TABLE t (id BIGINT PRIMARY KEY, price DECIMAL(9,2), n INT)")
    db.execute("CREATE MATERIALIZED VIEW v AS SELECT n, count(*) AS rows FROM t GROUP BY n")
    insert = prepare(db, "INSERT INTO t VALUES ($1, $2, $3)")
    update = prepare(db, "UPDATE t SET n = n + $2 WHERE id = $1")
    delete = prepare(db, "DELETE FROM t WHERE id = ANY($1)")
    look_up = prepare(db, "SELECT rows FROM v WHERE n = $1")
    join = prepare(db, "SELECT sum(price) FROM t JOIN v USING (n) WHERE t.id IN ($1, $2)")
    for n in range(1, 21):
        assert insert(str(n), str(Decimal(7) ** (n % 5) / 4), "0") == ([], [])
        assert update(str(n), str(n % 2)) == ([], [])
        assert look_up(str(n % 2))[1] == [[b"%d" % ((n + 1) // 2)]]
    assert insert("1", "0", "0") == b"23"
    assert [join(*ids)[1] for ids in [("1", "2"), ("3", None)]] == [[[b"14.00"]], [[b"85.75"]]]
    delete("{1,3,5}")
    delete("{7}")
    assert look_up("1")[1] == [[b"6"]]
    assert server.metric("kept_plans_total") == 5
    assert server.metric("kept_plan_runs_total") == 66


def test_a_statement_without_a_name_keeps_its_plan_while_it_is_repeated(server, db):
    assert [answer(db, "SELECT $1 + 1;", [str(n)])[1] for n in range(5)] == [[[b"%d" % (n + 1)]] for n in range(5)]
    assert (server.metric("kept_plans_total"), server.metric("kept_plan_runs_total")) == (1, 4)


def test_a_plan_follows_the_definitions_and_settings(server, db):
    other = server.connect()
    other.execute("CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW v AS SELECT n FROM t")
    run = prepare(db, "SELECT n FROM v WHERE n > $1")
    assert run("0")[1] == [[b"1"]]
    other.execute("DROP VIEW v; CREATE VIEW v AS SELECT n + 10 AS n FROM t")
    assert run("0")[1] == [[b"11"]]
    plans = server.metric("kept_plans_total")
    db.execute("SET multi_join = off")
    assert (run("0")[1], server.metric("kept_plans_total")) == ([[b"11"]], plans + 1)
    other.execute("DROP TABLE t CASCADE")
    assert run("0") == b"42"


def test_the_clock_and_chance_are_read_at_each_execution(server, db):
    db.execute("CREATE TABLE t (at TIMESTAMPTZ, key UUID)")
    insert = prepare(db, "INSERT INTO t VALUES (now(), gen_random_uuid())")
    clock = prepare(db, "SELECT now() > $1")
    chance = [prepare(db, sql) for sql in ("SELECT random()", "VALUES (random())")]
    moment = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=1)
    first = clock(str(moment))[1]
    assert first == [[b"f"]] or datetime.datetime.now(datetime.UTC) > moment
    eventually(lambda: clock(str(moment))[1] == [[b"t"]])
    for _ in range(3):
        insert()
    assert db.execute("SELECT count(DISTINCT at), count(DISTINCT key) FROM t").fetchall() == [(3, 3)]
    assert all(run() != run() for run in chance)
    assert server.metric("kept_plans_total") == 3


def test_a_kept_plan_is_part_of_its_transaction(server, db):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0)")
    update, read = prepare(db, "UPDATE t SET n = n + 1 / $1 WHERE id = 1"), prepare(db, "SELECT n FROM t WHERE id = $1")
    db.execute("BEGIN")
    update("1")
    update("1")
    assert read("1")[1] == [[b"2"]]
    assert server.connect().execute("SELECT n FROM t WHERE id = 1").fetchall() == [(0,)]
    assert [update("0"), read("1"), update("1")] == [b"22", b"25", b"25"]
    db.execute("ROLLBACK")
    assert read("1")[1] == [[b"0"]]


def test_a_slow_peek_holds_up_no_other_client_and_can_be_cancelled(serve):
    server = serve("--in-memory", TOKIO_WORKER_THREADS="1")
    slow, other = server.connect(), server.connect()
    slow.execute(f"CREATE TABLE t AS SELECT n FROM ({numbers(3)})")
    slow.pgconn.prepare(b"slow", b"SELECT n FROM t WHERE levenshtein(repeat('a', $1 + n), repeat('b', $1)) = 0")
    slow.pgconn.send_query_prepared(b"slow", [b"3000"])
    eventually(lambda: server.metric("kept_plan_runs_total") == 1)
    assert other.execute("SELECT count(*) FROM t").fetchall() == [(1000,)]
    assert refusal(other, "SELECT 1 / (n - n) FROM t").sqlstate == "22012"
    slow.cancel_safe()
    assert slow.pgconn.get_result().error_field(DiagnosticField.SQLSTATE) == b"57014"
