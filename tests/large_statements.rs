//! Statements that would take far more to plan than their text suggests.

use crate::support::{Database, eventually};

fn with_table(mut db: Database) -> Database {
    db.run("CREATE TABLE t (n BIGINT, b BOOLEAN, s VARCHAR); INSERT INTO t VALUES (1, true, 'a')");
    db
}

/// Puts `form` around `core` so many times, at its `@`.
fn nested(form: &str, core: &str, depth: usize) -> String {
    (0..depth).fold(core.to_owned(), |inner, _| form.replace('@', &inner))
}

/// So many of `form`, each with its number for `#`.
fn listed(form: &str, count: usize, separator: &str) -> String {
    (0..count).map(|n| form.replace('#', &n.to_string())).collect::<Vec<_>>().join(separator)
}

#[test]
fn an_expression_that_doubles_at_each_level_is_refused() {
    let mut db = with_table(Database::new());
    for (form, core, answer) in [
        ("(@ BETWEEN false AND true)", "b", "true"),
        ("coalesce(nullif(@, 0), 2)", "n", "1"),
        ("nvl(@, 2)", "n", "1"),
        ("(@ BETWEEN SYMMETRIC true AND false)", "b", "true"),
    ] {
        assert_eq!(db.rows(&format!("SELECT {} FROM t", nested(form, core, 3))), [answer]);
        db.fails(&format!("SELECT {} FROM t", nested(form, core, 28)), "more than 300000 terms");
    }
    for form in ["(floor(@::INT::DOUBLE) = 1)", "(@ = ALL ([true, b]))", "((@, n) = (true, 1))"] {
        assert_eq!(db.rows(&format!("SELECT {} FROM t", nested(form, "b", 28))), ["true"]);
    }
    db.fails(&format!("SELECT {} FROM t", nested("((@, n) > (false, 1))", "b", 28)), "too large to plan");
    let constant = nested("(@ BETWEEN false AND true)", "true", 28);
    db.fails(&format!("INSERT INTO t (b) VALUES ({constant})"), "more than 300000 terms");
    db.fails(&format!("UPDATE t SET b = {constant}"), "more than 300000 terms");
}

#[test]
fn nesting_that_repeats_nothing_is_planned() {
    let mut db = with_table(Database::new());
    for (form, core, answer) in [
        ("coalesce(nullif(n, 1), @)", "7", "7"),
        ("CASE WHEN @ THEN true WHEN n > 1 THEN false ELSE NULL END", "b", "true"),
        ("CASE WHEN @ > 0 THEN n ELSE 0 END", "n", "1"),
        ("(@::VARCHAR ~ '^(a|true)$')", "s", "true"),
    ] {
        assert_eq!(db.rows(&format!("SELECT {} FROM t", nested(form, core, 28))), [answer]);
    }
}

#[test]
fn a_case_of_thousands_of_branches_can_be_compared() {
    let mut db = with_table(Database::new());
    db.run("INSERT INTO t (n) VALUES (2999), (NULL), (3000)");
    let name = format!("CASE {} END", listed("WHEN n = # THEN 'c#'", 3000, " "));
    assert_eq!(db.rows(&format!("SELECT n FROM t WHERE {name} = 'c2999'")), ["2999"]);
}

#[test]
fn a_form_that_the_parser_reads_twice_is_refused_when_it_is_nested_deeply() {
    let mut db = with_table(Database::new());
    let positions = |depth| format!("SELECT {} FROM t", nested("position(@::VARCHAR, '1')", "n", depth));
    assert_eq!(db.rows(&positions(4)), ["1"]);
    db.fails(&positions(40), "nested too deeply to be parsed");
}

#[test]
fn queries_that_each_name_the_last_twice_are_refused() {
    let mut db = with_table(Database::new());
    let doubled = |n: usize| format!("SELECT n FROM c{0} UNION ALL SELECT n FROM c{0}", n - 1);
    let query = |count| {
        let tables: String = (1..=count).map(|n| format!(", c{n} AS ({})", doubled(n))).collect();
        format!("WITH c0 AS (SELECT n FROM t){tables} SELECT count(*) FROM c{count}")
    };
    assert_eq!(db.number(&query(5)), 32);
    db.fails(&query(30), "more than 5000 SELECTs and tables");

    db.run("CREATE VIEW c0 AS SELECT n FROM t");
    let views: String = (1..=30).map(|n| format!("CREATE VIEW c{n} AS {};", doubled(n))).collect();
    db.fails(&views, "more than 5000 SELECTs and tables");
    db.fails(&format!("SELECT {} FROM t", nested("b NOT IN (SELECT @ FROM t)", "b", 28)), "more than 5000 SELECTs");
}

#[test]
fn a_filter_is_not_moved_below_columns_that_would_multiply_it() {
    let mut db = with_table(Database::new());
    let sums = nested("(SELECT n + n AS n FROM @)", "(SELECT t.n::DOUBLE AS n FROM t JOIN t u USING (n))", 30);
    assert_eq!(db.rows(&format!("SELECT n FROM {sums} WHERE n > 5")), ["1073741824.0"]);
}

