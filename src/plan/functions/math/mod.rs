//! Arithmetic, and the functions of numbers. Overflow, underflow and division by zero are errors for every type.

mod buckets;
mod decimals;
mod floats;
mod integers;
mod loops;
mod patterns;
mod powers;
mod rounding;
mod trigonometry;

use super::overload::Overload;
use crate::common::error::Error;
use crate::common::sqlstate::SqlState;

pub(super) fn overloads() -> Vec<Overload> {
    [
        integers::overloads(),
        decimals::overloads(),
        floats::overloads(),
        rounding::overloads(),
        powers::overloads(),
        trigonometry::overloads(),
        buckets::overloads(),
        patterns::overloads(),
    ]
    .concat()
}

/// Says that a function has no value for its arguments.
fn undefined(what: &str) -> Error {
    Error::new(format!("{what} is undefined")).of(SqlState::BadData)
}
