"""plait gives PostgreSQL's value, type or refusal for random expressions.

`PLAIT_TEST_EXPRESSIONS=200000` makes a longer run of it, and `PLAIT_TEST_SEED=2` a different one.
"""

import os
import re
from random import Random

from differential import documents
from differential.comparison import Comparison
from differential.forms import FUNCTIONS
from test_catalog import QUERIES

# Two servers would not give one value.
NOT_COMPARABLE = {"now", "statement_timestamp", "transaction_timestamp", "random", "gen_random_uuid", "version"}
NOT_COMPARABLE |= {"pg_backend_pid", "pg_database_size", "pg_relation_size", "pg_table_size", "pg_total_relation_size"}
# Each writes SQL in its own words, and has its own keywords and locks.
NOT_COMPARABLE |= {"pg_get_expr", "pg_get_functiondef", "pg_get_function_sqlbody", "pg_get_viewdef"}
NOT_COMPARABLE |= {"pg_get_keywords", "pg_advisory_unlock_all"}


def test_random_expressions_have_postgresqls_answers(postgres, db):
    count = int(os.environ.get("PLAIT_TEST_EXPRESSIONS", "3000"))
    comparison = Comparison(postgres, db)
    comparison.run(Random(int(os.environ.get("PLAIT_TEST_SEED", "1"))), count)
    print(*(f"{times:8} {name}" for name, times in comparison.counts.most_common()), comparison.report(), sep="\n")
    differing = sorted(comparison.found)
    assert not differing, "the differences are in the captured output"
    assert comparison.counts["answered"] > count / 2


def test_every_function_that_both_have_is_compared(postgres, db):
    theirs = {name for (name,) in postgres.execute("SELECT proname FROM pg_proc")}
    ours = {row[0] for row in db.execute("SHOW FUNCTIONS")}
    of_catalog = set(re.findall(r"\w+", " ".join(QUERIES)))
    assert (theirs & ours) - FUNCTIONS - documents.FUNCTIONS - of_catalog - NOT_COMPARABLE == set()
