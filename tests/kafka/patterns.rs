//! `topic_pattern`.

use super::cluster::{Topic, numbered};
use crate::support::{Database, eventually};

/// The options of a stream of a topic's siblings that start with `-in`.
fn matching(base: &Topic) -> String {
    format!("brokers = '{}', topic_pattern = '{}-in.'", base.brokers, base.name)
}

const COUNTS: &str = "SELECT right(_topic, 1) AS topic, _partition, count(*), sum(n) FROM s GROUP BY 1, 2";

#[test]
fn topics_that_match_as_a_whole_are_read_and_later_ones_from_their_start() {
    let (base, mut db) = (Topic::new(1), Database::new());
    let (b, other) = (base.sibling("-inb", 2), base.sibling("-inb2", 1));
    b.fill(numbered(0..4));
    other.fill(numbered(0..4));
    db.run(&format!("CREATE STREAM s WITH ({}, metadata = true)", matching(&base)));
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {COUNTS}; WAIT"));
    assert_eq!(db.sorted("FROM v"), ["b|0|2|2", "b|1|2|4"]);
    let a = base.sibling("-ina", 1);
    a.fill(numbered(10..13));
    b.fill(numbered(100..101));
    db.run(&format!("WAIT; CREATE MATERIALIZED VIEW later AS {COUNTS}; CREATE TABLE t WITH ({})", matching(&base)));
    assert_eq!(db.sorted("FROM v"), ["a|0|3|33", "b|0|3|102", "b|1|2|4"]);
    assert_eq!(db.sorted("FROM later"), db.sorted("FROM v"));
    assert_eq!(db.rows("SELECT count(*), sum(n) FROM t"), ["8|139"]);
}

#[test]
fn each_topic_resumes_at_its_own_offsets_in_whatever_order_they_are_found() {
    let (base, mut db) = (Topic::new(1), Database::durable(2));
    db.run(&format!(
        "CREATE STREAM s (n INT, _topic VARCHAR, _partition INT) WITH ({}, start = 'latest');
         CREATE MATERIALIZED VIEW v AS {COUNTS}; CREATE MATERIALIZED VIEW w AS SELECT count(*) FROM s",
        matching(&base)
    ));
    let mut topics = Vec::new();
    for (round, suffix) in (1..).zip(["-inc", "-inb", "-ina"]) {
        topics.push(base.sibling(suffix, 2));
        topics.iter().for_each(|topic| topic.fill(numbered(0..2 * round)));
        // The second appears in full view, and the others while plait is stopped or starting.
        if round == 2 {
            db.run("WAIT");
        }
        db.restart(round as usize);
        db.run("WAIT");
    }
    assert_eq!(db.sorted("FROM v"), ["a|0|3|6", "a|1|3|9", "b|0|5|8", "b|1|5|13", "c|0|6|8", "c|1|6|14"]);
    assert_eq!(db.rows("FROM w"), ["28"]);
}

#[test]
fn the_slowest_topic_holds_the_watermark_also_after_a_restart() {
    let (base, mut db) = (Topic::new(1), Database::durable(2));
    let at = |second: u32| format!(r#"{{"ts":"2024-01-01 00:00:{second:02}"}}"#);
    let b = base.sibling("-inb", 1);
    b.fill([at(1)]);
    db.run(&format!(
        "CREATE STREAM s (ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH ({});
         CREATE MATERIALIZED VIEW v AS SELECT extract(second FROM window_end)::INT, count(*)
         FROM TUMBLE(s, ts, INTERVAL '10' SECOND) GROUP BY window_start, window_end; WAIT",
        matching(&base)
    ));
    let a = base.sibling("-ina", 1);
    a.fill([at(2), at(35)]);
    db.run("WAIT");
    db.restart(1);
    b.fill([at(3), at(12)]);
    db.run("WAIT");
    assert_eq!(db.rows("FROM v"), ["10|3"]);
    assert_eq!(db.rows("SELECT late FROM plait.queries"), ["0"]);
}

#[test]
fn a_bad_record_names_its_topic_and_a_truncate_is_one() {
    let (base, mut db) = (Topic::new(1), Database::new());
    let (a, b) = (base.sibling("-ina", 1), base.sibling("-inb", 1));
    a.fill([r#"{"op":"c","after":{"n":1}}"#]);
    b.fill([r#"{"op":"c","after":{"n":2}}"#, r#"{"op":"t"}"#]);
    db.run(&format!("CREATE TABLE t (n INT PRIMARY KEY) WITH ({}, format = 'debezium-json')", matching(&base)));
    db.fails("FROM t", &format!("topic {}, partition 0, offset 1: the table was truncated", b.name));
}

#[test]
fn bad_patterns_are_refused() {
    let mut db = Database::new();
    let create = |options: &str| format!("CREATE STREAM s (n INT) WITH (brokers = '127.0.0.1:1', {options})");
    db.fails(&create("topic_pattern = 'a)|(b'"), "a regular expression");
    db.fails(&create("topic_pattern = 'a', topic = 'a'"), "not both");
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_topic_that_was_read_to_its_end_can_be_deleted_and_come_back() {
    let (base, mut db) = (Topic::on_real_broker(1), Database::durable(2));
    let (a, b) = (base.sibling("-ina", 1), base.sibling("-inb", 1));
    a.fill(numbered(0..3));
    db.run(&format!("CREATE STREAM s WITH ({}, metadata = true)", matching(&base)));
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {COUNTS}; WAIT"));
    a.delete();
    b.fill(numbered(0..2));
    eventually("it was missed", || db.rows("SELECT status FROM plait.queries") == ["waiting"]);
    db.run(&format!("WAIT; CREATE MATERIALIZED VIEW later AS {COUNTS}"));
    let a = base.sibling("-ina", 1);
    a.fill(numbered(10..11));
    db.run("WAIT");
    db.restart(1);
    a.fill(numbered(100..101));
    db.run("WAIT");
    assert_eq!(db.sorted("FROM v"), ["a|0|5|113", "b|0|2|1"]);
    assert_eq!(db.sorted("FROM later"), ["a|0|2|110", "b|0|2|1"]);

    a.delete();
    base.sibling("-ina", 1).fill(numbered(0..9));
    db.fails("WAIT", "created again");
}
