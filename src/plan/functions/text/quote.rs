//! Quotes text for use in PostgreSQL's SQL.

use arrow::array::ArrayRef;

use super::concat::on_texts;
use super::written;
use crate::common::error::Result;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::growth::Growth;
use crate::plan::functions::overload::{Overload, function};
use crate::repr::to_text;

pub(super) fn overloads() -> Vec<Overload> {
    let overloads = [
        function("quote_ident(text) -> text", |arguments| quote(arguments, write_identifier))
            .about("The text as a name in SQL, in quotes if it needs them."),
        function("quote_literal(any) -> text", |arguments| on_texts(arguments, to_text, quote_literal))
            .about("The value as a literal in SQL."),
        function("quote_nullable(any) -> text", |arguments| on_texts(arguments, to_text, quote_nullable))
            .taking_nulls()
            .about("The value as a literal in SQL, or the word NULL."),
    ];
    overloads.map(|overload| overload.infallible().growing(Growth::Linear(2))).into()
}

fn quote(arguments: &Arguments, write: fn(&mut String, &str)) -> Result<ArrayRef> {
    let values = arguments.read::<&str>(0);
    written(arguments, |row, text| Ok(values.get(row).map(|value| write(text, value)).is_some()))
}

fn quote_literal(arguments: &Arguments) -> Result<ArrayRef> {
    quote(arguments, |text, value| write_literal(text, Some(value)))
}

fn quote_nullable(arguments: &Arguments) -> Result<ArrayRef> {
    let values = arguments.read::<&str>(0);
    written(arguments, |row, text| {
        write_literal(text, values.get(row));
        Ok(true)
    })
}

pub(super) fn write_identifier(text: &mut String, name: &str) {
    text.push_str(&crate::sql::quoted(name));
}

pub(super) fn write_literal(text: &mut String, value: Option<&str>) {
    let Some(value) = value else { return text.push_str("NULL") };
    let opening = if value.contains('\\') { "E'" } else { "'" };
    text.extend([opening, &value.replace('\'', "''").replace('\\', "\\\\"), "'"]);
}
