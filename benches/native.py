"""Times plait beside differential-dataflow, from the same rows in memory and in the same epochs. It builds both."""

import json
import os
import subprocess
from functools import partial
from statistics import median
from typing import Any

from benches.report import Report, bars, spread
from benches.running import ROOT, arguments, build, by_turns
from benches.synthetic import amplify, left10
from benches.workloads import declared, returns, star

PLANS = {"returns": ["binary", "delta"], "star": ["binary"], "amplify": ["binary"], "left10": ["reduce"]}


def run(command: list[str], expected: int, **variables: str) -> Any:
    figures = json.loads(subprocess.check_output(command, env={**os.environ, **variables}))
    if figures["rows"] != expected:
        raise SystemExit(f"{command[:3]} gave {figures['rows']}, where DuckDB implies {expected}")
    return figures


def main() -> None:
    options = arguments(__doc__).parse_args()
    ours, theirs = build(ROOT, "in_memory"), build(ROOT / "benches" / "differential", "joins")
    report, workers, rows = Report(options.publish), str(os.cpu_count()), []
    plotted: list[dict[str, list[float]]] = [{"plait": [], "differential-dataflow": []} for _ in range(2)]
    for make in returns, star, amplify, left10:
        workload = make(options.plait)
        files = {table: workload.extract(table, "tsv") for table in workload.inputs}
        inputs = [part for t, path in files.items() for part in (t, declared(workload.used(t)), str(path))]
        folder, plans = str(next(iter(files.values())).parent), PLANS[workload.name]
        commands = {"plait": [ours, workers, workload.query, *inputs]}
        commands |= {plan: [theirs, workers, f"{workload.name}-{plan}", folder] for plan in plans}
        count, *sums = workload.answer
        is_right = f"SELECT 1 FROM ({workload.query}) result HAVING {' + '.join(workload.sums)} = {sum(sums)}"
        run([ours, workers, is_right, *inputs], 1)
        for plan in plans:
            run(commands[plan], sum(sums), ADD_VALUES="1")
        runs = by_turns({name: partial(run, command, count) for name, command in commands.items()})
        times = {name: [figures["seconds"] for figures in runs[name]] for name in commands}
        sizes = {name: run(command, count, COUNT_BYTES="1")["bytes"] / 1e6 for name, command in commands.items()}
        for plan in plans:
            row = [f"`{workload.name}`", plan, spread(times["plait"], 3), spread(times[plan], 3)]
            rows.append([*row, f"{sizes['plait']:.0f}", f"{sizes[plan]:.0f}"])
        for series, values in zip(plotted, [{name: median(times[name]) for name in times}, sizes], strict=True):
            series["plait"].append(values["plait"])
            series["differential-dataflow"].append(min(values[plan] for plan in plans))
    report.table("native", ["workload", "peer's plan", "plait, s", "peer, s", "plait, MB", "peer, MB"], rows)
    with report.plot("native", 2) as panels:
        for axes, series, label in zip(panels, plotted, ["seconds", "most MB allocated"], strict=True):
            bars(axes, list(PLANS), series, label)


if __name__ == "__main__":
    main()
