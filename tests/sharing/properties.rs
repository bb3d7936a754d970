//! A query that shares its join gives just what a twin of it gives alone, whatever the others do.
//!
//! `PLAIT_TEST_SEEDS=2000` makes a longer run of it.

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::{Row, add, define, view};
use crate::support::Database;

const STREAMS: [&str; 3] = ["a", "b", "c"];
const SETTINGS: [&str; 3] =
    ["SET batch_rows = 3", "SET probe_order = 'random'; SET reorder_cycle_rows = 1", "SET checkpoint_interval = '5ms'"];

/// What the queries of one case have in common.
struct Family {
    /// Each input's name and stream.
    inputs: Vec<(&'static str, &'static str)>,
    /// The chance that a query's window is by RECENT, and not between the times.
    recent: f64,
}

impl Family {
    fn random(dice: &mut SmallRng) -> Self {
        let streams =
            *[&["a", "b"][..], &["a", "b"], &["a", "b", "c"], &["a", "a"], &["a", "b", "a"]].choose(dice).unwrap();
        let recent = *[0.0, 0.0, 1.0, 0.5].choose(dice).unwrap();
        Self { inputs: ["p", "q", "r"].into_iter().zip(streams.iter().copied()).collect(), recent }
    }

    fn query(&self, dice: &mut SmallRng) -> String {
        let (is_recent, mut from, mut conditions) = (dice.random_bool(self.recent), Vec::new(), Vec::new());
        let span = |seconds: i64| format!("INTERVAL '{seconds}' SECOND");
        for (at, (name, stream)) in self.inputs.iter().enumerate() {
            from.push(match is_recent {
                true => format!("RECENT({stream}, {}) {name}", span(dice.random_range(1..25))),
                false => format!("{stream} {name}"),
            });
            if let Some((other, _)) = self.inputs[..at].choose(dice) {
                conditions.push(format!("{name}.k = {other}.k"));
                let least = dice.random_range(-20..5);
                let (least, most) = (span(least), span(least + dice.random_range(0..25)));
                conditions.extend(
                    (!is_recent).then(|| format!("{name}.ts BETWEEN {other}.ts + {least} AND {other}.ts + {most}")),
                );
            }
            conditions.extend(dice.random_bool(0.25).then(|| format!("{name}.x > {}", dice.random_range(0..8))));
        }
        conditions.extend(dice.random_bool(0.25).then(|| "p.x <= q.y".to_owned()));
        if self.inputs.iter().skip(1).all(|(_, stream)| *stream != "a") {
            from.shuffle(dice);
        }
        let join = format!("FROM {} WHERE {}", from.join(", "), conditions.join(" AND "));
        match dice.random_range(0..6) {
            0 => format!("SELECT p.k, p.x, q.x AS other, q.ts {join}"),
            1 => format!("SELECT p.y + q.x AS total, p.ts {join}"),
            2 => format!("SELECT count(*) AS n {join}"),
            3 => format!("SELECT p.k, max(q.y) AS most, count(DISTINCT p.x) AS kinds {join} GROUP BY p.k"),
            4 if !is_recent => format!(
                "WITH j AS (SELECT p.ts, q.x {join}) SELECT window_start, sum(x) AS total FROM TUMBLE(j, ts, {}) GROUP BY window_start",
                span(7)
            ),
            _ => format!("SELECT p.ts, q.x {join} ORDER BY 1 DESC, 2 LIMIT 5"),
        }
    }
}

