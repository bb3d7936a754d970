//! Puts rows in order: by their values, or as their source gave them.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use datafusion_common::float_semantics::normalize_floats;

use super::StateSize;
use super::epochwise::EpochLogic;
use super::timeline::Moment;
use crate::common::error::{Explained, Result};
use crate::common::work::{check_cancelled, is_long_step};
use crate::plan::SortKey;
use crate::repr::change::{ChangeBatch, Epoch, rows_that_fit, value_bytes};

pub(super) fn sort_fields(keys: &[SortKey], schema: &Schema) -> Vec<SortField> {
    let field = |key: &SortKey| SortField::new_with_options(schema.field(key.column).data_type().clone(), key.options);
    keys.iter().map(field).collect()
}

pub(super) fn sort_columns(keys: &[SortKey], rows: &RecordBatch) -> Vec<ArrayRef> {
    keys.iter().map(|key| normalize_floats(rows.column(key.column))).collect()
}

/// What sorting takes for each row, besides the row and a copy of its key.
const SORTING_BYTES: usize = 40;

/// A batch, and a row in it.
type Place = (u32, u32);

pub(super) struct Sort {
    keys: Vec<SortKey>,
    batch_rows: usize,
    batches: Vec<ChangeBatch>,
    size: StateSize,
    /// What sorting will take. It is counted from the start, since a sort cannot stop half way.
    working_bytes: usize,
    /// Once all rows have come, those that have yet to be given, in order.
    order: std::vec::IntoIter<Place>,
}

impl Sort {
    pub(super) fn new(keys: &[SortKey], batch_rows: usize) -> Self {
        Self {
            keys: keys.to_vec(),
            batch_rows,
            batches: Vec::new(),
            size: StateSize::default(),
            working_bytes: 0,
            order: Default::default(),
        }
    }

    /// Ties keep the order of their source.
    fn sorted_places(&self) -> Result<Vec<Place>> {
        let converter = RowConverter::new(sort_fields(&self.keys, self.batches[0].rows.schema_ref())).explained()?;
        let encode = |changes: &ChangeBatch| {
            check_cancelled()?;
            converter.convert_columns(&sort_columns(&self.keys, &changes.rows)).explained()
        };
        let encoded = self.batches.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let mut order: Vec<(&[u8], Place)> = Vec::with_capacity(self.size.rows);
        for (batch, keys) in (0..).zip(&encoded) {
            order.extend((0..).zip(keys).map(|(row, key)| (key.data(), (batch, row))));
        }
        sort_until_cancelled(&mut order)?;
        Ok(order.iter().map(|(_, place)| *place).collect())
    }
}

/// Splits many items at their median, so that a query that has stopped soon leaves its core to others.
fn sort_until_cancelled<T: Ord>(items: &mut [T]) -> Result<()> {
    check_cancelled()?;
    if !is_long_step(items.len() / 4, 0) || items.is_sorted() {
        items.sort_unstable();
        return Ok(());
    }
    let (lower, _, upper) = items.select_nth_unstable(items.len() / 2);
    sort_until_cancelled(lower)?;
    sort_until_cancelled(upper)
}

impl EpochLogic for Sort {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        let key_columns: Vec<usize> = self.keys.iter().map(|key| key.column).collect();
        self.working_bytes += changes.project(&key_columns)?.bytes() + SORTING_BYTES * changes.len();
        self.size.rows += changes.len();
        self.size.bytes += changes.bytes();
        self.batches.push(changes);
        Ok(None)
    }

    fn finish(&mut self) -> Result<Vec<ChangeBatch>> {
        if !self.batches.is_empty() {
            self.batches.sort_by_key(|changes| changes.sequence);
            self.order = self.sorted_places()?.into_iter();
            self.working_bytes = size_of_val(self.order.as_slice());
        }
        Ok(Vec::new())
    }

    fn has_output(&self) -> bool {
        self.order.len() > 0
    }

    fn next_output(&mut self) -> Result<Option<ChangeBatch>> {
        let rows: Vec<&RecordBatch> = self.batches.iter().map(|changes| &changes.rows).collect();
        let size_at = |at: usize| {
            let (batch, row) = self.order.as_slice()[at];
            rows[batch as usize].columns().iter().map(|column| value_bytes(column, row as usize)).sum()
        };
        let len = rows_that_fit(self.order.len().min(self.batch_rows), size_at);
        let next: Vec<_> = self.order.by_ref().take(len).map(|(batch, row)| (batch as usize, row as usize)).collect();
        let diffs = next.iter().map(|&(batch, row)| self.batches[batch].diff(row)).collect();
        Ok(Some(ChangeBatch::with_diffs(interleave_record_batch(&rows, &next).explained()?, diffs)))
    }

    fn state_size(&self) -> StateSize {
        self.size
    }

    fn uncounted_bytes(&self) -> usize {
        self.size.bytes + self.working_bytes
    }
}

#[derive(Default)]
pub(super) struct InOrder {
    batches: Vec<ChangeBatch>,
    bytes: usize,
}

impl EpochLogic for InOrder {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.bytes += changes.bytes();
        self.batches.push(changes);
        Ok(None)
    }

    fn close_epoch(&mut self, _: Epoch, _: &Moment) -> Result<Vec<ChangeBatch>> {
        self.batches.sort_by_key(|changes| changes.sequence);
        self.bytes = 0;
        Ok(std::mem::take(&mut self.batches))
    }

    fn uncounted_bytes(&self) -> usize {
        self.bytes
    }
}
