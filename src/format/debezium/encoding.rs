//! Debezium's encodings of decimals, dates, times and bytes, turned into ordinary text.
//!
//! An event in Kafka Connect's envelope says how each field is encoded. Without it, the declared type
//! of the column does.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond};
use arrow::datatypes::{DataType, Field, TimeUnit, i256};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::RwLock;
use serde_json::Value;

use super::super::cells::{Fault, Span};
use super::super::dates::{micros_of, moment_text};
use super::super::json::{Names, push_text};
use crate::catalog::Decoding;
use crate::error::Error;
use crate::text::hexadecimal;
use crate::time::DAY;
use crate::types::{TIME, TIMESTAMP, timestamp_with_zone};

/// As milliseconds, a count below this is before the year 2200. As microseconds it is within 84 days of 1970.
const MOST_LIKELY_MILLIS: u64 = 7_260_000_000_000;
/// As microseconds, a count above this is past the year 9999.
const MOST_MICROS: u64 = 253_402_300_800_000_000;
const SCHEMAS_KEPT: usize = 8;

#[derive(Clone, Copy)]
pub enum Encoding {
    Plain,
    /// The unscaled number in base64, with this scale.
    Decimal(i64),
    Days,
    Time(TimeUnit),
    Moment(TimeUnit),
    Bytes,
}

/// What one schema says of the wanted columns.
pub struct Described {
    /// By column. It is `None` where the schema has no such field.
    pub encodings: Vec<Option<Encoding>>,
    /// Those columns, unless it has no fields at all.
    pub missing: Vec<usize>,
    /// Whether the history has been told of its columns.
    pub is_noted: AtomicBool,
}

pub struct Encodings {
    /// Each column's type, and the unit of its times if that is known.
    columns: Vec<(DataType, Option<TimeUnit>)>,
    base64_decimals: Option<bool>,
    /// A connector writes all its decimals in one way, so one that leaves no doubt settles the rest.
    saw_base64: AtomicBool,
    saw_digits: AtomicBool,
    schemas: RwLock<Vec<(String, Arc<Described>)>>,
}

/// The fields of the rows that a Connect schema describes.
fn row_fields(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let own = schema["fields"].as_array().into_iter().flatten();
    let row = own.clone().find(|field| field["field"] == "after").unwrap_or(schema);
    row["fields"].as_array().into_iter().flatten().filter_map(|field| Some((field["field"].as_str()?, field)))
}

fn parameter(field: &Value, name: &str) -> Option<i64> {
    field["parameters"][name].as_str()?.parse().ok()
}

fn encoding_of(field: &Value) -> Encoding {
    let name = field["name"].as_str().unwrap_or_default();
    let known = name.strip_prefix("io.debezium.time.").or(name.strip_prefix("org.apache.kafka.connect.data."));
    match known.unwrap_or_default() {
        "Decimal" => Encoding::Decimal(parameter(field, "scale").unwrap_or(0)),
        "Date" => Encoding::Days,
        "Time" => Encoding::Time(Millisecond),
        "MicroTime" => Encoding::Time(Microsecond),
        "NanoTime" => Encoding::Time(Nanosecond),
        "Timestamp" => Encoding::Moment(Millisecond),
        "MicroTimestamp" => Encoding::Moment(Microsecond),
        "NanoTimestamp" => Encoding::Moment(Nanosecond),
        _ if field["type"] == "bytes" => Encoding::Bytes,
        _ => Encoding::Plain,
    }
}

/// The names and SQL types that a Connect schema gives.
pub fn typed_fields(schema: &Value) -> impl Iterator<Item = (&str, DataType)> {
    row_fields(schema).map(|(name, field)| (name, type_of(field)))
}

fn type_of(field: &Value) -> DataType {
    match (encoding_of(field), field["name"].as_str(), field["type"].as_str().unwrap_or_default()) {
        (Encoding::Decimal(scale @ 0..=38), ..) => match parameter(field, "connect.decimal.precision").unwrap_or(38) {
            precision @ 1..=38 if precision >= scale => DataType::Decimal128(precision as u8, scale as i8),
            _ => DataType::Utf8,
        },
        (Encoding::Days, ..) => DataType::Date32,
        (Encoding::Time(_), ..) => TIME,
        (Encoding::Moment(_), ..) => TIMESTAMP,
        (Encoding::Bytes, ..) => DataType::Binary,
        (_, Some("io.debezium.time.ZonedTimestamp"), _) => timestamp_with_zone(),
        (.., "int8" | "int16" | "int32" | "int64") => DataType::Int64,
        (.., "float" | "double" | "float32" | "float64") => DataType::Float64,
        (.., "boolean") => DataType::Boolean,
        (.., "array") if matches!(encoding_of(&field["items"]), Encoding::Plain) => {
            DataType::new_list(type_of(&field["items"]), true)
        }
        _ => DataType::Utf8,
    }
}

