//! `ttl` and STATE_TTL.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::{Database, eventually};

fn keyed(db: &mut Database, name: &str, watermark: &str, ttl: &str) {
    db.run(&format!(
        "CREATE STREAM {name} (id BIGINT PRIMARY KEY, k BIGINT, ts TIMESTAMP{watermark}) WITH (ttl = '{ttl}')"
    ));
}

const WATERMARK: &str = ", WATERMARK FOR ts AS ts";

#[test]
fn an_expired_row_matches_no_more_and_its_results_stay() {
    let mut db = Database::new();
    db.timed_streams("o p", 0, "WITH (ttl = '1h')");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT /*+ STATE_TTL('x' = '10s') */ p.id FROM o x JOIN p USING (k)");
    db.insert("o", &[(1, 1, 0)]);
    db.insert("p", &[(7, 1, 10), (8, 1, 11)]);
    assert_eq!((db.view(), db.figure("state_rows", "MultiJoin"), db.notices()), (vec!["7".into()], 2, String::new()));
    assert!(db.explain("v").contains("x  ttl 10s by ts") && db.explain("v").contains("p  ttl 1h by ts"));
}

#[test]
fn an_update_of_an_expired_row_replaces_its_results() {
    let mut db = Database::new();
    keyed(&mut db, "o", WATERMARK, "10s");
    db.run("CREATE TABLE names (k BIGINT, name VARCHAR); INSERT INTO names VALUES (1, 'a'), (2, 'b')");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id, name FROM o JOIN names USING (k)");
    db.insert("o", &[(1, 1, 0), (2, 1, 5)]);
    db.insert("o", &[(3, 1, 11)]);
    db.insert("o", &[(1, 2, 12), (2, 2, 12)]);
    assert_eq!(db.view(), ["1|b", "2|b", "3|a"]);
    db.run("DELETE FROM names WHERE k = 1");
    assert_eq!(db.view(), ["1|b", "2|b"]);
    db.insert("o", &[(4, 3, 100)]);
    // The table's row is imported.
    assert_eq!((db.figure("state_rows", "Upsert"), db.figure("state_rows", "MultiJoin")), (1, 1));
}

fn orders_and_customers(mut db: Database, [orders, customers]: [&str; 2]) -> Database {
    keyed(&mut db, "o", WATERMARK, orders);
    keyed(&mut db, "c", WATERMARK, customers);
    db.run("CREATE MATERIALIZED VIEW v AS SELECT o.id, o.k, c.k AS region FROM o JOIN c ON c.id = o.k");
    db.insert("c", &[(7, 70, 0)]);
    db.insert("o", &[(1, 7, 0), (2, 7, 0)]);
    db
}

/// Moves the watermarks of `o` and `c`, with rows that match nothing.
fn advance(db: &mut Database, seconds: i64) {
    db.insert("o", &[(-1, -2, seconds)]);
    db.insert("c", &[(-1, -2, seconds)]);
}

#[test]
fn a_key_has_one_row_when_both_sides_have_expired() {
    for db in [Database::durable(2), Database::on_cluster(&["", ""])] {
        let mut db = orders_and_customers(db, ["10s", "10s"]);
        advance(&mut db, 100);
        assert_eq!(db.figure("state_rows", "MultiJoin"), 2);
        db.maybe_restart(&mut SmallRng::seed_from_u64(1), 1.0);
        db.insert("c", &[(7, 71, 100)]);
        assert_eq!(db.view(), ["1|7|70", "2|7|70"], "a customer's change leaves its expired orders as they were");
        db.insert("o", &[(1, 7, 100)]);
        assert_eq!(db.view(), ["1|7|71", "2|7|70"]);
    }
}

