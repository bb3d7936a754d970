//! The operators of decimals, and their functions that are exact.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, i256};
use num_bigint::BigInt;

use super::loops::try_binary;
use crate::common::error::{Explained, Result};
use crate::plan::functions::arguments::{Argument, Arguments};
use crate::plan::functions::overload::{Operand, Overload, function};
use crate::repr::numeric::{
    BigDecimal, Decimal, MAX_DIGITS, common_decimal, convert, decimal_with, digits_of, division_by_zero,
};
use crate::repr::types::NUMERIC;

/// A DECIMAL(38,s) of a larger scale would leave too few whole digits.
const MAX_CHECKED_SCALE: i32 = 18;

pub(super) fn overloads() -> Vec<Overload> {
    let same = |operands: &[Operand]| Ok(operands[0].data_type.clone());
    let abs = |call: &Arguments| call.map1(|number: Decimal| Ok(number.abs()));
    let remainder = |call: &Arguments| call.map2(Decimal::remainder);
    vec![
        function("+(numeric, numeric) -> numeric", add::<false>).typed(sum_type),
        function("-(numeric, numeric) -> numeric", add::<true>).typed(sum_type),
        function("*(numeric, numeric) -> numeric", multiply).typed(product_type),
        function("/(numeric, numeric) -> numeric", |call| call.map2(Decimal::divided_by)),
        function("%(numeric, numeric) -> numeric", remainder).typed(remainder_type),
        function("+(numeric) -> numeric", |call| call.array(0)).typed(same).infallible(),
        function("-(numeric) -> numeric", negate).typed(same).infallible(),
        function("@(numeric) -> numeric", abs).typed(same).infallible(),
        function("abs(numeric) -> numeric", abs).typed(same).infallible().about("A number without its sign."),
        function("sign(numeric) -> numeric", |call| call.map1(|number: Decimal| Ok(number.units.signum().as_i128())))
            .typed(|_| Ok(DataType::Decimal128(1, 0)))
            .also_called("signum")
            .infallible()
            .about("-1, 0 or 1, as a number is negative, zero or positive."),
        function("mod(numeric, numeric) -> numeric", remainder)
            .typed(remainder_type)
            .about("The remainder of a division, with the sign of the dividend."),
        function("div(numeric, numeric) -> numeric", |call| call.map2(whole_quotient))
            .typed(|_| Ok(fitting(MAX_DIGITS, 0)))
            .about("A quotient without its fraction."),
        function("gcd(numeric, numeric) -> numeric", |call| call.map2(gcd))
            .typed(|operands| Ok(common_decimal(&operands[0].data_type, &operands[1].data_type)))
            .about("The greatest common divisor."),
        function("lcm(numeric, numeric) -> numeric", |call| call.map2(lcm))
            .typed(|operands| Ok(of_both(operands, |left, right| (MAX_DIGITS, left.1.max(right.1)))))
            .about("The least common multiple."),
        function("scale(numeric) -> integer", |call| call.map1(|number: Decimal| Ok(number.scale.max(0))))
            .infallible()
            .about("How many places a decimal is shown with."),
        function("min_scale(numeric) -> integer", |call| {
            call.map1(|number: Decimal| Ok(number.trimmed().scale.max(0)))
        })
        .infallible()
        .about("How many places a decimal has without its trailing zeros."),
        function("trim_scale(numeric) -> numeric", |call| convert(&call.array(0)?, &NUMERIC))
            .about("A decimal without its trailing zeros."),
    ]
}

/// The type of results that have so many digits. If no DECIMAL has them all, each value is checked.
pub(super) fn fitting(whole: i32, scale: i32) -> DataType {
    let whole = if scale <= MAX_CHECKED_SCALE { whole.min(MAX_DIGITS - scale.max(0)) } else { whole };
    decimal_with(whole, scale).unwrap_or(NUMERIC)
}

/// `digits` gives those of the result before and after the point, from those of the operands.
fn of_both(operands: &[Operand], digits: impl Fn((i32, i32), (i32, i32)) -> (i32, i32)) -> DataType {
    if operands.iter().any(|operand| operand.data_type == NUMERIC) {
        return NUMERIC;
    }
    let (whole, scale) = digits(digits_of(&operands[0].data_type), digits_of(&operands[1].data_type));
    fitting(whole, scale)
}

fn sum_type(operands: &[Operand]) -> Result<DataType> {
    Ok(of_both(operands, |left, right| (left.0.max(right.0) + 1, left.1.max(right.1))))
}

