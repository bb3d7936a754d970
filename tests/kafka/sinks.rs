//! Writing to topics.

use super::cluster::Topic;
use crate::support::{Database, eventually};

const COUNTS: &str = "SELECT k, count(*) AS n FROM t GROUP BY k";

/// The messages that a sink writes as a key's count goes to 1, to 2, and away.
fn messages_of(options: &str) -> Vec<String> {
    let (topic, mut db) = (Topic::new(1), Database::new());
    db.run(&format!(
        "CREATE TABLE t (k VARCHAR); CREATE SINK out WITH ({}{options}) AS {COUNTS};
         INSERT INTO t VALUES ('a'); INSERT INTO t VALUES ('a'); DELETE FROM t; WAIT",
        topic.options()
    ));
    topic.messages().iter().map(|message| message.replace('"', "")).collect()
}

#[test]
fn a_keyed_sink_writes_one_update_and_never_a_delete_before_it() {
    assert_eq!(messages_of(", key = 'k'"), ["{k:a} => {k:a,n:1}", "{k:a} => {k:a,n:2}", "{k:a} => NULL"]);
}

#[test]
fn a_debezium_sink_writes_updates_if_it_has_a_key() {
    let keyed = [
        "{k:a} => {before:null,after:{k:a,n:1},op:c}",
        "{k:a} => {before:{k:a,n:1},after:{k:a,n:2},op:u}",
        "{k:a} => {before:{k:a,n:2},after:null,op:d}",
        "{k:a} => NULL",
    ];
    assert_eq!(messages_of(", key = 'k', format = 'debezium-json'"), keyed);
    let operations: String =
        messages_of(", format = 'debezium-json'").iter().filter_map(|message| message.chars().nth_back(1)).collect();
    assert_eq!(operations, "cdcd");
}

#[test]
fn appends_keep_their_order_and_their_repeats() {
    let (topic, mut db) = (Topic::new(1), Database::with_workers(4));
    db.write("n.csv", format!("n\n{}", (0..100_000).map(|n| format!("{}\n", n / 2)).collect::<String>()));
    db.run(&format!("CREATE SINK out WITH ({}) AS SELECT * FROM '$DIR/n.csv'; WAIT", topic.options()));
    assert!(topic.messages().into_iter().eq((0..100_000).map(|n| format!("NULL => {{\"n\":{}}}", n / 2))));
}

#[test]
fn what_a_sink_writes_reads_back_as_its_result() {
    for (options, key) in [
        ("key = 'k'", " PRIMARY KEY"),
        ("key = 'k', format = 'debezium-json'", " PRIMARY KEY"),
        ("format = 'debezium-json'", ""),
    ] {
        let (topic, mut db) = (Topic::new(3), Database::new());
        let format = if options.contains("debezium") { "debezium-json" } else { "json" };
        db.run(&format!("CREATE TABLE t (k INT); CREATE SINK out WITH ({}, {options}) AS {COUNTS}", topic.options()));
        (0..20).for_each(|n| {
            db.run(&format!("INSERT INTO t VALUES ({}), ({}); DELETE FROM t WHERE k = {}", n % 7, n % 5, n % 11))
        });
        db.run(&format!(
            "WAIT; CREATE TABLE back (k INT{key}, n BIGINT) WITH ({}, format = '{format}')",
            topic.options()
        ));
        assert_eq!(db.sorted("SELECT * FROM back"), db.sorted(COUNTS), "{options}");
    }
}

#[test]
fn a_sink_that_would_lose_changes_is_refused() {
    let (topic, mut db) = (Topic::new(1), Database::new());
    let sink = |options: &str| format!("CREATE SINK out WITH ({}{options}) AS SELECT * FROM t", topic.options());
    db.run("CREATE TABLE t (k INT, text VARCHAR)");
    db.fails(&sink(""), "add key = ");
    db.fails(&sink(", key = 'txt'"), "did you mean `text`?");
    db.run(&sink(", key = 'k'"));
    db.fails(
        "INSERT INTO t VALUES (1, 'a'); INSERT INTO t VALUES (1, 'b'); WAIT",
        "more than one row with the key {\"k\":1}",
    );
    db.run(&format!("DROP SINK out; DELETE FROM t; {}", sink(", key = 'k'")));
    db.fails("INSERT INTO t VALUES (1, repeat('x', 2000000)); WAIT", "too large");
}

