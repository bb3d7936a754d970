//! Which queries become one MultiJoin, and how its stores are laid out.

use crate::support::Database;

fn five_tables() -> Database {
    let mut db = Database::new();
    for name in ["a", "b", "c", "d", "e"] {
        db.run(&format!("CREATE TABLE {name} (k BIGINT, x BIGINT, y INT)"));
    }
    db
}

#[test]
fn these_shapes_are_one_node() {
    let mut db = five_tables();
    db.run("CREATE VIEW ab AS SELECT a.k, b.x FROM a JOIN b ON a.k = b.k WHERE a.y > 0");
    let shapes = [
        (3, "a JOIN b USING (k) JOIN c USING (k)"),
        (4, "a, c, b, d WHERE a.k = b.k AND b.k = c.k AND c.k = d.k AND a.x = d.x"),
        (4, "a JOIN b ON a.x = b.k JOIN c ON b.x = c.k JOIN d ON c.x = d.k"),
        (4, "a JOIN b ON a.k = b.k JOIN c ON a.x = c.k JOIN d ON a.y = d.k"),
        (3, "a JOIN b ON a.x = b.k JOIN c ON b.x = c.k AND c.x = a.k"),
        (3, "a JOIN b ON a.k + 1 = b.y AND a.x < b.x JOIN a again ON again.k = b.k"),
        (4, "ab JOIN (SELECT c.k FROM c JOIN d ON c.x = d.x) cd ON ab.x = cd.k"),
        (4, "a LEFT JOIN b ON a.k = b.k JOIN c ON c.k = a.x LEFT JOIN d ON d.k = b.x AND d.y > c.y"),
        (3, "a RIGHT JOIN b ON a.k = b.k LEFT JOIN c ON c.k = b.x"),
        (
            4,
            "a LEFT JOIN b ON a.k = b.k WHERE EXISTS (SELECT 1 FROM c WHERE c.k = b.x) AND NOT EXISTS (SELECT 1 FROM d WHERE d.x = a.x)",
        ),
        (3, "a JOIN b ON a.k = b.k WHERE a.x IN (SELECT x FROM c)"),
        (4, "a FULL JOIN b USING (k) FULL JOIN c USING (k) FULL JOIN d USING (k)"),
        (3, "a FULL JOIN b ON a.k = b.k FULL JOIN c ON coalesce(a.k, b.k) = c.k"),
    ];
    for (inputs, from) in shapes {
        let joins = db.joins(&format!("SELECT * FROM {from} EMIT CHANGES"));
        assert_eq!(joins.len(), 1, "{from}");
        assert_eq!(joins[0]["stores"].as_array().unwrap().len(), inputs, "{from}");
    }
    assert_eq!(db.joins("SELECT * FROM a JOIN b USING (k) WHERE a.x NOT IN (SELECT x FROM c) OR a.y = 1").len(), 1);
}

#[test]
fn a_split_says_why() {
    let mut db = five_tables();
    let query = "SELECT * FROM a LEFT JOIN (b JOIN c ON b.x = c.x) ON a.k = b.k";
    let joins = db.joins(query);
    assert_eq!(joins.len(), 2);
    let reason = joins.iter().find_map(|join| join["not_fused"].as_str()).unwrap().to_owned();
    assert!(db.rows(&format!("EXPLAIN {query}")).concat().contains(&reason[..30]));
}

#[test]
fn with_multi_join_off_each_join_is_a_node() {
    let mut db = five_tables();
    db.run("SET multi_join = off");
    assert_eq!(db.joins("SELECT * FROM a JOIN b USING (k) JOIN c USING (k) LEFT JOIN d USING (k)").len(), 3);
}

#[test]
fn sixty_four_inputs_are_one_node_and_more_are_right_too() {
    let mut db = Database::new();
    db.run("CREATE TABLE link (id BIGINT, next BIGINT); INSERT INTO link VALUES (0, 1), (1, 2), (2, 0), (3, 4)");
    let chain = |inputs: usize| {
        let joins: String = (1..inputs).map(|n| format!(" JOIN link l{n} ON l{n}.id = l{}.next", n - 1)).collect();
        format!("SELECT l0.id, l{}.next FROM link l0{joins}", inputs - 1)
    };
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {}", chain(64)));
    assert_eq!(db.joins("v").len(), 1);
    assert_eq!(db.sorted("SELECT * FROM v"), ["0|1", "1|2", "2|0"]);
    db.run("INSERT INTO link VALUES (4, 4); DELETE FROM link WHERE id = 0");
    assert_eq!(db.sorted("SELECT * FROM v"), ["3|4", "4|4"]);
    assert_eq!(db.sorted(&chain(66)), ["3|4", "4|4"]);
}

#[test]
fn a_store_is_laid_out_by_what_is_known() {
    let mut db = Database::new();
    db.run(
        "CREATE STREAM events (k BIGINT);
         CREATE TABLE by_k (k BIGINT PRIMARY KEY, x BIGINT);
         CREATE TABLE by_id (id BIGINT PRIMARY KEY, k BIGINT);
         CREATE TABLE bag (k BIGINT)",
    );
    let mut layouts = |filter: &str| -> Vec<_> {
        let joined = "events JOIN by_k USING (k) JOIN by_id USING (k) JOIN bag USING (k)";
        let joins = db.joins(&format!("SELECT * FROM {joined} {filter}"));
        joins[0]["stores"].as_array().unwrap().iter().map(|store| store["layout"].clone()).collect()
    };
    assert_eq!(layouts(""), ["append-only", "imported", "imported", "imported"]);
    assert_eq!(
        layouts("WHERE by_k.k IN (1, 2) AND by_id.k IN (1, 2) AND bag.k IN (1, 2)"),
        ["append-only", "unique join key", "unique row key", "bag with counts"]
    );
}

