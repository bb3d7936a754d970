//! The rows under a doubled key that are no error yet, since the key's first row may be about to go.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::Array;
use arrow::datatypes::SchemaRef;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::keys_of;
use crate::common::error::Result;
use crate::common::memory::Account;
use crate::exec::Bag;
use crate::repr::change::ChangeBatch;

/// How long a key may be doubled.
pub(super) const GRACE: Duration = Duration::from_secs(10);

pub(super) struct Grace {
    /// Each has its key's text as a last column.
    pub rows: Arc<Bag>,
    /// For each of their keys, from the first look on. It is not saved, so restored rows count from `created`.
    doubled: Mutex<Option<DoubledByKey>>,
    created: Instant,
}

type DoubledByKey = HashMap<String, Doubled>;

struct Doubled {
    since: Instant,
    rows: i64,
}

impl Grace {
    pub(super) fn new(keyed_schema: &SchemaRef, account: &Account) -> Self {
        let rows = Arc::new(Bag::netting(keyed_schema, Vec::new(), None, account));
        Self { rows, doubled: Mutex::default(), created: Instant::now() }
    }

    /// When the key that has been doubled longest became so.
    pub(super) fn oldest(&self) -> Result<Option<Instant>> {
        Ok(self.doubled()?.values().map(|doubled| doubled.since).min())
    }

    /// Takes in changes of the rows that are set aside, and gives the rest: those with no key, and deletions of errors.
    pub(super) fn absorb(&self, changes: &ChangeBatch) -> Result<ChangeBatch> {
        let (keys, held) = (keys_of(changes), self.rows.counts_of(&changes.rows)?);
        let own = |row| if keys.is_valid(row) { changes.diff(row).max(-held[row]) } else { 0 };
        self.add(&changes.recounted((0..changes.len()).map(own).collect())?)?;
        changes.recounted((0..changes.len()).map(|row| changes.diff(row) - own(row)).collect())
    }

    /// Gives up the rows whose keys have been doubled for too long.
    pub(super) fn take_overdue(&self) -> Result<Vec<ChangeBatch>> {
        let now = Instant::now();
        if self.oldest()?.is_none_or(|since| now < since + GRACE) {
            return Ok(Vec::new());
        }
        let mut overdue = Vec::new();
        for rows in self.all()? {
            let (keys, doubled) = (keys_of(&rows), self.doubled()?);
            let is_overdue = |row| doubled.get(keys.value(row)).is_some_and(|key| key.since + GRACE <= now);
            let counts = (0..rows.len()).map(|row| if is_overdue(row) { rows.diff(row) } else { 0 });
            overdue.push(rows.recounted(counts.collect())?);
        }
        overdue.iter().try_for_each(|rows| self.add(&rows.negated()))?;
        Ok(overdue)
    }

    fn all(&self) -> Result<Vec<ChangeBatch>> {
        self.rows.snapshot()?.into_iter().flatten().collect()
    }

    fn add(&self, changes: &ChangeBatch) -> Result<()> {
        count(&mut *self.doubled()?, changes, Instant::now());
        self.rows.add(changes)
    }

    fn doubled(&self) -> Result<MappedMutexGuard<'_, DoubledByKey>> {
        let mut doubled = self.doubled.lock();
        if doubled.is_none() {
            let (rows, restored) = (self.all()?, doubled.insert(HashMap::new()));
            rows.iter().for_each(|rows| count(restored, rows, self.created));
        }
        Ok(MutexGuard::map(doubled, Option::get_or_insert_default))
    }
}

fn count(doubled: &mut DoubledByKey, changes: &ChangeBatch, since: Instant) {
    let keys = keys_of(changes);
    for row in 0..changes.len() {
        let key = doubled.entry(keys.value(row).to_owned()).or_insert(Doubled { since, rows: 0 });
        key.rows += changes.diff(row);
        if key.rows == 0 {
            doubled.remove(keys.value(row));
        }
    }
}
