//! Queries beside each other, slow readers, interrupts and the library's API.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};

use futures_core::Stream;

use crate::support::{Database, eventually, lines_of};

#[test]
fn a_failed_view_stops_alone_and_says_why() {
    let mut db = Database::new();
    db.write("s.csv", "n\n1\n");
    db.run(
        "CREATE TABLE t (n BIGINT); CREATE STREAM s WITH (path = '$DIR/s.csv', follow = true);
         CREATE MATERIALIZED VIEW fragile AS SELECT n FROM t UNION ALL SELECT n FROM s;
         CREATE MATERIALIZED VIEW sturdy AS SELECT count(*) AS n FROM t;
         INSERT INTO t VALUES (0)",
    );
    db.append("s.csv", "oops\n");
    eventually("it failed", || db.notices().contains("`fragile` failed: s.csv, line 3"));
    db.fails("SELECT * FROM fragile", "oops");
    db.run("INSERT INTO t VALUES (1)");
    assert_eq!(db.number("SELECT n FROM sturdy"), 2);
    assert_eq!(db.sorted("SELECT name, status FROM plait.queries"), ["fragile|failed", "sturdy|running"]);
}

#[test]
fn a_result_that_nobody_reads_holds_up_no_other_query() {
    let mut db = Database::new();
    db.write("n.csv", format!("n\n{}", (0..3000).map(|n| format!("{n}\n")).collect::<String>()));
    let mut unread = db.start("SELECT * FROM '$DIR/n.csv' a, '$DIR/n.csv' b, '$DIR/n.csv' c");
    assert_eq!(unread.next().unwrap().unwrap().num_columns(), 3);
    assert_eq!(db.number("SELECT sum(n) FROM '$DIR/n.csv'"), 4_498_500);
}

#[test]
fn an_interrupt_stops_the_statement_and_not_the_session() {
    let mut db = Database::new();
    db.run("CREATE STREAM s (n BIGINT)");
    let (mut rows, interrupt) = (db.start("SELECT * FROM s"), db.session.interrupt_handle());
    std::thread::spawn(move || interrupt.interrupt());
    assert!(rows.next().unwrap().unwrap_err().is_interrupted());
    assert!(rows.next().is_none());
    assert_eq!(db.number("SELECT 1"), 1);
}

#[test]
fn limit_ends_an_endless_query() {
    let mut db = Database::new();
    db.run("CREATE STREAM s (n BIGINT)");
    let rows = db.start("SELECT * FROM s LIMIT 2");
    db.run("INSERT INTO s VALUES (1), (2), (3)");
    assert_eq!(rows.flat_map(|batch| lines_of(&batch.unwrap())).collect::<Vec<_>>(), ["1", "2"]);
}

#[test]
fn a_result_is_an_asynchronous_stream() {
    struct Signal(flume::Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    let mut db = Database::new();
    db.run("CREATE STREAM s (n BIGINT)");
    let (mut rows, (sender, woken)) = (db.start("SELECT n + 1 FROM s"), flume::unbounded());
    let waker = Arc::new(Signal(sender)).into();
    let mut poll = || Pin::new(&mut rows).poll_next(&mut Context::from_waker(&waker));
    assert!(poll().is_pending());
    db.run("INSERT INTO s VALUES (41)");
    woken.recv().unwrap();
    assert!(matches!(poll(), Poll::Ready(Some(Ok(batch))) if lines_of(&batch) == ["42"]));
}

#[test]
fn a_table_and_a_view_of_it_are_never_seen_out_of_step() {
    let mut db = Database::with_workers(4);
    db.run(
        "CREATE TABLE t (id BIGINT PRIMARY KEY);
         CREATE MATERIALIZED VIEW copy AS SELECT * FROM t;
         CREATE SINK gaps WITH (connector = 'blackhole') AS SELECT * FROM t EXCEPT SELECT * FROM copy",
    );
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let mut session = db.engine.session();
            let insert = move |n| session.execute(&format!("INSERT INTO t VALUES ({})", writer * 100 + n)).unwrap();
            scope.spawn(move || (0..30).for_each(insert));
        }
    });
    assert_eq!(db.number("SELECT count(*) FROM copy"), 90);
    assert_eq!(db.number("SELECT rows_out FROM plait.operators WHERE query = 'gaps' ORDER BY node DESC LIMIT 1"), 0);
}

#[test]
fn a_table_in_a_file_is_read_before_streams_join_it() {
    let mut db = Database::new();
    db.write("keys.csv", (0..200_000).map(|n| format!("{n}\n")).collect::<String>());
    db.write("events.csv", "199999\n");
    db.run(
        "CREATE TABLE keys (k BIGINT) WITH (path = '$DIR/keys.csv');
         CREATE STREAM events (k BIGINT) WITH (path = '$DIR/events.csv')",
    );
    assert_eq!(
        db.rows("SELECT events.k, keys.k FROM events LEFT JOIN keys ON keys.k = events.k EMIT CHANGES"),
        ["1|199999|199999"]
    );
}

#[test]
fn a_rate_spreads_a_file_over_time_and_drop_stops_it() {
    let mut db = Database::new();
    db.write("n.csv", "1\n".repeat(100_000));
    db.run(
        "CREATE STREAM s (n BIGINT) WITH (path = '$DIR/n.csv', rate = 100);
         CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM s",
    );
    eventually("some rows came", || db.number("SELECT coalesce(max(n), 0) FROM v") > 3);
    assert_eq!(db.rows("SELECT status, progress < 1 FROM plait.queries"), ["running|true"]);
    db.run("DROP MATERIALIZED VIEW v; WAIT");
}

#[test]
fn deep_or_long_sql_is_refused_without_a_crash() {
    let mut db = Database::new();
    db.fails(&format!("SELECT {}1{}", "(".repeat(40_000), ")".repeat(40_000)), "nest");
    db.fails(&format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000)), "100000 tokens without a comma");
    db.fails(&format!("SELECT 1{}", " + 1".repeat(40_000)), "deep");
    db.fails(&format!("SELECT 1{}", " + 1".repeat(100_000)), "100000 tokens without a comma");
    db.fails(&format!("SELECT '{}'", "x".repeat(17 << 20)), "16 MB");
    assert_eq!(db.number(&format!("SELECT 1{}", " + 1".repeat(300))), 301);
}

#[test]
fn a_new_view_of_a_source_with_a_rate_has_its_count_at_once() {
    let mut db = Database::new();
    db.write("s.csv", format!("n\n{}", "1\n".repeat(1000)));
    db.run("CREATE STREAM s WITH (path = '$DIR/s.csv', rate = 1)");
    for view in 0..5 {
        db.run(&format!("CREATE MATERIALIZED VIEW v{view} AS SELECT count(*) < 1000 AS is_partial FROM s"));
        assert_eq!(db.rows(&format!("FROM v{view}")), ["true"]);
    }
}
