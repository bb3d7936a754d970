//! Values as files and the shell show them, with times in ISO 8601: `2024-03-15T13:45:30.500Z`.
//!
//! Arrow writes most types. This has those that it cannot write, or would write as something else.

use std::fmt::Write;

use arrow::array::{Array, AsArray, make_array};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal256Type, Field, Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, ArrayFormatterFactory, DisplayIndex, FormatOptions, FormatResult};

use super::datetime::calendar::{Civil, HOUR, MINUTE, is_finite, is_finite_date, split};
use super::datetime::{self, write_padded};
use super::json;
use super::numeric::write_numeric;
use crate::common::error::{Explained, Result};
use crate::repr::time::SECOND;
use crate::repr::types::{INTERVAL, NUMERIC, TIME, TIMESTAMP, UUID, canonical};

/// Appends the value at a row, which must not be NULL.
pub type ValueWriter<'a> = Box<dyn Fn(usize, &mut String) + 'a>;

/// There is none for a type that Arrow writes rightly. But for JSON itself, what it writes needs no escapes there.
pub fn own_writer(array: &dyn Array) -> Result<Option<ValueWriter<'static>>> {
    fn each<T: ArrowPrimitiveType>(
        array: &dyn Array,
        write: impl Fn(&mut String, T::Native) + 'static,
    ) -> ValueWriter<'static> {
        let values = array.as_primitive::<T>().values().clone();
        Box::new(move |row, out| write(out, values[row]))
    }
    Ok(Some(match array.data_type() {
        other if other.is_temporal() && *other != canonical(other) => {
            let converted = super::cast(&make_array(array.to_data()), &canonical(other))?;
            if *converted.data_type() != INTERVAL {
                return own_writer(&converted);
            }
            let texts = crate::repr::types::cast(&converted, &DataType::Utf8)?.as_string::<i32>().clone();
            Box::new(move |row, out| out.push_str(texts.value(row)))
        }
        DataType::Date32 => each::<Date32Type>(array, write_date),
        &TIME => each::<Time64MicrosecondType>(array, write_time),
        &TIMESTAMP => each::<TimestampMicrosecondType>(array, |out, moment| write_timestamp(out, moment, "")),
        DataType::Timestamp(..) => {
            each::<TimestampMicrosecondType>(array, |out, moment| write_timestamp(out, moment, "Z"))
        }
        &NUMERIC => each::<Decimal256Type>(array, write_numeric),
        own if json::is_json(own) => {
            let texts = json::texts(array);
            Box::new(move |row, out| out.push_str(texts.value(row)))
        }
        own if super::object_id::underlying_type(own).is_some() => {
            let texts = super::object_id::texts(array)?;
            Box::new(move |row, out| out.push_str(texts.value(row)))
        }
        &UUID => {
            let values = array.as_fixed_size_binary().clone();
            Box::new(move |row, out| {
                let uuid = uuid::Uuid::from_slice(values.value(row)).unwrap_or_default();
                out.push_str(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()));
            })
        }
        _ => return Ok(None),
    }))
}

/// A year outside 0 to 9999 has a sign, and the year 0 is 1 BC.
fn write_day(out: &mut String, date: i64) {
    let civil = Civil::of(date);
    match civil.year() {
        ..0 => out.push('-'),
        10_000.. => out.push('+'),
        _ => {}
    }
    write_padded(out, civil.year().unsigned_abs(), 4);
    out.push('-');
    write_padded(out, civil.month() as u64, 2);
    out.push('-');
    write_padded(out, civil.day() as u64, 2);
}

fn write_date(out: &mut String, date: i32) {
    if is_finite_date(date) { write_day(out, date.into()) } else { datetime::write_date(out, date) }
}

