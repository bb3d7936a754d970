//! Writing Avro and Protobuf by a schema registry. `scripts/kafka-interop` has Confluent's deserializers read those.

use super::cluster::Topic;
use super::registry::Registry;
use crate::support::{Database, eventually};

const FORMATS: [&str; 2] = ["avro", "protobuf"];

pub const COLUMNS: &str = "id INT PRIMARY KEY, yes BOOLEAN, tiny SMALLINT, big BIGINT, ratio REAL, share DOUBLE,
    total DECIMAL(38,2), exact NUMERIC, note VARCHAR, blob BYTEA, token UUID, day DATE, noon TIME, at TIMESTAMP,
    zoned TIMESTAMPTZ, took INTERVAL, sizes DECIMAL(4,1)[], place STRUCT<city VARCHAR, since DATE>";

/// The least values, the greatest, and NULLs.
pub const ROWS: &str = r"INSERT INTO t VALUES
    (-2147483648, false, -32768, -9223372036854775808, -0.1, -1e308, -999999999999999999999999999999999999.99,
     -0.00000000000000000000000000000000000001, '', '', '00000000-0000-0000-0000-000000000000', '0001-01-01', '00:00',
     '0001-01-01 00:00:00.000001', '1969-12-31 23:59:59.999999Z', '-14 months 3 days -25:00:00.5', ARRAY[-12.8, 0],
     ROW(NULL, NULL)),
    (2147483647, true, 32767, 9223372036854775807, 3e38, 5e-324, 1.28, 1e37, e'é\n\\x41', '\x00ff',
     'ffffffff-ffff-4fff-bfff-ffffffffffff', '9999-12-31', '23:59:59.999999', '9999-12-31 23:59:59.999999',
     '2024-03-15 12:00+01', '1 microsecond', ARRAY[999.9], ROW('Oslo', '1970-01-01'));
    INSERT INTO t (id, sizes) VALUES (0, '{}'), (1, '{}'); WAIT; DELETE FROM t WHERE id = 1";

fn options(topic: &Topic, registry: &Registry, format: &str) -> String {
    format!("{}, format = '{format}', schema_registry = '{}'", topic.options(), registry.url("word"))
}

#[test]
fn every_type_reads_back_as_it_was() {
    for format in FORMATS {
        let (topic, registry, mut db) = (Topic::new(2), Registry::start(), Database::new());
        let options = options(&topic, &registry, format);
        db.run(&format!("CREATE TABLE t ({COLUMNS}); CREATE SINK out WITH ({options}, key = 'id') AS FROM t; {ROWS}"));
        db.run(&format!("WAIT; CREATE TABLE back ({COLUMNS}) WITH ({options})"));
        assert_eq!(db.sorted("FROM back"), db.sorted("FROM t"), "{format}");
    }
}

#[test]
fn odd_names_documents_and_lists_of_lists_are_written() {
    for format in FORMATS {
        let (topic, registry, mut db) = (Topic::new(1), Registry::start(), Database::new());
        let options = options(&topic, &registry, format);
        db.run(&format!(
            r#"CREATE SINK out WITH ({options}) AS SELECT 1 AS "1st; }}", 2 AS "é", '{{"a": 1}}'::JSONB AS doc,
                 MAP {{'k': [7]}} AS m, [[1], [2, 3]] AS m_type;
               WAIT; CREATE TABLE back WITH ({options})"#
        ));
        let nested = if format == "avro" {
            r#"1|2|{"a": 1}|{"k":[7]}|[[1], [2, 3]]"#
        } else {
            r#"1|2|{"a": 1}|{"k":{"items":[7]}}|[{items: [1]}, {items: [2, 3]}]"#
        };
        assert_eq!(db.rows("SELECT _1st___, _, doc, m, m_type FROM back"), [nested]);
    }
}

