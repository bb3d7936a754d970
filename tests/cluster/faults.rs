//! Nodes that die, fall silent, fail a query, or do not belong.

use super::{THREE, define, fill};
use crate::support::{Cluster, Database, eventually};

fn refusal(cluster: &Cluster) -> String {
    cluster.connect().err().unwrap_or_default()
}

#[test]
fn output_is_exactly_once_when_any_node_is_killed_mid_run() {
    let mut db = Database::on_cluster(&THREE);
    fill(&db, "a", 6000, 6000);
    fill(&db, "b", 0, 1);
    define(&mut db, "STREAM", "a", ", rate = 2000, node = 'n1'");
    define(&mut db, "STREAM", "b", ", follow = true");
    db.run("SET checkpoint_interval = '50ms'");
    db.run("CREATE SINK out WITH (path = '$DIR/out', format = 'csv') AS SELECT a.n FROM a JOIN b USING (k)");
    for (round, node) in [2, 1, 0].into_iter().enumerate() {
        let keys = || 2000 * round..2000 * round + 2000;
        (0..6).for_each(|file| {
            db.append(
                &format!("b/{file}.csv"),
                &keys().skip(file).step_by(6).map(|key| format!("0,{key}\n")).collect::<String>(),
            )
        });
        let before = db.output("out").len();
        eventually("more was written", || db.output("out").len() > before);
        let nodes = db.nodes();
        nodes.kill(node);
        if node > 0 {
            eventually("the centre said so", || {
                refusal(nodes).contains(&format!("57P03: the cluster is waiting for n{node}"))
            });
        }
        nodes.start_node(node, |_| {});
        nodes.await_service();
    }
    db.run("WAIT");
    let mut written: Vec<usize> = db.output("out").iter().map(|row| row.parse().unwrap()).collect();
    written.sort_unstable();
    assert_eq!(written, (0..6000).collect::<Vec<_>>());
}

#[test]
fn a_node_that_falls_silent_is_noticed_and_no_commit_is_lost() {
    let mut db = Database::on_cluster(&THREE);
    db.run("CREATE TABLE t (k INT); CREATE MATERIALIZED VIEW v AS SELECT k, count(*) AS n FROM t GROUP BY k; INSERT INTO t VALUES (1), (2)");
    db.nodes().signal(2, "STOP");
    let error = db.error("INSERT INTO t VALUES (2), (3); WAIT");
    assert!(error.contains("57P01: lost node"), "{error}");
    assert!((0..2).any(|node| db.nodes().log(node).contains("`n2`: it has been silent for 5 seconds")));
    db.nodes().signal(2, "CONT");
    db.nodes().await_service();
    assert_eq!(db.sorted("FROM v"), ["1|1", "2|2", "3|1"]);
}

#[test]
fn a_bad_row_on_any_node_is_named_and_shows_no_part_of_an_epoch() {
    let mut db = Database::on_cluster(&THREE);
    db.run("CREATE TABLE t (k INT); CREATE MATERIALIZED VIEW sound AS SELECT count(*) AS n FROM t");
    for culprit in 0..6 {
        db.run(&format!("CREATE MATERIALIZED VIEW v{culprit} AS SELECT count(1 / (k - {culprit})) AS n FROM (SELECT DISTINCT k FROM t)"));
        db.run(&format!("DECLARE c{culprit} CURSOR FOR SELECT n FROM v{culprit} EMIT CHANGES"));
        assert_eq!(db.rows(&format!("FETCH 1 FROM c{culprit}")), ["1|0"]);
    }
    db.run("INSERT INTO t VALUES (0), (1), (2), (3), (4), (5)");
    let errors: Vec<String> = (0..6).map(|culprit| db.error(&format!("FETCH 1 FROM c{culprit}"))).collect();
    for (culprit, error) in errors.iter().enumerate() {
        assert!(error.starts_with("22012") && error.contains(&format!("for {{\"k\":{culprit}}}")), "{error}");
    }
    assert_eq!(db.number("FROM sound"), 6);
    let divide = |culprit| format!("SELECT count(1 / (k - {culprit})) FROM (SELECT DISTINCT k FROM t)");
    assert!((0..6).all(|culprit| db.error(&divide(culprit)).starts_with("22012")));
    db.run("DELETE FROM t WHERE k < 5");
    assert_eq!(db.number("FROM v0"), 1);
}

#[test]
fn a_clusters_folder_opens_in_one_process_and_back() {
    let mut db = Database::on_cluster(&THREE);
    db.run("CREATE STREAM a (k INT, j INT); CREATE STREAM b (k INT); CREATE STREAM s (j INT)");
    let query = "SELECT k, count(*) AS n FROM a JOIN b USING (k) JOIN s USING (j) GROUP BY k";
    db.run(&format!("CREATE MATERIALIZED VIEW split AS {query}; INSERT INTO a VALUES (1, 1), (2, 1), (3, 2); INSERT INTO s VALUES (1)"));
    db.nodes().stop();
    let alone = plait::Engine::builder().data_dir(db.nodes().path("data")).open().unwrap();
    let rows = "INSERT INTO a VALUES (4, 1), (5, 2); INSERT INTO b VALUES (1), (3), (4), (5)";
    alone.session().execute(&format!("CREATE MATERIALIZED VIEW fused AS {query}; {rows}")).unwrap();
    drop(alone);
    db.nodes().start(&["", ""]);
    db.run("INSERT INTO s VALUES (1), (2); INSERT INTO b VALUES (2)");
    assert_eq!(db.sorted("FROM split"), ["1|2", "2|2", "3|1", "4|2", "5|1"]);
    assert_eq!(db.sorted("FROM fused"), ["4|1", "5|1"]);
    assert_eq!((db.joins("split").len(), db.joins("fused").len()), (2, 1));
}

#[test]
fn a_node_needs_the_secret_and_the_same_folder() {
    let allowed = tempfile::tempdir().unwrap();
    let mut cluster = Cluster::new(allowed.path());
    cluster.describe(&["", ""]);
    cluster.start_node(0, |_| {});
    cluster.start_node(1, |command| _ = command.env("PLAIT_CLUSTER_SECRET", "another secret, just as long"));
    eventually("both refused", || {
        (0..2).all(|node| cluster.log(node).contains("did not prove that it has the same secret"))
    });
    assert!(refusal(&cluster).contains("waiting for n1"));
    cluster.kill(1);
    let other = cluster.path("other");
    cluster.start_node(1, |command| _ = command.arg("--data-dir").arg(other));
    assert!(!cluster.processes[0].take().unwrap().wait().unwrap().success());
    assert!(cluster.log(0).contains("other is not the centre's data folder"), "{}", cluster.log(0));
}

#[test]
fn the_scripts_are_not_run_again_after_a_loss() {
    let allowed = tempfile::tempdir().unwrap();
    let mut cluster = Cluster::new(allowed.path());
    cluster.flags = vec!["-c".into(), "CREATE TABLE t (n INT); INSERT INTO t VALUES (1)".into()];
    cluster.start(&["", ""]);
    cluster.kill(1);
    eventually("the centre noticed", || refusal(&cluster).contains("waiting for n1"));
    cluster.start_node(1, |_| {});
    cluster.await_service();
    assert_eq!(cluster.connect().unwrap().run("FROM t").unwrap(), ["1"]);
}
