//! Each kind of timed join equals the batch answer, for input that is out of order within its watermark's delay.
//!
//! `PLAIT_TEST_SEEDS=2000` makes a longer run of it.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::csv;
use super::model::{self, DELAY, Join, Kind, Link, Query, Row, Windows};
use crate::support::Database;

const SETTINGS: [(usize, &str); 4] = [
    (1, "SET probe_order = 'random'; SET reorder_cycle_rows = 1;"),
    (2, "SET reorder_cycle_rows = 1;"),
    (4, "SET probe_order = 'random'; SET batch_rows = 3; SET reorder_cycle_rows = 1;"),
    (2, "SET multi_join = off;"),
];

#[derive(Clone, Copy, PartialEq)]
enum Family {
    InnerIntervals,
    Intervals,
    Temporal,
    Windows,
    Ttl,
}

fn generate(dice: &mut SmallRng, family: Family) -> Query {
    let inputs = match family {
        Family::Ttl => 2,
        Family::Windows => dice.random_range(1..=3),
        _ => dice.random_range(2..=4),
    };
    let by_start = dice.random_bool(0.4);
    let mut windows = |_| {
        (family == Family::Windows).then(|| {
            let counts_rows = !by_start && dice.random_bool(0.25);
            Windows::random(dice, counts_rows)
        })
    };
    let mut query = Query {
        joins: Vec::new(),
        windows: (0..inputs).map(&mut windows).collect(),
        grouped: None,
        is_grouped_by_window: false,
    };
    let mut parents = vec![0];
    for input in 1..inputs {
        let least = dice.random_range(-8..4);
        let link = match family {
            Family::Windows if by_start => Link::SameStart,
            Family::Windows => Link::SameWindow,
            Family::Ttl => Link::Ttl(least + 9),
            Family::Temporal if input == 1 || dice.random_bool(0.4) => Link::AsOf,
            _ if input == 1 && dice.random_bool(0.3) => Link::Within(least + 8),
            _ => Link::Between(least, least + dice.random_range(0..9)),
        };
        let kinds: &[Kind] = match (family, link) {
            (Family::InnerIntervals, _) => &[Kind::Inner],
            (_, Link::AsOf | Link::Within(_)) => &[Kind::Inner, Kind::Left],
            (Family::Windows, _) if dice.random_bool(0.6) => &[Kind::Inner],
            _ if inputs == 2 => &[Kind::Inner, Kind::Left, Kind::Full, Kind::Semi, Kind::Anti, Kind::Mark],
            _ => &[Kind::Inner, Kind::Left, Kind::Left, Kind::Semi, Kind::Anti, Kind::Mark],
        };
        let (kind, is_keyed) = (*kinds.choose(dice).unwrap(), matches!(link, Link::AsOf) || dice.random_bool(0.85));
        query.joins.push(Join {
            kind,
            link,
            parent: *parents.choose(dice).unwrap(),
            is_keyed,
            is_picky: dice.random_bool(0.3),
        });
        parents.extend(
            (matches!(kind, Kind::Inner | Kind::Left | Kind::Full) && !matches!(link, Link::AsOf)).then_some(input),
        );
    }
    let is_full = query.joins.iter().any(|join| join.kind == Kind::Full);
    match family {
        Family::Windows => query.is_grouped_by_window = !is_full && dice.random_bool(0.5),
        _ => {
            query.grouped =
                dice.random_bool(0.3).then(|| (*parents.choose(dice).unwrap(), Windows::random(dice, false)))
        }
    }
    query
}

fn define(db: &mut Database, query: &Query, source: impl Fn(usize) -> Option<String>) {
    let ttl = query
        .joins
        .iter()
        .find_map(|join| if let Link::Ttl(ttl) = join.link { Some(format!("ttl = '{ttl}s'")) } else { None });
    for input in 0..query.inputs() {
        let options: Vec<String> = source(input).into_iter().chain(ttl.clone()).collect();
        let options = if options.is_empty() { String::new() } else { format!("WITH ({})", options.join(", ")) };
        let key = if query.is_versioned(input) { ", PRIMARY KEY (k)" } else { "" };
        let watermark = format!("WATERMARK FOR ts AS ts - INTERVAL '{DELAY}' SECOND");
        db.run(&format!("CREATE STREAM s{input} (id BIGINT, k BIGINT, ts TIMESTAMP{key}, {watermark}) {options}"));
    }
}

fn tuples(rows: &[Row]) -> Vec<(i64, i64, i64)> {
    rows.iter().map(|row| (row.id, row.k, row.ts)).collect()
}

