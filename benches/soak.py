"""Has many clients of `plait serve` create, query and drop for a long time, and watches its memory."""

import itertools
import random
import re
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psycopg

from benches.report import Report
from benches.running import arguments, await_address

CLIENTS, PERIODS = 50, 10


def expect(found: object, expected: object) -> None:
    if found != expected:
        raise RuntimeError(f"plait gave {found}, and not {expected}")


def visit(address: str, name: str, generator: random.Random) -> int:
    """One connection's work, with every answer checked. Gives how many statements it ran."""
    prices = {key: generator.randrange(100) for key in range(generator.randrange(1, 50))}
    sales = [generator.choice(list(prices)) for _ in range(generator.randrange(1, 500))]
    join = f"FROM sales_{name} JOIN prices_{name} USING (key) JOIN kinds USING (key)"
    ran = itertools.count()
    with psycopg.connect(address, autocommit=True) as connection:

        def run(sql: str, *parameters: int) -> list[tuple[object, ...]]:
            next(ran)
            cursor = connection.execute(sql.encode(), parameters or None)
            return cursor.fetchall() if cursor.description else []

        run(f"CREATE TABLE prices_{name} (key BIGINT PRIMARY KEY, price BIGINT)")
        run(f"CREATE STREAM sales_{name} (key BIGINT)")
        run(f"CREATE MATERIALIZED VIEW total_{name} AS SELECT sum(price) {join}")
        run(f"INSERT INTO prices_{name} VALUES {', '.join(map(str, prices.items()))}")
        run(f"DECLARE changes CURSOR FOR SELECT key FROM sales_{name}")
        run(f"INSERT INTO sales_{name} VALUES {', '.join(f'({key})' for key in sales)}")
        expect(sorted(run(f"FETCH {len(sales)} FROM changes WITH (timeout = '5m')")), [(key,) for key in sorted(sales)])
        prices[sales[0]] += 7
        run("BEGIN")
        run(f"UPDATE prices_{name} SET price = price + %s WHERE key = %s", 7, sales[0])
        run("COMMIT")
        expect(run(f"SELECT * FROM total_{name}"), [(sum(prices[key] for key in sales),)])
        expect(run(f"SELECT status FROM plait.queries WHERE name = 'total_{name}'"), [("running",)])
        run("DECLARE abandoned CURSOR FOR SELECT * FROM kinds EMIT CHANGES")
        run(f"DROP STREAM sales_{name} CASCADE")
        run(f"DROP TABLE prices_{name}")
    return next(ran)


def keep_visiting(address: str, client: int, stop: threading.Event, statements: list[int]) -> None:
    generator = random.Random(client)
    try:
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            statements[client] += visit(address, f"{client}_{number}", generator)
    finally:
        stop.set()


def resident_megabytes(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def watch(address: str, pid: int, seconds: float) -> list[list[str]]:
    stop, statements, rows = threading.Event(), [0] * CLIENTS, []
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(keep_visiting, address, client, stop, statements) for client in range(CLIENTS)]
        try:
            for period in range(1, PERIODS + 1):
                sizes = [resident_megabytes(pid) for _ in range(100) if not stop.wait(seconds / PERIODS / 100)] or [0]
                minutes = f"{seconds * period / PERIODS / 60:g}"
                rows.append([minutes, f"{sum(statements):,}", f"{median(sizes):.0f}", f"{max(sizes):.0f}"])
                print(*rows[-1], flush=True)
        finally:
            stop.set()
    for client in clients:
        client.result()
    return rows


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    kinds = f"CREATE TABLE kinds AS SELECT * FROM (VALUES {', '.join(f'({key})' for key in range(50))}) kinds (key)"
    with tempfile.NamedTemporaryFile() as log:
        server = subprocess.Popen([options.plait, "serve", "--in-memory", "--listen", "0", "-c", kinds], stderr=log)
        try:
            rows = watch(await_address(server, Path(log.name)), server.pid, 60 * options.minutes)
        finally:
            server.terminate()
            server.wait()
    Report(options.publish).table("soak", ["minutes", "statements so far", "median MB", "most MB"], rows)


if __name__ == "__main__":
    main()
