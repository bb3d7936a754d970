//! Several processes on loopback. The join properties run on a cluster too, beside their other runs.

mod access;
mod division;
mod faults;
mod placement;

use crate::support::Database;

const THREE: [&str; 3] = ["", "", ""];

/// Six files in the folder `name`, in which row n of `rows` has the key n modulo `keys`.
fn fill(db: &Database, name: &str, rows: usize, keys: usize) {
    for file in 0..6 {
        let lines: String = (file..rows).step_by(6).map(|n| format!("{n},{}\n", n % keys)).collect();
        db.write(&format!("{name}/{file}.csv"), format!("n,k\n{lines}"));
    }
}

fn define(db: &mut Database, kind: &str, name: &str, options: &str) {
    db.run(&format!("CREATE {kind} {name} (n BIGINT, k BIGINT) WITH (path = '$DIR/{name}'{options})"));
}

fn by_node(db: &mut Database, column: &str) -> Vec<i64> {
    db.rows(&format!("SELECT {column} FROM plait.cluster WHERE query = 'v' ORDER BY node"))
        .iter()
        .map(|value| value.parse().unwrap())
        .collect()
}
