//! `schemas = true`. `scripts/kafka-interop` has Debezium's JDBC sink load such topics.

use serde_json::{Value, json};

use super::cluster::Topic;
use super::registered_sinks::{COLUMNS, ROWS};
use crate::support::Database;

#[test]
fn every_type_reads_back_as_it_was() {
    for format in ["json", "debezium-json"] {
        let (topic, mut db) = (Topic::new(2), Database::new());
        let options = format!("{}, format = '{format}', schemas = true", topic.options());
        db.run(&format!("CREATE TABLE t ({COLUMNS}); CREATE SINK out WITH ({options}, key = 'id') AS FROM t; {ROWS}"));
        db.run(&format!(
            "WAIT; CREATE TABLE back ({COLUMNS}) WITH ({options}); CREATE TABLE inferred WITH ({options})"
        ));
        assert_eq!(db.sorted("FROM back"), db.sorted("FROM t"), "{format}");
        let some = |table: &str| format!("SELECT total, exact, blob, day, at, took FROM {table} WHERE id > 1");
        assert_eq!(db.rows(&some("inferred")), db.rows(&some("t")), "{format}");
    }
}

#[test]
fn keys_have_an_envelope_too_and_a_tombstone_has_none() {
    let (topic, mut db) = (Topic::new(1), Database::new());
    db.run(&format!(
        "CREATE TABLE t (k INT, x DOUBLE); CREATE SINK out WITH ({}, key = 'k', schemas = true) AS FROM t;
         INSERT INTO t VALUES (1, 0.5); WAIT; DELETE FROM t; WAIT",
        topic.options()
    ));
    let messages = topic.messages();
    let (key, value) = messages[0].split_once(" => ").unwrap();
    let fields = json!([{"field": "k", "type": "int32", "optional": true}]);
    let schema = json!({"type": "struct", "name": format!("{}.Key", topic.name), "optional": false, "fields": fields});
    assert_eq!(key.parse::<Value>().unwrap(), json!({"schema": schema, "payload": {"k": 1}}));
    assert_eq!(value.parse::<Value>().unwrap()["payload"], json!({"k": 1, "x": 0.5}));
    assert_eq!(messages[1..], [format!("{key} => NULL")]);
    db.fails("INSERT INTO t VALUES (2, 'NaN'); WAIT", "column \"x\": Kafka Connect's JSON cannot hold");
}
