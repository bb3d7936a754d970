//! A join input that is read from a table's or a view's own store.
//!
//! It is given no rows, but the two versions between which each epoch takes it. The store is written meanwhile, so a
//! lookup copies the rows that it may see out of the index, and tests the input's filters on them.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use parking_lot::{Mutex, RwLock};

use crate::common::error::{Error, Result};
use crate::exec::predicate;
use crate::plan::{Import, IndexSpec, JoinPlan, Matching};
use crate::repr::change::{ChangeBatch, Epoch};
use crate::state::{Candidates, IndexLease, Matches, RowId, SharedIndex, Transition, VersionedStore, View};

/// How many rows of each key are tested at first, when one that passes the filters would do.
const FIRST_TRIED: usize = 4;

/// The transitions that a join has yet to go through, each with its epoch.
#[derive(Default)]
pub struct Transitions(Mutex<VecDeque<(Epoch, Transition)>>);

impl Transitions {
    pub fn push(&self, epoch: Epoch, transition: Transition) {
        self.0.lock().push_back((epoch, transition));
    }

    pub(super) fn pop(&self) -> Option<(Epoch, Transition)> {
        self.0.lock().pop_front()
    }
}

pub(super) struct ImportedInput {
    plan: Import,
    store: Arc<VersionedStore>,
    pub transitions: Arc<Transitions>,
    /// By index of the input, for those that are probed.
    keys: Vec<Option<Key>>,
    /// `None` until its first transition.
    current: RwLock<Option<Current>>,
}

/// How one of the join's keys is looked up.
struct Key {
    lease: IndexLease,
    /// For each part of the store's index, the part of the join's key.
    order: Vec<usize>,
    /// The parts of the join's key in which a NULL matches nothing.
    strict: Vec<usize>,
}

struct Current {
    transition: Transition,
    /// Parallel to the keys, while an epoch runs.
    indexes: Vec<Option<Arc<SharedIndex>>>,
}

/// For each of some keys, the rows that a view sees and the filters pass.
pub(super) struct Copied {
    /// Runs of `rows`.
    pub lists: Vec<Matches>,
    pub rows: Vec<RowId>,
}

impl ImportedInput {
    /// `probed` are the indexes of the input that will be used.
    pub(super) fn new(
        plan: Import,
        store: Arc<VersionedStore>,
        (join, input): (&JoinPlan, usize),
        probed: &[usize],
    ) -> Self {
        let key = |spec: &IndexSpec| {
            let wanted = plan.index(spec);
            let lease = store.keep_index(wanted.clone());
            let place = |column: usize| wanted.parts.iter().position(|part| part.0 == column);
            let order = lease.spec().columns().into_iter().filter_map(place).collect();
            let strict = (0..spec.parts.len()).filter(|&part| spec.parts[part].1 == Matching::Equal).collect();
            Key { lease, order, strict }
        };
        let specs = join.inputs[input].store.indexes.iter().enumerate();
        let keys = specs.map(|(index, spec)| probed.contains(&index).then(|| key(spec))).collect();
        Self { plan, store, transitions: Arc::default(), keys, current: RwLock::default() }
    }

    /// Starts an epoch. Tells whether it is ready, or must [build](Self::build_indexes) its indexes.
    pub(super) fn begin(&self, transition: Option<Transition>) -> Result<bool> {
        let current = &mut *self.current.write();
        if let Some(transition) = transition {
            *current = Some(Current { transition, indexes: Vec::new() });
        }
        let Some(Current { transition, indexes }) = current else { return Ok(true) };
        let built =
            |key: &Option<Key>| key.as_ref().map_or(Ok(None), |key| transition.new.built_index(key.lease.spec()));
        *indexes = self.keys.iter().map(built).collect::<Result<_>>()?;
        Ok(self.keys.iter().zip(indexes).all(|(key, index)| key.is_some() == index.is_some()))
    }

    pub(super) fn build_indexes(&self) -> Result<()> {
        let Some(version) = self.read(|transition| transition.new.clone()) else { return Ok(()) };
        let index = |key: &Option<Key>| key.as_ref().map(|key| version.index(key.lease.spec())).transpose();
        let indexes = self.keys.iter().map(index).collect::<Result<_>>()?;
        if let Some(current) = &mut *self.current.write() {
            current.indexes = indexes;
        }
        Ok(())
    }

