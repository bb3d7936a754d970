//! to_char and to_number, with PostgreSQL's patterns for numbers and the symbols of the C locale.

mod pattern;
mod read;
mod write;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;

use crate::common::error::Result;
use crate::plan::functions::arguments::{Arguments, Input, Output};
use crate::plan::functions::growth::Growth;
use crate::plan::functions::overload::{Kernel, Overload, function};
use crate::repr::numeric::{Decimal, from_text};
use crate::repr::types::NUMERIC;
use pattern::Pattern;
use write::Number;

pub(super) fn overloads() -> Vec<Overload> {
    // `RN` gives 15 characters.
    let to_char = |number: &str, kernel: Kernel| {
        function(format!("to_char({number}, text) -> text"), kernel).growing(Growth::Linear(8))
    };
    vec![
        to_char("integer", |call| to_text(call, |number: i32| Number::Exact(Decimal::new(number, 0)))),
        to_char("bigint", |call| to_text(call, |number: i64| Number::Exact(Decimal::new(number, 0)))),
        to_char("numeric", |call| to_text(call, Number::Exact)),
        to_char("real", |call| to_text(call, |number: f32| Number::Float(number.into(), f32::DIGITS as usize))),
        to_char("double", |call| to_text(call, |number: f64| Number::Float(number, f64::DIGITS as usize))),
        function("to_number(text, text) -> numeric", to_number).about("Reads a number from text, by a pattern."),
    ]
}

/// Computes each row from its first argument and its pattern, which is parsed once if it is constant.
fn by_pattern<'a, A: Input<'a>, R: Output>(
    call: &Arguments<'a>,
    compute: impl Fn(A, &Pattern) -> Result<R>,
) -> Result<ArrayRef> {
    let mut constant = None;
    call.map2(|value: A, written: &str| match &constant {
        Some(pattern) => compute(value, pattern),
        None if call.values[1].is_constant => compute(value, constant.insert(Pattern::parse(written)?)),
        None => compute(value, &Pattern::parse(written)?),
    })
}

fn to_text<'a, A: Input<'a>>(call: &Arguments<'a>, number: impl Fn(A) -> Number) -> Result<ArrayRef> {
    by_pattern(call, |value, pattern| write::write(number(value), pattern))
}

fn to_number(call: &Arguments) -> Result<ArrayRef> {
    let numerals = by_pattern(&Arguments { result: &DataType::Utf8, ..*call }, read::read)?;
    from_text(numerals.as_string(), &NUMERIC)
}
