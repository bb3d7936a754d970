//! Turns messages into changes: their values by format, their tombstones by key, and their metadata.

use std::borrow::Cow;

use arrow::array::new_null_array;
use arrow::datatypes::{DataType, Field, SchemaRef};
use serde::de::IgnoredAny;

use super::messages::{Envelope, Messages};
use super::registry::{AvroReaders, Registry};
use crate::catalog::{Format, KafkaOptions, Metadata};
use crate::change::{ChangeBatch, KEEP, REPEATED_DELETE};
use crate::connector::watermark::Turn;
use crate::connector::{Journal, Piece, Request, Tether};
use crate::error::{Error, Result};
use crate::format::columns::Wanted;
use crate::format::debezium::LogPosition;
use crate::format::spelling::Spelling;
use crate::format::{Cells, Fault, Origin, csv, json, moment_text};
use crate::text::hexadecimal;
use crate::types::batch_of;

struct TopicOrigin<'a>(&'a str, &'a Messages);

impl Origin for TopicOrigin<'_> {
    fn source(&self) -> &str {
        self.0
    }

    fn position(&self, record: u32) -> String {
        self.1.position(record)
    }

    fn bytes(&self, record: u32) -> &[u8] {
        let envelope = &self.1.envelopes[record as usize];
        self.1.part(&envelope.value).or(self.1.part(&envelope.key)).unwrap_or_default()
    }
}

pub(super) struct Decoder {
    source: String,
    request: Request,
    /// Also reads keys, and Avro once that is JSON.
    json: json::Decoder,
    csv: Option<csv::Layout>,
    registry: Option<Registry>,
    /// By wanted column.
    metadata: Vec<(usize, Metadata)>,
    /// The wanted columns that are in the primary key, and in a message's value or key.
    key_columns: Vec<usize>,
    spellings: Vec<Spelling>,
    has_binary_keys: bool,
}

impl Decoder {
    pub(super) fn new(options: &KafkaOptions, request: Request) -> Result<Self> {
        let Request { schema, wanted, decoding, .. } = &request;
        let metadata_of =
            |name: &str| options.metadata.iter().find(|(column, _)| column == name).map(|(_, metadata)| *metadata);
        let in_value: Vec<&String> =
            schema.fields().iter().map(|field| field.name()).filter(|name| metadata_of(name).is_none()).collect();
        let fields = wanted.fields.iter().map(|field| in_value.iter().position(|name| *name == field.name())).collect();
        let delimiter = (decoding.format == Format::Csv).then(|| decoding.delimiter.unwrap_or(b','));
        let columns = || wanted.fields.iter().enumerate();
        Ok(Self {
            source: format!("topic {}", options.topic.name),
            json: json::Decoder::new(decoding, schema, wanted, |name| metadata_of(name).is_none()),
            csv: delimiter
                .map(|delimiter| csv::Layout::by_position(delimiter, in_value.len().max(1), fields, decoding)),
            registry: options.registry.as_ref().map(Registry::new).transpose()?,
            metadata: columns().filter_map(|(column, field)| Some((column, metadata_of(field.name())?))).collect(),
            key_columns: columns()
                .filter(|(column, field)| wanted.is_key[*column] && metadata_of(field.name()).is_none())
                .map(|(column, _)| column)
                .collect(),
            spellings: vec![Spelling::given(decoding, delimiter); wanted.fields.len()],
            has_binary_keys: options.topic.has_binary_keys,
            request,
        })
    }

    /// Gets the schemas that these messages were written with, so that no worker waits for the registry.
    pub(super) fn fetch_schemas(&self, messages: &Messages, tether: &Tether) -> Result<()> {
        self.fetch_schemas_for(messages, &self.request.journal, tether)
    }

    /// `journal` is told of any wait.
    fn fetch_schemas_for(&self, messages: &Messages, journal: &Journal, tether: &Tether) -> Result<()> {
        let Some(registry) = &self.registry else { return Ok(()) };
        let reads_keys =
            !self.key_columns.is_empty() || self.metadata.iter().any(|(_, metadata)| *metadata == Metadata::Key);
        let keys = messages.envelopes.iter().filter(|_| reads_keys).filter_map(|envelope| messages.part(&envelope.key));
        // A binary integer often starts as a schema's id does.
        let keys = keys.filter(|key| !(self.has_binary_keys && matches!(key.len(), 4 | 8)));
        registry.fetch_patiently(messages.values().map(|(_, value)| value).chain(keys), journal, tether)
    }

