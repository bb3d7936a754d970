//! Rows with signed counts, in a store: they count against the memory limit, spill, and are saved as they change.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use crate::common::error::{Error, Result};
use crate::common::memory::Account;
use crate::plan::{IndexSpec, StoreLayout, StoreSpec};
use crate::repr::change::ChangeBatch;
use crate::repr::types::{batch_of, nullable};
use crate::state::{Checkpointable, Deaths, Frames, Snapshot, Store, frames_of};

pub struct Bag {
    spec: StoreSpec,
    account: Account,
    /// Most bags never get a row, so there is a store only while there are some.
    store: Mutex<Option<Arc<Store>>>,
}

impl Bag {
    /// One that keeps each change as it came, in order.
    pub fn in_order(schema: &SchemaRef, account: &Account) -> Self {
        Self::new(StoreSpec::append_only(nullable(schema)), account)
    }

    /// One that adds up the counts of equal rows or, with a `key`, of rows that agree in that.
    pub fn netting(schema: &SchemaRef, indexes: Vec<IndexSpec>, key: Option<IndexSpec>, account: &Account) -> Self {
        Self::new(StoreSpec::retracting(nullable(schema), indexes, key, Default::default()), account)
    }

    fn new(spec: StoreSpec, account: &Account) -> Self {
        Self { spec, account: account.clone(), store: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.store.lock().is_none()
    }

    /// Its rows, if it has any.
    pub fn store(&self) -> Option<Arc<Store>> {
        self.store.lock().clone()
    }

    pub fn snapshot(&self) -> Result<Option<Snapshot>> {
        self.store.lock().as_ref().map(|store| store.snapshot(&store.all_columns())).transpose()
    }

    /// Leaves it empty.
    pub fn take(&self) -> Option<Arc<Store>> {
        self.store.lock().take()
    }

    /// In a bag that nets, no two of the changes may be of the same row.
    pub fn add(&self, changes: &ChangeBatch) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let slot = &mut *self.store.lock();
        let store = match slot {
            Some(store) => store,
            None => slot.insert(Arc::new(Store::new(&self.spec, &self.account)?)),
        };
        let changes = changes.with_rows(batch_of(&self.spec.schema, changes.rows.columns().to_vec(), changes.len())?);
        match self.spec.layout {
            StoreLayout::AppendOnly => store.apply_netted(vec![changes])?,
            _ => add_to_counts(store, &changes)?,
        }
        slot.take_if(|store| store.rows() == 0);
        self.account.check()
    }

    /// How many times a bag that nets has each of `rows`.
    pub fn counts_of(&self, rows: &RecordBatch) -> Result<Vec<i64>> {
        let Some(store) = self.store() else { return Ok(vec![0; rows.num_rows()]) };
        let found = store.find(rows)?;
        let visibility = store.visibility();
        Ok(found.into_iter().map(|row| row.map_or(0, |row| visibility.count(row))).collect())
    }
}

/// A row whose count changes dies, and is born again with the new count.
fn add_to_counts(store: &Store, changes: &ChangeBatch) -> Result<()> {
    let mut born = changes.all_diffs();
    let mut died = vec![0; changes.len()];
    let found = store.find(&changes.rows)?;
    for (at, row) in found.iter().enumerate() {
        let Some(row) = *row else { continue };
        let count = store.visibility().count(row);
        died[at] = -count;
        born[at] = born[at].checked_add(count).ok_or_else(|| Error::overflow("the count of a repeated row"))?;
    }
    let deaths = Deaths { changes: changes.recounted(died)?, rows: found.into_iter().flatten().collect() };
    let births = changes.recounted(born)?;
    store.replace(
        Vec::from_iter(Some(deaths).filter(|deaths| !deaths.rows.is_empty())),
        Vec::from_iter(Some(births).filter(|births| !births.is_empty())),
    )
}

impl Checkpointable for Bag {
    fn rows(&self) -> usize {
        self.store().map_or(0, |store| store.rows())
    }

    fn unsaved(&self) -> Option<usize> {
        self.store()?.unsaved()
    }

    fn capture(&self, whole: bool) -> Result<Frames> {
        self.store().map_or_else(|| Ok(frames_of(Vec::new())), |store| store.capture(whole))
    }

    fn restore(&self, frames: Frames) -> Result<()> {
        for frame in frames {
            self.add(&frame?.into_rows()?.1)?;
        }
        if let Some(store) = self.store() {
            store.end_replay();
        }
        Ok(())
    }
}
