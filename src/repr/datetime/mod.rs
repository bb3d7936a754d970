//! PLACEHOLDER

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;

use crate::error::Result;
use crate::types;

pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    types::cast(array, to)
}

pub fn from_text(texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
    types::cast(&(Arc::new(texts.clone()) as ArrayRef), to)
}

pub fn to_text(array: &ArrayRef) -> Result<StringArray> {
    Ok(types::cast(array, &DataType::Utf8)?.as_string().clone())
}

/// Rounds times, timestamps or intervals to so many digits of a second.
pub fn round(array: &ArrayRef, digits: u8) -> Result<ArrayRef> {
    unimplemented!("{array:?}{digits}")
}

/// The value of `INTERVAL 'text' fields`, where `fields` is in lower case: empty, `hour`, or `day to second`.
pub fn qualified_interval(text: &str, fields: &str) -> Result<arrow::datatypes::IntervalMonthDayNano> {
    unimplemented!("{text}{fields}")
}

/// Each interval's length as a DECIMAL(38,0), by which intervals compare. A month counts as 30 days.
pub fn lengths(intervals: &ArrayRef) -> Result<ArrayRef> {
    unimplemented!("{intervals:?}")
}
