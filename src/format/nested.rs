//! Reads JSON objects and arrays as structs and lists.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{self, FieldRef};
use serde_json::value::RawValue;

use super::cells::Span;
use super::json::{Names, push_text, read_row};
use super::values::{Fields, Flaw, parse_column};

pub(super) fn structs(column: &mut Fields, fields: &datatypes::Fields) -> Option<ArrayRef> {
    let (names, mut text) = (Names::new(fields.iter().map(|field| Some(field.name()))), Cow::default());
    let members = |object: &str| -> Option<Vec<Span>> {
        let mut values = vec![None; fields.len()];
        read_row(object, &names, &mut values).ok()?;
        values.into_iter().map(|value| push_text(value, &mut text).ok()).collect()
    };
    let (rows, nulls) = column.each(|_| None, invalid_unless(members));
    let child = |(at, field): (usize, &FieldRef)| {
        let spans: Vec<Span> = rows.iter().map(|row| row.get(at).copied().unwrap_or(Span::NULL)).collect();
        parse_column(field.data_type(), column.spelling, &text, &spans, column.flaws)
    };
    let children = fields.iter().enumerate().map(child).collect();
    Some(Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, rows.len()).ok()?))
}

pub(super) fn lists(column: &mut Fields, item: &FieldRef) -> Option<ArrayRef> {
    let mut text = Cow::default();
    let items = |array: &str| -> Option<Vec<Span>> {
        let values: Vec<&RawValue> = serde_json::from_str(array).ok()?;
        values.into_iter().map(|value| push_text(Some(value.get()), &mut text).ok()).collect()
    };
    let (rows, nulls) = column.each(|_| None, invalid_unless(items));
    let (offsets, mut flaws) = (OffsetBuffer::<i32>::from_lengths(rows.iter().map(Vec::len)), Vec::new());
    let values = parse_column(item.data_type(), column.spelling, &text, &rows.concat(), &mut flaws);
    let row_of = |item: usize| offsets.partition_point(|&start| start as usize <= item) - 1;
    column.flaws.extend(flaws.into_iter().map(|(item, flaw)| (row_of(item), flaw)));
    Some(Arc::new(ListArray::try_new(item.clone(), offsets, values, nulls).ok()?))
}

fn invalid_unless<T>(mut parse: impl FnMut(&str) -> Option<T>) -> impl FnMut(&str) -> Result<T, Flaw> {
    move |text| parse(text).ok_or(Flaw::Invalid)
}
