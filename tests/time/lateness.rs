//! A row that is behind the watermark is late only to the operators that have acted on it.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::model::Windows;
use super::{csv, time};
use crate::support::Database;

const COLUMNS: &str = "(id BIGINT, k BIGINT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)";
const TUMBLE: &str = "TUMBLE(s, ts, INTERVAL '10' SECOND)";

fn with_view(query: &str, times: &[i64]) -> Database {
    let mut db = Database::new();
    db.timed_streams("s t", 0, "");
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {query}"));
    for &seconds in times {
        db.insert("s", &[(seconds, 0, seconds)]);
    }
    db
}

fn late(db: &mut Database) -> i64 {
    db.number("SELECT late FROM plait.queries WHERE name = 'v'")
}

#[test]
fn a_query_with_no_window_or_time_bound_drops_nothing() {
    let mut db = Database::with_stream("s.csv", COLUMNS, "", csv((0..1000).map(|row| (row, row, row * 7 % 28 * 3600))));
    for (query, rows) in [
        ("SELECT id FROM s".to_owned(), 1000),
        ("SELECT DISTINCT id, ts FROM s".into(), 1000),
        ("SELECT ts, count(*) FROM s GROUP BY ts HAVING count(*) = 250".into(), 4),
        ("SELECT a.id FROM s a LEFT JOIN s b USING (k)".into(), 1000),
        (format!("SELECT id, window_start FROM {TUMBLE}"), 1000),
        ("SELECT id, window_start FROM HOP(s, ts, INTERVAL '1' HOUR, INTERVAL '2' HOUR)".into(), 2000),
        ("SELECT id FROM RECENT(s, INTERVAL '8' HOUR)".into(), 500),
        ("SELECT id FROM RECENT(s, 600)".into(), 600),
    ] {
        db.run(&format!("DROP VIEW IF EXISTS v; CREATE MATERIALIZED VIEW v AS {query}; WAIT"));
        assert_eq!((db.rows(&query).len(), db.view().len(), late(&mut db)), (rows, rows, 0), "{query}");
    }
}

#[test]
fn a_group_of_an_event_time_is_revised_by_a_row_behind_the_watermark() {
    let mut db = with_view("SELECT min(id), count(*) FROM s GROUP BY ts", &[1, 50, 1]);
    assert_eq!(db.view(), ["1|2", "50|1"]);
}

#[test]
fn distinct_rows_under_a_window_are_still_forgotten() {
    let distinct = "(SELECT DISTINCT id, ts FROM s)";
    let query = format!("SELECT count(*) FROM TUMBLE({distinct}, ts, INTERVAL '10' SECOND) GROUP BY window_id");
    let mut db = with_view(&query, &[1, 1, 2, 1, 50]);
    assert_eq!((db.view(), db.figure("state_rows", "Aggregate")), (vec!["2".into()], 2));
}

#[test]
fn a_row_counts_while_its_window_is_open() {
    let first = "QUALIFY row_number() OVER (PARTITION BY window_id ORDER BY id) = 1";
    for query in
        [format!("SELECT min(id) FROM {TUMBLE} GROUP BY window_id"), format!("SELECT id FROM {TUMBLE} {first}")]
    {
        let mut db = with_view(&query, &[5, 19, 11, 3, 20]);
        assert_eq!((db.view(), late(&mut db)), (vec!["11".into(), "5".into()], 1), "{query}");
    }
}

#[test]
fn a_row_joins_in_the_windows_that_are_open() {
    let hop = "HOP(s, ts, INTERVAL '10' SECOND, INTERVAL '30' SECOND)";
    for (windows, expected) in [(TUMBLE, vec!["21|1"]), (hop, vec!["15|2", "21|3"])] {
        let join = format!("{windows} a JOIN {} b USING (k, window_id)", windows.replace("(s,", "(t,"));
        let mut db = with_view(&format!("SELECT a.id, count(*) FROM {join} GROUP BY a.id"), &[]);
        db.insert("t", &[(0, 0, 25)]);
        for (id, k, seconds) in [(29, 1, 29), (21, 0, 21), (15, 0, 15), (-5, 0, -5)] {
            db.insert("s", &[(id, k, seconds)]);
        }
        assert_eq!(db.view(), expected, "{windows}");
    }
}

#[test]
fn each_mention_of_a_stream_has_its_own_late_rows() {
    let query = format!(
        "SELECT 'all', count(*) FROM s
         UNION ALL SELECT 'ten', count(*) FROM {TUMBLE} GROUP BY window_id
         UNION ALL SELECT 'sixty', count(*) FROM TUMBLE(s, ts, INTERVAL '1' MINUTE) GROUP BY window_id"
    );
    let mut db = with_view(&query, &[1, 15, 2, 60, 3]);
    assert_eq!(db.view(), ["all|5", "sixty|3", "ten|1", "ten|1"]);
    assert_eq!(late(&mut db), 2);
    assert!(db.explain("v").contains("DropLate  by ts"), "{}", db.explain("v"));
}