/// Gives how many times queries were found sharing a join.
fn check(seed: u64, schedule: &str, is_on_cluster: bool) -> i64 {
    let dice = &mut SmallRng::seed_from_u64(seed);
    let (workers, family) = (dice.random_range(1..=3), Family::random(dice));
    let mut db = match seed % 3 {
        _ if is_on_cluster => Database::on_cluster(&["", "", ""]),
        0 => Database::durable(workers),
        _ => Database::with_workers(workers),
    };
    let (in_files, bad) = (*[0.0, 0.5, 1.0].choose(dice).unwrap(), if dice.random_bool(0.3) { 0.02 } else { 0.0 });
    for stream in STREAMS {
        define(&mut db, stream, dice.random_bool(in_files).then_some(", on_error = 'skip'"));
    }
    let settings = SETTINGS.into_iter().filter(|_| dice.random_bool(0.3)).collect::<Vec<_>>().join(";");
    let (mut running, mut now, mut shared) = (Vec::<(usize, String)>::new(), 30, 0);
    for step in 0..24 {
        if running.len() < 2 || running.len() < 6 && dice.random_bool(0.25) {
            let query = family.query(dice);
            for (name, schedule) in [("alone", "off"), ("sharing", schedule)] {
                db.run(&format!("{settings}; SET shared_window_schedule = '{schedule}'"));
                view(&mut db, &format!("{name}{step}"), &query);
            }
            view(&mut db, &format!("reader{step}"), &format!("SELECT * FROM sharing{step}"));
            running.push((step, query));
        } else if dice.random_bool(0.12) {
            let (gone, _) = running.remove(dice.random_range(0..running.len()));
            db.run(&format!("DROP VIEW alone{gone}; DROP VIEW sharing{gone} CASCADE"));
        }
        db.run("BEGIN");
        for stream in STREAMS {
            let bad = if db.path(&format!("{stream}.csv")).exists() { bad } else { 0.0 };
            let value = |dice: &mut SmallRng| match dice.random_bool(bad) {
                true => "bad",
                false => *["0", "1", "2", "3", "5", "7", "9"].choose(dice).unwrap(),
            };
            let count = *[0, 1, 2, 4, 12].choose(dice).unwrap();
            let spread = *[3, 3, 12].choose(dice).unwrap();
            // Some are late.
            let rows: Vec<Row> = (0..count)
                .map(|_| (dice.random_range(0..3), value(dice), value(dice), now + dice.random_range(-spread..2)))
                .collect();
            if !rows.is_empty() {
                add(&mut db, stream, &rows);
            }
        }
        db.run("COMMIT");
        now += dice.random_range(0..6);
        db.maybe_restart(dice, 0.15);
        if in_files > 0.0 {
            if dice.random_bool(0.4) {
                continue;
            }
            db.run("WAIT");
        }
        for (made, query) in &running {
            let case = format!("seed {seed}, {schedule}, step {step}, made at {made}: {query}");
            let [alone, sharing, reader] =
                ["alone", "sharing", "reader"].map(|name| db.sorted(&format!("FROM {name}{made}")));
            assert_eq!((&sharing, &reader), (&alone, &alone), "{case}");
            // A row that is read again after a restart is counted again.
            if !db.path("data").exists() {
                let [alone, sharing] = ["alone", "sharing"].map(|name| {
                    db.rows(&format!("SELECT late, skipped, watermark FROM plait.queries WHERE name = '{name}{made}'"))
                });
                assert_eq!(sharing, alone, "{case}");
            }
        }
        shared += db.number("SELECT count(*) FROM plait.operators WHERE operator = 'MultiJoin' AND queries > 1");
    }
    shared
}

fn check_schedule(schedule: &str, first: u64) {
    let seeds = std::env::var("PLAIT_TEST_SEEDS").map_or(9, |seeds| seeds.parse().unwrap());
    let sharing = (first..first + seeds).filter(|&seed| check(seed, schedule, false) > 0).count() as u64;
    assert!(sharing * 4 >= seeds * 3, "only {sharing} of {seeds} cases shared a join");
}

#[test]
fn shared_output_equals_unshared_under_mqt() {
    check_schedule("mqt", 0);
}

#[test]
fn shared_output_equals_unshared_under_lwo() {
    check_schedule("lwo", 100_000);
}

#[test]
fn shared_output_equals_unshared_under_swf() {
    check_schedule("swf", 200_000);
}

#[test]
fn shared_output_equals_unshared_on_a_cluster() {
    let seeds = std::env::var("PLAIT_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    assert!((300_000..300_000 + seeds).map(|seed| check(seed, "mqt", true)).sum::<i64>() > 0);
}
