"""A query's rows as text, for comparing two servers."""

import psycopg


def answer(connection, sql):
    """Its rows as the server spells them, unless it is refused."""
    try:
        result = connection.execute(sql).pgresult
    except psycopg.Error as error:
        assert error.sqlstate != "XX000", sql
        return "refused"
    rows = [[result.get_value(row, at) for at in range(result.nfields)] for row in range(result.ntuples)]
    return sorted(rows, key=repr)


def first_difference(case):
    query, theirs, ours = case
    pairs = [(theirs, ours)] if "refused" in (theirs, ours) else [*zip(theirs, ours, strict=False), (theirs, ours)]
    return f"{query}: {next(pair for pair in pairs if pair[0] != pair[1])}"[:600]


def create_views(postgres, db, queries):
    for number, query in enumerate(queries):
        names = ", ".join(f"c{at}" for at in range(len(postgres.execute(query).description)))
        db.execute(f"CREATE MATERIALIZED VIEW v{number} ({names}) AS {query}")


def assert_views_and_queries_agree(postgres, db, queries):
    for number, query in enumerate(queries):
        theirs = answer(postgres, query)
        assert theirs != "refused"
        for ours in [answer(db, f"FROM v{number}"), answer(db, query)]:
            assert ours == theirs, first_difference((query, theirs, ours))
