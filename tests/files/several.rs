//! Several files as one stream: their columns, their types and their folders.

use crate::support::{Database, eventually};

fn copy(db: &mut Database, name: &str, values: &str) {
    std::fs::create_dir_all(db.path(name).parent().unwrap()).unwrap();
    db.run(&format!("COPY (SELECT {values}) TO '$DIR/{name}'"));
}

#[test]
fn columns_are_those_of_any_file() {
    for format in ["csv", "json", "parquet"] {
        let mut db = Database::new();
        for number in 1..=12 {
            let added = if number == 10 { "2.5::DOUBLE AS a, 'z' AS b" } else { "1 AS a" };
            copy(&mut db, &format!("in/{number}.{format}"), &format!("{number} AS id, {added}"));
        }
        assert_eq!(db.rows("SELECT * FROM '$DIR/in' WHERE id IN (1, 10)"), ["1|1.0|NULL", "10|2.5|z"], "{format}");
    }
}

#[test]
fn a_declared_column_is_null_in_a_file_that_lacks_it_unless_all_do() {
    for format in ["csv", "parquet"] {
        let mut db = Database::new();
        copy(&mut db, &format!("in/1.{format}"), "1 AS id");
        copy(&mut db, &format!("in/2.{format}"), "2 AS id, 'x' AS note");
        db.run("CREATE STREAM s (id BIGINT, note VARCHAR) WITH (path = '$DIR/in')");
        assert_eq!(db.rows("SELECT * FROM s"), ["1|NULL", "2|x"]);
        assert!(db.notices().contains("has no column \"note\", which reads as NULL"));
        db.fails("CREATE STREAM t (id BIGINT, nte VARCHAR) WITH (path = '$DIR/in')", "has no column \"nte\"");
    }
    let mut renamed = Database::with_stream("in/1.csv", "", "", "id,note\n1,x\n");
    renamed.write("in/2.csv", "id,remark\n2,y\n");
    renamed.run("CREATE STREAM t (id BIGINT, note VARCHAR) WITH (path = '$DIR/in')");
    renamed.fails("SELECT * FROM t", "the header of in/2.csv has no column \"note\"");
}

#[test]
fn parquet_files_give_the_wider_type_and_one_that_comes_later_is_never_rounded() {
    let cases = [
        ("1.5::DECIMAL(5,1)", "2.255::DECIMAL(7,3)", ["1.500", "2.255"]),
        ("1::INT", "5000000000", ["1", "5000000000"]),
        ("5", "'007'", ["5", "007"]),
        ("DATE '2024-01-01'", "TIMESTAMP '2024-01-02 10:30:00'", ["2024-01-01T00:00:00", "2024-01-02T10:30:00"]),
        ("1.5::REAL", "0.1::DOUBLE", ["1.5", "0.1"]),
        ("[{a: 1}]", "[{b: 'x', a: 2.5::DOUBLE}]", ["[{a: 1.0, b: NULL}]", "[{a: 2.5, b: x}]"]),
    ];
    for (first, second, expected) in cases {
        let mut db = Database::new();
        copy(&mut db, "in/1.parquet", &format!("{first} AS v"));
        db.run("CREATE STREAM early WITH (path = '$DIR/in')");
        copy(&mut db, "in/2.parquet", &format!("{second} AS v"));
        assert_eq!(db.rows("SELECT * FROM '$DIR/in'"), expected);
        db.fails("SELECT * FROM early", "2.parquet, row 1, column \"v\"");
    }
}

#[test]
fn a_followed_folder_tells_of_a_column_that_comes_later_and_refuses_a_wider_value() {
    let mut db = Database::new();
    copy(&mut db, "in/1.parquet", "1.5::DECIMAL(5,1) AS v");
    db.run(
        "CREATE STREAM s WITH (path = '$DIR/in', follow = true, on_error = 'skip');
         CREATE MATERIALIZED VIEW m AS SELECT sum(v) AS total FROM s",
    );
    copy(&mut db, "in/2.parquet", "2.255::DECIMAL(7,3) AS v, 1 AS added");
    copy(&mut db, "in/3.parquet", "2.500::DECIMAL(7,3) AS v");
    eventually("the files were read", || db.rows("SELECT total, skipped FROM m, plait.queries") == ["4.0|1"]);
    db.run("CREATE STREAM whole WITH (path = '$DIR/in/[14].parquet')");
    copy(&mut db, "in/4.parquet", "1.0 AS v, 1 AS added");
    db.run("SELECT * FROM whole");
    assert!(db.notices().contains("4.parquet: \"added\" is not read"));
    copy(&mut db, "nested/1.parquet", "[{a: 1}] AS v");
    db.run("CREATE STREAM nested WITH (path = '$DIR/nested')");
    copy(&mut db, "nested/2.parquet", "[{a: 1, b: 2}] AS v");
    db.run("SELECT * FROM nested");
    assert!(db.notices().contains("2.parquet: \"v.b\" is not read"));
}

#[test]
fn partition_folders_are_columns() {
    for format in ["csv", "json", "parquet"] {
        let mut db = Database::new();
        copy(&mut db, &format!("in/day=2024-01-01/city=S%C3%A3o%2FP/0.{format}"), "1 AS id");
        copy(&mut db, &format!("in/day=2024-01-02/city=__HIVE_DEFAULT_PARTITION__/0.{format}"), "2 AS id");
        assert_eq!(db.rows("SELECT * FROM '$DIR/in'"), ["1|2024-01-01|São/P", "2|2024-01-02|NULL"]);
        assert_eq!(db.rows("SELECT max(day) FROM '$DIR/in/*/*/*'"), ["2024-01-02"]);
        assert_eq!(db.rows("SELECT * FROM '$DIR/in/day=2024-01-01'"), ["1|São/P"]);
        db.run("CREATE STREAM s (day DATE, id BIGINT) WITH (path = '$DIR/in')");
        assert_eq!(db.rows("SELECT id FROM s WHERE day = DATE '2024-01-02'"), ["2"]);
        db.run("CREATE STREAM bad (id BIGINT, day INT) WITH (path = '$DIR/in')");
        db.fails("SELECT * FROM bad", "\"2024-01-01\" is not an INT");
    }
    let mut headless = Database::with_stream("n=7/a.csv", "(a INT, n INT, b INT)", "", "1,2\n");
    assert_eq!(headless.rows("SELECT * FROM s"), ["1|7|2"]);
    assert_eq!(Database::with_stream("n=7/a.csv", "(n INT)", "", "n\n1\n").rows("SELECT * FROM s"), ["1"]);
}

#[test]
fn a_glob_passes_over_unfinished_output() {
    let mut db = Database::new();
    for (name, n) in [("a.csv", 1), ("_temporary/0/a.csv", 10), ("b.csv.inprogress", 100), ("_committed_1", 1000)] {
        db.write(&format!("out/{name}"), format!("n\n{n}\n"));
    }
    for path in ["out", "out/*", "out/**/*.csv"] {
        assert_eq!(db.number(&format!("SELECT sum(n) FROM '$DIR/{path}'")), 1, "{path}");
    }
    assert_eq!(db.number("SELECT sum(n) FROM '$DIR/out/_t*/*/*.csv'"), 10);
    db.write("out/_b.csv", "n\n2\n");
    assert_eq!(db.number("SELECT sum(n) FROM '$DIR/out/*.csv'"), 3);
}
