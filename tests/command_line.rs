//! The binary as scripts see it: output formats, errors and exit statuses.

use std::io::{BufRead, BufReader, Write};

use insta::assert_snapshot;

use crate::support::{Database, plait, run};

const ROWS: &str =
    "SELECT * FROM (VALUES (1, 'a,b', 1.50), (22, '', NULL), (NULL, chr(27) || '日本', 2)) v(n, text, price)";

#[test]
fn output_formats() {
    assert_snapshot!("table", run(&["-c", ROWS], "").output());
    assert_eq!(
        run(&["--format", "csv", "-c", ROWS], "").output(),
        "n,text,price\n1,\"a,b\",1.50\n22,\"\",\n,\x1b日本,2.00\n"
    );
    assert_eq!(
        run(&["--format", "json", "-c", "SELECT 1 AS n, NULL AS n, 'x' AS s, 1e3"], "").output(),
        "{\"n\":1,\"n_2\":null,\"s\":\"x\",\"1e3\":1000}\n"
    );
}

#[test]
fn errors_say_where_and_how_to_mend() {
    let table = "CREATE TABLE users (id BIGINT, name VARCHAR)";
    let mistakes = [
        "SELEC 1",
        "SELECT nmae FROM users",
        "SELECT * FROM usres",
        "SELECT uper(name) FROM users",
        "SELECT * FROM users WHERE",
        "SELECT name, count(*) FROM users",
        "SELECT id FROM users a, users b",
        "SELECT * FROM 'Cargo.toml'",
        "CREATE STREAM s WITH (connector = 'tpcds', table = 'item', rat = 5)",
        "SET probe_order = 'best'",
        "ALTER TABLE users ADD x INT",
    ];
    let error = |sql| {
        let outcome = run(&["-c", table, "-c", sql], "");
        assert_eq!((outcome.status, &outcome.stdout[..]), (1, ""), "{sql}");
        outcome.stderr
    };
    assert_snapshot!("errors", mistakes.map(error).join("\n"));
}

#[test]
fn a_script_stops_at_its_first_error_and_names_the_line() {
    let outcome = run(&["--format", "csv"], "SELECT 1 AS a;\n\nSELECT nothing;\nSELECT 2;");
    assert_eq!((outcome.status, &outcome.stdout[..]), (1, "a\n1\n"));
    assert!(outcome.stderr.contains("line 3 of standard input"), "{}", outcome.stderr);
}

#[test]
fn bad_usage_exits_with_2() {
    for arguments in [&["--workers", "0"][..], &["--format", "xml"], &["tpcds"], &["demo", "-c", "SELECT 1"]] {
        assert_eq!(run(arguments, "").status, 2, "{arguments:?}");
    }
}

#[test]
fn commands_and_files_run_in_the_order_given() {
    let db = Database::new();
    db.write("middle.sql", "INSERT INTO t VALUES (7)");
    let file = db.expand("$DIR/middle.sql");
    let arguments = ["--format", "csv", "-c", "CREATE TABLE t (n INT)", "-f", &file, "-c", "SELECT * FROM t"];
    assert_eq!(run(&arguments, "").output(), "n\n7\n");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let mut child = plait(&["--format", "csv"]).spawn().unwrap();
    let script = "CREATE STREAM inventory WITH (connector = 'tpcds'); SELECT * FROM inventory;";
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    let header = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let ended = child.wait_with_output().unwrap();
    assert_eq!((header.starts_with("inv_date_sk,"), ended.status.code(), ended.stderr.len()), (true, Some(0), 0));
}

#[test]
fn tpcds_files_hold_the_rows_of_the_connector() {
    let mut db = Database::new();
    let out = db.expand("$DIR");
    for extra in [&["--format", "parquet"][..], &["--shuffle"]] {
        run(&[&["tpcds", "--scale", "0.01", "--out", &out, "--tables", "web_returns"], extra].concat(), "").output();
    }
    db.run(
        "CREATE STREAM web_returns WITH (connector = 'tpcds', scale = 0.01);
         CREATE STREAM in_order WITH (connector = 'tpcds', table = 'web_returns', scale = 0.01, shuffle = false)",
    );
    let mut rows =
        |from: &str| db.sorted(&format!("SELECT wr_order_number, wr_item_sk, wr_return_quantity FROM {from}"));
    let generated = rows("web_returns");
    assert!(generated.len() > 500);
    for other in ["in_order", "'$DIR/web_returns.csv'", "'$DIR/web_returns.parquet'"] {
        assert_eq!(rows(other), generated, "{other}");
    }
}

#[test]
fn only_the_server_has_a_data_folder_unasked() {
    let db = Database::new();
    let status = |arguments: &[&str]| plait(arguments).current_dir(db.path("")).output().unwrap().status.code();
    // The last statement stops the server before it takes clients.
    let script = "CREATE TABLE t (n INT); INSERT INTO t VALUES (7); SELECT nothing";
    assert_eq!(status(&["-c", script]), Some(1));
    assert_eq!(status(&["serve", "--in-memory", "--listen", "0", "-c", script]), Some(1));
    assert_eq!(status(&["serve", "--in-memory", "--data-dir", "plait-data"]), Some(2));
    assert_eq!(status(&["--data-dir", "plait-data", "serve", "--in-memory"]), Some(2));
    assert!(!db.path("plait-data").exists());
    assert_eq!(status(&["serve", "--listen", "0", "-c", script]), Some(1));
    let folder = db.expand("$DIR/plait-data");
    assert_eq!(run(&["--data-dir", &folder, "--format", "csv", "-c", "SELECT * FROM t"], "").output(), "n\n7\n");
}

#[test]
fn backslash_commands_list_what_is_defined() {
    let defined = "CREATE SCHEMA s; CREATE TABLE t (n INT PRIMARY KEY); CREATE STREAM clicks (url TEXT);
        CREATE TABLE s.\"U\" (n INT); CREATE VIEW v AS FROM t; CREATE MATERIALIZED VIEW m AS FROM t;
        CREATE INDEX i ON m (n); CREATE FUNCTION f(n INT) RETURNS TEXT RETURN n;\n";
    let listed = |command: &str| {
        let output = run(&["--format", "csv"], &format!("{defined}{command}\n")).output();
        output.lines().skip(1).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(listed("\\d"), "public,clicks,stream public,m,materialized view public,t,table public,v,view");
    assert_eq!(listed("\\dt"), "public,clicks,stream public,t,table");
    assert_eq!(listed("\\dt s.*"), "s,U,table");
    assert_eq!(listed("\\d ?.\"U\""), "s,U,table");
    assert_eq!(listed("\\d s.\"U\""), "n,INT,\"\"");
    assert_eq!(listed("\\dv"), "public,v,view");
    assert_eq!(listed("\\dm"), "public,m,materialized view");
    assert_eq!(listed("\\di"), "public,i,index,m public,t_pkey,index,t");
    assert_eq!(listed("\\df"), "public,f,text,n integer");
    assert_eq!(listed("\\dn"), "public s");
    assert_eq!(listed("\\l"), "plait,UTF8,C,C.UTF-8");
}
