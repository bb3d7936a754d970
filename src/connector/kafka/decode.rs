//! Turns messages into changes: their values by format, their tombstones by key, and their metadata.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::new_null_array;
use arrow::datatypes::{DataType, SchemaRef};

use super::keys::{Key, KeyReader, schema_id_of};
use super::messages::{Envelope, Messages};
use super::registry::{Registered, Registry, schema_of};
use crate::catalog::{Format, KafkaOptions, KeyFormat, Metadata, Relation};
use crate::common::error::{Error, Result};
use crate::common::text::hexadecimal;
use crate::connector::Piece;
use crate::exec::Positions;
use crate::format::avro::{self, Datum};
use crate::format::columns::Wanted;
use crate::format::debezium::{LogPosition, mongo};
use crate::format::framing::{SchemaId, unframed_object};
use crate::format::spelling::Spelling;
use crate::format::{Cells, Fault, Origin, Parsed, csv, json, json_rows, moment_text};
use crate::repr::change::{ChangeBatch, REPEATED_DELETE};
use crate::repr::types::batch_of;

pub(super) struct TopicOrigin<'a>(pub &'a str, pub &'a Messages);

impl Origin for TopicOrigin<'_> {
    fn source(&self) -> &str {
        self.0
    }

    fn position(&self, record: u32) -> String {
        self.1.position(record)
    }

    fn positions(&self, records: &[u32]) -> Positions {
        let envelopes = records.iter().map(|&record| &self.1.envelopes[record as usize]);
        let places: Vec<_> = envelopes.map(|envelope| (envelope.partition, envelope.offset)).collect();
        Box::new(move |row| format!("partition {}, offset {}", places[row].0, places[row].1))
    }

    fn bytes(&self, record: u32) -> &[u8] {
        let envelope = &self.1.envelopes[record as usize];
        self.1.part(&envelope.value).or(self.1.part(&envelope.key)).unwrap_or_default()
    }
}

/// How a stream's messages are written. The decoders of all its readers share it.
pub(super) struct TopicFormat {
    pub options: KafkaOptions,
    /// What errors call the topic.
    pub source: String,
    pub schema: SchemaRef,
    pub primary_key: Vec<usize>,
    pub registry: Option<Registry>,
    /// Whether a value has been JSON after a schema's id.
    has_framed_json: AtomicBool,
}

impl TopicFormat {
    pub(super) fn new(relation: &Relation, options: &KafkaOptions) -> Result<Self> {
        Ok(Self {
            options: options.clone(),
            source: format!("topic {}", options.topic.name),
            schema: relation.stored_schema(),
            primary_key: relation.primary_key.clone(),
            registry: options.registry.as_ref().map(Registry::new).transpose()?,
            has_framed_json: AtomicBool::new(false),
        })
    }

    pub(super) fn is_debezium(&self) -> bool {
        self.options.decoding.format == Format::DebeziumJson
    }

    /// Gets the schemas that these messages were written with, so that no worker waits for the registry.
    pub(super) async fn fetch_schemas(
        &self,
        messages: &Messages,
        set_wait: impl Fn(&str, Option<String>),
    ) -> Result<()> {
        let Some(registry) = &self.registry else { return Ok(()) };
        registry.fetch_patiently(self.unknown_schemas(registry, messages), set_wait).await
    }

    fn unknown_schemas(&self, registry: &Registry, messages: &Messages) -> BTreeSet<SchemaId> {
        let KafkaOptions { metadata, topic, decoding, .. } = &self.options;
        let reads_keys = !self.primary_key.is_empty() || metadata.iter().any(|(_, own)| *own == Metadata::Key);
        let keys = messages.envelopes.iter().filter(|_| reads_keys).filter_map(|envelope| messages.part(&envelope.key));
        let keys = keys.filter(|key| schema_id_of(key, topic.key_format).is_some());
        let values = messages.values().map(|(_, value)| value).filter(|_| decoding.format == Format::Avro);
        registry.wanted(values.chain(keys))
    }
}

