"""Subqueries that read an outer query's groups, or set a LIMIT, give PostgreSQL's answers."""

from random import Random

import pytest
from conftest import refusal
from differential.spelled import answer, assert_views_and_queries_agree, create_views

DEFINITIONS = [
    "CREATE TABLE t (id INT PRIMARY KEY, k INT, x INT)",
    "CREATE TABLE u (id INT PRIMARY KEY, y INT)",
    "CREATE FUNCTION times_rows(n INT) RETURNS BIGINT RETURN (SELECT sum(n) FROM u)",
    "CREATE FUNCTION least_ids(n INT) RETURNS INT[] RETURN ARRAY(SELECT id FROM u ORDER BY id LIMIT n)",
]
QUERIES = """
SELECT k, (SELECT y FROM u WHERE u.id = max(t.x)) FROM t GROUP BY k
SELECT k, count(*), (SELECT count(*) + min(x) FROM u WHERE y BETWEEN min(x) AND max(x)) FROM t GROUP BY k
SELECT k FROM t GROUP BY k HAVING EXISTS (SELECT FROM u WHERE y = count(DISTINCT x))
SELECT k FROM t GROUP BY k HAVING k IN (SELECT y - count(*) FILTER (WHERE x > 2) FROM u)
SELECT (SELECT sum(x)) FROM t
SELECT (SELECT y + sum(x) FROM u ORDER BY id LIMIT 1) FROM t
SELECT k, (SELECT max(id) FROM u), (SELECT max(t.id) FROM u LIMIT 1) FROM t GROUP BY k
SELECT k, (SELECT sum(y * max(x)) FROM u) FROM t GROUP BY k
SELECT id, (SELECT sum(x) FILTER (WHERE y > 1) FROM u) FROM t
SELECT k, (SELECT max((SELECT count(*) FROM u v WHERE v.y < sum(t.x) + u.y)) FROM u) FROM t GROUP BY k
SELECT k, (SELECT (SELECT max(y + k) + min(x)) FROM u) FROM t GROUP BY k
SELECT k, (WITH w AS (SELECT y FROM u WHERE y < max(x)) SELECT count(*) FROM w, w v) FROM t GROUP BY k
SELECT k, (SELECT grouping(k)), ARRAY(SELECT id FROM u WHERE id < count(x) ORDER BY id) FROM t GROUP BY ROLLUP (k)
WITH w AS (SELECT k, y FROM t JOIN u USING (id)) SELECT k, (SELECT count(*) FROM w v WHERE v.y < max(w.y)) FROM w GROUP BY k
SELECT k FROM t GROUP BY k ORDER BY (SELECT y FROM u WHERE id = max(x)), k LIMIT 2
SELECT id, (SELECT max((SELECT x + y)) FROM u), (SELECT max((SELECT min(x) FROM t)) FROM u) FROM t
SELECT id, (SELECT count(*) FILTER (WHERE y IN (SELECT v.id FROM u v WHERE v.y < x)) FROM u) FROM t
SELECT id, times_rows(x), least_ids(x), least_ids(2) FROM t
SELECT id FROM t ORDER BY x DESC, id LIMIT (SELECT min(y) FROM u)
SELECT id + 1 FROM t ORDER BY id LIMIT 2 OFFSET (SELECT count(*) / 2 FROM u)
SELECT id FROM t ORDER BY id OFFSET (SELECT y FROM u WHERE id = 3) LIMIT (SELECT y FROM u WHERE id = 4)
SELECT count(*) FROM (SELECT FROM t LIMIT (SELECT max(y) FROM u)) AS some_rows
SELECT id FROM t UNION SELECT y FROM u ORDER BY 1 LIMIT (SELECT avg(y) FROM u)
SELECT t.id, top.id FROM t, LATERAL (SELECT id FROM u WHERE y <> k ORDER BY y, id LIMIT x OFFSET k) AS top
SELECT k, ARRAY(SELECT id FROM u ORDER BY id DESC LIMIT count(x)) FROM t GROUP BY k
SELECT id FROM t WHERE id IN (SELECT id FROM u ORDER BY id LIMIT (SELECT count(*) FROM u WHERE y > t.k))
""".strip().splitlines()


def test_views_and_queries_follow_postgresql_through_changes(postgres, db):
    dice = Random(1)
    # PostgreSQL does not search its temporary schema for functions.
    postgres.execute("BEGIN; SET LOCAL search_path = public")
    for definition in DEFINITIONS:
        postgres.execute(definition), db.execute(definition)
    create_views(postgres, db, QUERIES)
    for _ in range(8):
        for table, width in [("t", 2), ("u", 1)]:
            rows = [[str(key), *dice.choices([*"012345", "NULL"], k=width)] for key in dice.sample(range(9), 3)]
            removed = ", ".join([str(dice.randrange(9)), *(row[0] for row in rows)])
            values = ", ".join(f"({', '.join(row)})" for row in rows)
            for change in [f"DELETE FROM {table} WHERE id IN ({removed})", f"INSERT INTO {table} VALUES {values}"]:
                postgres.execute(change), db.execute(change)
        assert_views_and_queries_agree(postgres, db, QUERIES)
    postgres.execute("ROLLBACK")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id FROM t WHERE x = (SELECT max(x))",
        "SELECT id, (SELECT max(x)) FROM t",
        "SELECT (SELECT sum(max(x))) FROM t",
        "SELECT most FROM t, LATERAL (SELECT max(x) AS most) AS beside",
        "SELECT id FROM t LIMIT x",
        "SELECT id FROM t LIMIT (SELECT -max(x) FROM t)",
        "SELECT id FROM t OFFSET (SELECT 'a'::TEXT)",
        "SELECT id FROM t LIMIT (SELECT x FROM t)",
    ],
)
def test_what_postgresql_refuses_is_refused(postgres, db, query):
    for connection in [postgres, db]:
        connection.execute(DEFINITIONS[0])
        connection.execute("INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)")
        assert answer(connection, query) == "refused"


@pytest.mark.parametrize(
    "aggregate", ["max((SELECT x))", "sum(x + (SELECT max(y) FROM u v))", "count(*) FILTER (WHERE x IN (SELECT 1))"]
)
def test_an_outer_querys_aggregate_with_a_subquery_is_not_taken_for_the_inner_ones(db, aggregate):
    db.execute(DEFINITIONS[0]), db.execute(DEFINITIONS[1])
    query = f"SELECT (SELECT {aggregate} FROM (SELECT 1) AS one) FROM t"
    assert "aggregate of an outer query's columns" in str(refusal(db, query))
