"""Measures what checkpoints cost, how soon a large state resumes, and joins that do not fit in memory."""

import shutil
import tempfile
from pathlib import Path
from statistics import median

import duckdb

from benches.running import CACHE, Run, arguments, run_plait
from benches.timed import INTERVAL_JOIN, Shop

RUNS = 3
DOCUMENTS, REQUESTS = 2_600_000, 10_000_000
LIMIT = ["--memory-limit", "256MB"]
WHOLE_JOIN = """
    SELECT o.order_id, o.customer, p.amount AS paid, s.amount AS weight
    FROM orders o JOIN payments p USING (order_id) JOIN shipments s USING (order_id)"""
ANSWER = "SELECT count(*), count(body), sum(ascii(body) * request), sum(length(body)) FROM {} USING (id)"


def measure_checkpoints(shop: Shop, title: str, query: str) -> None:
    """Runs with and without a data folder take turns. Each is timed until its last row, as plait.queries gives it."""
    sink = f"CREATE SINK result WITH (connector = 'blackhole') AS {query}"
    statements = [sink, "WAIT", "SELECT seconds, result_rows, checkpoints, state_bytes FROM plait.queries"]
    plain, saved = [], []
    for _ in range(RUNS):
        plain.append(shop.run(statements).rows[0])
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            saved.append(shop.run(statements, "", ["--data-dir", folder]).rows[0])
    if len({run["result_rows"] for run in plain + saved}) != 1:
        raise SystemExit(f"the answers differ: {plain}, {saved}")
    without, within = (median(run["seconds"] for run in runs) for runs in (plain, saved))
    print(
        f"{title}: {without:.1f} s, and {within:.1f} s with {saved[0]['checkpoints'] - 1} checkpoints; "
        f"{1 - without / within:.1%} less throughput",
        flush=True,
    )


def measure_resuming(plait: str, title: str, definitions: list[str], join: str) -> None:
    """`join` keeps all its rows, and has one for each small `id`. After each start, a new row has to find its match."""
    view = f"CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n, max(shown) FROM ({join}) j JOIN asked USING (id)"
    statements = [
        *definitions,
        "CREATE STREAM asked (id BIGINT)",
        view,
        "WAIT",
        "SELECT state_bytes FROM plait.queries",
    ]
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        state = run_plait(plait, statements, "--data-dir", folder).rows[0]["state_bytes"]
        on_disk = sum(file.stat().st_size for file in Path(folder).iterdir())
        asking = ([f"INSERT INTO asked VALUES ({n})", "SELECT n FROM v"] for n in range(RUNS))
        runs = [run_plait(plait, script, "--data-dir", folder) for script in asking]
    if [run.rows for run in runs] != [[{"n": n + 1}] for n in range(RUNS)]:
        raise SystemExit(f"the resumed join's answer is wrong: {runs}")
    seconds = median(run.seconds for run in runs)
    print(f"resuming {title}, {state / 1e6:.0f} MB of state and {on_disk / 1e6:.0f} MB on disk: {seconds:.2f} s")


class Library:
    """Documents of 500 bytes, and requests for them. One request in eleven is for a document that is not there."""

    def __init__(self, plait: str) -> None:
        self.plait, self.folder, self.duckdb = plait, CACHE / "library", duckdb.connect()
        self.duckdb.execute("SET enable_progress_bar = false")
        tables = {
            "documents": f"SELECT i AS id, left(repeat(md5(i::VARCHAR), 16), 500) AS body FROM range({DOCUMENTS}) t(i)",
            "requests": f"SELECT i AS request, (hash(i) % {DOCUMENTS * 11 // 10})::BIGINT AS id FROM range({REQUESTS}) t(i)",
        }
        if not (self.folder / "done").exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            for name, query in tables.items():
                for kind in "csv", "parquet":
                    self.duckdb.execute(f"COPY ({query} ORDER BY hash(i, 1)) TO '{self.folder}/{name}.{kind}'")
            (self.folder / "done").touch()
        for name in tables:
            self.duckdb.execute(f"CREATE VIEW {name} AS FROM '{self.folder}/{name}.parquet'")

    def run(self, kind: str, join: str, setting: str, operator: str, *flags: str) -> Run:
        """The stream is followed, so a stored join must keep both sides."""
        query = ANSWER.format(f"requests {join} documents")
        statements = [
            f"SET {setting}",
            f"CREATE TABLE documents WITH (path = '{self.folder}/documents.{kind}')",
            f"CREATE STREAM requests WITH (path = '{self.folder}/requests.csv', follow = true)",
            f"CREATE MATERIALIZED VIEW v AS {query}",
            "WAIT",
            "SELECT * FROM v",
            f"SELECT state_bytes, spilled_bytes FROM plait.operators WHERE operator = '{operator}'",
        ]
        run = run_plait(self.plait, statements, *flags)
        if len(run.rows) != 2 or tuple(run.rows[0].values()) != self.duckdb.execute(query).fetchone():
            raise SystemExit(f"plait's answer is wrong, or it did not use a {operator}: {run.rows}")
        return run


def measure_past_memory(library: Library) -> None:
    cases = [
        ("in memory", "csv", "JOIN", "mesh_join = off", "MultiJoin", []),
        ("spilling", "csv", "JOIN", "mesh_join = off", "MultiJoin", LIMIT),
        *(
            (f"mesh {join} of {kind}, {count} partitions", kind, join, f"mesh_partitions = {count}", "MeshJoin", LIMIT)
            for kind, join, count in [(k, "JOIN", n) for k in ("csv", "parquet") for n in (1, 4, 16)]
            + [("csv", "LEFT JOIN", 16)]
        ),
    ]
    for title, kind, join, setting, operator, flags in cases:
        run = library.run(kind, join, setting, operator, *flags)
        state, spilled = (size / 1e6 for size in run.rows[1].values())
        stored = f", {state:.0f} MB stored, {spilled:.0f} MB of it on disk" if operator == "MultiJoin" else ""
        rate = REQUESTS / run.seconds / 1e6
        print(f"{title}: {run.seconds:.1f} s, {rate:.2f}M rows/s, peak {run.peak_megabytes:.0f} MB{stored}", flush=True)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=["checkpoints", "resuming", "memory"])
    options = parser.parse_args()
    if "checkpoints" in options.parts:
        measure_checkpoints(Shop(options.plait, 120_000_000), "interval join", INTERVAL_JOIN)
        measure_checkpoints(Shop(options.plait, 60_000_000), "join that keeps every row", WHOLE_JOIN)
    if "resuming" in options.parts:
        narrow = f"SELECT order_id AS id, customer + paid + weight AS shown FROM ({WHOLE_JOIN}) j"
        measure_resuming(options.plait, "narrow rows", Shop(options.plait, 10_000_000).streams(""), narrow)
        documents = f"CREATE STREAM documents WITH (path = '{Library(options.plait).folder}/documents.csv')"
        measure_resuming(options.plait, "wide rows", [documents], "SELECT id, body AS shown FROM documents")
    if "memory" in options.parts:
        measure_past_memory(Library(options.plait))


if __name__ == "__main__":
    main()
