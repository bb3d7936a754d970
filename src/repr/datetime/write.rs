//! Writes times as PostgreSQL does by default: `2024-03-15 13:45:30.5+00`, `1 year 2 mons -3 days +04:05:06`.

use super::calendar::{Civil, HOUR, MINUTE, is_finite, is_finite_date, split, without_year_zero};
use super::interval::{Interval, parts};
use crate::repr::time::SECOND;

/// With zeros in front, up to `width` digits. It is several times as fast as `write!`.
pub fn write_padded(out: &mut String, number: u64, width: usize) {
    let mut digits = [b'0'; 20];
    let mut start = digits.len();
    let mut rest = number;
    while rest > 0 {
        start -= 1;
        digits[start] += (rest % 10) as u8;
        rest /= 10;
    }
    let start = start.min(digits.len() - width.clamp(1, digits.len()));
    out.extend(digits[start..].iter().map(|&digit| char::from(digit)));
}

fn write_infinity(out: &mut String, is_negative: bool) {
    out.push_str(if is_negative { "-infinity" } else { "infinity" });
}

/// Gives the era, which comes after everything else.
fn write_day(out: &mut String, date: i64) -> &'static str {
    let civil = Civil::of(date);
    write_padded(out, without_year_zero(civil.year()).unsigned_abs(), 4);
    out.push('-');
    write_padded(out, civil.month() as u64, 2);
    out.push('-');
    write_padded(out, civil.day() as u64, 2);
    if civil.year() > 0 { "" } else { " BC" }
}

pub fn write_date(out: &mut String, date: i32) {
    if !is_finite_date(date) {
        return write_infinity(out, date < 0);
    }
    let era = write_day(out, date.into());
    out.push_str(era);
}

pub fn write_time(out: &mut String, time: i64) {
    if time < 0 {
        out.push('-');
    }
    write_padded(out, (time / HOUR).unsigned_abs(), 2);
    out.push(':');
    write_padded(out, (time / MINUTE % 60).unsigned_abs(), 2);
    out.push(':');
    write_padded(out, (time / SECOND % 60).unsigned_abs(), 2);
    if time % SECOND != 0 {
        out.push('.');
        write_padded(out, (time % SECOND).unsigned_abs(), 6);
        out.truncate(out.trim_end_matches('0').len());
    }
}

fn write_instant(out: &mut String, timestamp: i64, offset: &str) {
    if !is_finite(timestamp) {
        return write_infinity(out, timestamp < 0);
    }
    let (date, time) = split(timestamp);
    let era = write_day(out, date);
    out.push(' ');
    write_time(out, time);
    out.push_str(offset);
    out.push_str(era);
}

pub fn write_timestamp(out: &mut String, timestamp: i64) {
    write_instant(out, timestamp, "");
}

pub fn write_timestamptz(out: &mut String, timestamp: i64) {
    write_instant(out, timestamp, "+00");
}

pub fn write_interval(out: &mut String, interval: Interval) {
    let (months, days, micros) = parts(interval);
    // A positive part shows its sign when it follows a negative one.
    let separator = |previous: i64, next: i64| match previous {
        0 => "",
        ..0 if next > 0 => " +",
        _ => " ",
    };
    let mut previous = 0;
    for (count, unit) in [(months / 12, " year"), (months % 12, " mon"), (days, " day")] {
        if count != 0 {
            out.extend([separator(previous, count), if count < 0 { "-" } else { "" }]);
            write_padded(out, count.unsigned_abs(), 1);
            out.extend([unit, if count == 1 { "" } else { "s" }]);
            previous = count;
        }
    }
    if micros != 0 || previous == 0 {
        out.push_str(separator(previous, micros));
        write_time(out, micros);
    }
}
