//! What the schema registry says of a new stream's columns.

use std::collections::BTreeMap;

use prost_reflect::MessageDescriptor;

use super::keys::{in_envelope, schema_id_of};
use super::messages::Messages;
use super::registry::{Registered, Registry, schema_of};
use crate::catalog::{Format, RegistryOptions};
use crate::common::error::{Error, Result};
use crate::format::avro::ReaderSchema;
use crate::format::protobuf;

#[derive(Default)]
pub(super) struct RegisteredSample {
    /// Debezium's events in Avro have become JSON.
    pub messages: Messages,
    /// JSON Schema gives none, and nor do change events.
    pub reader: Option<ReaderSchema>,
    /// For change events, an empty one in Kafka Connect's envelope for each of the latest schemas.
    pub latest_events: Vec<String>,
}

/// Goes by the schemas that are registered for the topics, or else by all that the sampled messages name.
pub(super) async fn consult_registry(
    options: &RegistryOptions,
    format: Format,
    topics: &[String],
    messages: Messages,
) -> Result<RegisteredSample> {
    let registry = Registry::new(options)?;
    let mut newest_first = Vec::new();
    for topic in topics {
        newest_first.extend(registry.latest(topic).await?);
    }
    // A Protobuf file can declare several types, and only the messages tell which are sent.
    let is_settled = !newest_first.is_empty() && !newest_first.iter().any(|own| matches!(own, Registered::Protobuf(_)));
    if !is_settled || format == Format::DebeziumAvro {
        let keys = messages.envelopes.iter().filter_map(|envelope| messages.part(&envelope.key));
        let keys = keys.filter(|key| format == Format::DebeziumAvro && schema_id_of(key, None).is_some());
        registry.fetch(registry.wanted(messages.values().map(|(_, value)| value).chain(keys))).await?;
    }
    let known = registry.known();
    if newest_first.is_empty() && format != Format::DebeziumAvro {
        let by_id: BTreeMap<_, _> = known.iter().filter_map(|(id, schema)| Some((id, schema.clone().ok()?))).collect();
        newest_first = by_id.into_values().rev().collect();
    }
    if format == Format::DebeziumAvro {
        let empty_event = |latest: &Registered| match latest {
            Registered::Avro(schema) => Some(format!(r#"{{"schema":{},"payload":null}}"#, schema.connect_schema())),
            _ => None,
        };
        let as_json = |part: &[u8]| match schema_of(part, Some(&known)).ok()? {
            (Registered::Avro(schema), body) => in_envelope(schema, body).ok(),
            _ => None,
        };
        let latest_events = newest_first.iter().filter_map(empty_event).collect();
        return Ok(RegisteredSample { messages: messages.rewritten(as_json), reader: None, latest_events });
    }
    let mut sent: BTreeMap<String, MessageDescriptor> = BTreeMap::new();
    for (_, value) in messages.values() {
        if let Ok((Registered::Protobuf(schema), mut body)) = schema_of(value, Some(&known))
            && let Ok(message) = schema.take_type(&mut body)
        {
            sent.insert(message.full_name().to_owned(), message);
        }
    }
    let reader = match newest_first.first() {
        Some(Registered::Protobuf(_)) => Some(protobuf::reader_schema(&protobuf_types(&newest_first, sent))),
        _ => avro_reader(&newest_first, topics)?,
    };
    Ok(RegisteredSample { messages, reader, latest_events: Vec::new() })
}

/// The types that are `sent`, each as the newest schema with it has it. Where none is, each schema's first.
fn protobuf_types(newest_first: &[Registered], sent: BTreeMap<String, MessageDescriptor>) -> Vec<MessageDescriptor> {
    let schemas =
        newest_first.iter().filter_map(|own| if let Registered::Protobuf(own) = own { Some(own) } else { None });
    if sent.is_empty() {
        return schemas.filter_map(|schema| schema.first_message()).collect();
    }
    let mut types = Vec::new();
    for (name, message) in sent {
        let registered: Vec<_> = schemas.clone().filter_map(|schema| schema.message_named(&name)).collect();
        types.extend(if registered.is_empty() { vec![message] } else { registered });
    }
    types
}

fn avro_reader(newest_first: &[Registered], topics: &[String]) -> Result<Option<ReaderSchema>> {
    let mut reader = ReaderSchema::default();
    for registered in newest_first {
        match registered {
            Registered::Avro(schema) if !reader.add(schema) => {
                return Err(Error::new(format!("the values of topic {} are not Avro records", topics.join(", "))));
            }
            Registered::Json => return Ok(None),
            _ => {}
        }
    }
    Ok(Some(reader))
}
