//! A store's columns, which any thread may spill at any time.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::change::{ChangeBatch, MAX_BATCH_BYTES, rows_that_fit};
use crate::error::Result;
use crate::state::files::SpillFile;
use crate::state::paged::Spillable;
use crate::state::{Account, Column, Held, RowId};
use crate::types::batch_of;

pub(super) const COPY_ROWS: usize = 8192;

pub struct Shelf {
    columns: Vec<RwLock<Column>>,
    /// Locked while the shelf is measured or spilled.
    file: Mutex<Option<Arc<SpillFile>>>,
    /// `None` for a copy, whose pages are counted where they came from.
    held: Option<Held>,
}

fn empty_columns(schema: &Schema) -> Result<Vec<Column>> {
    schema.fields().iter().map(|field| Column::new(field.data_type())).collect()
}

impl Shelf {
    pub(super) fn new(schema: &Schema, account: &Account) -> Result<Arc<Self>> {
        Ok(Self::of(empty_columns(schema)?, None, Some(account)))
    }

    fn of(columns: Vec<Column>, file: Option<Arc<SpillFile>>, account: Option<&Account>) -> Arc<Self> {
        let (columns, held) = (columns.into_iter().map(RwLock::new).collect(), account.map(|account| account.hold(0)));
        let shelf = Arc::new(Self { columns, file: Mutex::new(file), held });
        account.inspect(|account| account.memory().register(&shelf));
        shelf
    }

    pub(super) fn column(&self, column: usize) -> RwLockReadGuard<'_, Column> {
        self.columns[column].read()
    }

    pub(super) fn append(&self, column: usize, values: &ArrayRef) -> Result<()> {
        self.columns[column].write().append(values)
    }

    pub(super) fn copy(&self, columns: &[usize]) -> Arc<Self> {
        Self::of(columns.iter().map(|&column| self.column(column).frozen()).collect(), None, None)
    }

    /// Leaves it empty, and gives another shelf with what it had.
    pub(super) fn take(&self, schema: &Schema) -> Result<Arc<Self>> {
        let (mut columns, mut file) = (empty_columns(schema)?, self.file.lock());
        self.columns.iter().zip(&mut columns).for_each(|(own, empty)| std::mem::swap(&mut *own.write(), empty));
        let spilled = file.take();
        self.count();
        drop(file);
        let account = self.held.as_ref().map(|held| held.account().reporting_to(&Arc::default()));
        let taken = Self::of(columns, spilled, account.as_ref());
        taken.measure();
        Ok(taken)
    }

    fn total(&self, figure: impl Fn(&dyn Spillable) -> usize) -> usize {
        (0..self.columns.len()).map(|column| self.column(column).pages().map(&figure).sum::<usize>()).sum()
    }

    fn bytes_in_memory(&self) -> usize {
        (0..self.columns.len()).map(|column| self.column(column).bytes()).sum()
    }

    pub(super) fn spilled_bytes(&self) -> usize {
        self.total(|pages| pages.spilled_bytes())
    }

    /// In memory and on disk.
    pub(super) fn bytes(&self) -> usize {
        let _no_spilling = self.file.lock();
        self.bytes_in_memory() + self.spilled_bytes()
    }

    fn count(&self) {
        self.held.iter().for_each(|held| {
            held.set(self.bytes_in_memory());
            held.set_spilled(self.spilled_bytes());
        });
    }

    /// Brings its account up to date.
    pub(super) fn measure(&self) {
        let _no_spilling = self.file.lock();
        self.count();
    }

    pub(in crate::state) fn spillable_bytes(&self) -> usize {
        self.total(|pages| pages.spillable_bytes())
    }

    /// Spills one page, from the column that has its oldest rows still in memory.
    pub(in crate::state) fn spill_oldest(&self) -> Result<()> {
        let (mut file, mut candidates) = (self.file.lock(), Vec::new());
        for column in 0..self.columns.len() {
            let values = self.column(column);
            let spillable = values.pages().enumerate().filter(|(_, pages)| pages.spillable_bytes() > 0);
            candidates.extend(spillable.map(|(number, pages)| (pages.spilled_share(), column, number)));
        }
        let oldest = candidates.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
        let Some(((_, column, number), held)) = oldest.zip(self.held.as_ref()) else { return Ok(()) };
        let file = match &mut *file {
            Some(file) => file,
            none => none.insert(Arc::new(SpillFile::create(&held.account().memory().folder)?)),
        };
        self.columns[column].write().pages_mut(number).map_or(Ok(()), |pages| pages.spill_oldest(file))?;
        self.count();
        Ok(())
    }

    /// What the disk adds to the cost of reading one of a column's values.
    pub(super) fn disk_ns(&self, column: usize) -> f64 {
        let read_ns = self.file.lock().as_ref().map_or(0.0, |file| file.read_ns());
        read_ns * self.column(column).pages().map(Spillable::spilled_share).sum::<f64>()
    }

    /// Some columns of as many of the first `rows` as make a batch.
    pub(super) fn gather_some(&self, rows: &[RowId], columns: &[usize], schema: &SchemaRef) -> Result<RecordBatch> {
        let columns: Vec<_> = columns.iter().map(|&column| self.column(column)).collect();
        let mut len = rows.len().min(COPY_ROWS);
        if columns.iter().map(|column| column.widest_value()).sum::<usize>() * len > MAX_BATCH_BYTES {
            len = rows_that_fit(len, |at| columns.iter().map(|column| column.value_bytes(rows[at])).sum());
        }
        let arrays: Result<Vec<ArrayRef>> = columns.iter().map(|column| column.gather(&rows[..len], false)).collect();
        batch_of(schema, arrays?, len)
    }
}

/// Rows as they once stood in a store, read a batch at a time while the store goes on.
pub struct Snapshot {
    pub(super) shelf: Arc<Shelf>,
    pub(super) schema: SchemaRef,
    pub(super) rows: Vec<RowId>,
    /// Parallel to the rows, unless each counts once.
    pub(super) counts: Option<Vec<i64>>,
    pub(super) given: usize,
}

impl Snapshot {
    /// All its rows, if there is memory for them.
    pub fn collect_within(self, account: &Account) -> Result<Vec<ChangeBatch>> {
        let held = account.hold(0);
        self.map(|changes| changes.and_then(|changes| held.add(changes.bytes()).map(|()| changes))).collect()
    }

    /// The share of its rows that it has given.
    pub fn progress(&self) -> f64 {
        if self.given == self.rows.len() { 1.0 } else { self.given as f64 / self.rows.len() as f64 }
    }
}

impl Iterator for Snapshot {
    type Item = Result<ChangeBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = Some(&self.rows[self.given..]).filter(|rows| !rows.is_empty())?;
        let columns: Vec<usize> = (0..self.shelf.columns.len()).collect();
        Some(self.shelf.gather_some(rows, &columns, &self.schema).map(|rows| {
            let range = self.given..self.given + rows.num_rows();
            self.given = range.end;
            match &self.counts {
                Some(counts) => ChangeBatch::with_diffs(rows, counts[range].to_vec()),
                None => ChangeBatch::inserts(rows),
            }
        }))
    }
}
