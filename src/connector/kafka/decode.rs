//! Turns messages into changes: their values by format, their tombstones by key, and their metadata.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::new_null_array;

use super::keys::{Key, KeyReader, raw_value};
use super::messages::Messages;
use super::metadata::MessageView;
use super::registry::{Registered, Registry, Schemas, schema_of};
use super::topic_format::TopicFormat;
use crate::catalog::{Format, KeyFormat, Metadata};
use crate::common::error::{Error, Result};
use crate::connector::Piece;
use crate::format::avro::{self, Datum};
use crate::format::columns::Wanted;
use crate::format::debezium::{LogPosition, mongo};
use crate::format::framing::unframed_object;
use crate::format::spelling::Spelling;
use crate::format::{Cells, Fault, Parsed, csv, json, json_rows, protobuf};
use crate::repr::change::{ChangeBatch, REPEATED_DELETE, TRUNCATE};
use crate::repr::types::batch_of;

/// Reads some of a stream's columns. It belongs to no query.
pub(super) struct Decoder {
    pub format: Arc<TopicFormat>,
    pub wanted: Wanted,
    /// Also reads keys.
    json: json_rows::Decoder,
    csv: Option<csv::RecordLayout>,
    /// The wanted column that a raw value is.
    raw_column: Option<usize>,
    /// By wanted column.
    metadata: Vec<(usize, Metadata)>,
    /// The wanted columns that are in the primary key, and in a message's value or key.
    key_columns: Vec<usize>,
    spellings: Vec<Spelling>,
    key_format: Option<KeyFormat>,
}

impl Decoder {
    pub(super) fn new(format: &Arc<TopicFormat>, wanted: Wanted) -> Self {
        let TopicFormat { options, schema, .. } = &**format;
        let decoding = &options.decoding;
        let metadata_of =
            |name: &str| options.metadata.iter().find(|(column, _)| column == name).map(|(_, metadata)| *metadata);
        let in_value: Vec<&String> =
            schema.fields().iter().map(|field| field.name()).filter(|name| metadata_of(name).is_none()).collect();
        let fields = wanted.fields.iter().map(|field| in_value.iter().position(|name| *name == field.name())).collect();
        let delimiter = (decoding.format == Format::Csv).then(|| decoding.delimiter.unwrap_or(b','));
        let columns = || wanted.fields.iter().enumerate();
        let is_in_key = |name: &&String| format.primary_key.iter().any(|&at| schema.field(at).name() == *name);
        let raw_name = in_value.iter().copied().find(|name| !is_in_key(name)).or(in_value.first().copied());
        Self {
            format: format.clone(),
            raw_column: wanted.fields.iter().position(|field| Some(field.name()) == raw_name),
            json: json_rows::Decoder::new(decoding, schema, &wanted, |name| metadata_of(name).is_none()),
            csv: delimiter
                .map(|delimiter| csv::RecordLayout::by_position(delimiter, in_value.len().max(1), fields, decoding)),
            metadata: columns().filter_map(|(column, field)| Some((column, metadata_of(field.name())?))).collect(),
            key_columns: columns()
                .filter(|(column, field)| wanted.is_key[*column] && metadata_of(field.name()).is_none())
                .map(|(column, _)| column)
                .collect(),
            spellings: vec![Spelling::given(decoding, delimiter); wanted.fields.len()],
            key_format: options.topic.key_format,
            wanted,
        }
    }

    /// A piece that holds only an instruction to the stream's upserts.
    pub(super) fn directive(&self, diff: i64) -> Piece {
        let schema = self.wanted.schema.clone();
        let decode = move || {
            let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
            Ok(ChangeBatch::with_diffs(batch_of(&schema, nulls, 1)?, vec![diff]))
        };
        Piece { rows: 1, bytes: 0, decode: Box::new(decode) }
    }

