//! The mesh join gives what the MultiJoin gives.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::Database;

fn is_meshed(db: &mut Database, query: &str) -> bool {
    db.explain(query).contains("MeshJoin")
}

fn rows(dice: &mut SmallRng, count: usize) -> Vec<[String; 4]> {
    let mut row = |id: usize| {
        let [k, s, x] = [9, 4, 5].map(|most| dice.random_range(0..most));
        let or_null = |value: String, number| if number == 0 { "NULL".into() } else { value };
        [id.to_string(), or_null(k.to_string(), k), or_null(format!("'a longer name, {s}'"), s), format!("{x}.5")]
    };
    (0..count).map(&mut row).collect()
}

#[test]
fn it_equals_the_stored_join_on_any_key_as_the_stream_changes() {
    let keys = [
        "s.k = t.k",
        "t.s = s.s",
        "s.k = t.k AND s.s = t.s",
        "s.k IS NOT DISTINCT FROM t.k",
        "s.k + 1 = t.id % 9",
        "s.x = t.x",
    ];
    let more = ["", " AND t.id % 3 = 0", " AND s.id < t.id", " AND s.x > 1", " AND 10 / (t.k - t.k + 1) > s.k"];
    for seed in 0..24 {
        let dice = &mut SmallRng::seed_from_u64(seed);
        let mut db = Database::with_workers(dice.random_range(1..=4));
        let columns = "(id BIGINT, k INT, s VARCHAR, x DOUBLE)";
        db.run(&format!(
            "SET batch_rows = {}; SET mesh_partitions = {}",
            [3, 8192].choose(dice).unwrap(),
            dice.random_range(1..5)
        ));
        let values = |rows: Vec<[String; 4]>| {
            rows.iter().map(|row| format!("({})", row.join(", "))).collect::<Vec<_>>().join(", ")
        };
        std::fs::create_dir(db.path("t")).unwrap();
        for file in 0..dice.random_range(1..4) {
            let (rows, format) = (values(rows(dice, 20)), ["csv", "parquet"][seed as usize % 2]);
            db.run(&format!("CREATE TABLE f {columns}; INSERT INTO f VALUES {rows}; COPY f TO '$DIR/t/{file}.{format}'; DROP TABLE f"));
        }
        let (kind, key, more) =
            (["", "LEFT"].choose(dice).unwrap(), keys[seed as usize / 2 % keys.len()], more.choose(dice).unwrap());
        let query = format!("s.id, s.k, t.id AS other, t.s FROM s {kind} JOIN t ON {key}{more}");
        db.run(&format!(
            "CREATE TABLE s {columns}; CREATE TABLE t {columns} WITH (path = '$DIR/t');
             CREATE MATERIALIZED VIEW v AS SELECT /*+ MESH_JOIN(t) */ {query}; CREATE MATERIALIZED VIEW stored AS SELECT {query}; WAIT"
        ));
        assert!(is_meshed(&mut db, "v") && !is_meshed(&mut db, "stored"));
        for step in 0..3 {
            db.run(&format!(
                "INSERT INTO s VALUES {0}, {0}; DELETE FROM s WHERE id % 4 = {step}",
                values(rows(dice, 12))
            ));
            assert_eq!(db.view(), db.sorted("SELECT * FROM stored"), "seed {seed}: {query}");
        }
        assert_eq!(db.view(), db.sorted(&format!("SELECT /*+ MESH_JOIN(t) */ {query}")), "seed {seed}: {query}");
        assert!(!db.view().is_empty());
    }
}

/// `big.csv` would take 15 MB to store, and each row of `s.csv` but its last thousand matches one of its rows.
fn with_big_table() -> Database {
    let db = Database::with_memory_limit(16);
    db.write("big.csv", format!("k,text\n{}", (0..100_000).map(|k| format!("{k},{k:>100}x\n")).collect::<String>()));
    db.write(
        "s.csv",
        format!(
            "k\n{}",
            (0..251_000).map(|n| format!("{}\n", if n < 250_000 { n * 7 % 100_000 } else { -n })).collect::<String>()
        ),
    );
    db
}

