//! Reading topics.

use rdkafka::producer::BaseProducer;

use super::cluster::{Topic, flush, numbered};
use crate::support::{Database, eventually, run};

fn stream(topic: &Topic, columns: &str, options: &str) -> Database {
    let mut db = Database::new();
    db.run(&format!("CREATE STREAM s {columns} WITH ({}{options})", topic.options()));
    db
}

#[test]
fn all_partitions_are_read_and_each_in_its_order() {
    let topic = Topic::new(4);
    topic.fill(numbered(0..40_000));
    let rows = stream(&topic, "", ", stop = 'latest'").rows("SELECT n FROM s");
    let numbers: Vec<i64> = rows.iter().map(|n| n.parse().unwrap()).collect();
    for partition in 0..4 {
        assert!(numbers.iter().copied().filter(|n| n % 4 == partition).eq((partition..40_000).step_by(4)));
    }
}

#[test]
fn a_view_follows_a_topic_and_wait_catches_up() {
    let topic = Topic::new(2);
    topic.fill(numbered(0..10));
    let mut db = stream(&topic, "(n BIGINT)", "");
    db.run(&format!(
        "CREATE STREAM fresh (n BIGINT) WITH ({0}, start = 'latest'); CREATE TABLE t WITH ({0});
         CREATE MATERIALIZED VIEW every AS SELECT count(*) AS n FROM s;
         CREATE MATERIALIZED VIEW joined AS SELECT count(*) AS n FROM fresh JOIN t USING (n)",
        topic.options()
    ));
    topic.fill(numbered(10..15));
    db.run("WAIT");
    assert_eq!(db.rows("SELECT * FROM every, joined"), ["15|5"]);
    assert_eq!(db.rows("SELECT status, lag FROM plait.queries"), ["running|0"; 2]);
    assert_eq!(db.number("SELECT count(*) FROM t"), 15);
}

#[test]
fn lag_shows_what_a_slow_query_has_yet_to_read() {
    let topic = Topic::new(1);
    let mut db = stream(&topic, "(n BIGINT)", ", rate = 1");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT * FROM s");
    topic.fill((0..2000).map(|n| format!("{{\"n\":{n},\"pad\":\"{}\"}}", "x".repeat(2000))));
    eventually("the lag was shown", || db.number("SELECT lag FROM plait.queries") > 0);
}

#[test]
fn metadata_is_available_as_columns() {
    let topic = Topic::new(2);
    topic.producer.send(topic.record(1).key(b"k").payload(b"{\"n\":5,\"o\":9}").timestamp(1_710_460_800_001)).unwrap();
    topic.flush();
    let expected = ["5|9|k|1|0|2024-03-15T00:00:00.001"];
    assert_eq!(stream(&topic, "", ", stop = 'latest', metadata = true").rows("SELECT * FROM s"), expected);
    let columns =
        "(n INT, _key VARCHAR, \"partition\" INT METADATA, o BIGINT METADATA FROM 'offset' VIRTUAL, _timestamp BIGINT)";
    assert_eq!(stream(&topic, columns, ", stop = 'latest'").rows("SELECT * FROM s"), ["5|k|1|0|1710460800001"]);
}

#[test]
fn every_compression_is_read() {
    let topic = Topic::new(1);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let producer: BaseProducer = topic.config().set("compression.type", codec).create().unwrap();
        let value = format!("{codec};{}", "1".repeat(500));
        producer.send(topic.record(0).payload(value.as_bytes())).unwrap();
        flush(&producer);
    }
    let mut db = stream(&topic, "", ", format = 'csv', stop = 'latest'");
    assert_eq!(db.rows("SELECT column1, length(column2) FROM s"), ["gzip|500", "snappy|500", "lz4|500", "zstd|500"]);
}

#[test]
fn the_last_upsert_wins_and_a_tombstone_deletes_by_any_form_of_key() {
    let topic = Topic::new(2);
    (0..10_000).for_each(|n| topic.send(0, Some(b"1"), Some(format!("{{\"id\":1,\"n\":{n}}}").as_bytes())));
    let keys: [&[u8]; 5] =
        [b"2", b"{\"ID\":3}", b"{\"schema\":{},\"payload\":{\"id\":4}}", &5_i64.to_be_bytes(), b"\"6\""];
    for key in keys {
        topic.send(1, Some(key), Some(b"{\"n\":0}"));
        topic.send(1, Some(key), None);
    }
    topic.send(1, Some(b"7"), Some(b"{\"n\":7}"));
    topic.send(1, Some(b"8"), None);
    topic.flush();
    for workers in [1, 4] {
        let mut db = Database::with_workers(workers);
        db.run(&format!(
            "CREATE STREAM s (id BIGINT PRIMARY KEY, n INT) WITH ({}); CREATE MATERIALIZED VIEW v AS FROM s; WAIT",
            topic.options()
        ));
        assert_eq!(db.sorted("SELECT * FROM v"), ["1|9999", "7|7"]);
        assert_eq!(db.number("SELECT dropped_deletes FROM plait.queries"), 1);
    }
}

#[test]
fn a_binary_key_that_looks_like_digits_is_settled_by_key_format() {
    let topic = Topic::new(1);
    [b"1234", b"a b!"].into_iter().for_each(|key| topic.send(0, Some(key), Some(b"{}")));
    topic.flush();
    for (option, first) in [("", "1234"), (", key_format = 'kafka'", "825373492")] {
        let mut db = stream(&topic, "(id INT PRIMARY KEY)", &format!(", stop = 'latest'{option}"));
        assert_eq!(db.rows("SELECT * FROM s ORDER BY id"), [first, "1629512225"]);
    }
}

