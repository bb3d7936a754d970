//! What Kafka Connect's schema of an event says of its fields: how each is encoded, and its SQL type.

use arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond};
use arrow::datatypes::{DataType, TimeUnit};
use serde_json::Value;

use crate::format::literals::decimal_type;
use crate::repr::types::{INTERVAL, NUMERIC, TIME, TIMESTAMP, UUID, timestamp_with_zone};

pub enum Encoding {
    /// The value is what it seems to be.
    Plain,
    /// The unscaled number in base64, with this scale.
    Decimal(i64),
    Days,
    Time(TimeUnit),
    Moment(TimeUnit),
    Duration(TimeUnit),
    /// In base64.
    Bytes,
    /// A string of this many bits, as bytes that start with the lowest.
    Bits(usize),
    List(Box<Encoding>),
    Struct(Vec<(String, Encoding)>),
}

/// The fields of the rows that a schema describes.
pub fn row_fields(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let after = fields_of(schema).find(|(name, row)| *name == "after" && row["fields"].is_array());
    fields_of(after.map_or(schema, |(_, row)| row))
}

fn fields_of(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
    schema["fields"].as_array().into_iter().flatten().filter_map(|field| Some((field["field"].as_str()?, field)))
}

fn parameter(field: &Value, name: &str) -> Option<i64> {
    field["parameters"][name].as_str()?.parse().ok()
}

/// A field's logical type without its package, and its own type.
fn names_of(field: &Value) -> (&str, &str) {
    let name = field["name"].as_str().unwrap_or_default();
    let packages = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
    let logical = packages.into_iter().find_map(|package| name.strip_prefix(package));
    (logical.unwrap_or_default(), field["type"].as_str().unwrap_or_default())
}

pub fn encoding_of(field: &Value) -> Encoding {
    match names_of(field) {
        ("Decimal", _) => Encoding::Decimal(parameter(field, "scale").unwrap_or(0)),
        ("Date", _) => Encoding::Days,
        ("Time", _) => Encoding::Time(Millisecond),
        ("MicroTime", _) => Encoding::Time(Microsecond),
        ("NanoTime", _) => Encoding::Time(Nanosecond),
        ("Timestamp", _) => Encoding::Moment(Millisecond),
        ("MicroTimestamp", _) => Encoding::Moment(Microsecond),
        ("NanoTimestamp", _) => Encoding::Moment(Nanosecond),
        ("MicroDuration", _) => Encoding::Duration(Microsecond),
        ("NanoDuration", _) => Encoding::Duration(Nanosecond),
        // A string of any length is said to have 2^31 - 1.
        ("Bits", _) if let Some(length @ 1..=4096) = parameter(field, "length") => Encoding::Bits(length as usize),
        (_, "bytes") => Encoding::Bytes,
        (_, "array") => Encoding::List(Box::new(encoding_of(&field["items"]))),
        (_, "struct") => {
            Encoding::Struct(fields_of(field).map(|(name, member)| (name.to_owned(), encoding_of(member))).collect())
        }
        _ => Encoding::Plain,
    }
}

/// The names and SQL types that a schema gives.
pub fn typed_fields(schema: &Value) -> impl Iterator<Item = (&str, DataType)> {
    row_fields(schema).map(|(name, field)| (name, type_of(field)))
}

fn type_of(field: &Value) -> DataType {
    match names_of(field) {
        ("Decimal", _) => {
            let precision = parameter(field, "connect.decimal.precision");
            decimal_type(precision.unwrap_or(38), parameter(field, "scale").unwrap_or(0))
        }
        ("VariableScaleDecimal", _) => NUMERIC,
        ("Date" | "IsoDate", _) => DataType::Date32,
        ("Time" | "MicroTime" | "NanoTime" | "IsoTime", _) => TIME,
        ("Timestamp" | "MicroTimestamp" | "NanoTimestamp" | "IsoTimestamp", _) => TIMESTAMP,
        ("ZonedTimestamp", _) => timestamp_with_zone(),
        ("MicroDuration" | "NanoDuration" | "Interval", _) => INTERVAL,
        ("Uuid", _) => UUID,
        (_, "bytes") => DataType::Binary,
        (_, "int8" | "int16" | "int32" | "int64") => DataType::Int64,
        (_, "float" | "double" | "float32" | "float64") => DataType::Float64,
        (_, "boolean") => DataType::Boolean,
        (_, "array") => DataType::new_list(type_of(&field["items"]), true),
        _ => DataType::Utf8,
    }
}
