//! The operators and functions of SMALLINT, INT and BIGINT.

use std::fmt::Display;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::loops::{Native, try_binary, try_unary, unary};
use super::undefined;
use crate::common::error::{Error, Result};
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Overload, function};
use crate::repr::numeric::division_by_zero;

/// `compute` gives nothing on overflow, or for a divisor of zero.
#[inline]
fn operate<A: Native + Display, B: Native + Display>(
    call: &Arguments,
    symbol: &str,
    compute: impl Fn(A, B) -> Option<A>,
) -> Result<ArrayRef> {
    let fault = |left, right| match right == B::default() {
        true => division_by_zero(),
        false => Error::overflow(format!("{left} {symbol} {right}")),
    };
    match try_binary(call, &compute) {
        Some(results) => Ok(results),
        None => call.map2(|left, right| compute(left, right).ok_or_else(|| fault(left, right))),
    }
}

#[inline]
fn apply<N: Native + Display>(call: &Arguments, name: &str, compute: impl Fn(N) -> Option<N>) -> Result<ArrayRef> {
    match try_unary(call, &compute) {
        Some(results) => Ok(results),
        None => call.map1(|number| compute(number).ok_or_else(|| Error::overflow(format!("{name}({number})")))),
    }
}

macro_rules! operators {
    ($sql:literal, $integer:ty, shifted as $register:ty) => {{
        type N = $integer;
        let infix = |name: &str, kernel| function(format!("{name}({0}, {0}) -> {0}", $sql), kernel);
        let prefix = |name: &str, kernel| function(format!("{name}({0}) -> {0}", $sql), kernel);
        let shift = |name: &str, kernel| function(format!("{name}({0}, integer) -> {0}", $sql), kernel).infallible();
        let remainder = |call: &Arguments| operate(call, "%", |a: N, b: N| (b != 0).then(|| a.wrapping_rem(b)));
        vec![
            infix("+", |call| operate(call, "+", N::checked_add)),
            infix("-", |call| operate(call, "-", N::checked_sub)),
            infix("*", |call| operate(call, "*", N::checked_mul)),
            infix("/", |call| operate(call, "/", N::checked_div)),
            infix("%", remainder),
            infix("mod", remainder),
            infix("&", |call| operate(call, "&", |a: N, b: N| Some(a & b))).infallible(),
            infix("|", |call| operate(call, "|", |a: N, b: N| Some(a | b))).infallible(),
            infix("#", |call| operate(call, "#", |a: N, b: N| Some(a ^ b))).infallible(),
            // As in PostgreSQL, the distance is taken modulo the width of the processor's register.
            shift("<<", |call| {
                operate(call, "<<", |a: N, by: i32| Some(<$register>::from(a).wrapping_shl(by as u32) as N))
            }),
            shift(">>", |call| {
                operate(call, ">>", |a: N, by: i32| Some(<$register>::from(a).wrapping_shr(by as u32) as N))
            }),
            prefix("~", |call| unary(call, |a: N| !a)).infallible(),
            prefix("+", |call| call.array(0)).infallible(),
            prefix("-", |call| apply(call, "-", N::checked_neg)),
            prefix("@", |call| apply(call, "abs", N::checked_abs)),
            prefix("abs", |call| apply(call, "abs", N::checked_abs)),
        ]
    }};
}

pub(super) fn overloads() -> Vec<Overload> {
    let functions = vec![
        function("gcd(integer, integer) -> integer", |call| of_divisors::<i32>(call, "gcd", gcd)),
        function("gcd(bigint, bigint) -> bigint", |call| of_divisors::<i64>(call, "gcd", gcd)),
        function("lcm(integer, integer) -> integer", |call| of_divisors::<i32>(call, "lcm", lcm)),
        function("lcm(bigint, bigint) -> bigint", |call| of_divisors::<i64>(call, "lcm", lcm)),
        function("factorial(bigint) -> numeric", |call| call.map1(factorial))
            .typed(|_| Ok(DataType::Decimal128(38, 0)))
            .about("The product of the whole numbers from 1 to a number, which is at most 33."),
    ];
    [
        operators!("smallint", i16, shifted as i32),
        operators!("integer", i32, shifted as i32),
        operators!("bigint", i64, shifted as i64),
        functions,
    ]
    .concat()
}

fn of_divisors<N>(call: &Arguments, name: &str, compute: fn(u64, u64) -> u128) -> Result<ArrayRef>
where
    N: Native + Display + Into<i64> + TryFrom<u128>,
{
    call.map2(|left: N, right: N| {
        let result = compute(left.into().unsigned_abs(), right.into().unsigned_abs());
        N::try_from(result).map_err(|_| Error::overflow(format!("{name}({left}, {right})")))
    })
}

fn gcd(mut left: u64, mut right: u64) -> u128 {
    while right != 0 {
        (left, right) = (right, left % right);
    }
    left.into()
}

fn lcm(left: u64, right: u64) -> u128 {
    (u128::from(left) * u128::from(right)).checked_div(gcd(left, right)).unwrap_or(0)
}

fn factorial(number: i64) -> Result<i128> {
    if number < 0 {
        return Err(undefined("the factorial of a negative number"));
    }
    let product = (1..=i128::from(number)).try_fold(1, i128::checked_mul);
    product.ok_or_else(|| Error::overflow(format!("factorial({number})")).help("a decimal has at most 38 whole digits"))
}
