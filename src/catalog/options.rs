//! The WITH clause, checked. Every key is either used or refused.

use std::path::PathBuf;

use super::settings::{boolean, choice, integer, invalid};
use crate::error::{Error, Result};
use crate::sql::{Name, OptionValue};

#[derive(Clone, Debug)]
pub struct SourceOptions {
    pub connector: Connector,
    /// At most this many rows a second.
    pub rate: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Connector {
    File(FileOptions),
    Tpcds(TpcdsOptions),
}

#[derive(Clone, Debug)]
pub struct FileOptions {
    pub path: PathBuf,
    pub format: Format,
    pub header: Option<bool>,
    pub delimiter: Option<u8>,
    /// The text that stands for NULL, besides an empty field.
    pub null: Option<String>,
    /// Whether the columns were inferred from the file rather than declared.
    pub inferred: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
    DebeziumJson,
    Parquet,
}

#[derive(Clone, Debug)]
pub struct TpcdsOptions {
    pub table: String,
    pub scale: f64,
    pub shuffle: bool,
    pub seed: u64,
}

const FORMATS: [(&str, Format); 5] = [
    ("csv", Format::Csv),
    ("json", Format::Json),
    ("debezium-json", Format::DebeziumJson),
    ("parquet", Format::Parquet),
    ("delimited", Format::Csv),
];

/// Flink's and ksqlDB's spellings.
const SYNONYMS: [(&str, &str); 9] = [
    ("value_format", "format"),
    ("value.format", "format"),
    ("value_delimiter", "delimiter"),
    ("csv.field-delimiter", "delimiter"),
    ("csv.null-literal", "null"),
    ("rows-per-second", "rate"),
    ("kafka_topic", "topic"),
    ("properties.bootstrap.servers", "brokers"),
    ("scan.startup.mode", "start"),
];

const NOT_BUILT: [&str; 11] = [
    "brokers",
    "topic",
    "start",
    "stop",
    "schema_registry",
    "follow",
    "on_error",
    "dead_letter",
    "idle_timeout",
    "ttl",
    "date_format",
];

/// The keys that have not been used yet, and those that were asked for.
struct Unused {
    options: Vec<(Name, OptionValue)>,
    known: Vec<&'static str>,
}

impl Unused {
    fn new(written: &[(Name, OptionValue)]) -> Result<Self> {
        let mut options: Vec<(Name, OptionValue)> = Vec::new();
        for (key, value) in written {
            let text = SYNONYMS.iter().find(|(other, _)| *other == key.text).map_or(&key.text[..], |(_, ours)| ours);
            if options.iter().any(|(earlier, _)| earlier.text == text) {
                return Err(Error::new(format!("the option `{text}` is given twice")).at(key.span));
            }
            if NOT_BUILT.contains(&text) || text.starts_with("kafka.") {
                return Err(Error::unsupported(format!("the option `{key}`")).at(key.span));
            }
            options.push((Name { text: text.to_owned(), span: key.span }, with_environment(value)?));
        }
        Ok(Self { options, known: Vec::new() })
    }

    fn take(&mut self, key: &'static str) -> Option<OptionValue> {
        self.known.push(key);
        let at = self.options.iter().position(|(name, _)| name.text == key)?;
        Some(self.options.remove(at).1)
    }

    fn parse<T>(&mut self, key: &'static str, parse: impl Fn(&str, &OptionValue) -> Result<T>) -> Result<Option<T>> {
        self.take(key).map(|value| parse(key, &value)).transpose()
    }

    fn refuse_the_rest(&self, owner: &str) -> Result<()> {
        let Some((key, _)) = self.options.first() else { return Ok(()) };
        let error = Error::new(format!("{owner} has no option `{key}`")).at(key.span);
        Err(error.help(format!("its options are {}", self.known.join(", "))).suggest(&key.text, &self.known))
    }
}

/// Replaces each `${NAME}` with that environment variable.
fn with_environment(value: &OptionValue) -> Result<OptionValue> {
    let (mut text, mut rest) = (String::new(), value.text.as_str());
    while let Some((before, (name, after))) = rest.split_once("${").and_then(|(a, b)| Some((a, b.split_once('}')?))) {
        let unset = |_| Error::new(format!("the environment variable {name} is not set")).at(value.span);
        text = text + before + &std::env::var(name).map_err(unset)?;
        rest = after;
    }
    Ok(OptionValue { text: text + rest, span: value.span })
}

impl SourceOptions {
    pub fn parse(written: &[(Name, OptionValue)]) -> Result<Self> {
        let mut options = Unused::new(written)?;
        let rate = options.parse("rate", |key, value| integer(key, value, 1..=1_000_000_000_000))?;
        let is_tpcds = options.parse("connector", |key, value| match value.text.to_lowercase().as_str() {
            "file" | "filesystem" => Ok(false),
            "tpcds" => Ok(true),
            "kafka" => Err(Error::unsupported("the Kafka connector").at(value.span)),
            _ => Err(invalid(key, value, "file or tpcds")),
        })?;
        let connector = match is_tpcds {
            Some(true) => Connector::Tpcds(TpcdsOptions::parse(&mut options)?),
            _ => Connector::File(FileOptions::parse(&mut options)?),
        };
        Ok(Self { connector, rate })
    }

