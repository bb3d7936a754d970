//! `consumer_group`.

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{PATIENCE, Topic, numbered};
use crate::support::{Database, eventually};

/// Of the group that is named as the topic is.
fn monitor(topic: &Topic) -> BaseConsumer {
    topic.config().set("group.id", &topic.name).set("enable.auto.commit", "false").create().unwrap()
}

fn committed(monitor: &BaseConsumer, topic: &Topic, partition: i32) -> Option<i64> {
    let mut list = TopicPartitionList::new();
    list.add_partition(&topic.name, partition);
    monitor.committed_offsets(list, PATIENCE).ok()?.elements()[0].offset().to_raw()
}

fn stream(topic: &Topic, options: &str) -> String {
    format!(
        "SET checkpoint_interval = '100ms'; CREATE STREAM s (n INT, m INT) WITH ({options}, consumer_group = '{}')",
        topic.name
    )
}

#[test]
fn checkpointed_offsets_are_committed_and_never_read_back() {
    let (topic, mut db) = (Topic::new(2), Database::durable(2));
    let monitor = monitor(&topic);
    let offsets = || [0, 1].map(|partition| committed(&monitor, &topic, partition));
    topic.fill(numbered(0..5));
    db.run(&format!(
        "{}; CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s; WAIT",
        stream(&topic, &topic.options())
    ));
    eventually("they were committed", || offsets() == [Some(3), Some(2)]);

    let mut far = TopicPartitionList::new();
    far.add_partition_offset(&topic.name, 0, Offset::Offset(4)).unwrap();
    monitor.commit(&far, CommitMode::Sync).unwrap();
    db.restart(1);
    topic.fill(numbered(0..4));
    db.run("WAIT");
    assert_eq!(db.rows("FROM v"), ["9"]);
    eventually("they went on", || offsets() == [Some(5), Some(4)]);
}

#[test]
fn the_query_that_is_furthest_behind_holds_the_group_until_it_is_dropped() {
    let (topic, mut db) = (Topic::new(1), Database::durable(2));
    let (monitor, other) = (monitor(&topic), topic.sibling("-other", 1));
    let options = format!("brokers = '{}', topic_pattern = '{}(-other)?'", topic.brokers, topic.name);
    topic.fill(numbered(0..2));
    db.run(&format!(
        "{}; CREATE MATERIALIZED VIEW v AS SELECT n FROM s; CREATE MATERIALIZED VIEW w AS SELECT m FROM s;
         WAIT",
        stream(&topic, &options)
    ));
    eventually("both had saved", || committed(&monitor, &topic, 0) == Some(2));
    topic.fill([r#"{"n":1,"m":"bad"}"#]);
    db.fails("WAIT", "is not an INT");
    other.fill(numbered(0..7));
    assert_eq!(db.rows("SELECT status FROM plait.queries ORDER BY name"), ["running", "failed"]);
    eventually("the other went on", || db.rows("SELECT count(*) FROM v") == ["10"]);
    // It takes a checkpoint of every query, and waits for their commits.
    db.restart(1);
    assert_eq!([&topic, &other].map(|own| committed(&monitor, own, 0)), [Some(2), Some(0)]);
    db.run("DROP MATERIALIZED VIEW w");
    eventually("it moved on", || [&topic, &other].map(|own| committed(&monitor, own, 0)) == [Some(3), Some(7)]);
}

#[test]
fn a_stream_with_a_stop_commits_its_end() {
    let (topic, mut db) = (Topic::new(1), Database::durable(1));
    topic.fill(numbered(0..3));
    let options = format!("{}, stop = 'latest'", topic.options());
    db.run(&format!("{}; CREATE MATERIALIZED VIEW v AS FROM s; WAIT", stream(&topic, &options)));
    let monitor = monitor(&topic);
    eventually("it was committed", || committed(&monitor, &topic, 0) == Some(3));
}

#[test]
fn a_clusters_centre_commits_what_all_its_nodes_have_read() {
    let (topic, mut db) = (Topic::new(2), Database::on_cluster(&["", ""]));
    db.nodes().kill_all();
    db.nodes().flags.extend(["--allow-broker".into(), topic.brokers.clone()]);
    db.nodes().start(&["", ""]);
    let (monitor, other) = (monitor(&topic), topic.sibling("-other", 2));
    let pattern = format!("brokers = '{}', topic_pattern = '{}-.*'", topic.brokers, topic.name);
    db.run(&format!(
        "{}; CREATE STREAM p (n INT) WITH ({pattern}, consumer_group = '{}');
         CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s JOIN p USING (n)",
        stream(&topic, &topic.options()),
        topic.name
    ));
    topic.fill(numbered(0..5));
    other.fill(numbered(0..3));
    db.run("WAIT");
    assert_eq!(db.rows("FROM v"), ["3"]);
    let offsets = || [(&topic, 0), (&topic, 1), (&other, 0), (&other, 1)].map(|(own, at)| committed(&monitor, own, at));
    eventually("they were committed", || offsets() == [3, 2, 2, 1].map(Some));
}
