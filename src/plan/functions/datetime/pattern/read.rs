//! Reads a timestamp by a pattern of PostgreSQL's.
//!
//! The match is loose. Any separator stands for any other, spaces around a field are passed over, and reading ends
//! with the shorter of the text and the pattern. A field that is missing or 0 takes its least value.

use super::template::{Field, Key, Node, ROMAN_MONTHS, Template, is_separator};
use super::{Reading, bad_time};
use crate::common::error::{Error, Result};
use crate::common::text::shorten;
use crate::repr::datetime::Zone;
use crate::repr::datetime::calendar::{
    Civil, DAY_NAMES, HOUR, JULIAN_1970, MINUTE, MONTH_NAMES, date_of, date_of_ordinal, out_of_range, start_of_iso_year,
};
use crate::repr::time::SECOND;

#[derive(Default)]
struct Found {
    is_bc: i64,
    century: i64,
    year: i64,
    /// Whether the year has so few digits that a century completes it.
    is_year_short: bool,
    month: i64,
    week: i64,
    week_of_month: i64,
    day_of_year: i64,
    day: i64,
    /// From 1 for Monday.
    weekday: i64,
    julian: i64,
    /// Whether the fields of the date are those of ISO weeks.
    is_iso: Option<bool>,
    is_afternoon: i64,
    has_twelve_hours: bool,
    hour: i64,
    minute: i64,
    second: i64,
    second_of_day: i64,
    micros: i64,
    is_west: bool,
    offset_hours: i64,
    offset_minutes: i64,
}

pub fn read(template: &Template, text: &str) -> Result<Reading> {
    let mut reader = PatternParser { text, rest: text, is_exact: false, surplus: 0, found: Found::default() };
    for (at, node) in template.0.iter().enumerate() {
        if reader.rest.is_empty() {
            break;
        }
        match *node {
            Node::Field(Field { key: Key::Exact, .. }) => reader.is_exact = true,
            Node::Field(field) => {
                reader.skip_spaces();
                reader.field(field, template.0.get(at + 1))?;
                reader.surplus = 0;
                reader.skip_spaces();
            }
            _ => {
                if at == 0 {
                    reader.skip_spaces();
                }
                reader.literal(matches!(node, Node::Separator(_)));
            }
        }
    }
    let found = reader.found;
    Ok(Reading { date: Some(found.date()?), time: found.time()?, zone: found.zone()? })
}

struct PatternParser<'a> {
    text: &'a str,
    rest: &'a str,
    is_exact: bool,
    /// How many more characters the text has had than the pattern, since the last field.
    surplus: i64,
    found: Found,
}

