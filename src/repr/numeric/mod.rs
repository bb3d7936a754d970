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

/// A number that is written in SQL, as the narrowest DECIMAL that holds all its digits.
pub fn decimal_literal(text: &str) -> Result<datafusion_common::ScalarValue> {
    unimplemented!("{text}")
}

/// The narrowest type that holds every value of both, which are integers or decimals.
pub fn common_decimal(left: &DataType, right: &DataType) -> DataType {
    unimplemented!("{left}{right}")
}

/// The DECIMAL that holds every value of an integer type. A decimal type is its own.
pub fn as_decimal(exact: &DataType) -> DataType {
    unimplemented!("{exact}")
}
