//! Which queries share a join, and what is shown of that.

use super::{add, await_joins, joins, view, with_streams, within};
use crate::support::{Database, run};

#[test]
fn a_shared_join_is_listed_once_and_stores_each_row_once() {
    let mut db = with_streams(Database::new(), None);
    view(&mut db, "near", &within("a.x, b.y", 1));
    view(&mut db, "far", &format!("{} WHERE a.y > 1", within("count(*) AS n", 60)));
    add(&mut db, "a", &[(1, "10", "2", 100), (1, "11", "0", 110)]);
    add(&mut db, "b", &[(1, "0", "20", 101), (2, "0", "21", 110)]);
    assert_eq!((db.rows("FROM near"), db.rows("FROM far")), (vec!["10|20".into()], vec!["1".into()]));
    assert_eq!(
        db.rows("SELECT query, queries, state_rows FROM plait.operators WHERE operator = 'MultiJoin'"),
        ["near|2|4"]
    );
    assert_eq!(db.sorted("SELECT name, input_rows FROM plait.queries"), ["far|4", "near|4"]);
    assert!(db.explain("ANALYZE far").contains("shared     with near, by the schedule mqt"));
    assert_eq!(db.joins("near")[0]["shared_with"], serde_json::json!(["far"]));
}

#[test]
fn the_two_sensor_queries_share_a_join() {
    let sharing = "SELECT 'serves ' || queries AS s FROM plait.operators WHERE operator = 'MultiJoin'";
    let both = run(&["-f", "queries/hot_and_humid.sql", "-f", "queries/hourly_maxima.sql", "-c", sharing], "").output();
    assert_eq!((both.matches("serves").count(), both.contains("serves 2")), (1, true), "{both}");
}

#[test]
fn a_later_query_reads_a_file_from_its_start_and_then_shares() {
    let mut db = with_streams(Database::new(), Some(""));
    let rows: Vec<_> = (0..3000).map(|at| (at % 7, "1", "1", at)).collect();
    ["a", "b"].into_iter().for_each(|stream| add(&mut db, stream, &rows));
    view(&mut db, "first", &within("count(*) AS n", 1));
    db.run("WAIT");
    view(&mut db, "later", &within("count(*) AS n", 7));
    await_joins(&mut db, &["first|2"]);
    add(&mut db, "b", &[(2999 % 7, "1", "1", 3006)]);
    db.run("WAIT");
    assert_eq!((db.number("FROM first"), db.number("FROM later")), (3000, 3000 + 2 * 2993 + 1));
}

#[test]
fn a_later_query_shares_at_once_with_watermarks_of_its_own_and_never_sees_older_rows() {
    let mut db = with_streams(Database::new(), None);
    view(&mut db, "first", &within("a.x, b.x AS other", 60));
    add(&mut db, "a", &[(1, "1", "0", 100)]);
    view(&mut db, "later", &within("a.x, b.x AS other", 30));
    // This is late for the first only.
    add(&mut db, "a", &[(1, "2", "0", 90)]);
    assert_eq!(joins(&mut db), ["first|2"]);
    add(&mut db, "a", &[(1, "3", "0", 101)]);
    add(&mut db, "b", &[(1, "4", "0", 100)]);
    assert_eq!(db.sorted("FROM first"), ["1|4", "3|4"]);
    assert_eq!(db.sorted("FROM later"), ["2|4", "3|4"]);
}

#[test]
fn a_later_query_adds_its_columns_to_the_rows_that_are_stored() {
    let mut db = with_streams(Database::new(), Some(""));
    let values: Vec<String> = (0..3000).map(|at| at.to_string()).collect();
    let rows: Vec<_> = (0..3000).map(|at| (at % 7, &*values[at as usize], &*values[at as usize / 2], at / 7)).collect();
    add(&mut db, "a", &rows);
    view(&mut db, "of_x", &format!("{} WHERE a.y % 2 = 0; WAIT", within("sum(a.x) AS total", 1000)));
    view(&mut db, "of_y", &format!("{} WHERE a.x % 3 > 0; WAIT", within("sum(a.y) AS total", 1000)));
    view(&mut db, "of_both", &format!("{}; WAIT", within("sum(a.x * a.y) AS total", 1000)));
    assert_eq!(db.rows("SELECT queries, state_rows FROM plait.operators WHERE operator = 'MultiJoin'"), ["3|3000"]);
    add(&mut db, "b", &[(0, "0", "0", 100)]);
    db.run("WAIT");
    let matches = || (0..3000).step_by(7).map(|x| (x, x / 2));
    assert_eq!(db.number("FROM of_x"), matches().filter(|(_, y)| y % 2 == 0).map(|(x, _)| x).sum::<i64>());
    assert_eq!(db.number("FROM of_y"), matches().filter(|(x, _)| x % 3 > 0).map(|(_, y)| y).sum::<i64>());
    assert_eq!(db.number("FROM of_both"), matches().map(|(x, y)| x * y).sum::<i64>());
}

