//! Reads structs and lists: as JSON, or as PostgreSQL writes them, `(1,a)` and `{1,2}`.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, ListArray, StringArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{self, FieldRef};

use super::cells::Span;
use super::json::{Names, items, push_value, read_row};
use super::values::{Fields, Flaw, parse_column};
use crate::repr::json::is_json;

pub(super) fn structs(column: &mut Fields, fields: &datatypes::Fields) -> Option<ArrayRef> {
    in_either_form(column, b"(", |column| json_structs(column, fields))
}

pub(super) fn lists(column: &mut Fields, item: &FieldRef) -> Option<ArrayRef> {
    in_either_form(column, b"{", |column| json_lists(column, item))
}

/// A value that starts with `opening` is in PostgreSQL's form, and any other is JSON.
fn in_either_form(
    column: &mut Fields,
    opening: &[u8],
    from_json: impl FnOnce(&mut Fields) -> Option<ArrayRef>,
) -> Option<ArrayRef> {
    let bytes = column.bytes;
    let literal = |span: &Span| {
        let text = span.text(bytes).trim_ascii();
        text.starts_with(opening).then(|| str::from_utf8(text).ok())?
    };
    if column.spans.iter().all(|span| literal(span).is_none()) {
        return from_json(column);
    }
    let literals: ArrayRef = Arc::new(column.spans.iter().map(literal).collect::<StringArray>());
    let cast = crate::repr::try_cast(&literals, column.data_type).ok()?;
    let failed = (0..literals.len()).filter(|&row| literals.is_valid(row) && cast.is_null(row));
    column.flaws.extend(failed.map(|row| (row, Flaw::Invalid)));
    let spans: Vec<Span> = column.spans.iter().map(|span| literal(span).map_or(*span, |_| Span::NULL)).collect();
    let others = from_json(&mut Fields { spans: &spans, flaws: column.flaws, ..*column })?;
    let is_literal: BooleanArray = (0..literals.len()).map(|row| literals.is_valid(row)).collect();
    arrow::compute::kernels::zip::zip(&is_literal, &cast, &others).ok()
}

fn json_structs(column: &mut Fields, fields: &datatypes::Fields) -> Option<ArrayRef> {
    let (names, mut text) = (Names::new(fields.iter().map(|field| Some(field.name()))), Cow::default());
    let members = |object: &str| -> Option<Vec<Span>> {
        let mut values = vec![None; fields.len()];
        read_row(object, &names, &mut values).ok()?;
        values
            .into_iter()
            .zip(fields)
            .map(|(value, own)| push_value(value, is_json(own.data_type()), &mut text).ok())
            .collect()
    };
    let (rows, nulls) = column.each(|_| None, invalid_unless(members));
    let child = |(at, field): (usize, &FieldRef)| {
        let spans: Vec<Span> = rows.iter().map(|row| row.get(at).copied().unwrap_or(Span::NULL)).collect();
        parse_column(field.data_type(), column.spelling, &text, &spans, column.flaws)
    };
    let children = fields.iter().enumerate().map(child).collect();
    Some(Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, rows.len()).ok()?))
}

fn json_lists(column: &mut Fields, item: &FieldRef) -> Option<ArrayRef> {
    let mut text = Cow::default();
    let spans = |array: &str| -> Option<Vec<Span>> {
        items(array)?
            .into_iter()
            .map(|value| push_value(Some(value), is_json(item.data_type()), &mut text).ok())
            .collect()
    };
    let (rows, nulls) = column.each(|_| None, invalid_unless(spans));
    let (offsets, mut flaws) = (OffsetBuffer::<i32>::from_lengths(rows.iter().map(Vec::len)), Vec::new());
    let values = parse_column(item.data_type(), column.spelling, &text, &rows.concat(), &mut flaws);
    let row_of = |item: usize| offsets.partition_point(|&start| start as usize <= item) - 1;
    column.flaws.extend(flaws.into_iter().map(|(item, flaw)| (row_of(item), flaw)));
    Some(Arc::new(ListArray::try_new(item.clone(), offsets, values, nulls).ok()?))
}

fn invalid_unless<T>(mut parse: impl FnMut(&str) -> Option<T>) -> impl FnMut(&str) -> Result<T, Flaw> {
    move |text| parse(text).ok_or(Flaw::Invalid)
}
