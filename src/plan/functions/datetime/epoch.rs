//! Converts between times and counts from 1970.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};

use super::constant_text;
use super::formatting::{read_instants, write_each};
use super::pattern::{Dialect, Moment};
use super::zones::java_zone;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Kernel, Operand, Overload, function};
use crate::repr;
use crate::repr::datetime::calendar::{YEAR_2000, checked_date, checked_timestamp, is_finite, out_of_range};
use crate::repr::datetime::{TIMESTAMP_INFINITY, TIMESTAMP_NEG_INFINITY, parse_timestamptz};
use crate::repr::time::{SECOND, time_column};
use crate::repr::types::{TIMESTAMP, timestamp_with_zone};

const NANOS_IN_SECOND: i64 = 1_000_000_000;

pub(super) fn overloads() -> Vec<Overload> {
    let mut all = vec![
        function("to_timestamp(double) -> timestamptz", |call| call.map1(from_seconds)),
        function("to_timestamp(numeric) -> timestamptz", from_exact_seconds),
        function("to_timestamp(text) -> timestamp", from_text).typed(type_from_text),
        function("to_timestamp(timestamptz) -> timestamp", |call| call.map1(|instant: i64| Ok(instant))).infallible(),
        function("to_date(double) -> date", |call| call.map1(|days: f64| checked_date(whole(days)?))),
        function("from_unixtime(bigint) -> timestamp", |call| call.map1(from_count::<NANOS_IN_SECOND>))
            .about("The time so many seconds after 1970, or that time written by a pattern."),
        function("from_unixtime(bigint, text) -> text", from_unixtime).typed(unixtime_type),
        function("to_unixtime(bigint) -> bigint", |call| call.array(0))
            .infallible()
            .about("The whole seconds from 1970 to a time."),
        function("to_unixtime(double) -> bigint", |call| call.map1(whole)),
        function("to_unixtime(text, text...) -> bigint", |call| read_instants(call, seconds)).taking_nulls(),
        function("unix_timestamp(text, text) -> bigint", |call| read_instants(call, seconds))
            .about("The whole seconds from 1970 to a time."),
        function("to_timestamp_ltz(bigint) -> timestamptz", |call| call.map1(from_count::<1_000_000>))
            .about("The instant so many milliseconds after 1970, or so many units with the given digits."),
        function("to_timestamp_ltz(bigint, integer) -> timestamptz", |call| {
            call.map2(|count: i64, digits| {
                checked_timestamp((i128::from(count) * i128::from(nanos_in(digits)?)).div_euclid(1000))
            })
        }),
        function("to_timestamp_ltz(double, integer) -> timestamptz", |call| {
            call.map2(|count: f64, digits| from_seconds(count / (NANOS_IN_SECOND / nanos_in(digits)?) as f64))
        }),
        function("to_timestamp_ltz(text) -> timestamptz", |call| call.map1(parse_timestamptz)),
        function("to_timestamp_ltz(text, text) -> timestamptz", |call| read_instants(call, Ok)),
    ];
    for name in ["to_unixtime", "unix_timestamp"] {
        all.push(function(format!("{name}(timestamptz) -> bigint"), |call| call.map1(seconds)));
        all.push(function(format!("{name}(text) -> bigint"), |call| {
            call.map1(|text| seconds(parse_timestamptz(text)?))
        }));
    }
    all.extend(in_unit::<NANOS_IN_SECOND>("seconds", "A timestamp from seconds since 1970, or from text."));
    all.extend(in_unit::<1_000_000>("millis", "A timestamp from milliseconds since 1970, or from text."));
    all.extend(in_unit::<1000>("micros", "A timestamp from microseconds since 1970, or from text."));
    all.extend(in_unit::<1>("nanos", "A timestamp from nanoseconds since 1970, or from text."));
    all
}

