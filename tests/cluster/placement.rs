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
            (1500, vec![format!("n > n on {expected}")])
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