impl PatternParser<'_> {
    fn skip_spaces(&mut self) {
        if !self.is_exact {
            let rest = self.rest.trim_ascii_start();
            self.surplus += (self.rest.len() - rest.len()) as i64;
            self.rest = rest;
        }
    }

    fn skip_char(&mut self) {
        self.rest = self.rest.strip_prefix(|_| true).unwrap_or_default();
    }

    fn literal(&mut self, is_a_separator: bool) {
        let takes_one =
            self.is_exact || if is_a_separator { self.rest.starts_with(is_separator) } else { self.surplus <= 0 };
        if takes_one {
            self.skip_char();
        } else {
            self.surplus -= 1;
        }
    }

    fn expected(&self, field: Field) -> Error {
        bad_time(format!("{} was expected at '{}'", field.name, shorten(self.rest, 12)))
    }

    /// Gives the place of the longest of some words that comes next, in any case.
    fn word<'w>(&mut self, field: Field, words: impl IntoIterator<Item = &'w str>) -> Result<i64> {
        let comes_next = |word: &str| self.rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let found = words.into_iter().zip(0..).filter(|(word, _)| comes_next(word)).max_by_key(|(word, _)| word.len());
        let (word, place) = found.ok_or_else(|| self.expected(field))?;
        self.rest = &self.rest[word.len()..];
        Ok(place)
    }

    /// Gives a number and the characters that it took. One that another follows directly must have its full `width`.
    fn number(&mut self, field: Field, width: Option<usize>) -> Result<(i64, usize)> {
        let start = self.rest.trim_ascii_start();
        let unsigned = start.strip_prefix(['+', '-']).unwrap_or(start);
        let available = start.len() - unsigned.trim_start_matches(|c: char| c.is_ascii_digit()).len();
        let length = width.unwrap_or(available);
        if length > available {
            return Err(self.expected(field));
        }
        let number: i32 = start[..length].parse().map_err(|_| self.expected(field))?;
        let taken = self.rest.len() - start.len() + length;
        self.rest = &start[length..];
        Ok((number.into(), taken))
    }

    fn field(&mut self, field: Field, next: Option<&Node>) -> Result<()> {
        let is_packed = match next {
            _ if field.is_unpadded || field.ordinal.is_some() => false,
            Some(Node::Field(next)) => next.key.starts_with_digit(),
            Some(Node::Quoted(c) | Node::Other(c)) => c.is_ascii_digit(),
            _ => false,
        };
        let width = |digits: usize| is_packed.then_some(digits);
        let value = match field.key {
            Key::Era(words) | Key::Meridiem(words) => self.word(field, words)?,
            Key::MonthName => self.word(field, MONTH_NAMES)? + 1,
            Key::ShortMonthName => self.word(field, MONTH_NAMES.map(|name| &name[..3]))? + 1,
            Key::RomanMonth => self.word(field, ROMAN_MONTHS)? + 1,
            Key::DayName => (self.word(field, DAY_NAMES)? + 6) % 7 + 1,
            Key::ShortDayName => (self.word(field, DAY_NAMES.map(|name| &name[..3]))? + 6) % 7 + 1,
            Key::Weekday => (self.number(field, width(1))?.0 + 5) % 7 + 1,
            Key::Year(4) | Key::IsoYear(4) => self.number(field, width(4))?.0,
            Key::Year(digits) | Key::IsoYear(digits) => match self.number(field, width(digits))? {
                (year, ..4) => nearest_year(year),
                (year, _) => year,
            },
            Key::YearWithComma => {
                let thousands = self.number(field, None)?.0;
                self.word(field, [","])?;
                thousands * 1000 + self.number(field, width(3))?.0
            }
            Key::Fraction { digits, rounds } => {
                let (number, taken) = self.number(field, width(digits))?;
                let micros = number * 10_i64.pow(6 - taken.min(if rounds { 6 } else { digits }) as u32);
                let step = 10_i64.pow(6 - digits as u32);
                match micros {
                    0..SECOND => (micros + step / 2) / step * step,
                    _ => return Err(out_of_range("fraction of a second")),
                }
            }
            Key::OffsetHours => {
                // A minus sign may have been taken for the separator before it.
                let was_minus = self.surplus > 0 && self.text[..self.text.len() - self.rest.len()].ends_with('-');
                let unsigned = self.rest.strip_prefix(['+', '-', ' ']);
                self.found.is_west = if unsigned.is_some() { self.rest.starts_with('-') } else { was_minus };
                self.rest = unsigned.unwrap_or(self.rest);
                self.number(field, width(2))?.0
            }
            Key::ZoneName | Key::Offset => {
                return Err(Error::unsupported(format!("reading {}", field.name)).help("TZH:TZM reads an offset"));
            }
            Key::Hour12 | Key::Hour24 | Key::OffsetMinutes => self.number(field, width(2))?.0,
            Key::IsoWeekday => match self.number(field, width(1))?.0 {
                weekday @ 0..=7 => weekday,
                _ => return Err(out_of_range("day of the week")),
            },
            Key::IsoDayOfYear => self.number(field, width(3))?.0,
            _ => self.number(field, width(field.name.len()))?.0,
        };
        if field.ordinal.is_some() && field.key.starts_with_digit() {
            self.skip_char();
            self.skip_char();
        }
        self.found.set(field, value)
    }
}

/// The year nearest to 2020 that ends in these digits.
fn nearest_year(digits: i64) -> i64 {
    match digits {
        70..100 => digits + 1900,
        ..520 => digits + 2000,
        _ => digits + 1000,
    }
}

fn or(given: i64, otherwise: i64) -> i64 {
    if given == 0 { otherwise } else { given }
}