    /// The source of `FROM 'path'`.
    pub fn for_path(path: &Name) -> Result<Self> {
        let key = Name { text: "path".into(), span: path.span };
        Self::parse(&[(key, OptionValue { text: path.text.clone(), span: path.span })])
    }

    pub fn describe(&self) -> String {
        let source = match &self.connector {
            Connector::File(file) => {
                let format = FORMATS.iter().find(|(_, format)| *format == file.format).map_or("", |(name, _)| name);
                format!("{format} '{}'", file.path.display())
            }
            Connector::Tpcds(tpcds) => format!("tpcds {} at scale {}", tpcds.table, tpcds.scale),
        };
        self.rate.map_or_else(|| source.clone(), |rate| format!("{source}, {rate} rows/s"))
    }
}

impl FileOptions {
    fn parse(options: &mut Unused) -> Result<Self> {
        let path = options.take("path");
        let format = options.parse("format", |key, value| match value.text.to_lowercase().as_str() {
            "avro" => Err(Error::unsupported("the Avro format").at(value.span)),
            _ => choice(key, value, &FORMATS),
        })?;
        let Some(path) = path else {
            options.known.extend(["header", "delimiter", "null"]);
            options.options.retain(|(key, _)| !options.known.contains(&key.text.as_str()));
            options.refuse_the_rest("a file")?;
            return Err(Error::new("the options name no source").help("add path = 'file', or connector = 'tpcds'"));
        };
        let format = format.map_or_else(|| format_of(&path), Ok)?;
        let path = PathBuf::from(path.text.strip_prefix("file://").unwrap_or(&path.text));
        let mut file = Self { path, format, header: None, delimiter: None, null: None, inferred: false };
        if format == Format::Csv {
            file.header = options.parse("header", boolean)?;
            file.delimiter = options.parse("delimiter", delimiter)?;
            file.null = options.take("null").map(|value| value.text);
        }
        options.refuse_the_rest("a file of this format")?;
        Ok(file)
    }
}

fn format_of(path: &OptionValue) -> Result<Format> {
    match path.text.rsplit_once('.').map(|(_, extension)| extension.to_lowercase()).as_deref() {
        Some("csv" | "tsv" | "txt" | "dat" | "psv") => Ok(Format::Csv),
        Some("json" | "jsonl" | "ndjson") => Ok(Format::Json),
        Some("parquet" | "pq") => Ok(Format::Parquet),
        Some("gz" | "zst") => Err(Error::unsupported("reading a compressed file").at(path.span)),
        _ => Err(Error::new(format!("the name '{}' does not tell the file's format", path.text))
            .at(path.span)
            .help("use CREATE STREAM ... WITH (path = '...', format = 'csv'), or 'json' or 'parquet'")),
    }
}

fn delimiter(key: &str, value: &OptionValue) -> Result<u8> {
    match value.text.as_bytes() {
        b"\\t" | b"tab" | b"TAB" => Ok(b'\t'),
        &[byte] if !b"\"\r\n\0".contains(&byte) => Ok(byte),
        _ => Err(invalid(key, value, "one ASCII character other than a quote or a line break")),
    }
}

impl TpcdsOptions {
    pub const MAX_SCALE: f64 = 100_000.0;

    fn parse(options: &mut Unused) -> Result<Self> {
        let scale = |key: &str, value: &OptionValue| {
            let scale = value.text.parse().ok().filter(|&scale: &f64| scale > 0.0 && scale <= Self::MAX_SCALE);
            scale.ok_or_else(|| invalid(key, value, format!("a number above 0, up to {}", Self::MAX_SCALE)))
        };
        let tpcds = Self {
            table: options.take("table").map_or_else(String::new, |value| value.text.to_lowercase()),
            scale: options.parse("scale", scale)?.unwrap_or(1.0),
            shuffle: options.parse("shuffle", boolean)?.unwrap_or(true),
            seed: options.parse("seed", |key, value| integer(key, value, 0..=u64::MAX))?.unwrap_or(0),
        };
        options.refuse_the_rest("the tpcds connector")?;
        Ok(tpcds)
    }
}

pub fn check_sink_options(written: &[(Name, OptionValue)]) -> Result<()> {
    let mut options = Unused::new(written)?;
    let help = "a sink takes WITH (connector = 'blackhole')";
    if let Some(path) = options.take("path") {
        return Err(Error::unsupported("a file sink").at(path.span).help(help));
    }
    options.known.clear();
    match options.take("connector") {
        Some(connector) if connector.text.eq_ignore_ascii_case("blackhole") => options.refuse_the_rest("this sink"),
        Some(other) => Err(Error::unsupported(format!("a '{}' sink", other.text)).at(other.span).help(help)),
        None => options.refuse_the_rest("a sink").and(Err(Error::new("the sink names no connector").help(help))),
    }
}
