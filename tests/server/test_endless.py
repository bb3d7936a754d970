import json
import os
import signal
import subprocess
import threading

import psycopg
import pytest
from conftest import eventually, numbers, refusal


@pytest.fixture
def writer(server):
    writer = server.connect()
    writer.execute("CREATE STREAM s (n BIGINT); CREATE TABLE t (n BIGINT)")
    return writer


def test_a_cursor_gives_rows_as_they_are_made(server, writer):
    with server.connect(autocommit=False).cursor("c") as cursor:
        cursor.execute("SELECT n FROM s WHERE n > %s", [0])
        for n in 1, 2:
            writer.execute("INSERT INTO s VALUES (%s), (0)", [n])
            assert cursor.fetchmany(100) == [(n,)]


def test_fetch_can_be_told_how_long_to_wait(db, writer):
    db.execute("DECLARE c CURSOR FOR SELECT count(*) FROM t EMIT CHANGES")
    assert db.execute("FETCH ALL FROM c").fetchall() == [(1, 0)]
    assert db.execute("FETCH ALL FROM c WITH (timeout = '0s')").fetchall() == []
    writer.execute("INSERT INTO t VALUES (5)")
    assert sorted(db.execute("FETCH 2 FROM c WITH (timeout = '1m')")) == [(-1, 0), (1, 1)]


def test_a_cursor_on_a_finite_result_gives_all_that_is_asked(server, writer):
    writer.execute(f"INSERT INTO t {numbers(4)}")
    reader = server.connect(autocommit=False)
    with reader.cursor("c", binary=True) as cursor:
        cursor.execute("SELECT n FROM t ORDER BY n").scroll(5)
        cursor.itersize = 3000
        assert [n for (n,) in cursor] == list(range(5, 10_000))
    reader.execute("DECLARE brief CURSOR FOR SELECT 1; DECLARE held CURSOR WITH HOLD FOR SELECT 2")
    reader.commit()
    assert reader.execute("FETCH held").fetchall() == [(2,)]
    assert refusal(reader, "FETCH brief").sqlstate == "34000"
    reader.execute("ROLLBACK; BEGIN; DELETE FROM t; DECLARE undone CURSOR WITH HOLD FOR SELECT * FROM t; ROLLBACK")
    assert reader.execute("FETCH held").fetchall() == []
    assert refusal(reader, "FETCH undone").sqlstate == "34000"


def test_copy_gives_rows_as_they_are_made(db, writer):
    with pytest.raises(psycopg.errors.QueryCanceled), db.cursor().copy("COPY (SELECT n FROM s) TO STDOUT") as copy:
        for n in 1, 2:
            writer.execute("INSERT INTO s VALUES (%s)", [n])
            assert bytes(copy.read()) == b"%d\n" % n
        db.cancel_safe()
        copy.read()
    assert db.execute("SELECT 1").fetchone() == (1,)


def test_psql_follows_a_copy_until_ctrl_c(server, writer):
    writer.execute("INSERT INTO t VALUES (1)")
    # psql holds its output back unless it goes to a terminal.
    ours, theirs = os.openpty()
    command = server.psql_command("COPY (SELECT n FROM t EMIT CHANGES) TO STDOUT")
    with subprocess.Popen(command, stdout=theirs, stderr=subprocess.PIPE, text=True) as psql, open(ours) as terminal:
        assert terminal.readline() == "1\t1\n"
        writer.execute("DELETE FROM t")
        assert terminal.readline() == "-1\t1\n"
        psql.send_signal(signal.SIGINT)
        assert "interrupted" in psql.communicate(timeout=60)[1]
    os.close(theirs)


def test_copy_formats(server, db):
    row = "SELECT 'a,\"b\"' || chr(9) || '\\' AS x, '' AS y, NULL AS z"
    done = server.psql(f"COPY ({row}) TO STDOUT", f"\\copy ({row}) to stdout csv header")
    assert done.stdout == 'a,"b"\\t\\\\\t\t\\N\nx,y,z\n"a,""b""\t\\","",\n'
    as_json = server.psql(f"COPY ({row}) TO STDOUT (FORMAT json)").stdout
    assert json.loads(as_json) == {"x": 'a,"b"\t\\', "y": "", "z": None}
    assert refusal(db, "COPY (SELECT 1) TO STDOUT (FORMAT xml)").sqlstate == "22023"


def test_an_endless_select_warns_and_can_be_cancelled(db, writer):
    warned = threading.Event()
    db.add_notice_handler(lambda notice: "has no end" in notice.message_primary and warned.set())
    canceller = threading.Thread(target=lambda: warned.wait(60) and db.cancel_safe())
    canceller.start()
    assert refusal(db, "SELECT * FROM s").sqlstate == "57014"
    canceller.join()
    assert db.execute("SELECT 1").fetchone() == (1,)


def test_a_cancel_that_finds_nothing_running_stops_nothing(db, writer):
    db.execute("DECLARE c CURSOR FOR SELECT * FROM s")
    db.cancel_safe()
    writer.execute("INSERT INTO s VALUES (1)")
    assert db.execute("FETCH c").fetchall() == [(1,)]


