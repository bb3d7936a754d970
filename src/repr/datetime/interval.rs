//! Arithmetic on intervals, whose months, days and time are kept apart.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Decimal128Type, IntervalMonthDayNanoType};
use arrow::error::ArrowError;

use super::calendar::{add_months, is_finite, out_of_range, split, timestamp_at};
use crate::common::error::{Explained, Result};
use crate::repr::time::DAY;

pub type Interval = arrow::datatypes::IntervalMonthDayNano;

/// Wherever months must be compared with days, or shared out among them.
pub const DAYS_IN_MONTH: i64 = 30;

/// Arrow holds the time in nanoseconds, so it is at most 2,562,047 hours.
#[inline]
pub fn interval_of(months: i64, days: i64, micros: i64) -> Result<Interval> {
    match (months.try_into(), days.try_into(), micros.checked_mul(1000)) {
        (Ok(months), Ok(days), Some(nanoseconds)) => Ok(Interval::new(months, days, nanoseconds)),
        _ => Err(out_of_range("interval")),
    }
}

/// Its months, days and microseconds.
#[inline]
pub fn parts(interval: Interval) -> (i64, i64, i64) {
    (interval.months.into(), interval.days.into(), interval.nanoseconds / 1000)
}

/// Elapsed microseconds, as whole days and the rest.
#[inline]
pub fn elapsed(micros: i128) -> Result<Interval> {
    let micros = i64::try_from(micros).map_err(|_| out_of_range("interval"))?;
    interval_of(0, micros / DAY, micros % DAY)
}

/// In microseconds.
#[inline]
pub fn length(interval: Interval) -> i128 {
    let (months, days, micros) = parts(interval);
    i128::from(months * DAYS_IN_MONTH + days) * i128::from(DAY) + i128::from(micros)
}

/// Each interval's [length] as a DECIMAL(38,0), by which intervals compare.
pub fn lengths(intervals: &ArrayRef) -> Result<ArrayRef> {
    let intervals = super::convert(intervals, &crate::repr::types::INTERVAL)?;
    let lengths = intervals.as_primitive::<IntervalMonthDayNanoType>().unary::<_, Decimal128Type>(length);
    Ok(Arc::new(lengths.with_precision_and_scale(38, 0).explained()?))
}

/// Moves a timestamp by months, then by days and microseconds. An infinite one stays where it is.
#[inline]
pub fn shift(timestamp: i64, (months, days, micros): (i64, i64, i64)) -> Result<i64> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    if months == 0 {
        let span = i128::from(days) * i128::from(DAY) + i128::from(micros);
        return super::calendar::checked_timestamp(i128::from(timestamp) + span);
    }
    let (date, time) = split(timestamp);
    let date = add_months(date, months).ok_or_else(|| out_of_range("timestamp"))?;
    shift(timestamp_at(date, time)?, (0, days, micros))
}

pub fn multiply_interval(interval: Interval, factor: f64) -> Result<Interval> {
    scale(interval, |part| part * factor)
}

pub fn divide_interval(interval: Interval, divisor: f64) -> Result<Interval> {
    if divisor == 0.0 {
        return Err(ArrowError::DivideByZero).explained();
    }
    scale(interval, |part| part / divisor)
}

/// A fraction of a month becomes days, and a fraction of a day becomes time. Nothing is carried the other way.
fn scale(interval: Interval, scaled: impl Fn(f64) -> f64) -> Result<Interval> {
    // Without it, a third of a month would fall just short of ten days.
    let tidy = |number: f64| (number * 1e6).round_ties_even() / 1e6;
    let (months, days, micros) = parts(interval);
    let [months, days, micros] = [months, days, micros].map(|part| scaled(part as f64));
    let spilled_days = tidy(months.fract() * DAYS_IN_MONTH as f64);
    let spilled_seconds = tidy((days.fract() + spilled_days - spilled_days.trunc()) * 86_400.0);
    let days = days.trunc() + spilled_days.trunc() + (spilled_seconds / 86_400.0).trunc();
    let micros = (micros + spilled_seconds % 86_400.0 * 1e6).round_ties_even();
    if !(months + days + micros).is_finite() {
        return Err(out_of_range("interval"));
    }
    interval_of(months as i64, days as i64, micros as i64)
}