/// A big-endian two's-complement integer, over 10^`scale`.
pub fn decimal_text(bytes: &[u8], scale: i64) -> Option<String> {
    let mut wide = [if bytes.first().is_some_and(|&first| first >= 0x80) { 0xff } else { 0 }; 32];
    wide[32_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    let unscaled = i256::from_be_bytes(wide).to_string();
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    Some(match scale {
        1..=1000 => {
            let padded = format!("{digits:0>width$}", width = scale as usize + 1);
            let (whole, fraction) = padded.split_at(padded.len() - scale as usize);
            format!("{sign}{whole}.{fraction}")
        }
        -1000..=0 => unscaled + &"0".repeat(-scale as usize),
        _ => return None,
    })
}

fn ambiguous(message: String, help: &str) -> Fault {
    Fault { is_ambiguous: true, ..Error::new(message).help(help).into() }
}

impl Encodings {
    pub fn new(decoding: &Decoding, fields: &[Field]) -> Self {
        let unit = |field: &Field| {
            let declared = decoding.column_units.iter().find(|(name, _)| name == field.name()).map(|(_, unit)| *unit);
            decoding.timestamp_unit.filter(|_| *field.data_type() != TIME).or(declared)
        };
        Self {
            columns: fields.iter().map(|field| (field.data_type().clone(), unit(field))).collect(),
            base64_decimals: decoding.base64_decimals,
            saw_base64: AtomicBool::new(false),
            saw_digits: AtomicBool::new(false),
            schemas: RwLock::default(),
        }
    }

    /// Every event repeats its schema, so the last few are remembered.
    pub fn described_by(&self, schema: &str, names: &Names) -> Arc<Described> {
        if let Some((_, described)) = self.schemas.read().iter().find(|(known, _)| known == schema) {
            return described.clone();
        }
        let parsed = serde_json::from_str(schema).unwrap_or_default();
        let mut encodings = vec![None; self.columns.len()];
        for (name, field) in row_fields(&parsed) {
            if let Some(column) = names.find(name, &encodings) {
                encodings[column] = Some(encoding_of(field));
            }
        }
        let has_fields = row_fields(&parsed).next().is_some();
        let missing = (0..encodings.len()).filter(|&column| has_fields && encodings[column].is_none()).collect();
        let described = Arc::new(Described { encodings, missing, is_noted: AtomicBool::new(false) });
        let mut schemas = self.schemas.write();
        schemas.insert(0, (schema.to_owned(), described.clone()));
        schemas.truncate(SCHEMAS_KEPT);
        described
    }

    #[inline(always)]
    pub fn push(
        &self,
        column: usize,
        described: Option<Encoding>,
        value: Option<&str>,
        out: &mut Cow<[u8]>,
    ) -> Result<Span, Fault> {
        let span = push_text(value, out)?;
        let is_plain = match self.columns[column].0 {
            DataType::Int16 | DataType::Int32 | DataType::Int64 => !matches!(described, Some(Encoding::Decimal(_))),
            DataType::Utf8 => matches!(described, None | Some(Encoding::Plain)),
            _ => false,
        };
        match value {
            Some(raw) if !span.is_null() && (!is_plain || raw.starts_with('{')) => {
                self.rewrite(column, described, raw, span, out)
            }
            _ => Ok(span),
        }
    }

    fn rewrite(
        &self,
        column: usize,
        described: Option<Encoding>,
        raw: &str,
        span: Span,
        out: &mut Cow<[u8]>,
    ) -> Result<Span, Fault> {
        let data_type = &self.columns[column].0;
        let (text, is_string) = (String::from_utf8_lossy(span.text(out)), raw.starts_with('"'));
        let decoded = match described {
            _ if raw.starts_with('{') => variable_scale_decimal(&text).filter(|_| !data_type.is_nested()),
            Some(Encoding::Days | Encoding::Time(_) | Encoding::Moment(_)) if data_type.is_numeric() => None,
            Some(encoding) => decode(encoding, &text, is_string),
            None => decode(self.implied(column, &text, is_string)?, &text, is_string),
        };
        // What does not decode is left as it is, to be refused as a bad value.
        Ok(decoded.map_or(span, |decoded| Span::pushed(out, decoded.as_bytes())))
    }

    fn implied(&self, column: usize, text: &str, is_string: bool) -> Result<Encoding, Fault> {
        let (data_type, unit) = &self.columns[column];
        Ok(match data_type {
            DataType::Decimal128(_, scale) if is_string && self.is_base64(text)? => Encoding::Decimal((*scale).into()),
            DataType::Date32 => Encoding::Days,
            DataType::Time64(_) => Encoding::Time(unit.unwrap_or(Microsecond)),
            DataType::Timestamp(..) if !is_string => Encoding::Moment(moment_unit(text, *unit)?),
            DataType::Binary => Encoding::Bytes,
            _ => Encoding::Plain,
        })
    }

    fn is_base64(&self, text: &str) -> Result<bool, Fault> {
        if let Some(given) = self.base64_decimals {
            return Ok(given);
        }
        let is_number = text.bytes().all(|byte| byte.is_ascii_digit() || b".-".contains(&byte));
        let is_base64 = !text.is_empty() && BASE64_STANDARD.decode(text).is_ok();
        if is_base64 != is_number {
            let seen = if is_base64 { &self.saw_base64 } else { &self.saw_digits };
            if !seen.load(Relaxed) {
                seen.store(true, Relaxed);
            }
        }
        match (self.saw_base64.load(Relaxed), self.saw_digits.load(Relaxed)) {
            _ if !(is_base64 && is_number) => Ok(is_base64),
            (base64, digits) if base64 != digits => Ok(base64),
            _ => Err(ambiguous(
                format!("\"{text}\" is ambiguous: it is a number, and also base64"),
                "add decimal_encoding = 'base64' (Debezium's default) or decimal_encoding = 'string'",
            )),
        }
    }
}

/// A known unit holds, unless it would put the moment past the year 9999.
fn moment_unit(text: &str, known: Option<TimeUnit>) -> Result<TimeUnit, Fault> {
    let fits = |unit: &TimeUnit| micros_of(text, *unit).is_some_and(|micros| micros.unsigned_abs() < MOST_MICROS);
    match (known.filter(fits), text.parse::<i64>().map_or(0, i64::unsigned_abs)) {
        (Some(unit), _) => Ok(unit),
        (None, 1..MOST_LIKELY_MILLIS) => Err(ambiguous(
            format!("{text} is ambiguous: it could count milliseconds or microseconds"),
            "declare the column with the database's precision, as TIMESTAMP(3) or TIMESTAMP(6), or add timestamp_unit = 'ms'",
        )),
        // PostgreSQL's `infinity` is near the largest count. As microseconds it is refused.
        (None, MOST_MICROS..9_000_000_000_000_000_000) => Ok(Nanosecond),
        (None, _) => Ok(Microsecond),
    }
}

fn decode(encoding: Encoding, text: &str, is_string: bool) -> Option<String> {
    match (encoding, is_string) {
        (Encoding::Decimal(scale), true) => decimal_text(&BASE64_STANDARD.decode(text).ok()?, scale),
        (Encoding::Bytes, true) => Some(hexadecimal(&BASE64_STANDARD.decode(text).ok()?)),
        (Encoding::Days, false) => {
            let moment = text.parse::<i64>().ok().map(|days| moment_text(days.saturating_mul(DAY)))?;
            Some(moment.trim_end_matches("T00:00:00").to_owned())
        }
        (Encoding::Time(unit), false) => {
            let micros = micros_of(text, unit).filter(|micros| (0..DAY).contains(micros))?;
            Some(moment_text(micros).split_once('T')?.1.to_owned())
        }
        (Encoding::Moment(unit), false) => Some(moment_text(micros_of(text, unit)?)),
        _ => None,
    }
}

/// A NUMERIC with no declared scale comes as `{"scale": 2, "value": "BNI="}`.
fn variable_scale_decimal(text: &str) -> Option<String> {
    let object: serde_json::Map<String, Value> = serde_json::from_str(text).ok()?;
    let bytes = BASE64_STANDARD.decode(object.get("value")?.as_str()?).ok().filter(|_| object.len() == 2)?;
    decimal_text(&bytes, object.get("scale")?.as_i64()?)
}
