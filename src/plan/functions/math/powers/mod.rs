//! Powers, roots and logarithms.

mod decimals;
mod series;

use arrow::array::ArrayRef;

use super::floats::{overflow, underflow};
use super::loops::unary;
use super::undefined;
use crate::common::error::Result;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Overload, function};
use crate::repr::numeric::{Decimal, division_by_zero};

pub(super) fn overloads() -> Vec<Overload> {
    let log10 = |call: &Arguments| call.map1(|number| decimals::log(Decimal::new(10, 0), number));
    vec![
        function("^(double, double) -> double", |call| call.map2(power)),
        function("^(numeric, numeric) -> numeric", |call| call.map2(decimals::power)),
        function("power(double, double) -> double", |call| call.map2(power))
            .also_called("pow")
            .about("The first number raised to the power of the second."),
        function("power(numeric, numeric) -> numeric", |call| call.map2(decimals::power)).also_called("pow"),
        function("|/(double) -> double", |call| call.map1(sqrt)),
        function("sqrt(double) -> double", |call| call.map1(sqrt)).about("The square root."),
        function("sqrt(numeric) -> numeric", |call| call.map1(decimals::sqrt)),
        function("||/(double) -> double", |call| unary(call, f64::cbrt)).infallible(),
        function("cbrt(double) -> double", |call| unary(call, f64::cbrt)).infallible().about("The cube root."),
        function("exp(double) -> double", |call| call.map1(exp)).about("e raised to a power."),
        function("exp(numeric) -> numeric", |call| call.map1(decimals::exp)),
        function("ln(double) -> double", |call| logarithms(call, f64::ln)).about("The natural logarithm."),
        function("ln(numeric) -> numeric", |call| call.map1(decimals::ln)),
        function("log(double) -> double", |call| logarithms(call, f64::log10))
            .about("The logarithm to base 10, or to the base that is given first."),
        function("log(numeric) -> numeric", log10),
        function("log(numeric, numeric) -> numeric", |call| call.map2(decimals::log)),
        function("log(double, double) -> double", |call| call.map2(log)).extension(),
        function("log10(double) -> double", |call| logarithms(call, f64::log10)).about("The logarithm to base 10."),
        function("log10(numeric) -> numeric", log10),
        function("log2(double) -> double", |call| logarithms(call, f64::log2)).about("The logarithm to base 2."),
    ]
}

fn check_power(base: f64, exponent: f64, is_whole: bool) -> Result<()> {
    if base == 0.0 && exponent < 0.0 {
        Err(undefined("zero raised to a negative power"))
    } else if base < 0.0 && !is_whole {
        Err(undefined("a negative number raised to a fractional power"))
    } else {
        Ok(())
    }
}

fn check_root(number: f64) -> Result<()> {
    if number < 0.0 { Err(undefined("the square root of a negative number")) } else { Ok(()) }
}

fn check_logarithm(number: f64) -> Result<()> {
    if number == 0.0 {
        Err(undefined("the logarithm of zero"))
    } else if number < 0.0 {
        Err(undefined("the logarithm of a negative number"))
    } else {
        Ok(())
    }
}

/// Of a result that is truly neither zero nor infinite.
fn in_range(result: f64, name: &str) -> Result<f64> {
    if result.is_infinite() {
        Err(overflow(name))
    } else if result == 0.0 {
        Err(underflow(name))
    } else {
        Ok(result)
    }
}

fn power(base: f64, exponent: f64) -> Result<f64> {
    check_power(base, exponent, exponent.is_nan() || exponent.floor() == exponent)?;
    let result = base.powf(exponent);
    if base != 0.0 && base.is_finite() && exponent.is_finite() { in_range(result, "power") } else { Ok(result) }
}

fn sqrt(number: f64) -> Result<f64> {
    check_root(number).map(|()| number.sqrt())
}

fn exp(number: f64) -> Result<f64> {
    if number.is_finite() { in_range(number.exp(), "exp") } else { Ok(number.exp()) }
}

fn logarithms(call: &Arguments, logarithm: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    call.map1(|number| check_logarithm(number).map(|()| logarithm(number)))
}

fn log(base: f64, number: f64) -> Result<f64> {
    check_logarithm(base)?;
    check_logarithm(number)?;
    if base == 1.0 { Err(division_by_zero()) } else { Ok(number.log(base)) }
}
