"""What the paper did not test: how near dpPick comes to the best orders, on steady data and on data that changes."""

from functools import partial
from statistics import correlation, mean, median

import numpy as np

from benches.report import Report, bars, spread
from benches.running import by_turns
from benches.synthetic import drift
from tpcds.scenarios import PATTERNS, ROWS, SHAPES, gradual, scenario, shifts, steady
from tpcds.trials import Join, Trial, each, policy, typical, undisturbed

STARTS = 10
CONSTANTS = {
    "reorder_cycle_rows": ["16384", "65536", "1048576"],
    "reorder_sample_rows": ["64", "1024"],
    "reorder_margin": ["0", "0.2"],
    "forecast_history": ["5", "200"],
    "forecast": ["'last'"],
    "cost_terms": ["'query'", "'match'"],
}


def rank_correlation(left: list[float], right: list[float]) -> float:
    return correlation(*(np.argsort(np.argsort(values)).tolist() for values in (left, right)))


def from_any_start(plait: str, report: Report) -> None:
    """The starts are the order of fewest lookups and some random ones. The yardstick is the best of them, fixed."""
    rows, points = [], {}
    for shape, inputs in SHAPES:
        with scenario(plait, steady, shape, inputs) as case:
            dice = np.random.default_rng(inputs)
            orders = [case.best_order()[0], *(case.random_order(dice) for _ in range(10 * STARTS))]
            queries = list(dict.fromkeys(map(case.query, orders)))[:STARTS]
            rivals = {(q, p): partial(case.join.run, q, policy(p)) for q in queries for p in ("fixed", "dp_pick")}
            results = by_turns(rivals, 11)
        fixed, picked = ([results[query, name] for query in queries] for name in ("fixed", "dp_pick"))

        def over_best(runs: list[list[Trial]], figure: str, yardsticks: list[list[Trial]] = fixed) -> list[float]:
            best = min(undisturbed(trials, figure) for trials in yardsticks)
            return [undisturbed(trials, figure) / best for trials in runs]

        predicted = [undisturbed(trials, "as_written_ns") for trials in picked]
        measured = [undisturbed(trials, "probing_ms") * 1e6 / ROWS for trials in fixed]
        points[f"{shape} of {inputs}"] = predicted, measured
        row = [f"{shape} of {inputs}", str(len(queries)), f"{max(over_best(fixed, 'join_ms')):.2f}"]
        row += [spread(over_best(picked, figure), 2) for figure in ("run_ms", "join_ms", "lookups_a_row")]
        tuning = max(typical(trials, "tuning_share") for trials in picked)
        rows.append([*row, f"{rank_correlation(predicted, measured):.2f}", f"{tuning:.1%}"])
    header = ["join", "starts", "worst fixed, join time", "run time", "join time", "lookups", "rank correlation"]
    report.table("steady", [*header, "choosing orders"], rows)
    with report.plot("costs") as (axes,):
        for name, (predicted, measured) in points.items():
            axes.scatter(predicted, measured, s=14, label=name)
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.5)
        axes.set(xlabel="an order's predicted cost, ns a row", ylabel="measured with that order fixed")
        axes.legend(frameon=False, ncols=2)


def under_change(plait: str, report: Report) -> None:
    names = {"dpPick": "dp_pick", "A-Greedy": "a_greedy", "best fixed": "fixed"}
    rows, summary = [], []
    plotted: dict[str, list[float]] = {name: [] for name in names}
    for pattern in PATTERNS[1:]:
        ratios: dict[str, list[float]] = {name: [] for name in names}
        picked: list[Trial] = []
        for shape, inputs in SHAPES:
            with scenario(plait, pattern, shape, inputs) as case:
                (best, fewest), oracle = case.best_order(), case.oracle_lookups() / ROWS
                queries = {name: case.query(best if p == "fixed" else list(case.steps)) for name, p in names.items()}
                results = by_turns(
                    {name: partial(case.join.run, queries[name], policy(p)) for name, p in names.items()}
                )
            if round(typical(results["best fixed"], "lookups_a_row") * ROWS) != fewest:
                raise SystemExit(f"the oracle counts {fewest} lookups, but plait {results['best fixed'][0]}")
            row = [f"{pattern.__name__}, {shape} of {inputs}", f"{oracle:.2f}"]
            for name, trials in results.items():
                ratios[name].append(typical(trials, "lookups_a_row") / oracle)
                row.append(f"{spread(each(trials, 'join_ms'))}; {typical(trials, 'lookups_a_row'):.2f}")
            rows.append(row)
            picked += results["dpPick"]
        errors = (f"{median(trial.forecast_error(figure) for trial in picked):.1%}" for figure in ("lookups", "ns"))
        shown = (f"{mean(values):.2f} ({max(values):.2f})" for values in ratios.values())
        tuning = max(typical(picked[at : at + 5], "tuning_share") for at in range(0, len(picked), 5))
        summary.append([pattern.__name__, *shown, *errors, f"{tuning:.1%}"])
        for name, values in ratios.items():
            plotted[name].append(mean(values))
    header = ["data", *names, "forecast error, lookups", "forecast error, time", "choosing orders"]
    report.table("change", header, summary)
    report.table("scenarios", ["scenario", "oracle", *names], rows)
    with report.plot("change") as (axes,):
        bars(axes, [row[0] for row in summary], plotted, "lookups / the oracle's")
        axes.axhline(1, color="grey", linewidth=0.5)


def on_drift(plait: str, report: Report) -> None:
    """Every table is the selective one for as long, so no fixed order is better than the written one."""
    workload = drift(plait).check()
    join = Join(plait, workload.definitions(), workload.answer[0], workload.count("facts"))
    results = by_turns({p: partial(join.run, workload.query, policy(p)) for p in ("dp_pick", "a_greedy", "fixed")}, 15)
    times = ["run_ms", "join_ms", "probing_ms"]
    rows = [
        [f"`{name}`", *(spread(each(trials, figure)) for figure in times), f"{typical(trials, 'lookups_a_row'):.2f}"]
        for name, trials in results.items()
    ]
    report.table("drift", ["`probe_order`", "run time, ms", "join time, ms", "of it probing", "lookups a row"], rows)


def sensitivity(plait: str, report: Report) -> None:
    settings = [policy("dp_pick"), *(f"{name} = {value}" for name, values in CONSTANTS.items() for value in values)]
    patterns, rows = [steady, shifts, gradual], [["defaults"], *([f"`{setting}`"] for setting in settings[1:])]
    for pattern in patterns:
        with scenario(plait, pattern, "star", 8) as case:
            query, oracle = case.query(list(case.steps)), case.oracle_lookups() / ROWS
            results = by_turns({setting: partial(case.join.run, query, setting) for setting in settings})
        for row, trials in zip(rows, results.values(), strict=True):
            row.append(f"{typical(trials, 'lookups_a_row') / oracle:.3f}; {typical(trials, 'tuning_share'):.1%}")
    report.table("sensitivity", ["setting", *(pattern.__name__ for pattern in patterns)], rows)
