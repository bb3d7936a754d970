//! Reads dates, times and timestamps in the forms that PostgreSQL takes, with the month before the day.
//!
//! The usual ISO form is read by position. Any other text is scanned from left to right for a date, a clock, a zone
//! and words such as `PM`, which may come in almost any order.

use arrow::datatypes::DataType;

use super::calendar::{
    DATE_INFINITY, DATE_NEG_INFINITY, DAY_NAMES, HOUR, JULIAN_1970, MINUTE, MONTH_NAMES, checked_date, date_of,
    date_of_ordinal, date_to_timestamp, time_of, timestamp_at,
};
use super::{Flaw, Zone};
use crate::common::error::{Error, Result};
use crate::repr::time::SECOND;
use crate::repr::types::{TIME, TIMESTAMP, timestamp_with_zone};

/// Of a text that is scanned. None that means anything is near it.
pub(super) const MAX_LENGTH: usize = 256;

pub fn parse_date(text: &str) -> Result<i32> {
    let date = special(text)
        .map(Ok)
        .unwrap_or_else(|| checked_date(read(text, false)?.date.ok_or(Flaw::Syntax)?).map_err(|_| Flaw::Range));
    date.map_err(|flaw| flaw.explain(text, &DataType::Date32))
}

/// A date or a zone in the text is checked, and then ignored.
pub fn parse_time(text: &str) -> Result<i64> {
    let time = read(text, true).and_then(|written| match written {
        // Without a date, a region has no one offset.
        Written { date: None, zone: Some(Zone::Region(_)), .. } => Err(Flaw::Syntax),
        _ => written.time.ok_or(Flaw::Syntax),
    });
    time.map_err(|flaw| flaw.explain(text, &TIME))
}

/// A zone in the text is checked, and then ignored.
pub fn parse_timestamp(text: &str) -> Result<i64> {
    local_timestamp(text).map(|(local, _)| local).map_err(|flaw| flaw.explain(text, &TIMESTAMP))
}

pub fn parse_timestamptz(text: &str) -> Result<i64> {
    let instant = local_timestamp(text).and_then(|(local, zone)| zone.to_instant(local).map_err(|_| Flaw::Range));
    instant.map_err(|flaw| flaw.explain(text, &timestamp_with_zone()))
}

#[inline]
fn local_timestamp(text: &str) -> Result<(i64, Zone), Flaw> {
    if let Some(date) = special(text) {
        return Ok((date_to_timestamp(date).map_err(Flaw::Other)?, Zone::UTC));
    }
    let Written { date, time, zone } = read(text, false)?;
    let local = timestamp_at(date.ok_or(Flaw::Syntax)?, time.unwrap_or(0)).map_err(|_| Flaw::Range)?;
    Ok((local, zone.unwrap_or(Zone::UTC)))
}

#[inline]
fn special(text: &str) -> Option<i32> {
    let words = [("infinity", DATE_INFINITY), ("-infinity", DATE_NEG_INFINITY), ("epoch", 0)];
    let text = text.trim_ascii();
    words.into_iter().find(|(word, _)| text.eq_ignore_ascii_case(word)).map(|(_, date)| date)
}

/// What a text says.
struct Written {
    date: Option<i64>,
    time: Option<i64>,
    zone: Option<Zone>,
}

#[inline]
fn read(text: &str, wants_time: bool) -> Result<Written, Flaw> {
    match read_iso(text.as_bytes()) {
        Some(written) => Ok(written),
        None if text.len() > MAX_LENGTH => Err(Flaw::Syntax),
        None => Scanner { rest: text, wants_time, ..Scanner::default() }.scan(),
    }
}

/// Of at most six digits.
#[inline]
fn number(digits: &[u8]) -> Option<i64> {
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0')))
}

