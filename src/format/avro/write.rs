//! Writes rows as Avro records.
//!
//! Every field is a union with null, which is also its default. So a column can be added or dropped under any of a
//! registry's rules of compatibility.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::format::typed::{Column, Members, Values, identifiers, interval_text, items, uuid_text};

/// The schema of records that have these columns, and this full name.
pub fn schema_text(full_name: &str, columns: &Members) -> String {
    record_type(full_name, columns, &mut HashSet::new()).to_string()
}

/// `taken` has the names of the records so far.
fn record_type(name: &str, members: &Members, taken: &mut HashSet<String>) -> Value {
    let mut name = name.to_owned();
    while !taken.insert(name.clone()) {
        name.push('_');
    }
    let field = |(field, (_, column)): (String, &(String, Column))| json!({"name": field, "type": type_of(column, &format!("{name}_{field}"), taken), "default": null});
    let fields: Vec<Value> = identifiers(members).into_iter().zip(members).map(field).collect();
    json!({"type": "record", "name": name, "fields": fields})
}

/// `name` is for a record within it.
fn type_of(column: &Column, name: &str, taken: &mut HashSet<String>) -> Value {
    let logical = |base: &str, logical: &str| json!({"type": base, "logicalType": logical});
    let own = match &column.values {
        Values::Boolean(_) => json!("boolean"),
        Values::Int(..) => json!("int"),
        Values::Long(_) => json!("long"),
        Values::Float(_) => json!("float"),
        Values::Double(_) => json!("double"),
        Values::Decimal(own) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": own.precision, "scale": own.scale})
        }
        // Avro's own duration has no sign, and nothing finer than a millisecond.
        Values::Text(_) | Values::Json(_) | Values::Interval(_) => json!("string"),
        Values::Bytes(_) => json!("bytes"),
        Values::Uuid(_) => logical("string", "uuid"),
        Values::Date(_) => logical("int", "date"),
        Values::Time(_) => logical("long", "time-micros"),
        Values::Timestamp(_) => logical("long", "local-timestamp-micros"),
        Values::Instant(_) => logical("long", "timestamp-micros"),
        Values::List(_, item) => json!({"type": "array", "items": type_of(item, name, taken)}),
        Values::Map(_, _, value) => json!({"type": "map", "values": type_of(value, name, taken)}),
        Values::Struct(members) => record_type(name, members, taken),
    };
    json!(["null", own])
}

pub fn write_record(members: &Members, row: usize, out: &mut Vec<u8>) {
    for (_, column) in members {
        write_value(column, row, out);
    }
}

fn write_value(column: &Column, row: usize, out: &mut Vec<u8>) {
    // The union's branch.
    write_long(i64::from(!column.is_null(row)), out);
    match &column.values {
        _ if column.is_null(row) => {}
        Values::Boolean(values) => out.push(values.value(row).into()),
        Values::Int(values, _) | Values::Date(values) => write_long(values[row].into(), out),
        Values::Long(values) | Values::Time(values) | Values::Timestamp(values) | Values::Instant(values) => {
            write_long(values[row], out);
        }
        Values::Float(values) => out.extend(values[row].to_le_bytes()),
        Values::Double(values) => out.extend(values[row].to_le_bytes()),
        Values::Decimal(values) => write_bytes(&values.bytes(row), out),
        Values::Text(values) | Values::Json(values) => write_bytes(values.value(row).as_bytes(), out),
        Values::Bytes(values) => write_bytes(values.value(row), out),
        Values::Uuid(values) => write_bytes(uuid_text(values, row).as_bytes(), out),
        Values::Interval(values) => write_bytes(interval_text(values[row]).as_bytes(), out),
        Values::List(offsets, item) => write_block(items(offsets, row), out, |at, out| write_value(item, at, out)),
        Values::Map(offsets, keys, value) => write_block(items(offsets, row), out, |at, out| {
            write_bytes(keys.value(at).as_bytes(), out);
            write_value(value, at, out);
        }),
        Values::Struct(members) => write_record(members, row, out),
    }
}

fn write_block(items: std::ops::Range<usize>, out: &mut Vec<u8>, write: impl Fn(usize, &mut Vec<u8>)) {
    if !items.is_empty() {
        write_long(items.len() as i64, out);
    }
    for item in items {
        write(item, out);
    }
    write_long(0, out);
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

fn write_long(number: i64, out: &mut Vec<u8>) {
    prost_reflect::prost::encoding::encode_varint((number << 1 ^ number >> 63) as u64, out);
}
