//! Definitions, rows and operators' state across restarts.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::{Database, eventually, names_in};

#[test]
fn whatever_has_returned_survives_a_crash() {
    let mut db = Database::durable(2);
    let steps = [
        ("CREATE TABLE t (k INT PRIMARY KEY, s STRUCT<a INT>, l VARCHAR[])", "SELECT count(*) FROM t", "0"),
        (
            "INSERT INTO t VALUES (1, {a: 5}, ['x']), (2, NULL, NULL), (3, NULL, [])",
            "SELECT * FROM t WHERE k = 1",
            "1|{a: 5}|[x]",
        ),
        ("CREATE TABLE copy AS SELECT k * 2 AS k FROM t", "SELECT sum(k) FROM copy", "12"),
        ("CREATE VIEW pairs AS SELECT t.k FROM t JOIN copy USING (k)", "SELECT * FROM pairs", "2"),
        ("CREATE MATERIALIZED VIEW m AS SELECT count(*) AS n FROM pairs", "SELECT * FROM m", "1"),
        ("CREATE MATERIALIZED VIEW twice AS SELECT n + count(*) AS n FROM m, t GROUP BY n", "SELECT * FROM twice", "4"),
        ("UPDATE t SET k = 4 WHERE k = 3", "SELECT * FROM twice", "5"),
        ("BEGIN; DELETE FROM t WHERE k = 1; INSERT INTO copy VALUES (2); COMMIT", "SELECT * FROM twice", "5"),
        ("BEGIN; DELETE FROM t", "SELECT * FROM m", "3"),
        ("DROP TABLE copy CASCADE", "SELECT count(*) FROM plait.queries", "0"),
        ("CREATE TABLE copy (name VARCHAR); INSERT INTO copy VALUES ('new')", "SELECT * FROM copy", "new"),
    ];
    for (change, question, answer) in steps {
        db.run(change);
        db.crash();
        db.start_again(3);
        assert_eq!(db.rows(question), [answer], "after {change}");
    }
    db.fails("INSERT INTO t (k) VALUES (4)", "duplicate primary key");
}

#[test]
fn every_aggregate_and_top_n_equals_an_unbroken_run() {
    let calls = "count(*) AS a, sum(n) AS b, avg(d) AS c, sum(x) AS d, stddev(x) AS e, min(s) AS f, max(x) AS g,
                 count(DISTINCT s) AS h, sum(DISTINCT n) FILTER (WHERE x > 0) AS i, min(DISTINCT d) AS j";
    let mut views = Vec::new();
    for from in ["t", "e"] {
        views.extend([
            format!("SELECT k, {calls} FROM {from} GROUP BY k"),
            format!("SELECT {calls} FROM {from}"),
            format!("SELECT DISTINCT k, s FROM {from}"),
            format!("SELECT * FROM (SELECT k, n, s, row_number() OVER (PARTITION BY k ORDER BY n DESC, s) AS place FROM {from}) WHERE place <= 2"),
            format!("SELECT n, x FROM {from} ORDER BY x, n LIMIT 3 OFFSET 1"),
        ]);
    }
    views.extend(
        [
            "SELECT n FROM e LIMIT 40 OFFSET 25",
            "SELECT n FROM RECENT(e, 7)",
            "SELECT window_id, sum(n) FROM HOP_ROWS(e, 4, 12) GROUP BY 1",
            "SELECT * FROM u",
        ]
        .map(String::from),
    );
    let (mut dice, mut both) = (SmallRng::seed_from_u64(1), [Database::durable(2), Database::with_workers(1)]);
    for db in &mut both {
        let columns = "k INT, n BIGINT, d DECIMAL(9,2), x DOUBLE, s VARCHAR";
        db.run(&format!(
            "CREATE TABLE t ({columns}); CREATE STREAM e ({columns}); CREATE STREAM u ({columns}, PRIMARY KEY (n))"
        ));
        (0..).zip(&views).for_each(|(number, view)| db.run(&format!("CREATE MATERIALIZED VIEW v{number} AS {view}")));
    }
    for step in 0..24 {
        let rows = if step == 3 { 60 } else { 3 };
        let mut row = |_| {
            let [k, n, x] = [12, 40, 30].map(|most| dice.random_range(0..most));
            format!("(nullif({k}, 0), {n} - 9, {x}.25, ({x} - 9) * 1e{}, nullif('name {}', 'name 0'))", n % 20, x % 9)
        };
        let rows = (0..rows).map(&mut row).collect::<Vec<_>>().join(", ");
        let change = ["t", "e", "u"].map(|name| format!("INSERT INTO {name} VALUES {rows};")).concat();
        both.iter_mut().for_each(|db| db.run(&format!("{change} DELETE FROM t WHERE n % 13 = {}", step % 13)));
        both[0].maybe_restart(&mut dice, 0.7);
        for (number, view) in views.iter().enumerate() {
            let [resumed, unbroken] = both.each_mut().map(|db| db.sorted(&format!("SELECT * FROM v{number}")));
            assert_eq!(resumed, unbroken, "step {step} of {view}");
        }
    }
}

