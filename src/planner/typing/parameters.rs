//! Refuses a parameter where a literal's value would decide an expression's type.
//!
//! `price * 2` has one digit more than `price`, and `round(price, 1)` has one place. With `$1` for the number, one plan
//! cannot serve every value, and the statement is planned for each execution instead.

use arrow::datatypes::DataType;

use crate::common::error::{Error, Result};
use crate::plan::{Expr, Function, Operator};
use crate::repr::types::holds;

/// No client sees it, since the statement is then planned with the value.
pub fn needs_value() -> Error {
    Error::unsupported("a parameter in this place")
}

pub(super) fn check_typed_by_types(expr: &Expr) -> Result<()> {
    if !expr.has_parameters() {
        return Ok(());
    }
    let depends_on_value = |part: &Expr| match part {
        // DataFusion would make a table of the values, in which `-0` and `0` differ.
        Expr::Case(case) if case.operand.is_some() && case.branches.iter().any(|(when, _)| when.has_parameters()) => {
            true
        }
        _ => !is_comparison(part) && part.children().into_iter().any(becomes_decimal),
    };
    if becomes_decimal(expr) || expr.parts().any(depends_on_value) { Err(needs_value()) } else { Ok(()) }
}

fn is_comparison(expr: &Expr) -> bool {
    match expr.as_call() {
        Some((Function::Binary(operator), _)) => {
            operator.is_comparison() || matches!(operator, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
        }
        Some((Function::In { .. }, _)) => true,
        _ => expr.as_equal_to_any().is_some(),
    }
}

/// A literal would get just the digits that it needs.
fn becomes_decimal(expr: &Expr) -> bool {
    let Expr::Cast(cast) = expr else { return false };
    let has_decimals = |data_type: &DataType| holds(data_type, &DataType::is_decimal);
    has_decimals(&cast.to) && cast.value.is_of_parameters() && !has_decimals(&cast.value.data_type(&|_| DataType::Null))
}
