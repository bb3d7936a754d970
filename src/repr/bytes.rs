//! PLACEHOLDER
use arrow::array::{ArrayRef, BinaryArray, StringArray};
use crate::error::Result;
pub fn from_text(texts: &StringArray) -> Result<ArrayRef> { unimplemented!("{texts:?}") }
pub fn to_text(values: &BinaryArray) -> Result<StringArray> { unimplemented!("{values:?}") }
