//! Joins that times bound.

use super::{csv, time};
use crate::support::Database;

const WITHIN_TEN: &str = "p.k = o.k AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '10' SECOND";

fn with_view(streams: &str, query: &str) -> Database {
    let mut db = Database::new();
    db.timed_streams(streams, 0, "");
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {query}"));
    db
}

#[test]
fn padding_waits_for_the_watermark_and_a_matched_row_is_never_padded() {
    let mut db = with_view("o p", &format!("SELECT o.id, p.id AS paid FROM o LEFT JOIN p ON {WITHIN_TEN}"));
    db.insert("o", &[(1, 1, 0), (2, 2, 0)]);
    db.insert("p", &[(7, 1, 3), (8, 9, 10)]);
    assert_eq!(db.view(), ["1|7"], "a payment at ten seconds could still come");
    db.insert("p", &[(9, 9, 11)]);
    assert_eq!(db.view(), ["1|7", "2|NULL"]);
    db.insert("o", &[(3, 3, 1000)]);
    db.insert("p", &[(10, 9, 2000)]);
    assert_eq!(db.view(), ["1|7", "2|NULL", "3|NULL"]);
    assert_eq!((db.figure("rows_out", "MultiJoin"), db.figure("state_rows", "MultiJoin")), (3, 1));
}

#[test]
fn the_end_of_finite_input_pads_the_unmatched_rows_though_another_input_goes_on() {
    let mut db = Database::new();
    db.write("p.csv", csv([(7, 1, 3)]));
    db.timed_streams("o", 0, "");
    db.timed_streams("p", 0, "WITH (path = '$DIR/p.csv')");
    db.run(&format!(
        "CREATE MATERIALIZED VIEW v AS SELECT o.id, p.id AS paid FROM o LEFT JOIN p ON {WITHIN_TEN}; WAIT"
    ));
    db.insert("o", &[(1, 1, 0), (2, 2, 500)]);
    assert_eq!(db.view(), ["1|7", "2|NULL"]);
}

#[test]
fn bounds_are_derived_through_a_chain() {
    let chain = format!(
        "SELECT o.id FROM o JOIN p ON {WITHIN_TEN} JOIN s ON s.k = p.k AND s.ts >= p.ts AND s.ts - p.ts <= INTERVAL '1' MINUTE"
    );
    let mut db = with_view("o p s", &chain);
    let stores = db.joins("v")[0]["stores"].clone();
    let bounds = [0, 1, 2].map(|input| stores[input]["bound"].as_str().unwrap().to_owned());
    assert_eq!(bounds, ["70s", "1m", "0s"].map(|span| format!("until the watermark is {span} past ts")));
    assert_eq!(db.notices(), "");
    db.insert("o", &[(1, 1, 0), (2, 2, 70)]);
    db.insert("p", &[(3, 1, 10), (4, 3, 70)]);
    db.insert("s", &[(5, 4, 70)]);
    db.insert("s", &[(6, 1, 70)]);
    assert_eq!(db.view(), ["1"]);
}

#[test]
fn within_bounds_every_timed_input_that_on_names_and_no_other() {
    for (on, expected) in [("s.k = p.k", vec!["6", "7"]), ("s.k = p.k AND s.k = o.k", vec!["6"])] {
        let mut db = with_view(
            "o p s",
            &format!(
                "SELECT s.id FROM o JOIN p WITHIN 10 SECONDS USING (k) JOIN s WITHIN INTERVAL '10' SECOND ON {on}"
            ),
        );
        db.insert("o", &[(1, 1, 0)]);
        db.insert("p", &[(2, 1, 10)]);
        db.insert("s", &[(5, 1, -1), (6, 1, 0), (7, 1, 20), (8, 1, 21)]);
        assert_eq!(db.view(), expected);
    }
}

#[test]
fn months_and_zones_bound_a_join_too() {
    let mut db = Database::new();
    db.timed_streams("o", 0, "");
    db.run("CREATE STREAM p (k BIGINT, ts TIMESTAMPTZ, WATERMARK FOR ts AS ts)");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT o.id FROM o JOIN p ON p.k = o.k AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '1' MONTH");
    assert!(db.explain("v").contains("until the watermark is 31d past ts"), "{}", db.explain("v"));
    db.insert("o", &[(1, 1, 0)]);
    db.run("INSERT INTO p VALUES (1, '2024-02-01 00:00:00Z'), (1, '2024-02-01 00:00:01Z')");
    assert_eq!(db.view(), ["1"]);
}

