"""Times plait's continuous joins of files beside DuckDB's batch join of the final rows, and beside Apache Flink."""

import math
import shutil
from pathlib import Path
from statistics import median

from benches import flink
from benches.report import Report, bars, spread
from benches.running import arguments
from benches.synthetic import amplify, cdc, drift, left10
from benches.workloads import Input, Workload, declared, returns, star

RUNS = 5


def without_header(given: Input) -> Path:
    path = given.path.with_suffix(".rows")
    if not path.exists():
        with given.path.open("rb") as source, path.open("wb") as copy:
            source.readline()
            shutil.copyfileobj(source, copy)
    return path


def time_flink(workload: Workload) -> dict[str, float]:
    def source(given: Input) -> str:
        if given.key:
            return f"'path' = '{given.changes}', 'format' = 'debezium-json'"
        return f"'path' = '{without_header(given)}', 'format' = 'csv', 'csv.null-literal' = ''"

    tables = [
        f"CREATE TABLE {table} ({declared(given.columns, given.key)}) WITH ('connector' = 'filesystem', {source(given)})"
        for table, given in workload.inputs.items()
    ]
    libraries = [flink.module(name) for name in ("csv", "json", "connector-files")]
    return {mode: flink.run_join(workload, tables, libraries, mode) for mode in flink.MODES}


def main() -> None:
    options = arguments(__doc__).parse_args()
    report, names, rows, flink_rows = Report(options.publish), [], [], []
    times: dict[str, list[float]] = {"plait": [], "DuckDB, once": [], "Flink, best mode": []}
    for make in returns, star, amplify, left10, cdc, drift:
        workload = make(options.plait).check()
        runs, batch_seconds = zip(*((workload.run(), workload.run_duckdb()[0]) for _ in range(RUNS)), strict=True)
        seconds, peak = [run.seconds for run in runs], max(run.peak_megabytes for run in runs)
        ours, batch, name = median(seconds), median(batch_seconds), f"`{workload.name}`"
        # DuckDB reads no change log, only what is left after it.
        beside = ["", ""] if make is cdc else [spread(batch_seconds, 2), f"{ours / batch:.2f}"]
        rows.append([name, f"{workload.answer[0]:,}", spread(seconds, 2), f"{peak:.0f}", *beside])
        modes = {} if options.without_flink or make is drift else time_flink(workload)
        best = min(modes.values(), default=math.nan)
        if modes:
            ratio = "over " * (best >= flink.LIMIT_SECONDS) + f"{best / ours:.1f}"
            flink_rows.append([name, *map(flink.show, modes.values()), ratio])
        names.append(workload.name)
        for series, value in zip(times.values(), [ours, math.nan if make is cdc else batch, best], strict=True):
            series.append(value)
    report.table("files", ["workload", "result rows", "plait, s", "peak MB", "DuckDB, s", "plait / DuckDB"], rows)
    if flink_rows:
        report.table("flink", ["workload", *(f"{mode}, s" for mode in flink.MODES), "best / plait"], flink_rows)
    with report.plot("files") as (axes,):
        bars(axes, names, times, "seconds")
        axes.set_yscale("log")


if __name__ == "__main__":
    main()
