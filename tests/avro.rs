//! Avro files: their codecs and types, schemas that change, and damage.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::support::Database;
use crate::support::avro::{bytes, container, decimal, long, record};

const CODECS: [&str; 6] = ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"];
const ID: &str = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";

fn logical(name: &str, underlying: &str) -> Value {
    json!({"type": underlying, "logicalType": name})
}

fn fixed(size: usize, logical: &str) -> Value {
    json!({"type": "fixed", "name": "f", "size": size, "logicalType": logical, "precision": 4, "scale": 1})
}

/// The stream `s` over one record with the field `v`.
fn one_value(kind: &Value, value: &[u8], columns: &str) -> Database {
    let file = container(&record("r", &[("v", kind.clone())]), "null", &[&[value.to_vec()]]);
    Database::with_stream("a.avro", columns, "", file)
}

fn numbers(range: std::ops::Range<i64>) -> Vec<Vec<u8>> {
    range.map(long).collect()
}

#[test]
fn every_codec_is_read_in_blocks_of_any_size() {
    let schema = record("r", &[("N", json!("long"))]);
    for codec in CODECS {
        let file = container(&schema, codec, &[&numbers(0..3), &[], &numbers(3..40_000), &numbers(40_000..40_001)]);
        let mut db = Database::with_stream("a.avro", "", "", file);
        assert_eq!(db.rows("SELECT count(*), sum(n) FROM s"), ["40001|800020000"], "{codec}");
    }
}

