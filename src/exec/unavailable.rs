//! Puts back the values that Debezium left out of an update.
//!
//! PostgreSQL does not send a large value that an update leaves alone, and Debezium writes a placeholder
//! for it. The value is the one that the row's key last had. If it had none, the placeholder stays.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, UInt8Type};

use crate::change::{ChangeBatch, UNAVAILABLE_VALUE};
use crate::error::{Explained, Result};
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
pub(super) fn restore(batches: &mut [ChangeBatch], store: &Store, key: &[usize]) -> Result<()> {
    for column in store.all_columns() {
        if batches.iter().any(|changes| has_placeholder(changes.rows.column(column))) {
            restore_column(batches, store, key, column)?;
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
