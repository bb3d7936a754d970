//! Comparisons: of two values or two rows, with a list, and with the items of an array.

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;

use super::Typed;
use super::casts::{cast_literal, common_type, convert, normalise};
use super::catalog::underlying;
use super::resolve::{call, mismatch};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{Expr, Function, Operator};
use crate::planner::time::expr::{gap_as_bound, length_of};
use crate::repr::json::Flavor;
use crate::repr::needs_sort_key;
use crate::repr::object_id::{OidAlias, underlying_type};
use crate::repr::types::{TIMESTAMP, holds, is_exact, timestamp_with_zone};

/// A shorter list is quicker to test one by one than to look up.
const SHORT_LIST: usize = 3;
/// How many parts a value may be copied into, when it is tested against each of a list.
const MAX_COPIED_PARTS: usize = 100_000;

/// JSON is only text, in which equal values can be written in many ways.
fn check_comparable(data_type: &DataType) -> Result<()> {
    if holds(data_type, &|part| Flavor::of(part) == Some(Flavor::Json)) {
        let error = Error::new("JSON values cannot be compared, grouped or sorted").of(SqlState::UnknownFunction);
        return Err(error.help("cast them to JSONB"));
    }
    Ok(())
}

pub(super) fn sort_key(value: Typed) -> Result<Typed> {
    check_comparable(&value.data_type)?;
    if needs_sort_key(&value.data_type) { call("sort_key", vec![value]) } else { Ok(value) }
}

/// The same value in another exact type, if it has one there.
fn exactly_as(value: &Typed, to: &DataType) -> Option<Typed> {
    let is_moment = |time: &DataType| matches!(time, DataType::Date32 | DataType::Timestamp(..));
    let literal = value.expr.as_literal().filter(|_| value.parameter.is_none())?;
    if !(is_exact(to) && is_exact(&value.data_type) || is_moment(to) && is_moment(&value.data_type)) {
        return None;
    }
    let converted = cast_literal(literal, to).ok()?;
    (cast_literal(&converted, &value.data_type).ok()? == *literal).then(|| Typed::literal(converted))
}

/// An oid's alias compares as the oid.
fn comparable_form(value: Typed) -> Result<Typed> {
    if OidAlias::of(&value.data_type).is_some() { underlying(value) } else { normalise(value) }
}

/// The values in one type, in which the first is compared with each other by `symbol`.
pub(super) fn in_one_type(values: Vec<Typed>, symbol: &str) -> Result<Vec<Typed>> {
    let mut values: Vec<Typed> = values.into_iter().map(comparable_form).collect::<Result<_>>()?;
    // A constant takes a column's type where it can, so that the column needs no cast.
    if let Some(own) = values.iter().find(|value| value.expr.as_literal().is_none()).map(|it| it.data_type.clone()) {
        for value in &mut values {
            if let Some(narrowed) = exactly_as(value, &own) {
                *value = narrowed;
            }
        }
    }
    let common = common_type(&values, symbol).map_err(|error| match error.state() {
        SqlState::WrongType => {
            let clashes = |other: &&Typed| common_type([&values[0], *other], symbol).is_err();
            mismatch(symbol, &[&values[0], values.iter().find(clashes).unwrap_or(&values[values.len() - 1])])
        }
        _ => error,
    })?;
    // A REAL has too few digits to be compared with any other number as a REAL.
    let is_other = |value: &Typed| !value.is_untyped && value.data_type != DataType::Float32;
    let common = if common == DataType::Float32 && values.iter().any(is_other) { DataType::Float64 } else { common };
    values.into_iter().map(|value| convert(value, &common)).collect()
}

fn pair(left: Typed, symbol: &str, right: Typed) -> Result<(Typed, Typed)> {
    let mut both = in_one_type(vec![left, right], symbol)?;
    let right = both.swap_remove(1);
    Ok((both.swap_remove(0), right))
}

