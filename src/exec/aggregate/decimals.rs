//! The sum, mean and spread of integers and decimals, kept exactly at any size.
//!
//! A mean or a variance is a quotient of such sums, and is rounded as any quotient of decimals is.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Decimal256Type, i256};
use num_bigint::{BigInt, Sign};

use super::accumulator::Fold;
use super::numeric::{narrow_units, required};
use super::saving::Words;
use crate::common::error::{Error, Result};
use crate::repr::numeric::{BigDecimal, Decimal, decimal_array, digits_of};
use crate::repr::types::NUMERIC;

fn big(units: i256) -> BigInt {
    BigDecimal::from(Decimal::new(units, 0)).units
}

/// An integer of any size, that allocates only when 256 bits overflow.
#[derive(Default)]
pub(super) struct Total {
    small: i256,
    spilled: BigInt,
}

impl Total {
    #[inline]
    fn add(&mut self, value: i256, times: i64) {
        let term = if times == 1 { Some(value) } else { value.checked_mul(times.into()) };
        match term.and_then(|term| self.small.checked_add(term)) {
            Some(sum) => self.small = sum,
            None => self.spilled += big(value) * times,
        }
    }

    #[inline]
    fn add_square(&mut self, value: i256, times: i64) {
        match value.checked_mul(value) {
            Some(square) => self.add(square, times),
            None => self.spilled += big(value).pow(2) * times,
        }
    }

    fn merge(&mut self, other: &Self) {
        self.add(other.small, 1);
        self.spilled += &other.spilled;
    }

    fn value(&self) -> BigInt {
        big(self.small) + &self.spilled
    }
}

impl Words for Total {
    fn write(&self, words: &mut Vec<u64>) {
        let (sign, digits) = self.value().to_u64_digits();
        let len = digits.len() as i64;
        (if sign == Sign::Minus { -len } else { len }).write(words);
        words.extend(digits);
    }

    fn read(words: &mut &[u64]) -> Option<Self> {
        let len = i64::read(words)?;
        let digits = words.split_off(..len.unsigned_abs() as usize)?;
        let bytes: Vec<u8> = digits.iter().flat_map(|digit| digit.to_le_bytes()).collect();
        let sign = if len < 0 { Sign::Minus } else { Sign::Plus };
        Some(Self { small: i256::ZERO, spilled: BigInt::from_bytes_le(sign, &bytes) })
    }
}

fn units(values: Option<&ArrayRef>) -> Result<ScalarBuffer<i256>> {
    let values = required(values)?;
    Ok(match values.as_primitive_opt::<Decimal256Type>() {
        Some(wide) => wide.values().clone(),
        None => narrow_units(values)?.iter().map(|&units| i256::from_i128(units)).collect(),
    })
}

/// The sum or mean of values that 128 bits might not hold the sum of.
pub(super) struct WideSum {
    pub(super) argument: DataType,
    pub(super) result_type: DataType,
    pub(super) is_mean: bool,
}

impl WideSum {
    fn result(&self, total: &Total, count: i64) -> Result<Decimal> {
        let sum = BigDecimal::new(total.value(), digits_of(&self.argument).1);
        let sum = if self.argument == NUMERIC { sum.trimmed() } else { sum };
        let count = BigDecimal::new(count, 0);
        if self.is_mean { sum.narrow_quotient(&count, sum.quotient_places(&count)) } else { sum.narrow() }
    }
}

impl Fold for WideSum {
    type State = (Total, i64);
    type Values = ScalarBuffer<i256>;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Self::Values> {
        units(values)
    }

    #[inline]
    fn add(&mut self, (sum, count): &mut Self::State, values: &Self::Values, row: usize, weight: i64) -> Result<()> {
        sum.add(values[row], weight);
        *count = count.wrapping_add(weight);
        Ok(())
    }

    fn merge(&self, whole: &mut Self::State, part: &Self::State) -> Result<()> {
        whole.0.merge(&part.0);
        whole.1 = whole.1.wrapping_add(part.1);
        Ok(())
    }

    fn results(&self, states: &[&Self::State]) -> Result<ArrayRef> {
        let results = states.iter().map(|(total, count)| (*count > 0).then(|| self.result(total, *count)).transpose());
        decimal_array(results, &self.result_type)
            .map_err(|error| if self.is_mean { error } else { Error::overflow("sum") })
    }
}

/// Variance or its square root.
pub(super) struct DecimalSpread {
    pub(super) argument: DataType,
    pub(super) result_type: DataType,
    pub(super) sample: bool,
    pub(super) square_root: bool,
}

/// The sum of the values and that of their squares, and how many there are.
type Moments = ((Total, Total), i64);

impl DecimalSpread {
    fn result(&self, ((sum, squares), count): &Moments) -> Result<Option<Decimal>> {
        let freedom = count - i64::from(self.sample);
        if freedom <= 0 {
            return Ok(None);
        }
        let (_, scale) = digits_of(&self.argument);
        let (sum, squares) = (BigDecimal::new(sum.value(), scale), BigDecimal::new(squares.value(), 2 * scale));
        let mut excess = BigDecimal::new(&squares.units * count - sum.units.pow(2), 2 * scale);
        if self.argument == NUMERIC {
            // The places that the values need are not kept, but the sums show them.
            let places = (2 * sum.trimmed().scale).max((squares.trimmed().scale + 1) / 2 * 2);
            (excess, _) = excess.quotient(&Decimal::ONE.into(), places);
        }
        if excess.units.sign() != Sign::Plus {
            return Ok(Some(Decimal::ZERO));
        }
        let divisor = BigDecimal::new(i128::from(*count) * i128::from(freedom), 0);
        let places = excess.quotient_places(&divisor);
        match self.square_root {
            true => excess.quotient(&divisor, places).0.sqrt(places).narrow().map(Some),
            false => excess.narrow_quotient(&divisor, places).map(Some),
        }
    }
}

impl Fold for DecimalSpread {
    type State = Moments;
    type Values = ScalarBuffer<i256>;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Self::Values> {
        units(values)
    }

    fn add(&mut self, moments: &mut Moments, values: &Self::Values, row: usize, weight: i64) -> Result<()> {
        let ((sum, squares), count) = moments;
        sum.add(values[row], weight);
        squares.add_square(values[row], weight);
        *count = count.wrapping_add(weight);
        Ok(())
    }

    fn merge(&self, ((sum, squares), count): &mut Moments, part: &Moments) -> Result<()> {
        let ((more_sum, more_squares), more_count) = part;
        sum.merge(more_sum);
        squares.merge(more_squares);
        *count = count.wrapping_add(*more_count);
        Ok(())
    }

    fn results(&self, states: &[&Moments]) -> Result<ArrayRef> {
        decimal_array(states.iter().map(|moments| self.result(moments)), &self.result_type)
    }
}