#[test]
fn explain_says_why_a_query_runs_apart() {
    let mut db = with_streams(Database::new(), None);
    view(&mut db, "first", &within("a.x", 5));
    assert!(db.joins("first")[0].get("apart").is_none());
    for (settings, query, reason) in [
        ("", within("a.x", 5).replace("JOIN", "LEFT JOIN"), "only inner joins"),
        ("", within("a.x", 5).replace("a.k = b.k", "a.k = b.x"), "the same keys"),
        ("", "SELECT a.x FROM a JOIN b USING (k)".into(), "a window must bound"),
        ("SET probe_order = 'fixed'", within("a.x", 5), "settings are not those of first"),
        ("SET shared_window_schedule = 'off'", within("a.x", 5), "shared_window_schedule is off"),
    ] {
        db.run(settings);
        view(&mut db, "other", &query);
        let plan = db.joins("other");
        assert!(plan[0]["apart"].as_str().is_some_and(|apart| apart.contains(reason)), "{query}: {}", plan[0]);
        db.run("DROP VIEW other");
    }
}

#[test]
fn a_join_serves_at_most_64_queries() {
    let mut db = with_streams(Database::new(), None);
    (10..76).for_each(|seconds| view(&mut db, &format!("v{seconds}"), &within("count(*) AS n", seconds)));
    await_joins(&mut db, &["v10|64", "v74|2"]);
    add(&mut db, "a", &[(1, "0", "0", 100)]);
    add(&mut db, "b", &(100..200).map(|at| (1, "0", "0", at)).collect::<Vec<_>>());
    (10..76).for_each(|seconds| assert_eq!(db.number(&format!("FROM v{seconds}")), seconds + 1));
}

#[test]
fn a_commit_shows_at_once_in_a_shared_view_and_in_a_query_of_it_and_its_stream() {
    let mut db = with_streams(Database::new(), None);
    view(&mut db, "near", &within("a.k", 1));
    view(&mut db, "far", &within("a.k", 9));
    let mut unmatched = db.start("SELECT k FROM b WHERE k NOT IN (SELECT k FROM far) EMIT CHANGES");
    add(&mut db, "a", &[(1, "0", "0", 100)]);
    add(&mut db, "b", &[(1, "0", "0", 100)]);
    add(&mut db, "b", &[(2, "0", "0", 100)]);
    assert_eq!(joins(&mut db), ["near|2"]);
    assert_eq!(crate::support::lines_of(&unmatched.next().unwrap().unwrap()), ["1|2"]);
}

#[test]
fn a_row_behind_the_watermark_is_late_only_to_the_queries_that_go_by_it() {
    let mut db = with_streams(Database::new(), None);
    let recent = "RECENT(a, INTERVAL '1' MINUTE) a JOIN RECENT(b, INTERVAL '1' MINUTE) b USING (k)";
    view(&mut db, "bounded", &within("a.x", 60));
    view(&mut db, "recent", &format!("SELECT a.x FROM {recent}"));
    await_joins(&mut db, &["bounded|2"]);
    add(&mut db, "a", &[(1, "1", "0", 100)]);
    add(&mut db, "a", &[(1, "2", "0", 90)]);
    add(&mut db, "b", &[(1, "3", "0", 100)]);
    assert_eq!((db.sorted("FROM bounded"), db.sorted("FROM recent")), (vec!["1".into()], vec!["1".into(), "2".into()]));
    assert_eq!(db.sorted("SELECT name, late FROM plait.queries"), ["bounded|1", "recent|0"]);
}
