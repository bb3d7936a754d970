"""JSON, its aggregates and the statements that write rows give PostgreSQL's answers."""

import os
import re
from random import Random

import psycopg
import pytest
from differential import documents
from differential.spelled import answer, assert_views_and_queries_agree, create_views, first_difference

TABLE = "CREATE TABLE d (id INT PRIMARY KEY, j JSONB, k JSONB, r JSON, s TEXT, p TEXT[], n INT)"
INSERT = "INSERT INTO d VALUES (%s, %s::jsonb, %s::jsonb, %s::json, %s, %s::text[], %s)"


@pytest.fixture
def dice():
    return Random(int(os.environ.get("PLAIT_TEST_SEED", "1")))


def fill(connections, dice, numbers):
    rows = [documents.row(dice, number) for number in numbers]
    for connection in connections:
        connection.cursor().executemany(INSERT, rows)


def test_json_expressions_have_postgresqls_values(postgres, db, dice):
    postgres.execute(TABLE), db.execute(TABLE)
    fill([postgres, db], dice, range(40))
    differences = []
    for expression in re.split(r"; |\n", documents.EXPRESSIONS.strip()):
        whole = f"SELECT id, {expression} FROM d"
        # An error in one row would hide the values of the others.
        queries = (
            [f"{whole} WHERE id = {row}" for row in range(40)] if answer(postgres, whole) == "refused" else [whole]
        )
        answers = [(query, answer(postgres, query), answer(db, query)) for query in queries]
        assert any(theirs != "refused" for _, theirs, _ in answers), expression
        differences += [(query, theirs, ours) for query, theirs, ours in answers if theirs != ours][:1]
    assert not differences, "\n".join(map(first_difference, differences))


def test_views_of_documents_follow_postgresql_through_changes(postgres, db, dice):
    postgres.execute(TABLE), db.execute(TABLE)
    queries = documents.QUERIES.strip().splitlines()
    create_views(postgres, db, queries)
    for step in range(6):
        fill([postgres, db], dice, range(6 * step, 6 * step + 6))
        for change in [f"DELETE FROM d WHERE id % 7 = {step}", f"UPDATE d SET j = k, n = {step} WHERE id % 5 = {step}"]:
            postgres.execute(change), db.execute(change)
        assert_views_and_queries_agree(postgres, db, queries)


WRITES = [
    "CREATE TABLE t (id INT PRIMARY KEY, n INT DEFAULT 7 NOT NULL, s TEXT, half INT GENERATED ALWAYS AS (100 / n) STORED)",
    "INSERT INTO t (id) VALUES (1), (2) RETURNING *",
    "INSERT INTO t (id, n, s) VALUES (3, DEFAULT, 'a'), (4, (SELECT max(n) + 1 FROM t), 'b') RETURNING id, half, s || '!'",
    "INSERT INTO t (id, n) VALUES (5, 0)",
    "INSERT INTO t (id, half) VALUES (5, 1)",
    "INSERT INTO t (id, n) VALUES (1, 1), (5, 2), (5, 3) ON CONFLICT DO NOTHING RETURNING id, n",
    "INSERT INTO t (id, n) VALUES (1, 1), (6, 2) ON CONFLICT (id) DO UPDATE SET n = t.n + excluded.n RETURNING t.*",
    "INSERT INTO t AS o (id) SELECT id + 4 FROM t ON CONFLICT (id) DO UPDATE SET s = 'again' WHERE o.id > 5 RETURNING id, s",
    "INSERT INTO t (id) VALUES (1), (1) ON CONFLICT (id) DO UPDATE SET n = 1",
    "INSERT INTO t (id) VALUES (1) ON CONFLICT (n) DO NOTHING",
    "INSERT INTO t (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET id = 2",
    "BEGIN",
    "DELETE FROM t WHERE id < 3 RETURNING to_jsonb(t)",
    "INSERT INTO t (id, n) VALUES (1, 50), (20, 20)",
    "INSERT INTO t (id, n) VALUES (1, 1), (2, 2), (20, 3) ON CONFLICT (id) DO UPDATE SET n = t.half + excluded.n",
    "COMMIT",
    "UPDATE t SET (n, s) = (DEFAULT, half::text) WHERE id % 2 = 0 RETURNING id, s, (SELECT count(*) FROM t u WHERE u.id < t.id)",
    "UPDATE t SET n = 1 WHERE false RETURNING id",
    "INSERT INTO t DEFAULT VALUES",
    "BEGIN",
    "TRUNCATE t",
    "ROLLBACK",
    "TRUNCATE TABLE t",
]


def test_writes_have_postgresqls_rows_tags_and_refusals(postgres, db):
    def outcome(connection, sql):
        try:
            cursor = connection.execute(sql)
        except psycopg.Error:
            return "refused"
        return cursor.statusmessage, sorted(cursor.fetchall(), key=repr) if cursor.description else None

    for sql in WRITES:
        assert outcome(db, sql) == outcome(postgres, sql), sql
        assert answer(db, "SELECT * FROM t") == answer(postgres, "SELECT * FROM t"), sql


def test_a_prepared_upsert_returns_each_executions_rows(db):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n BIGINT, doc JSONB)")
    sql = "INSERT INTO t VALUES (%s, 1, %s) ON CONFLICT (id) DO UPDATE SET n = t.n + %s, doc = t.doc || excluded.doc RETURNING n, doc"
    rows = [db.execute(sql, (1, psycopg.types.json.Jsonb({key: 1}), 10), prepare=True).fetchone() for key in "abc"]
    assert rows == [(1, {"a": 1}), (11, {"a": 1, "b": 1}), (21, {"a": 1, "b": 1, "c": 1})]
