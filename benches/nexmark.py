"""Times Nexmark's queries in plait and in Apache Flink, over the same files of events."""

import re
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import duckdb

from benches import flink
from benches.auctions import QUESTIONS, ROWS, Question, write_events
from benches.report import Report, spread
from benches.running import CACHE, arguments, run_plait
from benches.workloads import connect

RUNS = 3
WATERMARK = "WATERMARK FOR ts AS ts - INTERVAL '4' SECOND"
ARRIVING = "CREATE VIEW arriving AS SELECT *, proctime() AS arrived FROM bid"
MACROS = [
    "date_format(ts, pattern) AS strftime(ts, if(pattern = 'HH:mm', '%H:%M', '%Y-%m-%d'))",
    "split_index(text, delimiter, place) AS split_part(text, delimiter, place + 1)",
]
WINDOWS = r"TABLE\(\w+\(TABLE (\w+), DESCRIPTOR\(ts\), (?:INTERVAL '(\d+)' SECOND, )?INTERVAL '(\d+)' SECOND\)\)"
BATCHING = [*flink.MODES["mini-batches"], "table.optimizer.distinct-agg.split.enabled=true"]


def columns_of(db: duckdb.DuckDBPyConnection, table: str) -> str:
    described = db.execute(f"DESCRIBE {table}").fetchall()
    return ", ".join(f"{name} {kind.replace('TIMESTAMP', 'TIMESTAMP(3)')}" for name, kind, *_ in described)


def for_duckdb(question: Question) -> str:
    def spread_out(found: re.Match[str]) -> str:
        stream, slide, size = found[1], int(found[2] or found[3]), int(found[3])
        return f"""(SELECT *, time_bucket(INTERVAL {slide} SECOND, ts) - to_seconds(back * {slide}) AS window_start,
            window_start + INTERVAL {size} SECOND AS window_end FROM {stream}, range({size // slide}) AS steps(back))"""

    sql = re.sub(WINDOWS, spread_out, question.reference or question.sql)
    return re.sub(r"regexp_extract\(.*?, 2\)", r"nullif(\g<0>, '')", sql)


def numbered(db: duckdb.DuckDBPyConnection, rows: str) -> str:
    width = len(db.execute(f"DESCRIBE {rows}").fetchall())
    return f"SELECT * FROM ({rows}) AS numbered({', '.join(f'c{at}' for at in range(width))})"


def checksum(db: duckdb.DuckDBPyConnection, question: Question, rows: str) -> object:
    """Numbers count to a thousandth, since the engines divide to different digits."""
    compared = numbered(db, f"WITH result AS ({numbered(db, rows)}) {question.compared}")
    values = [
        f"round({name}::DOUBLE, 3)" if re.search("INT|DECIMAL|DOUBLE", kind) else f"{name}::VARCHAR"
        for name, kind, *_ in db.execute(f"DESCRIBE {compared}").fetchall()
    ]
    return db.execute(f"SELECT count(*), sum(hash({', '.join(values)})) FROM ({compared})").fetchone()


def check(db: duckdb.DuckDBPyConnection, plait: str, inputs: list[str], question: Question) -> None:
    """Compares the rows of a materialized view of the query with DuckDB's."""
    reference = for_duckdb(question)
    names = ", ".join(f"c{at}" for at in range(len(db.execute(f"DESCRIBE {reference}").fetchall())))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result.parquet"
        view = f"CREATE MATERIALIZED VIEW result ({names}) AS {question.sql}"
        run_plait(plait, [*inputs, view, "WAIT", f"COPY result TO '{path}'"])
        ours, theirs = checksum(db, question, f"SELECT * FROM '{path}'"), checksum(db, question, reference)
    if ours != theirs:
        raise SystemExit(f"plait's answer, {ours}, is not DuckDB's, {theirs}, to {question.sql}")


def time_flink(db: duckdb.DuckDBPyConnection, folder: Path, questions: dict[int, Question]) -> dict[int, float]:
    """Its better mode's time. All run in one process, after a query that warms it up."""
    statements = [
        f"""CREATE TABLE {name} ({columns_of(db, name)}, {WATERMARK})
        WITH ('connector' = 'filesystem', 'path' = '{folder / name}', 'format' = 'csv')"""
        for name in ROWS
    ]
    statements.append(ARRIVING)
    runs = [0, *questions, *(number for number, question in questions.items() if question.has_state)]
    for at, number in enumerate(runs):
        question = QUESTIONS[number]
        statements += [f"SET {setting}" for setting in BATCHING if at == len(questions) + 1]
        statements.append(
            f"CREATE TABLE sink{at} WITH ('connector' = 'blackhole') AS {question.for_flink or question.sql}"
        )
    libraries = [flink.module(name) for name in ("csv", "connector-files")]
    times = flink.run_all(statements, libraries, ["table.exec.sink.upsert-materialize=NONE"])
    timed = list(zip(runs, times, strict=True))[1:]
    return {number: min(seconds for own, seconds in timed if own == number) for number in questions}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("queries", nargs="*", type=int, help="their numbers; all by default")
    options = parser.parse_args()
    questions = {number: QUESTIONS[number] for number in options.queries or QUESTIONS}
    db, folder = connect(), CACHE / "nexmark"
    write_events(db, folder, options.events)
    for macro in MACROS:
        db.execute(f"CREATE MACRO {macro}")
    inputs = [
        f"""CREATE STREAM {name} ({columns_of(db, name)}, {WATERMARK})
        WITH (path = '{folder / name}/*.csv', header = false)"""
        for name in ROWS
    ]
    db.execute(f"COPY side TO '{folder}/side.csv'")
    inputs += [ARRIVING, f"CREATE TABLE side WITH (path = '{folder}/side.csv')"]
    ours = {}
    for number, question in questions.items():
        check(db, options.plait, inputs, question)
        sink = f"CREATE SINK result WITH (connector = 'blackhole') AS {question.sql}"
        ours[number] = [run_plait(options.plait, [*inputs, sink, "WAIT"]).seconds for _ in range(RUNS)]
    header, rows = ["query", "plait, s"], [[f"q{number}", spread(times, 2)] for number, times in ours.items()]
    if not options.without_flink:
        theirs = time_flink(db, folder, questions)
        ratios = [theirs[number] / median(ours[number]) for number in questions]
        header += ["Flink, s", "Flink / plait"]
        rows = [
            [*row, flink.show(seconds), f"{ratio:.1f}"]
            for row, seconds, ratio in zip(rows, theirs.values(), ratios, strict=True)
        ]
        rows.append(["geometric mean", "", "", f"{geometric_mean(ratios):.1f}"])
    Report(options.publish).table("nexmark", header, rows)


if __name__ == "__main__":
    main()
