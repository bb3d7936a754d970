//! After every change, a view of a random query equals the naive reference.
//!
//! `PLAIT_TEST_SEEDS=2000` makes a longer run of it.

use std::collections::HashMap;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::reference::{Generator, Joins, Tables};
use crate::support::Database;

const STEPS: usize = 8;
const CHAOS: &str = "SET probe_order = 'random'; SET batch_rows = 2; SET reorder_cycle_rows = 1;";

/// How many insertions and retractions turn one result into the other.
fn distance(before: &[String], after: &[String]) -> i64 {
    let mut counts: HashMap<&String, i64> = HashMap::new();
    before.iter().for_each(|row| *counts.entry(row).or_default() -= 1);
    after.iter().for_each(|row| *counts.entry(row).or_default() += 1);
    counts.values().map(|count| count.abs()).sum()
}

/// Tells whether the query ever had a row.
fn check(seed: u64, joins: Joins, mut db: Database, settings: &str) -> bool {
    let mut dice = SmallRng::seed_from_u64(seed);
    let mut tables = if joins == Joins::Inner && seed.is_multiple_of(2) {
        Tables::append_only(&mut dice)
    } else {
        Tables::changing(&mut dice)
    };
    let view = if joins == Joins::Staged {
        tables = tables.of_whole_numbers();
        Generator::new(&mut dice, joins, &tables).staged_view()
    } else {
        Generator::new(&mut dice, joins, &tables).view()
    };
    let reading = view.reading("v");
    let mut script = format!("{settings}\n{}CREATE MATERIALIZED VIEW v AS {};\n", tables.definitions(), view.sql());

    db.run(&script);
    assert!(db.cluster.is_none() || db.number("SELECT count(*) FROM plait.cluster") == 3, "{script}");
    let (mut before, mut had_rows) = (db.sorted(&reading), false);
    let mut most_emitted = before.len() as i64;
    for _ in 0..STEPS {
        let (untouched, commits) = (tables.clone(), dice.random_bool(0.9));
        let changes: String = (0..dice.random_range(1..=4)).map(|_| tables.change(&mut dice)).collect();
        let transaction = format!("BEGIN;\n{changes}{};\n", if commits { "COMMIT" } else { "ROLLBACK" });
        if !commits {
            tables = untouched;
        }
        script += &transaction;
        db.run(&transaction);
        db.maybe_restart(&mut dice, if db.cluster.is_some() { 0.1 } else { 0.4 });
        let after = db.sorted(&reading);
        view.check(&after, &tables, &format!("seed {seed}:\n{script}"));
        most_emitted += distance(&before, &after);
        had_rows |= !after.is_empty();
        before = after;
    }
    let emitted = db.number("SELECT rows_out FROM plait.operators ORDER BY node DESC LIMIT 1");
    assert!(
        emitted <= most_emitted || tables.have_floats() || joins == Joins::Staged,
        "{emitted} changes where {most_emitted} would do, seed {seed}:\n{script}"
    );
    if tables.are_finite() {
        let lines = db.sorted(&view.reading(&format!("({}) finite", view.sql())));
        view.check(&lines, &tables, &format!("as a finite query, seed {seed}:\n{script}"));
    }
    had_rows
}

fn check_seeds(first: u64, joins: Joins, workers: usize, settings: &str) {
    check_on(first, joins, || Database::with_workers(workers), settings);
}

fn check_on(first: u64, joins: Joins, database: impl Fn() -> Database, settings: &str) {
    let seeds = std::env::var("PLAIT_TEST_SEEDS").map_or(30, |text| text.parse().unwrap());
    let with_rows = (0..seeds).filter(|seed| check(first * 1_000_000 + seed, joins, database(), settings)).count();
    assert!(2 * with_rows as u64 >= seeds, "only {with_rows} of {seeds} queries had any rows");
}

#[test]
fn inner_joins_on_one_worker() {
    check_seeds(1, Joins::Inner, 1, "");
}

#[test]
fn inner_joins_on_two_workers() {
    check_seeds(2, Joins::Inner, 2, "");
}

#[test]
fn inner_joins_on_four_workers_in_random_orders_and_tiny_batches() {
    check_seeds(3, Joins::Inner, 4, CHAOS);
}

#[test]
fn all_joins_on_one_worker() {
    check_seeds(4, Joins::Any, 1, "");
}

#[test]
fn all_joins_on_two_workers() {
    check_seeds(5, Joins::Any, 2, "SET reorder_cycle_rows = 1;");
}

#[test]
fn all_joins_on_four_workers_in_random_orders_and_tiny_batches() {
    check_seeds(6, Joins::Any, 4, CHAOS);
}

#[test]
fn all_joins_unfused() {
    check_seeds(7, Joins::Any, 2, "SET multi_join = off;");
}

#[test]
fn all_joins_across_restarts_and_crashes() {
    check_on(9, Joins::Any, || Database::durable(2), "SET reorder_cycle_rows = 1;");
}

#[test]
fn inner_joins_on_three_nodes() {
    check_on(2, Joins::Inner, || Database::on_cluster(&["", "", ""]), "");
}

#[test]
fn all_joins_on_three_nodes_of_unequal_speed() {
    check_on(6, Joins::Any, || Database::on_cluster(&["", "cpu_cost = 50\nlink_cost = 0.1", ""]), CHAOS);
}

#[test]
fn chains_of_operators_on_two_workers() {
    check_seeds(10, Joins::Staged, 2, "");
}

#[test]
fn chains_of_operators_in_random_orders_and_tiny_batches() {
    check_seeds(11, Joins::Staged, 4, CHAOS);
}

#[test]
fn chains_of_operators_across_restarts_and_crashes() {
    check_on(12, Joins::Staged, || Database::durable(2), "");
}

#[test]
fn chains_of_operators_on_three_nodes() {
    check_on(13, Joins::Staged, || Database::on_cluster(&["", "", ""]), "");
}
