//! Casts, written or implied, and the type that several values have in common.

use arrow::datatypes::{DataType, Field};
use datafusion_common::ScalarValue;

use super::Typed;
use super::fold::fold;
use super::resolve;
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{Cast, CastRules, Expr};
use crate::repr::object_id::underlying_type;
use crate::repr::types::{NUMERIC, check_size, holds, is_exact, normalised, sql_name};
use crate::repr::{self, Coercion, ColumnType, Modifier, coercion, numeric};

/// Without asking whether the cast is allowed here. An untyped literal that is no value of the type is refused at once.
pub fn convert(value: Typed, to: &DataType) -> Result<Typed> {
    if let Some(parameter) = &value.parameter {
        parameter.get_or_init(|| to.clone());
    }
    let expr = match value.expr {
        same if value.data_type == *to => same,
        Expr::Literal(literal) => match cast_literal(&literal, to) {
            Ok(converted) => Expr::Literal(converted),
            Err(error) if value.is_untyped => return Err(error),
            Err(_) => Expr::Literal(literal).cast(to.clone()),
        },
        other => other.cast(to.clone()),
    };
    Ok(Typed::new(expr, to.clone()))
}

pub(super) fn cast_literal(literal: &ScalarValue, to: &DataType) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&repr::cast(&literal.to_array().explained()?, to)?, 0).explained()
}

/// In the one layout that kernels take its type in.
pub(super) fn normalise(value: Typed) -> Result<Typed> {
    match normalised(&value.data_type) {
        same if same == value.data_type => Ok(value),
        other => convert(value, &other),
    }
}

/// An untyped value that nothing gives a type is text.
pub(super) fn settled(value: Typed) -> Result<Typed> {
    if value.is_untyped { convert(value, &DataType::Utf8) } else { Ok(value) }
}

/// As a decimal that has all its digits, and no more than it needs.
pub(super) fn to_decimal(value: Typed) -> Result<Typed> {
    match (&value.expr, &value.data_type) {
        (Expr::Literal(literal), DataType::Utf8) if let Some(Some(text)) = literal.try_as_str() => {
            numeric::decimal_literal(text.trim_ascii()).map(Typed::literal)
        }
        (Expr::Literal(literal), whole) if whole.is_integer() && !literal.is_null() => {
            numeric::decimal_literal(&literal.to_string()).map(Typed::literal)
        }
        (_, DataType::Decimal128(..)) => Ok(value),
        (_, whole) if whole.is_integer() => convert(value.clone(), &numeric::as_decimal(whole)),
        _ => convert(value, &NUMERIC),
    }
}

pub(super) fn require(value: Typed, to: &DataType, place: &str) -> Result<Typed> {
    if value.is_untyped || coercion(&value.data_type, to) == Some(Coercion::Implicit) {
        return convert(value, to);
    }
    let (wanted, found) = (sql_name(to), sql_name(&value.data_type));
    Err(Error::new(format!("{place} takes {wanted}, not {found}")).of(SqlState::WrongType))
}

/// CAST or, unless `is_strict`, TRY_CAST.
pub fn written_cast(value: Typed, to: &ColumnType, is_strict: bool) -> Result<Typed> {
    let ColumnType { data_type, modifier } = to;
    if !value.is_untyped && coercion(&value.data_type, data_type).is_none() {
        let (from, to) = (sql_name(&value.data_type), sql_name(data_type));
        let error = Error::new(format!("{from} cannot be cast to {to}")).of(SqlState::WrongType);
        return Err(match value.data_type.is_numeric() && matches!(data_type, DataType::Timestamp(..)) {
            true => error.help("to_timestamp takes seconds since 1970, and to_timestamp_millis milliseconds"),
            false => error,
        });
    }
    let converted = if *data_type == NUMERIC && (is_exact(&value.data_type) || is_strict && value.is_untyped) {
        to_decimal(value)?
    } else if is_strict && value.parameter.is_none() && holds(data_type, &DataType::is_decimal) {
        // A precision is a modifier, which fails only where it is applied.
        convert(Typed { is_untyped: false, ..value }, data_type)?
    } else if is_strict || value.data_type == *data_type || value.parameter.is_some() {
        convert(value, data_type)?
    } else {
        let cast = Cast { value: value.expr, to: data_type.clone(), is_strict, rules: CastRules::Postgres };
        Typed::new(fold(Expr::Cast(Box::new(cast))), data_type.clone())
    };
    let (function, size) = match *modifier {
        None => return Ok(converted),
        Some(Modifier::Varying(length)) => ("as_varchar", length),
        Some(Modifier::Padded(length)) => ("as_char", length),
        Some(Modifier::Fraction(digits)) => ("with_precision", digits.into()),
    };
    resolve::call(function, vec![converted, Typed::literal(i64::from(size))])
}