/// A fraction has three digits or six.
fn write_time(out: &mut String, time: i64) {
    if time < 0 {
        return datetime::write_time(out, time);
    }
    write_padded(out, (time / HOUR) as u64, 2);
    out.push(':');
    write_padded(out, (time / MINUTE % 60) as u64, 2);
    out.push(':');
    write_padded(out, (time / SECOND % 60) as u64, 2);
    let micros = (time % SECOND) as u64;
    if micros != 0 {
        out.push('.');
        if micros.is_multiple_of(1000) { write_padded(out, micros / 1000, 3) } else { write_padded(out, micros, 6) }
    }
}

pub fn write_timestamp(out: &mut String, timestamp: i64, zone: &str) {
    if !is_finite(timestamp) {
        return datetime::write_timestamp(out, timestamp);
    }
    let (date, time) = split(timestamp);
    write_day(out, date);
    out.push('T');
    write_time(out, time);
    out.push_str(zone);
}

/// Gives Arrow our writers for the items of lists, structs and maps.
#[derive(Debug)]
struct OwnFormatters;

struct OwnFormatter<'a> {
    array: &'a dyn Array,
    write: ValueWriter<'a>,
    null: &'a str,
}

impl DisplayIndex for OwnFormatter<'_> {
    fn write(&self, row: usize, out: &mut dyn Write) -> FormatResult {
        if self.array.is_null(row) {
            return Ok(out.write_str(self.null)?);
        }
        let mut text = String::new();
        (self.write)(row, &mut text);
        Ok(out.write_str(&text)?)
    }
}

impl ArrayFormatterFactory for OwnFormatters {
    fn create_array_formatter<'a>(
        &self,
        array: &'a dyn Array,
        options: &FormatOptions<'a>,
        _: Option<&'a Field>,
    ) -> Result<Option<ArrayFormatter<'a>>, ArrowError> {
        let write = own_writer(array).map_err(|error| ArrowError::CastError(error.message().to_owned()))?;
        Ok(write.map(|write| ArrayFormatter::new(Box::new(OwnFormatter { array, write, null: options.null() }), false)))
    }
}

/// Shows values to people: NULL as `NULL`, a list as `[1, 2]` and a struct as `{a: 1}`.
pub struct Formatter<'a>(ArrayFormatter<'a>);

impl<'a> Formatter<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        let options = FormatOptions::new()
            .with_display_error(false)
            .with_null("NULL")
            .with_formatter_factory(Some(&OwnFormatters));
        let own = OwnFormatters.create_array_formatter(array, &options, None).transpose();
        own.unwrap_or_else(|| ArrayFormatter::try_new(array, &options)).explained().map(Self)
    }

    pub fn write(&self, row: usize, out: &mut String) -> Result<()> {
        self.0.value(row).write(out).explained()
    }

    pub fn text(&self, row: usize) -> Result<String> {
        self.0.value(row).try_to_string().explained()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Date32Array, Time64MicrosecondArray, TimestampMicrosecondArray};
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::repr::time::DAY;

    #[test]
    fn times_that_arrow_can_write_are_spelled_as_it_spells_them() {
        let mut dice = SmallRng::seed_from_u64(1);
        let mut moment = |_| {
            let step = 1000_i64.pow(dice.random_range(0..3));
            dice.random_range(-2_000_000 * DAY..4_000_000 * DAY) / step * step
        };
        let moments: Vec<i64> = (0..5000).map(&mut moment).collect();
        let arrays: [ArrayRef; 4] = [
            Arc::new(Date32Array::from_iter_values(moments.iter().map(|moment| (moment / DAY) as i32))),
            Arc::new(Time64MicrosecondArray::from_iter_values(moments.iter().map(|moment| moment.rem_euclid(DAY)))),
            Arc::new(TimestampMicrosecondArray::from(moments.clone())),
            Arc::new(TimestampMicrosecondArray::from(moments.clone()).with_timezone("+00:00")),
        ];
        for array in arrays {
            let ours = Formatter::new(&array).unwrap();
            let arrows = ArrayFormatter::try_new(&array, &FormatOptions::new()).unwrap();
            for row in 0..array.len() {
                assert_eq!(ours.text(row).unwrap(), arrows.value(row).to_string());
            }
        }
    }
}
