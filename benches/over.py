"""Times one change under a window function, in a partition of a thousand rows and in one of a million."""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import psycopg

from benches.report import Report, spread
from benches.running import arguments, await_address, by_turns

SIZES = [1_000, 1_000_000]
CHANGES = 1000
# Each has a query, and the row whose value is changed, as a share of the way through the partition.
CASES = {
    "the last row of a running sum": ("SELECT id, sum(v) OVER (PARTITION BY k ORDER BY id) AS x FROM {}", 1.0),
    "a middle row of a lag": ("SELECT id, lag(v) OVER (PARTITION BY k ORDER BY id) AS x FROM {}", 0.5),
    "a row into and out of a top-3 rank": (
        "SELECT id, rank() OVER (PARTITION BY k ORDER BY v DESC) AS x FROM {} QUALIFY x <= 3",
        0.5,
    ),
}


def change(connection: psycopg.Connection, table: str, row: int) -> float:
    """Microseconds for an UPDATE, which returns once the view shows it. The row becomes the greatest, or goes back."""
    started = time.perf_counter()
    for turn in range(CHANGES):
        value = row if turn % 2 else 10 * SIZES[-1]
        connection.execute(f"UPDATE {table} SET v = %s::BIGINT WHERE id = %s::BIGINT".encode(), (value, row))
    return (time.perf_counter() - started) / CHANGES * 1e6


def check(connection: psycopg.Connection, table: str, query: str, row: int) -> None:
    connection.execute(f"UPDATE {table} SET v = {10 * SIZES[-1]} WHERE id = {row}".encode())
    total = "SELECT count(*), sum(id * x) FROM ({}) result"
    kept, afresh = (
        connection.execute(total.format(rows).encode()).fetchone() for rows in (f"FROM {table}_view", query)
    )
    if kept != afresh:
        raise SystemExit(f"the view has {kept}, and its query gives {afresh}")


def measure(connection: psycopg.Connection, query: str, share: float) -> list[str]:
    rows = {f"t{size}": int(size * share) for size in SIZES}
    for size, table in zip(SIZES, rows, strict=True):
        connection.execute(
            f"""CREATE TABLE {table} (id BIGINT PRIMARY KEY, k INT, v BIGINT);
            INSERT INTO {table} SELECT n, 1, n FROM generate_series(1, {size}) n;
            CREATE MATERIALIZED VIEW {table}_view AS {query.format(table)}; WAIT""".encode()
        )
    small, large = by_turns({table: partial(change, connection, table, row) for table, row in rows.items()}).values()
    for table, row in rows.items():
        check(connection, table, query.format(table), row)
        connection.execute(f"DROP TABLE {table} CASCADE".encode())
    return [spread(small), spread(large), f"{median(large) / median(small):.2f}"]


def main() -> None:
    options = arguments(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        command = [options.plait, "serve", "--in-memory", "--listen", "0"]
        with log.open("w") as output, subprocess.Popen(command, stderr=output) as server:
            try:
                with psycopg.connect(await_address(server, log), autocommit=True) as connection:
                    rows = [[name, *measure(connection, *case)] for name, case in CASES.items()]
            finally:
                server.terminate()
    Report(options.publish).table("over", ["change", "1,000 rows, µs", "1,000,000 rows, µs", "ratio"], rows)


if __name__ == "__main__":
    main()
