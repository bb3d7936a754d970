//! Tells a CSV file's delimiter, header and column types from its start.

use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::super::text_file::TextFile;
use super::super::values::{common_type, type_of_text};
use super::super::{column_names, find_field, find_fields};
use super::scan::Records;
use crate::catalog::FileOptions;
use crate::error::{Error, Result};
use crate::types::schema_of;

const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];
const RECORDS_FOR_DELIMITER: usize = 100;

pub(super) struct Sample {
    /// `None` in an empty file.
    pub delimiter: Option<u8>,
    /// The first record, and the others too if types are to be inferred.
    records: Vec<Vec<String>>,
    pub first_record_end: usize,
}

impl Sample {
    pub(super) fn read(options: &FileOptions, declared: Option<&Schema>) -> Result<Self> {
        let path = options.path.display();
        let delimiter = match options.delimiter {
            None => TextFile::open(&options.path, None)?.next_block()?.map(|block| likeliest_delimiter(&block.bytes)),
            given => given,
        };
        let block = TextFile::open(&options.path, delimiter)?.next_block()?;
        let (Some(block), Some(delimiter)) = (block, delimiter) else {
            return Ok(Self { delimiter, records: Vec::new(), first_record_end: 0 });
        };
        let records = Records::scan(&block.bytes, delimiter);
        let records =
            records.map_err(|stray| super::stray_text(&format!("{path}, line {}", block.line_at(stray.0))))?;
        let first_record_end = records.records().next().map_or(0, |fields| records.start_of(fields.end));
        let first_line = block.bytes[..first_record_end].trim_ascii();
        if first_line.contains(&0) {
            return Err(Error::new(format!("{path} is not UTF-8 text")).help("save the file as UTF-8"));
        }
        if first_line.contains(&b'\r') && block.lines == 1 {
            return Err(Error::new(format!("the lines of {path} end in a bare carriage return"))
                .help("save it with LF or CRLF"));
        }
        let text = |field: usize| {
            let mut text = Vec::new();
            records.write_text(field, &mut text);
            String::from_utf8_lossy(&text).into_owned()
        };
        let sampled = records.records().take(if declared.is_some() { 1 } else { usize::MAX });
        Ok(Self {
            delimiter: Some(delimiter),
            records: sampled.map(|fields| fields.map(text).collect()).collect(),
            first_record_end,
        })
    }

    pub(super) fn infer(&self, options: &mut FileOptions) -> Result<SchemaRef> {
        let Some((first, rest)) = self.records.split_first() else {
            let error = Error::new(format!("{} is empty, so its columns cannot be inferred", options.path.display()));
            return Err(error.help("declare them in CREATE STREAM"));
        };
        let type_of = |records: &[Vec<String>], field: usize| {
            let texts = records.iter().filter_map(|record| record.get(field));
            common_type(texts.filter(|text| Some(*text) != options.null.as_ref()).map(|text| type_of_text(text)))
        };
        let is_text = |field: usize| type_of(&self.records[..1], field) == DataType::Utf8;
        let names_values =
            |field: usize| is_text(field) && !first[field].is_empty() && type_of(rest, field) != DataType::Utf8;
        let fields = || 0..first.len();
        let has_header = options.header.unwrap_or_else(|| fields().all(is_text) || fields().any(names_values));
        let names = column_names(first.iter().map(|name| if has_header { name } else { "" }));
        let types: Vec<DataType> =
            fields().map(|field| type_of(if has_header { rest } else { &self.records }, field)).collect();
        options.header = Some(has_header);
        Ok(schema_of(names.into_iter().zip(types)))
    }

    fn named_columns(&self, schema: &Schema) -> usize {
        let is_named = |name: &String| self.records.first().is_some_and(|first| find_field(name, first).is_some());
        schema.fields().iter().filter(|field| is_named(field.name()) && !field.name().starts_with("column")).count()
    }

    /// The first record is a header if it names half of the columns.
    pub(super) fn has_header(&self, options: &FileOptions, schema: &Schema) -> Option<bool> {
        let first = self.records.first()?;
        Some(options.header.unwrap_or_else(|| 2 * self.named_columns(schema) >= schema.fields().len().min(first.len())))
    }

    /// Which field holds each column, and how many fields a record has. Columns go by name if the
    /// header names any, and otherwise by position.
    pub(super) fn field_of_each_column(&self, options: &FileOptions, schema: &Schema) -> Result<(Vec<usize>, usize)> {
        let columns = schema.fields().len();
        match self.records.first() {
            Some(header) if self.has_header(options, schema) == Some(true) && self.named_columns(schema) > 0 => {
                let source = format!("the header of {}", options.path.display());
                Ok((find_fields(schema.fields().iter().map(AsRef::as_ref), header, &source)?, header.len()))
            }
            _ => Ok(((0..columns).collect(), columns)),
        }
    }
}

/// The delimiter that cuts the most records into the same number of fields, and that into the most.
fn likeliest_delimiter(bytes: &[u8]) -> u8 {
    let end = memchr::memchr_iter(b'\n', bytes).nth(RECORDS_FOR_DELIMITER).map_or(bytes.len(), |at| at + 1);
    let score = |&delimiter: &u8| {
        // Only the lines before a quote that makes no sense under this delimiter, or is cut off.
        let scanned = Records::scan(&bytes[..end], delimiter).or_else(|stray| {
            Records::scan(&bytes[..memchr::memrchr(b'\n', &bytes[..stray.0]).map_or(0, |at| at + 1)], delimiter)
        });
        let widths: Vec<usize> =
            scanned.map(|all| all.records().map(|fields| fields.len()).collect()).unwrap_or_default();
        let agreeing = |width: usize| (widths.iter().filter(|&&other| other == width).count(), width);
        let first_agrees = widths.first().is_some_and(|&first| first > 1 && 2 * agreeing(first).0 > widths.len());
        let best = widths.iter().filter(|&&width| width > 1).map(|&width| agreeing(width)).max();
        best.filter(|(count, _)| first_agrees || 2 * count > widths.len()).map(|best| (first_agrees, best))
    };
    DELIMITERS.into_iter().rev().max_by_key(score).unwrap_or(b',')
}
