//! A column's values in PostgreSQL's formats.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Field, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType, UInt32Type,
};
use bytes::{BufMut, BytesMut};
use pgwire::api::Type;

use super::times::{DAYS_TO_2000, MICROS_TO_2000, shift_date, shift_timestamp};
use super::{JSONB_VERSION, array, element_of, numeric};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::format::text_encoder;
use crate::repr::types::{self, UUID};
use crate::repr::{self, cast};

/// Writes the value at a row, or gives nothing if the format cannot hold it.
type WriteValue = Box<dyn Fn(usize, &mut BytesMut) -> Option<()>>;

pub struct Writer {
    nulls: Option<NullBuffer>,
    value: WriteValue,
}

impl Writer {
    pub fn new(column: &ArrayRef, kind: &Type, is_binary: bool) -> Result<Self> {
        let value = match *kind {
            _ if column.data_type().is_null() => Box::new(|_, _: &mut BytesMut| None),
            Type::JSON if !repr::json::is_json(column.data_type()) => of_texts(as_json(column)?, put_text),
            _ if is_binary => in_binary(column, kind)?,
            _ => in_text(column, kind)?,
        };
        Ok(Self { nulls: column.logical_nulls(), value })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Tells whether there is a value, and not NULL.
    pub fn write(&self, row: usize, out: &mut BytesMut) -> Result<bool> {
        if self.is_null(row) {
            return Ok(false);
        }
        let too_far = || Error::new("a date or a timestamp is too far off to be sent").of(SqlState::Overflow);
        (self.value)(row, out).map(|()| true).ok_or_else(too_far)
    }

    pub fn write_with_length(&self, row: usize, out: &mut BytesMut) -> Result<()> {
        out.put_i32(-1);
        let start = out.len();
        if self.write(row, out)? {
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
        Ok(())
    }
}

fn put(bytes: impl AsRef<[u8]>, out: &mut BytesMut) -> Option<()> {
    out.put_slice(bytes.as_ref());
    Some(())
}

fn put_text(text: &str, out: &mut BytesMut) {
    out.put_slice(text.as_bytes());
}

fn in_text(column: &ArrayRef, kind: &Type) -> Result<WriteValue> {
    match *kind {
        // A cast to text would spell the words out.
        Type::BOOL => of_booleans(column, b'f', b't'),
        _ => Ok(of_texts(repr::to_text(column)?, put_text)),
    }
}

fn in_binary(column: &ArrayRef, kind: &Type) -> Result<WriteValue> {
    match *kind {
        Type::BOOL => of_booleans(column, 0, 1),
        Type::INT2 => of_numbers::<Int16Type>(column, |value, out| put(value.to_be_bytes(), out)),
        Type::INT4 => of_numbers::<Int32Type>(column, |value, out| put(value.to_be_bytes(), out)),
        Type::INT8 => of_numbers::<Int64Type>(column, |value, out| put(value.to_be_bytes(), out)),
        Type::OID => of_numbers::<UInt32Type>(column, |value, out| put(value.to_be_bytes(), out)),
        Type::FLOAT4 => of_numbers::<Float32Type>(column, |value, out| put(value.to_be_bytes(), out)),
        Type::FLOAT8 => of_numbers::<Float64Type>(column, |value, out| put(value.to_be_bytes(), out)),
        Type::JSONB => Ok(of_texts(repr::to_text(column)?, |text, out| {
            out.put_u8(JSONB_VERSION);
            put_text(text, out);
        })),
        Type::NUMERIC => Ok(of_texts(repr::to_text(column)?, numeric::write)),
        Type::TIME => of_numbers::<Time64MicrosecondType>(column, |micros, out| put(micros.to_be_bytes(), out)),
        Type::DATE => {
            of_numbers::<Date32Type>(column, |days, out| put(shift_date(days, -DAYS_TO_2000)?.to_be_bytes(), out))
        }
        Type::TIMESTAMP | Type::TIMESTAMPTZ => of_numbers::<TimestampMicrosecondType>(column, |micros, out| {
            put(shift_timestamp(micros, -MICROS_TO_2000)?.to_be_bytes(), out)
        }),
        Type::INTERVAL => of_numbers::<IntervalMonthDayNanoType>(column, |value, out| {
            out.put_i64(value.nanoseconds / 1000);
            out.put_i32(value.days);
            put(value.months.to_be_bytes(), out)
        }),
        Type::BYTEA => {
            let values = cast(column, &DataType::Binary)?.as_binary::<i32>().clone();
            Ok(Box::new(move |row, out| put(values.value(row), out)))
        }
        Type::UUID => {
            let values = cast(column, &UUID)?.as_fixed_size_binary().clone();
            Ok(Box::new(move |row, out| put(values.value(row), out)))
        }
        _ if let Some(element) = element_of(kind) => of_arrays(column, element),
        _ => in_text(column, kind),
    }
}

fn of_booleans(column: &ArrayRef, no: u8, yes: u8) -> Result<WriteValue> {
    let values = cast(column, &DataType::Boolean)?.as_boolean().clone();
    Ok(Box::new(move |row, out| put([if values.value(row) { yes } else { no }], out)))
}

fn of_numbers<T: ArrowPrimitiveType>(
    column: &ArrayRef,
    write: impl Fn(T::Native, &mut BytesMut) -> Option<()> + 'static,
) -> Result<WriteValue> {
    let values = cast(column, &T::DATA_TYPE)?.as_primitive::<T>().values().clone();
    Ok(Box::new(move |row, out| write(values[row], out)))
}

fn of_texts(texts: StringArray, write: fn(&str, &mut BytesMut)) -> WriteValue {
    Box::new(move |row, out| {
        write(texts.value(row), out);
        Some(())
    })
}

fn as_json(column: &ArrayRef) -> Result<StringArray> {
    let field = Arc::new(Field::new("", column.data_type().clone(), true));
    let nulls = column.logical_nulls();
    let mut encode = text_encoder(&field, column)?;
    let json = |row| {
        let mut text = String::new();
        nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| encode(row, &mut text)).map(|()| text)
    };
    Ok((0..column.len()).map(json).collect())
}

fn of_arrays(column: &ArrayRef, element: Type) -> Result<WriteValue> {
    let lists = match column.data_type() {
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            types::cast(column, &DataType::List(item.clone()))?
        }
        _ => column.clone(),
    };
    let lists = repr::nested::compact(lists.as_list())?;
    let offsets = lists.offsets().clone();
    let elements = Writer::new(lists.values(), &element, true)?;
    Ok(Box::new(move |row, out| {
        let mut places = offsets[row] as usize..offsets[row + 1] as usize;
        array::write_header(places.len(), places.clone().any(|at| elements.is_null(at)), &element, out);
        places.try_for_each(|at| elements.write_with_length(at, out)).ok()
    }))
}
