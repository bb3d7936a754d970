//! Avro values as JSON text: for maps, unions and types that hold themselves, and for a column of another type.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use uuid::Uuid;

use super::bad_avro;
use super::datum::Datum;
use super::resolution::resolve;
use super::schema::{Content, Count, RecordField, Schema, Type, TypeId};
use crate::catalog::ReaderField;
use crate::common::error::{Error, Result};
use crate::common::text::hexadecimal;
use crate::format::json::{float, object, quoted};
use crate::format::literals::{date_text, decimal_text, infinity_text, time_text, timestamp_text};
use crate::format::nested::{member_type, part_type};

/// What a value is written for.
#[derive(Clone, Copy, Default)]
pub(super) struct Target<'a> {
    /// There is none for a part of a value that is kept as JSON.
    pub column: Option<&'a DataType>,
    pub fields: &'a [ReaderField],
    /// Whether it is written as Kafka Connect writes JSON: times as counts, and bytes and decimals in base64.
    pub is_connect: bool,
}

impl<'a> Target<'a> {
    fn item(self) -> Self {
        Self { column: part_type(self.column), ..self }
    }

    fn member(self, name: &str, fields: &'a [ReaderField]) -> Self {
        Self { column: member_type(self.column, name), fields, ..self }
    }
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| Error::new("the text is not UTF-8").help("declare the column BYTEA"))
}

fn micros(count: i64, unit: TimeUnit) -> Option<i64> {
    match unit {
        TimeUnit::Millisecond => count.checked_mul(1000),
        TimeUnit::Nanosecond => Some(count.div_euclid(1000)),
        _ => Some(count),
    }
}

fn integer(number: i64, count: Count, column: Option<&DataType>) -> Result<String> {
    let text = match count {
        _ if column.is_some_and(DataType::is_numeric) => return Ok(number.to_string()),
        Count::Plain => return Ok(number.to_string()),
        Count::Days if matches!(i32::try_from(number), Ok(i32::MAX | i32::MIN)) => Some(infinity_text(number > 0)),
        Count::Days => date_text(number),
        Count::Time(unit) => micros(number, unit).and_then(time_text),
        _ if number == i64::MAX || number == i64::MIN => Some(infinity_text(number > 0)),
        Count::Timestamp(unit) | Count::LocalTimestamp(unit) => micros(number, unit).and_then(timestamp_text),
    };
    text.map(|text| quoted(&text)).ok_or_else(|| Error::new(format!("{number} is out of range for a date or a time")))
}

fn bytes(schema: &Schema, bytes: &[u8], content: Content, column: Option<&DataType>) -> Result<String> {
    let decimal = |digits, scale| decimal_text(digits, scale).ok_or_else(|| Error::new("the decimal is too long"));
    let word = |at: usize| bytes.as_chunks::<4>().0.get(at).map_or(0, |word| u32::from_le_bytes(*word));
    Ok(match (content, column) {
        (Content::Text, Some(DataType::Binary)) => quoted(&hexadecimal(bytes)),
        (Content::Text | Content::UuidText, _) | (Content::Raw, Some(DataType::Utf8)) => quoted(utf8(bytes)?),
        (Content::Uuid, _) | (Content::Raw, Some(DataType::FixedSizeBinary(_)))
            if let Ok(id) = Uuid::from_slice(bytes) =>
        {
            quoted(&id.to_string())
        }
        (Content::Raw | Content::Uuid, _) => quoted(&hexadecimal(bytes)),
        (Content::Decimal { scale, .. }, _) => decimal(bytes, scale.into())?,
        (Content::BigDecimal, _) => {
            let mut parts = Datum::new(schema, bytes);
            quoted(&decimal(parts.bytes(None)?, parts.long()?)?)
        }
        (Content::Duration, _) => format!("\"{} months {} days {} milliseconds\"", word(0), word(1), word(2)),
    })
}

