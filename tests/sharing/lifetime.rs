//! What becomes of a shared join as its queries go, fail or stall, and across restarts.

use super::{add, await_joins, joins, view, with_streams, within};
use crate::support::{Database, eventually};

fn two_views(db: Database, options: Option<&str>) -> Database {
    let mut db = with_streams(db, options);
    view(&mut db, "of_x", &within("a.x", 5));
    view(&mut db, "of_y", &within("a.y", 500));
    await_joins(&mut db, &["of_x|2"]);
    db
}

#[test]
fn the_rows_that_only_a_dropped_query_needed_go() {
    let mut db = two_views(Database::new(), None);
    let rows: Vec<_> = (0..400).map(|at| (at, "1", "1", at)).collect();
    ["a", "b"].into_iter().for_each(|stream| add(&mut db, stream, &rows));
    let stored = |db: &mut Database| db.number("SELECT state_rows FROM plait.operators WHERE operator = 'MultiJoin'");
    assert_eq!(stored(&mut db), 800);
    db.run("DROP VIEW of_y");
    eventually("they went", || stored(&mut db) == 16);
    add(&mut db, "b", &[(399, "1", "1", 404)]);
    assert_eq!(db.number("SELECT count(*) FROM of_x"), 401);
}

#[test]
fn a_bad_value_fails_only_the_queries_that_read_it() {
    let mut db = two_views(Database::new(), Some(""));
    add(&mut db, "b", &[(1, "0", "0", 100)]);
    add(&mut db, "a", &[(1, "1", "1", 100), (1, "2", "bad", 100), (1, "3", "3", 100)]);
    db.fails("WAIT", "`of_y` failed: a.csv, line 3");
    assert_eq!(db.sorted("FROM of_x"), ["1", "2", "3"]);
}

#[test]
fn a_bad_value_is_skipped_only_by_the_queries_that_read_it() {
    for rate in ["", ", rate = 1000"] {
        let mut db = two_views(Database::new(), Some(&format!(", on_error = 'skip'{rate}")));
        add(&mut db, "b", &[(1, "0", "0", 100)]);
        add(&mut db, "a", &[(1, "1", "1", 100), (1, "2", "2", 100), (1, "3", "3", 100)]);
        db.append("a.csv", "bad,4,4,2020-01-01 00:01:40\n");
        db.run("WAIT");
        assert_eq!(joins(&mut db), ["of_x|2"]);
        add(&mut db, "a", &[(1, "5", "bad", 100)]);
        db.run("WAIT");
        assert_eq!(db.sorted("FROM of_x"), ["1", "2", "3", "5"]);
        assert_eq!(db.sorted("FROM of_y"), ["1", "2", "3"]);
        assert_eq!(db.sorted("SELECT name, skipped FROM plait.queries"), ["of_x|1", "of_y|2"]);
        assert_eq!(joins(&mut db), ["of_x|2"]);
    }
}

#[test]
fn queries_that_skip_different_rows_finish_a_file_that_has_been_deleted() {
    let mut db = two_views(Database::new(), Some(", on_error = 'skip'"));
    add(&mut db, "b", &[(1, "0", "0", 100)]);
    db.run("WAIT");
    let mut writer = std::fs::File::options().append(true).open(db.path("a.csv")).unwrap();
    std::fs::remove_file(db.path("a.csv")).unwrap();
    let lines = ["1,1", "2,bad", "3,3"].map(|values| format!("1,{values},2020-01-01 00:01:40\n"));
    std::io::Write::write_all(&mut writer, lines.concat().as_bytes()).unwrap();
    eventually("both had their rows", || {
        db.sorted("FROM of_x") == ["1", "2", "3"] && db.sorted("FROM of_y") == ["1", "3"]
    });
}

#[test]
fn two_keys_may_be_the_same_expression() {
    for (columns, expected) in [("a.x, b.y", "7|4"), ("b.y", "4")] {
        let mut db = with_streams(Database::new(), None);
        let query = format!(
            "SELECT {columns} FROM (SELECT *, k / 2 AS half FROM a) a JOIN b WITHIN 5 SECONDS ON a.half = b.k AND a.k / 2 = b.x"
        );
        ["one", "two"].into_iter().for_each(|name| view(&mut db, name, &query));
        await_joins(&mut db, &["one|2"]);
        add(&mut db, "a", &[(4, "7", "8", 100)]);
        add(&mut db, "b", &[(2, "2", "4", 100)]);
        assert_eq!([db.rows("FROM one"), db.rows("FROM two")], [[expected]; 2]);
    }
}