#[test]
fn each_type_is_inferred_and_read() {
    let symbols = json!({"type": "enum", "name": "e", "symbols": ["A", "B"]});
    let point = record("p", &[("X", json!("int")), ("y", json!(["string", "null"]))]);
    let node = record("node", &[("next", json!(["null", "node"]))]);
    let big = [&[0][..], &12_345_678_901_234_567_890_u64.to_be_bytes()].concat();
    let cases = [
        (json!("float"), 0.1_f32.to_le_bytes().to_vec(), "DOUBLE", "0.1"),
        (json!("double"), f64::NAN.to_le_bytes().to_vec(), "DOUBLE", "NaN"),
        (json!("bytes"), bytes(&[0, 0xff]), "BYTEA", "\\x00ff"),
        (symbols, long(1), "VARCHAR", "B"),
        (decimal(38, 0), bytes(&big), "DECIMAL(38,0)", "12345678901234567890"),
        (decimal(65, 30), bytes(&[5]), "NUMERIC", "0.000000000000000000000000000005"),
        (decimal(2, 3), bytes(&[5]), "BYTEA", "\\x05"),
        (fixed(2, "decimal"), vec![0xff, 0xf1], "DECIMAL(4,1)", "-1.5"),
        (logical("big-decimal", "bytes"), bytes(&[bytes(&[125]), long(2)].concat()), "NUMERIC", "1.25"),
        (logical("uuid", "string"), bytes(ID.as_bytes()), "UUID", ID),
        (fixed(16, "uuid"), hex::decode(ID.replace('-', "")).unwrap(), "UUID", ID),
        (
            fixed(12, "duration"),
            [14_u32, 3, 1500].map(u32::to_le_bytes).concat(),
            "INTERVAL",
            "1 year 2 mons 3 days 00:00:01.5",
        ),
        (logical("date", "int"), long(2_932_896), "DATE", "9999-12-31"),
        (logical("date", "int"), long(i32::MAX.into()), "DATE", "infinity"),
        (logical("time-millis", "int"), long(60_001), "TIME", "00:01:00.001"),
        (logical("timestamp-millis", "long"), long(-1), "TIMESTAMPTZ", "1969-12-31 23:59:59.999+00"),
        (logical("local-timestamp-nanos", "long"), long(-1), "TIMESTAMP", "1969-12-31 23:59:59.999999"),
        (
            json!({"type": "array", "items": ["null", "int"]}),
            [-2, 3, 1, 7, 0, 0].map(long).concat(),
            "BIGINT[]",
            "{7,NULL}",
        ),
        (point, [long(1), long(0), bytes(b"a")].concat(), "STRUCT<x BIGINT, y VARCHAR>", "(1,a)"),
        (
            json!({"type": "map", "values": "int"}),
            b"\x04\x02b\x02\x02a\x04\x00".to_vec(),
            "VARCHAR",
            r#"{"a":2,"b":1}"#,
        ),
        (json!(["null", "string", "long"]), [2, 9].map(long).concat(), "VARCHAR", "9"),
        (node, [1, 1, 0].map(long).concat(), "STRUCT<next VARCHAR>", r#"("{""next"":{""next"":null}}")"#),
    ];
    for (kind, value, data_type, expected) in cases {
        let mut db = one_value(&kind, &value, "");
        assert_eq!(db.rows("DESCRIBE s"), [format!("v|{data_type}|")], "{kind}");
        assert_eq!(db.rows("SELECT CAST(v AS VARCHAR) FROM s"), [expected], "{kind}");
    }
}

#[test]
fn a_declared_column_of_another_type_takes_the_value() {
    let texts = json!({"type": "array", "items": "bytes"});
    let cases = [
        (json!("bytes"), bytes("é".as_bytes()), "VARCHAR", "é"),
        (texts, [long(1), bytes(b"a"), long(0)].concat(), "VARCHAR[]", "{a}"),
        (json!("string"), bytes(b"\\x41"), "BYTEA", "\\x5c783431"),
        (json!("string"), bytes(b"2024-03-15"), "DATE", "2024-03-15"),
        (json!("int"), long(7), "DECIMAL(4,1)", "7.0"),
        (decimal(6, 3), bytes(&[0x0a, 0x76]), "DECIMAL(6,2)", "2.68"),
        (logical("timestamp-millis", "long"), long(5), "BIGINT", "5"),
        (json!({"type": "map", "values": "int"}), b"\x02\x02b\x02\x00".to_vec(), "STRUCT<a INT, b INT>", "(,1)"),
    ];
    for (kind, value, data_type, expected) in cases {
        let mut db = one_value(&kind, &value, &format!("(v {data_type})"));
        assert_eq!(db.rows("SELECT CAST(v AS VARCHAR) FROM s"), [expected], "{kind} as {data_type}");
    }
}

#[test]
fn any_name_documentation_and_default_will_do() {
    let fields = json!([
        {"name": "order-id", "type": "long", "default": "none", "doc": "a \"quoted\"\nword"},
        {"name": "Größe \"x\"", "type": ["null", "long"], "default": 1.5},
    ]);
    let file = container(&json!({"type": "record", "name": "1-r", "fields": fields}), "null", &[&[vec![2, 2, 4]]]);
    assert_eq!(Database::with_stream("a.avro", "", "", file).rows("SELECT * FROM s"), ["1|2"]);
}

#[test]
fn older_files_are_resolved_by_the_newest_schema() {
    let address = |more: &[Value]| {
        let fields = [&[json!({"name": "city", "type": "string"})], more].concat();
        json!({"name": "to", "type": {"type": "record", "name": "address", "fields": fields}})
    };
    let old = [json!({"name": "total", "type": decimal(6, 3)}), address(&[]), json!({"name": "gone", "type": "int"})];
    let new = [
        json!({"name": "amount", "type": decimal(8, 2), "aliases": ["total"]}),
        address(&[json!({"name": "zip", "type": "int", "default": 99})]),
        json!({"name": "day", "type": logical("date", "int"), "default": 1}),
    ];
    let file = |fields: &[Value], values: &[Vec<u8>]| {
        container(&json!({"type": "record", "name": "r", "fields": fields}), "null", &[&[values.concat()]])
    };
    let mut db = Database::durable(2);
    db.write("in/year=2023/a.avro", file(&old, &[bytes(&[1]), bytes(b"Oslo"), long(5)]));
    db.write("in/year=2024/b.avro", file(&new, &[bytes(&[1]), bytes(b"Rome"), long(7), long(2)]));
    db.run("CREATE STREAM s WITH (path = '$DIR/in')");
    db.restart(2);
    assert_eq!(
        db.sorted("SELECT amount, s.to.zip, day, gone, year FROM s"),
        ["0.001|99|1970-01-02|5|2023", "0.010|7|1970-01-03|NULL|2024"]
    );
}

#[test]
fn a_bad_value_names_its_record_and_costs_only_that() {
    let schema = record("r", &[("n", json!("long")), ("text", json!("string"))]);
    let rows =
        [(1, &b"a"[..]), (1 << 40, b"b"), (3, b"\xff"), (4, b"d")].map(|(n, text)| [long(n), bytes(text)].concat());
    let stream = |options| {
        Database::with_stream("a.avro", "(n INT, text VARCHAR)", options, container(&schema, "null", &[&rows]))
    };
    stream("").fails("SELECT n FROM s", "a.avro, record 2, column \"n\": \"1099511627776\" is not an INT");
    let mut db = stream(", on_error = 'skip', dead_letter = '$DIR/dead'");
    assert_eq!(db.rows("SELECT * FROM s"), ["1|a", "4|d"]);
    assert!(db.read("dead").contains(r#""record":"{\"n\":1099511627776,\"text\":\"b\"}""#));
    assert_eq!(db.rows("SELECT n FROM s"), ["1", "3", "4"]);
}

#[test]
fn damage_is_never_skipped() {
    let schema = record("r", &[("n", json!("long"))]);
    let whole = container(&schema, "snappy", &[&numbers(0..9)]);
    let mut flipped = whole.clone();
    flipped[whole.len() - 22] ^= 1;
    let nulls = record("r", &[("n", json!({"type": "array", "items": "null"}))]);
    for file in [
        whole[..whole.len() - 1].to_vec(),
        flipped,
        container(&schema, "null", &[&[vec![0x80]]]),
        container(&schema, "null", &[&[vec![2, 2]]]),
        container(&nulls, "null", &[&[[1 << 50, 0].map(long).concat()]]),
    ] {
        let mut db = Database::new();
        db.write("a.avro", file);
        db.fails(
            "CREATE STREAM s WITH (path = '$DIR/a.avro', on_error = 'skip'); SELECT * FROM s",
            "a.avro is damaged",
        );
    }
}

#[test]
fn no_change_to_a_file_is_an_internal_error() {
    let inner = record("p", &[("e", json!({"type": "enum", "name": "e", "symbols": ["A"]})), ("d", decimal(4, 1))]);
    let fields = [
        ("list", json!({"type": "array", "items": ["null", inner]})),
        ("id", logical("uuid", "string")),
        ("at", json!([logical("timestamp-millis", "long"), "null"])),
    ];
    let row = [long(1), long(1), long(0), bytes(&[1]), long(0), bytes(ID.as_bytes()), long(0), long(1 << 40)].concat();
    let (mut db, mut dice, mut read) = (Database::new(), SmallRng::seed_from_u64(1), 0);
    for _ in 0..300 {
        let mut changed = row.clone();
        changed[dice.random_range(0..row.len())] = if dice.random() { dice.random() } else { dice.random_range(0..6) };
        db.write("a.avro", container(&record("r", &fields), "null", &[&[changed, row.clone()]]));
        match db.try_rows("SELECT * FROM '$DIR/a.avro'") {
            Ok(rows) => read += rows.len(),
            Err(error) => assert!(error.message().contains("a.avro"), "{error}"),
        }
    }
    assert!(read > 0);
}

#[test]
fn a_restart_goes_on_from_the_middle_of_a_block() {
    let mut db = Database::durable(2);
    let blocks = [numbers(0..10), numbers(10..150_000)];
    db.write("a.avro", container(&record("r", &[("n", json!("long"))]), "deflate", &[&blocks[0], &blocks[1]]));
    db.run(
        "CREATE STREAM s WITH (path = '$DIR/a.avro', rate = 100000);
         CREATE MATERIALIZED VIEW v AS SELECT count(*) AS rows, sum(n) AS total FROM s",
    );
    crate::support::eventually("it had begun", || db.number("SELECT count(*) FROM v WHERE rows > 100") == 1);
    db.restart(2);
    db.run("WAIT");
    assert_eq!(db.rows("FROM v"), ["150000|11249925000"]);
}
