//! Offsets that hold no message: transactions' markers, and what compaction has removed.

use rdkafka::admin::AdminOptions;
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{PATIENCE, Topic, block_on, flush, numbered};
use crate::support::{Database, eventually};

const EAGER_COMPACTION: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("delete.retention.ms", "100"),
    ("segment.ms", "100"),
    ("min.cleanable.dirty.ratio", "0.0"),
];

#[test]
#[ignore = "needs scripts/kafka"]
fn a_query_resumes_though_the_markers_after_its_last_message_were_deleted() {
    let (topic, mut db) = (Topic::on_real_broker(1), Database::durable(2));
    let producer: BaseProducer = topic.config().set("transactional.id", &topic.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    db.run(&format!(
        "CREATE STREAM s (n BIGINT) WITH ({}); CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s",
        topic.options()
    ));
    for round in 1..=4 {
        producer.begin_transaction().unwrap();
        numbered(0..5).for_each(|value| producer.send(topic.record(0).payload(value.as_bytes())).unwrap());
        flush(&producer);
        producer.commit_transaction(PATIENCE).unwrap();
        eventually("the marker was written", || {
            producer.client().fetch_watermarks(&topic.name, 0, PATIENCE).is_ok_and(|(_, end)| end == 6 * round)
        });
        db.run("WAIT");
        assert_eq!(db.view(), [(5 * round).to_string()]);
        db.stop();
        let mut before = TopicPartitionList::new();
        before.add_partition_offset(&topic.name, 0, Offset::Offset(6 * round)).unwrap();
        block_on(topic.admin().delete_records(&before, &AdminOptions::new())).unwrap();
        db.start_again(2);
    }
    db.run("WAIT");
}

fn put(topic: &Topic, key: i32, value: Option<i32>) {
    let value = value.map(|n| format!(r#"{{"n":{n}}}"#));
    topic.send(key % 2, Some(key.to_string().as_bytes()), value.as_deref().map(str::as_bytes));
    topic.flush();
}

/// Writes the keys 100 and 101 until compaction has removed every tombstone.
fn expire_tombstones(topic: &Topic) {
    eventually("the tombstones were gone", || {
        std::thread::sleep(std::time::Duration::from_millis(150));
        (100..=101).for_each(|key| put(topic, key, Some(0)));
        topic.messages().iter().all(|message| !message.ends_with("NULL"))
    });
}

#[test]
#[ignore = "needs scripts/kafka"]
fn rows_whose_tombstones_expired_during_a_stop_are_deleted_and_no_other_is_touched() {
    let (topic, mut db) = (Topic::with_settings(2, &EAGER_COMPACTION), Database::durable(3));
    let changes = Topic::on_real_broker(1);
    (1..=40).for_each(|key| put(&topic, key, Some(key)));
    db.run(&format!(
        "CREATE STREAM s (id INT PRIMARY KEY, n INT) WITH ({0}); CREATE MATERIALIZED VIEW v AS SELECT * FROM s WHERE id < 100;
         CREATE STREAM slow (n INT, id INT PRIMARY KEY) WITH ({0}, rate = 200); CREATE MATERIALIZED VIEW w AS FROM slow;
         CREATE SINK out WITH ({1}, key = 'id') AS SELECT * FROM s WHERE id < 100; WAIT",
        topic.options(),
        changes.options()
    ));
    db.stop();
    [2, 3, 4].into_iter().for_each(|key| put(&topic, key, None));
    put(&topic, 5, Some(-5));
    expire_tombstones(&topic);
    put(&topic, 4, Some(-4));

    for workers in [2, 1] {
        db.start_again(workers);
        db.run("WAIT");
        assert_eq!(db.rows("SELECT * FROM v WHERE id <= 6 ORDER BY id"), ["1|1", "4|-4", "5|-5", "6|6"]);
        assert_eq!(db.rows("SELECT (SELECT count(*) FROM v), count(*) FROM w"), ["38|40"]);
        assert_eq!(db.notices().contains("its keys were read again"), workers == 2);
        db.stop();
    }
    assert_eq!(changes.messages().len(), 44);
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_stop_that_tombstones_outlast_reads_nothing_again() {
    let mut settings = EAGER_COMPACTION;
    settings[1].1 = "3600000";
    let (topic, mut db) = (Topic::with_settings(2, &settings), Database::durable(2));
    put(&topic, 1, Some(1));
    db.run(&format!(
        "CREATE STREAM s (id INT PRIMARY KEY, n INT) WITH ({}); CREATE MATERIALIZED VIEW v AS FROM s; WAIT",
        topic.options()
    ));
    db.stop();
    put(&topic, 1, Some(2));
    put(&topic, 1, None);
    eventually("the topic was compacted", || {
        std::thread::sleep(std::time::Duration::from_millis(150));
        put(&topic, 3, Some(3));
        topic.messages().iter().all(|message| message != r#"1 => {"n":2}"#)
    });
    db.start_again(2);
    db.run("WAIT");
    assert_eq!(db.view(), ["3|3"]);
    assert_eq!(db.notices(), "");
}
