//! Powers, roots and logarithms of decimals.
//!
//! As in PostgreSQL 15, a result is rounded to the places that leave it about 16 significant digits, going by an
//! estimate of its size, and to no fewer places than any argument has.

use std::f64::consts::LOG10_E;

use num_bigint::BigInt;

use super::series::{FixedPoint, ratio};
use super::{check_logarithm, check_power, check_root};
use crate::common::error::{Error, Result};
use crate::repr::numeric::{BigDecimal, Decimal, MAX_DIGITS, division_by_zero, underflow};

const DIGITS: i32 = 16;
/// PostgreSQL gives no result more places, so what is smaller is zero there too.
const MAX_PLACES: i32 = 1000;
/// A whole power of up to so many bits is worked out exactly, since only such a one can end in a tie.
const MAX_EXACT_BITS: u64 = 2048;

/// For a result whose first digit is near this power of ten.
fn places_for(magnitude: i32, arguments: &[Decimal]) -> i32 {
    let places = DIGITS.saturating_sub(magnitude).clamp(0, MAX_PLACES);
    arguments.iter().map(|argument| argument.scale).fold(places, i32::max)
}

fn quotient((above, below): (BigInt, BigInt), places: i32) -> Result<Decimal> {
    BigDecimal::new(above, 0).narrow_quotient(&BigDecimal::new(below, 0), places)
}

pub(super) fn sqrt(number: Decimal) -> Result<Decimal> {
    check_root(number.to_f64())?;
    let groups_of_four = if number.is_zero() { 0 } else { number.magnitude().div_euclid(4) + 1 };
    let places = places_for(2 * groups_of_four - 1, &[number]);
    BigDecimal::from(number).sqrt(places.min(MAX_DIGITS)).narrow()
}

/// The distance of a number from one, if that is at most a tenth. Its nearest double may have lost it.
fn near_one(number: Decimal) -> Option<Decimal> {
    number.plus(Decimal::ONE.negated()).ok().filter(|excess| excess.abs().compare(Decimal::new(1, 1)).is_le())
}

fn rough_ln(number: Decimal) -> f64 {
    near_one(number).map_or_else(|| number.to_f64().ln(), |excess| excess.to_f64().ln_1p())
}

fn ln_magnitude(number: Decimal) -> i32 {
    near_one(number).map_or_else(|| number.to_f64().ln().abs().log10() as i32, Decimal::magnitude)
}

pub(super) fn ln(number: Decimal) -> Result<Decimal> {
    check_logarithm(number.to_f64())?;
    let places = places_for(ln_magnitude(number), &[number]);
    let fixed = FixedPoint::with_places(places);
    quotient((fixed.ln(number), fixed.one()), places)
}

pub(super) fn log(base: Decimal, number: Decimal) -> Result<Decimal> {
    check_logarithm(base.to_f64())?;
    check_logarithm(number.to_f64())?;
    if base.compare(Decimal::ONE).is_eq() {
        return Err(division_by_zero());
    }
    let places = places_for(ln_magnitude(number) - ln_magnitude(base), &[base, number]);
    // A small divisor magnifies the errors of both logarithms.
    let fixed = FixedPoint::with_places(places + 2 * ln_magnitude(base).abs());
    quotient((fixed.ln(number), fixed.ln(base)), places)
}

/// The result of a power whose common logarithm is about `magnitude`, if that alone decides it.
fn out_of_reach(magnitude: f64, places: i32, name: &str) -> Option<Result<Decimal>> {
    if magnitude > f64::from(MAX_DIGITS + 1) {
        Some(Err(Error::overflow(name).help("cast the operands to DOUBLE")))
    } else if magnitude < f64::from(-places - 1) {
        Some(Ok(Decimal::ZERO))
    } else if magnitude < f64::from(-2 * MAX_DIGITS) {
        Some(Err(underflow()))
    } else {
        None
    }
}

/// e to the power of `factor` × what `logarithm` gives.
fn raise(factor: Decimal, logarithm: impl Fn(FixedPoint) -> BigInt, magnitude: f64, places: i32) -> Result<Decimal> {
    let fixed = FixedPoint::with_places(places + (magnitude as i32).max(0) + factor.magnitude().max(0));
    let (above, below) = ratio(factor);
    quotient(fixed.exp(logarithm(fixed) * above / below), places)
}

pub(super) fn exp(exponent: Decimal) -> Result<Decimal> {
    let magnitude = exponent.to_f64() * LOG10_E;
    let places = places_for(magnitude as i32, &[exponent]);
    out_of_reach(magnitude, places, "exp").unwrap_or_else(|| raise(exponent, FixedPoint::one, magnitude, places))
}

pub(super) fn power(base: Decimal, exponent: Decimal) -> Result<Decimal> {
    let whole = exponent.trimmed();
    check_power(base.to_f64(), exponent.to_f64(), whole.scale <= 0)?;
    if exponent.is_zero() || base.is_zero() {
        return Ok(if exponent.is_zero() { Decimal::ONE } else { Decimal::ZERO });
    }
    let magnitude = exponent.to_f64() * rough_ln(base.abs()) * LOG10_E;
    let count = whole.to_i128().filter(|_| whole.scale <= 0).and_then(|count| i32::try_from(count).ok());
    // A whole power has 16 places whatever its size.
    let places = if count.is_some() { places_for(0, &[base]) } else { places_for(magnitude as i32, &[base, exponent]) };
    if let Some(result) = out_of_reach(magnitude, places, "power") {
        return result;
    }
    if let Some(power) = count.and_then(|count| exact_power(base.trimmed(), count)) {
        return quotient(power, places);
    }
    let size = raise(exponent, |fixed| fixed.ln(base.abs()), magnitude, places)?;
    let is_odd = whole.scale == 0 && whole.units.trailing_zeros() == 0;
    Ok(if base.is_negative() && is_odd { size.negated() } else { size })
}

fn exact_power(base: Decimal, exponent: i32) -> Option<(BigInt, BigInt)> {
    let (above, below) = ratio(base);
    let count = exponent.unsigned_abs();
    if above.bits().max(below.bits()) * u64::from(count) > MAX_EXACT_BITS {
        return None;
    }
    let (above, below) = (above.pow(count), below.pow(count));
    Some(if exponent < 0 { (below, above) } else { (above, below) })
}
