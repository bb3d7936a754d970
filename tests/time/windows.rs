//! TUMBLE, HOP, and their kin that count rows.

use super::{csv, time};
use crate::support::Database;

fn with_view(query: &str) -> Database {
    let mut db = Database::new();
    db.timed_streams("s t", 0, "");
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {query}"));
    db
}

fn with_file(rows: impl IntoIterator<Item = (i64, i64, i64)>) -> Database {
    Database::with_stream("s.csv", "(WATERMARK FOR ts AS ts - INTERVAL '9' SECOND)", "", csv(rows))
}

#[test]
fn a_time_before_1970_is_in_the_window_that_starts_before_it() {
    let one = "(SELECT TIMESTAMP '1969-12-31 23:59:35' AS ts)";
    let rows = Database::new().rows(&format!("SELECT * EXCLUDE (ts) FROM TUMBLE({one}, ts, INTERVAL '10' SECOND)"));
    assert_eq!(rows, ["1969-12-31T23:59:30|1969-12-31T23:59:40|-3"]);
}

#[test]
fn flinks_spellings_offsets_and_files_are_taken() {
    let mut db = with_file([(1, 0, 12)]);
    for (from, start) in [
        ("TABLE(TUMBLE(TABLE s, DESCRIPTOR(ts), INTERVAL '10' SECONDS))", 10),
        ("TABLE(TUMBLE(DATA => TABLE s, SIZE => INTERVAL '10' SECONDS, TIMECOL => DESCRIPTOR(ts))) AS w", 10),
        ("tumble('$DIR/s.csv', ts, INTERVAL '10' SECOND, INTERVAL '3' SECOND)", 3),
        ("HOP(s, s.ts, INTERVAL '20' SECOND, INTERVAL '10' SECOND, TIMESTAMP '2024-01-01 00:00:05')", 5),
    ] {
        assert_eq!(db.rows(&format!("SELECT window_start FROM {from}")), [time(start)], "{from}");
    }
}

#[test]
fn an_aggregate_emits_once_when_its_window_closes() {
    let mut db = with_view(
        "SELECT window_end, k, sum(id) FROM TUMBLE(s, ts, INTERVAL '10' SECOND) GROUP BY window_start, window_end, k",
    );
    db.insert("s", &[(1, 0, 0)]);
    db.insert("s", &[(2, 0, 9), (3, 1, 9)]);
    assert!(db.view().is_empty() && !db.view_retracts() && db.notices().is_empty());
    db.insert("s", &[(4, 0, 10)]);
    assert_eq!(db.view(), [format!("{}|0|3", time(10)), format!("{}|1|3", time(10))]);
    assert_eq!((db.figure("rows_out", "Aggregate"), db.figure("state_rows", "Aggregate")), (2, 1));
}

#[test]
fn hopping_aggregates_share_panes_and_equal_those_of_spread_rows() {
    let mut db = with_file((0..3000).map(|row| (row * 37 % 101, row % 3, row / 10)));
    let (hop, calls) = (
        "HOP(s, ts, INTERVAL '2' SECOND, INTERVAL '61' SECOND)",
        "count(*), sum(id), avg(id), min(id), max(CAST(id AS VARCHAR)), sum(id / 7e0), stddev(id), count(*) FILTER (WHERE id > 50)",
    );
    db.run(&format!("CREATE TABLE spread AS FROM {hop}"));
    for (calls, rows_in) in [(calls, 3000), ("count(DISTINCT id)", 91_500)] {
        let grouped = |from: &str| format!("SELECT window_start, k, {calls} FROM {from} GROUP BY window_start, k");
        db.run(&format!("DROP VIEW IF EXISTS v; CREATE MATERIALIZED VIEW v AS {}; WAIT", grouped(hop)));
        assert_eq!(db.view(), db.sorted(&grouped("spread")));
        assert_eq!(db.figure("rows_in", "Aggregate"), rows_in);
    }
}

