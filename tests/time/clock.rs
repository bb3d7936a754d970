//! RECENT and `now()`, whose rows are retracted as they age.

use super::csv;
use crate::support::{Database, eventually};

#[test]
fn recent_rows_leave_as_event_time_passes() {
    let mut db = Database::new();
    db.timed_streams("s", 5, "");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id FROM RECENT(s, INTERVAL '1' MINUTE) WHERE k = 0");
    db.insert("s", &[(1, 0, 0), (2, 0, 30), (3, 0, 59)]);
    assert_eq!(db.view(), ["1", "2", "3"]);
    db.insert("s", &[(4, 1, 60)]);
    assert_eq!(db.view(), ["2", "3"]);
    db.insert("s", &[(5, 0, 61), (6, 1, 1000)]);
    assert_eq!((db.view().len(), db.figure("state_rows", "Age"), db.notices()), (0, 0, String::new()));
}

#[test]
fn a_finite_stream_ends_with_its_last_rows() {
    let rows = csv([(1, 0, 0), (2, 0, 100), (3, 0, 130), (4, 0, 128), (5, 0, 128)]);
    let mut db = Database::with_stream("s.csv", "(WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)", "", rows);
    for (from, expected) in [
        ("RECENT(s, INTERVAL '1' MINUTE)", vec!["2", "3", "4", "5"]),
        ("RECENT(s, 2)", vec!["3", "5"]),
        ("RECENT('$DIR/s.csv', 2)", vec!["4", "5"]),
    ] {
        db.run(&format!("DROP VIEW IF EXISTS v; CREATE MATERIALIZED VIEW v AS SELECT id FROM {from}; WAIT"));
        assert_eq!(db.view(), expected, "{from}");
        assert_eq!(db.sorted(&format!("SELECT id FROM {from}")), expected, "{from}");
    }
}

#[test]
fn an_upsert_renews_a_recent_row() {
    let mut db = Database::new();
    db.run("CREATE STREAM s (id BIGINT, k BIGINT PRIMARY KEY, ts TIMESTAMP, WATERMARK FOR ts AS ts)");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id FROM RECENT(s, INTERVAL '10' SECOND)");
    for (row, expected) in
        [((1, 1, 0), "1"), ((2, 2, 1), "1 2"), ((3, 1, 5), "2 3"), ((4, 3, 12), "3 4"), ((5, 2, 16), "4 5")]
    {
        db.insert("s", &[row]);
        assert_eq!(db.view().join(" "), expected);
    }
}

#[test]
fn without_an_event_time_rows_age_by_the_clock() {
    let mut db = Database::new();
    db.run("CREATE STREAM s (id BIGINT)");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id FROM RECENT(s, INTERVAL '100' MILLISECOND)");
    db.run("CREATE MATERIALIZED VIEW long AS SELECT id FROM RECENT(s, INTERVAL '1' HOUR); INSERT INTO s VALUES (1)");
    eventually("the row left", || db.view().is_empty());
    assert_eq!(db.rows("SELECT rows_out FROM plait.operators WHERE operator = 'Age' AND query = 'v'"), ["2"]);
    assert_eq!(db.rows("FROM long"), ["1"]);
}

#[test]
fn a_condition_on_now_follows_the_clock_though_nothing_changes() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (id BIGINT, ts TIMESTAMP)");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id FROM t WHERE ts BETWEEN now() - INTERVAL '1' HOUR AND now()");
    db.run(
        "INSERT INTO t VALUES (1, now() - INTERVAL '2' HOUR), (2, now() - INTERVAL '3599.7' SECOND), (3, NULL),
            (4, now() + INTERVAL '0.3' SECOND), (5, now() + INTERVAL '1' HOUR), (6, now()), (7, now())",
    );
    db.run("DELETE FROM t WHERE id = 7");
    eventually("one row left and another came", || db.view() == ["4", "6"]);
}

#[test]
fn rows_of_a_file_age_after_it_has_ended() {
    let mut db = Database::new();
    db.run("COPY (SELECT 1 AS id, CAST(now() AS TIMESTAMP) AS ts) TO '$DIR/s.csv'");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id FROM '$DIR/s.csv' WHERE now() - ts < INTERVAL '1' SECOND; WAIT");
    eventually("the row left", || db.view().is_empty());
}

#[test]
fn other_uses_of_the_clock_are_refused_only_where_the_query_goes_on() {
    let mut db = Database::new();
    db.timed_streams("s", 0, "");
    for query in [
        "now() FROM s",
        "id FROM s WHERE ts > now() OR id = 1",
        "id FROM s WHERE ts > current_date",
        "id FROM s WHERE ts = now()",
    ] {
        db.fails(&format!("SELECT {query}"), "a WHERE can compare a time with the clock");
    }
    db.fails("SELECT s.id FROM s LEFT JOIN s t ON t.k = s.k AND s.ts > now()", "now() in the ON of an outer join");
    assert_eq!(db.rows("SELECT now() > TIMESTAMP '2020-01-01 00:00:00'"), ["true"]);
}

#[test]
fn the_clock_filters_recent_rows_and_times_computed_from_a_join() {
    let mut db = Database::new();
    db.timed_streams("a b", 0, "");
    db.run(
        "CREATE MATERIALIZED VIEW v AS SELECT id FROM RECENT(a, INTERVAL '10' SECOND) WHERE to_timestamp(k) <= now()",
    );
    db.run(
        "CREATE MATERIALIZED VIEW w AS SELECT a.id FROM a JOIN b USING (id) WHERE b.ts + INTERVAL '1' MONTH <= now()",
    );
    db.insert("a", &[(1, 0, 0), (2, 0, 20), (3, 9_000_000_000, 21)]);
    db.insert("b", &[(1, 0, 0), (2, 0, 9_000_000_000)]);
    assert_eq!((db.view(), db.rows("SELECT * FROM w")), (vec!["2".into()], vec!["1".into()]));
}
