//! What goes by the order of event time gives each row once, and the same rows as over a table that can change.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::time;
use crate::support::Database;

const DELAY: i64 = 4;
/// The rows that close everything have this key.
const LAST: i64 = 99;

/// `{s}` and `{t}` are two inputs. Each query gives `k`.
const QUERIES: [&str; 14] = [
    "SELECT k, id, sum(id) OVER (PARTITION BY k ORDER BY ts) FROM {s}",
    "SELECT k, id, lag(id, 2) OVER w, rank() OVER w FROM {s} WINDOW w AS (PARTITION BY k ORDER BY ts, id)",
    "SELECT k, id, lead(id) OVER (PARTITION BY k ORDER BY ts, id) FROM {s}",
    "SELECT k, id, max(id) OVER (PARTITION BY k ORDER BY ts, id ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING) FROM {s}",
    "SELECT k, id, count(*) OVER (PARTITION BY k ORDER BY ts RANGE BETWEEN INTERVAL '5' SECOND PRECEDING AND INTERVAL '2' SECOND FOLLOWING) FROM {s}",
    "SELECT k, id, array_agg(id) OVER (PARTITION BY k ORDER BY ts, id ROWS 2 PRECEDING) FROM {s}",
    "SELECT k, id FROM {s} QUALIFY row_number() OVER (PARTITION BY k, id % 3 ORDER BY ts, id) = 1",
    "SELECT k, id, row_number() OVER (PARTITION BY k ORDER BY ts, id) FROM {s}",
    "SELECT k, window_start, window_end, count(*), first(id ORDER BY ts, id) FROM SESSION({s}, ts, INTERVAL '3' SECOND, k) GROUP BY k, window_start, window_end",
    "SELECT k, session_end(ts, INTERVAL '2' SECOND), string_agg(id::TEXT, ' ' ORDER BY id) FROM {s} GROUP BY k, SESSION(ts, INTERVAL '2' SECOND)",
    "SELECT k, window_start, window_end, sum(id) FROM CUMULATE({s}, ts, INTERVAL '3' SECOND, INTERVAL '12' SECOND) GROUP BY k, window_start, window_end",
    "SELECT k, hop_start(ts, INTERVAL '3' SECOND, INTERVAL '6' SECOND), median(id) FROM {s} GROUP BY HOP(ts, INTERVAL '3' SECOND, INTERVAL '6' SECOND), k",
    "SELECT s.k, s.id, t.ts FROM {s} s ASOF LEFT JOIN {t} t ON t.k = s.k AND t.ts <= s.ts",
    "SELECT s.k, s.id, t.id AS other, count(*) OVER (PARTITION BY s.k ORDER BY s.ts) FROM {s} s JOIN {t} t ON t.k = s.k AND t.ts BETWEEN s.ts - INTERVAL '3' SECOND AND s.ts",
];

fn check(seed: u64, mut db: Database) {
    let mut dice = SmallRng::seed_from_u64(seed);
    let query = QUERIES[seed as usize % QUERIES.len()];
    let over = |suffix: &str| query.replace("{s}", &format!("s{suffix}")).replace("{t}", &format!("t{suffix}"));
    db.timed_streams("s t", DELAY, "");
    for name in ["s", "t"] {
        db.run(&format!("CREATE TABLE {name}_kept (id BIGINT, k BIGINT, ts TIMESTAMP); CREATE MATERIALIZED VIEW {name}_view AS SELECT * FROM {name}"));
    }
    let sql = over(if dice.random() { "" } else { "_view" });
    db.run(&format!("SET batch_rows = {}; CREATE MATERIALIZED VIEW v AS {sql}", dice.random_range(1..20)));
    assert!(!db.view_retracts(), "seed {seed}: {sql}");
    let (mut now, mut id) = (0, 0);
    for _ in 0..25 {
        let name = if dice.random_bool(0.6) { "s" } else { "t" };
        now += dice.random_range(0..4);
        let rows: Vec<_> = (id..id + dice.random_range(1..4))
            .map(|id| (id, dice.random_range(0..3), now - dice.random_range(0..=DELAY)))
            .collect();
        id += rows.len() as i64;
        db.insert(name, &rows);
        db.insert(&format!("{name}_kept"), &rows);
        db.maybe_restart(&mut dice, 0.1);
    }
    // A frame that counts rows ahead waits for the next ones of its key.
    let mut last: Vec<_> = (0..3).map(|k| (1000 + k, k, 500)).collect();
    last.push((2000, LAST, 1000));
    for name in ["s", "t", "s_kept", "t_kept"] {
        db.insert(name, &last);
    }
    db.run("WAIT");
    let is_early = |line: &String| {
        !line.starts_with(&format!("{LAST}|")) && !(0..3).any(|k| line.starts_with(&format!("{k}|{}", 1000 + k)))
    };
    let [mut shown, mut expected] = [db.view(), db.sorted(&over("_kept"))];
    shown.retain(is_early);
    expected.retain(is_early);
    assert!(!expected.is_empty());
    assert_eq!(shown, expected, "seed {seed}: {sql}");
}

fn seeds(first: u64, usual: u64) -> std::ops::Range<u64> {
    first..first + std::env::var("PLAIT_TEST_SEEDS").map_or(usual, |text| text.parse().unwrap())
}

#[test]
fn they_agree_with_a_table_across_restarts() {
    seeds(0, 28).for_each(|seed| check(seed, Database::durable(2)));
}

#[test]
fn they_agree_with_a_table_on_three_nodes() {
    seeds(1400, 14).for_each(|seed| check(seed, Database::on_cluster(&["", "", ""])));
}

