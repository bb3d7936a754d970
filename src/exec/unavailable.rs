//! Puts back the values that Debezium left out of an update.
//!
//! PostgreSQL does not send a large value that an update leaves alone, and Debezium writes a placeholder
//! for it. The value is the one that the row's key last had. If it had none, the update is a bad record.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::{interleave, not};
use arrow::datatypes::{DataType, UInt8Type};

use super::instance::RejectRows;
use crate::change::{ChangeBatch, UNAVAILABLE_VALUE};
use crate::error::{Error, Explained, Result};
use crate::state::{KeyTable, Store};
use crate::types::{batch_of, cast};

fn is_placeholder(column: &dyn Array, row: usize) -> bool {
    column.is_valid(row)
        && match column.data_type() {
            DataType::Utf8 => column.as_string::<i32>().value(row) == UNAVAILABLE_VALUE,
            DataType::Binary => column.as_binary::<i32>().value(row) == UNAVAILABLE_VALUE.as_bytes(),
            DataType::List(_) => match column.as_list::<i32>().value(row) {
                items if items.len() == 1 => is_placeholder(&items, 0),
                // A list of integers has the placeholder's bytes.
                items if items.len() == UNAVAILABLE_VALUE.len() && items.data_type().is_integer() => {
                    cast(&items, &DataType::UInt8)
                        .is_ok_and(|bytes| bytes.as_primitive::<UInt8Type>().values() == UNAVAILABLE_VALUE.as_bytes())
                }
                _ => false,
            },
            _ => false,
        }
}

fn has_placeholder(column: &ArrayRef) -> bool {
    match column.data_type() {
        DataType::Utf8 => {
            let texts = column.as_string::<i32>();
            let is_as_long = |ends: &[i32]| (ends[1] - ends[0]) as usize == UNAVAILABLE_VALUE.len();
            texts
                .value_offsets()
                .windows(2)
                .enumerate()
                .any(|(row, ends)| is_as_long(ends) && is_placeholder(texts, row))
        }
        DataType::Binary | DataType::List(_) => (0..column.len()).any(|row| is_placeholder(column, row)),
        _ => false,
    }
}

/// `batches` are one epoch's, in order, and `store` holds the rows from before it.
pub(super) fn restore(batches: &mut [ChangeBatch], store: &Store, key: &[usize], reject: &RejectRows) -> Result<()> {
    let mut columns = store.all_columns();
    columns.retain(|&column| batches.iter().any(|changes| has_placeholder(changes.rows.column(column))));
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
        let values = changes.rows.column(column);
        if !has_placeholder(values) {
            continue;
        }
        let is_bad: BooleanArray =
            (0..changes.len()).map(|row| changes.diff(row) > 0 && is_placeholder(values, row)).collect();
        reject(&changes.filter(&is_bad)?.rows, Some(column), &error())?;
        *changes = changes.filter(&not(&is_bad).explained()?)?;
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
        for (row, (number, stored)) in numbers.into_iter().zip(store.find(&changes.rows)?).enumerate() {
            if changes.diff(row) > 0 && is_placeholder(&arrays[batch], row) {
                if let Some(&known) = latest.get(&number) {
                    picks[row] = known;
                } else if let Some(old) = store.gather(stored.as_slice(), &[column])?.pop() {
                    picks[row] = (arrays.len(), 0);
                    arrays.push(old.rows.column(0).clone());
                }
            }
            latest.extend((changes.diff(row) > 0).then_some((number, picks[row])));
        }
        let mut columns = changes.rows.columns().to_vec();
        columns[column] = interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks).explained()?;
        changes.rows = batch_of(changes.rows.schema_ref(), columns, changes.len())?;
    }
    Ok(())
}
