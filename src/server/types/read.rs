//! A parameter's value, sent as text or in binary, as a SQL literal.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano};
use datafusion_common::ScalarValue;
use pgwire::api::Type;

use super::super::wire::utf8;
use super::times::{DAY, DAYS_TO_2000, MICROS_TO_2000, shift_date, shift_timestamp};
use super::{JSONB_VERSION, array, element_of, numeric};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::repr;
use crate::repr::json::Flavor;
use crate::repr::types::{INTERVAL, NUMERIC, TIME, TIMESTAMP, UUID, timestamp_with_zone};
use crate::sql::Literal;

/// A value of a type that plait lacks is left untyped, to be read as whatever its place asks for.
fn data_type(kind: &Type) -> Option<DataType> {
    Some(match *kind {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::NUMERIC => NUMERIC,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => DataType::Utf8,
        Type::BYTEA => DataType::Binary,
        Type::UUID => UUID,
        Type::JSON => Flavor::Json.data_type(),
        Type::JSONB => Flavor::Jsonb.data_type(),
        Type::DATE => DataType::Date32,
        Type::TIME => TIME,
        Type::TIMESTAMP => TIMESTAMP,
        Type::TIMESTAMPTZ => timestamp_with_zone(),
        Type::INTERVAL => INTERVAL,
        _ => DataType::new_list(data_type(&element_of(kind)?)?, true),
    })
}

/// Some value of the type, with which a statement can be planned before it is bound.
pub fn stand_in(kind: &Type) -> Literal {
    let text = match *kind {
        // The size of a window cannot be NULL.
        Type::INT2 | Type::INT4 | Type::INT8 => Some("1".into()),
        Type::INTERVAL => Some("1 second".into()),
        _ => None,
    };
    Literal { text, data_type: data_type(kind) }
}

/// Also gives the value that a statement would make of the literal, if that has a type.
pub fn literal(kind: &Type, value: Option<&[u8]>, is_binary: bool) -> Result<(Literal, Option<ScalarValue>)> {
    let text = value.map(|bytes| if is_binary { text_of(kind, bytes) } else { Ok(utf8(bytes)?.into()) }).transpose()?;
    let data_type = data_type(kind);
    let value = match (&text, &data_type) {
        (_, None) => None,
        (None, Some(data_type)) => ScalarValue::try_from(data_type).ok(),
        (Some(text), Some(data_type)) => {
            // A bad value is refused now, whether or not the statement comes to use it.
            let value = repr::cast(&(Arc::new(StringArray::from(vec![text.as_str()])) as ArrayRef), data_type)?;
            match *data_type == NUMERIC {
                true => repr::numeric::decimal_literal(text.trim_ascii()).ok(),
                false => ScalarValue::try_from_array(&value, 0).ok(),
            }
        }
    };
    Ok((Literal { text, data_type }, value))
}

/// What the client would have sent in the text format.
fn text_of(kind: &Type, bytes: &[u8]) -> Result<String> {
    let malformed =
        || Error::new(format!("the bytes are not a binary {kind} that plait can hold")).of(SqlState::BadBinary);
    let value: ArrayRef = match *kind {
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON | Type::UNKNOWN => {
            return Ok(utf8(bytes)?.into());
        }
        Type::JSONB => return Ok(utf8(bytes.strip_prefix(&[JSONB_VERSION]).ok_or_else(malformed)?)?.into()),
        Type::NUMERIC => return numeric::read(bytes).ok_or_else(malformed),
        _ if let Some(element) = element_of(kind) => {
            let elements =
                array::read(bytes, &element).ok_or_else(|| malformed().help("an array has one dimension"))?;
            let texts = elements.into_iter().map(|bytes| bytes.map(|bytes| text_of(&element, bytes)).transpose());
            let texts = texts.collect::<Result<Vec<_>>>()?;
            let item = Arc::new(Field::new_list_field(DataType::Utf8, true));
            let offsets = OffsetBuffer::from_lengths([texts.len()]);
            Arc::new(ListArray::new(item, offsets, Arc::new(StringArray::from(texts)), None))
        }
        _ => scalar(kind, bytes).ok_or_else(malformed)?.to_array().explained()?,
    };
    Ok(repr::to_text(&value)?.value(0).into())
}

fn scalar(kind: &Type, bytes: &[u8]) -> Option<ScalarValue> {
    fn exactly<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
        bytes.try_into().ok()
    }
    Some(match *kind {
        Type::BOOL => (exactly(bytes)? != [0]).into(),
        Type::INT2 => i16::from_be_bytes(exactly(bytes)?).into(),
        Type::INT4 => i32::from_be_bytes(exactly(bytes)?).into(),
        Type::INT8 => i64::from_be_bytes(exactly(bytes)?).into(),
        Type::OID => i64::from(u32::from_be_bytes(exactly(bytes)?)).into(),
        Type::FLOAT4 => f32::from_be_bytes(exactly(bytes)?).into(),
        Type::FLOAT8 => f64::from_be_bytes(exactly(bytes)?).into(),
        Type::BYTEA => ScalarValue::Binary(Some(bytes.to_vec())),
        Type::UUID => ScalarValue::FixedSizeBinary(16, Some(exactly::<16>(bytes)?.to_vec())),
        Type::DATE => ScalarValue::Date32(Some(shift_date(i32::from_be_bytes(exactly(bytes)?), DAYS_TO_2000)?)),
        Type::TIME => {
            let micros = i64::from_be_bytes(exactly(bytes)?);
            (0..=DAY).contains(&micros).then_some(ScalarValue::Time64Microsecond(Some(micros)))?
        }
        // Text without a zone is read as UTC.
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            let micros = shift_timestamp(i64::from_be_bytes(exactly(bytes)?), MICROS_TO_2000)?;
            ScalarValue::TimestampMicrosecond(Some(micros), None)
        }
        Type::INTERVAL => {
            let whole = i128::from_be_bytes(exactly(bytes)?);
            let (micros, days, months) = ((whole >> 64) as i64, (whole >> 32) as i32, whole as i32);
            ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(months, days, micros.checked_mul(1000)?)))
        }
        _ => return None,
    })
}
