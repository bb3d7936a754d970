//! File sinks across restarts, and signals.

use crate::support::{Database, Shell, copy_folder, eventually, names_in, output_in};

fn with_sink(options: &str) -> Database {
    let mut db = Database::durable(2);
    db.run(&format!(
        "SET checkpoint_interval = '1h'; CREATE STREAM s (n INT);
         CREATE SINK out WITH (path = '$DIR/out', format = 'csv', roll_interval = '1ms'{options}) AS SELECT * FROM s"
    ));
    db
}

#[test]
fn output_shows_only_once_a_checkpoint_has_it() {
    let mut db = with_sink("");
    db.run("INSERT INTO s VALUES (1)");
    eventually("a file was staged", || names_in(&db.path("out")).iter().any(|name| name.starts_with(".part")));
    assert!(db.output("out").is_empty());
    db.run("WAIT");
    assert_eq!(db.output("out"), ["1"]);
    db.run("INSERT INTO s VALUES (2)");
    db.restart(1);
    assert_eq!(db.output("out"), ["1", "2"]);
    db.run("INSERT INTO s VALUES (3); DROP SINK out");
    assert_eq!(db.output("out"), ["1", "2", "3"]);
    assert!(names_in(&db.path("out")).iter().all(|name| name.starts_with("part")));
}

#[test]
fn at_least_once_shows_output_sooner_and_repeats_it_after_a_crash() {
    let mut db = with_sink(", guarantee = 'at_least_once'");
    db.run("INSERT INTO s VALUES (1)");
    eventually("the row showed", || db.output("out") == ["1"]);
    db.crash();
    db.start_again(2);
    db.run("WAIT");
    assert_eq!(db.output("out"), ["1", "1"]);
}

#[test]
fn exactly_once_needs_a_data_folder() {
    let sink = "CREATE SINK out WITH (path = '$DIR/out', format = 'csv', guarantee = 'exactly_once') AS SELECT 1";
    Database::new().fails(sink, "only with a data folder");
}

#[test]
fn a_sink_that_has_finished_is_published_by_itself_and_does_not_run_again() {
    let mut db = Database::durable(2);
    db.write("n.csv", "n\n1\n2\n3\n");
    db.run(
        "SET checkpoint_interval = '1h'; CREATE STREAM s (n INT);
         CREATE SINK whole WITH (path = '$DIR/whole', format = 'csv') AS SELECT * FROM '$DIR/n.csv';
         CREATE SINK first WITH (path = '$DIR/first', format = 'csv') AS SELECT * FROM s LIMIT 2; INSERT INTO s VALUES (7)",
    );
    eventually("it was published", || db.output("whole").len() == 3);
    for n in 8..10 {
        db.restart(2);
        db.run(&format!("INSERT INTO s VALUES ({n}); WAIT"));
    }
    assert_eq!([db.output("whole"), db.output("first")].concat(), ["1", "2", "3", "7", "8"]);
    assert_eq!(db.rows("SELECT status FROM plait.queries"), ["finished", "finished"]);
}

#[test]
fn a_signal_takes_a_last_checkpoint_and_is_no_failure() {
    let folder = tempfile::tempdir().unwrap();
    let sink = "CREATE SINK IF NOT EXISTS out WITH (path = 'out', format = 'csv') AS SELECT * FROM s";
    for (n, (signal, doing)) in
        (1..).zip([("TERM", ""), ("INT", ""), ("TERM", "SELECT * FROM s"), ("INT", "SELECT * FROM s")])
    {
        let mut shell = Shell::start(folder.path(), 2);
        shell.ask(&format!(
            "SET checkpoint_interval = '1h'; CREATE STREAM IF NOT EXISTS s (n INT); {sink}; INSERT INTO s VALUES ({n})"
        ));
        shell.send(doing);
        let (status, errors) = shell.signal(signal);
        assert!(status == Some(0) && !errors.contains("error"), "{status:?}: {errors}");
        assert_eq!(output_in(&folder.path().join("out")), (1..=n).map(|n| n.to_string()).collect::<Vec<_>>());
    }
}

#[test]
fn relative_paths_mean_the_same_from_another_working_folder() {
    let folder = tempfile::tempdir().unwrap();
    Shell::start(folder.path(), 1)
        .ask("CREATE STREAM s (n INT); CREATE SINK out WITH (path = 'out', format = 'csv') AS SELECT * FROM s");
    let data = folder.path().join("data");
    crate::support::run(&["--data-dir", data.to_str().unwrap(), "-c", "INSERT INTO s VALUES (1)"], "").output();
    assert_eq!(output_in(&folder.path().join("out")), ["1"]);
}

#[test]
fn a_statement_that_a_signal_cuts_short_says_so_and_leaves_nothing() {
    let db = Database::new();
    db.write("n.csv", "n\n".to_owned() + &"1\n".repeat(1000));
    let mut shell = Shell::start(&db.path(""), 1);
    shell.send("CREATE STREAM s WITH (path = 'n.csv', rate = 1); COPY s TO 'copy.csv'");
    eventually("it had begun", || names_in(&db.path("")).len() == 3);
    let (status, errors) = shell.signal("TERM");
    assert!(status == Some(0) && errors.contains("while a statement was running"), "{status:?}: {errors}");
    assert_eq!(names_in(&db.path("")), ["data", "n.csv"]);
}

