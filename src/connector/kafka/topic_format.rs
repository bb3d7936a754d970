//! How a stream's messages are written, and what can be told of one without decoding its columns.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::datatypes::SchemaRef;

use super::keys::schema_id_of;
use super::messages::Messages;
use super::registry::{Registered, Registry, schema_of};
use super::subscription::Subscription;
use crate::catalog::{Format, KafkaOptions, Metadata, Relation};
use crate::common::error::Result;
use crate::exec::Positions;
use crate::format::Origin;
use crate::format::avro::Datum;
use crate::format::debezium::is_truncate;
use crate::format::framing::SchemaId;

pub(super) struct TopicOrigin<'a>(pub &'a TopicFormat, pub &'a Messages);

impl Origin for TopicOrigin<'_> {
    fn source(&self) -> &str {
        &self.0.source
    }

    fn position(&self, record: u32) -> String {
        self.1.position(record, &self.0.subscription)
    }

    fn positions(&self, records: &[u32]) -> Positions {
        let envelopes = records.iter().map(|&record| &self.1.envelopes[record as usize]);
        let places: Vec<_> = envelopes.map(|envelope| (envelope.partition, envelope.offset)).collect();
        let subscription = self.0.subscription.clone();
        Box::new(move |row| format!("{}, offset {}", subscription.describe(places[row].0), places[row].1))
    }

    fn bytes(&self, record: u32) -> &[u8] {
        let envelope = &self.1.envelopes[record as usize];
        self.1.part(&envelope.value).or(self.1.part(&envelope.key)).unwrap_or_default()
    }
}

/// The decoders of all a stream's readers share it.
pub(super) struct TopicFormat {
    pub options: KafkaOptions,
    pub subscription: Arc<Subscription>,
    /// What errors call the topic.
    pub source: String,
    pub schema: SchemaRef,
    pub primary_key: Vec<usize>,
    pub registry: Option<Registry>,
    /// Whether a value has been JSON after a schema's id.
    pub has_framed_json: AtomicBool,
}

impl TopicFormat {
    pub(super) fn new(relation: &Relation, options: &KafkaOptions) -> Result<Self> {
        let subscription = Subscription::new(&options.topic, options.pattern.as_ref());
        Ok(Self {
            options: options.clone(),
            source: subscription.source(),
            subscription,
            schema: relation.stored_schema(),
            primary_key: relation.primary_key.clone(),
            registry: options.registry.as_ref().map(Registry::new).transpose()?,
            has_framed_json: AtomicBool::new(false),
        })
    }

    pub(super) fn is_debezium(&self) -> bool {
        self.options.decoding.format.is_debezium()
    }

    pub(super) fn is_raw(&self) -> bool {
        self.options.decoding.format == Format::Raw
    }

    /// Whether a truncate event empties the stream. Under a pattern it would be about only some of its rows.
    pub(super) fn has_truncates(&self) -> bool {
        self.is_debezium() && !self.subscription.is_pattern()
    }

    fn reads(&self, metadata: Metadata) -> bool {
        self.options.metadata.iter().any(|(_, own)| *own == metadata)
    }

    pub(super) fn reads_headers(&self) -> bool {
        self.reads(Metadata::Headers)
    }

    /// A change event as JSON that has all but its rows: its `op`, its `source` and its `transaction`. One in Avro is
    /// empty if it is bad, or if its schema has not been [fetched](Self::fetch_schemas).
    pub(super) fn outline<'a>(&self, event: &'a [u8]) -> Cow<'a, [u8]> {
        if self.options.decoding.format != Format::DebeziumAvro {
            return event.into();
        }
        let schemas = self.registry.as_ref().map(Registry::known);
        match schema_of(event, schemas.as_deref()) {
            Ok((Registered::Avro(schema), body)) => {
                Datum::new(schema, body).event_outline().unwrap_or_default().into_bytes().into()
            }
            Ok((Registered::Json, body)) => body.into(),
            _ => Cow::default(),
        }
    }

    /// Whether an event is a truncate, or might prove one once its schema is known. It is quick for most others.
    pub(super) fn may_truncate(&self, event: &[u8]) -> bool {
        /// The string `t` in Avro.
        const OPERATION: &[u8] = b"\x02t";
        if self.options.decoding.format != Format::DebeziumAvro || memchr::memmem::find(event, OPERATION).is_none() {
            return is_truncate(event);
        }
        let outline = self.outline(event);
        outline.is_empty() || is_truncate(&outline)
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
        let KafkaOptions { topic, decoding, .. } = &self.options;
        let reads_keys = !self.primary_key.is_empty() || self.reads(Metadata::Key);
        let keys = messages.envelopes.iter().filter(|_| reads_keys).filter_map(|envelope| messages.part(&envelope.key));
        let keys = keys.filter(|key| schema_id_of(key, topic.key_format).is_some());
        let values = messages.values().map(|(_, value)| value).filter(|_| decoding.format.is_registered());
        registry.wanted(values.chain(keys))
    }
}
