"""Times plait and Apache Flink on the `returns` join of four JSON topics, on the broker of scripts/kafka."""

import os
import time
from statistics import median

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

import flink
from workloads import Workload, arguments, run_plait, script

PARTITIONS = 4
RUNS = 3
FLINK_LIBRARIES = [
    flink.module("json"),
    flink.module("connector-base"),
    "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2",
]
FLINK_MODES = {
    "binary joins": [],
    "mini-batches": [f"table.exec.mini-batch.{key}" for key in ["enabled=true", "size=20000", "allow-latency=1s"]],
    "multi-join": ["table.optimizer.multi-join.enabled=true"],
}


def time_flink(workload: Workload, brokers: str, topics: dict[str, str], settings: list[str]) -> float:
    statements = [
        f"CREATE TABLE {table} ({workload.used_columns(table)}) WITH ('connector' = 'kafka', 'topic' = '{topic}', "
        f"'properties.bootstrap.servers' = '{brokers}', 'format' = 'json', "
        "'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset')"
        for table, topic in topics.items()
    ]
    output = ", ".join(f"{name} {kind}" for name, kind in workload.output.items())
    statements += [
        f"CREATE TABLE sink ({output}) WITH ('connector' = 'blackhole')",
        f"INSERT INTO sink {workload.query}",
    ]
    return flink.run(statements, FLINK_LIBRARIES, settings)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--without-flink", action="store_true")
    parser.add_argument("--keep", action="store_true", help="keep the topics (3 GB), for the next run to use")
    options = parser.parse_args()
    workload, brokers = Workload("returns", options.plait), script("kafka", "start")
    admin = AdminClient({"bootstrap.servers": brokers})
    topics = {table: f"bench-{table}" for table in workload.tables}
    existing = admin.list_topics(timeout=30).topics
    for table, topic in topics.items():
        if topic not in existing:
            admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
            sink = f"CREATE SINK fill WITH (brokers = '{brokers}', topic = '{topic}') AS FROM '{workload.path(table)}'"
            run_plait(options.plait, [sink])
    os.sync()
    time.sleep(2)

    sources = {table: f"brokers = '{brokers}', topic = '{topic}', stop = 'latest'" for table, topic in topics.items()}
    runs = workload.time_plait(sources, RUNS)
    ours = median(run.seconds for run in runs)
    print(f"plait: {ours:.1f} s, {max(run.peak_megabytes for run in runs):.0f} MB, {runs[0].rows[0]}", flush=True)
    for mode, settings in [] if options.without_flink else FLINK_MODES.items():
        theirs = time_flink(workload, brokers, topics, settings)
        print(f"Flink {flink.VERSION}, {mode}: {theirs:.1f} s, {theirs / ours:.1f} times as long", flush=True)
    if not options.keep:
        for deletion in admin.delete_topics(list(topics.values())).values():
            deletion.result()


if __name__ == "__main__":
    main()