#[test]
fn a_debezium_delete_and_its_tombstone_are_one_delete() {
    let topic = Topic::new(1);
    let events = [
        (1, Some(r#"{"op":"c","after":{"id":1}}"#)),
        (1, Some(r#"{"op":"c","after":{"id":1}}"#)),
        (2, Some(r#"{"op":"c","after":{"id":2}}"#)),
        (2, Some(r#"{"op":"d","before":null}"#)),
        (2, None),
        (3, Some(r#"{"op":"c","after":{"id":3}}"#)),
        // Compaction has removed this key's delete.
        (3, None),
    ];
    events
        .iter()
        .for_each(|(id, event)| topic.send(0, Some(format!("{{\"id\":{id}}}").as_bytes()), event.map(str::as_bytes)));
    topic.flush();
    let mut db = stream(&topic, "(id INT PRIMARY KEY)", ", format = 'debezium-json'");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT * FROM s; WAIT");
    assert_eq!(db.rows("SELECT id, dropped_deletes FROM v, plait.queries"), ["1|0"]);
}

#[test]
fn a_bad_message_is_named_by_partition_and_offset() {
    let topic = Topic::new(1);
    topic.fill(["{\"n\":1}", "{\"n\":", "{\n\"n\": 3\n}"]);
    stream(&topic, "", ", stop = 'latest'")
        .fails("SELECT * FROM s", &format!("topic {}, partition 0, offset 1: bad JSON", topic.name));
    let mut db = stream(&topic, "", ", stop = 'latest', on_error = 'skip'");
    assert_eq!(db.rows("SELECT * FROM s"), ["1", "3"]);
    assert_eq!(db.rows("SELECT position, record FROM plait.errors"), ["partition 0, offset 1|{\"n\":"]);
}

#[test]
fn flink_and_ksqldb_spellings_are_accepted() {
    let topic = Topic::new(1);
    topic.fill(numbered(0..3));
    let (mut db, Topic { brokers, name, .. }) = (Database::new(), &topic);
    db.run(&format!(
        "CREATE TABLE f (n INT) WITH ('connector' = 'kafka', 'topic' = '{name}', 'properties.bootstrap.servers' = '{brokers}',
           'properties.group.id' = 'g', 'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset', 'format' = 'json');
         CREATE TABLE k (n INT) WITH (BROKERS = '{brokers}', KAFKA_TOPIC = '{name}', VALUE_FORMAT = 'JSON', KEY_FORMAT = 'KAFKA')"
    ));
    assert_eq!(db.number("SELECT count(*) FROM f JOIN k USING (n)"), 3);
}

#[test]
fn a_broker_that_goes_away_and_returns_loses_and_repeats_nothing() {
    let topic = Topic::new(2);
    topic.fill(numbered(0..100));
    let mut db = stream(&topic, "(n BIGINT)", ", start = 'latest'");
    db.run(&format!(
        "CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n, count(DISTINCT n) AS kinds FROM s;
         CREATE STREAM fed (n BIGINT); CREATE SINK out WITH ({}) AS SELECT * FROM fed",
        topic.options()
    ));
    topic.fill(numbered(100..200));
    topic.stop_broker();
    db.run("INSERT INTO fed VALUES (-1), (-2)");
    eventually("both waited", || {
        db.rows("SELECT status, left(error, 17) FROM plait.queries") == ["waiting|waiting for Kafka"; 2]
    });
    topic.start_broker();
    topic.fill(numbered(200..300));
    db.run("WAIT; WAIT");
    assert_eq!(db.rows("SELECT * FROM v"), ["202|202"]);
    assert_eq!(db.rows("SELECT status FROM plait.queries"), ["running"; 2]);
    assert!(db.notices().contains("is back"));
}

#[test]
fn a_wrong_address_is_a_clear_error() {
    // A port that was free a moment ago.
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    Database::new().fails(
        &format!("CREATE STREAM s (n INT) WITH (brokers = '{address}', topic = 't')"),
        &format!("cannot reach Kafka at {address}"),
    );
}

#[test]
fn a_wrong_option_is_refused_and_no_secret_is_shown() {
    let topic = Topic::new(1);
    let cases = [
        ("'kafka.sasl.pasword' = 'x'", "kafka.sasl.pasword"),
        ("strat = 'latest'", "did you mean `start`?"),
        ("start = 'soon'", "'earliest', 'latest' or a time"),
        ("'kafka.enable.auto.commit' = true", "cannot be set"),
        ("format = 'avro'", "`schema_registry` is missing"),
        ("format 'json'", "expected ="),
    ];
    for (option, expected) in cases {
        let sql =
            format!("CREATE STREAM s (n INT) WITH ({}, 'kafka.sasl.password' = 'hunter2', {option})", topic.options());
        let error = run(&["-c", &sql], "").stderr;
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn csv_messages_take_a_quote_and_an_escape() {
    let (topic, mut db) = (Topic::new(1), Database::new());
    topic.fill(["1,\"a", r"2,b\,c"]);
    db.run(&format!(
        r"CREATE TABLE t (n INT, s VARCHAR) WITH ({}, format = 'csv', quote = '', escape = '\')",
        topic.options()
    ));
    assert_eq!(db.rows("FROM t"), ["1|\"a", "2|b,c"]);
}
