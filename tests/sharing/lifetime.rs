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
        db.append("a.csv", "bad,4,4,2030-01-01 00:01:40\n");
        db.run("WAIT");
        assert_eq!(joins(&mut db), ["of_x|2"]);
        add(&mut db, "a", &[(1, "5", "bad", 100)]);
        db.run("WAIT");
        assert_eq!(db.sorted("FROM of_x"), ["1", "2", "3", "5"]);
        assert_eq!(db.sorted("FROM of_y"), ["1", "2", "3"]);
        assert_eq!(db.sorted("SELECT name, skipped FROM plait.queries"), ["of_x|1", "of_y|2"]);
        assert!(db.explain("of_x").contains("has just had a bad value"));
    }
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
