//! Dates and times: in ISO form, in a given format, or as people spell them.

use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{Time64MicrosecondType, TimeUnit};
use chrono::{DateTime, Month, NaiveDate, NaiveDateTime, NaiveTime};

use super::numbers::scaled_number;
use super::spelling::Spelling;
use super::values::Flaw;
use crate::repr::datetime::{parse_date, parse_time, parse_timestamptz};
use crate::repr::display::write_timestamp;
use crate::repr::time::{DAY, SECOND};

pub(super) fn date(text: &str, spelling: &Spelling) -> Result<i32, Flaw> {
    match spelled(text, spelling) {
        Ok(micros) => (micros % DAY == 0).then_some((micros / DAY) as i32).ok_or(Flaw::Invalid),
        Err(flaw) => far(text, parse_date).filter(|_| !text.contains(':')).ok_or(flaw),
    }
}

pub(super) fn time(text: &str) -> Option<i64> {
    // Arrow does not know the end of the day.
    let time = Time64MicrosecondType::parse(text).filter(|_| text.contains(':'));
    time.or_else(|| text.starts_with("24:00").then(|| parse_time(text).ok())?)
}

pub(super) fn timestamp(text: &str, spelling: &Spelling) -> Result<i64, Flaw> {
    let counted = spelling.unit.and_then(|unit| micros_of(text, unit));
    match counted.filter(|&micros| DateTime::from_timestamp_micros(micros).is_some()) {
        Some(micros) => Ok(micros),
        None => spelled(text, spelling).or_else(|flaw| far(text, parse_timestamptz).ok_or(flaw)),
    }
}

pub(super) fn is_infinity(text: &str) -> bool {
    text.strip_prefix('-').unwrap_or(text).eq_ignore_ascii_case("infinity")
}

/// Whether it starts with a year of four digits or more, a month and a day, as in ISO 8601.
pub(super) fn starts_with_year(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).as_bytes();
    let year = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
    year >= 4 && matches!(unsigned[year..], [b'-', _, _, b'-', _, _, ..])
}

/// Reads infinities, and years of any size as PostgreSQL or ISO 8601 writes them: `0044-03-15 BC`, `-0043-03-15`.
/// SQL takes other forms too, but would guess that their month comes first.
#[cold]
fn far<T>(text: &str, parse: fn(&str) -> crate::common::error::Result<T>) -> Option<T> {
    if !starts_with_year(text) {
        return is_infinity(text).then(|| parse(text).ok())?;
    }
    match text.strip_prefix('-').and_then(|unsigned| unsigned.split_once('-')) {
        Some((year, rest)) => parse(&format!("{:04}-{rest} BC", u64::from(year.parse::<u32>().ok()?) + 1)).ok(),
        None => parse(text.trim_start_matches('+')).ok(),
    }
}

/// A count of `unit`, which may have decimals, in microseconds.
pub(super) fn micros_of(text: &str, unit: TimeUnit) -> Option<i64> {
    let scale = match unit {
        TimeUnit::Second => 6,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 0,
        TimeUnit::Nanosecond => return Some(text.parse::<i64>().ok()?.div_euclid(1000)),
    };
    scaled_number(text, scale)?.0.try_into().ok()
}

/// Microseconds since 1970 as text that [`timestamp`] reads.
pub fn moment_text(micros: i64) -> String {
    let mut text = String::new();
    write_timestamp(&mut text, micros, "");
    text
}

fn spelled(text: &str, spelling: &Spelling) -> Result<i64, Flaw> {
    let formatted = spelling.date_format.as_deref().and_then(|format| in_format(text, format));
    if let Some(micros) = formatted.or_else(|| in_iso_form(text)) {
        return Ok(micros);
    }
    // Any other spelling than the given one could have its day and month the other way round.
    let Readings { day_first, month_first } =
        readings(text).filter(|_| spelling.date_format.is_none()).ok_or(Flaw::Invalid)?;
    match (spelling.day_first, day_first, month_first) {
        (Some(true), reading, _) | (Some(false), _, reading) => reading.ok_or(Flaw::Invalid),
        (None, Some(a), Some(b)) if a != b => Err(Flaw::AmbiguousDate),
        (None, a, b) => a.or(b).ok_or(Flaw::Invalid),
    }
}

