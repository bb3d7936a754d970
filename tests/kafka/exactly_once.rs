//! An exactly-once sink through restores, upgrades and slow links.

use std::path::Path;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{PATIENCE, Topic, flush, numbered};
use super::link::Link;
use crate::support::{Database, Shell, copy_folder, eventually, names_in};

fn sink_of_inserts(options: &str) -> Database {
    let mut db = Database::durable(2);
    db.run(&format!(
        "SET checkpoint_interval = '1h'; CREATE STREAM e (n BIGINT); CREATE SINK out WITH ({options}) AS FROM e"
    ));
    db
}

/// Each in a transaction of its own.
fn insert(db: &mut Database, numbers: impl IntoIterator<Item = i64>) {
    for n in numbers {
        db.run(&format!("INSERT INTO e VALUES ({n}); WAIT"));
    }
}

fn restore(db: &mut Database, backup: &str) {
    db.stop();
    std::fs::remove_dir_all(db.path("data")).unwrap();
    copy_folder(&db.path(backup), &db.path("data"));
    db.start_again(2);
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_backup_that_is_restored_again_and_again_loses_no_new_row() {
    let topic = Topic::on_real_broker(1);
    let mut db = sink_of_inserts(&topic.options());
    insert(&mut db, 1..=2);
    db.restart(2);
    copy_folder(&db.path("data"), &db.path("backup"));
    insert(&mut db, 3..=5);
    assert_eq!(db.notices(), "");
    for numbers in [6..=9, 10..=10, 11..=12] {
        restore(&mut db, "backup");
        insert(&mut db, numbers.clone());
        assert_eq!(topic.numbers(), Vec::from_iter(1..=*numbers.end()));
        assert!(db.notices().contains("the data folder is older than what this sink has written"));
    }
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_restored_sink_that_cannot_take_its_changes_back_says_how_to_go_on() {
    let topic = Topic::on_real_broker(1);
    let mut db = Database::durable(2);
    db.run(&format!(
        "CREATE TABLE e (n BIGINT PRIMARY KEY); CREATE MATERIALIZED VIEW v AS FROM e;
         CREATE SINK out WITH ({}, key = 'n') AS FROM v",
        topic.options()
    ));
    insert(&mut db, [1]);
    db.restart(2);
    copy_folder(&db.path("data"), &db.path("backup"));
    db.run("DELETE FROM e; WAIT");
    restore(&mut db, "backup");
    db.fails("INSERT INTO e VALUES (2); WAIT", "create it again with an empty topic");
    assert_eq!(topic.messages().len(), 2);
}

#[test]
#[ignore = "needs scripts/kafka"]
fn what_a_backup_has_staged_is_sent_once_whoever_else_has_used_its_number() {
    let topic = Topic::on_real_broker(1);
    let link = Link::to(&topic);
    let mut db = sink_of_inserts(&link.options);
    insert(&mut db, [1]);
    db.restart(2);
    copy_folder(&db.path("data"), &db.path("early"));
    link.set_cut(true);
    db.run("INSERT INTO e VALUES (4)");
    db.stop();
    assert_eq!(names_in(&db.path("data/outbox")).len(), 1);
    copy_folder(&db.path("data"), &db.path("staged"));
    link.set_cut(false);

    restore(&mut db, "early");
    insert(&mut db, 2..=3);
    for last in [5, 6] {
        restore(&mut db, "staged");
        insert(&mut db, [last]);
        assert_eq!(topic.numbers(), Vec::from_iter(1..=last));
    }
}

/// The folder's sink has published 1 and 2 as piece 0, and has staged 3 and 4 as piece 1.
#[test]
#[ignore = "needs scripts/kafka"]
fn a_format_1_sink_in_mid_commit_publishes_once() {
    let fixture = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/format-1/data"));
    let piece = names_in(&fixture.join("outbox")).remove(0);
    let group = format!("plait-{}", piece.strip_suffix(".1").unwrap());
    for (committed, has_file) in [(1, true), (2, true), (2, false)] {
        let topic = Topic::on_real_broker(1);
        let producer: BaseProducer = topic.config().set("transactional.id", &group).create().unwrap();
        producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).unwrap();
        for value in numbered(1..2 * committed + 1) {
            producer.send(topic.record(0).payload(value.as_bytes())).unwrap();
        }
        let mut marker = TopicPartitionList::new();
        marker.add_partition_offset(&topic.name, 0, Offset::Offset(committed)).unwrap();
        let consumer: BaseConsumer = topic.config().set("group.id", &group).create().unwrap();
        producer.send_offsets_to_transaction(&marker, &consumer.group_metadata().unwrap(), PATIENCE).unwrap();
        flush(&producer);
        producer.commit_transaction(PATIENCE).unwrap();

        let folder = tempfile::tempdir().unwrap();
        copy_folder(fixture, &folder.path().join("data"));
        if !has_file {
            std::fs::remove_file(folder.path().join("data/outbox").join(&piece)).unwrap();
        }
        let mut shell =
            Shell::of(Shell::command(folder.path(), 2).env("BROKERS", &topic.brokers).env("TOPIC", &topic.name));
        shell.ask("WAIT; INSERT INTO e VALUES (5); WAIT");
        assert_eq!(shell.end().0, Some(0));
        assert_eq!(topic.numbers(), [1, 2, 3, 4, 5], "with the marker at {committed}");
    }
}

#[test]
#[ignore = "needs scripts/kafka"]
fn output_that_outlasts_the_timeout_goes_in_several_transactions_and_once_through_a_kill() {
    const ROWS: i64 = 8000;
    let topic = Topic::on_real_broker(1);
    let folder = tempfile::tempdir().unwrap();
    let pad = "x".repeat(100);
    std::fs::write(folder.path().join("n.csv"), (0..ROWS).map(|n| format!("{n},{pad}\n")).collect::<String>()).unwrap();
    let mut shell = Shell::start(folder.path(), 1);
    shell.ask(&format!(
        "CREATE STREAM s (n BIGINT, pad VARCHAR) WITH (path = 'n.csv', header = false);
         CREATE SINK out WITH ({}, 'kafka.transaction.timeout.ms' = 4000) AS FROM s",
        Link::slow(&topic, 100_000.0).options
    ));
    eventually("a part was committed", || !topic.messages().is_empty());
    shell.kill();
    assert!(topic.messages().len() < ROWS as usize);
    assert_eq!(names_in(&folder.path().join("data/outbox")).len(), 1);

    let mut shell = Shell::start(folder.path(), 1);
    eventually("all was committed", || names_in(&folder.path().join("data/outbox")).is_empty());
    assert_eq!(shell.end().0, Some(0));
    assert_eq!(topic.numbers(), Vec::from_iter(0..ROWS));
    let consumer: BaseConsumer = topic.config().create().unwrap();
    let (_, end) = consumer.fetch_watermarks(&topic.name, 0, PATIENCE).unwrap();
    assert!(end < 2 * ROWS, "{end} offsets were used");
}