#[test]
fn a_result_whose_other_row_has_expired_stays_until_its_key_has_another() {
    let mut db = orders_and_customers(Database::durable(2), ["10s", "10s"]);
    advance(&mut db, 100);
    db.insert("o", &[(1, 7, 100)]);
    assert_eq!(db.view(), ["1|7|70", "2|7|70"]);
    db.restart(1);
    db.insert("c", &[(7, 71, 100)]);
    assert_eq!(db.view(), ["1|7|71", "2|7|70"]);
}

#[test]
fn an_update_of_an_expired_customer_replaces_it_in_the_orders_that_live() {
    let mut db = orders_and_customers(Database::new(), ["1h", "10s"]);
    advance(&mut db, 100);
    db.insert("c", &[(7, 71, 100)]);
    assert_eq!(db.view(), ["1|7|71", "2|7|71"]);
}

#[test]
fn an_expired_row_that_is_deleted_or_filtered_out_loses_its_results() {
    let event =
        |op: &str, side: &str, id: i64, k: i64| format!("{{\"op\":\"{op}\",\"{side}\":{{\"id\":{id},\"k\":{k}}}}}\n");
    let mut db = Database::new();
    db.write("o.json", (1..=4).map(|id| event("c", "after", id, 1)).collect::<String>());
    db.run(
        "CREATE STREAM o (id BIGINT PRIMARY KEY, k BIGINT)
            WITH (path = '$DIR/o.json', format = 'debezium-json', follow = true, ttl = '50ms');
         CREATE TABLE names (k BIGINT PRIMARY KEY, name VARCHAR); INSERT INTO names VALUES (1, 'a'), (2, 'b'), (3, 'c');
         CREATE MATERIALIZED VIEW v AS SELECT id, name FROM o LEFT JOIN names USING (k) WHERE o.k < 3;
         CREATE MATERIALIZED VIEW counts AS SELECT id, count(*) FROM o JOIN names USING (k) GROUP BY id; WAIT",
    );
    eventually("all had expired", || db.figure("state_rows", "Upsert") == 0);
    db.append("o.json", &[event("u", "after", 1, 2), event("u", "after", 2, 3), event("d", "before", 3, 1)].concat());
    db.run("WAIT");
    assert_eq!(db.view(), ["1|b", "4|a"]);
    assert_eq!(db.sorted("FROM counts"), ["1|1", "2|1", "4|1"]);
    db.append("o.json", "{\"op\":\"t\"}\n");
    db.run("WAIT");
    assert!(db.view().is_empty());
}

#[test]
fn an_update_that_keeps_its_expired_time_replaces_its_results() {
    let mut db = Database::new();
    keyed(&mut db, "o", WATERMARK, "10s");
    db.run("CREATE TABLE names (k BIGINT, name VARCHAR); INSERT INTO names VALUES (1, 'a'), (2, 'b'), (2, 'c')");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id, name FROM o JOIN names USING (k)");
    for row in [(1, 1, 0), (9, 9, 100), (1, 2, 0), (1, 2, 0)] {
        db.insert("o", &[row]);
    }
    assert_eq!(db.view(), ["1|b", "1|c"]);
}

#[test]
fn results_are_copied_only_where_they_are_kept_anyway() {
    let mut db = Database::new();
    keyed(&mut db, "c", WATERMARK, "10s");
    db.timed_streams("o", 0, "WITH (ttl = '1m')");
    db.run(
        "CREATE MATERIALIZED VIEW v AS SELECT o.id, c.k FROM o JOIN c ON c.id = o.k;
         CREATE MATERIALIZED VIEW total AS SELECT count(c.id) FROM o JOIN c USING (k);
         CREATE SINK log WITH (path = '$DIR/log', format = 'debezium-json') AS SELECT c.id FROM o JOIN c USING (k)",
    );
    assert!(!db.explain("total").contains("Replace") && !db.explain("log").contains("Replace"));
    db.insert("c", &[(7, 70, 0)]);
    db.insert("o", &[(1, 7, 0)]);
    assert_eq!(db.figure("state_rows", "Replace"), 1);
    advance(&mut db, 100);
    assert_eq!((db.view(), db.figure("state_rows", "Replace")), (vec!["1|70".into()], 0));
}

