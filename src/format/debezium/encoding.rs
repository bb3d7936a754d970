//! Debezium's encodings of decimals, dates, times and bytes, turned into ordinary text.
//!
//! An event in Kafka Connect's envelope says how each field is encoded. Without it, the declared type
//! of the column does.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::datatypes::TimeUnit::Microsecond;
use arrow::datatypes::{DataType, Field};
use parking_lot::RwLock;
use serde_json::Value;
use serde_json::value::RawValue;

use super::ambiguous;
use super::connect::{Encoding, encoding_of, row_fields};
use super::history::ColumnHistory;
use super::strings::{Base64Evidence, from_base64, variable_scale_decimal};
use super::times::{self, Units};
use crate::catalog::Decoding;
use crate::common::error::Error;
use crate::common::text::{hexadecimal, shorten};
use crate::format::cells::{Fault, Span};
use crate::format::dates::micros_of;
use crate::format::json::{Names, push_text};
use crate::format::literals::{decimal_text, time_text, unscaled};
use crate::repr::types::{NUMERIC, sql_name};

const SCHEMAS_KEPT: usize = 8;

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
    columns: Vec<(DataType, Units)>,
    decimals: Base64Evidence,
    bytes: Base64Evidence,
    is_legacy: bool,
    schemas: RwLock<Vec<(String, Arc<Described>)>>,
}

/// A column's value, or an item or a member of it.
#[derive(Clone, Copy)]
struct Part<'a> {
    data_type: &'a DataType,
    described: Option<&'a Encoding>,
    units: &'a Units,
    event: &'a str,
}

/// Whether a value that is no object can be read as it is.
#[inline]
fn is_plain(data_type: &DataType, described: Option<&Encoding>) -> bool {
    match (data_type, described) {
        (DataType::List(item), Some(Encoding::List(items))) => {
            matches!(**items, Encoding::Plain) && is_plain(item.data_type(), Some(items))
        }
        (DataType::List(item), None) => is_plain(item.data_type(), None),
        (DataType::Int16 | DataType::Int32 | DataType::Int64 | DataType::Utf8 | DataType::Boolean, _) => {
            matches!(described, None | Some(Encoding::Plain))
        }
        _ => false,
    }
}

impl Encodings {
    pub fn new(decoding: &Decoding, fields: &[Field], history: &ColumnHistory) -> Self {
        let column = |field: &Field| (field.data_type().clone(), Units::new(field.name(), decoding, history));
        Self {
            columns: fields.iter().map(column).collect(),
            decimals: Base64Evidence::new(decoding.debezium.base64_decimals),
            bytes: Base64Evidence::new(decoding.debezium.base64_bytes),
            is_legacy: decoding.is_legacy,
            schemas: RwLock::default(),
        }
    }

    /// Every event repeats its schema, so the last few are remembered.
    pub fn described_by(&self, schema: &str, names: &Names) -> Arc<Described> {
        if let Some((_, described)) = self.schemas.read().iter().find(|(known, _)| known == schema) {
            return described.clone();
        }
        let parsed = serde_json::from_str(schema).unwrap_or_default();
        let mut encodings: Vec<Option<Encoding>> = self.columns.iter().map(|_| None).collect();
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
        described: Option<&Encoding>,
        value: Option<&str>,
        event: &str,
        out: &mut Cow<[u8]>,
    ) -> Result<Span, Fault> {
        let (data_type, units) = &self.columns[column];
        if let Some(raw) = value.filter(|raw| !is_plain(data_type, described) || raw.starts_with('{'))
            && let Some(text) = self.decode(raw, Part { data_type, described, units, event })?
        {
            return Ok(Span::pushed(out, text.as_bytes()));
        }
        push_text(value, out)
    }

    /// Gives nothing if the value is to be read as it is.
    fn decode(&self, raw: &str, part: Part) -> Result<Option<String>, Fault> {
        match raw.as_bytes().first() {
            // Debezium sends a document as a string that holds it.
            _ if crate::repr::json::is_json(part.data_type) => Ok(None),
            Some(b'[') => self.decode_list(raw, part),
            Some(b'{') if matches!(part.data_type, DataType::Struct(_)) => self.decode_struct(raw, part),
            Some(b'{') => Ok(variable_scale_decimal(raw)),
            // Only JSON in a string has anything but base64's slash to escape.
            Some(b'"') if raw.contains("\\/") => self.decode_string(&raw[1..raw.len() - 1].replace("\\/", "/"), part),
            Some(b'"') => self.decode_string(&raw[1..raw.len() - 1], part),
            Some(b'-' | b'0'..=b'9') => decode_count(raw, part),
            _ => Ok(None),
        }
    }