#[test]
fn the_first_example_in_the_docs_runs() {
    let (orders, mut db) = (Topic::new(1), Database::new());
    let spending = Topic::new(1);
    orders.fill([r#"{"id":1,"user_id":7,"total":1.5}"#, r#"{"id":2,"user_id":7,"total":2}"#]);
    let page = crate::examples::sql_in("docs/kafka.md");
    let example: String = page.split_inclusive(';').take(2).collect();
    let place = |topic: &str| format!("brokers = 'localhost:9092', topic = '{topic}'");
    db.run(&example.replace(&place("orders"), &orders.options()).replace(&place("spending"), &spending.options()));
    db.run(&format!(
        "WAIT; CREATE STREAM written (user_id BIGINT PRIMARY KEY, total DECIMAL(10,2)) WITH ({}, stop = 'latest')",
        spending.options()
    ));
    assert_eq!(db.rows("FROM written"), ["7|3.50"]);
}

#[test]
fn a_new_keyed_sink_writes_only_the_net_result_of_the_past() {
    for mut db in [Database::new(), Database::durable(2)] {
        let topic = Topic::on_mock(1);
        db.write("s.csv", format!("k\n{}", "1\n2\n".repeat(400_000)));
        db.run(&format!(
            "CREATE STREAM t WITH (path = '$DIR/s.csv', follow = true);
             CREATE SINK out WITH ({}, key = 'k', guarantee = 'at_least_once') AS {COUNTS}",
            topic.options()
        ));
        eventually("it wrote without being asked", || topic.messages().len() >= 2);
        db.append("s.csv", "1\n");
        db.run("WAIT");
        let mut messages = topic.messages();
        messages[..2].sort();
        let expected = [(1, 400_000), (2, 400_000), (1, 400_001)];
        assert_eq!(messages, expected.map(|(k, n)| format!(r#"{{"k":{k}}} => {{"k":{k},"n":{n}}}"#)));
    }
}

#[test]
fn a_rows_successor_may_come_before_its_deletion() {
    for on_error in ["fail", "skip"] {
        let topic = Topic::on_mock(1);
        let mut db = Database::durable(2);
        db.run(&format!(
            "CREATE TABLE t (k INT, n INT);
             CREATE SINK out WITH ({}, key = 'k', guarantee = 'at_least_once', on_error = '{on_error}') AS FROM t;
             INSERT INTO t VALUES (1, 1); WAIT; INSERT INTO t VALUES (1, 2)",
            topic.options()
        ));
        db.restart(1);
        db.run("DELETE FROM t WHERE n = 1; WAIT");
        assert_eq!(topic.messages(), [r#"{"k":1} => {"k":1,"n":1}"#, r#"{"k":1} => {"k":1,"n":2}"#], "{on_error}");
    }
}

#[test]
fn an_error_names_the_offset_of_its_message() {
    let topic = Topic::new(1);
    let mut db = Database::new();
    topic.fill([r#"{"d":5}"#, r#"{"d":0}"#, r#"{"d":4}"#]);
    db.run(&format!(
        "CREATE STREAM s (d INT) WITH ({}); CREATE MATERIALIZED VIEW m AS SELECT 100 / d FROM s",
        topic.options()
    ));
    db.fails("WAIT", "partition 0, offset 1: division by zero");
}

#[test]
fn a_keyed_sink_rides_out_a_doubled_key_unless_that_lasts() {
    let (topic, mut db) = (Topic::on_mock(1), Database::durable(2));
    let change =
        |op: &str, side: &str, k: i32, n: i32| format!("{{\"op\":\"{op}\",\"{side}\":{{\"k\":{k},\"n\":{n}}}}}\n");
    let (insert, delete) = (|k, n| change("c", "after", k, n), |k, n| change("d", "before", k, n));
    let has_written = |last: &str| topic.messages().last().is_some_and(|message| message.ends_with(last));
    db.write("s.json", insert(1, 1));
    db.run(&format!(
        "CREATE STREAM s (k INT, n INT) WITH (path = '$DIR/s.json', format = 'debezium-json', follow = true);
         CREATE SINK out WITH ({}, key = 'k', guarantee = 'at_least_once') AS FROM s; WAIT",
        topic.options()
    ));
    db.append("s.json", &(insert(1, 2) + &insert(2, 1)));
    eventually("the other key goes on", || has_written(r#"{"k":2,"n":1}"#));
    db.append("s.json", &delete(1, 1));
    db.run("WAIT");
    assert!(has_written(r#"{"k":1,"n":2}"#) && topic.messages().len() == 3, "{:?}", topic.messages());

    db.append("s.json", &(insert(2, 2) + &insert(3, 1)));
    eventually("the other key goes on", || has_written(r#"{"k":3,"n":1}"#));
    db.restart(1);
    db.fails("WAIT", r#"more than one row with the key {"k":2}"#);
    db.append("s.json", &delete(2, 1));
    db.run("WAIT");
    assert!(has_written(r#"{"k":2,"n":2}"#), "{:?}", topic.messages());
}
