//! A stored plan holds every kind of expression, literal and type.

use crate::support::Database;

const VALUES: &str = r#"n + 1 AS a, -n AS b, n / 2.0 AS c, n % 3 AS d, n & 6 AS e, s || 'it''s "é"' AS f,
    s LIKE 'a%' AS g, s NOT ILIKE '_B%' AS h, s SIMILAR TO 'a.*' AS i, s ~* '^A' AS j, n IN (1, 5, 9, 11, NULL) AS k,
    n NOT BETWEEN 2 AND 3 AS l, CASE n WHEN 1 THEN 'one' WHEN 2 THEN 'two' END AS m, coalesce(s, 'none') AS o,
    TRY_CAST(s AS INT) AS p, CAST(x AS INT) AS q, CAST(s AS BYTEA) AS r, x * 1e-310 AS t, x < 'NaN'::DOUBLE AS u,
    ts + INTERVAL '1' MONTH AS v, ts - INTERVAL '90' SECOND AS w, ts > TIMESTAMPTZ '2024-01-01 00:00:00+02' AS y,
    CAST(ts AS DATE) - DATE '2020-02-29' AS z, CAST(ts AS TIME) AS aa, CAST(n AS DECIMAL(20, 3)) + 0.125 AS ab,
    [n, 2] AS ac, array_concat(['a', NULL], [s]) AS ad, named_struct('odd "name', n, 'list', [[1], []]) AS ae,
    (n > 1) IS NOT TRUE AS af, n IS DISTINCT FROM 2 AS ag, n = 1 OR 6 / (n - 1) > 2 AS ah, NULL AS ai,
    date_trunc('hour', ts) AS aj, (SELECT max(k) FROM (VALUES (1), (4)) v (k) WHERE k > n) AS ak"#;

#[test]
fn a_restored_view_computes_what_a_fresh_query_does() {
    let mut db = Database::durable(2);
    let deep = format!("{} AS deep", ["x"; 300].join(" + "));
    let query = format!("SELECT {VALUES}, {deep} FROM t");
    db.run(&format!(
        "CREATE TABLE t (n BIGINT, s VARCHAR, x DOUBLE, ts TIMESTAMP); CREATE MATERIALIZED VIEW v AS {query}"
    ));
    let plan = db.operators("FORMAT JSON v").iter().map(|node| node["detail"].clone()).collect::<Vec<_>>();
    db.restart(3);
    db.run(
        "INSERT INTO t VALUES (1, 'ab', 2.5, '2024-01-31 10:20:30'), (2, '42', -0.5, '1969-12-31 23:59:59'),
         (5, NULL, NULL, NULL), (NULL, '', 1e9, '9998-01-01 00:00:00')",
    );
    let expected = db.sorted(&query);
    assert_eq!(expected.len(), 4);
    assert_eq!(db.sorted("SELECT * FROM v"), expected);
    assert_eq!(db.operators("FORMAT JSON v").iter().map(|node| node["detail"].clone()).collect::<Vec<_>>(), plan);
}
