//! Writes a result to a topic as JSON: appends, upserts with tombstones, or Debezium's change events.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::client::{self, Context};
use crate::catalog::{Format, Topic};
use crate::change::ChangeBatch;
use crate::connector::columns::{field_names, find_field};
use crate::connector::format::{JsonWriter, debezium};
use crate::connector::{GivesUp, Journal, Writer};
use crate::error::{Error, Explained, Result};
use crate::sql::Name;
use crate::text::{plural, shorten};

/// How long a broker is given to create the topic.
const CREATION_TIME: Duration = Duration::from_secs(4);
/// With messages unconfirmed for this long, the sink is said to be waiting.
const STALL_TIME: Duration = Duration::from_secs(3);
const POLL_TIME: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Deliveries {
    client: Context,
    /// How many the broker has confirmed, and why the first that failed did.
    outcomes: Mutex<(u64, Option<KafkaError>)>,
}

impl ClientContext for Deliveries {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.client.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult, (): ()) {
        let (confirmed, failure) = &mut *self.outcomes.lock();
        match outcome {
            Ok(_) => *confirmed += 1,
            Err((error, _)) => _ = failure.get_or_insert_with(|| error.clone()),
        }
    }
}

/// Sends messages, and keeps track of whether they arrive.
struct Sender {
    producer: BaseProducer<Deliveries>,
    topic: Topic,
    journal: Arc<Journal>,
    sent: u64,
    /// How many were confirmed when that last changed, or when none was outstanding.
    advanced: (u64, Instant),
    is_stalled: bool,
}

impl Sender {
    fn failed(&self, error: &KafkaError) -> Error {
        let reason = error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string());
        let failed = Error::new(format!("cannot write to topic `{}`: {reason}", self.topic.name));
        match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge) => {
                failed.help("raise 'kafka.message.max.bytes', and the topic's max.message.bytes")
            }
            _ => failed,
        }
    }

    fn send(&mut self, key: Option<&str>, value: Option<&str>, gives_up: GivesUp) -> Result<()> {
        loop {
            let mut record = BaseRecord::<str, str>::to(&self.topic.name);
            (record.key, record.payload) = (key, value);
            match self.producer.send(record).map_err(|(error, _)| error) {
                Ok(()) => break,
                Err(KafkaError::MessageProduction(Code::QueueFull)) => self.wait(gives_up)?,
                Err(error) => return Err(self.failed(&error)),
            }
        }
        self.sent += 1;
        Ok(())
    }

    fn wait(&mut self, gives_up: GivesUp) -> Result<()> {
        self.producer.poll(POLL_TIME);
        match self.unconfirmed()? {
            count @ 1.. if gives_up() => {
                Err(Error::new(format!("{} did not reach topic `{}`", plural(count, "message"), self.topic.name)))
            }
            _ => Ok(()),
        }
    }

    fn unconfirmed(&mut self) -> Result<u64> {
        let context = self.producer.context();
        let confirmed = loop {
            let before = context.outcomes.lock().0;
            self.producer.poll(Duration::ZERO);
            match &*context.outcomes.lock() {
                (_, Some(error)) => return Err(self.failed(error)),
                (confirmed, None) if *confirmed == before => break before,
                _ => {}
            }
        };
        if confirmed == self.sent || confirmed != self.advanced.0 {
            self.advanced = (confirmed, Instant::now());
        }
        let is_stalled = self.advanced.1.elapsed() >= STALL_TIME;
        if std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled {
            let reason = || context.client.last_reason().unwrap_or_else(|| "it does not answer".into());
            self.journal.set_wait(
                &format!("Kafka at {} (sink to `{}`)", self.topic.brokers, self.topic.name),
                is_stalled.then(reason),
            );
        }
        Ok(self.sent - confirmed)
    }
}

pub struct TopicWriter {
    sender: Sender,
    is_debezium: bool,
    values: JsonWriter,
    /// The key's columns, if it has any.
    key: Option<(Vec<usize>, JsonWriter)>,
    /// Where a key stands for its row, the keys that have one.
    live_keys: Option<HashSet<Box<str>>>,
}

/// What an epoch did to one key.
#[derive(Default)]
struct Update<'a> {
    before: Option<&'a str>,
    after: Option<&'a str>,
    insertions: i64,
}

