//! Arithmetic on dates, times, timestamps and intervals.

use arrow::array::ArrayRef;

use super::TIMESTAMPS;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Overload, function};
use crate::repr::datetime::calendar::{checked_date, date_to_timestamp, is_finite, is_finite_date};
use crate::repr::datetime::interval::{
    Interval, divide_interval, elapsed, interval_of, multiply_interval, parts, shift,
};
use crate::repr::time::DAY;

/// Both orders of an operator's operands.
macro_rules! commuted {
    ($op:literal, $left:expr, $right:expr, $result:expr, $compute:expr) => {
        [
            function(format!("{}({}, {}) -> {}", $op, $left, $right, $result), |call| call.map2($compute)),
            function(format!("{}({}, {}) -> {}", $op, $right, $left, $result), |call| call.map2(|a, b| $compute(b, a))),
        ]
    };
}

pub(super) fn overloads() -> Vec<Overload> {
    let mut all = vec![
        function("-(date, integer) -> date", |call| call.map2(add_days::<-1>)),
        function("-(date, date) -> integer", |call| call.map2(days_between)),
        function("-(date, interval) -> timestamp", |call| call.map2(add_to_date::<-1>)),
        function("-(time, interval) -> time", |call| call.map2(add_to_time::<-1>)).infallible(),
        function("-(time, time) -> interval", |call| {
            call.map2(|a: i64, b: i64| interval_of(0, 0, a.saturating_sub(b)))
        }),
        function("+(interval, interval) -> interval", add_intervals::<1>),
        function("-(interval, interval) -> interval", add_intervals::<-1>),
        function("-(interval) -> interval", |call| call.map1(negate)),
        function("/(interval, double) -> interval", |call| call.map2(divide_interval)),
    ];
    all.extend(commuted!("+", "date", "integer", "date", add_days::<1>));
    all.extend(commuted!("+", "date", "interval", "timestamp", add_to_date::<1>));
    all.extend(commuted!("+", "date", "time", "timestamp", at_time));
    all.extend(commuted!("+", "time", "interval", "time", add_to_time::<1>).map(Overload::infallible));
    all.extend(commuted!("*", "interval", "double", "interval", multiply_interval));
    for name in TIMESTAMPS {
        all.extend(commuted!("+", name, "interval", name, add_to_timestamp::<1>));
        all.push(function(format!("-({name}, interval) -> {name}"), |call| call.map2(add_to_timestamp::<-1>)));
        all.push(function(format!("-({name}, {name}) -> interval"), |call| call.map2(time_between)));
    }
    all
}

pub(super) fn infinite_difference() -> Error {
    Error::new("an infinite date or timestamp has no distance from another").of(SqlState::TimeOverflow)
}

fn add_days<const SIGN: i64>(date: i32, days: i32) -> Result<i32> {
    if is_finite_date(date) { checked_date(i64::from(date) + SIGN * i64::from(days)) } else { Ok(date) }
}

fn days_between(later: i32, earlier: i32) -> Result<i32> {
    let days = later.checked_sub(earlier).filter(|_| is_finite_date(later) && is_finite_date(earlier));
    days.ok_or_else(infinite_difference)
}

fn at_time(date: i32, time: i64) -> Result<i64> {
    shift(date_to_timestamp(date)?, (0, 0, time))
}

#[inline]
pub(super) fn add_to_timestamp<const SIGN: i64>(timestamp: i64, interval: Interval) -> Result<i64> {
    let (months, days, micros) = parts(interval);
    shift(timestamp, (SIGN * months, SIGN * days, SIGN * micros))
}

fn add_to_date<const SIGN: i64>(date: i32, interval: Interval) -> Result<i64> {
    add_to_timestamp::<SIGN>(date_to_timestamp(date)?, interval)
}

/// It goes round the clock.
pub(super) fn add_to_time<const SIGN: i64>(time: i64, interval: Interval) -> Result<i64> {
    Ok((time % DAY + SIGN * parts(interval).2).rem_euclid(DAY))
}

fn time_between(later: i64, earlier: i64) -> Result<Interval> {
    match is_finite(later) && is_finite(earlier) {
        true => elapsed(i128::from(later) - i128::from(earlier)),
        false => Err(infinite_difference()),
    }
}

fn add_intervals<const SIGN: i64>(call: &Arguments) -> Result<ArrayRef> {
    call.map2(|left: Interval, right: Interval| {
        let (left, right) = (parts(left), parts(right));
        interval_of(left.0 + SIGN * right.0, left.1 + SIGN * right.1, left.2 + SIGN * right.2)
    })
}

fn negate(interval: Interval) -> Result<Interval> {
    let (months, days, micros) = parts(interval);
    interval_of(-months, -days, -micros)
}
