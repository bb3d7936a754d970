//! Avro and JSON Schema with a schema registry.

use rdkafka::message::{Header, OwnedHeaders};
use serde_json::json;

use super::cluster::Topic;
use super::registry::{Registry, framed};
use crate::support::avro::{bytes, decimal, long, record};
use crate::support::{Database, eventually};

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

#[test]
fn a_binary_key_is_not_taken_for_avro() {
    let (topic, registry, mut db, options) = setting();
    registry.register("key", 2, &json!("string"), json!([]));
    // Its bytes are also the string "ab" under schema 2.
    let id = i64::from_be_bytes(*b"\0\0\0\0\x02\x04ab");
    [42, id]
        .into_iter()
        .for_each(|id| topic.send(0, Some(&id.to_be_bytes()), Some(&framed(1, &[long(0), bytes(b"x")]))));
    topic.flush();
    db.run(&format!("CREATE TABLE t (k BIGINT PRIMARY KEY, note VARCHAR) WITH ({options}, key_format = 'kafka')"));
    assert_eq!(db.rows("SELECT k FROM t ORDER BY k"), ["42".to_owned(), id.to_string()]);
}

#[test]
fn a_union_of_references_gives_the_columns_of_all_though_one_is_deleted() {
    let (topic, registry, mut db, options) = setting();
    registry.register("paid", 2, &record("paid", &[("id", json!("int")), ("total", json!("double"))]), json!([]));
    registry.register("sent", 3, &record("sent", &[("city", json!("string")), ("id", json!("int"))]), json!([]));
    registry.soft_delete("sent", 3);
    let references = json!([
        {"name": "shop.paid", "subject": "paid", "version": 2},
        {"name": "shop.sent", "subject": "sent", "version": 3},
    ]);
    registry.register(&format!("{}-value", topic.name), 4, &json!(["shop.paid", "shop.sent"]), references);
    topic.fill([
        framed(4, &[long(0), long(1), 1.5_f64.to_le_bytes().to_vec()]),
        framed(4, &[long(1), bytes(b"Oslo"), long(2)]),
        framed(3, &[bytes(b"Rome"), long(3)]),
    ]);
    db.run(&format!("CREATE TABLE t WITH ({options})"));
    assert_eq!(db.sorted("FROM t"), ["1|1.5|NULL", "2|NULL|Oslo", "3|NULL|Rome"]);
}

#[test]
fn of_two_versions_of_a_type_the_first_that_is_referred_to_holds() {
    let (topic, registry, mut db, options) = setting();
    let money = |version: u32| json!({"name": "shop.money", "subject": "money", "version": version});
    registry.register("money", 2, &record("money", &[("cents", json!("int"))]), json!([]));
    registry.register("money", 3, &record("money", &[("cents", json!("int")), ("unit", json!("string"))]), json!([]));
    registry.register("line", 4, &record("line", &[("price", json!("money"))]), json!([money(2)]));
    let order = record("order", &[("total", json!("money")), ("line", json!("line"))]);
    let references = json!([money(3), {"name": "shop.line", "subject": "line", "version": 4}]);
    registry.register(&format!("{}-value", topic.name), 5, &order, references);
    topic.fill([framed(5, &[long(7), bytes(b"EUR"), long(8), bytes(b"NOK")])]);
    db.run(&format!("CREATE TABLE t WITH ({options})"));
    assert_eq!(db.rows("SELECT t.total.cents, t.line.price.unit FROM t"), ["7|NOK"]);
}

#[test]
fn a_header_can_name_the_schema() {
    let (topic, registry, mut db, options) = setting();
    registry.register("key", 2, &json!("int"), json!([]));
    let guid = |id: u128| [&[1][..], &id.to_be_bytes()].concat();
    let value = [long(0), bytes(b"x")].concat();
    for (id, value_schema, value) in
        [(1, guid(1), Some(&value[..])), (2, framed(1, &[]), Some(&value)), (1, guid(1), None)]
    {
        let headers = OwnedHeaders::new()
            .insert(Header { key: "__key_schema_id", value: Some(&guid(2)) })
            .insert(Header { key: "__value_schema_id", value: Some(&value_schema) });
        let key = long(id);
        let mut message = topic.record(0).key(&key[..]).headers(headers);
        message.payload = value;
        topic.producer.send(message).unwrap();
    }
    topic.flush();
    db.run(&format!("CREATE TABLE t (k INT PRIMARY KEY, note VARCHAR) WITH ({options})"));
    assert_eq!(db.rows("FROM t"), ["2|x"]);
}

#[test]
fn json_schemas_messages_are_read_with_or_without_the_registry() {
    let (topic, registry, mut db, options) = setting();
    registry.register_json(&format!("{}-value", topic.name), 2);
    topic.fill([framed(2, &[br#"{"id":7}"#.to_vec()])]);
    for (number, options) in
        [options.clone(), format!("{options}, format = 'json'"), topic.options()].iter().enumerate()
    {
        db.run(&format!("CREATE TABLE t{number} WITH ({options})"));
        assert_eq!(db.rows(&format!("SELECT id FROM t{number}")), ["7"], "{options}");
    }
}

#[test]
fn the_latest_schemas_defaults_and_aliases_apply_to_earlier_messages() {
    let (topic, registry, mut db, options) = setting();
    let fields = json!([
        {"name": "id", "type": "long"},
        {"name": "remark", "type": "string", "aliases": ["note"]},
        {"name": "total", "type": decimal(6, 2), "default": "\u{0004}\u{00d2}"},
        {"name": "paid", "type": "boolean", "default": null},
    ]);
    let subject = format!("{}-value", topic.name);
    registry.register(&subject, 2, &json!({"type": "record", "name": "order", "fields": fields}), json!([]));
    topic.fill([framed(1, &[long(1), bytes(b"old")]), framed(2, &[long(2), bytes(b"new"), bytes(&[1]), vec![1]])]);
    db.run(&format!("CREATE STREAM s WITH ({options}); CREATE MATERIALIZED VIEW v AS FROM s; WAIT"));
    assert_eq!(db.sorted("FROM v"), ["1|old|12.34|NULL", "2|new|0.01|true"]);

    registry.register(&subject, 3, &record("order", &[("id", json!("long")), ("total", decimal(8, 3))]), json!([]));
    topic.fill([framed(3, &[long(3), bytes(&[120])])]);
    db.run("WAIT");
    assert_eq!(db.rows("SELECT total FROM v WHERE id = 3"), ["0.12"]);
    topic.fill([framed(3, &[long(4), bytes(&[125])])]);
    db.fails("WAIT", "column \"total\": \"0.125\"");
}