/// A JSON value as a column of a record. It is read from its text, unless that column holds JSON too.
pub fn from_json(value: Typed, to: &ColumnType) -> Result<Typed> {
    let text = resolve::call("#>>", vec![value.clone(), Typed::untyped("{}")])?;
    if !repr::json::is_json(&to.data_type) {
        return written_cast(text, to, true);
    }
    let value = written_cast(value, to, true)?;
    Ok(Typed::new(
        Expr::case(vec![(text.expr.is(crate::plan::Function::IsNotNull), value.expr)], None),
        value.data_type,
    ))
}

/// What CASE, UNION and the like give these values.
pub(super) fn common_type<'a>(values: impl IntoIterator<Item = &'a Typed>, place: &str) -> Result<DataType> {
    let (untyped, typed): (Vec<&Typed>, Vec<&Typed>) = values.into_iter().partition(|value| value.is_untyped);
    let has_decimals = typed.iter().any(|value| value.data_type.is_decimal());
    let mut common = DataType::Null;
    for value in typed {
        // The 0 in `coalesce(price, 0)` needs one digit, and not an INT's ten.
        let is_short = has_decimals && value.data_type.is_integer() && value.expr.as_literal().is_some();
        let own = if is_short { to_decimal(value.clone())?.data_type } else { normalised(&value.data_type) };
        common = wider(&common, &own).ok_or_else(|| {
            let (first, second) = (sql_name(&common), sql_name(&value.data_type));
            let error = Error::new(format!("{place} cannot match {first} with {second}")).of(SqlState::WrongType);
            if coercion(&own, &common).is_some() { error.help("add a CAST") } else { error }
        })?;
    }
    for value in &untyped {
        if common.is_decimal() && (value.parameter.is_some() || !value.data_type.is_null()) {
            common = numeric::common_decimal(&common, &to_decimal((*value).clone())?.data_type);
        }
    }
    let is_text = common.is_null() && !untyped.is_empty();
    check_size(&common)?;
    Ok(if is_text { DataType::Utf8 } else { common })
}

/// The type that values of both take without a cast being written.
pub(super) fn wider(left: &DataType, right: &DataType) -> Option<DataType> {
    let is_implicit = |from, to| coercion(from, to) == Some(Coercion::Implicit);
    match (left, right) {
        _ if left == right => Some(left.clone()),
        (DataType::Null, other) | (other, DataType::Null) => Some(other.clone()),
        _ if let Some(own) = underlying_type(left) => wider(own, right),
        _ if let Some(own) = underlying_type(right) => wider(left, own),
        _ if repr::json::is_json(left) || repr::json::is_json(right) => None,
        (DataType::List(left), DataType::List(right)) => {
            Some(DataType::new_list(wider(left.data_type(), right.data_type())?, true))
        }
        (DataType::Struct(own), DataType::Struct(others)) => {
            let field = |(field, at): (&std::sync::Arc<Field>, usize)| {
                Some(Field::new(field.name(), wider(field.data_type(), others[at].data_type())?, true))
            };
            own.iter().zip(repr::field_sources(others, own)?).map(field).collect::<Option<_>>().map(DataType::Struct)
        }
        _ if is_exact(left) && is_exact(right) && (left.is_decimal() || right.is_decimal()) => {
            Some(numeric::common_decimal(left, right))
        }
        _ if is_implicit(left, right) => Some(right.clone()),
        _ if is_implicit(right, left) => Some(left.clone()),
        _ if is_exact(left) && is_exact(right) => Some(numeric::common_decimal(left, right)),
        _ => None,
    }
}

pub(super) fn unify(values: Vec<Typed>, place: &str) -> Result<(Vec<Typed>, DataType)> {
    let common = common_type(&values, place)?;
    Ok((values.into_iter().map(|value| convert(value, &common)).collect::<Result<_>>()?, common))
}
