//! Links that are made in an allowed folder, after what reads it was defined.

use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::{define, fill};
use crate::support::Database;

fn outside() -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("secret.csv"), "n,k\n-1,-1\n").unwrap();
    folder
}

#[test]
fn no_node_reads_through_a_later_link_also_after_a_restart() {
    let (mut db, outside) = (Database::on_cluster(&["", ""]), outside());
    let streams = [("divided", ""), ("pinned", ", node = 'n1'"), ("followed", ", node = 'n1', follow = true")];
    for (name, options) in streams {
        fill(&db, name, 6, 1);
        define(&mut db, "STREAM", name, options);
    }
    db.run("CREATE MATERIALIZED VIEW v AS SELECT min(n) AS n FROM followed; WAIT");
    for (name, _) in streams {
        symlink(outside.path().join("secret.csv"), db.path(&format!("{name}/link.csv"))).unwrap();
    }
    for _ in ["before a restart", "after it"] {
        db.fails("SELECT min(n) FROM divided", "does not let clients read divided/link.csv");
        db.fails("SELECT min(n) FROM pinned", "does not let clients read pinned/link.csv");
        db.fails("WAIT", "does not let clients read followed/link.csv");
        db.nodes().stop();
        db.nodes().start(&["", ""]);
    }
}
