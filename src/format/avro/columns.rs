//! The values that arrow-avro reads straight into a column: those that have its type, and fit it exactly.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use arrow::datatypes::TimeUnit::{Microsecond, Millisecond};
use arrow::datatypes::{DataType, TimeUnit};
use serde_json::{Value, json};
use uuid::Uuid;

use super::datum::Datum;
use super::schema::{Content, Count, Schema, Type, TypeId};
use crate::common::error::{Explained, Result};
use crate::format::literals::unscaled;
use crate::repr::time::DAY;
use crate::repr::types::{self, TIME, UUID};

/// The years 1 to 9999, in days since 1970.
const DAYS: Range<i64> = -719_162..2_932_897;

/// A record as arrow-avro is told of it. Fields go by position, since it cannot parse every name.
pub(super) fn record_of(types: impl IntoIterator<Item = Value>) -> Value {
    let fields = types.into_iter().enumerate().map(|(at, kind)| json!({"name": format!("f{at}"), "type": kind}));
    json!({"type": "record", "name": "record", "fields": fields.collect::<Vec<_>>()})
}

fn logical(name: &str, underlying: &str) -> Value {
    json!({"type": underlying, "logicalType": name})
}

/// The schema by which arrow-avro reads a type for a column, unless the two differ.
pub(super) fn direct_schema(schema: &Schema, id: TypeId, column: &DataType) -> Option<Value> {
    Some(match (&schema[id], column) {
        (Type::Boolean, DataType::Boolean) => json!("boolean"),
        (Type::Integer(Count::Plain), DataType::Int16 | DataType::Int32 | DataType::Int64) => json!("long"),
        (Type::Integer(Count::Days), DataType::Date32) => logical("date", "int"),
        (Type::Integer(Count::Time(Millisecond)), &TIME) => logical("time-millis", "int"),
        (Type::Integer(Count::Time(Microsecond)), &TIME) => logical("time-micros", "long"),
        (
            Type::Integer(Count::Timestamp(unit @ (Millisecond | Microsecond)))
            | Type::Integer(Count::LocalTimestamp(unit @ (Millisecond | Microsecond))),
            DataType::Timestamp(_, zone),
        ) => {
            let local = if zone.is_none() { "local-" } else { "" };
            logical(&format!("{local}timestamp-{}", if *unit == Millisecond { "millis" } else { "micros" }), "long")
        }
        (Type::Float, DataType::Float32) => json!("float"),
        (Type::Double, DataType::Float64) => json!("double"),
        (Type::Bytes(Content::Raw | Content::Text | Content::UuidText, None), DataType::Utf8) => json!("string"),
        (Type::Bytes(Content::Raw | Content::Text, None), DataType::Binary) => json!("bytes"),
        (Type::Bytes(Content::UuidText, None), &UUID) => logical("uuid", "string"),
        (
            &Type::Bytes(Content::Decimal { precision: precision @ ..=38, scale }, size),
            DataType::Decimal128(_, own),
        ) if i64::from(scale) == i64::from(*own) => {
            let mut decimal =
                json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale});
            if let Some(size) = size {
                let has_room = (1..=16).contains(&size) && 10_u128.pow(precision) <= 1 << (8 * size - 1);
                decimal["type"] = has_room.then_some("fixed")?.into();
                decimal["name"] = "decimal".into();
                decimal["size"] = size.into();
            }
            decimal
        }
        (Type::Enum(symbols), DataType::Utf8)
            if !symbols.is_empty() && symbols.iter().all(|symbol| is_word(symbol)) =>
        {
            json!({"type": "enum", "name": "symbols", "symbols": symbols})
        }
        (Type::Array(item), DataType::List(own)) => {
            json!({"type": "array", "items": direct_schema(schema, *item, own.data_type())?})
        }
        (Type::Record(fields), DataType::Struct(own)) if fields.len() == own.len() && !fields.is_empty() => {
            let types = fields.iter().zip(own).map(|(field, own)| {
                let is_namesake = field.name == *own.name() || field.name.to_lowercase() == *own.name();
                is_namesake.then(|| direct_schema(schema, field.kind, own.data_type()))?
            });
            record_of(types.collect::<Option<Vec<_>>>()?)
        }
        (Type::Union(branches), _) if branches.len() == 2 => {
            let value = direct_schema(schema, schema.only_branch(id)?, column)?;
            if matches!(schema[branches[0]], Type::Null) { json!(["null", value]) } else { json!([value, "null"]) }
        }
        _ => return None,
    })
}

fn is_word(symbol: &str) -> bool {
    symbol.chars().all(|c| c.is_alphanumeric() || c == '_')
}

fn per_day(unit: TimeUnit) -> i64 {
    if unit == Millisecond { DAY / 1000 } else { DAY }
}

impl Datum<'_> {
    /// Passes over a value that has a [`direct_schema`], and tells whether its column holds it exactly.
    pub(super) fn fits(&mut self, id: TypeId, column: &DataType) -> Result<bool> {
        let id = self.branch(id)?;
        Ok(match (&self.schema[id], column) {
            (Type::Integer(count), _) => {
                let number = self.long()?;
                match (count, column) {
                    (Count::Plain, DataType::Int16) => i16::try_from(number).is_ok(),
                    (Count::Plain, DataType::Int32) => i32::try_from(number).is_ok(),
                    (Count::Plain, _) => true,
                    (Count::Days, _) => DAYS.contains(&number),
                    (Count::Time(unit), _) => (0..per_day(*unit)).contains(&number),
                    (Count::Timestamp(unit) | Count::LocalTimestamp(unit), _) => {
                        DAYS.contains(&number.div_euclid(per_day(*unit)))
                    }
                }
            }
            (Type::Bytes(_, size), DataType::Utf8) => simdutf8::basic::from_utf8(self.bytes(*size)?).is_ok(),
            (Type::Bytes(_, size), &UUID) => Uuid::try_parse_ascii(self.bytes(*size)?).is_ok(),
            (Type::Bytes(Content::Decimal { precision, .. }, size), DataType::Decimal128(own, _)) => {
                let limit = 10_u128.pow(u32::from(*own).min(*precision));
                unscaled(self.bytes(*size)?).is_some_and(|number| number.unsigned_abs() < limit)
            }
            (Type::Enum(symbols), _) => self.choose(symbols).map(|_| true)?,
            (Type::Array(item), DataType::List(own)) => {
                let mut all_fit = true;
                self.items(|datum| datum.fits(*item, own.data_type()).map(|fits| all_fit &= fits))?;
                all_fit
            }
            (Type::Record(fields), DataType::Struct(own)) => {
                let mut all_fit = true;
                for (field, own) in fields.iter().zip(own) {
                    all_fit &= self.fits(field.kind, own.data_type())?;
                }
                all_fit
            }
            _ => self.skip(id).map(|()| true)?,
        })
    }
}

/// Gives what arrow-avro has read its column's own widths, units and names. No value changes.
pub(super) fn as_column(values: &ArrayRef, column: &DataType) -> Result<ArrayRef> {
    match column {
        DataType::List(item) => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            let items = as_column(&items, item.data_type())?;
            Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls).explained()?))
        }
        DataType::Struct(fields) => {
            let children = values.as_struct().columns().iter().zip(fields);
            let children = children.map(|(child, field)| as_column(child, field.data_type())).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new(fields.clone(), children, values.nulls().cloned()).explained()?))
        }
        _ => types::cast(values, column),
    }
}
