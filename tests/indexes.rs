//! CREATE INDEX, and the indexes that keys and joins bring.

use crate::support::Database;

const LISTED: &str = "SELECT name, relation, columns, origin FROM plait.indexes";

#[test]
fn every_index_is_listed_until_its_last_user_goes() {
    let mut db = Database::new();
    db.run(
        "CREATE TABLE users (id INT PRIMARY KEY, town INT); CREATE TABLE orders (user_id INT, total INT);
         CREATE MATERIALIZED VIEW spent AS SELECT user_id, sum(total) AS total FROM orders GROUP BY user_id;
         CREATE MATERIALIZED VIEW pairs AS SELECT town, total FROM users JOIN orders ON id = user_id;
         CREATE INDEX ON users USING btree (town DESC, id); CREATE INDEX ON users (town, id);
         CREATE INDEX by_user ON orders (user_id); CREATE INDEX IF NOT EXISTS by_user ON orders (user_id)",
    );
    assert_eq!(
        db.rows(LISTED),
        [
            "by_user|orders|user_id|CREATE INDEX",
            "NULL|spent|user_id|derived key",
            "NULL|users|id|primary key",
            "users_town_id_idx|users|town, id|CREATE INDEX",
            "users_town_id_idx1|users|town, id|CREATE INDEX",
        ]
    );
    db.run("DROP INDEX by_user; DROP INDEX IF EXISTS by_user; INSERT INTO users VALUES (1, 2); INSERT INTO orders VALUES (1, 3)");
    assert_eq!(db.rows(&format!("{LISTED} WHERE relation = 'orders'")), ["NULL|orders|user_id|join"]);
    assert_eq!(db.rows("SHOW INDEXES FROM users").len(), 3);
    db.run("DROP VIEW pairs; DROP TABLE users; CREATE TABLE users_town_id_idx (n INT)");
    db.run("DROP TABLE orders CASCADE");
    assert!(db.rows("SHOW INDEXES").is_empty());
}

#[test]
fn an_index_outlives_a_crash_and_finds_what_a_scan_does() {
    let mut db = Database::durable(2);
    db.write("n.csv", format!("n\n{}", (0..3000).map(|n| format!("{n}\n")).collect::<String>()));
    db.run(
        "CREATE TABLE t AS SELECT n, nullif(n % 50, 0) AS k FROM '$DIR/n.csv';
         CREATE MATERIALIZED VIEW v AS SELECT n + 1 AS n, k FROM t; CREATE INDEX ON t (k); CREATE INDEX ON v (k);
         CREATE INDEX gone ON t (n); DROP INDEX gone",
    );
    for change in ["UPDATE t SET k = 7 WHERE n % 9 = 0", "DELETE FROM t WHERE n > 700", "UPDATE t SET n = -n"] {
        db.run(change);
        for _ in 0..2 {
            assert_eq!(db.rows("SELECT name FROM plait.indexes WHERE memory_bytes > 0"), ["t_k_idx", "v_k_idx"]);
            for name in ["t", "v"] {
                let scanned = db.sorted(&format!("SELECT * FROM {name} WHERE k + 0 = 7"));
                assert!(scanned.len() > 50);
                assert_eq!(db.sorted(&format!("SELECT * FROM {name} WHERE k = 7")), scanned);
                let joined = format!("SELECT x.* FROM (VALUES (7::BIGINT), (NULL)) s(k) JOIN {name} x USING (k)");
                assert_eq!(db.sorted(&joined), scanned);
            }
            db.crash();
            db.start_again(2);
        }
    }
}

#[test]
fn what_cannot_be_indexed_is_refused_by_name() {
    let mut db = Database::new();
    db.run(
        "CREATE TABLE t (n INT, span INTERVAL); CREATE STREAM s (n INT); CREATE VIEW v AS SELECT * FROM t;
         CREATE INDEX i ON t (n); CREATE MATERIALIZED VIEW m AS SELECT span, count(*) FROM t GROUP BY span",
    );
    for (statement, error) in [
        ("CREATE UNIQUE INDEX ON t (n)", "UNIQUE index"),
        ("CREATE INDEX ON t (abs(n))", "anything but columns"),
        ("CREATE INDEX ON t ((n + 1))", "anything but columns"),
        ("CREATE INDEX ON t (n) WHERE n > 0", "partial index"),
        ("CREATE INDEX ON t (n) INCLUDE (span)", "INCLUDE"),
        ("CREATE INDEX ON t USING gin (n)", "USING gin"),
        ("CREATE INDEX IF NOT EXISTS ON t (n)", "needs the index's name"),
        ("CREATE INDEX ON t (span)", "INTERVAL"),
        ("CREATE INDEX ON t (n, n)", "named twice"),
        ("CREATE INDEX ON t (m)", "no column `m`"),
        ("CREATE INDEX ON s (n)", "does not keep"),
        ("CREATE INDEX ON v (n)", "it is a view"),
        ("CREATE INDEX ON i (n)", "is an index"),
        ("CREATE INDEX t ON t (n)", "already a table"),
        ("CREATE TABLE i (n INT)", "already an index"),
        ("SELECT * FROM i", "is an index"),
        ("DROP TABLE i", "is an index, not a table"),
        ("DROP INDEX t", "is a table, not an index"),
        ("DROP INDEX j", "no index `j`"),
    ] {
        db.fails(statement, error);
    }
    assert_eq!(db.rows(LISTED), ["i|t|n|CREATE INDEX"]);
}
