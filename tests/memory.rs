//! Batches stay bounded, and state follows the live rows.

use crate::support::{Database, lines_of};

fn numbers(db: &mut Database, count: usize) {
    db.write("numbers.csv", (0..count).map(|n| format!("{n}\n")).collect::<String>());
    db.run("CREATE TABLE numbers (n BIGINT) WITH (path = '$DIR/numbers.csv')");
}

fn state_bytes(db: &mut Database) -> i64 {
    db.number("SELECT sum(state_bytes) FROM plait.queries")
}

/// The rows in all batches, and the most rows and bytes in any one.
fn measure(rows: plait::Rows) -> (usize, usize, usize) {
    rows.map(Result::unwrap).fold((0, 0, 0), |(total, rows, bytes), batch| {
        (total + batch.num_rows(), rows.max(batch.num_rows()), bytes.max(batch.get_array_memory_size()))
    })
}

#[test]
fn one_row_that_joins_nine_million_comes_in_bounded_batches() {
    let mut db = Database::new();
    numbers(&mut db, 3000);
    db.run("CREATE STREAM one (k BIGINT); CREATE VIEW many AS SELECT n / 3000 AS k, n FROM numbers");
    let rows = db.start("SELECT a.n, b.n FROM one JOIN many a USING (k) JOIN many b USING (k) LIMIT 9000000");
    db.run("INSERT INTO one VALUES (0)");
    let (total, most_rows, _) = measure(rows);
    assert_eq!(total, 9_000_000);
    assert!(most_rows <= 8192, "{most_rows}");
}

#[test]
fn a_megabyte_string_that_matches_3000_rows_comes_in_bounded_batches() {
    let mut db = Database::new();
    numbers(&mut db, 3000);
    db.run("CREATE TABLE big AS SELECT 0 AS k, repeat('x', 1048576) AS text");
    let (total, _, most_bytes) = measure(db.start("SELECT text, n FROM big JOIN numbers ON k = n / 3000"));
    assert_eq!(total, 3000);
    assert!(most_bytes <= 8 << 20, "{most_bytes}");
}

#[test]
fn twenty_full_joined_tables_emit_net_changes_only() {
    let mut db = Database::new();
    (0..20).for_each(|n| db.run(&format!("CREATE TABLE t{n} (k BIGINT PRIMARY KEY, v{n} BIGINT)")));
    let joins: String = (1..20).map(|n| format!(" FULL JOIN t{n} USING (k)")).collect();
    db.run(&format!("CREATE MATERIALIZED VIEW v AS SELECT * FROM t0{joins}"));
    assert_eq!(db.joins("v").len(), 1);
    let emitted = |db: &mut Database| db.number("SELECT rows_out FROM plait.operators ORDER BY node DESC LIMIT 1");
    let inserts: String = (0..20).map(|n| format!("INSERT INTO t{n} VALUES (1, {n});")).collect();
    db.run(&format!("BEGIN; {inserts} COMMIT"));
    assert_eq!(emitted(&mut db), 1);
    db.run("UPDATE t7 SET v7 = 70; DELETE FROM t0");
    assert_eq!(emitted(&mut db), 5);
    assert_eq!(db.rows("SELECT k, v0, v7, v19 FROM v"), ["1|NULL|70|19"]);
    let joined = db.number("SELECT rows_out FROM plait.operators WHERE operator = 'MultiJoin'");
    assert!(joined <= 5, "the join itself gave {joined} changes");
}

#[test]
fn a_delete_under_a_hot_key_touches_only_its_own_row() {
    let mut db = Database::new();
    numbers(&mut db, 100_000);
    db.run(
        "CREATE TABLE parent (k BIGINT PRIMARY KEY); CREATE TABLE child (id BIGINT PRIMARY KEY, k BIGINT);
         INSERT INTO parent VALUES (1); INSERT INTO child SELECT n, 1 FROM numbers",
    );
    let mut rows = db.start("SELECT parent.k, id FROM parent LEFT JOIN child USING (k) EMIT CHANGES");
    let mut seen = 0;
    while seen < 100_000 {
        seen += rows.next().unwrap().unwrap().num_rows();
    }
    db.run("CREATE SINK out WITH (connector = 'blackhole') AS SELECT id FROM parent LEFT JOIN child USING (k); WAIT");
    let work = |db: &mut Database| {
        db.number("SELECT sum(lookups) FROM plait.probes") + db.number("SELECT sum(rows_out) FROM plait.operators")
    };
    let before = work(&mut db);
    for id in (0..100_000).step_by(1000) {
        db.run(&format!("DELETE FROM child WHERE id = {id}"));
        assert_eq!(lines_of(&rows.next().unwrap().unwrap()), [format!("-1|1|{id}")]);
    }
    let spent = work(&mut db) - before;
    assert!(spent <= 100 * 12, "{spent} lookups and rows for 100 deletes");
}

/// Inserts and then deletes this many keys, and gives the state's size after each.
fn insert_then_delete(keys: usize) -> (i64, i64) {
    let mut db = Database::new();
    numbers(&mut db, keys);
    db.run(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, k BIGINT); CREATE TABLE other (k BIGINT);
         CREATE SINK out WITH (connector = 'blackhole') AS
           SELECT id, count(*), max(other.k) FROM t LEFT JOIN other USING (k) GROUP BY id;
         INSERT INTO t SELECT n, n FROM numbers",
    );
    let full = state_bytes(&mut db);
    db.run("DELETE FROM t");
    assert_eq!(db.number("SELECT sum(state_rows) FROM plait.operators"), 0);
    (full, state_bytes(&mut db))
}

#[test]
fn deleted_keys_give_their_memory_back() {
    let (full, emptied) = insert_then_delete(200_000);
    assert!(emptied < full / 20, "{full} bytes became {emptied}");
}

#[test]
#[ignore = "slow without --release"]
fn ten_million_deleted_keys_give_their_memory_back() {
    let (full, emptied) = insert_then_delete(10_000_000);
    assert!(emptied < full / 1000, "{full} bytes became {emptied}");
}

#[test]
fn one_row_kept_of_each_wide_batch_does_not_keep_the_batch() {
    let mut db = Database::new();
    numbers(&mut db, 200_000);
    db.run(
        "SET batch_rows = 20; CREATE STREAM other (n BIGINT);
         CREATE VIEW wide AS SELECT n, repeat('x', 100) || n AS text FROM numbers;
         CREATE SINK out WITH (connector = 'blackhole') AS
           SELECT * FROM wide JOIN other USING (n) WHERE length(text) > 0 AND n % 20 = 0;
         WAIT",
    );
    assert_eq!(db.number("SELECT sum(state_rows) FROM plait.operators"), 10_000);
    let bytes = state_bytes(&mut db);
    assert!((1_000_000..3_000_000).contains(&bytes), "{bytes}");
}
