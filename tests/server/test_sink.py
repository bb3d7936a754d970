"""What a sink leaves in a table of a database."""

import shutil
import signal

import pytest
from conftest import eventually, numbers, refusal
from postgresql import Postgres

GUARANTEES = ["exactly_once", "at_least_once"]


@pytest.fixture
def start(serve, upstream):
    return lambda *flags: serve("--allow-database", upstream.host, *flags)


@pytest.fixture
def db(start):
    return start().connect()


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_upserts_and_deletes_follow_the_key(db, upstream, guarantee):
    upstream.run("CREATE TABLE out (a int, b text, n numeric, own serial, PRIMARY KEY (b, a))")
    db.execute("CREATE TABLE t (a INT, b VARCHAR, n INT); INSERT INTO t VALUES (1, 'x', 1), (1, 'x', 2), (2, 'x', 3)")
    query = "SELECT a, b, sum(n) AS n FROM t GROUP BY a, b"
    db.execute(
        f"CREATE SINK s WITH ({upstream.options()}, table = 'out', key = 'a, b', guarantee = '{guarantee}') AS {query}; WAIT"
    )
    [(own,)] = upstream.run("SELECT own FROM out WHERE a = 1")
    for change in (
        "UPDATE t SET n = n + 1",
        "DELETE FROM t WHERE a = 2; INSERT INTO t VALUES (3, 'y', NULL)",
        "UPDATE t SET a = 2 WHERE a = 3",
    ):
        db.execute(f"{change}; WAIT")
        assert upstream.run("SELECT a, b, n FROM out ORDER BY a") == db.execute(f"{query} ORDER BY a").fetchall()
    # An update leaves the table's other columns alone.
    assert upstream.run("SELECT own FROM out WHERE a = 1") == [(own,)]


def test_names_and_values_stay_data(db, upstream):
    name, column = '"o""; DROP TABLE kept; --"', '"c\'); DROP TABLE kept; --"'
    upstream.run(
        f"CREATE TABLE kept (); CREATE TABLE {name} (id int PRIMARY KEY, {column} text, b bytea, doc jsonb, l jsonb, a text[], t timestamptz)"
    )
    texts = ["'); DROP TABLE kept; --", "\\N", "\\.", "a\tb\r\n\\.\n", "", None, "é😀"]
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR)")
    db.cursor().executemany("INSERT INTO t VALUES (%s, %s)", enumerate(texts))
    values = f"v AS {column}, '\\x005c'::bytea AS b, jsonb_build_object('v', v) AS doc, ARRAY[v] AS l, ARRAY[v] AS a"
    values += ", TIMESTAMPTZ '2024-01-01 00:00+00' AS t"
    db.execute(
        f"CREATE SINK s WITH ({upstream.options()}, table = '{name}', key = 'id') AS SELECT id, {values} FROM t; WAIT"
    )
    written = upstream.run(
        "TABLE kept", f"SELECT {column}, b, doc, l, a, extract(epoch FROM t) FROM {name} ORDER BY id"
    )
    assert written == [(text, b"\0\\", {"v": text}, [text], [text], 1704067200) for text in texts]


@pytest.mark.parametrize("guarantee", GUARANTEES)
@pytest.mark.parametrize(
    ("row", "named"),
    [
        ("(7, -1, 'a')", '{"id":7,"n":-1,"v":"a"}'),
        ("(7, 1, 'too long')", '{"id":7,"n":1,"v":"too long"}'),
        ("(NULL, 1, 'a')", '{"id":null,'),
    ],
)
def test_a_refused_row_is_named_and_none_of_its_epoch_is_written(db, upstream, guarantee, row, named):
    upstream.run("CREATE TABLE out (id int UNIQUE, n int CHECK (n > 0), v varchar(3))")
    db.execute("CREATE TABLE t (id INT, n INT, v VARCHAR)")
    db.execute(
        f"CREATE SINK s WITH ({upstream.options()}, table = 'out', key = 'id', guarantee = '{guarantee}') AS SELECT * FROM t"
    )
    db.execute(f"INSERT INTO t VALUES (1, 1, 'a'), {row}, (9, 1, 'a')")
    assert named in str(refusal(db, "WAIT"))
    assert upstream.run("TABLE out") == []


def test_a_sink_that_could_not_write_is_refused_with_the_remedy(db, upstream):
    user = f"writer_{upstream.name}"
    upstream.run(f"CREATE ROLE {user} LOGIN; CREATE TABLE out (id int, name text)")
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR); INSERT INTO t VALUES (1, 'a')")

    def create(options, columns="*"):
        return f"CREATE SINK s WITH ({upstream.options(user)}, {options}) AS SELECT {columns} FROM t"

    assert "has no table missing" in str(refusal(db, create("table = 'missing', key = 'id'")))
    assert "add key" in str(refusal(db, create("table = 'out'")))
    assert "did you mean `name`" in str(refusal(db, create("table = 'out', key = 'id'", "id, name AS nmae")))
    for _ in range(3):
        upstream.run(refusal(db, create("table = 'out', key = 'id'")).diag.message_hint.split("run there: ")[1])
    db.execute(create("table = 'out', key = 'id'") + "; WAIT")
    assert upstream.run("TABLE out") == [(1, "a")]