pub(super) fn in_iso_form(text: &str) -> Option<i64> {
    in_usual_form(text.as_bytes()).or_else(|| Some(string_to_datetime(&chrono::Utc, text).ok()?.timestamp_micros()))
}

/// Reads a column's times in the usual form. Neighbours mostly share their minute, which is then read once.
#[derive(Default)]
pub(super) struct UsualTimes(std::cell::Cell<Option<([u8; 16], i64)>>);

impl UsualTimes {
    #[inline(always)]
    pub(super) fn read(&self, text: &[u8]) -> Option<i64> {
        let (minute, rest) = text.split_first_chunk::<16>()?;
        if let Some((_, start)) = self.0.get().filter(|(known, _)| known == minute)
            && let [b':', tens @ b'0'..=b'5', units @ b'0'..=b'9', fraction @ ..] = rest
        {
            return Some(
                start + i64::from((tens & 15) * 10 + (units & 15)) * SECOND + i64::from(micros_after(fraction)?),
            );
        }
        let time = in_usual_form(text)?;
        self.0.set(Some((*minute, time - time.rem_euclid(60 * SECOND))));
        Some(time)
    }
}

#[inline(always)]
fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit & 15)))
}

/// Of what follows the seconds.
#[inline(always)]
fn micros_after(rest: &[u8]) -> Option<u32> {
    const UNITS: [u32; 6] = [100_000, 10_000, 1000, 100, 10, 1];
    match rest.strip_suffix(b"Z").unwrap_or(rest) {
        [] => Some(0),
        [b'.', digits @ ..] => Some(UNITS.get(digits.len().checked_sub(1)?)? * number(digits)?),
        _ => None,
    }
}

/// Reads `2024-03-15 12:00:00.25` several times as fast as Arrow, which is left all other forms.
fn in_usual_form(text: &[u8]) -> Option<i64> {
    let (whole @ [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _], rest) =
        text.split_first_chunk()?
    else {
        return None;
    };
    let micros = micros_after(rest)?;
    let pair = |at: usize| number(&whole[at..at + 2]);
    let day = NaiveDate::from_ymd_opt(number(&whole[..4])? as i32, pair(5)?, pair(8)?)?;
    Some(day.and_hms_micro_opt(pair(11)?, pair(14)?, pair(17)?, micros)?.and_utc().timestamp_micros())
}

fn in_format(text: &str, format: &str) -> Option<i64> {
    let zoned = DateTime::parse_from_str(text, format).map(|moment| moment.naive_utc());
    if let Ok(moment) = zoned.or_else(|_| NaiveDateTime::parse_from_str(text, format)) {
        // chrono takes `24` for a four-digit year.
        return Some(moment.and_utc().timestamp_micros()).filter(|_| chrono::Datelike::year(&moment) >= 100);
    }
    let has_hour = ["%H", "%I"].iter().any(|hour| format.contains(hour));
    let (day, rest) = NaiveDate::parse_and_remainder(text, format)
        .ok()
        .filter(|(day, _)| !has_hour && chrono::Datelike::year(day) >= 100)?;
    Some(midnight(day) + time_after_date(rest)?)
}

fn midnight(day: NaiveDate) -> i64 {
    day.and_time(NaiveTime::MIN).and_utc().timestamp_micros()
}

/// The time of day in what follows a date, in UTC.
fn time_after_date(rest: &str) -> Option<i64> {
    let Some(clock) = rest.strip_prefix([' ', ',', 'T']) else { return rest.is_empty().then_some(0) };
    let clock = clock.trim().replace('\u{202f}', " ");
    let with_zone = |clock: &str| in_iso_form(&format!("1970-01-01 {clock}"));
    let without_seconds = || with_zone(&format!("{}:00{}", clock.get(..5)?, &clock[5..]));
    time(&clock).or_else(|| with_zone(&clock)).or_else(without_seconds)
}

/// A date in microseconds, by each way of reading it. They are equal where only one way is in use.
pub(super) struct Readings {
    pub day_first: Option<i64>,
    pub month_first: Option<i64>,
}

