//! What is written outside the data folder must survive a loss of power too.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{Database, names_in, plait};

/// Takes the place of the C library's calls, and prints the path of everything that is synced.
const SPY: &str = r#"
#include <stdio.h>
#include <unistd.h>
int fsync(int descriptor) {
    char link[64], path[4096];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    int length = readlink(link, path, sizeof path);
    dprintf(1, "%.*s\n", length, path);
    return 0;
}
int fdatasync(int descriptor) { return fsync(descriptor); }
"#;

#[test]
fn dead_letters_and_the_names_of_new_files_and_folders_are_synced() {
    let db = Database::new();
    db.write("spy.c", SPY);
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-o", "spy.so", "spy.c"]).current_dir(db.path("")).status();
    assert!(built.unwrap().success());
    db.write("a.csv", "n\n1\nx\n");
    for folder in ["letters", "copies", "sinks"] {
        std::fs::create_dir(db.path(folder)).unwrap();
    }
    let script =
        "CREATE STREAM s (n INT) WITH (path = '$DIR/a.csv', on_error = 'skip', dead_letter = '$DIR/letters/bad');
                  COPY s TO '$DIR/copies/a.csv';
                  CREATE SINK k WITH (path = '$DIR/sinks/new/k', format = 'csv') AS SELECT * FROM s";
    let output = plait(&["-c", &db.expand(script)]).env("LD_PRELOAD", db.path("spy.so")).output().unwrap();
    let synced = String::from_utf8(output.stdout).unwrap();
    for name in ["letters", "letters/bad", "copies", "sinks", "sinks/new", "sinks/new/k"] {
        assert!(
            synced.lines().any(|path| db.path(name).canonicalize().unwrap() == std::path::Path::new(path)),
            "{name}: {synced}"
        );
    }
}

#[test]
fn the_data_folder_is_its_owner_s_alone() {
    let mut db = Database::durable(1);
    db.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1); CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t");
    db.stop();
    let paths = |db: &Database| {
        let files = names_in(&db.path("data")).into_iter().filter(|name| name != "lock");
        files.map(|name| db.path("data").join(name)).chain([db.path("data")]).collect::<Vec<_>>()
    };
    for _ in ["when it is new", "when it was open to all"] {
        for path in paths(&db) {
            let mode = path.metadata().unwrap().permissions().mode();
            assert_eq!(mode & 0o077, 0, "{}", path.display());
            std::fs::set_permissions(&path, std::fs::Permissions::from_mode(mode | 0o055)).unwrap();
        }
        db.start_again(1);
        db.stop();
    }
}
