//! Infers the columns of text files from their first records, or checks declared ones against them.

use std::collections::HashMap;
use std::path::Path;

use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::reader::{Form, piece_rows};
use super::resolve::nothing_to_infer_from;
use super::text::{Cut, TextFile, too_long};
use crate::catalog::{Decoding, Format};
use crate::common::error::{Error, Result};
use crate::connector::Diagnostics;
use crate::format::columns::{Wanted, match_fields};
use crate::format::csv::Dialect;
use crate::format::infer::{Profile, could_be_numbers};
use crate::format::json_rows;
use crate::format::partitioning::PartitionValues;
use crate::format::spelling::Evidence;
use crate::repr::types::schema_of;

/// The records that declared columns are looked for in.
const RECORDS_CHECKED: usize = 1000;

pub(super) struct TextSample<'a> {
    decoding: &'a mut Decoding,
    declared: Option<SchemaRef>,
    diagnostics: &'a Diagnostics,
    records: json_rows::Sample,
    /// Those of CSV, if they are inferred.
    columns: Vec<(String, Profile)>,
    /// The declared columns that no header has had, with the first file's error. `None` until a file is seen.
    lacking: Option<HashMap<String, Error>>,
    partition: PartitionValues,
}

impl<'a> TextSample<'a> {
    pub(super) fn new(decoding: &'a mut Decoding, declared: Option<SchemaRef>, diagnostics: &'a Diagnostics) -> Self {
        let records = json_rows::Sample::new(decoding.format);
        let partition = PartitionValues::default();
        Self { decoding, declared, diagnostics, records, columns: Vec::new(), lacking: None, partition }
    }

    /// Looks at no more than the first block of a file, and `most` records of that.
    pub(super) fn add(&mut self, mut file: TextFile, most: usize) -> Result<()> {
        // The query that reads the file will tell of its titles.
        let form = Form::detect(&mut file, self.decoding, self.declared.as_deref(), false, &Diagnostics::default())?;
        let Some(form) = form else { return Ok(()) };
        let name = file.name.clone();
        self.partition = PartitionValues::of(Path::new(&*name));
        match (&form, self.declared.clone()) {
            (Form::Csv(dialect), Some(schema)) => self.check_header(dialect, &schema, Path::new(&*name)),
            (Form::Csv(dialect), None) if !dialect.names().is_empty() => self.add_csv(&file, &form, dialect, most)?,
            (_, declared) => {
                let most = if declared.is_some() { most.min(RECORDS_CHECKED) } else { most };
                match file.next_block(form.framing(), most)? {
                    Cut::Block(block) if matches!(form, Form::Json(_)) => {
                        for record in form.framing().json_records(&block.bytes) {
                            let place = || format!("{name}, line {}", block.line_at(record.start));
                            self.records.add(&block.bytes[record.clone()], place);
                        }
                    }
                    Cut::Oversized(start) if declared.is_none() => {
                        return Err(too_long().context(format!("{name}, line {}", start.line_at(0))));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn check_header(&mut self, dialect: &Dialect, schema: &Schema, path: &Path) {
        let own: HashMap<_, _> = dialect.lacking(schema, path).map(|(name, error)| (name.clone(), error)).collect();
        match &mut self.lacking {
            Some(lacking) => lacking.retain(|name, _| own.contains_key(name)),
            None => self.lacking = Some(own),
        }
    }

    fn add_csv(&mut self, file: &TextFile, form: &Form, dialect: &Dialect, most: usize) -> Result<()> {
        // Columns that a header named must be found by name in every file.
        if self.columns.is_empty() && self.decoding.header.is_none() {
            if let Some(doubt) = &dialect.doubt {
                return Err(doubt.clone().context(&file.name));
            }
            if !dialect.has_header() {
                let name = &file.name;
                self.diagnostics
                    .warn(format!("{name} seems to have no header; if its first line is one, add header = true"));
            }
            self.decoding.header = dialect.has_header().then_some(true);
        }
        let (names, mut is_named): (Vec<String>, Vec<bool>) = dialect.names().into_iter().unzip();
        let mut columns = vec![None; names.len()];
        for (column, field) in match_fields(self.columns.iter().map(|(name, _)| name), &names).into_iter().enumerate() {
            if let Some(field) = field {
                columns[field] = Some(column);
            }
        }
        // Such a file is no part of the same table, and is refused when it is read.
        if !self.columns.is_empty() && columns.iter().all(Option::is_none) {
            return Ok(());
        }
        let as_text = schema_of(names.iter().map(|name| (name, DataType::Utf8)));
        let all = Wanted::new(&as_text, &[], &(0..names.len()).collect::<Vec<_>>())?;
        let block = file.sample(form.framing(), piece_rows(names.len()).min(most));
        let (cells, _) = form.syntax(self.decoding, &as_text, &all, &file.name)?.cells(&block);
        let mut evidence = Evidence::new(form.given_spelling(self.decoding), names.len());
        for field in (0..names.len()).filter(|&field| could_be_numbers(cells.texts(field))) {
            evidence.add_numbers(field, cells.texts(field));
            if dialect.punctuation.delimiter == b',' && evidence.has_decimal_commas(field) {
                self.diagnostics.warn(format!(
                    "{}: \"{}\" is taken for numbers with decimal commas; if it holds lists, declare it VARCHAR",
                    file.name, names[field]
                ));
            }
        }
        // A spreadsheet pads its rows with fields that have neither a name nor a value.
        while dialect.has_header()
            && is_named.last() == Some(&false)
            && cells.texts(is_named.len() - 1).next().is_none()
        {
            is_named.pop();
        }
        for (field, name) in names.into_iter().enumerate().take(is_named.len()) {
            let column = columns[field].unwrap_or_else(|| {
                self.columns.push((name, Profile::default()));
                self.columns.len() - 1
            });
            self.columns[column].1.add_fields(cells.texts(field), &evidence.spelling(field));
        }
        Ok(())
    }

    /// `name` is that of all the files.
    pub(super) fn finish(self, name: &str) -> Result<SchemaRef> {
        let warn = |remark: String| self.diagnostics.warn(format!("{name}: {remark}"));
        match self.declared {
            Some(schema) => {
                let names = || schema.fields().iter().map(|field| field.name());
                if let Some(error) = self.lacking.and_then(|mut lacking| names().find_map(|name| lacking.remove(name)))
                {
                    return Err(error);
                }
                self.records.warn_of_missing(names().filter(|name| !self.partition.has(name)), name, self.diagnostics);
                Ok(schema)
            }
            None if self.decoding.format != Format::Csv => {
                self.records.remarks().into_iter().for_each(warn);
                self.records.infer(name)
            }
            None if self.columns.is_empty() => Err(nothing_to_infer_from(name)),
            None => {
                self.columns.iter().filter_map(|(column, profile)| profile.remark(column)).for_each(warn);
                Ok(schema_of(self.columns.iter().map(|(column, profile)| (column, profile.data_type()))))
            }
        }
    }
}
