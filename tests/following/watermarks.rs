//! Which files hold the watermark.

use std::fs::File;

use crate::support::{Database, eventually};
use crate::time::{csv, time};

const DAY: i64 = 86_400;

fn count_days(db: &mut Database, options: &str) {
    db.run(&format!(
        "CREATE STREAM s (id BIGINT, k BIGINT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
             WITH (path = '$DIR/in'{options});
         CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM TUMBLE(s, ts, INTERVAL '1' DAY) GROUP BY window_start;
         WAIT"
    ));
}

fn write_day(db: &Database, name: &str, day: i64) {
    db.write(&format!("in/{name}.csv"), csv([(0, 0, day * DAY + 10), (1, 0, day * DAY + 20), (2, 0, day * DAY + 30)]));
}

#[test]
fn a_whole_file_that_a_later_one_follows_holds_nothing() {
    let mut db = Database::durable(2);
    for day in 0..9 {
        write_day(&db, &format!("day-{day}"), day);
    }
    count_days(&mut db, ", follow = true");
    assert_eq!(db.view(), ["3"; 8]);
    assert!(db.explain("v").contains("day-8.csv"), "{}", db.explain("v"));
    db.restart(2);
    write_day(&db, "day-9", 9);
    db.run("WAIT");
    assert_eq!(db.view(), ["3"; 9]);
    // A file that has let go is still followed.
    db.append("in/day-0.csv", &format!("3,0,{}\n", time(40)));
    db.run("WAIT");
    assert_eq!(db.number("SELECT late FROM plait.queries"), 1);
}

#[test]
fn a_file_holds_on_while_its_writer_has_it_open() {
    let mut db = Database::new();
    write_day(&db, "a", 0);
    write_day(&db, "b", 1);
    let writer = File::options().append(true).open(db.path("in/a.csv")).unwrap();
    count_days(&mut db, ", follow = true");
    assert!(db.view().is_empty());
    drop(writer);
    eventually("the first day was closed", || db.view() == ["3"]);
}

#[test]
fn files_that_overlap_in_time_all_hold_on() {
    let mut db = Database::new();
    db.write("in/a.csv", csv([(0, 0, 10), (1, 0, 100)]));
    db.write("in/b.csv", csv([(0, 0, 20), (1, 0, 2 * DAY), (2, 0, 2 * DAY + 1)]));
    count_days(&mut db, ", follow = true");
    assert!(db.view().is_empty());
    db.append("in/a.csv", &format!("2,0,{}\n3,0,{}\n4,0,{}\n", time(200), time(2 * DAY), time(2 * DAY + 1)));
    db.run("WAIT");
    assert_eq!(db.view(), ["4"]);
}

/// More than are looked at before reading begins, and named against the order of their times.
#[test]
fn thousands_of_files_lose_no_row_in_whatever_order_they_are_named() {
    const FILES: i64 = 2500;
    for (options, closed) in [("", 25), (", follow = true", 24)] {
        let mut db = Database::new();
        let written = std::time::SystemTime::now() - std::time::Duration::from_secs(3600);
        for file in 0..FILES {
            let name = format!("in/{}.csv", FILES - file);
            let start = file * DAY / 100;
            db.write(&name, csv([(0, 0, start), (1, 0, start + 1)]));
            let modified = written + std::time::Duration::from_secs(file as u64);
            File::open(db.path(&name)).unwrap().set_modified(modified).unwrap();
        }
        count_days(&mut db, options);
        assert_eq!(db.view(), vec!["200"; closed]);
    }
}
