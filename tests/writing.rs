//! COPY and file sinks.

use crate::support::{Database, eventually, plait, run};

const COLUMNS: &str = "(n BIGINT, text VARCHAR, price DECIMAL(38,4), share DOUBLE, ok BOOLEAN, day DATE, at TIMESTAMP, \
                       zoned TIMESTAMPTZ, clock TIME, bytes BYTEA, list INT[], pair STRUCT<a INT, b VARCHAR>)";

fn names_in(db: &Database, folder: &str) -> Vec<String> {
    let mut names: Vec<String> = std::fs::read_dir(db.path(folder))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn every_format_reads_back_as_the_same_rows() {
    let mut db = Database::new();
    db.run(&format!(
        "CREATE TABLE t {COLUMNS};
         INSERT INTO t VALUES (-9223372036854775807, 'a,b;\"c\"' || chr(13) || chr(10) || 'é', '-1234567890123456789012345678901234.5678',
           1e-300, true, '9999-12-31', '1969-12-31 23:59:59.000001', '2024-03-15 01:00:00+01:00', '23:59:59.5', X'00ff22',
           [1, NULL], {{a: 1, b: 'x\"y'}});
         INSERT INTO t (n) VALUES (NULL);
         INSERT INTO t (text, share, bytes) VALUES ('', 'NaN', X''), (' ', 'Infinity', NULL), ('\\N', 1.250, NULL), ('NULL', -1e21, NULL),
           ('007', NULL, NULL), ('1;2', NULL, NULL), ('text', NULL, NULL), ('\"', NULL, NULL)"
    ));
    for (number, name) in ["a.csv", "a.tsv.gz", "a.json", "a.jsonl.zst", "a.parquet"].into_iter().enumerate() {
        db.run(&format!("COPY t TO '$DIR/{name}'; CREATE TABLE back{number} {COLUMNS} WITH (path = '$DIR/{name}')"));
        assert_eq!(db.rows(&format!("SELECT * FROM back{number}")), db.rows("SELECT * FROM t"), "{name}");
        db.run(&format!("COPY (SELECT text FROM t) TO '$DIR/one-{name}'"));
        assert_eq!(db.rows(&format!("SELECT * FROM '$DIR/one-{name}'")), db.rows("SELECT text FROM t"), "{name}");
    }
}

#[test]
fn intervals_read_back_from_text() {
    let mut db = Database::new();
    let query = "SELECT INTERVAL '1 month -2 days 3.5 seconds' AS i";
    for (table, name) in [("a", "a.csv"), ("b", "a.json")] {
        db.run(&format!(
            "COPY ({query}) TO '$DIR/{name}'; CREATE TABLE {table} (i INTERVAL) WITH (path = '$DIR/{name}')"
        ));
        assert_eq!(db.rows(&format!("SELECT * FROM {table}")), db.rows(query));
    }
}

const EDGE_COLUMNS: &str = "(u UUID, n NUMERIC, day DATE, at TIMESTAMPTZ, clock TIME, took INTERVAL, \
                            days DATE[], pair STRUCT<n NUMERIC, u UUID>)";

/// As PostgreSQL's COPY writes them.
const EDGE_VALUES: &str = r#"123e4567-e89b-12d3-a456-426614174000,0.33333333333333333333,infinity,-infinity,24:00:00,1 year 2 mons 3 days 04:05:06.5,"{-infinity,NULL}","(2.50,)"
,-100.00,0044-03-15 BC,0044-03-15 10:00:00.5+01 BC,,00:00:00,"{""0001-01-01 BC""}",
,,5874897-12-31,294000-01-01 00:00:00+00,,,{},"(,123e4567-e89b-12d3-a456-426614174000)"
"#;

#[test]
fn postgresql_s_own_csv_is_read_and_its_edge_values_are_written_and_read_back() {
    let mut db = Database::with_stream("pg.csv", EDGE_COLUMNS, "", EDGE_VALUES);
    db.run("COPY s TO '$DIR/expected.json'");
    let expected = [
        r#"{"u":"123e4567-e89b-12d3-a456-426614174000","n":0.33333333333333333333,"day":"infinity","at":"-infinity","clock":"24:00:00","took":"14 mons 3 days 4 hours 5 mins 6.500000000 secs","days":["-infinity",null],"pair":{"n":2.5,"u":null}}"#,
        r#"{"u":null,"n":-100,"day":"-0043-03-15","at":"-0043-03-15T09:00:00.500Z","clock":null,"took":"0 secs","days":["0000-01-01"],"pair":null}"#,
        r#"{"u":null,"n":null,"day":"+5874897-12-31","at":"+294000-01-01T00:00:00Z","clock":null,"took":null,"days":[],"pair":{"n":null,"u":"123e4567-e89b-12d3-a456-426614174000"}}"#,
    ];
    assert_eq!(db.read("expected.json").lines().collect::<Vec<_>>(), expected);
    for format in ["csv", "json", "parquet"] {
        db.run(&format!(
            "COPY s TO '$DIR/a.{format}'; CREATE STREAM {format}_rows {EDGE_COLUMNS} WITH (path = '$DIR/a.{format}');
             COPY {format}_rows TO '$DIR/back.json'"
        ));
        assert_eq!(db.read("back.json"), db.read("expected.json"), "{format}");
    }
    let script = format!("CREATE STREAM s {EDGE_COLUMNS} WITH (path = '$DIR/pg.csv'); SELECT day, days, pair FROM s");
    let table = run(&["--format", "table", "-c", &db.expand(&script)], "").output();
    assert!(table.contains(" infinity       │ [-infinity, NULL] │ {n: 2.5, u: NULL}\n"), "{table}");
}

#[test]
fn formulas_are_made_harmless_only_when_asked_and_numbers_never() {
    let mut db = Database::new();
    let query = "SELECT * FROM (VALUES ('=1+1', -1), (' @x', 2), ('a-b', 3)) v(\"+text\", n)";
    db.run(&format!("COPY ({query}) TO '$DIR/safe.csv' WITH (escape_formulas = true); COPY ({query}) TO '$DIR/raw' (FORMAT csv, HEADER false)"));
    assert_eq!(db.read("safe.csv"), "\"'+text\",n\n\"'=1+1\",-1\n\"' @x\",2\na-b,3\n");
    assert_eq!(db.read("raw"), "=1+1,-1\n\" @x\",2\na-b,3\n");
}

#[test]
fn a_copy_that_fails_leaves_the_old_file_and_nothing_else() {
    let mut db = Database::new();
    db.write("out/a.csv", "n\n1\n0\n");
    db.fails("COPY (SELECT 1 / n FROM '$DIR/out/a.csv') TO '$DIR/out/a.csv'", "division by zero");
    assert_eq!((names_in(&db, "out"), db.read("out/a.csv")), (vec!["a.csv".into()], "n\n1\n0\n".into()));
    db.run("COPY (SELECT n + 1 AS n FROM '$DIR/out/a.csv') TO '$DIR/out/a.csv'; CREATE STREAM s (n INT)");
    assert_eq!(db.read("out/a.csv"), "n\n2\n1\n");
    db.fails("COPY s TO '$DIR/s.csv'", "no end");
    db.fails("COPY (SELECT 1) TO '$DIR/none/a.csv'", "cannot write none/a.csv");
}

#[test]
fn a_sink_writes_changes_to_files_that_are_hidden_until_they_are_whole() {
    for format in ["csv", "json", "parquet"] {
        let mut db = Database::new();
        db.run(&format!(
            "CREATE TABLE t (k INT PRIMARY KEY, n INT);
             CREATE SINK out WITH (path = '$DIR/out', format = '{format}', roll_interval = '1h') AS SELECT * FROM t;
             INSERT INTO t VALUES (1, 1)"
        ));
        eventually("a file was begun", || !names_in(&db, "out").is_empty());
        assert!(names_in(&db, "out")[0].starts_with('.'));
        db.run("WAIT; UPDATE t SET n = 2; DROP SINK out");
        assert!(matches!(&names_in(&db, "out")[..], [a, b] if a.starts_with("part-") && b.ends_with(format)));
        assert_eq!(db.rows("SELECT _diff, k, n FROM '$DIR/out'"), ["1|1|1", "-1|1|1", "1|1|2"]);
    }
}

#[test]
fn a_sink_in_debezium_form_reads_back_as_its_result() {
    let mut db = Database::new();
    db.run(
        "CREATE TABLE t (n DECIMAL(5,2), bytes BYTEA);
         CREATE SINK out WITH (path = '$DIR/out', format = 'debezium-json', roll_interval = '10ms') AS SELECT * FROM t;
         INSERT INTO t VALUES (1, X'01'), (1, X'01'), (2, NULL); UPDATE t SET n = 3 WHERE n = 2; WAIT;
         CREATE STREAM back (n DECIMAL(5,2), bytes BYTEA) WITH (path = '$DIR/out', format = 'debezium-json')",
    );
    assert_eq!(db.sorted("SELECT * FROM back"), db.sorted("SELECT * FROM t"));
}

#[test]
fn a_sink_keeps_its_source_s_order_across_files() {
    let mut db = Database::with_workers(4);
    let lines: Vec<String> = (0..600_000).map(|n| n.to_string()).collect();
    db.write("n.csv", format!("n\n{}", lines.join("\n")));
    db.run("CREATE SINK out WITH (path = '$DIR/out', format = 'csv', roll_megabytes = 1) AS SELECT * FROM '$DIR/n.csv'; WAIT");
    assert!(names_in(&db, "out").len() > 1);
    assert!(db.rows("SELECT * FROM '$DIR/out'") == lines);
}

#[test]
fn a_sink_that_cannot_write_says_why_and_waits() {
    let mut db = Database::new();
    db.run("CREATE STREAM s (n INT); CREATE SINK out WITH (path = '$DIR/out', format = 'csv') AS SELECT * FROM s");
    std::fs::remove_dir(db.path("out")).unwrap();
    db.run("INSERT INTO s VALUES (1)");
    eventually("it said why", || db.notices().contains("cannot write out/part-"));
    std::fs::create_dir(db.path("out")).unwrap();
    db.run("WAIT");
    assert_eq!(db.output("out"), ["1"]);
}

#[test]
fn a_script_finishes_its_files_at_its_end_and_at_a_signal() {
    let mut db = Database::new();
    let fed = "CREATE STREAM s (n INT); CREATE SINK k WITH (path = '$DIR/fed', format = 'parquet') AS SELECT * FROM s; INSERT INTO s VALUES (1)";
    run(&["-c", &db.expand(fed)], "").output();
    assert_eq!(db.rows("SELECT * FROM '$DIR/fed'"), ["1"]);

    db.write("in.csv", "7\n");
    std::fs::create_dir(db.path("out")).unwrap();
    let endless = "CREATE STREAM s (n INT) WITH (path = '$DIR/in.csv', follow = true); CREATE SINK k WITH (path = '$DIR/out', format = 'csv') AS SELECT * FROM s";
    let mut child = plait(&["-c", &db.expand(endless)]).spawn().unwrap();
    // The sink makes and removes an empty file when it starts, so it is the one that stays that counts.
    let mut looks = 0;
    eventually("a file was begun", || {
        looks = if names_in(&db, "out").is_empty() { 0 } else { looks + 1 };
        looks > 50
    });
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -TERM {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    assert!(child.wait().unwrap().success());
    assert_eq!(db.rows("SELECT * FROM '$DIR/out'"), ["7"]);
}

#[test]
fn a_script_ends_with_its_sink_though_the_view_behind_it_goes_on() {
    let db = Database::new();
    db.write("in.csv", "7\n");
    let script =
        "CREATE STREAM s (n INT) WITH (path = '$DIR/in.csv', follow = true); CREATE MATERIALIZED VIEW m AS FROM s;
                  CREATE SINK k WITH (path = '$DIR/out', format = 'csv') AS SELECT * FROM m LIMIT 1";
    run(&["-c", &db.expand(script)], "").output();
    assert_eq!(names_in(&db, "out").len(), 1);
}

#[test]
fn copy_to_standard_output_adds_to_a_redirected_file() {
    let db = Database::new();
    db.write("log", "earlier\n");
    let log = std::fs::File::options().append(true).open(db.path("log")).unwrap();
    assert!(
        plait(&["-c", "COPY (SELECT 1 AS n) TO '/dev/stdout' (FORMAT csv)"]).stdout(log).status().unwrap().success()
    );
    assert_eq!(db.read("log"), "earlier\nn\n1\n");
}
