//! FOR SYSTEM_TIME AS OF.

use super::{csv, time};
use crate::support::Database;

const RATES: &str = "CREATE STREAM r (id BIGINT, k BIGINT PRIMARY KEY, ts TIMESTAMP, WATERMARK FOR ts AS ts)";
const AS_OF: &str = "JOIN r FOR SYSTEM_TIME AS OF o.ts ON r.k = o.k";

fn with_view(query: &str) -> Database {
    let mut db = Database::new();
    db.timed_streams("o p", 0, "");
    db.run(&format!("{RATES}; CREATE TABLE names (id BIGINT, name VARCHAR); CREATE MATERIALIZED VIEW v AS {query}"));
    db
}

#[test]
fn a_row_waits_for_the_version_of_its_time_and_is_not_revised() {
    let mut db = with_view(&format!("SELECT o.id, r.id AS rate FROM o LEFT {AS_OF}"));
    db.insert("o", &[(1, 1, 5), (2, 1, 10), (3, 1, 20)]);
    db.insert("r", &[(100, 1, 10)]);
    assert_eq!(db.view(), ["1|NULL"]);
    db.insert("r", &[(101, 1, 10), (102, 1, 21)]);
    assert_eq!(db.view(), ["1|NULL", "2|101", "3|101"]);
    assert!(!db.view_retracts() && db.notices().is_empty());
}

#[test]
fn a_version_that_fails_a_condition_still_replaces_the_one_before() {
    let mut db = with_view(&format!("SELECT o.id FROM o {AS_OF} WHERE r.id > 0"));
    db.insert("r", &[(1, 1, 0), (-1, 1, 10), (0, 2, 100)]);
    db.insert("o", &[(1, 1, 5), (2, 1, 15)]);
    assert_eq!(db.view(), ["1"]);
}

#[test]
fn it_fuses_with_joins_on_the_versions_own_columns() {
    let joins = format!("o JOIN p WITHIN 5 SECONDS ON p.k = o.k {AS_OF} JOIN names n ON n.id = r.id");
    let mut db = with_view(&format!("SELECT o.id, p.id AS paid, n.name FROM {joins}"));
    assert_eq!(db.joins("v").len(), 1);
    db.insert("r", &[(100, 1, 0), (101, 1, 10), (0, 2, 100)]);
    db.insert("o", &[(1, 1, 5), (2, 1, 15)]);
    db.insert("p", &[(7, 1, 9), (8, 1, 16)]);
    db.run("INSERT INTO names VALUES (100, 'old'), (101, 'new')");
    assert_eq!(db.view(), ["1|7|old", "2|8|new"]);
    db.run("DELETE FROM names WHERE id = 100");
    assert_eq!(db.view(), ["2|8|new"]);
}

#[test]
fn versions_that_nobody_can_ask_for_are_dropped() {
    let mut db = with_view(&format!("SELECT o.id, r.id AS rate FROM o {AS_OF}"));
    db.insert("r", &(0..3000).map(|row| (row, row % 3, row)).collect::<Vec<_>>());
    assert_eq!(db.figure("state_rows", "MultiJoin"), 3000);
    db.insert("o", &[(1, 0, 2990)]);
    assert!(db.figure("state_rows", "MultiJoin") <= 13);
    db.insert("o", &[(2, 1, 2990), (3, 2, 2995)]);
    assert_eq!(db.view(), ["1|2988", "2|2989", "3|2993"]);
}

