//! Formats, and the options that say how one is spelled.

use std::path::Path;

use arrow::datatypes::TimeUnit;
use chrono::format::StrftimeItems;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use super::{DebeziumOptions, ReaderField, Unused};
use crate::catalog::settings::{boolean, choice, integer, invalid};
use crate::common::error::Result;
use crate::sql::OptionValue;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    #[default]
    Csv,
    Json,
    DebeziumJson,
    Parquet,
    Avro,
    DebeziumAvro,
    Protobuf,
    Raw,
}

const FORMATS: [(&str, Format); 11] = [
    ("csv", Format::Csv),
    ("json", Format::Json),
    ("debezium-json", Format::DebeziumJson),
    ("parquet", Format::Parquet),
    ("avro", Format::Avro),
    ("debezium-avro", Format::DebeziumAvro),
    ("protobuf", Format::Protobuf),
    ("raw", Format::Raw),
    ("debezium-avro-confluent", Format::DebeziumAvro),
    ("delimited", Format::Csv),
    ("avro-confluent", Format::Avro),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The one before `.gz`, if there is that.
fn inner_extension(path: &Path) -> String {
    let is_compressed = Compression::of_path(path) != Compression::None;
    extension(if is_compressed { Path::new(path.file_stem().unwrap_or_default()) } else { path })
}

impl Compression {
    pub fn of_path(path: &Path) -> Self {
        match extension(path).as_str() {
            "gz" | "gzip" => Self::Gzip,
            "zst" | "zstd" => Self::Zstd,
            _ => Self::None,
        }
    }
}

impl Format {
    pub fn name(self) -> &'static str {
        FORMATS.iter().find(|(_, format)| *format == self).map_or("", |(name, _)| name)
    }

    pub fn is_debezium(self) -> bool {
        matches!(self, Self::DebeziumJson | Self::DebeziumAvro)
    }

    /// Whether a message names its schema in a registry.
    pub fn is_registered(self) -> bool {
        matches!(self, Self::Avro | Self::DebeziumAvro | Self::Protobuf)
    }

    /// Whether a file's name says that tabs separate its fields.
    pub fn implies_tabs(path: &Path) -> bool {
        matches!(inner_extension(path).as_str(), "tsv" | "tab")
    }

    /// The format that a file's name implies.
    pub fn of_path(path: &Path) -> Option<Self> {
        match inner_extension(path).as_str() {
            "csv" | "tsv" | "txt" | "dat" | "psv" | "tab" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" | "pq" => Some(Self::Parquet),
            "avro" => Some(Self::Avro),
            _ => None,
        }
    }

    /// The format that its files' names imply.
    pub fn family(self) -> Self {
        if self == Self::DebeziumJson { Self::Json } else { self }
    }

    /// Takes the option `format`, which must be one of `allowed`.
    pub(super) fn take(options: &mut Unused, allowed: &[Self]) -> Result<Option<Self>> {
        let names: Vec<_> = FORMATS.into_iter().filter(|(_, format)| allowed.contains(format)).collect();
        options.parse("format", |key, value| choice(key, value, &names))
    }
}

/// How a field of CSV holds its delimiter or a line break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quoting {
    pub quote: Option<u8>,
    /// Goes before a quote inside quotes, which may also be doubled. Without quotes, it goes before the delimiter.
    pub escape: Option<u8>,
}

impl Default for Quoting {
    fn default() -> Self {
        Self { quote: Some(b'"'), escape: None }
    }
}

impl Quoting {
    pub(super) fn parse(options: &mut Unused, delimiter: Option<u8>) -> Result<Self> {
        let character = |key: &str, value: &OptionValue| match *value.text.as_bytes() {
            [] => Ok(None),
            [byte] if byte.is_ascii_punctuation() && Some(byte) != delimiter && !b",;|".contains(&byte) => {
                Ok(Some(byte))
            }
            _ => Err(invalid(key, value, "one ASCII punctuation mark that is no delimiter, or '' for none")),
        };
        let quote = options.parse("quote", character)?.unwrap_or(Self::default().quote);
        let escape = options.parse("escape", character)?.flatten().filter(|&escape| Some(escape) != quote);
        Ok(Self { quote, escape })
    }
}

/// How records are read. What is `None` is detected, for each file apart.
#[derive(Clone, Debug, Default)]
pub struct Decoding {
    pub format: Format,
    pub header: Option<bool>,
    pub delimiter: Option<u8>,
    pub quoting: Quoting,
    /// The text that stands for NULL, besides an empty field.
    pub null: Option<String>,
    pub encoding: Option<&'static Encoding>,
    /// Lines before the header or the first row.
    pub skip_rows: Option<usize>,
    pub keeps_blank_rows: bool,
    pub decimal_separator: Option<u8>,
    /// In `strftime` form.
    pub date_format: Option<String>,
    /// What a number in a TIMESTAMP column counts.
    pub timestamp_unit: Option<TimeUnit>,
    /// The units that Debezium uses for the columns that were declared with a precision.
    pub column_units: Vec<(String, TimeUnit)>,
    pub debezium: DebeziumOptions,
    /// Whether plain JSON rows come in Kafka Connect's envelope.
    pub has_schemas: bool,
    /// The defaults and aliases of an Avro or Protobuf source.
    pub reader_fields: Vec<ReaderField>,
    /// Whether the columns were inferred rather than declared.
    pub inferred: bool,
    /// Whether a release that rounded values to fit their inferred types defined the stream. It is read as it was then.
    pub is_legacy: bool,
}

