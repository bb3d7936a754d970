//! Folders that 0.1.0 wrote in states that one process's views do not reach. Each has the scripts that made it.

use std::path::{Path, PathBuf};

use crate::support::{Cluster, Database, copy_folder, names_in};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/durability/format-1").join(name)
}

fn read(name: &str, file: &str) -> String {
    std::fs::read_to_string(fixture(name).join(file)).unwrap()
}

fn copy_of(name: &str) -> Database {
    assert!(read(name, "data/manifest").starts_with("plait data 1 "));
    let db = Database::new();
    copy_folder(&fixture(name), &db.path(""));
    db
}

fn views(db: &mut Database) -> Vec<(String, Vec<String>)> {
    let names = db.sorted("SELECT name FROM plait.queries");
    names.into_iter().map(|name| (name.clone(), db.sorted(&format!("SELECT * FROM {name}")))).collect()
}

/// The views of a run that was never stopped. 0.1.0 was stopped after the first two scripts, and killed after the third.
fn unbroken(name: &str) -> Vec<(String, Vec<String>)> {
    let mut db = Database::new();
    for script in ["1-create.sql", "2-change.sql", "3-log.sql", "4-go-on.sql"] {
        db.run(&read(name, script));
    }
    let views = views(&mut db);
    assert!(views.iter().all(|(_, rows)| !rows.is_empty()), "{views:?}");
    views
}

#[test]
fn a_shared_join_goes_on_and_is_still_shared() {
    assert_eq!(read("shared-join", "data/manifest").matches("\"hosted\"").count(), 3);
    let expected = unbroken("shared-join");
    // The second start reads what the migration wrote, and the third a checkpoint of today's.
    for crashes in [false, true] {
        let mut db = copy_of("shared-join");
        db.start_again(3);
        if crashes {
            db.crash();
            db.start_again(1);
        }
        db.run(&read("shared-join", "4-go-on.sql"));
        assert_eq!(views(&mut db), expected);
        assert!(db.explain("near").contains("with far, later"), "{}", db.explain("near"));
        db.restart(2);
        assert_eq!(views(&mut db), expected);
    }
}

#[test]
fn the_state_of_three_nodes_goes_on_in_one_process() {
    assert!(read("cluster", "data/manifest").contains("\"shares\""));
    let mut db = copy_of("cluster");
    db.start_again(2);
    db.run(&read("cluster", "4-go-on.sql"));
    db.restart(1);
    assert_eq!(views(&mut db), unbroken("cluster"));
}

#[test]
fn the_state_of_three_nodes_goes_on_in_two_and_then_in_three() {
    let mut db = Database::new();
    let mut cluster = Cluster::new(&db.path(""));
    copy_folder(&fixture("cluster").join("data"), &cluster.path("data"));
    cluster.start(&["", ""]);
    db.cluster = Some(cluster);
    db.run(&read("cluster", "4-go-on.sql"));
    let expected = unbroken("cluster");
    assert_eq!(views(&mut db), expected);
    db.nodes().stop();
    db.nodes().start(&["", "", ""]);
    assert_eq!(views(&mut db), expected);
}

/// It was killed between showing two files of one checkpoint.
#[test]
fn a_file_sink_in_mid_commit_shows_each_row_once() {
    let hidden = |db: &Database| names_in(&db.path("out")).iter().filter(|name| name.starts_with('.')).count();
    let mut db = copy_of("file-sink");
    assert_eq!(db.output("out"), ["1", "2"]);
    assert_eq!(hidden(&db), 2);
    db.start_again(2);
    db.run("INSERT INTO s VALUES (5); WAIT");
    assert_eq!(db.output("out"), ["1", "2", "3", "4", "5"]);
    assert_eq!(hidden(&db), 0);
}
