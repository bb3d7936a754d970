//! count, sum, avg, variance and standard deviation.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, downcast_integer_array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, i256};

use super::accumulator::Fold;
use super::exact_sum::ExactSum;
use super::saving::Words;
use crate::common::error::{Error, Explained, Result};
use crate::repr::numeric::{Decimal, convert, decimal_array};
use crate::repr::types::cast;

pub(super) fn required(values: Option<&ArrayRef>) -> Result<&ArrayRef> {
    values.ok_or_else(|| Error::internal("an aggregate lacks its argument"))
}

pub(super) struct Count;

impl Fold for Count {
    type State = i64;
    type Values = ();

    fn prepare(&self, _: Option<&ArrayRef>) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn add(&mut self, count: &mut i64, (): &(), _: usize, weight: i64) -> Result<()> {
        // It cannot overflow where the size of its group, which is checked, does not.
        *count = count.wrapping_add(weight);
        Ok(())
    }

    fn merge(&self, whole: &mut i64, part: &i64) -> Result<()> {
        *whole = whole.checked_add(*part).ok_or_else(|| Error::overflow("count"))?;
        Ok(())
    }

    fn results(&self, counts: &[&i64]) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(counts.iter().map(|count| **count))))
    }
}

/// The units of integers or of decimals of 128 bits.
pub(super) fn narrow_units(values: &ArrayRef) -> Result<ScalarBuffer<i128>> {
    Ok(downcast_integer_array!(
        values => values.values().iter().map(|&integer| i128::from(integer)).collect(),
        DataType::Decimal128(..) => values.as_primitive::<Decimal128Type>().values().clone(),
        other => return Err(Error::internal(format!("{other} has no units of 128 bits")))
    ))
}

/// The sum or mean of integers or decimals. Only the final sum must fit the result's type.
pub(super) struct IntegerSum {
    pub(super) scale: i32,
    pub(super) result_type: DataType,
    pub(super) is_mean: bool,
}

/// The sum is `low + wraps × 2¹²⁸`. So adding never fails, and an overflow goes when its terms are retracted.
#[derive(Default)]
pub(super) struct IntegerTotal {
    low: i128,
    wraps: i64,
    count: i64,
}

impl IntegerTotal {
    #[cold]
    fn add_wide(&mut self, term: i256) {
        let (low, high) = i256::from_i128(self.low).wrapping_add(term).to_parts();
        self.low = low as i128;
        self.wraps = self.wraps.wrapping_add(high as i64).wrapping_add((self.low < 0).into());
    }
}

impl Words for IntegerTotal {
    fn write(&self, words: &mut Vec<u64>) {
        (self.low, self.count).write(words);
        if self.wraps != 0 {
            self.wraps.write(words);
        }
    }

    fn read(words: &mut &[u64]) -> Option<Self> {
        let (low, count) = Words::read(words)?;
        Some(Self { low, count, wraps: i64::read(words).unwrap_or(0) })
    }
}

impl Fold for IntegerSum {
    type State = IntegerTotal;
    type Values = ScalarBuffer<i128>;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Self::Values> {
        narrow_units(required(values)?)
    }

    #[inline]
    fn add(&mut self, total: &mut IntegerTotal, values: &Self::Values, row: usize, weight: i64) -> Result<()> {
        let term = if weight == 1 { Some(values[row]) } else { values[row].checked_mul(i128::from(weight)) };
        match term.and_then(|term| total.low.checked_add(term)) {
            Some(sum) => total.low = sum,
            None => total.add_wide(i256::from_i128(values[row]).wrapping_mul(weight.into())),
        }
        total.count = total.count.wrapping_add(weight);
        Ok(())
    }

    fn merge(&self, whole: &mut IntegerTotal, part: &IntegerTotal) -> Result<()> {
        match whole.low.checked_add(part.low) {
            Some(sum) => whole.low = sum,
            None => whole.add_wide(i256::from_i128(part.low)),
        }
        whole.wraps = whole.wraps.wrapping_add(part.wraps);
        whole.count = whole.count.wrapping_add(part.count);
        Ok(())
    }

