//! Writes rows as Kafka Connect's JSON converter does with `schemas.enable`: each with its schema, in an envelope.
//!
//! Connect has logical types only for decimals, dates, and times in milliseconds. The others are Debezium's, which lose
//! nothing and which its sinks know.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::times::{INFINITY, MINUS_INFINITY};
use crate::common::error::{Error, Result};
use crate::format::literals::{infinity_text, timestamp_text};
use crate::format::typed::{Column, Members, Values, in_column, interval_text, items, uuid_text};
use crate::repr::datetime::calendar::is_finite;

/// What goes around each payload of one schema.
pub struct Envelope {
    start: String,
}

impl Envelope {
    fn new(schema: &Value) -> Self {
        Self { start: format!(r#"{{"schema":{schema},"payload":"#) }
    }

    pub fn of_rows(name: &str, columns: &Members) -> Self {
        Self::new(&json!({"type": "struct", "name": name, "optional": false, "fields": fields(columns)}))
    }

    /// Debezium's sinks know a change event by the end of its schema's name.
    pub fn of_events(topic: &str, columns: &Members) -> Self {
        let side = |side: &str| json!({"field": side, "type": "struct", "name": format!("{topic}.Value"), "optional": true, "fields": fields(columns)});
        let fields = [side("before"), side("after"), json!({"field": "op", "type": "string", "optional": false})];
        Self::new(&json!({"type": "struct", "name": format!("{topic}.Envelope"), "optional": false, "fields": fields}))
    }

    pub fn around(&self, payload: &[u8]) -> Vec<u8> {
        [self.start.as_bytes(), payload, b"}"].concat()
    }
}

fn fields(members: &Members) -> Value {
    let field = |(name, column): &(String, Column)| {
        let mut schema = schema_of(column);
        schema["field"] = name.as_str().into();
        schema
    };
    members.iter().map(field).collect()
}

fn schema_of(column: &Column) -> Value {
    let plain = |base: &str| json!({"type": base});
    let logical = |base: &str, name: &str| json!({"type": base, "name": name, "version": 1});
    let mut schema = match &column.values {
        Values::Boolean(_) => plain("boolean"),
        Values::Int(_, is_short) => plain(if *is_short { "int16" } else { "int32" }),
        Values::Long(_) => plain("int64"),
        Values::Float(_) => plain("float"),
        Values::Double(_) => plain("double"),
        Values::Decimal(own) if own.is_numeric() => {
            let mut schema = logical("struct", "io.debezium.data.VariableScaleDecimal");
            schema["fields"] = json!([
                {"field": "scale", "type": "int32", "optional": false},
                {"field": "value", "type": "bytes", "optional": false},
            ]);
            schema
        }
        Values::Decimal(own) => {
            let mut schema = logical("bytes", "org.apache.kafka.connect.data.Decimal");
            schema["parameters"] =
                json!({"scale": own.scale.to_string(), "connect.decimal.precision": own.precision.to_string()});
            schema
        }
        Values::Text(_) => plain("string"),
        Values::Json(_) => logical("string", "io.debezium.data.Json"),
        Values::Bytes(_) => plain("bytes"),
        Values::Uuid(_) => logical("string", "io.debezium.data.Uuid"),
        Values::Date(_) => logical("int32", "org.apache.kafka.connect.data.Date"),
        Values::Time(_) => logical("int64", "io.debezium.time.MicroTime"),
        Values::Timestamp(_) => logical("int64", "io.debezium.time.MicroTimestamp"),
        Values::Instant(_) => logical("string", "io.debezium.time.ZonedTimestamp"),
        Values::Interval(_) => logical("string", "io.debezium.time.Interval"),
        Values::List(_, item) => json!({"type": "array", "items": schema_of(item)}),
        Values::Map(_, _, value) => {
            json!({"type": "map", "keys": {"type": "string", "optional": false}, "values": schema_of(value)})
        }
        Values::Struct(members) => json!({"type": "struct", "fields": fields(members)}),
    };
    schema["optional"] = true.into();
    schema
}

pub fn write_payload(members: &Members, row: usize, out: &mut Vec<u8>) -> Result<()> {
    write_each(*b"{}", members, out, |(name, column), out| {
        write_string(name, out);
        out.push(b':');
        write_value(column, row, out).map_err(in_column(name))
    })
}

fn write_value(column: &Column, row: usize, out: &mut Vec<u8>) -> Result<()> {
    let base64 = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
    match &column.values {
        _ if column.is_null(row) => write_plain("null", out),
        Values::Boolean(values) => write_plain(values.value(row), out),
        Values::Int(values, _) | Values::Date(values) => write_plain(values[row], out),
        Values::Timestamp(values) if !is_finite(values[row]) => {
            write_plain(if values[row] > 0 { INFINITY } else { MINUS_INFINITY }, out);
        }
        Values::Long(values) | Values::Time(values) | Values::Timestamp(values) => write_plain(values[row], out),
        Values::Float(values) => write_float(values[row], out)?,
        Values::Double(values) => write_float(values[row], out)?,
        Values::Decimal(values) if values.is_numeric() => {
            let (bytes, scale) = values.bytes_and_scale(row);
            write_plain(format_args!(r#"{{"scale":{scale},"value":"{}"}}"#, base64(&bytes)), out);
        }
        Values::Decimal(values) => write_string(&base64(&values.bytes(row)), out),
        Values::Text(values) | Values::Json(values) => write_string(values.value(row), out),
        Values::Bytes(values) => write_string(&base64(values.value(row)), out),
        Values::Uuid(values) => write_string(&uuid_text(values, row), out),
        Values::Instant(values) if !is_finite(values[row]) => write_string(&infinity_text(values[row] > 0), out),
        Values::Instant(values) => {
            let text = timestamp_text(values[row]).ok_or_else(|| Error::new("the timestamp is out of range"))?;
            write_string(&(text + "Z"), out);
        }
        Values::Interval(values) => write_string(&interval_text(values[row]), out),
        Values::List(offsets, item) => {
            write_each(*b"[]", items(offsets, row), out, |at, out| write_value(item, at, out))?
        }
        Values::Map(offsets, keys, value) => write_each(*b"{}", items(offsets, row), out, |at, out| {
            write_string(keys.value(at), out);
            out.push(b':');
            write_value(value, at, out)
        })?,
        Values::Struct(members) => write_payload(members, row, out)?,
    }
    Ok(())
}

fn write_each<T>(
    [open, close]: [u8; 2],
    parts: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (at, part) in parts.into_iter().enumerate() {
        out.extend((at > 0).then_some(b','));
        write(part, out)?;
    }
    out.push(close);
    Ok(())
}

/// Connect's converter would read the string that stands for any other as zero.
fn write_float(value: impl Into<f64> + std::fmt::Debug + Copy, out: &mut Vec<u8>) -> Result<()> {
    if !value.into().is_finite() {
        return Err(Error::new(format!("Kafka Connect's JSON cannot hold the number {value:?}"))
            .help("make it NULL, or cast the column to VARCHAR"));
    }
    write_plain(format_args!("{value:?}"), out);
    Ok(())
}

fn write_plain(value: impl std::fmt::Display, out: &mut Vec<u8>) {
    let _ = write!(out, "{value}");
}

fn write_string(text: &str, out: &mut Vec<u8>) {
    let _ = serde_json::to_writer(out, text);
}
