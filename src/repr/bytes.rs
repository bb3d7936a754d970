//! PLACEHOLDER
use crate::error::Result;
use arrow::array::{ArrayRef, BinaryArray, StringArray};
pub fn from_text(texts: &StringArray) -> Result<ArrayRef> {
    unimplemented!("{texts:?}")
}
pub fn to_text(values: &BinaryArray) -> Result<StringArray> {
    unimplemented!("{values:?}")
}
