//! Checks that a topic can be reached, and infers its columns from its latest messages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde_json::Value;

use super::blocking::unless_cancelled;
use super::client;
use super::fetcher::{Fetched, Fetcher};
use super::messages::Messages;
use super::metadata::check_headers;
use super::reader_schema::{RegisteredSample, consult_registry};
use super::subscription::Subscription;
use crate::catalog::{Bound, Decoding, Format, KafkaOptions, Metadata};
use crate::common::error::{Error, Result};
use crate::common::io::runtime;
use crate::common::work::Work;
use crate::connector::{Diagnostics, file};
use crate::format::avro::ReaderSchema;
use crate::format::columns::find_field;
use crate::format::debezium::{connector_of, mongo};
use crate::format::framing::unframed_object;
use crate::format::{check_readable, csv, json_rows};
use crate::repr::types::TIMESTAMP;
use crate::sql::Name;

const MESSAGES_SAMPLED: i64 = 1000;
const SAMPLING_TIME: Duration = Duration::from_secs(3);
/// The columns that are metadata by their names alone. The last is so only under a pattern.
static USUAL_METADATA: [(&str, Metadata, DataType); 5] = [
    ("_key", Metadata::Key, DataType::Utf8),
    ("_partition", Metadata::Partition, DataType::Int32),
    ("_offset", Metadata::Offset, DataType::Int64),
    ("_timestamp", Metadata::Timestamp, TIMESTAMP),
    ("_topic", Metadata::Topic, DataType::Utf8),
];

pub(in crate::connector) fn resolve(
    options: &mut KafkaOptions,
    declared: Option<SchemaRef>,
    key: &[Name],
    diagnostics: &Diagnostics,
) -> Result<SchemaRef> {
    declared.iter().try_for_each(|schema| check_readable(schema))?;
    let subscription = Subscription::new(&options.topic, options.pattern.as_ref());
    let usual_metadata =
        USUAL_METADATA.iter().filter(|(_, own, _)| *own != Metadata::Topic || subscription.is_pattern());
    for column in declared.iter().flat_map(|schema| schema.fields()) {
        let name = column.name();
        match options.metadata.iter().find(|(own, _)| own == name) {
            Some((_, Metadata::Headers)) => check_headers(column)?,
            Some(_) => {}
            None => {
                let implied = usual_metadata.clone().find(|(own, ..)| own.eq_ignore_ascii_case(name));
                options.metadata.extend(implied.map(|(_, metadata, _)| (name.clone(), *metadata)));
            }
        }
    }
    let (source, format) = (subscription.source(), options.decoding.format);
    let (own, registry) = (subscription.clone(), options.registry.clone().filter(|_| format.is_registered()));
    let RegisteredSample { messages, reader: registered, latest_events } = unless_cancelled(move || {
        let messages = sample(&own)?;
        match registry {
            Some(registry) => runtime()?.block_on(consult_registry(&registry, format, &own.topics(), messages)),
            None => Ok(RegisteredSample { messages, ..RegisteredSample::default() }),
        }
    })?;
    if subscription.topics().is_empty() {
        diagnostics.warn(format!("no topic matches '{}' yet; a pattern must match a whole name", options.topic.name));
    }
    let has_types = registered.is_some();
    let is_in_value = |name: &&String| options.metadata.iter().all(|(column, _)| column != *name);
    // An envelope's schema gives the types of a plain row as it does those of an event's.
    let mut records = json_rows::Sample::new(if options.decoding.has_schemas { Format::DebeziumJson } else { format });
    let inferred = match (options.decoding.format, registered) {
        (_, Some(ReaderSchema { columns, fields })) => {
            options.decoding.reader_fields = fields;
            columns.iter().map(|column| Field::clone(column)).collect()
        }
        (Format::Csv, _) => csv_fields(&mut options.decoding, &messages, &source)?,
        (Format::Raw, _) => {
            let columns =
                declared.iter().flat_map(|schema| schema.fields()).map(|field| field.name()).filter(is_in_value);
            if columns.filter(|name| key.iter().all(|part| part.text != **name)).count() > 1 {
                return Err(Error::new("a raw value is one column, and the stream has several")
                    .help("the others can be METADATA, or the PRIMARY KEY, which the message's key then gives"));
            }
            let is_text = messages.values().all(|(_, value)| str::from_utf8(value).is_ok());
            vec![Field::new("value", if is_text { DataType::Utf8 } else { DataType::Binary }, true)]
        }
        _ => {
            for event in &latest_events {
                records.add(event.as_bytes(), || source.clone());
            }
            messages.values().for_each(|(number, value)| {
                records
                    .add(unframed_object(value), || format!("{source}, {}", messages.position(number, &subscription)))
            });
            Vec::new()
        }
    };
    let mut fields: Vec<Field> = match declared {
        Some(schema) => {
            inferred.iter().filter(|_| has_types).for_each(|field| records.add_field(field));
            records.warn_of_missing(
                schema
                    .fields()
                    .iter()
                    .map(|field| field.name())
                    .filter(is_in_value)
                    .filter(|name| key.iter().all(|part| part.text != **name)),
                &source,
                diagnostics,
            );
            schema.fields().iter().map(|field| Field::clone(field)).collect()
        }
        None => {
            inferred.iter().for_each(|field| records.add_field(field));
            records.remarks().into_iter().for_each(|remark| diagnostics.warn(format!("{source}: {remark}")));
            records.infer(&source)?.fields().iter().map(|field| Field::clone(field)).collect()
        }
    };
    if format.is_debezium() && options.decoding.inferred && key.is_empty() {
        options.inferred_key = key_of_events(&messages, &fields).unwrap_or_default();
    }
    if options.adds_metadata {
        for (name, metadata, data_type) in usual_metadata {
            if fields.iter().all(|field| field.name() != name) {
                fields.push(Field::new(*name, data_type.clone(), true));
                options.metadata.push((name.to_string(), *metadata));
            }
        }
    }
    Ok(Arc::new(Schema::new(fields)))
}