#[test]
fn a_probe_of_a_hot_key_reads_only_its_range_of_time() {
    let mut db = Database::new();
    db.write("s.csv", csv((0..20_000).map(|row| (row, 1, row ^ 0xff))));
    db.timed_streams("o p", 100_000, "WITH (path = '$DIR/s.csv')");
    db.run(&format!(
        "SET reorder_cycle_rows = 1; CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM o JOIN p ON {WITHIN_TEN}; WAIT"
    ));
    assert_eq!(db.view(), [(20_224 * 11 - 55 - 224 * 11 - 55).to_string()]);
    assert!(db.number("SELECT CAST(max(fan_out) AS BIGINT) FROM plait.probes") <= 11);
}

#[test]
fn a_window_above_the_join_waits_for_the_bound() {
    let joined = format!("(SELECT o.ts FROM o JOIN p ON {WITHIN_TEN})");
    let mut db = with_view(
        "o p",
        &format!("SELECT window_start, count(*) FROM TUMBLE({joined}, ts, INTERVAL '5' SECOND) GROUP BY 1"),
    );
    db.insert("o", &[(1, 1, 4), (2, 2, 100)]);
    db.insert("p", &[(3, 1, 5), (4, 9, 14)]);
    assert!(db.view().is_empty());
    db.insert("p", &[(5, 1, 14), (6, 9, 15)]);
    assert_eq!(db.view(), [format!("{}|2", time(0))]);
}

#[test]
fn state_returns_to_nothing_as_keys_expire() {
    let mut db = Database::new();
    db.write("s.csv", csv((0..50_000).map(|row| (row, row, row / 1000))));
    db.timed_streams("o p", 100, "WITH (path = '$DIR/s.csv', follow = true)");
    db.run(&format!("CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM o JOIN p ON {WITHIN_TEN}; WAIT"));
    let full = db.figure("state_bytes", "MultiJoin");
    db.append("s.csv", &format!("0,-1,{}\n", time(1000)));
    db.run("WAIT");
    assert_eq!((db.view(), db.figure("state_rows", "MultiJoin")), (vec!["50001".into()], 2));
    assert!(db.figure("state_bytes", "MultiJoin") < full / 100);
}

#[test]
fn unbounded_state_is_announced_with_its_remedy() {
    let mut db = with_view("o p", "SELECT o.id FROM o JOIN p ON p.k = o.k AND p.ts >= o.ts");
    let notice = db.notices();
    assert!(
        notice.contains("the join keeps the rows of o;") && notice.contains("ttl") && !notice.contains('\n'),
        "{notice}"
    );
    assert!(db.explain("v").contains("o  unbounded: no time bound to p, and no ttl"), "{}", db.explain("v"));
    db.run("CREATE MATERIALIZED VIEW totals AS SELECT k, count(*) FROM o GROUP BY k");
    assert!(db.notices().contains("every group is kept"));
    db.run("CREATE TABLE t (k BIGINT); CREATE MATERIALIZED VIEW pairs AS SELECT t.k FROM t JOIN t u USING (k)");
    assert_eq!(db.notices(), "");
}

#[test]
fn within_needs_event_times() {
    let mut db = Database::new();
    db.timed_streams("o", 0, "");
    db.run("CREATE STREAM plain (k BIGINT)");
    db.fails("SELECT * FROM o JOIN plain WITHIN 1 HOUR USING (k)", "`plain` has none");
    db.fails("SELECT * FROM plain JOIN o WITHIN 1 HOUR USING (k)", "needs an event time");
    db.fails("SELECT * FROM o WITHIN 1 HOUR", "write the clause as");
    db.fails("SELECT * FROM o JOIN o p WITHIN 1 MONTH USING (k)", "fixed length");
}

#[test]
fn within_passes_over_the_time_of_a_padding() {
    let mut db = Database::new();
    db.timed_streams("a b c", 0, "");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT c.id FROM a FULL JOIN b USING (k) JOIN c WITHIN 5 SECONDS USING (k)");
    db.insert("a", &[(1, 1, 0)]);
    db.insert("b", &[(2, 2, 0)]);
    db.insert("c", &[(7, 1, 5), (8, 2, 5), (9, 1, 6)]);
    assert_eq!(db.view(), ["7", "8"]);
}
