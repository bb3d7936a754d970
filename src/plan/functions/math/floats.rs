//! The operators of REAL and DOUBLE.
//!
//! NaN and the infinities pass through them. To make an infinity of finite numbers is an overflow, and to make zero of
//! numbers that are not zero is an underflow.

use arrow::array::ArrayRef;

use super::loops::{Native, try_binary, unary};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Overload, function};
use crate::repr::numeric::division_by_zero;

pub(super) fn overflow(what: &str) -> Error {
    Error::new(format!("numeric overflow in {what}: the result is too large for a float")).of(SqlState::Overflow)
}

pub(super) fn underflow(what: &str) -> Error {
    Error::new(format!("numeric underflow in {what}: the result is too near zero for a float")).of(SqlState::Overflow)
}

/// Refuses a result that is zero or infinite only because the type has nothing nearer.
fn check(symbol: char, left: f64, right: f64, result: f64) -> Result<()> {
    let what = match symbol {
        '+' | '-' => "a sum",
        '*' => "a product",
        _ => "a quotient",
    };
    if matches!(symbol, '/' | '%') && right == 0.0 && !left.is_nan() {
        Err(division_by_zero())
    } else if result.is_infinite() && left.is_finite() && right.is_finite() {
        Err(overflow(what))
    } else if matches!(symbol, '*' | '/') && result == 0.0 && left != 0.0 && right != 0.0 && right.is_finite() {
        Err(underflow(what))
    } else {
        Ok(())
    }
}

pub(super) trait Float: Native + Into<f64> + From<f32> {
    fn is_finite(self) -> bool;
}

impl Float for f32 {
    fn is_finite(self) -> bool {
        self.is_finite()
    }
}

impl Float for f64 {
    fn is_finite(self) -> bool {
        self.is_finite()
    }
}

#[inline]
fn operate<const SYMBOL: char, A: Float + Into<R>, B: Float + Into<R>, R: Float>(
    call: &Arguments,
    compute: impl Fn(R, R) -> R,
) -> Result<ArrayRef> {
    let plain = try_binary(call, |left: A, right: B| {
        let (left, right): (R, R) = (left.into(), right.into());
        let (result, zero) = (compute(left, right), R::default());
        let has_vanished = matches!(SYMBOL, '*' | '/') & (result == zero) & (left != zero) & (right != zero);
        (result.is_finite() & !has_vanished).then_some(result)
    });
    let carefully = |left: A, right: B| {
        let result = compute(left.into(), right.into());
        let wide: f64 = result.into();
        check(SYMBOL, left.into(), right.into(), wide)?;
        // The processor's own NaN is negative, and would sort first.
        Ok(if wide.is_nan() { R::from(f32::NAN) } else { result })
    };
    plain.map_or_else(|| call.map2(carefully), Ok)
}

macro_rules! operators {
    ($types:literal, $left:ty, $right:ty, $result:ty) => {
        vec![
            function(concat!("+", $types), |call| operate::<'+', $left, $right, $result>(call, |a, b| a + b)),
            function(concat!("-", $types), |call| operate::<'-', $left, $right, $result>(call, |a, b| a - b)),
            function(concat!("*", $types), |call| operate::<'*', $left, $right, $result>(call, |a, b| a * b)),
            function(concat!("/", $types), |call| operate::<'/', $left, $right, $result>(call, |a, b| a / b)),
            function(concat!("%", $types), |call| operate::<'%', $left, $right, $result>(call, |a, b| a % b)),
        ]
    };
}

macro_rules! signs {
    ($types:literal, $float:ty) => {
        vec![
            function(concat!("+", $types), |call| call.array(0)).infallible(),
            function(concat!("-", $types), |call| unary(call, |a: $float| if a.is_nan() { a } else { -a }))
                .infallible(),
            function(concat!("@", $types), |call| unary(call, <$float>::abs)).infallible(),
            function(concat!("abs", $types), |call| unary(call, <$float>::abs)).infallible(),
        ]
    };
}

pub(super) fn overloads() -> Vec<Overload> {
    [
        operators!("(real, real) -> real", f32, f32, f32),
        operators!("(double, double) -> double", f64, f64, f64),
        operators!("(real, double) -> double", f32, f64, f64),
        operators!("(double, real) -> double", f64, f32, f64),
        signs!("(real) -> real", f32),
        signs!("(double) -> double", f64),
        vec![function("sign(double) -> double", |call| unary(call, sign)).also_called("signum").infallible()],
    ]
    .concat()
}

fn sign(number: f64) -> f64 {
    f64::from(i8::from(number > 0.0) - i8::from(number < 0.0))
}
