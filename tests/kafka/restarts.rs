//! Topics across restarts. Only a real broker hides what a transaction did not commit.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rdkafka::admin::{AdminOptions, NewPartitions};

use super::cluster::{Topic, block_on, numbered};
use super::link::Link;
use crate::durability::kills::await_a_bad_moment;
use crate::support::{Database, Shell, copy_folder, eventually, names_in};

const TOTALS: &str = "CREATE MATERIALIZED VIEW v AS SELECT count(*), sum(n) FROM s";

fn reading(topic: &Topic, options: &str) -> Database {
    let mut db = Database::durable(2);
    db.run(&format!("CREATE STREAM s (n BIGINT) WITH ({}{options}); {TOTALS}", topic.options()));
    db
}

#[test]
fn latest_means_where_the_topic_ended_at_the_first_start() {
    let topic = Topic::new(3);
    topic.fill(numbered(0..10));
    let mut db = reading(&topic, ", start = 'latest'");
    db.crash();
    for (numbers, expected) in [(10..14, "4|46"), (14..20, "10|145")] {
        topic.fill(numbered(numbers));
        db.start_again(1);
        db.run("WAIT");
        assert_eq!(db.view(), [expected]);
        db.stop();
    }
}

#[test]
fn a_finite_read_keeps_its_end() {
    let topic = Topic::new(2);
    topic.fill(numbered(0..1000));
    let mut db = reading(&topic, ", stop = 'latest', rate = 2000");
    eventually("rows had come", || db.number("SELECT input_rows FROM plait.queries") > 0);
    topic.fill(numbered(0..10));
    db.restart(2);
    db.run("WAIT");
    assert_eq!(db.view(), ["1000|499500"]);
}

#[test]
fn a_broker_that_is_down_at_the_start_is_waited_for_and_holds_up_only_its_own() {
    let (topics, mut db) = ([1, 1].map(Topic::on_mock), Database::durable(2));
    db.run(&format!(
        "SET checkpoint_interval = '10ms'; CREATE STREAM s (n BIGINT) WITH ({0}); {TOTALS}; CREATE STREAM e (n BIGINT);
         CREATE SINK stalled WITH ({1}) AS SELECT * FROM e;
         CREATE SINK free WITH (path = '$DIR/free', format = 'csv') AS SELECT * FROM e",
        topics[0].options(),
        topics[1].options()
    ));
    db.stop();
    topics[0].fill(numbered(1..3));
    topics.iter().for_each(Topic::stop_broker);
    db.start_again(2);
    for n in 1..=2 {
        db.run(&format!("INSERT INTO e VALUES ({n})"));
        eventually("the other sink went on", || db.output("free").len() == n);
    }
    eventually("both said so", || db.number("SELECT count(*) FROM plait.queries WHERE status = 'waiting'") == 2);
    topics.iter().for_each(Topic::start_broker);
    db.run("WAIT");
    assert_eq!((db.view(), topics[1].messages().len()), (vec!["2|3".into()], 2));
}

