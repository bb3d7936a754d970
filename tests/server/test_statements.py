import signal
import subprocess

import psycopg
import pytest
from conftest import PLAIT, refusal
from psycopg.pq import TransactionStatus

STATEMENTS = [
    ("CREATE TABLE users (id BIGINT PRIMARY KEY, name VARCHAR)", "CREATE TABLE"),
    ("CREATE STREAM orders (user_id BIGINT, total INT)", "CREATE STREAM"),
    ("CREATE VIEW named AS SELECT name, total FROM orders JOIN users ON id = user_id", "CREATE VIEW"),
    ("CREATE MATERIALIZED VIEW sums AS SELECT name, sum(total) AS s FROM named GROUP BY 1", "CREATE MATERIALIZED VIEW"),
    ("CREATE SINK gone WITH (connector = 'blackhole') AS SELECT * FROM named", "CREATE SINK"),
    ("BEGIN", "BEGIN"),
    ("INSERT INTO users VALUES (1, 'Ada'), (2, 'Bo'), (3, 'Cy')", "INSERT 0 3"),
    ("UPDATE users SET name = 'Al' WHERE id = 1", "UPDATE 1"),
    ("DELETE FROM users WHERE id > 1", "DELETE 2"),
    ("COMMIT", "COMMIT"),
    ("INSERT INTO orders VALUES (1, 30), (1, 12)", "INSERT 0 2"),
    ("BEGIN", "BEGIN"),
    ("DELETE FROM users", "DELETE 1"),
    ("ROLLBACK", "ROLLBACK"),
    ("WAIT", "WAIT"),
    ("SET probe_order = 'fixed'", "SET"),
    ("COPY sums TO 'out/sums.csv'", "COPY 1"),
    ("CREATE TABLE again AS SELECT * FROM 'out/sums.csv'", "CREATE TABLE"),
    ("DROP SINK gone", "DROP SINK"),
]
QUERIES = [
    ("SELECT * FROM sums", "Al|42"),
    ("SELECT * FROM again", "Al|42"),
    ("SHOW probe_order", "probe_order|fixed"),
    ("SHOW STREAMS", "orders|stream|INSERT"),
    ("DESCRIBE orders", "user_id|BIGINT|\ntotal|INT|"),
    ("SELECT name, status FROM plait.queries", "sums|running"),
]


@pytest.fixture
def writable(serve, tmp_path):
    (tmp_path / "out").mkdir()
    return serve("--allow-write", "out")


def test_every_statement_from_psql(writable):
    done = writable.psql(*(sql for sql, _ in STATEMENTS + QUERIES), "EXPLAIN ANALYZE sums")
    expected = "\n".join(answer for _, answer in STATEMENTS + QUERIES)
    assert done.stdout.startswith(expected), done.stderr
    assert "MultiJoin" in done.stdout.removeprefix(expected)


@pytest.mark.parametrize("protocol", [{}, {"prepare": True}, {"binary": True}])
def test_every_statement_from_psycopg(writable, protocol):
    db = writable.connect()
    for sql, tag in STATEMENTS:
        assert db.execute(sql, **protocol).statusmessage == tag
    for sql, answer in QUERIES:
        assert "\n".join("|".join(map(str, row)) for row in db.execute(sql, **protocol)) == answer
    assert any("MultiJoin" in line for (line,) in db.execute("EXPLAIN ANALYZE sums", **protocol))


def test_errors_have_postgresqls_codes(db):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL); INSERT INTO t VALUES (1, 0)")
    db.execute("CREATE VIEW v AS SELECT * FROM t")
    codes = {
        "SELEC 1": "42601",
        "SELECT * FROM nowhere": "42P01",
        "SELECT nothing FROM t": "42703",
        "SELECT id FROM t a, t b": "42702",
        "SELECT no_such(1)": "42883",
        "SELECT id, count(*) FROM t": "42803",
        "CREATE TABLE t (a INT)": "42P07",
        "DROP VIEW t": "42809",
        "DROP TABLE t": "2BP01",
        "INSERT INTO t VALUES (1, 1)": "23505",
        "INSERT INTO t VALUES (2, NULL)": "23502",
        "SELECT id / n FROM t": "22012",
        "SELECT 9223372036854775807 + id FROM t": "22003",
        "SELECT CAST('x' AS INT)": "22P02",
        "SET probe_order = 'best'": "22023",
        "SET nothing = 1": "42704",
        "ALTER TABLE t ADD b INT": "0A000",
        "FETCH 1 FROM c": "34000",
        "DEALLOCATE p": "26000",
    }
    assert {sql: refusal(db, sql).sqlstate for sql in codes} == codes


