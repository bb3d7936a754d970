//! Runs the SQL that the repository ships.

use insta::assert_snapshot;

use crate::support::{Database, plait, run};

#[test]
fn the_demo_ends_by_itself_and_shows_a_reorder() {
    let output = run(&["demo"], "").output();
    assert!(output.contains("4 inputs, dp_pick") && output.contains("reordered  cycle"), "{output}");
}

#[test]
fn each_query_gives_its_known_result() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/queries")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let names: Vec<String> = names.filter(|name| name.ends_with(".sql") && name != "demo.sql").collect();
    assert!(!names.is_empty());
    for name in names {
        assert_snapshot!(name.clone(), run(&["-f", &format!("queries/{name}")], "").output());
    }
}

#[test]
fn the_tpcds_views_give_the_same_rows_fused_and_unfused() {
    for view in ["returns", "star"] {
        let count = |setting: &str| {
            let (file, query) = (format!("tpcds/{view}.sql"), format!("SELECT count(*) AS n FROM {view}"));
            let mut command =
                plait(&["--format", "csv", "-c", setting, "-f", "tpcds/streams.sql", "-f", &file, "-c", &query]);
            let output = String::from_utf8(command.env("TPCDS_SCALE", "0.01").output().unwrap().stdout).unwrap();
            output.trim_start_matches("n\n").trim().parse::<u64>().unwrap()
        };
        let fused = count("SET multi_join = on");
        assert!(fused > 0);
        assert_eq!(count("SET multi_join = off"), fused, "{view}");
    }
}

/// The blocks of SQL in a page, as one script.
pub fn sql_in(page: &str) -> String {
    let text = std::fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    text.split("```sql\n").skip(1).filter_map(|block| block.split("```").next()).collect()
}

#[test]
fn the_sql_in_the_docs_runs() {
    let pages = [
        ("README.md", "12.50"),
        ("docs/tutorial.md", "10.00"),
        ("docs/migrating.md", "running"),
        ("docs/sql.md", "_diff"),
        ("docs/documents.md", "jam"),
        ("docs/window-functions.md", "7.50"),
        ("docs/time.md", "NULL"),
        ("docs/sharing.md", "with at_once"),
    ];
    for (page, expected) in pages {
        assert!(run(&[], &sql_in(page)).output().contains(expected), "{page}");
    }
}

#[test]
fn the_readme_shows_the_job_that_the_script_runs() {
    assert!(include_str!("../README.md").contains(include_str!("../scripts/postgres/job.sql")));
}

#[test]
fn the_sql_in_the_docs_runs_on_the_files_that_it_names() {
    let mut db = Database::new();
    db.write("orders.csv", "user_id\n7\n");
    db.run("COPY (SELECT 7 AS id, 'seven' AS title) TO '$DIR/users.parquet'");
    std::fs::copy(db.path("users.parquet"), db.path("documents.parquet")).unwrap();
    std::fs::create_dir(db.path("logs")).unwrap();
    db.run("COPY (SELECT 7 AS user_id, TIMESTAMP '2025-01-01 00:00:00' AS at) TO '$DIR/logs/a.json.gz'");
    for page in ["docs/files.md", "docs/memory.md"] {
        let mut command = plait(&["-c", "CREATE TABLE requests AS SELECT 1 AS id, 7 AS document", "-c", &sql_in(page)]);
        let output = command.current_dir(db.path("")).output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("seven"), "{output:?}");
    }
    assert_eq!(db.rows("FROM '$DIR/counts.parquet'"), ["7|1"]);
}
