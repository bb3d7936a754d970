//! Writes rows as messages of the type that was [declared](super::declare) for them.

use prost_reflect::prost::encoding::{WireType, encode_key, encode_varint};

use super::declare::FieldNumbers;
use crate::common::error::{Error, Result};
use crate::format::typed::{Column, Members, Values, in_column, interval_text, items, uuid_text};
use crate::repr::datetime::calendar::Civil;
use crate::repr::time::{DAY, SECOND};

/// Protobuf's dates and timestamps are of the years 1 to 9999. These are their days since 1970.
const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

pub fn write_message(members: &Members, numbers: &[FieldNumbers], row: usize, out: &mut Vec<u8>) -> Result<()> {
    for ((name, column), numbers) in members.iter().zip(numbers).filter(|((_, column), _)| !column.is_null(row)) {
        write_field(numbers.own, column, &numbers.within, row, out).map_err(in_column(name))?;
    }
    Ok(())
}

fn write_field(number: u32, column: &Column, within: &[FieldNumbers], row: usize, out: &mut Vec<u8>) -> Result<()> {
    match &column.values {
        Values::List(offsets, item) => {
            items(offsets, row).try_for_each(|at| write_value(number, item, within, at, out))
        }
        Values::Map(offsets, keys, value) => items(offsets, row).try_for_each(|at| {
            write_nested(number, out, |out| {
                write_bytes(1, keys.value(at).as_bytes(), out);
                write_value(2, value, within, at, out)
            })
        }),
        _ => write_value(number, column, within, row, out),
    }
}

fn write_value(number: u32, column: &Column, within: &[FieldNumbers], row: usize, out: &mut Vec<u8>) -> Result<()> {
    match &column.values {
        _ if column.is_null(row) => {
            return Err(Error::new("Protobuf cannot hold a NULL in a list or a map")
                .help("leave it out, as array_remove(list, NULL) does, or use format = 'avro'"));
        }
        Values::Boolean(values) => write_integer(number, values.value(row).into(), out),
        Values::Int(values, _) => write_integer(number, values[row].into(), out),
        Values::Long(values) => write_integer(number, values[row], out),
        Values::Float(values) => {
            encode_key(number, WireType::ThirtyTwoBit, out);
            out.extend(values[row].to_le_bytes());
        }
        Values::Double(values) => {
            encode_key(number, WireType::SixtyFourBit, out);
            out.extend(values[row].to_le_bytes());
        }
        Values::Text(values) | Values::Json(values) => write_bytes(number, values.value(row).as_bytes(), out),
        Values::Bytes(values) => write_bytes(number, values.value(row), out),
        Values::Uuid(values) => write_bytes(number, uuid_text(values, row).as_bytes(), out),
        Values::Interval(values) => write_bytes(number, interval_text(values[row]).as_bytes(), out),
        Values::Decimal(values) => write_nested(number, out, |out| {
            let (bytes, scale) = values.bytes_and_scale(row);
            write_bytes(1, &bytes, out);
            // A precision of zero is no limit.
            write_integers(2, [if values.is_numeric() { 0 } else { values.precision.into() }, scale.into()], out)
        })?,
        Values::Date(values) => {
            let date = Civil::of(checked_day(values[row].into())?);
            write_nested(number, out, |out| write_integers(1, [date.year(), date.month(), date.day()], out))?;
        }
        Values::Time(values) => {
            let (seconds, nanos) = (values[row] / SECOND, values[row] % SECOND * 1000);
            write_nested(number, out, |out| {
                write_integers(1, [seconds / 3600, seconds / 60 % 60, seconds % 60, nanos], out)
            })?;
        }
        Values::Timestamp(values) | Values::Instant(values) => {
            checked_day(values[row].div_euclid(DAY))?;
            let parts = [values[row].div_euclid(SECOND), values[row].rem_euclid(SECOND) * 1000];
            write_nested(number, out, |out| write_integers(1, parts, out))?;
        }
        Values::Struct(members) => write_nested(number, out, |out| write_message(members, within, row, out))?,
        Values::List(..) | Values::Map(..) => {
            write_nested(number, out, |out| write_field(1, column, within, row, out))?
        }
    }
    Ok(())
}

fn checked_day(day: i64) -> Result<i64> {
    DAYS.contains(&day).then_some(day).ok_or_else(|| {
        Error::new("Protobuf holds dates and times of only the years 1 to 9999").help("cast the column to VARCHAR")
    })
}

fn write_integer(number: u32, value: i64, out: &mut Vec<u8>) {
    encode_key(number, WireType::Varint, out);
    encode_varint(value as u64, out);
}

/// As the fields from number `first` on of a type that leaves zeros out.
fn write_integers<const N: usize>(first: u32, values: [i64; N], out: &mut Vec<u8>) -> Result<()> {
    for (number, value) in (first..).zip(values).filter(|(_, value)| *value != 0) {
        write_integer(number, value, out);
    }
    Ok(())
}

fn write_bytes(number: u32, bytes: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

fn write_nested(number: u32, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    encode_key(number, WireType::LengthDelimited, out);
    let start = out.len();
    write(out)?;
    // Its length is known only now, and goes before it.
    let end = out.len();
    encode_varint((end - start) as u64, out);
    let prefix = out.len() - end;
    out[start..].rotate_right(prefix);
    Ok(())
}
