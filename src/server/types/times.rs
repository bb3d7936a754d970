//! Dates, times and intervals as PostgreSQL writes them. Its binary formats count from the year 2000.

use chrono::{DateTime, Datelike, NaiveDate};

pub(super) const DAYS_TO_2000: i32 = 10_957;
pub(super) const DAY: i64 = 86_400_000_000;
pub(super) const MICROS_TO_2000: i64 = DAYS_TO_2000 as i64 * DAY;

fn in_era(date: NaiveDate, rest: &str) -> String {
    let (is_common_era, year) = date.year_ce();
    format!("{year:04}-{:02}-{:02}{rest}{}", date.month(), date.day(), if is_common_era { "" } else { " BC" })
}

/// From days since 1970.
pub(super) fn date(days: i32) -> Option<String> {
    Some(in_era(DateTime::from_timestamp(i64::from(days) * 86_400, 0)?.date_naive(), ""))
}

pub(super) fn clock(micros: u64) -> String {
    let (seconds, fraction) = (micros / 1_000_000, format!(".{:06}", micros % 1_000_000));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// From microseconds since 1970.
pub(super) fn timestamp(micros: i64, has_zone: bool) -> Option<String> {
    let time = format!(" {}{}", clock(micros.rem_euclid(DAY) as u64), if has_zone { "+00" } else { "" });
    Some(in_era(DateTime::from_timestamp_micros(micros)?.date_naive(), &time))
}

pub(super) fn interval(months: i32, days: i32, micros: i64) -> String {
    let (mut parts, mut follows_minus) = (Vec::new(), false);
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            let (sign, plural) = (if follows_minus && count > 0 { "+" } else { "" }, if count == 1 { "" } else { "s" });
            parts.push(format!("{sign}{count} {unit}{plural}"));
            follows_minus = count < 0;
        }
    }
    if micros != 0 || parts.is_empty() {
        let sign = if micros < 0 { "-" } else { &"+"[..usize::from(follows_minus)] };
        parts.push(format!("{sign}{}", clock(micros.unsigned_abs())));
    }
    parts.join(" ")
}

/// An interval's text with any `-1:02:03.5` in it spelt out in units, which is all that Arrow reads.
pub(super) fn interval_in_units(text: &str) -> String {
    let spelt_out = |word: &str| match word.contains(':') {
        true => {
            let sign = if word.starts_with('-') { "-" } else { "" };
            let amounts = word.trim_start_matches(['-', '+']).splitn(3, ':').zip(["hours", "minutes", "seconds"]);
            amounts.map(|(amount, unit)| format!("{sign}{amount} {unit}")).collect::<Vec<_>>().join(" ")
        }
        false => word.trim_start_matches('+').trim_end_matches(',').to_owned(),
    };
    text.split_whitespace().map(spelt_out).collect::<Vec<_>>().join(" ")
}
