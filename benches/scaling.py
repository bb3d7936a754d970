"""Measures how a join's cost follows its workers, its input and its amplification, and how large its state is."""

from collections.abc import Callable, Sequence
from functools import partial

from benches.report import Report
from benches.running import Run, arguments, by_turns, least_disturbed
from benches.synthetic import amplify, cdc, drift, hot_key, left10
from benches.workloads import Workload, returns, star

RUNS = 9
WIDTHS = {"BIGINT": 8, "INT": 4}
INDEX_BYTES_A_ROW = 16


def seconds(runs: Sequence[Run]) -> float:
    return least_disturbed(run.seconds for run in runs)


def input_rows(workload: Workload) -> int:
    return sum(map(workload.count, workload.inputs))


def followed(workload: Workload) -> dict[str, str]:
    """A join drops the indexes that only ended streams would probe. These never end."""
    return {t: given.source + ", follow = true" * (given.kind == "STREAM") for t, given in workload.inputs.items()}


def measure_workers(plait: str, report: Report) -> None:
    rows = []
    for make in returns, star, amplify, left10, cdc, drift, hot_key:
        workload = make(plait).check()
        one, two = map(seconds, by_turns({n: partial(workload.run, "--workers", n) for n in "12"}, RUNS).values())
        rows.append([f"`{workload.name}`", f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}"])
    report.table("workers", ["workload", "one worker, s", "two, s", "times as fast"], rows)


def measure_growth(plait: str, report: Report) -> None:
    rows = []
    sizes: list[tuple[Callable[[str, int], Workload], int]]
    sizes = [(returns, 1), (amplify, 30_000), (left10, 100_000), (cdc, 25_000), (drift, 100_000)]
    for make, size in sizes:
        pair = [make(plait, size * factor).check() for factor in (1, 10)]
        runs, counts = by_turns({workload: workload.run for workload in pair}, RUNS), list(map(input_rows, pair))
        small, large = (1e9 * seconds(runs[workload]) / count for workload, count in zip(pair, counts, strict=True))
        sizes_shown = [f"{count / 1e6:.2f}" for count in counts]
        rows.append(
            [f"`{pair[0].name}`", " and ".join(sizes_shown), f"{small:.0f} and {large:.0f}", f"{large / small:.2f}"]
        )
    report.table("growth", ["workload", "input rows, millions", "ns a row", "ratio"], rows)


def arrow_bytes(workload: Workload, table: str) -> int:
    sizes = (str(WIDTHS.get(kind) or f"4 + coalesce(strlen({name}), 0)") for name, kind in workload.used(table).items())
    return int(workload.duckdb.execute(f"SELECT sum({' + '.join(sizes)}) FROM {table}").fetchall()[0][0])


def measure_state(plait: str, report: Report) -> None:
    rows = []
    for make in returns, amplify, left10, cdc, hot_key:
        workload = make(plait)
        state = workload.run(sources=followed(workload)).rows[0]["state_bytes"]
        columns = sum(arrow_bytes(workload, table) for table in workload.inputs)
        bound = 2 * columns + INDEX_BYTES_A_ROW * sum(
            indexes * workload.count(table)
            for table, indexes in zip(workload.inputs, workload.index_counts(), strict=True)
        )
        rows.append(
            [f"`{workload.name}`", *(f"{size / 1e6:.0f}" for size in (columns, bound, state)), f"{state / bound:.2f}"]
        )
    report.table("state", ["workload", "Arrow size, MB", "bound, MB", "state, MB", "state / bound"], rows)


def measure_amplification(plait: str, report: Report) -> None:
    factors, figures = [1, 2, 5, 10, 20, 40], []
    for reactions in factors:
        workload = amplify(plait, 30_000, 40, reactions).check()
        run = partial(workload.run, sources=followed(workload))
        runs = by_turns({switch: partial(run, settings=[f"multi_join = {switch}"]) for switch in ("on", "off")})
        figures.append([*map(seconds, runs.values()), *(r[0].rows[0]["state_bytes"] / 1e6 for r in runs.values())])
    header = ["reactions a user", "MultiJoin, s", "binary joins, s", "MultiJoin, MB", "binary joins, MB"]
    shown = [[f"{on:.2f}", f"{off:.2f}", f"{small:.0f}", f"{large:.0f}"] for on, off, small, large in figures]
    report.table("amplification", header, [[factor, *row] for factor, row in zip(factors, shown, strict=True)])
    with report.plot("amplification", 2) as panels:
        for axes, label, first in zip(panels, ["seconds", "state, MB"], [0, 2], strict=True):
            for column, name in enumerate(["MultiJoin", "multi_join = off"], first):
                axes.plot(factors, [row[column] for row in figures], marker="o", label=name)
            axes.set(xlabel="reactions a user", ylabel=label, ylim=0)
        panels[0].legend(frameon=False)


def main() -> None:
    parts = {"workers": measure_workers, "growth": measure_growth, "state": measure_state}
    parts["amplification"] = measure_amplification
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"some of {', '.join(parts)}")
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options.plait, Report(options.publish))


if __name__ == "__main__":
    main()