fn product_type(operands: &[Operand]) -> Result<DataType> {
    Ok(of_both(operands, |left, right| (left.0 + right.0, left.1 + right.1)))
}

fn remainder_type(operands: &[Operand]) -> Result<DataType> {
    Ok(of_both(operands, |left, right| (left.0.min(right.0), left.1.max(right.1))))
}

/// Most units fit 64 bits, and their product needs no check.
#[inline]
fn product(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

fn scale_of(call: &Arguments, at: usize) -> i32 {
    digits_of(call.values[at].array.data_type()).1
}

/// The scale of a result that is a Decimal128, and the least units that are too many for it.
fn narrow_result(call: &Arguments) -> Option<(i32, u128)> {
    let DataType::Decimal128(precision, scale) = *call.result else { return None };
    Some((scale.into(), 10_u128.pow(precision.into())))
}

fn add<const SUBTRACTS: bool>(call: &Arguments) -> Result<ArrayRef> {
    let carefully = |left: Decimal, right: Decimal| left.plus(if SUBTRACTS { right.negated() } else { right });
    let plain = if *call.result == NUMERIC { add_numeric::<SUBTRACTS>(call) } else { add_narrow::<SUBTRACTS>(call) };
    plain.map_or_else(|| call.map2(carefully), Ok)
}

fn add_narrow<const SUBTRACTS: bool>(call: &Arguments) -> Option<ArrayRef> {
    let (scale, limit) = narrow_result(call)?;
    let add = |left: i128, right: i128| {
        let sum = if SUBTRACTS { left.checked_sub(right) } else { left.checked_add(right) };
        sum.filter(|sum| sum.unsigned_abs() < limit)
    };
    let factor = |at| 10_i128.checked_pow(u32::try_from(scale - scale_of(call, at)).ok()?);
    match (factor(0)?, factor(1)?) {
        (1, 1) => try_binary(call, add),
        (first, second) => try_binary(call, |left, right| add(product(left, first)?, product(right, second)?)),
    }
}

fn add_numeric<const SUBTRACTS: bool>(call: &Arguments) -> Option<ArrayRef> {
    let widen = |value: &Argument| Some(Argument { array: convert(&value.array, &NUMERIC).ok()?, ..*value });
    let values = [widen(&call.values[0])?, widen(&call.values[1])?];
    let limit = i256::from(10).wrapping_pow(2 * MAX_DIGITS as u32);
    try_binary(&Arguments { values: &values, ..*call }, |left: i256, right: i256| {
        let sum = if SUBTRACTS { left.checked_sub(right) } else { left.checked_add(right) };
        sum.filter(|sum| sum.wrapping_abs() < limit)
    })
}

fn multiply(call: &Arguments) -> Result<ArrayRef> {
    let exact = narrow_result(call).filter(|(scale, _)| *scale == scale_of(call, 0) + scale_of(call, 1));
    let plain = exact.and_then(|(_, limit)| {
        try_binary(call, |left, right| product(left, right).filter(|units| units.unsigned_abs() < limit))
    });
    plain.map_or_else(|| call.map2(Decimal::times), Ok)
}

fn negate(call: &Arguments) -> Result<ArrayRef> {
    arrow::compute::kernels::numeric::neg(&call.array(0)?).explained()
}

fn whole_quotient(dividend: Decimal, divisor: Decimal) -> Result<Decimal> {
    if divisor.is_zero() {
        return Err(division_by_zero());
    }
    let (dividend, divisor, _) = BigDecimal::from(dividend).aligned(&divisor.into());
    BigDecimal::new(dividend / divisor, 0).narrow()
}

fn common_divisor(mut left: BigInt, mut right: BigInt) -> BigInt {
    while right != BigInt::ZERO {
        left %= &right;
        std::mem::swap(&mut left, &mut right);
    }
    left
}

fn gcd(left: Decimal, right: Decimal) -> Result<Decimal> {
    let (left, right, scale) = BigDecimal::from(left.abs()).aligned(&right.abs().into());
    BigDecimal::new(common_divisor(left, right), scale).narrow()
}

fn lcm(left: Decimal, right: Decimal) -> Result<Decimal> {
    let (left, right, scale) = BigDecimal::from(left.abs()).aligned(&right.abs().into());
    let multiple = (&left * &right).checked_div(&common_divisor(left, right));
    BigDecimal::new(multiple.unwrap_or_default(), scale).narrow()
}
