//! CASE, COALESCE and NULLIF, which must not compute what they do not need.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;

use super::Typed;
use super::casts::{convert, require, settled, to_decimal, unify};
use super::compare::{in_one_type, sort_key};
use super::fold::fold;
use super::resolve::call;
use crate::common::error::Result;
use crate::plan::{Case, Expr, Function};

pub(super) fn case(operand: Option<Typed>, branches: Vec<(Typed, Typed)>, otherwise: Option<Typed>) -> Result<Typed> {
    let (whens, thens): (Vec<Typed>, Vec<Typed>) = branches.into_iter().unzip();
    let mut whens: Vec<Expr> = match operand.clone() {
        Some(operand) => {
            let operand = settled(operand)?;
            // A literal takes the operand's type, whatever the other branches have.
            let typed = |when: Typed| match when.is_untyped && !operand.data_type.is_decimal() {
                true => convert(when, &operand.data_type),
                false => Ok(when),
            };
            let whens: Vec<Typed> = whens.into_iter().map(typed).collect::<Result<_>>()?;
            let compared = in_one_type([vec![operand], whens].concat(), "=")?;
            compared.into_iter().map(|value| Ok(with_one_zero(sort_key(value)?.expr))).collect::<Result<_>>()?
        }
        None => {
            let condition = |when| Ok(require(when, &DataType::Boolean, "WHEN")?.expr);
            whens.into_iter().map(condition).collect::<Result<_>>()?
        }
    };
    let operand = operand.map(|_| whens.remove(0));
    let has_otherwise = otherwise.is_some();
    let (mut values, data_type) = unify(thens.into_iter().chain(otherwise).collect(), "CASE")?;
    let otherwise = values.pop_if(|_| has_otherwise).map(|value| value.expr);
    let branches = whens.into_iter().zip(values.into_iter().map(|value| value.expr)).collect();
    Ok(Typed::new(fold(Expr::Case(Box::new(Case { operand, branches, otherwise }))), data_type))
}

/// DataFusion looks constants up in a table, in which the later of `-0` and `0` would win.
fn with_one_zero(when: Expr) -> Expr {
    match when {
        Expr::Literal(ScalarValue::Float32(Some(float))) => Expr::literal(float + 0.0),
        Expr::Literal(ScalarValue::Float64(Some(float))) => Expr::literal(float + 0.0),
        other => other,
    }
}

pub fn coalesce(values: Vec<Typed>) -> Result<Typed> {
    let is_plain = values
        .iter()
        .skip(1)
        .all(|value| matches!(value.expr, Expr::Column(_) | Expr::Literal(_) | Expr::Parameter(_)));
    let (mut values, data_type) = unify(values, "COALESCE")?;
    if is_plain {
        return call("coalesce", values);
    }
    let last = values.pop().map(|value| value.expr);
    let branch = |value: Typed| (fold(value.expr.clone().is(Function::IsNotNull)), value.expr);
    Ok(Typed::new(fold(Expr::case(values.into_iter().map(branch).collect(), last)), data_type))
}

pub(super) fn nullif(mut value: Typed, other: Typed) -> Result<Typed> {
    if value.data_type.is_integer() && other.data_type.is_decimal() {
        value = to_decimal(value)?;
    }
    let is_integer = other.data_type.is_integer() && value.data_type.is_integer();
    let is_moment = matches!(value.data_type, DataType::Date32 | DataType::Timestamp(..));
    let keeps_type = is_integer || is_moment || value.data_type == DataType::Float32;
    let keeps_type = keeps_type || value.data_type.is_decimal() && !other.data_type.is_floating();
    let own = value.data_type.clone();
    let result = call("nullif", in_one_type(vec![value, other], "=")?)?;
    if keeps_type { convert(result, &own) } else { Ok(result) }
}
