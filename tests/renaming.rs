//! Schemas and renames, across restarts and among sessions. `tests/sql/schemas.slt` has what one session can show.

use std::thread;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::Database;

#[test]
fn a_restart_keeps_what_each_name_meant() {
    let mut db = Database::durable(2);
    db.run(
        "CREATE SCHEMA s; CREATE TABLE t (n INT); SET search_path = s;
         CREATE FUNCTION one() RETURNS INT RETURN 1;
         CREATE TABLE t (id INT PRIMARY KEY, n INT DEFAULT one());
         CREATE INDEX by_n ON t (n);
         CREATE VIEW v AS SELECT n FROM t;
         CREATE MATERIALIZED VIEW m AS SELECT sum(n) AS n FROM v;
         CREATE SINK k WITH (path = '$DIR/out', format = 'csv') AS SELECT id FROM t;
         INSERT INTO t VALUES (1, 10);
         ALTER TABLE t RENAME TO u; ALTER MATERIALIZED VIEW m RENAME TO total; ALTER SINK k RENAME TO ids;
         ALTER SCHEMA s RENAME TO r; INSERT INTO r.u VALUES (2, 20)",
    );
    for (id, stop) in [(3, Database::crash as fn(&mut Database)), (4, Database::stop)] {
        stop(&mut db);
        db.start_again(2);
        db.run(&format!("INSERT INTO r.u (id) VALUES ({id}); WAIT"));
        assert_eq!(db.rows("SELECT (SELECT sum(n) FROM r.v), n FROM r.total"), [format!("{0}|{0}", 28 + id)]);
    }
    assert_eq!(db.sorted("SELECT name, status FROM plait.queries"), ["r.ids|running", "r.total|running"]);
    assert_eq!(db.rows("SELECT relation, origin FROM plait.indexes WHERE name = 'r.by_n'"), ["r.u|CREATE INDEX"]);
    assert_eq!(db.output("out").len(), 4);
    db.fails("DROP TABLE r.u", "is read by r.v, r.total, r.ids");
}

/// Each table has a view and a materialized view that count its rows. All nine trade names at random.
#[test]
fn views_follow_their_tables_through_swaps_rollbacks_and_crashes() {
    let mut dice = SmallRng::seed_from_u64(1);
    let mut db = Database::durable(2);
    let mut names: Vec<String> = (0..9).map(|n| format!("r{n}")).collect();
    for own in names.chunks(3) {
        let [table, view, kept] = own else { unreachable!() };
        db.run(&format!("CREATE TABLE {table} (n INT); CREATE VIEW {view} AS SELECT count(*) FROM {table}"));
        db.run(&format!("CREATE MATERIALIZED VIEW {kept} AS SELECT * FROM {view}"));
    }
    let mut counts = [0; 3];
    for _ in 0..30 {
        let before = (names.clone(), counts);
        db.run("BEGIN");
        for _ in 0..3 {
            let (one, other) = (dice.random_range(0..9), dice.random_range(0..8));
            let other = other + usize::from(other >= one);
            let (a, b) = (&names[one], &names[other]);
            db.run(&format!("ALTER TABLE {a} RENAME TO x; ALTER TABLE {b} RENAME TO {a}; ALTER TABLE x RENAME TO {b}"));
            names.swap(one, other);
            let table = dice.random_range(0..3);
            db.run(&format!("INSERT INTO {} VALUES (1)", names[3 * table]));
            counts[table] += 1;
            if dice.random_bool(0.3) {
                let [view, kept] = [1, 2].map(|part| &names[3 * table + part]);
                db.run(&format!("CREATE MATERIALIZED VIEW new AS SELECT * FROM {view}; DROP VIEW {kept}"));
                db.run(&format!("ALTER MATERIALIZED VIEW new RENAME TO {kept}"));
            }
        }
        let end = *["COMMIT", "COMMIT", "ROLLBACK"].choose(&mut dice).unwrap();
        db.run(end);
        if end == "ROLLBACK" {
            (names, counts) = before;
        }
        db.maybe_restart(&mut dice, 0.4);
        for (own, count) in names.chunks(3).zip(counts) {
            let all = format!("SELECT * FROM (SELECT count(*) FROM {}) t, {}, {}", own[0], own[1], own[2]);
            assert_eq!(db.rows(&all), [format!("{count}|{count}|{count}")]);
        }
    }
}

