//! A store's columns, which any thread may spill at any time.
//!
//! A copy borrows its original's full pages. It lets go of each as the original spills it, and has the rest as its own
//! once the original is gone. So an idle reader keeps no memory that is not counted.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::common::error::Result;
use crate::common::memory::{Account, Held, Spillable};
use crate::common::work::check_cancelled;
use crate::repr::change::{ChangeBatch, MAX_BATCH_BYTES, rows_that_fit};
use crate::repr::types::batch_of;
use crate::state::files::SpillFile;
use crate::state::paged::{AnyPages, SpilledPage};
use crate::state::{Column, RowId};

pub(in crate::state) const COPY_ROWS: usize = 8192;

pub struct ColumnStore {
    columns: Vec<RwLock<Column>>,
    /// Locked while the column store is measured or spilled.
    file: Mutex<Option<Arc<SpillFile>>>,
    /// A copy has none, unless it is to be kept for long.
    held: OnceLock<Held>,
    /// Whether it is a copy whose full pages are counted where they came from.
    is_borrowing: AtomicBool,
    copies: Mutex<Vec<Weak<ColumnStore>>>,
}

fn empty_columns(schema: &Schema) -> Result<Vec<Column>> {
    schema.fields().iter().map(|field| Column::new(field.data_type())).collect()
}

impl ColumnStore {
    pub(in crate::state) fn new(schema: &Schema, account: &Account) -> Result<Arc<Self>> {
        Ok(Self::of(empty_columns(schema)?, None, Some(account)))
    }

    fn of(columns: Vec<Column>, file: Option<Arc<SpillFile>>, account: Option<&Account>) -> Arc<Self> {
        let column_store = Arc::new(Self {
            columns: columns.into_iter().map(RwLock::new).collect(),
            file: Mutex::new(file),
            held: OnceLock::new(),
            is_borrowing: AtomicBool::new(account.is_none()),
            copies: Mutex::default(),
        });
        if let Some(account) = account {
            column_store.count_in(account.hold(0));
        }
        column_store
    }

    fn count_in(self: &Arc<Self>, held: Held) {
        self.held.get_or_init(|| held).account().memory().register(Arc::<Self>::downgrade(self));
    }

    pub(in crate::state) fn column(&self, column: usize) -> RwLockReadGuard<'_, Column> {
        self.columns[column].read()
    }

    pub(in crate::state) fn append(&self, column: usize, values: &ArrayRef) -> Result<()> {
        self.columns[column].write().append(values)
    }

    pub(in crate::state) fn copy(&self, columns: &[usize]) -> Arc<Self> {
        let _no_spilling = self.file.lock();
        let copy = Self::of(columns.iter().map(|&column| self.column(column).frozen()).collect(), None, None);
        let mut copies = self.copies.lock();
        copies.retain(|copy| copy.strong_count() > 0);
        copies.push(Arc::downgrade(&copy));
        copy
    }

    fn copies(&self) -> Vec<Arc<Self>> {
        self.copies.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Leaves it empty, and gives another column store with what it had.
    pub(in crate::state) fn take(&self, schema: &Schema) -> Result<Arc<Self>> {
        let (mut columns, mut file) = (empty_columns(schema)?, self.file.lock());
        self.columns.iter().zip(&mut columns).for_each(|(own, empty)| std::mem::swap(&mut *own.write(), empty));
        let spilled = file.take();
        let copies = std::mem::take(&mut *self.copies.lock());
        self.count();
        drop(file);
        let account = self.held.get().map(|held| held.account().reporting_to(&Arc::default()));
        let taken = Self::of(columns, spilled, account.as_ref());
        *taken.copies.lock() = copies;
        taken.measure();
        Ok(taken)
    }

    fn total(&self, figure: impl Fn(&dyn AnyPages) -> usize) -> usize {
        (0..self.columns.len()).map(|column| self.column(column).pages().map(&figure).sum::<usize>()).sum()
    }

    fn bytes_in_memory(&self) -> usize {
        (0..self.columns.len()).map(|column| self.column(column).bytes()).sum()
    }

    pub(in crate::state) fn spilled_bytes(&self) -> usize {
        self.total(|pages| pages.spilled_bytes())
    }

    /// In memory and on disk.
    pub(in crate::state) fn bytes(&self) -> usize {
        let _no_spilling = self.file.lock();
        self.bytes_in_memory() + self.spilled_bytes()
    }

    fn count(&self) {
        let Some(held) = self.held.get() else { return };
        if self.is_borrowing.load(Relaxed) {
            held.set(self.bytes_in_memory() - self.total(|pages| pages.spillable_bytes()));
        } else {
            held.set(self.bytes_in_memory());
            held.set_spilled(self.spilled_bytes());
        }
    }

    /// Brings its account up to date.
    pub(in crate::state) fn measure(&self) {
        let _no_spilling = self.file.lock();
        self.count();
    }

    /// Lets go of a borrowed page, which is among the pages with this number in one of its columns.
    fn release(&self, number: usize, spilled: &SpilledPage) {
        let _no_measuring = self.file.lock();
        for column in &self.columns {
            if let Some(pages) = column.write().pages_mut(number) {
                pages.release(spilled);
            }
        }
    }

    /// What the disk adds to the cost of reading one of a column's values.
    pub(in crate::state) fn disk_ns(&self, column: usize) -> f64 {
        let read_ns = self.file.lock().as_ref().map_or(0.0, |file| file.read_ns());
        read_ns * self.column(column).pages().map(AnyPages::spilled_share).sum::<f64>()
    }

    /// Some columns of as many of the first `rows` as make a batch.
    pub(in crate::state) fn gather_some(
        &self,
        rows: &[RowId],
        columns: &[usize],
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        // One is locked at a time, since a writer may be waiting for any of them.
        let columns = || columns.iter().map(|&column| self.column(column));
        let mut len = rows.len().min(COPY_ROWS);
        if columns().map(|column| column.widest_value()).sum::<usize>() * len > MAX_BATCH_BYTES {
            len = rows_that_fit(len, |at| columns().map(|column| column.value_bytes(rows[at])).sum());
        }
        let arrays: Result<Vec<ArrayRef>> = columns().map(|column| column.gather(&rows[..len], false)).collect();
        batch_of(schema, arrays?, len)
    }
}

