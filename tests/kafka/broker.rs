//! What only a real broker can show: transactions, security, and topics that change.

use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{PATIENCE, Topic, block_on, flush, numbered, script};
use crate::support::{Database, eventually, lines_of};

fn counting(topic: &Topic) -> Database {
    let mut db = Database::new();
    db.run(&format!(
        "CREATE STREAM s (n BIGINT) WITH ({}); CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM s; WAIT",
        topic.options()
    ));
    db
}

#[test]
#[ignore = "needs scripts/kafka"]
fn aborted_and_open_transactions_never_show_and_a_marker_at_the_end_stops_nothing() {
    let topic = Topic::on_real_broker(1);
    let mut db = counting(&topic);
    db.run(&format!("CREATE STREAM finite (n BIGINT) WITH ({}, stop = 'latest')", topic.options()));
    let producer: BaseProducer = topic.config().set("transactional.id", &topic.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let mut committed: Vec<String> = Vec::new();
    for (n, commits) in [(1, true), (2, false), (3, true), (4, false)] {
        producer.begin_transaction().unwrap();
        producer.send(topic.record(0).payload(format!("{{\"n\":{n}}}").as_bytes())).unwrap();
        flush(&producer);
        assert_eq!(db.rows("SELECT * FROM finite"), committed, "while {n} is open");
        if commits { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }.unwrap();
        eventually("the marker was written", || {
            producer.client().fetch_watermarks(&topic.name, 0, PATIENCE).is_ok_and(|(_, end)| end == 2 * n)
        });
        committed.extend(commits.then(|| n.to_string()));
        assert_eq!(db.rows("SELECT * FROM finite"), committed);
        db.run("WAIT");
        assert_eq!(db.rows("SELECT n, lag FROM v, plait.queries"), [format!("{}|0", committed.len())]);
    }
}

#[test]
#[ignore = "needs scripts/kafka"]
fn start_and_stop_can_be_times() {
    let (topic, mut db) = (Topic::on_real_broker(2), Database::new());
    let now = chrono::Utc::now().timestamp_millis();
    for (n, value) in (0..).zip(numbered(0..5)) {
        topic.producer.send(topic.record(0).payload(value.as_bytes()).timestamp(now + 1000 * n)).unwrap();
    }
    topic.flush();
    let start = chrono::DateTime::from_timestamp_millis(now + 1000).unwrap().to_rfc3339();
    db.run(&format!("CREATE STREAM s WITH ({}, start = '{start}', stop = {})", topic.options(), now + 3500));
    assert_eq!(db.rows("SELECT * FROM s"), ["1", "2", "3"]);
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_new_partition_is_found_and_read_from_its_start() {
    let (topic, mut db) = (Topic::on_real_broker(1), Database::new());
    db.run(&format!(
        "CREATE STREAM s (n INT) WITH ({}, start = 'latest'); CREATE MATERIALIZED VIEW v AS FROM s",
        topic.options()
    ));
    block_on(topic.admin().create_partitions([&NewPartitions::new(&topic.name, 2)], &AdminOptions::new()))
        .unwrap()
        .remove(0)
        .unwrap();
    eventually("it was there", || {
        topic.producer.client().fetch_metadata(Some(&topic.name), PATIENCE).unwrap().topics()[0].partitions().len() == 2
    });
    topic.send(1, None, Some(b"{\"n\":1}"));
    topic.flush();
    db.run("WAIT");
    assert_eq!(db.rows("SELECT * FROM v"), ["1"]);
}

/// A query whose result nobody reads, on a topic that holds more than it can buffer.
fn stalled(topic: &Topic, db: &mut Database, options: &str) -> plait::Rows {
    topic.fill((0..15_000).map(|n| format!("{{\"n\":{n},\"pad\":\"{}\"}}", "x".repeat(10_000))));
    db.run(&format!("CREATE STREAM s (n INT, pad VARCHAR) WITH ({}, stop = 'latest'{options})", topic.options()));
    db.start("SELECT * FROM s")
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_stall_longer_than_a_consumer_group_allows_loses_nothing() {
    let (topic, mut db) = (Topic::on_real_broker(1), Database::new());
    let rows = stalled(&topic, &mut db, ", 'kafka.session.timeout.ms' = 1000, 'kafka.max.poll.interval.ms' = 1000");
    std::thread::sleep(std::time::Duration::from_secs(8));
    assert!(
        rows.flat_map(|batch| lines_of(&batch.unwrap().project(&[0]).unwrap())).eq((0..15_000).map(|n| n.to_string()))
    );
}

#[test]
#[ignore = "needs scripts/kafka"]
fn offsets_that_are_deleted_before_they_are_read_are_an_error() {
    let (topic, mut db) = (Topic::on_real_broker(1), Database::new());
    let mut rows = stalled(&topic, &mut db, "");
    let mut before = TopicPartitionList::new();
    before.add_partition_offset(&topic.name, 0, Offset::Offset(14_990)).unwrap();
    block_on(topic.admin().delete_records(&before, &AdminOptions::new())).unwrap();
    let error = rows.find_map(Result::err).unwrap().to_string();
    assert!(
        error.contains("partition 0: offset ") && error.contains("now starts at 14990 and ends at 15000"),
        "{error}"
    );
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_topic_that_is_created_again_is_an_error_even_if_it_is_longer() {
    let topic = Topic::on_real_broker(1);
    topic.fill(numbered(0..3));
    let mut db = counting(&topic);
    topic.delete();
    topic.create();
    topic.fill(numbered(0..10));
    let error = db.error("WAIT");
    assert!(error.contains(&topic.name) && error.contains("partition 0") && error.contains("created again"), "{error}");
}

#[test]
#[ignore = "needs scripts/kafka"]
fn tls_and_sasl_work_both_ways_and_wrong_credentials_are_refused() {
    let (topic, mut db) = (Topic::on_real_broker(1), Database::new());
    let (host, port) = topic.brokers.split_once(':').unwrap();
    let at =
        |step: u16| format!("brokers = '{host}:{}', topic = '{}'", port.parse::<u16>().unwrap() + step, topic.name);
    let trust = format!("'kafka.ssl.ca.location' = '{}/ca.pem'", script("folder"));
    let sasl = |mechanism: &str, password: &str| {
        let login = format!(
            "'kafka.sasl.mechanism' = '{mechanism}', 'kafka.sasl.username' = 'plait', 'kafka.sasl.password' = '{password}'"
        );
        format!("{}, {trust}, 'kafka.security.protocol' = 'sasl_ssl', {login}", at(2))
    };
    let tls = format!("{}, 'kafka.security.protocol' = 'ssl'", at(1));
    let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
    for (n, options) in
        (1..).zip(mechanisms.map(|name| sasl(name, "plait-secret")).into_iter().chain([format!("{tls}, {trust}")]))
    {
        db.run(&format!(
            "CREATE SINK out{n} WITH ({options}) AS SELECT 1 AS n; WAIT; CREATE TABLE t{n} WITH ({options})"
        ));
        assert_eq!(db.number(&format!("SELECT sum(n) FROM t{n}")), n);
    }
    for options in mechanisms.map(|name| sasl(name, "hunter2")) {
        for statement in
            [format!("CREATE TABLE t WITH ({options})"), format!("CREATE SINK out WITH ({options}) AS SELECT 1")]
        {
            let error = db.error(&statement);
            assert!(error.contains("cannot log in to Kafka") && !error.contains("hunter2"), "{error}");
        }
    }
    db.fails(&format!("CREATE TABLE t WITH ({tls})"), "certificate verify failed");
    db.fails(&format!("CREATE TABLE t WITH ({})", at(1)), "security.protocol");
}
