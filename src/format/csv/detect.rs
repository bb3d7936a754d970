//! Tells a CSV file's delimiter, title rows and header from its start.

use std::ops::Range;

use arrow::datatypes::{DataType, Schema};

use super::super::infer::type_of_column;
use super::super::spelling::Spelling;
use super::scan::{Records, Shape};
use super::{Layout, last_record_end};
use crate::catalog::Decoding;
use crate::error::{Error, Result};
use crate::format::columns::{FieldIndex, column_names, find_fields};

const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];
const RECORDS_SAMPLED: usize = 100;
const MAX_TITLE_ROWS: usize = 30;
pub const MAX_FIELDS: usize = 100_000;

pub struct Dialect {
    pub delimiter: u8,
    header: Option<Vec<String>>,
    width: usize,
    /// Where the first row starts.
    pub rows_start: usize,
    /// The lines with text on them that were passed over to reach the header.
    pub title_rows: usize,
    /// Whether the first line is read as a row, though it looks like names and no option says so.
    pub may_have_header: bool,
    /// Whether more of the file could not change the header that was found.
    pub is_certain: bool,
}

/// A record that is not blank.
struct Line {
    texts: Vec<String>,
    bytes: Range<usize>,
}

impl Line {
    /// The fields up to the last that has any text.
    fn used(&self) -> &[String] {
        &self.texts[..self.texts.iter().rposition(|text| !text.trim().is_empty()).map_or(0, |last| last + 1)]
    }

    fn filled(&self) -> usize {
        self.texts.iter().filter(|text| !text.trim().is_empty()).count()
    }

    fn named_columns(&self, schema: &Schema) -> usize {
        let index = FieldIndex::new(&self.texts);
        let found = schema.fields().iter().filter_map(|field| index.find(field.name()));
        found.filter(|&at| !self.texts[at].trim().is_empty()).count()
    }

    /// A name, and then years that follow one another, as statistics are headed.
    fn names_years(&self) -> bool {
        let years: Vec<i32> = self.used().iter().filter_map(|text| text.trim().parse().ok()).collect();
        let is_rest_names = self.used().iter().filter(|text| type_of_cell(text) == DataType::Utf8).count()
            + years.len()
            == self.used().len();
        (2..self.used().len()).contains(&years.len())
            && is_rest_names
            && years.iter().all(|year| (1900..2100).contains(year))
            && years.windows(2).all(|pair| pair[0].abs_diff(pair[1]) == 1)
    }

    fn could_be_header(&self) -> bool {
        let is_name = |text: &String| type_of_cell(text) == DataType::Utf8;
        !self.used().is_empty()
            && self.used().iter().enumerate().all(|(at, text)| is_name(text) || at == 0 && text.is_empty())
    }
}

fn type_of_cell(text: &str) -> DataType {
    type_of_column([text.trim()].into_iter(), &Spelling::default())
}