    /// Change events before `floor` are passed over.
    pub(super) fn parse(&self, messages: &Messages, floor: Option<LogPosition>) -> Result<Parsed> {
        let TopicFormat { options, subscription, schema, registry, has_framed_json, .. } = &*self.format;
        let (wanted, decoding) = (&self.wanted, &options.decoding);
        let schemas = registry.as_ref().map(Registry::known);
        let (names, reader) = (&self.json.names, &decoding.reader_fields);
        let mut avro = matches!(decoding.format, Format::Avro | Format::Protobuf)
            .then(|| avro::Decoder::new(schema.fields(), wanted, names, reader));
        let mut protobuf = protobuf::Decoder::new(schema.fields(), wanted, names, reader);
        let events = self.avro_events(messages, schemas.as_deref());
        let (mut cells, mut scratch) = (Cells::new(self.spellings.len()), self.json.scratch());
        for (record, envelope) in (0..).zip(&messages.envelopes) {
            let value = messages.part(&envelope.value);
            if let Some((floor, event)) = floor.zip(value)
                && LogPosition::of(&self.format.outline(event), envelope.millis).precedes(&floor)
            {
                continue;
            }
            let message = || {
                let keys = KeyReader {
                    format: self.key_format,
                    schemas: schemas.as_deref(),
                    has_framed_json: has_framed_json.load(Relaxed),
                    is_connect: decoding.format.is_debezium() || decoding.has_schemas,
                };
                MessageView { messages, envelope, keys, subscription }
            };
            let has_key = envelope.key.is_some();
            cells.add_record(record, |cells| {
                let first_row = cells.rows();
                match (value, &self.csv, &mut avro) {
                    (None, ..) if decoding.format.is_debezium() => {
                        return self.repeat_delete(record, &message(), cells);
                    }
                    (None, ..) if wanted.is_keyed() => cells.push_nulls(record, -1)?,
                    _ if decoding.format == Format::Raw => self.push_raw(value, record, cells)?,
                    (None, ..) => {}
                    (Some([]), ..) => return Err(empty_value().into()),
                    (Some(value), Some(csv), _) => csv.push_rows(value, record, cells)?,
                    (Some(value), _, Some(avro)) => match schema_of(value, schemas.as_deref())? {
                        (Registered::Avro(schema), body) => {
                            let mut datum = Datum::new(schema, body);
                            avro.push_row(&mut datum, record, cells)?;
                            datum.end()?;
                        }
                        (Registered::Protobuf(schema), body) => {
                            protobuf.push_row(&schema.decode(body)?, record, cells)?
                        }
                        (Registered::Json, body) => self.json.push_rows(body, record, false, &mut scratch, cells)?,
                    },
                    _ if let Some(event) = events.get(record as usize) => {
                        let (schema, payload) = event.as_ref().map_err(Error::clone)?;
                        scratch.schema = *schema;
                        self.json.push_rows(payload, record, has_key, &mut scratch, cells)?;
                    }
                    (Some(value), ..) if decoding.has_schemas => {
                        self.json.push_enveloped(json::text_of(value)?, record, cells)?
                    }
                    (Some(value), ..) => {
                        let object = unframed_object(value);
                        if object.len() < value.len() && !has_framed_json.load(Relaxed) {
                            has_framed_json.store(true, Relaxed);
                        }
                        self.json.push_rows(object, record, has_key, &mut scratch, cells)?;
                    }
                }
                if subscription.is_pattern() && cells.diffs[first_row..] == [TRUNCATE] {
                    return Err(truncate_under_pattern().into());
                }
                (first_row..cells.rows()).try_for_each(|row| self.complete(row, &message(), cells))
            });
        }
        let parsed = cells.parse(wanted, &self.spellings, decoding.inferred)?;
        match avro {
            Some(avro) => avro.finish(parsed),
            None => Ok(parsed),
        }
    }

