//! Quotes text for use in PostgreSQL's SQL.

use std::collections::HashSet;
use std::sync::LazyLock;

use arrow::array::ArrayRef;

use super::concat::on_texts;
use super::written;
use crate::common::error::Result;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::growth::Growth;
use crate::plan::functions::overload::{Overload, function};
use crate::repr::to_text;

/// The words that PostgreSQL 15 does not take for a name everywhere.
const KEYWORDS: &str = "\
    all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both case \
    cast char character check coalesce collate collation column concurrently constraint create cross \
    current_catalog current_date current_role current_schema current_time current_timestamp current_user dec \
    decimal default deferrable desc distinct do else end except exists extract false fetch float for foreign freeze \
    from full grant greatest group grouping having ilike in initially inner inout int integer intersect interval \
    into is isnull join lateral leading least left like limit localtime localtimestamp national natural nchar none \
    normalize not notnull null nullif numeric offset on only or order out outer overlaps overlay placing position \
    precision primary real references returning right row select session_user setof similar smallint some substring \
    symmetric table tablesample then time timestamp to trailing treat trim true union unique user using values \
    varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement xmlexists xmlforest \
    xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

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
    static RESERVED: LazyLock<HashSet<&str>> = LazyLock::new(|| KEYWORDS.split(' ').collect());
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    match is_plain && !RESERVED.contains(name) {
        true => text.push_str(name),
        false => text.extend(["\"", &name.replace('"', "\"\""), "\""]),
    }
}

pub(super) fn write_literal(text: &mut String, value: Option<&str>) {
    let Some(value) = value else { return text.push_str("NULL") };
    let opening = if value.contains('\\') { "E'" } else { "'" };
    text.extend([opening, &value.replace('\'', "''").replace('\\', "\\\\"), "'"]);
}
