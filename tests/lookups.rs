//! Peeks, and lookups by key.

use futures_util::TryStreamExt;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::Database;

/// A query of `n`, for every number with up to so many digits.
fn numbers(digits: u32) -> String {
    let table = |place| format!("(VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)) d{place} (n)");
    let terms: Vec<String> = (0..digits).map(|place| format!("{} * d{place}.n", 10_u32.pow(place))).collect();
    format!("SELECT {} AS n FROM {}", terms.join(" + "), (0..digits).map(table).collect::<Vec<_>>().join(", "))
}

/// For each scan, its index and how many rows it read.
fn scans(db: &mut Database, query: &str) -> Vec<(Option<String>, u64)> {
    let operators = db.operators(&format!("ANALYZE FORMAT JSON {query}"));
    let scans = operators.iter().filter(|node| node["operator"] == "Scan");
    scans.map(|scan| (scan["index"].as_str().map(str::to_owned), scan["rows_out"].as_u64().unwrap())).collect()
}

#[test]
fn a_lookup_reads_only_the_rows_that_it_finds() {
    let mut db = Database::new();
    db.run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, a BIGINT, b TEXT, price DECIMAL(7,2));
         INSERT INTO t SELECT n, n % 100, 'b' || n % 7, n / 4.0 FROM ({});
         CREATE MATERIALIZED VIEW v AS SELECT a, b, count(*) FROM t GROUP BY a, b;
         CREATE INDEX by_a ON t (a); CREATE INDEX by_both ON t (b, a); CREATE INDEX by_price ON t (price)",
        numbers(4)
    ));
    let key = "the primary key (id)";
    for (query, index, rows) in [
        ("SELECT * FROM t WHERE id = 7", key, 1),
        ("SELECT * FROM t WHERE 7::BIGINT = id AND a = 7", key, 1),
        ("SELECT * FROM t WHERE id IN (1, 2, 2, NULL, 3000000000)", key, 2),
        ("SELECT * FROM t WHERE id = 1 OR id = 2 AND a > 0", key, 2),
        ("SELECT * FROM t WHERE id = ANY('{1,2,3,4,5}')", key, 5),
        ("SELECT sum(a) FROM t WHERE id = 2.0", key, 1),
        ("SELECT * FROM t WHERE a = 7 ORDER BY id", "an index on (a)", 100),
        ("SELECT * FROM t WHERE a = 7 AND b = 'b0'", "an index on (b, a)", 15),
        ("SELECT * FROM t WHERE price IN (0.25, 1, 1.5, 1e20)", "an index on (price)", 3),
        ("SELECT * FROM v WHERE a IN (1, 2, 3) AND b IN ('b1', 'b2')", "its key (a, b)", 6),
        ("SELECT * FROM v WHERE (a, b) IN ((1, 'b1'), (2, 'b2'))", "its key (a, b)", 2),
    ] {
        assert_eq!(scans(&mut db, query), [(Some(index.to_owned()), rows)], "{query}");
    }
    for query in ["SELECT * FROM t WHERE id = 1 OR a = 1", "SELECT * FROM t WHERE id NOT IN (1, 2, 3, 4)"] {
        assert_eq!(scans(&mut db, query), [(None, 10_000)], "{query}");
    }
    let join = "SELECT * FROM t x JOIN t y ON x.b = y.b WHERE x.id = 1 AND y.id IN (8, 9)";
    assert_eq!(scans(&mut db, join), [(Some(key.to_owned()), 1), (Some(key.to_owned()), 2)]);
    assert!(db.rows("EXPLAIN SELECT * FROM t WHERE a = 1").iter().any(|line| line.contains("[by an index on (a)]")));
    db.run("DROP INDEX by_a");
    assert_eq!(scans(&mut db, "SELECT * FROM t WHERE a = 1"), [(None, 10_000)]);
}

type Row = (i64, i64, Option<i64>);
type Test = Box<dyn Fn(&Row) -> bool>;

