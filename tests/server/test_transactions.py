"""Transaction modes, savepoints and timeouts. The same steps run here and in PostgreSQL, and must fare alike."""

import random
import subprocess
import threading
import uuid

import psycopg
import pytest
from conftest import eventually, numbers, refusal

TABLES = """
CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 10), (2, 20), (3, 30);
CREATE TABLE bag (n INT); INSERT INTO bag VALUES (1), (1), (2)
"""


@pytest.fixture
def reference(postgres_address):
    """The address of an empty database."""
    name = f"d{uuid.uuid4().hex}"
    with psycopg.connect(postgres_address, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{postgres_address} dbname={name}"
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def outcome(connection, sql, prepare):
    try:
        cursor = connection.execute(sql, prepare=prepare)
        # plait's tags for these are SET, BEGIN and, also with a query, CREATE.
        tag = None if sql.startswith(("RESET", "START", "CREATE")) else cursor.statusmessage
        answer = sorted(cursor.fetchall(), key=repr) if cursor.description else tag
    except psycopg.Error as error:
        answer = error.sqlstate
    return sql, answer, connection.info.transaction_status.name


def outcomes(address, steps, prepare):
    """A step that starts with `other:` runs on a second connection."""
    with psycopg.connect(address, autocommit=True) as one, psycopg.connect(address, autocommit=True) as other:
        other.execute(TABLES)
        steps = [*steps, "ROLLBACK", "other: SELECT * FROM t", "other: SELECT * FROM bag"]
        return [outcome(other if "other:" in sql else one, sql.removeprefix("other: "), prepare) for sql in steps]


SCRIPTS = {
    "read only": """
        BEGIN READ ONLY; SHOW transaction_read_only; SELECT * FROM t; SAVEPOINT s
        INSERT INTO t VALUES (4, 4); ROLLBACK TO s; UPDATE t SET n = 0 WHERE false; ROLLBACK TO s
        DELETE FROM t; ROLLBACK TO s; TRUNCATE t; ROLLBACK TO s; DROP TABLE t; ROLLBACK TO s
        CREATE TABLE u (n INT); ROLLBACK TO s; CREATE VIEW v AS SELECT 1 AS n; ROLLBACK TO s
        CREATE INDEX i ON t (n); ROLLBACK TO s; INSERT INTO nothing VALUES (1); ROLLBACK TO s
        SET TRANSACTION READ WRITE; COMMIT; SHOW transaction_read_only; DELETE FROM t WHERE id = 1""",
    "read only by default": """
        SET default_transaction_read_only = yes; SHOW default_transaction_read_only; SHOW transaction_read_only
        INSERT INTO t VALUES (4, 4); CREATE TABLE u (n INT); BEGIN; DELETE FROM t; ROLLBACK
        BEGIN READ WRITE; DELETE FROM t WHERE id = 1; COMMIT
        SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE, ISOLATION LEVEL REPEATABLE READ
        SHOW default_transaction_isolation; SHOW TRANSACTION ISOLATION LEVEL; DELETE FROM t WHERE id = 2
        RESET default_transaction_isolation; SHOW transaction_isolation; SET default_transaction_read_only = o""",
    "when modes can change": """
        SET TRANSACTION READ ONLY; SHOW transaction_read_only
        BEGIN; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; SET transaction_read_only = off
        SELECT 1; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SAVEPOINT s; SET TRANSACTION READ ONLY
        SHOW transaction_read_only; RELEASE s; SHOW transaction_read_only
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ROLLBACK
        START TRANSACTION ISOLATION LEVEL READ UNCOMMITTED, NOT DEFERRABLE; SHOW transaction_isolation
        BEGIN READ ONLY; SHOW transaction_read_only; COMMIT AND CHAIN; SHOW transaction_isolation
        DELETE FROM t; ROLLBACK AND CHAIN; SHOW transaction_read_only; END AND NO CHAIN; COMMIT AND CHAIN""",
    "one snapshot": """
        BEGIN ISOLATION LEVEL REPEATABLE READ; other: UPDATE t SET n = 11 WHERE id = 1; SELECT 1
        other: UPDATE t SET n = n + 100; other: DELETE FROM bag WHERE n = 1; other: INSERT INTO t VALUES (4, 40)
        other: CREATE TABLE late AS SELECT * FROM t; other: CREATE INDEX by_n ON t (n)
        SELECT * FROM t; SELECT * FROM t WHERE id = 2; SELECT * FROM t WHERE id = 4; SELECT * FROM t WHERE n = 20
        SELECT * FROM bag JOIN t ON t.id = bag.n; SELECT * FROM late; INSERT INTO late VALUES (0, 0)
        SELECT * FROM late; INSERT INTO bag SELECT n FROM t; SELECT * FROM bag; COMMIT; SELECT * FROM late""",
    "writes to what has changed": """
        BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1; SAVEPOINT s
        other: UPDATE t SET n = 11 WHERE id = 1; other: DELETE FROM t WHERE id = 2; other: INSERT INTO t VALUES (4, 40)
        other: DELETE FROM bag WHERE n = 2; other: INSERT INTO bag VALUES (1)
        UPDATE t SET n = 0 WHERE id = 1; ROLLBACK TO s; DELETE FROM t WHERE id = 2; ROLLBACK TO s
        INSERT INTO t VALUES (4, 0); ROLLBACK TO s; INSERT INTO t VALUES (1, 0); ROLLBACK TO s
        INSERT INTO t VALUES (4, 0) ON CONFLICT DO NOTHING; ROLLBACK TO s
        INSERT INTO t VALUES (1, 0) ON CONFLICT (id) DO UPDATE SET n = 5; ROLLBACK TO s
        DELETE FROM bag WHERE n = 2; ROLLBACK TO s; DELETE FROM bag WHERE n = 1; DELETE FROM t WHERE id = 4
        INSERT INTO t VALUES (3, 0), (5, 50) ON CONFLICT (id) DO UPDATE SET n = t.n + 1
        UPDATE t SET n = n + 1 WHERE id >= 3; SELECT * FROM t; COMMIT""",
    "truncate takes unseen rows too": """
        BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1; other: INSERT INTO t VALUES (4, 40)
        SAVEPOINT s; TRUNCATE t; SELECT * FROM t; ROLLBACK TO s; SELECT * FROM t
        TRUNCATE t; INSERT INTO t VALUES (4, 1); SELECT * FROM t; COMMIT""",
    "savepoints": """
        SAVEPOINT s; RELEASE s; ROLLBACK TO s; BEGIN; INSERT INTO t VALUES (4, 40); SAVEPOINT a
        DELETE FROM t WHERE id < 3; SAVEPOINT "B"; INSERT INTO t VALUES (1, 1); SAVEPOINT a; UPDATE t SET n = 0
        ROLLBACK TO a; SELECT * FROM t; RELEASE SAVEPOINT a; ROLLBACK TO SAVEPOINT a; SELECT * FROM t
        ROLLBACK TO "B"; SELECT 1; SAVEPOINT c; RELEASE a; ROLLBACK WORK TO a; INSERT INTO t VALUES (4, 0)
        ROLLBACK TO b; ROLLBACK TO a; SAVEPOINT savepoint; INSERT INTO bag VALUES (7); RELEASE savepoint; COMMIT""",
    "a failed transaction does not commit what came before its savepoint": """
        BEGIN; DELETE FROM t; SAVEPOINT s; SELECT 1 / 0; COMMIT""",
    "a rollback lets go of tables": """
        BEGIN; SAVEPOINT s; UPDATE t SET n = 0; ROLLBACK TO s; other: UPDATE t SET n = 1
        UPDATE t SET n = 2; SELECT 1 / 0; other: UPDATE t SET n = n + 1; ROLLBACK TO s; SELECT * FROM t; COMMIT""",
    "definitions": """
        BEGIN; CREATE TABLE u (n INT); INSERT INTO u VALUES (1); INSERT INTO bag VALUES (9)
        CREATE MATERIALIZED VIEW m AS SELECT count(*) AS c FROM t; CREATE VIEW v AS SELECT * FROM u; SAVEPOINT s
        DROP TABLE u CASCADE; DROP MATERIALIZED VIEW m; DROP TABLE bag; CREATE TABLE bag (word TEXT)
        INSERT INTO bag VALUES ('x'); CREATE TABLE w (n INT); SELECT * FROM v; ROLLBACK TO s
        SELECT * FROM v; SELECT * FROM m; SELECT * FROM bag; other: CREATE TABLE w (n INT)
        INSERT INTO u VALUES (2); CREATE TABLE x (n INT); INSERT INTO x VALUES (1); DROP TABLE x; COMMIT
        other: SELECT * FROM v; other: SELECT * FROM m; other: SELECT * FROM x""",
    "cursors": """
        BEGIN; DECLARE early CURSOR FOR SELECT id FROM t ORDER BY id; SAVEPOINT s; FETCH 1 FROM early
        DECLARE late CURSOR FOR SELECT id FROM t; ROLLBACK TO s; FETCH 1 FROM early; FETCH 1 FROM late
        ROLLBACK TO s; FETCH 1 FROM early; COMMIT""",
    "settings": """
        SET application_name = 'a'; BEGIN; SET application_name = 'b'; ROLLBACK; SHOW application_name
        BEGIN; SET application_name = 'c'; SET LOCAL application_name = 'd'; SAVEPOINT s
        SET application_name = 'e'; ROLLBACK TO s; SHOW application_name; COMMIT; SHOW application_name
        SET LOCAL application_name = 'f'; SHOW application_name
        BEGIN; SET application_name = 'g'; SELECT 1 / 0; COMMIT; SHOW application_name
        SET statement_timeout = 60000; SHOW statement_timeout; SET statement_timeout TO '1.5 h'; SHOW statement_timeout
        SET statement_timeout = '61001ms'; SHOW statement_timeout; SET statement_timeout = 0; SHOW statement_timeout
        SET statement_timeout = -1; SET statement_timeout = '5 weeks'; SET statement_timeout = '30d'""",
}


@pytest.mark.parametrize("prepare", [False, True])
@pytest.mark.parametrize("name", SCRIPTS)
def test_as_in_postgres(server, reference, name, prepare):
    steps = [step.strip() for step in SCRIPTS[name].replace("\n", ";").split(";") if step.strip()]
    assert outcomes(server.address, steps, prepare) == outcomes(reference, steps, prepare)


@pytest.mark.parametrize("seed", range(3))
def test_random_writes_among_savepoints(server, reference, seed):
    rng = random.Random(seed)
    steps = ["BEGIN", "SAVEPOINT s0"]
    for _ in range(80):
        key, name = rng.randrange(12), f"s{rng.randrange(1, 4)}"
        step = rng.choice(
            [
                f"INSERT INTO t VALUES ({key}, {key}), ({key + 1}, 0)",
                f"INSERT INTO t SELECT n + 100, n FROM ({numbers(3)}) AS many ON CONFLICT (id) DO UPDATE SET n = t.n + 1",
                f"UPDATE t SET n = n + 1 WHERE id = {key}",
                f"UPDATE t SET id = id + 20 WHERE id = {key}",
                f"DELETE FROM t WHERE id % 12 = {key}",
                f"INSERT INTO bag VALUES ({key % 3})",
                f"UPDATE bag SET n = {key % 3} WHERE n = {key % 4}",
                f"SAVEPOINT {name}",
                f"SAVEPOINT {name}",
                f"RELEASE {name}",
                f"ROLLBACK TO {name}",
            ]
        )
        # Any step can fail, and the next two then get the transaction going again.
        steps += ["SAVEPOINT step", step] if "SAVEPOINT" not in step else [step]
        steps += ["SAVEPOINT step", "ROLLBACK TO step", f"SELECT count(*), sum(id), sum(n), {key} FROM t"]
    steps.append("COMMIT")
    assert outcomes(server.address, steps, None) == outcomes(reference, steps, None)


def test_repeatable_read_sees_tables_and_views_at_one_epoch_and_loses_no_update(server, db):
    db.execute(
        f"CREATE TABLE accounts (id INT PRIMARY KEY, n INT); INSERT INTO accounts SELECT n, 0 FROM ({numbers(1)})"
    )
    db.execute("CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM accounts")
    db.execute("CREATE MATERIALIZED VIEW doubled AS SELECT 2 * n AS n FROM total")
    faults = []

    def add(connection, rng):
        for _ in range(40):
            while True:
                try:
                    with connection.transaction():
                        key = rng.randrange(3)
                        (own,) = connection.execute("SELECT n FROM accounts WHERE id = %s", [key]).fetchone()
                        reads = ["sum(n) FROM accounts", "n FROM total", "n / 2 FROM doubled"]
                        sums = {connection.execute(f"SELECT {read}").fetchone()[0] for read in reads}
                        faults.extend([sums] * (len(sums) > 1))
                        connection.execute("UPDATE accounts SET n = %s WHERE id = %s", [own + 1, key])
                    break
                except psycopg.errors.SerializationFailure:
                    pass

    option = r"-c default_transaction_isolation=repeatable\ read"
    threads = [threading.Thread(target=add, args=[server.connect(options=option), random.Random(n)]) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (faults, db.execute("SELECT n FROM total").fetchone()) == ([], (120,))


def test_a_snapshot_outlasts_compaction_and_refuses_a_newer_view(server, db):
    db.execute(f"CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t SELECT n, 0 FROM ({numbers(4)})")
    old = server.connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1; SAVEPOINT s")
    for _ in range(4):
        db.execute("UPDATE t SET n = n + 1 WHERE id > 0")
    db.execute("CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t")
    assert old.execute("SELECT count(*), sum(n) FROM t").fetchone() == (10_000, 0)
    for sql in ["UPDATE t SET n = 9 WHERE id = 1", "SELECT * FROM v"]:
        assert refusal(old, sql).sqlstate == "40001"
        old.execute("ROLLBACK TO s")
    old.execute("UPDATE t SET n = 1 WHERE id = 0; COMMIT")
    assert old.execute("SELECT * FROM v").fetchone() == (4 * 9999 + 1,)
    assert refusal(old, "BEGIN ISOLATION LEVEL SERIALIZABLE").sqlstate == "0A000"


def test_what_a_savepoint_brought_back_outlives_a_kill(serve):
    server = serve()
    server.connect().execute(
        """BEGIN; CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t; INSERT INTO t VALUES (1);
           SAVEPOINT s; DROP TABLE t CASCADE; CREATE TABLE u (n INT); ROLLBACK TO s; INSERT INTO t VALUES (2); COMMIT"""
    )
    server.process.kill()
    server.process.wait()
    db = serve().connect()
    assert db.execute("SELECT * FROM v").fetchall() == [(3,)]
    assert refusal(db, "SELECT * FROM u").sqlstate == "42P01"


def test_psql_rolls_back_just_the_statement_that_fails(server):
    statements = ["CREATE TABLE t (id INT PRIMARY KEY)", "BEGIN", *(f"INSERT INTO t VALUES ({n})" for n in [1, 1, 2])]
    command = [*server.psql_command(*statements, "COMMIT", "SELECT sum(id) FROM t"), "-q", "-v", "ON_ERROR_ROLLBACK=on"]
    assert subprocess.run(command, check=False, capture_output=True, text=True, timeout=60).stdout == "3\n"


@pytest.mark.parametrize("prepare", [False, True])
def test_a_timeout_stops_a_query_and_a_wait_for_a_lock(server, db, prepare):
    db.execute("CREATE TABLE t (n INT); CREATE STREAM s (n INT); BEGIN; INSERT INTO t VALUES (1)")
    hurried = server.connect(options="-c statement_timeout=200")
    for sql in ["SELECT * FROM s", "INSERT INTO t VALUES (2)"]:
        with pytest.raises(psycopg.errors.QueryCanceled, match="canceling statement due to statement timeout"):
            hurried.execute(sql, prepare=prepare)
    db.execute("COMMIT")
    hurried.execute("SET statement_timeout = '1min'")
    assert hurried.execute("SELECT * FROM t", prepare=prepare).fetchall() == [(1,)]


def test_a_timeout_holds_from_the_next_statement_and_a_cancel_is_not_taken_for_one(server, db):
    db.execute("CREATE STREAM s (n INT)")
    error = refusal(db, "BEGIN; SAVEPOINT s; SET LOCAL statement_timeout = 100; SELECT * FROM s")
    assert "statement timeout" in str(error)
    db.execute("ROLLBACK TO s")
    assert db.execute("SHOW statement_timeout").fetchone() == ("0",)
    db.execute("SET statement_timeout = '1h'")
    errors = []
    waiting = threading.Thread(target=lambda: errors.append(refusal(db, "SELECT * FROM s")))
    waiting.start()
    eventually(lambda: db.cancel_safe() or errors)
    assert (errors[0].sqlstate, "timeout" in str(errors[0])) == ("57014", False)


@pytest.mark.parametrize("options", ["", "-c default_transaction_read_only=on"])
def test_target_session_attrs(server, reference, options):
    def accepts(address, wanted):
        try:
            psycopg.connect(address, options=options, target_session_attrs=wanted).close()
        except psycopg.OperationalError:
            return False
        return True

    for wanted in ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"]:
        assert accepts(server.address, wanted) == accepts(reference, wanted), wanted


def test_a_client_is_told_when_a_rollback_changes_a_variable(db):
    db.execute("BEGIN; SET default_transaction_read_only = on")
    assert db.info.parameter_status("default_transaction_read_only") == "on"
    db.execute("ROLLBACK")
    assert db.info.parameter_status("default_transaction_read_only") == "off"
