//! Avro values, rewritten as JSON text by their writer's schema.
//!
//! Columns then find their fields by name, as in any JSON, so the schema may change from one record to
//! the next.

use std::collections::HashMap;
use std::fmt::Write;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use arrow::datatypes::{DataType, Field};

use super::dates::moment_text;
use super::debezium::decimal_text;
use crate::error::{Error, Result};
use crate::text::{first_sentence, hexadecimal};
use crate::time::DAY;
use crate::types::{TIME, TIMESTAMP, timestamp_with_zone};

/// A type that holds itself, or is nested deeper than this, is inferred as JSON text.
const MAX_INFERRED_DEPTH: usize = 16;

pub fn avro_error(error: &apache_avro::Error) -> Error {
    Error::new(format!("bad Avro: {}", first_sentence(&error.to_string())))
}

pub struct AvroSchema {
    root: Schema,
    /// The schemas that it refers to, each after those that it refers to itself.
    references: Vec<Schema>,
    /// By name, with and without the namespace.
    named: HashMap<String, Schema>,
}

impl AvroSchema {
    pub fn parse(text: &str, references: &[String]) -> Result<Self> {
        let (root, references) = Schema::parse_str_with_list(text, references).map_err(|error| avro_error(&error))?;
        Ok(Self::new(root, references))
    }

    pub fn new(root: Schema, references: Vec<Schema>) -> Self {
        let (mut named, mut unvisited) = (HashMap::new(), references.iter().chain([&root]).collect::<Vec<_>>());
        while let Some(schema) = unvisited.pop() {
            match schema {
                Schema::Ref { .. } => continue,
                Schema::Record(record) => unvisited.extend(record.fields.iter().map(|field| &field.schema)),
                Schema::Union(union) => unvisited.extend(union.variants()),
                Schema::Array(array) => unvisited.push(&array.items),
                Schema::Map(map) => unvisited.push(&map.types),
                _ => {}
            }
            if let Some(name) = schema.name() {
                named.entry(name.name().to_owned()).or_insert_with(|| schema.clone());
                named.insert(name.fullname(None), schema.clone());
            }
        }
        Self { root, references, named }
    }

