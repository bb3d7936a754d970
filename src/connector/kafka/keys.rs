//! A message's key: as the text of a column's value, and as a sink writes one.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use arrow::datatypes::{Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type, UInt64Type};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::registry::{Registered, Schemas, schema_of};
use crate::catalog::KeyFormat;
use crate::common::error::{Error, Result};
use crate::common::text::{hexadecimal, plural};
use crate::format::avro::{self, Datum};
use crate::format::framing::{self, SchemaId};
use crate::format::protobuf::message_json;
use crate::repr::types::{UUID, sql_name};

pub(super) enum Key<'a> {
    /// JSON, with a field for each column.
    Object(Cow<'a, [u8]>),
    /// The text of one value.
    Value(Cow<'a, [u8]>),
    Null,
}

#[derive(Clone, Copy)]
pub(super) struct KeyReader<'a> {
    pub format: Option<KeyFormat>,
    pub schemas: Option<&'a Schemas>,
    /// Whether the topic's values are JSON after a schema's id, and so its keys may be.
    pub has_framed_json: bool,
    /// Whether a key in Avro is Debezium's, and so is given in Kafka Connect's envelope.
    pub is_connect: bool,
}

fn owned<'a>(text: String) -> Cow<'a, [u8]> {
    text.into_bytes().into()
}

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

fn is_object(bytes: &[u8]) -> bool {
    matches!(bytes.trim_ascii_start().strip_prefix(b"{").map(<[u8]>::trim_ascii_start), Some([b'"' | b'}', ..]))
}

/// The schema that a key names, if it may name one. No schema has the id 0, which small binary numbers seem to name.
pub(super) fn schema_id_of(key: &[u8], format: Option<KeyFormat>) -> Option<(SchemaId, &[u8])> {
    framing::split(key).filter(|(id, _)| format != Some(KeyFormat::Raw) && *id != SchemaId::Number(0))
}

/// A value in Avro, as Kafka Connect's JSON converter writes it with its schema.
pub(super) fn in_envelope(schema: &avro::Schema, body: &[u8]) -> Result<String> {
    Ok(format!(r#"{{"schema":{},"payload":{}}}"#, schema.connect_schema(), Datum::new(schema, body).connect_payload()?))
}

impl KeyReader<'_> {
    pub(super) fn read<'a>(&self, key: &'a [u8], column: &DataType) -> Result<Key<'a>> {
        let framed = schema_id_of(key, self.format);
        match self.format {
            Some(KeyFormat::Raw) => raw_key(key, column).map(Key::Value),
            Some(KeyFormat::Avro | KeyFormat::Protobuf) => self.registered(key),
            Some(KeyFormat::Json) => Ok(from_json(framed.map_or(key, |(_, body)| body).into())),
            None => self.guess(key, framed.map(|(_, body)| body), column),
        }
    }

    fn registered(&self, key: &[u8]) -> Result<Key<'static>> {
        let json = match schema_of(key, self.schemas)? {
            (Registered::Avro(schema), body) if self.is_connect => owned(in_envelope(schema, body)?),
            (Registered::Protobuf(schema), body) => owned(message_json(&schema.decode(body)?)?),
            (Registered::Avro(schema), body) => {
                let mut datum = Datum::new(schema, body);
                let json = datum.read_json()?;
                datum.end().map(|()| owned(json))?
            }
            (Registered::Json, body) => body.to_vec().into(),
        };
        Ok(from_json(json))
    }

    /// `body` is what follows the schema's id, if the key seems to start with one.
    fn guess<'a>(&self, key: &'a [u8], body: Option<&'a [u8]>, column: &DataType) -> Result<Key<'a>> {
        let is_binary_sized = match key.len() {
            4 | 8 if column.is_integer() || column.is_floating() => true,
            16 => *column == UUID,
            _ => false,
        };
        let may_be_binary = is_binary_sized || *column == DataType::Binary;
        match body {
            Some(_) if self.schemas.is_some() => match self.registered(key) {
                Err(_) if may_be_binary => {}
                outcome => return outcome,
            },
            Some(body) if (!may_be_binary || self.has_framed_json) && is_json(body) => {
                return Ok(from_json(body.into()));
            }
            _ => {}
        }
        let is_digits = || str::from_utf8(key).is_ok_and(|text| text.trim_ascii().parse::<i64>().is_ok());
        if *column == DataType::Binary && !is_object(key) || is_binary_sized && !is_digits() && !is_json(key) {
            return raw_key(key, column).map(Key::Value);
        }
        // The word `null` is a key like any other.
        Ok(if key == b"null" { Key::Value(key.into()) } else { from_json(key.into()) })
    }
}

