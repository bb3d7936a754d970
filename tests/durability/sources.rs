//! Files that are read on from where a checkpoint left them.

use std::io::Write;

use crate::support::{Database, eventually};

const TOTALS: &str = "CREATE MATERIALIZED VIEW v AS SELECT count(*), count(DISTINCT n), sum(n), min(s), max(s) FROM s";

fn csv(numbers: std::ops::Range<i64>) -> String {
    format!("n,s\n{}", rows(numbers))
}

fn rows(numbers: std::ops::Range<i64>) -> String {
    numbers.map(|n| format!("{n},\"é\n{}\"\n", "x".repeat(40))).collect()
}

fn await_rows(db: &mut Database, least: i64) {
    eventually("rows had come", || db.number("SELECT input_rows FROM plait.queries") >= least);
}

#[test]
fn every_kind_of_file_goes_on_where_it_was() {
    let text = csv(0..30_000);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    let objects =
        (0..30_000).map(|n| format!("{{\n \"n\": {n}, \"s\": \"{}\"}}", "y".repeat(30))).collect::<Vec<_>>().join(",");
    let files: [(&str, Vec<u8>); 7] = [
        ("plain.csv", text.clone().into()),
        ("marked.csv", format!("\u{feff}{text}").into()),
        ("legacy.csv", text.chars().map(|c| c as u8).collect()),
        ("wide.csv", format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("packed.csv.gz", gzip.finish().unwrap()),
        ("array.json", format!("[{objects}]").into()),
        ("folder/1.csv", csv(0..12_000).into()),
    ];
    let sources = files.iter().map(|(name, _)| format!("path = '$DIR/{}'", name.trim_end_matches("/1.csv")));
    let others = [
        "path = '$DIR/columns.parquet'",
        "path = '$DIR/plain.csv', follow = true",
        "path = '$DIR/wide.csv', follow = true",
    ];
    for source in sources.chain(others.map(String::from)) {
        let mut db = Database::durable(2);
        files.iter().for_each(|(name, bytes)| db.write(name, bytes));
        db.write("folder/2.csv", csv(12_000..30_000));
        if source.contains("parquet") {
            db.run("COPY (SELECT * FROM '$DIR/plain.csv' UNION ALL SELECT n + 30000, s FROM '$DIR/plain.csv') TO '$DIR/columns.parquet'");
        }
        db.run(&format!("CREATE STREAM s WITH ({source}, rate = 60000); {TOTALS}"));
        for least in [1, 9000, 19_000] {
            eventually("rows had come", || {
                db.view().concat().split('|').next().unwrap().parse().is_ok_and(|count: i64| count >= least)
            });
            db.restart(2);
        }
        db.run(&format!("WAIT; {}; WAIT", TOTALS.replace(" v ", " unbroken ")));
        assert_eq!(db.view(), db.rows("SELECT * FROM unbroken"), "{source}");
    }
}

#[test]
fn a_generator_goes_on_where_it_was() {
    let mut db = Database::durable(2);
    let totals = "SELECT count(*), count(DISTINCT t_time_sk), sum(t_time_sk) FROM time_dim";
    db.run(&format!(
        "CREATE STREAM time_dim (t_time_sk BIGINT) WITH (connector = 'tpcds'); CREATE MATERIALIZED VIEW v AS {totals}"
    ));
    await_rows(&mut db, 1);
    db.restart(1);
    db.run("WAIT");
    assert_eq!(db.view(), ["86400|86400|3732436800"]);
}

#[test]
fn a_definition_does_not_change_with_its_files() {
    let mut db = Database::durable(2);
    db.write("s.csv", "n,s\n1,a\n");
    db.run("CREATE STREAM s WITH (path = '$DIR/s.csv'); CREATE MATERIALIZED VIEW v AS SELECT s.n, f.s FROM s, '$DIR/s.csv' f; WAIT");
    db.stop();
    std::fs::remove_file(db.path("s.csv")).unwrap();
    db.start_again(2);
    assert_eq!((db.view(), db.rows("SELECT status FROM plait.queries")), (vec!["1|a".into()], vec!["finished".into()]));
    assert_eq!(db.rows("DESCRIBE s"), ["n|BIGINT|", "s|VARCHAR|"]);
}

#[test]
fn a_file_that_was_replaced_stops_its_query_until_it_is_put_back() {
    let mut db = Database::durable(2);
    db.write("s.csv", csv(0..20_000));
    db.run(&format!("CREATE STREAM s WITH (path = '$DIR/s.csv', rate = 10000); {TOTALS}"));
    await_rows(&mut db, 1);
    for other in [csv(1..20_001), csv(0..100)] {
        db.stop();
        db.write("s.csv", other);
        db.start_again(2);
        db.fails("WAIT", "s.csv was replaced or changed");
    }
    db.write("s.csv", csv(0..20_000));
    db.restart(2);
    db.run("WAIT");
    assert!(db.view()[0].starts_with("20000|20000|199990000|"));
}

#[test]
fn followed_files_may_grow_rotate_appear_and_be_rewritten_while_plait_is_stopped() {
    for (path, rotated) in [("in", "in/a.1.csv"), ("in/?.csv", "in/a.old")] {
        let mut db = Database::durable(2);
        [("a", 0..2), ("b", 2..4), ("c", 4..6)]
            .into_iter()
            .for_each(|(name, numbers)| db.write(&format!("in/{name}.csv"), csv(numbers)));
        db.append("in/b.csv", "6,unfini");
        db.run(&format!("CREATE STREAM s WITH (path = '$DIR/{path}', follow = true); CREATE MATERIALIZED VIEW v AS SELECT n FROM s; WAIT"));
        db.stop();
        db.append("in/a.csv", &rows(7..8));
        std::fs::rename(db.path("in/a.csv"), db.path(rotated)).unwrap();
        db.write("in/a.csv", csv(8..9));
        db.append("in/b.csv", "shed\n");
        db.write("in/c.csv", csv(9..12));
        db.write("in/d.csv", csv(12..13));
        for _ in 0..2 {
            db.start_again(1);
            db.run("WAIT");
            assert_eq!(db.rows("SELECT count(*), count(DISTINCT n), max(n) FROM v"), ["13|13|12"], "{path}");
            let notices = db.notices();
            assert!(
                notices.is_empty()
                    || notices.ends_with("in/c.csv was replaced, and the new file is read from its start"),
                "{notices}"
            );
            db.stop();
        }
    }
}

#[test]
fn each_partition_keeps_its_watermark() {
    use crate::time::csv;
    let mut db = Database::durable(2);
    db.write("in/a.csv", csv([(1, 0, 100)]));
    db.write("in/b.csv", csv([(2, 0, 20)]));
    db.run("CREATE STREAM s (WATERMARK FOR ts AS ts) WITH (path = '$DIR/in', follow = true)");
    db.run("CREATE MATERIALIZED VIEW v AS SELECT x.id FROM s x JOIN s y WITHIN 1 SECOND USING (id); WAIT");
    db.stop();
    for (name, rows) in [("a", csv([(3, 0, 50)])), ("b", csv([(4, 0, 10), (5, 0, 200)]))] {
        db.append(&format!("in/{name}.csv"), rows.split_once('\n').unwrap().1);
    }
    db.write("in/c.csv", csv([(6, 0, 30)]));
    db.start_again(2);
    db.run("WAIT");
    db.restart(2);
    assert_eq!(db.view(), ["1", "2", "5", "6"]);
    assert_eq!(db.rows("SELECT late, watermark FROM plait.queries"), [format!("2|{}", crate::time::time(30))]);
}

#[test]
fn an_update_of_a_row_that_expired_before_a_restart_replaces_its_result() {
    let mut db = Database::durable(2);
    db.run(
        "CREATE STREAM o (id BIGINT PRIMARY KEY, k BIGINT, ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH (ttl = '10s');
         CREATE TABLE names (k BIGINT, name VARCHAR); INSERT INTO names VALUES (1, 'a'), (2, 'b');
         CREATE MATERIALIZED VIEW v AS SELECT id, name FROM o JOIN names USING (k)",
    );
    for rows in [&[(1, 1, 0), (2, 1, 5)][..], &[(3, 1, 11)], &[(1, 2, 12), (2, 2, 12)]] {
        db.insert("o", rows);
        db.restart(3);
    }
    db.run("DELETE FROM names WHERE k = 1");
    assert_eq!(db.view(), ["1|b", "2|b"]);
}

#[test]
fn a_view_of_a_pipe_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let run = |sql| crate::support::run(&["--data-dir", folder.path().to_str().unwrap(), "-c", sql], "n\n1\n");
    assert!(
        run("CREATE MATERIALIZED VIEW v AS SELECT * FROM '-'").stderr.contains("standard input cannot be read again")
    );
    run("CREATE TABLE t AS SELECT * FROM '-'").output();
    assert!(run("SELECT n + 41 FROM t").output().contains("42"));
}