impl TopicWriter {
    pub fn create(
        topic: &Topic,
        format: Format,
        key: &[Name],
        schema: &SchemaRef,
        retracts: bool,
        journal: &Arc<Journal>,
    ) -> Result<Self> {
        let (is_debezium, names) = (format == Format::DebeziumJson, field_names(schema));
        if retracts && key.is_empty() && !is_debezium {
            return Err(Error::new("this result can retract rows, which plain JSON messages cannot say")
                .help("add key = 'column, ...' for upserts and tombstones, or format = 'debezium-json'"));
        }
        let position = |name: &Name| {
            let missing = || {
                Error::new(format!("the result has no column `{name}` for the key"))
                    .at(name.span)
                    .suggest(&name.text, &names)
            };
            find_field(&name.text, &names).ok_or_else(missing)
        };
        let columns: Vec<usize> = key.iter().map(position).collect::<Result<_>>()?;
        let defaults = [
            // A message that is sent again after a fault is stored once, and in order. None is given up on.
            ("enable.idempotence", "true"),
            ("message.timeout.ms", "0"),
            // As Java's clients do, so that topics with the same keys are partitioned alike.
            ("partitioner", "murmur2_random"),
            ("linger.ms", "2"),
            ("queue.buffering.max.kbytes", "65536"),
            ("socket.nagle.disable", "true"),
        ];
        let producer: BaseProducer<Deliveries> = client::create(topic, &defaults, Deliveries::default())?;
        client::connect(
            producer.client(),
            &producer.context().client,
            || producer.poll(POLL_TIME),
            topic,
            CREATION_TIME,
        )?;
        Ok(Self {
            sender: Sender {
                producer,
                topic: topic.clone(),
                journal: journal.clone(),
                sent: 0,
                advanced: (0, Instant::now()),
                is_stalled: false,
            },
            is_debezium,
            values: JsonWriter::new(schema),
            live_keys: (retracts && !columns.is_empty()).then(HashSet::new),
            key: if columns.is_empty() {
                None
            } else {
                Some((columns.clone(), JsonWriter::new(&schema.project(&columns).explained()?)))
            },
        })
    }

    /// One message for each key that the epoch changed.
    fn send_updates(&mut self, rows: &[(Option<&str>, &str, i64)], gives_up: GivesUp) -> Result<()> {
        let (mut places, mut updates) = (HashMap::new(), Vec::<(&str, Update)>::new());
        for &(key, value, diff) in rows {
            let key = key.unwrap_or_default();
            let at = *places.entry(key).or_insert(updates.len());
            updates.extend((at == updates.len()).then(|| (key, Update::default())));
            let update = &mut updates[at].1;
            *(if diff < 0 { &mut update.before } else { &mut update.after }) = Some(value);
            update.insertions += diff.max(0);
        }
        let live_keys = self.live_keys.get_or_insert_default();
        for (key, Update { before, after, insertions }) in &updates {
            let is_unique = match (before, after) {
                (None, _) => live_keys.insert((*key).into()),
                (_, None) => live_keys.remove(*key),
                _ => true,
            };
            if !is_unique || *insertions > 1 {
                return Err(Error::new(format!("the result has more than one row with the key {}", shorten(key, 100)))
                    .help("choose columns that tell its rows apart, or use format = 'debezium-json' with no key"));
            }
        }
        for (key, Update { before, after, .. }) in updates {
            if self.is_debezium {
                self.sender.send(Some(key), Some(&debezium::event(before, after)), gives_up)?;
            }
            if !self.is_debezium || after.is_none() {
                self.sender.send(Some(key), after, gives_up)?;
            }
        }
        Ok(())
    }

    /// One message for each insertion and each retraction.
    fn send_each(&mut self, rows: &[(Option<&str>, &str, i64)], gives_up: GivesUp) -> Result<()> {
        let in_order = rows.iter().filter(|row| row.2 < 0).chain(rows.iter().filter(|row| row.2 > 0));
        for &(key, value, diff) in in_order {
            let event = self
                .is_debezium
                .then(|| debezium::event(Some(value).filter(|_| diff < 0), Some(value).filter(|_| diff > 0)));
            // With the row as its key, a retraction goes to the partition that its insertion went to.
            let key = key.or(self.is_debezium.then_some(value));
            (0..diff.unsigned_abs())
                .try_for_each(|_| self.sender.send(key, Some(event.as_deref().unwrap_or(value)), gives_up))?;
        }
        Ok(())
    }
}

impl Writer for TopicWriter {
    fn write(&mut self, batches: &[ChangeBatch], gives_up: GivesUp) -> Result<()> {
        self.sender.unconfirmed()?;
        let mut texts = Vec::new();
        for changes in batches {
            let keys =
                self.key.as_ref().map(|(columns, keys)| keys.lines(&changes.project(columns)?.rows)).transpose()?;
            texts.push((keys.unwrap_or_default(), self.values.lines(&changes.rows)?));
        }
        let mut rows = Vec::new();
        for ((keys, values), changes) in texts.iter().zip(batches) {
            let mut keys = keys.lines();
            rows.extend(values.lines().enumerate().map(|(row, value)| (keys.next(), value, changes.diff(row))));
        }
        if self.live_keys.is_some() { self.send_updates(&rows, gives_up) } else { self.send_each(&rows, gives_up) }
    }

    fn tend(&mut self) -> Result<bool> {
        Ok(self.sender.unconfirmed()? > 0)
    }

    fn flush(&mut self, gives_up: GivesUp) -> Result<()> {
        while self.sender.unconfirmed()? > 0 {
            self.sender.wait(gives_up)?;
        }
        Ok(())
    }
}
