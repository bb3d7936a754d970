"""A reconstruction of the experiment that Hu and Qiu published with dpPick (arXiv 2411.15827)."""

from functools import partial
from itertools import permutations
from statistics import mean

from benches.report import Report, spread
from benches.running import by_turns
from benches.workloads import returns
from tpcds.trials import Join, Trial, each, policy, typical

TABLES = {
    "Cu": ("customer c", "c_customer_sk"),
    "Sr": ("store_returns sr", "sr_customer_sk"),
    "Cr": ("catalog_returns cr", "cr_returning_customer_sk"),
    "Wr": ("web_returns wr", "wr_returning_customer_sk"),
}
# Each rival's setting, and how much less time the paper's dpPick took.
RIVALS = {
    "fixed": (policy("fixed"), "31.2% (6.0 to 53.7%), in 22"),
    "greedy": (policy("greedy"), "20.4%"),
    "selectivity first": (policy("selectivity"), "56.1%"),
    "query cost only": ("cost_terms = 'query'", "19.5%"),
    "match cost only": ("cost_terms = 'match'", "6.3%"),
    "no smoothing": ("forecast = 'last'", "2.5 to 11.6%, in 22"),
}
SWEEPS = {"reorder_cycle_rows": [2048, 8192, 32_768, 262_144, 1_048_576], "forecast_history": [2, 5, 20, 60, 200]}
Order = tuple[str, ...]


class Returns:
    def __init__(self, plait: str) -> None:
        workload = returns(plait)
        sources = {table: f"path = '{workload.extract(table, 'parquet')}'" for table in workload.inputs}
        self.select = workload.check(sources).query.split("\nFROM ")[0]
        rows = sum(map(workload.count, workload.inputs))
        self.join = Join(plait, workload.definitions(sources), workload.answer[0], rows)

    def run(self, order: Order, *settings: str) -> Trial:
        (first, first_key), *others = (TABLES[label] for label in order)
        joins = " ".join(f"JOIN {table} ON {key} = {first_key}" for table, key in others)
        return self.join.run(f"{self.select} FROM {first} {joins}", *settings)


def compare_policies(plait: str, report: Report) -> None:
    experiment, orders = Returns(plait), list(permutations(TABLES))
    settings = {"dpPick": policy("dp_pick")} | {name: setting for name, (setting, _) in RIVALS.items()}
    results = [by_turns({name: partial(experiment.run, order, s) for name, s in settings.items()}) for order in orders]

    def saving(rival: str, figure: str) -> str:
        saved = [1 - typical(trials["dpPick"], figure) / typical(trials[rival], figure) for trials in results]
        return f"{mean(saved):.1%} ({100 * min(saved):.1f} to {max(saved):.1%}), in {sum(s > 0 for s in saved)}"

    figures = ["run_ms", "join_ms", "lookups_a_row"]
    rows = [[name, published, *(saving(name, f) for f in figures)] for name, (_, published) in RIVALS.items()]
    report.table("published", ["dpPick against", "published run time", "run time", "join time", "lookups"], rows)
    rows = [
        [" ".join(order), *(f"{spread(each(t, 'run_ms'))}; {typical(t, 'lookups_a_row'):.2f}" for t in trials.values())]
        for order, trials in zip(orders, results, strict=True)
    ]
    report.table("starting-orders", ["start", *settings], rows)
    with report.plot("starting-orders", 2) as panels:
        for axes, figure, label in zip(panels, figures[::2], ["run time, ms", "lookups a row"], strict=True):
            for name in list(settings)[:4]:
                middle = [typical(trials[name], figure) for trials in results]
                least, most = ([edge(each(trials[name], figure)) for trials in results] for edge in (min, max))
                axes.plot(middle, marker=".", label=name)
                axes.fill_between(range(len(orders)), least, most, alpha=0.15)
            axes.set_xticks(range(len(orders)), ["".join(order) for order in orders], rotation=90, fontsize=7)
            axes.set(ylabel=label, ylim=0)
        panels[1].legend(frameon=False)


def sweep(plait: str, report: Report) -> None:
    experiment, start = Returns(plait), tuple(TABLES)
    settings = [f"{name} = {value}" for name, values in SWEEPS.items() for value in values]
    results = by_turns({setting: partial(experiment.run, start, setting) for setting in settings})
    rows = [
        [f"`{s}`", spread(each(t, "run_ms")), f"{typical(t, 'lookups_a_row'):.3f}", f"{typical(t, 'tuning_share'):.1%}"]
        for s, t in results.items()
    ]
    report.table("sweeps", ["setting", "run time, ms", "lookups a row", "choosing orders"], rows)
    with report.plot("sweeps", 2) as panels:
        for axes, (name, values) in zip(panels, SWEEPS.items(), strict=True):
            axes.plot(values, [typical(results[f"{name} = {value}"], "lookups_a_row") for value in values], marker="o")
            axes.set(xlabel=name, xscale="log", ylabel="lookups a row")
