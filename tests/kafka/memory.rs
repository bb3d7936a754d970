//! What readers and sinks buffer counts against the memory limit, and fits it.

use super::cluster::{Topic, numbered};
use crate::support::{Database, eventually};

const LIMIT_MEGABYTES: u64 = 64;

/// Waits until the one query counts at least so much, and checks that it stays well within the limit.
fn await_bytes(db: &mut Database, least: i64) {
    eventually("its buffers were counted", || {
        let bytes = db.number("SELECT memory_bytes FROM plait.queries");
        assert!(bytes < LIMIT_MEGABYTES as i64 * 1_000_000 / 2, "{bytes}");
        bytes >= least
    });
}

#[test]
fn what_a_reader_has_fetched_ahead_is_counted() {
    let (topic, mut db) = (Topic::new(4), Database::with_memory_limit(LIMIT_MEGABYTES));
    topic.fill(numbered(0..100_000).map(|row| format!("{row:100}")));
    db.run(&format!(
        "CREATE STREAM s (n BIGINT) WITH ({}, rate = 1); CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s",
        topic.options()
    ));
    await_bytes(&mut db, 300_000);
}

#[test]
fn what_a_broker_has_not_confirmed_is_counted_and_bounded() {
    let (topic, mut db) = (Topic::on_mock(4), Database::with_memory_limit(LIMIT_MEGABYTES));
    db.run(&format!(
        "CREATE STREAM e (n BIGINT); CREATE SINK out WITH ({}) AS SELECT n, repeat('x', 1000) AS pad FROM e;
         INSERT INTO e VALUES (-1); WAIT",
        topic.options()
    ));
    topic.stop_broker();
    db.write("n.csv", format!("n\n{}", (0..5000).map(|n| format!("{n}\n")).collect::<String>()));
    db.run("INSERT INTO e FROM '$DIR/n.csv'");
    eventually("it waited", || db.rows("SELECT status FROM plait.queries") == ["waiting"]);
    await_bytes(&mut db, 2_000_000);
    topic.start_broker();
    db.run("WAIT");
    assert!(db.number("SELECT memory_bytes FROM plait.queries") < 100_000);
    assert_eq!(topic.messages().len(), 5001);
}
