"""A join and its input files, and how plait and DuckDB run it."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import duckdb

from benches.running import CACHE, ROOT, Run, run_plait

SIZES = """SELECT (SELECT result_rows FROM plait.queries WHERE name = 'result') AS result_rows,
    sum(state_bytes) AS state_bytes FROM plait.operators WHERE operator = 'MultiJoin'"""


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    return connection


def declared(columns: Mapping[str, str], key: str | None = None) -> str:
    keys = [f"PRIMARY KEY ({key}) NOT ENFORCED"] if key else []
    return ", ".join([*(f"{name} {kind}" for name, kind in columns.items()), *keys])


@dataclass
class Input:
    """`path` is a CSV file with a header. Where there is a `key`, it holds what is left after the `changes`."""

    path: Path
    columns: dict[str, str]
    kind: str = "STREAM"
    key: str | None = None

    @property
    def changes(self) -> Path:
        return self.path.with_suffix(".json")

    @property
    def source(self) -> str:
        return f"path = '{self.changes}', format = 'debezium-json'" if self.key else f"path = '{self.path}'"


class Workload:
    def __init__(self, plait: str, name: str, query: str, inputs: dict[str, Input]) -> None:
        self.plait, self.name, self.query, self.inputs, self.duckdb = plait, name, query, inputs, connect()
        for table, given in inputs.items():
            reading = f"read_csv('{given.path}', header = true, auto_detect = false, columns = {given.columns})"
            self.duckdb.execute(f"CREATE VIEW {table} AS FROM {reading}")
        self.output = {row[0]: row[1] for row in self.duckdb.execute(f"DESCRIBE {query}").fetchall()}
        self.sums = [f"sum(length({c}))" if kind == "VARCHAR" else f"sum({c})" for c, kind in self.output.items()]

    def used(self, table: str) -> dict[str, str]:
        given = self.inputs[table]
        words = {given.key, *re.findall(r"\w+", self.query)}
        return {name: kind for name, kind in given.columns.items() if name in words}

    def count(self, table: str) -> int:
        return int(self.duckdb.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0])

    def extract(self, table: str, suffix: str) -> Path:
        """A file of only the columns that the query uses, in the format that `suffix` names."""
        path = self.inputs[table].path.parent / "used" / suffix / f"{table}.{suffix}"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            options = {"tsv": "DELIMITER '\t', QUOTE ''", "parquet": "COMPRESSION uncompressed"}[suffix]
            self.duckdb.execute(f"COPY (SELECT {', '.join(self.used(table))} FROM {table}) TO '{path}' ({options})")
        return path

    def definitions(self, sources: Mapping[str, str] | None = None) -> list[str]:
        return [
            f"CREATE {given.kind} {table} ({declared(self.used(table), given.key)}) "
            f"WITH ({sources[table] if sources else given.source})"
            for table, given in self.inputs.items()
        ]

    def index_counts(self) -> list[int]:
        """How many indexes the join keeps on each input."""
        lines = run_plait(self.plait, [*self.definitions(), f"EXPLAIN FORMAT JSON {self.query}"]).rows
        operators = json.loads("".join(line["plan"] for line in lines))["operators"]
        return [len(store["indexes"]) for operator in operators for store in operator.get("stores", [])]

    def run_duckdb(self) -> tuple[float, list[int]]:
        started = time.perf_counter()
        answer = self.duckdb.execute(f"SELECT count(*), {', '.join(self.sums)} FROM ({self.query})").fetchall()[0]
        return time.perf_counter() - started, list(answer)

    @cached_property
    def answer(self) -> list[int]:
        return self.run_duckdb()[1]

    def check(self, sources: Mapping[str, str] | None = None) -> "Workload":
        """The changes that plait emits must add up to DuckDB's rows, by a hash of each whole row."""
        row = f"hash({', '.join(f'{name}::{kind}' for name, kind in self.output.items())})::HUGEINT"
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            sink = f"CREATE SINK result WITH (path = '{folder}', format = 'parquet') AS {self.query}"
            run_plait(self.plait, [*self.definitions(sources), sink])
            changes = f"FROM '{folder}/*.parquet'"
            weight = "_diff" if "_diff" in self.duckdb.sql(changes).columns else 1
            emitted = self.duckdb.execute(f"SELECT sum({weight} * {row}) {changes}").fetchall()
        if emitted != self.duckdb.execute(f"SELECT sum({row}) FROM ({self.query})").fetchall():
            raise SystemExit(f"{self.name}: plait's rows are not DuckDB's")
        return self

    def run(self, *flags: str, settings: Sequence[str] = (), sources: Mapping[str, str] | None = None) -> Run:
        """Joins into a blackhole. The run's one row has the joins' `state_bytes`."""
        statements = [
            *(f"SET {setting}" for setting in settings),
            *self.definitions(sources),
            f"CREATE SINK result WITH (connector = 'blackhole') AS {self.query}",
            "WAIT",
            SIZES,
            # A script would wait for a sink whose files are followed.
            *(["DROP SINK result"] if sources else []),
        ]
        run = run_plait(self.plait, statements, *flags)
        if run.rows[0]["result_rows"] != self.answer[0]:
            raise SystemExit(f"{self.name}: plait gave {run.rows}, where DuckDB has {self.answer[0]} rows")
        return run


def tpcds(plait: str, view: str, scale: int) -> Workload:
    """A view from tpcds/, with its tables as shuffled CSV files."""
    query = (ROOT / "tpcds" / f"{view}.sql").read_text().split(" AS\n", 1)[1].strip("; \n")
    tables, folder = re.findall(r"(?:FROM|JOIN) (\w+)", query), CACHE / f"{view}-{scale}"
    if missing := [table for table in tables if not (folder / f"{table}.csv").exists()]:
        options = ["--scale", str(scale), "--shuffle", "--tables", ",".join(missing)]
        subprocess.run([plait, "tpcds", "--out", folder, *options], check=True)

    def described(table: str) -> Input:
        rows = run_plait(plait, [f"CREATE STREAM {table} WITH (connector = 'tpcds')", f"DESCRIBE {table}"]).rows
        return Input(folder / f"{table}.csv", {row["column"]: row["type"] for row in rows})

    return Workload(plait, view, query, {table: described(table) for table in tables})


def returns(plait: str, scale: int = 10) -> Workload:
    return tpcds(plait, "returns", scale)


def star(plait: str) -> Workload:
    return tpcds(plait, "star", 1)
