use super::net_output;
use crate::support::{Database, eventually};

const SINK: &str = "CREATE SINK out WITH (path = '$DIR/out', format = 'csv') AS";

#[test]
fn a_sink_publishes_nothing_past_the_last_clean_epoch_and_then_the_difference() {
    let mut db = Database::durable(2);
    db.run(&format!("CREATE TABLE t (d BIGINT); {SINK} SELECT 100 / d FROM t; INSERT INTO t VALUES (1), (2); WAIT"));
    db.run("INSERT INTO t VALUES (0), (4); INSERT INTO t VALUES (5); DELETE FROM t WHERE d IN (1, 4)");
    db.fails("WAIT", "sink `out` has a bad row");
    db.restart(1);
    db.fails("WAIT", "sink `out` has a bad row");
    assert_eq!(net_output(&db), ["100", "50"]);
    db.run("DELETE FROM t WHERE d = 0; WAIT");
    assert_eq!(db.output("out")[2..], ["-1,100", "1,20"]);
}

#[test]
fn alter_frees_a_sink_that_is_stuck_and_nothing_is_lost_or_repeated() {
    for crashes in [false, true] {
        let mut db = Database::durable(2);
        db.write("s.csv", "d\n1\n");
        db.run(&format!(
            "CREATE STREAM s WITH (path = '$DIR/s.csv', follow = true); {SINK} SELECT 100 / d FROM s; WAIT"
        ));
        db.append("s.csv", "2\n0\n4\n4\n");
        db.fails("WAIT", "division by zero");
        db.restart(3);
        assert_eq!(db.output("out"), ["100"]);
        db.run("ALTER SINK out SET (on_error = 'skip')");
        if crashes {
            db.crash();
            db.start_again(1);
        }
        db.append("s.csv", "0\n5\n");
        db.run("WAIT");
        db.restart(2);
        assert_eq!(db.output("out"), ["100", "50", "25", "25", "20"]);
    }
}

#[test]
fn what_alter_has_freed_is_published_after_a_crash_with_no_further_input() {
    let mut db = Database::durable(2);
    db.run(&format!("CREATE TABLE t (d BIGINT); {SINK} SELECT 100 / d FROM t"));
    db.run("INSERT INTO t VALUES (1); INSERT INTO t VALUES (0); INSERT INTO t VALUES (5)");
    db.fails("WAIT", "division by zero");
    db.run("ALTER SINK out SET (on_error = 'skip')");
    db.crash();
    db.start_again(1);
    db.run("WAIT");
    assert_eq!(net_output(&db), ["100", "20"]);
}

#[test]
fn errors_that_were_skipped_stay_away_through_a_crash_once_skipping_is_over() {
    let mut db = Database::durable(2);
    db.run(
        "CREATE TABLE t (d BIGINT); CREATE MATERIALIZED VIEW v AS SELECT 100 / d FROM t; INSERT INTO t VALUES (0), (4)",
    );
    db.run("ALTER MATERIALIZED VIEW v SET (on_error = 'skip'); ALTER MATERIALIZED VIEW v SET (on_error = 'fail')");
    db.crash();
    db.start_again(1);
    assert_eq!(db.view(), ["25"]);
}

#[test]
fn a_sink_may_skip_the_errors_of_the_view_that_it_reads() {
    let mut db = Database::new();
    db.run(&format!(
        "CREATE TABLE t (d BIGINT); CREATE MATERIALIZED VIEW m AS SELECT 100 / d AS n FROM t; {SINK} FROM m;
         INSERT INTO t VALUES (0), (4)"
    ));
    db.fails("WAIT", "view `m` has a bad row");
    assert!(db.output("out").is_empty());
    db.run("ALTER SINK out SET (on_error = 'skip')");
    db.fails("WAIT", "view `m` has a bad row");
    assert_eq!(db.output("out"), ["1,25"]);
}

#[test]
fn a_sink_waits_for_its_folder_while_the_view_that_it_reads_goes_on() {
    for mut db in [Database::new(), Database::durable(2)] {
        db.run(&format!(
            "CREATE TABLE t (n BIGINT); CREATE MATERIALIZED VIEW m AS SELECT sum(n) AS n FROM t HAVING count(*) > 0; {SINK} FROM m;
             INSERT INTO t VALUES (1); WAIT"
        ));
        std::fs::rename(db.path("out"), db.path("away")).unwrap();
        db.run("INSERT INTO t VALUES (2)");
        eventually("it waited", || db.rows("SELECT status FROM plait.queries WHERE name = 'out'") == ["waiting"]);
        db.run("INSERT INTO t VALUES (3)");
        assert_eq!(db.number("FROM m"), 6);
        std::fs::rename(db.path("away"), db.path("out")).unwrap();
        db.run("WAIT");
        assert_eq!(net_output(&db), ["6"]);
        assert_eq!(db.rows("SELECT DISTINCT status FROM plait.queries"), ["running"]);
    }
}