    /// The same, as JSON.
    fn decode_within<'a>(&self, raw: &'a RawValue, part: Part) -> Result<Cow<'a, str>, Fault> {
        Ok(match self.decode(raw.get(), part)? {
            Some(json) if json.starts_with(['[', '{']) => json.into(),
            Some(text) => Value::from(text).to_string().into(),
            None => raw.get().into(),
        })
    }

    fn decode_list(&self, raw: &str, part: Part) -> Result<Option<String>, Fault> {
        let described = if let Some(Encoding::List(items)) = part.described { Some(&**items) } else { None };
        let data_type = match part.data_type {
            DataType::List(item) => item.data_type(),
            DataType::Utf8 if !matches!(described, None | Some(Encoding::Plain)) => part.data_type,
            _ => return Ok(None),
        };
        let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(raw) else { return Ok(None) };
        let items = items.into_iter().map(|item| self.decode_within(item, Part { data_type, described, ..part }));
        Ok(Some(format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(","))))
    }

    /// A struct that no schema describes is a document, whose values are in none of the database's encodings.
    fn decode_struct(&self, raw: &str, part: Part) -> Result<Option<String>, Fault> {
        let (DataType::Struct(fields), Some(Encoding::Struct(encodings))) = (part.data_type, part.described) else {
            return Ok(None);
        };
        let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(raw) else { return Ok(None) };
        let mut decoded = Vec::new();
        for (name, value) in members {
            if let Some(field) = fields.iter().find(|field| field.name().eq_ignore_ascii_case(&name)) {
                let described = encodings.iter().find(|(own, _)| *own == name).map(|(_, encoding)| encoding);
                let value = self.decode_within(value, Part { data_type: field.data_type(), described, ..part })?;
                decoded.push(format!("{}:{value}", Value::from(name)));
            }
        }
        Ok(Some(format!("{{{}}}", decoded.join(","))))
    }

    /// Bytes that a schema calls a string are not in the default encoding, and the usual other one is hex. A stream that
    /// an earlier release saved has always taken others for base64.
    fn likely_base64(&self, described: Option<&Encoding>) -> Option<bool> {
        described.map(|_| false).or(self.is_legacy.then_some(true))
    }

    fn decode_string(&self, text: &str, Part { data_type, described, .. }: Part) -> Result<Option<String>, Fault> {
        let decimal = |scale: i64| from_base64(text).and_then(|bytes| decimal_text(&bytes, scale));
        Ok(match (described, data_type) {
            (Some(Encoding::Decimal(scale)), _) => decimal(*scale),
            (Some(Encoding::Bits(length)), _) if *data_type != DataType::Binary => bits(text, *length, data_type),
            (Some(Encoding::Bytes | Encoding::Bits(_)), _) => from_base64(text).map(|bytes| hexadecimal(&bytes)),
            // That is how plait's own sinks write bytes.
            (_, DataType::Binary) if text.starts_with("\\\\x") => None,
            (_, DataType::Binary) => match self.bytes.bytes(text, self.likely_base64(described))? {
                Some(bytes) => Some(hexadecimal(&bytes)),
                None if described.is_some() => None,
                None => return Err(Error::new(format!("\"{}\" is not base64 or hex", shorten(text, 40))).into()),
            },
            (None, &NUMERIC) if self.decimals.is_base64_decimal(text)? => {
                return Err(ambiguous(
                    format!("\"{}\" is a decimal in base64, which does not tell its scale", shorten(text, 40)),
                    "declare the column with the database's precision and scale, as DECIMAL(10,2)",
                ));
            }
            (None, DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale))
                if self.decimals.is_base64_decimal(text)? =>
            {
                decimal((*scale).into())
            }
            (_, DataType::Float32 | DataType::Float64) => match text {
                "POSITIVE_INFINITY" => Some("Infinity".into()),
                "NEGATIVE_INFINITY" => Some("-Infinity".into()),
                _ => None,
            },
            (_, DataType::Timestamp(..)) => times::iso_infinity(text),
            // Every ISO date and time is given in UTC, and says so.
            (_, DataType::Date32 | DataType::Time64(_)) => {
                times::iso_infinity(text).or_else(|| text.strip_suffix('Z').map(str::to_owned))
            }
            _ => None,
        })
    }
}

fn decode_count(count: &str, Part { data_type, described, units, event }: Part) -> Result<Option<String>, Fault> {
    let time = |unit| micros_of(count, unit).and_then(time_text);
    let date = || count.parse().ok().and_then(times::date);
    let interval = |unit| micros_of(count, unit).map(times::interval);
    let text = match (described, data_type) {
        _ if data_type.is_numeric() => return Ok(None),
        // MySQL's TIME is a length of time, which can be negative or more than a day.
        (Some(Encoding::Duration(unit) | Encoding::Time(unit)), DataType::Interval(_)) => interval(*unit),
        (Some(Encoding::Days), _) => date(),
        (Some(Encoding::Time(unit)), _) => time(*unit),
        (Some(Encoding::Moment(unit)), _) => times::timestamp(count, *unit),
        (None, DataType::Interval(_)) => interval(Microsecond),
        (None, DataType::Date32) => date(),
        (None, DataType::Time64(_)) => time(units.of_time(count, event)?),
        (None, DataType::Timestamp(..)) => times::timestamp(count, units.of_timestamp(count)?),
        _ => return Ok(None),
    };
    let out_of_range = || Error::new(format!("{} is out of range for {}", shorten(count, 40), sql_name(data_type)));
    Ok(Some(text.ok_or_else(out_of_range)?))
}

/// As a number, or else as its digits.
fn bits(base64: &str, length: usize, data_type: &DataType) -> Option<String> {
    let bytes = from_base64(base64)?;
    if data_type.is_numeric() {
        let big_endian: Vec<u8> = [0].into_iter().chain(bytes.into_iter().rev()).collect();
        return unscaled(&big_endian).map(|number| number.to_string());
    }
    let digit = |at: usize| if bytes.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1) { '1' } else { '0' };
    Some((0..length).rev().map(digit).collect())
}
