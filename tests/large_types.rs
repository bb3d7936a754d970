//! Whatever type, value or expression is accepted can be read back from a data folder.

use crate::support::Database;

const DEEPEST: usize = 60;

fn nested(before: &str, core: &str, after: &str, depth: usize) -> String {
    [&before.repeat(depth), core, &after.repeat(depth)].concat()
}

/// Each query gives the same from the log as from a checkpoint.
#[track_caller]
fn survives_restarts(db: &mut Database, queries: &[String]) {
    let answers = |db: &mut Database| queries.iter().map(|query| db.sorted(query)).collect::<Vec<_>>();
    let before = answers(db);
    assert!(before.iter().all(|rows| !rows.is_empty()));
    db.crash();
    db.start_again(2);
    assert_eq!(answers(db), before);
    db.restart(1);
    assert_eq!(answers(db), before);
}

#[test]
fn a_type_that_is_too_deep_is_refused_however_it_comes() {
    let mut db = Database::durable(1);
    let depth = DEEPEST + 1;
    db.run("CREATE TABLE kept AS SELECT 1 AS n");
    db.write("deep.json", format!("{{\"a\": {}}}\n", nested("[", "1", "]", depth)));
    let subqueries = (0..depth).fold("kept".to_owned(), |inner, _| format!("(SELECT {{a: n}} AS n FROM {inner})"));
    for sql in [
        format!("CREATE TABLE deep (a BIGINT{})", "[]".repeat(depth)),
        format!("CREATE STREAM deep (a {})", nested("STRUCT<a ", "BIGINT", " >", depth)),
        format!("CREATE TABLE deep AS SELECT {} AS a", nested("[", "1", "]", depth)),
        format!("CREATE VIEW deep AS SELECT NULL::BIGINT{} AS a", "[]".repeat(depth)),
        format!("CREATE MATERIALIZED VIEW deep AS SELECT count(DISTINCT n) FROM {subqueries}"),
    ] {
        db.fails(&sql, "levels deep");
    }
    // What is inferred stops short of the limit, and takes the deeper levels as text.
    db.run("CREATE TABLE inferred AS SELECT * FROM '$DIR/deep.json'");
    survives_restarts(&mut db, &["SELECT n FROM kept".into(), "SELECT a FROM inferred".into()]);
}

#[test]
fn a_type_that_doubles_in_each_subquery_is_refused() {
    let mut db = Database::durable(1);
    let doubled = |name: &str, times| {
        let nest = |inner, _| format!("(SELECT {{{name}: n, b: n}} AS n FROM {inner})");
        (0..times).fold("(SELECT 1 AS n)".to_owned(), nest)
    };
    db.fails(&format!("CREATE TABLE t AS SELECT n FROM {}", doubled("a", 40)), "columns and nested fields");
    let long_names = doubled(&"a".repeat(100_000), 12);
    db.fails(&format!("CREATE TABLE t AS SELECT n FROM {long_names}"), "columns and nested fields");
    let copies: Vec<String> = (0..300).map(|at| format!("n AS n{at}")).collect();
    let wide = format!("CREATE TABLE t AS SELECT {} FROM {}", copies.join(", "), doubled("a", 10));
    db.fails(&wide, "columns and nested fields");
    db.fails("SELECT arrow_cast(NULL, 'FixedSizeList(2000000000, Int64)')", "lists of a fixed length");
}

#[test]
fn the_deepest_type_is_read_back_from_tables_plans_and_state() {
    let mut db = Database::durable(2);
    let value = nested("[", "1", "]", DEEPEST);
    db.run(&format!(
        "CREATE TABLE t (n BIGINT, a BIGINT{});
         CREATE MATERIALIZED VIEW constant AS SELECT n, {value} AS a FROM t;
         CREATE MATERIALIZED VIEW grouped AS SELECT a, count(DISTINCT n) FROM t GROUP BY a;
         CREATE MATERIALIZED VIEW joined AS SELECT t.a FROM t JOIN t u USING (n);
         CREATE MATERIALIZED VIEW top AS SELECT * FROM t ORDER BY n LIMIT 1;
         INSERT INTO t VALUES (1, {value}), (2, NULL)",
        "[]".repeat(DEEPEST)
    ));
    let all = ["t", "constant", "grouped", "joined", "top"].map(|name| format!("SELECT * FROM {name}"));
    survives_restarts(&mut db, &all);
}