#[test]
fn only_the_inputs_that_bound_a_join_have_late_rows() {
    let mut db = with_view("SELECT s.id, t.id AS other FROM t JOIN s ON s.k = t.k AND s.ts >= t.ts", &[50, 10]);
    for seconds in [5, 4] {
        db.insert("t", &[(seconds, 0, seconds)]);
    }
    assert_eq!((db.view(), late(&mut db)), (vec!["10|5".into(), "50|5".into()], 1));
}

#[test]
fn a_stream_with_a_ttl_loses_no_row_to_a_table() {
    let mut db = Database::new();
    db.timed_streams("s", 0, "WITH (ttl = '10s')");
    db.run("CREATE TABLE names (k BIGINT); INSERT INTO names VALUES (0)");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id FROM s JOIN names USING (k)");
    for seconds in [50, 45, 1] {
        db.insert("s", &[(seconds, 0, seconds)]);
    }
    assert_eq!(db.view(), ["1", "45", "50"]);
}

#[test]
fn the_rows_of_one_commit_may_be_in_any_order() {
    let mut db = with_view(&format!("SELECT count(*) FROM {TUMBLE} GROUP BY window_id"), &[]);
    db.run("BEGIN");
    db.insert("s", &[(0, 0, 50), (0, 0, 1)]);
    db.insert("s", &[(0, 0, 2)]);
    db.run("COMMIT");
    assert_eq!((db.view(), db.notices()), (vec!["2".into()], String::new()));
    db.insert("s", &[(0, 0, 3)]);
    assert!(db.notices().contains("materialized view `v`: dropped 1 late row"));
}

/// By window, the number of rows that came before the watermark of their file had closed it.
fn counts_in_time(files: &[Vec<i64>], Windows { slide, size, offset, .. }: Windows) -> BTreeMap<i64, usize> {
    let mut counts = BTreeMap::new();
    for times in files {
        let mut watermark = i64::MIN;
        for &seconds in times {
            let starts = (-40..200).map(|window| offset + window * slide);
            for start in starts.filter(|start| (*start..start + size).contains(&seconds) && start + size > watermark) {
                *counts.entry(start).or_default() += 1;
            }
            watermark = watermark.max(seconds - 5);
        }
    }
    counts
}

fn check_windows(seed: u64, mut db: Database) {
    let dice = &mut SmallRng::seed_from_u64(seed);
    let mut file = |_| (0..150).map(|row| row - dice.random_range(0..20)).collect();
    let files: Vec<Vec<i64>> = (0..1 + seed % 3).map(&mut file).collect();
    for (number, times) in files.iter().enumerate() {
        db.write(&format!("s/{number}.csv"), csv(times.iter().zip(0..).map(|(&at, id)| (id, number as i64, at))));
    }
    let rate = if seed.is_multiple_of(2) { ", rate = 2000" } else { "" };
    db.run(&format!("CREATE STREAM s {COLUMNS} WITH (path = '$DIR/s'{rate})"));
    let mut branches = vec![format!("SELECT 0 AS branch, TIMESTAMP '{}' AS start, count(*) AS n FROM s", time(0))];
    let mut expected = vec![format!("0|{}|{}", time(0), 150 * files.len())];
    let halves = "(SELECT * FROM s WHERE id < 70 UNION ALL SELECT * FROM s WHERE id >= 70)";
    for (branch, input, count) in [(1, "s", "*"), (2, "s", "DISTINCT id * 10 + k"), (3, halves, "*")] {
        let windows = Windows::random(dice, false);
        let from = windows.sql(input);
        branches.push(format!("SELECT {branch}, window_start, count({count}) FROM {from} GROUP BY window_start"));
        let counts = counts_in_time(&files, windows);
        expected.extend(counts.into_iter().map(|(start, count)| format!("{branch}|{}|{count}", time(start))));
    }
    expected.sort();
    let query = branches.join(" UNION ALL ");
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {query}"));
    for _ in 0..2 {
        std::thread::sleep(std::time::Duration::from_millis(dice.random_range(5..30)));
        db.maybe_restart(dice, 1.0);
    }
    db.run("WAIT");
    assert_eq!(db.view(), expected, "seed {seed}: {query}");
}

#[test]
fn a_row_counts_in_just_its_open_windows_at_any_speed_and_through_restarts() {
    for seed in 0..12 {
        check_windows(seed, Database::durable(1 + seed as usize % 4));
    }
}

#[test]
fn a_row_counts_in_just_its_open_windows_on_three_nodes() {
    for seed in [2, 5] {
        check_windows(seed, Database::on_cluster(&["", "", ""]));
    }
}
