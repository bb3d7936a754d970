//! Gives each row once for every window that it is in, a bounded batch at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::datatypes::SchemaRef;

use crate::common::error::Result;
use crate::exec::epochwise::EpochLogic;
use crate::repr::change::{ChangeBatch, MAX_BATCH_BYTES, widest_value};
use crate::repr::time::raw_times;

/// The input's last two columns are the ids of a row's first and last windows. One id takes their place.
pub(in crate::exec) struct Spread {
    schema: SchemaRef,
    batch_rows: usize,
    waiting: VecDeque<ChangeBatch>,
    /// The first batch's next row, and how many of its windows are done.
    place: (usize, i64),
}

impl Spread {
    pub(in crate::exec) fn new(schema: &SchemaRef, batch_rows: usize) -> Self {
        Self { schema: schema.clone(), batch_rows, waiting: VecDeque::new(), place: (0, 0) }
    }
}

impl EpochLogic for Spread {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.waiting.push_back(changes);
        Ok(None)
    }

    fn has_output(&self) -> bool {
        !self.waiting.is_empty()
    }

    fn next_output(&mut self) -> Result<Option<ChangeBatch>> {
        let Some(changes) = self.waiting.front() else { return Ok(None) };
        let passed = changes.rows.num_columns() - 2;
        let [firsts, lasts] = [passed, passed + 1].map(|column| raw_times(changes.rows.column(column)));
        let widest: usize = changes.rows.columns().iter().map(widest_value).sum();
        let limit = (MAX_BATCH_BYTES / widest).clamp(1, self.batch_rows);
        let (mut rows, mut ids, (row, done)) = (Vec::new(), Vec::new(), &mut self.place);
        while *row < changes.len() && ids.len() < limit {
            let left = lasts[*row] - firsts[*row] + 1 - *done;
            let taken = left.clamp(0, (limit - ids.len()) as i64);
            ids.extend((firsts[*row] + *done..).take(taken as usize));
            rows.resize(ids.len(), *row as u32);
            (*row, *done) = if taken < left { (*row, *done + taken) } else { (*row + 1, 0) };
        }
        let spread = changes.project(&(0..passed).collect::<Vec<_>>())?.take(&rows)?;
        if *row == changes.len() {
            self.waiting.pop_front();
            self.place = (0, 0);
        }
        spread.with_column(&self.schema, Arc::new(Int64Array::from(ids))).map(Some)
    }
}
