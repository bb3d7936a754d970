//! Puts back the values that Debezium left out of an update.
//!
//! PostgreSQL does not send a large value that an update leaves alone, and Debezium writes a placeholder
//! for it. The value is the one that the row's key last had. If it had none, the update is a bad record.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::{interleave, not};

use super::instance::RejectRows;
use crate::common::error::{Error, Explained, Result};
use crate::repr::change::{ChangeBatch, UNAVAILABLE_VALUE, unavailable_flags};
use crate::repr::types::batch_of;
use crate::state::{KeyTable, Store};

/// Which rows insert a placeholder in a column, if any does.
fn placeholders(changes: &ChangeBatch, column: usize) -> Option<BooleanArray> {
    let values = changes.rows.column(column);
    let marked = |is_marked: &dyn Fn(usize) -> bool| {
        let rows: BooleanArray = (0..changes.len()).map(|row| changes.diff(row) > 0 && is_marked(row)).collect();
        Some(rows).filter(|rows| rows.true_count() > 0)
    };
    let has_one_as_long =
        |offsets: &[i32]| offsets.windows(2).any(|ends| (ends[1] - ends[0]) as usize == UNAVAILABLE_VALUE.len());
    if let Some(texts) = values.as_string_opt().filter(|texts| has_one_as_long(texts.value_offsets())) {
        marked(&|row| texts.is_valid(row) && texts.value(row) == UNAVAILABLE_VALUE)
    } else if let Some(bytes) = values.as_binary_opt().filter(|bytes| has_one_as_long(bytes.value_offsets())) {
        marked(&|row| bytes.is_valid(row) && bytes.value(row) == UNAVAILABLE_VALUE.as_bytes())
    } else if values.data_type().is_nested() && changes.diffs.is_some() {
        let flag = flag_of(changes, column)?;
        marked(&|row| changes.diff(row) & flag != 0)
    } else {
        None
    }
}

fn flag_of(changes: &ChangeBatch, column: usize) -> Option<i64> {
    unavailable_flags(changes.rows.columns().iter().map(|values| values.data_type()))[column]
}

/// `batches` are one epoch's, in order, and `store` holds the rows from before it.
pub(super) fn restore(batches: &mut [ChangeBatch], store: &Store, key: &[usize], reject: &RejectRows) -> Result<()> {
    let mut columns = store.all_columns();
    columns.retain(|&column| batches.iter().any(|changes| placeholders(changes, column).is_some()));
    for &column in &columns {
        restore_column(batches, store, key, column)?;
    }
    let error = || {
        Error::new("the database left this value out, and no earlier row of its key has been read")
            .help("set the table's REPLICA IDENTITY FULL, or read its topic from a snapshot on")
    };
    batches.iter_mut().try_for_each(|changes| reject_placeholders(changes, &columns, reject, error))
}

/// Takes out the insertions that have a placeholder in one of these columns.
pub(super) fn reject_placeholders(
    changes: &mut ChangeBatch,
    columns: &[usize],
    reject: &RejectRows,
    error: impl Fn() -> Error,
) -> Result<()> {
    for &column in columns {
        let Some(is_bad) = placeholders(changes, column) else { continue };
        if reject(&changes.filter(&is_bad)?.rows, Some(column), &error())? {
            *changes = changes.filter(&not(&is_bad).explained()?)?;
        }
    }
    Ok(())
}

fn restore_column(batches: &mut [ChangeBatch], store: &Store, key: &[usize], column: usize) -> Result<()> {
    let mut arrays: Vec<ArrayRef> = batches.iter().map(|changes| changes.rows.column(column).clone()).collect();
    // By key: the array and row of its last real value.
    let (mut seen, mut latest) = (KeyTable::default(), HashMap::new());
    for (batch, changes) in batches.iter_mut().enumerate() {
        let key_columns: Vec<ArrayRef> = key.iter().map(|&column| changes.rows.column(column).clone()).collect();
        let numbers = seen.number(&store.index(0).encoder().encode(&key_columns, changes.len())?);
        let mut picks: Vec<(usize, usize)> = (0..changes.len()).map(|row| (batch, row)).collect();
        let is_unavailable = placeholders(changes, column);
        let flag = flag_of(changes, column).unwrap_or(0);
        let mut diffs = changes.all_diffs();
        for (row, (number, stored)) in numbers.into_iter().zip(store.find(&changes.rows)?).enumerate() {
            if is_unavailable.as_ref().is_some_and(|rows| rows.value(row)) {
                if let Some(&known) = latest.get(&number) {
                    picks[row] = known;
                } else if let Some(old) = store.gather(stored.as_slice(), &[column])?.pop() {
                    picks[row] = (arrays.len(), 0);
                    arrays.push(old.rows.column(0).clone());
                } else {
                    continue;
                }
                diffs[row] &= !flag;
            }
            latest.extend((diffs[row] > 0).then_some((number, picks[row])));
        }
        *changes = changes.recounted(diffs)?;
        let mut columns = changes.rows.columns().to_vec();
        columns[column] = interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks).explained()?;
        changes.rows = batch_of(changes.rows.schema_ref(), columns, changes.len())?;
    }
    Ok(())
}