/// Text that is no JSON stands for itself.
fn from_json(json: Cow<'_, [u8]>) -> Key<'_> {
    /// Kafka Connect's envelope.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Described<'a> {
        #[serde(rename = "schema")]
        _schema: IgnoredAny,
        #[serde(borrow)]
        payload: &'a RawValue,
    }
    if is_object(&json) {
        let ends_in_object = json.trim_ascii_end().ends_with(b"}}") && json.starts_with(b"{\"schema\"");
        let described = (!ends_in_object).then(|| serde_json::from_slice::<Described>(&json).ok()).flatten();
        return match described.map(|described| described.payload.get()).filter(|value| !value.starts_with('{')) {
            Some(value) => from_json(owned(value.to_owned())),
            None => Key::Object(json),
        };
    }
    if *json == *b"null" {
        return Key::Null;
    }
    let unquoted = json.starts_with(b"\"").then(|| serde_json::from_slice::<String>(&json).ok()).flatten();
    Key::Value(unquoted.map_or(json, owned))
}

fn raw_key<'a>(key: &'a [u8], column: &DataType) -> Result<Cow<'a, [u8]>> {
    raw(key, column)
        .ok_or_else(|| not_binary("key", key, column).help("for keys that are text, use key_format = 'json'"))
}

pub(super) fn raw_value<'a>(value: &'a [u8], column: &DataType) -> Result<Cow<'a, [u8]>> {
    raw(value, column)
        .ok_or_else(|| not_binary("value", value, column).help("for a number as text, use format = 'csv'"))
}

fn not_binary(what: &str, bytes: &[u8], column: &DataType) -> Error {
    Error::new(format!("a {what} of {} is not a binary {}", plural(bytes.len() as u64, "byte"), sql_name(column)))
}

/// One value as Kafka's own serializers and Flink's raw format write one: a big-endian number, bytes, or text.
fn raw<'a>(key: &'a [u8], column: &DataType) -> Option<Cow<'a, [u8]>> {
    let is_own_width = column.primitive_width() == Some(key.len());
    let text = match (column, key) {
        (DataType::Binary, _) => hexadecimal(key),
        (&UUID, _) if let Ok(id) = Uuid::from_slice(key) => id.to_string(),
        (DataType::Boolean, [byte @ (0 | 1)]) => (*byte == 1).to_string(),
        _ if column.is_floating()
            && let Ok(bytes) = key.try_into() =>
        {
            f32::from_be_bytes(bytes).to_string()
        }
        _ if column.is_floating()
            && let Ok(bytes) = key.try_into() =>
        {
            f64::from_be_bytes(bytes).to_string()
        }
        (_, [first, rest @ ..]) if column.is_integer() && (is_own_width || matches!(key.len(), 4 | 8)) => {
            let first = if column.is_signed_integer() { i128::from(*first as i8) } else { i128::from(*first) };
            rest.iter().fold(first, |number, &byte| number << 8 | i128::from(byte)).to_string()
        }
        _ if column.is_integer() || column.is_floating() => return None,
        _ => return Some(key.into()),
    };
    Some(owned(text))
}

/// Each value as a raw key. A type that Kafka has no serializer for is written as its text.
pub(super) fn raw_keys(column: &ArrayRef) -> Result<BinaryArray> {
    fn each<T: ArrowPrimitiveType, const N: usize>(column: &ArrayRef, bytes: fn(T::Native) -> [u8; N]) -> BinaryArray {
        column.as_primitive::<T>().iter().map(|value| value.map(bytes)).collect()
    }
    Ok(match column.data_type() {
        DataType::Int8 => each::<Int8Type, _>(column, i8::to_be_bytes),
        DataType::Int16 => each::<Int16Type, _>(column, i16::to_be_bytes),
        DataType::Int32 => each::<Int32Type, _>(column, i32::to_be_bytes),
        DataType::Int64 => each::<Int64Type, _>(column, i64::to_be_bytes),
        DataType::UInt8 => each::<UInt8Type, _>(column, u8::to_be_bytes),
        DataType::UInt16 => each::<UInt16Type, _>(column, u16::to_be_bytes),
        DataType::UInt32 => each::<UInt32Type, _>(column, u32::to_be_bytes),
        DataType::UInt64 => each::<UInt64Type, _>(column, u64::to_be_bytes),
        DataType::Float32 => each::<Float32Type, _>(column, f32::to_be_bytes),
        DataType::Float64 => each::<Float64Type, _>(column, f64::to_be_bytes),
        DataType::Boolean => column.as_boolean().iter().map(|value| value.map(|value| [u8::from(value)])).collect(),
        DataType::Binary => column.as_binary().clone(),
        _ => crate::repr::to_text(column)?.into(),
    })
}
