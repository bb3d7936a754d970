//! A column's values in PostgreSQL's formats.

use std::fmt::{Display, LowerExp, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, DurationMicrosecondType, Field, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};
use bytes::{BufMut, BytesMut};
use pgwire::api::Type;

use super::{array, element_of, numeric, times};
use crate::error::{Error, Result};
use crate::format::text_encoder;
use crate::sqlstate::SqlState;
use crate::text::hexadecimal;
use crate::types::cast;

/// Writes the value at a row, or gives nothing if the format cannot hold it.
type WriteValue = Box<dyn Fn(usize, &mut BytesMut) -> Option<()>>;

pub struct Writer {
    nulls: Option<NullBuffer>,
    value: WriteValue,
}

impl Writer {
    pub fn new(column: &ArrayRef, kind: &Type, is_binary: bool) -> Result<Self> {
        let value = match element_of(kind) {
            _ if column.data_type().is_null() => Box::new(|_, _: &mut BytesMut| None),
            Some(element) => of_arrays(column, element, is_binary)?,
            None if *kind == Type::INTERVAL => of_intervals(column, is_binary)?,
            None if is_binary => in_binary(column, kind)?,
            None => in_text(column, kind)?,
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

fn of_numbers<T: ArrowPrimitiveType>(
    column: &ArrayRef,
    write: impl Fn(T::Native, &mut BytesMut) -> Option<()> + 'static,
) -> Result<WriteValue> {
    // Taking a timestamp's zone away would move it to that zone's clock.
    let wanted = match column.data_type() {
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        _ => T::DATA_TYPE,
    };
    let values = cast(column, &wanted)?.as_primitive::<T>().values().clone();
    Ok(Box::new(move |row, out| write(values[row], out)))
}

fn of_texts(column: &ArrayRef, write: fn(&str, &mut BytesMut)) -> Result<WriteValue> {
    let texts: StringArray = if column.data_type().is_nested() {
        let (field, nulls) = (Arc::new(Field::new("", column.data_type().clone(), true)), column.logical_nulls());
        let mut encode = text_encoder(&field, column)?;
        let json = |row| {
            let mut text = String::new();
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| encode(row, &mut text)).map(|()| text)
        };
        (0..column.len()).map(json).collect()
    } else {
        cast(column, &DataType::Utf8)?.as_string().clone()
    };
    Ok(Box::new(move |row, out| {
        write(texts.value(row), out);
        Some(())
    }))
}

fn put(bytes: impl AsRef<[u8]>, out: &mut BytesMut) -> Option<()> {
    out.put_slice(bytes.as_ref());
    Some(())
}

fn in_binary(column: &ArrayRef, kind: &Type) -> Result<WriteValue> {
    match *kind {
        Type::BOOL => of_numbers::<Int16Type>(column, |value, out| put([value as u8], out)),
        Type::INT2 => of_numbers::<Int16Type>(column, |value, out| put(value.to_be_bytes(), out)),
        Type::INT4 => of_numbers::<Int32Type>(column, |value, out| put(value.to_be_bytes(), out)),
        Type::INT8 => of_numbers::<Int64Type>(column, |value, out| put(value.to_be_bytes(), out)),
        Type::FLOAT4 => of_numbers::<Float32Type>(column, |value, out| put(value.to_be_bytes(), out)),
        Type::FLOAT8 => of_numbers::<Float64Type>(column, |value, out| put(value.to_be_bytes(), out)),
        Type::TIME => of_numbers::<Time64MicrosecondType>(column, |micros, out| put(micros.to_be_bytes(), out)),
        Type::DATE => {
            of_numbers::<Date32Type>(column, |days, out| put(days.checked_sub(times::DAYS_TO_2000)?.to_be_bytes(), out))
        }
        Type::TIMESTAMP | Type::TIMESTAMPTZ => of_numbers::<TimestampMicrosecondType>(column, |micros, out| {
            put(micros.checked_sub(times::MICROS_TO_2000)?.to_be_bytes(), out)
        }),
        Type::NUMERIC => of_texts(column, numeric::write),
        Type::BYTEA => {
            let values = cast(column, &DataType::Binary)?.as_binary::<i32>().clone();
            Ok(Box::new(move |row, out| put(values.value(row), out)))
        }
        _ => in_text(column, kind),
    }
}

fn in_text(column: &ArrayRef, kind: &Type) -> Result<WriteValue> {
    match *kind {
        Type::BOOL => of_numbers::<Int16Type>(column, |value, out| put(if value == 0 { "f" } else { "t" }, out)),
        Type::FLOAT4 => of_numbers::<Float32Type>(column, |value, out| write_float(value, 1e6, out)),
        Type::FLOAT8 => of_numbers::<Float64Type>(column, |value, out| write_float(value, 1e15, out)),
        Type::DATE => of_numbers::<Date32Type>(column, |days, out| put(times::date(days)?, out)),
        Type::TIME => of_numbers::<Time64MicrosecondType>(column, |micros, out| put(times::clock(micros as u64), out)),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            let has_zone = *kind == Type::TIMESTAMPTZ;
            of_numbers::<TimestampMicrosecondType>(column, move |micros, out| {
                put(times::timestamp(micros, has_zone)?, out)
            })
        }
        Type::BYTEA => {
            let values = cast(column, &DataType::Binary)?.as_binary::<i32>().clone();
            Ok(Box::new(move |row, out| put(hexadecimal(values.value(row)), out)))
        }
        _ => of_texts(column, |text, out| out.put_slice(text.as_bytes())),
    }
}

/// In the fewest digits that read back, with an exponent from `large` on.
fn write_float(value: impl Into<f64> + Display + LowerExp + Copy, large: f64, out: &mut BytesMut) -> Option<()> {
    match value.into() {
        f64::INFINITY => put("Infinity", out),
        f64::NEG_INFINITY => put("-Infinity", out),
        plain if plain == 0.0 || plain.is_nan() || (1e-4..large).contains(&plain.abs()) => write!(out, "{value}").ok(),
        _ => {
            let text = format!("{value:e}");
            let (digits, exponent) = text.split_once('e')?;
            write!(out, "{digits}e{:+03}", exponent.parse::<i32>().ok()?).ok()
        }
    }
}

fn of_intervals(column: &ArrayRef, is_binary: bool) -> Result<WriteValue> {
    let write = move |months: i32, days: i32, micros: i64, out: &mut BytesMut| match is_binary {
        true => put([&micros.to_be_bytes()[..], &days.to_be_bytes(), &months.to_be_bytes()].concat(), out),
        false => put(times::interval(months, days, micros), out),
    };
    match column.data_type() {
        DataType::Duration(_) => of_numbers::<DurationMicrosecondType>(column, move |micros, out| {
            write(0, (micros / times::DAY) as i32, micros % times::DAY, out)
        }),
        _ => of_numbers::<IntervalMonthDayNanoType>(column, move |value, out| {
            write(value.months, value.days, value.nanoseconds / 1000, out)
        }),
    }
}

fn of_arrays(column: &ArrayRef, element: Type, is_binary: bool) -> Result<WriteValue> {
    let lists = match column.data_type() {
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => cast(column, &DataType::List(item.clone()))?,
        _ => column.clone(),
    };
    let lists = lists.as_list::<i32>();
    let (offsets, elements) = (lists.offsets().clone(), Writer::new(lists.values(), &element, is_binary)?);
    Ok(Box::new(move |row, out| {
        let mut places = offsets[row] as usize..offsets[row + 1] as usize;
        if is_binary {
            array::write_binary_header(places.len(), places.clone().any(|at| elements.is_null(at)), element.oid(), out);
            return places.try_for_each(|at| elements.write_with_length(at, out)).ok();
        }
        out.put_u8(b'{');
        for (number, at) in places.enumerate() {
            let mut text = BytesMut::new();
            out.put_bytes(b',', usize::from(number > 0));
            match elements.write(at, &mut text).ok()? {
                true => array::push_text_element(&text, out),
                false => out.put_slice(b"NULL"),
            }
        }
        put("}", out)
    }))
}
