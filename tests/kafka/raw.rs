//! `format = 'raw'`, in which a message's value is one column.

use super::cluster::Topic;
use crate::support::Database;

#[test]
fn a_value_is_text_or_bytes_as_it_is() {
    let (topic, mut db) = (Topic::new(1), Database::new());
    topic.fill([" a,\"b\"\n", "", "null", "\\x41"]);
    topic.send(0, None, None);
    topic.flush();
    db.run(&format!("CREATE TABLE t WITH ({}, format = 'raw')", topic.options()));
    assert_eq!(db.rows("SELECT quote_nullable(value) FROM t"), ["' a,\"b\"\n'", "''", "'null'", "E'\\\\x41'", "NULL"]);
    topic.fill([[0xff]]);
    db.fails("FROM t", "offset 5, column \"value\": the text is not UTF-8");
    db.run(&format!("CREATE TABLE b WITH ({}, format = 'raw')", topic.options()));
    assert_eq!(db.rows("SELECT encode(value, 'hex') FROM b")[1..], ["", "6e756c6c", "5c783431", "NULL", "ff"]);
}

#[test]
fn numbers_are_big_endian_and_the_key_can_be_another_column() {
    let (topic, mut db) = (Topic::new(1), Database::new());
    for (key, value) in [("a", Some(1_i64)), ("b", Some(2)), ("a", Some(-3)), ("b", None)] {
        topic.send(0, Some(key.as_bytes()), value.map(i64::to_be_bytes).as_ref().map(|bytes| &bytes[..]));
    }
    topic.flush();
    let create = |columns: &str| format!("CREATE TABLE t ({columns}) WITH ({}, format = 'raw')", topic.options());
    db.fails(&create("k VARCHAR, n BIGINT"), "a raw value is one column");
    db.run(&create("k VARCHAR PRIMARY KEY, n BIGINT, _offset BIGINT"));
    assert_eq!(db.rows("FROM t"), ["a|-3|2"]);
    topic.send(0, Some(b"c"), Some(b"123"));
    topic.flush();
    db.fails("FROM t", "a value of 3 bytes is not a binary BIGINT");
}