    fn results(&self, states: &[&IntegerTotal]) -> Result<ArrayRef> {
        if states.iter().any(|total| total.wraps != 0) {
            return Err(Error::overflow("sum"));
        }
        let nonempty = states.iter().map(|total| (total.count > 0).then_some((total.low, total.count)));
        if self.is_mean && self.result_type.is_decimal() {
            let mean = |(sum, count)| Decimal::new(sum, self.scale).divided_by(Decimal::new(count, 0));
            return decimal_array(nonempty.map(|state| state.map(mean).transpose()), &self.result_type);
        }
        if self.is_mean {
            let unit = 10_f64.powi(self.scale);
            let means = nonempty.map(|state| state.map(|(sum, count)| sum as f64 / (count as f64 * unit)));
            return Ok(Arc::new(Float64Array::from_iter(means)));
        }
        let sums = Decimal128Array::from_iter(nonempty.map(|state| state.map(|(sum, _)| sum)));
        let sums = sums.with_precision_and_scale(38, self.scale as i8).explained()?;
        sums.validate_decimal_precision(38).map_err(|_| Error::overflow("sum"))?;
        convert(&(Arc::new(sums) as ArrayRef), &self.result_type).map_err(|_| Error::overflow("sum"))
    }
}

fn doubles(values: Option<&ArrayRef>) -> Result<ScalarBuffer<f64>> {
    Ok(cast(required(values)?, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone())
}

pub(super) struct FloatSum {
    pub(super) result_type: DataType,
    pub(super) is_mean: bool,
}

impl Fold for FloatSum {
    type State = (ExactSum, i64);
    type Values = ScalarBuffer<f64>;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Self::Values> {
        doubles(values)
    }

    fn add(&mut self, (sum, count): &mut Self::State, values: &Self::Values, row: usize, weight: i64) -> Result<()> {
        *count = count.wrapping_add(weight);
        sum.add(values[row], weight);
        Ok(())
    }

    fn merge(&self, whole: &mut Self::State, part: &Self::State) -> Result<()> {
        whole.1 = whole.1.wrapping_add(part.1);
        whole.0.merge(&part.0);
        Ok(())
    }

    fn results(&self, states: &[&Self::State]) -> Result<ArrayRef> {
        let result = |(sum, count): &Self::State| {
            let divisor = if self.is_mean { *count as f64 } else { 1.0 };
            (*count > 0).then(|| Ok(sum.value()? / divisor)).transpose()
        };
        let results: ArrayRef = Arc::new(states.iter().map(|state| result(state)).collect::<Result<Float64Array>>()?);
        convert(&results, &self.result_type)
    }
}

/// Variance or its square root as a double, from the exact sums of the values and of their squares.
pub(super) struct Spread {
    pub(super) sample: bool,
    pub(super) square_root: bool,
}

#[derive(Default)]
pub(super) struct Moments {
    count: i64,
    sum: ExactSum,
    squares: ExactSum,
}

impl Spread {
    fn result(&self, moments: &Moments) -> Result<Option<f64>> {
        let freedom = moments.count - i64::from(self.sample);
        if freedom <= 0 {
            return Ok(None);
        }
        if !moments.sum.value()?.is_finite() {
            return Ok(Some(f64::NAN));
        }
        // n·Σx² − (Σx)², whose terms nearly cancel where the mean dwarfs the spread.
        let mut excess = ExactSum::default();
        for &square in moments.squares.expansion()?.iter() {
            excess.add(square, moments.count);
        }
        let sum = moments.sum.expansion()?;
        for &left in sum.iter() {
            for &right in sum.iter() {
                excess.add_product(left, right, -1);
            }
        }
        let variance = excess.value()?.max(0.0) / (moments.count as f64 * freedom as f64);
        Ok(Some(if self.square_root { variance.sqrt() } else { variance }))
    }
}

impl Fold for Spread {
    type State = Moments;
    type Values = ScalarBuffer<f64>;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Self::Values> {
        doubles(values)
    }

    fn add(&mut self, moments: &mut Moments, values: &Self::Values, row: usize, weight: i64) -> Result<()> {
        let value = values[row];
        moments.count = moments.count.wrapping_add(weight);
        moments.sum.add(value, weight);
        if value.is_finite() {
            moments.squares.add_product(value, value, weight);
        }
        Ok(())
    }

    fn merge(&self, whole: &mut Moments, part: &Moments) -> Result<()> {
        whole.count = whole.count.wrapping_add(part.count);
        whole.sum.merge(&part.sum);
        whole.squares.merge(&part.squares);
        Ok(())
    }

    fn results(&self, states: &[&Moments]) -> Result<ArrayRef> {
        Ok(Arc::new(states.iter().map(|moments| self.result(moments)).collect::<Result<Float64Array>>()?))
    }
}

impl Words for Moments {
    fn write(&self, words: &mut Vec<u64>) {
        self.count.write(words);
        self.sum.write(words);
        self.squares.write(words);
    }

    fn read(words: &mut &[u64]) -> Option<Self> {
        Some(Self { count: Words::read(words)?, sum: Words::read(words)?, squares: Words::read(words)? })
    }
}
