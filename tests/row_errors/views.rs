use crate::support::{Database, eventually};

const SHARES: &str = "CREATE TABLE t (id BIGINT PRIMARY KEY, d BIGINT); INSERT INTO t VALUES (1, 5);
                      CREATE MATERIALIZED VIEW m AS SELECT id, 100 / d AS share FROM t";

#[test]
fn an_error_names_its_row_and_goes_with_it() {
    let mut db = Database::new();
    db.run(SHARES);
    db.run("INSERT INTO t VALUES (2, 0)");
    let described = r#"materialized view `m` has a bad row: division by zero, in `100 / d`, for {"id":2,"d":0}"#;
    db.fails("SELECT * FROM m", described);
    db.fails("SELECT * FROM m WHERE id = 1", "ALTER MATERIALIZED VIEW m SET (on_error = 'skip')");
    assert!(db.notices().contains("division by zero"));
    assert_eq!(db.rows("SELECT status, bad_rows, error FROM plait.queries"), [format!("running|1|{described}")]);
    assert_eq!(
        db.rows("SELECT query, error, record, status FROM plait.errors"),
        [r#"m|division by zero, in `100 / d`|{"id":2,"d":0}|standing"#]
    );
    db.run("INSERT INTO t VALUES (3, 0), (4, 50)");
    db.fails("WAIT", "has 2 bad rows");
    db.run("DELETE FROM t WHERE id = 2");
    db.fails("SELECT * FROM m", r#"{"id":3,"d":0}"#);
    db.run("UPDATE t SET d = 10 WHERE id = 3");
    assert_eq!(db.sorted("SELECT * FROM m"), ["1|20", "3|10", "4|2"]);
    assert_eq!(db.number("SELECT count(*) FROM plait.errors"), 0);
}

#[test]
fn the_readers_of_a_view_have_its_errors() {
    let mut db = Database::durable(2);
    db.run(SHARES);
    db.run(
        "CREATE MATERIALIZED VIEW total AS SELECT sum(share) AS n FROM m;
         CREATE MATERIALIZED VIEW joined AS SELECT m.share + t.d AS n FROM t JOIN m USING (id);
         INSERT INTO t VALUES (2, 0); CREATE MATERIALIZED VIEW late AS SELECT max(n) AS n FROM total",
    );
    for _ in 0..2 {
        for view in ["m", "total", "joined", "late"] {
            db.fails(&format!("SELECT * FROM {view}"), "view `m` has a bad row");
        }
        db.restart(3);
    }
    db.run("UPDATE t SET d = 4 WHERE id = 2");
    assert_eq!(db.sorted("FROM total UNION ALL FROM joined UNION ALL FROM late"), ["25", "29", "45", "45"]);
}

#[test]
fn a_clients_query_ends_at_an_error_of_the_view_that_it_follows() {
    let mut db = Database::new();
    db.run(SHARES);
    let mut rows = db.start("SELECT * FROM m EMIT CHANGES");
    assert_eq!(rows.next().unwrap().unwrap().num_rows(), 1);
    db.engine.session().execute("INSERT INTO t VALUES (2, 0)").unwrap();
    assert!(rows.next().unwrap().unwrap_err().to_string().contains("division by zero"));
}

#[test]
fn a_sum_that_overflows_comes_right_again() {
    for (kind, huge) in [("DECIMAL(38,0)", "9".repeat(38)), ("DOUBLE", "1.7e308".into())] {
        let mut db = Database::durable(2);
        db.run(&format!(
            "CREATE TABLE t (id INT, k INT, n {kind}); CREATE MATERIALIZED VIEW m AS SELECT k, sum(n) AS n FROM t GROUP BY k;
             INSERT INTO t VALUES (1, 1, 5), (2, 2, 7), (3, 1, '{huge}'), (4, 1, '{huge}')"
        ));
        db.fails("SELECT * FROM m", r#"for {"k":1}"#);
        db.restart(1);
        db.run("INSERT INTO t VALUES (5, 1, 1)");
        db.fails("SELECT * FROM m", "has a bad row");
        db.run("DELETE FROM t WHERE id IN (3, 4)");
        assert_eq!(db.sorted("SELECT k, n::INT FROM m"), ["1|6", "2|7"]);
    }
}

#[test]
fn skipped_rows_are_listed_and_kept() {
    let mut db = Database::new();
    db.run(
        "CREATE STREAM s (text VARCHAR);
         CREATE MATERIALIZED VIEW m WITH (on_error = 'skip', dead_letter = '$DIR/dead.json') AS SELECT text::INT AS n FROM s;
         INSERT INTO s VALUES ('1'), ('two'), ('3')",
    );
    assert_eq!(db.sorted("SELECT * FROM m"), ["1", "3"]);
    assert_eq!(db.rows("SELECT record, status FROM plait.errors"), [r#"{"text":"two"}|skipped"#]);
    assert_eq!(db.rows("SELECT source, record FROM '$DIR/dead.json'"), [r#"materialized view `m`|{"text":"two"}"#]);
}

#[test]
fn alter_frees_a_view_that_is_stuck_and_is_saved() {
    let mut db = Database::durable(2);
    db.run(SHARES);
    db.run("CREATE MATERIALIZED VIEW total AS SELECT sum(share) FROM m; INSERT INTO t VALUES (2, 0)");
    db.run("ALTER MATERIALIZED VIEW m SET (on_error = 'skip', dead_letter = '$DIR/dead.json')");
    assert_eq!(db.number("FROM total"), 20);
    assert_eq!(db.read("dead.json").lines().count(), 1);
    db.crash();
    db.start_again(1);
    db.run("INSERT INTO t VALUES (3, 0), (4, 1)");
    assert_eq!(db.number("FROM total"), 120);
    db.run("ALTER MATERIALIZED VIEW m SET (on_error = 'fail'); DELETE FROM t WHERE id = 2");
    assert_eq!(db.number("FROM total"), 120);
    db.run("INSERT INTO t VALUES (5, 0)");
    db.fails("FROM total", r#"has a bad row: division by zero, in `100 / d`, for {"id":5,"d":0}"#);
}

#[test]
fn a_view_of_a_file_that_has_ended_can_still_skip() {
    let mut db = Database::durable(2);
    db.write("n.csv", "n\n5\n0\n4\n");
    db.run("CREATE MATERIALIZED VIEW m AS SELECT sum(100 / n) FROM '$DIR/n.csv'");
    db.fails("SELECT * FROM m", "division by zero");
    db.restart(1);
    db.fails("WAIT", "division by zero");
    db.run("ALTER MATERIALIZED VIEW m SET (on_error = 'skip')");
    assert_eq!(db.number("FROM m"), 45);
    eventually("it finished", || db.rows("SELECT status FROM plait.queries") == ["finished"]);
}

#[test]
fn bad_options_are_refused() {
    let mut db = Database::new();
    db.run(SHARES);
    db.fails("ALTER MATERIALIZED VIEW m SET (on_error = 'ignore')", "skip");
    db.fails("ALTER MATERIALIZED VIEW m SET (colour = 'red')", "colour");
    db.fails("ALTER MATERIALIZED VIEW m SET (dead_letter = '$DIR/dead.json')", "add on_error = 'skip'");
    db.fails("ALTER MATERIALIZED VIEW m SET (on_error = 'skip', dead_letter = '$DIR')", "cannot");
    db.fails("ALTER SINK m SET (on_error = 'skip')", "`m` is a materialized view, not a sink");
    db.fails("ALTER SINK nothing SET (on_error = 'skip')", "nothing");
    db.fails("CREATE MATERIALIZED VIEW other WITH (path = 'out') AS FROM t", "path");
    db.run("ALTER SINK IF EXISTS nothing SET (on_error = 'skip'); INSERT INTO t VALUES (2, 0)");
    db.fails("FROM m", "division by zero");
}

#[test]
fn an_error_names_the_line_that_its_row_was_read_from() {
    let many = "1,2\n".repeat(100_000);
    let cases = [
        ("plain.csv", format!("id,d\n{many}0,0\n7,0\n8,1\n"), 100_003),
        ("gaps.csv", "id,d,note\n1,2,\"two\nlines\"\n\n7,0,\n".into(), 5),
        ("lines.json", "{\"id\":1,\"d\":2}\n\n{\"id\":7,\"d\":0}\n".into(), 3),
        ("array.json", "[\n{\"id\":1,\n\"d\":2},\n{\"id\":7,\n\"d\":0}\n]\n".into(), 4),
    ];
    for (name, contents, line) in cases {
        let mut db = Database::new();
        db.write(name, contents);
        db.run(&format!(
            "CREATE MATERIALIZED VIEW total AS SELECT sum(id / d) FROM '$DIR/{name}' WHERE id > 0;
             CREATE MATERIALIZED VIEW few WITH (on_error = 'skip') AS SELECT id FROM '$DIR/{name}' WHERE id > 0 AND id / d > 5"
        ));
        db.fails("FROM total", &format!("has a bad row: {name}, line {line}: division by zero"));
        db.fails("WAIT", "division by zero");
        assert_eq!(db.rows("SELECT position FROM plait.errors"), vec![format!("line {line}"); 2]);
    }
}
