//! `METADATA FROM 'headers'`.

use rdkafka::message::{Header, OwnedHeaders};

use super::cluster::Topic;
use crate::support::Database;

/// Its first message has these headers, and its second has none.
fn topic_with(headers: &[(&str, Option<&[u8]>)]) -> Topic {
    let topic = Topic::new(1);
    let headers = headers.iter().fold(OwnedHeaders::new(), |all, &(key, value)| all.insert(Header { key, value }));
    topic.producer.send(topic.record(0).payload(&br#"{"n":1}"#[..]).headers(headers)).unwrap();
    topic.fill([r#"{"n":2}"#]);
    topic
}

fn declare(db: &mut Database, topic: &Topic, data_type: &str) {
    db.run(&format!(
        "DROP TABLE IF EXISTS t; CREATE TABLE t (n INT, h {data_type} METADATA FROM 'headers') WITH ({})",
        topic.options()
    ));
}

#[test]
fn headers_can_be_an_object_a_struct_or_a_list() {
    let topic = topic_with(&[("try", Some(b"1")), ("é\"", Some(b"")), ("none", None), ("try", Some(b"2"))]);
    let mut db = Database::new();
    declare(&mut db, &topic, "VARCHAR");
    assert_eq!(db.rows("SELECT h FROM t"), [r#"{"none":null,"try":"2","é\"":""}"#, "{}"]);
    declare(&mut db, &topic, "JSONB");
    assert_eq!(db.rows("SELECT h ->> 'try' FROM t"), ["2", "NULL"]);
    declare(&mut db, &topic, "STRUCT<try INT>");
    assert_eq!(db.rows("SELECT (h).try + 1 FROM t"), ["3", "NULL"]);
    declare(&mut db, &topic, "STRUCT<key VARCHAR, value BYTEA>[]");
    assert_eq!(
        db.rows("SELECT cardinality(h), h[1].key, encode(h[1].value, 'hex') FROM t"),
        ["4|try|31", "0|NULL|NULL"]
    );
    db.fails(&format!("CREATE TABLE u (headers INT METADATA) WITH ({})", topic.options()), "cannot hold headers");
}

#[test]
fn headers_can_be_flinks_map_also_in_a_keyed_streams_saved_rows() {
    let (topic, mut db) = (topic_with(&[("a", Some(b"1")), ("a", Some(&[0xff])), ("b", None)]), Database::durable(1));
    db.run(&format!(
        "CREATE STREAM s (n INT PRIMARY KEY, headers MAP<STRING, BYTES> METADATA VIRTUAL) WITH ({});
         CREATE MATERIALIZED VIEW v AS FROM s; WAIT",
        topic.options()
    ));
    db.restart(2);
    assert_eq!(db.sorted("SELECT n, encode(headers['a'], 'hex'), headers['b'] FROM v"), ["1|ff|NULL", "2|NULL|NULL"]);
    topic.fill([r#"{"n":1}"#]);
    db.run("WAIT");
    assert_eq!(db.sorted("SELECT n, headers['a'] FROM v"), ["1|NULL", "2|NULL"]);
}

#[test]
fn a_json_object_is_a_map_unless_a_key_or_a_value_does_not_fit() {
    let lines = [r#"{"m":{"1":2,"3":null,"1":4}}"#, r#"{"m":{"":1}}"#, r#"{"m":{"1":"x"}}"#, r#"{"m":[]}"#, "{}"];
    let mut db = Database::with_stream("a.json", "(m MAP<INT, INT>)", ", on_error = 'skip'", lines.join("\n"));
    assert_eq!(db.rows("SELECT m[1], m IS NULL FROM s"), ["4|false", "NULL|true"]);
    assert_eq!(db.rows("SELECT count(*) FROM plait.errors"), ["3"]);
}

#[test]
fn a_header_that_is_no_text_is_bad_only_where_it_is_read_as_text() {
    let (topic, mut db) = (topic_with(&[("trace", Some(&[0xff, 0])), ("from", Some(b"shop"))]), Database::new());
    declare(&mut db, &topic, "JSONB");
    db.fails("SELECT h FROM t", "the header \"trace\" is not UTF-8");
    assert_eq!(db.rows("SELECT n FROM t"), ["1", "2"]);
    declare(&mut db, &topic, "STRUCT<\"from\" VARCHAR>");
    assert_eq!(db.rows("SELECT h['from'] FROM t"), ["shop", "NULL"]);
}
