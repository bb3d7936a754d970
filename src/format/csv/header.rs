//! Tells a CSV file's header from its titles and its rows.

use std::ops::Range;

use arrow::datatypes::{DataType, Schema};

use super::super::columns::FieldIndex;
use super::super::infer::type_of_column;
use super::super::spelling::Spelling;
use super::super::values::is_missing_word;
use super::Punctuation;
use super::scan::Records;
use crate::common::error::Error;
use crate::common::text::shorten;

pub(super) const RECORDS_SAMPLED: usize = 100;
pub const MAX_FIELDS: usize = 100_000;

/// A record that is not blank.
pub(super) struct Line {
    pub texts: Vec<String>,
    pub bytes: Range<usize>,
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

    /// Names, and then numbers that follow one another, as statistics are headed by years.
    fn names_series(&self) -> bool {
        let numbers: Vec<i32> = self.used().iter().filter_map(|text| text.trim().parse().ok()).collect();
        let names = self.used().iter().filter(|text| is_name(text)).count();
        let are_years = numbers.iter().all(|year| (1900..2100).contains(year));
        (2..self.used().len()).contains(&numbers.len())
            && names + numbers.len() == self.used().len()
            && (are_years || numbers.len() > 2 && numbers[0] <= 1)
            && numbers.windows(2).all(|pair| pair[0].abs_diff(pair[1]) == 1)
    }

    /// Whether a space follows each delimiter.
    pub(super) fn is_spaced(&self) -> bool {
        self.texts.len() > 1 && self.texts[1..].iter().all(|text| text.starts_with(' '))
    }

    /// Whether its delimiters are a sentence's, as in `Sales, March`, unlike those of the line below.
    fn is_prose_above(&self, next: &Self) -> bool {
        let has_spaces = self.used().len() > 1 && self.used()[1..].iter().all(|text| text.starts_with(' '));
        has_spaces && next.could_be_header() && !next.texts.iter().any(|text| text.starts_with(' '))
    }

    fn shown(&self, delimiter: u8) -> String {
        shorten(&self.texts.join(&char::from(delimiter).to_string()), 60).into_owned()
    }

    pub(super) fn could_be_header(&self) -> bool {
        let is_text = |(at, text): (usize, &String)| type_of_cell(text) == DataType::Utf8 || at == 0 && text.is_empty();
        self.used().iter().any(|text| is_name(text)) && self.used().iter().enumerate().all(is_text)
    }
}

fn type_of_cell(text: &str) -> DataType {
    type_of_column([text.trim()].into_iter(), &Spelling::default())
}

/// Such as `007` or a telephone number.
fn is_code(text: &str) -> bool {
    !text.trim().is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || b"+ ".contains(&byte))
}

fn is_name(text: &str) -> bool {
    type_of_cell(text) == DataType::Utf8 && !is_missing_word(text.trim()) && !is_code(text)
}

pub(super) fn lines_of(bytes: &[u8], punctuation: Punctuation) -> Vec<Line> {
    let records = Records::scan(&bytes[..punctuation.last_record_end(bytes, true).unwrap_or(0)], punctuation);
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

/// The first line that names half of the columns. After other lines it must name two, or else a row
/// that happens to hold a column's name would turn the rows before it into titles.
pub(super) fn header_naming(lines: &[Line], schema: &Schema) -> Option<usize> {
    let columns = schema.fields().len();
    let is_header = |at: usize| {
        let (line, named) = (&lines[at], lines[at].named_columns(schema));
        let is_row = |earlier: &Line| earlier.filled() >= line.filled() && !earlier.is_prose_above(line);
        let is_placed = || at == 0 || named >= columns.min(2) && !lines[..at].iter().any(is_row);
        named > 0 && 2 * named >= columns.min(line.texts.len()) && is_placed()
    };
    // A title can hold a column's name too, so the line that names the most wins.
    (0..lines.len()).filter(|&at| is_header(at)).rev().max_by_key(|&at| lines[at].named_columns(schema))
}

/// The first line that is as full as the rows are, if it is made of names.
pub(super) fn header_by_looks(candidates: &[Line], lines: &[Line]) -> Option<usize> {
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
    let is_prose = |at: usize| lines.get(at + 1).is_some_and(|next| lines[at].is_prose_above(next));
    let after_titles = (0..candidates.len())
        .find(|&at| !is_title(&lines[at]) && !is_prose(at))
        .filter(|&at| lines[at].could_be_header() && is_surely_header(at));
    let is_first_of_series = lines[0].names_series() && !lines[1..].iter().any(Line::names_series);
    let names_values = || Likeness::of(&lines[0], &lines[1..]).names > 0;
    after_titles.or_else(|| (is_first_of_series || lines[0].could_be_header() || names_values()).then_some(0))
}

/// How the fields of a line stand to the columns below it that are not text.
#[derive(Default)]
struct Likeness {
    /// Text above such a column.
    names: usize,
    /// Of those, the ones above a column of anything but integers, which are often codes.
    sure_names: usize,
    /// Values of the column's own type.
    values: usize,
}

impl Likeness {
    fn of(line: &Line, below: &[Line]) -> Self {
        let mut likeness = Self::default();
        for (field, text) in line.texts.iter().enumerate() {
            let column = below.iter().filter_map(|line| line.texts.get(field)).map(|text| text.trim());
            match type_of_column(column, &Spelling::default()) {
                DataType::Utf8 | DataType::Null => {}
                found if is_name(text) => {
                    likeness.names += 1;
                    likeness.sure_names += usize::from(found != DataType::Int64);
                }
                DataType::Int64 if is_code(text) => likeness.values += 1,
                found => likeness.values += usize::from(found == type_of_cell(text)),
            }
        }
        likeness
    }
}

/// Why the line that looks like the header, which is the first of these, may be none.
pub(super) fn doubt(lines: &[Line], delimiter: u8) -> Option<Error> {
    let (header, rows) = lines.split_first()?;
    // Nothing else sets apart a first row that is all text.
    let recurs = |row: &Line| {
        let is_repeated = |(name, text): (&String, &String)| name == text && !name.trim().is_empty();
        row.texts != header.texts && header.texts.iter().zip(&row.texts).any(is_repeated)
    };
    let Likeness { names, values, .. } = Likeness::of(header, rows);
    if values >= names.max(1) && !header.names_series() || names == 0 && rows.iter().any(recurs) {
        let error = Error::new(format!("\"{}\" could be a header or a row", header.shown(delimiter)));
        return Some(error.help("use CREATE STREAM ... WITH (path = '...', header = true), or header = false"));
    }
    let (next, rows) = rows.split_first()?;
    if names > 0 || next.texts == header.texts || next.filled() < 2 || !next.could_be_header() {
        return None;
    }
    let Likeness { names, sure_names, .. } = Likeness::of(next, rows);
    (sure_names > 0 || names > 1).then(|| {
        let [first, second] = [header, next].map(|line| line.shown(delimiter));
        Error::new(format!("either \"{first}\" or \"{second}\" could be the header"))
            .help("use CREATE STREAM ... WITH (path = '...', skip_rows = N), with the number of lines above the header")
    })
}

/// Of equally common widths, the greatest.
pub(super) fn commonest_width(lines: &[Line]) -> usize {
    let widths = || lines.iter().map(|line| line.texts.len());
    widths().max_by_key(|&width| (widths().filter(|&other| other == width).count(), width)).unwrap_or(0)
}
