"""Measures what many views of one topic cost: readings of it, threads, sockets, and processor time when idle.

The views are created one after another on a topic that has a past, by a server that may open 1,024 files.
"""

import os
import re
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from benches.report import Report
from benches.running import arguments, await_address, processor_seconds, script

PARTITIONS = 4
OPEN_FILES = 1024
SETTLING_SECONDS = 12
IDLE_SECONDS = 20


def produce(brokers: str, topic: str, numbers: range) -> int:
    """Gives the bytes of the messages' values."""
    producer = Producer({"bootstrap.servers": brokers, "queue.buffering.max.messages": len(numbers)})
    values = [f'{{"n":{number},"note":"{"x" * 200}"}}' for number in numbers]
    for value in values:
        producer.produce(topic, value)
    producer.flush()
    return sum(map(len, values))


def threads(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/task"))


def received_bytes(pid: int, brokers: str) -> list[int]:
    """By each of the process's connections to the broker."""
    command = ["ss", "--tcp", "--info", "--processes", "--oneline", "--no-header", "dst", brokers]
    lines = subprocess.check_output(command, text=True).splitlines()
    counts = (re.search(r"bytes_received:(\d+)", line) for line in lines if f"pid={pid}," in line)
    return [int(count[1]) if count else 0 for count in counts]


def measure(pid: int, address: str, brokers: str, topic: str, views: int, messages: int) -> list[object]:
    with psycopg.connect(address, autocommit=True) as connection:

        def check(sent: int) -> None:
            connection.execute("WAIT")
            for view in range(views):
                if connection.execute(f"FROM v{view}".encode()).fetchall() != [(len(range(view, sent, views)),)]:
                    raise SystemExit(f"view {view} is wrong")

        produce(brokers, topic, range(messages))
        connection.execute(f"CREATE STREAM s (n BIGINT) WITH (brokers = '{brokers}', topic = '{topic}')".encode())
        started = time.perf_counter()
        most_threads = 0
        for view in range(views):
            query = f"SELECT count(*) FROM s WHERE n % {views} = {view}"
            connection.execute(f"CREATE MATERIALIZED VIEW v{view} AS {query}".encode())
            most_threads = max(most_threads, threads(pid))
        check(messages)
        creation = time.perf_counter() - started

        time.sleep(SETTLING_SECONDS)
        before = processor_seconds(pid)
        time.sleep(IDLE_SECONDS)
        idle = (processor_seconds(pid) - before) / IDLE_SECONDS
        idle_threads = threads(pid)

        received = received_bytes(pid, brokers)
        sent = produce(brokers, topic, range(messages, 2 * messages))
        check(2 * messages)
        readings = (sum(received_bytes(pid, brokers)) - sum(received)) / sent
    return [views, f"{creation:.1f}", f"{readings:.2f}", most_threads, idle_threads, len(received), f"{idle:.1%}"]


def run(plait: str, brokers: str, views: int, messages: int) -> list[object]:
    admin = AdminClient({"bootstrap.servers": brokers})
    topic = f"views-{time.time_ns()}"
    admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
    with tempfile.NamedTemporaryFile() as log:
        command = [plait, "serve", "--in-memory", "--listen", "0", "--allow-broker", brokers]
        server = subprocess.Popen(command, stderr=log)
        try:
            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
            return measure(server.pid, await_address(server, Path(log.name)), brokers, topic, views, messages)
        finally:
            server.terminate()
            server.wait()
            admin.delete_topics([topic])[topic].result()


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--views", type=int, nargs="+", default=[1, 200])
    parser.add_argument("--messages", type=int, default=200_000, help="before the views, and as many after them")
    options = parser.parse_args()
    brokers = script("kafka", "start")
    rows = [run(options.plait, brokers, views, options.messages) for views in options.views]
    header = [
        "views",
        "s to catch up",
        "readings",
        "most threads",
        "threads when idle",
        "sockets",
        "of a core when idle",
    ]
    Report(options.publish).table("many-views", header, rows)


if __name__ == "__main__":
    main()