/// A view fails if it is told to retract a row that it does not have.
#[test]
fn no_row_is_retracted_that_was_not_given() {
    let joins = [
        "a JOIN b USING (k)",
        "a LEFT JOIN b USING (k)",
        "a FULL JOIN b USING (k)",
        "a LEFT JOIN b USING (k) JOIN c USING (k)",
    ];
    for (seed, join) in (0..16).zip(joins.iter().cycle()) {
        let (mut dice, mut db) = (SmallRng::seed_from_u64(seed), Database::new());
        for name in ["a", "b", "c"] {
            let (watermark, unit) = if seed < 12 { (WATERMARK, "s") } else { ("", "0ms") };
            keyed(&mut db, name, watermark, &format!("{}{unit}", dice.random_range(2..9)));
        }
        db.run(&format!("CREATE MATERIALIZED VIEW v AS SELECT a.id, a.ts, b.id AS other, b.ts AS since FROM {join}"));
        for seconds in 0..60 {
            let row = (dice.random_range(0..6), dice.random_range(0..3), seconds / 2);
            db.insert(["a", "b", "c"][dice.random_range(0..3)], &[row]);
        }
        db.run("WAIT");
        // By the clock, a slow machine may join nothing.
        assert!(seed >= 12 || !db.view().is_empty());
        let in_two_versions = db.rows("SELECT id FROM v GROUP BY id HAVING count(DISTINCT ts) > 1");
        assert!(in_two_versions.is_empty(), "seed {seed}: {in_two_versions:?}");
    }
}

#[test]
fn without_an_event_time_it_goes_by_the_clock_even_when_nothing_comes() {
    let mut db = Database::new();
    db.run("CREATE STREAM o (id BIGINT, k BIGINT, ts TIMESTAMP) WITH (ttl = '200ms')");
    keyed(&mut db, "p", "", "200ms");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT o.id, p.id AS paid FROM o JOIN p USING (k); BEGIN");
    db.insert("o", &[(1, 1, 0)]);
    db.insert("p", &[(7, 1, 0)]);
    db.run("COMMIT");
    eventually("all had expired", || db.figure("state_rows", "MultiJoin") + db.figure("state_rows", "Upsert") == 0);
    db.insert("p", &[(7, 2, 0), (8, 1, 0)]);
    assert_eq!(db.view(), ["1|7"]);
}

#[test]
fn a_hint_that_would_do_nothing_is_refused() {
    let mut db = Database::new();
    db.timed_streams("o p", 0, "");
    db.fails("SELECT /*+ STATE_TTL('orders' = '1h') */ 1 FROM o JOIN p USING (k)", "it reads o, p");
    db.fails("SELECT /*+ STATE_TTL('o' = 'long') */ 1 FROM o JOIN p USING (k)", "cannot be 'long'");
    db.fails("SELECT /*+ STATE_TTL('o' = '1h') */ k, count(*) FROM o GROUP BY k", "no join reads");
    db.fails("SELECT /*+ BROADCAST(o) */ 1 FROM o", "BROADCAST names `o`, which no join reads");
    db.fails("SELECT /*+ SHUFFLE_HASH(o) */ 1 FROM o", "the hints are STATE_TTL");
    db.fails("SELECT 1 /*+ STATE_TTL('o' = '1h') */ FROM o", "right after SELECT");
}

#[test]
fn a_row_outlives_its_ttl_while_a_match_is_held_back() {
    let mut db = Database::new();
    db.timed_streams("a", 0, "WITH (ttl = '10s')");
    db.timed_streams("o", 0, "");
    keyed(&mut db, "r", WATERMARK, "1d");
    db.run(
        "CREATE MATERIALIZED VIEW v AS SELECT a.id, o.id AS other FROM a JOIN o USING (k)
         JOIN r FOR SYSTEM_TIME AS OF o.ts + INTERVAL '1' SECOND AS r ON r.id = o.k",
    );
    db.insert("r", &[(1, 1, 0)]);
    db.insert("a", &[(1, 1, 0)]);
    db.insert("o", &[(7, 1, 5)]);
    db.insert("a", &[(2, 2, 100)]);
    db.insert("r", &[(1, 1, 100)]);
    assert_eq!(db.view(), ["1|7"]);
}

