//! What cannot be restored fails alone, and loses nothing while it waits to be mended.

use crate::support::{Database, Shell, names_in, output_in};

#[test]
fn a_failed_query_is_tried_again_and_catches_up_with_the_views_that_it_reads() {
    let mut db = Database::durable(2);
    db.write("s.csv", "n\n1\n");
    db.run(
        "CREATE STREAM s WITH (path = '$DIR/s.csv', follow = true); CREATE TABLE t (n INT); CREATE TABLE other (n INT);
         INSERT INTO t VALUES (7), (8), (8); CREATE MATERIALIZED VIEW m AS SELECT * FROM t WHERE n > 0;
         CREATE MATERIALIZED VIEW v AS SELECT n FROM s UNION ALL SELECT n FROM m UNION ALL SELECT n FROM other; WAIT",
    );
    for (change, expected) in [
        ("INSERT INTO other VALUES (2); INSERT INTO t VALUES (0)", "1 2 7 8 8"),
        ("INSERT INTO t VALUES (3), (8); DELETE FROM t WHERE n = 7", "1 2 3 8 8 8"),
        ("DELETE FROM t", "1 2"),
    ] {
        db.restart(2);
        db.append("s.csv", "oops\n");
        db.fails("WAIT", "oops");
        db.run(change);
        db.restart(1);
        db.stop();
        db.write("s.csv", "n\n1\n");
        db.start_again(2);
        db.run("WAIT");
        assert_eq!(db.sorted("SELECT * FROM v").join(" "), expected);
    }
}

#[test]
fn what_needs_an_unset_variable_waits_and_the_rest_runs() {
    let db = Database::new();
    let start = |variables: &[(&str, &str)]| Shell::of(Shell::command(&db.path(""), 2).envs(variables.iter().copied()));
    let variables = [("IN", "in.csv"), ("OUT", "out"), ("TTL", "9000d")];
    db.write("in.csv", "n\n1\n");
    let mut shell = start(&variables);
    shell.ask(
        "CREATE STREAM s WITH (path = '${IN}', follow = true); CREATE TABLE t (n BIGINT);
         CREATE TABLE aging (n BIGINT) WITH (ttl = '${TTL}'); INSERT INTO aging VALUES (5);
         CREATE VIEW plain AS SELECT n FROM s;
         CREATE MATERIALIZED VIEW mixed AS SELECT n FROM plain UNION ALL SELECT n FROM t;
         CREATE MATERIALIZED VIEW above AS SELECT sum(n) AS n FROM mixed;
         CREATE MATERIALIZED VIEW apart AS SELECT n FROM t;
         CREATE SINK k WITH (path = '${OUT}', format = 'csv') AS SELECT n FROM apart;
         INSERT INTO t VALUES (10); WAIT",
    );
    shell.signal("TERM");

    db.append("in.csv", "2\n");
    for (n, rows) in [(20, 2), (30, 3)] {
        let mut shell = start(&[]);
        shell.ask(&format!("INSERT INTO t VALUES ({n})"));
        assert_eq!(shell.ask("SELECT * FROM apart").len(), rows);
        let failed = shell.ask("SELECT name FROM plait.queries WHERE status = 'failed'");
        assert_eq!(failed, ["above", "k", "mixed"].map(|name| format!(r#"{{"name":"{name}"}}"#)));
        shell.send("SELECT * FROM plain");
        let (_, errors) = shell.end();
        assert!(errors.contains("stream `s` cannot be restored: the environment variable IN is not set"), "{errors}");
        assert!(errors.contains("the environment variable OUT is not set"), "{errors}");
    }

    let mut shell = start(&variables);
    assert_eq!(shell.ask("WAIT; SELECT * FROM above"), [r#"{"n":63}"#]);
    assert_eq!(shell.ask("SELECT * FROM aging"), [r#"{"n":5}"#]);
    let mut output = output_in(&db.path("out"));
    output.sort();
    assert_eq!(output, ["1,10", "1,20", "1,30"]);
    shell.signal("TERM");

    let mut shell = start(&[]);
    shell.ask("DROP STREAM s CASCADE; DROP SINK k; DROP TABLE aging; WAIT");
    assert_eq!(shell.ask("SELECT name FROM plait.queries"), [r#"{"name":"apart"}"#]);
}

#[test]
fn a_view_whose_plan_is_damaged_fails_alone_and_leaves_no_file_when_dropped() {
    let mut db = Database::durable(2);
    db.run("CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW sound AS SELECT count(*) AS n FROM t");
    db.restart(2);
    let before = names_in(&db.path("data")).len();
    db.run("CREATE MATERIALIZED VIEW broken AS SELECT max(n) AS n FROM t");
    db.stop();
    let holds_plan = |name: &&String| {
        String::from_utf8_lossy(&std::fs::read(db.path("data").join(name)).unwrap()).contains(r#""function":"Max""#)
    };
    let file = names_in(&db.path("data")).iter().find(holds_plan).unwrap().clone();
    db.write(&format!("data/{file}"), "lost");
    db.start_again(2);
    db.run("INSERT INTO t VALUES (1)");
    assert_eq!(db.rows("SELECT * FROM sound"), ["1"]);
    db.fails("SELECT * FROM broken", &format!("{file} is damaged"));
    db.run("DROP VIEW broken");
    db.restart(2);
    assert_eq!(names_in(&db.path("data")).len(), before);
}

#[test]
fn a_definition_that_differs_from_the_one_that_exists_gives_a_notice() {
    let mut db = Database::durable(1);
    db.run(
        "CREATE TABLE t (a BIGINT); CREATE TABLE copy AS SELECT 'x' AS a;
         CREATE MATERIALIZED VIEW IF NOT EXISTS m AS SELECT a FROM t",
    );
    for _ in 0..2 {
        for (sql, differs) in [
            ("create table if not exists T ( A bigint ) -- as before", false),
            ("CREATE TABLE IF NOT EXISTS t (a INT)", true),
            ("CREATE STREAM IF NOT EXISTS t (a BIGINT)", true),
            ("CREATE TABLE IF NOT EXISTS copy AS SELECT 'x' AS a", false),
            ("CREATE TABLE IF NOT EXISTS copy AS SELECT 'X' AS a", true),
            ("CREATE MATERIALIZED VIEW IF NOT EXISTS m AS\n  SELECT a\n  FROM t;", false),
            ("CREATE MATERIALIZED VIEW IF NOT EXISTS m AS SELECT a + 1 AS a FROM t", true),
        ] {
            db.run(sql);
            assert_eq!(db.notices().contains("its definition differs"), differs, "{sql}");
        }
        db.restart(1);
    }
}