/// A condition on the columns `id`, `a` and `b`, as SQL and as a function.
fn condition(random: &mut SmallRng) -> (String, Test) {
    let [x, y, z] = [(); 3].map(|()| random.random_range(0..8));
    match random.random_range(0..8) {
        0 => (format!("id = {x}"), Box::new(move |row| row.0 == x)),
        1 => (format!("id IN ({x}, {y}, {z}, NULL, {x})"), Box::new(move |row| [x, y, z].contains(&row.0))),
        2 => (format!("b = {x}"), Box::new(move |row| row.2 == Some(x))),
        3 => (format!("b = ANY('{{{x},{y}}}') AND a <> {z}"), {
            Box::new(move |row| [Some(x), Some(y)].contains(&row.2) && row.1 != z)
        }),
        4 => (format!("a IN ({x}, {y}) AND b IN ({y}, {z})"), {
            Box::new(move |row| [x, y].contains(&row.1) && [Some(y), Some(z)].contains(&row.2))
        }),
        5 => (format!("(a, b) IN (({x}, {y}), ({y}, {z}))"), {
            Box::new(move |row| [(x, Some(y)), (y, Some(z))].contains(&(row.1, row.2)))
        }),
        6 => (format!("id = {x} OR a = {y}"), Box::new(move |row| row.0 == x || row.1 == y)),
        _ => (format!("a >= {x}"), Box::new(move |row| row.1 >= x)),
    }
}

#[test]
fn lookups_and_scans_see_the_transaction_as_a_list_would() {
    for (seed, key) in [(1, "PRIMARY KEY"), (2, ""), (3, "PRIMARY KEY"), (4, "")] {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut db = Database::new();
        db.run(&format!("CREATE TABLE t (id INT {key}, a BIGINT, b BIGINT)"));
        db.run("CREATE INDEX ON t (b); CREATE INDEX ON t (a, b)");
        db.run("BEGIN");
        let mut rows: Vec<Row> = Vec::new();
        let mut committed = rows.clone();
        for _ in 0..250 {
            let (sql, holds) = condition(&mut random);
            match random.random_range(0..12) {
                0..=5 => {
                    let b = Some(random.random_range(0..4)).filter(|_| random.random_bool(0.8));
                    let row = (random.random_range(0..10), random.random_range(0..3), b);
                    if key.is_empty() || rows.iter().all(|other| other.0 != row.0) {
                        let b = b.map_or("NULL".into(), |b| b.to_string());
                        db.run(&format!("INSERT INTO t VALUES ({}, {}, {b})", row.0, row.1));
                        rows.push(row);
                    }
                }
                6 | 7 => {
                    db.run(&format!("UPDATE t SET a = (a + 1) % 3, b = a WHERE {sql}"));
                    for row in rows.iter_mut().filter(|row| holds(row)) {
                        *row = (row.0, (row.1 + 1) % 3, Some(row.1));
                    }
                }
                8 => {
                    db.run(&format!("DELETE FROM t WHERE {sql}"));
                    rows.retain(|row| !holds(row));
                }
                9 => {
                    db.run("ROLLBACK; BEGIN");
                    rows.clone_from(&committed);
                }
                _ => {
                    db.run("COMMIT; BEGIN");
                    committed.clone_from(&rows);
                }
            }
            let (sql, holds) = condition(&mut random);
            let mut expected: Vec<String> = rows.iter().filter(|row| holds(row)).map(|row| row.1.to_string()).collect();
            expected.sort();
            let mut peeked = db.rows(&format!("SELECT a FROM t WHERE {sql}"));
            peeked.sort();
            assert_eq!(peeked, expected, "seed {seed}: {sql}");
            assert_eq!(db.rows(&format!("SELECT a FROM t WHERE {sql} ORDER BY a")), expected, "seed {seed}: {sql}");
            assert_eq!(db.rows("SELECT 1 FROM t OFFSET 1").len(), rows.len().saturating_sub(1), "seed {seed}");
        }
    }
}

#[test]
fn a_long_peek_keeps_the_rows_that_it_began_with() {
    let mut db = Database::new();
    db.run(&format!("CREATE TABLE t AS SELECT n, n % 2 AS odd FROM ({}); CREATE INDEX ON t (odd)", numbers(5)));
    let mut reader = db.engine.session();
    let queries = ["SELECT n FROM t", "SELECT n FROM t WHERE odd = 1", "SELECT n FROM t LIMIT 5000 OFFSET 97000"];
    let results = queries.map(|query| reader.query(query).unwrap());
    db.run("DELETE FROM t WHERE n > 10; INSERT INTO t VALUES (-1, 1)");
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let count = |rows: plait::Rows| TryStreamExt::try_fold(rows, 0, async |sum, batch| Ok(sum + batch.num_rows()));
    assert_eq!(results.map(|rows| runtime.block_on(count(rows)).unwrap()), [100_000, 50_000, 3000]);
}
