//! Reads numbers from text.

use std::num::{IntErrorKind, ParseIntError};
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, StringArray, downcast_integer};
use arrow::datatypes::{DataType, Float32Type, Float64Type, i256};
use datafusion_common::ScalarValue;

use super::arithmetic::has_enough_digits;
use super::decimal::{Decimal, power_of_ten};
use super::{MAX_DIGITS, decimal_array, decimal_with, digits_of, out_of_range};
use crate::common::error::{Error, Result};
use crate::repr::cast::bad_text;
use crate::repr::types::NUMERIC;

/// Beyond the length of any text, so that a larger exponent need not be told from it.
const MAX_EXPONENT: i64 = 1 << 40;

/// A decimal number of any length, as it is written.
pub(super) struct Numeral<'a> {
    is_negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn trim(text: &str) -> &str {
    text.trim_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r'])
}

impl<'a> Numeral<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let (is_negative, rest) = split_sign(text.as_bytes());
        let (whole, rest) = split_digits(rest);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', rest @ ..] => {
                let (is_negative, rest) = split_sign(rest);
                let (digits @ [_, ..], []) = split_digits(rest) else { return None };
                let size = digits.iter().fold(0, |size, digit| MAX_EXPONENT.min(size * 10 + i64::from(digit - b'0')));
                if is_negative { -size } else { size }
            }
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { is_negative, whole, fraction, exponent })
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    /// The places that it is written with.
    fn scale(&self) -> i64 {
        self.fraction.len() as i64 - self.exponent
    }

    /// Rounded to at most so many places, and whether that lost nothing. There is none if it is beyond 256 bits.
    pub(super) fn rounded(&self, places: i32) -> Option<(Decimal, bool)> {
        const CHUNK: i32 = 18;
        let scale = self.scale().min(i64::from(places));
        let kept = (self.whole.len() + self.fraction.len()) as i64 - (self.scale() - scale);
        let append = |units: i256, chunk: i64, len| units.checked_mul(power_of_ten(len)?)?.checked_add(chunk.into());
        let (mut units, mut chunk, mut len) = (i256::ZERO, 0, 0);
        let mut digits = self.digits();
        for digit in digits.by_ref().take(kept.max(0) as usize) {
            chunk = chunk * 10 + i64::from(digit);
            len += 1;
            if len == CHUNK {
                (units, chunk, len) = (append(units, chunk, len)?, 0, 0);
            }
        }
        let next = if kept < 0 { 0 } else { digits.next().unwrap_or(0) };
        let is_exact = next == 0 && digits.all(|digit| digit == 0);
        let units = append(units, chunk + i64::from(next >= 5), len)?;
        let scale = if units == i256::ZERO { scale.max(0).min(places.into()) } else { scale };
        let scale = i16::try_from(scale).ok()?.into();
        Some((Decimal::new(if self.is_negative { units.wrapping_neg() } else { units }, scale), is_exact))
    }
}

/// A number that is written in SQL, as the narrowest DECIMAL that holds all its digits.
pub fn decimal_literal(text: &str) -> Result<ScalarValue> {
    let numeral = numeral(text, &NUMERIC)?;
    let unfit = || out_of_range(text, &NUMERIC);
    let Some((value, true)) = numeral.rounded(MAX_DIGITS) else { return Err(unfit()) };
    let whole = if value.is_zero() { 0 } else { value.magnitude() + 1 };
    let data_type = decimal_with(whole, value.scale).unwrap_or(NUMERIC);
    let units = value.stored(digits_of(&data_type)).ok_or_else(unfit)?;
    Ok(match data_type {
        DataType::Decimal128(precision, scale) => ScalarValue::Decimal128(Some(units.as_i128()), precision, scale),
        _ => ScalarValue::Decimal256(Some(units), 2 * MAX_DIGITS as u8, MAX_DIGITS as i8),
    })
}

pub fn from_text(texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
    macro_rules! integers {
        ($integer:ty) => {
            each::<$integer>(texts, |text| integer(text, to))
        };
    }
    downcast_integer! {
        to => (integers),
        DataType::Float32 => each::<Float32Type>(texts, |text| float(text, to)),
        DataType::Float64 => each::<Float64Type>(texts, |text| float(text, to)),
        _ => {
            let (_, scale) = digits_of(to);
            decimal_array(texts.iter().map(|text| text.map(|text| decimal(text, scale, to)).transpose()), to)
        }
    }
}

fn each<T: ArrowPrimitiveType>(texts: &StringArray, read: impl Fn(&str) -> Result<T::Native>) -> Result<ArrayRef> {
    let values = texts.iter().map(|text| text.map_or(Ok(T::Native::default()), &read)).collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), texts.nulls().cloned())))
}

fn integer<N: TryFrom<i128>>(text: &str, to: &DataType) -> Result<N> {
    let number: i128 = trim(text).parse().map_err(|error: ParseIntError| match error.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => out_of_range(trim(text), to),
        _ => bad_text(text, to),
    })?;
    N::try_from(number).map_err(|_| out_of_range(number, to))
}

fn float<F: FromStr + Into<f64> + Copy>(text: &str, to: &DataType) -> Result<F> {
    let trimmed = trim(text);
    // NaN has no sign, which would make it sort first.
    let written = if trimmed.eq_ignore_ascii_case("-nan") { "nan" } else { trimmed };
    let number: F = written.parse().map_err(|_| bad_text(text, to))?;
    let is_extreme = number.into() == 0.0 || number.into().is_infinite();
    match is_extreme && Numeral::parse(trimmed).is_some_and(|numeral| numeral.digits().any(|digit| digit != 0)) {
        true => Err(out_of_range(trimmed, to)),
        false => Ok(number),
    }
}

fn numeral<'a>(text: &'a str, to: &DataType) -> Result<Numeral<'a>> {
    let trimmed = trim(text);
    let fault = || if trimmed.parse::<f64>().is_ok() { not_finite(trimmed) } else { bad_text(text, to) };
    Numeral::parse(trimmed).ok_or_else(fault)
}

fn decimal(text: &str, scale: i32, to: &DataType) -> Result<Decimal> {
    match numeral(text, to)?.rounded(scale) {
        Some((value, is_exact)) if is_exact || *to != NUMERIC || has_enough_digits(value.units) => Ok(value),
        _ => Err(out_of_range(trim(text), to)),
    }
}

pub(super) fn not_finite(value: &str) -> Error {
    Error::unsupported(format!("{value} as a decimal")).help("only REAL and DOUBLE have NaN and infinities")
}
