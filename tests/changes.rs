//! What a change emits, and how change files are read.

use plait::Rows;

use crate::support::{Database, lines_of};

const SHOP: &str = "
    CREATE TABLE users (id BIGINT PRIMARY KEY, name VARCHAR, visits BIGINT);
    CREATE TABLE orders (id BIGINT PRIMARY KEY, user_id BIGINT);
    CREATE TABLE payments (id BIGINT PRIMARY KEY, order_id BIGINT, state VARCHAR);
    CREATE TABLE shipments (id BIGINT PRIMARY KEY, order_id BIGINT);
    CREATE TABLE details (id BIGINT PRIMARY KEY, shipment_id BIGINT, carrier VARCHAR);
    INSERT INTO users VALUES (1, 'Ada', 0);
    INSERT INTO orders VALUES (10, 1);
    INSERT INTO payments VALUES (100, 10, 'pending');
    INSERT INTO shipments VALUES (1000, 10);
    INSERT INTO details VALUES (10000, 1000, 'post')";

const DENORMALISED: &str = "
    SELECT name, o.id, state, carrier FROM users u
    LEFT JOIN orders o ON o.user_id = u.id
    LEFT JOIN payments p ON p.order_id = o.id
    LEFT JOIN shipments s ON s.order_id = o.id
    LEFT JOIN details d ON d.shipment_id = s.id
    EMIT CHANGES";

/// Runs `sql`, and gives all that it emitted: whatever comes before a marker row that follows it.
fn emitted(db: &mut Database, rows: &mut Rows, sql: &str) -> Vec<String> {
    db.run(sql);
    db.run("INSERT INTO users VALUES (0, 'marker', 0); DELETE FROM users WHERE id = 0");
    let lines = rows.flat_map(|batch| lines_of(&batch.unwrap())).take_while(|line| !line.starts_with("-1|marker"));
    let mut lines: Vec<String> = lines.filter(|line| !line.contains("marker")).collect();
    lines.sort();
    lines
}

#[test]
fn the_five_table_query_is_one_multi_join() {
    let mut db = Database::new();
    db.run(SHOP);
    let joins = db.joins(DENORMALISED);
    assert_eq!((joins.len(), joins[0]["stores"].as_array().unwrap().len()), (1, 5));
}

#[test]
fn each_change_emits_its_net_effect_and_nothing_else() {
    for workers in [1, 4] {
        let mut db = Database::with_workers(workers);
        db.run(SHOP);
        let mut rows = db.start(DENORMALISED);
        assert!(rows.has_diffs());
        let steps: [(&str, &[&str]); 6] = [
            ("", &["1|Ada|10|pending|post"]),
            ("UPDATE payments SET state = 'paid'", &["-1|Ada|10|pending|post", "1|Ada|10|paid|post"]),
            ("UPDATE users SET visits = visits + 1", &[]),
            ("BEGIN; DELETE FROM payments; INSERT INTO payments VALUES (101, 10, 'paid'); COMMIT", &[]),
            ("DELETE FROM shipments", &["-1|Ada|10|paid|post", "1|Ada|10|paid|NULL"]),
            ("UPDATE orders SET user_id = 2", &["-1|Ada|10|paid|NULL", "1|Ada|NULL|NULL|NULL"]),
        ];
        for (sql, expected) in steps {
            assert_eq!(emitted(&mut db, &mut rows, sql), expected, "{sql}");
        }
    }
}

fn change_file(db: &mut Database, columns: &str, events: &[&str]) {
    db.write("changes.json", events.join("\n"));
    db.run(&format!("CREATE STREAM s ({columns}) WITH (path = '$DIR/changes.json', format = 'debezium-json')"));
}

#[test]
fn replays_are_harmless_and_unknown_deletes_are_counted() {
    let mut db = Database::new();
    let events = [
        r#"{"op":"c","after":{"id":1,"n":1}}"#,
        r#"{"op":"r","after":{"id":1,"n":1}}"#,
        r#"{"schema":{"type":"struct"},"payload":{"op":"c","before":null,"after":{"id":2,"n":2}}}"#,
        r#"{"op":"u","before":null,"after":{"id":2,"n":3}}"#,
        r#"{"op":"c","after":{"id":3,"n":3}}"#,
        r#"{"op":"d","before":{"id":3},"after":null}"#,
        "null",
        r#"{"op":"d","before":{"id":9}}"#,
        r#"{"op":"u","before":{"id":1,"n":1},"after":{"id":4,"n":1}}"#,
    ];
    change_file(&mut db, "id BIGINT PRIMARY KEY, n BIGINT", &events);
    db.run("CREATE MATERIALIZED VIEW v AS SELECT * FROM s; WAIT");
    assert_eq!(db.sorted("SELECT * FROM v"), ["2|3", "4|1"]);
    assert_eq!(db.number("SELECT dropped_deletes FROM plait.queries"), 1);
}

#[test]
fn without_a_key_a_delete_removes_one_equal_row() {
    let mut db = Database::new();
    let insert = r#"{"op":"c","after":{"n":1}}"#;
    change_file(&mut db, "n BIGINT", &[insert, insert, insert, r#"{"op":"u","before":{"n":1},"after":{"n":2}}"#]);
    assert_eq!(db.sorted("SELECT * FROM s"), ["1", "1", "2"]);
}

#[test]
fn without_a_key_an_update_needs_its_old_row() {
    let mut db = Database::new();
    change_file(&mut db, "n BIGINT", &[r#"{"op":"u","before":null,"after":{"n":2}}"#]);
    db.fails("SELECT * FROM s", "REPLICA IDENTITY");
}

#[test]
fn the_last_upsert_of_a_key_wins_at_any_worker_count() {
    let rows: String = (0..100_000).map(|n| format!("{},{n}\n", n % 3)).collect();
    for workers in [1, 2, 4] {
        let mut db = Database::with_workers(workers);
        db.write("upserts.csv", &rows);
        db.run("CREATE STREAM s (id BIGINT PRIMARY KEY, n BIGINT) WITH (path = '$DIR/upserts.csv')");
        assert_eq!(db.sorted("SELECT * FROM s"), ["0|99999", "1|99997", "2|99998"]);
    }
}
