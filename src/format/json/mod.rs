//! JSON objects as rows. Fields match columns whatever their case.

mod record;
mod sample;
mod scan;
mod shape;
mod write;

use std::borrow::Cow;
use std::ops::Range;

use arrow::datatypes::Schema;

use super::cells::{Cells, Fault, Span};
use super::debezium::{Changes, Record, mongo};
use super::values::not_utf8;
use crate::catalog::{Decoding, Format};
use crate::common::error::Error;
use crate::format::columns::Wanted;
pub use record::{Event, Names, Values, is_json, items, read_row};
pub use sample::Sample;
pub use write::{JsonWriter, text_encoder};

/// Adds a value's text to a buffer: a string without its quotes, and anything else as it is.
#[inline(always)]
pub fn push_text(value: Option<&str>, out: &mut Cow<[u8]>) -> Result<Span, Fault> {
    Ok(match value {
        None | Some("null") => Span::NULL,
        Some(raw) if !raw.starts_with('"') => Span::pushed(out, raw.as_bytes()),
        Some(raw) if raw.bytes().any(|byte| byte == b'\\') => Span::pushed(out, unescaped(raw)?.as_bytes()),
        Some(raw) => Span::pushed(out, &raw.as_bytes()[1..raw.len() - 1]),
    })
}

fn unescaped(raw: &str) -> Result<String, Error> {
    serde_json::from_str(raw).map_err(|error| malformed(&error))
}

fn malformed(error: &serde_json::Error) -> Error {
    let message = error.to_string();
    Error::new(format!(
        "bad JSON at character {}: {}",
        error.column(),
        message.split(" at line ").next().unwrap_or_default()
    ))
}

pub fn bad_record(record: &str, error: &serde_json::Error) -> Error {
    if record.trim_start().starts_with('{') { malformed(error) } else { Error::new("this is not a JSON object") }
}

#[inline]
pub fn text_of(record: &[u8]) -> Result<&str, Error> {
    simdutf8::basic::from_utf8(record).map_err(|_| match record {
        [0, ..] => Error::new("this is not JSON, and may be Avro").help("add format = 'avro' and a schema_registry"),
        _ => not_utf8(),
    })
}

/// Reads plain rows, or Debezium's change events.
pub struct Decoder {
    pub names: Names,
    changes: Option<Changes>,
}

/// What [`Decoder::push_rows`] needs, and may use for record after record of one piece.
pub struct Scratch<'a> {
    event: Event<'a>,
    piece: u64,
}

impl Decoder {
    /// `is_field` tells the columns that come from the record itself.
    pub fn new(decoding: &Decoding, schema: &Schema, wanted: &Wanted, is_field: impl Fn(&str) -> bool) -> Self {
        Self {
            names: Names::new(wanted.fields.iter().map(|field| Some(field.name()).filter(|name| is_field(name))))
                .among(schema.fields().iter().map(|field| field.name())),
            changes: (decoding.format == Format::DebeziumJson).then(|| Changes::new(decoding, wanted)),
        }
    }

    pub fn scratch<'a>(&self) -> Scratch<'a> {
        Scratch { event: Event::new(self.names.len()), piece: self.changes.as_ref().map_or(0, Changes::next_piece) }
    }

    /// The cells of some records in `bytes`, which are copied only if a value has to be rewritten.
    pub fn cells<'a>(&self, bytes: &'a [u8], records: &[Range<usize>]) -> Cells<'a> {
        let (mut cells, mut scratch) = (Cells { text: bytes.into(), ..Cells::new(self.names.len()) }, self.scratch());
        let whole = simdutf8::basic::from_utf8(bytes).ok();
        for (record, range) in (0..).zip(records) {
            cells.add_record(record, |cells| match whole.and_then(|whole| whole.get(range.clone())) {
                Some(text) => self.push_text_rows(text, record, false, &mut scratch, cells),
                None => self.push_rows(&bytes[range.clone()], record, false, &mut scratch, cells),
            });
        }
        cells
    }

    /// If `has_key`, the key of a row can be had from outside its record.
    #[inline]
    pub fn push_rows<'a>(
        &self,
        bytes: &'a [u8],
        record: u32,
        has_key: bool,
        scratch: &mut Scratch<'a>,
        cells: &mut Cells,
    ) -> Result<(), Fault> {
        self.push_text_rows(text_of(bytes)?, record, has_key, scratch, cells)
    }

    #[inline]
    fn push_text_rows<'a>(
        &self,
        text: &'a str,
        record: u32,
        has_key: bool,
        Scratch { event, piece }: &mut Scratch<'a>,
        cells: &mut Cells,
    ) -> Result<(), Fault> {
        let Some(changes) = &self.changes else {
            read_row(text, &self.names, &mut event.after.values).map_err(|error| bad_record(text, &error))?;
            return cells.push_row(record, 1, |column, out| push_text(event.after.values[column], out));
        };
        if let Err(error) = event.read(text, &self.names) {
            let text = &mongo::plain_event(text).ok_or_else(|| bad_record(text, &error))?;
            let event = &mut Event::new(self.names.len());
            event.read(text, &self.names).map_err(|error| bad_record(text, &error))?;
            return changes.push_rows(Record { event, text, piece: *piece, has_key }, &self.names, record, cells);
        }
        changes.push_rows(Record { event, text, piece: *piece, has_key }, &self.names, record, cells)
    }

    /// Adds a row from an object that may be in Kafka Connect's envelope, as a message's key may.
    pub fn push_key(&self, object: &str, cells: &mut Cells) -> Result<(), Fault> {
        let (mut parts, mut values) = (vec![None; 2], vec![None; self.names.len()]);
        let (schema, payload) = ("schema".to_owned(), "payload".to_owned());
        read_row(object, &Names::new([Some(&schema), Some(&payload)].into_iter()), &mut parts)
            .map_err(|error| bad_record(object, &error))?;
        let (schema, row) =
            if let [Some(schema), Some(payload)] = parts[..] { (Some(schema), payload) } else { (None, object) };
        read_row(row, &self.names, &mut values).map_err(|error| bad_record(row, &error))?;
        match &self.changes {
            Some(changes) => changes.push_key(&values, schema, &self.names, cells),
            None => cells.push_row(0, 1, |column, out| push_text(values[column], out)),
        }
    }
}
