//! How one CSV file is laid out, going by its start and its name.

use std::collections::HashSet;
use std::path::Path;

use arrow::datatypes::Schema;

use super::super::columns::{column_names, match_fields, no_such_field};
use super::super::partitioning::PartitionValues;
use super::delimiter::{DELIMITERS, likeliest_delimiter};
use super::header::{Line, MAX_FIELDS, commonest_width, doubt, header_by_looks, header_naming, lines_of};
use super::scan::Shape;
use super::{Punctuation, RecordLayout};
use crate::catalog::{Decoding, Format};
use crate::common::error::{Error, Result};

const MAX_TITLE_ROWS: usize = 30;

pub struct Dialect {
    pub punctuation: Punctuation,
    header: Option<Line>,
    /// How many fields its header has, or else most of its rows.
    width: usize,
    /// Where the first row starts.
    pub rows_start: usize,
    /// The lines with text on them that were passed over to reach the header.
    pub title_rows: usize,
    /// Whether the first line is read as a row, though it looks like names and no option says so.
    pub may_have_header: bool,
    /// Why columns cannot be inferred until an option says where the header is.
    pub doubt: Option<Error>,
    /// Whether more of the file could not change the header that was found.
    pub is_certain: bool,
    /// Whether the file is named as TSV and read so, but has no tab, and another delimiter would fit.
    pub may_be_misnamed: bool,
}

impl Dialect {
    /// `start` is the start of the file. `declared` are the columns, if they are known.
    pub fn detect(start: &[u8], path: &Path, options: &Decoding, declared: Option<&Schema>) -> Self {
        // Excel's hint of the delimiter.
        let hinted = match start {
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] if DELIMITERS.contains(delimiter) => {
                Some(*delimiter)
            }
            _ => None,
        };
        let line_ends = memchr::memchr_iter(b'\n', start).map(|at| at + 1);
        let skipped = options.skip_rows.unwrap_or(usize::from(hinted.is_some()));
        let skipped_bytes = line_ends.take(skipped).last().unwrap_or(0);
        let rest = &start[skipped_bytes..];
        let partition = PartitionValues::of(path);
        let columns = declared.map(|schema| schema.fields().len());
        let own_columns =
            declared.map(|schema| schema.fields().iter().filter(|field| !partition.has(field.name())).count());
        let has_tabs = || rest.contains(&b'\t');
        let is_tabbed = Format::implies_tabs(path)
            && !(options.is_legacy && options.inferred)
            && (own_columns.is_none_or(|columns| columns == 1) || has_tabs());
        let given = options.delimiter.or(hinted);
        let delimiter = given.unwrap_or_else(|| match columns {
            _ if is_tabbed => b'\t',
            Some(1) if options.header == Some(false) => b',',
            _ => likeliest_delimiter(rest, options.quoting),
        });
        let punctuation = Punctuation { delimiter, quoting: options.quoting };
        let mut lines = lines_of(rest, punctuation);
        let candidates = &lines[..lines.len().min(if options.skip_rows.is_some() { 1 } else { MAX_TITLE_ROWS + 1 })];
        let found = match declared {
            _ if options.header == Some(false) => None,
            Some(schema) => header_naming(candidates, schema),
            None => header_by_looks(candidates, &lines),
        };
        let header = found.or((options.header == Some(true) && !lines.is_empty()).then_some(0));
        let width = header.map_or_else(|| commonest_width(&lines), |at| lines[at].texts.len());
        let is_row = |line: &Line| [columns.unwrap_or(width), own_columns.unwrap_or(width)].contains(&line.texts.len());
        let is_guessed = declared.is_none() && options.header.is_none() && options.skip_rows.is_none();
        let is_cut_by = |&other: &u8| lines.iter().all(|line| line.texts[0].contains(char::from(other)));
        Self {
            punctuation,
            width,
            rows_start: skipped_bytes + header.map_or(0, |at| lines[at].bytes.end),
            may_have_header: header.is_none()
                && options.header.is_none()
                && lines.first().is_some_and(Line::could_be_header),
            doubt: header.filter(|_| is_guessed).and_then(|at| doubt(&lines[at..], delimiter)),
            title_rows: header.unwrap_or(0),
            is_certain: header.is_some() || lines.iter().any(is_row) || lines.len() > MAX_TITLE_ROWS,
            may_be_misnamed: is_tabbed && given.is_none() && width == 1 && DELIMITERS.iter().any(is_cut_by),
            header: header.map(|at| lines.swap_remove(at)),
        }
    }

    pub fn is_too_wide(&self) -> bool {
        self.width > MAX_FIELDS
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    /// The names that SQL knows the fields by, each with whether the header gives it.
    pub fn names(&self) -> Vec<(String, bool)> {
        let written = self.header.as_ref().map_or_else(|| vec![String::new(); self.width], |line| line.texts.clone());
        column_names(&written).into_iter().zip(written.iter().map(|name| !name.trim().is_empty())).collect()
    }

    /// The header's names and each column's place among them, if it names any column.
    fn named_fields(&self, schema: &Schema) -> Option<(&[String], Vec<Option<usize>>)> {
        let names = &self.header.as_ref()?.texts;
        let fields = match_fields(schema.fields().iter().map(|field| field.name()), names);
        fields.iter().any(Option::is_some).then_some((names, fields))
    }

    /// The columns that neither the header nor a partition folder has, each with the error that says so.
    pub fn lacking<'a>(&self, schema: &'a Schema, path: &Path) -> impl Iterator<Item = (&'a String, Error)> {
        let (names, fields) = self.named_fields(schema).unwrap_or_default();
        let partition = PartitionValues::of(path);
        let source = format!("the header of {}", path.display());
        let columns = schema.fields().iter().map(|field| field.name()).zip(fields);
        let lacking = columns.filter(move |(column, field)| field.is_none() && !partition.has(column));
        lacking.map(move |(column, _)| (column, no_such_field(column, names, &source)))
    }

    /// The first name in the header that no column has.
    pub fn unknown(&self, schema: &Schema) -> Option<&str> {
        let (names, fields) = self.named_fields(schema)?;
        let known: HashSet<usize> = fields.into_iter().flatten().collect();
        (0..names.len()).filter(|at| !known.contains(at)).map(|at| names[at].trim()).find(|name| !name.is_empty())
    }

    /// Where `columns` of the schema are: by name if the header names any, and otherwise by position.
    pub fn layout(&self, options: &Decoding, schema: &Schema, columns: &[usize], path: &Path) -> Result<RecordLayout> {
        let (fields, width, least_width) = match self.named_fields(schema) {
            Some((names, fields)) => {
                let named = names.iter().rposition(|name| !name.trim().is_empty()).map_or(1, |last| last + 1);
                (fields, names.len(), named)
            }
            None if self.header.is_some() && options.inferred => {
                return Err(Error::new(format!("the header of {} has none of the stream's columns", path.display())));
            }
            None => {
                let partition = PartitionValues::of(path);
                let is_own = |name: &str| self.width >= schema.fields().len() || !partition.has(name);
                let mut places = 0..;
                let fields: Vec<Option<usize>> =
                    schema.fields().iter().map(|field| is_own(field.name()).then(|| places.next())?).collect();
                (fields, places.start, places.start)
            }
        };
        Ok(RecordLayout {
            punctuation: self.punctuation,
            shape: Shape { width: width.max(1), least_width, keeps_blank_rows: options.keeps_blank_rows },
            fields: columns.iter().map(|&column| fields[column]).collect(),
            null: options.null.clone(),
            is_spaced: self.header.as_ref().is_some_and(Line::is_spaced),
        })
    }
}
