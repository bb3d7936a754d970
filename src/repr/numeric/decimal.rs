//! One decimal number, whatever type it came from.

use std::fmt;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, i256};

use super::{MAX_DIGITS, digits_of};
use crate::repr::types::NUMERIC;

const POWERS_OF_TEN: [i256; 77] = {
    let mut powers = [i256::ONE; 77];
    let mut at = 1;
    while at < powers.len() {
        powers[at] = powers[at - 1].wrapping_mul(i256::from_i128(10));
        at += 1;
    }
    powers
};

/// The powers of ten that a double holds exactly.
const EXACT_POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];

/// There is none below one, or beyond 256 bits.
#[inline]
pub(super) fn power_of_ten(exponent: i32) -> Option<i256> {
    POWERS_OF_TEN.get(exponent as usize).copied()
}

/// The number `units` × 10^−`scale`. The scale is also how many places it is shown with.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decimal {
    pub units: i256,
    pub scale: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// A half goes away from zero.
    Nearest,
    TowardZero,
    Floor,
    Ceiling,
}

impl Decimal {
    pub const ZERO: Self = Self { units: i256::ZERO, scale: 0 };
    pub const ONE: Self = Self { units: i256::ONE, scale: 0 };

    #[inline]
    pub fn new(units: impl Into<i256>, scale: i32) -> Self {
        Self { units: units.into(), scale }
    }

    /// A value of the type NUMERIC, which has no trailing zeros.
    pub fn of_numeric(units: i256) -> Self {
        Self::new(units, MAX_DIGITS).trimmed()
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        self.units == i256::ZERO
    }

    pub fn is_negative(self) -> bool {
        self.units.is_negative()
    }

    pub fn negated(self) -> Self {
        Self::new(self.units.wrapping_neg(), self.scale)
    }

    pub fn abs(self) -> Self {
        Self::new(self.units.wrapping_abs(), self.scale)
    }

    /// The power of ten of its first digit. That of zero is zero.
    pub fn magnitude(self) -> i32 {
        self.units.wrapping_abs().checked_ilog10().map_or(0, |digits| digits as i32 - self.scale)
    }

    /// Without zeros at the end of its fraction.
    pub fn trimmed(mut self) -> Self {
        if self.is_zero() {
            return Self::ZERO;
        }
        for zeros in [64, 32, 16, 8, 4, 2, 1] {
            // A multiple of 10ⁿ is one of 2ⁿ, which is far quicker to see.
            if zeros <= self.scale && zeros <= self.units.trailing_zeros() as i32 {
                let (quotient, remainder) = self.units.wrapping_div_rem(POWERS_OF_TEN[zeros as usize]);
                if remainder == i256::ZERO {
                    self = Self::new(quotient, self.scale - zeros);
                }
            }
        }
        self
    }

    /// With at most so many places, which may be fewer than none.
    pub fn round(self, places: i32, rounding: Rounding) -> Self {
        if places >= self.scale {
            return self;
        }
        let (quotient, remainder, is_half) = match power_of_ten(self.scale.saturating_sub(places)) {
            Some(unit) => {
                let (quotient, remainder) = self.units.wrapping_div_rem(unit);
                (quotient, remainder, remainder.wrapping_abs() >= unit >> 1)
            }
            None => (i256::ZERO, self.units, false),
        };
        let goes_away = match rounding {
            Rounding::Nearest => is_half,
            Rounding::TowardZero => false,
            Rounding::Floor => remainder.is_negative(),
            Rounding::Ceiling => remainder.is_positive(),
        };
        Self::new(if goes_away { quotient.wrapping_add(remainder.signum()) } else { quotient }, places)
    }

    /// Its units at another scale, rounded to the nearest, if 256 bits hold them.
    #[inline]
    pub fn units_at(self, scale: i32) -> Option<i256> {
        match scale.saturating_sub(self.scale) {
            0 => Some(self.units),
            ..0 => Some(self.round(scale, Rounding::Nearest).units),
            _ if self.is_zero() => Some(i256::ZERO),
            zeros => self.units.checked_mul(power_of_ten(zeros)?),
        }
    }

    /// As a type with so many digits before and after the point holds it.
    #[inline]
    pub(super) fn stored(self, (whole, scale): (i32, i32)) -> Option<i256> {
        let (units, limit) = (self.units_at(scale)?, power_of_ten(whole + scale)?);
        (units.checked_abs()? < limit).then_some(units)
    }

    /// The nearest whole number.
    pub fn to_i128(self) -> Option<i128> {
        self.units_at(0)?.to_i128()
    }

    /// The nearest double.
    #[inline]
    pub fn to_f64(self) -> f64 {
        // A quotient of two exact doubles is rounded only once.
        let quotient = |Self { units, scale }| {
            let units = units.to_i128().filter(|units| units.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS)?;
            Some(units as i64 as f64 / EXACT_POWERS.get(scale as usize)?)
        };
        quotient(self).or_else(|| quotient(self.trimmed())).unwrap_or_else(|| self.parsed())
    }

    /// The nearest real. Going by way of a double would round twice.
    pub fn to_f32(self) -> f32 {
        match self.units.to_i128() {
            Some(units) if units.unsigned_abs() <= 1 << f32::MANTISSA_DIGITS && (0..=10).contains(&self.scale) => {
                units as f32 / EXACT_POWERS[self.scale as usize] as f32
            }
            _ => self.parsed(),
        }
    }

    #[cold]
    fn parsed<F: std::str::FromStr + Default>(self) -> F {
        format!("{}e{}", self.units, -self.scale).parse().unwrap_or_default()
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.scale <= 0 {
            let zeros = if self.is_zero() { 0 } else { self.scale.unsigned_abs() as usize };
            return write!(f, "{}{:0<zeros$}", self.units, "");
        }
        let sign = if self.is_negative() { "-" } else { "" };
        let digits = self.units.to_string();
        let digits = digits.trim_start_matches('-');
        let places = self.scale as usize;
        match digits.len().saturating_sub(places) {
            0 => write!(f, "{sign}0.{digits:0>places$}"),
            whole => write!(f, "{sign}{}.{}", &digits[..whole], &digits[whole..]),
        }
    }
}

/// The values of an array of decimals.
#[derive(Clone, Copy)]
pub enum Decimals<'a> {
    Narrow(&'a [i128], i32),
    Wide(&'a [i256], i32),
    Numeric(&'a [i256]),
}

impl<'a> Decimals<'a> {
    /// The array is of Decimal128 or Decimal256.
    pub fn of(array: &'a dyn Array) -> Self {
        let (_, scale) = digits_of(array.data_type());
        match *array.data_type() {
            NUMERIC => Self::Numeric(array.as_primitive::<Decimal256Type>().values()),
            DataType::Decimal256(..) => Self::Wide(array.as_primitive::<Decimal256Type>().values(), scale),
            _ => Self::Narrow(array.as_primitive::<Decimal128Type>().values(), scale),
        }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Decimal {
        match *self {
            Self::Narrow(units, scale) => Decimal::new(units[row], scale),
            Self::Wide(units, scale) => Decimal::new(units[row], scale),
            Self::Numeric(units) => Decimal::of_numeric(units[row]),
        }
    }
}
