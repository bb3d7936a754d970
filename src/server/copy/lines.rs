//! Finds the lines and the fields in COPY's text and CSV formats.
//!
//! Neither is what a stream's CSV reader takes: here only a field without quotes can be NULL, quotes can begin anywhere
//! in a field, and all lines must end alike.

use arrow::datatypes::Schema;

use super::fields::Fields;
use super::options::{CopyOptions, Format, Header};
use super::{CONTROL_LETTERS, CONTROLS, END_MARKER, malformed};
use crate::common::error::Result;

pub(super) struct LineReader {
    options: CopyOptions,
    /// That of the first line.
    ending: Option<&'static [u8]>,
    lines: u64,
    has_ended: bool,
    scan: Scan,
}

/// How far the search for a line's end has got, so that a long line is gone through just once.
#[derive(Default)]
struct Scan {
    at: usize,
    is_quoted: bool,
    is_escaped: bool,
}

impl LineReader {
    pub(super) fn new(options: CopyOptions) -> Self {
        Self { options, ending: None, lines: 0, has_ended: false, scan: Scan::default() }
    }

    /// The line on which the row that it is reading begins.
    pub(super) fn place(&self) -> u64 {
        self.lines + 1
    }

    /// Takes a line from the start of `input`, and tells how long that is, unless more must come first.
    pub(super) fn read(
        &mut self,
        input: &[u8],
        is_all: bool,
        columns: &Schema,
        fields: &mut Fields,
    ) -> Result<Option<usize>> {
        if input.is_empty() || self.has_ended {
            return Ok(Some(input.len()).filter(|&ignored| ignored > 0));
        }
        let Some((length, ending)) = self.find_end(input, is_all)? else { return Ok(None) };
        let line = &input[..length];
        match std::mem::replace(&mut self.options.header, Header::Absent) {
            _ if line == END_MARKER => self.has_ended = true,
            Header::Present => {}
            Header::Matching => self.match_header(line, columns)?,
            Header::Absent => self.add_row(line, columns, fields)?,
        }
        self.lines += 1 + memchr::memchr_iter(b'\n', line).count() as u64;
        Ok(Some(length + ending))
    }

    /// The lengths of the first line and of its ending.
    fn find_end(&mut self, input: &[u8], is_all: bool) -> Result<Option<(usize, usize)>> {
        let CopyOptions { format, quote, escape, .. } = self.options;
        let scan = &mut self.scan;
        while let Some(&byte) = input.get(scan.at) {
            let was_escaped = std::mem::take(&mut scan.is_escaped);
            match byte {
                _ if was_escaped => {}
                b'\\' if format == Format::Text => scan.is_escaped = true,
                _ if format == Format::Csv && byte == quote => scan.is_quoted = !scan.is_quoted,
                _ if scan.is_quoted => scan.is_escaped = byte == escape,
                b'\r' | b'\n' => break,
                _ => {}
            }
            scan.at += 1;
        }
        let ending: &[u8] = match input[scan.at..] {
            [] | [b'\r'] if !is_all => return Ok(None),
            [] => return Ok(Some((std::mem::take(scan).at, 0))),
            [b'\r', b'\n', ..] => b"\r\n",
            [b'\r', ..] => b"\r",
            _ => b"\n",
        };
        if *self.ending.get_or_insert(ending) != ending {
            let help =
                if format == Format::Csv { "put a value with a line break in quotes" } else { "write \\r or \\n" };
            return Err(malformed("the line ends otherwise than the first did").help(help));
        }
        Ok(Some((std::mem::take(scan).at, ending.len())))
    }

    fn match_header(&self, line: &[u8], columns: &Schema) -> Result<()> {
        let mut names = Fields::default();
        self.split(line, columns, &mut names)?;
        match columns.fields().iter().enumerate().find(|(at, field)| names.value(*at) != Some(field.name().as_bytes()))
        {
            Some((at, field)) => Err(malformed(format!("field {} of the header is not `{}`", at + 1, field.name()))),
            None => Ok(()),
        }
    }

