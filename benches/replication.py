"""Measures a PostgreSQL source: its first copy, its pace and delay under pgbench, and one very large transaction.

It needs PostgreSQL's programs, and Linux's /proc.
"""

import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import quantiles
from typing import Any

import psycopg

from benches.postgresql import POSTGRES_PORT, peak_megabytes, plait, postgres, program, run
from benches.report import Report, spread
from benches.running import arguments, by_turns

HOST = f"127.0.0.1:{POSTGRES_PORT}"
SETTINGS = ["--wal_level=logical", "--max_wal_size=8GB"]
SECONDS = 30
BANK = "pgbench_accounts, pgbench_branches, pgbench_tellers, pgbench_history"
JOIN = """SELECT h.aid, h.mtime, h.delta, a.abalance, t.tid, t.bid FROM {0}pgbench_history h
    JOIN {0}pgbench_accounts a ON a.aid = h.aid JOIN {0}pgbench_tellers t ON t.tid = h.tid
    JOIN {0}pgbench_branches b ON b.bid = h.bid"""


def rows(address: str, query: str) -> list[Any]:
    with psycopg.connect(address, autocommit=True) as connection:
        return connection.execute(query.encode()).fetchall()


def seconds(address: str, *statements: str) -> float:
    started = time.perf_counter()
    run(address, *statements)
    return time.perf_counter() - started


def pgbench(address: str, *flags: str) -> str:
    return subprocess.check_output([program("pgbench"), *flags, address], text=True, stderr=subprocess.DEVNULL)


def rate(report: str) -> float:
    return float(report.partition("tps = ")[2].split()[0])


def source(tables: str) -> str:
    return f"CREATE SOURCE up WITH (connector = 'postgres', url = 'postgres://postgres@{HOST}', tables = '{tables}')"


@contextmanager
def follower(binary: str, *flags: str) -> Iterator[tuple[str, int]]:
    with plait(binary, "--allow-database", HOST, *flags) as (ours, pid):
        yield ours, pid
        run(ours, "DROP SOURCE up CASCADE")


def check(ours: str, own_query: str, theirs: str, their_query: str) -> None:
    if rows(ours, own_query) != rows(theirs, their_query):
        raise SystemExit(f"plait and PostgreSQL differ on {own_query}")


def snapshot(binary: str) -> list[object]:
    with postgres(*SETTINGS) as theirs:
        pgbench(theirs, "-i", "-s100")
        run(theirs, "CHECKPOINT")
        totals = "SELECT count(*), sum(aid), sum(bid) FROM {}pgbench_accounts"

        def copy_to() -> float:
            started = time.perf_counter()
            command = [program("psql"), "-Xc", "COPY pgbench_accounts TO STDOUT", theirs]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            return time.perf_counter() - started

        def follow() -> float:
            with follower(binary) as (ours, _):
                took = seconds(ours, source("pgbench_accounts"), "SELECT * FROM up.pgbench_accounts WHERE aid = 1")
                check(ours, totals.format("up."), theirs, totals.format(""))
                return took

        times = by_turns({"copy": copy_to, "plait": follow})
    ratios = [own / other for own, other in zip(times["plait"], times["copy"], strict=True)]
    return ["10,000,000", spread(times["plait"], 1), spread(times["copy"], 1), spread(ratios, 2)]


def delays(ours: str, theirs: str, is_over: threading.Event, found: list[float]) -> None:
    """Each from just before a commit is asked for, to the first read of the view that has it."""
    with psycopg.connect(ours, autocommit=True) as view, psycopg.connect(theirs) as writer:
        while not is_over.wait(0.02):
            mark = -1 - len(found)
            writer.execute("INSERT INTO pgbench_history VALUES (1, 1, 1, %s, now())", [mark * 10_000])
            started = time.perf_counter()
            writer.commit()
            while not view.execute("SELECT 1 FROM moves WHERE delta = %s", [mark * 10_000], prepare=True).fetchone():
                time.sleep(0.0003)
            found.append((time.perf_counter() - started) * 1000)


def under_pgbench(binary: str) -> tuple[list[object], list[object]]:
    with postgres(*SETTINGS) as theirs:
        pgbench(theirs, "-i", "-s10")
        run(theirs, "ALTER TABLE pgbench_history REPLICA IDENTITY FULL", "CHECKPOINT")
        load = ["-n", "-Mprepared", "-c8", f"-T{SECONDS}"]
        alone = rate(pgbench(theirs, *load))
        run(theirs, "TRUNCATE pgbench_history", "VACUUM")
        with follower(binary) as (ours, _):
            view = f"CREATE MATERIALIZED VIEW moves AS {JOIN.format('up.')}"
            run(ours, source(BANK), view, "CREATE INDEX ON moves (delta)", "WAIT")
            is_over, found = threading.Event(), list[float]()
            prober = threading.Thread(target=delays, args=(ours, theirs, is_over, found))
            prober.start()
            paced = rate(pgbench(theirs, *load, "-R1000"))
            is_over.set()
            prober.join()
            followed = rate(pgbench(theirs, *load))
            behind = seconds(ours, "WAIT")
            totals = "SELECT count(*), sum(delta), sum(abalance), sum(bid) FROM {} moves"
            check(ours, totals.format(""), theirs, totals.format(f"({JOIN.format('')})"))
    percentiles = quantiles(found, n=100)
    delay: list[object] = [f"{paced:.0f}", len(found), *(f"{percentiles[at]:.1f}" for at in (49, 98))]
    return [f"{alone:.0f}", f"{followed:.0f}", f"{behind:.2f}"], delay


def large_transaction(binary: str) -> list[object]:
    query = "SELECT shop, count(*) AS n, sum(length(note)) AS letters FROM {}sales GROUP BY shop"
    with postgres(*SETTINGS) as theirs, follower(binary, "--memory-limit", "256MB") as (ours, pid):
        run(theirs, "CREATE TABLE sales (id bigint PRIMARY KEY, shop int, note text)")
        run(ours, source("sales"), f"CREATE MATERIALIZED VIEW shops AS {query.format('up.')}")
        writing = seconds(
            theirs, "INSERT INTO sales SELECT n, n % 100, md5(n::text) FROM generate_series(1, 5000000) n"
        )
        following = seconds(ours, "WAIT")
        check(ours, "SELECT * FROM shops ORDER BY 1", theirs, query.format("") + " ORDER BY 1")
        return ["5,000,000", f"{writing:.1f}", f"{following:.1f}", peak_megabytes(pid)]


def main() -> None:
    options = arguments(__doc__).parse_args()
    report = Report(options.publish)
    report.table("source-snapshot", ["rows", "plait, s", "COPY TO, s", "ratio"], [snapshot(options.plait)])
    pace, delay = under_pgbench(options.plait)
    report.table("source-pace", ["transactions a second, alone", "with plait", "s behind at the end"], [pace])
    report.table("source-delay", ["transactions a second", "samples", "median, ms", "99th percentile, ms"], [delay])
    header = ["rows", "s in PostgreSQL", "s until the view has them", "peak MB"]
    report.table("source-large", header, [large_transaction(options.plait)])


if __name__ == "__main__":
    main()
