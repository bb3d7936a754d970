//! A watermark for each partition.

use super::cluster::Topic;
use crate::support::{Database, eventually};
use crate::time::time;

const COLUMNS: &str = "(n BIGINT, ts TIMESTAMP, WATERMARK FOR ts AS ts)";
const COUNTS: &str = "SELECT count(*) FROM TUMBLE(s, ts, INTERVAL '10' SECOND) GROUP BY window_id";

fn send(topic: &Topic, partition: i32, times: impl IntoIterator<Item = i64>) {
    for seconds in times {
        topic.send(partition, None, Some(format!(r#"{{"n":{seconds},"ts":"{}"}}"#, time(seconds)).as_bytes()));
    }
    topic.flush();
}

#[test]
fn the_slowest_partition_holds_the_watermark_however_many_workers_read() {
    let (topic, mut db) = (Topic::new(2), Database::with_workers(4));
    send(&topic, 0, [100, 101, 50]);
    db.run(&format!(
        "CREATE STREAM s {COLUMNS} WITH ({}); CREATE MATERIALIZED VIEW v AS {COUNTS}; WAIT",
        topic.options()
    ));
    assert!(db.explain("v").contains("no watermark yet, held by partition 1"), "{}", db.explain("v"));
    send(&topic, 1, [0, 1, 10]);
    db.run("WAIT");
    assert_eq!((db.view(), db.watermark()), (vec!["2".into()], time(10)));
    assert_eq!(db.rows("SELECT position FROM plait.errors"), ["partition 0, offset 2"]);
}

#[test]
fn a_computed_time_has_a_watermark_in_each_partition_and_its_null_is_a_bad_record() {
    let (topic, mut db) = (Topic::new(2), Database::with_workers(2));
    let columns = "(doc JSONB, ts AS (doc ->> 'at')::TIMESTAMP, WATERMARK FOR ts AS ts)";
    let send = |partition, seconds: &[i64]| {
        let messages = seconds.iter().map(|&seconds| format!(r#"{{"doc":{{"at":"{}"}}}}"#, time(seconds)));
        messages.for_each(|message| topic.send(partition, None, Some(message.as_bytes())));
        topic.flush();
    };
    send(0, &[2, 100]);
    topic.send(1, None, Some(br#"{"doc":{}}"#));
    send(1, &[0, 1, 10]);
    db.run(&format!("CREATE STREAM s {columns} WITH ({}, on_error = 'skip')", topic.options()));
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {COUNTS}; WAIT"));
    assert_eq!((db.view(), db.watermark()), (vec!["3".into()], time(10)));
    assert_eq!(db.rows("SELECT position FROM plait.errors"), ["partition 1, offset 0"]);
}

#[test]
fn an_empty_partition_lets_go_once_it_is_idle() {
    let (topic, mut db) = (Topic::new(3), Database::new());
    send(&topic, 0, [0, 1, 15]);
    db.run(&format!("CREATE STREAM s {COLUMNS} WITH ({}, idle_timeout = '100ms')", topic.options()));
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {COUNTS}"));
    eventually("the first window closed", || db.view() == ["2"]);
    send(&topic, 1, [5]);
    db.run("WAIT");
    assert_eq!(
        (db.view(), db.watermark(), db.number("SELECT late FROM plait.queries")),
        (vec!["2".into()], time(15), 1)
    );
}

#[test]
fn a_finite_read_closes_every_window_with_no_row_late() {
    let (topic, mut db) = (Topic::new(3), Database::new());
    send(&topic, 0, 0..30_000);
    send(&topic, 2, (0..30).map(|row| row * 1000));
    db.run(&format!("CREATE STREAM s {COLUMNS} WITH ({}, stop = 'latest')", topic.options()));
    assert_eq!(db.rows(&format!("SELECT count(*), sum(n) FROM ({COUNTS}) counts(n)")), ["3000|30030"]);
}

#[test]
#[ignore = "needs a real broker, since the mock keeps only 5 MiB of a partition"]
fn a_partition_that_runs_ahead_is_paused_and_loses_nothing() {
    let (topic, mut db) = (Topic::on_real_broker(2), Database::new());
    for start in (0..400_000).step_by(50_000) {
        send(&topic, 0, start..start + 50_000);
        send(&topic, 1, 1_000_000 + start..1_050_000 + start);
    }
    db.run(&format!("CREATE STREAM s {COLUMNS} WITH ({}, stop = 'latest')", topic.options()));
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {}", COUNTS.replace("count(*)", "count(*) AS n")));
    let mut most = 0;
    eventually("the topic was read", || {
        most = most.max(db.figure("state_rows", "Aggregate"));
        db.rows("SELECT status FROM plait.queries") == ["finished"]
    });
    assert_eq!(db.rows("SELECT count(*), min(n), max(n) FROM v"), ["80000|10|10"]);
    assert!(most < 25_000, "{most} windows were open");
}

#[test]
fn queries_come_to_share_a_join_of_a_topic_that_never_rests() {
    let (topic, mut db) = (Topic::new(3), Database::new());
    db.run(&format!("CREATE STREAM s {COLUMNS} WITH ({})", topic.options()));
    let join = |seconds| {
        format!(
            "SELECT count(*) FROM s p JOIN s q ON p.n = q.n AND q.ts BETWEEN p.ts AND p.ts + INTERVAL '{seconds}' SECOND"
        )
    };
    let mut sent = 0;
    for (name, seconds) in [("near", 1), ("far", 9)] {
        db.run(&format!("CREATE MATERIALIZED VIEW {name} AS {}", join(seconds)));
    }
    eventually("they shared", || {
        (0..3).for_each(|partition| send(&topic, partition, [3 * sent + i64::from(partition)]));
        sent += 1;
        db.rows("SELECT queries FROM plait.operators WHERE operator = 'MultiJoin'") == ["2"]
    });
    send(&topic, 1, [3 * sent]);
    db.run("WAIT");
    assert_eq!((db.number("FROM near"), db.number("FROM far")), (3 * sent + 1, 3 * sent + 1));
}
