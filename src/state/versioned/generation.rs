//! A store's rows between two compactions, in which their ids do not change.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use arrow::datatypes::SchemaRef;
use parking_lot::{Mutex, RwLock};

use super::index::SharedIndex;
use super::version::{Hold, Version};
use crate::common::error::{Error, Explained, Result};
use crate::common::memory::{Account, Held};
use crate::plan::IndexSpec;
use crate::repr::change::ChangeBatch;
use crate::state::store::ColumnStore;
use crate::state::{NO_ROW, RowId};

const ALIVE: u32 = u32::MAX;
/// So many rows are looked at under one lock, for which a writer may be waiting.
pub(super) const ROWS_AT_ONCE: u32 = 1 << 16;

/// A point in a generation's history: how many rows had been born, and how many had died.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Mark {
    pub rows: u32,
    pub deaths: u32,
}

#[derive(Default)]
pub(super) struct Lives {
    rows: u32,
    deaths: Vec<RowId>,
    /// Each row's place among the deaths. Rows past the end are alive.
    died: Vec<u32>,
    /// Rows past the end count once.
    counts: Vec<i64>,
}

impl Lives {
    #[inline]
    pub(super) fn is_alive(&self, row: RowId, at: Mark) -> bool {
        (row < at.rows) & (self.died.get(row as usize).copied().unwrap_or(ALIVE) >= at.deaths)
    }

    pub(super) fn has_counts(&self) -> bool {
        !self.counts.is_empty()
    }

    pub(super) fn count(&self, row: RowId) -> i64 {
        self.counts.get(row as usize).copied().unwrap_or(1)
    }

    pub(super) fn deaths(&self, range: Range<u32>) -> &[RowId] {
        &self.deaths[range.start as usize..range.end as usize]
    }

    fn kill(&mut self, rows: impl Iterator<Item = RowId>) {
        self.died.resize(self.rows as usize, ALIVE);
        for row in rows {
            self.died[row as usize] = self.deaths.len() as u32;
            self.deaths.push(row);
        }
    }
}

pub(super) struct Generation {
    pub schema: SchemaRef,
    pub columns: Arc<ColumnStore>,
    pub lives: RwLock<Lives>,
    indexes: Mutex<Vec<Arc<SharedIndex>>>,
    /// Oldest first.
    holds: Mutex<VecDeque<Weak<Hold>>>,
    /// Those who may keep it for long after it has been replaced.
    keepers: Mutex<Vec<Weak<Held>>>,
    /// Counts `lives`.
    held: Held,
}

