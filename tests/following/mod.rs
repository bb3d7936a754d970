//! Files that grow, rotate, shrink and appear.

mod identity;
mod ingestion;
mod last_line;
mod watermarks;

use std::io::{BufRead, BufReader, Write};

use crate::support::{Database, eventually, plait};

fn following(path: &str) -> Database {
    let mut db = Database::new();
    std::fs::create_dir(db.path("in")).unwrap();
    db.run(&format!(
        "CREATE STREAM s (n INT, text VARCHAR) WITH (path = '$DIR/{path}', format = 'csv', follow = true);
         CREATE MATERIALIZED VIEW v AS SELECT * FROM s"
    ));
    db
}

#[track_caller]
fn assert_caught_up(db: &mut Database, expected: &[&str]) {
    db.run("WAIT");
    assert_eq!(db.sorted("SELECT * FROM v"), expected);
}

#[test]
fn a_half_written_line_waits_for_its_end() {
    let mut db = following("a.csv");
    let steps: [(&str, &[&str]); 5] =
        [("text,", &[]), ("n\na,1", &[]), ("2\n\"b\n", &["12|a"]), ("c\",3\r", &["12|a"]), ("\n", &["12|a", "3|b\nc"])];
    for (text, expected) in steps {
        db.append("a.csv", text);
        assert_caught_up(&mut db, expected);
    }
}

#[test]
fn a_rotated_file_is_finished_and_is_not_read_twice() {
    for path in ["in/log", "in/log*"] {
        let mut db = following(path);
        db.append("in/log", "n,text\n1,a\n");
        assert_caught_up(&mut db, &["1|a"]);
        std::fs::rename(db.path("in/log"), db.path("in/log.1")).unwrap();
        db.append("in/log.1", "2,b\n3,c");
        db.append("in/log", "text,n\nd,4\n");
        db.run("WAIT");
        assert_eq!(db.sorted("SELECT * FROM v WHERE n <> 3"), ["1|a", "2|b", "4|d"]);
        std::fs::remove_file(db.path("in/log.1")).unwrap();
        eventually("its last line came", || db.number("SELECT count(*) FROM v") == 4);
    }
}

#[test]
fn a_truncated_file_is_read_from_its_start_even_if_it_is_longer_by_then() {
    let mut db = following("a.csv");
    db.write("a.csv", "1,a\n");
    assert_caught_up(&mut db, &["1|a"]);
    db.write("a.csv", "2,bb\n3,c\n");
    assert_caught_up(&mut db, &["1|a", "2|bb", "3|c"]);
    db.write("a.csv", "4,d\n");
    assert_caught_up(&mut db, &["1|a", "2|bb", "3|c", "4|d"]);
    assert!(db.notices().contains("a.csv was truncated or rewritten"));
}

#[test]
fn new_files_are_found_however_many_there_are() {
    let mut db = following("in");
    (0..200).for_each(|n| db.write(&format!("in/{}/{n}.csv", n % 3), "1,a\n"));
    db.write("in/packed.csv.zst", zstd::encode_all(&b"1,z\n"[..], 0).unwrap());
    db.run("WAIT");
    (0..200).for_each(|n| db.append(&format!("in/{}/{n}.csv", n % 3), "1,b\n"));
    db.run("WAIT");
    assert_eq!(db.sorted("SELECT text, count(*) FROM v GROUP BY text"), ["a|200", "b|200", "z|1"]);
}

#[test]
fn a_followed_table_is_finite_in_a_plain_select_and_goes_on_in_a_view() {
    let mut db = Database::new();
    db.write("t.csv", "1\n2\n");
    db.run(
        "CREATE TABLE t (k INT) WITH (path = '$DIR/t.csv', follow = true); CREATE STREAM e (k INT);
         CREATE MATERIALIZED VIEW v AS SELECT * FROM e JOIN t USING (k); INSERT INTO e VALUES (2), (3)",
    );
    assert_eq!(db.number("SELECT sum(k) FROM t"), 3);
    assert_caught_up(&mut db, &["2"]);
    db.append("t.csv", "3\n");
    assert_caught_up(&mut db, &["2", "3"]);
}

#[test]
fn rows_from_standard_input_come_out_before_it_ends() {
    let script = "CREATE STREAM s (n INT) WITH (path = '-', format = 'json'); SELECT n + 1 AS n FROM s EMIT CHANGES";
    let mut child = plait(&["--format", "json", "-c", script]).spawn().unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    for n in 1..4 {
        writeln!(input, "{{\"n\":{n}}}").unwrap();
        assert_eq!(output.next().unwrap().unwrap(), format!("{{\"n\":{}}}", n + 1));
    }
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_compressed_file_whose_time_changes_is_not_read_again() {
    let mut db = following("in");
    db.write("in/a.csv.zst", zstd::encode_all(&b"1,a\n"[..], 0).unwrap());
    assert_caught_up(&mut db, &["1|a"]);
    std::fs::File::open(db.path("in/a.csv.zst")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_caught_up(&mut db, &["1|a"]);
}