#[test]
fn conditions_that_can_fail_are_refused_when_guarding_them_would_multiply_them() {
    let mut db = with_table(Database::new());
    let condition = |depth| nested("((@ OR 1 / n > 5) AND 2 / n > 1)", "3 / n > 1", depth);
    assert_eq!(db.rows(&format!("SELECT {} FROM t", condition(3))), ["true"]);
    db.fails(&format!("SELECT {} FROM t", condition(28)), "nested too deeply around operations that can fail");
}

#[test]
fn long_lists_as_tools_write_them_work() {
    let mut db = with_table(Database::new());
    db.run(&format!("INSERT INTO t VALUES {}", listed("(-#, NULL, 'row #')", 20_000, ", ")));
    assert_eq!(db.number(&format!("SELECT count(*) FROM t WHERE n IN ({})", listed("-#0", 20_000, ", "))), 2000);
    assert_eq!(db.number(&format!("SELECT count(*) FROM t WHERE s IN ({})", listed("'row #'", 20_000, ","))), 20_000);
    assert_eq!(db.number(&format!("SELECT sum(n) FROM (VALUES {}) v (n)", listed("(#)", 5000, ","))), 12_497_500);
    assert_eq!(db.number(&format!("SELECT sum(n) FROM ({})", listed("SELECT # AS n", 300, " UNION ALL "))), 44_850);
}

#[test]
fn parsing_and_planning_count_against_the_memory_limit() {
    let mut db = with_table(Database::with_memory_limit(128));
    db.run("CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM t");
    let rows = listed("(#)", 900_000, ",");
    for sql in [
        format!("INSERT INTO t (n) VALUES {rows}"),
        format!("SELECT * FROM (VALUES {rows})"),
        format!("SELECT {} FROM t", nested("(@ BETWEEN false AND true)", "b", 15)),
    ] {
        db.fails(&sql, "out of memory: planning this statement");
    }
    // What a statement took is given back.
    for _ in 0..10 {
        db.run(&format!("INSERT INTO t (n) VALUES {}", listed("(#)", 8000, ",")));
    }
    assert_eq!(db.number("SELECT * FROM counted"), 80_001);
}

#[test]
fn a_chain_of_views_is_counted_once() {
    let mut db = with_table(Database::with_memory_limit(32));
    db.run("CREATE VIEW v0 AS SELECT n FROM t");
    (1..=60).for_each(|n| db.run(&format!("CREATE VIEW v{n} AS SELECT n FROM v{}", n - 1)));
    assert_eq!(db.number("SELECT n FROM v60"), 1);
}

#[test]
fn text_that_is_too_long_in_one_way_is_refused() {
    let mut db = with_table(Database::new());
    db.fails(&format!("SELECT {} FROM t", listed("n", 3000, " + ")), "more than 2000 operators deep");
    db.fails(&format!("SELECT {} FROM t", listed("n", 500_000, "+")), "tokens without a comma");
    db.fails(&format!("SELECT {} FROM t", listed("n", 5000, ", ")), "more than 4096 columns");
    db.fails(&format!("SELECT 1 AS {} FROM t ORDER BY {}", "a".repeat(200_000), "b".repeat(200_000)), "no column");
}

#[test]
fn parsing_and_planning_hold_up_nobody_and_can_be_interrupted() {
    let mut db = with_table(Database::with_workers(1));
    // Finding the type of each level reads the one below it twice.
    let slow = nested("abs(CASE WHEN b THEN @ END)", "n", 40);
    for sql in [
        format!("SELECT {slow} FROM t"),
        format!("CREATE MATERIALIZED VIEW never AS SELECT {slow} FROM t"),
        format!("INSERT INTO t (n) VALUES {}", listed("(abs(#))", 300_000, ",")),
    ] {
        let mut session = db.engine.session();
        let interrupt = session.interrupt_handle();
        let running = std::thread::spawn(move || session.execute(&sql));
        db.run("CREATE TABLE other AS SELECT n FROM t; DROP TABLE other");
        // An interrupt that comes before the statement has begun is not for it.
        eventually("it stopped", || {
            interrupt.interrupt();
            running.is_finished()
        });
        assert!(running.join().unwrap().unwrap_err().is_interrupted());
    }
    assert_eq!(db.number("SELECT count(*) FROM t"), 1);
}

#[test]
fn many_subqueries_over_a_rows_own_values_do_not_double_the_plan() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (2)");
    let sums: Vec<String> = (0..40).map(|n| format!("(SELECT count(*) FROM generate_series(1, a + {n}))")).collect();
    assert_eq!(db.rows(&format!("SELECT {} FROM t ORDER BY a", sums.join(" + "))), ["820", "860"]);
}

#[test]
fn aggregates_of_outer_queries_are_refused_when_they_nest_deeply() {
    let mut db = with_table(Database::new());
    let sums = |depth| format!("SELECT {}", nested("(SELECT (SELECT @ + max(n)) FROM t)", "0", depth));
    assert_eq!(db.rows(&sums(4)), ["4"]);
    db.fails(&sums(40), "too many aggregates");
}
