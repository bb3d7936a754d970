//! JSON objects as rows, whether plain or Debezium's events. Fields match columns whatever their case.

mod sample;
mod shape;

use std::ops::Range;

use arrow::datatypes::Schema;

use super::cells::{Cells, Fault};
use super::columns::Wanted;
use super::debezium::{Changes, Record, mongo};
use super::json::{Event, Names, bad_record, push_value, read_row, text_of};
use crate::catalog::Decoding;
use crate::repr::json::is_json;
pub use sample::Sample;

/// Reads plain rows, or Debezium's change events.
pub struct Decoder {
    pub names: Names,
    changes: Option<Changes>,
    /// By column, whether its type is JSON or JSONB.
    is_document: Vec<bool>,
}

/// What [`Decoder::push_rows`] needs, and may use for record after record of one piece.
pub struct Scratch<'a> {
    event: Event<'a>,
    piece: u64,
    /// Kafka Connect's schema of the next event, if that does not bring its own.
    pub schema: Option<&'a str>,
}

impl Decoder {
    /// `is_field` tells the columns that come from the record itself.
    pub fn new(decoding: &Decoding, schema: &Schema, wanted: &Wanted, is_field: impl Fn(&str) -> bool) -> Self {
        Self {
            names: Names::new(wanted.fields.iter().map(|field| Some(field.name()).filter(|name| is_field(name))))
                .among(schema.fields().iter().map(|field| field.name())),
            changes: (decoding.format.is_debezium() || decoding.has_schemas).then(|| Changes::new(decoding, wanted)),
            is_document: wanted.fields.iter().map(|field| is_json(field.data_type())).collect(),
        }
    }

    pub fn scratch<'a>(&self) -> Scratch<'a> {
        Scratch {
            event: Event::new(self.names.len()),
            piece: self.changes.as_ref().map_or(0, Changes::next_piece),
            schema: None,
        }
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
        Scratch { event, piece, schema }: &mut Scratch<'a>,
        cells: &mut Cells,
    ) -> Result<(), Fault> {
        let Some(changes) = &self.changes else {
            read_row(text, &self.names, &mut event.after.values).map_err(|error| bad_record(text, &error))?;
            return cells.push_row(record, 1, |column, out| {
                push_value(event.after.values[column], self.is_document[column], out)
            });
        };
        if let Err(error) = event.read(text, &self.names) {
            let text = &mongo::plain_event(text).ok_or_else(|| bad_record(text, &error))?;
            let event = &mut Event::new(self.names.len());
            event.read(text, &self.names).map_err(|error| bad_record(text, &error))?;
            return changes.push_rows(Record { event, text, piece: *piece, has_key }, &self.names, record, cells);
        }
        event.schema = event.schema.or(*schema);
        changes.push_rows(Record { event, text, piece: *piece, has_key }, &self.names, record, cells)
    }

    /// Adds a row from an object that may be in Kafka Connect's envelope, as a message's key may.
    pub fn push_enveloped(&self, object: &str, record: u32, cells: &mut Cells) -> Result<(), Fault> {
        let (mut parts, mut values) = (vec![None; 2], vec![None; self.names.len()]);
        let (schema, payload) = ("schema".to_owned(), "payload".to_owned());
        read_row(object, &Names::new([Some(&schema), Some(&payload)].into_iter()), &mut parts)
            .map_err(|error| bad_record(object, &error))?;
        let (schema, row) =
            if let [Some(schema), Some(payload)] = parts[..] { (Some(schema), payload) } else { (None, object) };
        read_row(row, &self.names, &mut values).map_err(|error| bad_record(row, &error))?;
        match &self.changes {
            Some(changes) => changes.push_plain(&values, schema, &self.names, record, cells),
            None => cells.push_row(record, 1, |column, out| push_value(values[column], self.is_document[column], out)),
        }
    }
}
