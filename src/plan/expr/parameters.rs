//! Gives a compiled expression's parameters their values.
//!
//! A parameter is compiled as a column that no batch has. Binding puts a literal in that column's place in the kernel,
//! which takes a small part of the time that compiling does.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{Column, Literal};

use super::{CastRules, Expr, Function, Parameter};
use crate::common::error::{Error, Explained, Result};
use crate::plan::functions::guard_operators;
use crate::repr;

/// Binding recurses, and does so on an ordinary stack.
pub(super) const MAX_DEPTH: usize = 200;

#[derive(Clone, Copy, Debug)]
pub(super) enum Binding {
    InPlace,
    /// It has a list of parameters, which only compiling makes a hash table of.
    Recompile,
}

impl Binding {
    pub(super) fn of(expr: &Expr) -> Result<Option<Self>> {
        if !expr.has_parameters() {
            return Ok(None);
        }
        if is_deeper_than(expr, MAX_DEPTH) {
            return Err(Error::unsupported("a parameter in so deep an expression"));
        }
        let has_list = |part: &Expr| match part.as_call() {
            Some((Function::In { .. }, _)) => part.has_parameters(),
            _ => part.as_equal_to_any().is_some_and(|(_, list)| list.is_of_parameters()),
        };
        Ok(Some(if expr.parts().any(has_list) { Self::Recompile } else { Self::InPlace }))
    }
}

impl Parameter {
    pub(super) fn name(&self) -> String {
        format!("${}", self.number + 1)
    }
}

impl Expr {
    /// The value and the array of an `= ANY`.
    pub fn as_equal_to_any(&self) -> Option<(&Self, &Self)> {
        let (function, [value, symbol, list]) = self.as_call()? else { return None };
        let is_equal = symbol.as_literal()?.try_as_str()? == Some("=");
        (is_equal && function.overload()?.name == "compare_with_any").then_some((value, list))
    }
}

pub(super) fn is_deeper_than(expr: &Expr, depth: usize) -> bool {
    depth == 0 || expr.children().into_iter().any(|child| is_deeper_than(child, depth - 1))
}

pub(super) fn as_columns(expr: &Expr) -> BTreeMap<String, DataType> {
    let column = |part: &Expr| match part {
        Expr::Parameter(parameter) => Some((parameter.name(), parameter.data_type.clone())),
        _ => None,
    };
    expr.parts().filter_map(column).collect()
}

pub(super) fn substitute(expr: Expr, values: &[ScalarValue]) -> Expr {
    expr.rewrite(&mut |part| match part {
        Expr::Parameter(parameter) => Expr::Literal(values[parameter.number].clone()),
        other => other,
    })
}

pub(super) fn literal_kernel(value: &ScalarValue) -> Result<PhysicalExprRef> {
    guard_operators(Arc::new(Literal::new(value.clone())))
}

pub(super) fn bind_kernel(kernel: &PhysicalExprRef, values: &[ScalarValue]) -> Result<PhysicalExprRef> {
    if let Some(column) = kernel.downcast_ref::<Column>()
        && let Some(number) = crate::sql::parameter_number(column.name())
    {
        return literal_kernel(&values[number]);
    }
    let children = kernel.children();
    let bound = children.iter().map(|child| bind_kernel(child, values)).collect::<Result<Vec<_>>>()?;
    match bound.iter().zip(children).all(|(new, old)| Arc::ptr_eq(new, old)) {
        true => Ok(kernel.clone()),
        false => kernel.clone().with_new_children(bound).explained(),
    }
}

/// Works out the casts of literals, and makes an `IN` of `= ANY` with a constant array.
pub(super) fn with_constant_lists(expr: Expr) -> Expr {
    expr.rewrite(&mut |part| cast_literal(&part).or_else(|| as_in_list(&part)).unwrap_or(part))
}

/// One that fails is left to fail if a row reaches it.
fn cast_literal(expr: &Expr) -> Option<Expr> {
    let Expr::Cast(cast) = expr else { return None };
    let value = cast.value.as_literal().filter(|_| cast.rules == CastRules::Postgres)?;
    let converted = repr::cast(&value.to_array().ok()?, &cast.to).ok()?;
    ScalarValue::try_from_array(&converted, 0).ok().map(Expr::Literal)
}

fn as_in_list(expr: &Expr) -> Option<Expr> {
    let (value, Expr::Literal(ScalarValue::List(list))) = expr.as_equal_to_any()? else { return None };
    let items = list.is_valid(0).then(|| list.value(0))?;
    // These can be equal without being stored alike.
    let data_type = items.data_type();
    if items.is_empty()
        || data_type.is_nested()
        || data_type.is_floating()
        || *data_type == crate::repr::types::INTERVAL
    {
        return None;
    }
    let items = (0..items.len()).map(|at| ScalarValue::try_from_array(&items, at).ok().map(Expr::Literal));
    let arguments = [Some(value.clone())].into_iter().chain(items).collect::<Option<_>>()?;
    Some(Expr::call(Function::In { is_negated: false }, arguments, DataType::Boolean))
}