#[test]
fn values_of_unusual_types_are_read_back() {
    let mut db = Database::durable(2);
    let values = [
        "'NaN'::DOUBLE",
        "'-inf'::REAL",
        "E'\\u0001\"\\\\'",
        "[]",
        "[NULL]",
        "[[], NULL]",
        "{a: NULL}",
        "MAP {'a': [1], 'b': NULL}",
        "INTERVAL '1 month -1 day'",
        "TIMESTAMP '2020-01-02' - TIMESTAMP '2020-01-01'",
        "TIMESTAMP '2020-01-01' AT TIME ZONE 'Asia/Kolkata'",
        "arrow_cast(1, 'Decimal256(70, 2)')",
        "arrow_cast(1, 'Float16')",
        "arrow_cast([1, 2], 'FixedSizeList(2, Int64)')",
        "arrow_cast([1, 2], 'LargeList(Int64)')",
        "arrow_cast([1, 2], 'ListView(Int64)')",
        "arrow_cast('a', 'Dictionary(Int8, Utf8)')",
        "[arrow_cast('a', 'Dictionary(Int8, Utf8)')]",
        "{a: arrow_cast('a', 'Dictionary(Int8, Utf8)')}",
        "{a: arrow_cast('longer than twelve bytes', 'Utf8View')}",
        "repeat('x', 20000000)",
    ];
    db.run("CREATE TABLE numbers (n BIGINT); INSERT INTO numbers VALUES (1)");
    let mut queries = Vec::new();
    for (at, value) in values.iter().enumerate() {
        db.run(&format!(
            "CREATE TABLE t{at} AS SELECT {value} AS v; INSERT INTO t{at} SELECT {value};
             INSERT INTO t{at} VALUES (NULL);
             CREATE MATERIALIZED VIEW v{at} AS SELECT n, {value} AS v FROM numbers"
        ));
        queries.extend([format!("SELECT v FROM t{at}"), format!("SELECT v FROM v{at}")]);
    }
    db.run("INSERT INTO numbers VALUES (2)");
    survives_restarts(&mut db, &queries);
}

#[test]
fn the_deepest_expressions_are_read_back_and_run() {
    let mut db = Database::durable(2);
    let alternatives: Vec<String> = (0..1990).map(|n| format!("n > {}", 2000 - n)).collect();
    let listed: Vec<String> = (0..5000).map(|n| (3 * n).to_string()).collect();
    let queries = [
        format!("SELECT n FROM t WHERE {}", alternatives.join(" OR ")),
        format!("SELECT d{} AS d FROM t", " + d".repeat(400)),
        format!("SELECT {} AS n FROM t", nested("abs(", "n", ")", 90)),
        format!("SELECT n FROM t WHERE n IN ({})", listed.join(", ")),
    ];
    db.run("CREATE TABLE t (n BIGINT, d DOUBLE)");
    for (at, query) in queries.iter().enumerate() {
        db.run(&format!("CREATE MATERIALIZED VIEW v{at} AS {query}"));
    }
    db.run("INSERT INTO t VALUES (12, 1)");
    survives_restarts(&mut db, &[0, 1, 2, 3].map(|at| format!("SELECT * FROM v{at}")));
    db.run("INSERT INTO t VALUES (1, 2), (15, 3)");
    assert_eq!(db.rows("SELECT (SELECT sum(n) FROM v0), (SELECT sum(d) FROM v1)"), ["27|2406.0"]);
}
