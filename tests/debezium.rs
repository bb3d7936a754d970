//! Debezium's encodings of values.

use serde_json::{Value, json};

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
        ("TIMESTAMP(3)", "1710460800000501", "2024-03-15T00:00:00.001"),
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
    let event = |scale: &str, moment: &str, row: Value| {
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
fn with_no_key_postgresqls_delete_of_a_key_alone_is_a_bad_record() {
    let delete = |row: Value| json!({"op": "d", "before": row, "source": {"connector": "postgresql"}}).to_string();
    let stream = |deleted: Value| {
        let lines = [insert(r#"{"id":1,"n":5}"#), insert(r#"{"id":2,"n":0}"#), delete(deleted)];
        events("(id INT, n INT)", "", &lines)
    };
    stream(json!({"id": 1, "n": 0})).fails("SELECT * FROM s", "PRIMARY KEY");
    assert_eq!(stream(json!({"id": 2, "n": 0})).rows("SELECT * FROM s"), ["1|5"]);
    assert_eq!(stream(json!({"id": 3, "n": 7})).sorted("SELECT * FROM s"), ["1|5", "2|0"]);
}

#[test]
fn a_placeholder_of_any_type_keeps_the_stored_value() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let text = "__debezium_unavailable_value";
    let each = |item: &dyn Fn(u8) -> Value| text.bytes().map(item).collect::<Value>();
    let uuids = json!(["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]);
    let cases = [
        ("INT[]", json!([7]), each(&|byte| json!(byte))),
        ("DATE[]", json!([7]), each(&|byte| json!(byte))),
        ("DOUBLE[] NOT NULL", json!([7.5]), each(&|byte| json!(f64::from(byte)))),
        (
            "DECIMAL(6,2)[]",
            json!(["BNI="]),
            each(&|byte| json!(BASE64_STANDARD.encode((i16::from(byte) * 100).to_be_bytes()))),
        ),
        ("NUMERIC[]", json!([7]), each(&|byte| json!({"scale": 0, "value": BASE64_STANDARD.encode([byte])}))),
        ("UUID[]", uuids.clone(), json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"])),
        ("VARCHAR", uuids, json!([text])),
        ("BYTEA[]", json!(["AQ=="]), json!([BASE64_STANDARD.encode(text)])),
        ("BYTEA", json!("01"), json!(hex::encode(text))),
        ("STRUCT<a BOOLEAN>", json!(r#"{"a": true}"#), json!(text)),
        ("VARCHAR", json!(r#"{"a":"b"}"#), json!(json!({text: text}).to_string())),
        ("STRUCT<a VARCHAR>", json!({"a": "b"}), json!({text: text})),
    ];
    for (data_type, value, placeholder) in cases {
        let columns = format!("(other INT[], v {data_type}, id INT PRIMARY KEY)");
        let event = |operation: &str, id: i32, other: Value, value: &Value| {
            json!({"op": operation, "after": {"id": id, "other": other, "v": value}}).to_string() + "\n"
        };
        let mut db = events(&columns, ", follow = true", &[event("c", 1, json!([1]), &value)]);
        db.run("CREATE MATERIALIZED VIEW kept AS SELECT other, v FROM s; WAIT");
        let stored = db.rows("SELECT v FROM kept").remove(0);
        db.append("a.json", &[json!([2]), json!([])].map(|other| event("u", 1, other, &placeholder)).concat());
        db.run("WAIT");
        assert_eq!(db.rows("FROM kept"), [format!("[]|{stored}")], "{data_type}");
        db.append("a.json", &event("u", 2, json!([]), &placeholder));
        db.fails("WAIT", "column \"v\": the database left this value out");
    }
}

/// An insertion of the one field `v`, in Kafka Connect's envelope.
fn described(mut field: Value, value: Value) -> String {
    field["field"] = "v".into();
    let schema = json!({"fields": [{"field": "after", "fields": [field]}]});
    json!({"schema": schema, "payload": {"op": "c", "after": {"v": value}}}).to_string()
}

fn named(kind: &str, name: &str) -> Value {
    json!({"type": kind, "name": format!("io.debezium.{name}")})
}

fn decimal(precision: u32, scale: i32) -> Value {
    let parameters = json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()});
    json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters})
}

const AS_TEXT: &str = "SELECT CAST(v AS VARCHAR) FROM s";

#[test]
fn each_type_of_a_schema_is_inferred_and_decoded_alone_and_in_a_list() {
    let id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let cases = [
        (decimal(30, 0), json!("GiSbHxCgbJav8g=="), "DECIMAL(30,0)", "123456789012345678901234"),
        (decimal(65, 30), json!("AQ=="), "NUMERIC", "0.000000000000000000000000000001"),
        (decimal(2, -3), json!("/w=="), "DECIMAL(5,0)", "-1000"),
        (named("struct", "data.VariableScaleDecimal"), json!({"scale": 4, "value": "MDk="}), "NUMERIC", "1.2345"),
        (named("string", "data.Uuid"), json!(id), "UUID", id),
        (json!({"type": "bytes"}), json!("Af8="), "BYTEA", "\\x01ff"),
        (named("int32", "time.Date"), json!(19_797), "DATE", "2024-03-15"),
        (named("int32", "time.Date"), json!(2_146_033_979), "DATE", "infinity"),
        (named("int32", "time.Date"), json!(-622_191_234), "DATE", "infinity"),
        (named("int32", "time.Date"), json!(-2_147_472_691), "DATE", "-infinity"),
        (named("string", "time.IsoDate"), json!("2024-03-15Z"), "DATE", "2024-03-15"),
        (named("int64", "time.MicroTime"), json!(86_400_000_000_i64), "TIME", "24:00:00"),
        (named("string", "time.IsoTime"), json!("12:34:56.789Z"), "TIME", "12:34:56.789"),
        (named("int64", "time.MicroTimestamp"), json!(i64::MAX), "TIMESTAMP", "infinity"),
        (named("int64", "time.Timestamp"), json!(-9_223_372_036_832_400_000_i64), "TIMESTAMP", "-infinity"),
        (named("string", "time.IsoTimestamp"), json!("9999-12-31T00:00:00Z"), "TIMESTAMP", "9999-12-31 00:00:00"),
        (named("string", "time.ZonedTimestamp"), json!("infinity"), "TIMESTAMPTZ", "infinity"),
        (named("int64", "time.MicroDuration"), json!(-90_000_000_001_i64), "INTERVAL", "-1 days -01:00:00.000001"),
        (named("string", "time.Interval"), json!("P1Y2M3DT4H5M6.78S"), "INTERVAL", "1 year 2 mons 3 days 04:05:06.78"),
    ];
    for (field, value, data_type, expected) in cases {
        let mut db = events("", "", &[described(field.clone(), value.clone())]);
        assert_eq!(db.rows("DESCRIBE s"), [format!("v|{data_type}|")]);
        assert_eq!(db.rows(AS_TEXT), [expected], "{value}");
        let mut db = events("", "", &[described(json!({"type": "array", "items": field}), json!([null, value]))]);
        assert_eq!(
            db.rows("SELECT v[1] IS NULL, CAST(v[2] AS VARCHAR) FROM s"),
            [format!("true|{expected}")],
            "{value}"
        );
    }
}

#[test]
fn a_declared_type_settles_what_a_schema_leaves_open() {
    let bits = json!({"type": "bytes", "name": "io.debezium.data.Bits", "parameters": {"length": "12"}});
    let cases = [
        (json!({"type": "string"}), json!("deadbeef"), "BYTEA", "\\xdeadbeef"),
        (json!({"type": "string"}), json!("3q2-7w=="), "BYTEA", "\\xdeadbeef"),
        (named("string", "time.ZonedTime"), json!("10:34:56Z"), "TIME", "10:34:56"),
        (named("int64", "time.MicroTime"), json!(60_000_000), "TIME(3)", "00:01:00"),
        (named("int64", "time.MicroTime"), json!(-3_600_000_000_i64), "INTERVAL", "-01:00:00"),
        (named("int64", "time.MicroDuration"), json!(5), "BIGINT", "5"),
        (bits.clone(), json!("AQo="), "VARCHAR", "101000000001"),
        (bits, json!("AQo="), "INT", "2561"),
    ];
    for (field, value, data_type, expected) in cases {
        let mut db = events(&format!("(v {data_type})"), "", &[described(field, value.clone())]);
        assert_eq!(db.rows(AS_TEXT), [expected], "{value} as {data_type}");
    }
}

/// Insertions with no envelope, from a kind of database.
fn bare(data_type: &str, options: &str, connector: &str, values: &[Value]) -> Database {
    let event = |value| json!({"op": "c", "after": {"v": value}, "source": {"connector": connector}}).to_string();
    events(&format!("(v {data_type})"), options, &values.iter().map(event).collect::<Vec<_>>())
}

#[test]
fn without_a_schema_a_doubt_is_settled_by_an_option_or_an_earlier_value_or_else_refused() {
    let cases = [
        (
            "TIME(3)",
            60_000_000.into(),
            "time_precision_mode = 'adaptive_time_microseconds'",
            json!(90_000_000),
            "00:01:00",
        ),
        ("TIME(6)", 60_000_000.into(), "time_precision_mode = 'adaptive'", json!(90_000_000), "00:01:00"),
        (
            "TIMESTAMP(6)",
            json!(172_800_000_000_i64),
            "timestamp_unit = 'us'",
            json!(1_i64 << 50),
            "1970-01-03 00:00:00",
        ),
        ("BYTEA", "deadbeef".into(), "binary_encoding = 'hex'", "00".into(), "\\xdeadbeef"),
        ("BYTEA", "abcd".into(), "binary_encoding = 'base64'", "AQ==".into(), "\\x69b71d"),
    ];
    for (data_type, value, option, earlier, expected) in cases {
        let alone = std::slice::from_ref(&value);
        bare(data_type, ", on_error = 'skip'", "mysql", alone).fails(AS_TEXT, option.split(' ').next().unwrap());
        assert_eq!(bare(data_type, &format!(", {option}"), "mysql", alone).rows(AS_TEXT), [expected]);
        let both = bare(data_type, "", "mysql", &[earlier, value]).rows(AS_TEXT);
        assert!(both.iter().any(|row| row == expected), "{both:?}");
    }
    assert_eq!(bare("TIME(3)", "", "postgresql", &[json!(60_000)]).rows(AS_TEXT), ["00:01:00"]);
    assert_eq!(
        bare("TIME", ", time_precision_mode = 'connect'", "mysql", &[json!(60_000)]).rows(AS_TEXT),
        ["00:01:00"]
    );
    assert_eq!(bare("TIMESTAMP(3)[]", "", "mysql", &[json!([1000])]).rows(AS_TEXT), [r#"{"1970-01-01 00:00:01"}"#]);
    assert_eq!(bare("INTERVAL", "", "postgresql", &[json!(30_000_000)]).rows(AS_TEXT), ["00:00:30"]);
    bare("NUMERIC", "", "postgresql", &[json!("BNI=")]).fails(AS_TEXT, "precision and scale");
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