#[test]
fn it_holds_between_two_optional_inputs() {
    let mut db = Database::new();
    db.timed_streams("a c", 0, "");
    db.timed_streams("b", 0, "WITH (ttl = '10s')");
    let chain = "SELECT a.id, b.id AS b, c.id AS c FROM a LEFT JOIN b ON b.k = a.k LEFT JOIN c ON";
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {chain} c.k = b.id"));
    db.run(&format!("CREATE MATERIALIZED VIEW w AS {chain} c.k = 5 AND (b.id IS NULL OR c.id > b.id)"));
    db.insert("a", &[(1, 1, 0), (2, 2, 0)]);
    db.insert("b", &[(5, 1, 0)]);
    db.insert("c", &[(8, 5, 10), (9, 5, 11)]);
    assert_eq!(db.view(), ["1|5|8", "2|NULL|NULL"]);
    assert_eq!(db.sorted("SELECT * FROM w"), ["1|5|8", "2|NULL|8", "2|NULL|9"]);
}

#[test]
fn results_that_stay_pile_up_in_what_reads_them() {
    let mut db = Database::new();
    db.run("CREATE TABLE a (id BIGINT, k BIGINT) WITH (ttl = '1h'); CREATE TABLE b (k BIGINT) WITH (ttl = '1h')");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id, count(*) FROM a JOIN b USING (k) GROUP BY id");
    assert!(db.notices().contains("every group is kept"));
}

#[test]
fn a_ttl_by_the_clock_does_not_run_while_plait_is_down() {
    let mut db = Database::durable(2);
    for name in ["o", "p"] {
        db.write(&format!("{name}.csv"), "id,k\n");
        db.run(&format!(
            "CREATE STREAM {name} (id BIGINT PRIMARY KEY, k BIGINT) WITH (path = '$DIR/{name}.csv', follow = true, ttl = '3s')"
        ));
    }
    db.append("o.csv", "1,1\n");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT o.id, p.id AS paid FROM o JOIN p USING (k); WAIT");
    db.stop();
    db.append("p.csv", "7,1\n");
    std::thread::sleep(std::time::Duration::from_millis(3100));
    db.start_again(1);
    db.run("WAIT");
    assert_eq!(db.view(), ["1|7"]);
    eventually("all had expired", || db.figure("state_rows", "MultiJoin") + db.figure("state_rows", "Upsert") == 0);
}

#[test]
fn commits_that_are_replayed_after_a_crash_join_by_when_they_were_made() {
    let mut db = Database::durable(2);
    db.run(
        "SET checkpoint_interval = '1h';
         CREATE STREAM o (k BIGINT) WITH (ttl = '3s'); CREATE STREAM p (k BIGINT) WITH (ttl = '3s');
         CREATE MATERIALIZED VIEW v AS SELECT o.k, p.k AS paid FROM o LEFT JOIN p USING (k);
         INSERT INTO o VALUES (1)",
    );
    let outlast_the_ttl = || std::thread::sleep(std::time::Duration::from_millis(3100));
    outlast_the_ttl();
    db.run("INSERT INTO p VALUES (1); INSERT INTO o VALUES (2)");
    db.crash();
    outlast_the_ttl();
    db.start_again(1);
    db.run("INSERT INTO p VALUES (2)");
    let expected = ["1|NULL", "2|2"];
    assert_eq!(db.view(), expected);
    db.crash();
    db.start_again(2);
    assert_eq!(db.view(), expected);
}
