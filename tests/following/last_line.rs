//! A last line with no line break, which may be whole or half written.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, SystemTime};

use super::{assert_caught_up, following};
use crate::support::{Database, eventually};

/// Makes it seem that nothing has been written to a file for ten minutes.
fn age(db: &Database, name: &str) {
    File::open(db.path(name)).unwrap().set_modified(SystemTime::now() - Duration::from_secs(600)).unwrap();
}

#[test]
fn a_json_object_shows_by_itself_that_it_is_whole() {
    let mut db = Database::durable(2);
    db.write("in/1.json", r#"{"n": 1}"#);
    db.write("in/2.json", "{\"n\": 2}\n{\"n\": 3, \"text\": \"}");
    db.run(
        "CREATE STREAM s (n INT) WITH (path = '$DIR/in', follow = true); CREATE MATERIALIZED VIEW v AS SELECT * FROM s",
    );
    age(&db, "in/2.json");
    assert_caught_up(&mut db, &["1", "2"]);
    db.append("in/2.json", "\"}");
    assert_caught_up(&mut db, &["1", "2", "3"]);
    db.restart(2);
    assert_caught_up(&mut db, &["1", "2", "3"]);
    db.append("in/1.json", "\n{\"n\": 4}");
    assert_caught_up(&mut db, &["1", "2", "3", "4"]);
    db.append("in/1.json", "\n{\"n\": \"five\"}");
    db.fails("WAIT", "1.json, line 3");
}

#[test]
fn a_csv_row_is_taken_once_its_file_has_been_left_alone() {
    let mut db = following("in");
    db.write("in/a.csv", "n,text\n1,a");
    db.write("in/b.csv", "2,b");
    eventually("the last lines came", || db.sorted("SELECT * FROM v") == ["1|a", "2|b"]);
}

#[test]
fn a_line_break_that_comes_later_adds_no_row_also_after_a_restart() {
    let mut db = Database::durable(2);
    db.write("a.csv", "n\r\n1");
    age(&db, "a.csv");
    db.run(
        "CREATE STREAM s (n INT) WITH (path = '$DIR/a.csv', follow = true, skip_blank_rows = false);
         CREATE MATERIALIZED VIEW v AS SELECT * FROM s",
    );
    assert_caught_up(&mut db, &["1"]);
    db.restart(2);
    db.append("a.csv", "\r\n2\r\n");
    assert_caught_up(&mut db, &["1", "2"]);
}

#[test]
fn a_line_waits_however_long_while_its_writer_has_the_file_open() {
    let mut db = following("a.csv");
    let mut writer = File::create(db.path("a.csv")).unwrap();
    writer.write_all(b"n,text\n1,ha").unwrap();
    age(&db, "a.csv");
    assert_caught_up(&mut db, &[]);
    writer.write_all(b"lf").unwrap();
    age(&db, "a.csv");
    assert_caught_up(&mut db, &[]);
    drop(writer);
    eventually("the line came", || db.view() == ["1|half"]);
}

#[test]
fn a_line_waits_where_an_unseen_writer_s_buffer_would_end() {
    let mut db = following("a.csv");
    let start = format!("n,text\n1,{}", "x".repeat(8192 - 9));
    db.write("a.csv", start);
    age(&db, "a.csv");
    assert_caught_up(&mut db, &[]);
    db.append("a.csv", "x\n");
    db.run("WAIT");
    assert_eq!(db.number("SELECT length(text) FROM v"), 8192 - 8);
}

#[test]
fn a_line_that_is_no_whole_record_waits_however_long() {
    for (start, rest) in
        [("text,n\na", ",1\n"), ("n,text\n1,\"a", "\"\n"), ("text,n\na,+", "1\n"), ("n,te", "xt\n1,a\n")]
    {
        let mut db = following("a.csv");
        db.write("a.csv", start);
        age(&db, "a.csv");
        assert_caught_up(&mut db, &[]);
        assert!(db.notices().contains("a.csv: its last line is not a whole record"), "{start}");
        db.append("a.csv", rest);
        assert_caught_up(&mut db, &["1|a"]);
    }
}

#[test]
fn a_line_that_goes_on_after_it_was_taken_is_a_bad_record() {
    let mut db = following("a.csv");
    db.write("a.csv", "n,text\n1,a");
    age(&db, "a.csv");
    eventually("the line came", || db.view() == ["1|a"]);
    db.append("a.csv", "2,b\n");
    db.fails("WAIT", "a.csv, line 2: the line has gone on");
}