    fn add_row(&self, line: &[u8], columns: &Schema, fields: &mut Fields) -> Result<()> {
        let first = fields.spans.len();
        self.split(line, columns, fields)?;
        let CopyOptions { null, force_not_null, force_null, .. } = &self.options;
        for column in (0..columns.fields().len()).filter(|&column| force_not_null[column] || force_null[column]) {
            match fields.value(first + column) {
                None if force_not_null[column] => {
                    fields.spans[first + column] = Some(fields.bytes.len()..fields.bytes.len() + null.len());
                    fields.bytes.extend_from_slice(null.as_bytes());
                }
                Some(value) if force_null[column] && value == null.as_bytes() => fields.spans[first + column] = None,
                _ => {}
            }
        }
        fields.places.push(self.place());
        Ok(())
    }

    /// Adds a field for each column.
    fn split(&self, line: &[u8], columns: &Schema, fields: &mut Fields) -> Result<()> {
        let mut rest = Some(line);
        for column in columns.fields() {
            let text =
                rest.ok_or_else(|| malformed(format!("there is no field for the column `{}`", column.name())))?;
            let start = fields.bytes.len();
            let length = match self.options.format {
                Format::Csv => self.unquote(text, &mut fields.bytes)?,
                _ => self.unescape(text, &mut fields.bytes)?,
            };
            fields.end_field(start, text[..length] == *self.options.null.as_bytes());
            rest = text.get(length + 1..);
        }
        rest.map_or(Ok(()), |_| Err(malformed("there is data after the last column")))
    }

    /// Adds the value of the first field of some CSV, and tells how long that field is.
    fn unquote(&self, text: &[u8], value: &mut Vec<u8>) -> Result<usize> {
        let CopyOptions { delimiter, quote, escape, .. } = self.options;
        let mut at = 0;
        loop {
            at += copy_until([delimiter, quote], &text[at..], value);
            if text.get(at) != Some(&quote) {
                return Ok(at);
            }
            at += 1;
            loop {
                at += copy_until([escape, quote], &text[at..], value);
                match text[at..] {
                    [] => return Err(malformed("a quoted field has no end")),
                    [first, second, ..] if first == escape && (second == escape || second == quote) => {
                        value.push(second);
                        at += 2;
                    }
                    [first, ..] if first == quote => break,
                    [other, ..] => {
                        value.push(other);
                        at += 1;
                    }
                }
            }
            at += 1;
        }
    }

    /// The same for the text format.
    fn unescape(&self, text: &[u8], value: &mut Vec<u8>) -> Result<usize> {
        let mut at = 0;
        loop {
            at += copy_until([self.options.delimiter, b'\\'], &text[at..], value);
            let (byte, length) = match text[at..] {
                [b'\\', b'.', ..] => return Err(malformed("the marker \\. must be alone on its line")),
                [b'\\', b'0'..=b'7', ..] => number(&text[at + 1..], 8, 3),
                [b'\\', b'x', digit, ..] if digit.is_ascii_hexdigit() => {
                    let (byte, digits) = number(&text[at + 2..], 16, 2);
                    (byte, digits + 1)
                }
                [b'\\', other, ..] => {
                    (CONTROL_LETTERS.iter().position(|&letter| letter == other).map_or(other, |at| CONTROLS[at]), 1)
                }
                [b'\\'] => return Ok(at + 1),
                _ => return Ok(at),
            };
            value.push(byte);
            at += 1 + length;
        }
    }
}

/// Copies what comes before the first of `stops`, and tells how much that is.
fn copy_until([one, other]: [u8; 2], text: &[u8], value: &mut Vec<u8>) -> usize {
    let length = memchr::memchr2(one, other, text).unwrap_or(text.len());
    value.extend_from_slice(&text[..length]);
    length
}

/// The byte that up to `most` digits give, and how many there are.
fn number(text: &[u8], radix: u32, most: usize) -> (u8, usize) {
    let digits = text.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, count) = digits.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
    (value as u8, count)
}
