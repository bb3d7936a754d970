//! Protobuf's values as the JSON that their columns read.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Fields};
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value};

use super::well_known::WellKnown;
use crate::catalog::ReaderField;
use crate::common::error::{Error, Result};
use crate::common::text::hexadecimal;
use crate::format::json::{float, object, quoted};
use crate::format::nested::{member_type, part_type};
use crate::repr::types::UUID;

/// The fields that the reader's schema gives a type of message.
pub(super) fn reader_fields<'a>(reader: &'a [ReaderField], message: &MessageDescriptor) -> &'a [ReaderField] {
    reader.iter().find(|own| own.name == message.full_name()).map_or(&[], |own| &own.fields)
}

/// A field keeps its number when it is renamed. So one whose name no column has goes by the reader's for that number.
pub(super) fn name_of<'a>(field: &'a FieldDescriptor, reader: &'a [ReaderField], columns: &Fields) -> &'a str {
    let is_column = columns.iter().any(|column| column.name().eq_ignore_ascii_case(field.name()));
    let renamed = reader.iter().find(|own| own.number == Some(field.number())).filter(|_| !is_column);
    renamed.map_or(field.name(), |own| &own.name)
}

/// The names and values of the reader's fields that the writer's schema lacks.
pub(super) fn defaults<'a>(
    written: &MessageDescriptor,
    reader: &'a [ReaderField],
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let is_written = |own: &ReaderField| {
        own.number.and_then(|number| written.get_field(number)).or(written.get_field_by_name(&own.name)).is_some()
    };
    reader
        .iter()
        .filter(move |own| !is_written(own))
        .filter_map(|own| Some((own.name.as_str(), own.default.as_deref()?)))
}

/// Whether a field that is not set is NULL, and not zero, empty or what its schema says.
pub(super) fn can_be_null(field: &FieldDescriptor) -> bool {
    field.supports_presence() && field.field_descriptor_proto().default_value.is_none()
}

/// All of a message, by its own schema alone.
pub fn message_json(message: &DynamicMessage) -> Result<String> {
    JsonText { reader: &[] }.message(message, None)
}

/// Each of its methods takes the type of the column, or of the part of it, that is to read the text.
pub(super) struct JsonText<'a> {
    pub reader: &'a [ReaderField],
}

impl JsonText<'_> {
    pub(super) fn field(
        &self,
        message: &DynamicMessage,
        field: &FieldDescriptor,
        column: Option<&DataType>,
    ) -> Result<String> {
        if can_be_null(field) && !message.has_field(field) {
            return Ok("null".into());
        }
        self.value(&message.get_field(field), &field.kind(), column)
    }

    pub(super) fn value(&self, value: &Value, kind: &Kind, column: Option<&DataType>) -> Result<String> {
        Ok(match value {
            Value::Bool(value) => value.to_string(),
            Value::I32(number) => number.to_string(),
            Value::I64(number) => number.to_string(),
            Value::U32(number) => number.to_string(),
            Value::U64(number) => number.to_string(),
            Value::F32(number) => float(*number),
            Value::F64(number) => float(*number),
            Value::String(text) if column == Some(&DataType::Binary) => quoted(&hexadecimal(text.as_bytes())),
            Value::String(text) => quoted(text),
            Value::Bytes(bytes) => quoted(&bytes_text(bytes, column)?),
            // A writer with a later schema can send a number that has no name.
            Value::EnumNumber(number) => match kind.as_enum().and_then(|names| names.get_value(*number)) {
                Some(named) if !column.is_some_and(DataType::is_numeric) => quoted(named.name()),
                _ => number.to_string(),
            },
            Value::Message(message) => self.message(message, column)?,
            Value::List(items) => {
                let items = items.iter().map(|item| self.value(item, kind, part_type(column)));
                format!("[{}]", items.collect::<Result<Vec<_>>>()?.join(","))
            }
            Value::Map(entries) => {
                let Some(kind) = kind.as_message().map(|entry| entry.map_entry_value_field().kind()) else {
                    return Err(Error::internal("a map has no type of entry"));
                };
                // In one order, so that equal maps are equal text.
                let mut members = BTreeMap::new();
                for (key, value) in entries {
                    let key = key_text(key);
                    let json = self.value(value, &kind, member_type(column, &key))?;
                    members.insert(key, json);
                }
                object(members)
            }
        })
    }

    fn message(&self, message: &DynamicMessage, column: Option<&DataType>) -> Result<String> {
        let descriptor = message.descriptor();
        let columns = if let Some(DataType::Struct(columns)) = column { Some(columns) } else { None };
        match WellKnown::of(&descriptor) {
            Some(WellKnown::Json) => {
                let json =
                    serde_json::to_value(message).map_err(|error| Error::new(format!("bad Protobuf: {error}")))?;
                return Ok(with_integers(json).to_string());
            }
            // Declared as a STRUCT, it gives its own fields.
            _ if columns.is_some() => {}
            Some(WellKnown::Wrapper) if let Some(only) = descriptor.get_field(1) => {
                return self.field(message, &only, column);
            }
            Some(known) => return Ok(quoted(&known.text(message)?)),
            None => {}
        }
        let reader = columns.map_or(&[][..], |_| reader_fields(self.reader, &descriptor));
        let mut members = Vec::new();
        for field in descriptor.fields() {
            let name = columns.map_or(field.name(), |columns| name_of(&field, reader, columns));
            let member = member_type(column, name);
            if member.is_some() || columns.is_none() {
                members.push((name.to_owned(), self.field(message, &field, member)?));
            }
        }
        members.extend(defaults(&descriptor, reader).map(|(name, json)| (name.to_owned(), json.to_owned())));
        Ok(object(members))
    }
}

fn bytes_text(bytes: &[u8], column: Option<&DataType>) -> Result<String> {
    match column {
        Some(DataType::Utf8) => String::from_utf8(bytes.to_vec())
            .map_err(|_| Error::new("the text is not UTF-8").help("declare the column BYTEA")),
        Some(&UUID) if let Ok(id) = uuid::Uuid::from_slice(bytes) => Ok(id.to_string()),
        _ => Ok(hexadecimal(bytes)),
    }
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}

/// A `Value` keeps every number as a double. Those that are whole are written with no point, and keys in one order.
fn with_integers(json: serde_json::Value) -> serde_json::Value {
    use serde_json::Value::{Array, Object};
    const MOST_EXACT: f64 = (1_u64 << 53) as f64;
    match json {
        Array(items) => items.into_iter().map(with_integers).collect(),
        Object(mut members) => {
            members.sort_keys();
            members.into_iter().map(|(name, member)| (name, with_integers(member))).collect()
        }
        _ => match json.as_f64() {
            Some(number) if number.fract() == 0.0 && number.abs() <= MOST_EXACT => (number as i64).into(),
            _ => json,
        },
    }
}