impl Datum<'_> {
    /// All of it.
    pub fn read_json(&mut self) -> Result<String> {
        self.json(self.schema.root, Target::default())
    }

    pub(super) fn json(&mut self, id: TypeId, target: Target) -> Result<String> {
        let schema = self.schema;
        match &schema[id] {
            Type::Null => Ok("null".into()),
            Type::Boolean => Ok(self.boolean()?.to_string()),
            Type::Integer(_) if target.is_connect => Ok(self.long()?.to_string()),
            Type::Bytes(Content::Raw | Content::Decimal { .. }, size) if target.is_connect => {
                Ok(quoted(&BASE64_STANDARD.encode(self.bytes(*size)?)))
            }
            Type::Integer(count) => integer(self.long()?, *count, target.column),
            Type::Float => Ok(float(f32::from_le_bytes(self.array()?))),
            Type::Double => Ok(float(f64::from_le_bytes(self.array()?))),
            Type::Bytes(content, size) => bytes(schema, self.bytes(*size)?, *content, target.column),
            Type::Enum(symbols) => Ok(quoted(self.choose(symbols)?)),
            Type::Array(item) => self.array_json(*item, target.item()),
            Type::Map(value) => self.map_json(*value, target),
            Type::Union(branches) => {
                let branch = *self.choose(branches)?;
                // Text stands for any of several types, so bytes among them are not taken to be text.
                let column = target.column.filter(|&own| *own != DataType::Utf8 || schema.only_branch(id).is_some());
                self.json(branch, Target { column, ..target })
            }
            Type::Record(fields) => self.within(|datum| datum.record_json(fields, target)),
        }
    }

    fn array_json(&mut self, item: TypeId, target: Target) -> Result<String> {
        let mut items = Vec::new();
        self.items(|datum| datum.json(item, target).map(|json| items.push(json)))?;
        Ok(format!("[{}]", items.join(",")))
    }

    fn map_json(&mut self, value: TypeId, target: Target) -> Result<String> {
        // In one order, so that equal maps are equal text.
        let mut members = BTreeMap::new();
        self.items(|datum| {
            let key = str::from_utf8(datum.bytes(None)?).map_err(|_| bad_avro("a map's key is not UTF-8"))?;
            members.insert(key, datum.json(value, target.member(key, &[]))?);
            Ok(())
        })?;
        Ok(object(members))
    }

    fn record_json(&mut self, fields: &[RecordField], target: Target) -> Result<String> {
        let columns = if let Some(DataType::Struct(columns)) = target.column { Some(columns) } else { None };
        let resolution = resolve(fields, columns.map_or(&[], |_| target.fields), columns);
        let mut members = Vec::new();
        for (field, (name, within)) in fields.iter().zip(resolution.fields) {
            members.push((name, self.json(field.kind, target.member(name, within))?));
        }
        members.extend(resolution.defaults.into_iter().map(|(name, json)| (name, json.to_owned())));
        Ok(object(members))
    }
}

/// A field's default as its column reads it, unless it is no value of the field's type.
pub(super) fn default_json(schema: &Schema, id: TypeId, default: &Value) -> Option<String> {
    DefaultWriter { schema, steps_left: 10_000, depth: 0 }.json(id, default)
}

/// Bounded, since a record's default can leave fields to their own defaults, and those can do so again.
struct DefaultWriter<'a> {
    schema: &'a Schema,
    steps_left: usize,
    depth: usize,
}

impl DefaultWriter<'_> {
    const MAX_DEPTH: usize = 64;

    fn inner(&mut self, id: TypeId, default: &Value) -> Option<String> {
        self.steps_left = self.steps_left.checked_sub(1).filter(|_| self.depth < Self::MAX_DEPTH)?;
        self.depth += 1;
        let json = self.json(id, default);
        self.depth -= 1;
        json
    }

    fn json(&mut self, id: TypeId, default: &Value) -> Option<String> {
        let schema = self.schema;
        match (&schema[id], default) {
            (Type::Null, Value::Null)
            | (Type::Boolean, Value::Bool(_))
            | (Type::Float | Type::Double, Value::Number(_))
            | (Type::Bytes(Content::Text | Content::UuidText, _), Value::String(_)) => Some(default.to_string()),
            (Type::Float | Type::Double, Value::String(text)) => text.parse::<f64>().ok().map(float),
            (Type::Integer(count), _) => integer(default.as_i64()?, *count, None).ok(),
            (Type::Bytes(content, size), Value::String(text)) => {
                // Each character stands for one byte.
                let own: Vec<u8> = text.chars().map(|c| u8::try_from(c).ok()).collect::<Option<_>>()?;
                bytes(schema, &own, *content, None).ok().filter(|_| size.is_none_or(|size| size == own.len()))
            }
            (Type::Enum(symbols), Value::String(symbol)) => symbols.contains(symbol).then(|| quoted(symbol)),
            (Type::Array(item), Value::Array(items)) => {
                let items: Vec<String> = items.iter().map(|own| self.inner(*item, own)).collect::<Option<_>>()?;
                Some(format!("[{}]", items.join(",")))
            }
            (Type::Map(value), Value::Object(members)) => {
                let members = members.iter().map(|(key, own)| Some((key, self.inner(*value, own)?)));
                Some(object(members.collect::<Option<BTreeMap<_, _>>>()?))
            }
            (Type::Union(branches), _) => branches.iter().find_map(|branch| self.inner(*branch, default)),
            (Type::Record(fields), Value::Object(members)) => {
                let member = |field: &RecordField| {
                    let own = members.get(&field.name).or(field.default.as_ref())?;
                    Some((field.name.clone(), self.inner(field.kind, own)?))
                };
                Some(object(fields.iter().map(member).collect::<Option<Vec<_>>>()?))
            }
            _ => None,
        }
    }
}