impl Generation {
    pub(super) fn new(schema: &SchemaRef, account: &Account) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            schema: schema.clone(),
            columns: ColumnStore::new(schema, account)?,
            lives: RwLock::default(),
            indexes: Mutex::default(),
            holds: Mutex::default(),
            keepers: Mutex::default(),
            held: account.hold(0),
        }))
    }

    pub(super) fn mark(&self) -> Mark {
        let lives = self.lives.read();
        Mark { rows: lives.rows, deaths: lives.deaths.len() as u32 }
    }

    /// As it now stands. Only its writer may ask.
    pub(super) fn version(self: &Arc<Self>, writes: u64) -> Version {
        let hold = Arc::new(Hold { generation: self.clone(), mark: self.mark(), writes });
        let mut holds = self.holds.lock();
        if holds.len() == holds.capacity() {
            holds.retain(|hold| hold.strong_count() > 0);
        }
        holds.push_back(Arc::downgrade(&hold));
        Version(hold)
    }

    /// How many of the deaths every version has behind it.
    pub(super) fn since(&self) -> u32 {
        let mut holds = self.holds.lock();
        while let Some(oldest) = holds.front() {
            if let Some(hold) = oldest.upgrade() {
                return hold.mark.deaths;
            }
            holds.pop_front();
        }
        0
    }

    pub(super) fn add_keeper(&self, keeper: &Arc<Held>) {
        let mut keepers = self.keepers.lock();
        if keepers.len() == keepers.capacity() {
            keepers.retain(|keeper| keeper.strong_count() > 0);
        }
        keepers.push(Arc::downgrade(keeper));
    }

    /// Divides among its keepers what of it cannot go to disk.
    pub(super) fn charge_keepers(&self) {
        let keepers: Vec<Arc<Held>> = self.keepers.lock().drain(..).filter_map(|keeper| keeper.upgrade()).collect();
        let bytes = self.held.bytes() + self.indexes().iter().map(|index| index.bytes()).sum::<usize>();
        for keeper in &keepers {
            keeper.set(keeper.bytes() + bytes / keepers.len());
        }
    }

    /// The index on `spec`, which is empty if it is new.
    pub(super) fn index(&self, spec: &IndexSpec) -> Result<Arc<SharedIndex>> {
        let mut indexes = self.indexes.lock();
        if let Some(index) = indexes.iter().find(|index| index.spec == *spec) {
            return Ok(index.clone());
        }
        let index = SharedIndex::new(spec, &self.schema, self.held.account())?;
        Ok(indexes.push_mut(Arc::new(index)).clone())
    }

    pub(super) fn indexes(&self) -> Vec<Arc<SharedIndex>> {
        self.indexes.lock().clone()
    }

    pub(super) fn has_built(&self, spec: &IndexSpec) -> bool {
        self.indexes.lock().iter().any(|index| index.spec == *spec && index.is_built())
    }

    pub(super) fn keep_only(&self, specs: &[IndexSpec]) {
        let unwanted: Vec<_> = self.indexes.lock().extract_if(.., |index| !specs.contains(&index.spec)).collect();
        // Freed without the lock, which readers need.
        drop(unwanted);
    }

    /// Adds rows with positive counts.
    pub(super) fn append(&self, births: &ChangeBatch) -> Result<()> {
        if self.mark().rows as usize + births.len() >= NO_ROW as usize {
            return Err(Error::new("one table or view has more than 4 billion rows"));
        }
        for (column, values) in births.rows.columns().iter().enumerate() {
            self.columns.append(column, values)?;
        }
        let lives = &mut *self.lives.write();
        if let Some(diffs) = births.diffs.as_ref().filter(|diffs| diffs.iter().any(|&diff| diff != 1)) {
            lives.counts.resize(lives.rows as usize, 1);
            lives.counts.extend_from_slice(diffs);
        }
        lives.rows += births.len() as u32;
        Ok(())
    }

    pub(super) fn kill(&self, rows: &[RowId]) {
        if !rows.is_empty() {
            self.lives.write().kill(rows.iter().copied());
        }
    }

    /// Has the rows be what they were at `mark`. No version may be later.
    pub(super) fn undo(&self, mark: Mark) {
        let lives = &mut *self.lives.write();
        for row in lives.deaths.split_off(mark.deaths as usize) {
            lives.died[row as usize] = ALIVE;
        }
        lives.kill(mark.rows..lives.rows);
    }

    /// Brings its account up to date, which may spill rows.
    pub(super) fn measure(&self) {
        self.columns.measure();
        let bytes = {
            let Lives { deaths, died, counts, .. } = &*self.lives.read();
            (deaths.capacity() + died.capacity()) * size_of::<u32>() + counts.capacity() * size_of::<i64>()
        };
        self.held.resize(bytes);
    }

    /// In memory and on disk.
    pub(super) fn bytes(&self) -> usize {
        self.columns.bytes() + self.held.bytes() + self.indexes().iter().map(|index| index.bytes()).sum::<usize>()
    }

    /// Those of `rows` that are alive at a mark.
    pub(super) fn alive_among(&self, rows: Range<RowId>, at: Mark) -> Vec<RowId> {
        let mut alive = Vec::new();
        for start in rows.clone().step_by(ROWS_AT_ONCE as usize) {
            let lives = self.lives.read();
            let some = start..rows.end.min(start.saturating_add(ROWS_AT_ONCE));
            alive.extend(some.filter(|&row| lives.is_alive(row, at)));
        }
        alive
    }

    /// Some columns of the given rows, with their counts, in bounded batches.
    pub(super) fn gather(&self, mut rows: &[RowId], columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        let schema = self.schema.project(columns).explained()?.into();
        let mut batches = Vec::new();
        while !rows.is_empty() {
            let gathered = self.columns.gather_some(rows, columns, &schema)?;
            let taken;
            (taken, rows) = rows.split_at(gathered.num_rows());
            let lives = self.lives.read();
            batches.push(match lives.has_counts() {
                true => ChangeBatch::with_diffs(gathered, taken.iter().map(|&row| lives.count(row)).collect()),
                false => ChangeBatch::inserts(gathered),
            });
        }
        Ok(batches)
    }

    pub(super) fn all_columns(&self) -> Vec<usize> {
        (0..self.schema.fields().len()).collect()
    }
}
