//! Late rows, idle partitions, and sources that are read in step.

use std::time::Duration;

use super::{csv, time};
use crate::support::{Database, eventually};

const COLUMNS: &str = "(id BIGINT, k BIGINT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)";
const COUNTS: &str = "SELECT window_start, count(*) FROM TUMBLE(s, ts, INTERVAL '10' SECOND) GROUP BY window_start";

fn at(times: &[i64]) -> String {
    csv(times.iter().map(|&seconds| (seconds, 0, seconds)))
}

fn line(seconds: i64) -> String {
    format!("{seconds},0,{}\n", time(seconds))
}

impl Database {
    pub fn watermark(&mut self) -> String {
        self.rows("SELECT watermark FROM plait.queries").concat()
    }
}

/// A query that gives each row of a stream once, if it is not behind the watermark at all.
fn punctual(columns: &str, stream: &str) -> String {
    format!("SELECT {columns} FROM TUMBLE_ROWS({stream}, 1)")
}

#[test]
fn late_rows_are_counted_reported_and_kept_as_dead_letters() {
    let mut db = Database::with_stream("s.csv", COLUMNS, ", dead_letter = '$DIR/late.json'", at(&[10, 5, 4, 20, 14]));
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {}; WAIT", punctual("id", "s")));
    assert_eq!(db.view(), ["10", "20", "5"]);
    assert_eq!(db.rows("SELECT late, skipped FROM plait.queries"), ["2|0"]);
    assert!(db.notices().contains("dropped 2 late rows"));
    assert_eq!(db.rows("SELECT position FROM plait.errors"), ["line 4", "line 6"]);
    let letter: serde_json::Value = serde_json::from_str(db.read("late.json").lines().next().unwrap()).unwrap();
    assert_eq!(letter["record"], line(4).trim_end());
    assert_eq!(letter["error"], "its time, 2024-01-01 00:00:04, is behind the watermark, 2024-01-01 00:00:05");
}

#[test]
fn parquet_and_inserted_rows_can_be_late_too() {
    let mut db = Database::with_stream("s.csv", "", "", at(&[10, 4, 11]));
    db.run(
        "COPY (FROM s) TO '$DIR/s.parquet'; CREATE STREAM p (WATERMARK FOR ts AS ts) WITH (path = '$DIR/s.parquet')",
    );
    assert_eq!(db.sorted(&punctual("id", "p")), ["10", "11"]);
    assert_eq!(db.rows("SELECT position FROM plait.errors"), ["row 2"]);
    db.timed_streams("i", 0, "");
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {}", punctual("id", "i")));
    for row in [(1, 0, 10), (2, 0, 9), (3, 0, 10), (4, 0, 11)] {
        db.insert("i", &[row]);
    }
    assert_eq!((db.view(), db.number("SELECT late FROM plait.queries")), (vec!["1".into(), "3".into()], 1));
}

#[test]
fn a_row_is_late_only_against_its_own_file() {
    let mut db = Database::new();
    db.write("in/a.csv", at(&[1000, 1001, 900]));
    db.write("in/b.csv", at(&[0, 1, 2000]));
    db.write("in/empty.csv", "");
    db.run(&format!("CREATE STREAM s {COLUMNS} WITH (path = '$DIR/in')"));
    assert_eq!(db.sorted(&punctual("id", "s")), ["0", "1", "1000", "1001", "2000"]);
}

#[test]
fn the_same_rows_are_late_at_any_worker_count() {
    let times: Vec<i64> = (0..60_000).map(|row| row / 4 - row * 7919 % 9).collect();
    let mut latest = i64::MIN + 5;
    let on_time = times.iter().filter(|&&time| {
        latest = latest.max(time);
        time >= latest - 5
    });
    let (count, sum) = on_time.fold((0, 0), |(count, sum), time| (count + 1, sum + time));
    assert!(count < times.len());
    for workers in [1, 4] {
        let mut db = Database::with_workers(workers);
        db.write("s.csv", at(&times));
        db.run(&format!("CREATE STREAM s {COLUMNS} WITH (path = '$DIR/s.csv')"));
        assert_eq!(db.rows(&punctual("count(*), sum(id)", "s")), [format!("{count}|{sum}")]);
    }
}

