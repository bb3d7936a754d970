"""Measures joins that go by time: their memory on a long input, their cost as windows overlap, and Flink's time."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import duckdb

from benches import flink
from benches.running import CACHE, Run, arguments, run_plait

RUNS = 5
SHORT, FOR_FLINK, LONG = 1_000_000, 4_000_000, 10_000_000
# Each event is up to so many milliseconds after its order, and there is an order every millisecond.
STREAMS = {"orders": "0", "payments": "hash(i, 1) % 70000", "shipments": "hash(i, 1) % 70000 + hash(i, 2) % 130000"}
COLUMNS = "order_id BIGINT, customer BIGINT, amount BIGINT, ts TIMESTAMP(3)"
WATERMARK = "WATERMARK FOR ts AS ts - INTERVAL '5' SECOND"
INTERVAL_JOIN = """
    SELECT o.order_id, o.customer, p.amount AS paid, s.amount AS weight
    FROM orders o
    JOIN payments p ON p.order_id = o.order_id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '1' MINUTE
    JOIN shipments s ON s.order_id = p.order_id AND s.ts BETWEEN p.ts AND p.ts + INTERVAL '2' MINUTE"""
RESULT = "order_id BIGINT, customer BIGINT, paid BIGINT, weight BIGINT"
CHECKSUM = "SELECT count(*), sum(order_id), sum(customer), sum(paid), sum(weight), sum(paid * weight) FROM ({}) result"
WINDOW_SECONDS = 600
FLINK_MODES = {
    "default": "",
    "aligned watermarks": ", 'scan.watermark.alignment.group' = 'all', 'scan.watermark.alignment.max-drift' = '10min', "
    "'scan.watermark.alignment.update-interval' = '100ms'",
}


class Shop:
    """Three streams in CSV files, each out of order by up to four seconds. A few events come too late to match."""

    def __init__(self, plait: str, orders: int) -> None:
        self.plait, self.folder, self.duckdb = plait, CACHE / f"shop-{orders}", duckdb.connect()
        self.duckdb.execute("SET enable_progress_bar = false")
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, lag in STREAMS.items():
            if not self.path(name).exists():
                self.duckdb.execute(f"""
                    COPY (
                        SELECT i, hash(i, 3) % 100000, hash(i, '{name}') % 1000,
                            strftime(epoch_ms(1704067200000 + millis), '%Y-%m-%d %H:%M:%S.%g')
                        FROM (SELECT i, (i + {lag})::BIGINT AS millis FROM range({orders}) numbers(i))
                        ORDER BY millis + hash(i, 4) % 4000
                    ) TO '{self.path(name)}' (HEADER false)""")
            types = dict(column.split() for column in COLUMNS.replace("(3)", "").split(", "))
            self.duckdb.execute(f"CREATE VIEW {name} AS FROM read_csv('{self.path(name)}', columns = {types})")

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.csv"

    def answer(self, query: str) -> list[Any]:
        return list(self.duckdb.execute(query).fetchall()[0])

    def streams(self, options: str) -> list[str]:
        return [
            f"CREATE STREAM {name} ({COLUMNS}, {WATERMARK}) WITH (path = '{self.path(name)}', header = false{options})"
            for name in STREAMS
        ]

    def run(self, statements: list[str], options: str = "", flags: Sequence[str] = ()) -> Run:
        return run_plait(self.plait, [*self.streams(options), *statements], *flags)

    def time_interval_join(self) -> tuple[float, float]:
        """Checks the answer against DuckDB's. Gives the median seconds and peak megabytes of runs into a blackhole."""
        expected = self.answer(CHECKSUM.format(INTERVAL_JOIN))
        answer = list(self.run([CHECKSUM.format(INTERVAL_JOIN)]).rows[0].values())
        sink = f"CREATE SINK result WITH (connector = 'blackhole') AS {INTERVAL_JOIN}"
        runs = [self.run([sink, "WAIT", "SELECT result_rows FROM plait.queries"]) for _ in range(RUNS)]
        if answer != expected or any(run.rows != [{"result_rows": expected[0]}] for run in runs):
            raise SystemExit(f"plait's answer is wrong: {answer}, where DuckDB has {expected}")
        return median(run.seconds for run in runs), median(run.peak_megabytes for run in runs)

    def run_flink(self, source_options: str, sink_options: str) -> float:
        statements = [
            f"CREATE TABLE {name} ({COLUMNS}, {WATERMARK}) "
            f"WITH ('connector' = 'filesystem', 'path' = '{self.path(name)}', 'format' = 'csv'{source_options})"
            for name in STREAMS
        ]
        statements += [f"CREATE TABLE sink ({RESULT}) WITH ({sink_options})", f"INSERT INTO sink {INTERVAL_JOIN}"]
        return flink.run(statements, [flink.module("csv"), flink.module("connector-files")], [])

    def check_flink(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.run_flink("", f"'connector' = 'filesystem', 'path' = '{folder}', 'format' = 'csv'")
            types = dict(column.split() for column in RESULT.split(", "))
            theirs = self.answer(CHECKSUM.format(f"FROM read_csv('{folder}/part-*', columns = {types})"))
        if theirs != self.answer(CHECKSUM.format(INTERVAL_JOIN)):
            raise SystemExit(f"Flink's answer differs: {theirs}")

    def measure_hopping_join(self, overlap: int) -> tuple[int, int, int]:
        """The join's lookups, and the most rows and bytes that it is seen to keep while the files are replayed."""
        slide = WINDOW_SECONDS // overlap
        hop = f"ts, INTERVAL '{slide}' SECOND, INTERVAL '{WINDOW_SECONDS}' SECOND"
        sink = f"""CREATE SINK result WITH (connector = 'blackhole') AS
            SELECT o.order_id, o.window_id FROM HOP(orders, {hop}) o
            JOIN HOP(payments, {hop}) p USING (order_id, window_id)
            JOIN HOP(shipments, {hop}) s USING (order_id, window_id)"""
        look = "SELECT state_rows, state_bytes FROM plait.operators WHERE operator = 'MultiJoin'"
        totals = "SELECT (SELECT sum(lookups) FROM plait.probes) AS lookups, result_rows FROM plait.queries"
        *looks, total = self.run([sink, *[look] * 10_000, "WAIT", totals], ", rate = 400000").rows
        times = "epoch_ms(o.ts), epoch_ms(p.ts), epoch_ms(s.ts)"
        windows = f"least({times}) // {slide * 1000} - (greatest({times}) - {WINDOW_SECONDS * 1000}) // {slide * 1000}"
        joined = "orders o JOIN payments p USING (order_id) JOIN shipments s USING (order_id)"
        if [total["result_rows"]] != self.answer(f"SELECT sum({windows}) FROM {joined}"):
            raise SystemExit(f"plait's answer is wrong: {total}")
        return total["lookups"], max(row["state_rows"] for row in looks), max(row["state_bytes"] for row in looks)


def main() -> None:
    options = arguments(__doc__).parse_args()

    peaks = []
    for orders in SHORT, LONG:
        seconds, megabytes = Shop(options.plait, orders).time_interval_join()
        peaks.append(megabytes)
        print(f"interval join, {orders:,} orders: {seconds:.2f} s, {megabytes:.0f} MB", flush=True)
    print(f"peak memory at ten times the input: {peaks[1] / peaks[0]:.2f} times")

    shop = Shop(options.plait, FOR_FLINK)
    narrow, wide = shop.measure_hopping_join(2), shop.measure_hopping_join(60)
    for figure, at_2, at_60 in zip(["lookups", "rows kept", "bytes kept"], narrow, wide, strict=True):
        print(f"hopping join, {figure}: {at_2:,} at size / slide 2, {at_60:,} at 60; {at_60 / at_2:.2f} times")

    ours, megabytes = shop.time_interval_join()
    print(f"interval join, {FOR_FLINK:,} orders: {ours:.2f} s, {megabytes:.0f} MB", flush=True)
    if not options.without_flink:
        shop.check_flink()
        for mode, source_options in FLINK_MODES.items():
            theirs = shop.run_flink(source_options, "'connector' = 'blackhole'")
            print(f"Flink {flink.VERSION}, {mode}: {theirs:.1f} s, {theirs / ours:.1f} times as long", flush=True)


if __name__ == "__main__":
    main()
