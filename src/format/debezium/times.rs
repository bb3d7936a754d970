//! Debezium's dates and times: its numbers for infinity, and the units of the counts that no schema describes.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::datatypes::TimeUnit::{self, Microsecond, Millisecond, Nanosecond};

use super::ambiguous;
use super::history::ColumnHistory;
use super::position::connector_of;
use crate::catalog::{Decoding, TimePrecisionMode};
use crate::format::cells::Fault;
use crate::format::dates::micros_of;
use crate::format::literals::{date_text, infinity_text, timestamp_text};
use crate::repr::time::DAY;

const DAY_MILLIS: u64 = DAY as u64 / 1000;
/// As milliseconds, a count below this is before the year 2200. As microseconds it is within 84 days of 1970.
const MOST_LIKELY_MILLIS: u64 = 7_260_000_000_000;
/// A count above these is past the year 9999.
const MOST_MILLIS: u64 = 253_402_300_800_000;
const MOST_MICROS: u64 = MOST_MILLIS * 1000;

/// JDBC's infinite timestamps, which reach an event as they are or divided by a thousand.
pub(super) const INFINITY: i64 = 9_223_372_036_825_200_000;
pub(super) const MINUS_INFINITY: i64 = -9_223_372_036_832_400_000;

/// Infinite dates overflow on their way into an event, in one way in a snapshot and in others in the log.
pub fn date(days: i64) -> Option<String> {
    match days {
        2_146_033_979 | 2_147_483_647 | -2_147_472_692 | -622_191_235..=-622_191_233 => Some(infinity_text(true)),
        -2_147_472_691 | -2_147_483_648 | -625_821_273..=-625_821_271 => Some(infinity_text(false)),
        _ => date_text(days),
    }
}

fn is_infinite(count: i64) -> bool {
    count >= INFINITY || count <= MINUS_INFINITY || count == INFINITY / 1000 || count == MINUS_INFINITY / 1000
}

pub fn timestamp(count: &str, unit: TimeUnit) -> Option<String> {
    match count.parse() {
        Ok(count) if is_infinite(count) => Some(infinity_text(count > 0)),
        _ => timestamp_text(micros_of(count, unit)?),
    }
}

/// An ISO date or timestamp whose year is so far off that it stands for infinity.
pub fn iso_infinity(text: &str) -> Option<String> {
    let (year, _) = text.strip_prefix(['+', '-'])?.split_once('-')?;
    // This one has overflowed.
    let is_positive = text.starts_with('+') || text.starts_with("-5877611-06-21");
    (year.parse::<u32>().ok()? >= 290_000).then(|| infinity_text(is_positive))
}

pub fn interval(micros: i64) -> String {
    format!("{} days {} seconds {} microseconds", micros / DAY, micros % DAY / 1_000_000, micros % 1_000_000)
}

/// Tells what one column's counts count.
pub struct Units {
    name: String,
    /// By its declared precision.
    declared: Option<TimeUnit>,
    timestamp_unit: Option<TimeUnit>,
    mode: Option<TimePrecisionMode>,
    /// A stream that an earlier release saved goes by the declared precision, where a new one is in doubt.
    is_legacy: bool,
    history: ColumnHistory,
    /// Whether it has had a count that could only be microseconds.
    has_micros: AtomicBool,
    /// Whether its connector is known to write a TIME(3) in milliseconds, as all but MySQL's and MariaDB's do.
    has_adaptive_times: OnceLock<bool>,
}

impl Units {
    pub fn new(name: &str, decoding: &Decoding, history: &ColumnHistory) -> Self {
        Self {
            name: name.to_owned(),
            declared: decoding.column_units.iter().find(|(column, _)| column == name).map(|(_, unit)| *unit),
            timestamp_unit: decoding.timestamp_unit,
            mode: decoding.debezium.time_precision_mode,
            is_legacy: decoding.is_legacy,
            history: history.clone(),
            has_micros: AtomicBool::new(false),
            has_adaptive_times: OnceLock::new(),
        }
    }

    fn note_micros(&self) {
        if !self.has_micros.load(Relaxed) {
            self.history.note_micros(&self.name);
            self.has_micros.store(true, Relaxed);
        }
    }

    fn has_micros(&self) -> bool {
        self.has_micros.load(Relaxed) || self.history.has_micros(&self.name)
    }

    pub fn of_time(&self, count: &str, event: &str) -> Result<TimeUnit, Fault> {
        let size = count.parse::<i64>().map_or(0, i64::unsigned_abs);
        let is_adaptive = || connector_of(event).is_some_and(|name| !matches!(name, "mysql" | "mariadb"));
        Ok(match (self.mode, self.declared) {
            (Some(TimePrecisionMode::Fixed(unit)), _) | (Some(TimePrecisionMode::Adaptive), Some(unit)) => unit,
            (Some(_), _) => Microsecond,
            (None, Some(Nanosecond)) => Nanosecond,
            _ if size > DAY_MILLIS => {
                self.note_micros();
                Microsecond
            }
            _ if size == 0 || self.has_micros() => Microsecond,
            (None, Some(Millisecond)) if size % 1000 != 0 || *self.has_adaptive_times.get_or_init(is_adaptive) => {
                Millisecond
            }
            (None, declared) if self.is_legacy => declared.unwrap_or(Microsecond),
            _ => {
                let help = "add the connector's time_precision_mode: 'adaptive', which is PostgreSQL's default, \
                            'adaptive_time_microseconds', which is MySQL's, or 'connect'";
                return Err(millis_or_micros(count, help));
            }
        })
    }

    /// A known unit holds, unless it would put the moment past the year 9999.
    pub fn of_timestamp(&self, count: &str) -> Result<TimeUnit, Fault> {
        let number = count.parse::<i64>().unwrap_or(0);
        let size = number.unsigned_abs();
        if is_infinite(number) {
            return Ok(Microsecond);
        }
        let given = match self.mode {
            Some(TimePrecisionMode::Fixed(unit)) => self.timestamp_unit.or(Some(unit)),
            Some(_) => self.timestamp_unit.or(self.declared),
            None => self.timestamp_unit,
        };
        if given.is_none() && self.declared == Some(Microsecond) && !self.is_legacy {
            if size >= MOST_MILLIS {
                self.note_micros();
            } else if (DAY as u64..MOST_LIKELY_MILLIS).contains(&size) && !self.has_micros() {
                let help = "add the connector's time_precision_mode, 'adaptive' or 'connect', or a timestamp_unit";
                return Err(millis_or_micros(count, help));
            }
        }
        let fits = |unit: &TimeUnit| micros_of(count, *unit).is_some_and(|micros| micros.unsigned_abs() < MOST_MICROS);
        match (given.or(self.declared).filter(fits), size) {
            (Some(unit), _) => Ok(unit),
            (None, 1..MOST_LIKELY_MILLIS) => {
                let help = "declare the column with the database's precision, as TIMESTAMP(3) or TIMESTAMP(6), \
                            or add timestamp_unit = 'ms'";
                Err(millis_or_micros(count, help))
            }
            (None, MOST_MICROS..) => Ok(Nanosecond),
            (None, _) => Ok(Microsecond),
        }
    }
}

fn millis_or_micros(count: &str, help: &str) -> Fault {
    ambiguous(format!("{count} is ambiguous: it could count milliseconds or microseconds"), help)
}
