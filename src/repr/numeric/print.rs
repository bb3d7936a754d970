//! Writes numbers as text.

use std::fmt::{LowerExp, Write};
use std::str::FromStr;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Float32Type, Float64Type, i256};

use super::decimal::{Decimal, Decimals};
use super::parse::Numeral;
use crate::common::error::Result;
use crate::repr::types;

/// Appends a value of the type NUMERIC, without trailing zeros.
pub fn write_numeric(text: &mut String, units: i256) {
    _ = write!(text, "{}", Decimal::of_numeric(units));
}

pub fn to_text(array: &ArrayRef) -> Result<StringArray> {
    Ok(match array.data_type() {
        DataType::Float32 => {
            let reals = array.as_primitive::<Float32Type>();
            each(array, |text, row| write_float(text, reals.value(row)))
        }
        DataType::Float64 => {
            let doubles = array.as_primitive::<Float64Type>();
            each(array, |text, row| write_float(text, doubles.value(row)))
        }
        DataType::Decimal128(..) | DataType::Decimal256(..) => {
            let decimals = Decimals::of(array);
            each(array, |text, row| _ = write!(text, "{}", decimals.get(row)))
        }
        _ => types::cast(array, &DataType::Utf8)?.as_string().clone(),
    })
}

fn each(array: &ArrayRef, write: impl Fn(&mut String, usize)) -> StringArray {
    let mut texts = StringBuilder::with_capacity(array.len(), array.len() * 8);
    let mut text = String::new();
    for row in 0..array.len() {
        text.clear();
        if array.is_valid(row) {
            write(&mut text, row);
        }
        texts.append_option(array.is_valid(row).then_some(&text));
    }
    texts.finish()
}

pub(super) trait Float: ryu::Float + Into<f64> + LowerExp + FromStr + PartialEq {
    /// How many decimal digits always survive in it.
    const DIGITS: i32;
    const MANTISSA_BITS: u32;
}

impl Float for f32 {
    const DIGITS: i32 = Self::DIGITS as i32;
    const MANTISSA_BITS: u32 = Self::MANTISSA_DIGITS;
}

impl Float for f64 {
    const DIGITS: i32 = Self::DIGITS as i32;
    const MANTISSA_BITS: u32 = Self::MANTISSA_DIGITS;
}

fn read_back(finite: &str) -> Decimal {
    Numeral::parse(finite).and_then(|numeral| numeral.rounded(i32::MAX)).unwrap_or_default().0
}

/// A finite float, rounded to so many significant digits.
pub(super) fn with_digits(float: impl Float, digits: i32) -> Decimal {
    read_back(&format!("{float:.*e}", digits as usize - 1))
}

/// The fewest digits that are nearer to a finite float than to any other.
fn shortest<F: Float>(float: F) -> Decimal {
    // A whole number lies halfway between two floats if it has just one more significant bit than they do.
    let is_halfway = |decimal: Decimal| {
        let fives = u32::try_from(-decimal.scale).ok().and_then(|zeros| 5_u128.checked_pow(zeros));
        let bits = fives.and_then(|fives| decimal.units.as_i128().unsigned_abs().checked_mul(fives));
        bits.is_some_and(|bits| bits != 0 && (bits >> bits.trailing_zeros()).ilog2() == F::MANTISSA_BITS)
    };
    let decimal = read_back(ryu::Buffer::new().format_finite(float)).trimmed();
    if !is_halfway(decimal) {
        return decimal;
    }
    let is_nearest = |longer: &Decimal| longer.to_string().parse().is_ok_and(|read: F| read == float);
    let mut longer = (1..=17).map(|digits| with_digits(float, digits));
    longer.find(|longer| !is_halfway(*longer) && is_nearest(longer)).unwrap_or(decimal)
}

pub(super) fn write_float<F: Float>(text: &mut String, float: F) {
    let wide: f64 = float.into();
    if wide.is_nan() {
        return text.push_str("NaN");
    }
    if wide.is_sign_negative() {
        text.push('-');
    }
    if wide.is_infinite() {
        return text.push_str("Infinity");
    }
    let decimal = shortest(float).abs();
    let exponent = decimal.magnitude();
    _ = match (-4..F::DIGITS).contains(&exponent) {
        true => write!(text, "{}", decimal.trimmed()),
        false => write!(text, "{}e{exponent:+03}", Decimal::new(decimal.units, decimal.scale + exponent).trimmed()),
    };
}
