//! Every version must open the data folders that earlier ones wrote, and go on from them.
//!
//! A folder in `tests/data-folders` is never written again, and neither are its scripts.

use std::path::{Path, PathBuf};

use crate::kafka::cluster::{Topic, numbered};
use crate::support::{Shell, copy_folder, names_in, output_in};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data-folders").join(name)
}

/// A source and a sink on the mock cluster, which gives a topic no id.
struct Topics([Topic; 2]);

impl Topics {
    fn new() -> Self {
        let topics = Self([Topic::on_mock(2), Topic::on_mock(1)]);
        topics.0[0].fill(numbered(0..6));
        topics
    }

    fn shell(&self, folder: &Path, workers: usize) -> Shell {
        let mut command = Shell::command(folder, workers);
        for (role, topic) in ["SOURCE", "SINK"].iter().zip(&self.0) {
            command.env(format!("{role}_BROKERS"), &topic.brokers).env(format!("{role}_TOPIC"), &topic.name);
        }
        Shell::of(&mut command)
    }
}

fn script(folder: &Path, name: &str) -> String {
    std::fs::read_to_string(folder.join(name)).unwrap()
}

/// Its views and sinks are saved twice, so that their files have changes too. Its last commits are only in the log.
fn write(folder: &Path, topics: &Topics) {
    for (name, is_killed) in [("1-create.sql", false), ("2-change.sql", false), ("3-log.sql", true)] {
        let mut shell = topics.shell(folder, 2);
        shell.ask(&script(folder, name));
        if is_killed { drop(shell.kill()) } else { assert_eq!(shell.signal("TERM").0, Some(0)) }
    }
}

/// Gives each query more input, and then reads every table, view and sink.
fn go_on(folder: &Path, topics: &Topics) -> Vec<Vec<String>> {
    topics.0[0].fill(numbered(6..10));
    let followed = folder.join("followed.csv");
    std::fs::write(&followed, script(folder, "followed.csv") + &script(folder, "more.txt")).unwrap();
    let mut shell = topics.shell(folder, 3);
    shell.ask(&script(folder, "4-go-on.sql"));
    let names =
        shell.ask("SELECT name FROM plait.queries WHERE kind <> 'sink' UNION ALL SELECT 't' UNION ALL SELECT 'copied'");
    let read = |name: &String| {
        [vec![name.clone()], shell.ask(&format!("SELECT * FROM {}", name.split('"').nth(3).unwrap()))].concat()
    };
    let mut all: Vec<Vec<String>> = names.iter().map(read).collect();
    all.push(shell.ask("SELECT name, status, result_rows FROM plait.queries WHERE name <> 'expiring'"));
    all.push(shell.ask("SELECT late FROM plait.queries WHERE name IN ('by_rows', 'joined')"));
    all.push(shell.ask("SELECT DISTINCT operator FROM plait.operators WHERE operator <> 'Replace'"));
    all.push(output_in(&folder.join("out")));
    all.push(topics.0[1].messages().pop().into_iter().collect());
    all
}

fn inputs_only(name: &str, to: &Path) {
    copy_folder(&fixture(name), to);
    ["data", "out"].iter().for_each(|written| drop(std::fs::remove_dir_all(to.join(written))));
}

#[test]
fn each_committed_folder_goes_on_as_one_that_this_version_wrote() {
    let names = names_in(&fixture(""));
    assert!(names.contains(&"1".to_owned()));
    for name in names {
        let ([old, new], topics) = ([0; 2].map(|_| tempfile::tempdir().unwrap()), Topics::new());
        copy_folder(&fixture(&name), old.path());
        inputs_only(&name, new.path());
        // In format 1, every query dropped this row.
        let changes = script(new.path(), "2-change.sql").replace(", (99, 1, '2024-01-01 00:00:02')", "");
        std::fs::write(new.path().join("2-change.sql"), changes).unwrap();
        write(new.path(), &topics);
        let (mut expected, mut found) = (go_on(new.path(), &topics), go_on(old.path(), &Topics::new()));
        let late = |counts: [u32; 2]| counts.map(|count| format!("{{\"late\":{count}}}"));
        assert_eq!(expected.remove(expected.len() - 4), late([0, 1]));
        assert_eq!(found.remove(found.len() - 4), late([1, 2]));
        // A view of format 1 has no copy of its results, and so keeps those of a row that is updated after its ttl.
        let expiring = found.iter_mut().find(|rows| rows[0].contains("expiring")).unwrap();
        assert_eq!(expiring.extract_if(.., |row| row.starts_with("{\"id\":2,")).count(), 2);
        assert_eq!(found.len(), expected.len());
        found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected, "in folder {name}"));
        assert!(
            found.iter().all(|rows| rows.len() > 1 || !rows[0].starts_with("{\"name")),
            "a view is empty: {found:?}"
        );
        let operators = "Age Aggregate Filter Hold Limit MeshJoin MultiJoin Net Number Project Repeat Scan Spread Stamp TopN Union Upsert Versions";
        assert!(
            operators.split(' ').all(|operator| found[found.len() - 3].concat().contains(operator)),
            "{:?}",
            found[found.len() - 3]
        );
    }
}

#[test]
#[ignore = "writes the data folder of a new fixture"]
fn write_those_that_have_no_data_yet() {
    for name in names_in(&fixture("")).iter().filter(|name| !fixture(name).join("data").exists()) {
        write(&fixture(name), &Topics::new());
    }
}