pub(super) fn comparable_pair(left: Typed, symbol: &str, right: Typed) -> Result<(Typed, Typed)> {
    let (left, right) = pair(left, symbol, right)?;
    Ok((sort_key(left)?, sort_key(right)?))
}

pub(super) fn compare(left: Typed, operator: Operator, right: Typed) -> Result<Typed> {
    let (left, right) = pair(left, operator.symbol(), right)?;
    if let Some(bound) = time_bound(&left, operator, &right).or_else(|| time_bound(&right, operator.mirrored(), &left))
    {
        return Ok(Typed::boolean(bound));
    }
    // Inside an array or a struct, NULL is greater than any value. Arrow has it less.
    if left.data_type.is_nested() && operator.is_comparison() && !matches!(operator, Operator::Eq | Operator::NotEq) {
        check_comparable(&left.data_type)?;
        let order = call("compare", vec![left, right])?;
        return Ok(Typed::boolean(order.expr.test(operator, Expr::literal(0_i32))));
    }
    Ok(Typed::boolean(sort_key(left)?.expr.test(operator, sort_key(right)?.expr)))
}

fn time_bound(gap: &Typed, operator: Operator, limit: &Typed) -> Option<Expr> {
    let (Function::Overload(id), [later, earlier]) = gap.expr.as_call()? else { return None };
    let data_type = match id.as_str() {
        "-(timestamp, timestamp)" => TIMESTAMP,
        "-(timestamptz, timestamptz)" => timestamp_with_zone(),
        _ => return None,
    };
    let span = length_of(limit.expr.as_literal()?).filter(|_| operator.is_comparison())?;
    Some(gap_as_bound([later, earlier], operator, span, &data_type))
}

/// Joins conditions by AND or OR, in a tree that is no deeper than it must be.
pub(super) fn all_joined(mut conditions: Vec<Typed>, operator: Operator) -> Typed {
    match conditions.len() {
        0 => Typed::literal(operator == Operator::And),
        1 => conditions.swap_remove(0),
        count => {
            let later = all_joined(conditions.split_off(count.div_ceil(2)), operator);
            Typed::boolean(all_joined(conditions, operator).expr.test(operator, later.expr))
        }
    }
}

pub(super) fn negated_if(is_negated: bool, condition: Typed) -> Typed {
    if is_negated { Typed::boolean(condition.expr.is(Function::Not)) } else { condition }
}

pub(super) fn check_copies<'a>(values: impl IntoIterator<Item = &'a Typed>, copies: usize) -> Result<()> {
    let parts: usize = values.into_iter().map(|value| value.expr.parts().count()).sum();
    if parts.saturating_mul(copies) <= MAX_COPIED_PARTS {
        return Ok(());
    }
    let error = Error::new("this comparison is too large to plan").of(SqlState::OverLimit);
    Err(error.help("put a long list in a table, and compute a nested value in a subquery"))
}

/// Rows compare field by field, and a NULL that is reached makes the outcome unknown.
pub fn compare_rows(left: Vec<Typed>, operator: Operator, right: Vec<Typed>) -> Result<Typed> {
    if left.len() != right.len() {
        return Err(Error::new("rows of different lengths cannot be compared").of(SqlState::Syntax));
    }
    let each =
        |operator| left.iter().zip(&right).map(move |(left, right)| compare(left.clone(), operator, right.clone()));
    let strictly = match operator {
        Operator::Eq | Operator::IsNotDistinctFrom => {
            return Ok(all_joined(each(operator).collect::<Result<_>>()?, Operator::And));
        }
        Operator::NotEq | Operator::IsDistinctFrom => {
            return Ok(all_joined(each(operator).collect::<Result<_>>()?, Operator::Or));
        }
        Operator::Lt | Operator::LtEq => Operator::Lt,
        _ => Operator::Gt,
    };
    check_copies(left.iter().chain(&right), left.len())?;
    let mut outcome = each(operator).next_back().ok_or_else(|| Error::new("empty rows have no order"))??;
    for (decides, is_equal) in each(strictly).zip(each(Operator::Eq)).rev().skip(1) {
        outcome = all_joined(vec![decides?, all_joined(vec![is_equal?, outcome], Operator::And)], Operator::Or);
    }
    Ok(outcome)
}

