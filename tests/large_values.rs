//! Values that functions build are counted, and their work can be stopped.

use std::io::{BufRead, BufReader, Write};

use plait::Engine;

use crate::support::{Database, eventually, plait};

fn with_numbers(mut db: Database, count: usize) -> Database {
    db.write("numbers.csv", (0..count).map(|n| format!("{n}\n")).collect::<String>());
    db.run("CREATE TABLE numbers (n BIGINT) WITH (path = '$DIR/numbers.csv')");
    db
}

/// Each builds gigabytes where `n` is two billion.
const BUILDERS: [&str; 16] = [
    "repeat('x', n)",
    "lpad('x', n, 'y')",
    "rpad('x', n)",
    "format('%*s', n, 'x')",
    "array_replace(array_repeat('x', n / 10000), 'x', repeat('y', 100000))",
    "range(n)",
    "cardinality(generate_series(1, n))",
    "cardinality(generate_series(TIMESTAMP '2000-01-01', to_timestamp(n), INTERVAL '1 second'))",
    "array_repeat(1, n)",
    "array_repeat(repeat('x', 100000), n / 1000)",
    "array_resize([1], n)",
    "replace(repeat('x', n / 10000), 'x', repeat('y', 100000))",
    "regexp_replace(repeat('x', n / 10000), 'x', repeat('y', 100000), 'g')",
    "array_to_string(range(n / 10000), repeat('y', 100000))",
    "array_replace_all(array_repeat('x', n / 10000), 'x', repeat('y', 100000))",
    "repeat(repeat(repeat('x', n / 1000000), 2000), 2000)",
];

#[test]
fn a_value_that_is_too_large_is_refused_before_it_is_built() {
    let mut db = Database::with_memory_limit(256);
    db.run("CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (1), (2000000000)");
    for builder in BUILDERS {
        let constant = builder.replace("(n", "(2000000000").replace(" n", " 2000000000");
        db.fails(&format!("SELECT {builder} FROM t"), "the values built for one row");
        db.fails(&format!("SELECT {constant}"), "the values built for one row");
        db.fails(&format!("INSERT INTO t VALUES (length({constant}::VARCHAR))"), "the values built for one row");
    }
    assert_eq!(db.number("SELECT length(repeat('x', n / 100)) FROM t WHERE n > 1"), 20_000_000);
}

#[test]
fn every_place_for_an_expression_is_guarded() {
    let mut db = Database::with_memory_limit(256);
    db.run("CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (2000000000)");
    for sql in [
        "SELECT n FROM t WHERE md5(repeat('x', n)) = ''",
        "SELECT max(repeat('x', n)) FROM t",
        "SELECT count(*) FROM t GROUP BY repeat('x', n)",
        "SELECT n FROM t ORDER BY repeat('x', n)",
        "SELECT 1 FROM t a JOIN t b ON repeat('x', a.n) = b.n::VARCHAR",
        "SELECT 1 FROM t a LEFT JOIN t b ON md5(repeat('x', a.n / 2 + b.n / 2)) = ''",
        "UPDATE t SET n = ascii(repeat('x', n))",
    ] {
        db.fails(sql, "the values built for one row");
    }
}

#[test]
fn a_value_that_doubles_in_each_subquery_is_refused() {
    let mut db = Database::with_memory_limit(256);
    db.run("CREATE TABLE t AS SELECT repeat('x', 1000) AS text, range(100) AS list");
    for (column, doubled) in [("text", "text || text"), ("text", "concat(text, text)"), ("list", "list || list")] {
        let nest = |inner, _| format!("(SELECT {doubled} AS {column} FROM {inner})");
        db.fails(&format!("SELECT * FROM {}", (0..30).fold("t".to_owned(), nest)), "the values built for one row");
    }
}

#[test]
fn quotes_that_double_in_each_nested_row_are_refused() {
    let mut db = Database::with_memory_limit(128);
    let nested = format!("{}repeat('\"', 10000){}", "ROW(".repeat(25), ")".repeat(25));
    db.fails(&format!("SELECT {nested}::VARCHAR"), "the text of one array or row");
}

#[test]
fn a_list_that_a_table_could_not_give_back_is_refused() {
    let mut db = Database::with_memory_limit(8000);
    db.fails("SELECT range(20000001)", "more than 20000000 items");
}

/// The first line that a script prints under a limit of 128 MB, and the most megabytes that the process had by then.
fn first_line_and_peak(script: &str) -> (String, u64) {
    let mut child = plait(&["--memory-limit", "128MB", "--workers", "2", "--format", "json"]).spawn().unwrap();
    writeln!(child.stdin.as_mut().unwrap(), "{script};").unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let errors = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    let kilobytes = status.split_once("VmHWM:").expect(&errors).1.split_whitespace().next().unwrap();
    (line.expect(&errors).unwrap(), kilobytes.parse::<u64>().unwrap() / 1000)
}