#[test]
fn a_protobuf_column_keeps_its_number_and_a_dropped_ones_is_never_used_again() {
    let (topic, registry, mut db) = (Topic::new(1), Registry::start(), Database::new());
    let options = options(&topic, &registry, "protobuf");
    for columns in ["1 AS a, 2 AS b, ROW(3) AS c", "20 AS b, 10 AS a", "400 AS d, 100 AS a"] {
        db.run(&format!("CREATE SINK out WITH ({options}) AS SELECT {columns}; WAIT; DROP SINK out"));
    }
    let fields =
        "  optional int32 d = 4;\n  optional int32 a = 1;\n  message c_type {\n  }\n  reserved 2;\n  reserved 3;\n";
    let expected = format!("syntax = \"proto3\";\npackage plait;\nmessage Value {{\n{fields}}}\n");
    assert_eq!(registry.latest(&format!("{}-value", topic.name)), expected);
    db.run(&format!("CREATE TABLE back WITH ({options})"));
    assert_eq!(db.rows("SELECT a, d FROM back"), ["1|NULL", "10|NULL", "100|400"]);
}

#[test]
fn the_registrys_refusals_are_explained_and_a_known_schema_needs_no_right_to_write() {
    let (topic, registry, mut db) = (Topic::new(1), Registry::start(), Database::new());
    let sink =
        |value: &str| format!("CREATE SINK out WITH ({}) AS SELECT {value} AS n", options(&topic, &registry, "avro"));
    db.run(&format!("{}; WAIT; DROP SINK out", sink("1")));
    for (code, help) in [(409, "compatibility"), (40301, "right to write"), (42201, "invalid"), (42205, "READWRITE")] {
        registry.refuse_with(code, "because");
        let error = db.error(&sink("'text'"));
        assert!(error.contains(&format!("`{}-value`: because", topic.name)) && error.contains(help), "{error}");
    }
    registry.set_available(false);
    db.fails(&sink("2"), "cannot reach the schema registry");
    registry.set_available(true);
    db.run(&format!("{}; WAIT", sink("2")));
    assert_eq!(topic.messages(), ["NULL => \0\0\0\0d\u{2}\u{2}", "NULL => \0\0\0\0d\u{2}\u{4}"]);
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_sink_that_resumes_waits_for_the_registry_and_keeps_its_keys() {
    for format in FORMATS {
        let (topic, registry, mut db) = (Topic::on_real_broker(1), Registry::start(), Database::durable(1));
        let options = options(&topic, &registry, format).replace("user:word@", "");
        registry.open();
        db.run(&format!(
            "CREATE TABLE t (k VARCHAR PRIMARY KEY, n INT); CREATE SINK out WITH ({options}, key = 'k') AS FROM t;
             INSERT INTO t VALUES ('a', 1); WAIT"
        ));
        registry.set_available(false);
        db.restart(1);
        db.run("UPDATE t SET n = 2");
        eventually("it waited", || {
            db.rows("SELECT left(error, 31) FROM plait.queries") == ["waiting for the schema registry"]
        });
        registry.set_available(true);
        db.run(&format!("WAIT; CREATE TABLE back (n INT, _key BYTEA) WITH ({options})"));
        assert_eq!(db.rows("SELECT sum(n), count(DISTINCT _key) FROM back"), ["3|1"], "{format}");
    }
}

#[test]
fn keys_and_values_can_have_different_formats() {
    let (topic, registry, mut db) = (Topic::new(1), Registry::start(), Database::new());
    let sink = |options: &str| format!("CREATE SINK out WITH ({options}) AS SELECT 'a' AS k; WAIT; DROP SINK out");
    db.fails(&sink(&format!("{}, key = 'k', key_format = 'avro'", topic.options())), "needs a `schema_registry`");
    db.run(&sink(&format!("{}, key = 'k', key_format = 'protobuf'", options(&topic, &registry, "json"))));
    db.run(&sink(&format!("{}, key = 'k', key_format = 'raw'", options(&topic, &registry, "avro"))));
    assert_eq!(topic.messages(), ["\0\0\0\0d\0\n\u{1}a => {\"k\":\"a\"}", "a => \0\0\0\0e\u{2}\u{2}a"]);
}

#[test]
fn a_value_that_protobuf_cannot_hold_is_an_error_that_names_its_column() {
    let (topic, registry) = (Topic::new(1), Registry::start());
    for (value, reason) in [("ARRAY[1, NULL]", "cannot hold a NULL"), ("'infinity'::DATE", "years 1 to 9999")] {
        let sink =
            format!("CREATE SINK out WITH ({}) AS SELECT {value} AS odd; WAIT", options(&topic, &registry, "protobuf"));
        let error = Database::new().error(&sink);
        assert!(error.contains("column \"odd\"") && error.contains(reason), "{error}");
    }
}