pub(super) fn in_list(value: Typed, list: Vec<Typed>) -> Result<Typed> {
    let is_constant = list.iter().all(|item| item.expr.as_literal().is_some() || item.expr.is_of_parameters());
    // One item is an `=`, which may compare in another type than a list would be given.
    let is_several = list.len() > 1;
    let all: Vec<Typed> = [value].into_iter().chain(list).map(comparable_form).collect::<Result<_>>()?;
    let all = match common_type(&all, "IN") {
        Ok(DataType::Float32) if is_several && is_constant => {
            all.into_iter().map(|item| convert(item, &DataType::Float32)).collect::<Result<_>>()?
        }
        Ok(_) if is_several && is_constant => in_one_type(all, "=")?,
        Ok(common) if is_several && all[0].is_untyped && common.is_integer() => {
            [vec![convert(all[0].clone(), &common)?], all[1..].to_vec()].concat()
        }
        Err(error) if error.state() != SqlState::WrongType => return Err(error),
        _ => all,
    };
    let is_short = all.len() <= 1 + SHORT_LIST && matches!(all[0].expr, Expr::Column(_));
    if is_several && is_constant && !is_short && !all[0].data_type.is_nested() && common_type(&all, "IN").is_ok() {
        let keys = all.into_iter().map(|item| Ok(sort_key(item)?.expr)).collect::<Result<_>>()?;
        return Ok(Typed::boolean(Expr::call(Function::In { is_negated: false }, keys, DataType::Boolean)));
    }
    check_copies([&all[0]], all.len() - 1)?;
    let tests = all[1..].iter().map(|item| compare(all[0].clone(), Operator::Eq, item.clone()));
    Ok(all_joined(tests.collect::<Result<_>>()?, Operator::Or))
}

/// The items of an array, if it is a constant that is not NULL.
pub(super) fn constant_items(array: &Typed) -> Result<Option<Vec<Typed>>> {
    let Some(ScalarValue::List(lists)) = array.expr.as_literal().filter(|list| !list.is_null()) else {
        return Ok(None);
    };
    let items = lists.value(0);
    let item = |at| ScalarValue::try_from_array(&items, at).explained().map(Typed::literal);
    (0..items.len()).map(item).collect::<Result<_>>().map(Some)
}

/// An untyped literal is read as an array of the value's type.
pub(super) fn as_array(array: Typed, value: &Typed) -> Result<Typed> {
    let item = match &value.data_type {
        _ if value.is_untyped => DataType::Utf8,
        exact if exact.is_decimal() => crate::repr::types::NUMERIC,
        other => underlying_type(other).unwrap_or(other).clone(),
    };
    let array = underlying(array)?;
    match array.data_type {
        DataType::List(_) => Ok(array),
        _ if array.is_untyped => convert(array, &DataType::new_list(item, true)),
        _ => Err(Error::new("ANY and ALL take an array or a subquery").of(SqlState::WrongType)),
    }
}

/// `value operator ANY (array)`.
pub(super) fn compare_with_any(value: Typed, operator: Operator, array: Typed) -> Result<Typed> {
    let array = as_array(array, &value)?;
    let DataType::List(item) = &array.data_type else { return Err(Error::internal("an array is no list")) };
    let (value, _) = pair(value, operator.symbol(), Typed::new(Expr::Column(0), item.data_type().clone()))?;
    let array = convert(array, &DataType::new_list(value.data_type.clone(), true))?;
    match constant_items(&array)? {
        Some(items) if operator == Operator::Eq => in_list(value, items),
        _ => call("compare_with_any", vec![value, Typed::literal(operator.symbol()), array]),
    }
}