#[test]
fn a_renamed_stream_keeps_its_rows_for_later_views() {
    let mut db = Database::durable(2);
    db.write("s.csv", "k,n\n1,10\n1,11\n");
    db.run(
        "CREATE SCHEMA a; SET search_path = a;
         CREATE STREAM s (k INT PRIMARY KEY, n INT) WITH (path = '$DIR/s.csv', follow = true);
         CREATE MATERIALIZED VIEW first AS SELECT sum(n) FROM s; WAIT;
         ALTER STREAM s RENAME TO z; CREATE MATERIALIZED VIEW second AS SELECT max(n) FROM z",
    );
    db.restart(2);
    db.append("s.csv", "2,5\n");
    db.run("WAIT");
    assert_eq!(db.rows("SELECT * FROM a.first, a.second"), ["16|11"]);
    assert!(db.explain("a.second").contains("a.z (its kept rows)"));
    db.run("DROP SCHEMA a CASCADE");
    db.restart(2);
    assert_eq!(db.notices(), "");
}

#[test]
fn other_sessions_see_a_rename_when_it_commits() {
    let mut db = Database::new();
    db.run("CREATE TABLE t AS SELECT 1 AS n; BEGIN; ALTER TABLE t RENAME TO u");
    let mut other = db.engine.session();
    other.execute("SELECT * FROM t").unwrap();
    other.execute("SELECT * FROM u").unwrap_err();
    let creating = thread::spawn(move || other.execute("CREATE TABLE u (a INT)"));
    db.run("COMMIT");
    assert!(creating.join().unwrap().unwrap_err().message().contains("there is already a table `u`"));
}

#[test]
fn no_write_is_lost_while_a_table_is_renamed() {
    let mut db = Database::new();
    db.run("CREATE TABLE a AS SELECT 0 AS n");
    let writers = ["a", "b"].map(|name| {
        let mut session = db.engine.session();
        let update = format!("UPDATE {name} SET n = n + 1");
        thread::spawn(move || (0..300).filter(|_| session.execute(&update).is_ok()).count())
    });
    while !writers.iter().all(|writer| writer.is_finished()) {
        db.run("ALTER TABLE a RENAME TO b; ALTER TABLE b RENAME TO a");
    }
    let updates: usize = writers.into_iter().map(|writer| writer.join().unwrap()).sum();
    assert_eq!(db.rows("SELECT n FROM a"), [updates.to_string()]);
}

#[test]
fn an_error_names_a_view_by_its_new_name() {
    let mut db = Database::new();
    db.run("CREATE TABLE t AS SELECT 0 AS n; CREATE MATERIALIZED VIEW old AS SELECT 1 / n FROM t");
    db.run("ALTER MATERIALIZED VIEW old RENAME TO new; INSERT INTO t VALUES (0)");
    db.fails("SELECT * FROM new", "ALTER MATERIALIZED VIEW new SET");
}

#[test]
fn the_nodes_of_a_cluster_read_what_has_been_renamed() {
    let mut db = Database::on_cluster(&["", ""]);
    db.write("s.csv", "k,n\n1,10\n2,20\n");
    db.run(
        "CREATE SCHEMA a; CREATE TABLE a.t AS SELECT 1 AS k;
         CREATE STREAM a.s (k INT, n INT) WITH (path = '$DIR/s.csv', follow = true, node = 'n1');
         CREATE MATERIALIZED VIEW first AS SELECT sum(n) FROM a.s JOIN a.t USING (k);
         ALTER STREAM a.s RENAME TO z; ALTER SCHEMA a RENAME TO b; ALTER MATERIALIZED VIEW first RENAME TO joined;
         CREATE MATERIALIZED VIEW second AS SELECT sum(n) FROM b.z; WAIT",
    );
    assert_eq!(db.rows("SELECT * FROM joined, second"), ["10|30"]);
    db.nodes().stop();
    db.nodes().start(&["", ""]);
    db.append("s.csv", "1,5\n");
    db.run("WAIT");
    assert_eq!(db.rows("SELECT * FROM joined, second"), ["15|35"]);
}
