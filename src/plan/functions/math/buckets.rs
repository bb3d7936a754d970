//! width_bucket.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use arrow::compute::SortOptions;
use datafusion_common::float_semantics::normalize_floats;

use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Overload, function};
use crate::repr::datetime::lengths;
use crate::repr::numeric::{BigDecimal, Decimal};
use crate::repr::types::INTERVAL;

pub(super) fn overloads() -> Vec<Overload> {
    vec![
        function("width_bucket(double, double, double, integer) -> integer", |call| call.map4(of_double)).about(
            "Which of so many equal buckets between two bounds a value is in, or how many thresholds it reaches.",
        ),
        function("width_bucket(numeric, numeric, numeric, integer) -> integer", |call| call.map4(of_decimal)),
        function("width_bucket(T, T[]) -> integer", by_thresholds),
    ]
}

fn refusal(need: &str) -> Error {
    Error::new(format!("width_bucket needs {need}")).of(SqlState::BadData)
}

/// `inside` gives how many whole buckets lie before a value that is between the bounds.
fn bucket<T: Copy>(
    [value, start, end]: [T; 3],
    count: i32,
    compare: impl Fn(T, T) -> Ordering,
    inside: impl Fn() -> i32,
) -> Result<i32> {
    let before = compare(start, end);
    if count <= 0 {
        Err(refusal("at least one bucket"))
    } else if before.is_eq() {
        Err(refusal("bounds that differ"))
    } else if compare(value, start) == before {
        Ok(0)
    } else if compare(value, end) == before {
        Ok(inside().min(count - 1) + 1)
    } else {
        count.checked_add(1).ok_or_else(|| Error::overflow("width_bucket"))
    }
}

fn of_double(value: f64, start: f64, end: f64, count: i32) -> Result<i32> {
    if value.is_nan() || !start.is_finite() || !end.is_finite() {
        return Err(refusal("finite bounds, and a value that is not NaN"));
    }
    let inside = || match f64::from(count) * (value - start) {
        scaled if scaled.is_finite() && (end - start).is_finite() => scaled / (end - start),
        _ => f64::from(count) * ((value / 2.0 - start / 2.0) / (end / 2.0 - start / 2.0)),
    };
    bucket([value, start, end], count, |a, b| a.partial_cmp(&b).unwrap_or(Ordering::Equal), || inside() as i32)
}

fn of_decimal(value: Decimal, start: Decimal, end: Decimal, count: i32) -> Result<i32> {
    bucket([value, start, end], count, Decimal::compare, || {
        let from_start = |point: Decimal| BigDecimal::from(point).plus(&start.negated().into());
        let (offset, width, _) = from_start(value).aligned(&from_start(end));
        i32::try_from(offset * count / width).unwrap_or(count)
    })
}

/// The thresholds are taken to be in order.
fn by_thresholds(call: &Arguments) -> Result<ArrayRef> {
    let sortable = |values: &ArrayRef| match *values.data_type() {
        INTERVAL => lengths(values),
        _ => Ok(normalize_floats(values)),
    };
    let values = sortable(&call.array(0)?)?;
    let lists = call.values[1].array.as_list::<i32>();
    let thresholds = sortable(lists.values())?;
    let compare = make_comparator(&values, &thresholds, SortOptions::default()).explained()?;
    let (value_nulls, threshold_nulls) = (values.logical_nulls(), thresholds.logical_nulls());
    call.by_row(|row| {
        let list = if call.values[1].is_constant { 0 } else { row };
        if lists.is_null(list) || value_nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        let first = lists.value_offsets()[list] as usize;
        let len = lists.value_length(list) as usize;
        if threshold_nulls.as_ref().is_some_and(|nulls| nulls.slice(first, len).null_count() > 0) {
            return Err(refusal("thresholds that are not NULL"));
        }
        let mut unknown = 0..len;
        while !unknown.is_empty() {
            let middle = unknown.start.midpoint(unknown.end);
            unknown =
                if compare(row, first + middle).is_lt() { unknown.start..middle } else { middle + 1..unknown.end };
        }
        Ok(Some(unknown.start as i32))
    })
}
