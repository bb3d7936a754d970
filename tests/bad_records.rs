//! One bad record costs only itself, and its position is named.

use serde_json::{Value, json};

use crate::support::{Database, run};

const SKIP: &str = ", on_error = 'skip', dead_letter = '$DIR/dead.json'";

fn dead_letters(db: &Database) -> Vec<Value> {
    db.read("dead.json").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_kind_of_bad_csv_record_is_skipped_alone() {
    let text = b"id,name\n1,caf\xc3\xa9\nx,\"two\nlines\"\n3\n4,\"unclosed\n5,e\n6,\"f\"\n,g\n8,\xff\n9,i,extra\n10,\"j\"k\n11,l\n";
    let columns = "(id INT NOT NULL, name VARCHAR)";
    Database::with_stream("a.csv", columns, "", text)
        .fails("SELECT * FROM s", "a.csv, line 3, column \"id\": \"x\" is not an INT\n  help: to go on");
    let mut db = Database::with_stream("a.csv", columns, SKIP, text);
    assert_eq!(db.rows("SELECT * FROM s"), ["1|café", "5|e", "6|f", "11|l"]);
    assert!(db.notices().starts_with("skipped 7 bad records"));
    assert_eq!(
        db.rows("SELECT position FROM plait.errors"),
        [3, 5, 6, 9, 10, 11, 12].map(|line| format!("line {line}"))
    );
    let letters = dead_letters(&db);
    let first = json!({"source": "a.csv", "position": "line 3", "error": "column \"id\": \"x\" is not an INT", "record": "x,\"two\nlines\""});
    assert_eq!((letters.len(), &letters[0], &letters[4]["record_base64"]), (7, &first, &json!("OCz/")));
}

#[test]
fn bad_json_is_skipped_and_counted_for_a_view() {
    let good = "{\"n\":1}\n".repeat(60_000);
    let deep = format!("{{\"n\":{}", "[".repeat(1_000_000));
    let text = format!("{{\"n\":\n{good}[1]\n{{\"n\":1.5}}\n{deep}\n{good}{{\"n\":\"\\ud800\"}}\n");
    let mut db = Database::with_stream("a.json", "(n BIGINT)", SKIP, text);
    db.run("CREATE MATERIALIZED VIEW v AS SELECT sum(n) AS n FROM s; WAIT");
    assert_eq!(db.rows("SELECT n, skipped FROM v, plait.queries"), ["120000|5"]);
    assert_eq!(
        db.sorted("SELECT position FROM plait.errors WHERE query = 'v'"),
        ["line 1", "line 120005", "line 60002", "line 60003", "line 60004"]
    );
    assert!(dead_letters(&db).iter().any(|letter| letter["record"] == deep));
}

#[test]
fn a_bad_update_loses_both_its_halves() {
    let events = "{\"op\":\"c\",\"after\":{\"n\":1}}\n{\"op\":\"u\",\"before\":{\"n\":1},\"after\":{\"n\":\"x\"}}";
    let mut db = Database::with_stream("a.json", "(n INT)", &format!(", format = 'debezium-json'{SKIP}"), events);
    assert_eq!(db.rows("SELECT * FROM s"), ["1"]);
}

#[test]
fn a_parquet_row_that_does_not_fit_is_skipped_alone() {
    let mut db = Database::new();
    db.run("COPY (VALUES (1), (300), (NULL), (4)) TO '$DIR/a.parquet'");
    db.run(&format!("CREATE STREAM s (column1 TINYINT NOT NULL) WITH (path = '$DIR/a.parquet'{SKIP})"));
    assert_eq!(db.rows("SELECT * FROM s"), ["1", "4"]);
    assert_eq!(
        db.rows("SELECT position, record FROM plait.errors"),
        ["row 2|{\"column1\":300}", "row 3|{\"column1\":null}"]
    );
}

#[test]
fn a_failure_after_decoding_is_not_skipped() {
    Database::with_stream("a.csv", "(n INT)", SKIP, "1\n0\n").fails("SELECT 1 / n FROM s", "division by zero");
}

#[test]
fn a_record_past_the_size_limit_is_refused() {
    let text = format!("{{\"n\":1}}\n{{\"n\":2,\"pad\":\"{}\"}}\n{{\"n\":3}}\n", "x".repeat(65 << 20));
    let mut db = Database::with_stream("a.json", "(n INT)", SKIP, text);
    assert_eq!(db.rows("SELECT * FROM s"), ["1", "3"]);
    assert_eq!(db.rows("SELECT position, error FROM plait.errors"), ["line 2|the record is longer than 64 MB"]);
}

#[test]
fn a_dead_letter_file_is_never_read_as_input_and_must_be_writable() {
    let mut db = Database::with_stream("in/a.json", "(n INT)", "", "{\"n\":1}\nbad\n");
    db.run("CREATE STREAM f (n INT) WITH (path = '$DIR/in', on_error = 'skip', dead_letter = '$DIR/in/dead.json'); SELECT * FROM f");
    assert_eq!(db.rows("SELECT * FROM f"), ["1"]);
    db.fails(
        "CREATE STREAM own WITH (path = '$DIR/in/a.json', on_error = 'skip', dead_letter = '$DIR/in/a.json')",
        "its own dead-letter file",
    );
    db.run("CREATE STREAM lost (n INT) WITH (path = '$DIR/in/a.json', on_error = 'skip', dead_letter = '$DIR/none/dead.json')");
    db.fails("SELECT * FROM lost", "cannot write the dead-letter file");
}

#[test]
fn a_script_reports_its_skips_on_standard_error() {
    let script = "CREATE STREAM s (n INT) WITH (path = '-', format = 'csv', on_error = 'skip'); SELECT * FROM s";
    let outcome = run(&["--format", "csv", "-c", script], "1\nx\n");
    assert!(
        outcome.stderr.contains("skipped 1 bad record") && outcome.stderr.contains("standard input, line 2"),
        "{outcome:?}"
    );
    assert_eq!(outcome.output(), "n\n1\n");
}

#[test]
fn an_unclosed_object_costs_its_line_or_else_is_never_skipped() {
    assert_eq!(Database::with_stream("a.json", "(n INT)", SKIP, "{\n{\"n\":1}\n").rows("SELECT * FROM s"), ["1"]);
    let lost_quote = "[\n{\n\"n: 1\n},\n{\n\"n\": 2\n}\n]";
    assert_eq!(Database::with_stream("a.json", "(n INT)", SKIP, lost_quote).rows("SELECT * FROM s"), ["2"]);
    Database::with_stream("a.json", "(n INT)", SKIP, "[{\"n\":1},\n{\"n\":2,\n{\"n\":3}]")
        .fails("SELECT * FROM s", "never closed");
}

#[test]
fn a_source_s_values_meet_their_modifiers() {
    let mut db = Database::new();
    std::fs::write(db.path("a.csv"), "code,at\nab ,2024-01-01 10:00:00.6\nabc,2024-01-01\n").unwrap();
    let columns = "(code VARCHAR(2), at TIMESTAMP(0))";
    db.run(&format!("CREATE STREAM strict {columns} WITH (path = '$DIR/a.csv')"));
    db.fails("FROM strict", "line 3, column \"code\": 'abc' is too long for a VARCHAR(2)");
    db.run(&format!("CREATE STREAM lax {columns} WITH (path = '$DIR/a.csv', on_error = 'skip')"));
    assert_eq!(db.rows("FROM lax"), ["ab|2024-01-01T10:00:01"]);
    db.run("COPY (FROM '$DIR/a.csv') TO '$DIR/a.parquet'");
    db.run(&format!("CREATE STREAM typed {columns} WITH (path = '$DIR/a.parquet', on_error = 'skip')"));
    assert_eq!(db.rows("FROM typed"), ["ab|2024-01-01T10:00:01"]);
}
