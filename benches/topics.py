"""Times plait and Apache Flink on the `returns` join of four JSON topics, on the broker of scripts/kafka."""

import os
import time
from statistics import median

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from benches import flink
from benches.running import arguments, run_plait, script
from benches.workloads import Workload, declared, returns

PARTITIONS = 4
RUNS = 3
FLINK_LIBRARIES = [
    flink.module("json"),
    flink.module("connector-base"),
    "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2",
]


def time_flink(workload: Workload, brokers: str, topics: dict[str, str], mode: str) -> float:
    tables = [
        f"CREATE TABLE {table} ({declared(workload.used(table))}) WITH ('connector' = 'kafka', 'topic' = '{topic}', "
        f"'properties.bootstrap.servers' = '{brokers}', 'format' = 'json', "
        "'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset')"
        for table, topic in topics.items()
    ]
    return flink.run_join(workload, tables, FLINK_LIBRARIES, mode)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--keep", action="store_true", help="keep the topics (3 GB), for the next run to use")
    options = parser.parse_args()
    workload, brokers = returns(options.plait), script("kafka", "start")
    admin = AdminClient({"bootstrap.servers": brokers})
    topics = {table: f"bench-{table}" for table in workload.inputs}
    existing = admin.list_topics(timeout=30).topics
    for table, topic in topics.items():
        if topic not in existing:
            admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
            sink = f"CREATE SINK fill WITH (brokers = '{brokers}', topic = '{topic}') "
            run_plait(options.plait, [f"{sink}AS FROM '{workload.inputs[table].path}'"])
    os.sync()
    time.sleep(2)

    sources = {table: f"brokers = '{brokers}', topic = '{topic}', stop = 'latest'" for table, topic in topics.items()}
    workload.check(sources)
    runs = [workload.run(sources=sources) for _ in range(RUNS)]
    ours = median(run.seconds for run in runs)
    print(f"plait: {ours:.1f} s, {max(run.peak_megabytes for run in runs):.0f} MB, {runs[0].rows[0]}", flush=True)
    for mode in [] if options.without_flink else flink.MODES:
        theirs = time_flink(workload, brokers, topics, mode)
        print(f"Flink {flink.VERSION}, {mode}: {theirs:.1f} s, {theirs / ours:.1f} times as long", flush=True)
    if not options.keep:
        for deletion in admin.delete_topics(list(topics.values())).values():
            deletion.result()


if __name__ == "__main__":
    main()
