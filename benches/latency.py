"""Measures the time from producing a row to consuming its joined result, through plait and two trips to Kafka.

Four topics get 20,000 rows a second in all. Each key gets one row in each, so every fourth row completes a
result. A result's delay is counted from when its last row was due to be sent, so a late producer counts too.
"""

import gc
import json
import multiprocessing
import subprocess
import time
from statistics import quantiles

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from benches.running import arguments, script

ROWS_A_SECOND = 20_000
# A broker that has just started is slow until its code is compiled.
WARM_UP_SECONDS = 30
MEASURED_SECONDS = 30
INPUTS = ["a", "b", "c", "d"]
PARTITIONS = 4
KEYS_A_SECOND = ROWS_A_SECOND // len(INPUTS)
KEYS = KEYS_A_SECOND * (WARM_UP_SECONDS + MEASURED_SECONDS)


def produce(brokers: str, prefix: str, start: float) -> None:
    # The defaults of Java's producer. With no limit on requests in flight, a backlog of tiny ones never clears.
    settings = {"linger.ms": 5, "max.in.flight": 5, "socket.nagle.disable": True}
    producer = Producer({"bootstrap.servers": brokers, **settings})
    for key in range(KEYS):
        if (early := start + key / KEYS_A_SECOND - time.time()) > 0:
            producer.poll(0)
            time.sleep(max(early, 0.001))
        for name in INPUTS:
            producer.produce(prefix + name, f'{{"id":{key},"{name}":"row {key} of {name}"}}')
    producer.flush()


def consume(brokers: str, topic: str, start: float) -> list[float]:
    """The delay of each key's result, in milliseconds."""
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "latency", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    # Python's own pauses would count as delays.
    gc.disable()
    arrivals: list[tuple[float, bytes]] = []
    while len(arrivals) < KEYS:
        message = consumer.poll(30)
        if message is None or message.error():
            raise SystemExit(f"only {len(arrivals)} of {KEYS} results came")
        arrivals.append((time.time(), message.value() or b""))
    consumer.close()
    delays = {}
    for arrival, value in arrivals:
        row = json.loads(value)
        if row != {"id": row["id"]} | {name: f"row {row['id']} of {name}" for name in INPUTS}:
            raise SystemExit(f"a result is wrong: {row}")
        delays[row["id"]] = 1000 * (arrival - start - row["id"] / KEYS_A_SECOND)
    return [delays[key] for key in range(KEYS)]


def main() -> None:
    plait, brokers = arguments(__doc__).parse_args().plait, script("kafka", "start")
    prefix = f"latency-{int(time.time())}-"
    admin = AdminClient({"bootstrap.servers": brokers})
    topics = [NewTopic(prefix + name, PARTITIONS) for name in INPUTS] + [NewTopic(prefix + "out", 1)]
    for creation in admin.create_topics(topics).values():
        creation.result()
    place = f"brokers = '{brokers}', topic = '{prefix}"
    sql = "".join(f"CREATE STREAM {name} (id BIGINT, {name} VARCHAR) WITH ({place}{name}');" for name in INPUTS)
    sql += f"CREATE SINK out WITH ({place}out') AS SELECT * FROM " + " NATURAL JOIN ".join(INPUTS)
    with subprocess.Popen([plait, "-c", sql]) as engine:
        try:
            start = time.time() + 5
            producer = multiprocessing.get_context("spawn").Process(target=produce, args=(brokers, prefix, start))
            producer.start()
            delays = consume(brokers, prefix + "out", start)[KEYS_A_SECOND * WARM_UP_SECONDS :]
            producer.join()
        finally:
            engine.terminate()
    for deletion in admin.delete_topics([topic.topic for topic in topics]).values():
        deletion.result()
    percentiles = quantiles(delays, n=100)
    print(
        f"{len(delays)} results: median {percentiles[49]:.1f} ms, p99 {percentiles[98]:.1f} ms, most {max(delays):.1f} ms"
    )


if __name__ == "__main__":
    main()
