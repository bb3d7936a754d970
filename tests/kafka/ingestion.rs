//! The queries on one stream share one reading of its topic.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::cluster::{Topic, numbered};
use super::link::Link;
use crate::support::{Database, eventually};
use crate::time::time;

const ROW_BYTES: usize = 1000;
/// A client has a connection to the address that it was given, one to the broker, and one to a group's coordinator.
const CONNECTIONS_OF_ONE_READING: usize = 5;

fn padded(range: Range<i64>) -> impl Iterator<Item = String> {
    numbered(range).map(|row| format!("{row:ROW_BYTES$}"))
}

fn totals(rows: i64) -> [String; 1] {
    [format!("{rows}|{}", rows * (rows - 1) / 2)]
}

fn create_views(db: &mut Database, numbers: Range<usize>) {
    for view in numbers {
        db.run(&format!("CREATE MATERIALIZED VIEW v{view} AS SELECT count(*) AS rows, sum(n) AS total FROM s"));
    }
}

fn assert_totals(db: &mut Database, views: Range<usize>, rows: i64) {
    db.run("WAIT");
    for view in views {
        assert_eq!(db.rows(&format!("FROM v{view}")), totals(rows), "v{view}");
    }
}

fn assert_served_once(link: &Link, rows: usize) {
    let readings = link.take_served_bytes() as f64 / (rows * ROW_BYTES) as f64;
    assert!((1.0..1.5).contains(&readings), "the rows were served {readings} times");
}

fn await_one_reading(link: &Link) {
    eventually("one consumer was left", || link.connections() <= CONNECTIONS_OF_ONE_READING);
}

#[test]
fn thirty_views_have_each_message_served_once_also_after_a_restart() {
    let (topic, mut db) = (Topic::new(3), Database::durable(2));
    let link = Link::to(&topic);
    topic.fill(padded(0..300));
    db.run(&format!("CREATE STREAM s (n BIGINT) WITH ({})", link.options));
    create_views(&mut db, 0..30);
    assert_totals(&mut db, 0..30, 300);
    await_one_reading(&link);

    link.take_served_bytes();
    topic.fill(padded(300..2300));
    assert_totals(&mut db, 0..30, 2300);
    assert_served_once(&link, 2000);

    db.stop();
    eventually("the connections were closed", || link.connections() == 0);
    topic.fill(padded(2300..4300));
    link.take_served_bytes();
    db.start_again(2);
    assert_totals(&mut db, 0..30, 4300);
    assert_served_once(&link, 2000);
}

#[test]
fn a_view_that_starts_earlier_reads_the_past_and_then_follows_the_others() {
    let (topic, mut db) = (Topic::new(3), Database::durable(2));
    let link = Link::to(&topic);
    db.run(&format!("CREATE STREAM s (n BIGINT) WITH ({})", link.options));
    create_views(&mut db, 0..1);
    topic.fill(padded(0..1000));
    db.run("WAIT");
    db.restart(2);
    let mut sent = 1000;
    for view in 1..8 {
        create_views(&mut db, view..view + 1);
        topic.fill(padded(sent..sent + 50));
        sent += 50;
    }
    assert_totals(&mut db, 0..8, sent);
    await_one_reading(&link);
    link.take_served_bytes();
    topic.fill(padded(sent..sent + 1000));
    assert_totals(&mut db, 0..8, sent + 1000);
    assert_served_once(&link, 1000);
}

#[test]
fn a_query_that_nobody_reads_holds_up_no_view_and_loses_nothing() {
    const ROWS: i64 = 24_000;
    let (topic, mut db) = (Topic::new(8), Database::with_memory_limit(64));
    db.run(&format!("CREATE STREAM s (n BIGINT) WITH ({})", topic.options()));
    create_views(&mut db, 0..1);
    let mut client = db.engine.session();
    let mut stalled = client.query("SELECT n, repeat('x', 2000 + (n % 2)::INT) FROM s").unwrap();
    topic.fill(padded(0..ROWS));
    eventually("the view had all rows", || db.rows("FROM v0") == totals(ROWS));
    let mut numbers = Vec::new();
    while numbers.len() < ROWS as usize {
        let batch = stalled.next().unwrap().unwrap().project(&[0]).unwrap();
        numbers.extend(crate::support::lines_of(&batch).iter().map(|line| line.parse::<i64>().unwrap()));
    }
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..ROWS));
}

