//! The options of a Kafka topic.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::compute::kernels::cast_utils::string_to_datetime;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{Decoding, Format, Unused, path_of};
use crate::catalog::settings::{boolean, choice, integer, invalid};
use crate::common::error::{Error, Result};
use crate::sql::OptionValue;

/// The properties that plait's guarantees rest on, or that would load code.
const RESERVED: [&str; 8] = [
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "isolation.level",
    "metadata.broker.list",
    "plugin.library.paths",
    "transactional.id",
];

#[derive(Clone)]
pub struct Topic {
    pub brokers: String,
    /// Or else a stream's `topic_pattern`, as it was written.
    pub name: String,
    /// For librdkafka. They may hold secrets.
    pub properties: Vec<(String, String)>,
    /// Unless it is given, a stream tells it from each key, and a sink goes by its `format`.
    pub key_format: Option<KeyFormat>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyFormat {
    Json,
    Avro,
    Protobuf,
    /// One value, as Kafka's own serializers write it.
    Raw,
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topic").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub struct RegistryOptions {
    pub url: String,
    /// `user:password`.
    pub credentials: Option<String>,
    pub ca_file: Option<PathBuf>,
}

impl fmt::Debug for RegistryOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryOptions").field("url", &self.url).finish_non_exhaustive()
    }
}

/// A place in each partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Earliest,
    Latest,
    /// The first record at or after this many milliseconds since 1970.
    Time(i64),
}

/// What a column can hold of a message, besides its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Metadata {
    Key,
    Partition,
    Offset,
    Timestamp,
    Topic,
    Headers,
}

impl Metadata {
    const ALL: [(&str, Self); 6] = [
        ("key", Self::Key),
        ("partition", Self::Partition),
        ("offset", Self::Offset),
        ("timestamp", Self::Timestamp),
        ("topic", Self::Topic),
        ("headers", Self::Headers),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, metadata)| metadata)
    }
}

#[derive(Clone, Debug)]
pub struct KafkaOptions {
    pub topic: Topic,
    /// It matches whole names.
    pub pattern: Option<Arc<Regex>>,
    pub start: Bound,
    pub stop: Option<Bound>,
    pub registry: Option<RegistryOptions>,
    /// Where checkpointed offsets are also committed.
    pub consumer_group: Option<String>,
    pub decoding: Decoding,
    /// Whether `_key` and its kin follow the other columns.
    pub adds_metadata: bool,
    /// By column name.
    pub metadata: Vec<(String, Metadata)>,
    /// The columns that the keys of change events have, where a stream declares none.
    pub inferred_key: Vec<String>,
}

pub(super) fn check_topic_name(key: &str, name: &OptionValue) -> Result<()> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match (1..=249).contains(&name.text.len()) && name.text.chars().all(is_legal) {
        true => Ok(()),
        false => Err(invalid(key, name, "one topic's name: letters, digits, dots, hyphens and underscores")),
    }
}

impl Topic {
    /// The property that says where OAuth's tokens come from.
    pub const TOKEN_ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";

    /// What the user has set one of librdkafka's properties to.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The same topic, without these properties.
    pub fn without(&self, names: &[&str]) -> Self {
        let mut topic = self.clone();
        topic.properties.retain(|(key, _)| !names.contains(&key.as_str()));
        topic
    }

    pub(super) fn parse(options: &mut Unused) -> Result<Self> {
        let name = options.require("topic", "orders")?;
        check_topic_name("topic", &name)?;
        Self::parse_named(name.text, options)
    }

    fn parse_named(name: String, options: &mut Unused) -> Result<Self> {
        let brokers = options.require("brokers", "localhost:9092")?;
        if brokers.text.trim().is_empty() {
            return Err(invalid("brokers", &brokers, "host:port, or several with commas between"));
        }
        let mut properties = Vec::new();
        for (key, value) in options.options.extract_if(.., |(key, _)| key.text.starts_with("kafka.")) {
            let property = &key.text["kafka.".len()..];
            if RESERVED.contains(&property) {
                return Err(Error::new(format!("`{key}` cannot be set"))
                    .at(key.span)
                    .help("plait keeps its own offsets, and reads only committed records; see `start` and `stop`"));
            }
            properties.push((property.to_owned(), value.text));
        }
        options.known.push("kafka.*");
        let formats = [
            ("json", KeyFormat::Json),
            ("avro", KeyFormat::Avro),
            ("avro-confluent", KeyFormat::Avro),
            ("protobuf", KeyFormat::Protobuf),
            ("kafka", KeyFormat::Raw),
            ("raw", KeyFormat::Raw),
        ];
        let key_format = options.parse("key_format", |key, value| choice(key, value, &formats))?;
        Ok(Self { brokers: brokers.text, name, properties, key_format })
    }
}

