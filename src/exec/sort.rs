//! Puts rows in order: by their values, or as their source gave them.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use datafusion_common::float_semantics::normalize_floats;

use super::StateSize;
use super::epochwise::EpochLogic;
use super::timeline::Moment;
use crate::change::{ChangeBatch, Epoch, rows_that_fit, value_bytes};
use crate::error::{Explained, Result};
use crate::plan::SortKey;

pub(super) fn sort_fields(keys: &[SortKey], schema: &Schema) -> Vec<SortField> {
    let field = |key: &SortKey| SortField::new_with_options(schema.field(key.column).data_type().clone(), key.options);
    keys.iter().map(field).collect()
}

pub(super) fn sort_columns(keys: &[SortKey], rows: &RecordBatch) -> Vec<ArrayRef> {
    keys.iter().map(|key| normalize_floats(rows.column(key.column))).collect()
}

pub(super) struct Sort {
    keys: Vec<SortKey>,
    batch_rows: usize,
    batches: Vec<ChangeBatch>,
    size: StateSize,
}

impl Sort {
    pub(super) fn new(keys: &[SortKey], batch_rows: usize) -> Self {
        Self { keys: keys.to_vec(), batch_rows, batches: Vec::new(), size: StateSize::default() }
    }

    /// The batch and row of each row, in order. Ties keep the order of their source.
    fn sorted_places(&self) -> Result<Vec<(usize, usize)>> {
        let converter = RowConverter::new(sort_fields(&self.keys, self.batches[0].rows.schema_ref())).explained()?;
        let mut keys = converter.empty_rows(self.size.rows, 0);
        let mut places = Vec::with_capacity(self.size.rows);
        for (number, changes) in self.batches.iter().enumerate() {
            converter.append(&mut keys, &sort_columns(&self.keys, &changes.rows)).explained()?;
            places.extend((0..changes.len()).map(|row| (number, row)));
        }
        let mut order: Vec<(&[u8], usize)> = keys.iter().map(|key| key.data()).zip(0..).collect();
        order.sort_unstable();
        Ok(order.iter().map(|&(_, at)| places[at]).collect())
    }
}

impl EpochLogic for Sort {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.size.rows += changes.len();
        self.size.bytes += changes.bytes();
        self.batches.push(changes);
        Ok(None)
    }

    fn finish(&mut self) -> Result<Vec<ChangeBatch>> {
        if self.batches.is_empty() {
            return Ok(Vec::new());
        }
        self.batches.sort_by_key(|changes| changes.sequence);
        let places = self.sorted_places()?;
        let batches = std::mem::take(&mut self.batches);
        let rows: Vec<&RecordBatch> = batches.iter().map(|changes| &changes.rows).collect();
        let size_of = |(batch, row): (usize, usize)| rows[batch].columns().iter().map(|c| value_bytes(c, row)).sum();
        let (mut sorted, mut rest) = (Vec::new(), &places[..]);
        while !rest.is_empty() {
            let next;
            (next, rest) = rest.split_at(rows_that_fit(rest.len().min(self.batch_rows), |at| size_of(rest[at])));
            let diffs = next.iter().map(|&(batch, row)| batches[batch].diff(row)).collect();
            sorted.push(ChangeBatch::with_diffs(interleave_record_batch(&rows, next).explained()?, diffs));
        }
        Ok(sorted)
    }

    fn state_size(&self) -> StateSize {
        self.size
    }
}

#[derive(Default)]
pub(super) struct InOrder {
    batches: Vec<ChangeBatch>,
}

impl EpochLogic for InOrder {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.batches.push(changes);
        Ok(None)
    }

    fn close_epoch(&mut self, _: Epoch, _: &Moment) -> Result<Vec<ChangeBatch>> {
        self.batches.sort_by_key(|changes| changes.sequence);
        Ok(std::mem::take(&mut self.batches))
    }
}
