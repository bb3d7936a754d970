//! A transaction's changes to one table or stream.
//!
//! A statement that names its rows by primary key costs the same however many came before it, since the changes are
//! indexed by that key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};

use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::memory::Account;
use crate::common::sqlstate::SqlState;
use crate::common::work::check_cancelled;
use crate::dataflow::Collection;
use crate::plan::Matching;
use crate::repr::change::{ChangeBatch, REPEATED_BATCH_ROWS, coalesce};
use crate::repr::types::show_value;
use crate::sql::Kind;
use crate::state::{KeyEncoder, KeyTable, Keys, NETTING_BYTES, net_batches};

/// What each column of a batch takes besides its values.
const COLUMN_BYTES: usize = 256;
/// Changes that may cancel out are netted whenever they have doubled, and grown by this much.
const NET_FROM_BYTES: usize = 256 << 10;

/// Where a key's row is, once the changes so far are applied.
#[derive(Clone, Copy)]
enum Place {
    /// In the table, if anywhere.
    Unchanged,
    Deleted,
    Inserted {
        batch: u32,
        row: u32,
    },
}

/// The primary keys that the changes name. It is built when first needed, so a lone DELETE needs none.
#[derive(Default)]
struct KeyIndex {
    numbers: KeyTable,
    /// By number.
    places: Vec<Place>,
    /// The places that later changes have replaced, each with its key's number.
    replaced: Vec<(u32, Place)>,
    /// For each batch that it covers, the lengths of `places` and of `replaced` before it.
    starts: Vec<(usize, usize)>,
}

impl KeyIndex {
    fn batches(&self) -> usize {
        self.starts.len()
    }

    fn bytes(&self) -> usize {
        self.numbers.bytes()
            + self.places.capacity() * size_of::<Place>()
            + self.replaced.capacity() * size_of::<(u32, Place)>()
    }

    /// Has it cover only so many batches. That costs as much as indexing the others did.
    fn truncate(&mut self, batches: usize) {
        let Some(&(keys, replaced)) = self.starts.get(batches) else { return };
        for (number, place) in self.replaced.drain(replaced..).rev() {
            self.places[number as usize] = place;
        }
        self.places[keys..].fill(Place::Unchanged);
        self.starts.truncate(batches);
    }
}

/// How far the changes had got at some moment.
#[derive(Clone, Copy, Default)]
struct Extent {
    batches: usize,
    has_insertions: bool,
    has_retractions: bool,
    bytes: usize,
    /// The part of `bytes` that DELETE has added.
    deleted_bytes: usize,
    /// The transaction has dropped the relation.
    is_dropped: bool,
}

pub(super) struct Uncommitted {
    pub relation: Arc<Relation>,
    pub collection: Arc<Collection>,
    /// A key's retraction always comes before the row that replaces it.
    changes: Vec<ChangeBatch>,
    index: KeyIndex,
    extent: Extent,
    /// One for each of the transaction's savepoints. Changes on two sides of one are never netted together.
    savepoints: Vec<Extent>,
    /// What its bytes were after the changes were last netted.
    netted_bytes: usize,
}

fn bytes_of(batches: &[ChangeBatch]) -> usize {
    batches.iter().map(|changes| changes.bytes() + COLUMN_BYTES * (changes.rows.num_columns() + 1)).sum()
}

fn inserts_any(changes: &ChangeBatch) -> bool {
    (0..changes.len()).any(|row| changes.diff(row) > 0)
}

fn retracts_any(changes: &ChangeBatch) -> bool {
    (0..changes.len()).any(|row| changes.diff(row) < 0)
}

fn encoded(key: &[ArrayRef]) -> Result<Keys> {
    let encoder = KeyEncoder::new(key.iter().map(|part| (part.data_type(), Matching::Equal)))?;
    encoder.encode(key, key.first().map_or(0, |part| part.len()))
}

impl Uncommitted {
    pub(super) fn new(relation: Arc<Relation>, collection: Arc<Collection>, savepoints: usize) -> Self {
        Self {
            relation,
            collection,
            changes: Vec::new(),
            index: KeyIndex::default(),
            extent: Extent::default(),
            savepoints: vec![Extent::default(); savepoints],
            netted_bytes: 0,
        }
    }

