//! A sum of doubles with no rounding until it is read.
//!
//! It depends neither on the order of its terms nor on terms that were later retracted. The sum is
//! kept as a few doubles whose bits do not overlap, smallest first: a Shewchuk expansion.

use crate::error::{Error, Result};
use crate::sqlstate::SqlState;

#[derive(Default)]
pub(super) struct ExactSum {
    pub terms: Vec<f64>,
    /// How many of the values are +∞, −∞ and NaN.
    pub non_finite: [i64; 3],
}

/// The rounded sum, and what the rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

impl ExactSum {
    pub(super) fn add(&mut self, value: f64, times: i64) -> Result<()> {
        if !value.is_finite() {
            self.non_finite[if value.is_nan() { 2 } else { usize::from(value < 0.0) }] += times;
            return Ok(());
        }
        if times.abs() == 1 {
            return self.add_term(value * times as f64);
        }
        // Each half of the count is exact as a double.
        let low = times & 0xffff_ffff;
        self.add_product(value, low as f64, 1)?;
        self.add_product(value, (times - low) as f64, 1)
    }

    pub(super) fn add_product(&mut self, left: f64, right: f64, times: i64) -> Result<()> {
        let product = left * right;
        if !product.is_finite() {
            return Err(overflow());
        }
        self.add(product, times)?;
        self.add(left.mul_add(right, -product), times)
    }

    pub(super) fn merge(&mut self, other: &Self) -> Result<()> {
        self.non_finite.iter_mut().zip(other.non_finite).for_each(|(count, more)| *count += more);
        other.terms.iter().try_for_each(|&term| self.add_term(term))
    }

    fn add_term(&mut self, mut carry: f64) -> Result<()> {
        self.terms.retain_mut(|term| {
            (carry, *term) = two_sum(carry, *term);
            *term != 0.0
        });
        if carry != 0.0 {
            self.terms.push(carry);
        }
        if carry.is_finite() { Ok(()) } else { Err(overflow()) }
    }

    /// The double nearest to the sum.
    pub(super) fn value(&self) -> f64 {
        match self.non_finite.map(|count| count > 0) {
            [false, false, false] => {}
            [true, false, false] => return f64::INFINITY,
            [false, true, false] => return f64::NEG_INFINITY,
            _ => return f64::NAN,
        }
        let (mut total, mut lost, mut terms) = (0.0, 0.0, self.terms.iter().rev());
        while lost == 0.0 {
            let Some(&term) = terms.next() else { return total };
            (total, lost) = two_sum(total, term);
        }
        // What was lost may be exactly half a step, and then the smaller terms break the tie.
        let pushes_on = terms.next().is_some_and(|&smaller| (smaller < 0.0) == (lost < 0.0));
        let stepped = total + 2.0 * lost;
        if pushes_on && stepped - total == 2.0 * lost { stepped } else { total }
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
                sum.add(value as f64, times).unwrap();
                reference += value * i128::from(times);
            }
            assert_eq!(sum.value(), reference as f64);
        }
    }

    #[test]
    fn a_retracted_value_leaves_no_trace() {
        let mut sum = ExactSum::default();
        for (value, times) in [(1e300, 1), (0.1, 1), (f64::NAN, 1), (1e300, -1), (f64::NAN, -1)] {
            sum.add(value, times).unwrap();
        }
        assert_eq!(sum.value(), 0.1);
    }
}
