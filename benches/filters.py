"""Times a filter in every written order of its conditions, with and without ranking them at run time."""

from itertools import permutations
from statistics import median

from benches.report import Report
from benches.running import arguments, run_plait
from benches.workloads import returns

RUNS = 5
# The planner puts conditions that cannot fail first. It takes all these to be fallible, so it keeps their order.
CONDITIONS = [
    "md5(CAST(sr_ticket_number AS VARCHAR)) < 'c'",
    "strpos(CAST(sr_customer_sk AS VARCHAR), '7') > 0",
    "sr_return_quantity * 2 > 120",
]


def main() -> None:
    options = arguments(__doc__).parse_args()
    workload = returns(options.plait)
    times: dict[str, list[float]] = {"on": [], "off": []}
    for order in permutations(CONDITIONS):
        query = f"SELECT count(*) AS n FROM store_returns WHERE {' AND '.join(order)}"
        expected = [{"n": workload.duckdb.execute(query).fetchall()[0][0]}]
        for switch, medians in times.items():
            runs = [
                run_plait(workload.plait, [f"SET reorder_filters = {switch}", *workload.definitions(), query])
                for _ in range(RUNS)
            ]
            if any(run.rows != expected for run in runs):
                raise SystemExit(f"plait's answer is wrong: {runs}, where DuckDB has {expected}")
            medians.append(median(run.seconds for run in runs))
    rows = [[f"`{switch}`", f"{min(medians):.2f}", f"{max(medians):.2f}"] for switch, medians in times.items()]
    Report(options.publish).table("filters", ["`reorder_filters`", "best written order, s", "worst, s"], rows)


if __name__ == "__main__":
    main()
