//! Arithmetic on decimals, digit for digit as PostgreSQL's as far as NUMERIC's 38 places go.
//!
//! Each operation tries machine integers first. A result with more places is rounded to 38, and is an error if that
//! would leave it fewer than 15 significant digits.

use std::cmp::Ordering;

use arrow::datatypes::i256;
use num_bigint::{BigInt, Sign};

use super::decimal::{Decimal, power_of_ten};
use super::{MAX_DIGITS, out_of_range};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::types::NUMERIC;

/// The fewest significant digits that a result is left with when it has too many places.
const KEPT_DIGITS: u32 = 15;

pub fn division_by_zero() -> Error {
    Error::new("division by zero").help("NULLIF(divisor, 0) makes the result NULL instead").of(SqlState::DivisionByZero)
}

/// Says that 38 places cannot hold enough of a number.
pub fn underflow() -> Error {
    Error::new("numeric underflow: a value is too near zero for NUMERIC, which has 38 places")
        .help("cast the operands to DOUBLE")
        .of(SqlState::Overflow)
}

pub(super) fn has_enough_digits(units: i256) -> bool {
    units.wrapping_abs() >= i256::from(10_i64.pow(KEPT_DIGITS - 1))
}

/// A number's first digit in base 10,000, and that digit's power of 10,000.
#[derive(Clone, Copy, Default)]
struct Lead {
    digit: u64,
    power: i32,
}

impl Lead {
    /// Of `units` × 10^−`scale`. Only its first four digits matter.
    #[inline]
    fn of(units: u64, scale: i32) -> Self {
        let Some(digits) = units.checked_ilog10() else { return Self::default() };
        let power = (digits as i32 - scale).div_euclid(4);
        let digit = match scale + 4 * power {
            excess @ 0.. => units / 10_u64.pow(excess as u32),
            lack => units * 10_u64.pow(lack.unsigned_abs()),
        };
        Self { digit, power }
    }

    /// The places that leave a quotient about 16 digits. PostgreSQL counts them in fours, as it stores them.
    fn places_over(self, divisor: Self) -> i32 {
        (16 - 4 * (self.power - divisor.power - i32::from(self.digit <= divisor.digit))).max(0)
    }
}

impl Decimal {
    #[inline]
    fn lead(self) -> Lead {
        let units = self.units.wrapping_abs();
        if let Some(Ok(units)) = units.to_i128().map(u64::try_from) {
            return Lead::of(units, self.scale);
        }
        let dropped = units.checked_ilog10().map_or(0, |digits| digits as i32 - 4);
        let first = power_of_ten(dropped).map_or(0, |unit| units.wrapping_div(unit).as_i128() as u64);
        Lead::of(first, self.scale - dropped)
    }

    /// The units of both at the larger of their scales, and that scale.
    #[inline]
    fn aligned(self, other: Self) -> Option<(i256, i256, i32)> {
        let scale = self.scale.max(other.scale);
        Some((self.units_at(scale)?, other.units_at(scale)?, scale))
    }

    pub fn compare(self, other: Self) -> Ordering {
        match self.aligned(other) {
            Some((left, right, _)) => left.cmp(&right),
            None => BigDecimal::from(self).plus(&other.negated().into()).units.cmp(&BigInt::ZERO),
        }
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        let sum = self.aligned(other).and_then(|(left, right, scale)| Some(Self::new(left.checked_add(right)?, scale)));
        sum.map_or_else(|| BigDecimal::from(self).plus(&other.into()).narrow(), Ok)
    }

    pub fn times(self, other: Self) -> Result<Self> {
        let scale = self.scale + other.scale;
        match self.units.checked_mul(other.units) {
            Some(units) if scale <= MAX_DIGITS => Ok(Self::new(units, scale)),
            _ => BigDecimal::from(self).times(&other.into()).narrow(),
        }
    }

    /// It has the sign of the dividend.
    pub fn remainder(self, divisor: Self) -> Result<Self> {
        if divisor.is_zero() {
            return Err(division_by_zero());
        }
        if let Some((left, right, scale)) = self.aligned(divisor) {
            return Ok(Self::new(left.wrapping_rem(right), scale));
        }
        let (left, right, scale) = BigDecimal::from(self).aligned(&divisor.into());
        BigDecimal::new(left % right, scale).narrow()
    }

    /// Rounded to about 16 significant digits, but to no fewer places than either operand has.
    #[inline]
    pub fn divided_by(self, divisor: Self) -> Result<Self> {
        if divisor.is_zero() {
            return Err(division_by_zero());
        }
        let places = self.lead().places_over(divisor.lead()).max(self.scale).max(divisor.scale);
        match self.quick_quotient(divisor, places) {
            Some(quotient) => Ok(quotient),
            None => BigDecimal::from(self).narrow_quotient(&divisor.into(), places),
        }
    }

