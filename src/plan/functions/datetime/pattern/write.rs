//! Writes a timestamp or an interval by a pattern of PostgreSQL's.

use super::template::{Case, Field, Key, Node, ROMAN_MONTHS, Template};
use super::{Moment, bad_time};
use crate::common::error::Result;
use crate::repr::datetime::calendar::{
    Civil, DAY_NAMES, HOUR, JULIAN_1970, MINUTE, MONTH_NAMES, iso_weekday, split, weekday, without_year_zero,
};
use crate::repr::datetime::interval::{DAYS_IN_MONTH, parts};
use crate::repr::datetime::write_padded;
use crate::repr::time::SECOND;

/// Those of an interval may be 0, negative or large.
struct Fields {
    year: i64,
    month: i64,
    day: i64,
    day_of_year: i64,
    time: i64,
    /// An interval has none.
    date: Option<i64>,
    has_zone: bool,
}

impl Fields {
    fn of(moment: Moment) -> Self {
        let of_interval = |(months, day, time): (i64, i64, i64)| Self {
            year: months / 12,
            month: months % 12,
            day,
            day_of_year: months * DAYS_IN_MONTH + day,
            time,
            date: None,
            has_zone: false,
        };
        match moment {
            Moment::Interval(interval) => of_interval(parts(interval)),
            Moment::Time(time) => of_interval((0, 0, time)),
            Moment::Instant(timestamp) | Moment::Local(timestamp) => {
                let (date, time) = split(timestamp);
                let civil = Civil::of(date);
                Self {
                    year: without_year_zero(civil.year()),
                    month: civil.month(),
                    day: civil.day(),
                    day_of_year: civil.day_of_year(),
                    time,
                    date: Some(date),
                    has_zone: matches!(moment, Moment::Instant(_)),
                }
            }
        }
    }
}

pub fn write(template: &Template, out: &mut String, moment: Moment) -> Result<()> {
    let fields = Fields::of(moment);
    for node in &template.0 {
        match *node {
            Node::Field(field) => write_field(out, field, &fields)?,
            Node::Separator(c) | Node::Quoted(c) | Node::Other(c) => out.push(c),
        }
    }
    Ok(())
}

fn write_field(out: &mut String, field: Field, fields: &Fields) -> Result<()> {
    let Fields { month, day, day_of_year, time, .. } = *fields;
    let date = || fields.date.ok_or_else(|| bad_time(format!("an interval or a TIME has no field {}", field.name)));
    let year = if fields.date.is_some() { fields.year.abs() } else { fields.year };
    let pad = |digits: usize| if field.is_unpadded { 0 } else { digits };
    // Some fields count a minus sign among their digits, and some put it before them.
    let signed = |digits: usize, whole: i64| pad(digits + usize::from(whole < 0));
    let last_digits = |year: i64, digits: usize| match digits {
        4 => (year, signed(4, year)),
        _ => (year % 10_i64.pow(digits as u32), if digits == 1 { 1 } else { signed(digits, year) }),
    };
    let (number, width) = match field.key {
        Key::Century => {
            let century = if fields.date.is_some() { (year + 99) / 100 * fields.year.signum() } else { year / 100 };
            (century, signed(2, century))
        }
        Key::Year(digits) => last_digits(year, digits),
        Key::IsoYear(digits) => last_digits(without_year_zero(Civil::of(date()?).iso_year()).abs(), digits),
        Key::YearWithComma => {
            write_number(out, year / 1000, 1);
            out.push(',');
            (year % 1000, 3)
        }
        Key::Quarter if month == 0 => return Ok(()),
        Key::Quarter => ((month - 1) / 3 + 1, 1),
        Key::Month => (month, signed(2, month)),
        Key::WeekOfYear => ((day_of_year - 1) / 7 + 1, pad(2)),
        Key::WeekOfMonth => ((day - 1) / 7 + 1, 1),
        Key::IsoWeek => (Civil::of(date()?).iso_week(), pad(2)),
        Key::DayOfYear => (day_of_year, pad(3)),
        Key::IsoDayOfYear => ((Civil::of(date()?).iso_week() - 1) * 7 + iso_weekday(date()?), pad(3)),
        Key::Day => (day, pad(2)),
        Key::Weekday => (weekday(date()?) + 1, 1),
        Key::IsoWeekday => (iso_weekday(date()?), 1),
        Key::Julian => (date()? + JULIAN_1970, 1),
        Key::Hour24 => (time / HOUR, signed(2, time / HOUR)),
        Key::Hour12 => (if time / HOUR % 12 == 0 { 12 } else { time / HOUR % 12 }, signed(2, time / HOUR)),
        Key::Minute => (time / MINUTE % 60, signed(2, time / MINUTE % 60)),
        Key::Second => (time / SECOND % 60, signed(2, time / SECOND % 60)),
        Key::SecondOfDay => (time / SECOND, 1),
        Key::Fraction { digits, .. } => (time % SECOND / 10_i64.pow(6 - digits as u32), digits),
        _ => return write_word(out, field, fields, date),
    };
    write_number(out, number, width);
    if let Some(case) = field.ordinal {
        let suffix = match (number.abs() % 10, number.abs() % 100) {
            (_, 11..=13) => "th",
            (1, _) => "st",
            (2, _) => "nd",
            (3, _) => "rd",
            _ => "th",
        };
        write_cased(out, suffix, case);
    }
    Ok(())
}

