//! Times as numbers, and the steps that map one line of time to another.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, make_array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use serde::{Deserialize, Serialize};

use crate::common::error::{Explained, Result};

/// Microseconds since 1970. Window ids and row numbers rise as time does, and are held the same way.
pub type Time = i64;

/// Before every time. It also stands for NULL.
pub const BEGINNING: Time = Time::MIN;
/// After every time.
pub const END: Time = Time::MAX;

pub const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;
/// The longest span that SQL may name. Added to any date, it still fits a [`Time`].
pub const LONGEST_SPAN: i64 = 10_000 * 366 * DAY;

/// How far a stream has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    /// No row that is yet to come has an earlier time.
    pub watermark: Time,
    /// The latest time that a row has had.
    pub latest: Time,
}

impl Default for Reading {
    fn default() -> Self {
        Self::at(BEGINNING)
    }
}

impl Reading {
    pub fn at(time: Time) -> Self {
        Self { watermark: time, latest: time }
    }

    pub fn at_least(self, other: Self) -> Self {
        Self { watermark: self.watermark.max(other.watermark), latest: self.latest.max(other.latest) }
    }

    pub fn at_most(self, other: Self) -> Self {
        Self { watermark: self.watermark.min(other.watermark), latest: self.latest.min(other.latest) }
    }
}

/// A function of time that never falls as time rises, and so maps a watermark to a watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scale {
    Shift(i64),
    AtLeast(Time),
    /// To the id of the last window that has started, where window 0 starts at `origin`.
    ToWindow {
        origin: Time,
        slide: i64,
    },
    /// From a window's id to its start.
    FromWindow {
        origin: Time,
        slide: i64,
    },
}

impl Scale {
    #[inline]
    pub fn apply(self, time: Time) -> Time {
        match self {
            Self::Shift(span) => match time.checked_add(span) {
                Some(shifted) if time != BEGINNING && time != END => shifted,
                // An infinite time stays so, and one that overflows becomes so.
                _ => {
                    std::hint::cold_path();
                    if time < 0 { BEGINNING } else { END }
                }
            },
            Self::AtLeast(least) => time.max(least),
            Self::ToWindow { origin, slide } => time.saturating_sub(origin).div_euclid(slide),
            Self::FromWindow { origin, slide } => time.saturating_mul(slide).saturating_add(origin),
        }
    }

    /// The same, except that the beginning and the end stay what they are.
    pub fn apply_to_mark(self, mark: Time) -> Time {
        if mark == BEGINNING || mark == END { mark } else { self.apply(mark) }
    }
}

pub fn now() -> Time {
    chrono::Utc::now().timestamp_micros()
}

pub fn is_timestamp(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, _))
}

/// The values of a TIMESTAMP or BIGINT column, as they are stored. Those of NULLs mean nothing.
pub fn raw_times(column: &dyn Array) -> ScalarBuffer<Time> {
    let data = column.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// The same, with [`BEGINNING`] for NULL, and every other value kept off both extremes.
pub fn times_of(column: &dyn Array) -> Vec<Time> {
    let mut times: Vec<Time> = raw_times(column).iter().map(|&time| time.clamp(BEGINNING + 1, END - 1)).collect();
    if let Some(nulls) = column.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| times[row] = BEGINNING);
    }
    times
}

/// The same numbers under a TIMESTAMP or BIGINT type.
pub fn time_column(times: Int64Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(make_array(times.into_data().into_builder().data_type(data_type.clone()).build().explained()?))
}

/// A source's rows, with the watermark that each met as a further column.
pub fn with_watermarks(rows: &RecordBatch, watermarks: ScalarBuffer<Time>) -> Result<RecordBatch> {
    let field = Arc::new(Field::new("watermark", DataType::Int64, true));
    let schema = Schema::new([&rows.schema_ref().fields()[..], &[field]].concat());
    let column: ArrayRef = Arc::new(Int64Array::new(watermarks, None));
    RecordBatch::try_new(Arc::new(schema), [rows.columns(), &[column]].concat()).explained()
}

/// That column, if the rows of a source that reads `width` columns have it.
pub fn watermarks_of(rows: &RecordBatch, width: usize) -> Option<ScalarBuffer<Time>> {
    rows.columns().get(width).map(|column| raw_times(column))
}

pub fn show_time(time: Time) -> String {
    chrono::DateTime::from_timestamp_micros(time).map_or_else(|| format!("{time} µs"), |at| at.naive_utc().to_string())
}

/// In the largest unit that divides it: `90s`, `2h`.
pub fn show_span(span: i64) -> String {
    let units = [(DAY, "d"), (3600 * SECOND, "h"), (60 * SECOND, "m"), (SECOND, "s"), (1000, "ms")];
    let unit = units.into_iter().find(|(unit, _)| span % unit == 0 && (span != 0 || *unit == SECOND));
    unit.map_or_else(|| format!("{span}µs"), |(unit, name)| format!("{}{name}", span / unit))
}

/// A duration as milliseconds with their fraction.
pub fn millis(duration: std::time::Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
