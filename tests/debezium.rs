//! Debezium's encodings of values.

use serde_json::json;

use crate::support::Database;

fn events(columns: &str, options: &str, lines: &[String]) -> Database {
    Database::with_stream("a.json", columns, &format!(", format = 'debezium-json'{options}"), lines.join("\n"))
}

fn insert(row: &str) -> String {
    format!(r#"{{"op":"c","after":{row}}}"#)
}

#[test]
fn without_a_schema_the_declared_type_tells_the_encoding() {
    let cases = [
        ("DECIMAL(6,2)", r#""BNI=""#, "12.34"),
        ("DECIMAL(6,2)", r#""/w==""#, "-0.01"),
        ("DECIMAL(6,2)", r#""12.34""#, "12.34"),
        ("DECIMAL(6,2)", "12.34", "12.34"),
        ("DECIMAL(6,2)", r#"{"scale":3,"value":"BNc="}"#, "1.24"),
        ("DOUBLE", r#"{"scale":-1,"value":"AQ=="}"#, "10.0"),
        ("DATE", "-1", "1969-12-31"),
        ("TIME", "45296000007", "12:34:56.000007"),
        ("TIME(3)", "45296007", "12:34:56.007"),
        ("TIMESTAMP", "1710460800000001", "2024-03-15T00:00:00.000001"),
        ("TIMESTAMP(3)", "1710460800001", "2024-03-15T00:00:00.001"),
        ("TIMESTAMP(3)", "1710460800000001", "2024-03-15T00:00:00.000001"),
        ("TIMESTAMP(6)", "-1", "1969-12-31T23:59:59.999999"),
        ("TIMESTAMPTZ", r#""2024-03-15T01:00:00+01:00""#, "2024-03-15T00:00:00Z"),
        ("BYTEA", r#""AP8=""#, "00ff"),
    ];
    for (data_type, value, expected) in cases {
        let mut db = events(&format!("(v {data_type})"), "", &[insert(&format!(r#"{{"v":{value}}}"#))]);
        assert_eq!(db.rows("SELECT * FROM s"), [expected], "{value} as {data_type}");
    }
}

#[test]
fn an_encoding_that_nothing_tells_is_refused() {
    let moment = [insert(r#"{"v":1710460800001}"#)];
    events("(v TIMESTAMP)", "", &moment).fails("SELECT * FROM s", "timestamp_unit");
    assert_eq!(
        events("(v TIMESTAMP)", ", timestamp_unit = 'ms'", &moment).rows("SELECT * FROM s"),
        ["2024-03-15T00:00:00.001"]
    );
    let (doubtful, plain) = (insert(r#"{"v":"1234"}"#), insert(r#"{"v":"BNI="}"#));
    events("(v DECIMAL(9,2))", "", std::slice::from_ref(&doubtful)).fails("SELECT * FROM s", "decimal_encoding");
    let mut given = events("(v DECIMAL(9,2))", ", decimal_encoding = 'string'", std::slice::from_ref(&doubtful));
    assert_eq!(given.rows("SELECT * FROM s"), ["1234.00"]);
    assert_eq!(events("(v DECIMAL(9,2))", "", &[plain, doubtful]).sorted("SELECT * FROM s"), ["-26588.24", "12.34"]);
}

#[test]
fn a_schema_gives_the_types_and_the_encodings_even_as_it_changes() {
    let event = |scale: &str, moment: &str, row: serde_json::Value| {
        let fields = json!([
            {"field": "total", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal",
             "parameters": {"scale": scale, "connect.decimal.precision": "9"}},
            {"field": "day", "type": "int32", "name": "io.debezium.time.Date"},
            {"field": "at", "type": "int64", "name": format!("io.debezium.time.{moment}")},
        ]);
        json!({"schema": {"type": "struct", "fields": [{"field": "after", "fields": fields}]}, "payload": {"op": "r", "after": row}}).to_string()
    };
    let row = json!({"total": "BNI=", "day": 1, "at": 1000});
    let mut db = events("", "", &[event("2", "Timestamp", row.clone()), event("3", "MicroTimestamp", row)]);
    assert_eq!(db.rows("DESCRIBE s"), ["total|DECIMAL(9,3)|", "day|DATE|", "at|TIMESTAMP|"]);
    assert_eq!(
        db.sorted("SELECT * FROM s"),
        ["1.234|1970-01-02|1970-01-01T00:00:00.001", "12.340|1970-01-02|1970-01-01T00:00:01"]
    );
}

#[test]
fn an_unavailable_value_keeps_the_stored_one() {
    let update = |id: u32, n: u32| {
        let (text, bytes) = ("__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==");
        json!({"op": "u", "after": {"id": id, "n": n, "text": text, "blob": bytes}}).to_string() + "\n"
    };
    let first = [
        insert(r#"{"id":1,"n":0,"text":"long","blob":"AQ=="}"#),
        update(1, 1),
        insert(r#"{"id":2,"n":0,"text":null}"#) + "\n",
    ];
    let mut db = events("(id INT PRIMARY KEY, n INT, text VARCHAR, blob BYTEA)", ", follow = true", &first);
    db.run("CREATE MATERIALIZED VIEW v AS SELECT * FROM s; WAIT");
    assert_eq!(db.sorted("SELECT * FROM v"), ["1|1|long|01", "2|0|NULL|NULL"]);
    db.append("a.json", &[update(1, 2), update(2, 1), update(1, 3)].concat());
    db.run("WAIT");
    assert_eq!(db.sorted("SELECT * FROM v"), ["1|3|long|01", "2|1|NULL|NULL"]);
}

#[test]
fn with_no_key_a_delete_that_lacks_its_old_values_is_warned_of() {
    let lines = [insert(r#"{"id":1,"n":5}"#), r#"{"op":"d","before":{"id":1,"n":0}}"#.into()];
    let mut db = events("(id INT, n INT)", "", &lines);
    db.run("SELECT * FROM s");
    assert!(db.notices().contains("REPLICA IDENTITY FULL"));
}

#[test]
fn an_unavailable_list_of_integers_keeps_the_stored_one() {
    let update = json!({"op": "u", "after": {"id": 1, "list": b"__debezium_unavailable_value"}}).to_string();
    let mut db = events("(id INT PRIMARY KEY, list INT[])", "", &[insert(r#"{"id":1,"list":[7]}"#), update]);
    assert_eq!(db.rows("SELECT list FROM s"), ["[7]"]);
}

const TRUNCATE: &str = r#"{"op":"t"}"#;

#[test]
fn a_truncate_empties_the_stream() {
    let row = |id: u32| insert(&format!(r#"{{"id":{id},"at":{id}000000}}"#));
    let lines = [row(1), row(2), TRUNCATE.into(), row(2), row(3)];
    for columns in [
        "(id INT, at TIMESTAMP(6))",
        "(id INT PRIMARY KEY, at TIMESTAMP(6) NOT NULL)",
        "(id INT PRIMARY KEY, at TIMESTAMP(6), WATERMARK FOR at AS at)",
        "(id INT, at TIMESTAMP(6), WATERMARK FOR at AS at)",
    ] {
        for options in ["", ", rate = 200"] {
            assert_eq!(events(columns, options, &lines).sorted("SELECT id FROM s"), ["2", "3"], "{columns}{options}");
        }
    }
}

#[test]
fn what_versions_cannot_show_is_a_bad_record() {
    let placeholder = r#"{"op":"u","after":{"id":1,"at":2000000,"text":"__debezium_unavailable_value"}}"#;
    for (event, expected) in [(TRUNCATE, "cannot be truncated"), (placeholder, "needs it in each version")] {
        let joined = |options: &str| {
            let lines = [insert(r#"{"id":1,"at":1000000,"text":"long"}"#), event.to_owned()];
            let columns = "(id INT PRIMARY KEY, at TIMESTAMP(6), text VARCHAR, WATERMARK FOR at AS at)";
            let mut db = events(columns, options, &lines);
            db.write("o.csv", "id,at\n1,1970-01-01 00:00:05\n");
            db.run("CREATE STREAM o (id INT, at TIMESTAMP(6), WATERMARK FOR at AS at) WITH (path = '$DIR/o.csv')");
            db.try_rows("SELECT text FROM o JOIN s FOR SYSTEM_TIME AS OF o.at ON s.id = o.id")
        };
        let error = joined("").unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(joined(", on_error = 'skip'").unwrap(), ["long"]);
    }
}

#[test]
fn a_column_that_a_later_file_has_renamed_is_a_bad_record() {
    let mut db = Database::durable(2);
    let described = |lsn: u32, column: &str| {
        let fields = [json!({"field": "id", "type": "int32"}), json!({"field": column, "type": "int32"})];
        let payload = json!({"op": "c", "source": {"lsn": lsn}, "after": {"id": lsn, column: 7}});
        json!({"schema": {"fields": [{"field": "after", "fields": fields}]}, "payload": payload}).to_string() + "\n"
    };
    db.write("in/a.json", described(1, "total"));
    db.run(
        "CREATE STREAM s (id INT PRIMARY KEY, total INT) WITH (path = '$DIR/in', format = 'debezium-json', follow = true);
         CREATE MATERIALIZED VIEW v AS FROM s; WAIT",
    );
    db.restart(2);
    db.write("in/b.json", described(2, "amount"));
    db.fails("WAIT", "column \"total\": the event's schema no longer has this column");
}
