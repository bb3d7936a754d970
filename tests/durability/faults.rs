//! Damage, full disks, and folders that must not be opened.

use std::process::Stdio;

use plait::Engine;

use crate::support::{Database, Shell, copy_folder, names_in};

#[test]
fn any_damaged_file_is_named_and_never_read_as_data() {
    let mut db = Database::durable(2);
    db.run(
        "CREATE TABLE t (k INT, s VARCHAR); CREATE STREAM e (k INT); INSERT INTO t VALUES (1, 'a'), (2, 'b');
         CREATE MATERIALIZED VIEW v AS SELECT s, count(*) AS n FROM t JOIN e USING (k) GROUP BY s; INSERT INTO e VALUES (1)",
    );
    db.restart(2);
    db.run("INSERT INTO e VALUES (1), (2)");
    db.crash();
    let (data, sound) = (db.path("data"), db.path("sound"));
    copy_folder(&data, &sound);
    let names: Vec<String> = names_in(&data).into_iter().filter(|name| name != "lock").collect();
    assert!(names.len() >= 9, "{names:?}");
    for name in names {
        let bytes = std::fs::read(sound.join(&name)).unwrap();
        let flipped = |at: usize| Some([&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat());
        let cut = |at: usize| Some(bytes[..at].to_vec());
        let last = bytes.len() - 1;
        for damaged in
            [flipped(0), flipped(5), flipped(last / 2), flipped(last), cut(0), cut(last / 2), cut(last), None]
        {
            damaged
                .map_or_else(|| std::fs::remove_file(data.join(&name)), |bytes| std::fs::write(data.join(&name), bytes))
                .unwrap();
            let error = db
                .open(Engine::builder().workers(1))
                .and_then(|()| db.try_rows("SELECT * FROM v"))
                .expect_err(&name)
                .to_string();
            assert!(error.contains(&format!("{name} is damaged")), "{name}: {error}");
            db.stop();
            std::fs::copy(sound.join(&name), data.join(&name)).unwrap();
        }
    }
    db.start_again(2);
    assert_eq!(db.view(), ["a|2", "b|1"]);
}

#[test]
fn what_a_crash_left_unfinished_is_dropped() {
    let mut db = Database::durable(2);
    db.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)");
    db.stop();
    for name in names_in(&db.path("data"))
        .iter()
        .filter(|name| name.starts_with('0'))
        .chain(&["manifest.next".into(), "000000000999.state".into()])
    {
        db.append(&format!("data/{name}"), &"half a write".repeat(9));
    }
    db.write("data/notes.log", "not plait's");
    for n in 2..4 {
        db.start_again(2);
        db.run(&format!("INSERT INTO t VALUES ({n})"));
        db.stop();
    }
    db.start_again(2);
    assert_eq!(db.sorted("SELECT * FROM t"), ["1", "2", "3"]);
    assert!(!db.path("data/000000000999.state").exists() && db.path("data/notes.log").exists());
}

#[test]
fn a_folder_that_is_in_use_or_newer_is_refused() {
    let mut db = Database::durable(1);
    let second = Shell::start(&db.path(""), 1).end();
    assert!(second.0 == Some(1) && second.1.contains("is in use by another plait"), "{second:?}");
    db.stop();
    db.write("data/manifest", "plait data 3 whatever comes then\n");
    let error = db.open(Engine::builder()).unwrap_err().to_string();
    assert!(error.contains("has format version 3, and this plait reads up to 2"), "{error}");
}

/// Its writes fail past 200 kB of any one file.
fn with_little_room(db: &Database) -> Shell {
    let mut command = std::process::Command::new("sh");
    command.args([
        "-c",
        "trap '' XFSZ; ulimit -f 400; exec \"$0\" --data-dir data --format json",
        env!("CARGO_BIN_EXE_plait"),
    ]);
    Shell::of(command.current_dir(db.path("")).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))
}

#[test]
fn a_failed_write_says_so_and_leaves_the_last_checkpoint_whole() {
    let mut db = Database::durable(2);
    db.run(
        "SET checkpoint_interval = '10ms'; CREATE TABLE t (n INT, s VARCHAR); INSERT INTO t VALUES (1, 'a');
         CREATE MATERIALIZED VIEW v AS SELECT n, repeat(s, 1000) AS s FROM t",
    );
    db.stop();

    let mut shell = with_little_room(&db);
    shell.send("INSERT INTO t VALUES (2, 'b'); INSERT INTO t VALUES (3, repeat('c', 900000))");
    let (status, errors) = shell.end();
    assert!(
        status == Some(1) && errors.contains("nothing was committed: cannot write") && errors.contains(".log"),
        "{errors}"
    );

    let mut shell = with_little_room(&db);
    shell.ask("INSERT INTO t VALUES (4, repeat('d', 900))");
    assert_eq!(shell.ask("SELECT count(*) AS n FROM v"), [r#"{"n":3}"#]);
    let (status, errors) = shell.end();
    assert!(
        status == Some(1) && errors.contains("a checkpoint failed, and the last one still holds: cannot write"),
        "{errors}"
    );

    db.start_again(2);
    assert_eq!(db.sorted("SELECT n, length(s) FROM v"), ["1|1000", "2|1000", "4|900000"]);
}
