"""A word that PostgreSQL does not reserve can name a column or a table."""

import pytest
from differential.spelled import answer

WORDS = "cluster connect distribute exclude explain format minus open output pivot sample settings sort start top unpivot values view"


@pytest.mark.parametrize("word", WORDS.split())
def test_another_dialects_keyword_is_a_name(postgres, db, word):
    for connection in [postgres, db]:
        connection.execute(f"CREATE TABLE t (id INT, {word} INT)")
        connection.execute(f"INSERT INTO t (id, {word}) VALUES (1, 2)")
    for query in [
        f"SELECT {word}, id, {word} + 1, {word} other, {word} FROM t GROUP BY id, {word} ORDER BY id, {word}",
        f"SELECT {word}.id, {word}.{word} FROM t {word}",
        f"SELECT t.id {word} FROM t JOIN t {word} ON {word}.id = t.id WHERE {word}.id = 1",
    ]:
        theirs = answer(postgres, query)
        assert theirs != "refused" and answer(db, query) == theirs, query
