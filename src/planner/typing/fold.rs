//! Works out constants while planning.

use arrow::array::ArrayRef;
use datafusion_common::ScalarValue;

use crate::common::error::{Error, Explained, Result};
use crate::plan::{Expr, Expression};

/// The one value of an expression that reads no column.
pub fn evaluate(expr: &Expr) -> Result<ArrayRef> {
    if let Expr::Literal(value) = expr {
        return value.to_array().explained();
    }
    compile_constant(expr)?.value()
}

pub fn compile_constant(expr: &Expr) -> Result<Expression> {
    Expression::new(expr.clone(), |_| Err(Error::internal("a constant reads a column")))
}

/// Replaces an operation on literals with its value. One that fails is left to fail if a row ever reaches it.
pub(super) fn fold(expr: Expr) -> Expr {
    if !expr.is_foldable() {
        return expr;
    }
    match evaluate(&expr).and_then(|value| ScalarValue::try_from_array(&value, 0).explained()) {
        Ok(value) => Expr::Literal(value),
        Err(_) => expr,
    }
}
