//! Checks that a topic can be reached, and infers its columns from its latest messages.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rdkafka::error::KafkaError;
use serde_json::Value;

use super::blocking::unless_cancelled;
use super::client;
use super::fetcher::Fetcher;
use super::messages::Messages;
use super::registry::{Registered, Registry};
use crate::catalog::{Bound, Decoding, Format, KafkaOptions, Metadata, Topic};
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

pub(in crate::connector) fn resolve(
    options: &mut KafkaOptions,
    declared: Option<SchemaRef>,
    key: &[Name],
    diagnostics: &Diagnostics,
) -> Result<SchemaRef> {
    declared.iter().try_for_each(|schema| check_readable(schema))?;
    for name in declared.iter().flat_map(|schema| schema.fields()).map(|field| field.name()) {
        let implied = name
            .strip_prefix('_')
            .and_then(Metadata::named)
            .filter(|_| options.metadata.iter().all(|(column, _)| column != name));
        options.metadata.extend(implied.map(|metadata| (name.clone(), metadata)));
    }
    let source = format!("topic {}", options.topic.name);
    let topic = options.topic.clone();
    let registry = options.registry.clone().filter(|_| options.decoding.format == Format::Avro);
    let (messages, registered) = unless_cancelled(move || {
        let messages = sample(&topic)?;
        let registered = match registry {
            Some(registry) => runtime()?.block_on(reader_schema(&Registry::new(&registry)?, &topic, &messages))?,
            None => None,
        };
        Ok((messages, registered))
    })?;
    let is_avro = registered.is_some();
    let is_in_value = |name: &&String| options.metadata.iter().all(|(column, _)| column != *name);
    let mut records = json_rows::Sample::new(options.decoding.format);
    let inferred = match (options.decoding.format, registered) {
        (_, Some(ReaderSchema { columns, fields })) => {
            options.decoding.reader_fields = fields;
            columns.iter().map(|column| Field::clone(column)).collect()
        }
        (Format::Csv, _) => csv_fields(&mut options.decoding, &messages, &source)?,
        _ => {
            messages.values().for_each(|(number, value)| {
                records.add(unframed_object(value), || format!("{source}, {}", messages.position(number)))
            });
            Vec::new()
        }
    };
    let mut fields: Vec<Field> = match declared {
        Some(schema) => {
            inferred.iter().filter(|_| is_avro).for_each(|field| records.add_field(field));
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
    if options.decoding.format == Format::DebeziumJson && options.decoding.inferred && key.is_empty() {
        options.inferred_key = key_of_events(&messages, &fields).unwrap_or_default();
    }
    if options.adds_metadata {
        for ((name, metadata), data_type) in
            Metadata::ALL.into_iter().zip([DataType::Utf8, DataType::Int32, DataType::Int64, TIMESTAMP])
        {
            let name = format!("_{name}");
            if fields.iter().all(|field| *field.name() != name) {
                fields.push(Field::new(&name, data_type, true));
                options.metadata.push((name, metadata));
            }
        }
    }
    Ok(Arc::new(Schema::new(fields)))
}

/// The last messages of each partition, or the first if those hold no values.
fn sample(topic: &Topic) -> Result<Messages> {
    let (inquirer, started) = (client::inquirer(topic)?, Instant::now());
    let count = client::connect_consumer(&inquirer, topic)?.partitions;
    let firsts = client::offsets_or_error(&inquirer, topic, count, Bound::Earliest)?;
    let ends = client::offsets_or_error(&inquirer, topic, count, Bound::Latest)?;
    let share = (MESSAGES_SAMPLED / count as i64).max(4);
    let tails: Vec<i64> = firsts.iter().zip(&ends).map(|(first, end)| (end - share).max(*first)).collect();
    let mut messages = read_from(topic, &tails, &ends, started)?;
    if messages.values().next().is_none() && tails != firsts {
        messages = read_from(topic, &firsts, &ends, started)?;
    }
    client::close_later(inquirer);
    Ok(messages)
}

fn read_from(topic: &Topic, starts: &[i64], ends: &[i64], started: Instant) -> Result<Messages> {
    let mut open: Vec<usize> = (0..starts.len()).filter(|&partition| starts[partition] < ends[partition]).collect();
    let mut messages = Messages::default();
    if open.is_empty() {
        return Ok(messages);
    }
    let consumer = Fetcher::new(topic, Work::current().as_ref().map(|work| &**work.account().memory()), None)?;
    client::assign(&consumer, &topic.name, open.iter().map(|&partition| (partition, starts[partition])))?;
    while !open.is_empty() && !Messages::are_full(std::slice::from_ref(&messages)) && started.elapsed() < SAMPLING_TIME
    {
        let finished = match consumer.poll(Duration::from_millis(50)) {
            Some(Ok(message)) => {
                use rdkafka::Message;
                messages.push(&message);
                Some(message.partition() as usize).filter(|&partition| message.offset() + 1 >= ends[partition])
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => Some(partition as usize),
            _ => None,
        };
        open.retain(|&partition| Some(partition) != finished);
    }
    Ok(messages)
}

/// By the topic's registered schema, or else by all that the sampled messages name. JSON Schema gives none.
async fn reader_schema(registry: &Registry, topic: &Topic, messages: &Messages) -> Result<Option<ReaderSchema>> {
    let newest_first = match registry.latest(&topic.name).await? {
        Some(latest) => vec![latest],
        None => {
            registry.fetch(registry.wanted(messages.values().map(|(_, value)| value))).await?;
            let known = registry.known();
            let by_id: BTreeMap<_, _> =
                known.iter().filter_map(|(id, schema)| Some((id, schema.clone().ok()?))).collect();
            by_id.into_values().rev().collect()
        }
    };
    let mut reader = ReaderSchema::default();
    for registered in newest_first {
        let Registered::Avro(schema) = registered else { return Ok(None) };
        if !reader.add(&schema) {
            return Err(Error::new(format!("the values of topic {} are not Avro records", topic.name)));
        }
    }
    Ok(Some(reader))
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
