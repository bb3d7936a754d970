//! Sends messages to a topic, and keeps track of whether they arrive.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};

use super::admin::TopicSettings;
use super::client::{self, Context, LoggedIn};
use super::refusal;
use super::watch::{STALL_TIME, Watch, describe};
use crate::catalog::Topic;
use crate::common::error::{Error, Result};
use crate::common::memory::{Account, Held};
use crate::common::text::plural;
use crate::connector::{Diagnostics, GivesUp};

const POLL_TIME: Duration = Duration::from_millis(5);
const QUEUE_BYTES: usize = 64 << 20;
const MIN_BUDGET: usize = 1 << 20;
/// About what librdkafka keeps with each message until that is confirmed.
const MESSAGE_OVERHEAD: u64 = 200;
/// librdkafka's limit for both a batch and a message.
const USUAL_LIMIT: usize = 1_000_000;
/// What Java's clients send, so that any topic in use is likely to take it.
const CAUTIOUS_BATCH_BYTES: usize = 16_384;

pub(super) type Producer = LoggedIn<BaseProducer<Deliveries>>;

#[derive(Default)]
pub(super) struct Deliveries {
    client: Context,
    outcomes: Mutex<Outcomes>,
}

#[derive(Default)]
struct Outcomes {
    confirmed: u64,
    confirmed_bytes: u64,
    /// Why the first message that failed did, and its size.
    failure: Option<(Code, usize)>,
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
        let mut outcomes = self.outcomes.lock();
        let (Ok(message) | Err((_, message))) = outcome;
        let bytes = message.key_len() + message.payload_len();
        let Err((error, _)) = outcome else {
            outcomes.confirmed += 1;
            outcomes.confirmed_bytes += bytes as u64 + MESSAGE_OVERHEAD;
            return;
        };
        // Messages are purged because of another's failure, which may be reported after theirs.
        if matches!(outcomes.failure, None | Some((Code::PurgeQueue | Code::PurgeInflight, _))) {
            outcomes.failure = Some((error.rdkafka_error_code().unwrap_or(Code::Fail), bytes));
        }
    }
}

/// Why messages were not delivered.
pub(super) enum Failure {
    /// Sending them again, with a new producer, may succeed.
    Passing(Error),
    /// Sending them in smaller batches may.
    LargeBatch(Error),
    StatefulOperator(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is_interrupted() { Self::Passing(error) } else { Self::StatefulOperator(error) }
    }
}

impl From<Failure> for Error {
    fn from(
        (Failure::Passing(error) | Failure::LargeBatch(error) | Failure::StatefulOperator(error)): Failure,
    ) -> Self {
        error
    }
}

/// The most bytes that a producer puts in one batch, and takes as one message.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Sizes {
    pub batch: usize,
    message: usize,
}

impl Sizes {
    pub(super) fn fitting(topic: &Topic, settings: Option<TopicSettings>) -> Self {
        let chosen = |name: &str| topic.property(name)?.parse::<usize>().ok();
        let limit = settings.and_then(|settings| settings.max_batch_bytes);
        // A batch is measured before it is compressed, which can also make it a little larger.
        let room = limit.map(|limit| (limit - limit / 16).max(1));
        let batch = match (chosen("batch.size"), room) {
            (chosen, Some(room)) => chosen.unwrap_or(USUAL_LIMIT).min(room),
            (chosen, None) => chosen.unwrap_or(CAUTIOUS_BATCH_BYTES),
        };
        let message = chosen("message.max.bytes").unwrap_or(limit.unwrap_or(0).clamp(USUAL_LIMIT, QUEUE_BYTES));
        Self { batch, message }
    }
}

pub(super) struct Sender {
    pub producer: Arc<Producer>,
    pub sizes: Sizes,
    topic: Topic,
    watch: Arc<Watch>,
    diagnostics: Arc<Diagnostics>,
    sent: u64,
    sent_bytes: u64,
    /// The messages that have not been confirmed count against the memory limit, and are kept within a budget.
    held: Held,
    budget: u64,
    /// Once `sent_bytes` is past this, they are counted again.
    count_at: u64,
    /// How many were confirmed when that last changed, or when none was outstanding.
    advanced: (u64, Instant),
    is_stalled: bool,
}

impl Sender {
    /// `more` are further defaults for its producer.
    pub(super) fn new(
        topic: &Topic,
        watch: &Arc<Watch>,
        sizes: Sizes,
        diagnostics: &Arc<Diagnostics>,
        account: &Account,
        more: &[(&str, &str)],
    ) -> Result<Self> {
        let [batch, message, queue] = [sizes.batch, sizes.message, QUEUE_BYTES / 1024].map(|size| size.to_string());
        let defaults = [
            // A message that is sent again after a fault is stored once, and in order. None is given up on.
            ("enable.idempotence", "true"),
            ("message.timeout.ms", "0"),
            // As Java's clients do, so that topics with the same keys are partitioned alike.
            ("partitioner", "murmur2_random"),
            ("linger.ms", "2"),
            ("batch.size", &batch),
            ("message.max.bytes", &message),
            ("queue.buffering.max.kbytes", &queue),
            ("socket.nagle.disable", "true"),
        ];
        let own = topic.without(&["batch.size"]);
        Ok(Self {
            producer: Arc::new(client::create(&own, &[&defaults, more].concat(), Deliveries::default())?),
            sizes,
            topic: topic.clone(),
            watch: watch.clone(),
            diagnostics: diagnostics.clone(),
            sent: 0,
            sent_bytes: 0,
            held: account.hold(0),
            budget: (account.memory().share(1) / 2).clamp(MIN_BUDGET, QUEUE_BYTES) as u64,
            count_at: 0,
            advanced: (0, Instant::now()),
            is_stalled: false,
        })
    }

