//! A row's error is data: it stops no query, and goes away when its row does.

mod properties;
mod sinks;
mod views;

use std::collections::BTreeMap;

use crate::support::Database;

/// What the changes in the folder `out` add up to, sorted. Each line starts with its count.
fn net_output(db: &Database) -> Vec<String> {
    let mut counts: BTreeMap<String, i64> = BTreeMap::new();
    for line in db.output("out") {
        let (count, row) = line.split_once(',').unwrap();
        *counts.entry(row.replace(',', "|")).or_default() += count.parse::<i64>().unwrap();
    }
    counts.into_iter().flat_map(|(row, count)| vec![row; usize::try_from(count).unwrap()]).collect()
}
