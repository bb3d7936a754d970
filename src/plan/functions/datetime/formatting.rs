//! Writes and reads times by a [pattern](super::pattern).

use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};
use arrow::datatypes::DataType;

use super::pattern::{Dialect, Moment, Pattern, Reading};
use super::{Memo, constant_text};
use crate::common::error::Result;
use crate::plan::functions::arguments::{Arguments, Input, Output};
use crate::plan::functions::growth::Growth;
use crate::plan::functions::overload::{Kernel, Operand, Overload, function};
use crate::repr;
use crate::repr::datetime::{parse_date, parse_time, parse_timestamptz};
use crate::repr::types::{TIMESTAMP, timestamp_with_zone};

/// The most that is written for each byte of a pattern, which `%+` comes to.
const GROWTH: Growth = Growth::Linear(18);

pub(super) fn overloads() -> Vec<Overload> {
    let writers: [(&str, Kernel); 8] = [
        ("to_char(timestamptz", |call| write_each(call, Dialect::Postgres, |at| Ok(Moment::Instant(at)))),
        ("to_char(timestamp", |call| write_each(call, Dialect::Postgres, |at| Ok(Moment::Local(at)))),
        ("to_char(time", |call| write_each(call, Dialect::Postgres, |time| Ok(Moment::Time(time)))),
        ("to_char(interval", |call| write_each(call, Dialect::Postgres, |span| Ok(Moment::Interval(span)))),
        ("date_format(timestamptz", |call| write_each(call, Dialect::Java, |at| Ok(Moment::Instant(at)))),
        ("date_format(timestamp", |call| write_each(call, Dialect::Java, |at| Ok(Moment::Local(at)))),
        ("date_format(time", |call| write_each(call, Dialect::Java, |time| Ok(Moment::Time(time)))),
        ("date_format(text", |call| write_each(call, Dialect::Java, |text| parse_timestamptz(text).map(Moment::Local))),
    ];
    let writers = writers.map(|(start, kernel)| {
        let description = match start.starts_with("to_char") {
            true => "Writes a time or a number by a pattern of PostgreSQL's.",
            false => "Writes a time by a pattern of Java's.",
        };
        function(format!("{start}, text) -> text"), kernel).growing(GROWTH).about(description)
    });
    let cast: Kernel = |call| repr::cast(&call.array(0)?, call.result);
    let readers = [
        function("to_timestamp(text, text) -> timestamptz", |call| read_instants(call, Ok))
            .typed(timestamp_type)
            .about("Reads a timestamp by a pattern, or makes one of seconds since 1970."),
        function("to_timestamp(text, text, text...) -> timestamp", |call| read_instants(call, Ok)).taking_nulls(),
        function("to_date(text, text...) -> date", |call| read_each(call, Reading::date))
            .taking_nulls()
            .about("Reads a date by a pattern."),
        function("to_date(text) -> date", |call| call.map1(parse_date)),
        function("to_date(date) -> date", cast).infallible(),
        function("to_date(timestamptz) -> date", cast).infallible(),
        function("to_time(text, text...) -> time", |call| read_each(call, |reading| Ok(reading.time)))
            .taking_nulls()
            .about("Reads a time of day by a pattern."),
        function("to_time(text) -> time", |call| call.map1(parse_time)),
        function("to_time(timestamptz) -> time", cast).infallible(),
    ];
    writers.into_iter().chain(readers).collect()
}

/// Writes the first argument by the second.
pub(super) fn write_each<'a, T: Input<'a>>(
    call: &Arguments<'a>,
    dialect: Dialect,
    moment: impl Fn(T) -> Result<Moment>,
) -> Result<ArrayRef> {
    let values = call.read::<T>(0);
    let patterns = call.read::<&str>(1);
    let mut compiled = Memo::new();
    let mut texts = StringBuilder::with_capacity(call.rows, 16 * call.rows);
    // A stream's neighbouring rows are mostly of one second, and so of one text.
    let (mut text, mut written) = (String::new(), None);
    for row in 0..call.rows {
        match (values.get(row).map(&moment).transpose()?, patterns.get(row)) {
            (Some(moment), Some(pattern)) if moment.is_finite() && !pattern.is_empty() => {
                let compile =
                    |pattern: &str| Pattern::for_writing(pattern, dialect).map(|own| (own.shows_fraction(), own));
                let (shows_fraction, own) = compiled.get(pattern, compile)?;
                let second =
                    moment.second().filter(|_| !*shows_fraction).map(|second| (second, std::ptr::from_ref(pattern)));
                if second.is_none() || written != second {
                    text.clear();
                    own.write(&mut text, moment)?;
                    written = second;
                }
                texts.append_value(&text);
            }
            _ => texts.append_null(),
        }
    }
    Ok(Arc::new(texts.finish()))
}

/// Reads the first argument by the first of the others that fits it. Those that are NULL are passed over.
fn read_each<R: Output>(call: &Arguments, value: impl Fn(Reading) -> Result<R>) -> Result<ArrayRef> {
    let texts = call.read::<&str>(0);
    let mut patterns: Vec<_> = (1..call.values.len()).map(|at| (call.read::<&str>(at), Memo::new())).collect();
    call.by_row(|row| {
        let Some(text) = texts.get(row) else { return Ok(None) };
        let mut outcome = Ok(None);
        for (patterns, compiled) in &mut patterns {
            let Some(pattern) = patterns.get(row) else { continue };
            let reading = compiled.get(pattern, Pattern::for_reading)?.read(text).and_then(&value);
            outcome = reading.map(Some).map_err(|error| super::pattern::mismatch(error, text, pattern));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    })
}

pub(super) fn read_instants(call: &Arguments, value: impl Fn(i64) -> Result<i64>) -> Result<ArrayRef> {
    read_each(call, |reading| value(reading.instant()?))
}

/// Each kind of pattern gives the type that it does where it comes from.
fn timestamp_type(operands: &[Operand]) -> Result<DataType> {
    Ok(match constant_text(&operands[1]).map(Pattern::for_reading).transpose()? {
        Some(Pattern::Strftime(_)) => TIMESTAMP,
        _ => timestamp_with_zone(),
    })
}