#[test]
fn both_halves_of_a_late_update_apply_or_neither_and_a_delete_is_never_late() {
    let row = |id: i64, k: i64, seconds: i64| format!(r#"{{"id":{id},"k":{k},"ts":"{}"}}"#, time(seconds));
    let event =
        |op: &str, before: &str, after: &str| format!("{{\"op\":\"{op}\",\"before\":{before},\"after\":{after}}}\n");
    let events = [
        event("c", "null", &row(1, 0, 0)),
        event("c", "null", &row(2, 0, 1)),
        event("c", "null", &row(3, 0, 2)),
        event("c", "null", &row(4, 0, 100)),
        event("u", &row(1, 0, 0), &row(1, 1, 50)),
        event("u", &row(2, 0, 1), &row(2, 1, 101)),
        event("d", &row(3, 0, 2), "null"),
    ];
    for columns in [COLUMNS.to_owned(), COLUMNS.replace("id BIGINT", "id BIGINT PRIMARY KEY")] {
        let mut db = Database::with_stream("s.json", &columns, ", format = 'debezium-json'", events.concat());
        assert_eq!(db.sorted("SELECT id, k FROM s"), ["1|1", "2|1", "4|0"]);
        db.timed_streams("t", 0, "WITH (ttl = '1d')");
        db.run("CREATE MATERIALIZED VIEW v AS SELECT s.id, s.k FROM s JOIN t ON t.k = s.id; WAIT");
        db.insert("t", &[(0, 1, 0), (0, 2, 0), (0, 3, 0), (0, 4, 0)]);
        assert_eq!(db.view(), ["1|0", "2|1", "4|0"]);
        assert!(db.notices().contains("dropped 1 late row"));
    }
}

#[test]
fn a_silent_file_holds_the_watermark_and_explain_names_it() {
    let mut db = Database::new();
    db.write("in/a.csv", at(&[1, 2, 40]));
    db.write("in/b.csv", at(&[3]));
    db.run(&format!("CREATE STREAM s {COLUMNS} WITH (path = '$DIR/in', follow = true)"));
    db.run(&format!("CREATE MATERIALIZED VIEW v AS {COUNTS}; WAIT"));
    assert_eq!((db.view().len(), db.watermark()), (0, time(-2)));
    assert!(db.explain("v").contains("in/b.csv"), "{}", db.explain("v"));
    db.append("in/b.csv", &line(15));
    db.run("WAIT");
    assert_eq!(db.view(), [format!("{}|3", time(0))]);
}

#[test]
fn idle_files_let_go_in_any_order_and_the_watermark_never_goes_back() {
    for first in ["a", "b"] {
        let mut db = Database::new();
        db.write("in/a.csv", at(&[1, 40]));
        db.write("in/b.csv", at(&[3]));
        db.run(&format!("CREATE STREAM s {COLUMNS} WITH (path = '$DIR/in', follow = true, idle_timeout = '1s')"));
        db.run(&format!("CREATE MATERIALIZED VIEW v AS {COUNTS}; WAIT"));
        db.append(&format!("in/{first}.csv"), &line(if first == "a" { 39 } else { 40 }));
        eventually("the watermark moved", || db.watermark() == time(35));
        db.append("in/b.csv", &(line(20) + &line(36)));
        db.run("WAIT");
        assert_eq!((db.watermark(), db.number("SELECT late FROM plait.queries")), (time(35), 1));
        assert_eq!(db.view(), [format!("{}|2", time(0))]);
    }
}

#[test]
fn an_idle_stream_keeps_up_with_the_one_that_it_is_joined_to() {
    let mut db = Database::new();
    db.timed_streams("o", 0, "");
    db.timed_streams("p", 0, "WITH (idle_timeout = '50ms')");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT o.id, p.id AS paid FROM o LEFT JOIN p WITHIN 10 SECONDS USING (k)");
    db.insert("o", &[(1, 1, 0), (2, 2, 100)]);
    eventually("the first order was padded", || db.view() == ["1|NULL"]);
    db.insert("p", &[(7, 1, 5), (8, 2, 101)]);
    assert_eq!(db.view(), ["1|NULL", "2|8"]);
}

#[test]
fn no_row_turns_late_while_the_reader_of_the_result_stalls() {
    let mut db = Database::new();
    let padding = "x".repeat(2000);
    for file in ["a", "b"] {
        let lines = (0..15_000).map(|seconds| format!("{padding},{}\n", time(seconds)));
        db.write(&format!("in/{file}.csv"), "text,ts\n".to_owned() + &lines.collect::<String>());
    }
    db.run(
        "CREATE STREAM s (text VARCHAR, ts TIMESTAMP, WATERMARK FOR ts AS ts)
            WITH (path = '$DIR/in', follow = true, idle_timeout = '20ms')",
    );
    let rows = db.start("SELECT a.text FROM s a JOIN s b USING (ts) LIMIT 60000");
    std::thread::sleep(Duration::from_secs(2));
    let counts = rows.map(|batch| batch.unwrap().num_rows()).inspect(|_| assert!(!db.notices().contains("late")));
    assert_eq!(counts.sum::<usize>(), 60_000);
}

/// One stream is twenty times as dense as the other and spread over files, so reading by size would pile up state.
#[test]
fn joined_sources_are_read_in_step_by_event_time() {
    let mut db = Database::new();
    (0..4).for_each(|file| {
        db.write(&format!("a/{}.csv", 9 - file), csv((file * 100_000..(file + 1) * 100_000).map(|row| (row, row, row))))
    });
    db.write("b.csv", csv((0..20_000).map(|row| (row, 380_000 + row, 380_000 + row))));
    db.run(&format!(
        "CREATE STREAM a {COLUMNS} WITH (path = '$DIR/a'); CREATE STREAM b {COLUMNS} WITH (path = '$DIR/b.csv')"
    ));
    db.run("CREATE MATERIALIZED VIEW v AS SELECT a.id FROM a JOIN b WITHIN 1 SECOND USING (k)");
    let mut most = 0;
    eventually("the files were read", || {
        most = most.max(db.figure("state_rows", "MultiJoin"));
        db.rows("SELECT status FROM plait.queries") == ["finished"]
    });
    assert_eq!(db.view().len(), 20_000);
    assert!(most < 60_000, "{most} rows were kept");
}

#[test]
fn what_cannot_be_a_watermark_is_refused() {
    let mut db = Database::with_stream("s.csv", COLUMNS, "", at(&[1]) + "2,0,\n");
    db.fails("SELECT id FROM s", "line 3, column \"ts\": it is NULL, but the event time");
    for (definition, expected) in [
        ("STREAM x (ts BIGINT, WATERMARK FOR ts AS ts)", "needs a TIMESTAMP"),
        ("STREAM x (ts TIMESTAMP, WATERMARK FOR tz AS tz)", "did you mean `ts`"),
        ("STREAM x (ts TIMESTAMP, WATERMARK FOR ts AS ts + INTERVAL '1' SECOND)", "less a constant delay"),
        ("STREAM x (ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '1' MONTH)", "fixed length"),
        ("STREAM x (ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '-1' SECOND)", "non-negative"),
        ("STREAM x (ts TIMESTAMP, WATERMARK FOR ts AS ts, WATERMARK FOR ts AS ts)", "more than one"),
        ("STREAM x (ts TIMESTAMP) WITH (idle_timeout = '1s')", "none is declared"),
        ("STREAM x (ts TIMESTAMP) WITH (ttl = 'soon')", "`ttl` cannot be 'soon'"),
        ("TABLE x (ts TIMESTAMP, WATERMARK FOR ts AS ts)", "use CREATE STREAM"),
    ] {
        db.fails(&format!("CREATE {definition}"), expected);
    }
}

#[test]
fn max_skew_lets_a_sparse_stream_move_and_does_not_trust_a_lone_first_row() {
    let (columns, options) =
        ("(id INT, k INT, ts TIMESTAMP, WATERMARK FOR ts AS ts)", ", follow = true, max_skew = '1m'");
    let mut db = Database::with_stream("s.csv", columns, options, csv([(1, 0, 5000)]));
    db.run("CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM TUMBLE(s, ts, INTERVAL '1' MINUTE) GROUP BY window_id; WAIT");
    db.append("s.csv", csv([(2, 0, 1), (3, 0, 2), (4, 0, 120), (5, 0, 240)]).split_once('\n').unwrap().1);
    db.run("WAIT");
    assert_eq!((db.view(), db.number("SELECT late FROM plait.queries")), (vec!["2".into()], 0));
}