#[inline]
fn read_iso(text: &[u8]) -> Option<Written> {
    let (date, rest) = match *text {
        [a, b, c, d, b'-', e, f, b'-', g, h, ref rest @ ..] => {
            let year = number(&[a, b, c, d]).filter(|year| *year > 0)?;
            let date = Some(date_of(year, number(&[e, f])?, number(&[g, h])?)?);
            match rest {
                [] => return Some(Written { date, time: None, zone: None }),
                [b' ' | b'T', rest @ ..] => (date, rest),
                _ => return None,
            }
        }
        _ => (None, text),
    };
    let [a, b, b':', c, d, b':', e, f, ref rest @ ..] = *rest else { return None };
    let (fraction, rest) = match rest {
        [b'.', rest @ ..] => {
            let (digits, rest) = rest.split_at(rest.iter().take(6).take_while(|byte| byte.is_ascii_digit()).count());
            (number(digits)? * 10_i64.pow(6 - digits.len() as u32), rest)
        }
        _ => (0, rest),
    };
    let second = number(&[e, f]).filter(|second| *second < 60)?;
    let time = Some(time_of(number(&[a, b])?, number(&[c, d])?, second * SECOND + fraction)?);
    let (sign, hours, minutes) = match *rest {
        [] | [b'Z'] => return Some(Written { date, time, zone: None }),
        [sign @ (b'+' | b'-'), a, b] => (sign, number(&[a, b])?, 0),
        [sign @ (b'+' | b'-'), a, b, b':', c, d] => (sign, number(&[a, b])?, number(&[c, d])?),
        _ => return None,
    };
    let east = (hours * HOUR + minutes * MINUTE) * if sign == b'-' { -1 } else { 1 };
    (hours < 16 && minutes < 60).then_some(Written { date, time, zone: Some(Zone::Fixed(east)) })
}

/// Splits off the start of a text.
pub(super) fn take_while<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, left) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    *rest = left;
    taken
}

pub(super) fn take_digits<'a>(rest: &mut &'a str) -> &'a str {
    take_while(rest, |c| c.is_ascii_digit())
}

pub(super) fn take_char(rest: &mut &str, wanted: char) -> bool {
    let left = rest.strip_prefix(wanted);
    *rest = left.unwrap_or(rest);
    left.is_some()
}

/// A point and its digits, if they come next.
pub(super) fn take_fraction(rest: &mut &str) -> Option<f64> {
    let start = *rest;
    take_char(rest, '.').then(|| start[..=take_digits(rest).len()].parse().unwrap_or(0.0))
}

fn integer(digits: &str) -> Result<i64, Flaw> {
    digits.parse::<i32>().map(i64::from).map_err(|_| if digits.is_empty() { Flaw::Syntax } else { Flaw::Range })
}

/// Hours, minutes and microseconds.
#[derive(Clone, Copy)]
pub(super) struct Clock(pub i64, pub i64, pub i64);

impl Clock {
    fn new(hour: i64, minute: i64, second: i64, fraction: Option<f64>) -> Result<Self, Flaw> {
        let micros = second * SECOND + (fraction.unwrap_or(0.0) * 1e6).round_ties_even() as i64;
        if minute < 60 && second <= 60 { Ok(Self(hour, minute, micros)) } else { Err(Flaw::Range) }
    }

    /// Two numbers are hours and minutes, unless they have a fraction or `starts_with_minutes`.
    pub(super) fn take(rest: &mut &str, starts_with_minutes: bool) -> Result<Self, Flaw> {
        let first = integer(take_digits(rest))?;
        let mut next = || {
            take_char(rest, ':')
                .then(|| take_digits(rest))
                .map(|digits| if digits.is_empty() { Ok(0) } else { integer(digits) })
        };
        let second = next().ok_or(Flaw::Syntax)??;
        let third = next().transpose()?;
        match (third, take_fraction(rest)) {
            _ if rest.starts_with([':', '.']) => Err(Flaw::Syntax),
            (Some(third), fraction) => Self::new(first, second, third, fraction),
            (None, None) if !starts_with_minutes => Self::new(first, second, 0, None),
            (None, fraction) => Self::new(0, first, second, fraction),
        }
    }
}

