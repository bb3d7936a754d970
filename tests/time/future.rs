//! Rows whose times leap ahead.

use super::{csv, time};
use crate::support::Database;

const COLUMNS: &str = "(id BIGINT, k BIGINT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)";
const COUNTS: &str = "SELECT count(*) FROM TUMBLE(s, ts, INTERVAL '1' MINUTE) GROUP BY window_start";
const DAY: i64 = 86_400;
const YEAR: i64 = 365 * DAY;
const CENTURY: i64 = 100 * YEAR;

fn with_counts(mut db: Database) -> Database {
    db.run(&format!("CREATE STREAM s {COLUMNS}; CREATE MATERIALIZED VIEW v AS {COUNTS}"));
    db
}

fn insert_each(db: &mut Database, times: &[i64]) {
    for &seconds in times {
        db.insert("s", &[(0, 0, seconds)]);
    }
}

#[test]
fn a_lone_row_from_the_future_closes_no_window_and_is_kept() {
    for leap in [2 * YEAR, 2 * CENTURY] {
        let mut db = with_counts(Database::durable(2));
        insert_each(&mut db, &[10, leap]);
        assert!(db.view().is_empty());
        db.restart(1);
        insert_each(&mut db, &[30, 300]);
        assert_eq!((db.view(), db.watermark()), (vec!["2".into()], time(295)));
        insert_each(&mut db, &[leap + 1]);
        assert_eq!(db.watermark(), time(295));
        db.restart(2);
        insert_each(&mut db, &[leap + 120]);
        assert_eq!(db.view(), ["1", "2", "2"], "two rows bear a leap out");
        assert_eq!((db.watermark(), db.number("SELECT late FROM plait.queries")), (time(leap + 115), 0));
    }
}

#[test]
fn a_first_row_from_the_future_sets_no_watermark() {
    let mut db = with_counts(Database::new());
    insert_each(&mut db, &[CENTURY, 10, 30, 300]);
    assert_eq!(db.view(), ["2"]);
}

#[test]
fn a_row_that_is_hours_ahead_of_the_clock_does_not_move_a_live_stream() {
    let mut db = with_counts(Database::new());
    for offset in ["-10", "180", "-9"] {
        db.run(&format!("INSERT INTO s VALUES (0, 0, now() + INTERVAL '{offset}' MINUTE)"));
    }
    assert_eq!(db.number("SELECT late FROM plait.queries"), 0);
}

#[test]
fn a_stream_whose_every_row_leaps_goes_on_one_row_behind() {
    let mut db = with_counts(Database::new());
    insert_each(&mut db, &[-6 * YEAR, -4 * YEAR, -2 * YEAR, 0]);
    assert_eq!(db.watermark(), time(-2 * YEAR - 5));
}

#[test]
fn one_row_after_a_gap_of_months_is_believed() {
    let mut db = with_counts(Database::new());
    insert_each(&mut db, &[10, 200 * DAY]);
    assert_eq!((db.view(), db.watermark()), (vec!["1".into()], time(200 * DAY - 5)));
}

#[test]
fn the_delete_of_a_row_from_the_future_does_not_bear_it_out() {
    let row = |seconds: i64| format!(r#"{{"id":1,"k":0,"ts":"{}"}}"#, time(seconds));
    let mut db = Database::new();
    let events = [("c", "after", 10), ("c", "after", CENTURY), ("d", "before", CENTURY)];
    db.write("s.json", events.map(|(op, side, at)| format!("{{\"op\":\"{op}\",\"{side}\":{}}}\n", row(at))).concat());
    db.run(&format!("CREATE STREAM s {COLUMNS} WITH (path = '$DIR/s.json', format = 'debezium-json', follow = true)"));
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {COUNTS}; WAIT"));
    assert_eq!(db.watermark(), time(5));
}

#[test]
fn a_file_with_only_a_row_from_the_future_moves_no_watermark() {
    let mut db = Database::new();
    db.write("in/a.csv", csv([(0, 0, CENTURY)]));
    db.run(&format!("CREATE STREAM s {COLUMNS} WITH (path = '$DIR/in', follow = true)"));
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {COUNTS}; WAIT"));
    assert_eq!(db.watermark(), "NULL");
}

#[test]
fn a_source_with_a_rate_lets_its_watermark_out_with_its_rows() {
    let times = [0, 1, CENTURY].into_iter().chain(2..240);
    let mut db = Database::with_stream("s.csv", COLUMNS, ", rate = 1000", csv(times.map(|seconds| (0, 0, seconds))));
    assert_eq!(db.sorted(COUNTS), ["1", "60", "60", "60", "60"]);
}

#[test]
fn max_skew_sets_the_leap_and_never_believes_a_time_ahead_of_the_clock() {
    let times = [0, 1, CENTURY, CENTURY + 1, 2, 7200, 3, 7201, 7202, 4];
    let mut db =
        Database::with_stream("s.csv", COLUMNS, ", max_skew = '1h'", csv(times.map(|seconds| (0, 0, seconds))));
    assert_eq!(db.sorted(COUNTS), ["2", "3", "4"]);
    assert!(db.notices().contains("dropped 1 late row"));
}
