//! Filters test their conditions by rank, which changes neither their results nor whether they fail.

use std::fmt::Write;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use serde_json::Value;

use crate::support::Database;

const ROWS: u64 = 60_000;

fn conditions(db: &mut Database, subject: &str) -> Vec<Value> {
    let operators = db.operators(&format!("ANALYZE FORMAT JSON {subject}"));
    let filter = operators.iter().find(|node| node["operator"] == "Filter").unwrap();
    filter["conditions"].as_array().unwrap().clone()
}

/// `a` rejects nothing in the first half and 99 rows in 100 in the second. `b` does the opposite.
fn drifting(settings: &str) -> (Database, Vec<Value>) {
    let (mut db, mut rows) = (Database::with_workers(1), "a,b\n".to_owned());
    for row in 0..ROWS {
        let rare = u8::from(row % 100 == 0);
        let (a, b) = if row < ROWS / 2 { (1, rare) } else { (rare, 1) };
        writeln!(rows, "{a},{b}").unwrap();
    }
    db.write("rows.csv", rows);
    db.run(&format!(
        "SET reorder_cycle_rows = 5000; SET batch_rows = 500; SET reorder_cycle_time = '1h'; {settings};
         CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM '$DIR/rows.csv' WHERE a * a > 0 AND b * b > 0; WAIT"
    ));
    assert_eq!(db.number("SELECT * FROM v"), ROWS as i64 / 100);
    let conditions = conditions(&mut db, "v");
    (db, conditions)
}

fn tested(conditions: &[Value]) -> u64 {
    conditions.iter().map(|condition| condition["tested"].as_u64().unwrap()).sum()
}

#[test]
fn the_order_follows_the_data_unless_that_is_switched_off() {
    let ((mut db, ranked), (_, written)) =
        (drifting("SET reorder_filters = on"), drifting("SET reorder_filters = off"));
    assert!(tested(&written) > ROWS * 3 / 2 && tested(&ranked) < tested(&written) - ROWS / 4, "{ranked:?} {written:?}");
    let rates: Vec<_> =
        ranked.iter().map(|condition| (condition["pass_rate"].as_f64().unwrap() * 100.0).round()).collect();
    assert_eq!(rates, [1.0, 100.0]);
    assert!(ranked.iter().all(|condition| condition["cost_ns"].as_f64().unwrap() > 0.0));
    let text = db.explain("ANALYZE v");
    assert!(text.contains("in this order, after 2 reorders") && text.contains("ns  a * a > 0\n"), "{text}");
}

#[test]
fn a_condition_that_often_fails_stays_behind_its_guard() {
    let mut db = Database::new();
    db.write("rows.csv", (0..ROWS).fold("x\n".to_owned(), |rows, row| rows + &format!("{}\n", row % 50)));
    let query = "SELECT count(*) FROM '$DIR/rows.csv' WHERE 100 / x > 50 AND x <> 0";
    assert_eq!(db.number(query), ROWS as i64 / 50);
    assert_eq!(conditions(&mut db, query)[0]["condition"], "x != 0");
}

#[test]
fn a_condition_of_unbounded_cost_never_meets_a_row_that_its_guard_rejects() {
    let mut db = Database::new();
    let size = |row: u64| if row.is_multiple_of(2) { row % 10 } else { 1 << 40 };
    db.write("rows.csv", (0..2000).fold("n\n".to_owned(), |rows, row| rows + &format!("{}\n", size(row))));
    for costly in ["cardinality(range(n)) > 3", "length(repeat('x', n)) > 3"] {
        let query = format!("SELECT count(*) FROM '$DIR/rows.csv' WHERE {costly} AND n * 2 < 100");
        assert_eq!(db.number(&query), 600);
        let last = &conditions(&mut db, &query)[1];
        assert_eq!((last["pass_rate"].as_f64().unwrap() * 10.0).round(), 6.0, "{last}");
    }
}

#[test]
fn a_condition_that_begins_to_fail_goes_back_behind_its_guard_at_once() {
    let mut db = Database::with_workers(1);
    let divisor = |row: u64| if row < 1000 { 1 + row % 50 } else { 0 };
    db.write("rows.csv", (0..5000).fold("x\n".to_owned(), |rows, row| rows + &format!("{}\n", divisor(row))));
    db.run("SET batch_rows = 100; SET reorder_cycle_time = '1h'");
    let conditions = conditions(&mut db, "SELECT count(*) FROM '$DIR/rows.csv' WHERE 100 / x > 50 AND x <> 0");
    assert_eq!(conditions[0]["condition"], "x != 0");
    assert!(tested(&conditions[1..]) < 2000, "{conditions:?}");
}

/// The outcome is `None` for an error.
type Condition = (&'static str, fn(i64, i64) -> Option<bool>);

#[test]
fn no_order_changes_the_result_or_whether_it_fails() {
    let mut all: [Condition; 7] = [
        ("x <> 0", |x, _| Some(x != 0)),
        ("x * x > 0", |x, _| Some(x != 0)),
        ("y > 20", |_, y| Some(y > 20)),
        ("y / x > 1", |x, y| Some(y.checked_div(x)? > 1)),
        ("1000 / y < 30", |_, y| Some(1000_i64.checked_div(y)? < 30)),
        ("y % (x - 7) = 0", |x, y| Some(y.checked_rem(x - 7)? == 0)),
        ("CAST(y AS VARCHAR) LIKE '%1%'", |_, y| Some(y.to_string().contains('1'))),
    ];
    let (mut db, mut dice, mut failures) = (Database::new(), SmallRng::seed_from_u64(1), 0);
    let rows: Vec<(i64, i64)> = (0..2000).map(|_| (dice.random_range(0..60), dice.random_range(0..200))).collect();
    db.write("rows.csv", rows.iter().fold("x,y\n".to_owned(), |text, (x, y)| text + &format!("{x},{y}\n")));
    db.run("SET reorder_cycle_rows = 40; SET batch_rows = 20");
    for _ in 0..60 {
        all.shuffle(&mut dice);
        let chosen = &all[..dice.random_range(2..=5)];
        let outcomes = |&(x, y): &(i64, i64)| chosen.iter().map(move |(_, holds)| holds(x, y));
        let kept: Vec<_> = rows.iter().filter(|row| outcomes(row).all(|outcome| outcome != Some(false))).collect();
        let fails = kept.iter().any(|row| outcomes(row).any(|outcome| outcome.is_none()));
        let texts: Vec<_> = chosen.iter().map(|(text, _)| *text).collect();
        let query = format!("SELECT count(*) FROM '$DIR/rows.csv' WHERE {}", texts.join(" AND "));
        assert_eq!(db.try_rows(&query).ok(), (!fails).then(|| vec![kept.len().to_string()]), "{query}");
        failures += u32::from(fails);
    }
    assert!((10..50).contains(&failures), "{failures}");
}
