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

/// Adds keys until the table is refused more, and gives how many it has.
fn fill_to_the_limit(db: &mut Database) -> i64 {
    let mut rows = 0;
    loop {
        match db.session.execute(&format!("INSERT INTO t SELECT n + {rows}, n FROM numbers")) {
            Ok(()) => rows += 20_000,
            Err(error) if error.to_string().contains("out of memory") => return rows,
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn a_table_at_the_limit_can_be_read_emptied_and_dropped() {
    for key in ["PRIMARY KEY", ""] {
        let mut db = Database::with_memory_limit(16);
        numbers(&mut db, 20_000);
        let create = format!("CREATE TABLE t (id BIGINT {key}, n BIGINT)");
        db.run(&create);
        let rows = fill_to_the_limit(&mut db);
        assert_eq!(measure(db.start("SELECT * FROM t")).0 as i64, rows);
        db.run("DELETE FROM t WHERE n % 4 = 0");
        assert_eq!(db.number("SELECT count(*) FROM t"), rows / 4 * 3);
        db.run("DELETE FROM t");
        assert!(fill_to_the_limit(&mut db) >= rows / 2);
        db.run(&format!("DROP TABLE t; {create}"));
        assert!(fill_to_the_limit(&mut db) >= rows / 2);
    }
}

#[test]
fn a_view_has_room_to_retract_what_is_deleted_at_the_limit() {
    let mut db = Database::with_memory_limit(16);
    numbers(&mut db, 20_000);
    db.run(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT); CREATE TABLE viewed (id BIGINT PRIMARY KEY, n BIGINT);
         CREATE MATERIALIZED VIEW v AS SELECT * FROM viewed",
    );
    for part in 0..4 {
        db.run(&format!("INSERT INTO viewed SELECT n * 4 + {part}, n FROM numbers"));
    }
    fill_to_the_limit(&mut db);
    db.run("DELETE FROM viewed WHERE id > 0");
    assert_eq!(db.rows("SELECT * FROM v"), ["0|0"]);
}

#[test]
fn create_table_as_counts_its_rows_as_they_come() {
    let mut db = Database::with_memory_limit(16);
    numbers(&mut db, 4000);
    db.run(&format!("CREATE TABLE wide AS SELECT text, n / 2 AS half FROM ({TEXTS}), numbers WHERE n < 10"));
    assert_eq!(db.rows("SELECT count(*), sum(half) FROM wide"), ["40000|80000"]);
    db.fails("CREATE TABLE endless AS SELECT a.n * 4000 + b.n AS n FROM numbers a, numbers b", "out of memory");
    db.run("CREATE TABLE endless AS SELECT n FROM numbers");
}

/// 4 MB.
const TEXTS: &str = "SELECT lpad(n::VARCHAR, 1000, '.') AS text FROM numbers";

#[test]
fn an_open_transaction_counts_against_the_limit() {
    let mut db = Database::with_memory_limit(32);
    numbers(&mut db, 4000);
    db.run("CREATE STREAM s (text VARCHAR); CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s; BEGIN");
    let inserted = (0..20).take_while(|_| db.session.execute(&format!("INSERT INTO s {TEXTS}")).is_ok()).count();
    assert!((3..8).contains(&inserted), "{inserted}");
    db.run("COMMIT");
    assert_eq!(db.number("SELECT * FROM v"), 4000 * inserted as i64);
}

/// Gives a view about 20 MB of groups.
fn grow_a_view(db: &mut Database) {
    db.run("CREATE STREAM more (text VARCHAR); CREATE MATERIALIZED VIEW v AS SELECT count(DISTINCT text) FROM more");
    for part in 0..4 {
        db.run(&format!("INSERT INTO more SELECT text || {part} FROM ({TEXTS})"));
    }
    assert_eq!(db.number("SELECT * FROM v"), 16_000);
}

#[test]
fn an_idle_cursor_gives_way_to_a_view() {
    let mut db = Database::with_memory_limit(64);
    numbers(&mut db, 4000);
    let sql = format!("SELECT text, n FROM ({TEXTS}), numbers WHERE n < 10 ORDER BY n");
    let mut idle = db.start(&sql);
    idle.next().unwrap().unwrap();
    grow_a_view(&mut db);
    let error = idle.next().unwrap().unwrap_err().to_string();
    assert!(error.contains("out of memory: this query held"), "{error}");
}

#[test]
fn an_idle_transaction_gives_way_to_a_view_and_commits_nothing() {
    let mut db = Database::with_memory_limit(64);
    numbers(&mut db, 4000);
    db.run("CREATE TABLE t (text VARCHAR)");
    let mut idle = db.engine.session();
    idle.execute(&format!("BEGIN; {}", format!("INSERT INTO t {TEXTS};").repeat(10))).unwrap();
    grow_a_view(&mut db);
    for sql in ["SELECT * FROM t", "INSERT INTO t VALUES ('a')", "COMMIT"] {
        let error = idle.execute(sql).unwrap_err().to_string();
        assert!(error.contains("out of memory: this transaction held"), "{error}");
    }
    assert_eq!(db.number("SELECT count(*) FROM t"), 0);
}

#[test]
fn a_query_that_outgrows_the_limit_fails_and_a_smaller_cursor_goes_on() {
    let mut db = Database::with_memory_limit(64);
    numbers(&mut db, 4000);
    let idle = db.start(&format!("SELECT text, n FROM ({TEXTS}), numbers WHERE n < 2 ORDER BY n"));
    db.fails(&format!("SELECT text, n FROM ({TEXTS}), numbers ORDER BY n"), "of its state cannot go to disk");
    assert_eq!(measure(idle).0, 8000);
}

#[test]
fn what_an_operator_needs_beside_its_rows_is_counted() {
    let mut db = Database::with_memory_limit(32);
    numbers(&mut db, 1000);
    // A million rows of one number take 16 MB, and fit.
    let million = "(SELECT a.n * 1000 + b.n AS n FROM numbers a, numbers b)";
    db.run("SET multi_join = off");
    for greedy in [
        format!("SELECT n FROM {million} ORDER BY n"),
        format!("SELECT DISTINCT ON (n) n FROM (SELECT n FROM {million} WHERE n < 200000) ORDER BY n"),
        format!("SELECT count(*) FROM {million} JOIN numbers USING (n)"),
    ] {
        db.fails(&greedy, "out of memory");
    }
}