#[test]
fn a_crash_leaves_no_unfinished_file_behind() {
    let (db, sink) = (
        Database::new(),
        "CREATE SINK out WITH (path = 'out', format = 'csv', guarantee = 'at_least_once') AS SELECT * FROM s",
    );
    let mut shell = Shell::start(&db.path(""), 1);
    shell.ask(&format!("SET checkpoint_interval = '1h'; CREATE STREAM s (n INT); {sink}; INSERT INTO s VALUES (1); WAIT; INSERT INTO s VALUES (2)"));
    eventually("a second file was begun", || names_in(&db.path("out")).len() == 2);
    shell.kill();
    assert_eq!(Shell::start(&db.path(""), 1).end().0, Some(0));
    assert!(names_in(&db.path("out")).iter().all(|name| name.starts_with("part")));
    assert_eq!(db.output("out")[0], "1");
}

#[test]
fn dropping_a_sink_that_has_failed_says_where_its_output_ends() {
    let mut db = Database::durable(1);
    db.write("s.csv", "n\n1\n");
    db.run("CREATE STREAM s WITH (path = '$DIR/s.csv', follow = true)");
    db.run("CREATE SINK out WITH (path = '$DIR/out', format = 'csv') AS SELECT 10 / n FROM s; WAIT");
    db.append("s.csv", "oops\n");
    db.fails("WAIT", "oops");
    db.run("DROP SINK out");
    assert!(db.notices().contains("its output ends at its last checkpoint") && db.output("out") == ["10"]);
}

fn back_up(db: &mut Database) {
    db.stop();
    copy_folder(&db.path("data"), &db.path("backup"));
    db.start_again(2);
}

fn restore_backup(db: &mut Database) {
    db.stop();
    std::fs::remove_dir_all(db.path("data")).unwrap();
    copy_folder(&db.path("backup"), &db.path("data"));
    db.start_again(2);
}

#[test]
fn what_was_published_after_a_backup_stays_when_that_is_restored() {
    let mut db = with_sink("");
    db.run("INSERT INTO s VALUES (1); WAIT");
    back_up(&mut db);
    db.run("INSERT INTO s VALUES (2); WAIT; INSERT INTO s VALUES (3); WAIT");
    restore_backup(&mut db);
    assert!(db.notices().contains("out has files that the data folder does not know of"));
    db.run("INSERT INTO s VALUES (4); WAIT");
    db.restart(2);
    db.run("INSERT INTO s VALUES (5); WAIT");
    assert_eq!(db.output("out"), ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_restored_sink_that_has_gone_on_survives_a_crash() {
    let mut db = with_sink("");
    db.run("INSERT INTO s VALUES (1); WAIT");
    back_up(&mut db);
    db.run("INSERT INTO s VALUES (2); WAIT");
    restore_backup(&mut db);
    db.run("INSERT INTO s VALUES (3)");
    db.crash();
    db.start_again(2);
    db.run("INSERT INTO s VALUES (4); WAIT");
    assert_eq!(db.output("out"), ["1", "2", "3", "4"]);
}

#[test]
fn a_restored_sink_gives_no_name_again_that_a_reader_has_taken_away() {
    let mut db = with_sink("");
    back_up(&mut db);
    db.run("INSERT INTO s VALUES (1); WAIT");
    let taken = names_in(&db.path("out"));
    std::fs::remove_file(db.path("out").join(&taken[0])).unwrap();
    restore_backup(&mut db);
    db.run("INSERT INTO s VALUES (2); WAIT");
    assert_eq!(db.output("out"), ["2"]);
    assert_ne!(names_in(&db.path("out")), taken);
}

#[test]
fn a_restored_sink_that_would_repeat_rows_says_how_to_go_on() {
    let mut db = Database::durable(2);
    db.write("a.csv", "n\n1\n");
    db.run(
        "CREATE STREAM s WITH (path = '$DIR/a.csv', follow = true);
         CREATE SINK out WITH (path = '$DIR/out', format = 'csv') AS SELECT * FROM s; WAIT",
    );
    back_up(&mut db);
    db.append("a.csv", "2\n");
    db.run("WAIT");
    restore_backup(&mut db);
    db.append("a.csv", "3\n");
    db.fails("WAIT", "-000000001 on out of the folder and start plait again");
    assert_eq!(db.output("out"), ["1", "2"]);
    std::fs::remove_file(db.path("out").join(&names_in(&db.path("out"))[1])).unwrap();
    db.restart(2);
    db.run("WAIT");
    assert_eq!(db.output("out"), ["1", "2", "3"]);
}

#[test]
fn a_sink_that_is_restored_from_a_copy_of_a_running_folder_replays_no_row_twice() {
    let mut db = Database::durable(2);
    db.run(
        "SET checkpoint_interval = '1h'; CREATE STREAM s (n INT);
         CREATE SINK out WITH (path = '$DIR/out', format = 'csv') AS SELECT * FROM s; INSERT INTO s VALUES (1)",
    );
    copy_folder(&db.path("data"), &db.path("backup"));
    db.run("WAIT");
    restore_backup(&mut db);
    db.fails("WAIT", "would repeat or contradict their rows");
    assert_eq!(db.output("out"), ["1"]);
}
