//! CSV. An empty field is NULL, and `""` is the empty string.

mod delimiter;
mod dialect;
mod header;
mod quotes;
mod scan;
mod write;

use std::borrow::Cow;

use super::cells::{Cells, Fault, Span};
use crate::catalog::Decoding;
use crate::common::error::Error;
use crate::common::text::plural;
pub use delimiter::likeliest_delimiter;
pub use dialect::Dialect;
pub use header::MAX_FIELDS;
pub use quotes::Punctuation;
use scan::{Records, Shape};
pub use write::CsvWriter;

/// Which fields of a record are wanted, and how they are written.
pub struct RecordLayout {
    punctuation: Punctuation,
    shape: Shape,
    /// The field of each wanted column.
    fields: Vec<Option<usize>>,
    null: Option<String>,
    /// Whether a space follows each delimiter.
    is_spaced: bool,
}

/// A block whose fields have been found. A record's number is that of its first field.
pub struct Scanned<'a>(Records<'a>);

impl<'a> Scanned<'a> {
    pub fn offset(&self, record: u32) -> usize {
        self.0.start_of(record as usize)
    }

    pub fn bytes(&self, record: u32) -> &'a [u8] {
        self.0.bytes_of(&self.0.record_from(record as usize))
    }
}

fn misshapen(found: Option<usize>, width: usize) -> Fault {
    let error = match found {
        Some(found) => Error::new(format!("{}, instead of {width}", plural(found as u64, "field")))
            .help("a field that holds the delimiter must be quoted; to use another, add delimiter = '...'"),
        None => Error::new("a quoted field is not closed properly").help(
"a quote inside quotes is written twice; if it is written \\\", add escape = '\\', and if quotes are just text, quote = ''"),
    };
    error.into()
}

impl RecordLayout {
    /// For records that have no header, such as messages.
    pub fn by_position(delimiter: u8, width: usize, fields: Vec<Option<usize>>, options: &Decoding) -> Self {
        Self {
            punctuation: Punctuation { delimiter, quoting: options.quoting },
            shape: Shape { width, least_width: width, keeps_blank_rows: true },
            fields,
            null: options.null.clone(),
            is_spaced: false,
        }
    }

    /// `bytes` must be whole records, with this many line breaks. Also tells whether blank rows were dropped.
    pub fn cells<'a>(&self, bytes: &'a [u8], lines: usize) -> (Cells<'a>, Scanned<'a>, bool) {
        let records = Records::scan(bytes, self.punctuation);
        let rows = records.rows(self.shape, lines);
        let is_in_place = rows.are_regular && !records.has_quotes && self.null.is_none() && !self.is_spaced;
        let mut copied = Vec::new();
        let column = |field: &Option<usize>| match *field {
            None => vec![Span::NULL; rows.sound.len()],
            Some(field) if is_in_place => records.column_in_place(&rows.sound, field, field + 1 == self.shape.width),
            Some(field) => {
                let spans = rows.sound.iter().map(|&first| self.copy(&records, first as usize, field, &mut copied));
                let mut spans: Vec<Span> = spans.collect();
                rows.all_null.iter().for_each(|&row| spans[row] = Span::NULL);
                spans
            }
        };
        let spans = self.fields.iter().map(column).collect();
        let cells = Cells {
            text: if is_in_place { Cow::Borrowed(bytes) } else { Cow::Owned(copied) },
            spans,
            records: rows.sound,
            faults: rows
                .misshapen
                .into_iter()
                .map(|(record, found)| (record, misshapen(found, self.shape.width)))
                .collect(),
            ..Cells::default()
        };
        (cells, Scanned(records), rows.dropped_blanks)
    }

    /// Whether the records have a field for a wanted column.
    pub fn has(&self, column: usize) -> bool {
        self.fields[column].is_some()
    }

    /// Adds the rows of a message.
    pub fn push_rows(&self, message: &[u8], record: u32, cells: &mut Cells) -> Result<(), Fault> {
        let bytes = [message.strip_suffix(b"\n").unwrap_or(message), b"\n"].concat();
        let (mut own, ..) = self.cells(&bytes, memchr::memchr_iter(b'\n', &bytes).count());
        if let Some((_, fault)) = own.faults.pop() {
            return Err(fault);
        }
        (0..own.rows()).try_for_each(|row| {
            cells.push_row(record, 1, |column, text| {
                let span = own.spans[column][row];
                Ok(if span.is_null() { span } else { Span::pushed(text, span.text(&own.text)) })
            })
        })
    }

    fn copy(&self, records: &Records, first: usize, field: usize, out: &mut Vec<u8>) -> Span {
        if field >= self.shape.least_width && !records.record_from(first).contains(&(first + field)) {
            return Span::NULL;
        }
        let start = out.len();
        if records.write_text(first + field, out) {
            return Span::new(start, out.len());
        }
        let text = if self.is_spaced { out[start..].trim_ascii_start() } else { &out[start..] };
        let is_null = text.is_empty() || self.null.as_ref().is_some_and(|null| null.as_bytes() == text);
        if is_null { Span::NULL } else { Span::new(out.len() - text.len(), out.len()) }
    }
}