    /// A piece that holds only an instruction to the stream's upserts.
    pub(super) fn directive(&self, diff: i64) -> Piece {
        directive(&self.request.wanted.schema, diff)
    }

    /// Change events before `floor` are passed over.
    pub(super) fn decode(
        &self,
        messages: &Messages,
        floor: Option<LogPosition>,
        turn: Option<Turn>,
    ) -> Result<ChangeBatch> {
        let schemas = self.registry.as_ref().map(Registry::known);
        let mut avro = schemas.as_deref().map(AvroReaders::new);
        let (mut cells, mut scratch) = (Cells::new(self.spellings.len()), self.json.scratch());
        for (record, envelope) in (0..).zip(&messages.envelopes) {
            if let Some((floor, event)) = floor.zip(messages.part(&envelope.value))
                && LogPosition::of(event, envelope.millis).precedes(&floor)
            {
                continue;
            }
            let key = messages.part(&envelope.key);
            cells.add_record(record, |cells| {
                let first_row = cells.rows();
                match (messages.part(&envelope.value), &self.csv, &mut avro) {
                    (None | Some([]), ..) if self.request.decoding.format == Format::DebeziumJson => {
                        return self.repeat_delete(record, key, cells);
                    }
                    (None | Some([]), ..) => self.push_tombstone(record, cells)?,
                    (Some(value), Some(csv), _) => csv.push_rows(value, record, cells)?,
                    (Some(value), _, Some(avro)) => {
                        self.json.push_rows(
                            avro.json_of(value)?.as_bytes(),
                            record,
                            false,
                            &mut self.json.scratch(),
                            cells,
                        )?;
                    }
                    (Some(value), ..) => self.json.push_rows(value, record, key.is_some(), &mut scratch, cells)?,
                }
                (first_row..cells.rows()).try_for_each(|row| self.complete(row, envelope, key, avro.as_mut(), cells))
            });
        }
        self.request.accept(cells, &self.spellings, &TopicOrigin(&self.source, messages), turn)
    }

    /// Debezium's tombstone follows its delete. It matters only if compaction has removed that.
    fn repeat_delete(&self, record: u32, key: Option<&[u8]>, cells: &mut Cells) -> Result<(), Fault> {
        let (is_key, mut own) = (&self.request.wanted.is_key, Cells::new(self.spellings.len()));
        let is_read =
            key.and_then(|key| json::text_of(key).ok()).is_some_and(|key| self.json.push_key(key, &mut own).is_ok());
        if !is_read
            || self.key_columns.is_empty()
            || own.spans.iter().zip(is_key).any(|(spans, is_key)| *is_key && spans[0].is_null())
        {
            return Ok(());
        }
        cells.push_nulls(record, REPEATED_DELETE)?;
        self.key_columns
            .iter()
            .for_each(|&column| cells.set(cells.rows() - 1, column, own.spans[column][0].text(&own.text)));
        Ok(())
    }

    fn push_tombstone(&self, record: u32, cells: &mut Cells) -> Result<(), Fault> {
        if self.request.wanted.is_keyed() {
            return cells.push_nulls(record, -1);
        }
        self.request.journal.warn_once(format!(
            "{} has tombstones, which delete nothing unless the stream has a PRIMARY KEY",
            self.source
        ));
        Ok(())
    }

    /// Fills in a row's metadata, and the parts of its primary key that only the message's key has.
    #[inline]
    fn complete(
        &self,
        row: usize,
        envelope: &Envelope,
        key: Option<&[u8]>,
        mut avro: Option<&mut AvroReaders>,
        cells: &mut Cells,
    ) -> Result<(), Fault> {
        let fields = &self.request.wanted.fields;
        for &(column, metadata) in &self.metadata {
            let text: Option<Cow<[u8]>> = match metadata {
                Metadata::Key => {
                    key.map(|key| key_text(key, &fields[column], self.has_binary_keys, avro.as_deref_mut()))
                }
                Metadata::Partition => Some(envelope.partition.to_string().into_bytes().into()),
                Metadata::Offset => Some(envelope.offset.to_string().into_bytes().into()),
                Metadata::Timestamp if fields[column].data_type().is_integer() => {
                    envelope.millis.map(|millis| millis.to_string().into_bytes().into())
                }
                Metadata::Timestamp => {
                    envelope.millis.map(|millis| moment_text(millis.saturating_mul(1000)).into_bytes().into())
                }
            };
            text.into_iter().for_each(|text| cells.set(row, column, &text));
        }
        let (Some(key), Some(&first)) =
            (key, self.key_columns.iter().find(|&&column| cells.spans[column][row].is_null()))
        else {
            return Ok(());
        };
        let text = key_text(key, &fields[first], self.has_binary_keys, avro);
        if !text.trim_ascii_start().starts_with(b"{") {
            if self.key_columns.len() > 1 {
                return Err(
                    Error::new("the message's key is not an object, but the PRIMARY KEY has several columns").into()
                );
            }
            cells.set(row, first, &text);
            return Ok(());
        }
        let mut own = Cells::new(fields.len());
        self.json.push_key(json::text_of(&text)?, &mut own)?;
        for &column in &self.key_columns {
            if cells.spans[column][row].is_null() && !own.spans[column][0].is_null() {
                cells.set(row, column, own.spans[column][0].text(&own.text));
            }
        }
        Ok(())
    }
}