#[test]
fn a_table_that_does_not_fit_is_scanned_by_cohorts_that_join_at_any_point() {
    let mut db = with_big_table();
    db.run("CREATE TABLE big WITH (path = '$DIR/big.csv'); CREATE STREAM s WITH (path = '$DIR/s.csv')");
    let query =
        "SELECT count(*), count(*) FILTER (WHERE text = lpad(k::VARCHAR, 100) || 'x') FROM s LEFT JOIN big USING (k)";
    assert!(db.explain(query).contains("MeshJoin  left on k; scans big"));
    for partitions in [1, 16] {
        db.run(&format!(
            "DROP VIEW IF EXISTS v; SET mesh_partitions = {partitions}; CREATE MATERIALIZED VIEW v AS {query}; WAIT"
        ));
        assert_eq!(db.view(), ["251000|250000"]);
        assert_eq!(db.figure("state_rows", "MeshJoin"), 0);
        assert!(db.explain("ANALYZE v").contains("whole cycles"));
    }
}

#[test]
fn size_chooses_it_only_for_a_table_and_only_by_the_columns_that_are_read() {
    let mut db = with_big_table();
    db.run("CREATE STREAM s (k BIGINT); CREATE STREAM declared WITH (path = '$DIR/big.csv'); CREATE TABLE big WITH (path = '$DIR/big.csv')");
    for (query, expected) in [
        ("SELECT text FROM big JOIN s USING (k)", true),
        ("SELECT text FROM s, '$DIR/big.csv' b WHERE s.k = b.k", true),
        ("SELECT s.k FROM s JOIN big USING (k)", false),
        ("SELECT text FROM s JOIN declared USING (k)", false),
        ("SELECT text FROM big LEFT JOIN s USING (k)", false),
    ] {
        assert_eq!(is_meshed(&mut db, query), expected, "{query}");
    }
    db.run("SET mesh_join = off");
    assert!(!is_meshed(&mut db, "SELECT text FROM big JOIN s USING (k)"));
}

#[test]
fn a_hint_that_cannot_be_followed_is_refused() {
    let mut db = Database::with_stream("t.csv", "", "", "k\n1\n");
    db.run("CREATE TABLE kept (k BIGINT); CREATE TABLE keyed (PRIMARY KEY (k)) WITH (path = '$DIR/t.csv')");
    for (table, from, reason) in [
        ("kept", "s JOIN kept USING (k)", "it is not in files"),
        ("keyed", "s JOIN keyed USING (k)", "its rows replace"),
        ("s", "s LEFT JOIN kept USING (k)", "no join has it"),
        ("s", "kept JOIN s ON s.k < kept.k", "no join has it"),
        ("other", "s", "does not read"),
    ] {
        db.fails(&format!("SELECT /*+ MESH_JOIN({table}) */ 1 FROM {from}"), reason);
    }
}

#[test]
fn a_bad_record_is_told_of_once_and_a_table_that_changes_is_an_error() {
    let mut db = Database::durable(2);
    db.write("t.csv", "k\n1\nbad\n");
    db.run(
        "CREATE TABLE t (k INT) WITH (path = '$DIR/t.csv', on_error = 'skip'); CREATE STREAM s (k INT);
         CREATE MATERIALIZED VIEW v AS SELECT /*+ MESH_JOIN(t) */ k FROM s JOIN t USING (k); INSERT INTO s VALUES (1); INSERT INTO s VALUES (1)",
    );
    assert_eq!((db.view().len(), db.number("SELECT skipped FROM plait.queries")), (2, 1));
    db.restart(2);
    db.write("t.csv", "k\n2\nbad\n");
    db.fails("INSERT INTO s VALUES (2); WAIT", "t.csv was replaced or changed");
    db.restart(2);
    db.fails("WAIT", "t.csv was replaced or changed");
    db.write("t.csv", "k\n1\nbad\n");
    db.restart(2);
    db.run("WAIT");
    assert_eq!(db.view(), ["1", "1"]);
}