    pub fn reader(&self) -> Result<GenericDatumReader<'_>> {
        let builder = GenericDatumReader::builder(&self.root)
            .writer_schemata(self.references.iter().chain([&self.root]).collect());
        builder.and_then(|builder| builder.build()).map_err(|error| avro_error(&error))
    }

    fn resolved<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        if let Schema::Ref { name } = schema { self.named.get(&name.fullname(None)).unwrap_or(schema) } else { schema }
    }

    /// The fields of its records, if it describes records.
    pub fn fields(&self) -> Option<Vec<Field>> {
        match self.type_of(&self.root, &mut Vec::new()) {
            DataType::Struct(fields) => Some(fields.iter().map(|field| Field::clone(field)).collect()),
            _ => None,
        }
    }

    fn type_of<'a>(&'a self, schema: &'a Schema, within: &mut Vec<&'a str>) -> DataType {
        match self.resolved(schema) {
            Schema::Boolean => DataType::Boolean,
            // Wide types, since a later schema may widen the field.
            Schema::Int | Schema::Long => DataType::Int64,
            Schema::Float | Schema::Double => DataType::Float64,
            Schema::Bytes | Schema::Fixed(_) => DataType::Binary,
            Schema::Decimal(decimal) if decimal.precision.get() <= 38 => {
                DataType::Decimal128(decimal.precision.get() as u8, decimal.scale as i8)
            }
            Schema::Date => DataType::Date32,
            Schema::TimeMillis | Schema::TimeMicros => TIME,
            Schema::TimestampMillis | Schema::TimestampMicros | Schema::TimestampNanos => timestamp_with_zone(),
            Schema::LocalTimestampMillis | Schema::LocalTimestampMicros | Schema::LocalTimestampNanos => TIMESTAMP,
            Schema::Array(array) => DataType::new_list(self.type_of(&array.items, within), true),
            Schema::Union(union) => match union.variants() {
                [Schema::Null, only] | [only, Schema::Null] | [only] => self.type_of(only, within),
                _ => DataType::Utf8,
            },
            Schema::Record(record)
                if !record.fields.is_empty()
                    && within.len() < MAX_INFERRED_DEPTH
                    && !within.contains(&record.name.name()) =>
            {
                within.push(record.name.name());
                let names = crate::format::columns::column_names(record.fields.iter().map(|field| &field.name));
                let fields = names
                    .iter()
                    .zip(&record.fields)
                    .map(|(name, field)| Field::new(name, self.type_of(&field.schema, within), true));
                let data_type = DataType::Struct(fields.collect());
                within.pop();
                data_type
            }
            _ => DataType::Utf8,
        }
    }

    pub fn write_json(&self, value: &Value, out: &mut String) {
        self.write(value, &self.root, out);
    }

    fn write(&self, value: &Value, schema: &Schema, out: &mut String) {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let moment = |micros: i64| quoted(&moment_text(micros));
        let clock = |micros: i64| quoted(moment_text(micros).strip_prefix("1970-01-01T").unwrap_or("out of range"));
        let float = |value: f64, text: String| if value.is_finite() { text } else { quoted(&text) };
        let text = match (value, self.resolved(schema)) {
            (Value::Union(variant, value), Schema::Union(union)) => {
                return self.write(value, union.variants().get(*variant as usize).unwrap_or(schema), out);
            }
            (Value::Record(values), Schema::Record(record)) => {
                let members =
                    values.iter().zip(&record.fields).map(|((name, value), field)| (Some(name), value, &field.schema));
                return self.write_members(('{', '}'), members, out);
            }
            (Value::Map(values), Schema::Map(map)) => {
                // In one order, so that equal maps are equal text.
                let sorted: std::collections::BTreeMap<_, _> = values.iter().collect();
                return self.write_members(
                    ('{', '}'),
                    sorted.into_iter().map(|(name, value)| (Some(name), value, &*map.types)),
                    out,
                );
            }
            (Value::Array(values), Schema::Array(array)) => {
                return self.write_members(('[', ']'), values.iter().map(|value| (None, value, &*array.items)), out);
            }
            (Value::Decimal(decimal), Schema::Decimal(described)) => {
                let bytes = Vec::<u8>::try_from(decimal).ok();
                bytes
                    .and_then(|bytes| decimal_text(&bytes, described.scale as i64))
                    .unwrap_or_else(|| quoted("out of range"))
            }
            (Value::Boolean(value), _) => value.to_string(),
            (Value::Int(value), _) => value.to_string(),
            (Value::Long(value), _) => value.to_string(),
            (Value::Float(value), _) => float((*value).into(), format!("{value:?}")),
            (Value::Double(value), _) => float(*value, format!("{value:?}")),
            (Value::BigDecimal(value), _) => quoted(&value.to_string()),
            (Value::String(text) | Value::Enum(_, text), _) => quoted(text),
            (Value::Uuid(id), _) => quoted(&id.to_string()),
            (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => quoted(&hexadecimal(bytes)),
            (Value::Date(days), _) => moment(i64::from(*days).saturating_mul(DAY)).replace("T00:00:00", ""),
            (Value::TimeMillis(millis), _) => clock(i64::from(*millis) * 1000),
            (Value::TimeMicros(micros), _) => clock(*micros),
            (Value::TimestampMillis(millis) | Value::LocalTimestampMillis(millis), _) => {
                moment(millis.saturating_mul(1000))
            }
            (Value::TimestampMicros(micros) | Value::LocalTimestampMicros(micros), _) => moment(*micros),
            (Value::TimestampNanos(nanos) | Value::LocalTimestampNanos(nanos), _) => moment(nanos.div_euclid(1000)),
            (Value::Duration(time), _) => {
                let [months, days, millis]: [u32; 3] = [time.months().into(), time.days().into(), time.millis().into()];
                format!("\"{months} months {days} days {millis} milliseconds\"")
            }
            (Value::Null, _) => "null".into(),
            (Value::Union(..) | Value::Record(_) | Value::Map(_) | Value::Array(_) | Value::Decimal(_), _) => {
                quoted("not as its schema says")
            }
        };
        *out += &text;
    }

    fn write_members<'a>(
        &self,
        (opening, closing): (char, char),
        members: impl Iterator<Item = (Option<&'a String>, &'a Value, &'a Schema)>,
        out: &mut String,
    ) {
        out.push(opening);
        for (at, (name, value, schema)) in members.enumerate() {
            *out += if at > 0 { "," } else { "" };
            name.into_iter().for_each(|name| _ = write!(out, "{}:", serde_json::Value::from(name.as_str())));
            self.write(value, schema, out);
        }
        out.push(closing);
    }
}
