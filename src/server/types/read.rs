//! Values that a client sends, as text or in binary: a parameter's as a SQL literal, and a COPY's as a column.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StringArray, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano};
use datafusion_common::ScalarValue;
use pgwire::api::Type;

use super::super::wire::utf8;
use super::times::{DAY, DAYS_TO_2000, MICROS_TO_2000, shift_date, shift_timestamp};
use super::{JSONB_VERSION, array, element_of, numeric};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::format::Cells;
use crate::format::columns::Wanted;
use crate::format::spelling::Spelling;
use crate::repr;
use crate::repr::types::{NUMERIC, TIMESTAMP, scalar_type, schema_of};
use crate::sql::Literal;

/// A value of a type that plait lacks is left untyped, to be read as whatever its place asks for.
fn data_type(kind: &Type) -> Option<DataType> {
    scalar_type(kind).or_else(|| Some(DataType::new_list(data_type(&element_of(kind)?)?, true)))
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

/// Values of a column that is shown to clients as this type is.
pub fn column<'a>(
    data_type: &DataType,
    values: impl Iterator<Item = Option<&'a [u8]>>,
    is_binary: bool,
) -> Result<ArrayRef> {
    let kind = &super::of(data_type);
    if is_binary && (super::size(kind) > 0 || *kind == Type::BYTEA) {
        let own = if *kind == Type::TIMESTAMPTZ { Some(TIMESTAMP) } else { self::data_type(kind) };
        let null = ScalarValue::try_from(own.unwrap_or(DataType::Null)).explained()?;
        let read = |bytes| scalar(kind, bytes).ok_or_else(|| malformed(kind));
        let scalars = values.map(|value| value.map_or_else(|| Ok(null.clone()), read)).collect::<Result<Vec<_>>>()?;
        return repr::cast(&ScalarValue::iter_to_array(scalars).explained()?, data_type);
    }
    let mut texts = StringBuilder::new();
    for value in values {
        match value {
            None => texts.append_null(),
            Some(bytes) if is_binary => texts.append_value(text_of(kind, bytes)?),
            Some(bytes) => texts.append_value(utf8(bytes)?),
        }
    }
    if texts.values_slice().contains(&0) {
        return Err(Error::new("text cannot hold the byte 0x00").of(SqlState::NotUtf8));
    }
    match *kind == Type::JSON && !repr::json::is_json(data_type) {
        true => nested(&texts.finish(), data_type),
        false => repr::cast(&(Arc::new(texts.finish()) as ArrayRef), data_type),
    }
}

/// Structs, and lists of lists or of structs, which clients are sent as JSON.
fn nested(texts: &StringArray, data_type: &DataType) -> Result<ArrayRef> {
    let mut cells = Cells::new(1);
    for (record, text) in (0..).zip(texts) {
        cells.push_nulls(record, 1).map_err(|fault| fault.error)?;
        if let Some(text) = text {
            cells.set(record as usize, 0, text.as_bytes());
        }
    }
    let wanted = Wanted::new(&schema_of([("", data_type.clone())]), &[], &[0])?;
    let parsed = cells.parse(&wanted, &[Spelling::default()], false)?;
    match parsed.faults.into_iter().next() {
        Some((_, fault)) => Err(fault.error.of(SqlState::BadText)),
        None => Ok(parsed.changes.rows.column(0).clone()),
    }
}

fn malformed(kind: &Type) -> Error {
    Error::new(format!("the bytes are not a binary {kind} that plait can hold")).of(SqlState::BadBinary)
}

/// What the client would have sent in the text format.
fn text_of(kind: &Type, bytes: &[u8]) -> Result<String> {
    let malformed = || malformed(kind);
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