    pub(super) fn flush(&mut self, gives_up: GivesUp) -> Result<(), Failure> {
        while self.unconfirmed()? > 0 {
            self.wait(gives_up)?;
        }
        Ok(())
    }

    pub(super) fn failure(&self, code: Code) -> Failure {
        let name = &self.topic.name;
        match refusal::refusal(name, code, self.watch.settings()) {
            Some(error) => Failure::StatefulOperator(error),
            None => Failure::Passing(Error::new(format!("cannot write to topic `{name}`: {code}"))),
        }
    }

    /// Of a message of so many bytes.
    fn delivery_failure(&self, code: Code, bytes: usize) -> Failure {
        /// What a batch of one message takes beyond its key and value, at most.
        const FRAMING_BYTES: usize = 128;
        match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge if bytes + FRAMING_BYTES >= self.sizes.batch => {
                Failure::StatefulOperator(refusal::large_message(&self.topic.name, bytes, self.watch.settings()))
            }
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                Failure::LargeBatch(refusal::large_batch(&self.topic.name, self.sizes.batch))
            }
            _ => self.failure(code),
        }
    }

    /// Of a message that the producer itself would not take.
    fn local_failure(&self, code: Code, bytes: usize) -> Failure {
        let settings = self.watch.settings();
        let limit = settings.and_then(|settings| settings.max_batch_bytes);
        match code {
            Code::MessageSizeTooLarge if limit.is_some_and(|limit| limit <= self.sizes.message) => {
                Failure::StatefulOperator(refusal::large_message(&self.topic.name, bytes, settings))
            }
            Code::MessageSizeTooLarge => {
                Failure::StatefulOperator(refusal::large_for_producer(&self.topic.name, bytes, self.sizes.message))
            }
            Code::Fatal => self.failure(self.producer.client().fatal_error().map_or(code, |(cause, _)| cause)),
            _ => self.failure(code),
        }
    }

    pub(super) fn send(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, gives_up: GivesUp) -> Result<(), Failure> {
        let bytes = key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len);
        loop {
            let mut record = BaseRecord::<[u8], [u8]>::to(&self.topic.name);
            (record.key, record.payload) = (key, value);
            match self.producer.send(record).map_err(|(error, _)| error.rdkafka_error_code().unwrap_or(Code::Fail)) {
                Ok(()) => break,
                Err(Code::QueueFull) => self.wait(gives_up)?,
                Err(code) => {
                    // An earlier message's failure may be the cause.
                    self.unconfirmed()?;
                    return Err(self.local_failure(code, bytes));
                }
            }
        }
        self.sent += 1;
        self.sent_bytes += bytes as u64 + MESSAGE_OVERHEAD;
        if self.sent_bytes > self.count_at {
            self.count_at = self.sent_bytes + self.budget / 16;
            self.unconfirmed()?;
            while self.unconfirmed_bytes() > self.budget {
                self.wait(gives_up)?;
            }
        }
        Ok(())
    }

    fn unconfirmed_bytes(&self) -> u64 {
        self.sent_bytes - self.producer.context().outcomes.lock().confirmed_bytes
    }

    fn wait(&mut self, gives_up: GivesUp) -> Result<(), Failure> {
        self.producer.poll(POLL_TIME);
        match self.unconfirmed()? {
            count @ 1.. if gives_up() => {
                let lost = format!("{} did not reach topic `{}`", plural(count, "message"), self.topic.name);
                Err(Failure::Passing(Error::new(lost)))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn unconfirmed(&mut self) -> Result<u64, Failure> {
        self.watch.check()?;
        let context = self.producer.context();
        let confirmed = loop {
            let before = context.outcomes.lock().confirmed;
            self.producer.poll(Duration::ZERO);
            let Outcomes { confirmed, failure, .. } = *context.outcomes.lock();
            match failure {
                Some((code, bytes)) => return Err(self.delivery_failure(code, bytes)),
                None if confirmed == before => break confirmed,
                None => {}
            }
        };
        self.held.resize(self.unconfirmed_bytes() as usize);
        if confirmed == self.sent || confirmed != self.advanced.0 {
            self.advanced = (confirmed, Instant::now());
        }
        let is_stalled = self.advanced.1.elapsed() >= STALL_TIME;
        if std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled {
            let reason = || context.client.last_reason().unwrap_or_else(|| "it does not answer".into());
            self.diagnostics.set_wait(&describe(&self.topic), is_stalled.then(reason));
        }
        Ok(self.sent - confirmed)
    }
}