/// Reads `15/03/2024`, `15.03.2024`, `2024/3/15`, `20240315`, `15 Mar 2024` and `March 15th, 2024`, each
/// with or without a time. A year must have four digits, since two do not tell the century.
pub(super) fn readings(text: &str) -> Option<Readings> {
    let (mut parts, mut rest) = ([""; 3], text);
    if text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit()) {
        (parts, rest) = ([&text[..4], &text[4..6], &text[6..]], "");
    } else {
        for (at, part) in parts.iter_mut().enumerate() {
            rest = if at == 0 { rest } else { rest.trim_start_matches(['/', '-', '.', ',', ' ']) };
            let is_number = rest.starts_with(|c: char| c.is_ascii_digit());
            let end = rest.find(|c: char| if is_number { !c.is_ascii_digit() } else { !c.is_ascii_alphabetic() });
            (*part, rest) = rest.split_at(end.unwrap_or(rest.len()));
            rest = ["st", "nd", "rd", "th"].iter().find_map(|ordinal| rest.strip_prefix(ordinal)).unwrap_or(rest);
        }
    }
    let year_at = [0, 2].into_iter().find(|&at| parts[at].len() == 4 && parts[at].parse::<u16>().is_ok())?;
    let (year, clock) = (parts[year_at].parse().ok()?, time_after_date(rest)?);
    let named = |month: &str| {
        Some(
            month
                .strip_suffix("t")
                .filter(|_| month.len() == 4)
                .unwrap_or(month)
                .parse::<Month>()
                .ok()?
                .number_from_month(),
        )
    };
    let on = |month: &str, day: &str| {
        Some(
            midnight(NaiveDate::from_ymd_opt(year, month.parse().ok().or_else(|| named(month))?, day.parse().ok()?)?)
                + clock,
        )
    };
    let [first, second, third] = parts;
    let only = |reading: Option<i64>| Some(Readings { day_first: Some(reading?), month_first: reading });
    match year_at {
        0 => only(on(second, third)),
        _ if named(first).is_some() => only(on(first, second)),
        // No country that writes dots puts the month first.
        _ if named(second).is_some() || text[first.len()..].starts_with('.') => only(on(second, first)),
        _ => Some(Readings { day_first: on(second, first), month_first: on(first, second) }),
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn spellings_of_one_moment() {
        let read = |text: &str| timestamp(text, &Spelling::default()).map(moment_text);
        let days =
            ["15/03/2024", "3-15-2024", "15.3.2024", "2024/3/15", "15-Mar-2024", "March 15th, 2024", "2024-03-15"];
        for day in days {
            for clock in [" 13:05", " 1:05 PM", "T14:05:00+01:00", ", 13:05:00"] {
                assert_eq!(read(&format!("{day}{clock}")).as_deref(), Ok("2024-03-15T13:05:00"), "{day}{clock}");
            }
        }
        assert_eq!(read("03/04/2024"), Err(Flaw::AmbiguousDate));
        for text in ["15/03/24", "31/02/2024", "2024-13-01", "15/03/2024 noon", "1710460800"] {
            assert_eq!(read(text), Err(Flaw::Invalid), "{text}");
        }
    }

    #[test]
    fn the_usual_form_is_read_as_arrow_reads_it() {
        let (mut dice, mut read, column) = (SmallRng::seed_from_u64(1), 0, UsualTimes::default());
        for _ in 0..20_000 {
            let mut text = b"2024-02-28T23:59:58.1234567"[..dice.random_range(17..=27)].to_vec();
            text.extend(dice.random_bool(0.2).then_some(b'Z'));
            for _ in 0..dice.random_range(0..4) {
                let at = dice.random_range(0..text.len());
                text[at] = b"01234567890123 -:.x"[dice.random_range(0..19)];
            }
            assert_eq!(column.read(&text), in_usual_form(&text));
            let Some(micros) = in_usual_form(&text) else { continue };
            let text = str::from_utf8(&text).unwrap();
            assert_eq!(string_to_datetime(&chrono::Utc, text).unwrap().timestamp_micros(), micros, "{text}");
            read += 1;
        }
        assert!(read > 5000, "{read}");
    }
}
