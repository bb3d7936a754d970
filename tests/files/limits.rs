//! Files that are very large, very wide or very many.

use std::process::Command;

use super::gzipped;
use crate::support::Database;

/// About so many megabytes of `x`, which take little room on disk.
fn endless_line(start: &str, megabytes: usize) -> Vec<u8> {
    let frame = zstd::bulk::compress(&[b'x'; 1 << 20], 1).unwrap();
    [zstd::bulk::compress(start.as_bytes(), 1).unwrap(), frame.repeat(megabytes)].concat()
}

#[test]
fn a_file_with_no_line_break_is_refused_at_the_limit_of_a_record() {
    let mut db = Database::new();
    for (name, start) in [("a.csv.zst", "x"), ("a.json.zst", "x")] {
        db.write(name, endless_line(start, 1000));
        db.fails(&format!("FROM '$DIR/{name}'"), &format!("{name}, line 1: the record is longer than 64 MB"));
    }
    db.write("b.csv", "1,".repeat(200_000));
    db.fails("FROM '$DIR/b.csv'", "b.csv has a line of more than 100000 fields");
}

#[test]
fn files_that_overlap_in_time_need_no_descriptor_each() {
    let db = Database::new();
    let padding = "x".repeat(10_000);
    let rows: String = (0..50).map(|second| format!("{},{padding}\n", crate::time::time(second))).collect();
    let file = gzipped(&format!("ts,text\n{rows}"));
    for n in 0..200 {
        db.write(&format!("in/{n}.csv.gz"), &file);
    }
    let sql = "CREATE STREAM s (ts TIMESTAMP, text VARCHAR, WATERMARK FOR ts AS ts) WITH (path = '$DIR/in');
               SELECT count(*) AS n FROM TUMBLE(s, ts, INTERVAL '1' DAY) GROUP BY window_start";
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 170 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_plait"), "--format", "csv", "-c"]);
    let output = command.arg(db.expand(sql)).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "n\n10000\n", "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_very_wide_file_is_read_by_its_names() {
    let mut db = Database::new();
    let line = |field: &dyn Fn(usize) -> String| (0..3000).map(field).collect::<Vec<_>>().join(",");
    db.write("a.csv", format!("{}\n{}\n", line(&|n| format!("Reading {n}")), line(&|n| (n % 7).to_string())));
    assert_eq!(db.number(r#"SELECT "reading 2999" FROM '$DIR/a.csv'"#), 2999 % 7);
    db.write("a.json", format!("{{{}}}\n", line(&|n| format!("\"Reading_{n}\":{n}"))));
    assert_eq!(db.rows("FROM '$DIR/a.json'"), [line(&|n| n.to_string()).replace(',', "|")]);
}

#[test]
fn a_glob_goes_through_any_depth_of_folders_and_round_no_circle() {
    let mut db = Database::new();
    for (n, name) in ["a.csv", "x/a.csv", "x/y/a.csv", "x/y/b.csv", ".hidden/a.csv"].into_iter().enumerate() {
        db.write(&format!("in/{name}"), format!("n\n{n}\n"));
    }
    std::os::unix::fs::symlink(db.path("in"), db.path("in/x/up")).unwrap();
    assert_eq!(db.sorted("FROM '$DIR/in/**/a.csv'"), ["0", "1", "2"]);
    assert_eq!(db.sorted("FROM '$DIR/in/*/y/?.csv'"), ["2", "3"]);
    db.fails("FROM '$DIR/in/a**.csv'", "is not a valid pattern");
}
