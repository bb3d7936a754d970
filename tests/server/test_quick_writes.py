"""Small prepared writes from many clients at once, which share syncs of the log and epochs of the views."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
from conftest import eventually

WRITERS = 6
VIEWS = {
    "joined": "SELECT a.id, b.id AS other FROM t a LEFT JOIN u b ON a.k = b.k",
    "private": "SELECT a.id, b.id AS other FROM t a JOIN u b ON a.k = b.k WHERE a.id IN (0, 1, 2) AND b.k IN (0, 1)",
    "lonely": "SELECT id FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.k = t.k)",
    "grouped": "SELECT k, count(*) AS n, max(id) AS last FROM t GROUP BY k",
    "top": "SELECT id, k FROM u ORDER BY k, id LIMIT 2",
}


def check_views(connection):
    for name, query in VIEWS.items():
        extra = f"(SELECT * FROM {name} EXCEPT ALL SELECT * FROM ({query}) q)"
        lacking = f"(SELECT * FROM ({query}) q EXCEPT ALL SELECT * FROM {name})"
        assert connection.execute(f"{extra} UNION ALL {lacking}").fetchall() == [], name


def test_views_agree_with_their_tables_at_every_read_and_no_commit_is_lost(serve):
    server = serve()
    db = server.connect()
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, k INT); CREATE TABLE u (id INT PRIMARY KEY, k INT)")
    db.execute("CREATE TABLE counter (id INT PRIMARY KEY, n INT); INSERT INTO counter VALUES (0, 0)")
    for name, query in {**VIEWS, "total": "SELECT sum(n) AS n FROM counter"}.items():
        db.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
    counted = [0] * WRITERS
    is_killed = threading.Event()

    def write(writer):
        dice, connection = random.Random(writer), server.connect(prepare_threshold=0)
        try:
            while True:
                table, k = dice.choice("tu"), dice.choice([None, 0, 1, 2])
                if not connection.execute(f"UPDATE {table} SET k = %s::int WHERE id = %s", [k, writer]).rowcount:
                    connection.execute(f"INSERT INTO {table} VALUES (%s, %s)", [writer, k])
                elif dice.random() < 0.3:
                    connection.execute(f"DELETE FROM {table} WHERE id = %s", [writer])
                connection.execute("UPDATE counter SET n = n + 1 WHERE id = %s", [0])
                counted[writer] += 1
                returned = sum(counted)
                assert connection.execute("SELECT n FROM total").fetchone()[0] >= returned
        except psycopg.OperationalError:
            assert is_killed.is_set()

    with ThreadPoolExecutor(WRITERS) as pool:
        writers = [pool.submit(write, writer) for writer in range(WRITERS)]
        try:
            eventually(lambda: check_views(db) or sum(counted) > 200 or any(writer.done() for writer in writers))
        finally:
            is_killed.set()
            server.process.kill()
            server.process.wait()
    for writer in writers:
        writer.result()

    db = serve().connect()
    check_views(db)
    assert sum(counted) <= db.execute("SELECT n FROM total").fetchone()[0] <= sum(counted) + WRITERS