#[test]
fn a_query_keeps_its_settings_and_what_dppick_has_learned() {
    let mut db = Database::durable(2);
    db.write("n.csv", format!("n\n{}", (0..4000).map(|n| format!("{n}\n")).collect::<String>()));
    let join = "SELECT a.n FROM a JOIN b USING (n) JOIN c USING (n)";
    db.run(&format!(
        "CREATE TABLE a (n BIGINT); CREATE TABLE b AS SELECT * FROM '$DIR/n.csv'; CREATE TABLE c AS SELECT * FROM b WHERE n < 9;
         SET reorder_cycle_rows = 500; SET batch_rows = 500; CREATE MATERIALIZED VIEW learning AS {join};
         SET multi_join = off; SET reorder_cycle_time = '0.2ms'; CREATE MATERIALIZED VIEW unfused AS {join};
         INSERT INTO a SELECT * FROM b"
    ));
    let learned =
        "SELECT step, probed, lookups, match_rate FROM plait.probes WHERE query = 'learning' AND arriving = 'a'";
    let before = db.sorted(learned);
    assert!(before[0].starts_with("1|c|"), "{before:?}");
    db.restart(1);
    assert_eq!(db.sorted(learned), before);
    assert_eq!((db.joins("learning").len(), db.joins("unfused").len()), (1, 2));
    assert_eq!(db.rows("SHOW multi_join"), ["multi_join|on"]);
    assert_eq!(db.rows("SELECT result_rows FROM plait.queries"), ["9", "9"]);
}

/// Each state file's name and size.
fn files(db: &Database) -> Vec<(String, u64)> {
    let names =
        names_in(&db.path("data")).into_iter().filter(|name| name.ends_with(".state") || name.ends_with(".log"));
    names
        .filter_map(|name| Some((db.path("data").join(&name).metadata().ok()?.len(), name)))
        .map(|(size, name)| (name, size))
        .collect()
}

#[test]
fn a_checkpoint_writes_what_has_changed_and_old_files_go() {
    let mut db = Database::durable(2);
    db.write("n.csv", format!("n\n{}", (0..40_000).map(|n| format!("{n}\n")).collect::<String>()));
    db.run(
        "CREATE TABLE t (n BIGINT PRIMARY KEY, m BIGINT); CREATE STREAM u (n BIGINT PRIMARY KEY);
         CREATE MATERIALIZED VIEW v AS SELECT n, count(*) AS c, max(m) AS m FROM t JOIN u USING (n) GROUP BY n;
         INSERT INTO t SELECT n, n FROM '$DIR/n.csv'; INSERT INTO u SELECT n FROM t",
    );
    db.restart(3);
    let before = files(&db);
    db.run("UPDATE t SET m = 0 WHERE n = 7; INSERT INTO u VALUES (8)");
    db.restart(2);
    let size_before = |name: &String| before.iter().find(|(other, _)| other == name).map_or(0, |(_, size)| *size);
    let written: u64 = files(&db).iter().map(|(name, size)| size - size_before(name)).sum();
    assert!(100 * written < before.iter().map(|(_, size)| size).sum(), "{before:?} became {:?}", files(&db));
    assert_eq!(db.rows("SELECT count(*), sum(m) FROM v"), ["40000|799979993"]);

    db.run("DROP VIEW v; DELETE FROM t WHERE n > 0");
    db.restart(2);
    assert!(files(&db).iter().map(|(_, size)| size).sum::<u64>() < 10_000, "{:?}", files(&db));
}

