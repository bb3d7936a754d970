"""Runs 30 window joins of the same two streams under bursts: shared by each schedule, and unshared."""

import json
import subprocess
from statistics import mean
from typing import Any

from benches.report import Report
from benches.running import ROOT, arguments, build

QUERIES = 30
SPREADS = {
    "even": [round(1 + 599 * at / (QUERIES - 1)) for at in range(QUERIES)],
    "geometric": [max(at + 1, round(600 ** (at / (QUERIES - 1)))) for at in range(QUERIES)],
}
SHOWN = [0, 14, 22, 29]
SCHEDULES = ["mqt", "lwo", "swf", "off"]


def run(program: str, schedule: str, windows: list[int]) -> Any:
    figures = json.loads(subprocess.check_output([program, schedule, *map(str, windows)]))
    if figures["joins"] != (len(windows) if schedule == "off" else 1):
        raise SystemExit(f"{schedule} ran {figures['joins']} joins")
    return figures


def mean_and_worst(times: list[float]) -> str:
    return f"{mean(times):.0f} / {max(times):.0f}"


def summary(figures: Any) -> list[str]:
    times = [time for query in figures["responses"] for time in query]
    sizes = [f"{figures[size] / 1e6:.0f}" for size in ("state", "memory")]
    return [mean_and_worst(times), *sizes, *(f"{figures[phase]:.1f}" for phase in ("backlog_cpu", "bursts_cpu"))]


def main() -> None:
    report, program = Report(arguments(__doc__).parse_args().publish), build(ROOT, "shared_windows")
    runs = {spread: {name: run(program, name, windows) for name in SCHEDULES} for spread, windows in SPREADS.items()}
    rows = [[spread, name, *summary(runs[spread][name])] for spread in SPREADS for name in SCHEDULES]
    rows.append(["600 s alone", "", *summary(run(program, "off", [600]))])
    header = ["windows", "schedule", "response, ms", "state MB", "all MB", "CPU s, backlog", "CPU s, bursts"]
    report.table("sharing", header, rows)
    rows = [
        [spread, f"{windows[at]} s", *(mean_and_worst(runs[spread][name]["responses"][at]) for name in SCHEDULES)]
        for spread, windows in SPREADS.items()
        for at in SHOWN
    ]
    report.table("sharing-windows", ["windows", "window", *SCHEDULES], rows)
    with report.plot("sharing", len(SPREADS)) as panels:
        for axes, (spread, windows) in zip(panels, SPREADS.items(), strict=True):
            for name, figures in runs[spread].items():
                (line,) = axes.semilogy(windows, list(map(mean, figures["responses"])), label=name)
                axes.semilogy(windows, list(map(max, figures["responses"])), ":", color=line.get_color())
            axes.set(xlabel=f"window in seconds, {spread}", ylabel="ms, mean and (dotted) worst")
        panels[0].legend(frameon=False, ncols=len(SCHEDULES), loc="lower left", bbox_to_anchor=(0, 1))


if __name__ == "__main__":
    main()
