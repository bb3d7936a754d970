"""The TPC-DS joins that the benchmarks run, their data, and how plait is run on them."""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "plait-benches"
SCALES = {"returns": 10, "star": 1}
# A child's peak memory starts at its parent's, so plait is started from a process that holds no data.
MEASURE = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print([time.perf_counter() - started, usage.ru_maxrss])
sys.exit(status != 0)
"""


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--plait", default="plait", help="a release build of plait")
    return parser


def script(*command: str) -> str:
    """The last line that one of the repository's scripts prints."""
    path = ROOT / "scripts" / command[0]
    return subprocess.run([path, *command[1:]], check=True, stdout=subprocess.PIPE, text=True).stdout.split()[-1]


@dataclass
class Run:
    seconds: float
    peak_megabytes: float
    rows: list[dict[str, Any]]


def run_plait(plait: str, statements: list[str], *options: str) -> Run:
    """Runs a script in a process of its own, and times the whole of that."""
    command = [sys.executable, "-S", "-c", MEASURE, plait, "--format", "json", *options]
    done = subprocess.run(command, input=";\n".join(statements), stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit("plait failed")
    *rows, (seconds, kilobytes) = map(json.loads, done.stdout.splitlines())
    return Run(seconds, kilobytes * 1024 / 1e6, rows)


class Workload:
    """A view from tpcds/, with its tables as shuffled CSV files."""

    def __init__(self, name: str, plait: str) -> None:
        self.name, self.plait = name, plait
        self.query = (ROOT / "tpcds" / f"{name}.sql").read_text().split(" AS\n", 1)[1].strip("; \n")
        self.tables: list[str] = re.findall(r"(?:FROM|JOIN) (\w+)", self.query)
        self.folder = CACHE / f"scale-{SCALES[name]}"
        if missing := [table for table in self.tables if not self.path(table).exists()]:
            options = ["--scale", str(SCALES[name]), "--shuffle", "--tables", ",".join(missing)]
            subprocess.run([plait, "tpcds", "--out", self.folder, *options], check=True)
        self.columns = {table: self.describe(table) for table in self.tables}
        self.duckdb = duckdb.connect()
        for table, columns in self.columns.items():
            reading = f"read_csv('{self.path(table)}', header = true, auto_detect = false, columns = {columns})"
            self.duckdb.execute(f"CREATE VIEW {table} AS FROM {reading}")
        self.output = {row[0]: row[1] for row in self.duckdb.execute(f"DESCRIBE {self.query}").fetchall()}
        sums = [f"sum(length({c}))" if kind == "VARCHAR" else f"sum({c})" for c, kind in self.output.items()]
        self.checksum = f"SELECT count(*), {', '.join(sums)} FROM ({self.query}) result"

    def path(self, table: str) -> Path:
        return self.folder / f"{table}.csv"

    def describe(self, table: str) -> dict[str, str]:
        rows = run_plait(self.plait, [f"CREATE STREAM {table} WITH (connector = 'tpcds')", f"DESCRIBE {table}"]).rows
        return {row["column"]: row["type"] for row in rows}

    def used_columns(self, table: str) -> str:
        used = (f"{name} {kind}" for name, kind in self.columns[table].items() if f".{name}" in self.query)
        return ", ".join(used)

    def run_duckdb(self) -> tuple[float, list[int]]:
        started = time.perf_counter()
        answer = self.duckdb.execute(self.checksum).fetchall()[0]
        return time.perf_counter() - started, list(answer)

    def time_plait(self, options: dict[str, str], runs: int) -> list[Run]:
        """Checks plait's answer against DuckDB's, and then times it into a blackhole. `options` is by table."""
        streams = [f"CREATE STREAM {t} ({self.used_columns(t)}) WITH ({options[t]})" for t in self.tables]
        _, expected = self.run_duckdb()
        answer = list(run_plait(self.plait, [*streams, self.checksum]).rows[0].values())
        sink = f"CREATE SINK result WITH (connector = 'blackhole') AS {self.query}"
        statements = [*streams, sink, "WAIT", "SELECT result_rows FROM plait.queries"]
        timed = [run_plait(self.plait, statements) for _ in range(runs)]
        if answer != expected or any(run.rows != [{"result_rows": expected[0]}] for run in timed):
            raise SystemExit(f"{self.name}: plait's answer is wrong: {answer}, where DuckDB has {expected}")
        return timed