    /// Between epochs, holds only the latest version that it has been given, and that in the store's present generation.
    pub(super) fn rest(&self) {
        if let Some(current) = &mut *self.current.write() {
            let transition = Transition::staying_at(self.store.renewed(current.transition.new.clone()));
            *current = Current { transition, indexes: Vec::new() };
        }
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Transition) -> T) -> Option<T> {
        self.current.read().as_ref().map(|current| read(&current.transition))
    }

    pub(super) fn read_index<T>(&self, index: usize, read: impl FnOnce(&SharedIndex) -> T) -> Option<T> {
        Some(read(self.current.read().as_ref()?.indexes.get(index)?.as_ref()?))
    }

    /// The relation's column that is this one of the input.
    pub(super) fn column(&self, column: usize) -> usize {
        self.plan.columns[column]
    }

    /// The changes among some of this epoch's births or deaths, in the input's columns.
    pub(super) fn changes(&self, born: bool, among: std::ops::Range<usize>) -> Result<Vec<ChangeBatch>> {
        let Some(transition) = self.read(Transition::clone) else { return Ok(Vec::new()) };
        let mut rows = transition.changed(born, among);
        if let Some(passing) = self.passing(&transition, &rows)? {
            let mut passing = passing.into_iter();
            rows.retain(|_| passing.next() == Some(true));
        }
        let batches = transition.new.gather(&rows, &self.plan.columns)?;
        Ok(if born { batches } else { batches.iter().map(ChangeBatch::negated).collect() })
    }

    /// `None` if there is no filter.
    fn passing(&self, transition: &Transition, rows: &[RowId]) -> Result<Option<Vec<bool>>> {
        if self.plan.filters.is_empty() {
            return Ok(None);
        }
        let mut passing = vec![true; rows.len()];
        for (filter, columns) in &self.plan.filters {
            let mut outcomes = passing.iter_mut();
            for rows in rows.chunks(crate::repr::change::REPEATED_BATCH_ROWS) {
                for batch in transition.new.gather(rows, columns)? {
                    let passes = predicate::evaluate(filter, &batch.rows, filter.on_error)?;
                    passes.iter().zip(&mut outcomes).for_each(|(passes, outcome)| *outcome &= passes);
                }
            }
        }
        Ok(Some(passing))
    }

    /// All the matches of each key. `keys` has an array for each part of the input's index.
    pub(super) fn lookup(&self, index: usize, keys: (&[ArrayRef], usize), view: View) -> Result<Copied> {
        Ok(self.lookup_some(index, keys, |_| true, view, usize::MAX)?.0)
    }

    /// Whether each key has a match. That takes no longer under a key with many.
    pub(super) fn has_match(&self, index: usize, keys: (&[ArrayRef], usize), view: View) -> Result<Vec<bool>> {
        let mut has_match = vec![false; keys.1];
        let mut most = if self.plan.filters.is_empty() { 1 } else { FIRST_TRIED };
        loop {
            let (found, is_cut) = self.lookup_some(index, keys, |key| !has_match[key], view, most)?;
            has_match.iter_mut().zip(found.lists).for_each(|(has_match, list)| *has_match |= !list.is_empty());
            if !is_cut || self.plan.filters.is_empty() {
                return Ok(has_match);
            }
            most = most.saturating_mul(16);
        }
    }

    /// Tests at most so many rows of each key that is `wanted`, and tells whether any had more.
    pub(super) fn lookup_some(
        &self,
        index: usize,
        (keys, len): (&[ArrayRef], usize),
        wanted: impl Fn(usize) -> bool,
        view: View,
        most: usize,
    ) -> Result<(Copied, bool)> {
        let current = self.current.read();
        let Some(Current { transition, indexes }) = current.as_ref().filter(|own| !own.transition.is_empty(view))
        else {
            return Ok((Copied { lists: vec![Matches::NONE; len], rows: Vec::new() }, false));
        };
        let Some((key, Some(shared))) = self.keys[index].as_ref().zip(indexes.get(index)) else {
            return Err(Error::internal("a join probes an index that it has not imported"));
        };
        let nulls = key.strict.iter().map(|&part| keys[part].logical_nulls());
        let nulls = nulls.fold(None, |all, part| NullBuffer::union(all.as_ref(), part.as_ref()));
        let wanted = |key: usize| wanted(key) && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(key));
        let ordered: Vec<ArrayRef> = key.order.iter().map(|&part| keys[part].clone()).collect();
        let Candidates { list_of, mut ends, is_cut, mut rows } =
            transition.candidates(shared, (&ordered, len), wanted, view, most)?;
        if let Some(passing) = self.passing(transition, &rows)? {
            let mut kept = 0;
            let mut start = 0;
            for end in &mut ends {
                for at in std::mem::replace(&mut start, *end as usize)..*end as usize {
                    rows[kept] = rows[at];
                    kept += usize::from(passing[at]);
                }
                *end = kept as u32;
            }
            rows.truncate(kept);
        }
        let run = |list: u32| {
            let start = list.checked_sub(1).map_or(0, |before| ends[before as usize]);
            Matches::run(&rows, start..ends[list as usize])
        };
        Ok((Copied { lists: list_of.into_iter().map(run).collect(), rows }, is_cut))
    }
}
