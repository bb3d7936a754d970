//! Functions of text and of bytes. Positions count characters from 1, and letters are those of the locale C.UTF-8.

mod binary;
mod case;
mod concat;
mod quote;
mod regex;
mod slice;
mod split;

use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};

use super::arguments::Arguments;
use super::overload::Overload;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

pub(super) fn overloads() -> Vec<Overload> {
    let parts = [
        concat::overloads(),
        case::overloads(),
        slice::overloads(),
        split::overloads(),
        quote::overloads(),
        binary::overloads(),
        regex::overloads(),
    ];
    parts.concat()
}

fn bad_argument(message: impl Into<String>) -> Error {
    Error::new(message).of(SqlState::BadSetting)
}

/// Builds a text for each row, without allocating for each. `write` tells by `false` that it is NULL.
fn written(arguments: &Arguments, mut write: impl FnMut(usize, &mut String) -> Result<bool>) -> Result<ArrayRef> {
    let mut texts = StringBuilder::with_capacity(arguments.rows, 0);
    let mut text = String::new();
    for row in 0..arguments.rows {
        text.clear();
        let is_valid = write(row, &mut text)?;
        texts.append_option(is_valid.then_some(&text));
    }
    Ok(Arc::new(texts.finish()))
}

/// The byte at which so many characters end, if the text has that many.
fn byte_offset(text: &str, characters: usize) -> Option<usize> {
    match text.as_bytes().get(..characters)?.is_ascii() {
        true => Some(characters),
        false => text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(characters),
    }
}

/// The position of the character that begins at this byte.
fn position_at(text: &str, offset: usize) -> i32 {
    text[..offset].chars().count() as i32 + 1
}

/// How many lie before a position.
fn preceding(position: i64) -> usize {
    position.max(1) as usize - 1
}
