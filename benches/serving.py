"""Measures lookups and durable writes with pgbench, beside PostgreSQL, and the memory of many views of two tables.

It needs PostgreSQL's programs, and Linux's /proc.
"""

import glob
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psycopg

from benches.report import Report, spread
from benches.running import arguments, await_address, by_turns

PROGRAMS = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
POSTGRES_PORT = 15432
CLIENTS = 8
SECONDS = 8
ITEMS_IN_CART = 5
LINES = "SELECT i.id, cart, owner, quantity FROM items i JOIN carts c ON c.id = i.cart"


def program(name: str) -> str:
    found = shutil.which(name, path=PROGRAMS)
    if found is None:
        raise SystemExit(f"PostgreSQL's {name} is missing")
    return found


def run(address: str, *statements: str) -> None:
    with psycopg.connect(address, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement.encode())


def fill(address: str, items: int) -> None:
    """`items` is a power of ten."""
    digits = "(VALUES " + ", ".join(f"({digit})" for digit in range(10)) + ")"
    places = range(len(str(items)) - 1)
    number = " + ".join(f"{10**place} * d{place}.n" for place in places)
    numbers = f"(SELECT {number} AS n FROM {', '.join(f'{digits} d{place} (n)' for place in places)}) numbers"
    carts = items // ITEMS_IN_CART
    run(
        address,
        "CREATE TABLE carts (id BIGINT PRIMARY KEY, owner VARCHAR, shop BIGINT)",
        "CREATE TABLE items (id BIGINT PRIMARY KEY, cart BIGINT, quantity BIGINT)",
        f"INSERT INTO carts SELECT n, 'owner ' || n::VARCHAR, n % 40 FROM {numbers} WHERE n < {carts}",
        f"INSERT INTO items SELECT n, n::BIGINT * 7919 % {carts}, n % 30 FROM {numbers}",
    )


@contextmanager
def plait(binary: str) -> Iterator[tuple[str, int]]:
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as log:
        server = subprocess.Popen([binary, "serve", "--data-dir", folder, "--listen", "0"], stderr=log)
        try:
            yield await_address(server, Path(log.name)), server.pid
        finally:
            server.terminate()
            server.wait()


@contextmanager
def postgres() -> Iterator[str]:
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    address = f"host=127.0.0.1 port={POSTGRES_PORT} user=postgres"
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        create = [program("initdb"), "-U", "postgres", "-A", "trust", "data"]
        subprocess.run(create, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        command = [program("postgres"), "-D", "data", "-k", folder, "-p", str(POSTGRES_PORT), "--shared_buffers=1GB"]
        server = subprocess.Popen(command, user=user, cwd=folder, stderr=subprocess.DEVNULL)
        try:
            while subprocess.run([program("pg_isready"), "-qd", address], check=False).returncode != 0:
                if server.poll() is not None:
                    raise SystemExit("PostgreSQL did not start")
                time.sleep(0.1)
            yield address
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()


def per_second(address: str, keys: int, statement: str) -> float:
    script = f"\\set key random(0, {keys - 1})\n{statement};\n"
    command = [program("pgbench"), "-n", "-Mprepared", f"-c{CLIENTS}", f"-T{SECONDS}", "-f-", address]
    return float(subprocess.check_output(command, input=script, text=True).partition("tps = ")[2].split()[0])


def total(address: str, relation: str) -> object:
    with psycopg.connect(address) as connection:
        return connection.execute(f"SELECT sum(cart * quantity) FROM {relation}".encode()).fetchone()


def beside_postgres(binary: str, items: int) -> Iterator[list[object]]:
    with plait(binary) as (ours, _), postgres() as theirs:
        for address, kind in (ours, "MATERIALIZED VIEW"), (theirs, "TABLE"):
            fill(address, items)
            run(address, f"CREATE {kind} lines AS {LINES}", "CREATE INDEX ON lines (cart)")
        run(theirs, "VACUUM ANALYZE", "CHECKPOINT")
        if total(ours, "lines") != total(theirs, "lines"):
            raise SystemExit("the view is wrong")
        for name, keys, statement in [
            ("lookup", items // ITEMS_IN_CART, "SELECT id, owner, quantity FROM lines WHERE cart = :key"),
            ("write", items, "UPDATE items SET quantity = quantity + 1 WHERE id = :key"),
        ]:
            rates = by_turns({address: partial(per_second, address, keys, statement) for address in (ours, theirs)}, 3)
            ratios = [own / other for own, other in zip(rates[ours], rates[theirs], strict=True)]
            yield [name, f"{items:,}", spread(rates[ours]), spread(rates[theirs]), spread(ratios, 2)]
        if total(ours, "lines") != total(ours, "items"):
            raise SystemExit("the view has not kept up with its table")


def peak_megabytes(binary: str, views: int) -> int:
    with plait(binary) as (address, pid):
        fill(address, 10**6)
        for view in range(views):
            join = f"items i {'LEFT' if view % 2 else 'INNER'} JOIN carts c ON c.id = i.cart"
            query = f"SELECT shop, sum(quantity) AS n FROM {join} WHERE quantity > {view} GROUP BY shop"
            run(address, f"CREATE MATERIALIZED VIEW v{view} AS {query}", "WAIT")
        return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 // 10**6


def main() -> None:
    options = arguments(__doc__).parse_args()
    report = Report(options.publish)
    rows = [row for items in (10**5, 10**6) for row in beside_postgres(options.plait, items)]
    report.table("serving", ["statement", "rows", "plait, a second", "PostgreSQL", "ratio"], rows)
    peaks = [[views, peak_megabytes(options.plait, views)] for views in (1, 20)]
    report.table("serving-views", ["views", "peak MB"], peaks)


if __name__ == "__main__":
    main()