impl Spillable for ColumnStore {
    fn spillable_bytes(&self) -> usize {
        if self.is_borrowing.load(Relaxed) { 0 } else { self.total(|pages| pages.spillable_bytes()) }
    }

    /// From the column that has its oldest rows still in memory.
    fn spill_oldest(&self) -> Result<()> {
        let (mut file, mut candidates) = (self.file.lock(), Vec::new());
        for column in 0..self.columns.len() {
            let values = self.column(column);
            let spillable = values.pages().enumerate().filter(|(_, pages)| pages.spillable_bytes() > 0);
            candidates.extend(spillable.map(|(number, pages)| (pages.spilled_share(), column, number)));
        }
        let oldest = candidates.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
        let Some(((_, column, number), held)) = oldest.zip(self.held.get()) else { return Ok(()) };
        let file = match &mut *file {
            Some(file) => file,
            none => none.insert(Arc::new(SpillFile::create(&held.account().memory().folder)?)),
        };
        let spilled = self.column(column).pages().nth(number).map_or(Ok(None), |pages| pages.write_oldest(file))?;
        let Some(spilled) = spilled else { return Ok(()) };
        if let Some(pages) = self.columns[column].write().pages_mut(number) {
            pages.release(&spilled);
        }
        self.count();
        for copy in self.copies() {
            copy.release(number, &spilled);
        }
        Ok(())
    }
}

impl Drop for ColumnStore {
    fn drop(&mut self) {
        for copy in self.copies() {
            let mut file = copy.file.lock();
            file.clone_from(self.file.get_mut());
            copy.is_borrowing.store(false, Relaxed);
            copy.count();
        }
    }
}

/// Rows as they once stood in a store, read a batch at a time while the store goes on.
pub struct Snapshot {
    pub(in crate::state) column_store: Arc<ColumnStore>,
    pub(in crate::state) schema: SchemaRef,
    pub(in crate::state) rows: Vec<RowId>,
    /// Parallel to the rows, unless each counts once.
    pub(in crate::state) counts: Option<Vec<i64>>,
    pub(in crate::state) given: usize,
    /// Its rows and counts.
    pub(in crate::state) held: Option<Held>,
}

impl Snapshot {
    /// For one that a client may keep: `account` gets whatever its store does not count.
    pub fn counted_against(mut self, account: &Account) -> Self {
        let counts = self.counts.as_deref().map_or(0, size_of_val);
        self.held = Some(account.hold_in_flight(size_of_val(&self.rows[..]) + counts));
        self.column_store.count_in(account.hold_in_flight(0));
        self.column_store.measure();
        self
    }

    /// All its rows, if there is memory for them.
    pub fn collect_within(self, account: &Account) -> Result<Vec<ChangeBatch>> {
        let held = account.hold(0);
        let counted = |changes: Result<ChangeBatch>| {
            let changes = changes?;
            check_cancelled()?;
            held.add(changes.bytes())?;
            Ok(changes)
        };
        self.map(counted).collect()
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
        let columns: Vec<usize> = (0..self.column_store.columns.len()).collect();
        Some(self.column_store.gather_some(rows, &columns, &self.schema).map(|rows| {
            let range = self.given..self.given + rows.num_rows();
            self.given = range.end;
            match &self.counts {
                Some(counts) => ChangeBatch::with_diffs(rows, counts[range].to_vec()),
                None => ChangeBatch::inserts(rows),
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, Int64Array};
    use arrow::datatypes::{DataType, Int64Type};

    use super::*;
    use crate::common::memory::Memory;
    use crate::plan::StoreSpec;
    use crate::state::Store;

    #[test]
    fn a_snapshot_keeps_no_page_that_is_not_counted() {
        const ROWS: usize = 1 << 19;
        let folder = tempfile::tempdir().unwrap();
        let memory = Memory::new(16 << 20, folder.path().into());
        let schema = crate::repr::types::schema_of([("n", DataType::Int64)]);
        let store = Store::new(&StoreSpec::append_only(schema.clone()), &memory.open_account()).unwrap();
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS as i64));
        store.apply_netted(vec![ChangeBatch::inserts(batch_of(&schema, vec![numbers], ROWS).unwrap())]).unwrap();
        let reader = memory.open_account();
        let snapshot = store.snapshot(&[0]).unwrap().counted_against(&reader);
        assert_eq!(reader.used(), 4 * ROWS);

        drop(memory.open_account().hold(6 << 20));
        let left = snapshot.column_store.bytes_in_memory();
        assert!((1..8 * ROWS).contains(&left), "{left}");
        drop(store);
        assert_eq!(reader.used(), 4 * ROWS + left);
        drop(memory.open_account().hold(16 << 20));
        assert_eq!(reader.used(), 4 * ROWS);

        let values = |changes: Result<ChangeBatch>| {
            changes.unwrap().rows.column(0).as_primitive::<Int64Type>().values().to_vec()
        };
        assert!(snapshot.flat_map(values).eq(0..ROWS as i64));
    }
}
