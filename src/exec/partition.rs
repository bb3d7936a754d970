//! Divides a batch by key, among workers or among nodes.

use arrow::array::ArrayRef;

use crate::common::error::Result;
use crate::plan::Matching;
use crate::repr::change::{ChangeBatch, is_broadcast};
use crate::state::KeyEncoder;

/// Divides a batch among workers so that equal keys meet.
pub fn partition(changes: &ChangeBatch, key: &[usize], workers: usize) -> Result<Vec<ChangeBatch>> {
    by_group(changes, key, workers, |group| group * workers / 256)
}

/// The same among nodes. Each gets groups from the whole range, so that all its workers get some.
pub fn divide(changes: &ChangeBatch, key: &[usize], nodes: usize) -> Result<Vec<ChangeBatch>> {
    by_group(changes, key, nodes, |group| group % nodes)
}

fn by_group(
    changes: &ChangeBatch,
    key: &[usize],
    parts: usize,
    part_of: impl Fn(usize) -> usize,
) -> Result<Vec<ChangeBatch>> {
    if parts == 1 {
        return Ok(vec![changes.clone()]);
    }
    let columns: Vec<ArrayRef> = key.iter().map(|&column| changes.rows.column(column).clone()).collect();
    let encoder = KeyEncoder::new(columns.iter().map(|column| (column.data_type(), Matching::NotDistinct)))?;
    let keys = encoder.encode(&columns, changes.len())?;
    let mut shares = vec![Vec::with_capacity(changes.len() / parts * 5 / 4); parts];
    let has_directives = changes.has_directives();
    for row in 0..changes.len() {
        if has_directives && is_broadcast(changes.diff(row)) {
            shares.iter_mut().for_each(|share| share.push(row as u32));
        } else {
            shares[part_of(keys.group(row))].push(row as u32);
        }
    }
    shares.iter().map(|rows| changes.take(rows)).collect()
}
