//! What needs a changed planner, a faulty kernel or work that is held halfway, which the public API cannot give.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::util::display::array_value_to_string;

use super::{Engine, Session};
use crate::coordinator::registry::Entry;
use crate::plan::{Operation, Plan};
use crate::planner::passes::{CHECK_HINTS, FUSE_JOINS, PASSES, PUSH_FILTERS, Pass};
use crate::planner::{Audience, JoinKind, Op, Rel};

fn open(folder: &Path, passes: &'static [Pass]) -> Session {
    let mut builder = Engine::builder().workers(2).data_dir(folder);
    builder.passes = Some(passes);
    builder.open().unwrap().session()
}

fn rows(session: &mut Session, sql: &str) -> crate::Result<Vec<String>> {
    let mut lines = Vec::new();
    for batch in session.query(sql)? {
        let batch = batch?;
        for row in 0..batch.num_rows() {
            let values = batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap());
            lines.push(values.collect::<Vec<_>>().join("|"));
        }
    }
    lines.sort();
    Ok(lines)
}

fn plan(session: &Session, sql: &str) -> Plan {
    crate::common::thread::on_deep_stack(|| session.plan(&*crate::sql::parse_query(sql)?, Audience::Background))
        .unwrap()
}

fn swap_sides(rel: &mut Rel) {
    if matches!(rel.op, Op::Join(JoinKind::Inner, _)) {
        rel.inputs.swap(0, 1);
    }
    rel.inputs.iter_mut().for_each(swap_sides);
}

const PUSH_FILTERS_AND_SWAP: Pass = Pass {
    name: "push filters",
    run: |rel, query| {
        let mut rel = (PUSH_FILTERS.run)(rel, query)?;
        swap_sides(&mut rel);
        Ok(rel)
    },
};

/// The inputs have the same columns, so those cannot tell whose rows are whose.
#[test]
fn a_saved_view_goes_on_when_a_pass_has_changed() {
    const QUERY: &str = "SELECT a.n AS l, b.n AS r FROM a JOIN b USING (k)";
    let folder = tempfile::tempdir().unwrap();
    let mut session = open(folder.path(), PASSES);
    let script = format!(
        "CREATE STREAM a (k BIGINT, n BIGINT); CREATE STREAM b (k BIGINT, n BIGINT);
         CREATE MATERIALIZED VIEW v AS {QUERY}; INSERT INTO a VALUES (1, 10); INSERT INTO b VALUES (2, 200)"
    );
    session.execute(&script).unwrap();
    let first = plan(&session, QUERY).state_id();
    drop(session);

    let mut session = open(folder.path(), &[CHECK_HINTS, PUSH_FILTERS_AND_SWAP, FUSE_JOINS]);
    let afresh = plan(&session, QUERY);
    assert_eq!(afresh.reads().next().unwrap().0.name, "b");
    assert_ne!(afresh.state_id(), first);
    session.execute("INSERT INTO a VALUES (2, 20); INSERT INTO b VALUES (1, 100)").unwrap();
    assert_eq!(rows(&mut session, "SELECT * FROM v").unwrap(), ["10|100", "20|200"]);
}

#[test]
fn state_is_named_by_what_is_beneath_it_and_not_by_labels() {
    let mut session = Engine::with_workers(1).unwrap().session();
    let columns = "(k INT, n INT, ts TIMESTAMP, WATERMARK FOR ts AS ts)";
    session.execute(&format!("CREATE STREAM a {columns}; CREATE STREAM b {columns}")).unwrap();
    let groups = |sql: &str| {
        let nodes = plan(&session, sql).nodes;
        nodes.iter().rfind(|node| matches!(node.operation, Operation::Aggregate(_))).unwrap().state_id
    };
    let sums = |stream: &str, filter: &str, size: u32| {
        format!("SELECT sum(n) FROM TUMBLE({stream}, ts, INTERVAL '{size}' MINUTE) {filter} GROUP BY k, window_start")
    };
    let usual = groups(&sums("a", "WHERE n > 1", 1));
    assert_eq!(usual, groups(&sums("a", "AS other WHERE other.n > 1", 1).replace("sum(n)", "sum(n) + 1 AS more")));
    assert_eq!(usual, groups(&format!("SELECT k FROM b UNION ALL {}", sums("a", "WHERE n > 1", 1))));
    for other in [sums("b", "WHERE n > 1", 1), sums("a", "WHERE n > 2", 1), sums("a", "WHERE n > 1", 2)] {
        assert_ne!(usual, groups(&other), "{other}");
    }
}

