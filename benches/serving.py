"""Measures lookups and durable writes with pgbench, beside PostgreSQL, and the memory of many views of two tables.

It needs PostgreSQL's programs, and Linux's /proc.
"""

import subprocess
from collections.abc import Iterator
from functools import partial

import psycopg

from benches.postgresql import peak_megabytes, plait, postgres, program, run
from benches.report import Report, spread
from benches.running import arguments, by_turns

CLIENTS = 8
SECONDS = 8
ITEMS_IN_CART = 5
LINES = "SELECT i.id, cart, owner, quantity FROM items i JOIN carts c ON c.id = i.cart"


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


def peak_with_views(binary: str, views: int) -> int:
    with plait(binary) as (address, pid):
        fill(address, 10**6)
        for view in range(views):
            join = f"items i {'LEFT' if view % 2 else 'INNER'} JOIN carts c ON c.id = i.cart"
            query = f"SELECT shop, sum(quantity) AS n FROM {join} WHERE quantity > {view} GROUP BY shop"
            run(address, f"CREATE MATERIALIZED VIEW v{view} AS {query}", "WAIT")
        return peak_megabytes(pid)


def main() -> None:
    options = arguments(__doc__).parse_args()
    report = Report(options.publish)
    rows = [row for items in (10**5, 10**6) for row in beside_postgres(options.plait, items)]
    report.table("serving", ["statement", "rows", "plait, a second", "PostgreSQL", "ratio"], rows)
    peaks = [[views, peak_with_views(options.plait, views)] for views in (1, 20)]
    report.table("serving-views", ["views", "peak MB"], peaks)


if __name__ == "__main__":
    main()
