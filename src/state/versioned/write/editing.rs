//! Carries a write on, in steps that each see the ones before.

use arrow::array::{ArrayRef, RecordBatch};

use super::{Write, add, equal_pairs};
use crate::common::error::Result;
use crate::repr::change::ChangeBatch;
use crate::state::RowId;
use crate::state::versioned::generation::{Generation, ROWS_AT_ONCE};

impl Write<'_> {
    fn generation(&self) -> &Generation {
        self.old.generation()
    }

    fn note_step(&mut self) {
        if self.generation().mark() != self.old.mark() {
            self.new = Some(self.old.generation().version(self.old.writes() + 1));
        }
    }

    /// The dead ones too. No row's id is as high.
    pub fn stored_rows(&self) -> usize {
        self.generation().mark().rows as usize
    }

    /// For each of `rows`, the live row with the same primary key or, if there is no such key, the same values.
    pub fn find(&self, rows: &RecordBatch) -> Result<Vec<Option<RowId>>> {
        self.store.find(self.generation(), self.generation().mark(), rows)
    }

    /// For each of `rows`, whether what was [found](Self::find) for it has the same values.
    pub fn are_equal(&self, rows: &RecordBatch, found: &[Option<RowId>]) -> Result<Vec<bool>> {
        let pairs = found.iter().enumerate().filter_map(|(at, row)| Some((at, (*row)?))).collect();
        let mut is_equal = vec![false; rows.num_rows()];
        for (at, _) in equal_pairs(self.generation(), rows, pairs)? {
            is_equal[at] = true;
        }
        Ok(is_equal)
    }

    /// One column of these rows, which may have died in this write.
    pub fn gather(&self, rows: &[RowId], column: usize) -> Result<Vec<ArrayRef>> {
        Ok(self.generation().gather(rows, &[column])?.iter().map(|values| values.rows.column(0).clone()).collect())
    }

    /// Each must be alive.
    pub fn remove(&mut self, rows: &[RowId]) {
        self.generation().kill(rows);
        self.note_step();
    }

    pub fn remove_if(&mut self, is_unwanted: impl Fn(RowId) -> bool) {
        let mark = self.generation().mark();
        for start in (0..mark.rows).step_by(ROWS_AT_ONCE as usize) {
            let mut rows =
                self.generation().alive_among(start..mark.rows.min(start.saturating_add(ROWS_AT_ONCE)), mark);
            rows.retain(|&row| is_unwanted(row));
            self.remove(&rows);
        }
    }

    /// No live row may have the primary key of any of them.
    pub fn append(&mut self, rows: RecordBatch) -> Result<()> {
        let births = ChangeBatch::inserts(rows);
        self.store.check_room_for(std::slice::from_ref(&births))?;
        add(self.generation(), &births)?;
        self.note_step();
        Ok(())
    }

    /// Applies netted changes, unless they retract more than it has. Tells whether it has.
    pub fn apply_if_it_fits(&mut self, changes: &[ChangeBatch]) -> Result<bool> {
        for changes in changes.iter().filter(|changes| (0..changes.len()).any(|row| changes.diff(row) < 0)) {
            let found = self.find(&changes.rows)?;
            let lives = self.generation().lives.read();
            if found.iter().enumerate().any(|(at, row)| row.map_or(0, |row| lives.count(row)) + changes.diff(at) < 0) {
                return Ok(false);
            }
        }
        self.store.check_room_for(changes)?;
        self.store.apply(self.generation(), changes)?;
        self.note_step();
        Ok(true)
    }
}
