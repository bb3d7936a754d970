//! CREATE and DROP as parts of a transaction.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use plait::Session;

use crate::support::{Database, Running, eventually, names_in};

const BEFORE: &str = "CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (1), (2); CREATE INDEX old_index ON t (n);
    CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM t; CREATE TABLE steps (n BIGINT)";
const MIGRATION: &str = "BEGIN; CREATE TABLE copy AS SELECT * FROM t; DROP TABLE t CASCADE;
    CREATE TABLE t (n BIGINT PRIMARY KEY, twice BIGINT); INSERT INTO t SELECT n, 2 * n FROM copy; DROP TABLE copy;
    CREATE INDEX new_index ON t (twice); CREATE MATERIALIZED VIEW total AS SELECT sum(twice) AS n FROM t;
    CREATE SINK k WITH (path = '$DIR/out', format = 'csv') AS SELECT n FROM total WHERE n > 0; INSERT INTO steps VALUES (1)";

fn succeeds(session: &mut Session, sql: &str) -> bool {
    session.execute(sql).is_ok()
}

#[track_caller]
fn check_unchanged(db: &mut Database) {
    assert_eq!(db.sorted("SELECT * FROM t"), ["1", "2"]);
    assert_eq!(db.rows("SELECT n, (SELECT count(*) FROM steps) FROM total"), ["3|0"]);
    assert_eq!(db.rows("SELECT name FROM plait.indexes"), ["old_index"]);
    assert_eq!(db.rows("SELECT name FROM plait.queries"), ["total"]);
    assert!(!db.path("out").exists());
}

#[test]
fn a_migration_shows_to_others_only_once_it_commits() {
    for mut db in [Database::new(), Database::durable(2)] {
        db.run(BEFORE);
        let mut migrating = db.engine.session();
        migrating.execute(&db.expand(MIGRATION)).unwrap();
        assert!(succeeds(&mut migrating, "SELECT twice FROM t; SELECT * FROM total; WAIT"));
        check_unchanged(&mut db);
        migrating.execute("ROLLBACK").unwrap();
        check_unchanged(&mut db);
        migrating.execute(&db.expand(MIGRATION)).unwrap();
        drop(migrating);
        check_unchanged(&mut db);

        db.run(MIGRATION);
        assert_eq!(db.sorted("SELECT * FROM t"), ["1|2", "2|4"]);
        db.run("COMMIT");
        if db.path("data").exists() {
            db.crash();
            db.start_again(1);
        }
        assert_eq!(db.rows("SELECT n, (SELECT count(*) FROM steps) FROM total"), ["6|1"]);
        assert_eq!(db.rows("SELECT name FROM plait.indexes WHERE name IS NOT NULL"), ["new_index"]);
        db.fails("SELECT * FROM copy", "there is no");
        db.run("WAIT");
        assert_eq!(db.output("out"), ["1,6"]);
    }
}

#[test]
fn a_crash_in_a_transaction_leaves_nothing_of_it() {
    let mut db = Database::durable(2);
    db.run(BEFORE);
    db.run(MIGRATION);
    db.crash();
    db.start_again(2);
    check_unchanged(&mut db);
}

/// Each copy of the folder is what a crash at some moment of the COMMIT would have left.
#[test]
fn a_crash_in_a_commit_leaves_all_of_it_or_nothing() {
    for manifests in 1..=4 {
        let mut db = Database::durable(1);
        db.run(BEFORE);
        let mut migrating = db.engine.session();
        migrating.execute(&db.expand(MIGRATION)).unwrap();
        let manifest = |db: &Database| db.read("data/manifest");
        let mut seen = vec![manifest(&db)];
        let committing = std::thread::spawn(move || migrating.execute("COMMIT"));
        while seen.len() <= manifests && !committing.is_finished() {
            seen.push(manifest(&db));
            seen.dedup();
        }
        let copies = db.copy_as_at_a_crash();
        committing.join().unwrap().unwrap();
        db.go_back_to(&copies);
        db.start_again(2);
        if db.number("SELECT count(*) FROM steps") == 0 {
            assert!(db.output("out").is_empty());
            let _ = std::fs::remove_dir_all(db.path("out"));
            check_unchanged(&mut db);
            assert!(!manifest(&db).contains("uncommitted"));
        } else {
            db.run("WAIT");
            assert_eq!(
                (db.sorted("SELECT * FROM t"), db.output("out")),
                (vec!["1|2".into(), "2|4".into()], vec!["1,6".into()])
            );
        }
    }
}

#[test]
fn a_commit_whose_sink_cannot_start_changes_nothing() {
    let mut db = Database::durable(2);
    db.run(BEFORE);
    db.write("file", "");
    let files = names_in(&db.path("data"));
    db.run(&MIGRATION.replace("$DIR/out", "$DIR/file/out"));
    db.fails("COMMIT", "file/out");
    check_unchanged(&mut db);
    assert_eq!(names_in(&db.path("data")), files);
}

