//! A sink's topic: whether it is there, whether it is still the same, and what it takes.

use super::cluster::Topic;
use crate::support::{Database, eventually};

const GUARANTEES: [&str; 2] = ["exactly_once", "at_least_once"];

fn sink(topic: &Topic, guarantee: &str, options: &str) -> String {
    format!("CREATE SINK out WITH ({}, guarantee = '{guarantee}'{options}) AS FROM e", topic.options())
}

fn writing(topic: &Topic, guarantee: &str, options: &str) -> Database {
    let mut db = Database::durable(2);
    db.run(&format!("CREATE STREAM e (n BIGINT, text VARCHAR); {}", sink(topic, guarantee, options)));
    db
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_misspelt_topic_is_refused_and_is_created_only_on_request() {
    let (topic, mut db) = (Topic::on_real_broker(1), Database::new());
    let options = format!("brokers = '{}', topic = '{}x'", topic.brokers, topic.name);
    let hint = format!("did you mean `{}`?", topic.name);
    db.fails(&format!("CREATE SINK out WITH ({options}) AS SELECT 1 AS n"), &hint);
    let creating = format!("{options}, 'kafka.allow.auto.create.topics' = true");
    for _ in 0..2 {
        db.fails(&format!("CREATE TABLE t (n INT) WITH ({creating})"), &hint);
    }
    db.run(&format!("CREATE SINK out WITH ({creating}) AS SELECT 1 AS n; WAIT; CREATE TABLE t WITH ({options})"));
    assert_eq!(db.rows("SELECT * FROM t"), ["1"]);
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_topic_that_is_created_again_fails_its_sink_whether_or_not_that_is_running() {
    for (guarantee, is_stopped) in GUARANTEES.into_iter().flat_map(|guarantee| [(guarantee, false), (guarantee, true)])
    {
        let topic = Topic::on_real_broker(1);
        let mut db = writing(&topic, guarantee, "");
        db.run("INSERT INTO e (n) VALUES (1), (2); WAIT");
        if is_stopped {
            db.stop();
        }
        topic.delete();
        topic.create();
        if is_stopped {
            db.start_again(2);
        }
        db.fails("INSERT INTO e (n) VALUES (3); WAIT", "was deleted and created again");
        assert!(guarantee == "at_least_once" || topic.messages().is_empty());
    }
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_topic_that_is_deleted_fails_an_idle_sink_and_is_not_created() {
    let (topic, mut db) = (Topic::on_real_broker(1), Database::new());
    db.run(&format!(
        "CREATE STREAM e (n BIGINT); {}; INSERT INTO e VALUES (1); WAIT",
        sink(&topic, "at_least_once", "")
    ));
    topic.delete();
    eventually("it failed", || db.rows("SELECT status FROM plait.queries") == ["failed"]);
    db.fails("WAIT", "was deleted, so what this sink had written");
    db.fails(&format!("CREATE TABLE t (n INT) WITH ({})", topic.options()), "there is no topic");
}

#[test]
#[ignore = "needs scripts/kafka"]
fn batches_fit_the_topic_also_when_its_limit_changes() {
    for guarantee in GUARANTEES {
        let topic = Topic::with_settings(1, &[("max.message.bytes", "131072")]);
        let mut db = writing(&topic, guarantee, ", 'kafka.linger.ms' = 100");
        let insert = |from: i64| {
            format!("INSERT INTO e SELECT n, 'some twenty bytes' FROM '$DIR/n.csv' WHERE n / 20000 = {from}; WAIT")
        };
        db.write("n.csv", format!("n\n{}", (0..40_000).map(|n| format!("{n}\n")).collect::<String>()));
        db.run(&insert(0));
        topic.configure(&[("max.message.bytes", "20000")]);
        db.run(&format!("INSERT INTO e (n) VALUES (-1); WAIT; {}", insert(1)));
        let mut numbers = topic.numbers();
        numbers.sort();
        assert!(numbers.into_iter().eq(-1..40_000), "{guarantee}");
        let error = db.error("INSERT INTO e VALUES (0, repeat('x', 30000)); WAIT");
        assert!(error.contains("30017 bytes is too large") && error.contains("takes at most 20000"), "{error}");
        assert!(error.contains("max.message.bytes") && !error.contains("transactional"), "{error}");
    }
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_message_may_be_as_large_as_the_topic_allows() {
    let topic = Topic::with_settings(1, &[("max.message.bytes", "3000000")]);
    let insert = "INSERT INTO e VALUES (7, repeat('x', 2000000)); WAIT";
    writing(&topic, "exactly_once", "").run(insert);
    assert_eq!(topic.numbers(), [7]);
    writing(&topic, "at_least_once", ", 'kafka.message.max.bytes' = 500000").fails(insert, "'kafka.message.max.bytes'");
}

#[test]
#[ignore = "needs scripts/kafka"]
fn other_refusals_name_their_own_causes() {
    let topic = Topic::on_real_broker(1);
    let mut db = writing(&topic, "exactly_once", ", 'kafka.transaction.timeout.ms' = 3600000");
    let error = db.error("INSERT INTO e (n) VALUES (1); WAIT");
    assert!(error.contains("transaction.max.timeout.ms") && !error.contains("transactional ids"), "{error}");

    let mut db = writing(&topic, "exactly_once", "");
    topic.configure(&[("cleanup.policy", "compact")]);
    db.fails("INSERT INTO e (n) VALUES (1); WAIT", "is compacted, so it takes only messages with keys");
    db.fails(&sink(&topic, "at_least_once", "").replace("SINK out", "SINK other"), "add key = ");
}
