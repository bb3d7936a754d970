"""Times plait's continuous join of CSV files beside DuckDB's batch join of the same files."""

from statistics import median

from workloads import SCALES, Workload, arguments

RUNS = 5


def main() -> None:
    plait = arguments(__doc__).parse_args().plait
    for name in SCALES:
        workload = Workload(name, plait)
        runs = workload.time_plait({table: f"path = '{workload.path(table)}'" for table in workload.tables}, RUNS)
        ours, theirs = median(run.seconds for run in runs), median(workload.run_duckdb()[0] for _ in range(RUNS))
        print(
            f"{name}: {runs[0].rows[0]['result_rows']} rows; plait {ours:.2f} s, "
            f"{max(run.peak_megabytes for run in runs):.0f} MB; DuckDB {theirs:.2f} s; ratio {ours / theirs:.2f}"
        )


if __name__ == "__main__":
    main()
