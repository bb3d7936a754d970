//! One write to a store, which takes effect whole or not at all.

mod editing;

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::MutexGuard;

use super::generation::{Generation, Mark};
use super::{Transition, Version, VersionedStore};
use crate::common::error::{Error, Explained, Result};
use crate::common::work::check_cancelled;
use crate::plan::Matching;
use crate::repr::change::ChangeBatch;
use crate::state::{KeyEncoder, KeyTable, RowId};

/// No other write begins while it lasts. It is undone if it is dropped unfinished.
pub struct Write<'a> {
    store: &'a VersionedStore,
    is_pinned: MutexGuard<'a, bool>,
    old: Version,
    /// Set once all changes have been applied.
    new: Option<Version>,
    is_finished: bool,
}

impl VersionedStore {
    /// Applies netted changes. It can be cancelled.
    pub fn write(&self, changes: &[ChangeBatch]) -> Result<Write<'_>> {
        self.write_by(|generation| self.apply(generation, changes))
    }

    pub(super) fn write_by(&self, apply: impl FnOnce(&Generation) -> Result<()>) -> Result<Write<'_>> {
        let is_pinned = self.writer.lock();
        let mut write = Write { store: self, is_pinned, old: self.head(), new: None, is_finished: false };
        let generation = write.old.generation().clone();
        // Pruning would be wasted on a generation that is about to go.
        if !self.wants_compaction() {
            let since = generation.since();
            for index in generation.indexes().iter().filter(|index| index.covers(write.old.mark().rows)) {
                index.prune(&generation, since)?;
            }
        }
        apply(&generation)?;
        write.new = Some(match generation.mark() == write.old.mark() {
            true => write.old.clone(),
            false => generation.version(write.old.0.writes + 1),
        });
        Ok(write)
    }

    /// Turns changes into deaths and births. Where equal rows are stored once, a row whose count changes dies, and is
    /// born again with the new count.
    pub(super) fn apply(&self, generation: &Generation, changes: &[ChangeBatch]) -> Result<()> {
        let mut births = Vec::new();
        for changes in changes {
            check_cancelled()?;
            if self.identity.is_none() || self.has_primary_key && changes.diffs.is_none() {
                births.push(changes.clone());
                continue;
            }
            let found = self.find(generation, generation.mark(), &changes.rows)?;
            let mut born = changes.all_diffs();
            let mut dying = Vec::new();
            let lives = generation.lives.read();
            for (count, row) in born.iter_mut().zip(found) {
                if let Some(row) = row.filter(|_| !self.has_primary_key || *count < 0) {
                    let total = count.checked_add(lives.count(row));
                    *count = total.ok_or_else(|| Error::overflow("the count of a repeated row"))?;
                    dying.push(row);
                }
                if *count < 0 {
                    return Err(Error::internal("a row was retracted that was never inserted"));
                }
            }
            drop(lives);
            generation.kill(&dying);
            births.push(changes.recounted(born)?);
        }
        births.iter().try_for_each(|births| add(generation, births))
    }

    /// For each of `rows`, whether the head has a row with its primary key.
    pub fn has_keys(&self, rows: &RecordBatch) -> Result<Vec<bool>> {
        let head = self.head();
        Ok(self.find(head.generation(), head.mark(), rows)?.iter().map(Option::is_some).collect())
    }

    /// For each of `rows`, the live row with the same primary key or, if there is no such key, the same values.
    pub(super) fn find(&self, generation: &Generation, at: Mark, rows: &RecordBatch) -> Result<Vec<Option<RowId>>> {
        let spec = self.identity.as_ref().ok_or_else(|| Error::internal("an append-only store has no key"))?;
        let shared = generation.index(spec)?;
        shared.cover(generation, at.rows)?;
        let keys = shared.index.keys_of(&rows.project(&spec.columns()).explained()?)?;
        let mut candidates: Vec<(usize, RowId)> = Vec::new();
        let index = shared.index.read();
        for (sought, list) in index.lookup(&keys).iter().enumerate() {
            candidates.extend(index.rows(list).iter().map(|&row| (sought, row)));
        }
        drop(index);
        let lives = generation.lives.read();
        candidates.retain(|&(_, row)| lives.is_alive(row, at));
        drop(lives);
        let is_whole_row = spec.parts.iter().all(|(_, matching)| *matching == Matching::Identical);
        let is_exact = self.has_primary_key || is_whole_row && !shared.index.is_digest;
        if !is_exact && !candidates.is_empty() {
            candidates = equal_pairs(generation, rows, candidates)?;
        }
        let mut found = vec![None; rows.num_rows()];
        for (sought, row) in candidates {
            found[sought] = Some(row);
        }
        Ok(found)
    }
}

/// Appends rows, and adds them to the indexes that are not still being built.
pub(super) fn add(generation: &Generation, births: &ChangeBatch) -> Result<()> {
    if births.is_empty() {
        return Ok(());
    }
    check_cancelled()?;
    generation.append(births)?;
    let rows = generation.mark().rows;
    for index in generation.indexes().iter().filter(|index| index.is_built()) {
        index.cover(generation, rows)?;
    }
    generation.measure();
    Ok(())
}

/// Those pairs of a place in `rows` and a stored row that have the same values.
pub(super) fn equal_pairs(
    generation: &Generation,
    rows: &RecordBatch,
    pairs: Vec<(usize, RowId)>,
) -> Result<Vec<(usize, RowId)>> {
    let encoder = KeyEncoder::new(rows.columns().iter().map(|column| (column.data_type(), Matching::Identical)))?;
    let mut distinct = KeyTable::default();
    let sought = distinct.number(&encoder.encode(rows.columns(), rows.num_rows())?);
    let mut stored = Vec::with_capacity(pairs.len());
    for batch in generation.gather(&pairs.iter().map(|&(_, row)| row).collect::<Vec<_>>(), &generation.all_columns())? {
        let keys = encoder.encode(batch.rows.columns(), batch.len())?;
        stored.extend((0..keys.len()).map(|row| distinct.get(&keys, row)));
    }
    let is_equal = |((at, _), stored): &((usize, RowId), u64)| u64::from(sought[*at]) + 1 == *stored;
    Ok(pairs.into_iter().zip(stored).filter(is_equal).map(|(pair, _)| pair).collect())
}

impl Write<'_> {
    /// It must be dropped before a write that is not finished.
    pub fn transition(&self) -> Transition {
        Transition { old: Some(self.old.clone()), new: self.new.as_ref().unwrap_or(&self.old).clone() }
    }

    pub fn finish(self) -> Transition {
        self.finish_pinned(false)
    }

    /// If it `pins` the generation, the next write's transition can be joined to this one's.
    pub fn finish_pinned(mut self, pins: bool) -> Transition {
        let transition = self.transition();
        *self.store.head.lock() = transition.new.clone();
        self.is_finished = true;
        if std::mem::replace(&mut *self.is_pinned, pins) && !pins {
            self.store.unpinned.notify_all();
        }
        transition
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        let generation: &Arc<Generation> = self.old.generation();
        if !self.is_finished && generation.mark() != self.old.mark() {
            self.new = None;
            generation.undo(self.old.mark());
            *self.store.head.lock() = generation.version(self.old.0.writes);
        }
    }
}
