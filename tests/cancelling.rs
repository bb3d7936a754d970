//! Statements that would run for hours: each can be interrupted, and other sessions go on meanwhile.

use crate::support::{Database, Running, eventually};

/// A trillion pairs to test, of which none passes.
const ENDLESS: &str = "SELECT a.n FROM numbers a, numbers b, numbers c WHERE a.n + b.n + c.n = -1";

fn with_numbers(mut db: Database) -> Database {
    db.write("n.csv", format!("n\n{}", (0..10_000).map(|n| format!("{n}\n")).collect::<String>()));
    db.run(
        "CREATE TABLE numbers AS SELECT n FROM '$DIR/n.csv';
         CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (1);
         CREATE TABLE other (n BIGINT); CREATE MATERIALIZED VIEW counted AS SELECT count(*) AS n FROM other",
    );
    db
}

/// Defines, writes and reads, but touches nothing that is slow.
fn go_about_other_business(db: &mut Database) {
    for _ in 0..3 {
        let before = db.number("SELECT n FROM counted");
        db.run("CREATE TABLE scratch AS SELECT n FROM t; INSERT INTO other SELECT 1 FROM scratch LIMIT 1; DROP TABLE scratch");
        assert_eq!(db.number("SELECT n FROM counted"), before + 1);
    }
}

#[test]
fn a_slow_statement_holds_up_nobody_and_changes_nothing_if_it_is_interrupted() {
    let mut db = with_numbers(Database::durable(1));
    for sql in [
        ENDLESS.to_owned(),
        format!("INSERT INTO other {ENDLESS}"),
        format!("UPDATE t SET n = 2 WHERE n NOT IN ({ENDLESS})"),
        format!("DELETE FROM t WHERE n NOT IN ({ENDLESS})"),
        format!("CREATE TABLE never AS {ENDLESS}"),
        format!("COPY ({ENDLESS}) TO '$DIR/never.csv'"),
    ] {
        let slow = Running::start(&db, &sql);
        go_about_other_business(&mut db);
        slow.cancel();
    }
    assert_eq!(db.rows("SELECT n FROM t"), ["1"]);
    assert_eq!(db.sorted("SELECT DISTINCT n FROM other"), ["1"]);
    db.fails("SELECT * FROM never", "there is no");
    assert!(!db.path("never.csv").exists());
}

#[test]
fn a_slow_view_holds_up_only_those_who_touch_it() {
    for db in [Database::with_workers(1), Database::durable(2)] {
        let mut db = with_numbers(db);
        db.run(
            "CREATE MATERIALIZED VIEW slow AS
               SELECT t.n FROM t, numbers a, numbers b, numbers c WHERE t.n > 1 AND t.n + a.n + b.n + c.n = 0",
        );
        let writer = Running::start(&db, "INSERT INTO t VALUES (2)");
        eventually("the table had the row", || db.number("SELECT count(*) FROM t") == 2);
        let waiting = ["SELECT * FROM slow", "SELECT * FROM slow, other", "WAIT", "INSERT INTO t VALUES (3)"]
            .map(|sql| Running::start(&db, sql));
        eventually("the table had the next row", || db.number("SELECT count(*) FROM t") == 3);
        go_about_other_business(&mut db);
        writer.cancel();
        waiting.into_iter().for_each(Running::cancel);
        db.run("DROP MATERIALIZED VIEW slow; INSERT INTO t VALUES (4)");
    }
}

#[test]
fn no_writer_waits_for_a_create_and_an_interrupted_one_leaves_no_view() {
    for db in [Database::with_workers(1), Database::durable(1)] {
        let mut db = with_numbers(db);
        let creating = Running::start(&db, &format!("CREATE MATERIALIZED VIEW slow AS {ENDLESS}"));
        eventually("the view ran", || db.number("SELECT count(*) FROM plait.queries") == 2);
        go_about_other_business(&mut db);
        db.run("INSERT INTO numbers VALUES (0)");
        creating.cancel();
        db.run("INSERT INTO numbers VALUES (1)");
        db.fails("SELECT * FROM slow", "there is no");
    }
}

