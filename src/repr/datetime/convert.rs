//! Casts from one type of time to another, and to fewer digits of a second.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{
    DataType, Date32Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit, Time64MicrosecondType, TimeUnit,
    TimestampMicrosecondType,
};

use super::calendar::{YEAR_2000, checked_timestamp, date_to_timestamp, is_finite, timestamp_to_date};
use super::interval::{elapsed, interval_of, parts};
use crate::common::error::Result;
use crate::repr::time::{DAY, SECOND, raw_times, time_column};
use crate::repr::types::{self, INTERVAL, TIME, canonical};

const MICROSECOND: TimeUnit = TimeUnit::Microsecond;

/// The counts that times, timestamps or durations of 64 bits are.
fn counts(array: &ArrayRef) -> Int64Array {
    Int64Array::new(raw_times(array), array.nulls().cloned())
}

/// To the nearest multiple of `step`, with halves away from zero.
fn nearest(count: i128, step: i64) -> i128 {
    let step = i128::from(step);
    (count + count.signum() * (step / 2)) / step * step
}

pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(match (array.data_type(), to) {
        (from, to) if from == to => array.clone(),
        (DataType::Duration(unit), &INTERVAL) => {
            let micros = |count: i128| match unit {
                TimeUnit::Second => count * i128::from(SECOND),
                TimeUnit::Millisecond => count * 1000,
                TimeUnit::Microsecond => count,
                TimeUnit::Nanosecond => nearest(count, 1000) / 1000,
            };
            Arc::new(counts(array).try_unary::<_, IntervalMonthDayNanoType, _>(|count| elapsed(micros(count.into())))?)
        }
        (DataType::Interval(IntervalUnit::YearMonth | IntervalUnit::DayTime), &INTERVAL) => types::cast(array, to)?,
        (DataType::Date32, DataType::Timestamp(MICROSECOND, _)) => {
            time_column(array.as_primitive::<Date32Type>().try_unary::<_, Int64Type, _>(date_to_timestamp)?, to)?
        }
        (DataType::Timestamp(MICROSECOND, _), DataType::Timestamp(MICROSECOND, _)) => time_column(counts(array), to)?,
        (DataType::Timestamp(MICROSECOND, _), DataType::Date32) => {
            Arc::new(counts(array).unary::<_, Date32Type>(timestamp_to_date))
        }
        (DataType::Timestamp(MICROSECOND, _), &TIME) => {
            let time = |timestamp: i64| is_finite(timestamp).then(|| timestamp.rem_euclid(DAY));
            Arc::new(array.as_primitive::<TimestampMicrosecondType>().unary_opt::<_, Time64MicrosecondType>(time))
        }
        (&TIME, &INTERVAL) => {
            Arc::new(counts(array).try_unary::<_, IntervalMonthDayNanoType, _>(|time| interval_of(0, 0, time))?)
        }
        (&INTERVAL, &TIME) => {
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            Arc::new(intervals.unary::<_, Time64MicrosecondType>(|interval| parts(interval).2.rem_euclid(DAY)))
        }
        (from, _) if *from != canonical(from) && *to != canonical(from) => {
            convert(&convert(array, &canonical(from))?, to)?
        }
        _ => types::cast(array, to)?,
    })
}

/// Rounds times, timestamps or intervals to so many digits of a second.
pub fn round(array: &ArrayRef, digits: u8) -> Result<ArrayRef> {
    let step = 10_i64.pow(6 - u32::from(digits.min(6)));
    let array = &convert(array, &canonical(array.data_type()))?;
    match *array.data_type() {
        INTERVAL => {
            let rounded = |interval: super::interval::Interval| {
                let micros = nearest(interval.nanoseconds.into(), step * 1000) / 1000;
                interval_of(interval.months.into(), interval.days.into(), micros as i64)
            };
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            Ok(Arc::new(intervals.try_unary::<_, IntervalMonthDayNanoType, _>(rounded)?))
        }
        TIME => time_column(counts(array).unary(|time| nearest(time.into(), step) as i64), &TIME),
        // Dividing by a constant is far quicker, and milliseconds are what is most often declared.
        DataType::Timestamp(..) if digits >= 3 && raw_times(array).iter().all(|time| time % 1000 == 0) => {
            Ok(array.clone())
        }
        DataType::Timestamp(..) => {
            let origin = i128::from(YEAR_2000);
            let rounded = |timestamp: i64| match is_finite(timestamp) && timestamp % step != 0 {
                true => checked_timestamp(origin + nearest(i128::from(timestamp) - origin, step)),
                false => Ok(timestamp),
            };
            time_column(counts(array).try_unary(rounded)?, array.data_type())
        }
        _ => Ok(array.clone()),
    }
}
