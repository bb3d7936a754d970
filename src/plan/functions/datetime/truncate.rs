//! Rounds times down: to a unit with `date_trunc`, or to a stride with `date_bin`.

use arrow::array::ArrayRef;

use super::{Memo, TIMESTAMPS, unknown_unit};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Overload, function};
use crate::repr::datetime::calendar::{
    Civil, checked_timestamp, date_of, is_finite, iso_weekday, out_of_range, split, timestamp_at,
};
use crate::repr::datetime::interval::{Interval, interval_of, length, parts, shift};
use crate::repr::datetime::{Unit, Zone};
use crate::repr::time::DAY;

pub(super) fn overloads() -> Vec<Overload> {
    let truncations = [
        function("date_trunc(text, timestamptz) -> timestamptz", truncate_timestamps),
        function("date_trunc(text, timestamp) -> timestamp", truncate_timestamps),
        function("date_trunc(text, timestamptz, text) -> timestamptz", truncate_in_zone),
        function("date_trunc(text, interval) -> interval", truncate_intervals),
    ];
    let described = |overload: Overload| overload.also_called("datetrunc").about("Rounds a time down to a unit.");
    let mut all = Vec::from(truncations.map(described));
    for name in TIMESTAMPS {
        let with_origin = function(format!("date_bin(interval, {name}, {name}) -> {name}"), |call| call.map3(bin));
        all.push(with_origin.about("Rounds a time down to a whole number of strides from an origin."));
        all.push(function(format!("date_bin(interval, {name}) -> {name}"), |call| {
            call.map2(|stride, timestamp| bin(stride, timestamp, 0))
        }));
    }
    all.push(function("date_bin(interval, time, time) -> time", |call| call.map3(bin_time)));
    all.push(function("date_bin(interval, time) -> time", |call| call.map2(|stride, time| bin_time(stride, time, 0))));
    all
}

pub(super) fn unit_named(word: &str) -> Result<Unit> {
    Unit::named(word).ok_or_else(|| unknown_unit(word))
}

#[inline]
fn truncate(timestamp: i64, unit: Unit) -> Result<i64> {
    let (date, time) = split(timestamp);
    match unit.micros() {
        _ if !is_finite(timestamp) => Ok(timestamp),
        Some(_) if unit == Unit::Week => timestamp_at(date - iso_weekday(date) + 1, 0),
        Some(micros) => timestamp_at(date, time - time % micros),
        None => {
            // Centuries and millennia start with a year that ends in 1.
            let origin = if unit >= Unit::Century { 12 } else { 0 };
            let months = Civil::of(date).months();
            let months = months - (months - origin).rem_euclid(unit.months());
            let first = date_of(months.div_euclid(12), months.rem_euclid(12) + 1, 1);
            timestamp_at(first.ok_or_else(|| out_of_range("timestamp"))?, 0)
        }
    }
}

fn truncate_timestamps(call: &Arguments) -> Result<ArrayRef> {
    let mut units = Memo::new();
    call.map2(|word: &str, timestamp| truncate(timestamp, *units.get(word, unit_named)?))
}

fn truncate_in_zone(call: &Arguments) -> Result<ArrayRef> {
    let mut units = Memo::new();
    let mut zones = Memo::new();
    call.map3(|word: &str, instant: i64, zone: &str| {
        let unit = *units.get(word, unit_named)?;
        let zone = zones.get(zone, Zone::named)?;
        let local = zone.to_local(instant)?;
        let start = truncate(local, unit)?;
        // An hour that the clocks show twice is two hours, each with its own start.
        if unit < Unit::Day { shift(instant, (0, 0, start - local)) } else { zone.to_instant(start) }
    })
}

fn truncate_intervals(call: &Arguments) -> Result<ArrayRef> {
    let mut units = Memo::new();
    call.map2(|word: &str, interval: Interval| {
        let (months, days, micros) = parts(interval);
        let unit = *units.get(word, unit_named)?;
        match (unit, unit.micros()) {
            (Unit::Week, _) => Err(Error::unsupported("truncating an interval to weeks")),
            (Unit::Day, _) => interval_of(months, days, 0),
            (_, Some(step)) => interval_of(months, days, micros - micros % step),
            (_, None) => interval_of(months - months % unit.months(), 0, 0),
        }
    })
}

#[inline]
fn bin(stride: Interval, timestamp: i64, origin: i64) -> Result<i64> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    if !is_finite(origin) {
        return Err(out_of_range("origin"));
    }
    match parts(stride) {
        (0, ..) if let Ok(stride @ 1..) = i64::try_from(length(stride)) => {
            let distance = timestamp.checked_sub(origin).ok_or_else(|| out_of_range("interval"))?;
            checked_timestamp(i128::from(timestamp) - i128::from(distance.rem_euclid(stride)))
        }
        (stride @ 1.., 0, 0) => {
            let months = Civil::of(split(timestamp).0).months() - Civil::of(split(origin).0).months();
            let months = months - months.rem_euclid(stride);
            let start = shift(origin, (months, 0, 0))?;
            if start <= timestamp { Ok(start) } else { shift(origin, (months - stride, 0, 0)) }
        }
        _ => Err(Error::new(
            "the stride of date_bin must be a positive number of months, or a positive time without months",
        )
        .of(SqlState::TimeOverflow)),
    }
}

fn bin_time(stride: Interval, time: i64, origin: i64) -> Result<i64> {
    if length(stride) >= i128::from(DAY) {
        return Err(Error::new("the stride of date_bin must be less than a day for a TIME").of(SqlState::TimeOverflow));
    }
    Ok(bin(stride, time, origin)?.rem_euclid(DAY))
}
