//! UUIDs as text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, FixedSizeBinaryArray, FixedSizeBinaryBuilder, StringArray, StringBuilder};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::cast::bad_text;
use crate::common::error::{Error, Explained, Result};
use crate::repr::types::UUID;

pub fn from_text(texts: &StringArray) -> Result<ArrayRef> {
    let mut values = FixedSizeBinaryBuilder::with_capacity(texts.len(), 16);
    for text in texts {
        match text {
            Some(text) => values.append_value(parse(text).ok_or_else(|| bad_text(text, &UUID))?).explained()?,
            None => values.append_null(),
        }
    }
    Ok(Arc::new(values.finish()))
}

/// Reads 32 digits, in braces or not. A hyphen may part any two groups of four, which the uuid crate does not allow.
pub fn parse(text: &str) -> Option<[u8; 16]> {
    let mut rest = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text).as_bytes();
    let mut bytes = [0; 16];
    for (at, pair) in bytes.chunks_mut(2).enumerate() {
        if at > 0 {
            rest = rest.strip_prefix(b"-").unwrap_or(rest);
        }
        let digits;
        (digits, rest) = rest.split_at_checked(4)?;
        hex::decode_to_slice(digits, pair).ok()?;
    }
    rest.is_empty().then_some(bytes)
}

pub fn to_text(values: &FixedSizeBinaryArray) -> Result<StringArray> {
    let mut texts = StringBuilder::with_capacity(values.len(), values.len() * Hyphenated::LENGTH);
    let mut buffer = [0; Hyphenated::LENGTH];
    for value in values {
        let value = value.map(Uuid::from_slice).transpose().map_err(Error::internal)?;
        texts.append_option(value.map(|value| value.hyphenated().encode_lower(&mut buffer)));
    }
    Ok(texts.finish())
}
