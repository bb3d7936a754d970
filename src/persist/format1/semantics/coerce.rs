//! Gives the operands of each expression a common type.
//!
//! DataFusion does that, except where a float meets a decimal: it would make both DECIMAL(30,15),
//! and so lose small values and fail on large ones. Those decimals are made DOUBLE first.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable, cast};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;

/// The functions whose arguments must all have one type.
const UNIFYING_FUNCTIONS: [&str; 7] = ["coalesce", "nvl", "nullif", "greatest", "least", "make_array", "nanvl"];

pub(super) fn expression(expr: Expr, schema: DFSchema) -> Result<Expr> {
    let schema = Arc::new(schema);
    let coercer = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
    coercer.coerce(floats_first(expr, &schema)?.data, &schema)
}

fn floats_first(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut part| {
        let changed = match &mut part {
            Expr::BinaryExpr(binary) if !binary.op.is_logic_operator() => {
                unify(vec![&mut binary.left, &mut binary.right], schema)
            }
            Expr::Between(range) => unify(vec![&mut range.expr, &mut range.low, &mut range.high], schema),
            Expr::InList(test) => unify(test.list.iter_mut().chain([&mut *test.expr]).collect(), schema),
            Expr::ScalarFunction(call) if UNIFYING_FUNCTIONS.contains(&call.name()) => {
                unify(call.args.iter_mut().collect(), schema)
            }
            Expr::Case(case) => {
                let (mut whens, mut thens): (Vec<_>, Vec<_>) =
                    case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
                whens.extend(case.expr.as_deref_mut());
                thens.extend(case.else_expr.as_deref_mut());
                unify(whens, schema) | unify(thens, schema)
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(part, changed))
    })
}

fn is_mixed(types: impl Iterator<Item = DataType>) -> bool {
    let (floats, decimals) = types.fold((false, false), |(floats, decimals), found| {
        (floats | found.is_floating(), decimals | found.is_decimal())
    });
    floats && decimals
}

/// Tells whether any operand was cast.
fn unify(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let types: Vec<DataType> =
        operands.iter().map(|operand| operand.get_type(schema).unwrap_or(DataType::Null)).collect();
    let mixed = is_mixed(types.iter().cloned());
    for (operand, _) in operands.into_iter().zip(types).filter(|(_, found)| mixed && found.is_decimal()) {
        *operand = cast(operand.clone(), DataType::Float64);
    }
    mixed
}
