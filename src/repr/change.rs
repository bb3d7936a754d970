//! Changes: rows with signed counts, and the epochs that they belong to.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{concat_batches, filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::common::error::{Explained, Result};
use crate::repr::types::batch_of;

/// Numbers the steps in which a query takes its input. Results are whole between two of them.
pub type Epoch = u64;

/// The frontier of an input that has ended.
pub const ENDED: Epoch = Epoch::MAX;

/// The epoch of the output that had to wait for the end of the input.
pub const LAST_EPOCH: Epoch = ENDED - 1;

/// A batch is cut short where it would outgrow this, though it always holds one row.
pub const MAX_BATCH_BYTES: usize = 4 << 20;

/// The most rows in a batch of a result whose rows are written out as many times as they count.
pub const REPEATED_BATCH_ROWS: usize = 8192;

/// The count of a delete by key that is expected to find nothing, because it follows the real one.
pub const REPEATED_DELETE: i64 = -2;

/// The count of a delete with no key to go by, whose old row is so blank that it may hold only the database's key.
pub const PARTIAL_DELETE: i64 = -3;

// Directives: counts that no row has, by which a change source instructs the operator that matches its upserts.

/// Deletes every row. Its own values mean nothing.
pub const TRUNCATE: i64 = i64::MIN + 1;
/// These two enclose a [`KEEP`] for each key that the source still has. The second deletes the rows of all others.
pub const BEGIN_SWEEP: i64 = i64::MIN + 2;
pub const END_SWEEP: i64 = i64::MIN + 3;
pub const KEEP: i64 = i64::MIN + 4;

pub fn is_directive(diff: i64) -> bool {
    diff <= KEEP
}

/// Whether a row is a directive that is about no one key, and so must reach every worker.
pub fn is_broadcast(diff: i64) -> bool {
    diff <= END_SWEEP
}

/// What Debezium writes for a value that the database did not send.
pub const UNAVAILABLE_VALUE: &str = "__debezium_unavailable_value";

/// A list or a struct has no value to spare for that. So each such column has a bit that is set in the count of an
/// upsert that lacks it, for as long as there are bits.
pub fn unavailable_flags<'a>(columns: impl Iterator<Item = &'a DataType>) -> Vec<Option<i64>> {
    let mut flags = (1..48).map(|bit| 1 << bit);
    columns.map(|column| column.is_nested().then(|| flags.next()).flatten()).collect()
}

/// A result's columns as its reader sees them if it can retract: after `_diff`, each row's signed count.
pub fn schema_with_diffs(schema: &Schema) -> SchemaRef {
    let diff = Arc::new(Field::new("_diff", DataType::Int64, false));
    Arc::new(Schema::new([diff].into_iter().chain(schema.fields().iter().cloned()).collect::<Vec<_>>()))
}

/// Rows, each inserted or retracted some number of times.
#[derive(Clone, Debug)]
pub struct ChangeBatch {
    pub rows: RecordBatch,
    /// A signed count for each row. `None` means that each is inserted once.
    pub diffs: Option<ScalarBuffer<i64>>,
    /// Orders the batches of one source, which are decoded in parallel.
    pub sequence: u64,
    /// The file or partition that it is from, where that has an event time.
    pub partition: u32,
}

impl ChangeBatch {
    pub fn inserts(rows: RecordBatch) -> Self {
        Self { rows, diffs: None, sequence: 0, partition: 0 }
    }

    pub fn with_diffs(rows: RecordBatch, diffs: Vec<i64>) -> Self {
        let diffs = diffs.iter().any(|&diff| diff != 1).then(|| diffs.into());
        Self { diffs, ..Self::inserts(rows) }
    }

