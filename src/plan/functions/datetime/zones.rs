//! Moves times between zones. `timezone(zone, time)` is what `time AT TIME ZONE zone` calls.

use arrow::array::ArrayRef;

use super::Memo;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Overload, function};
use crate::repr::datetime::interval::{Interval, parts};
use crate::repr::datetime::{Zone, parse_timestamp, write_timestamp};
use crate::repr::time::SECOND;

pub(super) fn overloads() -> Vec<Overload> {
    vec![
        function("timezone(text, timestamptz) -> timestamp", |call| in_named_zone(call, Zone::to_local))
            .about("What a zone's clocks show at an instant, or the instant at which they show a time."),
        function("timezone(text, timestamp) -> timestamptz", |call| in_named_zone(call, Zone::to_instant)),
        function("timezone(interval, timestamptz) -> timestamp", |call| {
            call.map2(|east, instant| offset_zone(east)?.to_local(instant))
        }),
        function("timezone(interval, timestamp) -> timestamptz", |call| {
            call.map2(|east, local| offset_zone(east)?.to_instant(local))
        }),
        function("convert_tz(text, text, text) -> text", convert_texts)
            .about("What one zone's clocks show when those of another show a time."),
        function("convert_tz(timestamp, text, text) -> timestamp", |call| call.map3(converter())),
        function("to_local_time(timestamptz) -> timestamp", |call| call.map1(|instant: i64| Ok(instant)))
            .infallible()
            .about("A timestamp without its zone."),
    ]
}

fn in_named_zone(call: &Arguments, convert: impl Fn(Zone, i64) -> Result<i64>) -> Result<ArrayRef> {
    let mut zones = Memo::new();
    call.map2(|name: &str, timestamp| convert(*zones.get(name, Zone::named)?, timestamp))
}

fn offset_zone(east: Interval) -> Result<Zone> {
    match parts(east) {
        (0, 0, micros) => Ok(Zone::Fixed(micros - micros % SECOND)),
        _ => {
            Err(Error::new("an interval that stands for a time zone cannot have days or months")
                .of(SqlState::BadSetting))
        }
    }
}

/// As Java names them: `+08:00` and `GMT+8` are east.
pub(super) fn java_zone(name: &str) -> Result<Zone> {
    let offset = ["GMT", "UTC"].into_iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    Zone::of_offset(offset).map_or_else(|| Zone::named(name), Ok)
}

fn converter<'a>() -> impl FnMut(i64, &'a str, &'a str) -> Result<i64> {
    let mut sources = Memo::new();
    let mut targets = Memo::new();
    move |local, from, to| targets.get(to, java_zone)?.to_local(sources.get(from, java_zone)?.to_instant(local)?)
}

fn convert_texts(call: &Arguments) -> Result<ArrayRef> {
    let mut convert = converter();
    call.map3(|text: &str, from, to| {
        let mut converted = String::new();
        write_timestamp(&mut converted, convert(parse_timestamp(text)?, from, to)?);
        Ok(converted)
    })
}
