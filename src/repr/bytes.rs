//! BYTEA as text: read in the hex form, `\x01ff`, or the escape form, `a\001\\`, and written in the hex form.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, StringArray, StringBuilder};
use arrow::datatypes::DataType;

use super::cast::bad_text;
use super::nested::check_length;
use crate::common::error::Result;

pub fn from_text(texts: &StringArray) -> Result<ArrayRef> {
    Ok(Arc::new(texts.iter().map(|text| text.map(parse).transpose()).collect::<Result<BinaryArray>>()?))
}

pub fn parse(text: &str) -> Result<Vec<u8>> {
    let (bytes, help) = match text.strip_prefix("\\x") {
        Some(digits) => (from_hex(digits), "after \\x, write two hexadecimal digits for each byte"),
        None => (from_escaped(text), "write a backslash as \\\\, and any byte as three octal digits, such as \\377"),
    };
    bytes.ok_or_else(|| bad_text(text, &DataType::Binary).help(help))
}

/// White space may stand between two bytes, but not between the digits of one.
pub fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(digits.len() / 2);
    for run in digits.split([' ', '\t', '\n', '\r']) {
        let start = bytes.len();
        bytes.resize(start + run.len() / 2, 0);
        hex::decode_to_slice(run, &mut bytes[start..]).ok()?;
    }
    Some(bytes)
}

pub fn from_escaped(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((plain, escaped)) = rest.split_once('\\') {
        bytes.extend_from_slice(plain.as_bytes());
        let (byte, length) = match *escaped.as_bytes() {
            [b'\\', ..] => (b'\\', 1),
            [b'0'..=b'3', b'0'..=b'7', b'0'..=b'7', ..] => (u8::from_str_radix(&escaped[..3], 8).ok()?, 3),
            _ => return None,
        };
        bytes.push(byte);
        rest = &escaped[length..];
    }
    bytes.extend_from_slice(rest.as_bytes());
    Some(bytes)
}

pub fn to_text(values: &BinaryArray) -> Result<StringArray> {
    let length = values.iter().flatten().map(|bytes| 2 + 2 * bytes.len()).sum();
    check_length(length)?;
    let mut texts = StringBuilder::with_capacity(values.len(), length);
    for value in values {
        texts.append_option(value.map(|bytes| format!("\\x{}", hex::encode(bytes))));
    }
    Ok(texts.finish())
}