#[test]
fn windows_of_rows_follow_event_time_or_else_arrival() {
    let mut db = with_file([(1, 0, 5), (2, 0, 1), (3, 0, 5), (4, 0, 0), (5, 0, 9)]);
    let sums = |from: &str| format!("SELECT window_id, sum(id) FROM {from} GROUP BY window_id ORDER BY window_id");
    assert_eq!(db.rows(&sums("TUMBLE_ROWS(s, 3)")), ["0|7", "1|8"]);
    assert_eq!(db.rows(&sums("HOP_ROWS('$DIR/s.csv', 2, 3)")), ["0|6", "1|12", "2|5"]);
    db.run("CREATE STREAM live (id BIGINT); CREATE MATERIALIZED VIEW v AS SELECT sum(id) FROM TUMBLE_ROWS(live, 2) GROUP BY window_id");
    db.run("INSERT INTO live VALUES (1), (2), (4)");
    assert_eq!(db.view(), ["3"]);
}

#[test]
fn a_hopping_join_stores_each_row_once_and_matches_each_pair_once() {
    let hop = |name: &str| format!("HOP({name}, ts, INTERVAL '1' SECOND, INTERVAL '60' SECOND)");
    let mut db = with_view(&format!("SELECT window_id FROM {} JOIN {} USING (k, window_id)", hop("s"), hop("t")));
    db.insert("s", &[(1, 1, 0)]);
    db.insert("t", &[(2, 1, 20)]);
    assert_eq!((db.view().len(), db.figure("rows_out", "MultiJoin"), db.figure("state_rows", "MultiJoin")), (40, 1, 2));
    assert_eq!(db.notices(), "");
}

#[test]
fn windows_that_pass_at_different_rates_are_unbounded() {
    let mut db = with_view(
        "SELECT s.id FROM TUMBLE(s, ts, INTERVAL '1' SECOND) JOIN TUMBLE(t, ts, INTERVAL '2' SECOND) USING (window_id)",
    );
    assert!(db.notices().contains("unbounded") && db.explain("v").contains("different rates"));
}

#[test]
fn windows_cascade_and_rank() {
    let seconds =
        "(SELECT window_start AS second, k, count(*) AS n FROM TUMBLE(s, ts, INTERVAL '1' SECOND) GROUP BY 1, 2)";
    let totals =
        format!("SELECT window_id, k, sum(n) AS n FROM TUMBLE({seconds}, second, INTERVAL '10' SECOND) GROUP BY 1, 2");
    let mut db = with_view(&format!(
        "SELECT k, n FROM ({totals}) QUALIFY row_number() OVER (PARTITION BY window_id ORDER BY n DESC) = 1"
    ));
    db.insert("s", &[(1, 1, 0), (2, 2, 1), (3, 2, 9)]);
    assert!(db.view().is_empty());
    db.insert("s", &[(4, 1, 10)]);
    assert_eq!((db.view(), db.view_retracts(), db.figure("state_rows", "TopN")), (vec!["2|2".into()], false, 0));
}

#[test]
fn without_a_watermark_a_windows_result_is_revised() {
    let mut db = Database::new();
    db.run("CREATE TABLE s (id BIGINT, k BIGINT, ts TIMESTAMP); INSERT INTO s VALUES (9, 9, NULL)");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT sum(id) FROM HOP(s, ts, INTERVAL '5' SECOND, INTERVAL '10' SECOND) GROUP BY window_id");
    db.insert("s", &[(1, 0, 0), (2, 0, 5)]);
    assert_eq!(db.view(), ["1", "2", "3"]);
    db.run("DELETE FROM s WHERE id = 1");
    assert_eq!(db.view(), ["2", "2"]);
}

#[test]
fn a_row_in_a_million_windows_leaves_in_bounded_batches() {
    let mut db = with_file([(1, 0, 0)]);
    let rows = db.start("SELECT window_id FROM HOP(s, ts, INTERVAL '1' SECOND, INTERVAL '1000000' SECOND)");
    let sizes: Vec<usize> = rows.map(|batch| batch.unwrap().num_rows()).collect();
    assert_eq!((sizes.iter().sum::<usize>(), sizes.iter().max()), (1_000_000, Some(&8192)));
}

