"""Nexmark's auction site: its three streams of events, and its questions about them.

The questions are those of the Nexmark benchmark (Tucker et al., and its extension for Apache Flink), under its numbers.
There is no q6, which Flink cannot run.
"""

from dataclasses import dataclass
from pathlib import Path

import duckdb

EVENTS_A_SECOND = 10_000
FILES = 2
# Of every 50 events, one is a person, three are auctions and the rest are bids. Most go to a few that are new.
TIME = f"TIMESTAMP '2024-03-01 23:55:00' + to_milliseconds(n * 1000 // {EVENTS_A_SECOND})"
PERSON = "greatest(if(hash(n, 1) % 4 > 0, n // 5000 * 100, n // 50 - (hash(n, 2) % 1000)::BIGINT), 0)"
AUCTION = "greatest(if(hash(n, 3) % 2 > 0, n // 50 * 3 // 100 * 100, n // 50 * 3 - (hash(n, 4) % 100)::BIGINT), 0)"
PRICE = "round(100 * pow(10, hash(n, 5) % 600000 / 100000))::BIGINT"
ROWS = {
    "person": f"""n // 50 AS id, 'Name ' || hash(n) % 9000 AS name, md5(n::TEXT)[:12] || '@example.com' AS email,
        (hash(n, 6) % 10000000000000000)::TEXT AS card, 'City ' || n % 11 AS city,
        ['AZ', 'CA', 'ID', 'OR', 'WA', 'WY'][(hash(n, 7) % 6)::INT + 1] AS state, {TIME} AS ts,
        repeat(md5(n::TEXT), 4) AS extra FROM events WHERE n % 50 = 0""",
    "auction": f"""n // 50 * 3 + n % 50 - 1 AS id, md5(n::TEXT)[:16] AS item, repeat(md5(n::TEXT), 2) AS description,
        {PRICE} AS opening, 2 * opening AS reserve, {TIME} AS ts,
        ts + to_milliseconds(1 + (hash(n, 8) % 400)::BIGINT) AS expires, {PERSON} AS seller,
        10 + (hash(n, 9) % 5)::BIGINT AS category, repeat(md5(n::TEXT), 10) AS extra
        FROM events WHERE n % 50 BETWEEN 1 AND 3""",
    "bid": f"""{AUCTION} AS auction, {PERSON} AS bidder, {PRICE} AS price,
        if(hash(n, 10) % 2 > 0, ['Google', 'Facebook', 'Baidu', 'Apple'][(n % 4)::INT + 1],
            'channel-' || hash(n, 11) % 10000) AS channel,
        'https://example.com/' || md5(channel)[:4] || '/' || md5(channel)[5:8] || '/' || md5(channel)[9:12] || '/item?q=1'
            || if(channel LIKE 'channel-%' AND n % 10 > 0, '&channel_id=' || channel[9:], '') AS url,
        {TIME} AS ts, md5(n::TEXT) AS extra FROM events WHERE n % 50 > 3""",
}
SIDE_KEYS = 10_000


def write_events(db: duckdb.DuckDBPyConnection, folder: Path, events: int) -> None:
    """Makes each stream a table, and writes it to a file for each core, in order of time."""
    db.execute(f"CREATE VIEW events AS SELECT * FROM range({events}) AS numbers(n)")
    db.execute(f"CREATE TABLE side AS SELECT n AS id, 'side ' || n AS label FROM range({SIDE_KEYS}) AS numbers(n)")
    for name, rows in ROWS.items():
        db.execute(f"CREATE TABLE {name} AS SELECT {rows}")
        (folder / name).mkdir(parents=True, exist_ok=True)
        for part in range(FILES):
            own = f"SELECT * FROM {name} WHERE rowid % {FILES} = {part}"
            db.execute(f"COPY ({own}) TO '{folder / name / str(part)}.csv' (HEADER false)")


@dataclass
class Question:
    sql: str
    # Where DuckDB needs other words for the same rows.
    reference: str | None = None
    # Where the answer is not one set of rows, what is compared instead. It reads the table `result`.
    compared: str = "SELECT * FROM result"
    # Whether Flink's mini-batches change its plan.
    has_state: bool = False
    for_flink: str | None = None


