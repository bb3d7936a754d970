//! Patterns for times, in three languages: PostgreSQL's `YYYY-MM-DD`, Java's `yyyy-MM-dd` and strftime's `%Y-%m-%d`.
//!
//! A pattern with a `%` directive is always strftime's. Java's are translated to strftime's, which chrono runs.

mod java;
mod read;
mod strftime;
mod template;
mod write;

use strftime::Strftime;
use template::Template;

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;
use crate::repr::datetime::Zone;
use crate::repr::datetime::calendar::{checked_date, is_finite, timestamp_at};
use crate::repr::datetime::interval::Interval;
use crate::repr::time::SECOND;

/// The language that a function expects.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Postgres,
    Java,
}

/// What a pattern writes.
#[derive(Clone, Copy)]
pub enum Moment {
    Instant(i64),
    Local(i64),
    Time(i64),
    Interval(Interval),
}

impl Moment {
    /// Since 1970, if it is a timestamp.
    pub fn second(self) -> Option<i64> {
        if let Self::Instant(timestamp) | Self::Local(timestamp) = self {
            Some(timestamp.div_euclid(SECOND))
        } else {
            None
        }
    }

    pub fn is_finite(self) -> bool {
        !matches!(self, Self::Instant(timestamp) | Self::Local(timestamp) if !is_finite(timestamp))
    }
}

/// What a pattern finds in a text.
pub struct Reading {
    date: Option<i64>,
    pub time: i64,
    zone: Zone,
}

impl Reading {
    fn day(&self) -> Result<i64> {
        self.date.ok_or_else(|| bad_time("it has no year"))
    }

    pub fn date(self) -> Result<i32> {
        checked_date(self.day()?)
    }

    pub fn instant(self) -> Result<i64> {
        self.zone.to_instant(timestamp_at(self.day()?, self.time)?)
    }
}

pub enum Pattern {
    Template(Template),
    Strftime(Strftime),
}

impl Pattern {
    pub fn for_writing(pattern: &str, dialect: Dialect) -> Result<Self> {
        if strftime::has_directive(pattern) {
            return Strftime::new(pattern).map(Self::Strftime);
        }
        match (dialect == Dialect::Java).then(|| java::translate(pattern, false)) {
            Some(Ok(translated)) => Ok(Self::Strftime(translated)),
            Some(Err(error)) if Template::new(pattern).has_stray_letters() => Err(error),
            _ => Ok(Self::Template(Template::new(pattern))),
        }
    }

    pub fn for_reading(pattern: &str) -> Result<Self> {
        if strftime::has_directive(pattern) {
            Strftime::new(pattern).map(Self::Strftime)
        } else if java::is_plainly_java(pattern) {
            java::translate(pattern, true).map(Self::Strftime)
        } else {
            Ok(Self::Template(Template::new(pattern)))
        }
    }

    /// Whether it may write two timestamps of one second differently.
    pub fn shows_fraction(&self) -> bool {
        let [first, last] = [0, SECOND - 1].map(|timestamp| {
            let mut text = String::new();
            self.write(&mut text, Moment::Instant(timestamp)).map(|()| text).ok()
        });
        first.is_none() || first != last
    }

    pub fn write(&self, out: &mut String, moment: Moment) -> Result<()> {
        match self {
            Self::Template(template) => write::write(template, out, moment),
            Self::Strftime(strftime) => strftime.write(out, moment),
        }
    }

    pub fn read(&self, text: &str) -> Result<Reading> {
        match self {
            Self::Template(template) => read::read(template, text),
            Self::Strftime(strftime) => strftime.read(text),
        }
    }
}

fn bad_time(reason: impl Into<String>) -> Error {
    Error::new(reason).of(SqlState::BadTime)
}

pub fn mismatch(reason: Error, text: &str, pattern: &str) -> Error {
    reason.context(format!("'{}' does not fit the pattern '{}'", shorten(text, 40), shorten(pattern, 40)))
}