/// The overloads of `to_timestamp_millis` or one of its kin, whose unit is `NANOS` nanoseconds.
fn in_unit<const NANOS: i64>(suffix: &str, description: &'static str) -> [Overload; 5] {
    let overload = |parameters: &str, kernel: Kernel| {
        function(format!("to_timestamp_{suffix}({parameters}) -> timestamp"), kernel)
    };
    [
        overload("bigint", |call| call.map1(from_count::<NANOS>)).about(description),
        overload("double", |call| call.map1(|count| from_count::<NANOS>(whole(count)?))),
        overload("timestamptz", |call| call.map1(floor::<NANOS>)),
        overload("text", |call| call.map1(|text| floor::<NANOS>(parse_timestamptz(text)?))),
        overload("text, text...", |call| read_instants(call, floor::<NANOS>)).taking_nulls(),
    ]
}

fn from_count<const NANOS: i64>(count: i64) -> Result<i64> {
    match NANOS {
        1 => Ok(count.div_euclid(1000)),
        _ => checked_timestamp(i128::from(count) * i128::from(NANOS / 1000)),
    }
}

fn floor<const NANOS: i64>(timestamp: i64) -> Result<i64> {
    let excess = timestamp.rem_euclid((NANOS / 1000).max(1));
    if is_finite(timestamp) { checked_timestamp(i128::from(timestamp) - i128::from(excess)) } else { Ok(timestamp) }
}

fn whole(count: f64) -> Result<i64> {
    if count.abs() < i64::MAX as f64 { Ok(count as i64) } else { Err(out_of_range("time")) }
}

fn seconds(timestamp: i64) -> Result<i64> {
    if is_finite(timestamp) { Ok(timestamp.div_euclid(SECOND)) } else { Err(out_of_range("timestamp")) }
}

/// The unit whose counts have so many digits of a second.
fn nanos_in(digits: i32) -> Result<i64> {
    match digits {
        0..=9 => Ok(10_i64.pow(9 - digits as u32)),
        _ => {
            Err(Error::new(format!("a time has from 0 to 9 digits of a second, not {digits}")).of(SqlState::BadSetting))
        }
    }
}

fn from_seconds(seconds: f64) -> Result<i64> {
    match seconds {
        f64::INFINITY => Ok(TIMESTAMP_INFINITY),
        f64::NEG_INFINITY => Ok(TIMESTAMP_NEG_INFINITY),
        _ => {
            let since_2000 = whole(((seconds - (YEAR_2000 / SECOND) as f64) * 1e6).round_ties_even())?;
            checked_timestamp(i128::from(since_2000) + i128::from(YEAR_2000))
        }
    }
}

fn from_exact_seconds(call: &Arguments) -> Result<ArrayRef> {
    let micros = repr::cast(&call.array(0)?, &DataType::Decimal128(38, 6)).map_err(|_| out_of_range("timestamp"))?;
    time_column(micros.as_primitive::<Decimal128Type>().try_unary::<_, Int64Type, _>(checked_timestamp)?, call.result)
}

/// PostgreSQL has only the overload for seconds, and so reads a literal such as `'1700000000'` as a number.
fn type_from_text(operands: &[Operand]) -> Result<DataType> {
    let is_number = constant_text(&operands[0]).is_some_and(|text| text.trim().parse::<f64>().is_ok());
    Ok(if is_number { timestamp_with_zone() } else { TIMESTAMP })
}

fn from_text(call: &Arguments) -> Result<ArrayRef> {
    match *call.result {
        TIMESTAMP => call.map1(parse_timestamptz),
        _ => call.map1(|text: &str| from_seconds(text.trim().parse().unwrap_or(f64::NAN))),
    }
}

/// The second argument is a zone in DataFusion, and a pattern in Flink.
fn unixtime_type(operands: &[Operand]) -> Result<DataType> {
    let is_zone = constant_text(&operands[1]).is_some_and(|text| java_zone(text).is_ok());
    Ok(if is_zone { timestamp_with_zone() } else { DataType::Utf8 })
}

fn from_unixtime(call: &Arguments) -> Result<ArrayRef> {
    if *call.result == DataType::Utf8 {
        return write_each(call, Dialect::Java, |count| from_count::<NANOS_IN_SECOND>(count).map(Moment::Instant));
    }
    call.map1(from_count::<NANOS_IN_SECOND>)
}
