//! A sum of doubles with no rounding until it is read.
//!
//! It depends neither on the order of its terms nor on terms that were later retracted. The sum is
//! kept as a few doubles whose bits do not overlap, smallest first: a Shewchuk expansion.
//!
//! Huge values are summed apart, scaled down. So adding never overflows, and a sum that is too large to be read comes
//! right again when its terms are retracted.

use std::borrow::Cow;

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

/// No sum of 2⁶³ smaller values overflows. It is 2⁹⁰⁰.
const HUGE: f64 = f64::from_bits((1023 + 900) << 52);
/// 2²⁰⁰, which a huge value is divided by without rounding.
const HUGE_UNIT: f64 = f64::from_bits((1023 + 200) << 52);

#[derive(Default)]
pub(super) struct ExactSum {
    pub terms: Vec<f64>,
    /// How many of the values are +∞, −∞ and NaN.
    pub non_finite: [i64; 3],
    pub huge: Option<Box<Huge>>,
}

#[derive(Default)]
pub(super) struct Huge {
    /// In units of [`HUGE_UNIT`].
    pub terms: Vec<f64>,
    /// How many of the values are products that overflowed.
    pub overflows: i64,
}

/// The rounded sum, and what the rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

fn add_term(terms: &mut Vec<f64>, mut carry: f64) {
    terms.retain_mut(|term| {
        (carry, *term) = two_sum(carry, *term);
        *term != 0.0
    });
    if carry != 0.0 {
        terms.push(carry);
    }
}

fn add_multiple(terms: &mut Vec<f64>, value: f64, times: i64) {
    if times.abs() == 1 {
        return add_term(terms, value * times as f64);
    }
    // Each half of the count is exact as a double.
    let low = times & 0xffff_ffff;
    for half in [low as f64, (times - low) as f64] {
        let product = value * half;
        add_term(terms, product);
        add_term(terms, value.mul_add(half, -product));
    }
}

/// The double nearest to the sum of `terms`.
fn rounded(terms: &[f64]) -> f64 {
    let (mut total, mut lost, mut terms) = (0.0, 0.0, terms.iter().rev());
    while lost == 0.0 {
        let Some(&term) = terms.next() else { return total };
        (total, lost) = two_sum(total, term);
    }
    // What was lost may be exactly half a step, and then the smaller terms break the tie.
    let pushes_on = terms.next().is_some_and(|&smaller| (smaller < 0.0) == (lost < 0.0));
    let stepped = total + 2.0 * lost;
    if pushes_on && stepped - total == 2.0 * lost { stepped } else { total }
}

impl ExactSum {
    pub(super) fn add(&mut self, value: f64, times: i64) {
        if value.abs() < HUGE {
            add_multiple(&mut self.terms, value, times);
        } else if value.is_finite() {
            add_multiple(&mut self.huge.get_or_insert_default().terms, value / HUGE_UNIT, times);
        } else {
            self.non_finite[if value.is_nan() { 2 } else { usize::from(value < 0.0) }] += times;
        }
    }

    pub(super) fn add_product(&mut self, left: f64, right: f64, times: i64) {
        let product = left * right;
        if product.is_finite() {
            self.add(product, times);
            self.add(left.mul_add(right, -product), times);
        } else {
            self.huge.get_or_insert_default().overflows += times;
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.non_finite.iter_mut().zip(other.non_finite).for_each(|(count, more)| *count += more);
        for &term in &other.terms {
            add_term(&mut self.terms, term);
        }
        if let Some(more) = &other.huge {
            let huge = self.huge.get_or_insert_default();
            huge.overflows += more.overflows;
            for &term in &more.terms {
                add_term(&mut huge.terms, term);
            }
        }
    }

    /// The sum of the finite values, as one expansion.
    pub(super) fn expansion(&self) -> Result<Cow<'_, [f64]>> {
        let Some(huge) = &self.huge else { return Ok(Cow::Borrowed(&self.terms)) };
        let mut terms = self.terms.clone();
        for term in &huge.terms {
            add_term(&mut terms, term * HUGE_UNIT);
        }
        match huge.overflows == 0 && terms.iter().all(|term| term.is_finite()) {
            true => Ok(Cow::Owned(terms)),
            false => Err(overflow()),
        }
    }

    /// The double nearest to the sum.
    pub(super) fn value(&self) -> Result<f64> {
        Ok(match self.non_finite.map(|count| count > 0) {
            [false, false, false] => rounded(&self.expansion()?),
            [true, false, false] => f64::INFINITY,
            [false, true, false] => f64::NEG_INFINITY,
            _ => f64::NAN,
        })
    }
}

fn overflow() -> Error {
    Error::new("numeric overflow in a sum of DOUBLE values").of(SqlState::Overflow)
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_value_is_the_rounded_sum_of_the_integers() {
        let mut dice = SmallRng::seed_from_u64(1);
        for _ in 0..2000 {
            let (mut sum, mut reference) = (ExactSum::default(), 0_i128);
            for _ in 0..dice.random_range(1..8) {
                let value = i128::from(dice.random_range(-9..9)) << dice.random_range(0..110);
                let times = dice.random_range(-3..4);
                sum.add(value as f64, times);
                reference += value * i128::from(times);
            }
            assert_eq!(sum.value().unwrap(), reference as f64);
        }
    }

    #[test]
    fn a_retracted_value_leaves_no_trace() {
        let mut sum = ExactSum::default();
        for (value, times) in [(1e300, 1), (0.1, 1), (f64::NAN, 1), (1e300, -1), (f64::NAN, -1)] {
            sum.add(value, times);
        }
        assert_eq!(sum.value().unwrap(), 0.1);
    }

    #[test]
    fn an_overflow_goes_with_its_terms() {
        let mut sum = ExactSum::default();
        sum.add(0.1, 1);
        sum.add(f64::MAX, 3);
        assert!(sum.value().is_err());
        sum.add(f64::MAX, -2);
        assert_eq!(sum.value().unwrap(), f64::MAX);
        sum.add(f64::MAX, -1);
        sum.add_product(1e200, 1e200, 1);
        assert!(sum.value().is_err());
        sum.add_product(1e200, 1e200, -1);
        assert_eq!(sum.value().unwrap(), 0.1);
    }
}