impl Found {
    fn set(&mut self, field: Field, value: i64) -> Result<()> {
        self.has_twelve_hours |= matches!(field.key, Key::Hour12 | Key::Meridiem(_));
        if let Key::Year(digits) | Key::IsoYear(digits) = field.key {
            self.is_year_short = digits <= 2;
        }
        let (slot, is_iso) = match field.key {
            Key::Year(_) | Key::YearWithComma => (&mut self.year, Some(false)),
            Key::Month | Key::MonthName | Key::ShortMonthName | Key::RomanMonth => (&mut self.month, Some(false)),
            Key::WeekOfYear => (&mut self.week, Some(false)),
            Key::WeekOfMonth => (&mut self.week_of_month, Some(false)),
            Key::DayOfYear => (&mut self.day_of_year, Some(false)),
            Key::Day => (&mut self.day, Some(false)),
            Key::Weekday => (&mut self.weekday, Some(false)),
            Key::IsoYear(_) => (&mut self.year, Some(true)),
            Key::IsoWeek => (&mut self.week, Some(true)),
            Key::IsoDayOfYear => (&mut self.day_of_year, Some(true)),
            Key::IsoWeekday => (&mut self.weekday, Some(true)),
            Key::DayName | Key::ShortDayName => (&mut self.weekday, None),
            Key::Era(_) => (&mut self.is_bc, None),
            Key::Century => (&mut self.century, None),
            Key::Julian => (&mut self.julian, None),
            Key::Meridiem(_) => (&mut self.is_afternoon, None),
            Key::Hour12 | Key::Hour24 => (&mut self.hour, None),
            Key::Minute => (&mut self.minute, None),
            Key::Second => (&mut self.second, None),
            Key::SecondOfDay => (&mut self.second_of_day, None),
            Key::Fraction { .. } => (&mut self.micros, None),
            Key::OffsetHours => (&mut self.offset_hours, None),
            Key::OffsetMinutes => (&mut self.offset_minutes, None),
            Key::Quarter | Key::ZoneName | Key::Offset | Key::Exact => return Ok(()),
        };
        if *slot != 0 && *slot != value {
            return Err(bad_time(format!("{} contradicts an earlier field", field.name)));
        }
        *slot = value;
        match is_iso {
            Some(is_iso) if *self.is_iso.get_or_insert(is_iso) != is_iso => {
                Err(bad_time("fields of ISO weeks cannot be mixed with other fields of a date"))
            }
            _ => Ok(()),
        }
    }

    /// As astronomers count it.
    fn full_year(&self) -> i64 {
        let sign = if self.is_bc == 1 { -1 } else { 1 };
        let century = self.century * sign;
        let year = match (self.year, century) {
            (0, 1..) => century * 100 - 99,
            (0, _) => century * 100,
            (year, _) if century == 0 || !self.is_year_short => year * sign,
            (year, _) => (century.abs() * 100 - (100 - year % 100) % 100) * century.signum(),
        };
        year + i64::from(year < 0)
    }

    fn date(&self) -> Result<i64> {
        let no_date = || out_of_range("day or month");
        let mut year = self.full_year();
        let (mut month, mut day) = (1, 1);
        if self.julian != 0 {
            let civil = Civil::of(self.julian - JULIAN_1970);
            (year, month, day) = (civil.year(), civil.month(), civil.day());
        }
        let is_iso = self.is_iso == Some(true);
        let day_of_year = match self.week {
            0 => self.day_of_year,
            week => (week - 1) * 7 + if is_iso { self.weekday.max(1) } else { 1 },
        };
        if day_of_year != 0 {
            if year == 0 && self.is_bc == 0 && !(is_iso && self.week != 0) {
                return Err(bad_time("a day or a week of the year needs a year"));
            }
            if is_iso {
                return Ok(start_of_iso_year(year).ok_or_else(no_date)? + day_of_year - 1);
            }
            let civil = Civil::of(date_of_ordinal(year, day_of_year).ok_or_else(no_date)?);
            (month, day) = (civil.month(), civil.day());
        }
        let given_day = if self.day == 0 && self.week_of_month != 0 { self.week_of_month * 7 - 6 } else { self.day };
        date_of(year, or(self.month, month), or(given_day, day)).ok_or_else(no_date)
    }

    fn time(&self) -> Result<i64> {
        let mut hour = or(self.hour, self.second_of_day / 3600);
        let minute = or(self.minute, self.second_of_day / 60 % 60);
        let second = or(self.second, self.second_of_day % 60);
        if self.has_twelve_hours {
            if !(1..=12).contains(&hour) {
                return Err(bad_time(format!("a 12-hour clock has no hour {hour}")).help("HH24 reads hours up to 23"));
            }
            hour = hour % 12 + 12 * self.is_afternoon;
        }
        let is_valid = (0..24).contains(&hour) && (0..60).contains(&minute) && (0..60).contains(&second);
        let time = || hour * HOUR + minute * MINUTE + second * SECOND + self.micros;
        is_valid.then(time).ok_or_else(|| out_of_range("time of day"))
    }

    fn zone(&self) -> Result<Zone> {
        if !(0..16).contains(&self.offset_hours) || !(0..60).contains(&self.offset_minutes) {
            return Err(out_of_range("offset"));
        }
        let offset = self.offset_hours * HOUR + self.offset_minutes * MINUTE;
        Ok(Zone::Fixed(if self.is_west { -offset } else { offset }))
    }
}
