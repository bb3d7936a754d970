//! Patterns with `%` directives, as chrono has them.

use chrono::format::{Fixed, Item, ParseError, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, Timelike};

use super::{Moment, Reading, bad_time};
use crate::common::error::{Error, Result};
use crate::common::text::shorten;
use crate::repr::datetime::Zone;
use crate::repr::datetime::calendar::{date_of, out_of_range};
use crate::repr::time::SECOND;

#[derive(Default)]
pub struct Strftime {
    /// Each with the bytes to drop after writing it: chrono has fractions of only three, six or nine digits.
    pieces: Vec<(Vec<Item<'static>>, usize)>,
}

pub fn has_directive(pattern: &str) -> bool {
    let is_flag = |c: char| c.is_ascii_digit() || "-_.:#".contains(c);
    let starts_directive =
        |rest: &str| rest.trim_start_matches(is_flag).starts_with(|c: char| c.is_ascii_alphabetic() || c == '+');
    pattern.split('%').skip(1).any(starts_directive)
}

impl Strftime {
    pub fn new(pattern: &str) -> Result<Self> {
        let mut whole = Self::default();
        whole.push(pattern, 0)?;
        Ok(whole)
    }

    pub fn push(&mut self, pattern: &str, dropped: usize) -> Result<()> {
        let unknown = |_| bad_time(format!("the pattern '{}' has an unknown % directive", shorten(pattern, 40)));
        self.pieces.push((StrftimeItems::new(pattern).parse_to_owned().map_err(unknown)?, dropped));
        Ok(())
    }

    pub fn write(&self, out: &mut String, moment: Moment) -> Result<()> {
        let (Moment::Instant(micros) | Moment::Local(micros) | Moment::Time(micros)) = moment else {
            return Err(Error::unsupported("a % pattern for an interval").help("use a pattern such as 'HH24:MI:SS'"));
        };
        let at = DateTime::from_timestamp_micros(micros).ok_or_else(|| out_of_range("timestamp"))?.fixed_offset();
        for (items, dropped) in &self.pieces {
            let written = match moment {
                Moment::Time(_) => at.time().format_with_items(items.iter()).write_to(out),
                _ => at.format_with_items(items.iter()).write_to(out),
            };
            written.map_err(|_| bad_time("the pattern has a field that cannot be written for this type"))?;
            out.truncate(out.len() - dropped);
        }
        Ok(())
    }

    pub fn read(&self, text: &str) -> Result<Reading> {
        let unreadable = |error: ParseError| bad_time(error.to_string());
        let mut parsed = Parsed::new();
        let mut rest = text;
        let mut zone = None;
        for item in self.pieces.iter().flat_map(|(items, _)| items) {
            let before = rest;
            rest = chrono::format::parse_and_remainder(&mut parsed, rest, std::iter::once(item)).map_err(unreadable)?;
            // chrono passes over a zone's name.
            if *item == Item::Fixed(Fixed::TimezoneName) {
                zone = Some(crate::plan::functions::datetime::zones::java_zone(&before[..before.len() - rest.len()])?);
            }
        }
        if !rest.is_empty() {
            return Err(bad_time(format!("'{}' is left over", shorten(rest, 40))));
        }
        let east = parsed.offset().unwrap_or(0);
        let zone = zone.unwrap_or(Zone::Fixed(i64::from(east) * SECOND));
        let has_date = complete(&mut parsed).map_err(unreadable)?;
        let at = parsed.to_naive_datetime_with_offset(east).map_err(unreadable)?;
        let date = date_of(at.year().into(), at.month().into(), at.day().into()).filter(|_| has_date);
        let time = i64::from(at.num_seconds_from_midnight()) * SECOND + i64::from(at.nanosecond() / 1000);
        Ok(Reading { date, time, zone })
    }
}

/// Gives the fields that were not read their least values, and says whether there is a year.
fn complete(parsed: &mut Parsed) -> Result<bool, ParseError> {
    if parsed.timestamp().is_some() {
        return Ok(true);
    }
    let has_year = parsed.year().or(parsed.year_mod_100()).or(parsed.isoyear()).or(parsed.isoyear_mod_100()).is_some();
    if !has_year {
        // A leap year, which has every day.
        parsed.set_year(2000)?;
    }
    if parsed.ordinal().or(parsed.isoweek()).or(parsed.week_from_mon()).or(parsed.week_from_sun()).is_none() {
        parsed.set_month(parsed.month().unwrap_or(1).into())?;
        parsed.set_day(parsed.day().unwrap_or(1).into())?;
    }
    parsed.set_ampm(parsed.hour_div_12() == Some(1))?;
    if parsed.hour_mod_12().is_none() {
        parsed.set_hour12(12)?;
    }
    parsed.set_minute(parsed.minute().unwrap_or(0).into())?;
    Ok(has_year)
}