/// The last messages of each partition, or the first if those hold no values.
fn sample(subscription: &Arc<Subscription>) -> Result<Messages> {
    let (inquirer, started) = (client::inquirer(&subscription.topic)?, Instant::now());
    let count = subscription.connect(&inquirer)?.partitions;
    let firsts = subscription.offsets_or_error(&inquirer, count, Bound::Earliest)?;
    let ends = subscription.offsets_or_error(&inquirer, count, Bound::Latest)?;
    let share = (MESSAGES_SAMPLED / count.max(1) as i64).max(4);
    let tails: Vec<i64> = firsts.iter().zip(&ends).map(|(first, end)| (end - share).max(*first)).collect();
    let mut messages = read_from(subscription, &tails, &ends, started)?;
    if messages.values().next().is_none() && tails != firsts {
        messages = read_from(subscription, &firsts, &ends, started)?;
    }
    client::close_later(inquirer);
    Ok(messages)
}

fn read_from(subscription: &Arc<Subscription>, starts: &[i64], ends: &[i64], started: Instant) -> Result<Messages> {
    let mut open: Vec<usize> = (0..starts.len()).filter(|&partition| starts[partition] < ends[partition]).collect();
    let mut messages = Messages::default();
    if open.is_empty() {
        return Ok(messages);
    }
    let consumer = Fetcher::new(subscription, Work::current().as_ref().map(|work| &**work.account().memory()), None)?;
    consumer.assign(&open.iter().map(|&partition| (partition, starts[partition])).collect::<Vec<_>>())?;
    while !open.is_empty() && !Messages::are_full(std::slice::from_ref(&messages)) && started.elapsed() < SAMPLING_TIME
    {
        let finished = match consumer.poll(Duration::from_millis(50)) {
            Some(Fetched::Message(partition, message)) => {
                messages.push(partition, &message, false);
                (message.offset() + 1 >= ends[partition]).then_some(partition)
            }
            Some(Fetched::End(partition)) => Some(partition),
            _ => None,
        };
        open.retain(|&partition| Some(partition) != finished);
    }
    Ok(messages)
}

/// The columns that the key of every sampled change event names, if they all name the same ones.
fn key_of_events(messages: &Messages, columns: &[Field]) -> Option<Vec<String>> {
    let names: Vec<String> = columns.iter().map(|column| column.name().clone()).collect();
    let key_of = |key: &[u8], event: &[u8]| -> Option<Vec<String>> {
        let connector = str::from_utf8(unframed_object(event)).ok().and_then(connector_of);
        if connector == Some("mongodb") {
            return Some(vec![names[find_field(mongo::ID, &names)?].clone()]);
        }
        let key: Value = serde_json::from_slice(unframed_object(key)).ok()?;
        let key = key.get("schema").and(key.get("payload")).unwrap_or(&key).as_object()?;
        // A sink with no key gives the whole row as one, and such rows can repeat.
        if connector.is_none() && key.len() == names.len() || key.values().any(Value::is_null) {
            return None;
        }
        key.keys().map(|field| Some(names[find_field(field, &names)?].clone())).collect()
    };
    // A truncate has no key.
    let events = messages.envelopes.iter().filter_map(|own| messages.part(&own.key).zip(messages.part(&own.value)));
    let mut keys = events.map(|(key, event)| key_of(key, event));
    let first = keys.next()??;
    keys.all(|other| other.as_ref() == Some(&first)).then_some(first)
}

fn csv_fields(decoding: &mut Decoding, messages: &Messages, source: &str) -> Result<Vec<Field>> {
    let lines: Vec<u8> = messages
        .values()
        .flat_map(|(_, value)| [value.strip_suffix(b"\n").unwrap_or(value), b"\n"])
        .flatten()
        .copied()
        .collect();
    if lines.is_empty() {
        return Ok(Vec::new());
    }
    decoding.delimiter = decoding.delimiter.or_else(|| Some(csv::likeliest_delimiter(&lines, decoding.quoting)));
    if !decoding.inferred {
        return Ok(Vec::new());
    }
    let schema = file::infer_from_text(lines, &Decoding { header: Some(false), ..decoding.clone() }, source)?;
    Ok(schema.fields().iter().map(|field| Field::clone(field)).collect())
}