def test_an_error_points_at_its_place_and_gives_advice(db):
    db.execute("CREATE TABLE t (total INT)")
    sql = "SELECT 'é';\n SELECT totl FROM t"
    error = refusal(db, sql).diag
    assert int(error.statement_position) == sql.index("totl") + 1
    assert "total" in error.message_hint


def test_a_failed_transaction_takes_nothing_more_and_keeps_nothing(server, db):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    writer = server.connect(autocommit=False)
    writer.execute("INSERT INTO t VALUES (%s)", [1])
    assert writer.execute("SELECT count(*) FROM t").fetchone() == (1,)
    assert db.execute("SELECT count(*) FROM t").fetchone() == (0,)
    assert refusal(writer, "INSERT INTO t VALUES (%s)", [1]).sqlstate == "23505"
    assert writer.info.transaction_status == TransactionStatus.INERROR
    assert refusal(writer, "SELECT 1").sqlstate == "25P02"
    db.execute("INSERT INTO t VALUES (2)")
    assert writer.execute("COMMIT").statusmessage == "ROLLBACK"
    assert db.execute("SELECT * FROM t").fetchall() == [(2,)]


def test_rolling_back_undoes_definitions(server):
    db = server.connect(autocommit=False)
    db.execute("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)")
    db.commit()
    db.execute("CREATE TABLE u AS SELECT * FROM t; DROP TABLE t")
    db.rollback()
    assert db.execute("SELECT count(*) FROM t").fetchone() == (1,)
    assert refusal(db, "SELECT * FROM u").sqlstate == "42P01"


def test_writes_that_are_sent_together_stand_or_fall_together(server, db):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    assert refusal(db, "INSERT INTO t VALUES (100); INSERT INTO t VALUES (100)").sqlstate == "23505"
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.cursor().executemany("INSERT INTO t VALUES (%s)", [[1], [2], [1], [3]])
    db.cursor().executemany("INSERT INTO t VALUES (%s)", [[n] for n in range(20)])
    assert db.execute("SELECT sum(id) FROM t").fetchone() == (190,)


def test_settings_belong_to_their_connection(server, db):
    tuned = server.connect(options="-c probe_order=greedy", application_name="tuner")
    assert tuned.execute("SHOW application_name").fetchone() == ("tuner",)
    tuned.execute("SET probe_order = 'fixed'; SET TIME ZONE 'utc'; RESET ALL")
    assert tuned.execute("SHOW probe_order").fetchone() == ("probe_order", "greedy")
    assert db.execute("SHOW probe_order").fetchone() == ("probe_order", "dp_pick")
    assert refusal(db, "SET TIME ZONE 'Asia/Tokyo'").sqlstate == "22023"


def test_a_signal_tells_the_clients_and_the_data_folder_resumes(serve):
    setup = ["--data-dir", "data", "-c", "CREATE TABLE IF NOT EXISTS t (n INT)"]
    server = serve(*setup)
    db = server.connect()
    db.execute("CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t; INSERT INTO t VALUES (3), (4)")
    changes = db.cursor().stream("SELECT * FROM v EMIT CHANGES")
    next(changes)
    server.process.send_signal(signal.SIGTERM)
    with pytest.raises(psycopg.errors.AdminShutdown):
        next(changes)
    assert server.process.wait(60) == 0
    assert serve(*setup).connect().execute("SELECT * FROM v").fetchall() == [(7,)]


def test_what_was_acknowledged_outlives_a_kill_with_no_flag(serve, tmp_path):
    server = serve()
    server.connect().execute("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)")
    server.process.kill()
    server.process.wait()
    assert (tmp_path / "plait-data").is_dir()
    assert serve().connect().execute("SELECT * FROM t").fetchall() == [(1,)]


def test_in_memory_keeps_nothing(serve, tmp_path):
    serve("--in-memory").connect().execute("CREATE TABLE t (n INT)")
    assert refusal(serve("--in-memory").connect(), "SELECT * FROM t").sqlstate == "42P01"
    assert not (tmp_path / "plait-data").exists()


def test_a_script_that_fails_stops_the_server():
    command = [PLAIT, "serve", "--in-memory", "--listen", "0", "-c", "SELECT nothing"]
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "nothing" in done.stderr, "listening" in done.stderr) == (1, True, False)
