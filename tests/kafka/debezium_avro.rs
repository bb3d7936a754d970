//! Debezium's events, as Kafka Connect's Avro converter writes them.

use serde_json::{Value, json};

use super::cluster::Topic;
use super::registry::{Registry, framed};
use crate::support::Database;
use crate::support::avro::{bytes, long, record};

fn logical(base: &str, name: &str) -> Value {
    json!({"type": base, "connect.version": 1, "connect.name": format!("io.debezium.{name}")})
}

fn envelope(columns: &[(&str, Value)]) -> Value {
    let source = record("Source", &[("connector", json!("string")), ("lsn", json!(["null", "long"]))]);
    let rows = [("before", json!(["null", record("Value", columns)])), ("after", json!(["null", "Value"]))];
    record("Envelope", &[&rows[..], &[("source", source), ("op", json!("string"))]].concat())
}

fn event(id: u32, operation: &str, lsn: i64, [before, after]: [Option<Vec<u8>>; 2]) -> Vec<u8> {
    let side = |row: Option<Vec<u8>>| row.map_or(long(0), |row| [long(1), row].concat());
    framed(id, &[side(before), side(after), bytes(b"postgresql"), long(1), long(lsn), bytes(operation.as_bytes())])
}

fn setting(partitions: i32, columns: &[(&str, Value)]) -> (Topic, Registry, String) {
    let (topic, registry) = (Topic::new(partitions), Registry::start());
    registry.register(&format!("{}-value", topic.name), 1, &envelope(columns), json!([]));
    registry.register(&format!("{}-key", topic.name), 2, &record("Key", &columns[..1]), json!([]));
    let options =
        format!("{}, format = 'debezium-avro', schema_registry = '{}'", topic.options(), registry.url("word"));
    (topic, registry, options)
}

#[test]
fn types_come_from_connects_names_and_the_key_from_the_messages() {
    let price = json!({
        "type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2,
        "connect.name": "org.apache.kafka.connect.data.Decimal",
        "connect.parameters": {"scale": "2", "connect.decimal.precision": "6"},
    });
    let mut numeric = record("VariableScaleDecimal", &[("scale", json!("int")), ("value", json!("bytes"))]);
    numeric["connect.name"] = "io.debezium.data.VariableScaleDecimal".into();
    let columns = [
        ("day", logical("int", "time.Date")),
        ("at", json!(["null", logical("long", "time.MicroTimestamp")])),
        ("price", price),
        ("ratio", numeric),
        ("blob", json!("bytes")),
        ("zoned", logical("string", "time.ZonedTimestamp")),
    ];
    let ((topic, _registry, options), mut db) = (setting(1, &columns), Database::new());
    db.run(&format!("CREATE TABLE empty WITH ({options})"));
    let types = ["day|DATE", "at|TIMESTAMP", "price|DECIMAL(6,2)", "ratio|NUMERIC", "blob|BYTEA", "zoned|TIMESTAMPTZ"];
    assert_eq!(db.rows("DESCRIBE empty"), types.map(|column| format!("{column}|")));

    let row = |day: i64, cents: u8| {
        let zoned = bytes(b"2024-03-15T01:00:00+01:00");
        Some([long(day), long(1), long(1), bytes(&[cents]), long(3), bytes(&[0xff]), bytes(&[0, 1]), zoned].concat())
    };
    let key = |day| framed(2, &[long(day)]);
    topic.send(0, Some(&key(1)), Some(&event(1, "r", 1, [None, row(1, 1)])));
    topic.send(0, Some(&key(2)), Some(&event(1, "c", 2, [None, row(2, 2)])));
    topic.send(0, Some(&key(1)), Some(&event(1, "u", 3, [None, row(1, 3)])));
    // Compaction has left only the tombstone of its delete.
    topic.send(0, Some(&key(2)), None);
    topic.flush();
    db.run(&format!("CREATE TABLE t WITH ({options})"));
    assert_eq!(
        db.rows("SELECT day, at, price, ratio, encode(blob, 'hex'), zoned FROM t"),
        ["1970-01-02|1970-01-01T00:00:00.000001|0.03|-0.001|0001|2024-03-15T00:00:00Z"]
    );
}

#[test]
fn truncates_placeholders_and_lost_columns_are_dealt_with_as_in_json() {
    let columns = [("id", json!("int")), ("note", json!("string"))];
    let ((topic, registry, options), mut db) = (setting(2, &columns), Database::new());
    let send = |schema: u32, operation: &str, lsn: i64, id: i64, note: &str| {
        let row = (operation != "t").then(|| [long(id), bytes(note.as_bytes())].concat());
        let key = row.as_ref().map(|_| framed(2, &[long(id)]));
        topic.send(id as i32 % 2, key.as_deref(), Some(&event(schema, operation, lsn, [None, row])));
        topic.flush();
    };
    // The note has the bytes of a truncate's `op`.
    send(1, "c", 1, 1, "t");
    send(1, "c", 2, 2, "early");
    db.run(&format!("CREATE STREAM s WITH ({options}); CREATE MATERIALIZED VIEW v AS FROM s; WAIT"));
    assert_eq!(db.sorted("FROM v"), ["1|t", "2|early"]);
    send(1, "c", 4, 3, "large");
    send(1, "u", 5, 3, "__debezium_unavailable_value");
    db.run("WAIT");
    registry.register("unseen", 3, &envelope(&columns), json!([]));
    send(3, "t", 3, 0, "");
    db.run("WAIT");
    assert_eq!(db.sorted("FROM v"), ["3|large"]);

    registry.register("renamed", 4, &envelope(&[("id", json!("int")), ("remark", json!("string"))]), json!([]));
    send(4, "c", 6, 5, "x");
    db.fails("WAIT", "no longer has this column");
}