/// The width includes any sign.
fn write_number(out: &mut String, number: i64, width: usize) {
    if number < 0 {
        out.push('-');
    }
    write_padded(out, number.unsigned_abs(), width.saturating_sub(usize::from(number < 0)));
}

fn write_word(out: &mut String, field: Field, fields: &Fields, date: impl Fn() -> Result<i64>) -> Result<()> {
    let month_name = || date().map(|_| MONTH_NAMES[fields.month as usize - 1]);
    let day_name = || date().map(|date| DAY_NAMES[weekday(date) as usize]);
    let name_width = if field.is_translated { 0 } else { 9 };
    let (word, width) = match field.key {
        Key::Era(spellings) => (date().map(|_| spellings[usize::from(fields.year < 0)])?, 0),
        Key::Meridiem(spellings) => (spellings[usize::from(fields.time / HOUR % 24 >= 12)], 0),
        Key::MonthName => (month_name()?, name_width),
        Key::ShortMonthName => (&month_name()?[..3], 0),
        Key::DayName => (day_name()?, name_width),
        Key::ShortDayName => (&day_name()?[..3], 0),
        Key::RomanMonth if fields.month == 0 && fields.year == 0 => ("", 0),
        // The months of a negative interval count back from December.
        Key::RomanMonth if fields.month < 0 || fields.month == 0 && fields.year < 0 => {
            (ROMAN_MONTHS[fields.month.rem_euclid(12) as usize], 4)
        }
        Key::RomanMonth => (ROMAN_MONTHS[(fields.month - 1).rem_euclid(12) as usize], 4),
        Key::ZoneName => (date().map(|_| if fields.has_zone { "UTC" } else { "" })?, 0),
        Key::Offset if field.is_unpadded => (date().map(|_| "+0")?, 0),
        Key::Offset | Key::OffsetHours => (date().map(|_| "+00")?, 0),
        Key::OffsetMinutes => (date().map(|_| "00")?, 0),
        _ => ("", 0),
    };
    write_cased(out, word, field.case);
    if !field.is_unpadded {
        out.extend(std::iter::repeat_n(' ', usize::saturating_sub(width, word.len())));
    }
    Ok(())
}

fn write_cased(out: &mut String, word: &str, case: Case) {
    out.extend(word.chars().map(|c| match case {
        Case::Upper => c.to_ascii_uppercase(),
        Case::Lower => c.to_ascii_lowercase(),
        Case::Capitalised => c,
    }));
}
