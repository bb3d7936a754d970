//! The Gregorian calendar, extended to all years, and the ranges of dates and timestamps.
//!
//! Years are numbered as astronomers do: year 0 is 1 BC.

use chrono::{Datelike, NaiveDate, Weekday};

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::time::{DAY, SECOND};

pub const DATE_INFINITY: i32 = i32::MAX;
pub const DATE_NEG_INFINITY: i32 = i32::MIN;
pub const TIMESTAMP_INFINITY: i64 = i64::MAX;
pub const TIMESTAMP_NEG_INFINITY: i64 = i64::MIN;

pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;

/// The Julian day of 1970-01-01. Julian day 0, in 4714 BC, is the first date.
pub const JULIAN_1970: i64 = 2_440_588;
/// The start of 2000, which PostgreSQL counts from, and so rounds away from.
pub const YEAR_2000: i64 = 10_957 * DAY;
/// 5874897-12-31.
const LAST_DATE: i64 = 2_145_042_905;
/// The end of 294246, the last whole year that 64 bits hold.
const LAST_TIMESTAMP: i64 = 106_751_982 * DAY - 1;

/// Dates and weekdays repeat every 400 years, which lets chrono answer for years beyond its own range.
const CYCLE_DAYS: i64 = 146_097;
const CYCLE_YEARS: i64 = 400;
/// As chrono counts days.
const DAY_OF_1970: i64 = 719_163;

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const DAY_NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// A date's place in the calendar.
#[derive(Clone, Copy)]
pub struct Civil {
    /// The same day in a cycle that chrono knows.
    twin: NaiveDate,
    years_ahead: i64,
}

impl Civil {
    #[inline]
    pub fn of(date: i64) -> Self {
        let twin = NaiveDate::from_num_days_from_ce_opt((date.rem_euclid(CYCLE_DAYS) + DAY_OF_1970) as i32);
        Self { twin: twin.unwrap_or_default(), years_ahead: date.div_euclid(CYCLE_DAYS) * CYCLE_YEARS }
    }

    pub fn year(self) -> i64 {
        i64::from(self.twin.year()) + self.years_ahead
    }

    pub fn month(self) -> i64 {
        self.twin.month().into()
    }

    pub fn day(self) -> i64 {
        self.twin.day().into()
    }

    pub fn day_of_year(self) -> i64 {
        self.twin.ordinal().into()
    }

    pub fn days_in_month(self) -> i64 {
        self.twin.num_days_in_month().into()
    }

    /// From the start of year 0.
    pub fn months(self) -> i64 {
        self.year() * 12 + self.month() - 1
    }

    pub fn iso_year(self) -> i64 {
        i64::from(self.twin.iso_week().year()) + self.years_ahead
    }

    pub fn iso_week(self) -> i64 {
        self.twin.iso_week().week().into()
    }
}

/// From 0 for Sunday.
pub fn weekday(date: i64) -> i64 {
    (date + 4).rem_euclid(7)
}

/// From 1 for Monday.
pub fn iso_weekday(date: i64) -> i64 {
    (date + 3).rem_euclid(7) + 1
}

/// A year as people count it, with -1 for 1 BC.
pub fn without_year_zero(year: i64) -> i64 {
    if year > 0 { year } else { year - 1 }
}

fn in_cycle(year: i64, find: impl FnOnce(i32) -> Option<NaiveDate>) -> Option<i64> {
    let twin = find(year.rem_euclid(CYCLE_YEARS) as i32)?;
    year.div_euclid(CYCLE_YEARS).checked_mul(CYCLE_DAYS)?.checked_add(i64::from(twin.num_days_from_ce()) - DAY_OF_1970)
}

/// There is none for a day that the month does not have.
#[inline]
pub fn date_of(year: i64, month: i64, day: i64) -> Option<i64> {
    in_cycle(year, |year| NaiveDate::from_ymd_opt(year, month.try_into().ok()?, day.try_into().ok()?))
}

pub fn date_of_ordinal(year: i64, day: i64) -> Option<i64> {
    in_cycle(year, |year| NaiveDate::from_yo_opt(year, day.try_into().ok()?))
}

/// The Monday of its first week.
pub fn start_of_iso_year(year: i64) -> Option<i64> {
    in_cycle(year, |year| NaiveDate::from_isoywd_opt(year, 1, Weekday::Mon))
}

/// The same day of a later month, or that month's last day if it has fewer.
pub fn add_months(date: i64, months: i64) -> Option<i64> {
    let civil = Civil::of(date);
    let months = civil.months().checked_add(months)?;
    (1..=civil.day()).rev().take(4).find_map(|day| date_of(months.div_euclid(12), months.rem_euclid(12) + 1, day))
}

/// A timestamp's date and time.
#[inline]
pub fn split(timestamp: i64) -> (i64, i64) {
    (timestamp.div_euclid(DAY), timestamp.rem_euclid(DAY))
}

#[inline]
pub fn is_finite_date(date: i32) -> bool {
    date != DATE_INFINITY && date != DATE_NEG_INFINITY
}

#[inline]
pub fn is_finite(timestamp: i64) -> bool {
    timestamp != TIMESTAMP_INFINITY && timestamp != TIMESTAMP_NEG_INFINITY
}

#[cold]
pub fn out_of_range(what: &str) -> Error {
    Error::new(format!("the {what} is out of range")).of(SqlState::TimeOverflow)
}

#[inline]
pub fn checked_date(date: i64) -> Result<i32> {
    if (-JULIAN_1970..=LAST_DATE).contains(&date) { Ok(date as i32) } else { Err(out_of_range("date")) }
}

#[inline]
pub fn checked_timestamp(micros: i128) -> Result<i64> {
    let timestamp = i64::try_from(micros).ok().filter(|micros| (-JULIAN_1970 * DAY..=LAST_TIMESTAMP).contains(micros));
    timestamp.ok_or_else(|| out_of_range("timestamp"))
}

/// The time may be negative, or longer than a day.
#[inline]
pub fn timestamp_at(date: i64, time: i64) -> Result<i64> {
    checked_timestamp(i128::from(date) * i128::from(DAY) + i128::from(time))
}

#[inline]
pub fn date_to_timestamp(date: i32) -> Result<i64> {
    match date {
        DATE_INFINITY => Ok(TIMESTAMP_INFINITY),
        DATE_NEG_INFINITY => Ok(TIMESTAMP_NEG_INFINITY),
        _ => timestamp_at(date.into(), 0),
    }
}

#[inline]
pub fn timestamp_to_date(timestamp: i64) -> i32 {
    match timestamp {
        TIMESTAMP_INFINITY => DATE_INFINITY,
        TIMESTAMP_NEG_INFINITY => DATE_NEG_INFINITY,
        _ => timestamp.div_euclid(DAY) as i32,
    }
}

/// A time of day, up to 24:00:00. A sixtieth second runs into the next minute.
#[inline]
pub fn time_of(hour: i64, minute: i64, micros: i64) -> Option<i64> {
    let is_valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0..=61 * SECOND).contains(&micros);
    is_valid.then(|| hour * HOUR + minute * MINUTE + micros).filter(|time| *time <= DAY)
}