def windows(stream: str, size: int, slide: int | None = None) -> str:
    lengths = ", ".join(f"INTERVAL '{seconds}' SECOND" for seconds in ([slide, size] if slide else [size]))
    return f"TABLE({'HOP' if slide else 'TUMBLE'}(TABLE {stream}, DESCRIPTOR(ts), {lengths}))"


def by_price(aggregate: str) -> str:
    bands = ["price < 10000", "price >= 10000 AND price < 1000000", "price >= 1000000"]
    return ", ".join([aggregate, *(f"{aggregate} FILTER (WHERE {band})" for band in bands)])


def first_of_each(columns: str, rows: str, partition: str, order: str, count: int) -> str:
    numbered = f"SELECT *, row_number() OVER (PARTITION BY {partition} ORDER BY {order}) AS place FROM {rows}"
    return f"SELECT {columns} FROM ({numbered}) AS numbered WHERE place <= {count}"


DAY = "date_format(ts, 'yyyy-MM-dd')"
MINUTE = "date_format(ts, 'HH:mm')"
COUNTS = ", ".join(map(by_price, ["count(*)", "count(DISTINCT bidder)", "count(DISTINCT auction)"]))
IN_TIME = "auction AS a JOIN bid AS b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.expires"
BIDS_IN_TIME = f"(SELECT a.*, b.bidder, b.price, b.ts AS bid_ts, b.extra AS bid_extra FROM {IN_TIME}) AS offers"
BY_WINDOW = "window_start, window_end"
HOT = f"SELECT auction, {BY_WINDOW}, count(*) AS bids FROM {windows('bid', 10, 2)} GROUP BY auction, {BY_WINDOW}"
GAP = "ts, INTERVAL '10' SECOND"
CHANNEL_ID = "regexp_extract(url, '(&|^)channel_id=([^&]*)', 2)"
KNOWN_CHANNELS = ["apple", "google", "facebook", "baidu"]
CHANNEL_CASES = " ".join(f"WHEN lower(channel) = '{name}' THEN '{at}'" for at, name in enumerate(KNOWN_CHANNELS))
BID = "auction, bidder, price"

