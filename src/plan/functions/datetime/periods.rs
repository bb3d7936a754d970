//! The time between two times: `age`, `overlaps`, the `justify` functions, and Flink's `timestampadd` and `timestampdiff`.

use std::cmp::Ordering;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::operators::{add_to_time, add_to_timestamp, infinite_difference};
use super::truncate::unit_named;
use super::{Memo, TIMESTAMPS, constant_text};
use crate::common::error::{Error, Result};
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Operand, Overload, function};
use crate::repr::datetime::Unit;
use crate::repr::datetime::calendar::{
    Civil, date_to_timestamp, is_finite, is_finite_date, out_of_range, split, timestamp_to_date,
};
use crate::repr::datetime::interval::{DAYS_IN_MONTH, Interval, interval_of, parts, shift};
use crate::repr::time::DAY;
use crate::repr::types::{INTERVAL, TIME, TIMESTAMP};

pub(super) fn overloads() -> Vec<Overload> {
    let mut all = vec![
        function("justify_hours(interval) -> interval", |call| call.map1(justify_hours))
            .about("An interval with each 24 hours made a day."),
        function("justify_days(interval) -> interval", |call| call.map1(justify_days))
            .about("An interval with each 30 days made a month."),
        function("justify_interval(interval) -> interval", |call| call.map1(justify_interval))
            .about("An interval with hours made days and days made months, all of one sign."),
        function("isfinite(date) -> boolean", |call| call.map1(|date| Ok(is_finite_date(date))))
            .infallible()
            .about("Whether a time is other than infinity and -infinity."),
        function("isfinite(interval) -> boolean", |call| call.map1(|_: Interval| Ok(true))).infallible(),
        function("timestampadd(text, bigint, date) -> timestamp", add_units_to_dates)
            .typed(date_sum_type)
            .about("A time moved by so many units."),
        function("timestampadd(text, bigint, time) -> time", add_units_to_times),
    ];
    for name in TIMESTAMPS {
        all.extend([
            function(format!("age({name}, {name}) -> interval"), |call| call.map2(age))
                .about("The years, months, days and time from the second time to the first."),
            function(format!("isfinite({name}) -> boolean"), |call| call.map1(|time| Ok(is_finite(time)))).infallible(),
            function(format!("timestampadd(text, bigint, {name}) -> {name}"), add_units_to_timestamps),
        ]);
    }
    for name in ["timestamp", "timestamptz", "time"] {
        let difference = function(format!("timestampdiff(text, {name}, {name}) -> bigint"), units_between);
        all.push(difference.about("The whole units from one time to a second."));
        for (first, second) in [(name, name), (name, "interval"), ("interval", name), ("interval", "interval")] {
            let overload = function(format!("overlaps({name}, {first}, {name}, {second}) -> boolean"), overlaps);
            all.push(overload.taking_nulls().about("Whether two periods share an instant."));
        }
    }
    all
}

/// Fields are subtracted one by one. A month that is borrowed has as many days as that of the earlier time.
fn age(to: i64, from: i64) -> Result<Interval> {
    if !is_finite(to) || !is_finite(from) {
        return Err(infinite_difference());
    }
    let [(late, late_time), (early, early_time)] =
        [to.max(from), to.min(from)].map(split).map(|(date, time)| (Civil::of(date), time));
    let time = late_time - early_time;
    let days = late.day() - early.day() + time.div_euclid(DAY);
    let borrowed = i64::from(days < 0);
    let sign = if to < from { -1 } else { 1 };
    interval_of(
        sign * (late.months() - early.months() - borrowed),
        sign * (days + borrowed * early.days_in_month()),
        sign * time.rem_euclid(DAY),
    )
}

/// The same total in large and small units, with fewer small ones than make a large one, and no opposite signs.
fn carry(large: i64, small: i64, ratio: i64) -> (i64, i64) {
    let total = i128::from(large) * i128::from(ratio) + i128::from(small);
    ((total / i128::from(ratio)) as i64, (total % i128::from(ratio)) as i64)
}

fn justify_hours(interval: Interval) -> Result<Interval> {
    let (months, days, micros) = parts(interval);
    let (days, micros) = carry(days, micros, DAY);
    interval_of(months, days, micros)
}

fn justify_days(interval: Interval) -> Result<Interval> {
    let (months, days, micros) = parts(interval);
    let (months, days) = carry(months, days, DAYS_IN_MONTH);
    interval_of(months, days, micros)
}

fn justify_interval(interval: Interval) -> Result<Interval> {
    let (months, days, micros) = parts(interval);
    let (days, micros) = carry(months * DAYS_IN_MONTH + days, micros, DAY);
    interval_of(days / DAYS_IN_MONTH, days % DAYS_IN_MONTH, micros)
}

