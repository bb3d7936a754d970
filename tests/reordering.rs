//! The probe order policies, judged by their lookups, which have no noise.

use std::fmt::Write;

use crate::support::Database;

const ROWS: usize = 120_000;
const KEYS: usize = 50;

/// Facts match every dimension but one, which is `c` in the first half and `b` in the second.
fn drifting(settings: &str) -> Database {
    let mut db = Database::new();
    let mut facts = "a,b,c\n".to_owned();
    for row in 0..ROWS {
        let (key, rare) = (row % KEYS, if row % 100 == 0 { 0 } else { KEYS + row % 7 });
        let (b, c) = if row < ROWS / 2 { (key, rare) } else { (rare, key) };
        writeln!(facts, "{key},{b},{c}").unwrap();
    }
    db.write("facts.csv", facts);
    db.write("keys.csv", (0..KEYS).map(|key| format!("{key}\n")).collect::<String>());
    db.run(&format!(
        "SET reorder_cycle_rows = 2000; SET batch_rows = 500; {settings};
         CREATE STREAM facts WITH (path = '$DIR/facts.csv', rate = 100000);
         CREATE TABLE keys (k BIGINT) WITH (path = '$DIR/keys.csv');
         CREATE SINK out WITH (connector = 'blackhole') AS SELECT * FROM facts f
           JOIN keys a ON a.k = f.a JOIN keys b ON b.k = f.b JOIN keys c ON c.k = f.c;
         WAIT"
    ));
    assert_eq!(db.number("SELECT result_rows FROM plait.queries"), ROWS as i64 / 100, "{settings}");
    db
}

fn lookups(db: &mut Database) -> i64 {
    db.number("SELECT sum(lookups) FROM plait.probes WHERE arriving = 'f'")
}

#[test]
fn fixed_keeps_the_written_order() {
    let mut db = drifting("SET probe_order = 'fixed'");
    assert_eq!(db.rows("SELECT probe_order FROM plait.orders WHERE arriving = 'f'"), ["a, b, c"]);
    assert_eq!(db.number("SELECT count(*) FROM plait.reorders"), 0);
    assert!(lookups(&mut db) >= ROWS as i64 * 5 / 2);
}

#[test]
fn the_adaptive_policies_follow_a_drift() {
    for settings in [
        "",
        "SET forecast = 'last'",
        "SET probe_order = 'greedy'",
        "SET probe_order = 'selectivity'",
        "SET probe_order = 'a_greedy'",
    ] {
        let mut db = drifting(settings);
        let firsts = db.rows("SELECT left(new_order, 1) FROM plait.reorders WHERE arriving = 'f' ORDER BY cycle");
        assert!(firsts.contains(&"c".into()) && firsts.last() == Some(&"b".into()), "{settings}: {firsts:?}");
        let lookups = lookups(&mut db);
        assert!(lookups < ROWS as i64 * 3 / 2, "{settings}: {lookups}");
    }
}

#[test]
fn a_shift_is_followed_without_waiting_for_the_end_of_a_cycle() {
    let mut db = drifting("SET reorder_cycle_rows = 1000000; SET reorder_cycle_time = '1h'");
    let lookups = lookups(&mut db);
    assert!(lookups < ROWS as i64 * 6 / 5, "{lookups}");
}

#[test]
fn a_margin_of_one_keeps_the_written_order() {
    let mut db = drifting("SET reorder_margin = 1");
    assert_eq!(db.number("SELECT count(*) FROM plait.reorders"), 0);
    db.fails("SET reorder_margin = 'NaN'", "a number from 0 to 1");
    db.fails("SET reorder_sample_rows = 0", "a whole number from 1");
}

#[test]
fn the_cycles_account_for_every_row_and_lookup() {
    let mut db = drifting("SET probe_order = 'fixed'");
    let sums = "SELECT sum(rows), round(sum(rows * measured_lookups) / 1000)::BIGINT FROM plait.cycles";
    assert_eq!(db.rows(sums), [format!("{ROWS}|{}", (lookups(&mut db) + 500) / 1000)]);
    let mut db = drifting("");
    let foreseen = "count(*) FILTER (WHERE abs(predicted_lookups - measured_lookups) < 0.05)";
    assert_eq!(db.rows(&format!("SELECT 2 * {foreseen} > count(predicted_lookups) FROM plait.cycles")), ["true"]);
}

#[test]
fn explain_analyze_shows_orders_costs_and_reorders_in_100_columns() {
    let mut db = drifting("");
    let plan = db.rows("EXPLAIN ANALYZE out");
    assert!(plan.iter().all(|line| line.chars().count() <= 100), "{plan:#?}");
    for expected in [
        "MultiJoin",
        "dp_pick",
        "predicted",
        "measured",
        "match 0.0",
        "match 1.00",
        "fan-out 1",
        "reordered",
        "state",
        "choosing orders",
    ] {
        assert!(plan.concat().contains(expected), "{expected}: {plan:#?}");
    }
    let is_costed = "SELECT predicted_ns > 0 AND measured_ns > 0 AND as_written_ns > predicted_ns FROM plait.orders";
    assert_eq!(db.rows(&format!("{is_costed} WHERE arriving = 'f'")), ["true"]);
}
