"""The memory limit bounds what the process takes, as the system sees it."""

import re
from pathlib import Path

import psycopg
import pytest
from conftest import numbers

LIMIT_MB = 128


def peak_mb(server):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1000


def test_a_chain_of_joins_that_stores_too_much_fails_within_the_limit(serve):
    server = serve("--in-memory", "--memory-limit", f"{LIMIT_MB}MB")
    connection = server.connect()
    # Everybody pays one account, and is paid by it: there are 100 million chains of two payments.
    connection.execute(f"CREATE TABLE payments AS SELECT n + 1 AS payer, 0 AS payee FROM ({numbers(4)})")
    connection.execute("INSERT INTO payments SELECT payee, payer FROM payments; SET multi_join = off")
    before = peak_mb(server)
    with pytest.raises(psycopg.errors.OutOfMemory):
        connection.execute(
            """SELECT a.payer, b.payer, c.payer FROM payments a
               JOIN payments b ON b.payer = a.payee
               JOIN payments c ON c.payer = b.payee AND c.payee = a.payer"""
        )
    assert peak_mb(server) - before < 1.2 * LIMIT_MB
    assert connection.execute("SELECT count(*) FROM payments").fetchall() == [(20_000,)]
