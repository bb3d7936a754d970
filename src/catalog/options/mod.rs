//! The WITH clause, checked. Every key is either used or refused.

mod avro;
mod debezium;
mod format;
mod kafka;
mod on_error;
mod postgres;
mod sink;
mod source;

use crate::common::error::{Error, Result};
use crate::sql::{Name, OptionValue};
pub use avro::ReaderField;
pub use debezium::{DebeziumOptions, TimePrecisionMode};
pub use format::{Compression, Decoding, Format, Quoting};
pub use kafka::{Bound, KafkaOptions, KeyFormat, MessageEncoding, Metadata, RegistryOptions, Topic};
pub use on_error::{ErrorOptions, SavedOnError};
pub use postgres::{Database, ReplicationOptions, SslMode, TargetTable};
pub use sink::{FileEncoding, FolderOptions, SinkOptions, SinkTarget};
pub use source::{Connector, FileOptions, OnError, SourceOptions, TpcdsOptions};

/// Flink's and ksqlDB's spellings. Flink's `properties.` is our `kafka.`.
const SYNONYMS: [(&str, &str); 23] = [
    ("value_format", "format"),
    ("value.format", "format"),
    ("value_delimiter", "delimiter"),
    ("csv.field-delimiter", "delimiter"),
    ("csv.quote-character", "quote"),
    ("csv.escape-character", "escape"),
    ("csv.null-literal", "null"),
    ("rows-per-second", "rate"),
    ("sink.delivery-guarantee", "guarantee"),
    ("kafka_topic", "topic"),
    ("topic-pattern", "topic_pattern"),
    ("kafka.bootstrap.servers", "brokers"),
    ("bootstrap.servers", "brokers"),
    ("scan.startup.mode", "start"),
    ("scan.bounded.mode", "stop"),
    ("key.fields", "key"),
    ("primary_key", "key"),
    ("key.format", "key_format"),
    ("avro-confluent.url", "schema_registry"),
    ("value.avro-confluent.url", "schema_registry"),
    ("debezium-avro-confluent.url", "schema_registry"),
    ("value.debezium-avro-confluent.url", "schema_registry"),
    ("schema.registry.url", "schema_registry"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum ConnectorKind {
    File,
    Kafka,
    Postgres,
    Tpcds,
    Blackhole,
}

/// The keys that have not been used yet, and those that were asked for.
struct Unused {
    options: Vec<(Name, OptionValue)>,
    known: Vec<&'static str>,
}

impl Unused {
    fn new(written: &[(Name, OptionValue)]) -> Result<Self> {
        let mut options: Vec<(Name, OptionValue)> = Vec::new();
        for (key, value) in written {
            let text = key.text.strip_prefix("properties.").map_or(key.text.clone(), |rest| format!("kafka.{rest}"));
            let text = SYNONYMS.iter().find(|(other, _)| *other == text).map_or(&text[..], |(_, ours)| ours);
            if options.iter().any(|(earlier, _)| earlier.text == text) {
                return Err(Error::new(format!("the option `{text}` is given twice")).at(key.span));
            }
            options.push((Name { text: text.to_owned(), span: key.span }, with_environment(value)?));
        }
        Ok(Self { options, known: Vec::new() })
    }

    fn has(&self, key: &str) -> bool {
        self.options.iter().any(|(name, _)| name.text == key)
    }

    fn take(&mut self, key: &'static str) -> Option<OptionValue> {
        self.known.push(key);
        let at = self.options.iter().position(|(name, _)| name.text == key)?;
        Some(self.options.remove(at).1)
    }

    fn parse<T>(&mut self, key: &'static str, parse: impl Fn(&str, &OptionValue) -> Result<T>) -> Result<Option<T>> {
        self.take(key).map(|value| parse(key, &value)).transpose()
    }

    /// A missing key is most often a misspelt one.
    fn require(&mut self, key: &'static str, example: &str) -> Result<OptionValue> {
        self.take(key).ok_or_else(|| {
            self.misspelling_of(&[key]).unwrap_or_else(|| {
                Error::new(format!("the option `{key}` is missing")).help(format!("add {key} = '{example}'"))
            })
        })
    }

    fn misspelling_of(&self, keys: &[&str]) -> Option<Error> {
        let (key, _) = self.options.iter().find(|(key, _)| crate::common::text::nearest(&key.text, keys).is_some())?;
        Some(Error::new(format!("there is no option `{key}`")).at(key.span).suggest(&key.text, keys))
    }

    /// The connector that is named, or that `path` or `topic` implies.
    fn connector(&mut self, other: (&str, ConnectorKind)) -> Result<ConnectorKind> {
        let (file, kafka) = (ConnectorKind::File, ConnectorKind::Kafka);
        let postgres = ConnectorKind::Postgres;
        let names = [("file", file), ("kafka", kafka), ("postgres", postgres), other];
        let names = [&names[..], &[("filesystem", file), ("upsert-kafka", kafka), ("postgresql", postgres)]].concat();
        match self.parse("connector", |key, value| super::settings::choice(key, value, &names))? {
            Some(ConnectorKind::Postgres) if other.1 != ConnectorKind::Blackhole => {
                Err(Error::new("a database is read by a source, which has all its tables")
                    .help("use CREATE SOURCE name WITH (connector = 'postgres', url = '...', tables = '...')"))
            }
            Some(kind) => Ok(kind),
            None if self.has("path") => Ok(file),
            None if ["topic", "topic_pattern", "brokers"].iter().any(|key| self.has(key)) => Ok(kafka),
            None => Err(self.misspelling_of(&["connector", "path", "topic", "brokers"]).unwrap_or_else(|| {
                Error::new("the options name no connector")
                    .help(format!("add path = '...', or brokers and topic, or connector = '{}'", other.0))
            })),
        }
    }

    fn refuse_the_rest(&self, owner: &str) -> Result<()> {
        let Some((key, _)) = self.options.first() else { return Ok(()) };
        let error = Error::new(format!("{owner} has no option `{key}`")).at(key.span);
        Err(error.help(format!("its options are {}", self.known.join(", "))).suggest(&key.text, &self.known))
    }
}

/// The first `${NAME}` in a value: what is before it, the name, and what is after it.
fn first_variable(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("${")?;
    rest.split_once('}').map(|(name, after)| (before, name, after))
}

pub(super) fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(first_variable(text), |(_, _, after)| first_variable(after)).map(|(_, name, _)| name)
}

/// Replaces each `${NAME}` with that environment variable.
pub(super) fn with_environment(value: &OptionValue) -> Result<OptionValue> {
    let (mut text, mut rest) = (String::new(), value.text.as_str());
    while let Some((before, name, after)) = first_variable(rest) {
        let unset = |_| Error::new(format!("the environment variable {name} is not set")).at(value.span);
        text = text + before + &std::env::var(name).map_err(unset)?;
        rest = after;
    }
    Ok(OptionValue { text: text + rest, span: value.span })
}

fn path_of(value: &OptionValue) -> std::path::PathBuf {
    let text = value.text.strip_prefix("file://").unwrap_or(&value.text);
    text.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest))).unwrap_or_else(|| text.into())
}

/// `-` stays standard input.
fn from_base(base: &std::path::Path, path: std::path::PathBuf) -> std::path::PathBuf {
    if path.as_os_str() == "-" { path } else { base.join(path) }
}