#[test]
fn checkpoints_are_taken_in_the_background_and_only_of_what_has_changed() {
    let mut db = Database::durable(2);
    db.run(
        "SET checkpoint_interval = '5ms'; CREATE STREAM a (n INT); CREATE STREAM b (n INT);
         CREATE MATERIALIZED VIEW busy AS SELECT * FROM a; CREATE MATERIALIZED VIEW idle AS SELECT * FROM b",
    );
    let count = |db: &mut Database, name: &str| {
        db.number(&format!("SELECT checkpoints FROM plait.queries WHERE name = '{name}'"))
    };
    eventually("there were ten", || {
        db.run("INSERT INTO a VALUES (1)");
        count(&mut db, "busy") >= 10
    });
    assert!(count(&mut db, "idle") <= 2);
}

#[test]
fn rows_age_by_the_clock_after_a_restart() {
    let mut db = Database::durable(2);
    db.run("CREATE STREAM s (n INT); CREATE MATERIALIZED VIEW v AS SELECT * FROM RECENT(s, INTERVAL '1' SECOND); INSERT INTO s VALUES (1)");
    db.restart(1);
    eventually("the row had left", || db.view().is_empty());
}

#[test]
fn nothing_changes_once_the_engine_is_closed() {
    let mut db = Database::durable(1);
    db.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1); CREATE MATERIALIZED VIEW v AS SELECT * FROM t");
    db.engine.close().unwrap();
    for statement in ["INSERT INTO t VALUES (2)", "CREATE TABLE u (n INT)", "DROP VIEW v", "WAIT"] {
        db.fails(statement, "closed");
    }
    assert_eq!(db.view(), ["1"]);
}

#[test]
fn a_secret_is_not_saved() {
    let mut db = Database::durable(1);
    for option in ["'kafka.sasl.password' = 'hunter2'", "schema_registry = 'https://me:hunter2@registry'"] {
        let error = db.error(&format!("CREATE STREAM s (n INT) WITH (brokers = 'b', topic = 't', {option})"));
        assert!(error.contains("holds a secret") && !error.contains("hunter2"), "{error}");
    }
    db.run("CREATE TABLE t AS SELECT 'hunter2' AS password; CREATE VIEW v AS SELECT * FROM t WHERE password = 'x'");
    assert!(!db.read("data/manifest").contains("hunter2"));
}

#[test]
fn a_view_shows_the_logged_commits_at_once_though_another_is_loading_a_table() {
    let mut db = Database::durable(2);
    db.write("n.csv", "n\n".to_owned() + &"1\n".repeat(1000));
    db.run(
        "SET checkpoint_interval = '1h'; CREATE TABLE slow WITH (path = '$DIR/n.csv', rate = 1); CREATE STREAM s (n INT);
         CREATE MATERIALIZED VIEW loading AS SELECT * FROM slow; CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s",
    );
    db.run(&"INSERT INTO s VALUES (1);".repeat(100));
    db.crash();
    db.start_again(2);
    assert_eq!(db.view(), ["100"]);
}