#[test]
fn a_running_sum_and_a_lag_forget_the_rows_that_no_frame_can_reach() {
    let mut db = Database::with_workers(1);
    db.timed_streams("s", 0, "");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id, sum(id) OVER w, lag(id) OVER w FROM s WINDOW w AS (PARTITION BY k ORDER BY ts)");
    for start in (0..1000).step_by(100) {
        db.insert("s", &(start..start + 100).map(|id| (id, id % 2, id)).collect::<Vec<_>>());
    }
    assert_eq!(db.sorted("SELECT * FROM v WHERE id = 998"), ["998|249500|996"]);
    assert!(db.figure("state_rows", "Over") <= 8);
}

#[test]
fn a_window_over_a_view_closes_once_and_drops_a_late_row() {
    let mut db = Database::with_workers(2);
    db.timed_streams("s", 0, "");
    db.run("CREATE MATERIALIZED VIEW kept AS SELECT id, ts FROM s WHERE k = 1");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT window_start, count(*) FROM TUMBLE(kept, ts, INTERVAL '10' SECOND) GROUP BY window_start");
    db.insert("s", &[(1, 1, 1), (2, 1, 5)]);
    assert!(db.view().is_empty());
    // The view passes no row on, but its watermark moves.
    db.insert("s", &[(3, 2, 11)]);
    db.insert("s", &[(4, 1, 2)]);
    db.insert("s", &[(5, 2, 30)]);
    assert_eq!(db.view(), [format!("{}|2", time(0))]);
    assert_eq!(db.number("SELECT count(*) FROM kept"), 3);
}

#[test]
fn a_window_can_be_over_the_windows_of_a_view() {
    let mut db = Database::with_workers(2);
    db.timed_streams("s", 0, "");
    db.run("CREATE MATERIALIZED VIEW tens AS SELECT window_start AS ts, count(*) AS n FROM TUMBLE(s, ts, INTERVAL '10' SECOND) GROUP BY window_start");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT window_start, sum(n) FROM TUMBLE(tens, ts, INTERVAL '30' SECOND) GROUP BY window_start");
    db.insert("s", &[(1, 1, 1), (2, 1, 15), (3, 1, 29)]);
    assert!(db.view().is_empty());
    db.insert("s", &[(4, 1, 30)]);
    assert_eq!(db.view(), [format!("{}|3", time(0))]);
    assert!(!db.view_retracts());
}

#[test]
fn a_join_as_of_processing_time_is_never_revised() {
    let mut db = Database::durable(2);
    db.run("CREATE STREAM s (id INT, k INT); CREATE TABLE t (k INT PRIMARY KEY, name TEXT); INSERT INTO t VALUES (1, 'old')");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id, name FROM s LEFT JOIN t FOR SYSTEM_TIME AS OF proctime() AS t ON t.k = s.k");
    db.run("INSERT INTO s VALUES (1, 1), (2, 2); UPDATE t SET name = 'new'; INSERT INTO t VALUES (2, 'added')");
    db.maybe_restart(&mut SmallRng::seed_from_u64(1), 1.0);
    db.run("INSERT INTO s VALUES (3, 1), (4, 2); DELETE FROM t");
    assert_eq!(db.view(), ["1|old", "2|NULL", "3|new", "4|added"]);
    assert!(!db.view_retracts());
    assert_eq!(db.figure("state_rows", "MultiJoin"), 0);
}

#[test]
fn a_watermark_can_be_on_a_computed_or_nested_value() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("events.jsonl");
    let line = |seconds| format!("{{\"text\": \"{0}\", \"head\": {{\"at\": \"{0}\"}}}}\n", time(seconds));
    std::fs::write(&path, [line(1), line(12), "{\"text\": \"soon\"}\n".into(), line(2), line(25)].concat()).unwrap();
    for (computed, column) in [("ts AS text::TIMESTAMP,", "ts"), ("", "head.at")] {
        let mut db = Database::with_workers(2);
        let columns = format!("text TEXT, head STRUCT<at TIMESTAMP>, {computed} WATERMARK FOR {column} AS {column}");
        db.run(&format!("CREATE STREAM s ({columns}) WITH (path = '{}', on_error = 'skip')", path.display()));
        db.run(&format!("CREATE MATERIALIZED VIEW v AS SELECT window_start, count(*) FROM TUMBLE(s, {column}, INTERVAL '10' SECOND) GROUP BY window_start; WAIT"));
        assert_eq!(db.view(), [0, 10, 20].map(|start| format!("{}|1", time(start))), "{column}");
        assert!(!db.view_retracts());
    }
}

#[test]
fn functions_defaults_and_a_computed_event_time_outlast_a_restart() {
    let mut db = Database::durable(2);
    db.run("CREATE FUNCTION twice(n INT) RETURNS INT RETURN 2 * n");
    db.run(
        "CREATE STREAM s (at BIGINT, ts AS to_timestamp_millis(at), n INT DEFAULT twice(2), WATERMARK FOR ts AS ts)",
    );
    db.run("CREATE MATERIALIZED VIEW v AS SELECT sum(twice(n)) FROM s GROUP BY TUMBLE(ts, INTERVAL '10' SECOND)");
    for at in [1000, 2000, 12_000] {
        db.run(&format!("INSERT INTO s (at) VALUES ({at})"));
        db.maybe_restart(&mut SmallRng::seed_from_u64(at), 1.0);
    }
    assert_eq!(db.view(), ["16"]);
}
