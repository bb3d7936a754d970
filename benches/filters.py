"""Times a filter in every written order of its conditions, with and without ranking them at run time."""

from itertools import permutations
from statistics import median

from workloads import Workload, arguments, run_plait

RUNS = 5
CONDITIONS = [
    "md5(CAST(sr_ticket_number AS VARCHAR)) < 'c'",
    "CAST(sr_customer_sk AS VARCHAR) LIKE '%7%'",
    "sr_return_quantity * 2 > 120",
]


def main() -> None:
    workload = Workload("returns", arguments(__doc__).parse_args().plait)
    columns, path = workload.used_columns("store_returns"), workload.path("store_returns")
    stream = f"CREATE STREAM store_returns ({columns}) WITH (path = '{path}')"
    times: dict[str, list[float]] = {"on": [], "off": []}
    for order in permutations(CONDITIONS):
        query = f"SELECT count(*) AS n FROM store_returns WHERE {' AND '.join(order)}"
        expected = [{"n": workload.duckdb.execute(query).fetchall()[0][0]}]
        for switch, medians in times.items():
            runs = [run_plait(workload.plait, [f"SET reorder_filters = {switch}", stream, query]) for _ in range(RUNS)]
            if any(run.rows != expected for run in runs):
                raise SystemExit(f"plait's answer is wrong: {runs}, where DuckDB has {expected}")
            medians.append(median(run.seconds for run in runs))
    for switch, medians in times.items():
        print(
            f"reorder_filters = {switch}: {min(medians):.2f} s from the best written order, {max(medians):.2f} s from the worst"
        )


if __name__ == "__main__":
    main()
