"""Runs clusters on loopback: `returns` on one to three nodes, and a filter on its way in from the edge."""

import json
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psycopg

from benches.report import Report
from benches.running import CACHE, arguments, await_address
from benches.workloads import Workload, returns

FILES = 6
FIRST_PORT = 17_400
EDGE_CPU_COST = 4
LINK_COSTS = [10, 100, 1000]
CONDITIONS = [
    "sr_return_quantity * 2 > 60",
    "strpos(CAST(sr_customer_sk AS VARCHAR), '7') > 0",
    "md5(CAST(sr_ticket_number AS VARCHAR)) < 'e'",
]


class Cluster:
    def __init__(self, connection: psycopg.Connection[Any], processes: list[subprocess.Popen[bytes]]) -> None:
        self.connection, self.processes = connection, processes

    def run(self, sql: str) -> list[Any]:
        cursor = self.connection.execute(sql.encode())
        return cursor.fetchall() if cursor.description else []

    def operators(self) -> list[Any]:
        return list(json.loads(self.run("EXPLAIN ANALYZE FORMAT JSON v")[0][0])["operators"])

    def cpu_seconds_since(self, before: list[float]) -> list[float]:
        return [now - then for now, then in zip(self.cpu_seconds(), before, strict=True)]

    def cpu_seconds(self) -> list[float]:
        stats = (Path(f"/proc/{process.pid}/stat").read_text().rsplit(")")[-1].split() for process in self.processes)
        return [(int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK") for stat in stats]


@contextmanager
def cluster(plait: str, nodes: Sequence[str]) -> Iterator[Cluster]:
    """Each node has one worker, and these further lines in the cluster file."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        described = (
            f"name = 'n{at}'\naddress = '127.0.0.1:{FIRST_PORT + at}'\n{more}" for at, more in enumerate(nodes)
        )
        (folder / "nodes.toml").write_text("".join(f"[[node]]\n{node}\n" for node in described))
        (folder / "secret").write_text(secrets.token_hex())
        command: list[Any] = [plait, "serve", "--workers", "1", "--listen", "0", "--allow-read", CACHE]
        command += ["--cluster", folder / "nodes.toml", "--cluster-secret-file", folder / "secret"]
        command += ["--data-dir", folder / "data"]
        processes = []
        for at in range(len(nodes)):
            log = stack.enter_context((folder / f"n{at}.log").open("w"))
            processes.append(stack.enter_context(subprocess.Popen([*command, "--node", f"n{at}"], stderr=log)))
            stack.callback(processes[-1].kill)
        address = await_address(processes[0], folder / "n0.log")
        yield Cluster(stack.enter_context(psycopg.connect(address, autocommit=True)), processes)


def in_parts(workload: Workload, table: str) -> Path:
    """A folder of files with the columns that the query uses."""
    folder = workload.inputs[table].path.parent / "parts" / table
    if not folder.exists():
        folder.mkdir(parents=True)
        rows = f"SELECT {', '.join(workload.used(table))} FROM {table} QUALIFY row_number() OVER () % {FILES}"
        for part in range(FILES):
            workload.duckdb.execute(f"COPY ({rows} = {part}) TO '{folder}/{part}.csv'")
    return folder


def define(nodes: Cluster, workload: Workload, options: str = "") -> None:
    nodes.run("SET checkpoint_interval = '1h'")
    sources = {table: f"path = '{in_parts(workload, table)}'{options}" for table in workload.inputs}
    for statement in workload.definitions(sources):
        nodes.run(statement)


def join(workload: Workload, count: int) -> list[object]:
    with cluster(workload.plait, [""] * count) as nodes:
        define(nodes, workload)
        started, before = time.perf_counter(), nodes.cpu_seconds()
        nodes.run(f"CREATE SINK v WITH (connector = 'blackhole') AS {workload.query}")
        nodes.run("WAIT")
        seconds, work = time.perf_counter() - started, nodes.cpu_seconds_since(before)
        ((read, results),) = nodes.run("SELECT input_rows, result_rows FROM plait.queries")
        if results != workload.answer[0]:
            raise SystemExit(f"{count} nodes gave {results} rows, where DuckDB has {workload.answer[0]}")
        (operator,) = (operator for operator in nodes.operators() if operator["operator"] == "MultiJoin")
        all_sent = sum(size for (size,) in nodes.run("SELECT sent_bytes FROM plait.cluster"))
    shares = operator.get("nodes", [operator | {"sent_bytes": 0}])
    to_join = sum(share["sent_bytes"] for share in shares)
    sent = [f"{to_join / read:.1f}", f"{(all_sent - to_join) / results:.1f}"]
    return [count, each(share["state_bytes"] / 1e6 for share in shares), *sent, each(work, 1), f"{seconds:.1f}"]


def place(workload: Workload, link_cost: int, placement: str) -> list[object]:
    """The cost is in the edge's nanoseconds: each condition's rows by its measured time there, and each row sent."""
    query = f"SELECT count(*) AS n FROM store_returns WHERE {' AND '.join(CONDITIONS)}"
    with cluster(workload.plait, ["", f"inward = 'n0'\ncpu_cost = {EDGE_CPU_COST}\nlink_cost = {link_cost}"]) as nodes:
        define(nodes, workload, ", node = 'n1'")
        nodes.run(f"SET filter_placement = '{placement}'")
        nodes.run(f"CREATE MATERIALIZED VIEW v AS {query}")
        nodes.run("WAIT")
        if nodes.run("FROM v") != workload.duckdb.execute(query).fetchall():
            raise SystemExit(f"with {placement}, plait's answer is not DuckDB's")
        (operator,) = (operator for operator in nodes.operators() if operator["operator"] == "Filter")
    (centre, edge), rows = operator["nodes"], operator["rows_in"]
    at_edge, at_centre = (share["busy_ms"] * 1e6 / rows for share in (edge, centre))
    sent = edge["sent_rows"] / rows
    cost = at_edge + link_cost * sent + at_centre / EDGE_CPU_COST
    there = sum(condition["on"] == "n1" for condition in operator["placed"])
    return [link_cost, f"`{placement}`", there, f"{at_edge:.0f}", f"{sent:.2f}", f"{at_centre:.0f}", f"{cost:.0f}"]


def each(values: Iterable[float], digits: int = 0) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def main() -> None:
    options = arguments(__doc__).parse_args()
    workload, report = returns(options.plait), Report(options.publish)
    header = [
        "nodes",
        "state on each, MB",
        "bytes sent for each input row",
        "and for each result",
        "CPU s on each",
        "s",
    ]
    report.table("cluster", header, [join(workload, count) for count in (1, 2, 3)])
    header = ["link cost", "placement", "conditions at the edge", "ns there", "share sent", "ns at the centre", "cost"]
    rows = [place(workload, cost, placement) for cost in LINK_COSTS for placement in ("rank", "edge", "centre")]
    report.table("placement", header, rows)


if __name__ == "__main__":
    main()
