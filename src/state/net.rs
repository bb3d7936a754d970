//! Nets changes: afterwards no two are of the same row, and none has a count of zero.

use arrow::array::BooleanArray;
use datafusion_common::hash_utils::{RandomState, create_hashes};
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::{KeyEncoder, KeyTable};
use crate::common::error::{Error, Explained, Result};
use crate::common::work::{Work, check_cancelled};
use crate::plan::Matching;
use crate::repr::change::{ChangeBatch, MAX_BATCH_BYTES};

/// What netting takes for each row, besides the row.
pub const NETTING_BYTES: usize = 32;

/// Changes with a hash of each whole row. Hashing is the part of netting that workers share.
pub struct HashedBatch {
    changes: ChangeBatch,
    hashes: Vec<u64>,
}

impl HashedBatch {
    pub fn new(changes: ChangeBatch) -> Result<Self> {
        check_cancelled()?;
        let mut hashes = vec![0; changes.len()];
        create_hashes(changes.rows.columns(), &RandomState::default(), &mut hashes).explained()?;
        Ok(Self { changes, hashes })
    }

    pub fn len(&self) -> usize {
        self.hashes.len()
    }
}

pub fn net_batches(batches: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
    net(batches.iter().cloned().map(HashedBatch::new).collect::<Result<_>>()?)
}

/// Only rows that share a hash with another are encoded and compared.
pub fn net(batches: Vec<HashedBatch>) -> Result<Vec<ChangeBatch>> {
    let Some(first) = batches.first() else { return Ok(Vec::new()) };
    let fields = first.changes.rows.schema_ref().fields();
    let encoder = KeyEncoder::new(fields.iter().map(|field| (field.data_type(), Matching::Identical)))?;
    let mut diffs: Vec<Vec<i64>> = batches.iter().map(|batch| batch.changes.all_diffs()).collect();

    let mut distinct = KeyTable::default();
    let mut first_places: Vec<(usize, usize)> = Vec::new();
    let held = Work::current().map(|work| work.account().hold(0));
    for (number, (batch, suspects)) in batches.iter().zip(suspects(&batches)?).enumerate() {
        check_cancelled()?;
        if let Some(held) = held.as_ref().filter(|_| distinct.bytes() > MAX_BATCH_BYTES) {
            held.resize(distinct.bytes() + size_of_val(&first_places[..]));
            held.account().check()?;
        }
        let compared = batch.changes.filter(&suspects)?;
        let keys = encoder.encode(compared.rows.columns(), compared.len())?;
        for (row, id) in suspects.values().set_indices().zip(distinct.number(&keys)) {
            let Some(&(first_batch, first_row)) = first_places.get(id as usize) else {
                first_places.push((number, row));
                continue;
            };
            let diff = std::mem::take(&mut diffs[number][row]);
            let total = &mut diffs[first_batch][first_row];
            *total = total.checked_add(diff).ok_or_else(|| Error::overflow("the count of a repeated row"))?;
        }
    }
    let netted = batches.iter().zip(diffs).map(|(batch, diffs)| batch.changes.recounted(diffs));
    netted.filter(|batch| !batch.as_ref().is_ok_and(ChangeBatch::is_empty)).collect()
}

/// For each batch, the rows whose hash another row has too.
fn suspects(batches: &[HashedBatch]) -> Result<Vec<BooleanArray>> {
    let hashes: Vec<u64> = batches.iter().flat_map(|batch| &batch.hashes).copied().collect();
    let mut shared = vec![false; hashes.len()];
    let mut firsts = HashTable::<u32>::with_capacity(hashes.len());
    for (row, &hash) in hashes.iter().enumerate() {
        if row % (1 << 16) == 0 {
            check_cancelled()?;
        }
        match firsts.entry(hash, |&first| hashes[first as usize] == hash, |&first| hashes[first as usize]) {
            Entry::Occupied(first) => (shared[*first.get() as usize], shared[row]) = (true, true),
            Entry::Vacant(vacant) => drop(vacant.insert(row as u32)),
        }
    }
    let mut shared = shared.into_iter();
    Ok(batches.iter().map(|batch| shared.by_ref().take(batch.hashes.len()).collect::<Vec<bool>>().into()).collect())
}