#[test]
fn a_delete_ends_a_version_at_the_latest_time_before_it() {
    let row = |k: i64, seconds: i64| format!(r#"{{"id":{seconds},"k":{k},"ts":"{}"}}"#, time(seconds));
    let insert = |k, seconds| format!("{{\"op\":\"c\",\"after\":{}}}\n", row(k, seconds));
    let mut db = Database::new();
    db.write(
        "r.json",
        insert(1, 0) + &insert(2, 10) + &format!("{{\"op\":\"d\",\"before\":{}}}\n", row(1, 0)) + &insert(1, 20),
    );
    db.write("o.csv", csv([(1, 1, 9), (2, 1, 10), (3, 1, 20)]));
    db.timed_streams("o", 0, "WITH (path = '$DIR/o.csv')");
    db.run(&format!("{RATES} WITH (path = '$DIR/r.json', format = 'debezium-json')"));
    assert_eq!(db.sorted(&format!("SELECT o.id, r.id FROM o LEFT {AS_OF}")), ["1|0", "2|NULL", "3|20"]);
}

#[test]
fn the_time_may_be_computed_and_the_key_of_another_width() {
    let mut db = Database::new();
    db.timed_streams("o", 0, "");
    db.run("CREATE STREAM r (id BIGINT, k INT PRIMARY KEY, ts TIMESTAMP, WATERMARK FOR ts AS ts)");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT x.id FROM o JOIN r FOR SYSTEM_TIME AS OF o.ts - INTERVAL '10' SECOND AS x USING (k)");
    db.insert("r", &[(100, 1, 0), (101, 1, 10), (0, 2, 100)]);
    db.insert("o", &[(1, 1, 15)]);
    assert_eq!(db.view(), ["100"]);
}

#[test]
fn what_has_no_versions_is_refused() {
    let mut db = with_view("SELECT 1");
    for (join, expected) in [
        ("JOIN p FOR SYSTEM_TIME AS OF o.ts ON p.k = o.k", "PRIMARY KEY and a WATERMARK"),
        ("JOIN r FOR SYSTEM_TIME AS OF o.ts ON r.id = o.id", "add an equality on `k`"),
        ("FULL JOIN r FOR SYSTEM_TIME AS OF o.ts ON r.k = o.k", "inner or LEFT"),
        ("JOIN r FOR SYSTEM_TIME AS OF r.ts ON r.k = o.k", "write AS OF o.ts"),
        ("JOIN r FOR SYSTEM_TIME AS OF o.id ON r.k = o.k", "takes a TIMESTAMP"),
        (", r FOR SYSTEM_TIME AS OF o.ts", "write the clause as"),
    ] {
        db.fails(&format!("SELECT o.id FROM o {join}"), expected);
    }
}

/// A thousand keys, whose times are in no order and all below 1000.
fn shuffled() -> impl Iterator<Item = (i64, i64, i64)> {
    (0..1000).map(|k| (k, k, k * 7919 % 1000))
}

const IN_TIME: &str = "SELECT count(*), count(*) FILTER (WHERE r.ts = o.ts) FROM o";

#[test]
fn a_snapshot_keeps_every_row_and_its_time() {
    let event = |op: &str, (id, k, seconds): (i64, i64, i64)| {
        format!("{{\"op\":\"{op}\",\"after\":{{\"id\":{id},\"k\":{k},\"ts\":\"{}\"}}}}\n", time(seconds))
    };
    for options in ["", ", follow = true", ", follow = true, rate = 5000"] {
        let mut db = Database::durable(2);
        db.write("r.json", shuffled().map(|row| event("r", row)).collect::<String>() + &event("u", (0, 0, 1000)));
        db.timed_streams("o", 0, "");
        db.run(&format!("{RATES} WITH (path = '$DIR/r.json', format = 'debezium-json'{options})"));
        db.run("CREATE MATERIALIZED VIEW keys AS SELECT count(*) FROM r");
        db.run(&format!("CREATE MATERIALIZED VIEW v AS {IN_TIME} {AS_OF}"));
        db.insert("o", &shuffled().collect::<Vec<_>>());
        db.restart(3);
        db.run("WAIT");
        assert_eq!((db.number("FROM keys"), db.view()), (1000, vec!["1000|1000".into()]), "{options}");
        assert_eq!(db.number("SELECT sum(late) FROM plait.queries"), 0);
    }
}

#[test]
fn versions_that_end_may_be_in_any_order() {
    let mut db = Database::new();
    db.write("r.csv", csv(shuffled()));
    db.write("o.csv", csv((0..1000).map(|seconds| (0, seconds * 679 % 1000, seconds))));
    db.timed_streams("o", 0, "WITH (path = '$DIR/o.csv')");
    db.run(&format!("{RATES} WITH (path = '$DIR/r.csv')"));
    assert_eq!(db.rows(&format!("{IN_TIME} {AS_OF}")), ["1000|1000"]);
}

#[test]
fn a_version_behind_the_watermark_holds_from_the_watermark_on() {
    let mut db = with_view(&format!("SELECT o.id, r.id AS rate FROM o LEFT {AS_OF}"));
    db.insert("r", &[(100, 1, 10)]);
    db.insert("r", &[(200, 2, 3), (0, 9, 50)]);
    db.insert("o", &[(1, 2, 9), (2, 2, 10)]);
    assert_eq!((db.view(), db.number("SELECT late FROM plait.queries")), (vec!["1|NULL".into(), "2|200".into()], 0));
}
