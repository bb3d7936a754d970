//! Avro with a schema registry. The messages are encoded here by Avro's rules, apart from the library that reads them.

use serde_json::{Value, json};

use super::cluster::Topic;
use super::registry::Registry;
use crate::support::{Database, eventually};

fn long(value: i64) -> Vec<u8> {
    let (mut rest, mut bytes) = (((value << 1) ^ (value >> 63)) as u64, Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    [bytes, vec![rest as u8]].concat()
}

fn bytes(value: &[u8]) -> Vec<u8> {
    [long(value.len() as i64), value.to_vec()].concat()
}

fn framed(id: u32, parts: &[Vec<u8>]) -> Vec<u8> {
    [vec![0], id.to_be_bytes().to_vec(), parts.concat()].concat()
}

fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    json!({"type": "record", "name": name, "namespace": "shop", "fields": fields.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect::<Vec<_>>()})
}

fn setting() -> (Topic, Registry, Database, String) {
    let (topic, registry) = (Topic::new(1), Registry::start());
    registry.register(
        &format!("{}-value", topic.name),
        1,
        &record("order", &[("id", json!("int")), ("note", json!("string"))]),
        json!([]),
    );
    let options = format!("{}, schema_registry = '{}'", topic.options(), registry.url("word"));
    (topic, registry, Database::new(), options)
}

#[test]
fn logical_types_nested_records_and_references_are_read() {
    let (topic, registry, mut db, options) = setting();
    let price = json!({"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2});
    registry.register("money", 2, &record("money", &[("Amount", price)]), json!([]));
    let fields = [
        ("total", json!(["null", "shop.money"])),
        ("at", json!({"type": "long", "logicalType": "timestamp-millis"})),
        ("tags", json!({"type": "array", "items": "string"})),
        ("state", json!({"type": "enum", "name": "state", "symbols": ["NEW", "PAID"]})),
    ];
    let references = json!([{"name": "shop.money", "subject": "money", "version": 2}]);
    registry.register(&format!("{}-value", topic.name), 3, &record("order", &fields), references);
    topic.fill([framed(
        3,
        &[long(1), bytes(&[0xfb, 0x2e]), long(1_710_460_800_001), long(1), bytes("é".as_bytes()), long(0), long(1)],
    )]);
    db.run(&format!("CREATE TABLE t WITH ({options})"));
    assert_eq!(
        db.rows("DESCRIBE t"),
        ["total|STRUCT<amount DECIMAL(6,2)>|", "at|TIMESTAMPTZ|", "tags|VARCHAR[]|", "state|VARCHAR|"]
    );
    assert_eq!(db.rows("SELECT total.amount, at, tags[1], state FROM t"), ["-12.34|2024-03-15T00:00:00.001Z|é|PAID"]);
}

#[test]
fn the_schema_can_change_mid_topic_while_the_registry_is_away() {
    let (topic, registry, mut db, options) = setting();
    topic.fill([framed(1, &[long(1), bytes(b"old")])]);
    db.run(&format!("CREATE STREAM s (id BIGINT, note VARCHAR, paid BOOLEAN) WITH ({options}); CREATE MATERIALIZED VIEW v AS FROM s; WAIT"));
    registry.register("other", 2, &record("order", &[("paid", json!("boolean")), ("id", json!("long"))]), json!([]));
    registry.set_available(false);
    topic.fill([framed(2, &[vec![1], long(1 << 40)]), framed(1, &[long(3), bytes(b"again")])]);
    eventually("it waited", || {
        db.rows("SELECT left(error, 31) FROM plait.queries") == ["waiting for the schema registry"]
    });
    registry.set_available(true);
    db.run("WAIT");
    assert_eq!(db.sorted("SELECT * FROM v"), ["1099511627776|NULL|true", "1|old|NULL", "3|again|NULL"]);
}

#[test]
fn a_fault_of_the_registry_that_passes_costs_no_message() {
    let (topic, registry, mut db, options) = setting();
    db.run(&format!(
        "CREATE STREAM s WITH ({options}, on_error = 'skip'); CREATE MATERIALIZED VIEW v AS SELECT id FROM s"
    ));
    for (id, faults) in (2..).zip([&[404][..], &[401, 404, 503], &[404; 9]]) {
        registry.register("other", id, &record("order", &[("id", json!("int"))]), json!([]));
        registry.fail_with(faults);
        topic.fill([framed(id, &[long(id.into())])]);
        db.run("WAIT");
    }
    assert_eq!(db.sorted("FROM v"), ["2", "3", "4"]);
}

#[test]
fn a_schema_that_was_not_found_is_asked_for_again() {
    let (topic, registry, mut db, options) = setting();
    db.run(&format!(
        "CREATE STREAM s WITH ({options}, on_error = 'skip'); CREATE MATERIALIZED VIEW v AS SELECT id FROM s"
    ));
    topic.fill([framed(2, &[long(1)])]);
    db.run("WAIT");
    registry.register("other", 2, &record("order", &[("id", json!("int"))]), json!([]));
    topic.fill([framed(2, &[long(2)])]);
    db.run("WAIT");
    assert_eq!(db.rows("SELECT id, skipped FROM v, plait.queries"), ["2|1"]);
}

#[test]
fn an_avro_key_names_the_row_that_a_tombstone_deletes() {
    let (topic, registry, mut db, options) = setting();
    registry.register("key", 2, &record("key", &[("id", json!("int"))]), json!([]));
    (1..3).for_each(|id| topic.send(0, Some(&framed(2, &[long(id)])), Some(&framed(1, &[long(id), bytes(b"x")]))));
    topic.send(0, Some(&framed(2, &[long(1)])), None);
    topic.flush();
    db.run(&format!("CREATE TABLE t (id INT PRIMARY KEY, note VARCHAR) WITH ({options})"));
    assert_eq!(db.rows("SELECT * FROM t"), ["2|x"]);
}

#[test]
fn a_bad_message_costs_only_itself() {
    let (topic, _registry, mut db, options) = setting();
    let good = framed(1, &[long(1), bytes(b"abc")]);
    let bad = [
        b"{}".to_vec(),
        framed(9, &[]),
        good[..good.len() - 1].to_vec(),
        [good.clone(), vec![0]].concat(),
        framed(1, &[long(1), long(1 << 50)]),
    ];
    topic.fill(bad.iter().chain([&good]));
    db.run(&format!("CREATE TABLE t WITH ({options}, on_error = 'skip')"));
    assert_eq!(db.rows("SELECT * FROM t"), ["1|abc"]);
    let errors = db.rows("SELECT error FROM plait.errors");
    assert!(errors.len() == 5 && errors[1] == "the schema registry has no /schemas/ids/9", "{errors:?}");
}

#[test]
fn a_wrong_password_is_a_clear_error_that_does_not_show_it() {
    let (topic, registry, mut db, _) = setting();
    let error = db.error(&format!(
        "CREATE STREAM s WITH ({}, schema_registry = '{}')",
        topic.options(),
        registry.url("hunter2")
    ));
    assert!(error.contains("refused access") && !error.contains("hunter2"), "{error}");
}