impl KafkaOptions {
    pub(super) fn parse(options: &mut Unused) -> Result<Self> {
        use Format::{Avro, Csv, DebeziumAvro, DebeziumJson, Json, Protobuf, Raw};
        let (topic, pattern) = match options.take("topic_pattern") {
            Some(pattern) if options.has("topic") => {
                return Err(Error::new("a stream has a `topic` or a `topic_pattern`, and not both").at(pattern.span));
            }
            Some(pattern) => (Topic::parse_named(pattern.text.clone(), options)?, Some(topic_pattern(&pattern)?)),
            None => (Topic::parse(options)?, None),
        };
        let implied = if options.has("schema_registry") { Avro } else { Json };
        let formats = [Json, Csv, DebeziumJson, Avro, DebeziumAvro, Protobuf, Raw];
        let format = Format::take(options, &formats)?.unwrap_or(implied);
        let has_registry = format.is_registered() || options.has("schema_registry");
        let kafka = Self {
            topic,
            pattern,
            start: bound(options, "start", "scan.startup.timestamp-millis")?.unwrap_or(Bound::Earliest),
            stop: bound(options, "stop", "scan.bounded.timestamp-millis")?,
            registry: has_registry.then(|| RegistryOptions::parse(options)).transpose()?,
            consumer_group: options.parse("consumer_group", consumer_group)?,
            decoding: Decoding {
                has_schemas: takes_schemas(options, format)? && format == Json,
                ..Decoding::parse(options, format)?
            },
            adds_metadata: options.parse("metadata", boolean)? == Some(true),
            metadata: Vec::new(),
            inferred_key: Vec::new(),
        };
        if matches!((kafka.start, kafka.stop), (Bound::Time(start), Some(Bound::Time(stop))) if stop < start) {
            return Err(Error::new("`stop` is before `start`"));
        }
        options.refuse_the_rest("a topic of this format")?;
        Ok(kafka)
    }
}

/// How a sink writes its messages.
#[derive(Clone, Debug)]
pub struct MessageEncoding {
    pub format: Format,
    /// Whether JSON goes in Kafka Connect's envelope.
    pub has_schemas: bool,
    pub registry: Option<RegistryOptions>,
}

impl MessageEncoding {
    pub(super) fn parse(options: &mut Unused) -> Result<Self> {
        use Format::{Avro, DebeziumJson, Json, Protobuf};
        let implied = if options.has("schema_registry") { Avro } else { Json };
        let format = Format::take(options, &[Json, DebeziumJson, Avro, Protobuf])?.unwrap_or(implied);
        let has_registry = format.is_registered() || options.has("schema_registry");
        Ok(Self {
            format,
            has_schemas: takes_schemas(options, format)?,
            registry: has_registry.then(|| RegistryOptions::parse(options)).transpose()?,
        })
    }
}

fn takes_schemas(options: &mut Unused, format: Format) -> Result<bool> {
    Ok(format.family() == Format::Json && options.parse("schemas", boolean)? == Some(true))
}

fn consumer_group(key: &str, name: &OptionValue) -> Result<String> {
    let is_legal = (1..=255).contains(&name.text.len()) && !name.text.contains(char::is_control);
    is_legal.then(|| name.text.clone()).ok_or_else(|| invalid(key, name, "a group's name, of 1 to 255 bytes"))
}

fn topic_pattern(written: &OptionValue) -> Result<Arc<Regex>> {
    // Checked alone first, since a stray bracket could pair with those that are put around it.
    let whole = Regex::new(&written.text).and_then(|_| Regex::new(&format!("^(?:{})$", written.text)));
    whole.map(Arc::new).map_err(|_| invalid("topic_pattern", written, "a regular expression, such as 'orders-.*'"))
}

fn bound(options: &mut Unused, key: &'static str, flink_time: &'static str) -> Result<Option<Bound>> {
    let Some(value) = options.take(key) else { return Ok(None) };
    let millis = |value: &OptionValue| Ok(Some(Bound::Time(integer(key, value, 0..=i64::MAX as u64)? as i64)));
    match value.text.to_lowercase().as_str() {
        "earliest" | "earliest-offset" if key == "start" => Ok(Some(Bound::Earliest)),
        "latest" | "latest-offset" => Ok(Some(Bound::Latest)),
        "unbounded" if key == "stop" => Ok(None),
        "timestamp" => millis(&options.require(flink_time, "1700000000000")?),
        digits if digits.len() > 11 && digits.bytes().all(|byte| byte.is_ascii_digit()) => millis(&value),
        _ => match string_to_datetime(&chrono::Utc, &value.text) {
            Ok(moment) => Ok(Some(Bound::Time(moment.timestamp_millis().max(0)))),
            Err(_) => {
                let words = if key == "start" { "'earliest', 'latest'" } else { "'latest'" };
                Err(invalid(key, &value, format!("{words} or a time such as '2024-03-15 12:00:00', in UTC")))
            }
        },
    }
}

impl RegistryOptions {
    fn parse(options: &mut Unused) -> Result<Self> {
        let written = options.require("schema_registry", "http://localhost:8081")?;
        let (scheme, rest) = written.text.split_once("://").unwrap_or(("http", &written.text));
        let (credentials, address) =
            rest.rsplit_once('@').map_or((None, rest), |(user, address)| (Some(user), address));
        Ok(Self {
            url: format!("{scheme}://{}", address.trim_end_matches('/')),
            credentials: credentials.map(str::to_owned),
            ca_file: options.take("schema_registry_ca").as_ref().map(path_of),
        })
    }
}