    pub(super) fn changes(&self) -> &[ChangeBatch] {
        &self.changes
    }

    pub(super) fn deleted_bytes(&self) -> usize {
        self.extent.deleted_bytes
    }

    /// All but [`deleted_bytes`](Self::deleted_bytes).
    pub(super) fn other_bytes(&self) -> usize {
        self.extent.bytes - self.extent.deleted_bytes + self.index.bytes() + size_of_val(&self.savepoints[..])
    }

    pub(super) fn only_deletes(&self) -> bool {
        !self.extent.has_insertions
    }

    pub(super) fn drop_index(&mut self) {
        self.index = KeyIndex::default();
    }

    fn is_keyed(&self) -> bool {
        self.relation.kind == Kind::Table && !self.relation.primary_key.is_empty()
    }

    /// Adds one statement's changes, or none of them. `count` is called as they grow, and can refuse them.
    pub(super) fn add(&mut self, batches: Vec<ChangeBatch>, count: impl Fn(&Self) -> Result<()>) -> Result<()> {
        let before = self.extent;
        let inserts = batches.iter().any(inserts_any);
        let bytes = bytes_of(&batches);
        self.extent = Extent {
            batches: before.batches + batches.len(),
            has_insertions: before.has_insertions || inserts,
            has_retractions: before.has_retractions || batches.iter().any(retracts_any),
            bytes: before.bytes + bytes,
            deleted_bytes: before.deleted_bytes + if inserts { 0 } else { bytes },
            ..before
        };
        self.changes.extend(batches);
        let mut outcome = count(self);
        while outcome.is_ok() && inserts && self.is_keyed() && self.index.batches() < self.changes.len() {
            outcome = self.index_next(self.index.batches() >= before.batches).and_then(|()| count(self));
        }
        if outcome.is_err() {
            self.truncate(before);
        }
        outcome
    }

    fn truncate(&mut self, extent: Extent) {
        // The index keeps the keys that it has numbered, which is a waste if they are many.
        match extent.bytes < self.extent.bytes / 2 {
            true => self.drop_index(),
            false => self.index.truncate(extent.batches),
        }
        self.changes.truncate(extent.batches);
        self.extent = extent;
        self.netted_bytes = self.netted_bytes.min(extent.bytes);
    }

    pub(super) fn add_savepoint(&mut self) {
        self.savepoints.push(self.extent);
    }

    /// Keeps only the first so many.
    pub(super) fn release_savepoints(&mut self, kept: usize) {
        self.savepoints.truncate(kept);
    }

    pub(super) fn roll_back_to(&mut self, savepoint: usize) {
        self.savepoints.truncate(savepoint + 1);
        self.truncate(self.savepoints[savepoint]);
    }

    /// Its changes are now needed only by a rollback to a savepoint.
    pub(super) fn note_dropped(&mut self) {
        self.extent.is_dropped = true;
    }

    /// Whether its relation has been dropped, and no rollback can undo that.
    pub(super) fn is_void(&self) -> bool {
        self.extent.is_dropped && self.savepoints.is_empty()
    }

    /// Drops the versions of rows that have been replaced since the last savepoint, once there may be many.
    pub(super) fn compact(&mut self, account: &Account) -> Result<()> {
        let Extent { has_insertions, has_retractions, bytes, deleted_bytes, .. } = self.extent;
        if !has_insertions || !has_retractions || bytes < 2 * self.netted_bytes + NET_FROM_BYTES {
            return Ok(());
        }
        let fixed = self.savepoints.last().copied().unwrap_or_default();
        let netted = coalesce(self.net(&self.changes[fixed.batches..], account)?, REPEATED_BATCH_ROWS)?;
        let bytes = fixed.bytes + bytes_of(&netted);
        self.drop_index();
        self.changes.truncate(fixed.batches);
        self.changes.extend(netted);
        self.extent =
            Extent { batches: self.changes.len(), bytes, deleted_bytes: deleted_bytes.min(bytes), ..self.extent };
        self.netted_bytes = bytes;
        Ok(())
    }

