//! Dates, times, timestamps and intervals.
//!
//! A date is a count of days from 1970, a timestamp a count of microseconds from then, and a time one from midnight.
//! The least and the greatest count of a date or a timestamp stand for the infinities.

pub mod calendar;
mod convert;
pub mod interval;
mod parse;
mod parse_interval;
mod unit;
mod write;
mod zone;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringArray, StringBuilder};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};

pub use calendar::{TIMESTAMP_INFINITY, TIMESTAMP_NEG_INFINITY};
pub use convert::{convert, round};
pub use interval::{divide_interval, lengths, parts, shift};
pub use parse::{parse_date, parse_time, parse_timestamp, parse_timestamptz};
pub use parse_interval::{parse_interval, qualified_interval};
pub use unit::Unit;
pub use write::{write_date, write_interval, write_padded, write_time, write_timestamp, write_timestamptz};
pub use zone::Zone;

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::types::{INTERVAL, TIME, TIMESTAMP, canonical, sql_name};

/// Why a text is no value of a type.
enum Flaw {
    Syntax,
    Range,
    Other(Error),
}

impl Flaw {
    fn explain(self, text: &str, to: &DataType) -> Error {
        let message = || super::cast::bad_text(text, to).message().to_owned();
        match self {
            Self::Syntax => Error::new(message()).of(SqlState::BadTime),
            Self::Range => Error::new(format!("{}: it is out of range", message())).of(SqlState::TimeOverflow),
            Self::Other(cause) => cause.context(message()),
        }
    }
}

pub fn from_text(texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
    fn each<T: ArrowPrimitiveType>(
        texts: &StringArray,
        to: DataType,
        parse: impl Fn(&str) -> Result<T::Native>,
    ) -> Result<ArrayRef> {
        let mut values = Vec::with_capacity(texts.len());
        for text in texts {
            values.push(text.map(&parse).transpose()?.unwrap_or_default());
        }
        let nulls = texts.nulls().cloned();
        Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(to)))
    }
    let parsed = match canonical(to) {
        DataType::Date32 => each::<Date32Type>(texts, DataType::Date32, parse_date),
        TIME => each::<Time64MicrosecondType>(texts, TIME, parse_time),
        TIMESTAMP => each::<TimestampMicrosecondType>(texts, TIMESTAMP, parse_timestamp),
        INTERVAL => each::<IntervalMonthDayNanoType>(texts, INTERVAL, parse_interval),
        zoned @ DataType::Timestamp(..) => each::<TimestampMicrosecondType>(texts, zoned, parse_timestamptz),
        other => Err(Error::internal(format!("{} was read as a time", sql_name(&other)))),
    };
    crate::repr::types::cast(&parsed?, to)
}

pub fn to_text(array: &ArrayRef) -> Result<StringArray> {
    fn each<T: ArrowPrimitiveType>(array: &ArrayRef, write: impl Fn(&mut String, T::Native)) -> StringArray {
        let mut texts = StringBuilder::with_capacity(array.len(), array.len() * 20);
        let mut text = String::new();
        for value in array.as_primitive::<T>() {
            let Some(value) = value else {
                texts.append_null();
                continue;
            };
            text.clear();
            write(&mut text, value);
            texts.append_value(&text);
        }
        texts.finish()
    }
    let array = &convert(array, &canonical(array.data_type()))?;
    Ok(match *array.data_type() {
        DataType::Date32 => each::<Date32Type>(array, write_date),
        TIME => each::<Time64MicrosecondType>(array, write_time),
        TIMESTAMP => each::<TimestampMicrosecondType>(array, write_timestamp),
        INTERVAL => each::<IntervalMonthDayNanoType>(array, write_interval),
        DataType::Timestamp(..) => each::<TimestampMicrosecondType>(array, write_timestamptz),
        ref other => return Err(Error::internal(format!("{} was written as a time", sql_name(other)))),
    })
}