#[test]
fn a_panic_in_an_operator_stops_only_its_query() {
    let folder = tempfile::tempdir().unwrap();
    let mut session = open(folder.path(), PASSES);
    let script = "CREATE TABLE t (k BIGINT, n BIGINT); INSERT INTO t VALUES (1, 1);
        CREATE MATERIALIZED VIEW projected AS SELECT panic_at_zero(n) AS n FROM t;
        CREATE MATERIALIZED VIEW joined AS SELECT a.n FROM t a LEFT JOIN t b ON a.k = b.k AND panic_at_zero(a.n * b.n) > 0;
        CREATE MATERIALIZED VIEW sound AS SELECT count(*) AS pairs FROM t a JOIN t b USING (k);
        INSERT INTO t VALUES (1, 0)";
    session.execute(script).unwrap();
    for pairs in ["9", "16"] {
        session.execute("INSERT INTO t VALUES (1, 2)").unwrap();
        assert_eq!(rows(&mut session, "SELECT * FROM sound").unwrap(), [pairs]);
        for sql in ["SELECT * FROM projected", "SELECT * FROM joined", "SELECT panic_at_zero(n) FROM t"] {
            let error = rows(&mut session, sql).unwrap_err();
            assert!(error.message().contains("an injected panic"), "{sql}: {error}");
        }
        drop(session);
        session = open(folder.path(), PASSES);
    }
    session.execute("DROP VIEW projected; DROP VIEW joined; WAIT").unwrap();
}

#[test]
fn a_commit_that_is_being_written_holds_up_no_reader_and_no_other_table() {
    let folder = tempfile::tempdir().unwrap();
    let mut session = open(folder.path(), PASSES);
    session.execute("CREATE TABLE large (n BIGINT PRIMARY KEY); CREATE TABLE marks (n BIGINT)").unwrap();
    session.execute("INSERT INTO large VALUES (-1)").unwrap();
    let mut writer = Session::new(session.coordinator.clone());
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..310_000));
    writer.execute("BEGIN").unwrap();
    writer.insert_batch("large", &RecordBatch::try_from_iter([("n", numbers)]).unwrap()).unwrap();

    let store = entry(&session, "large").collection.unwrap().store().unwrap();
    let unwritable = store.write(&[]).unwrap();
    std::thread::scope(|scope| {
        let committing = scope.spawn(|| writer.execute("COMMIT"));
        session.execute("INSERT INTO marks VALUES (1); CREATE TABLE other AS SELECT n FROM marks").unwrap();
        assert_eq!(rows(&mut session, "SELECT count(*) FROM large").unwrap(), ["1"]);
        assert!(!committing.is_finished());
        drop(unwritable);
        committing.join().unwrap().unwrap();
    });
    assert!(writer.execute("INSERT INTO large VALUES (309999)").unwrap_err().message().contains("duplicate"));
    assert_eq!(rows(&mut session, "SELECT count(*) FROM large").unwrap(), ["310001"]);
}

fn entry(session: &Session, name: &str) -> Entry {
    session.coordinator.registry.lock().find(name).unwrap().clone()
}

#[test]
fn a_session_that_has_seen_an_error_reads_no_view_from_before_it() {
    let mut session = Engine::new().unwrap().session();
    let views = "CREATE TABLE t (n BIGINT); CREATE MATERIALIZED VIEW shares AS SELECT 100 / n AS share FROM t;
                 CREATE MATERIALIZED VIEW behind AS SELECT count(*) AS n FROM t; WAIT";
    session.execute(views).unwrap();
    let mut writer = Session::new(session.coordinator.clone());
    let behind = entry(&session, "behind");
    std::thread::scope(|scope| {
        let pause = behind.query.as_ref().unwrap().pause();
        scope.spawn(|| writer.execute("INSERT INTO t VALUES (0)").unwrap());
        while rows(&mut session, "SELECT * FROM shares").is_ok() {}
        assert!(session.try_read(&behind).unwrap().is_none());
        drop(pause);
        assert_eq!(rows(&mut session, "SELECT * FROM behind").unwrap(), ["1"]);
    });
}

#[test]
fn what_a_write_has_seen_is_synced_before_its_session_relies_on_that() {
    let cases = [
        ("INSERT INTO t VALUES (1, 1)", false),
        ("DELETE FROM t WHERE n = 0", true),
        ("BEGIN; INSERT INTO t VALUES (1, 1)", false),
        ("BEGIN; DELETE FROM t WHERE id = 1; ROLLBACK; SELECT * FROM t", true),
    ];
    for (sql, succeeds) in cases {
        let folder = tempfile::tempdir().unwrap();
        let mut first = open(folder.path(), PASSES);
        first.execute("CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT); INSERT INTO t VALUES (0, 0)").unwrap();
        first.execute("BEGIN; UPDATE t SET id = 1, n = 1").unwrap();
        let mut second = Session::new(first.coordinator.clone());
        let transaction = first.end_transaction().unwrap();
        // It is not synced until a commit is waited for.
        let mut unsynced = first.begin_commit(transaction).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                assert_eq!(second.execute(sql).is_ok(), succeeds, "{sql}");
                assert_eq!(rows(&mut first, "SELECT * FROM t").unwrap(), ["1|1"], "{sql}");
            });
            std::thread::sleep(Duration::from_millis(200));
            unsynced.wait().unwrap();
        });
    }
}