impl Decoding {
    /// Whether a value that its column's type would change is bad. Only a declared type asks for rounding.
    pub fn is_exact(&self) -> bool {
        self.inferred && !self.is_legacy
    }

    /// Takes the options that the format has, in a file and in a message alike.
    pub(super) fn parse(options: &mut Unused, format: Format) -> Result<Self> {
        let mut decoding = Self { format, ..Self::default() };
        if format == Format::Csv {
            decoding.delimiter = options.parse("delimiter", delimiter)?;
            decoding.quoting = Quoting::parse(options, decoding.delimiter)?;
            decoding.null = options.take("null").map(|value| value.text);
            decoding.decimal_separator =
                options.parse("decimal_separator", |key, value| choice(key, value, &[(".", b'.'), (",", b',')]))?;
        }
        if format.is_debezium() {
            decoding.debezium = DebeziumOptions::parse(options)?;
        }
        if format != Format::Parquet {
            decoding.date_format = options.parse("date_format", date_format)?;
        }
        use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
        let units = [("s", Second), ("ms", Millisecond), ("us", Microsecond), ("ns", Nanosecond)];
        decoding.timestamp_unit = options.parse("timestamp_unit", |key, value| choice(key, value, &units))?;
        Ok(decoding)
    }

    pub(super) fn parse_for_file(options: &mut Unused, format: Format) -> Result<Self> {
        let mut decoding = Self::parse(options, format)?;
        if format == Format::Csv {
            decoding.header = options.parse("header", boolean)?;
            decoding.skip_rows =
                options.parse("skip_rows", |key, value| Ok(integer(key, value, 0..=1_000_000)? as usize))?;
            decoding.keeps_blank_rows = options.parse("skip_blank_rows", boolean)? == Some(false);
        }
        if matches!(format.family(), Format::Csv | Format::Json) {
            decoding.encoding = options.parse("encoding", |key, value| {
                Encoding::for_label_no_replacement(value.text.as_bytes())
                    .ok_or_else(|| invalid(key, value, "a name such as 'utf-8', 'utf-16le' or 'windows-1252'"))
            })?;
        }
        Ok(decoding)
    }
}

pub(super) fn delimiter(key: &str, value: &OptionValue) -> Result<u8> {
    match value.text.as_bytes() {
        b"\\t" | b"tab" | b"TAB" => Ok(b'\t'),
        &[byte] if !b"\"\r\n\0".contains(&byte) => Ok(byte),
        _ => Err(invalid(key, value, "one ASCII character other than a quote or a line break")),
    }
}

fn date_format(key: &str, value: &OptionValue) -> Result<String> {
    let format = if value.text.contains('%') { value.text.clone() } else { strftime_of(&value.text) };
    let example = chrono::DateTime::from_timestamp(1_000_000_000, 0).unwrap_or_default();
    let mut written = String::new();
    let reads_back = StrftimeItems::new(&format).parse().is_ok()
        && example.format(&format).write_to(&mut written).is_ok()
        && chrono::NaiveDate::parse_from_str(&written, &format) == Ok(example.date_naive());
    reads_back
        .then_some(format)
        .ok_or_else(|| invalid(key, value, "a whole date, such as 'DD/MM/YYYY' or '%m/%d/%y %H:%M'"))
}

/// Translates the letters that SQL and Java use, as in `DD/MM/YYYY HH24:MI` or `dd/MM/yyyy HH:mm`.
fn strftime_of(pattern: &str) -> String {
    const FIELDS: [(&str, &str); 17] = [
        ("YYYY", "%Y"),
        ("YY", "%y"),
        ("MONTH", "%B"),
        ("MMMM", "%B"),
        ("MON", "%b"),
        ("MMM", "%b"),
        (":MM", ":%M"),
        ("MI", "%M"),
        ("MM", "%m"),
        ("M", "%m"),
        ("DD", "%d"),
        ("D", "%d"),
        ("HH24", "%H"),
        ("HH12", "%I"),
        ("HH", "%H"),
        ("SS", "%S%.f"),
        ("AM", "%p"),
    ];
    let (mut format, mut rest) = (String::new(), pattern);
    while let Some(next) = rest.chars().next() {
        let starts = |letters: &str| rest.get(..letters.len()).is_some_and(|start| start.eq_ignore_ascii_case(letters));
        let field = FIELDS.into_iter().find(|(letters, _)| starts(letters));
        let (used, translated) =
            field.map_or((next.len_utf8(), &rest[..next.len_utf8()]), |(letters, ours)| (letters.len(), ours));
        format += translated;
        rest = &rest[used..];
    }
    format
}
