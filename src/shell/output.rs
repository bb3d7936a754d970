//! Prints rows as a table, as CSV or as JSON.

use std::io::{IsTerminal, stdout};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, Schema};
use arrow::json::writer::{EncoderOptions, make_encoder};

use super::runner::Stop;
use super::table::Table;
use crate::connector::CsvWriter;
use crate::engine::Rows;
use crate::error::{Explained, Result};
use crate::text::distinct_names;
use crate::types::cast;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    /// Aligned, for people
    Table,
    /// With a header line
    Csv,
    /// One object a row
    Json,
}

pub(super) struct Layout {
    pub format: Format,
    /// Whether a table has one line for each value.
    pub expanded: bool,
}

pub(super) type Writer<'a> = &'a mut dyn FnMut(&str) -> Result<(), Stop>;

impl Layout {
    pub(super) fn print(&self, mut rows: Rows, write: Writer) -> Result<(), Stop> {
        let schema = rows.schema();
        match self.format {
            Format::Table => Table::new(&schema, self.expanded).print(rows, write),
            Format::Json => {
                let keys = json_keys(&schema);
                rows.try_for_each(|batch| write(&json_lines(&batch?, &keys)?))
            }
            Format::Csv => {
                let csv = CsvWriter { escapes: stdout().is_terminal() };
                // A finite query that fails at once prints nothing, not even its header.
                let first = if rows.is_continuous() { None } else { rows.next().transpose()? };
                write(&csv.header(&schema))?;
                first.into_iter().map(Ok).chain(rows).try_for_each(|batch| write(&csv.rows(&batch?)?))
            }
        }
    }
}

/// What goes before each value of an object.
fn json_keys(schema: &Schema) -> Vec<String> {
    let names = distinct_names(schema.fields().iter().map(|field| field.name().clone()), "_").into_iter();
    names
        .enumerate()
        .map(|(at, name)| format!("{}{}:", if at == 0 { "" } else { "," }, serde_json::Value::String(name)))
        .collect()
}

fn json_lines(batch: &RecordBatch, keys: &[String]) -> Result<String> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let doubles = column.data_type().is_floating().then(|| cast(column, &DataType::Float64)).transpose()?;
        columns.push((make_encoder(field, column, &options).explained()?, column.logical_nulls(), doubles));
    }
    let mut out = Vec::new();
    for row in 0..batch.num_rows() {
        out.push(b'{');
        for (key, (encoder, nulls, doubles)) in keys.iter().zip(&mut columns) {
            out.extend_from_slice(key.as_bytes());
            match doubles.as_ref().map(|doubles| doubles.as_primitive::<Float64Type>().value(row)) {
                _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => out.extend_from_slice(b"null"),
                // JSON has no number for these, and null would pass for a missing value.
                Some(value) if value.is_nan() => out.extend_from_slice(b"\"NaN\""),
                Some(f64::INFINITY) => out.extend_from_slice(b"\"Infinity\""),
                Some(f64::NEG_INFINITY) => out.extend_from_slice(b"\"-Infinity\""),
                _ => encoder.encode(row, &mut out),
            }
        }
        out.extend_from_slice(b"}\n");
    }
    Ok(String::from_utf8(out).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}
