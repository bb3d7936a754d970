//! The keys of messages, as streams read them and as sinks write them.

use super::cluster::Topic;
use crate::support::Database;

/// The primary key of a stream over one message, whose value has none.
fn read(key: &[u8], data_type: &str, options: &str) -> plait::Result<Vec<String>> {
    let (topic, mut db) = (Topic::new(1), Database::new());
    topic.send(0, Some(key), Some(b"{}"));
    topic.flush();
    db.run(&format!(
        "CREATE STREAM s (id {data_type} PRIMARY KEY) WITH ({}, stop = 'latest'{options})",
        topic.options()
    ));
    db.try_rows("SELECT CAST(id AS VARCHAR) FROM s")
}

#[test]
fn a_key_is_read_as_its_format_says_or_else_as_it_looks() {
    let (kafka, json) = (", key_format = 'kafka'", ", key_format = 'json'");
    let cases: [(&[u8], _, _, _); 14] = [
        (b"0042", "BIGINT", "", "42"),
        (b"-0000042", "BIGINT", "", "-42"),
        (b"+042", "INT", "", "42"),
        (&(-2_i64).to_be_bytes(), "BIGINT", "", "-2"),
        (&1.5_f64.to_be_bytes(), "DOUBLE", "", "1.5"),
        (&[0xab; 16], "UUID", "", "abababab-abab-abab-abab-abababababab"),
        (b"{0042}", "VARCHAR", "", "{0042}"),
        (br#"{"schema":{"type":"int64"},"payload":42}"#, "BIGINT", "", "42"),
        (b"\0\0\0\0\x07{\"id\":42}", "BIGINT", "", "42"),
        (b"\0\0\0\0\x07123", "BIGINT", json, "123"),
        (b"0042", "BIGINT", kafka, "808465458"),
        (&[0xff, 0xfe], "SMALLINT", kafka, "-2"),
        (br#"{"id":1}"#, "VARCHAR", kafka, r#"{"id":1}"#),
        (b"\"a\"", "VARCHAR", ", key_format = 'raw'", "\"a\""),
    ];
    for (key, data_type, options, expected) in cases {
        assert_eq!(read(key, data_type, options).unwrap(), [expected], "{key:?} as {data_type}{options}");
    }
    for (key, options, expected) in [(&b"user"[..], json, "is not a BIGINT"), (b"123", kafka, "not a binary BIGINT")] {
        let error = read(key, "BIGINT", options).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn an_empty_value_is_a_bad_record_and_deletes_nothing() {
    for (format, row) in [("json", r#"{"id":1}"#), ("csv", "1"), ("debezium-json", r#"{"op":"c","after":{"id":1}}"#)] {
        let (topic, mut db) = (Topic::new(1), Database::new());
        [row, ""].into_iter().for_each(|value| topic.send(0, Some(br#"{"id":1}"#), Some(value.as_bytes())));
        topic.flush();
        let options = format!("{}, format = '{format}', on_error = 'skip'", topic.options());
        db.run(&format!("CREATE TABLE t (id INT PRIMARY KEY) WITH ({options})"));
        assert_eq!(db.rows("FROM t"), ["1"], "{format}");
        assert_eq!(db.rows("SELECT error FROM plait.errors"), ["the message's value is empty"], "{format}");
    }
}

#[test]
fn a_sink_writes_a_raw_key_and_a_tombstone_with_it() {
    let cases = [
        ("INT", "42", "\\x0000002a"),
        ("BIGINT", "-2", "\\xfffffffffffffffe"),
        ("DOUBLE", "1.5", "\\x3ff8000000000000"),
        ("VARCHAR", "'a\"'", "\\x6122"),
        ("BYTEA", "'\\xff00'", "\\xff00"),
        ("DATE", "'2024-03-15'", "\\x323032342d30332d3135"),
    ];
    for ((data_type, value, expected), is_durable) in cases.into_iter().zip([true, false].into_iter().cycle()) {
        let (topic, mut db) = (Topic::new(1), if is_durable { Database::durable(1) } else { Database::new() });
        // The mock cluster gives a transaction's marker no checksum.
        let options = format!("{}, key_format = 'kafka', 'kafka.check.crcs' = 'false'", topic.options());
        db.run(&format!(
            "CREATE TABLE t (k {data_type}); CREATE SINK out WITH ({options}, key = 'k') AS FROM t;
             INSERT INTO t VALUES ({value}); WAIT;
             CREATE STREAM raw (_key BYTEA) WITH ({options}, stop = 'latest');
             CREATE STREAM back (k {data_type} PRIMARY KEY) WITH ({options}, stop = 'latest')"
        ));
        assert_eq!(db.rows("SELECT CAST(_key AS VARCHAR) FROM raw"), [expected]);
        assert_eq!(db.number("SELECT count(*) FROM back"), 1, "{data_type}");
        db.run("DELETE FROM t; WAIT");
        assert_eq!(db.number("SELECT count(*) FROM back"), 0, "{data_type}");
    }
}

#[test]
fn a_key_that_a_sink_cannot_write_is_refused() {
    let (topic, mut db) = (Topic::new(1), Database::new());
    let sink = |options: &str| format!("CREATE SINK out WITH ({}, {options}) AS FROM t", topic.options());
    db.run("CREATE TABLE t (a INT, b INT)");
    db.fails(&sink("key = 'a, b', key_format = 'raw'"), "holds one value");
    db.fails(&sink("key = 'a', key_format = 'avro'"), "needs a `schema_registry`");
    db.run(&sink("key = 'a', key_format = 'raw'"));
    db.fails("INSERT INTO t VALUES (NULL, 1); WAIT", "key is NULL");
}
