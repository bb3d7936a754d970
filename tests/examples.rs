//! Runs the SQL that the repository ships.

use insta::assert_snapshot;

use crate::support::{plait, run};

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

#[test]
fn the_sql_in_the_readme_and_the_reference_runs() {
    for (page, expected) in [
        (include_str!("../README.md"), "12.50"),
        (include_str!("../docs/sql.md"), "_diff"),
        (include_str!("../docs/time.md"), "NULL"),
        (include_str!("../docs/sharing.md"), "with at_once"),
    ] {
        let script: String = page.split("```sql\n").skip(1).filter_map(|block| block.split("```").next()).collect();
        assert!(run(&[], &script).output().contains(expected));
    }
}