#[test]
fn a_large_row_group_is_read_in_pieces_also_from_its_middle() {
    let mut db = Database::durable(3);
    db.write("n.csv", csv(0..9000));
    db.run(&format!(
        "COPY (SELECT n, repeat(md5(n::VARCHAR), 100) AS s FROM '$DIR/n.csv') TO '$DIR/wide.parquet';
         CREATE STREAM s WITH (path = '$DIR/wide.parquet', rate = 9000); {TOTALS}"
    ));
    await_rows(&mut db, 1500);
    db.restart(2);
    db.run("WAIT");
    assert!(db.view()[0].starts_with("9000|9000|40495500|"));
    assert_eq!(db.number("SELECT count(*) FROM '$DIR/wide.parquet' WHERE s = repeat(md5(n::VARCHAR), 100)"), 9000);
}

#[test]
fn a_followed_file_that_is_rotated_before_any_checkpoint_has_its_rows_is_found() {
    let mut db = Database::durable(2);
    db.write("a.csv", csv(0..3));
    db.run("SET checkpoint_interval = '1h'; CREATE STREAM s WITH (path = '$DIR/a.csv', follow = true); CREATE MATERIALIZED VIEW v AS SELECT n FROM s");
    db.crash();
    std::fs::rename(db.path("a.csv"), db.path("a.old")).unwrap();
    db.write("a.csv", csv(3..4));
    db.start_again(2);
    db.run("WAIT");
    assert_eq!(db.view(), ["0", "1", "2", "3"]);
}