#[test]
fn rows_that_have_spilled_are_shared_too() {
    let mut db = Database::with_memory_limit(32);
    let lines = (0..6000).map(|k| format!("{k},{},2020-01-01 00:00:00\n", format!("{k:05}").repeat(1000)));
    db.write("a.csv", format!("k,text,ts\n{}", lines.collect::<String>()));
    db.run("CREATE STREAM a (k BIGINT, text VARCHAR, ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH (path = '$DIR/a.csv', follow = true)");
    super::define(&mut db, "b", Some(""));
    for name in ["one", "two"] {
        view(&mut db, name, "SELECT a.text FROM a JOIN b WITHIN 1 DAY USING (k); WAIT");
    }
    let stored = "SELECT queries, state_rows, spilled_bytes > 0 FROM plait.operators WHERE operator = 'MultiJoin'";
    assert_eq!(db.rows(stored), ["2|6000|true"]);
    add(&mut db, "b", &[(7, "0", "0", 1)]);
    db.run("WAIT");
    assert_eq!([db.rows("FROM one"), db.rows("FROM two")], [["00007".repeat(1000)], ["00007".repeat(1000)]]);
}

#[test]
fn when_memory_is_exhausted_only_the_widest_window_fails() {
    let mut db = Database::with_memory_limit(32);
    db.run("CREATE STREAM s (k VARCHAR, ts TIMESTAMP, WATERMARK FOR ts AS ts)");
    for (name, window) in [("narrow", "1 SECOND"), ("wide", "1 DAY")] {
        view(&mut db, name, &format!("SELECT count(*) AS n FROM s a JOIN s b WITHIN {window} USING (k)"));
    }
    // Keys cannot go to disk.
    for at in 0..200 {
        db.run(&format!("INSERT INTO s VALUES (repeat('{at:04}', 40000), '{}')", super::time(at * 2)));
    }
    db.fails("FROM wide", "out of memory");
    assert_eq!(db.number("FROM narrow"), 200);
}

#[test]
fn an_error_after_the_join_fails_only_its_own_query() {
    let mut db = two_views(Database::new(), None);
    view(&mut db, "risky", &format!("{} WHERE a.x / b.x > 0", within("a.x", 5)));
    await_joins(&mut db, &["of_x|3"]);
    add(&mut db, "a", &[(1, "1", "2", 100)]);
    add(&mut db, "b", &[(1, "0", "0", 100)]);
    db.fails("FROM risky", "zero");
    assert_eq!((db.number("FROM of_x"), db.number("FROM of_y")), (1, 2));
}

#[test]
fn a_shared_join_survives_a_restart_and_a_crash() {
    for options in [None, Some("")] {
        let mut db = two_views(Database::durable(2), options);
        db.run(&format!("CREATE SINK out WITH (path = '$DIR/out', format = 'csv') AS {}", within("a.x, b.y", 50)));
        add(&mut db, "a", &[(1, "1", "2", 100)]);
        await_joins(&mut db, &["of_x|3"]);
        db.restart(3);
        assert_eq!(joins(&mut db), ["of_x|3"]);
        add(&mut db, "b", &[(1, "3", "4", 103)]);
        db.run("WAIT; DROP VIEW of_x");
        add(&mut db, "b", &[(1, "5", "6", 140)]);
        db.crash();
        db.start_again(1);
        db.run("WAIT");
        assert_eq!(joins(&mut db), ["of_y|2"]);
        assert_eq!(db.rows("FROM of_y"), ["2", "2"]);
        assert_eq!(db.output("out"), ["1,4", "1,6"]);
    }
}

#[test]
fn a_query_whose_reader_stands_still_holds_up_no_other_and_loses_nothing() {
    let mut db = with_streams(Database::new(), Some(""));
    view(&mut db, "counted", &within("count(*) AS n", 5000));
    view(&mut db, "wide", &within("repeat('x', 200) || a.x AS text, a.ts, b.ts AS other, a.y, b.y AS more", 5000));
    await_joins(&mut db, &["counted|2"]);
    let reader = db.start("SELECT text FROM wide EMIT CHANGES");
    let counted = |db: &mut Database| db.number("FROM counted");
    add(&mut db, "a", &(0..1000).map(|_| (1, "1", "1", 100)).collect::<Vec<_>>());
    for round in 1..=8 {
        add(&mut db, "b", &(0..150).map(|_| (1, "1", "1", 100)).collect::<Vec<_>>());
        eventually("the other went on", || counted(&mut db) == round * 150_000);
    }
    assert!(db.number("SELECT result_rows FROM plait.queries WHERE name = 'wide'") < 1_200_000);
    drop(reader);
    db.run("WAIT");
    assert_eq!(db.number("SELECT result_rows FROM plait.queries WHERE name = 'wide'"), 1_200_000);
}
