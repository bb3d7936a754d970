//! Transactions beside each other, and what a long one costs.

use std::collections::BTreeMap;

use plait::Session;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::Database;

fn run(session: &mut Session, sql: &str) {
    session.execute(sql).unwrap();
}

#[test]
fn a_statement_by_key_reads_one_row_however_many_the_transaction_has_changed() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT); INSERT INTO t VALUES (-1, 0); BEGIN");
    for id in 0..100 {
        db.run(&format!("INSERT INTO t VALUES ({id}, 0); UPDATE t SET n = n + 1 WHERE id = {id}"));
    }
    for id in [-1, 50] {
        let operators = db.operators(&format!("ANALYZE FORMAT JSON SELECT n FROM t WHERE id = {id}"));
        let scan = operators.iter().find(|node| node["operator"] == "Scan").unwrap();
        assert_eq!(scan["rows_out"], 1, "{scan}");
    }
    db.run("COMMIT");
    assert_eq!(db.rows("SELECT count(*), sum(n) FROM t"), ["101|100"]);
}

#[test]
fn a_transaction_reads_its_own_writes_as_a_map_would() {
    let mut random = SmallRng::seed_from_u64(7);
    let mut db = Database::new();
    db.run(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT); CREATE MATERIALIZED VIEW v AS SELECT * FROM t;
         INSERT INTO t VALUES (0, 0), (1, 0), (2, 0), (3, 0); BEGIN",
    );
    let mut model: BTreeMap<i64, i64> = (0..4).map(|id| (id, 0)).collect();
    let lines = |model: &BTreeMap<i64, i64>| model.iter().map(|(id, n)| format!("{id}|{n}")).collect::<Vec<_>>();
    for _ in 0..250 {
        let id = random.random_range(0..8);
        let other = random.random_range(0..8);
        match random.random_range(0..6) {
            0 if model.contains_key(&id) => db.fails(&format!("INSERT INTO t VALUES (9, 0), ({id}, 0)"), "duplicate"),
            0 | 1 if !model.contains_key(&id) => {
                db.run(&format!("INSERT INTO t VALUES ({id}, 0)"));
                model.insert(id, 0);
            }
            2 => {
                db.run(&format!("DELETE FROM t WHERE id = {id}"));
                model.remove(&id);
            }
            3 if id != other && model.contains_key(&id) && model.contains_key(&other) => {
                db.fails(&format!("UPDATE t SET id = {other} WHERE id = {id}"), "duplicate");
            }
            3 => {
                db.run(&format!("UPDATE t SET id = {other} WHERE id = {id}"));
                if let Some(n) = model.remove(&id) {
                    model.insert(other, n);
                }
            }
            4 => {
                db.run("UPDATE t SET id = 7 - id, n = n + 1");
                model = model.iter().map(|(id, n)| (7 - id, n + 1)).collect();
                assert_eq!(db.sorted("SELECT * FROM t"), lines(&model));
            }
            _ => {
                db.run(&format!("UPDATE t SET n = n + 1 WHERE id = {id}"));
                model.entry(id).and_modify(|n| *n += 1);
            }
        }
        let expected: Vec<String> = model.get(&id).map(i64::to_string).into_iter().collect();
        assert_eq!(db.rows(&format!("SELECT n FROM t WHERE id = {id}")), expected);
    }
    db.run("COMMIT");
    assert_eq!(db.sorted("SELECT * FROM t"), lines(&model));
    assert_eq!(db.sorted("SELECT * FROM v"), lines(&model));
}

#[test]
fn rows_that_are_changed_again_and_again_take_no_more_memory() {
    let mut db = Database::with_memory_limit(16);
    db.run("CREATE TABLE t AS SELECT 0 AS n, repeat('x', 200000) AS text; BEGIN");
    for _ in 0..100 {
        db.run("UPDATE t SET n = n + 1");
    }
    db.run("COMMIT");
    assert_eq!(db.number("SELECT n FROM t"), 100);
}

