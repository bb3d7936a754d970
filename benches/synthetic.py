"""Workloads of generated rows, each hard on a stream join in its own way. Rows come in a scrambled order."""

from pathlib import Path

from benches.running import CACHE
from benches.workloads import Input, Workload, connect


def write(path: Path, query: str, options: str = "HEADER true") -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        connect().execute(f"COPY ({query}) TO '{path}.part' (FORMAT csv, {options})")
        Path(f"{path}.part").rename(path)


def saved(folder: str, table: str, query: str, kind: str = "STREAM", key: str | None = None) -> Input:
    write(path := CACHE / folder / f"{table}.csv", query)
    return Input(path, {row[0]: row[1] for row in connect().execute(f"DESCRIBE {query}").fetchall()}, kind, key)


def generated(folder: str, tables: dict[str, tuple[int, str]], kind: str = "STREAM") -> dict[str, Input]:
    """Each table has its columns, and perhaps a WHERE, over the numbers `n` below a count."""
    inputs = {}
    for table, (count, text) in tables.items():
        columns, _, condition = text.partition(" WHERE ")
        query = (
            f"SELECT {columns} FROM range({count}) numbers(n) WHERE {condition or True} ORDER BY md5(n || '{table}')"
        )
        inputs[table] = saved(folder, table, query, kind)
    return inputs


def draw(salt: object, bound: int) -> str:
    return f"(hash(n || '/{salt}') % {bound})::BIGINT"


def amplify(plait: str, users: int = 30_000, events: int = 100, reactions: int = 5) -> Workload:
    """The first two joins give every pair of a user's events and reactions. The last keeps one user in a hundred."""
    tables = {
        "users": (users, "n AS user_id, 'user ' || n AS name"),
        "events": (users * events, f"n AS event_id, n % {users} AS user_id"),
        "reactions": (users * reactions, f"n AS reaction_id, n % {users} AS user_id"),
        "flags": (users, f"n AS user_id, {draw('severity', 5)} AS severity WHERE n % 100 = 0"),
    }
    query = """SELECT u.name, e.event_id, r.reaction_id, f.severity FROM users u
        JOIN events e ON e.user_id = u.user_id
        JOIN reactions r ON r.user_id = u.user_id
        JOIN flags f ON f.user_id = u.user_id"""
    return Workload(plait, "amplify", query, generated(f"amplify-{users}-{events}-{reactions}", tables))


def left10(plait: str, keys: int = 400_000) -> Workload:
    """Ten LEFT joins on one key. Each finds nine keys in ten, mostly after it has padded them."""
    columns = "n AS id, {score} AS score, 'label ' || (n + {part}) AS label"
    tables = {
        f"part{part}": (
            keys,
            columns.format(score=draw(part, 1000), part=part) + (f" WHERE {draw(-part, 10)} > 0" if part else ""),
        )
        for part in range(11)
    }
    output = ", ".join(f"part{part}.score AS score{part}, part{part}.label AS label{part}" for part in range(11))
    joins = " ".join(f"LEFT JOIN part{part} ON part{part}.id = part0.id" for part in range(1, 11))
    query = f"SELECT part0.id, {output} FROM part0 {joins}"
    return Workload(plait, "left10", query, generated(f"left10-{keys}", tables))


def change_log(folder: str, table: str, keys: int, columns: dict[str, str]) -> Input:
    """Two Debezium events for each `id` on average, of which a fifth delete their row if it is there."""
    row = ", ".join(f"{name}: {value}" for name, value in columns.items())
    events = f"""
        SELECT n, id, lag(after) OVER (PARTITION BY id ORDER BY n) AS before, after FROM (
            SELECT n, {draw(table, keys)} AS id, if({draw(f"{table} deleted", 5)} > 0, {{{row}}}, NULL) AS after
            FROM range({2 * keys}) numbers(n))"""
    latest = f"SELECT after.* FROM ({events} QUALIFY n = max(n) OVER (PARTITION BY id)) WHERE after IS NOT NULL"
    given = saved(folder, table, latest, key=next(iter(columns)))
    operation = "CASE WHEN before IS NULL THEN 'c' WHEN after IS NULL THEN 'd' ELSE 'u' END"
    log = f"""SELECT to_json({{before: before, after: after, op: {operation}}}) FROM ({events})
        WHERE coalesce(before, after) IS NOT NULL ORDER BY n"""
    write(given.changes, log, "HEADER false, QUOTE ''")
    return given


def cdc(plait: str, users: int = 100_000) -> Workload:
    """Inserts, updates and deletes of users, orders and payments, through two LEFT joins."""
    user, state = f"id % {users}", f"['open', 'settled', 'refused'][1 + {draw('state', 3)}]"
    tables = {
        "users": (users, {"user_id": "id", "name": f"'user ' || {draw('name', 1_000_000)}"}),
        "orders": (5 * users, {"order_id": "id", "user_id": user, "total": draw("total", 1000)}),
        "payments": (5 * users, {"payment_id": "id", "user_id": user, "order_id": "id", "status": state}),
    }
    query = """SELECT u.user_id, u.name, o.order_id, o.total, p.status FROM users u
        LEFT JOIN orders o ON o.user_id = u.user_id
        LEFT JOIN payments p ON p.user_id = o.user_id AND p.order_id = o.order_id"""
    return Workload(plait, "cdc", query, {t: change_log(f"cdc-{users}", t, *table) for t, table in tables.items()})


def drift(plait: str, keys: int = 1_000_000) -> Workload:
    """A stream and seven tables. In each seventh of the stream, another table matches only one row in fifty."""
    tables = {f"lookup{at}": (keys, f"n * 8191 AS id, {draw(at, 100)} AS grade") for at in range(7)}
    misses = f"({draw('miss', 50)} > 0)::BIGINT"
    columns = ", ".join(f"{draw(at, keys)} * 8191 + if(n // {keys} = {at}, {misses}, 0) AS key{at}" for at in range(7))
    facts = saved(f"drift-{keys}", "facts", f"SELECT n AS fact_id, {columns} FROM range({7 * keys}) numbers(n)")
    output = ", ".join(f"lookup{at}.grade AS grade{at}" for at in range(7))
    joins = " ".join(f"JOIN lookup{at} ON lookup{at}.id = key{at}" for at in range(7))
    inputs = {"facts": facts, **generated(f"drift-{keys}", tables, "TABLE")}
    return Workload(plait, "drift", f"SELECT fact_id, {output} FROM facts {joins}", inputs)


def hot_key(plait: str, accounts: int = 500_000) -> Workload:
    """One account has half of all the clicks."""
    account = f"if(n % 2 = 0, 7, {draw('account', accounts)})"
    tables = {
        "accounts": (accounts, "n AS account_id, 'account ' || n AS name"),
        "plans": (accounts, f"n AS account_id, {draw('tier', 4)} AS tier"),
        "clicks": (24 * accounts, f"n AS click_id, {account} AS account_id"),
    }
    query = """SELECT c.click_id, a.name, p.tier FROM clicks c
        JOIN accounts a ON a.account_id = c.account_id
        JOIN plans p ON p.account_id = c.account_id"""
    return Workload(plait, "hot key", query, generated(f"hot-key-{accounts}", tables))