fn directive(schema: &SchemaRef, diff: i64) -> Piece {
    let schema = schema.clone();
    let decode = move || {
        let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        Ok(ChangeBatch::with_diffs(batch_of(&schema, nulls, 1)?, vec![diff]))
    };
    Piece { rows: 1, bytes: 0, decode: Box::new(decode) }
}

/// Reads only which keys have values, for a sweep. A bad record has been dealt with before, or will be.
pub(super) struct KeyDecoder {
    decoder: Decoder,
    /// The stream's own columns.
    wanted: Wanted,
}

impl KeyDecoder {
    /// A stream with no primary key has none.
    pub(super) fn new(options: &KafkaOptions, request: &Request) -> Result<Option<Self>> {
        let wanted = request.wanted.clone();
        let key: Vec<usize> =
            wanted.positions.iter().zip(&wanted.is_key).filter(|(_, is_key)| **is_key).map(|(at, _)| *at).collect();
        if key.is_empty() {
            return Ok(None);
        }
        let request = request.for_trial(Wanted::new(&request.schema, &key, &key)?, true)?;
        Ok(Some(Self { decoder: Decoder::new(options, request)?, wanted }))
    }

    pub(super) fn fetch_schemas(&self, messages: &Messages, journal: &Journal, tether: &Tether) -> Result<()> {
        self.decoder.fetch_schemas_for(messages, journal, tether)
    }

    pub(super) fn directive(&self, diff: i64) -> Piece {
        directive(&self.wanted.schema, diff)
    }

    /// A [`KEEP`] for each row that the messages insert.
    pub(super) fn decode(&self, messages: &Messages) -> Result<ChangeBatch> {
        let changes = self.decoder.decode(messages, None, None)?;
        let changes =
            changes.recounted(changes.all_diffs().into_iter().map(|diff| if diff > 0 { KEEP } else { 0 }).collect())?;
        let mut keys = changes.rows.columns().iter().cloned();
        let columns = self.wanted.fields.iter().zip(&self.wanted.is_key).map(|(field, is_key)| {
            is_key.then(|| keys.next()).flatten().unwrap_or_else(|| new_null_array(field.data_type(), changes.len()))
        });
        Ok(changes.with_rows(batch_of(&self.wanted.schema, columns.collect(), changes.len())?))
    }
}

/// A key is Avro, JSON, plain text, or an integer as Java's serializers write one.
fn key_text<'a>(key: &'a [u8], column: &Field, is_binary: bool, avro: Option<&mut AvroReaders>) -> Cow<'a, [u8]> {
    let from_avro = avro.and_then(|avro| avro.json_of(key).ok());
    if *column.data_type() == DataType::Binary && !key.starts_with(b"{\"") {
        return hexadecimal(key).into_bytes().into();
    }
    let is_binary_integer = from_avro.is_none()
        && column.data_type().is_integer()
        && (is_binary || serde_json::from_slice::<IgnoredAny>(key).is_err());
    let text: Cow<[u8]> = match (<[u8; 4]>::try_from(key), <[u8; 8]>::try_from(key)) {
        (Ok(bytes), _) if is_binary_integer => i32::from_be_bytes(bytes).to_string().into_bytes().into(),
        (_, Ok(bytes)) if is_binary_integer => i64::from_be_bytes(bytes).to_string().into_bytes().into(),
        _ => from_avro.map_or(key.into(), |json| json.into_bytes().into()),
    };
    let unquoted = text.starts_with(b"\"").then(|| serde_json::from_slice::<String>(&text).ok()).flatten();
    unquoted.map_or(text, |unquoted| unquoted.into_bytes().into())
}