/// The rows come a few at a time, from one stream or another. A last row far ahead then closes everything.
fn check_inserted(mut db: Database, query: &Query, data: &[Vec<Row>], dice: &mut SmallRng, case: &str) {
    define(&mut db, query, |_| None);
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {}", query.sql()));
    assert!(db.cluster.is_none() || db.number("SELECT count(*) FROM plait.cluster") == 3, "{case}");
    let mut unsent: Vec<&[Row]> = data.iter().map(Vec::as_slice).collect();
    while unsent.iter().any(|rows| !rows.is_empty()) {
        db.run("BEGIN");
        for (input, rows) in unsent.iter_mut().enumerate() {
            let sent = rows.split_off(..dice.random_range(0..9).min(rows.len())).unwrap();
            if !sent.is_empty() {
                db.insert(&format!("s{input}"), &tuples(sent));
            }
        }
        db.run("COMMIT");
        db.maybe_restart(dice, if db.cluster.is_some() { 0.05 } else { 0.25 });
    }
    let has_eager_padding = query
        .joins
        .iter()
        .any(|join| matches!(join.link, Link::Ttl(_)) && !matches!(join.kind, Kind::Inner | Kind::Semi));
    // A chain of joins cannot always see a bound that passes through an optional input.
    let is_fused = !case.contains("multi_join = off") && db.joins("v").len() <= 1;
    assert!(!is_fused || db.view_retracts() == (has_eager_padding && query.grouped.is_none()), "{case}");
    (0..query.inputs()).for_each(|input| db.insert(&format!("s{input}"), &[(LAST, LAST + input as i64, 100_000)]));
    let is_real = |line: &String| !line.split('|').any(|value| value.parse().is_ok_and(|number: i64| number >= LAST));
    assert_eq!(db.view().into_iter().filter(is_real).collect::<Vec<_>>(), query.answer(data), "{case}");
    let stored = db.number("SELECT coalesce(max(state_rows), 0) FROM plait.operators");
    assert!(!is_fused || stored <= 7 * query.inputs() as i64, "{stored} rows are left in {case}");
}

/// The id of the rows that only move the watermark. It is above any figure that real rows give.
const LAST: i64 = 1_000_000_000;

/// Gives the number of rows in the answer.
fn check(seed: u64, family: Family, (workers, settings): (usize, &str), nodes: usize) -> usize {
    let dice = &mut SmallRng::seed_from_u64(seed);
    let query = generate(dice, family);
    let most = if query.inputs() > 2 { 36 } else { 80 };
    let data: Vec<Vec<Row>> = (0..query.inputs()).map(|_| model::rows(dice, most)).collect();
    let (sql, answer) = (query.sql(), query.answer(&data));
    let case = format!("seed {seed}, {workers} workers, {settings}\n{sql}");
    let database = || {
        let mut db = match seed % 3 {
            _ if nodes > 1 => Database::on_cluster(&vec![""; nodes]),
            2 => Database::durable(workers),
            _ => Database::with_workers(workers),
        };
        db.run(settings);
        db
    };
    // Rows that close windows of time would fall into windows of rows, and ids pass at each input's own rate.
    if query.windows.iter().flatten().all(|windows| !windows.counts_rows) {
        check_inserted(database(), &query, &data, dice, &case);
    }
    let mut db = database();
    for (input, rows) in data.iter().enumerate() {
        // Ties between files fall by file, which the model does not know.
        let has_ties = query.is_versioned(input) || query.windows[input].is_some_and(|windows| windows.counts_rows);
        let files = if has_ties { 1 } else { dice.random_range(1..4) };
        (0..files).for_each(|file| {
            db.write(&format!("s{input}/{file}.csv"), csv(tuples(rows).into_iter().skip(file).step_by(files)))
        });
    }
    let rate = if seed.is_multiple_of(2) { ", rate = 1500" } else { "" };
    define(&mut db, &query, |input| Some(format!("path = '$DIR/s{input}'{rate}")));
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {sql}"));
    for _ in 0..3 {
        std::thread::sleep(std::time::Duration::from_millis(dice.random_range(0..12)));
        db.maybe_restart(dice, 1.0);
    }
    db.run("WAIT");
    assert_eq!(db.view(), answer, "as a view of files, {case}");
    assert_eq!(db.sorted(&sql), answer, "as a finite query, {case}");
    answer.len()
}

fn check_seeds(family: Family) {
    let seeds = std::env::var("PLAIT_TEST_SEEDS").map_or(24, |text| text.parse().unwrap());
    let has_rows =
        |&seed: &u64| check(family as u64 * 1_000_000 + seed, family, SETTINGS[seed as usize / 2 % 4], 1) > 0;
    let with_rows = (0..seeds).filter(has_rows).count();
    assert!(2 * with_rows as u64 >= seeds, "only {with_rows} of {seeds} queries had any rows");
}

#[test]
fn inner_interval_joins() {
    check_seeds(Family::InnerIntervals);
}

#[test]
fn outer_semi_and_anti_interval_joins() {
    check_seeds(Family::Intervals);
}

#[test]
fn temporal_joins_among_others() {
    check_seeds(Family::Temporal);
}

#[test]
fn window_joins_and_aggregates() {
    check_seeds(Family::Windows);
}

#[test]
fn joins_with_a_ttl() {
    check_seeds(Family::Ttl);
}

#[test]
fn every_kind_on_three_nodes() {
    let seeds = std::env::var("PLAIT_TEST_SEEDS").map_or(15, |text| text.parse().unwrap());
    let families = [Family::InnerIntervals, Family::Intervals, Family::Temporal, Family::Windows, Family::Ttl];
    let has_rows = |&seed: &u64| check(9_000_000 + seed, families[seed as usize % 5], SETTINGS[1], 3) > 0;
    let with_rows = (0..seeds).filter(has_rows).count();
    assert!(2 * with_rows as u64 >= seeds, "only {with_rows} of {seeds} queries had any rows");
}
