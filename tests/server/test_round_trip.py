"""From a database and back, while plait and the database crash: no read ever shows half a transaction."""

import os
import random
import signal
import threading
import time
from contextlib import suppress

import psycopg
from postgresql import LOGICAL, Postgres

CRASHES = int(os.environ.get("PLAIT_TEST_KILLS", "10"))
ACCOUNTS = 40
SCHEMA = f"""
CREATE TABLE accounts (id int PRIMARY KEY, balance numeric(12,2));
CREATE TABLE entries (id bigserial, account int, amount numeric(12,2), PRIMARY KEY (account, id)) PARTITION BY HASH (account);
CREATE TABLE even PARTITION OF entries FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE odd PARTITION OF entries FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE statements (id int PRIMARY KEY, balance numeric, entered numeric, lines jsonb);
INSERT INTO accounts SELECT generate_series(1, {ACCOUNTS}), 0
"""
QUERY = """
SELECT a.id, balance, coalesce(entered, 0) AS entered, lines FROM {0}accounts a LEFT JOIN (
    SELECT account, sum(amount) AS entered, jsonb_agg(amount ORDER BY id) AS lines FROM {0}entries GROUP BY account
) e ON account = a.id
"""
# Money only moves between accounts, and each balance is the sum of its entries.
IS_WHOLE = (
    f"SELECT count(*) IN (0, {ACCOUNTS}) AND coalesce(sum(balance) = 0 AND bool_and(balance = entered), true) FROM {{}}"
)


def transfer(database, is_over, seed):
    dice = random.Random(seed)
    while not is_over.wait(0.05):
        with suppress(psycopg.OperationalError), database.connect() as connection:
            while not is_over.wait(0.005):
                pair, amount = sorted(dice.sample(range(1, ACCOUNTS + 1), 2)), dice.randrange(1, 9999)
                with connection.transaction():
                    for account, cents in zip(pair, [amount, -amount], strict=True):
                        connection.execute(
                            "UPDATE accounts SET balance = balance + %s / 100.0 WHERE id = %s", [cents, account]
                        )
                        if dice.random() < 0.2:
                            connection.execute("DELETE FROM entries WHERE account = %s", [account])
                            connection.execute(
                                "INSERT INTO entries (account, amount) SELECT id, balance FROM accounts WHERE id = %s",
                                [account],
                            )
                        else:
                            connection.execute(
                                "INSERT INTO entries (account, amount) VALUES (%s, %s / 100.0)", [account, cents]
                            )


def test_no_row_is_torn_and_the_table_ends_equal_to_the_databases_own_answer(serve):
    with Postgres(*LOGICAL) as cluster, cluster.new_database() as database:
        database.run(SCHEMA)
        script = f"""SET checkpoint_interval = '200ms';
            CREATE SOURCE IF NOT EXISTS bank WITH ({database.options()}, tables = 'accounts, entries');
            CREATE MATERIALIZED VIEW IF NOT EXISTS statements AS {QUERY.format("bank.")};
            CREATE SINK IF NOT EXISTS back WITH ({database.options()}, table = 'statements', key = 'id') AS SELECT * FROM statements"""
        is_over, dice, seen = threading.Event(), random.Random(1), set()
        writers = [threading.Thread(target=transfer, args=(database, is_over, seed)) for seed in range(2)]
        for writer in writers:
            writer.start()
        try:
            server = serve("-c", script)
            for crash in range(CRASHES):
                with server.connect() as ours, database.connect() as theirs:
                    until = time.monotonic() + dice.uniform(0.2, 1.5)
                    while time.monotonic() < until:
                        for side in ours, theirs:
                            assert side.execute(IS_WHOLE.format("statements")).fetchone() == (True,)
                        seen.add(theirs.execute("SELECT max(balance) FROM statements").fetchone())
                if crash % 3 == 2:
                    cluster.stop(dice.choice([signal.SIGINT, signal.SIGQUIT]))
                    cluster.start()
                else:
                    server.kill()
                    server = serve("-c", script)
        finally:
            is_over.set()
            for writer in writers:
                writer.join()
        server.connect().execute("WAIT")
        assert database.run("TABLE statements ORDER BY id") == database.run(QUERY.format("") + "ORDER BY 1")
        assert len(seen) > 1 and "is copied again" not in server.log()