#[test]
fn closing_frees_a_statement_that_waits() {
    let mut db = Database::durable(2);
    db.write("n.csv", "n\n".to_owned() + &"1\n".repeat(1000));
    db.run(
        "CREATE TABLE slow WITH (path = '$DIR/n.csv', rate = 1); CREATE TABLE t (n INT);
         CREATE MATERIALIZED VIEW v AS SELECT n FROM slow JOIN t USING (n)",
    );
    let (mut writer, mut waiter) = (db.engine.session(), db.engine.session());
    let written = std::thread::spawn(move || writer.execute("INSERT INTO t VALUES (1)"));
    let waited = std::thread::spawn(move || waiter.execute("WAIT"));
    eventually("it was logged", || std::fs::read(db.path("data/000000000001.log")).unwrap().len() > 16);
    db.engine.close().unwrap();
    assert!(written.join().unwrap().is_ok() && waited.join().unwrap().is_err());
    db.restart(1);
    assert_eq!(db.rows("SELECT * FROM t"), ["1"]);
}

#[test]
fn each_of_many_distinct_calls_on_one_column_has_its_own_values() {
    const CALLS: i64 = 70;
    let calls =
        Vec::from_iter((0..CALLS).map(|at| format!("sum(DISTINCT n) FILTER (WHERE x = {at} OR x < 0) AS s{at}")));
    let (mut dice, mut db, mut rows) = (SmallRng::seed_from_u64(1), Database::durable(2), Vec::new());
    db.run("CREATE STREAM e (k INT, n INT, x INT)");
    db.run(&format!("CREATE MATERIALIZED VIEW v AS SELECT k, {} FROM e GROUP BY k", calls.join(", ")));
    db.run("INSERT INTO e VALUES (0, 0, -1), (1, 0, -1), (1, NULL, -1)");
    for _ in 0..8 {
        let new = Vec::from_iter((0..80).map(|_| [0..2, 0..6, -1..CALLS].map(|range| dice.random_range(range))));
        let values = Vec::from_iter(new.iter().map(|[k, n, x]| format!("({k}, {n}, {x})")));
        db.run(&format!("INSERT INTO e VALUES {}", values.join(", ")));
        rows.extend(new);
        db.maybe_restart(&mut dice, 0.5);
        let sum = |key: i64, at: i64| -> i64 {
            (0..6).filter(|&n| rows.contains(&[key, n, at]) || rows.contains(&[key, n, -1])).sum()
        };
        let expected =
            [0, 1].map(|key| (0..CALLS).fold(key.to_string(), |line, at| format!("{line}|{}", sum(key, at))));
        assert_eq!(db.view(), expected);
    }
}

#[test]
fn a_group_shows_a_zero_that_one_of_its_rows_has() {
    let mut db = Database::durable(2);
    db.run(
        "CREATE TABLE t (id INT, x DOUBLE);
         CREATE MATERIALIZED VIEW v AS SELECT DISTINCT x, x::REAL AS narrow, ARRAY[x] AS list FROM t",
    );
    let steps = [
        ("INSERT INTO t VALUES (1, '-0')", "-0|-0|{-0}"),
        ("UPDATE t SET x = 0", "0|0|{0}"),
        ("INSERT INTO t VALUES (2, '-0'); DELETE FROM t WHERE id = 1", "-0|-0|{-0}"),
        ("DELETE FROM t; INSERT INTO t VALUES (3, 0)", "0|0|{0}"),
        ("UPDATE t SET x = 'NaN'", "NaN|NaN|{NaN}"),
        ("UPDATE t SET x = -x", "NaN|NaN|{NaN}"),
        ("UPDATE t SET x = NULL", "NULL|NULL|{NULL}"),
        ("UPDATE t SET x = -1.5", "-1.5|-1.5|{-1.5}"),
    ];
    for (change, expected) in steps {
        db.run(change);
        assert_eq!(db.rows("SELECT x::TEXT, narrow::TEXT, list::TEXT FROM v"), [expected], "{change}");
        db.restart(2);
    }
}
