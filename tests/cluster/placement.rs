//! Pinned sources, and the nodes that filters run on.

use super::{by_node, define, fill};
use crate::support::Database;

/// The edge is slow and its link is cheap, so only a condition that passes nothing is worth testing there.
const PATH: [&str; 3] = ["", "inward = 'n0'\nlink_cost = 1e6", "inward = 'n1'\ncpu_cost = 100\nlink_cost = 0"];

/// Each condition, and its node.
fn places(db: &mut Database) -> Vec<String> {
    let operators = db.operators("ANALYZE FORMAT JSON v");
    let placed = operators.iter().filter_map(|operator| operator["placed"].as_array()).flatten();
    let mut places: Vec<String> = placed
        .map(|own| format!("{} on {}", own["condition"].as_str().unwrap(), own["on"].as_str().unwrap()))
        .collect();
    places.sort();
    places.dedup();
    places
}

fn with_edge_stream(nodes: &[&str]) -> Database {
    let mut db = Database::on_cluster(nodes);
    fill(&db, "a", 6000, 10);
    db.run("CREATE STREAM a WITH (path = '$DIR/a', node = 'n2')");
    db
}

#[test]
fn conditions_run_where_the_costs_put_them() {
    let dear_link = PATH[2].replace("link_cost = 0", "link_cost = 1e9");
    let free_links = ["cpu_cost = 0.01", "inward = 'n0'\nlink_cost = 0", PATH[2]];
    for (nodes, placement, node, sent) in [
        (PATH, "rank", "n1", [0, 1200, 6000]),
        ([PATH[0], PATH[1], &dear_link], "rank", "n2", [0, 1200, 1200]),
        (free_links, "rank", "n0", [0, 6000, 6000]),
        (PATH, "edge", "n2", [0, 1200, 1200]),
        (PATH, "centre", "n0", [0, 6000, 6000]),
    ] {
        let mut db = with_edge_stream(&nodes);
        db.run(&format!(
            "SET filter_placement = '{placement}'; CREATE MATERIALIZED VIEW v AS SELECT n FROM a WHERE k < 2; WAIT"
        ));
        assert_eq!((db.number("SELECT count(*) FROM v"), places(&mut db)), (1200, vec![format!("k < 2 on {node}")]));
        assert_eq!(by_node(&mut db, "sent_rows"), sent);
        assert!(db.explain("v").contains("path       n2 → n1 → n0"));
    }
}

#[test]
fn a_condition_after_a_join_moves_to_a_faster_centre() {
    for (link_cost, expected) in [(0.0, "n0"), (1e9, "n1")] {
        let mut db = Database::on_cluster(&["", &format!("cpu_cost = 10\nlink_cost = {link_cost:?}")]);
        fill(&db, "a", 600, 100);
        define(&mut db, "STREAM", "a", "");
        db.run("CREATE MATERIALIZED VIEW v AS SELECT p.n FROM a p JOIN a q ON p.k = q.k AND p.n < q.n; WAIT");
        assert_eq!(
            (db.number("SELECT count(*) FROM v"), places(&mut db)),
            (1500, vec![format!("n < n on {expected}")])
        );
    }
}

#[test]
fn no_placement_decides_whether_a_query_fails() {
    for placement in ["rank", "edge", "centre"] {
        let mut db = with_edge_stream(&PATH);
        db.run(&format!("SET filter_placement = '{placement}'"));
        assert_eq!(db.number("SELECT count(*) FROM a WHERE 10 / k > 4 AND k <> 0"), 1200);
        db.fails("SELECT count(*) FROM a WHERE 10 / k > 4 AND k <> 1", "zero");
    }
}

#[test]
fn a_pin_must_name_a_node() {
    let mut db = with_edge_stream(&PATH);
    db.fails("CREATE STREAM b WITH (path = '$DIR/a', node = 'n7')", "the cluster has no node `n7`");
    db.fails("CREATE STREAM b WITH (path = '$DIR/missing.csv', node = 'n2')", "on node `n2`: there is no file");
    Database::new().fails("CREATE STREAM b WITH (path = 'a.csv', node = 'n2')", "this plait runs alone");
}

#[test]
fn quotes_and_signs_reach_a_pinned_source_as_written() {
    let mut db = Database::on_cluster(&["", ""]);
    db.write("p.jsonl", r#"{"n": 1, "s": "a''b"} {"n": 2, "s": "a'b"} {"n": 3, "s": "a\\'b"}"#.replace("} ", "}\n"));
    db.run("CREATE TABLE p (n INT, s VARCHAR) WITH (path = '$DIR/p.jsonl', node = 'n1')");
    for (condition, n) in [("s = 'a''''b'", 1), ("s = 'a''b'", 2), (r"s = 'a\''b'", 3), ("- -n = 2", 2)] {
        assert_eq!(db.number(&format!("SELECT n FROM p WHERE {condition}")), n, "{condition}");
    }
}

#[test]
fn nodes_with_disks_of_their_own_read_no_other_nodes_copy() {
    let mut db = Database::on_cluster(&["", ""]);
    db.nodes().kill_all();
    db.nodes().flags = vec!["--allow-env".into(), "DISK".into()];
    for node in 0..2 {
        db.write(&format!("disk{node}/f/1.csv"), format!("n,s\n1,of n{node}\n"));
        let disk = db.expand(&format!("$DIR/disk{node}"));
        db.nodes().start_node(node, |command| _ = command.env("DISK", disk));
    }
    db.nodes().await_service();
    db.run("CREATE STREAM followed WITH (path = '${DISK}/f', follow = true)");
    db.fails("CREATE MATERIALIZED VIEW v AS FROM followed", "the nodes do not see the same folder");
    db.run("CREATE TABLE p WITH (path = '${DISK}/f', node = 'n1')");
    let join = "s FROM (VALUES (1)) v(n) JOIN p ON p.n = v.n";
    assert_eq!(db.rows(&format!("SELECT {join}")), ["of n1"]);
    db.fails(&format!("SELECT /*+ MESH_JOIN(p) */ {join}"), "it is pinned to a node");
}