#[test]
fn a_key_that_includes_the_primary_key_uses_its_index_and_still_compares_the_rest() {
    let mut db = Database::new();
    db.run(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, buyer BIGINT); CREATE TABLE payments (order_id BIGINT, buyer BIGINT);
         CREATE MATERIALIZED VIEW v AS SELECT o.id, p.buyer FROM orders o LEFT JOIN payments p ON order_id = id AND p.buyer = o.buyer;
         CREATE MATERIALIZED VIEW private AS SELECT o.id, p.buyer FROM orders o
           LEFT JOIN payments p ON order_id = id AND p.buyer = o.buyer WHERE id IN (1, 2);
         INSERT INTO orders VALUES (1, 7), (2, NULL); INSERT INTO payments VALUES (1, 8), (2, NULL)",
    );
    assert_eq!(db.joins("private")[0]["stores"][0]["layout"], "unique join key");
    assert_eq!(db.rows("SELECT columns FROM plait.indexes WHERE relation = 'orders'"), ["id"]);
    assert_eq!([db.sorted("FROM v"), db.sorted("FROM private")], [["1|NULL", "2|NULL"]; 2]);
    db.run("UPDATE payments SET buyer = 7");
    assert_eq!([db.sorted("FROM v"), db.sorted("FROM private")], [["1|7", "2|NULL"]; 2]);
}

#[test]
fn a_join_stores_its_inputs_and_nothing_more() {
    let mut db = Database::new();
    db.write("rows.csv", format!("k,n\n{}", (0..40).map(|n| format!("1,{n}\n")).collect::<String>()));
    db.run(
        "CREATE SINK out WITH (connector = 'blackhole') AS
         SELECT * FROM '$DIR/rows.csv' a JOIN '$DIR/rows.csv' b USING (k) JOIN '$DIR/rows.csv' c USING (k);
         WAIT",
    );
    assert_eq!(db.rows("SELECT rows_out, state_rows FROM plait.operators WHERE operator = 'MultiJoin'"), ["64000|120"]);
}

#[test]
fn a_null_key_takes_no_match_from_a_zero_that_comes_with_it() {
    let mut db = Database::new();
    db.run(
        "CREATE TABLE l (id BIGINT PRIMARY KEY, k BIGINT); CREATE TABLE r (id BIGINT PRIMARY KEY, k BIGINT);
         CREATE MATERIALIZED VIEW padded AS SELECT l.id, r.id AS other FROM l LEFT JOIN r USING (k);
         CREATE MATERIALIZED VIEW semi AS SELECT id FROM l WHERE EXISTS (SELECT 1 FROM r WHERE r.k = l.k);
         CREATE MATERIALIZED VIEW anti AS SELECT id FROM l WHERE NOT EXISTS (SELECT 1 FROM r WHERE r.k = l.k);
         INSERT INTO l VALUES (6, 0); INSERT INTO r VALUES (1, NULL), (3, 0)",
    );
    let all = |db: &mut Database| ["padded", "semi", "anti"].map(|view| db.rows(&format!("FROM {view}")).join(" "));
    assert_eq!(all(&mut db), ["6|3", "6", ""]);
    db.run("DELETE FROM r");
    assert_eq!(all(&mut db), ["6|NULL", "", "6"]);
}

#[test]
fn a_query_that_is_named_twice_is_computed_once() {
    let mut db = Database::new();
    db.run("CREATE TABLE sales (k INT, n INT); CREATE VIEW totals AS SELECT k, sum(n) AS n FROM sales GROUP BY k");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT a.k, b.n FROM totals a JOIN totals b ON b.k = a.k + 1");
    db.run("INSERT INTO sales VALUES (1, 5), (2, 6), (2, 7)");
    assert_eq!(db.rows("FROM v"), ["1|13"]);
    assert_eq!(db.number("SELECT count(*) FROM plait.operators WHERE operator = 'Aggregate'"), 1);
}

#[test]
fn a_change_to_an_item_builds_only_its_own_document() {
    let queries = [
        "SELECT o.id, jsonb_agg(i ORDER BY i.id) AS items FROM orders o LEFT JOIN items i ON i.of = o.id GROUP BY o.id",
        "SELECT id, (SELECT jsonb_agg(i ORDER BY id) FROM items i WHERE i.of = o.id) AS items FROM orders o",
    ];
    for query in queries {
        let mut db = Database::new();
        db.run("CREATE TABLE orders (id INT PRIMARY KEY); CREATE TABLE items (id INT PRIMARY KEY, of INT, n INT)");
        db.run("INSERT INTO orders FROM range(100); INSERT INTO items SELECT n, n % 100, 0 FROM range(500) r(n)");
        db.run(&format!("CREATE MATERIALIZED VIEW v AS {query}"));
        let work = "SELECT sum(rows_out) FROM plait.operators";
        let before = db.number(work);
        db.run("UPDATE items SET n = 1 WHERE id = 107");
        assert!((2..30).contains(&(db.number(work) - before)), "{query}");
        assert_eq!(db.rows("SELECT items -> 1 ->> 'n' FROM v WHERE id = 7"), ["1"]);
    }
}