#[derive(Default)]
struct Scanner<'a> {
    rest: &'a str,
    /// Whether a run of digits is a clock, where it could also be a date.
    wants_time: bool,
    /// Those of the date, as they are written.
    numbers: Vec<&'a str>,
    named_month: Option<i64>,
    julian_day: Option<i64>,
    clock: Option<Clock>,
    is_afternoon: Option<bool>,
    is_bc: Option<bool>,
    zone: Option<Zone>,
}

fn set_once<T>(slot: &mut Option<T>, value: T) -> Result<(), Flaw> {
    if slot.replace(value).is_none() { Ok(()) } else { Err(Flaw::Syntax) }
}

fn month_named(word: &str) -> Option<i64> {
    let is_it = |name: &&str| word.eq_ignore_ascii_case(name) || word.eq_ignore_ascii_case(&name[..3]);
    MONTH_NAMES.iter().position(is_it).map(|at| at as i64 + 1).or(word.eq_ignore_ascii_case("sept").then_some(9))
}

fn is_weekday(word: &str) -> bool {
    let spellings = DAY_NAMES.iter().flat_map(|name| [*name, &name[..3]]);
    spellings.chain(["tues", "weds", "thur", "thurs"]).any(|name| word.eq_ignore_ascii_case(name))
}

impl Scanner<'_> {
    fn scan(mut self) -> Result<Written, Flaw> {
        loop {
            take_while(&mut self.rest, |c| c.is_ascii_whitespace() || c.is_ascii_punctuation() && !"+-.".contains(c));
            match self.rest.chars().next() {
                None => return Ok(Written { date: self.date()?, time: self.time()?, zone: self.zone }),
                Some('0'..='9') => self.digits()?,
                Some('+' | '-') => self.offset()?,
                Some(letter) if letter.is_ascii_alphabetic() => self.word()?,
                Some(_) => return Err(Flaw::Syntax),
            }
        }
    }

    fn has_date(&self) -> bool {
        let is_ordinal = matches!(self.numbers[..], [year, day] if year.len() > 2 && day.len() == 3);
        self.numbers.len() + usize::from(self.named_month.is_some()) >= 3 || is_ordinal || self.julian_day.is_some()
    }

    fn digits(&mut self) -> Result<(), Flaw> {
        let mut after = self.rest;
        let digits = take_digits(&mut after);
        if after.starts_with(':') {
            return set_once(&mut self.clock, Clock::take(&mut self.rest, false)?);
        }
        let is_first = self.numbers.is_empty() && self.named_month.is_none();
        if self.has_date() || self.wants_time && is_first && after.matches(['-', '/']).count() < 2 {
            let (hour, minute, second) = match digits.len() {
                4 => (&digits[..2], &digits[2..], "0"),
                6 => (&digits[..2], &digits[2..4], &digits[4..]),
                _ => return Err(Flaw::Syntax),
            };
            self.rest = after;
            let clock = Clock::new(integer(hour)?, integer(minute)?, integer(second)?, take_fraction(&mut self.rest))?;
            return set_once(&mut self.clock, clock);
        }
        self.rest = after;
        if is_first && digits.len() >= 6 && !after.starts_with(['-', '/', '.']) {
            let (year, rest) = digits.split_at(digits.len() - 4);
            self.numbers = vec![&rest[..2], &rest[2..], year];
            return Ok(());
        }
        self.numbers.push(digits);
        self.joined_parts()
    }

    /// The rest of `2024-03-15`, `15/Mar/2024` or `3.15.2024`.
    fn joined_parts(&mut self) -> Result<(), Flaw> {
        let Some(separator) = self.rest.chars().next().filter(|c| "-/.".contains(*c)) else { return Ok(()) };
        if self.numbers.len() + usize::from(self.named_month.is_some()) > 1 || self.clock.is_some() {
            return Err(Flaw::Syntax);
        }
        while !self.has_date() && take_char(&mut self.rest, separator) {
            match take_digits(&mut self.rest) {
                "" => {
                    let word = take_while(&mut self.rest, |c| c.is_ascii_alphabetic());
                    set_once(&mut self.named_month, month_named(word).ok_or(Flaw::Syntax)?)?;
                }
                digits => self.numbers.push(digits),
            }
        }
        if self.has_date() && !self.rest.starts_with(separator) { Ok(()) } else { Err(Flaw::Syntax) }
    }

    fn offset(&mut self) -> Result<(), Flaw> {
        let (sign, rest) = self.rest.split_at(1);
        self.rest = rest.trim_ascii_start();
        let digits = take_while(&mut self.rest, |c| c.is_ascii_digit() || c == ':');
        let flaw = if digits.is_empty() { Flaw::Syntax } else { Flaw::Range };
        set_once(&mut self.zone, Zone::of_offset(&[sign, digits].concat()).ok_or(flaw)?)
    }

    fn word(&mut self) -> Result<(), Flaw> {
        let start = self.rest;
        let word = take_while(&mut self.rest, |c| c.is_ascii_alphabetic()).to_ascii_lowercase();
        if let Some(month) = month_named(&word) {
            set_once(&mut self.named_month, month)?;
            return self.joined_parts();
        }
        match word.as_str() {
            // PostgreSQL would take `PM-08` for a zone, eight hours east.
            "am" | "pm" if !self.rest.starts_with('-') => set_once(&mut self.is_afternoon, word == "pm"),
            "ad" | "bc" => set_once(&mut self.is_bc, word == "bc"),
            "j" if self.numbers.is_empty() => set_once(&mut self.julian_day, integer(take_digits(&mut self.rest))?),
            "t" if (self.has_date() || self.wants_time)
                && self.rest.trim_ascii_start().starts_with(char::is_numeric) =>
            {
                Ok(())
            }
            "at" | "on" => Ok(()),
            "allballs" => set_once(&mut self.clock, Clock(0, 0, 0)),
            "now" | "today" | "tomorrow" | "yesterday" => {
                Err(Flaw::Other(Error::unsupported("naming the present in text").help("use now() or current_date")))
            }
            "am" | "pm" => Err(Flaw::Syntax),
            _ if is_weekday(&word) => Ok(()),
            _ => {
                self.rest = start;
                let name = take_while(&mut self.rest, |c| c.is_ascii_alphanumeric() || "/_+-:".contains(c));
                let zone = Zone::named(name)
                    .map_err(|error| if name.contains('/') { Flaw::Other(error) } else { Flaw::Syntax });
                set_once(&mut self.zone, zone?)
            }
        }
    }

    fn year(&self, digits: &str) -> Result<i64, Flaw> {
        match integer(digits)? {
            year @ 1.. if self.is_bc == Some(true) => Ok(1 - year),
            year if digits.len() <= 2 && self.is_bc != Some(true) => Ok(year + if year < 70 { 2000 } else { 1900 }),
            0 => Err(Flaw::Range),
            year => Ok(year),
        }
    }

    fn date(&self) -> Result<Option<i64>, Flaw> {
        let (year, month, day) = match (self.named_month, &self.numbers[..]) {
            (None, []) => return Ok(self.julian_day.map(|day| day - JULIAN_1970)),
            (None, [year, day]) if self.has_date() => {
                return date_of_ordinal(self.year(year)?, integer(day)?).map(Some).ok_or(Flaw::Range);
            }
            (Some(month), [year, day]) if year.len() > 2 => (year, month, day),
            (Some(month), [day, year]) => (year, month, day),
            (None, [year, month, day]) if year.len() > 2 => (year, integer(month)?, day),
            (None, [month, day, year]) => (year, integer(month)?, day),
            _ => return Err(Flaw::Syntax),
        };
        date_of(self.year(year)?, month, integer(day)?).map(Some).ok_or(Flaw::Range)
    }

    fn time(&self) -> Result<Option<i64>, Flaw> {
        let Some(Clock(hour, minute, micros)) = self.clock else {
            return if self.is_afternoon.is_none() { Ok(None) } else { Err(Flaw::Syntax) };
        };
        let hour = match self.is_afternoon {
            None => hour,
            Some(_) if hour > 12 => return Err(Flaw::Range),
            Some(is_afternoon) => hour % 12 + 12 * i64::from(is_afternoon),
        };
        time_of(hour, minute, micros).map(Some).ok_or(Flaw::Range)
    }
}
