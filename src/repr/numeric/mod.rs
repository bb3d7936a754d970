//! Integers, decimals and floats: their text, the casts among them, and exact arithmetic on one decimal at a time.

mod arithmetic;
mod convert;
mod decimal;
mod parse;
mod print;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};

pub use arithmetic::{BigDecimal, division_by_zero, underflow};
pub use convert::{convert, decimal_array};
pub use decimal::{Decimal, Decimals, Rounding};
pub use parse::{decimal_literal, from_text};
pub use print::{to_text, write_numeric};

use crate::common::error::Error;
use crate::common::sqlstate::SqlState;
use crate::repr::types::{NUMERIC, sql_name};

/// The most digits that a DECIMAL has, and that NUMERIC has on each side of the point.
pub const MAX_DIGITS: i32 = DECIMAL128_MAX_PRECISION as i32;

/// The DECIMAL that holds every value of an integer type. A decimal type is its own.
pub fn as_decimal(exact: &DataType) -> DataType {
    match exact {
        DataType::Int8 | DataType::UInt8 => DataType::Decimal128(3, 0),
        DataType::Int16 | DataType::UInt16 => DataType::Decimal128(5, 0),
        DataType::Int32 | DataType::UInt32 => DataType::Decimal128(10, 0),
        DataType::Int64 => DataType::Decimal128(19, 0),
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(*precision, *scale)
        }
        DataType::Decimal128(..) | DataType::Decimal256(..) => exact.clone(),
        _ => NUMERIC,
    }
}

/// How many digits an integer or decimal type has before the point, and after it.
pub fn digits_of(exact: &DataType) -> (i32, i32) {
    match as_decimal(exact) {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            (i32::from(precision) - i32::from(scale), i32::from(scale))
        }
        _ => (MAX_DIGITS, MAX_DIGITS),
    }
}

/// The DECIMAL with so many digits before and after the point, if there is one.
pub fn decimal_with(whole: i32, scale: i32) -> Option<DataType> {
    let scale = scale.max(0);
    let precision = whole.max(0).saturating_add(scale).max(1);
    (precision <= MAX_DIGITS).then_some(DataType::Decimal128(precision as u8, scale as i8))
}

/// The narrowest type that holds every value of both, which are integers or decimals.
pub fn common_decimal(left: &DataType, right: &DataType) -> DataType {
    let (left, right) = (digits_of(left), digits_of(right));
    decimal_with(left.0.max(right.0), left.1.max(right.1)).unwrap_or(NUMERIC)
}

/// Says that a type has no room for a value.
pub fn out_of_range(value: impl std::fmt::Display, data_type: &DataType) -> Error {
    let value = value.to_string();
    let message = format!("{} is out of range for {}", crate::common::text::shorten(&value, 60), sql_name(data_type));
    let error = Error::new(message).of(SqlState::Overflow);
    match *data_type {
        NUMERIC => error.help("NUMERIC has 38 digits on each side of the point; DOUBLE has a wider range"),
        _ => error,
    }
}
