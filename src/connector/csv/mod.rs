//! CSV files. An empty field is NULL, and `""` is the empty string.

mod detect;
mod scan;
mod write;

use arrow::datatypes::{Schema, SchemaRef};

use super::text_file::{Block, TextFile};
use super::values::{bad_value, check_readable, parse_column};
use super::{Source, Wanted};
use crate::catalog::FileOptions;
use crate::change::ChangeBatch;
use crate::error::{Error, Result};
use crate::text::plural;
use crate::types::batch_of;
use detect::Sample;
use scan::Records;
pub use write::CsvWriter;

pub(super) fn resolve(options: &mut FileOptions, declared: Option<SchemaRef>) -> Result<SchemaRef> {
    let sample = Sample::read(options, declared.as_deref())?;
    let schema = declared.map_or_else(|| sample.infer(options), Ok)?;
    check_readable(&schema)?;
    options.header = sample.has_header(options, &schema).or(options.header);
    options.delimiter = sample.delimiter;
    sample.field_of_each_column(options, &schema)?;
    Ok(schema)
}

pub(super) fn open(options: &FileOptions, schema: &Schema, wanted: Wanted) -> Result<Box<dyn Source>> {
    // The file may have been written again since it was declared.
    let sample = Sample::read(options, Some(schema))?;
    let (fields, width) = sample.field_of_each_column(options, schema)?;
    let delimiter = sample.delimiter.unwrap_or(b',');
    let mut file = TextFile::open(&options.path, Some(delimiter))?;
    if sample.has_header(options, schema) == Some(true)
        && let Some(block) = file.next_block()?
    {
        file.put_back(block, sample.first_record_end);
    }
    let fields = wanted.positions.iter().map(|&column| fields[column]).collect();
    let decoder = Decoder { options: options.clone(), delimiter, width, fields, wanted };
    Ok(file.decode_with(move |block| decoder.decode(block)))
}

struct Decoder {
    options: FileOptions,
    delimiter: u8,
    /// The fields in a record.
    width: usize,
    /// The field of each wanted column.
    fields: Vec<usize>,
    wanted: Wanted,
}

impl Decoder {
    fn decode(&self, block: Block) -> Result<ChangeBatch> {
        let place = |offset: usize| format!("{}, line {}", self.options.path.display(), block.line_at(offset));
        let records = Records::scan(&block.bytes, self.delimiter).map_err(|stray| stray_text(&place(stray.0)))?;
        let rows = records.rows(self.width, block.lines).map_err(|(offset, found)| {
            let error = Error::new(format!(
                "{}: {}, where {} are expected",
                place(offset),
                plural(found as u64, "field"),
                self.width
            ));
            error.help("a field that holds the delimiter must be quoted; to use another, add delimiter = '...'")
        })?;
        let (mut columns, mut unescaped) = (Vec::new(), Vec::new());
        for (field, column) in self.fields.iter().zip(&self.wanted.fields) {
            let (bytes, spans) =
                records.column(&rows, *field, self.width, self.options.null.as_deref(), &mut unescaped);
            columns.push(parse_column(column.data_type(), bytes, &spans).map_err(|row| {
                let (start, text) = (records.start_of(rows[row] as usize + field), spans[row].text(bytes));
                let error = bad_value(&place(start), column, text, self.options.inferred);
                match block.line_at(start) {
                    1 => error.help("if the first line names the columns, add header = true"),
                    _ => error,
                }
            })?);
        }
        let changes = ChangeBatch::inserts(batch_of(&self.wanted.schema, columns, rows.len())?);
        self.wanted.check_nulls(&changes, |row| place(records.start_of(rows[row] as usize)))?;
        Ok(changes)
    }
}

fn stray_text(place: &str) -> Error {
    Error::new(format!("{place}: text follows a field's closing quote")).help("a quote inside quotes is written twice")
}