    /// If the format is Debezium's in Avro, each message's value as JSON, with Kafka Connect's schema of its rows.
    fn avro_events<'a>(
        &self,
        messages: &Messages,
        schemas: Option<&'a Schemas>,
    ) -> Vec<Result<(Option<&'a str>, Vec<u8>)>> {
        if self.format.options.decoding.format != Format::DebeziumAvro {
            return Vec::new();
        }
        let as_json = |value: &[u8]| match schema_of(value, schemas)? {
            (Registered::Avro(schema), body) => {
                Ok((Some(schema.connect_schema()), Datum::new(schema, body).connect_payload()?.into_bytes()))
            }
            (Registered::Json, body) => Ok((None, body.to_vec())),
            (Registered::Protobuf(_), _) => Err(Error::unsupported("a change event in Protobuf")),
        };
        let values = messages.envelopes.iter().map(|envelope| messages.part(&envelope.value));
        values.map(|value| value.map_or(Ok((None, Vec::new())), as_json)).collect()
    }

    fn push_raw(&self, value: Option<&[u8]>, record: u32, cells: &mut Cells) -> Result<(), Fault> {
        cells.push_nulls(record, 1)?;
        if let Some((column, value)) = self.raw_column.zip(value) {
            let text = raw_value(value, self.wanted.fields[column].data_type());
            cells.set(cells.rows() - 1, column, &text.map_err(|error| fault_in(column, error))?);
        }
        Ok(())
    }

    /// Debezium's tombstone follows its delete. It matters only if compaction has removed that.
    fn repeat_delete(&self, record: u32, message: &MessageView, cells: &mut Cells) -> Result<(), Fault> {
        let Some(key) = message.key().filter(|_| !self.key_columns.is_empty()) else { return Ok(()) };
        let mut own = Cells::new(self.spellings.len());
        own.push_nulls(record, REPEATED_DELETE)?;
        if self.fill_key(0, key, message.keys, &mut own).is_err()
            || own.spans.iter().zip(&self.wanted.is_key).any(|(spans, is_key)| *is_key && spans[0].is_null())
        {
            return Ok(());
        }
        cells.push_nulls(record, REPEATED_DELETE)?;
        for &column in &self.key_columns {
            cells.set(cells.rows() - 1, column, own.spans[column][0].text(&own.text));
        }
        Ok(())
    }

    /// Fills in a row's metadata, and the parts of its primary key that only the message's key has.
    #[inline]
    fn complete(&self, row: usize, message: &MessageView, cells: &mut Cells) -> Result<(), Fault> {
        for &(column, metadata) in &self.metadata {
            let text = message.text(metadata, self.wanted.fields[column].data_type());
            if let Some(text) = text.map_err(|error| fault_in(column, error))? {
                cells.set(row, column, &text);
            }
        }
        message.key().map_or(Ok(()), |key| self.fill_key(row, key, message.keys, cells))
    }

    #[inline]
    fn fill_key(&self, row: usize, key: &[u8], keys: KeyReader, cells: &mut Cells) -> Result<(), Fault> {
        let Some(&first) = self.key_columns.iter().find(|&&column| cells.spans[column][row].is_null()) else {
            return Ok(());
        };
        let fields = &self.wanted.fields;
        let object = match keys.read(key, fields[first].data_type()).map_err(|error| fault_in(first, error))? {
            Key::Object(object) => object,
            Key::Null => return Ok(()),
            Key::Value(_) if self.key_columns.len() > 1 => {
                let error = Error::new("the message's key is not an object, but the PRIMARY KEY has several columns");
                return Err(error.into());
            }
            Key::Value(text) => {
                cells.set(row, first, &text);
                return Ok(());
            }
        };
        let is_document = self.format.is_debezium() && fields[first].name() == mongo::ID;
        let plain = is_document.then(|| mongo::plain_key(&object)).flatten();
        let mut own = Cells::new(fields.len());
        self.json.push_enveloped(json::text_of(plain.as_ref().map_or(&object, String::as_bytes))?, 0, &mut own)?;
        for &column in &self.key_columns {
            if cells.spans[column][row].is_null() && !own.spans[column][0].is_null() {
                cells.set(row, column, own.spans[column][0].text(&own.text));
            }
        }
        Ok(())
    }
}

fn fault_in(column: usize, error: Error) -> Fault {
    Fault { column: Some(column), ..error.into() }
}

fn truncate_under_pattern() -> Error {
    Error::new("the table was truncated, and a topic_pattern does not tell which rows were its own")
        .help("declare a stream for each topic, and join them by UNION ALL")
}

fn empty_value() -> Error {
    Error::new("the message's value is empty").help("to delete a key's row, send a null value")
}
