//! The trigonometric and hyperbolic functions.

use std::f64::consts::PI;
use std::ops::RangeInclusive;

use arrow::array::ArrayRef;

use super::floats::{overflow, underflow};
use super::loops::unary;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Kernel, Overload, function};
use crate::repr::numeric::to_text;

const DEGREE: f64 = PI / 180.0;
const FINITE: RangeInclusive<f64> = f64::MIN..=f64::MAX;
const UNIT: RangeInclusive<f64> = -1.0..=1.0;

// Rust works these out from logarithms, and differs from PostgreSQL in the last digit.
unsafe extern "C" {
    safe fn asinh(number: f64) -> f64;
    safe fn acosh(number: f64) -> f64;
    safe fn atanh(number: f64) -> f64;
}

pub(super) fn overloads() -> Vec<Overload> {
    let of_one = |name: &str, about, kernel: Kernel| function(format!("{name}(double) -> double"), kernel).about(about);
    vec![
        function("pi() -> double", |call| call.by_row(|_| Ok(PI))).infallible().about("The number π."),
        of_one("degrees", "An angle in radians as degrees.", |call| call.map1(degrees)),
        of_one("radians", "An angle in degrees as radians.", |call| call.map1(radians)),
        of_one("sin", "The sine of radians.", |call| within(call, "sin", FINITE, f64::sin)),
        of_one("cos", "The cosine of radians.", |call| within(call, "cos", FINITE, f64::cos)),
        of_one("tan", "The tangent of radians.", |call| within(call, "tan", FINITE, f64::tan)),
        of_one("cot", "The cotangent of radians.", |call| within(call, "cot", FINITE, |angle| angle.tan().recip())),
        of_one("asin", "The inverse sine, in radians.", |call| within(call, "asin", UNIT, f64::asin)),
        of_one("acos", "The inverse cosine, in radians.", |call| within(call, "acos", UNIT, f64::acos)),
        of_one("atan", "The inverse tangent, in radians.", |call| unary(call, f64::atan)).infallible(),
        function("atan2(double, double) -> double", |call| call.map2(|y: f64, x: f64| Ok(y.atan2(x))))
            .infallible()
            .about("The angle of the point at y and x, in radians."),
        of_one("sind", "The sine of degrees.", |call| within(call, "sind", FINITE, sind)),
        of_one("cosd", "The cosine of degrees.", |call| within(call, "cosd", FINITE, cosd)),
        of_one("tand", "The tangent of degrees.", |call| within(call, "tand", FINITE, |a| slope(sind(a), cosd(a)))),
        of_one("cotd", "The cotangent of degrees.", |call| within(call, "cotd", FINITE, |a| slope(cosd(a), sind(a)))),
        of_one("asind", "The inverse sine, in degrees.", |call| within(call, "asind", UNIT, asind)),
        of_one("acosd", "The inverse cosine, in degrees.", |call| within(call, "acosd", UNIT, acosd)),
        of_one("atand", "The inverse tangent, in degrees.", |call| unary(call, |n: f64| by_eighths(n.atan())))
            .infallible(),
        function("atan2d(double, double) -> double", |call| call.map2(|y: f64, x: f64| Ok(by_eighths(y.atan2(x)))))
            .infallible()
            .about("The angle of the point at y and x, in degrees."),
        of_one("sinh", "The hyperbolic sine.", |call| unary(call, f64::sinh)).infallible(),
        of_one("cosh", "The hyperbolic cosine.", |call| unary(call, f64::cosh)).infallible(),
        of_one("tanh", "The hyperbolic tangent.", |call| unary(call, f64::tanh)).infallible(),
        of_one("asinh", "The inverse hyperbolic sine.", |call| unary(call, |n: f64| asinh(n))).infallible(),
        of_one("acosh", "The inverse hyperbolic cosine.", |call| {
            within(call, "acosh", 1.0..=f64::INFINITY, |n| acosh(n))
        }),
        of_one("atanh", "The inverse hyperbolic tangent.", |call| within(call, "atanh", UNIT, |n| atanh(n))),
    ]
}

fn within(call: &Arguments, name: &str, domain: RangeInclusive<f64>, compute: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    let numbers = call.read::<f64>(0);
    call.by_row(|row| match numbers.get(row) {
        Some(number) if domain.contains(&number) => Ok(Some(compute(number))),
        Some(number) if !number.is_nan() => {
            let shown = to_text(&call.array(0)?.slice(row, 1))?;
            Err(Error::new(format!("{} is out of range for {name}", shown.value(0))).of(SqlState::Overflow))
        }
        nothing => Ok(nothing),
    })
}

fn degrees(radians: f64) -> Result<f64> {
    let degrees = radians / DEGREE;
    if degrees.is_infinite() && radians.is_finite() { Err(overflow("degrees")) } else { Ok(degrees) }
}

fn radians(degrees: f64) -> Result<f64> {
    let radians = degrees * DEGREE;
    if radians == 0.0 && degrees != 0.0 { Err(underflow("radians")) } else { Ok(radians) }
}

// The functions of degrees are exact at 30°, 45°, 60° and 90°. Each is measured against its own value at such an
// angle, so that the rounding of π cancels there.

/// For up to 30°.
fn low_sine(angle: f64) -> f64 {
    (angle * DEGREE).sin() / (30.0 * DEGREE).sin() / 2.0
}

/// For up to 60°.
fn low_cosine(angle: f64) -> f64 {
    1.0 - (1.0 - (angle * DEGREE).cos()) / (1.0 - (60.0 * DEGREE).cos()) / 2.0
}

/// The acute angle with the horizontal, and whether the angle points down, and left.
fn reflected(angle: f64) -> (f64, bool, bool) {
    let turn = angle % 360.0;
    let size = if turn < 0.0 { -turn } else { turn };
    let half = if size > 180.0 { 360.0 - size } else { size };
    (if half > 90.0 { 180.0 - half } else { half }, (turn < 0.0) != (size > 180.0), half > 90.0)
}

fn sind(angle: f64) -> f64 {
    let (acute, is_down, _) = reflected(angle);
    let size = if acute <= 30.0 { low_sine(acute) } else { low_cosine(90.0 - acute) };
    if is_down { -size } else { size }
}

fn cosd(angle: f64) -> f64 {
    let (acute, _, is_left) = reflected(angle);
    let size = if acute <= 60.0 { low_cosine(acute) } else { low_sine(90.0 - acute) };
    if is_left { -size } else { size }
}

/// It is never a negative zero.
fn slope(rise: f64, run: f64) -> f64 {
    rise / run + 0.0
}

fn asind(sine: f64) -> f64 {
    let size = sine.abs();
    let angle =
        if size <= 0.5 { size.asin() / 0.5_f64.asin() * 30.0 } else { 90.0 - size.acos() / 0.5_f64.acos() * 60.0 };
    angle.copysign(sine)
}

fn acosd(cosine: f64) -> f64 {
    if cosine > 0.5 { cosine.acos() / 0.5_f64.acos() * 60.0 } else { 90.0 - asind(cosine) }
}

/// Radians as degrees.
fn by_eighths(angle: f64) -> f64 {
    angle / 1_f64.atan() * 45.0
}