/// Reads some of a stream's columns. It belongs to no query.
pub(super) struct Decoder {
    pub format: Arc<TopicFormat>,
    pub wanted: Wanted,
    /// Also reads keys.
    json: json_rows::Decoder,
    csv: Option<csv::RecordLayout>,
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
        Self {
            format: format.clone(),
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
        let TopicFormat { options, schema, registry, has_framed_json, .. } = &*self.format;
        let (wanted, decoding) = (&self.wanted, &options.decoding);
        let schemas = registry.as_ref().map(Registry::known);
        let mut avro = (decoding.format == Format::Avro)
            .then(|| avro::Decoder::new(schema.fields(), wanted, &self.json.names, &decoding.reader_fields));
        let (mut cells, mut scratch) = (Cells::new(self.spellings.len()), self.json.scratch());
        for (record, envelope) in (0..).zip(&messages.envelopes) {
            if let Some((floor, event)) = floor.zip(messages.part(&envelope.value))
                && LogPosition::of(event, envelope.millis).precedes(&floor)
            {
                continue;
            }
            let key = messages.part(&envelope.key);
            let keys = || KeyReader {
                format: self.key_format,
                schemas: schemas.as_deref(),
                has_framed_json: has_framed_json.load(Relaxed),
            };
            cells.add_record(record, |cells| {
                let first_row = cells.rows();
                match (messages.part(&envelope.value), &self.csv, &mut avro) {
                    (None, ..) if decoding.format == Format::DebeziumJson => {
                        return self.repeat_delete(record, key, keys(), cells);
                    }
                    (None, ..) if wanted.is_keyed() => cells.push_nulls(record, -1)?,
                    (None, ..) => {}
                    (Some([]), ..) => return Err(empty_value().into()),
                    (Some(value), Some(csv), _) => csv.push_rows(value, record, cells)?,
                    (Some(value), _, Some(avro)) => match schema_of(value, schemas.as_deref())? {
                        (Registered::Avro(schema), body) => {
                            let mut datum = Datum::new(schema, body);
                            avro.push_row(&mut datum, record, cells)?;
                            datum.end()?;
                        }
                        (Registered::Json, body) => self.json.push_rows(body, record, false, &mut scratch, cells)?,
                    },
                    (Some(value), ..) => {
                        let object = unframed_object(value);
                        if object.len() < value.len() && !has_framed_json.load(Relaxed) {
                            has_framed_json.store(true, Relaxed);
                        }
                        self.json.push_rows(object, record, key.is_some(), &mut scratch, cells)?;
                    }
                }
                (first_row..cells.rows()).try_for_each(|row| self.complete(row, envelope, key, keys(), cells))
            });
        }
        let parsed = cells.parse(wanted, &self.spellings, decoding.inferred)?;
        match avro {
            Some(avro) => avro.finish(parsed),
            None => Ok(parsed),
        }
    }

    /// Debezium's tombstone follows its delete. It matters only if compaction has removed that.
    fn repeat_delete(&self, record: u32, key: Option<&[u8]>, keys: KeyReader, cells: &mut Cells) -> Result<(), Fault> {
        let Some(key) = key.filter(|_| !self.key_columns.is_empty()) else { return Ok(()) };
        let mut own = Cells::new(self.spellings.len());
        own.push_nulls(record, REPEATED_DELETE)?;
        if self.fill_key(0, key, keys, &mut own).is_err()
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
    fn complete(
        &self,
        row: usize,
        envelope: &Envelope,
        key: Option<&[u8]>,
        keys: KeyReader,
        cells: &mut Cells,
    ) -> Result<(), Fault> {
        let fields = &self.wanted.fields;
        for &(column, metadata) in &self.metadata {
            let text: Option<Cow<[u8]>> = match metadata {
                Metadata::Key => match (key, fields[column].data_type()) {
                    (None, _) => None,
                    (Some(key), DataType::Binary) => Some(hexadecimal(key).into_bytes().into()),
                    (Some(key), data_type) => {
                        match keys.read(key, data_type).map_err(|error| fault_in(column, error))? {
                            Key::Object(text) | Key::Value(text) => Some(text),
                            Key::Null => None,
                        }
                    }
                },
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
        key.map_or(Ok(()), |key| self.fill_key(row, key, keys, cells))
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
        self.json.push_key(json::text_of(plain.as_ref().map_or(&object, String::as_bytes))?, &mut own)?;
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

fn empty_value() -> Error {
    Error::new("the message's value is empty").help("to delete a key's row, send a null value")
}
