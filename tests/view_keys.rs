//! The keys that are derived for materialized views.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::Database;

/// The columns that DESCRIBE marks as the key.
fn key_of(db: &mut Database, view: &str) -> Vec<String> {
    let rows = db.rows(&format!("DESCRIBE {view}"));
    rows.iter().filter(|row| row.ends_with("|KEY")).map(|row| row.split('|').next().unwrap().to_owned()).collect()
}

#[test]
fn a_key_is_found_where_there_is_one() {
    let mut db = Database::new();
    db.run(
        "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR); CREATE TABLE notes (user_id INT, text VARCHAR);
         CREATE TABLE orders (id BIGINT PRIMARY KEY, user_id BIGINT, total INT);
         CREATE STREAM prices (item INT PRIMARY KEY, price INT);
         CREATE STREAM clicks (page INT, ts TIMESTAMP, WATERMARK FOR ts AS ts);
         CREATE STREAM brief (id INT PRIMARY KEY, n INT) WITH (ttl = '1h');
         CREATE MATERIALIZED VIEW spent AS SELECT sum(total) AS total, user_id FROM orders GROUP BY user_id",
    );
    for (query, key) in [
        ("SELECT total, id FROM orders WHERE total > 0", "id"),
        ("SELECT total FROM orders", ""),
        ("SELECT id % 2 AS id FROM orders", ""),
        ("SELECT price, item FROM prices", "item"),
        ("SELECT DISTINCT text, user_id FROM notes", "text user_id"),
        ("SELECT text FROM notes GROUP BY text, user_id", ""),
        ("SELECT * FROM spent WHERE total > 1", "user_id"),
        ("SELECT name, o.id FROM orders o JOIN users u ON u.id = o.user_id", "id"),
        ("SELECT name, o.id FROM orders o LEFT JOIN users u ON u.id = o.user_id", "id"),
        ("SELECT u.id AS u, o.id AS o FROM users u LEFT JOIN orders o ON u.id = o.user_id", "u o"),
        ("SELECT u.id, total FROM users u JOIN orders o ON u.id = o.user_id", ""),
        ("SELECT u.id, total FROM users u JOIN spent s ON u.id = s.user_id", "id"),
        ("SELECT u.id, text FROM users u JOIN notes n ON u.id = n.user_id", ""),
        ("SELECT id FROM users WHERE id IN (SELECT user_id FROM notes)", "id"),
        ("SELECT id, (SELECT count(*) FROM notes) AS n FROM users", "id"),
        ("SELECT u.id AS u, o.id AS o FROM users u FULL JOIN orders o ON u.id = o.user_id", ""),
        ("SELECT id FROM users UNION ALL SELECT id FROM users", ""),
        ("SELECT id FROM users UNION SELECT user_id FROM notes", "id"),
        ("SELECT b.id, name FROM brief b JOIN users u ON u.id = b.n", ""),
        (
            "SELECT text, user_id FROM (SELECT *, row_number() OVER (PARTITION BY user_id ORDER BY text) AS r FROM notes)
             WHERE r = 1",
            "user_id",
        ),
        (
            "SELECT window_start, page, count(*) FROM TUMBLE(clicks, ts, INTERVAL '1' MINUTE) GROUP BY 1, 2",
            "window_start page",
        ),
    ] {
        db.run(&format!("CREATE MATERIALIZED VIEW v AS {query}"));
        assert_eq!(key_of(&mut db, "v").join(" "), key, "{query}");
        db.run("DROP VIEW v");
    }
}

const TABLES: &str = "CREATE TABLE one (a INT PRIMARY KEY, b BIGINT, c INT);
    CREATE TABLE two (a BIGINT, b INT, c INT, PRIMARY KEY (a, b)); CREATE TABLE bag (a INT, b INT, c BIGINT)";

