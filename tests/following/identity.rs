//! Files and folders that are replaced, or go away and come back.

use std::fs::rename;
use std::io::Write;
use std::time::Duration;

use super::assert_caught_up;
use crate::support::{Database, copy_folder, eventually, names_in};

fn durably_following(path: &str) -> Database {
    let mut db = Database::durable(2);
    db.write("in/day/a.csv", "n\n1\n");
    db.write("in/day/b.csv.zst", zstd::encode_all(&b"n\n2\n"[..], 0).unwrap());
    db.run(&format!(
        "CREATE STREAM s (n INT) WITH (path = '$DIR/{path}', follow = true); CREATE MATERIALIZED VIEW v AS SELECT * FROM s"
    ));
    assert_caught_up(&mut db, &["1", "2"]);
    db
}

/// Waits for longer than a file that has gone is given to come back.
fn outlast_the_grace(db: &mut Database) {
    db.run("WAIT");
    std::thread::sleep(Duration::from_millis(2100));
    db.run("WAIT");
}

fn replace(db: &Database, name: &str, contents: impl AsRef<[u8]>) {
    db.write("next", contents);
    rename(db.path("next"), db.path(name)).unwrap();
}

#[test]
fn a_folder_that_is_away_for_a_while_repeats_nothing() {
    for (path, folder) in [("in", "in"), ("in", "in/day"), ("in/*/*.csv*", "in")] {
        let mut db = durably_following(path);
        rename(db.path(folder), db.path("away")).unwrap();
        outlast_the_grace(&mut db);
        rename(db.path("away"), db.path(folder)).unwrap();
        db.append("in/day/a.csv", "3\n");
        assert_caught_up(&mut db, &["1", "2", "3"]);
    }
}

#[test]
fn a_folder_may_be_away_across_restarts_and_leave_an_empty_one_as_a_mount_does() {
    let mut db = durably_following("in/day");
    db.stop();
    rename(db.path("in/day"), db.path("away")).unwrap();
    std::fs::create_dir(db.path("in/day")).unwrap();
    db.start_again(2);
    outlast_the_grace(&mut db);
    db.restart(2);
    db.run("WAIT");
    // It comes back with other inodes.
    copy_folder(&db.path("away"), &db.path("back"));
    db.append("back/a.csv", "3\n");
    rename(db.path("back"), db.path("in/day")).unwrap();
    assert_caught_up(&mut db, &["1", "2", "3"]);
}

#[test]
fn a_file_that_is_extended_by_a_rename_gives_only_its_new_rows() {
    let mut db = durably_following("in");
    replace(&db, "in/day/a.csv", "n\n1\n3\n");
    assert_caught_up(&mut db, &["1", "2", "3"]);
    let frames = ["n\n2\n", "4\n"].map(|text| zstd::encode_all(text.as_bytes(), 0).unwrap());
    replace(&db, "in/day/b.csv.zst", frames.concat());
    assert_caught_up(&mut db, &["1", "2", "3", "4"]);
    db.stop();
    replace(&db, "in/day/a.csv", "n\n1\n3\n5\n");
    db.start_again(2);
    assert_caught_up(&mut db, &["1", "2", "3", "4", "5"]);
}

#[test]
fn a_file_that_is_replaced_by_one_that_differs_in_its_middle_is_read_from_its_start() {
    let mut db = durably_following("in");
    let with_middle = |middle: i32| format!("n\n{0}{middle}\n{0}", "0\n".repeat(500));
    for middle in [7, 8] {
        replace(&db, "in/day/c.csv", with_middle(middle));
        db.run("WAIT");
    }
    assert_eq!(db.sorted("SELECT n FROM v WHERE n > 2"), ["7", "8"]);
}

#[test]
fn a_rotated_log_s_successor_is_new_though_it_starts_alike() {
    let mut db = durably_following("in/day/*.csv*");
    rename(db.path("in/day/a.csv"), db.path("in/day/a.old")).unwrap();
    // A file's times move only with the kernel's ticks.
    std::thread::sleep(Duration::from_millis(30));
    replace(&db, "in/day/a.csv", "n\n1\n3\n");
    assert_caught_up(&mut db, &["1", "1", "2", "3"]);
}