#[test]
fn an_open_transaction_holds_up_only_the_writers_of_its_own_tables() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (n BIGINT); CREATE TABLE other (n BIGINT); INSERT INTO t VALUES (1)");
    let mut first = db.engine.session();
    run(&mut first, "BEGIN; UPDATE t SET n = n + 1");
    db.run("INSERT INTO other SELECT n FROM t");
    std::thread::scope(|scope| {
        scope.spawn(|| db.run("UPDATE t SET n = n * 10"));
        run(&mut first, "COMMIT");
    });
    assert_eq!(db.rows("SELECT t.n, other.n FROM t, other"), ["20|1"]);
}

#[test]
fn inserts_that_read_their_own_table_take_turns() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (n BIGINT); CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM t");
    std::thread::scope(|scope| {
        for query in ["SELECT count(*) FROM t", "SELECT n FROM v", "SELECT n FROM v"] {
            let mut session = db.engine.session();
            scope.spawn(move || (0..20).for_each(|_| run(&mut session, &format!("INSERT INTO t {query}"))));
        }
    });
    assert_eq!(db.rows("SELECT count(DISTINCT n), max(n) FROM t"), ["60|59"]);
}

#[test]
fn one_of_two_transactions_that_wait_for_each_other_fails() {
    let mut db = Database::new();
    db.run("CREATE TABLE a (n BIGINT); CREATE TABLE b (n BIGINT)");
    let mut sessions = [db.engine.session(), db.engine.session()];
    run(&mut sessions[0], "BEGIN; INSERT INTO a VALUES (1)");
    run(&mut sessions[1], "BEGIN; INSERT INTO b VALUES (2)");
    let errors: Vec<String> = std::thread::scope(|scope| {
        let finish = |(mut session, sql): (Session, &'static str)| scope.spawn(move || session.execute(sql).err());
        let rest = ["INSERT INTO b VALUES (1); COMMIT", "INSERT INTO a VALUES (2); COMMIT"];
        let threads: Vec<_> = sessions.into_iter().zip(rest).map(finish).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).map(|error| error.to_string()).collect()
    });
    assert!(matches!(&errors[..], [error] if error.contains("deadlock")), "{errors:?}");
    assert_eq!(db.rows("SELECT a.n = b.n FROM a, b"), ["true"]);
}

#[test]
fn a_query_never_starts_on_half_a_commit() {
    let mut db = Database::with_workers(3);
    db.run(
        "CREATE TABLE a (n BIGINT); CREATE TABLE b (n BIGINT); CREATE TABLE c (n BIGINT);
         CREATE MATERIALIZED VIEW total AS SELECT n FROM a UNION ALL SELECT n FROM b UNION ALL SELECT n FROM c;
         CREATE MATERIALIZED VIEW counted AS SELECT count(*) AS n FROM total",
    );
    std::thread::scope(|scope| {
        let writers = ["BEGIN; INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); COMMIT", "INSERT INTO c VALUES (1)"]
            .map(|sql| {
                let mut session = db.engine.session();
                scope.spawn(move || (0..150).for_each(|_| run(&mut session, sql)))
            });
        while writers.iter().any(|writer| !writer.is_finished()) {
            let gap = "SELECT n - 2 * (SELECT count(*) FROM a) - (SELECT count(*) FROM c) FROM counted";
            assert_eq!(db.number(gap), 0);
        }
    });
    assert_eq!(db.number("SELECT n FROM counted"), 450);
}

#[test]
fn large_and_small_commits_outlive_a_crash_in_their_order() {
    let mut db = Database::durable(1);
    db.run(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, text VARCHAR); CREATE STREAM s (n BIGINT);
         CREATE MATERIALIZED VIEW v AS SELECT sum(length(text)) + (SELECT count(*) FROM s) FROM t;
         INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd');
         BEGIN; INSERT INTO s VALUES (1); UPDATE t SET text = repeat(text, 3000000); COMMIT;
         UPDATE t SET text = 'e' WHERE id = 1;
         UPDATE t SET text = text || 'f';
         DELETE FROM t WHERE id = 4",
    );
    for _ in 0..2 {
        db.crash();
        db.start_again(1);
        assert_eq!(db.sorted("SELECT id, length(text) FROM t"), ["1|2", "2|3000001", "3|3000001"]);
        assert_eq!(db.number("SELECT * FROM v"), 6_000_005);
    }
}