    pub fn len(&self) -> usize {
        self.rows.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn diff(&self, row: usize) -> i64 {
        self.diffs.as_ref().map_or(1, |diffs| diffs[row])
    }

    pub fn has_directives(&self) -> bool {
        self.diffs.as_ref().is_some_and(|diffs| diffs.iter().copied().min().is_some_and(is_directive))
    }

    pub fn all_diffs(&self) -> Vec<i64> {
        self.diffs.as_ref().map_or_else(|| vec![1; self.len()], |diffs| diffs.to_vec())
    }

    /// Insertions less retractions.
    pub fn net_rows(&self) -> i64 {
        let total = |diffs: &ScalarBuffer<i64>| diffs.iter().fold(0, |sum: i64, &diff| sum.saturating_add(diff));
        self.diffs.as_ref().map_or(self.len() as i64, total)
    }

    pub fn bytes(&self) -> usize {
        let size = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0);
        self.rows.columns().iter().map(size).sum::<usize>() + 8 * self.len()
    }

    /// The same counts over other columns.
    pub fn with_rows(&self, rows: RecordBatch) -> Self {
        Self { rows, diffs: self.diffs.clone(), ..*self }
    }

    /// The rows under a schema from [`schema_with_diffs`].
    pub fn with_diff_column(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let diffs: ArrayRef = Arc::new(Int64Array::from(self.all_diffs()));
        batch_of(schema, [&[diffs], self.rows.columns()].concat(), self.len())
    }

    pub fn project(&self, columns: &[usize]) -> Result<Self> {
        Ok(self.with_rows(self.rows.project(columns).explained()?))
    }

    /// With one more column, which `schema` has last.
    pub fn with_column(&self, schema: &SchemaRef, column: ArrayRef) -> Result<Self> {
        Ok(self.with_rows(batch_of(schema, [self.rows.columns(), &[column]].concat(), self.len())?))
    }

    pub fn negated(&self) -> Self {
        let diffs = (0..self.len()).map(|row| -self.diff(row)).collect();
        self.with_counts(diffs)
    }

    fn with_counts(&self, diffs: Vec<i64>) -> Self {
        Self { sequence: self.sequence, partition: self.partition, ..Self::with_diffs(self.rows.clone(), diffs) }
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        let diffs = self.diffs.as_ref().map(|diffs| diffs.slice(offset, len));
        Self { rows: self.rows.slice(offset, len), diffs, ..*self }
    }

    /// Slices of at most `max_rows` rows.
    pub fn chunks(&self, max_rows: usize) -> impl Iterator<Item = Self> {
        (0..self.len()).step_by(max_rows).map(move |start| self.slice(start, max_rows.min(self.len() - start)))
    }

    /// The same changes, in pieces that fit [`MAX_BATCH_BYTES`].
    pub fn within_byte_limit(&self) -> Vec<Self> {
        let columns = self.rows.columns();
        if columns.iter().map(widest_value).sum::<usize>() * self.len() <= MAX_BATCH_BYTES {
            return vec![self.clone()];
        }
        let (mut pieces, mut start) = (Vec::new(), 0);
        while start < self.len() {
            let bytes_of = |at: usize| columns.iter().map(|column| value_bytes(column, start + at)).sum();
            let len = rows_that_fit(self.len() - start, bytes_of);
            pieces.push(self.slice(start, len));
            start += len;
        }
        pieces
    }

    /// The rows for which `keep`, which has no NULLs, is true.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let rows = filter_record_batch(&self.rows, keep).explained()?;
        let diffs = self.diffs.as_ref().map(|diffs| keep.values().set_indices().map(|row| diffs[row]).collect());
        Ok(Self { rows, diffs, ..*self })
    }

    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        let diffs = self.diffs.as_ref().map(|diffs| rows.iter().map(|&row| diffs[row as usize]).collect());
        Ok(Self { rows: take_rows(&self.rows, rows)?, diffs, ..*self })
    }

    /// The rows under new counts, less those whose count is zero.
    pub fn recounted(&self, diffs: Vec<i64>) -> Result<Self> {
        let keep: Option<BooleanArray> = diffs.contains(&0).then(|| diffs.iter().map(|&diff| diff != 0).collect());
        let all = self.with_counts(diffs);
        match keep {
            Some(keep) => all.filter(&keep),
            None => Ok(all),
        }
    }

    /// The inserted rows, each as many times as it was inserted, in bounded batches.
    pub fn repeated(self, max_rows: usize) -> Repeated {
        Repeated { changes: self, max_rows, row: 0, given: 0 }
    }
}