def test_a_client_that_is_killed_frees_its_query_and_its_transaction(server, writer):
    query = "SELECT * FROM t a JOIN t b ON a.n = b.n WHERE a.n + b.n < 0 EMIT CHANGES"
    writer.execute(f"INSERT INTO t {numbers(5)}")
    before = server.metric("memory_bytes")
    with subprocess.Popen(server.psql_command("BEGIN", "DELETE FROM t", query)) as psql:
        eventually(lambda: server.metric("memory_bytes") > before + 500_000 and server.metric("statements_total") == 6)
        psql.kill()
    eventually(lambda: server.metric("connections") == 1 and server.metric("memory_bytes") <= before)
    assert writer.execute("DELETE FROM t").rowcount == 100_000


def flood(writer):
    for _ in range(30):
        writer.execute(f"INSERT INTO wide SELECT repeat('x', 4000) || n FROM ({numbers(3)})")


def test_a_cursor_that_is_not_read_holds_up_no_writer(db, writer):
    writer.execute("CREATE STREAM wide (text VARCHAR); CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM wide")
    db.execute("DECLARE c CURSOR FOR SELECT * FROM wide")
    flood(writer)
    assert writer.execute("SELECT * FROM v").fetchall() == [(30_000,)]
    with pytest.raises(psycopg.errors.InsufficientResources):
        while True:
            db.execute("MOVE ALL FROM c")


def test_a_client_that_stops_reading_is_disconnected(serve):
    server = serve("--client-timeout", "1s")
    writer, reader = server.connect(), server.connect()
    writer.execute("CREATE STREAM wide (text VARCHAR)")
    reader.execute("DECLARE c CURSOR FOR SELECT * FROM wide")
    reader.pgconn.send_query(b"FETCH ALL FROM c WITH (timeout = '1h')")
    flood(writer)
    eventually(lambda: server.metric("connections") == 1)


def test_a_forgotten_transaction_gives_way_to_other_writers(server, writer):
    forgetful = server.connect(autocommit=False)
    forgetful.execute("INSERT INTO t VALUES (1)")
    harmless = server.connect(autocommit=False)
    harmless.execute("INSERT INTO s VALUES (1)")
    writer.execute("INSERT INTO t VALUES (2)")
    assert writer.execute("SELECT * FROM t").fetchall() == [(2,)]
    assert server.metric("errors_total", sqlstate="25P03") == 1
    with pytest.raises(psycopg.Error):
        forgetful.commit()
    harmless.commit()


def test_a_deadlock_rolls_one_transaction_back(server, writer):
    first, second = server.connect(autocommit=False), server.connect(autocommit=False)
    first.execute("INSERT INTO t VALUES (1)")
    second.execute("INSERT INTO s VALUES (2)")
    states = []

    def finish(connection, table):
        try:
            connection.execute(f"INSERT INTO {table} VALUES (3)")
            connection.commit()
        except psycopg.Error as error:
            states.append(error.sqlstate)

    thread = threading.Thread(target=finish, args=(first, "s"))
    thread.start()
    finish(second, "t")
    thread.join()
    assert states == ["40P01"]
    assert len(writer.execute("SELECT * FROM t").fetchall()) == 1


def threads(server):
    return len(os.listdir(f"/proc/{server.process.pid}/task"))


def test_clients_that_are_idle_or_wait_for_rows_take_no_thread(serve):
    server = serve("--max-connections", 200, "--in-memory")
    writer = server.connect()
    writer.execute("CREATE STREAM s (n BIGINT)")
    before = threads(server)
    clients = [server.connect() for _ in range(120)]
    waiting = clients[:60]
    for client in waiting:
        client.execute("DECLARE c CURSOR FOR SELECT n FROM s")
        client.pgconn.send_query(b"FETCH 1 FROM c")
    eventually(lambda: server.metric("statements_total") == 121 and threads(server) < before + 20)
    writer.execute("INSERT INTO s VALUES (7)")
    assert [client.pgconn.get_result().get_value(0, 0) for client in waiting] == [b"7"] * 60


def test_clients_that_wait_for_a_lock_hold_up_no_other(serve):
    server = serve("--in-memory", TOKIO_WORKER_THREADS="1")
    holder = server.connect()
    holder.execute("CREATE TABLE t (n BIGINT); BEGIN; INSERT INTO t VALUES (0)")
    waiting = [server.connect() for _ in range(10)]
    for client in waiting:
        client.pgconn.send_query(b"UPDATE t SET n = n + 1")
    eventually(lambda: server.metric("statements_total") == 13)
    assert server.connect().execute("SELECT count(*) FROM t").fetchall() == [(0,)]
    holder.execute("COMMIT")
    assert [client.pgconn.get_result().command_tuples for client in waiting] == [1] * 10
    eventually(lambda: holder.execute("SELECT n FROM t").fetchall() == [(10,)])
