//! What `generate_series` and `range` in a FROM are made of: how many values a series has, and its nth.
//!
//! So a series is never held whole, however long it is.

use arrow::array::ArrayRef;
use arrow::datatypes::{IntervalMonthDayNano, i256};

use super::arguments::Arguments;
use super::overload::{Overload, function};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::work::check_cancelled;
use crate::repr::datetime::calendar::is_finite;
use crate::repr::datetime::{parts, shift};
use crate::repr::time::DAY;
use crate::repr::types::NUMERIC;

/// `series_length` takes a start, a stop, a step, and whether the stop is included.
pub(super) fn overloads() -> Vec<Overload> {
    let of_times = |time: &str| {
        [
            function(format!("series_length({time}, {time}, interval, boolean) -> bigint"), |all| {
                all.map4(count_times)
            }),
            function(format!("series_item({time}, interval, bigint) -> {time}"), nth_times),
        ]
    };
    let of_numbers = [
        function("series_length(bigint, bigint, bigint, boolean) -> bigint", |all| {
            all.map4(|start: i64, stop: i64, step: i64, includes| {
                count(start.into(), stop.into(), step.into(), includes)
            })
        }),
        function("series_length(numeric, numeric, numeric, boolean) -> bigint", count_decimals),
        function("series_item(bigint, bigint, bigint) -> bigint", |all| {
            all.map3(|start: i64, step: i64, number: i64| Ok(start.wrapping_add(step.wrapping_mul(number - 1))))
        }),
    ];
    [&of_numbers[..], &of_times("timestamp"), &of_times("timestamptz")].concat()
}

fn zero_step() -> Error {
    Error::new("the step of a series cannot be zero").of(SqlState::BadSetting)
}

fn count(start: i256, stop: i256, step: i256, includes_stop: bool) -> Result<i64> {
    if step == i256::ZERO {
        return Err(zero_step());
    }
    let distance = if step.is_negative() { start - stop } else { stop - start };
    let reach = if includes_stop { distance } else { distance - i256::ONE };
    let steps = if reach.is_negative() { i256::ZERO } else { reach / step.wrapping_abs() + i256::ONE };
    steps.to_i128().and_then(|steps| steps.try_into().ok()).ok_or_else(|| Error::overflow("the length of a series"))
}

fn count_decimals(all: &Arguments) -> Result<ArrayRef> {
    let mut values = all.values.to_vec();
    for value in &mut values[..3] {
        value.array = crate::repr::cast(&value.array, &NUMERIC)?;
    }
    Arguments { values: &values, ..*all }.map4(count)
}

/// In microseconds, unless it has months.
fn fixed_length(step: IntervalMonthDayNano) -> Option<i128> {
    (step.months == 0).then(|| i128::from(step.days) * i128::from(DAY) + i128::from(step.nanoseconds / 1000))
}

fn count_times(start: i64, stop: i64, step: IntervalMonthDayNano, includes_stop: bool) -> Result<i64> {
    if !is_finite(start) || !is_finite(stop) {
        return Err(Error::new("a series cannot start or stop at infinity").of(SqlState::BadSetting));
    }
    if let Some(length) = fixed_length(step) {
        return count(start.into(), stop.into(), i256::from_i128(length), includes_stop);
    }
    let direction = shift(start, parts(step))?.cmp(&start);
    let (mut time, mut steps) = (start, 0);
    while stop.cmp(&time) == direction || includes_stop && time == stop {
        check_cancelled()?;
        let next = shift(time, parts(step))?;
        if direction.is_eq() || next.cmp(&time) != direction {
            return Err(zero_step());
        }
        (time, steps) = (next, steps + 1);
    }
    Ok(steps)
}

/// Months are added one step at a time, so a series from January 31 stays on the 28th after February.
fn nth_times(all: &Arguments) -> Result<ArrayRef> {
    let mut last = None;
    all.map3(|start: i64, step: IntervalMonthDayNano, number: i64| {
        if let Some(length) = fixed_length(step) {
            return Ok((i128::from(start) + length.wrapping_mul(i128::from(number) - 1)) as i64);
        }
        let earlier = last.filter(|&(series, at, _)| series == (start, step) && at <= number);
        let (at, time) = earlier.map_or((1, start), |(_, at, time)| (at, time));
        let time = (at..number).try_fold(time, |time, _| shift(time, parts(step)))?;
        last = Some(((start, step), number, time));
        Ok(time)
    })
}
