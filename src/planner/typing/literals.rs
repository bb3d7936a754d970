//! The values of literals.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, Value};

use super::Typed;
use super::casts::{convert, written_cast};
use super::resolve::call;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::types::INTERVAL;
use crate::repr::{ColumnType, Modifier, datetime, numeric};

pub(super) fn literal(value: &Value) -> Result<Typed> {
    match value {
        Value::Number(digits, _) => number(digits),
        Value::SingleQuotedString(text)
        | Value::EscapedStringLiteral(text)
        | Value::UnicodeStringLiteral(text)
        | Value::NationalStringLiteral(text)
        | Value::DoubleQuotedString(text) => Ok(Typed::untyped(text.as_str())),
        Value::DollarQuotedString(quoted) => Ok(Typed::untyped(quoted.value.as_str())),
        Value::HexStringLiteral(digits) => convert(Typed::untyped(format!("\\x{digits}")), &DataType::Binary),
        Value::Boolean(value) => Ok(Typed::literal(*value)),
        Value::Null => Ok(Typed::untyped(ScalarValue::Null)),
        other => Err(Error::unsupported(format!("the literal {other}"))),
    }
}

/// The first of INT, BIGINT and DECIMAL that holds it. What no DECIMAL holds, such as `1e300`, is a DOUBLE.
pub(super) fn number(digits: &str) -> Result<Typed> {
    if let Ok(whole) = digits.parse::<i64>() {
        return Ok(i32::try_from(whole).map_or(Typed::literal(whole), Typed::literal));
    }
    match numeric::decimal_literal(digits) {
        Err(error) if error.state() == SqlState::Overflow => convert(Typed::untyped(digits), &DataType::Float64),
        decimal => decimal.map(Typed::literal),
    }
}

/// `amount` is the value between INTERVAL and its fields. It can be a number, or computed, as in Flink.
pub(super) fn interval(written: &ast::Interval, amount: Typed) -> Result<Typed> {
    let word = |field: &ast::DateTimeField| field.to_string().to_lowercase().trim_end_matches('s').to_owned();
    let fields = written.leading_field.iter().chain(&written.last_field).map(word).collect::<Vec<_>>().join(" to ");
    let is_standard =
        ["", "year", "month", "day", "hour", "minute", "second"].contains(&&*fields) || fields.contains(' ');
    let of_text = |text: &str| match is_standard {
        true => {
            Ok(Typed::literal(ScalarValue::IntervalMonthDayNano(Some(datetime::qualified_interval(text, &fields)?))))
        }
        false => convert(Typed::untyped(format!("{text} {fields}")), &INTERVAL),
    };
    let value = match amount.expr.as_literal().and_then(ScalarValue::try_as_str) {
        Some(Some(text)) => of_text(text)?,
        _ if fields.is_empty() && !amount.data_type.is_numeric() => convert(amount, &INTERVAL)?,
        _ => call("*", vec![of_text("1")?, amount])?,
    };
    let digits = written.fractional_seconds_precision.or(written.leading_precision.filter(|_| fields == "second"));
    let modifier = digits.filter(|&digits| digits < 6).map(|digits| Modifier::Fraction(digits as u8));
    written_cast(value, &ColumnType { data_type: INTERVAL, modifier }, true)
}
