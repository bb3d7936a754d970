//! Sends messages to a topic, and keeps track of whether they arrive.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::client::{self, Context};
use crate::catalog::Topic;
use crate::connector::{GivesUp, Journal};
use crate::error::{Error, Result};
use crate::text::plural;

/// How long a broker is given to create the topic.
const CREATION_TIME: Duration = Duration::from_secs(4);
/// With messages unconfirmed for this long, the sink is said to be waiting.
const STALL_TIME: Duration = Duration::from_secs(3);
const POLL_TIME: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Deliveries {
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

pub(super) struct Sender {
    pub producer: BaseProducer<Deliveries>,
    topic: Topic,
    journal: Arc<Journal>,
    sent: u64,
    /// How many were confirmed when that last changed, or when none was outstanding.
    advanced: (u64, Instant),
    is_stalled: bool,
}

impl Sender {
    /// `more` are further defaults for its producer.
    pub(super) fn new(topic: &Topic, journal: &Arc<Journal>, more: &[(&str, &str)]) -> Result<Self> {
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
        let producer = client::create(topic, &[&defaults, more].concat(), Deliveries::default())?;
        Ok(Self {
            producer,
            topic: topic.clone(),
            journal: journal.clone(),
            sent: 0,
            advanced: (0, Instant::now()),
            is_stalled: false,
        })
    }

    /// It is an error unless the topic can be reached within seconds.
    pub(super) fn connect(&self) -> Result<()> {
        let producer = &self.producer;
        client::connect(
            producer.client(),
            &producer.context().client,
            || producer.poll(POLL_TIME),
            &self.topic,
            CREATION_TIME,
        )
        .map(drop)
    }

    /// Why the first message that could not be delivered was not.
    pub(super) fn delivery_failure(&self) -> Option<KafkaError> {
        self.producer.context().outcomes.lock().1.clone()
    }

    pub(super) fn flush(&mut self, gives_up: GivesUp) -> Result<()> {
        while self.unconfirmed()? > 0 {
            self.wait(gives_up)?;
        }
        Ok(())
    }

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

    pub(super) fn send(&mut self, key: Option<&str>, value: Option<&str>, gives_up: GivesUp) -> Result<()> {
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

    pub(super) fn unconfirmed(&mut self) -> Result<u64> {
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
            self.journal.set_wait(&describe(&self.topic), is_stalled.then(reason));
        }
        Ok(self.sent - confirmed)
    }
}

/// What a sink that is held up waits for.
pub(super) fn describe(topic: &Topic) -> String {
    format!("Kafka at {} (sink to `{}`)", topic.brokers, topic.name)
}
