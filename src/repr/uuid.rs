//! PLACEHOLDER
use crate::error::Result;
use arrow::array::{ArrayRef, FixedSizeBinaryArray, StringArray};
pub fn from_text(texts: &StringArray) -> Result<ArrayRef> {
    unimplemented!("{texts:?}")
}
pub fn to_text(values: &FixedSizeBinaryArray) -> Result<StringArray> {
    unimplemented!("{values:?}")
}