    #[inline]
    fn quick_quotient(self, divisor: Self, places: i32) -> Option<Self> {
        let shift = power_of_ten(places + divisor.scale - self.scale).filter(|_| places <= MAX_DIGITS)?;
        let dividend = self.units.checked_abs()?.checked_mul(shift)?;
        let by = divisor.units.checked_abs()?;
        let units = match (dividend.to_i128(), by.to_i128()) {
            (Some(dividend), Some(by)) => i256::from_parts((dividend as u128 + by as u128 / 2) / by as u128, 0),
            _ => dividend.checked_add(by >> 1)?.wrapping_div(by),
        };
        Some(Self::new(if self.is_negative() == divisor.is_negative() { units } else { units.wrapping_neg() }, places))
    }
}

/// A [`Decimal`] of any size, for the steps of a calculation.
#[derive(Clone, Debug)]
pub struct BigDecimal {
    pub units: BigInt,
    pub scale: i32,
}

impl From<Decimal> for BigDecimal {
    fn from(value: Decimal) -> Self {
        let wide = || BigInt::from_signed_bytes_le(&value.units.to_le_bytes());
        Self::new(value.units.to_i128().map_or_else(wide, BigInt::from), value.scale)
    }
}

/// `units` × 10^`zeros`, or `units` itself if there are fewer than none.
fn with_zeros(units: &BigInt, zeros: i32) -> BigInt {
    units * BigInt::from(10).pow(zeros.max(0) as u32)
}

impl BigDecimal {
    pub fn new(units: impl Into<BigInt>, scale: i32) -> Self {
        Self { units: units.into(), scale }
    }

    /// The units of both at the larger of their scales, and that scale.
    pub fn aligned(&self, other: &Self) -> (BigInt, BigInt, i32) {
        let scale = self.scale.max(other.scale);
        (with_zeros(&self.units, scale - self.scale), with_zeros(&other.units, scale - other.scale), scale)
    }

    pub fn plus(&self, other: &Self) -> Self {
        let (left, right, scale) = self.aligned(other);
        Self::new(left + right, scale)
    }

    pub fn times(&self, other: &Self) -> Self {
        Self::new(&self.units * &other.units, self.scale + other.scale)
    }

    /// Without zeros at the end of its fraction.
    pub fn trimmed(mut self) -> Self {
        for zeros in [16, 4, 1] {
            let unit = 10_u64.pow(zeros as u32);
            while self.scale >= zeros && &self.units % unit == BigInt::ZERO {
                self = Self::new(self.units / unit, self.scale - zeros);
            }
        }
        self
    }

    fn lead(&self) -> Lead {
        // A bit is a little over 0.3 of a digit, so this leaves more than four digits and fewer than 64 bits.
        let dropped = (self.units.bits() * 30_103 / 100_000).saturating_sub(10) as u32;
        let first = self.units.magnitude() / BigInt::from(10).pow(dropped).magnitude();
        Lead::of(u64::try_from(first).unwrap_or_default(), self.scale - dropped as i32)
    }

    /// The places that [`Decimal::divided_by`] would round at.
    pub fn quotient_places(&self, divisor: &Self) -> i32 {
        self.lead().places_over(divisor.lead()).max(self.scale).max(divisor.scale)
    }

    /// The nearest quotient with so many places, and whether it is exact. The divisor is not zero.
    pub fn quotient(&self, divisor: &Self, places: i32) -> (Self, bool) {
        let shift = places + divisor.scale - self.scale;
        let (dividend, by) = (with_zeros(&self.units, shift), with_zeros(&divisor.units, -shift));
        let units = (dividend.magnitude() + (by.magnitude() >> 1_u8)) / by.magnitude();
        let is_exact = &units * by.magnitude() == *dividend.magnitude();
        (Self::new(BigInt::from_biguint(dividend.sign() * by.sign(), units), places), is_exact)
    }

    /// The same, with no more places than NUMERIC has.
    pub fn narrow_quotient(&self, divisor: &Self, places: i32) -> Result<Decimal> {
        let (quotient, is_exact) = self.quotient(divisor, places.min(MAX_DIGITS));
        let bytes = quotient.units.to_signed_bytes_le();
        let mut extended = [if quotient.units.sign() == Sign::Minus { 0xff } else { 0 }; 32];
        extended.get_mut(..bytes.len()).ok_or_else(|| out_of_range("a result", &NUMERIC))?.copy_from_slice(&bytes);
        let units = i256::from_le_bytes(extended);
        match places <= MAX_DIGITS || is_exact || has_enough_digits(units) {
            true => Ok(Decimal::new(units, quotient.scale)),
            false => Err(underflow()),
        }
    }

    /// The nearest square root with so many places. It is not negative.
    pub fn sqrt(&self, places: i32) -> Self {
        // Whether a root rounds up is told by its next digit alone.
        let shift = 2 * (places + 1) - self.scale;
        let square = with_zeros(&self.units, shift) / with_zeros(&BigInt::ONE, -shift);
        Self::new((square.sqrt() + 5) / 10, places)
    }

    /// With no more places than NUMERIC has.
    pub fn narrow(&self) -> Result<Decimal> {
        self.narrow_quotient(&Self::new(1, 0), self.scale)
    }
}
