//! Connects to a cluster, asks it about a topic, and puts librdkafka's errors into our words.

use std::ops::Deref;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::bindings::rd_kafka_t;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::oauth::{self, Lease, Login};
use crate::catalog::Topic;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::{first_sentence, shorten};
use crate::connector::task::ClosedLater;

/// How long a statement waits for a cluster that does not answer.
pub(super) const CONNECT_TIME: Duration = Duration::from_secs(6);
pub(super) const REQUEST_TIME: Duration = Duration::from_secs(3);
/// How long a topic that is missing is waited for, since the broker may be creating it.
pub(super) const USUAL_PATIENCE: Duration = Duration::from_millis(300);
/// Only a sink that is being created heeds the user's setting of this.
pub(super) const CREATES_TOPICS: &str = "allow.auto.create.topics";

/// Keeps the last error that a client reported.
#[derive(Default)]
pub(super) struct Context {
    last_error: Mutex<Option<(Option<Code>, String)>>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        // These say less than the error that came before them, or are no error.
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            *self.last_error.lock() = Some((error.rdkafka_error_code(), reason.to_owned()));
        }
    }
}

impl ConsumerContext for Context {}

impl Context {
    pub(super) fn last_reason(&self) -> Option<String> {
        let reason = self.last_error.lock().clone()?.1;
        Some(shorten(reason.split(" (after ").next().unwrap_or_default(), 240).into_owned())
    }

    fn is_refused(&self) -> bool {
        let last_error = self.last_error.lock();
        last_error.as_ref().is_some_and(|(code, _)| {
            matches!(code, Some(Code::Authentication | Code::SaslAuthenticationFailed | Code::SSL))
        })
    }
}

/// A client, with what keeps it logged in.
pub(super) struct LoggedIn<T> {
    /// It comes first, so that it is dropped before the client.
    _lease: Option<Lease>,
    client: T,
}

impl<T> Deref for LoggedIn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

pub(super) type Consumer = LoggedIn<BaseConsumer<Context>>;

impl Consumer {
    /// `wake` is told of each event that finds its queue empty.
    pub(super) fn on_events(&mut self, wake: impl Fn() + Send + Sync + 'static) {
        self.client.set_nonempty_callback(wake);
    }
}

pub(super) trait Native {
    fn native(&self) -> *mut rd_kafka_t;
}

impl Native for BaseConsumer<Context> {
    fn native(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext> Native for BaseProducer<C> {
    fn native(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

/// `defaults` give way to the user's properties.
pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<C> + Native>(
    topic: &Topic,
    defaults: &[(&str, &str)],
    context: C,
) -> Result<LoggedIn<T>> {
    let login = Login::of(topic)?;
    let client: T = configured(&topic.without(&oauth::PROPERTIES), defaults, context)?;
    // SAFETY: the two stay together, and the lease is dropped first.
    let lease = login.map(|login| unsafe { login.lease(client.native()) }).transpose()?;
    Ok(LoggedIn { _lease: lease, client })
}

fn configured<C: ClientContext, T: FromClientConfigAndContext<C>>(
    topic: &Topic,
    defaults: &[(&str, &str)],
    context: C,
) -> Result<T> {
    // Started by librdkafka, OpenSSL would free its state as the process exits, under threads that still use it.
    openssl::init();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &topic.brokers).set("client.id", "plait").set("reconnect.backoff.max.ms", "1000");
    if !topic.properties.iter().any(|(key, _)| key.starts_with("ssl.ca")) {
        config.set("ssl.ca.location", "probe");
    }
    config.extend(
        defaults.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).chain(topic.properties.clone()),
    );
    if !defaults.contains(&(CREATES_TOPICS, "true")) {
        config.set(CREATES_TOPICS, "false");
    }
    config.set_log_level(RDKafkaLogLevel::Emerg).create_with_context(context).map_err(|error| {
        let error = match error {
            // Its own message would show the value, which may be a secret.
            KafkaError::ClientConfig(_, reason, key, _) => {
                Error::new(format!("the option `kafka.{key}`: {}", first_sentence(&reason)))
            }
            KafkaError::ClientCreation(reason) => {
                Error::new(format!("cannot make a Kafka client: {}", first_sentence(&reason)))
            }
            other => Error::new(format!("cannot make a Kafka client: {other}")),
        };
        error.help("`kafka.*` options are librdkafka's properties, such as 'kafka.sasl.username'")
    })
}

/// A client that only asks questions.
pub(super) fn inquirer(topic: &Topic) -> Result<Consumer> {
    create(&topic.without(&["group.id"]), &[("isolation.level", "read_committed")], Context::default())
}

/// The same, but a broker that creates topics on demand creates the one that it asks about.
pub(super) fn creator(topic: &Topic) -> Result<Consumer> {
    create(&topic.without(&["group.id"]), &[(CREATES_TOPICS, "true")], Context::default())
}

/// Whether a reader's error is one that librdkafka retries.
pub(super) fn is_passing(error: &KafkaError) -> bool {
    let lasting = [
        Code::TopicAuthorizationFailed,
        Code::BadCompression,
        Code::BadMessage,
        Code::InvalidMessage,
        Code::MessageSizeTooLarge,
        Code::NotImplemented,
        Code::Fatal,
    ];
    !matches!(error, KafkaError::MessageConsumptionFatal(_))
        && !is_out_of_range(error)
        && error.rdkafka_error_code().is_none_or(|code| !lasting.contains(&code))
}

pub(super) fn is_out_of_range(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation))
}

