//! Writes values of any type as JSON, as PostgreSQL's `to_json` does.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray, StringBuilder};
use arrow::datatypes::DataType;

use crate::common::error::{Explained, Result};
use crate::repr::nested::{check_length, compact};
use crate::repr::to_text;
use crate::repr::types::{self, normalised};

pub fn write_string(text: &str, out: &mut String) {
    out.push('"');
    let mut rest = text;
    while let Some(at) = rest.bytes().position(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        out.push_str(&rest[..at]);
        match rest.as_bytes()[at] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            b'\r' => out.push_str("\\r"),
            b'\t' => out.push_str("\\t"),
            0x08 => out.push_str("\\b"),
            0x0c => out.push_str("\\f"),
            other => _ = write!(out, "\\u{other:04x}"),
        }
        rest = &rest[at + 1..];
    }
    out.push_str(rest);
    out.push('"');
}

/// Writes each value that is not NULL.
fn each(values: &dyn Array, mut write: impl FnMut(usize, &mut String)) -> Result<StringArray> {
    let (mut texts, mut text) = (StringBuilder::with_capacity(values.len(), 0), String::new());
    let nulls = values.logical_nulls();
    for row in 0..values.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            texts.append_null();
            continue;
        }
        text.clear();
        write(row, &mut text);
        check_length(texts.values_slice().len() + text.len())?;
        texts.append_value(&text);
    }
    Ok(texts.finish())
}

fn or_null(texts: &StringArray, at: usize) -> &str {
    if texts.is_valid(at) { texts.value(at) } else { "null" }
}

fn write_list(places: Range<usize>, [open, close]: [char; 2], out: &mut String, write: impl Fn(usize, &mut String)) {
    out.push(open);
    for at in places.clone() {
        out.push_str(if at > places.start { "," } else { "" });
        write(at, out);
    }
    out.push(close);
}

fn places(lists: &ListArray, row: usize) -> Range<usize> {
    lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize
}

/// A NULL stays NULL, but is `null` inside another value.
pub fn encode(values: &ArrayRef) -> Result<StringArray> {
    match values.data_type() {
        own if super::is_json(own) => Ok(super::texts(values)),
        DataType::List(_) => {
            let lists = compact(values.as_list())?;
            let items = encode(lists.values())?;
            each(&lists, |row, out| {
                write_list(places(&lists, row), ['[', ']'], out, |at, out| out.push_str(or_null(&items, at)))
            })
        }
        DataType::LargeList(_) | DataType::FixedSizeList(..) => {
            encode(&types::cast(values, &normalised(values.data_type()))?)
        }
        DataType::Struct(fields) => {
            let columns = values.as_struct().flatten().1.iter().map(encode).collect::<Result<Vec<_>>>()?;
            each(values, |row, out| {
                write_list(0..fields.len(), ['{', '}'], out, |at, out| {
                    write_string(fields[at].name(), out);
                    out.extend([":", or_null(&columns[at], row)]);
                });
            })
        }
        DataType::Map(..) => {
            let (field, offsets, entries, nulls, _) = values.as_map().clone().into_parts();
            let lists = compact(&ListArray::try_new(field, offsets, Arc::new(entries), nulls).explained()?)?;
            let entries = lists.values().as_struct();
            let (keys, items) = (to_text(entries.column(0))?, encode(entries.column(1))?);
            each(&lists, |row, out| {
                write_list(places(&lists, row), ['{', '}'], out, |at, out| {
                    write_string(keys.value(at), out);
                    out.extend([":", or_null(&items, at)]);
                });
            })
        }
        other => {
            let texts = to_text(values)?;
            each(&texts, |row, out| write_scalar(texts.value(row), other, out))
        }
    }
}

fn write_scalar(text: &str, data_type: &DataType, out: &mut String) {
    match data_type {
        DataType::Boolean => out.push_str(text),
        // JSON has no NaN and no infinity.
        _ if data_type.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit()) => out.push_str(text),
        DataType::Timestamp(..) => write_string(&text.replacen(' ', "T", 1).replacen("+00", "+00:00", 1), out),
        _ => write_string(text, out),
    }
}