#[test]
#[cfg(target_os = "linux")]
fn large_values_in_many_rows_are_built_a_few_at_a_time() {
    let db = with_numbers(Database::new(), 10_000);
    let numbers = db.expand("CREATE TABLE numbers (n BIGINT) WITH (path = '$DIR/numbers.csv')");
    for (query, expected) in [
        ("SELECT sum(octet_length(repeat('x', 200000 + n % 2))) AS n FROM numbers", 2_000_005_000),
        ("SELECT count(*) AS n FROM numbers WHERE octet_length(repeat('x', 200000 + n % 2)) > 200000", 5000),
        ("SELECT count(text) AS n FROM (SELECT repeat('x', 200000 + n % 2) AS text FROM numbers)", 10_000),
        ("SELECT count(text) AS n FROM (SELECT repeat('x', 200000) AS text FROM numbers)", 10_000),
    ] {
        let (line, peak) = first_line_and_peak(&format!("{numbers}; {query}"));
        assert_eq!(line, format!("{{\"n\":{expected}}}"));
        assert!(peak < 400, "{query} took {peak} MB");
    }
}

#[test]
fn the_query_that_keeps_large_values_is_the_one_that_fails() {
    let mut db = with_numbers(Database::with_memory_limit(128), 100_000);
    db.run("CREATE TABLE t (n BIGINT); CREATE MATERIALIZED VIEW kept AS SELECT n, count(*) FROM t GROUP BY n");
    db.fails("SELECT repeat('x', 200000 + n) AS text FROM numbers ORDER BY text", "out of memory");
    db.run("INSERT INTO t VALUES (1)");
    assert_eq!(db.rows("SELECT * FROM kept"), ["1|1"]);
}

#[test]
fn a_row_that_asks_a_view_for_all_memory_leaves_the_folder_openable() {
    let mut db = Database::durable(2);
    let builder = || Engine::builder().workers(2).memory_limit(256_000_000);
    db.stop();
    db.open(builder()).unwrap();
    db.run(
        "CREATE TABLE t (n BIGINT); CREATE MATERIALIZED VIEW kept AS SELECT count(*) FROM t;
         CREATE MATERIALIZED VIEW greedy AS SELECT length(repeat('*', n) || repeat('-', n)) FROM t;
         INSERT INTO t VALUES (1000000000)",
    );
    db.crash();
    db.open(builder()).unwrap();
    db.fails("SELECT * FROM greedy", "the values built for one row");
    assert_eq!(db.number("SELECT * FROM kept"), 1);
    db.run("DROP MATERIALIZED VIEW greedy");
}

#[test]
fn a_call_that_could_not_be_stopped_is_refused() {
    let mut db = Database::new();
    db.run("CREATE TABLE t AS SELECT repeat('a', 1000000) AS a, repeat('b', 1000000) AS b");
    for call in [
        "levenshtein(a, b)",
        "levenshtein(repeat('a', 1000000), repeat('b', 1000000))",
        "btrim(a, b || 'a')",
        "a LIKE '%' || b || '_%'",
        "a ~ '(a{1000}){100}b'",
    ] {
        db.fails(&format!("SELECT {call} FROM t"), "steps for one row");
    }
    assert_eq!(db.number("SELECT levenshtein(a, 'b') FROM t"), 1_000_000);
}

#[test]
fn each_row_can_have_its_own_regular_expression() {
    let mut db = with_numbers(Database::new(), 1500);
    for test in ["regexp_like(n::VARCHAR, '^' || (n - n % 3) || '$')", "n::VARCHAR ~ ('^' || (n - n % 3) || '$')"] {
        assert_eq!(db.rows(&format!("SELECT count(*), sum(n % 3) FROM numbers WHERE {test}")), ["500|0"]);
    }
}

#[test]
fn slow_functions_hold_up_nobody_and_can_be_interrupted() {
    let mut db = with_numbers(Database::with_workers(1), 100_000);
    db.run("CREATE TABLE other (n BIGINT)");
    for (done, slow) in [
        "levenshtein(repeat('a', 3000 + n % 2), repeat('b', 3000)) = 0",
        r"regexp_like(n::VARCHAR, '\w{20}' || n)",
        r"n::VARCHAR ~ ('\w{20}' || n)",
        "md5(repeat('x', 3000000 + n)) = ''",
    ]
    .into_iter()
    .enumerate()
    {
        db.run(&format!("CREATE SINK slow WITH (connector = 'blackhole') AS SELECT n FROM numbers WHERE {slow}"));
        let mut session = db.engine.session();
        let interrupt = session.interrupt_handle();
        let mut rows = session.query(&format!("SELECT n FROM numbers WHERE {slow}")).unwrap();
        let reader = std::thread::spawn(move || rows.next());
        db.run("INSERT INTO other VALUES (1)");
        assert_eq!(db.number("SELECT count(*) FROM other"), done as i64 + 1);
        interrupt.interrupt();
        eventually("it stopped", || reader.is_finished());
        assert!(reader.join().unwrap().unwrap().unwrap_err().is_interrupted());
        db.run("DROP SINK slow");
    }
}
