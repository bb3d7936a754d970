//! round, trunc, floor and ceil.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;

use super::decimals::fitting;
use super::floats::overflow;
use super::loops::unary;
use crate::common::error::Result;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Operand, Overload, function};
use crate::repr::numeric::{Decimal, MAX_DIGITS, Rounding, digits_of};
use crate::repr::types::NUMERIC;

/// Further from the point than any decimal has digits.
const MAX_PLACES: i32 = 1000;

pub(super) fn overloads() -> Vec<Overload> {
    let exact = |signature, kernel| function(signature, kernel).typed(rounded_type);
    vec![
        exact("round(numeric) -> numeric", |call| round(call, Rounding::Nearest))
            .about("Rounds to a whole number, or to so many places."),
        exact("round(numeric, integer) -> numeric", |call| round(call, Rounding::Nearest)),
        function("round(double) -> double", |call| unary(call, f64::round_ties_even)).infallible(),
        function("round(double, integer) -> double", |call| round_doubles(call, f64::round)).extension(),
        exact("trunc(numeric) -> numeric", |call| round(call, Rounding::TowardZero))
            .also_called("truncate")
            .about("Drops the fraction, or all of it beyond so many places."),
        exact("trunc(numeric, integer) -> numeric", |call| round(call, Rounding::TowardZero)).also_called("truncate"),
        function("trunc(double) -> double", |call| unary(call, f64::trunc)).also_called("truncate").infallible(),
        function("trunc(double, integer) -> double", |call| round_doubles(call, f64::trunc))
            .also_called("truncate")
            .extension(),
        exact("floor(numeric) -> numeric", |call| round(call, Rounding::Floor))
            .about("The greatest whole number that is not above a number."),
        function("floor(double) -> double", |call| unary(call, f64::floor)).infallible(),
        exact("ceil(numeric) -> numeric", |call| round(call, Rounding::Ceiling))
            .also_called("ceiling")
            .about("The least whole number that is not below a number."),
        function("ceil(double) -> double", |call| unary(call, f64::ceil)).also_called("ceiling").infallible(),
    ]
}

/// A result is shown with the places that were asked for, if those are the same for all rows.
fn rounded_type(operands: &[Operand]) -> Result<DataType> {
    let places = match operands.get(1).map(|places| places.constant) {
        None => 0,
        Some(Some(ScalarValue::Int32(Some(places)))) if *places <= MAX_DIGITS => *places,
        Some(_) => return Ok(NUMERIC),
    };
    let (whole, scale) = digits_of(&operands[0].data_type);
    Ok(fitting(whole + i32::from(places < scale), places.max(0)))
}

fn round(call: &Arguments, rounding: Rounding) -> Result<ArrayRef> {
    match call.values.len() {
        1 => call.map1(|number: Decimal| Ok(number.round(0, rounding))),
        _ => call.map2(|number: Decimal, places: i32| Ok(number.round(places.max(-MAX_PLACES), rounding))),
    }
}

fn round_doubles(call: &Arguments, to_whole: fn(f64) -> f64) -> Result<ArrayRef> {
    call.map2(|number: f64, places: i32| {
        let unit = 10_f64.powi(places.saturating_abs());
        let rounded = match places {
            _ if !number.is_finite() => return Ok(number),
            0.. if !(number * unit).is_finite() => number,
            0.. => to_whole(number * unit) / unit,
            _ if unit.is_infinite() => 0.0,
            _ => to_whole(number / unit) * unit,
        };
        if rounded.is_finite() { Ok(rounded) } else { Err(overflow("round")) }
    })
}
