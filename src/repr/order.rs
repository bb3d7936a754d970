//! What values are compared by, where that is not how they are stored.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use arrow::datatypes::{DataType, Field};

use super::datetime;
use super::json::{self, Flavor};
use crate::common::error::{Explained, Result};
use crate::repr::types::{INTERVAL, holds};

/// Whether values that are stored differently can be equal, as 1 day and 24 hours are, or JSONB's 1 and 1.0.
pub fn needs_sort_key(data_type: &DataType) -> bool {
    holds(data_type, &|part| *part == INTERVAL || Flavor::of(part) == Some(Flavor::Jsonb))
}

pub fn sort_key_type(data_type: &DataType) -> DataType {
    match data_type {
        &INTERVAL => DataType::Decimal128(38, 0),
        jsonb if Flavor::of(jsonb) == Some(Flavor::Jsonb) => DataType::Binary,
        DataType::List(item) => DataType::new_list(sort_key_type(item.data_type()), true),
        DataType::Struct(fields) => DataType::Struct(
            fields.iter().map(|it| Field::new(it.name(), sort_key_type(it.data_type()), true)).collect(),
        ),
        other => other.clone(),
    }
}

/// The same values with each interval, at any depth, as its length, and JSONB as bytes in its order.
pub fn sort_keys(values: &ArrayRef) -> Result<ArrayRef> {
    if !needs_sort_key(values.data_type()) {
        return Ok(values.clone());
    }
    Ok(match sort_key_type(values.data_type()) {
        DataType::List(item) => {
            let lists = values.as_list::<i32>();
            let items = sort_keys(lists.values())?;
            Arc::new(ListArray::try_new(item, lists.offsets().clone(), items, lists.nulls().cloned()).explained()?)
        }
        DataType::Struct(fields) => {
            let columns = values.as_struct().columns().iter().map(sort_keys).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields, columns, values.nulls().cloned()).explained()?)
        }
        DataType::Decimal128(..) => datetime::lengths(values)?,
        DataType::Binary => json::sort_keys(values)?,
        _ => values.clone(),
    })
}