    /// The changes as a commit takes them. The work of netting them counts against `account`.
    pub(super) fn netted(&self, account: &Account) -> Result<Vec<ChangeBatch>> {
        self.net(&self.changes, account)
    }

    fn net(&self, changes: &[ChangeBatch], account: &Account) -> Result<Vec<ChangeBatch>> {
        let is_net_already = self.is_keyed() && !(self.extent.has_insertions && self.extent.has_retractions);
        if self.relation.kind != Kind::Table || is_net_already {
            return Ok(changes.to_vec());
        }
        let working_space = account.hold(0);
        working_space.add(NETTING_BYTES * changes.iter().map(ChangeBatch::len).sum::<usize>())?;
        net_batches(changes)
    }

    /// For each of these primary keys, whether the table has the answer, and the rows that it has given the others.
    pub(super) fn rows_with_keys(&mut self, sought: &[ArrayRef]) -> Result<(BooleanArray, Vec<ChangeBatch>)> {
        while self.index.batches() < self.changes.len() {
            self.index_next(false)?;
        }
        let keys = encoded(sought)?;
        let place = |at: usize| {
            let number = self.index.numbers.get(&keys, at).checked_sub(1).filter(|_| keys.can_match(at));
            number.map_or(Place::Unchanged, |number| self.index.places[number as usize])
        };
        let mut inserted: BTreeMap<u32, BTreeSet<u32>> = BTreeMap::new();
        for at in 0..keys.len() {
            if let Place::Inserted { batch, row } = place(at) {
                inserted.entry(batch).or_default().insert(row);
            }
        }
        let rows = inserted.into_iter().map(|(batch, rows)| self.changes[batch as usize].take(&Vec::from_iter(rows)));
        let is_unchanged = (0..keys.len()).map(|at| matches!(place(at), Place::Unchanged)).collect();
        Ok((is_unchanged, rows.collect::<Result<_>>()?))
    }

    fn key_columns(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.relation.primary_key.iter().map(|&column| rows.column(column).clone()).collect()
    }

    /// Indexes one more batch, and refuses a duplicate key if it `is_new`. An UPDATE retracts all its old rows first,
    /// so it can swap two keys.
    fn index_next(&mut self, is_new: bool) -> Result<()> {
        check_cancelled()?;
        let batch = self.index.batches();
        let changes = &self.changes[batch];
        let store = self.collection.store().filter(|_| is_new && inserts_any(changes));
        let is_committed = store.map(|store| store.has_keys(&changes.rows)).transpose()?;
        let keys = encoded(&self.key_columns(&changes.rows))?;
        let known = self.index.places.len();
        let mut duplicate = None;
        self.index.starts.push((known, self.index.replaced.len()));
        for (row, number) in self.index.numbers.number(&keys).into_iter().enumerate() {
            if number as usize == self.index.places.len() {
                self.index.places.push(Place::Unchanged);
            }
            let place = &mut self.index.places[number as usize];
            if (number as usize) < known {
                self.index.replaced.push((number, *place));
            }
            let is_taken = match place {
                Place::Unchanged => is_committed.as_ref().is_some_and(|is_committed| is_committed[row]),
                Place::Deleted => false,
                Place::Inserted { .. } => true,
            };
            match changes.diff(row) {
                ..0 => *place = Place::Deleted,
                0 => {}
                1 if !is_taken => *place = Place::Inserted { batch: batch as u32, row: row as u32 },
                _ => duplicate = duplicate.or(Some(row)),
            }
        }
        // Only now, since every key that has been numbered needs a place.
        duplicate.map_or(Ok(()), |row| Err(self.duplicate(&changes.rows, row)))
    }

    fn duplicate(&self, rows: &RecordBatch, row: usize) -> Error {
        let names = self.relation.primary_key.iter().map(|&column| self.relation.schema.field(column).name());
        let parts: Vec<String> = names
            .zip(self.key_columns(rows))
            .map(|(name, column)| format!("{name} = {}", show_value(&column, row)))
            .collect();
        Error::new(format!("duplicate primary key in `{}`: {}", self.relation.name, parts.join(", ")))
            .of(SqlState::DuplicateKey)
            .help("use UPDATE to change a row; a stream with a PRIMARY KEY replaces rows instead")
    }
}
