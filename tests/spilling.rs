//! State past the memory limit.

use plait::Engine;

use crate::support::Database;

const ROWS: i64 = 150_000;
/// Each row's text is 200 bytes or more, and says whose it is.
const WIDE: &str =
    "SELECT n, repeat(lpad(n::VARCHAR, 10, '.'), 20 + n % 3) AS text, [n] AS list, n % 2 = 0 AS even FROM '$DIR/n.csv'";
const IS_OWN: &str = "text = repeat(lpad(n::VARCHAR, 10, '.'), 20 + n % 3) AND list[1] = n AND even = (n % 2 = 0)";

fn with_numbers(db: Database) -> Database {
    db.write("n.csv", format!("n\n{}", (0..ROWS).map(|n| format!("{}\n", n * 7919 % ROWS)).collect::<String>()));
    db
}

fn fill(db: &mut Database, target: &str) {
    for part in 0..20 {
        db.run(&format!("INSERT INTO {target} SELECT * FROM wide WHERE n % 20 = {part}"));
    }
}

fn spilled(db: &mut Database) -> i64 {
    db.figure("spilled_bytes", "MultiJoin")
}

const COLUMNS: &str = "(n BIGINT, text VARCHAR, list BIGINT[], even BOOLEAN)";

#[test]
fn a_join_reads_its_spilled_rows_back_also_after_a_restart() {
    let (mut db, small) = (with_numbers(Database::durable(2)), Engine::builder().workers(2).memory_limit(32_000_000));
    db.stop();
    db.open(small.clone()).unwrap();
    db.run(&format!(
        "CREATE VIEW wide AS {WIDE}; CREATE STREAM w {COLUMNS}; CREATE STREAM probes (m BIGINT);
         CREATE MATERIALIZED VIEW v AS SELECT count(*), count(*) FILTER (WHERE {IS_OWN}) FROM w JOIN probes ON m = n"
    ));
    fill(&mut db, "w");
    for round in 1..=2 {
        db.run(&format!("INSERT INTO probes SELECT n FROM '$DIR/n.csv' WHERE n % 30 = {round}"));
        assert_eq!(db.view(), [format!("{0}|{0}", round * ROWS / 30)]);
        assert!(spilled(&mut db) > 20_000_000 && db.number("SELECT memory_bytes FROM plait.queries") <= 20_000_000);
        assert!(db.explain("ANALYZE v").contains("MB of it on disk"));
        db.stop();
        db.open(small.clone()).unwrap();
    }
}

#[test]
fn a_table_that_has_spilled_can_be_read_changed_and_compacted() {
    for key in ["BIGINT PRIMARY KEY", "BIGINT"] {
        let mut db = with_numbers(Database::with_memory_limit(40));
        db.run(&format!("CREATE VIEW wide AS {WIDE}; CREATE TABLE t {}", COLUMNS.replacen("BIGINT", key, 1)));
        fill(&mut db, "t");
        let check = format!("SELECT count(*) FROM t WHERE {IS_OWN}");
        assert_eq!(db.number(&check), ROWS);
        (0..8).for_each(|part| db.run(&format!("DELETE FROM t WHERE n % 12 = {part}")));
        assert_eq!((db.number(&check), db.number("SELECT count(*) FROM t")), (ROWS / 3, ROWS / 3));
    }
}

#[test]
fn what_cannot_spill_stops_its_own_query_and_no_other() {
    let mut db = with_numbers(Database::with_memory_limit(16));
    db.run(&format!(
        "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t; CREATE VIEW wide AS {WIDE}"
    ));
    for greedy in [
        "SELECT text, count(*) FROM wide GROUP BY text",
        "SELECT count(DISTINCT text) FROM wide",
        "SELECT text FROM wide ORDER BY text",
        "SELECT 1 FROM wide a JOIN wide b USING (text)",
        "CREATE TABLE copy AS SELECT * FROM wide",
    ] {
        db.fails(greedy, "out of memory");
        db.run("INSERT INTO t VALUES (1)");
    }
    assert_eq!(db.view(), ["5"]);
}

#[test]
fn dppick_counts_the_disk_in_a_key_that_is_read_from_it() {
    let mut db = with_numbers(Database::with_memory_limit(24));
    db.run(&format!(
        "SET reorder_cycle_rows = 1; CREATE VIEW wide AS {WIDE}; CREATE STREAM w {COLUMNS};
         CREATE STREAM probes (m BIGINT); CREATE STREAM last (even BOOLEAN);
         CREATE MATERIALIZED VIEW v AS SELECT count(text) FROM probes JOIN w ON m = n JOIN last USING (even);
         INSERT INTO last VALUES (true)"
    ));
    fill(&mut db, "w");
    db.run("INSERT INTO probes VALUES (2)");
    let priced = db.sorted("SELECT probed, disk_ns > 0 FROM plait.probes WHERE arriving = 'probes'");
    assert_eq!(priced, ["last|true", "w|false"]);
}

#[test]
fn a_limit_is_a_size() {
    for (limit, status) in
        [("2GB", 0), ("1.5 GiB", 0), ("64m", 0), ("20000000", 0), ("1MB", 2), ("lots", 2), ("2XB", 2)]
    {
        assert_eq!(crate::support::run(&["--memory-limit", limit, "-c", "SELECT 1"], "").status, status, "{limit}");
    }
}

#[test]
fn a_view_that_does_not_fit_after_a_restart_frees_its_memory_and_keeps_its_checkpoint() {
    let mut db = with_numbers(Database::durable(2));
    db.run(&format!("CREATE STREAM more (text VARCHAR); CREATE MATERIALIZED VIEW v AS SELECT text FROM ({WIDE}) UNION SELECT * FROM more; WAIT"));
    db.stop();
    db.open(Engine::builder().memory_limit(16_000_000)).unwrap();
    db.fails("SELECT * FROM v", "out of memory");
    crate::support::eventually("it was freed", || db.number("SELECT memory_bytes FROM plait.queries") == 0);
    db.restart(2);
    assert_eq!(db.number("SELECT count(*) FROM v"), ROWS);
}
