//! ln and exp to any precision, by their series.

use std::sync::LazyLock;

use num_bigint::BigInt;

use crate::repr::numeric::{BigDecimal, Decimal};

/// Enough for 76 digits of a power whose exponent has 76 more. It bounds the work for a row.
const MAX_BITS: u32 = 768;
/// They absorb what each step of a series drops.
const GUARD_BITS: u32 = 48;

static LN_2: LazyLock<BigInt> = LazyLock::new(|| FixedPoint { bits: MAX_BITS }.ln_of_ratio(2.into(), BigInt::ONE));

/// Arithmetic on integers that count units of 2^−`bits`.
#[derive(Clone, Copy)]
pub(super) struct FixedPoint {
    bits: u32,
}

impl FixedPoint {
    /// Its results are right to well beyond so many decimal places.
    pub(super) fn with_places(places: i32) -> Self {
        Self { bits: MAX_BITS.min(places.max(0) as u32 * 10 / 3 + GUARD_BITS) }
    }

    pub(super) fn one(self) -> BigInt {
        BigInt::ONE << self.bits
    }

    fn ln_2(self) -> BigInt {
        &*LN_2 >> (MAX_BITS - self.bits)
    }

    /// 2 (z + z³/3 + z⁵/5 + …), where z is their difference over their sum. It is quick for a ratio near one.
    fn ln_of_ratio(self, above: BigInt, below: BigInt) -> BigInt {
        let (sign, mut power) = (((&above - &below) << self.bits) / (above + below)).into_parts();
        let square = (&power * &power) >> self.bits;
        let mut sum = power.clone();
        for odd in (3_u32..).step_by(2) {
            power = (power * &square) >> self.bits;
            if power.bits() == 0 {
                break;
            }
            sum += &power / odd;
        }
        BigInt::from_biguint(sign, sum << 1_u8)
    }

    /// The number is positive.
    pub(super) fn ln(self, number: Decimal) -> BigInt {
        let twos = number.to_f64().log2().round() as i32;
        let (above, below) = ratio(number);
        self.ln_of_ratio(above << (-twos).max(0), below << twos.max(0)) + self.ln_2() * twos
    }

    /// e to a power of at most a few hundred either way, as a numerator and a denominator.
    pub(super) fn exp(self, exponent: BigInt) -> (BigInt, BigInt) {
        let ln_2 = self.ln_2();
        let twos = i32::try_from(&exponent / &ln_2).unwrap_or_default();
        let rest = exponent - ln_2 * twos;
        let mut sum = BigInt::ZERO;
        let mut term = self.one();
        for count in 1_u32.. {
            sum += &term;
            term = ((term * &rest) >> self.bits) / count;
            if term == BigInt::ZERO {
                break;
            }
        }
        (sum << twos.max(0), self.one() << (-twos).max(0))
    }
}

/// A decimal as a numerator and a denominator.
pub(super) fn ratio(number: Decimal) -> (BigInt, BigInt) {
    let (above, below, _) = BigDecimal::from(number).aligned(&Decimal::ONE.into());
    (above, below)
}
