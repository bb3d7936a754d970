//! The value that a group shows for a float key, given that `-0` and `0` are one group.
//!
//! It follows the rows that the group has, and not the order in which they came. Otherwise a group could show a zero that
//! has been deleted, or retract another after a restart than it gave before.

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Float64Type};

use super::accumulator::Fold;
use super::numeric::required;
use super::saving::Words;
use crate::common::error::{Explained, Result};

pub(super) struct FloatKey(pub DataType);

#[derive(Default)]
pub(super) struct Signs {
    /// The key, with no sign if it is a zero or NaN.
    bits: i64,
    rows: i64,
    minus_zeros: i64,
}

impl Words for Signs {
    fn write(&self, words: &mut Vec<u64>) {
        (self.bits, (self.rows, self.minus_zeros)).write(words);
    }

    fn read(words: &mut &[u64]) -> Option<Self> {
        let (bits, (rows, minus_zeros)) = Words::read(words)?;
        Some(Self { bits, rows, minus_zeros })
    }
}

impl Fold for FloatKey {
    type State = Signs;
    type Values = ScalarBuffer<f64>;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Self::Values> {
        let doubles = arrow::compute::cast(required(values)?, &DataType::Float64).explained()?;
        Ok(doubles.as_primitive::<Float64Type>().values().clone())
    }

    #[inline]
    fn add(&mut self, signs: &mut Signs, values: &Self::Values, row: usize, weight: i64) -> Result<()> {
        let value = values[row];
        let bits = if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits() as i64;
        let minus_zeros = if value == 0.0 && value.is_sign_negative() { weight } else { 0 };
        self.merge(signs, &Signs { bits, rows: weight, minus_zeros })
    }

    fn merge(&self, whole: &mut Signs, part: &Signs) -> Result<()> {
        // Neither overflows where the size of its group, which is checked, does not.
        whole.rows = whole.rows.wrapping_add(part.rows);
        whole.minus_zeros = whole.minus_zeros.wrapping_add(part.minus_zeros);
        whole.bits |= part.bits;
        Ok(())
    }

    fn results(&self, states: &[&Signs]) -> Result<ArrayRef> {
        let shown = |signs: &&Signs| match signs.rows {
            0 => None,
            rows if rows == signs.minus_zeros => Some(-0.0),
            _ => Some(f64::from_bits(signs.bits as u64)),
        };
        arrow::compute::cast(&states.iter().map(shown).collect::<Float64Array>(), &self.0).explained()
    }
}
