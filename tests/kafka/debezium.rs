//! Debezium's events in a topic of several partitions.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::cluster::Topic;
use crate::support::Database;

fn event(operation: &str, lsn: u64, before: Value, after: Value) -> Value {
    json!({"before": before, "after": after, "source": {"ts_ms": 1_700_000_000_000_u64, "lsn": lsn}, "op": operation})
}

fn send(topic: &Topic, partition: i32, event: &Value) {
    topic.send(partition, None, Some(event.to_string().as_bytes()));
}

fn view_of(topic: &Topic, db: &mut Database, columns: &str, options: &str) {
    db.run(&format!(
        "CREATE STREAM s ({columns}) WITH ({}, format = 'debezium-json'{options}); CREATE MATERIALIZED VIEW v AS FROM s",
        topic.options()
    ));
}

/// Makes a table's history, with truncates, and lets each partition's share of it arrive at its own pace.
fn follow_truncates(db: &mut Database, partitions: usize, columns: &str, seed: u64) {
    let dice = &mut SmallRng::seed_from_u64(seed);
    let topic = Topic::new(partitions as i32);
    view_of(&topic, db, columns, "");
    let mut table = BTreeMap::new();
    let mut unsent = vec![Vec::new(); partitions];
    for lsn in 1..=240 {
        let id = dice.random_range(0..20);
        let row = |n: Option<u64>| n.map_or(Value::Null, |n| json!({"id": id, "n": n}));
        let (partition, change) = match table.get(&id).copied() {
            _ if lsn % 60 == 35 || lsn == 40 => {
                table.clear();
                (dice.random_range(0..partitions), event("t", lsn, Value::Null, Value::Null))
            }
            Some(_) if dice.random_bool(0.2) => (id % partitions, event("d", lsn, row(table.remove(&id)), Value::Null)),
            old => {
                table.insert(id, lsn);
                (id % partitions, event(if old.is_some() { "u" } else { "c" }, lsn, row(old), row(Some(lsn))))
            }
        };
        unsent[partition].push(change);
        let is_checked = lsn % 60 == 0;
        if is_checked || lsn % 15 == 0 {
            for (partition, events) in (0..).zip(&mut unsent).filter(|_| is_checked || dice.random_bool(0.5)) {
                events.drain(..).for_each(|event| send(&topic, partition, &event));
            }
            topic.flush();
            db.run("WAIT");
            db.maybe_restart(dice, 0.25);
        }
        if is_checked {
            db.run("WAIT");
            let expected: Vec<String> = table.iter().map(|(id, n)| format!("{id}|{n}")).collect();
            assert_eq!(db.rows("SELECT * FROM v ORDER BY id"), expected, "seed {seed}, at {lsn}");
        }
    }
}

#[test]
fn a_truncate_empties_the_stream_whichever_partition_is_ahead() {
    follow_truncates(&mut Database::durable(3), 1, "id INT PRIMARY KEY, n INT", 1);
    follow_truncates(&mut Database::durable(3), 3, "id INT PRIMARY KEY, n INT", 2);
    follow_truncates(&mut Database::durable(3), 3, "id INT, n INT", 3);
}

#[test]
fn a_truncate_reaches_every_node() {
    let (topic, mut db) = (Topic::new(4), Database::with_workers(1));
    let mut cluster = crate::support::Cluster::new(&db.path(""));
    cluster.flags = vec!["--allow-broker".into(), topic.brokers.clone()];
    db.cluster.insert(cluster).start(&["", ""]);
    view_of(&topic, &mut db, "id INT PRIMARY KEY", "");
    for id in (0..50).chain(51..54) {
        send(&topic, id % 4, &event("c", id as u64, Value::Null, json!({"id": id})));
    }
    topic.flush();
    db.run("WAIT");
    send(&topic, 2, &event("t", 50, Value::Null, Value::Null));
    topic.flush();
    db.run("WAIT");
    assert_eq!(db.sorted("SELECT * FROM v"), ["51", "52", "53"]);
}