#[test]
fn a_sink_whose_disk_is_away_at_a_start_waits_for_it() {
    let mut db = Database::durable(1);
    db.run("CREATE STREAM s (n INT); CREATE SINK out WITH (path = '$DIR/disk/out', format = 'csv') AS FROM s");
    db.run("INSERT INTO s VALUES (1); WAIT");
    db.stop();
    std::fs::rename(db.path("disk"), db.path("away")).unwrap();
    db.start_again(1);
    db.run("INSERT INTO s VALUES (2)");
    eventually("it waited", || db.rows("SELECT status FROM plait.queries") == ["waiting"]);
    std::fs::rename(db.path("away"), db.path("disk")).unwrap();
    db.run("WAIT");
    assert_eq!(db.output("disk/out"), ["1", "2"]);
}

#[test]
fn a_sink_that_waits_holds_up_no_writer_however_much_it_has_to_write() {
    for (mut db, input) in [(Database::new(), "t"), (Database::durable(2), "m")] {
        db.run(&format!(
            "CREATE TABLE t (n BIGINT PRIMARY KEY); CREATE MATERIALIZED VIEW m AS FROM t;
             {SINK} SELECT n, repeat('x', 3000000) AS wide FROM {input}; INSERT INTO t VALUES (0); WAIT"
        ));
        std::fs::rename(db.path("out"), db.path("away")).unwrap();
        for n in 1..=10 {
            db.run(&format!("UPDATE t SET n = {n}"));
        }
        assert_eq!(db.number("FROM m"), 10);
        std::fs::rename(db.path("away"), db.path("out")).unwrap();
        db.run("WAIT");
        let net = "SELECT n, sum(_diff) FROM '$DIR/out' GROUP BY n HAVING sum(_diff) <> 0";
        assert_eq!(db.rows(net), ["10|1"]);
    }
}

#[test]
fn dropping_a_sink_that_is_stuck_says_what_it_has_not_written() {
    let mut db = Database::durable(1);
    db.run(&format!("CREATE STREAM s (n INT); {SINK} SELECT 10 / n FROM s"));
    db.run("INSERT INTO s VALUES (1); INSERT INTO s VALUES (0), (2); DROP SINK out");
    assert!(db.notices().contains("its output ends before"));
    assert_eq!(db.output("out"), ["10"]);
}

/// A limit on the size of files stands in for the disk.
#[test]
#[cfg(target_os = "linux")]
fn a_sink_waits_for_a_full_disk_and_its_file_stays_whole() {
    use std::process::{Command, Stdio};

    for options in ["format = 'csv'", "format = 'json', compression = 'gzip'", "format = 'parquet'"] {
        let mut db = Database::new();
        let mut command = Command::new("sh");
        command.args(["-c", "trap '' XFSZ; ulimit -S -f 8; echo $$ > id; exec \"$@\"", "sh"]);
        command.args([env!("CARGO_BIN_EXE_plait"), "--workers", "1", "--format", "json"]).current_dir(db.path(""));
        let mut shell =
            crate::support::Shell::of(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let values: Vec<String> = (0..1000).map(|n| format!("({n})")).collect();
        shell.ask(&format!(
            "CREATE STREAM s (n INT); CREATE SINK out WITH (path = 'out', {options}, roll_interval = '10ms')
             AS SELECT n, md5(n::TEXT) AS digest FROM s; INSERT INTO s VALUES {}",
            values.join(", ")
        ));
        eventually("it waited", || shell.ask("SELECT status FROM plait.queries") == [r#"{"status":"waiting"}"#]);
        let lifted = Command::new("prlimit").args(["--fsize=unlimited", "--pid", db.read("id").trim()]).status();
        assert!(lifted.unwrap().success());
        shell.ask("INSERT INTO s VALUES (1000); WAIT");
        assert_eq!(shell.end().0, Some(0));
        let read = "SELECT count(*), count(DISTINCT n) FROM '$DIR/out' WHERE digest = md5(n::TEXT)";
        assert_eq!(db.rows(read), ["1001|1001"], "{options}");
    }
}