#[test]
fn a_bad_value_is_skipped_only_by_the_readers_of_its_column() {
    let (topic, mut db) = (Topic::new(1), Database::new());
    db.run(&format!(
        "CREATE STREAM s (a INT, b INT, c VARCHAR) WITH ({}, on_error = 'skip');
         CREATE MATERIALIZED VIEW a AS SELECT a FROM s; CREATE MATERIALIZED VIEW b AS SELECT b FROM s;
         CREATE MATERIALIZED VIEW c AS SELECT c, a FROM s; WAIT",
        topic.options()
    ));
    topic.fill([r#"{"a":1,"b":"x","c":"p"}"#, r#"{"a":"y","b":2,"c":"q"}"#, "no JSON"]);
    db.run("WAIT");
    // Half a surrogate pair costs the record its row, before any value has a type.
    topic.fill([r#"{"a":3,"b":3,"c":"\ud800"}"#, r#"{"a":4,"b":4,"c":"r"}"#]);
    db.run("WAIT");
    assert_eq!(db.sorted("FROM a"), ["1", "3", "4"]);
    assert_eq!(db.sorted("FROM b"), ["2", "3", "4"]);
    assert_eq!(db.sorted("FROM c"), ["p|1", "r|4"]);
    assert_eq!(db.rows("SELECT skipped FROM plait.queries ORDER BY name"), ["2", "2", "3"]);
}

#[test]
fn each_view_has_its_own_late_rows() {
    let (topic, mut db) = (Topic::new(1), Database::new());
    let count = |seconds| format!("SELECT count(*) FROM TUMBLE(s, ts, INTERVAL '{seconds}' SECOND) GROUP BY window_id");
    db.run(&format!(
        "CREATE STREAM s (n INT, ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH ({});
         CREATE MATERIALIZED VIEW a AS {}; CREATE MATERIALIZED VIEW b AS {};
         CREATE MATERIALIZED VIEW c AS SELECT sum(n) FROM s",
        topic.options(),
        count(10),
        count(60)
    ));
    topic.fill([1, 25, 3, 70].map(|seconds| format!(r#"{{"n":1,"ts":"{}"}}"#, time(seconds))));
    db.run("WAIT");
    assert_eq!(db.rows("FROM a"), ["1", "1"]);
    assert_eq!(db.rows("FROM b"), ["3"]);
    assert_eq!(db.rows("FROM c"), ["4"]);
    assert_eq!(db.rows("SELECT late FROM plait.queries ORDER BY name"), ["1", "0", "0"]);
}

#[test]
fn views_that_come_and_go_through_crashes_count_each_message_once() {
    let (topic, mut db) = (Topic::new(3), Database::durable(2));
    let mut dice = SmallRng::seed_from_u64(16);
    db.run(&format!("SET checkpoint_interval = '20ms'; CREATE STREAM s (n BIGINT) WITH ({})", topic.options()));
    let mut views = 0..0;
    let mut sent = 0;
    for _ in 0..40 {
        let more = dice.random_range(1..200);
        topic.fill(numbered(sent..sent + more));
        sent += more;
        match dice.random_range(0..8) {
            0..3 => {
                create_views(&mut db, views.end..views.end + 1);
                views.end += 1;
            }
            3 if views.len() > 1 => db.run(&format!("DROP MATERIALIZED VIEW v{}", views.next().unwrap())),
            4 => {
                db.crash();
                db.start_again(dice.random_range(1..4));
            }
            5 => assert_totals(&mut db, views.clone(), sent),
            _ => {}
        }
    }
    assert_totals(&mut db, views, sent);
}

/// Views of very different speeds, so that they are seldom at the same offsets by themselves.
const UNEVEN_VIEWS: &str = "
    CREATE MATERIALIZED VIEW quick AS SELECT count(*) AS rows, coalesce(sum(n), 0) AS total FROM s;
    CREATE MATERIALIZED VIEW copied AS SELECT n FROM s WHERE length(md5(repeat(n::VARCHAR, 500))) > 0;
    CREATE MATERIALIZED VIEW slow AS SELECT count(*) AS rows, coalesce(sum(n), 0) AS total FROM copied";

#[test]
fn views_of_one_topic_are_read_at_the_same_offsets_and_never_at_earlier_ones() {
    const ROWS: i64 = 20_000;
    let (topic, mut db) = (Topic::new(3), Database::with_workers(2));
    topic.fill(numbered(0..1000));
    db.run(&format!("CREATE STREAM s (n BIGINT) WITH ({}); {UNEVEN_VIEWS}", topic.options()));
    let (mut sent, mut seen) = (1000, 0);
    while seen < ROWS {
        let more = 500.min(ROWS - sent);
        topic.fill(numbered(sent..sent + more));
        sent += more;
        for view in ["quick", "slow", "quick", "slow"] {
            let rows = db.number(&format!("SELECT rows FROM {view}"));
            assert!(rows >= seen, "{view} has {rows} rows, after {seen} were seen");
            seen = rows;
        }
        assert_eq!(db.rows("SELECT q.rows - s.rows, q.total - s.total FROM quick q, slow s"), ["0|0"]);
    }
    assert_eq!(db.rows("FROM slow"), totals(ROWS));
}

#[test]
fn views_that_resume_at_different_offsets_are_read_at_the_same() {
    let (topic, mut db) = (Topic::new(4), Database::durable(2));
    db.run(&format!("SET checkpoint_interval = '1h'; CREATE STREAM s (n BIGINT) WITH ({})", topic.options()));
    for view in 0..3 {
        topic.fill(padded(view as i64 * 2000..(view as i64 + 1) * 2000));
        db.run("WAIT");
        create_views(&mut db, view..view + 1);
    }
    for _ in 0..3 {
        db.crash();
        db.start_again(2);
        for _ in 0..5 {
            let differences = "SELECT a.total - b.total, b.total - c.total FROM v0 a, v1 b, v2 c";
            assert!(matches!(&db.rows(differences)[0][..], "0|0" | "NULL|NULL"));
        }
    }
    assert_totals(&mut db, 0..3, 6000);
}