#[test]
fn bad_windows_are_refused() {
    let mut db = with_file([(1, 0, 0)]);
    for (from, expected) in [
        ("TUMBLE(s, ts)", "write TUMBLE(stream, time_column, size [, offset])"),
        ("TUMBLE(s, tz, INTERVAL '1' SECOND)", "did you mean `ts`"),
        ("TUMBLE(s, id, INTERVAL '1' SECOND)", "needs a TIMESTAMP"),
        ("TUMBLE(s, ts, INTERVAL '0' SECOND)", "positive interval"),
        ("HOP(s, ts, INTERVAL '1' DAY, INTERVAL '1' MONTH)", "fixed length"),
        ("TUMBLE(s, ts, INTERVAL '1' DAY, 5)", "offset"),
        ("TUMBLE_ROWS(s, 0)", "positive whole number"),
        ("TUMBEL(s, ts, INTERVAL '1' DAY)", "did you mean `TUMBLE`"),
        ("RECENT(nothing, 5)", "nothing"),
    ] {
        db.fails(&format!("SELECT * FROM {from}"), expected);
    }
}

#[test]
fn a_window_that_can_be_padding_closes_no_group() {
    let mut db = Database::new();
    db.timed_streams("a b", 0, "");
    let join = "a LEFT JOIN TUMBLE(b, ts, INTERVAL '10' SECOND) b ON b.k = a.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND";
    db.run(&format!("CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM {join} GROUP BY window_start"));
    db.run(&format!(
        "CREATE MATERIALIZED VIEW w AS SELECT id FROM (
             SELECT a.id, row_number() OVER (PARTITION BY window_start ORDER BY a.id DESC) AS place FROM {join}
         ) WHERE place = 1"
    ));
    for (id, seconds) in [(1, 0), (2, 20), (3, 40)] {
        db.insert("a", &[(id, 1, seconds)]);
        db.insert("b", &[(0, 2, seconds + 10)]);
    }
    assert_eq!((db.view(), db.rows("SELECT * FROM w")), (vec!["3".into()], vec!["3".into()]));
}

#[test]
fn nothing_is_computed_for_a_window_that_is_filtered_out() {
    let mut db = Database::with_stream("s.csv", "(WATERMARK FOR ts AS ts)", "", csv([(1, 0, 0), (2, 5, 100)]));
    let later = format!(
        "SELECT * FROM HOP(s, ts, INTERVAL '5' SECOND, INTERVAL '10' SECOND) WHERE window_start > '{}'",
        time(50)
    );
    let shares = format!("SELECT window_id, 10 / k AS share FROM ({later})");
    let join = format!("SELECT x.share FROM ({shares}) x JOIN ({shares}) y USING (window_id)");
    assert_eq!(db.rows(&join), ["2", "2"]);
}

#[test]
fn a_long_window_of_rows_costs_only_the_windows_that_have_started() {
    let mut db = Database::with_stream("s.csv", "", "", csv([(1, 0, 0), (2, 0, 0)]));
    assert_eq!(db.sorted("SELECT id, window_id FROM HOP_ROWS(s, 1, 1000000000000)"), ["1|0", "2|0", "2|1"]);
}

#[test]
fn a_hop_that_puts_a_row_in_billions_of_windows_is_refused() {
    let mut db = with_file([(1, 0, 0)]);
    db.fails(
        "SELECT count(*) FROM HOP(s, ts, INTERVAL '1' MILLISECOND, INTERVAL '30' DAY) GROUP BY window_id",
        "a HOP of 30d that slides by 1ms puts each row in 2592000000 windows, and the limit is 1000000",
    );
}

#[test]
fn the_rows_that_windows_multiply_count_against_the_memory_limit() {
    let mut db = Database::with_memory_limit(20);
    db.write("s.csv", csv((0..20_000).map(|row| (row, 0, row))));
    db.timed_streams("s", 0, "WITH (path = '$DIR/s.csv')");
    let hop = "HOP(s, ts, INTERVAL '1' SECOND, INTERVAL '1000000' SECOND)";
    let first = "QUALIFY row_number() OVER (PARTITION BY window_id ORDER BY id) = 1";
    for query in [
        format!("SELECT id FROM {hop} {first}"),
        format!("SELECT id FROM HOP_ROWS(s, 1, 1000000000) {first}"),
        format!("SELECT sum(id) FROM TUMBLE_ROWS((SELECT id, ts FROM {hop}), 5) GROUP BY window_id"),
    ] {
        db.fails(&query, "--memory-limit");
    }
}
