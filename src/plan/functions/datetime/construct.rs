//! Makes dates, times, timestamps and intervals of their fields.

use arrow::array::ArrayRef;

use super::{Memo, TIMESTAMPS};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;
use crate::plan::functions::arguments::{Arguments, Values};
use crate::plan::functions::overload::{Overload, function};
use crate::repr::datetime::Zone;
use crate::repr::datetime::calendar::{HOUR, MINUTE, checked_date, date_of, out_of_range, time_of, timestamp_at};
use crate::repr::datetime::interval::interval_of;
use crate::repr::time::SECOND;

const DATE_FIELDS: &str = "year integer, month integer, day integer";
const TIME_FIELDS: &str = "hour integer, min integer, sec double";

pub(super) fn overloads() -> Vec<Overload> {
    let fields = "year integer, month integer, mday integer, hour integer, min integer, sec double";
    let mut all = vec![
        function(format!("make_date({DATE_FIELDS}) -> date"), |call| {
            call.map3(|year: i32, month: i32, day: i32| date(year.into(), month.into(), day.into()))
        })
        .about("The date with a year, a month and a day."),
        function("make_date(bigint, bigint, bigint) -> date", |call| call.map3(date)),
        function(format!("make_time({TIME_FIELDS}) -> time"), |call| {
            call.map3(|hour: i32, minute: i32, second| time(hour.into(), minute.into(), second))
        })
        .about("The time with an hour, a minute and a second."),
        function("make_time(bigint, bigint, double) -> time", |call| call.map3(time)),
        function(
            "make_interval(years integer = 0, months integer = 0, weeks integer = 0, days integer = 0, \
             hours integer = 0, mins integer = 0, secs double = 0) -> interval",
            make_interval,
        )
        .about("The interval of so many years, months, weeks, days, hours, minutes and seconds."),
    ];
    all.extend(TIMESTAMPS.map(|name| {
        function(format!("make_{name}({fields}) -> {name}"), make_timestamp)
            .about("The timestamp with the fields from year to second.")
    }));
    all.push(function(format!("make_timestamptz({fields}, timezone text) -> timestamptz"), make_timestamp));
    all
}

/// A negative year is BC.
fn date(year: i64, month: i64, day: i64) -> Result<i32> {
    let date = date_of(year + i64::from(year < 0), month, day).filter(|_| year != 0);
    let missing = || Error::new(format!("there is no date {year}-{month:02}-{day:02}")).of(SqlState::TimeOverflow);
    checked_date(date.ok_or_else(missing)?)
}

fn micros(seconds: f64) -> Option<i64> {
    seconds.is_finite().then(|| (seconds * 1e6).round_ties_even() as i64)
}

fn time(hour: i64, minute: i64, second: f64) -> Result<i64> {
    let time = micros(second).filter(|micros| *micros <= 60 * SECOND).and_then(|micros| time_of(hour, minute, micros));
    time.ok_or_else(|| {
        Error::new(format!("there is no time {hour}:{minute:02}:{second:02}")).of(SqlState::TimeOverflow)
    })
}

/// A row's integers, unless one is NULL.
fn integers<const N: usize>(columns: &[Values<i32>; N], row: usize) -> Option<[i64; N]> {
    let mut values = [0; N];
    for (value, column) in values.iter_mut().zip(columns) {
        *value = column.get(row)?.into();
    }
    Some(values)
}

/// Unlike in AT TIME ZONE, `+02` is east.
fn zone(name: &str) -> Result<Zone> {
    if !name.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-') {
        return Zone::named(name);
    }
    let unknown = || Error::new(format!("'{}' is not an offset, such as +02:00", shorten(name, 40)));
    Zone::of_offset(name).ok_or_else(|| unknown().of(SqlState::BadSetting))
}

fn make_timestamp(call: &Arguments) -> Result<ArrayRef> {
    let columns = std::array::from_fn(|at| call.read::<i32>(at));
    let seconds = call.read::<f64>(5);
    let names = (call.values.len() > 6).then(|| call.read::<&str>(6));
    let mut zones = Memo::new();
    call.by_row(|row| {
        let name = names.as_ref().map_or(Some("UTC"), |names| names.get(row));
        let (Some([year, month, day, hour, minute]), Some(second), Some(name)) =
            (integers(&columns, row), seconds.get(row), name)
        else {
            return Ok(None);
        };
        let local = timestamp_at(date(year, month, day)?.into(), time(hour, minute, second)?)?;
        zones.get(name, zone)?.to_instant(local).map(Some)
    })
}

fn make_interval(call: &Arguments) -> Result<ArrayRef> {
    let columns = std::array::from_fn(|at| call.read::<i32>(at));
    let seconds = call.read::<f64>(6);
    call.by_row(|row| {
        let (Some([years, months, weeks, days, hours, minutes]), Some(seconds)) =
            (integers(&columns, row), seconds.get(row))
        else {
            return Ok(None);
        };
        let time = micros(seconds).and_then(|micros| micros.checked_add(hours * HOUR + minutes * MINUTE));
        interval_of(years * 12 + months, weeks * 7 + days, time.ok_or_else(|| out_of_range("interval"))?).map(Some)
    })
}