#[test]
fn a_truncate_that_the_connector_replays_changes_nothing() {
    let (topic, mut db) = (Topic::new(2), Database::new());
    view_of(&topic, &mut db, "id INT PRIMARY KEY", "");
    for _ in 0..2 {
        send(&topic, 0, &event("c", 1, Value::Null, json!({"id": 1})));
        send(&topic, 1, &event("t", 2, Value::Null, Value::Null));
        send(&topic, 0, &event("c", 3, Value::Null, json!({"id": 3})));
        topic.flush();
        db.run("WAIT");
        assert_eq!(db.view(), ["3"]);
    }
    db.run(&format!(
        "CREATE STREAM finite (id INT PRIMARY KEY) WITH ({}, format = 'debezium-json', stop = 'latest')",
        topic.options()
    ));
    assert_eq!(db.rows("FROM finite"), ["3"]);
}

#[test]
fn a_new_key_never_shows_the_placeholder() {
    let (topic, mut db) = (Topic::new(2), Database::new());
    let unavailable = |id: i32| json!({"id": id, "bio": "__debezium_unavailable_value"});
    send(&topic, 1, &event("c", 1, Value::Null, json!({"id": 1, "bio": "long"})));
    send(&topic, 1, &event("d", 2, json!({"id": 1}), Value::Null));
    send(&topic, 0, &event("c", 2, Value::Null, unavailable(2)));
    topic.flush();
    view_of(&topic, &mut db, "id INT PRIMARY KEY, bio VARCHAR", "");
    let error = db.error("WAIT");
    assert!(
        error.contains("partition 0, offset 0, column \"bio\"") && error.contains("REPLICA IDENTITY FULL"),
        "{error}"
    );
}