#[test]
fn a_drop_that_waits_for_a_sink_holds_up_no_other_name_and_drops_nothing_if_it_is_interrupted() {
    let mut db = with_numbers(Database::durable(1));
    db.run(
        "CREATE STREAM s (n BIGINT); CREATE TABLE file (n BIGINT) WITH (path = '$DIR/n.csv');
         CREATE SINK slow WITH (path = '$DIR/out', format = 'json') AS
           SELECT s.n FROM s, file a, file b, file c WHERE s.n + a.n + b.n + c.n = 0;
         WAIT",
    );
    let writer = Running::start(&db, "BEGIN; INSERT INTO s VALUES (1); INSERT INTO t VALUES (2); COMMIT");
    eventually("the row was committed", || db.number("SELECT count(*) FROM t") == 2);
    let dropping = Running::start(&db, "DROP SINK slow");
    db.run("CREATE TABLE scratch (n BIGINT); DROP TABLE scratch");
    dropping.cancel();
    writer.cancel();
    assert_eq!(db.rows("SHOW SINKS").len(), 1);
}

#[test]
fn sessions_that_create_and_drop_at_once_leave_no_view_without_its_input() {
    let mut db = Database::durable(1);
    let scripts = [
        ["CREATE TABLE a (n BIGINT)", "DROP TABLE a CASCADE"],
        ["CREATE TABLE a (n BIGINT)", "CREATE MATERIALIZED VIEW b AS SELECT n FROM a"],
        ["CREATE MATERIALIZED VIEW c AS SELECT n FROM b", "DROP VIEW c"],
        ["CREATE VIEW d AS SELECT n FROM b", "DROP VIEW b CASCADE"],
    ];
    std::thread::scope(|scope| {
        for script in scripts {
            let mut session = db.engine.session();
            scope.spawn(move || {
                for error in script.iter().cycle().take(60).filter_map(|sql| session.execute(sql).err()) {
                    let expected = ["there is no", "there is already", "was dropped", "has stopped"];
                    assert!(expected.iter().any(|words| error.to_string().contains(words)), "{error}");
                }
            });
        }
    });
    let defined = |db: &mut Database| (db.rows("SHOW TABLES").len(), db.rows("SHOW VIEWS").len());
    let before = defined(&mut db);
    db.restart(1);
    assert_eq!(defined(&mut db), before);
    db.run("DROP TABLE IF EXISTS a CASCADE");
    assert_eq!(defined(&mut db), (0, 0));
}

#[test]
fn a_writer_that_waits_for_its_turn_can_be_interrupted() {
    let mut db = with_numbers(Database::new());
    db.run("BEGIN; DELETE FROM t");
    Running::start(&db, "UPDATE t SET n = 5").cancel();
    db.run("ROLLBACK; UPDATE t SET n = n + 1");
    assert_eq!(db.number("SELECT n FROM t"), 2);
}

/// More rows than an operator may take in one step on a worker.
#[test]
fn long_steps_give_the_same_results() {
    let mut db = with_numbers(Database::new());
    db.run(
        "CREATE TABLE many (n BIGINT PRIMARY KEY);
         CREATE MATERIALIZED VIEW paired AS
           SELECT a.n, count(*) AS pairs FROM many a LEFT JOIN many b ON b.n = a.n + 1 GROUP BY a.n;
         INSERT INTO many SELECT a.n * 70 + b.n FROM numbers a, numbers b WHERE b.n < 70",
    );
    assert_eq!(db.rows("SELECT count(*), sum(pairs) FROM paired"), ["700000|700000"]);
    assert_eq!(db.number("SELECT count(*) FROM (SELECT DISTINCT n FROM many)"), 700_000);
    let mut expected = (0..700_000).rev();
    for batch in db.start("SELECT n FROM many ORDER BY n DESC") {
        let batch = batch.unwrap();
        let sorted = plait::arrow::array::as_primitive_array::<plait::arrow::datatypes::Int64Type>(batch.column(0));
        assert!(sorted.values().iter().copied().eq(expected.by_ref().take(batch.num_rows())));
    }
    assert_eq!(expected.next(), None);
    db.run("DELETE FROM many WHERE n >= 10");
    assert_eq!(db.rows("SELECT count(*), sum(pairs) FROM paired"), ["10|10"]);
}