QUESTIONS = {
    0: Question(f"SELECT {BID}, ts, extra FROM bid"),
    1: Question("SELECT auction, bidder, 0.908 * price, ts, extra FROM bid"),
    2: Question("SELECT auction, price FROM bid WHERE mod(auction, 123) = 0"),
    3: Question(
        """SELECT p.name, p.city, p.state, a.id FROM person AS p JOIN auction AS a ON a.seller = p.id
        WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')""",
        has_state=True,
    ),
    4: Question(
        f"""SELECT category, avg(best) FROM (SELECT a.category, max(b.price) AS best FROM {IN_TIME}
        GROUP BY a.id, a.category) AS closed GROUP BY category""",
        has_state=True,
    ),
    5: Question(
        f"""SELECT hot.auction, hot.bids FROM ({HOT}) AS hot
        JOIN (SELECT {BY_WINDOW}, max(bids) AS most FROM ({HOT}) AS again GROUP BY {BY_WINDOW}) AS best
        ON best.window_start = hot.window_start AND best.window_end = hot.window_end AND hot.bids >= best.most""",
        has_state=True,
    ),
    7: Question(
        f"""SELECT {BID}, ts, extra FROM bid
        JOIN (SELECT window_end AS closed, max(price) AS best FROM {windows("bid", 10)} GROUP BY {BY_WINDOW}) AS top
        ON price = best AND ts BETWEEN closed - INTERVAL '10' SECOND AND closed""",
        has_state=True,
    ),
    8: Question(
        f"""SELECT p.id, p.name, p.window_start
        FROM (SELECT id, name, {BY_WINDOW} FROM {windows("person", 10)} GROUP BY id, name, {BY_WINDOW}) AS p
        JOIN (SELECT seller, {BY_WINDOW} FROM {windows("auction", 10)} GROUP BY seller, {BY_WINDOW}) AS a
        ON a.seller = p.id AND a.window_start = p.window_start AND a.window_end = p.window_end"""
    ),
    9: Question(
        first_of_each(
            "id, price, bid_ts, item, description, opening, reserve, ts, expires, seller, category, extra, bidder, "
            "bid_extra",
            BIDS_IN_TIME,
            "id",
            "price DESC, bid_ts",
            1,
        ),
        compared="SELECT c0, c1, c2, c3, c11 FROM result",
        has_state=True,
    ),
    10: Question(f"SELECT {BID}, ts, extra, {DAY}, {MINUTE} FROM bid"),
    11: Question(
        f"SELECT bidder, count(*), session_start({GAP}), session_end({GAP}) FROM bid GROUP BY bidder, session({GAP})",
        """SELECT bidder, count(*), min(ts), max(ts) + INTERVAL 10 SECOND FROM (
            SELECT *, count(*) FILTER (pause > INTERVAL 10 SECOND) OVER (PARTITION BY bidder ORDER BY ts) AS visit
            FROM (SELECT bidder, ts, ts - lag(ts) OVER (PARTITION BY bidder ORDER BY ts) AS pause FROM bid))
        GROUP BY bidder, visit""",
    ),
    12: Question(
        f"""SELECT bidder, count(*), {BY_WINDOW}
        FROM TABLE(TUMBLE(TABLE arriving, DESCRIPTOR(arrived), INTERVAL '10' SECOND)) GROUP BY bidder, {BY_WINDOW}""",
        "SELECT bidder, count(*) FROM bid GROUP BY bidder",
        compared="SELECT c0, sum(c1) FROM result GROUP BY c0",
    ),
    13: Question(
        f"""SELECT {BID}, ts, label FROM arriving
        JOIN side FOR SYSTEM_TIME AS OF arriving.arrived ON side.id = mod(auction, {SIDE_KEYS})""",
        f"SELECT {BID}, ts, label FROM bid JOIN side ON side.id = auction % {SIDE_KEYS}",
        # Its file connector has no lookups, so it is spared the join.
        for_flink=f"SELECT {BID}, ts, 'side ' || CAST(mod(auction, {SIDE_KEYS}) AS VARCHAR) FROM bid",
    ),
    14: Question(
        """SELECT auction, bidder, 0.908 * price,
            CASE WHEN hour(ts) BETWEEN 8 AND 18 THEN 'day' WHEN hour(ts) <= 6 OR hour(ts) >= 20 THEN 'night'
                ELSE 'other' END,
            ts, extra, char_length(extra) - char_length(replace(extra, 'c', ''))
        FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000"""
    ),
    15: Question(f"SELECT {DAY}, {COUNTS} FROM bid GROUP BY {DAY}", has_state=True),
    16: Question(f"SELECT channel, {DAY}, max({MINUTE}), {COUNTS} FROM bid GROUP BY channel, {DAY}", has_state=True),
    17: Question(
        f"""SELECT auction, {DAY}, {by_price("count(*)")}, min(price), max(price), avg(price), sum(price)
        FROM bid GROUP BY auction, {DAY}""",
        # A mean can lie just between two thousandths, and be rounded either way.
        compared="SELECT * REPLACE (round(c8 * c2) AS c8) FROM result",
        has_state=True,
    ),
    18: Question(
        first_of_each("auction, bidder, ts, price, channel, url, extra", "bid", "bidder, auction", "ts DESC", 1),
        compared="SELECT c0, c1, c2 FROM result",
        has_state=True,
    ),
    19: Question(
        first_of_each("auction, price, place, bidder, channel, url, ts, extra", "bid", "auction", "price DESC", 10),
        compared="SELECT c0, c1, c2 FROM result",
        has_state=True,
    ),
    20: Question(
        """SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.ts, b.extra, a.item, a.description, a.opening,
            a.reserve, a.ts, a.expires, a.seller, a.category, a.extra
        FROM bid AS b JOIN auction AS a ON a.id = b.auction WHERE a.category = 10""",
        has_state=True,
    ),
    21: Question(
        f"""SELECT {BID}, channel, CASE {CHANNEL_CASES} ELSE {CHANNEL_ID} END FROM bid
        WHERE {CHANNEL_ID} IS NOT NULL OR lower(channel) IN {tuple(KNOWN_CHANNELS)}"""
    ),
    22: Question(
        f"SELECT {BID}, channel, {', '.join(f'split_index(url, {chr(47)!r}, {at})' for at in (3, 4, 5))} FROM bid"
    ),
}
