//! Reads structs, lists and maps as JSON, and the first two also as PostgreSQL writes them, `(1,a)` and `{1,2}`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, ListArray, MapArray, StringArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{self, DataType, FieldRef};

use super::cells::Span;
use super::conform::children_of;
use super::json::{Names, items, members, push_value, read_row};
use super::values::{Fields, Flaw, parse_column};
use crate::repr::json::is_json;

/// The type of a list's items, or of a map's values.
pub fn part_type(column: Option<&DataType>) -> Option<&DataType> {
    match column? {
        DataType::List(item) => Some(item.data_type()),
        DataType::Map(entry, _) => children_of(entry.data_type()).get(1).map(|value| value.data_type()),
        _ => None,
    }
}

/// The type that a struct or a map reads this member of an object as.
pub fn member_type<'a>(column: Option<&'a DataType>, name: &str) -> Option<&'a DataType> {
    match column? {
        json if is_json(json) => None,
        DataType::Struct(members) => {
            let is_alike = |member: &&FieldRef| member.name().to_lowercase() == name.to_lowercase();
            members
                .iter()
                .find(|member| member.name() == name)
                .or_else(|| members.iter().find(is_alike))
                .map(|own| own.data_type())
        }
        DataType::Map(..) => part_type(column),
        _ => None,
    }
}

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

/// Of two members with one name, the last holds.
pub(super) fn maps(column: &mut Fields, entry: &FieldRef) -> Option<ArrayRef> {
    let parts @ [key, value] = children_of(entry.data_type()) else { return None };
    let mut text = Cow::default();
    let entries = |object: &str| -> Option<Vec<[Span; 2]>> {
        let (mut members, mut seen) = (members(object).ok()?, HashSet::new());
        members.reverse();
        members.retain(|(name, _)| seen.insert(name.clone()));
        let mut spans = |(name, json): (String, &str)| {
            let name = Span::pushed(&mut text, name.as_bytes());
            Some([name, push_value(Some(json), is_json(value.data_type()), &mut text).ok()?])
        };
        members.into_iter().rev().map(&mut spans).collect()
    };
    let (mut rows, nulls) = column.each(|_| None, invalid_unless(entries));
    loop {
        let (offsets, mut flaws) = (OffsetBuffer::<i32>::from_lengths(rows.iter().map(Vec::len)), Vec::new());
        let [keys, values] = [(0, key), (1, value)].map(|(side, part)| {
            let spans: Vec<Span> = rows.iter().flatten().map(|entry| entry[side]).collect();
            parse_column(part.data_type(), column.spelling, &text, &spans, &mut flaws)
        });
        flaws.extend((0..keys.len()).filter(|&at| keys.is_null(at)).map(|at| (at, Flaw::Invalid)));
        if flaws.is_empty() {
            let entries = StructArray::try_new(parts.into(), vec![keys, values], None).ok()?;
            return Some(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false).ok()?));
        }
        // A map cannot hold a NULL key, so the rows at fault are emptied, and the rest read again.
        for (at, flaw) in flaws {
            let row = offsets.partition_point(|&start| start as usize <= at) - 1;
            rows[row].clear();
            column.flaws.push((row, flaw));
        }
    }
}

fn invalid_unless<T>(mut parse: impl FnMut(&str) -> Option<T>) -> impl FnMut(&str) -> Result<T, Flaw> {
    move |text| parse(text).ok_or(Flaw::Invalid)
}