#[test]
fn a_transaction_uses_what_it_creates_and_holds_up_no_writer() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (n BIGINT); CREATE STREAM s (n BIGINT); INSERT INTO t VALUES (1)");
    db.run(
        "BEGIN; CREATE VIEW v AS SELECT n + 1 AS n FROM t; CREATE MATERIALIZED VIEW m AS SELECT sum(n) FROM v;
         CREATE SINK k WITH (path = '$DIR/out', format = 'csv') AS SELECT * FROM s; INSERT INTO s VALUES (7)",
    );
    db.engine.session().execute("INSERT INTO t VALUES (2)").unwrap();
    assert_eq!(db.rows("SELECT * FROM m"), ["5"]);
    db.fails("CREATE TABLE m (n INT)", "already");
    db.run("CREATE TABLE IF NOT EXISTS m (n INT); COMMIT; WAIT");
    assert_eq!(db.output("out"), ["7"]);
}

#[test]
fn definitions_that_depend_on_a_transaction_wait_for_its_outcome() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (n BIGINT); CREATE TABLE read (n BIGINT)");
    for (end, outcomes) in [("ROLLBACK", [true, true, true]), ("COMMIT", [false, false, false])] {
        db.run("BEGIN; DROP TABLE t; CREATE TABLE fresh (n BIGINT); CREATE VIEW v AS SELECT * FROM read");
        let waiting = ["CREATE VIEW w AS SELECT * FROM t", "CREATE TABLE fresh (n BIGINT)", "DROP TABLE read"];
        Running::start(&db, waiting[0]).cancel();
        let threads = waiting.map(|sql| {
            let mut session = db.engine.session();
            std::thread::spawn(move || succeeds(&mut session, sql))
        });
        db.run(end);
        assert_eq!(threads.map(|thread| thread.join().unwrap()), outcomes);
        db.run("DROP VIEW IF EXISTS w; DROP TABLE fresh; CREATE TABLE IF NOT EXISTS read (n BIGINT)");
    }
}

#[test]
fn a_deadlock_between_a_definition_and_a_write_is_found() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (n BIGINT)");
    let steps = ["INSERT INTO t VALUES (1)", "CREATE TABLE u (n BIGINT)"];
    let sessions = [0, 1].map(|first| {
        let mut session = db.engine.session();
        session.execute(&format!("BEGIN; {}", steps[first])).unwrap();
        (session, steps[1 - first])
    });
    let threads = sessions.map(|(mut session, sql)| std::thread::spawn(move || session.execute(sql).err()));
    eventually("one gave way", || threads.iter().all(|thread| thread.is_finished()));
    let errors: Vec<_> = threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect();
    assert!(matches!(&errors[..], [error] if error.message().contains("deadlock")), "{errors:?}");
}

#[test]
fn if_not_exists_holds_when_another_session_is_quicker() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (n BIGINT)");
    for what in [
        "TABLE IF NOT EXISTS a (n INT)",
        "INDEX IF NOT EXISTS b ON t (n)",
        "MATERIALIZED VIEW IF NOT EXISTS c AS FROM t",
    ] {
        let sql = format!("CREATE {what}");
        db.run(&format!("BEGIN; {sql}"));
        let mut session = db.engine.session();
        let waiting = sql.clone();
        let other = std::thread::spawn(move || session.execute(&waiting).map(drop));
        // It gives the other the time to wait too.
        Running::start(&db, &sql).cancel();
        db.run("COMMIT");
        other.join().unwrap().unwrap();
    }
}

#[test]
fn a_view_that_is_replaced_in_one_transaction_can_always_be_read() {
    let mut db = Database::new();
    let create = "CREATE MATERIALIZED VIEW m AS SELECT n, count(*) AS c FROM t GROUP BY n";
    db.run(&format!("CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (1), (2); {create}"));
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for sql in ["SELECT c FROM m WHERE n = 1", "SELECT sum(c) FROM m JOIN t USING (n)"] {
            let (mut session, is_done) = (db.engine.session(), &is_done);
            scope.spawn(move || {
                while !is_done.load(SeqCst) {
                    let rows: usize = session.query(sql).unwrap().map(|batch| batch.unwrap().num_rows()).sum();
                    assert_eq!(rows, 1);
                }
            });
        }
        let swap = format!("BEGIN; DROP MATERIALIZED VIEW m; {create}; COMMIT");
        let mut session = db.engine.session();
        let swapped = (0..40).all(|_| succeeds(&mut session, &swap));
        is_done.store(true, SeqCst);
        assert!(swapped);
    });
}