pub struct Repeated {
    changes: ChangeBatch,
    max_rows: usize,
    row: usize,
    given: i64,
}

impl Iterator for Repeated {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let len = self.changes.len();
        if self.row == len {
            return None;
        }
        if self.changes.diffs.is_none() {
            self.row = len;
            return Some(Ok(self.changes.rows.clone()));
        }
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while self.row < len && rows.len() < self.max_rows && bytes < MAX_BATCH_BYTES {
            if self.given < self.changes.diff(self.row) {
                rows.push(self.row as u32);
                bytes += self.changes.rows.columns().iter().map(|c| value_bytes(c, self.row)).sum::<usize>();
                self.given += 1;
            } else {
                (self.row, self.given) = (self.row + 1, 0);
            }
        }
        (!rows.is_empty()).then(|| take_rows(&self.changes.rows, &rows))
    }
}

pub fn take_rows(batch: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    let indices = UInt32Array::from(rows.to_vec());
    let columns = batch.columns().iter().map(|column| take(column, &indices, None).explained());
    batch_of(batch.schema_ref(), columns.collect::<Result<_>>()?, rows.len())
}

pub fn take_values(column: &ArrayRef, rows: &[u32]) -> Result<ArrayRef> {
    take(column, &UInt32Array::from(rows.to_vec()), None).explained()
}

/// The size of one value. For a nested type it is the mean of the array.
pub fn value_bytes(array: &ArrayRef, row: usize) -> usize {
    match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value_length(row) as usize + 4,
        DataType::Binary => array.as_binary::<i32>().value_length(row) as usize + 4,
        other => other.primitive_width().unwrap_or_else(|| array.get_buffer_memory_size() / array.len().max(1)),
    }
}

/// The most that [`value_bytes`] gives for any row.
pub fn widest_value(array: &ArrayRef) -> usize {
    let longest = |offsets: &[i32]| offsets.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0) as usize + 4;
    match array.data_type() {
        DataType::Utf8 => longest(array.as_string::<i32>().value_offsets()),
        DataType::Binary => longest(array.as_binary::<i32>().value_offsets()),
        _ => value_bytes(array, 0),
    }
}

/// How many of `rows` rows, and at least one, fit [`MAX_BATCH_BYTES`].
pub fn rows_that_fit(rows: usize, bytes_of: impl Fn(usize) -> usize) -> usize {
    let mut total = 0;
    let overflowing = (0..rows).position(|row| {
        total += bytes_of(row);
        total > MAX_BATCH_BYTES
    });
    overflowing.unwrap_or(rows).max(1)
}

/// Joins neighbouring small batches.
pub fn coalesce(batches: Vec<ChangeBatch>, batch_rows: usize) -> Result<Vec<ChangeBatch>> {
    let (mut groups, mut rows, mut bytes) = (Vec::<Vec<ChangeBatch>>::new(), 0, 0);
    for changes in batches {
        (rows, bytes) = (rows + changes.len(), bytes + changes.bytes());
        match groups.last_mut() {
            Some(group) if rows <= batch_rows && bytes <= MAX_BATCH_BYTES => group.push(changes),
            _ => {
                (rows, bytes) = (changes.len(), changes.bytes());
                groups.push(vec![changes]);
            }
        }
    }
    groups.into_iter().filter_map(|group| concatenated(group).transpose()).collect()
}

/// As one batch, if there are any.
pub fn concatenated(mut batches: Vec<ChangeBatch>) -> Result<Option<ChangeBatch>> {
    if batches.len() <= 1 {
        return Ok(batches.pop());
    }
    let rows = concat_batches(batches[0].rows.schema_ref(), batches.iter().map(|changes| &changes.rows)).explained()?;
    Ok(Some(ChangeBatch::with_diffs(rows, batches.iter().flat_map(ChangeBatch::all_diffs).collect())))
}
