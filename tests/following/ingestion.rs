//! The queries on one stream share one reading of its files.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::{Database, eventually};
use crate::time::time;

const STREAM: &str = "CREATE STREAM s (n BIGINT, m BIGINT) WITH (path = '$DIR/in', format = 'csv', follow = true)";

fn lines(range: Range<i64>) -> String {
    range.map(|n| format!("{n},{}\n", 2 * n)).collect()
}

fn totals(rows: i64) -> [String; 1] {
    [format!("{rows}|{}", rows * (rows - 1) / 2)]
}

/// Every other one reads another column.
fn create_views(db: &mut Database, numbers: Range<usize>) {
    for view in numbers {
        let value = ["n", "m / 2"][view % 2];
        db.run(&format!("CREATE MATERIALIZED VIEW v{view} AS SELECT count(*) AS rows, sum({value}) AS total FROM s"));
    }
}

fn assert_totals(db: &mut Database, views: Range<usize>, rows: i64) {
    db.run("WAIT");
    for view in views {
        assert_eq!(db.rows(&format!("FROM v{view}")), totals(rows), "v{view}");
    }
}

#[test]
fn twenty_views_have_a_file_open_once_and_read_it_once() {
    let db = Database::new();
    db.write("in/a.csv", lines(0..100));
    let mut shell = crate::support::Shell::start(&db.path(""), 2);
    shell.ask(&db.expand(STREAM));
    for view in 0..20 {
        shell.ask(&format!(
            "CREATE MATERIALIZED VIEW v{view} AS SELECT count(*) AS rows, sum({}) AS total FROM s",
            ["n", "m"][view % 2]
        ));
    }
    let process = std::path::PathBuf::from(format!("/proc/{}", shell.id()));
    let bytes_read = || -> usize {
        let figures = std::fs::read_to_string(process.join("io")).unwrap();
        figures.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
    };
    let mut rows = 100;
    eventually("all had met", || {
        let (before, more) = (bytes_read(), lines(rows..rows + 50_000));
        db.append("in/a.csv", &more);
        rows += 50_000;
        shell.ask("WAIT");
        bytes_read() - before < 2 * more.len()
    });
    let open = std::fs::read_dir(process.join("fd")).unwrap().flatten().filter_map(|fd| fd.path().read_link().ok());
    assert_eq!(open.filter(|path| path.ends_with("in/a.csv")).count(), 1);
    assert_eq!(
        shell.ask("FROM v0 UNION FROM v18"),
        [format!(r#"{{"rows":{rows},"total":{}}}"#, rows * (rows - 1) / 2)]
    );
}

#[test]
fn views_that_come_and_go_through_rotations_and_crashes_count_each_line_once() {
    let mut db = Database::durable(2);
    let mut dice = SmallRng::seed_from_u64(16);
    db.write("in/0.csv", lines(0..1));
    db.run(&format!("SET checkpoint_interval = '20ms'; {STREAM}"));
    let (mut views, mut written) = (0..0, 1);
    for round in 0..60 {
        let more = dice.random_range(1..200);
        db.append(&format!("in/{}.csv", dice.random_range(0..3)), &lines(written..written + more));
        written += more;
        match dice.random_range(0..10) {
            0..3 => {
                create_views(&mut db, views.end..views.end + 1);
                views.end += 1;
            }
            3 if views.len() > 1 => db.run(&format!("DROP MATERIALIZED VIEW v{}", views.next().unwrap())),
            4 => {
                db.crash();
                db.start_again(dice.random_range(1..4));
            }
            5 if db.path("in/0.csv").exists() => {
                std::fs::rename(db.path("in/0.csv"), db.path(&format!("in/old-{round}.csv"))).unwrap();
            }
            _ => assert_totals(&mut db, views.clone(), written),
        }
    }
    assert_totals(&mut db, views, written);
}

#[test]
fn a_bad_value_is_skipped_only_by_the_readers_of_its_column() {
    let mut db = Database::new();
    db.write("in/a.json", "{\"a\":0,\"b\":0,\"c\":\"o\"}\n");
    db.run(
        "CREATE STREAM s (a INT, b INT, c VARCHAR) WITH (path = '$DIR/in', follow = true, on_error = 'skip');
         CREATE MATERIALIZED VIEW a AS SELECT a FROM s; CREATE MATERIALIZED VIEW b AS SELECT b FROM s;
         CREATE MATERIALIZED VIEW c AS SELECT c, a FROM s; WAIT; FROM a, b, c",
    );
    let records = [r#"{"a":1,"b":"x","c":"p"}"#, r#"{"a":"y","b":2,"c":"q"}"#, r#"{"a":3,"b":3,"c":"\ud800"}"#];
    for record in records {
        db.append("in/a.json", &format!("{record}\n"));
        db.run("WAIT");
    }
    assert_eq!(db.sorted("FROM a"), ["0", "1", "3"]);
    assert_eq!(db.sorted("FROM b"), ["0", "2", "3"]);
    assert_eq!(db.sorted("FROM c"), ["o|0", "p|1"]);
    let skipped = db.sorted("SELECT query, position FROM plait.errors");
    assert_eq!(skipped, ["a|line 3", "b|line 2", "c|line 3", "c|line 4"]);
}

#[test]
fn each_view_has_its_own_late_rows_and_a_later_file_takes_over_for_all() {
    let mut db = Database::new();
    let rows = |seconds: &[i64]| seconds.iter().map(|&at| format!("1,{}\n", time(at))).collect::<String>();
    let count = |seconds| format!("SELECT count(*) FROM TUMBLE(s, ts, INTERVAL '{seconds}' SECOND) GROUP BY window_id");
    db.write("in/1.csv", rows(&[1]));
    db.run(&format!(
        "CREATE STREAM s (n INT, ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH (path = '$DIR/in', follow = true);
         CREATE MATERIALIZED VIEW a AS {}; CREATE MATERIALIZED VIEW b AS {};
         CREATE MATERIALIZED VIEW c AS SELECT sum(n) FROM s; WAIT; FROM a, b, c",
        count(10),
        count(60)
    ));
    db.append("in/1.csv", &rows(&[25, 3]));
    db.run("WAIT");
    assert_eq!(db.rows("FROM a"), ["1"]);
    db.write("in/2.csv", rows(&[70, 130]));
    eventually("the first file had let go", || db.sorted("FROM b") == ["1", "3"]);
    assert_eq!(db.rows("FROM a"), ["1", "1", "1"]);
    assert_eq!(db.rows("FROM c"), ["5"]);
    assert_eq!(db.rows("SELECT query, position FROM plait.errors"), ["a|line 3"]);
}

#[test]
fn a_query_that_nobody_reads_holds_up_no_other_and_loses_nothing() {
    const ROWS: i64 = 600_000;
    let mut db = Database::with_memory_limit(64);
    db.write("in/a.csv", lines(0..1));
    db.run(STREAM);
    create_views(&mut db, 0..2);
    let mut client = db.engine.session();
    let mut stalled = client.query("SELECT n, repeat('x', 50 + (n % 2)::INT) FROM s").unwrap();
    assert_eq!(stalled.next().unwrap().unwrap().num_rows(), 1);
    assert_totals(&mut db, 0..2, 1);
    db.append("in/a.csv", &lines(1..ROWS));
    assert_totals(&mut db, 0..2, ROWS);
    let mut numbers = Vec::new();
    while numbers.len() < ROWS as usize - 1 {
        let batch = stalled.next().unwrap().unwrap().project(&[0]).unwrap();
        numbers.extend(crate::support::lines_of(&batch).iter().map(|line| line.parse::<i64>().unwrap()));
    }
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(1..ROWS));
}

#[test]
fn views_of_one_folder_are_read_at_the_same_place_and_never_at_an_earlier_one() {
    let mut db = Database::with_workers(2);
    db.write("in/0.csv", lines(0..1));
    db.run(&format!(
        "{STREAM}; CREATE MATERIALIZED VIEW quick AS SELECT count(*) AS rows FROM s;
         CREATE MATERIALIZED VIEW slow AS SELECT count(*) AS rows FROM s WHERE md5(repeat(m::VARCHAR, 200)) <> ''"
    ));
    let (mut written, mut seen) = (1, 0);
    while seen < 30_000 {
        if written < 30_000 {
            db.append(&format!("in/{}.csv", written % 7), &lines(written..written + 1000));
            written += 1000;
        }
        for view in ["quick", "slow"] {
            let rows = db.number(&format!("FROM {view}"));
            assert!(rows >= seen, "{view} has {rows} rows, after {seen} were seen");
            seen = rows;
        }
        assert_eq!(db.number("SELECT q.rows - s.rows FROM quick q, slow s"), 0);
    }
}
