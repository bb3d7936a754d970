//! Joins values of any type into text.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};

use super::quote::{write_identifier, write_literal};
use super::{bad_argument, written};
use crate::common::error::Result;
use crate::plan::functions::arguments::{Argument, Arguments};
use crate::plan::functions::growth::Growth;
use crate::plan::functions::overload::{Overload, function};
use crate::plan::functions::template::{self, Field, Piece, Style, Width};
use crate::repr::nested::output_text;
use crate::repr::to_text;

pub(super) fn overloads() -> Vec<Overload> {
    vec![
        function("||(text, text) -> text", join).infallible(),
        function("||(text, any) -> text", |arguments| on_texts(arguments, to_text, join)).infallible(),
        function("||(any, text) -> text", |arguments| on_texts(arguments, to_text, join)).infallible(),
        function("concat(any...) -> text", |arguments| on_texts(arguments, output_text, concat))
            .taking_nulls()
            .infallible()
            .about("Joins values as text, leaving out NULLs."),
        function("concat_ws(text, any...) -> text", |arguments| on_texts(arguments, output_text, concat_ws))
            .taking_nulls()
            .infallible()
            .growing(Growth::Separate)
            .about("Joins values as text with the first between them, leaving out NULLs."),
        function("format(text, any...) -> text", |arguments| on_texts(arguments, output_text, format))
            .taking_nulls()
            .growing(Growth::Format)
            .about("Fills a template: %s with a value, %I with an identifier and %L with a literal."),
        function("format(text) -> text", format),
        function("num_nulls(any...) -> integer", |arguments| count(arguments, true))
            .taking_nulls()
            .infallible()
            .about("How many of the arguments are NULL."),
        function("num_nonnulls(any...) -> integer", |arguments| count(arguments, false))
            .taking_nulls()
            .infallible()
            .about("How many of the arguments are not NULL."),
    ]
}

/// Calls a kernel with all the arguments as text.
pub(super) fn on_texts(
    arguments: &Arguments,
    convert: fn(&ArrayRef) -> Result<StringArray>,
    kernel: fn(&Arguments) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let as_text = |value: &Argument| Ok(Argument { array: Arc::new(convert(&value.array)?), ..*value });
    let values = arguments.values.iter().map(as_text).collect::<Result<Vec<_>>>()?;
    kernel(&Arguments { values: &values, rows: arguments.rows, result: arguments.result })
}

fn join(arguments: &Arguments) -> Result<ArrayRef> {
    let [left, right] = [0, 1].map(|at| arguments.read::<&str>(at));
    written(arguments, |row, text| {
        let (Some(left), Some(right)) = (left.get(row), right.get(row)) else { return Ok(false) };
        text.extend([left, right]);
        Ok(true)
    })
}

fn concat(arguments: &Arguments) -> Result<ArrayRef> {
    let columns: Vec<_> = (0..arguments.values.len()).map(|at| arguments.read::<&str>(at)).collect();
    written(arguments, |row, text| {
        text.extend(columns.iter().filter_map(|column| column.get(row)));
        Ok(true)
    })
}

fn concat_ws(arguments: &Arguments) -> Result<ArrayRef> {
    let columns: Vec<_> = (0..arguments.values.len()).map(|at| arguments.read::<&str>(at)).collect();
    written(arguments, |row, text| {
        let Some(separator) = columns[0].get(row) else { return Ok(false) };
        text.extend(
            columns[1..].iter().filter_map(|column| column.get(row)).flat_map(|part| [separator, part]).skip(1),
        );
        Ok(true)
    })
}

fn format(arguments: &Arguments) -> Result<ArrayRef> {
    let columns: Vec<_> = (0..arguments.values.len()).map(|at| arguments.read::<&str>(at)).collect();
    written(arguments, |row, text| {
        let Some(template) = columns[0].get(row) else { return Ok(false) };
        template::read(template, columns.len() - 1, |piece| {
            match piece {
                Piece::Text(plain) => text.push_str(plain),
                Piece::Field(field) => write_field(text, &field, |at| columns[at].get(row))?,
            }
            Ok(())
        })?;
        Ok(true)
    })
}

fn write_field<'a>(text: &mut String, field: &Field, argument: impl Fn(usize) -> Option<&'a str>) -> Result<()> {
    let start = text.len();
    match (field.style, argument(field.argument)) {
        (Style::Plain, value) => text.push_str(value.unwrap_or_default()),
        (Style::Literal, value) => write_literal(text, value),
        (Style::Identifier, Some(name)) => write_identifier(text, name),
        (Style::Identifier, None) => return Err(bad_argument("format cannot write NULL as an identifier")),
    }
    let width = match field.width {
        Width::Fixed(width) => width as i32,
        Width::Argument(at) => argument(at).map_or(Ok(0), template::width)?,
    };
    let missing = (width.unsigned_abs() as usize).saturating_sub(text[start..].chars().count());
    match field.is_left_aligned || width < 0 {
        true => text.extend(repeat_n(' ', missing)),
        false => text.insert_str(start, &" ".repeat(missing)),
    }
    Ok(())
}

fn count(arguments: &Arguments, counts_nulls: bool) -> Result<ArrayRef> {
    let columns: Vec<_> =
        arguments.values.iter().map(|value| (value.array.logical_nulls(), value.is_constant)).collect();
    arguments.by_row(|row| {
        let are_null = columns.iter().map(|(nulls, is_constant)| {
            nulls.as_ref().is_some_and(|nulls| nulls.is_null(if *is_constant { 0 } else { row }))
        });
        Ok(are_null.filter(|&is_null| is_null == counts_nulls).count() as i32)
    })
}