/// A query with the columns a, b and c.
fn random_query(dice: &mut SmallRng, depth: u32) -> String {
    if depth == 0 {
        return format!("SELECT * FROM {}", ["one", "one", "two", "bag"].choose(dice).unwrap());
    }
    let [left, right] = [depth - 1, dice.random_range(0..depth)].map(|depth| random_query(dice, depth));
    let [p, q, r, s] = [(); 4].map(|()| *["a", "a", "b", "c"].choose(dice).unwrap());
    let [x, y, z] = [(); 3].map(|()| *["l.a", "l.a", "l.b", "l.c", "r.a", "r.a", "r.b", "r.c"].choose(dice).unwrap());
    let join = *["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"].choose(dice).unwrap();
    let test = *["=", "=", "=", "=", "IS NOT DISTINCT FROM", "<"].choose(dice).unwrap();
    match dice.random_range(0..12) {
        0 => format!("SELECT {p} AS a, {q}::BIGINT AS b, {r} % 2 AS c FROM ({left}) l WHERE {s} IS DISTINCT FROM 1"),
        1 => format!("SELECT l.{p} AS a, count(*) AS b, max(l.{q}) AS c FROM ({left}) l GROUP BY l.{p}"),
        2 => format!("SELECT l.{p} AS a, l.{q} AS b, count(*) AS c FROM ({left}) l GROUP BY l.{p}, l.{q}, l.{r}"),
        3 => format!(
            "SELECT a, b, n AS c FROM (SELECT *, row_number() OVER (PARTITION BY {p} ORDER BY a, b, c) AS n
             FROM ({left}) l) t WHERE n <= {}",
            dice.random_range(1..=2)
        ),
        4 => format!("SELECT * FROM ({left}) l WHERE NOT EXISTS (SELECT 1 FROM ({right}) r WHERE l.{p} = r.{q} + 2)"),
        5 => format!("({left}) UNION {} ({right})", ["ALL", ""].choose(dice).unwrap()),
        6 => format!(
            "SELECT {x} AS a, {y} AS b, m.{s} AS c FROM ({left}) l {join} ({right}) r ON l.{p} = r.{q}
             LEFT JOIN one m ON m.{r} = {z}"
        ),
        _ => format!("SELECT {x} AS a, {y} AS b, {z} AS c FROM ({left}) l {join} ({right}) r ON l.{p} {test} r.{q}"),
    }
}

fn fill(db: &mut Database, dice: &mut SmallRng) {
    let mut script = String::from("BEGIN; DELETE FROM one; DELETE FROM two; DELETE FROM bag;");
    for row in 0..6 {
        let [a, b, c] = [(); 3].map(|()| *["NULL", "0", "1", "1", "2", "7"].choose(dice).unwrap());
        script += &format!(
            "INSERT INTO one VALUES ({row}, {b}, {c}); INSERT INTO two VALUES ({}, {}, {a});
             INSERT INTO bag VALUES ({a}, {b}, {c});",
            row / 2,
            row % 2
        );
    }
    db.run(&(script + "COMMIT"));
}

/// The rows come from the query itself, since a view with a wrong key could hide its duplicates.
#[test]
fn no_two_rows_of_a_random_query_share_its_derived_key() {
    let seeds = std::env::var("PLAIT_TEST_SEEDS").map_or(150, |text| text.parse().unwrap());
    let mut db = Database::with_workers(2);
    db.run(TABLES);
    let mut with_key = 0;
    for seed in 0..seeds {
        let dice = &mut SmallRng::seed_from_u64(seed);
        let depth = dice.random_range(1..=3);
        let query = random_query(dice, depth);
        db.run(&format!("CREATE MATERIALIZED VIEW v AS {query}"));
        let key = key_of(&mut db, "v").join(", ");
        if !key.is_empty() {
            with_key += 1;
            fill(&mut db, dice);
            let shared = db.rows(&format!("SELECT {key} FROM ({query}) q GROUP BY {key} HAVING count(*) > 1"));
            assert!(shared.is_empty(), "rows share {shared:?} in ({key}), with seed {seed}: {query}");
            assert_eq!(db.sorted("SELECT * FROM v"), db.sorted(&query), "seed {seed}: {query}");
        }
        db.run("DROP VIEW v");
    }
    assert!(5 * with_key >= seeds, "only {with_key} of {seeds} queries had a key");
}