pub(super) fn take_events(consumer: &Consumer) {
    while consumer.poll(Duration::ZERO).is_some() {}
}

pub(super) struct Found {
    pub partitions: usize,
    /// One that is up, and knows the topic.
    pub broker: i32,
}

pub(super) enum Lookup {
    Found(Found),
    Missing,
    Refused(Code),
    /// It may pass.
    Unanswered,
}

pub(super) fn look_up<C: ClientContext>(client: &Client<C>, topic: &str, timeout: Duration) -> Lookup {
    let metadata = client.fetch_metadata(Some(topic), timeout);
    let Some(found) = metadata.as_ref().ok().and_then(|metadata| metadata.topics().first()) else {
        return Lookup::Unanswered;
    };
    match found.error().map(Code::from) {
        None => {
            let leader = found.partitions().iter().map(|partition| partition.leader()).find(|&leader| leader >= 0);
            let partitions = found.partitions().len();
            leader.map_or(Lookup::Unanswered, |broker| Lookup::Found(Found { partitions, broker }))
        }
        Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Lookup::Missing,
        Some(code @ (Code::TopicAuthorizationFailed | Code::InvalidTopic)) => Lookup::Refused(code),
        _ => Lookup::Unanswered,
    }
}

/// Finds the topic, within seconds or not at all. A topic that is missing is waited for
/// this long, since the broker may be creating it.
pub(super) fn connect(consumer: &Consumer, topic: &Topic, patience: Duration) -> Result<Found> {
    connect_by(consumer, topic, patience, |timeout| look_up(consumer.client(), &topic.name, timeout))
}

/// The same, where `look_up` is given a timeout and asks once.
pub(super) fn connect_by(
    consumer: &Consumer,
    topic: &Topic,
    patience: Duration,
    look_up: impl Fn(Duration) -> Lookup,
) -> Result<Found> {
    let (client, context) = (consumer.client(), consumer.context());
    let (started, mut timeout) = (Instant::now(), Duration::from_millis(500));
    loop {
        match look_up(timeout) {
            Lookup::Found(found) => return Ok(found),
            Lookup::Missing if started.elapsed() >= patience => return Err(missing(client, topic)),
            Lookup::Refused(code) => return Err(Error::new(format!("topic `{}` cannot be used: {code}", topic.name))),
            Lookup::Missing | Lookup::Unanswered => std::thread::sleep(Duration::from_millis(50)),
        }
        take_events(consumer);
        if context.is_refused() || started.elapsed() >= CONNECT_TIME {
            let reason = context.last_reason().unwrap_or_else(|| "it did not answer".into());
            return Err(if context.is_refused() { refused(topic, &reason) } else { unreachable(topic, &reason) });
        }
        timeout = (2 * timeout).min(REQUEST_TIME).min(CONNECT_TIME.saturating_sub(started.elapsed()));
    }
}

pub(super) fn unreachable(topic: &Topic, reason: &str) -> Error {
    Error::new(format!("cannot reach Kafka at {}: {reason}", topic.brokers))
        .of(SqlState::InputOutput)
        .help("check `brokers`, and whether that port needs 'kafka.security.protocol'")
}

fn refused(topic: &Topic, reason: &str) -> Error {
    Error::new(format!("cannot log in to Kafka at {}: {reason}", topic.brokers))
        .of(SqlState::InputOutput)
        .help("check the options 'kafka.security.protocol', 'kafka.sasl.*' and 'kafka.ssl.*'")
}

pub(super) fn connect_consumer(consumer: &Consumer, topic: &Topic) -> Result<Found> {
    connect(consumer, topic, USUAL_PATIENCE)
}

fn missing<C: ClientContext>(client: &Client<C>, topic: &Topic) -> Error {
    let metadata = client.fetch_metadata(None, Duration::from_secs(1));
    let names = metadata.iter().flat_map(|metadata| metadata.topics()).map(|other| other.name());
    Error::new(format!("there is no topic `{}` at {}", topic.name, topic.brokers))
        .of(SqlState::UnknownRelation)
        .help("create the topic first")
        .suggest(&topic.name, names)
}

/// Closing a client can take a while, and nothing depends on it.
pub(super) fn close_later(client: impl Send + 'static) {
    drop(ClosedLater::new(client));
}