#[test]
fn a_longer_file_gives_only_its_new_rows_though_the_one_that_it_replaces_is_kept() {
    let mut db = durably_following("in/day/*.csv*");
    std::fs::hard_link(db.path("in/day/a.csv"), db.path("linked")).unwrap();
    replace(&db, "in/day/a.csv", "n\n1\n3\n");
    assert_caught_up(&mut db, &["1", "2", "3"]);
    db.write("next", "n\n1\n3\n4\n");
    rename(db.path("in/day/a.csv"), db.path("in/day/a.bak")).unwrap();
    rename(db.path("next"), db.path("in/day/a.csv")).unwrap();
    assert_caught_up(&mut db, &["1", "2", "3", "4"]);
}

#[test]
fn a_rotated_log_is_read_for_as_long_as_its_writer_has_it_open() {
    let mut db = durably_following("in/day/*.csv*");
    let mut log = std::fs::File::options().append(true).open(db.path("in/day/a.csv")).unwrap();
    rename(db.path("in/day/a.csv"), db.path("in/day/a.old")).unwrap();
    outlast_the_grace(&mut db);
    log.write_all(b"3\n").unwrap();
    assert_caught_up(&mut db, &["1", "2", "3"]);
}

#[test]
fn a_file_that_is_moved_out_and_back_repeats_nothing_while_a_copy_is_new() {
    let mut db = durably_following("in");
    rename(db.path("in/day/a.csv"), db.path("away")).unwrap();
    outlast_the_grace(&mut db);
    db.append("away", "3\n");
    rename(db.path("away"), db.path("in/day/a.csv")).unwrap();
    assert_caught_up(&mut db, &["1", "2", "3"]);
    rename(db.path("in/day/a.csv"), db.path("away")).unwrap();
    outlast_the_grace(&mut db);
    replace(&db, "in/day/a.csv", "n\n1\n3\n");
    assert_caught_up(&mut db, &["1", "1", "2", "3", "3"]);
}

#[test]
fn files_that_are_done_take_little_and_those_that_are_deleted_nothing() {
    const FILES: u64 = 1500;
    let mut db = durably_following("in");
    let saved_bytes = |db: &mut Database| -> u64 {
        db.restart(2);
        names_in(&db.path("data"))
            .iter()
            .map(|name| db.path("data").join(name).metadata().map_or(0, |file| file.len()))
            .sum()
    };
    db.run("DROP MATERIALIZED VIEW v; CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s; WAIT");
    let before = saved_bytes(&mut db);
    for n in 0..FILES {
        db.write(&format!("in/day/{n}.csv"), format!("n\n{n}\n"));
    }
    assert_caught_up(&mut db, &["1502"]);
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let open = descriptors.filter(|link| link.path().read_link().is_ok_and(|file| file.starts_with(db.path("in"))));
    assert!(open.count() <= 70);
    // Some of these have long lost their readers.
    for n in 0..FILES {
        db.append(&format!("in/day/{n}.csv"), "0\n");
    }
    assert_caught_up(&mut db, &["3002"]);
    assert!(saved_bytes(&mut db) < before + 300 * FILES);
    for n in 0..FILES {
        std::fs::remove_file(db.path(&format!("in/day/{n}.csv"))).unwrap();
    }
    eventually("they were forgotten", || {
        outlast_the_grace(&mut db);
        saved_bytes(&mut db) < before + 5000
    });
    assert_caught_up(&mut db, &["3002"]);
}

#[test]
fn many_files_that_are_done_fit_in_little_memory() {
    let mut db = Database::with_memory_limit(32);
    for n in 0..5000 {
        db.write(&format!("in/{n}.json"), "{\"n\": 1}\n");
    }
    db.run(
        "CREATE STREAM s (n INT) WITH (path = '$DIR/in', follow = true);
         CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM s",
    );
    assert_caught_up(&mut db, &["5000"]);
}