#[test]
fn an_update_whose_key_has_no_earlier_value_is_a_bad_record() {
    let topic = Topic::new(1);
    let unavailable = |id: i32| json!({"id": id, "bio": "__debezium_unavailable_value"});
    send(&topic, 0, &event("c", 1, Value::Null, json!({"id": 1, "bio": "long"})));
    for (lsn, id) in (2..).zip([1, 2, 2]) {
        send(&topic, 0, &event("u", lsn, Value::Null, unavailable(id)));
    }
    topic.flush();
    let mut db = Database::new();
    view_of(&topic, &mut db, "bio VARCHAR, id INT PRIMARY KEY", "");
    db.fails("WAIT", r#"stream `s`, the key {"id":2}, column "bio": the database left this value out"#);

    let mut db = Database::new();
    view_of(&topic, &mut db, "bio VARCHAR, id INT PRIMARY KEY", ", on_error = 'skip', dead_letter = '$DIR/dead'");
    db.run("WAIT");
    assert_eq!(db.rows("SELECT bio, id, skipped FROM v, plait.queries"), ["long|1|2"]);
    assert_eq!(db.read("dead").lines().count(), 2);
}

/// An insertion in Kafka Connect's envelope.
fn described(lsn: u64, row: Value) -> Value {
    let fields: Vec<Value> =
        row.as_object().unwrap().keys().map(|name| json!({"field": name, "type": "int32"})).collect();
    json!({"schema": {"fields": [{"field": "after", "fields": fields}]}, "payload": event("c", lsn, Value::Null, row)})
}

#[test]
fn a_column_that_is_renamed_is_a_bad_record_and_one_that_is_added_is_not() {
    let (topic, mut db) = (Topic::new(2), Database::durable(2));
    view_of(&topic, &mut db, "id INT PRIMARY KEY, total INT", "");
    for (partition, lsn, row) in [(0, 2, json!({"id": 2, "total": 20})), (1, 1, json!({"id": 1, "unread": 0}))] {
        send(&topic, partition, &described(lsn, row));
        topic.flush();
        db.run("WAIT");
    }
    assert_eq!(db.sorted("FROM v"), ["1|NULL", "2|20"]);
    db.stop();
    send(&topic, 1, &described(3, json!({"id": 3, "amount": 30})));
    topic.flush();
    db.start_again(2);
    db.fails("WAIT", "column \"total\": the event's schema no longer has this column");
}

#[test]
fn a_rename_is_noticed_though_the_events_after_it_are_read_first() {
    let (topic, mut db) = (Topic::new(2), Database::new());
    view_of(&topic, &mut db, "id INT PRIMARY KEY, total INT", "");
    send(&topic, 1, &described(2, json!({"id": 2, "amount": 20})));
    topic.flush();
    db.run("WAIT");
    send(&topic, 0, &described(1, json!({"id": 1, "total": 10})));
    topic.flush();
    db.fails("WAIT", "column \"total\": a later event's schema no longer has this column");
}

fn send_keyed(topic: &Topic, key: Value, event: &Value) {
    topic.send(0, Some(key.to_string().as_bytes()), Some(event.to_string().as_bytes()));
    topic.flush();
}

#[test]
fn an_inferred_stream_takes_the_messages_key_and_keeps_it() {
    let (topic, mut db) = (Topic::new(1), Database::durable(2));
    let key = |id: i32| json!({"schema": {}, "payload": {"Shop": "a", "id": id}});
    let row = |id: i32, n: i32| json!({"n": n, "id": id, "Shop": "a"});
    (1..3).for_each(|id| send_keyed(&topic, key(id), &event("c", 1, Value::Null, row(id, 0))));
    db.run(&format!(
        "CREATE STREAM s WITH ({}, format = 'debezium-json'); CREATE MATERIALIZED VIEW v AS FROM s; WAIT",
        topic.options()
    ));
    db.restart(2);
    send_keyed(&topic, key(1), &event("u", 2, Value::Null, row(1, 5)));
    send_keyed(&topic, key(2), &event("d", 3, Value::Null, Value::Null));
    db.run("WAIT");
    assert_eq!(db.rows("FROM v"), ["5|1|a"]);
}

#[test]
fn what_a_sink_writes_of_any_type_reads_back_and_its_whole_rows_are_no_key() {
    let (topic, mut db) = (Topic::new(1), Database::new());
    let columns = "id UUID, n NUMERIC, i INTERVAL, d DATE, t TIMESTAMP, z TIMESTAMPTZ, b BYTEA, l NUMERIC[], f DOUBLE";
    let row = "('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1234.5, '-1 mon 2 days 00:00:03.5', 'infinity', '-infinity',
                'infinity', '\\x00ff', '{1234,0.1}', 'NaN')";
    let options = format!("{}, format = 'debezium-json'", topic.options());
    db.run(&format!(
        "CREATE TABLE t ({columns}); CREATE SINK out WITH ({options}) AS FROM t; INSERT INTO t VALUES {row}, {row}; WAIT;
         CREATE TABLE declared ({columns}) WITH ({options}); CREATE TABLE inferred WITH ({options})"
    ));
    assert_eq!(db.rows("FROM declared"), db.rows("FROM t"));
    assert_eq!(db.number("SELECT count(*) FROM inferred"), 2);
    let written = r#"{"id":"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11","n":1234.5,"#;
    assert!(topic.messages()[0].starts_with(written), "{:?}", topic.messages());
}

#[test]
fn mongodbs_documents_are_rows_and_its_key_is_their_id() {
    let (topic, mut db) = (Topic::new(1), Database::new());
    for (operation, id, n) in [("c", "a1", 1), ("c", "b2", 2), ("u", "a1", 9_007_199_254_740_993_i64), ("d", "b2", 0)] {
        let document = json!({"_id": {"$oid": id}, "n": {"$numberLong": n.to_string()}, "at": {"$date": 1000}});
        let after = (operation != "d").then(|| document.to_string());
        let event = json!({"before": null, "after": after, "source": {"connector": "mongodb"}, "op": operation});
        send_keyed(&topic, json!({"id": document["_id"].to_string()}), &event);
    }
    db.run(&format!("CREATE TABLE t WITH ({}, format = 'debezium-json')", topic.options()));
    assert_eq!(db.rows("FROM t"), ["a1|9007199254740993|1970-01-01T00:00:01Z"]);
}
