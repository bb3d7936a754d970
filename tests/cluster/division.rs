//! What is partitioned, copied or split, and who reads what.

use super::{THREE, by_node, define, fill};
use crate::support::{Database, eventually};

#[test]
fn files_and_state_are_divided_among_the_nodes() {
    let mut db = Database::on_cluster(&THREE);
    for name in ["a", "b"] {
        fill(&db, name, 6000, 3000);
        define(&mut db, "STREAM", name, ", follow = false");
    }
    db.run(
        "CREATE MATERIALIZED VIEW v AS SELECT count(*) AS pairs, sum(a.n * b.n) AS total FROM a JOIN b USING (k); WAIT",
    );
    let total: i64 = (0..3000).map(|k| (2 * k + 3000) * (2 * k + 3000)).sum();
    assert_eq!(db.rows("FROM v"), [format!("12000|{total}")]);
    assert_eq!(by_node(&mut db, "input_rows"), [4000; 3]);
    assert!(by_node(&mut db, "state_rows").iter().all(|rows| (3400..4600).contains(rows)));
    assert_eq!(db.number("SELECT input_rows FROM plait.queries"), 12000);
    let plan = db.explain("ANALYZE v");
    for expected in [
        "partitions a by k, b by k, over n0, n1, n2",
        "read on    n0, n1, n2 (divided)",
        "node       n2: state",
        "between nodes",
    ] {
        assert!(plan.contains(expected), "{plan}");
    }
    assert_eq!(db.rows("SELECT n FROM a LIMIT 3"), ["0", "6", "12"]);
    assert_eq!(db.rows("SELECT n FROM a ORDER BY n DESC LIMIT 2"), ["5999", "5998"]);
    assert_eq!(db.number("SELECT count(DISTINCT CAST(now() AS VARCHAR)) FROM a"), 1);
}

#[test]
fn a_table_without_the_key_is_copied_and_a_stream_is_joined_apart_unless_it_is_hinted() {
    let mut db = Database::on_cluster(&THREE);
    db.run("CREATE STREAM a (k INT, j INT); CREATE STREAM b (k INT); CREATE STREAM s (j INT); CREATE TABLE t (j INT)");
    let mut joins = |query: &str| {
        db.run(&format!("DROP VIEW IF EXISTS v; CREATE MATERIALIZED VIEW v AS {query}"));
        let copied = |input: &serde_json::Value| {
            format!("{}{}", input["input"].as_str().unwrap(), if input["copied"] == true { "*" } else { "" })
        };
        let inputs = |join: &serde_json::Value| {
            join["partitioning"].as_array().unwrap().iter().map(copied).collect::<Vec<_>>().join(" ")
        };
        (db.joins("v").iter().map(inputs).collect::<Vec<_>>(), db.explain("v"))
    };
    assert_eq!(joins("SELECT k FROM a JOIN b USING (k) JOIN t USING (j)").0, ["a b t*"]);
    assert_eq!(joins("SELECT /*+ BROADCAST(s) */ k FROM a JOIN b USING (k) JOIN s USING (j)").0, ["a b s*"]);
    let (split, plan) = joins("SELECT k FROM a JOIN b USING (k) JOIN s USING (j)");
    assert!(split == ["a b", "a+b s"] && plan.contains("not fused  the nodes divide it by another key"), "{plan}");
    assert!(joins("SELECT b.k FROM b, s").1.contains("joined on  n0 alone, since no key divides it"));
}

#[test]
fn followed_files_are_read_once_as_the_cluster_grows_and_shrinks() {
    let mut db = Database::on_cluster(&THREE);
    fill(&db, "a", 0, 1);
    define(&mut db, "STREAM", "a", ", follow = true");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT k, count(*) AS n FROM a GROUP BY k");
    for (round, nodes) in [2, 1, 4, 3].into_iter().enumerate() {
        (0..6).for_each(|file| db.append(&format!("a/{file}.csv"), &format!("0,{file}\n")));
        (0..5).for_each(|file| db.write(&format!("a/{round}-{file}.csv"), "n,k\n0,6\n"));
        db.run("WAIT");
        let counts = (0..6).map(|key| format!("{key}|{}", round + 1)).chain([format!("6|{}", 5 * round + 5)]);
        assert_eq!(db.sorted("FROM v"), counts.collect::<Vec<_>>());
        db.nodes().stop();
        db.nodes().start(&vec![""; nodes]);
    }
}

#[test]
fn a_row_is_late_only_if_it_would_be_in_one_process() {
    let mut db = Database::on_cluster(&THREE);
    let file = |times: &[i64]| times.iter().fold("ts\n".to_owned(), |text, time| text + &format!("{time}\n"));
    db.write("s/0.csv", file(&(1000..40_000).collect::<Vec<_>>()));
    db.write("s/1.csv", file(&[5, 15, 3, 25]));
    db.run("CREATE STREAM s (ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH (path = '$DIR/s', timestamp_unit = 's')");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM TUMBLE(s, ts, INTERVAL '10' SECOND) GROUP BY window_id; WAIT");
    assert_eq!(db.rows("SELECT sum(n), count(*) FROM v"), ["39003|3903"]);
    assert_eq!(db.rows("SELECT late FROM plait.queries"), ["1"]);
    assert_eq!(db.rows("SELECT position FROM plait.errors"), ["line 4"]);
}

#[test]
fn a_reader_that_stands_still_holds_back_the_other_nodes() {
    let mut db = Database::on_cluster(&THREE);
    fill(&db, "a", 6000, 1);
    define(&mut db, "STREAM", "a", "");
    db.run("DECLARE endless CURSOR FOR SELECT p.n, q.n FROM a p JOIN a q ON p.n % 7 = q.n % 7 JOIN a r ON r.n % 7 = p.n % 7");
    assert_eq!(db.rows("FETCH 10 FROM endless").len(), 10);
    let nodes = db.nodes();
    let figures = || -> Vec<[u64; 2]> {
        let of = |process: &std::process::Child| {
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
            [13, 23].map(|field| stat.split(' ').nth(field).unwrap().parse().unwrap())
        };
        nodes.processes.iter().flatten().map(of).collect()
    };
    // Four billion rows would take hours, and 64 GB.
    eventually("the nodes came to rest", || {
        let (before, (), after) = (figures(), std::thread::sleep(std::time::Duration::from_millis(500)), figures());
        assert!(after.iter().all(|[_, pages]| *pages < 250_000), "{after:?}");
        before.iter().zip(after).all(|(before, after)| after[0] - before[0] < 3)
    });
}
