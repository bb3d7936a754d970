//! A column of a shared store that is neither its time nor a key. It has values only for the rows of the queries that
//! read it, and a row can get its value long after it was stored.

use arrow::array::ArrayRef;

use super::QuerySet;
use crate::common::error::Result;
use crate::common::memory::Account;
use crate::plan::{StoreSpec, StoredColumn};
use crate::repr::change::ChangeBatch;
use crate::repr::types::{batch_of, schema_of};
use crate::state::{NO_ROW, RowId, Snapshot, Store};

pub(super) struct ValueColumn {
    pub column: StoredColumn,
    pub readers: QuerySet,
    values: Store,
    /// The rows before this one have their values at their own ids.
    aligned: usize,
    /// Where the later rows have theirs.
    places: Vec<RowId>,
}

impl ValueColumn {
    pub(super) fn new(column: &StoredColumn, account: &Account) -> Result<Self> {
        let values = Store::new(&StoreSpec::append_only(schema_of([("", column.data_type.clone())])), account)?;
        Ok(Self { column: column.clone(), readers: 0, values, aligned: 0, places: Vec::new() })
    }

    #[inline]
    fn place(&self, row: RowId) -> RowId {
        match (row as usize).checked_sub(self.aligned) {
            None => row,
            Some(at) => self.places.get(at).copied().unwrap_or(NO_ROW),
        }
    }

    fn places(&self, rows: &[RowId]) -> Vec<RowId> {
        rows.iter().map(|&row| self.place(row)).collect()
    }

    pub(super) fn has(&self, row: RowId) -> bool {
        self.place(row) != NO_ROW
    }

    fn set_place(&mut self, row: RowId, place: RowId) {
        if self.places.is_empty() && row as usize == self.aligned && place == row {
            self.aligned += 1;
            return;
        }
        let at = row as usize - self.aligned;
        if at >= self.places.len() {
            self.places.resize(at + 1, NO_ROW);
        }
        self.places[at] = place;
    }

    /// Gives values to rows that have none.
    pub(super) fn fill(&mut self, rows: &[RowId], values: ArrayRef) -> Result<()> {
        let first = self.values.visibility().next_row();
        let values = batch_of(self.values.schema(), vec![values], rows.len())?;
        self.values.add_all([Ok(ChangeBatch::inserts(values))].into_iter())?;
        for (&row, place) in rows.iter().zip(first..) {
            self.set_place(row, place);
        }
        Ok(())
    }

    /// It is NULL for a row that has no value.
    pub(super) fn gather(&self, rows: &[RowId]) -> Result<ArrayRef> {
        if self.places.is_empty() && rows.iter().fold(0, |last, &row| last.max(row as usize)) < self.aligned {
            return self.values.column(0).gather(rows, false);
        }
        self.values.column(0).gather(&self.places(rows), true)
    }

    pub(super) fn widest_value(&self) -> usize {
        self.values.column(0).widest_value()
    }

    pub(super) fn value_bytes(&self, row: RowId) -> usize {
        self.values.column(0).value_bytes(self.place(row))
    }

    /// All the rows must have values.
    pub(super) fn snapshot(&self, rows: &[RowId]) -> Snapshot {
        self.values.snapshot_rows(self.places(rows))
    }

    /// Keeps only these rows, whose ids then count from 0.
    pub(super) fn retain(&mut self, rows: &[RowId]) -> Result<()> {
        let filled = self.places(rows).into_iter().zip(0..).filter(|(place, _)| *place != NO_ROW);
        let (places, rows): (Vec<RowId>, Vec<RowId>) = filled.unzip();
        self.values.rebuild(places)?;
        self.aligned = 0;
        self.places = Vec::new();
        for (row, place) in rows.into_iter().zip(0..) {
            self.set_place(row, place);
        }
        Ok(())
    }

    /// Those of its values, which count themselves against the account, and the others.
    pub(super) fn bytes(&self) -> (usize, usize) {
        (self.values.bytes(), self.places.capacity() * size_of::<RowId>())
    }
}
