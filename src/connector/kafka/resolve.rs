//! Checks that a topic can be reached, and infers its columns from its latest messages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rdkafka::error::KafkaError;

use super::blocking::unless_cancelled;
use super::client;
use super::fetcher::Fetcher;
use super::messages::Messages;
use super::registry::Registry;
use crate::catalog::{Bound, Decoding, Format, KafkaOptions, Metadata, Topic};
use crate::connector::{Journal, file};
use crate::error::{Error, Result};
use crate::format::{check_readable, csv, json};
use crate::sql::Name;
use crate::types::TIMESTAMP;

const MESSAGES_SAMPLED: i64 = 1000;
const SAMPLING_TIME: Duration = Duration::from_secs(3);

pub(in crate::connector) fn resolve(
    options: &mut KafkaOptions,
    declared: Option<SchemaRef>,
    key: &[Name],
    journal: &Journal,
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
    let (topic, registry) = (options.topic.clone(), options.registry.clone());
    let (messages, registered) = unless_cancelled(move || {
        let messages = sample(&topic)?;
        let registered =
            registry.map(|registry| avro_fields(&Registry::new(&registry)?, &topic, &messages)).transpose()?;
        Ok((messages, registered))
    })?;
    let is_in_value = |name: &&String| options.metadata.iter().all(|(column, _)| column != *name);
    let mut records = json::Sample::new(options.decoding.format);
    let inferred = match (options.decoding.format, registered) {
        (_, Some(fields)) => fields,
        (Format::Csv, _) => csv_fields(&mut options.decoding, &messages, &source)?,
        _ => {
            messages
                .values()
                .for_each(|(number, value)| records.add(value, || format!("{source}, {}", messages.position(number))));
            Vec::new()
        }
    };
    let mut fields: Vec<Field> = match declared {
        Some(schema) => {
            inferred.iter().filter(|_| options.registry.is_some()).for_each(|field| records.add_field(field));
            records.warn_of_missing(
                schema
                    .fields()
                    .iter()
                    .map(|field| field.name())
                    .filter(is_in_value)
                    .filter(|name| key.iter().all(|part| part.text != **name)),
                &source,
                journal,
            );
            schema.fields().iter().map(|field| Field::clone(field)).collect()
        }
        None => {
            inferred.iter().for_each(|field| records.add_field(field));
            records.infer(&source)?.fields().iter().map(|field| Field::clone(field)).collect()
        }
    };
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
    let consumer = Fetcher::new(topic)?;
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
    client::close_later(consumer);
    Ok(messages)
}

/// By the topic's newest schema: the registered one, or else the newest that a sampled message names.
fn avro_fields(registry: &Registry, topic: &Topic, messages: &Messages) -> Result<Vec<Field>> {
    let mut schema = registry.latest(&topic.name)?;
    if schema.is_none() {
        registry.fetch(messages.values().map(|(_, value)| value))?;
        let known = registry.known();
        schema = known
            .iter()
            .filter_map(|(id, schema)| Some((id, schema.clone().ok()?)))
            .max_by_key(|(id, _)| *id)
            .map(|(_, schema)| schema);
    }
    let not_records = || Error::new(format!("the values of topic {} are not Avro records", topic.name));
    schema.map_or(Ok(Vec::new()), |schema| schema.fields().ok_or_else(not_records))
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
