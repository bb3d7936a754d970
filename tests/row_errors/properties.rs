//! Bad rows come and go at random. Queries that cannot fail say what the views and the sink must show.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::net_output;
use crate::support::Database;

/// A query, the same with its bad rows left out, and one that has a row just when there is a bad one.
const CASES: [[&str; 3]; 9] = [
    ["SELECT k, 12 / n AS x FROM a", "SELECT k, 12 / n FROM a WHERE n <> 0", "SELECT * FROM a WHERE n = 0"],
    [
        "SELECT k, n FROM a WHERE 12 / n > 3 AND k > 0",
        "SELECT k, n FROM a WHERE 12 / nullif(n, 0) > 3 AND k > 0",
        "SELECT * FROM a WHERE n = 0 AND k > 0",
    ],
    [
        "SELECT k, sum(12 / n) AS x FROM a GROUP BY k",
        "SELECT k, sum(12 / n) FROM a WHERE n <> 0 GROUP BY k",
        "SELECT * FROM a WHERE n = 0",
    ],
    [
        "SELECT k, 12 / (count(*) - 3) AS x FROM a GROUP BY k",
        "SELECT k, 12 / nullif(count(*) - 3, 0) FROM a GROUP BY k HAVING count(*) <> 3",
        "SELECT k FROM a GROUP BY k HAVING count(*) = 3",
    ],
    [
        "SELECT a.k, b.n FROM a JOIN b ON a.k = b.k AND 12 / (a.n - b.n) > 3",
        "SELECT a.k, b.n FROM a JOIN b ON a.k = b.k AND 12 / nullif(a.n - b.n, 0) > 3",
        "SELECT * FROM a JOIN b USING (k, n)",
    ],
    [
        "SELECT a.k, coalesce(b.n, -1) AS x FROM a LEFT JOIN b ON a.k = b.k AND 12 / (a.n - b.n) > 3",
        "SELECT a.k, coalesce(b.n, -1) FROM a LEFT JOIN b ON a.k = b.k AND 12 / nullif(a.n - b.n, 0) > 3",
        "SELECT * FROM a JOIN b USING (k, n)",
    ],
    [
        "SELECT coalesce(a.k, -1) AS k, coalesce(b.n, -1) AS x FROM a FULL JOIN b ON a.k = b.k AND 12 / (a.n - b.n) > 3",
        "SELECT coalesce(a.k, -1), coalesce(b.n, -1) FROM a FULL JOIN b ON a.k = b.k AND 12 / nullif(a.n - b.n, 0) > 3",
        "SELECT * FROM a JOIN b USING (k, n)",
    ],
    [
        "SELECT * FROM a WHERE EXISTS (SELECT 1 FROM b WHERE a.k = b.k AND 12 / (a.n - b.n) > 3)",
        "SELECT * FROM a WHERE EXISTS (SELECT 1 FROM b WHERE a.k = b.k AND 12 / nullif(a.n - b.n, 0) > 3)",
        "SELECT * FROM a JOIN b USING (k, n)",
    ],
    [
        "SELECT * FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE a.k = b.k AND 12 / (a.n - b.n) > 3)",
        "SELECT * FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE a.k = b.k AND 12 / nullif(a.n - b.n, 0) > 3)",
        "SELECT * FROM a JOIN b USING (k, n)",
    ],
];

fn change(dice: &mut SmallRng) -> String {
    let table = ["a", "b"][dice.random_range(0..2)];
    let k = dice.random_range(0..3);
    let n = dice.random_range(0..4);
    match dice.random_range(0..6) {
        0 => format!("DELETE FROM {table} WHERE k = {k}"),
        1 => format!("DELETE FROM {table} WHERE n = {n} OR n = 0"),
        2 => format!("UPDATE {table} SET n = (n + 1) % 4 WHERE k = {k}"),
        3 => format!("INSERT INTO {table} VALUES ({k}, {n}), ({k}, {n})"),
        _ => format!("INSERT INTO {table} VALUES ({k}, {n})"),
    }
}

/// Gives how many of the steps ended with an error.
fn check(mut db: Database, [query, guarded, bad]: [&str; 3], seed: u64, steps: usize) -> usize {
    let mut dice = SmallRng::seed_from_u64(seed);
    db.run(&format!(
        "CREATE TABLE a (k BIGINT, n BIGINT); CREATE TABLE b (k BIGINT, n BIGINT);
         CREATE MATERIALIZED VIEW strict AS {query}; CREATE MATERIALIZED VIEW above AS FROM strict;
         CREATE MATERIALIZED VIEW lenient WITH (on_error = 'skip') AS {query};
         CREATE SINK out WITH (path = '$DIR/out', format = 'csv') AS {query}"
    ));
    let mut last_clean = Vec::new();
    let mut bad_steps = 0;
    for step in 0..steps {
        db.run(&format!("BEGIN; {}; {}; COMMIT", change(&mut dice), change(&mut dice)));
        db.maybe_restart(&mut dice, 0.1);
        let context = format!("{query}, seed {seed}, step {step}");
        let expected = db.sorted(guarded);
        assert_eq!(db.sorted("FROM lenient"), expected, "{context}");
        if db.rows(bad).is_empty() {
            assert_eq!(db.sorted("FROM strict"), expected, "{context}");
            assert_eq!(db.sorted("FROM above"), expected, "{context}");
            db.run("WAIT");
            last_clean = expected;
        } else {
            for statement in ["FROM strict", "FROM above", "WAIT"] {
                db.fails(statement, "division by zero");
            }
            bad_steps += 1;
        }
        assert_eq!(net_output(&db), last_clean, "{context}");
    }
    bad_steps
}

#[test]
fn errors_stand_just_while_their_rows_do_through_restarts() {
    const STEPS: usize = 40;
    let bad_steps: usize =
        CASES.into_iter().zip(0..).map(|(case, seed)| check(Database::durable(3), case, seed, STEPS)).sum();
    assert!((STEPS..(CASES.len() - 1) * STEPS).contains(&bad_steps), "{bad_steps}");
}

#[test]
fn so_they_do_on_a_cluster() {
    let bad_steps: usize =
        [3, 4, 5].into_iter().map(|at| check(Database::on_cluster(&["", ""]), CASES[at], 20 + at as u64, 25)).sum();
    assert!(bad_steps > 0);
}