fn lines_of(bytes: &[u8], delimiter: u8) -> Vec<Line> {
    let records = Records::scan(&bytes[..last_record_end(bytes, delimiter, true).unwrap_or(0)], delimiter);
    let text = |field: usize| {
        let mut text = Vec::new();
        records.write_text(field, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    };
    let line = |fields: Range<usize>| Line {
        bytes: records.start_of(fields.start)..records.start_of(fields.end),
        texts: fields.take(MAX_FIELDS + 1).map(text).collect(),
    };
    records
        .records()
        .filter(|fields| !records.is_blank(records.bytes_of(fields)))
        .take(RECORDS_SAMPLED)
        .map(line)
        .collect()
}

impl Dialect {
    /// `start` is the start of the file. `declared` are the columns, if they are known.
    pub fn detect(start: &[u8], options: &Decoding, declared: Option<&Schema>) -> Self {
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
        let is_one_column = declared.is_some_and(|schema| schema.fields().len() == 1) && options.header == Some(false);
        let delimiter = options
            .delimiter
            .or(hinted)
            .unwrap_or_else(|| if is_one_column { b',' } else { likeliest_delimiter(rest) });
        let lines = lines_of(rest, delimiter);
        let candidates = &lines[..lines.len().min(if options.skip_rows.is_some() { 1 } else { MAX_TITLE_ROWS + 1 })];
        let found = match declared {
            _ if options.header == Some(false) => None,
            Some(schema) => header_naming(candidates, schema),
            None => header_by_looks(candidates, &lines),
        };
        let header = found.or((options.header == Some(true) && !lines.is_empty()).then_some(0));
        let own_width = header.map_or_else(|| commonest_width(&lines), |at| lines[at].texts.len());
        let width = declared.filter(|_| header.is_none()).map_or(own_width, |schema| schema.fields().len());
        Self {
            delimiter,
            width,
            rows_start: skipped_bytes + header.map_or(0, |at| lines[at].bytes.end),
            may_have_header: header.is_none()
                && options.header.is_none()
                && lines.first().is_some_and(Line::could_be_header),
            title_rows: header.unwrap_or(0),
            is_certain: header.is_some()
                || lines.iter().any(|line| line.texts.len() == width)
                || lines.len() > MAX_TITLE_ROWS,
            header: header.map(|at| lines[at].texts.clone()),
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
        let written = self.header.clone().unwrap_or_else(|| vec![String::new(); self.width]);
        column_names(&written).into_iter().zip(written.iter().map(|name| !name.trim().is_empty())).collect()
    }

    /// Where `columns` of the schema are: by name if the header names any, and otherwise by position.
    pub fn layout(&self, options: &Decoding, schema: &Schema, columns: &[usize], source: &str) -> Result<Layout> {
        let names_any = |header: &&Vec<String>| {
            let index = FieldIndex::new(header);
            schema.fields().iter().any(|field| index.find(field.name()).is_some())
        };
        let (fields, width, least_width) = match self.header.as_ref().filter(names_any) {
            Some(header) => {
                let fields =
                    find_fields(schema.fields().iter().map(AsRef::as_ref), header, &format!("the header of {source}"))?;
                (
                    fields,
                    header.len(),
                    header.iter().rposition(|name| !name.trim().is_empty()).map_or(1, |last| last + 1),
                )
            }
            None if self.header.is_some() && options.inferred => {
                return Err(Error::new(format!("the header of {source} has none of the stream's columns")));
            }
            None => ((0..schema.fields().len()).collect(), schema.fields().len(), schema.fields().len()),
        };
        let is_spaced = |header: &Vec<String>| header.len() > 1 && header[1..].iter().all(|name| name.starts_with(' '));
        Ok(Layout {
            delimiter: self.delimiter,
            shape: Shape { width: width.max(1), least_width, keeps_blank_rows: options.keeps_blank_rows },
            fields: columns.iter().map(|&column| Some(fields[column])).collect(),
            null: options.null.clone(),
            is_spaced: self.header.as_ref().is_some_and(is_spaced),
        })
    }
}

/// The first line that names half of the columns. After other lines it must name two, or else a row
/// that happens to hold a column's name would turn the rows before it into titles.
fn header_naming(lines: &[Line], schema: &Schema) -> Option<usize> {
    let columns = schema.fields().len();
    let is_header = |at: usize| {
        let (line, named) = (&lines[at], lines[at].named_columns(schema));
        let follows_rows = || lines[..at].iter().any(|earlier| earlier.filled() >= line.filled());
        match at {
            0 => named > 0 && 2 * named >= columns.min(line.texts.len()),
            _ => named >= columns.min(2) && 2 * named >= columns && !follows_rows(),
        }
    };
    // A title can hold a column's name too, so the line that names the most wins.
    (0..lines.len()).filter(|&at| is_header(at)).rev().max_by_key(|&at| lines[at].named_columns(schema))
}

/// The first line that is as full as the rows are, if it is made of names.
fn header_by_looks(candidates: &[Line], lines: &[Line]) -> Option<usize> {
    let width = commonest_width(lines);
    let fullest = lines.iter().filter(|line| line.texts.len() == width).map(Line::filled).max()?;
    let is_title = |line: &Line| {
        line.filled() < fullest && (line.texts.len() != width || line.filled() <= 2 && 2 * line.filled() <= fullest)
    };
    // Above rows of nothing but text, a line of names could be a row too, and the lines before it good ones.
    let is_surely_header = |at: usize| {
        let has_values = || {
            lines[at + 1..]
                .iter()
                .flat_map(|line| &line.texts)
                .any(|text| !matches!(type_of_cell(text), DataType::Utf8 | DataType::Null))
        };
        at == 0
            || lines[at - 1].bytes.end < lines[at].bytes.start
            || has_values()
            || lines[..at].iter().all(|line| line.filled() == 1) && width > 2
    };
    let after_titles = candidates
        .iter()
        .position(|line| !is_title(line))
        .filter(|&at| lines[at].could_be_header() && is_surely_header(at));
    let names_values = |field: usize| {
        let below = lines[1..].iter().filter_map(|line| line.texts.get(field)).map(|text| text.trim());
        type_of_cell(&lines[0].texts[field]) == DataType::Utf8
            && !matches!(type_of_column(below, &Spelling::default()), DataType::Utf8 | DataType::Null)
    };
    let is_first_of_years = lines[0].names_years() && !lines[1..].iter().any(Line::names_years);
    after_titles
        .or((is_first_of_years || lines[0].could_be_header() || (0..lines[0].texts.len()).any(names_values))
            .then_some(0))
}

/// Of equally common widths, the greatest.
fn commonest_width(lines: &[Line]) -> usize {
    let widths = || lines.iter().map(|line| line.texts.len());
    widths().max_by_key(|&width| (widths().filter(|&other| other == width).count(), width)).unwrap_or(0)
}

/// The delimiter that cuts the most records into the same number of fields, and that into the most.
pub fn likeliest_delimiter(bytes: &[u8]) -> u8 {
    let end = memchr::memchr_iter(b'\n', bytes).take(RECORDS_SAMPLED).last().map_or(0, |at| at + 1);
    let score = |&delimiter: &u8| {
        let records = Records::scan(&bytes[..end], delimiter);
        let sound = records.records().filter(|fields| !records.bytes_of(fields).trim_ascii().is_empty());
        let widths: Vec<usize> =
            sound.map(|fields| if records.has_stray_quote(&fields) { 0 } else { fields.len() }).collect();
        let agreeing = |width: usize| (widths.iter().filter(|&&other| other == width).count(), width);
        let best = widths.iter().filter(|&&width| width > 1).map(|&width| agreeing(width)).max()?;
        // One column of decimal commas, under its name, is not two columns.
        let is_decimal_comma = delimiter == b',' && best.1 == 2 && widths[0] == 1 && {
            let mut rest = bytes[..end].splitn(2, |&byte| byte == b'\n').skip(1).flatten();
            rest.all(|byte| byte.is_ascii_digit() || b",.- \r\n".contains(byte))
        };
        // With decimal commas and no header, commas can cut as evenly as the real delimiter does.
        (2 * best.0 >= widths.len() && !is_decimal_comma).then_some((
            best.0,
            delimiter != b',' && commas_are_decimal(&bytes[..end]),
            best.1,
        ))
    };
    let best = DELIMITERS.into_iter().rev().max_by_key(score).filter(|best| score(best).is_some());
    best.unwrap_or(if bytes[..end].contains(&b',') && commas_are_decimal(&bytes[..end]) && is_one_name(bytes) {
        b';'
    } else {
        b','
    })
}

fn commas_are_decimal(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b',', bytes)
        .all(|at| at > 0 && bytes[at - 1].is_ascii_digit() && bytes.get(at + 1).is_some_and(u8::is_ascii_digit))
}

fn is_one_name(bytes: &[u8]) -> bool {
    !bytes.iter().take_while(|&&byte| byte != b'\n').any(|byte| DELIMITERS.contains(byte))
}
