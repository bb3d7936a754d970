//! Writes arrays, rows and maps as text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StringBuilder, StructArray};
use arrow::datatypes::DataType;

use super::{check_length, compact, is_space, output_text};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::common::work::Work;
use crate::repr::types;

/// A text up to this size is allowed under any memory limit.
const SMALL_BYTES: usize = 16 << 20;
/// In sixteenths of the memory limit.
const VALUE_SHARE: usize = 2;

pub fn to_text(values: &ArrayRef) -> Result<StringArray> {
    match values.data_type() {
        DataType::List(_) => arrays(values.as_list()),
        DataType::Struct(_) => rows(values.as_struct()),
        DataType::Map(..) => maps(values.as_map()),
        other if let Some(list) = as_list_type(other) => to_text(&types::cast(values, &list)?),
        _ => Ok(types::cast(values, &DataType::Utf8)?.as_string().clone()),
    }
}

fn as_list_type(data_type: &DataType) -> Option<DataType> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            Some(List(item.clone()))
        }
        _ => None,
    }
}

/// Writes each value that is not NULL, between brackets. `write` is given its row, and one of its `parts`.
fn bracketed<Parts: Iterator<Item = usize>>(
    values: &dyn Array,
    [open, separator, close]: [&str; 3],
    parts: impl Fn(usize) -> Parts,
    write: impl Fn(&mut String, usize, usize),
) -> Result<StringArray> {
    let mut texts = StringBuilder::new();
    let mut text = String::new();
    for row in 0..values.len() {
        if values.is_null(row) {
            texts.append_null();
            continue;
        }
        text.clear();
        text.push_str(open);
        for (at, part) in parts(row).enumerate() {
            if at > 0 {
                text.push_str(separator);
            }
            write(&mut text, row, part);
            check_memory(text.len())?;
            check_length(texts.values_slice().len() + text.len())?;
        }
        text.push_str(close);
        texts.append_value(&text);
    }
    Ok(texts.finish())
}

/// Quotes double at each level of nesting, so a small value can have a text that would fill memory.
fn check_memory(bytes: usize) -> Result<()> {
    if bytes > SMALL_BYTES && Work::current().is_some_and(|work| bytes > work.account().memory().share(VALUE_SHARE)) {
        let error = Error::new("the text of one array or row would take more than an eighth of --memory-limit");
        return Err(error.of(SqlState::OverLimit));
    }
    Ok(())
}

fn item_places(lists: &ListArray, row: usize) -> std::ops::Range<usize> {
    lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize
}

fn arrays(lists: &ListArray) -> Result<StringArray> {
    let lists = compact(lists)?;
    let items = output_text(lists.values())?;
    let is_multidimensional = as_list_type(lists.values().data_type()).is_some();
    let write = |text: &mut String, _, at| match is_multidimensional && items.is_valid(at) {
        true => text.push_str(items.value(at)),
        false => write_item(text, &items, at),
    };
    bracketed(&lists, ["{", ",", "}"], |row| item_places(&lists, row), write)
}

fn write_item(text: &mut String, items: &StringArray, at: usize) {
    if items.is_null(at) {
        return text.push_str("NULL");
    }
    let item = items.value(at);
    let is_special = |character| is_space(character) || matches!(character, '{' | '}' | ',' | '"' | '\\');
    match item.is_empty() || item.eq_ignore_ascii_case("null") || item.contains(is_special) {
        true => write_quoted(text, item, '\\'),
        false => text.push_str(item),
    }
}

fn write_quoted(text: &mut String, value: &str, before_quote: char) {
    text.push('"');
    for character in value.chars() {
        match character {
            '"' => text.push(before_quote),
            '\\' => text.push('\\'),
            _ => {}
        }
        text.push(character);
    }
    text.push('"');
}

fn rows(structs: &StructArray) -> Result<StringArray> {
    let fields = structs.flatten().1.iter().map(output_text).collect::<Result<Vec<_>>>()?;
    let is_special = |character| is_space(character) || matches!(character, '(' | ')' | ',' | '"' | '\\');
    let write = |text: &mut String, row, at: usize| match fields[at].is_valid(row).then(|| fields[at].value(row)) {
        Some(field) if field.is_empty() || field.contains(is_special) => write_quoted(text, field, '"'),
        field => text.push_str(field.unwrap_or_default()),
    };
    bracketed(structs, ["(", ",", ")"], |_| 0..fields.len(), write)
}

/// PostgreSQL has no maps. They are written `{a: 1, "b c": NULL}`.
fn maps(maps: &MapArray) -> Result<StringArray> {
    let (field, offsets, entries, nulls, _) = maps.clone().into_parts();
    let lists = compact(&ListArray::try_new(field, offsets, Arc::new(entries), nulls).explained()?)?;
    let keys = output_text(lists.values().as_struct().column(0))?;
    let values = output_text(lists.values().as_struct().column(1))?;
    let write = |text: &mut String, _, at| {
        write_item(text, &keys, at);
        text.push_str(": ");
        write_item(text, &values, at);
    };
    bracketed(&lists, ["{", ", ", "}"], |row| item_places(&lists, row), write)
}
