//! Casts among integers, decimals and floats.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, Decimal128Array, Decimal256Array, NullBufferBuilder, PrimitiveArray,
    downcast_integer, downcast_integer_array,
};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};

use super::decimal::{Decimal, Decimals, power_of_ten};
use super::parse::not_finite;
use super::print::{Float, with_digits, write_float};
use super::{as_decimal, digits_of, out_of_range, to_text};
use crate::common::error::{Error, Result};
use crate::repr::types;

/// A decimal is rounded half away from zero, and a float half to even. What is then out of range is an error.
pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    macro_rules! to_integers {
        ($integer:ty) => {
            to_integers::<$integer>(array)
        };
    }
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        (DataType::Float32, DataType::Float64) => types::cast(array, to),
        (_, DataType::Float32 | DataType::Float64) if from.is_integer() => types::cast(array, to),
        (DataType::Float64, DataType::Float32) => {
            let doubles = array.as_primitive::<Float64Type>().values();
            each::<Float32Type>(array, to, |row| narrowed(doubles[row] as f32, doubles[row]))
        }
        (DataType::Float32, _) if to.is_decimal() => float_decimals(array.as_primitive::<Float32Type>(), to),
        (DataType::Float64, _) if to.is_decimal() => float_decimals(array.as_primitive::<Float64Type>(), to),
        _ if to.is_integer() => downcast_integer! {
            to => (to_integers),
            _ => types::cast(array, to),
        },
        _ if from.is_integer() => convert(&integer_decimals(array)?, to),
        (DataType::Decimal128(..) | DataType::Decimal256(..), _) => from_decimals(array, to),
        _ => types::cast(array, to),
    }
}

/// Rounds values to a decimal type. One that is too large for it is an error.
pub fn decimal_array(values: impl Iterator<Item = Result<Option<Decimal>>>, to: &DataType) -> Result<ArrayRef> {
    let digits = digits_of(to);
    let mut units = Vec::with_capacity(values.size_hint().0);
    let mut nulls = NullBufferBuilder::new(units.capacity());
    for value in values {
        let value = value?;
        nulls.append(value.is_some());
        let value = value.unwrap_or_default();
        units.push(value.stored(digits).ok_or_else(|| out_of_range(value, to))?);
    }
    Ok(match to {
        DataType::Decimal128(..) => {
            let units = units.iter().map(|units| units.as_i128()).collect();
            Arc::new(Decimal128Array::new(units, nulls.finish()).with_data_type(to.clone()))
        }
        DataType::Decimal256(..) => {
            Arc::new(Decimal256Array::new(units.into(), nulls.finish()).with_data_type(to.clone()))
        }
        _ => return Err(Error::internal(format!("{to} is not a type of decimals"))),
    })
}

/// Converts each row. One that gives nothing is out of range, unless it is NULL.
fn each<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    to: &DataType,
    convert: impl Fn(usize) -> Option<T::Native>,
) -> Result<ArrayRef> {
    let mut unfit = None;
    let values = (0..array.len()).map(|row| {
        convert(row).unwrap_or_else(|| {
            unfit = unfit.or(array.is_valid(row).then_some(row));
            T::Native::default()
        })
    });
    let values = values.collect();
    match unfit {
        Some(row) => Err(out_of_range(to_text(&array.slice(row, 1))?.value(0), to)),
        None => Ok(Arc::new(PrimitiveArray::<T>::new(values, array.nulls().cloned()).with_data_type(to.clone()))),
    }
}

/// A real, unless it has become zero or infinite where the double was not.
fn narrowed(real: f32, double: f64) -> Option<f32> {
    (real.is_infinite() == double.is_infinite() && (real == 0.0) == (double == 0.0)).then_some(real)
}

fn to_integers<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(array: &ArrayRef) -> Result<ArrayRef> {
    let to = &T::DATA_TYPE;
    let fit = |whole: i128| T::Native::try_from(whole).ok();
    downcast_integer_array!(
        array => {
            let integers = array.values();
            let array: ArrayRef = Arc::new(array.clone());
            each::<T>(&array, to, |row| fit(integers[row].into()))
        }
        DataType::Decimal128(..) | DataType::Decimal256(..) => {
            let decimals = Decimals::of(array);
            each::<T>(array, to, |row| fit(decimals.get(row).to_i128()?))
        }
        _ => {
            let doubles = types::cast(array, &DataType::Float64)?;
            let doubles = doubles.as_primitive::<Float64Type>().values();
            each::<T>(array, to, |row| fit(doubles[row].round_ties_even() as i128).filter(|_| !doubles[row].is_nan()))
        }
    )
}

fn integer_decimals(array: &ArrayRef) -> Result<ArrayRef> {
    let decimals: Decimal128Array = downcast_integer_array!(
        array => array.unary(i128::from),
        other => return Err(Error::internal(format!("{other} is not a type of integers")))
    );
    Ok(Arc::new(decimals.with_data_type(as_decimal(array.data_type()))))
}

/// Only the digits that a float is sure to hold are taken, so that 2.675 is not 2.67499….
fn float_decimals<T: ArrowPrimitiveType<Native: Float>>(floats: &PrimitiveArray<T>, to: &DataType) -> Result<ArrayRef> {
    let (whole, _) = digits_of(to);
    let decimal = |float: T::Native| {
        let wide: f64 = float.into();
        let decimal = wide.is_finite().then(|| with_digits(float, T::Native::DIGITS).trimmed());
        decimal.filter(|decimal| decimal.is_zero() || decimal.magnitude() < whole).ok_or_else(|| {
            let mut text = String::new();
            write_float(&mut text, float);
            if wide.is_finite() { out_of_range(text, to) } else { not_finite(&text) }
        })
    };
    decimal_array(floats.iter().map(|float| float.map(decimal).transpose()), to)
}

fn from_decimals(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let decimals = Decimals::of(array);
    match (decimals, to) {
        (_, DataType::Float64) => each::<Float64Type>(array, to, |row| Some(decimals.get(row).to_f64())),
        (_, DataType::Float32) => each::<Float32Type>(array, to, |row| {
            let decimal = decimals.get(row);
            narrowed(decimal.to_f32(), if decimal.is_zero() { 0.0 } else { 1.0 })
        }),
        (Decimals::Narrow(..), DataType::Decimal128(..)) if let Some(widened) = widened(array, to) => Ok(widened),
        _ => decimal_array((0..array.len()).map(|row| Ok(array.is_valid(row).then(|| decimals.get(row)))), to),
    }
}

/// A cast that no value can fail, as those are that bring operands to one type.
fn widened(array: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let (from_digits, to_digits) = (digits_of(array.data_type()), digits_of(to));
    let factor = power_of_ten(to_digits.1 - from_digits.1).filter(|_| to_digits.0 >= from_digits.0)?.to_i128()?;
    let decimals = array.as_primitive::<Decimal128Type>();
    let widened = if factor == 1 { decimals.clone() } else { decimals.unary(|units| units.wrapping_mul(factor)) };
    Some(Arc::new(widened.with_data_type(to.clone())))
}