/// A start and an end, in order. If only one of the two is known, it counts as the start.
type Period = (i64, Option<i64>);

/// Reads the period whose first argument is `at`. Its second is a time or a length.
fn periods<'a>(call: &Arguments<'a>, at: usize) -> impl Fn(usize) -> Result<Option<Period>> + use<'a> {
    let starts = call.read::<i64>(at);
    let is_length = *call.values[at + 1].array.data_type() == INTERVAL;
    let lengths = is_length.then(|| call.read::<Interval>(at + 1));
    let ends = (!is_length).then(|| call.read::<i64>(at + 1));
    let add = if *call.values[at].array.data_type() == TIME { add_to_time::<1> } else { add_to_timestamp::<1> };
    move |row| {
        let start = starts.get(row);
        let length = lengths.as_ref().and_then(|lengths| lengths.get(row));
        let end = match start.zip(length) {
            Some((start, length)) => Some(add(start, length)?),
            None => ends.as_ref().and_then(|ends| ends.get(row)),
        };
        Ok(match start.zip(end) {
            Some((start, end)) => Some((start.min(end), Some(start.max(end)))),
            None => start.or(end).map(|known| (known, None)),
        })
    }
}

/// A period includes its start and not its end, unless the two are the same.
fn overlaps(call: &Arguments) -> Result<ArrayRef> {
    let [first, second] = [0, 2].map(|at| periods(call, at));
    let starts_within =
        |(start, end): Period, (_, other_end): Period| if start < other_end? { Some(true) } else { end.map(|_| false) };
    call.by_row(|row| {
        Ok(first(row)?.zip(second(row)?).and_then(|(first, second)| match first.0.cmp(&second.0) {
            Ordering::Greater => starts_within(first, second),
            Ordering::Less => starts_within(second, first),
            Ordering::Equal => first.1.and(second.1).map(|_| true),
        }))
    })
}

/// ODBC's spellings, such as `SQL_TSI_DAY`, are taken too.
fn flink_unit(word: &str) -> Result<Unit> {
    unit_named(word.to_ascii_lowercase().trim_start_matches("sql_tsi_"))
}

fn add_units(timestamp: i64, count: i64, unit: Unit) -> Result<i64> {
    let months = count.checked_mul(unit.months());
    let micros = count.checked_mul(unit.micros().unwrap_or(0));
    let (months, micros) = months.zip(micros).ok_or_else(|| out_of_range("timestamp"))?;
    shift(timestamp, (months, 0, micros))
}

fn add_units_to_timestamps(call: &Arguments) -> Result<ArrayRef> {
    let mut units = Memo::new();
    call.map3(|word: &str, count, timestamp| add_units(timestamp, count, *units.get(word, flink_unit)?))
}

fn add_units_to_times(call: &Arguments) -> Result<ArrayRef> {
    let mut units = Memo::new();
    call.map3(|word: &str, count, time| Ok(add_units(time, count, *units.get(word, flink_unit)?)?.rem_euclid(DAY)))
}

/// A date stays one if whole days are added.
fn date_sum_type(operands: &[Operand]) -> Result<DataType> {
    let unit = constant_text(&operands[0]).map(flink_unit).transpose()?;
    Ok(if unit >= Some(Unit::Day) { DataType::Date32 } else { TIMESTAMP })
}

fn add_units_to_dates(call: &Arguments) -> Result<ArrayRef> {
    let mut units = Memo::new();
    let mut add = |word, count, date| add_units(date_to_timestamp(date)?, count, *units.get(word, flink_unit)?);
    match call.result {
        DataType::Date32 => call.map3(|word, count, date| add(word, count, date).map(timestamp_to_date)),
        _ => call.map3(add),
    }
}

fn units_between(call: &Arguments) -> Result<ArrayRef> {
    let has_dates = *call.values[1].array.data_type() != TIME;
    let mut units = Memo::new();
    call.map3(|word: &str, from: i64, to: i64| {
        let unit = *units.get(word, flink_unit)?;
        match unit.micros() {
            _ if !is_finite(from) || !is_finite(to) => Err(infinite_difference()),
            Some(micros) => Ok(to.checked_sub(from).ok_or_else(|| out_of_range("interval"))? / micros),
            None if has_dates => {
                Ok(months_between(from.min(to), from.max(to))? / unit.months() * if to < from { -1 } else { 1 })
            }
            None => Err(Error::unsupported("counting months between two TIMEs")),
        }
    })
}

/// The most that can be added to the earlier time without passing the later.
fn months_between(early: i64, late: i64) -> Result<i64> {
    let months = Civil::of(split(late).0).months() - Civil::of(split(early).0).months();
    Ok(months - i64::from(shift(early, (months, 0, 0))? > late))
}
