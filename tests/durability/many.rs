//! What checkpoints cost when there are many views, and what is kept for one that has failed.

use std::collections::BTreeMap;

use crate::support::{Database, eventually, names_in};

const VIEWS: usize = 40;

fn sizes(db: &Database, extension: &str) -> BTreeMap<String, u64> {
    let names = names_in(&db.path("data")).into_iter().filter(|name| name.ends_with(extension));
    names.filter_map(|name| Some((name.clone(), db.path("data").join(name).metadata().ok()?.len()))).collect()
}

fn with_many_views() -> Database {
    let mut db = Database::durable(2);
    db.run("SET checkpoint_interval = '1h'; CREATE TABLE t (k INT, n BIGINT); CREATE TABLE other (n BIGINT)");
    for view in 0..VIEWS {
        db.run(&format!("CREATE MATERIALIZED VIEW v{view} AS SELECT k, sum(n + {view}) AS n FROM t GROUP BY k"));
    }
    db.run("CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM other");
    db.restart(2);
    db
}

#[test]
fn a_checkpoint_of_one_view_writes_nothing_of_the_others() {
    let mut db = with_many_views();
    let mut written = Vec::new();
    // One of these may find that the manifest is due to be written whole.
    for _ in 0..2 {
        let before = sizes(&db, "");
        let manifest = db.read("data/manifest");
        db.run("INSERT INTO other VALUES (1)");
        db.restart(2);
        let grown =
            sizes(&db, "").into_iter().map(|(name, size)| size.saturating_sub(*before.get(&name).unwrap_or(&0)));
        written.extend((db.read("data/manifest") == manifest).then(|| grown.sum::<u64>()));
    }
    assert!(written.iter().any(|&bytes| bytes < 10_000), "{written:?}");
    assert_eq!(db.view(), ["2"]);
}

#[test]
fn small_state_shares_a_file_until_it_grows() {
    let mut db = with_many_views();
    db.write("k.csv", format!("k\n{}", (0..1000).map(|k| format!("{k}\n")).collect::<String>()));
    let mut new_files = Vec::new();
    for (change, total) in [
        ("INSERT INTO t VALUES (1, 1)", "1|8"),
        ("INSERT INTO t VALUES (2, 1)", "2|16"),
        ("INSERT INTO t SELECT k, 0 FROM '$DIR/k.csv'", "1000|7016"),
        ("DELETE FROM t WHERE k > 1", "2|22"),
    ] {
        let before = sizes(&db, ".state");
        db.run(change);
        db.restart(3);
        new_files.push(sizes(&db, ".state").keys().filter(|name| !before.contains_key(*name)).count());
        assert_eq!(db.rows("SELECT count(*), sum(n) FROM v7"), [total]);
    }
    assert!(new_files[0] <= 2 && new_files[1] <= 2 && new_files[2] > VIEWS, "{new_files:?}");
    db.run("DROP TABLE t CASCADE");
    db.crash();
    db.start_again(1);
    assert_eq!(db.rows("SELECT name FROM plait.queries"), ["v"]);
    assert!(sizes(&db, ".state").len() < 10, "{:?}", sizes(&db, ".state"));
}

#[test]
fn a_failed_view_keeps_only_its_own_commits_and_only_so_many() {
    let mut db = Database::durable(2);
    db.write("n.csv", "n\n1\n");
    db.run(
        "SET checkpoint_interval = '5ms'; CREATE STREAM s (text VARCHAR); CREATE STREAM unread (text VARCHAR);
         CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s; INSERT INTO s VALUES ('a')",
    );
    db.stop();
    let plan = sizes(&db, ".state").into_keys().next().map(|name| db.path("data").join(name)).unwrap();
    let sound = std::fs::read(&plan).unwrap();
    let logged = |db: &Database| sizes(db, ".log").values().sum::<u64>();
    let insert = |stream: &str, times| format!("INSERT INTO {stream} VALUES (repeat('x', 9000000));").repeat(times);
    let run_while_failed = |db: &mut Database, sql: String, most_bytes: u64| {
        std::fs::write(&plan, "damaged").unwrap();
        db.start_again(2);
        db.run(&sql);
        eventually("the logs were removed", || {
            db.run("INSERT INTO unread VALUES (repeat('x', 300000))");
            logged(db) < most_bytes
        });
        let notices = db.notices();
        db.stop();
        std::fs::write(&plan, &sound).unwrap();
        db.start_again(2);
        notices
    };
    run_while_failed(&mut db, insert("s", 1) + &insert("unread", 3), 15_000_000);
    assert_eq!(db.view(), ["2"]);
    db.stop();
    assert!(run_while_failed(&mut db, insert("s", 9), 5_000_000).contains("too many to keep"));
    db.fails("SELECT * FROM v", "no longer kept");
    db.run("DROP VIEW v");
}