#[test]
fn a_keyed_sink_remembers_its_keys() {
    let (topic, mut db) = (Topic::new(1), Database::durable(2));
    db.run(&format!("CREATE TABLE t (k INT, n INT); CREATE SINK out WITH ({}, key = 'k') AS SELECT * FROM t; INSERT INTO t VALUES (1, 1), (2, 2)", topic.options()));
    db.restart(1);
    db.run("DELETE FROM t WHERE k = 1; WAIT");
    assert_eq!(topic.messages().last().unwrap(), r#"{"k":1} => NULL"#);
    db.restart(2);
    db.fails(
        "INSERT INTO t VALUES (1, 3); INSERT INTO t VALUES (2, 3); WAIT",
        r#"more than one row with the key {"k":2}"#,
    );
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_partition_that_is_added_or_a_topic_that_is_created_again_meanwhile_is_noticed() {
    let topic = Topic::on_real_broker(1);
    topic.fill(numbered(0..3));
    let mut db = reading(&topic, "");
    db.run("WAIT");
    db.stop();
    block_on(topic.admin().create_partitions([&NewPartitions::new(&topic.name, 2)], &AdminOptions::new())).unwrap();
    let producer: rdkafka::producer::BaseProducer = topic.config().create().unwrap();
    producer.send(topic.record(1).payload(br#"{"n":7}"#)).unwrap();
    super::cluster::flush(&producer);
    db.start_again(2);
    eventually("it was read", || db.view() == ["4|10"]);
    db.stop();
    topic.delete();
    topic.create();
    db.start_again(2);
    db.fails("WAIT", "was deleted and created again");
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_piece_that_was_committed_just_before_a_crash_is_not_sent_again() {
    let (topic, mut db) = (Topic::on_real_broker(2), Database::durable(2));
    let link = Link::to(&topic);
    db.run(&format!(
        "SET checkpoint_interval = '1h'; CREATE STREAM e (n BIGINT); CREATE SINK out WITH ({}) AS SELECT * FROM e",
        link.options
    ));
    link.set_cut(true);
    db.run("INSERT INTO e VALUES (1), (2)");
    db.stop();
    assert_eq!(names_in(&db.path("data/outbox")).len(), 1);
    copy_folder(&db.path("data"), &db.path("unpublished"));
    link.set_cut(false);
    for _ in 0..2 {
        db.start_again(2);
        db.run("WAIT");
        db.stop();
        assert_eq!(topic.messages().len(), 2);
        std::fs::remove_dir_all(db.path("data")).unwrap();
        copy_folder(&db.path("unpublished"), &db.path("data"));
    }
}

#[test]
#[ignore = "needs scripts/kafka"]
fn topic_to_topic_is_exactly_once_through_kills() {
    let kills: i64 = std::env::var("PLAIT_TEST_KILLS").map_or(8, |text| text.parse().unwrap());
    let ([source, joined, counts], folder) = ([3, 2, 1].map(Topic::on_real_broker), tempfile::tempdir().unwrap());
    let (dice, rows) = (&mut SmallRng::seed_from_u64(1), 1000 * kills);
    source.fill(numbered(0..rows));
    let script = format!(
        "SET checkpoint_interval = '20ms'; CREATE STREAM IF NOT EXISTS s (n BIGINT) WITH ({}, rate = 1500);
         CREATE SINK IF NOT EXISTS joined WITH ({}) AS SELECT a.n FROM s a JOIN s b ON b.n = a.n / 2;
         CREATE SINK IF NOT EXISTS counts WITH ({}, key = 'k') AS SELECT n % 5 AS k, count(*) AS n FROM s GROUP BY 1",
        source.options(),
        joined.options(),
        counts.options()
    );
    for _ in 0..kills {
        let mut shell = Shell::start(folder.path(), dice.random_range(1..=3));
        shell.ask(&script);
        await_a_bad_moment(folder.path(), dice, Duration::from_millis(1200));
        shell.kill();
    }
    let mut shell = Shell::start(folder.path(), 2);
    shell.ask("WAIT");
    assert_eq!(shell.signal("TERM").0, Some(0));
    let (mut found, mut expected) =
        (joined.messages(), numbered(0..rows).map(|value| format!("NULL => {value}")).collect::<Vec<_>>());
    [&mut found, &mut expected].into_iter().for_each(|messages| messages.sort());
    assert!(found == expected, "{} messages for {rows} rows", found.len());
    let mut latest = BTreeMap::new();
    for message in counts.messages() {
        let value: serde_json::Value = serde_json::from_str(message.split_once(" => ").unwrap().1).unwrap();
        let count = value["n"].as_i64();
        assert!(
            latest.insert(value["k"].as_i64(), count) < Some(count),
            "a count was repeated or went back: {message}"
        );
    }
    assert_eq!(latest.into_values().collect::<Vec<_>>(), [Some(rows / 5); 5]);
}

#[test]
fn a_topics_partitions_are_divided_among_nodes_and_dealt_out_again() {
    let (topic, mut db) = (Topic::new(4), Database::with_workers(1));
    let mut cluster = crate::support::Cluster::new(&db.path(""));
    cluster.flags = vec!["--allow-broker".into(), topic.brokers.clone()];
    db.cluster.insert(cluster).start(&["", "", ""]);
    db.run(&format!("CREATE STREAM s (n BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ({})", topic.options()));
    db.run("CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM TUMBLE(s, ts, INTERVAL '10' SECOND) GROUP BY window_id");
    for (round, nodes) in (0..).zip([2, 5, 1, 3]) {
        topic.fill((100 * round..100 * round + 100).map(|n| format!(r#"{{"n":{n},"ts":"{}"}}"#, crate::time::time(n))));
        db.run("WAIT");
        assert_eq!(db.rows("SELECT count(*), min(n), max(n) FROM v"), [format!("{}|10|10", 10 * round + 9)]);
        assert!(round > 0 || db.sorted("SELECT input_rows FROM plait.cluster") == ["25", "25", "50"]);
        db.nodes().stop();
        db.nodes().start(&vec![""; nodes]);
    }
    db.run(&format!("CREATE STREAM finite (n BIGINT) WITH ({}, stop = 'latest')", topic.options()));
    assert_eq!(db.rows("SELECT count(*), sum(n) FROM finite"), ["400|79800"]);
}