def test_appends_are_written_once_through_crashes_of_both_sides(serve):
    with Postgres() as cluster, cluster.new_database() as database:
        database.run("CREATE TABLE out (n int)")
        server = serve("--allow-database", database.host)
        sink = f"CREATE SINK s WITH ({database.options()}, table = 'out') AS SELECT * FROM events"
        server.connect().execute(f"SET checkpoint_interval = '20ms'; CREATE STREAM events (n INT); {sink}")
        for life in range(8):
            db = server.connect()
            for _ in range(5):
                db.execute(f"INSERT INTO events {numbers(2)}")
            if life % 3 == 1:
                cluster.stop(signal.SIGQUIT)
                db.execute(f"INSERT INTO events {numbers(2)}")
                cluster.start()
            else:
                server.kill()
                server = serve("--allow-database", database.host)
        server.connect().execute("WAIT")
        assert database.run("SELECT DISTINCT count(*) FROM out GROUP BY n") == [(43,)]


def test_a_restore_of_either_side_is_noticed(start, upstream, tmp_path):
    upstream.run("CREATE TABLE out (n int)")
    server = start()
    sink = f"CREATE SINK s WITH ({upstream.options()}, table = 'out') AS SELECT * FROM events"
    server.connect().execute(f"CREATE STREAM events (n INT); {sink}; INSERT INTO events VALUES (1); WAIT")
    server.kill()
    shutil.copytree(tmp_path / "plait-data", tmp_path / "backup")
    db = start().connect()
    db.execute("INSERT INTO events VALUES (2); WAIT")
    restored = start("--data-dir", "backup")
    assert "the data folder is older" in str(refusal(restored.connect(), "INSERT INTO events VALUES (3); WAIT"))
    restored.kill()
    upstream.run("UPDATE plait_positions SET pieces = 1; DELETE FROM out WHERE n = 2")
    assert "the database lacks output" in str(refusal(db, "INSERT INTO events VALUES (4); WAIT"))
    assert upstream.run("TABLE out") == [(1,)]


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_an_epoch_that_is_passed_on_in_parts_is_one_transaction(start, upstream, guarantee):
    upstream.run("CREATE TABLE out (a int, b int, pad text)")
    db = start("--memory-limit", "32MB").connect()
    db.execute("SET checkpoint_interval = '20ms'; CREATE STREAM a (n INT, k INT); CREATE STREAM b (n INT, k INT)")
    query = "SELECT a.n AS a, b.n AS b, repeat('x', 100) AS pad FROM a JOIN b USING (k)"
    db.execute(f"CREATE SINK s WITH ({upstream.options()}, table = 'out', guarantee = '{guarantee}') AS {query}")
    db.execute(f"INSERT INTO a SELECT n, 1 FROM ({numbers(3)}) n; INSERT INTO b SELECT n, 1 FROM ({numbers(2)}) n")
    assert eventually(lambda: upstream.run("SELECT count(*) FROM out GROUP BY xmin::text")) == [(100_000,)]


def test_values_take_the_types_that_the_table_has_now(db, upstream):
    upstream.run("CREATE TABLE out (id int PRIMARY KEY, v numeric(10,1))")
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, v NUMERIC); INSERT INTO t VALUES (1, 1)")
    db.execute(f"CREATE SINK s WITH ({upstream.options()}, table = 'out', key = 'id') AS SELECT * FROM t; WAIT")
    upstream.run("ALTER TABLE out ALTER v TYPE numeric(10,4)")
    db.execute("UPDATE t SET v = 1.2345; WAIT")
    assert upstream.run("SELECT v::text FROM out") == [("1.2345",)]


def test_rows_can_take_over_each_others_unique_values_but_not_swap_them(db, upstream):
    upstream.run("CREATE TABLE out (id int PRIMARY KEY, rank int UNIQUE)")
    db.execute(f"CREATE TABLE t (id INT PRIMARY KEY, rank INT); INSERT INTO t SELECT n, n FROM ({numbers(2)}) n")
    db.execute(f"CREATE SINK s WITH ({upstream.options()}, table = 'out', key = 'id') AS SELECT * FROM t; WAIT")
    for step in 1, -1:
        db.execute(f"UPDATE t SET rank = rank + {step}; WAIT")
        assert upstream.run("TABLE out ORDER BY id") == db.execute("SELECT * FROM t ORDER BY id").fetchall()
    assert "DEFERRABLE" in refusal(db, "UPDATE t SET rank = 1 - rank WHERE id < 2; WAIT").diag.message_hint


@pytest.mark.parametrize(
    ("column", "reason"),
    [("numeric(5,1) PRIMARY KEY", "would round the key"), ("numeric PRIMARY KEY DEFERRABLE", "is deferrable")],
)
def test_a_key_that_the_table_cannot_go_by_is_refused(db, upstream, column, reason):
    upstream.run(f"CREATE TABLE out (id {column})")
    sink = f"CREATE SINK s WITH ({upstream.options()}, table = 'out', key = 'id') AS SELECT 1.01 AS id"
    assert reason in str(refusal(db, sink))
