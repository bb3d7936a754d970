//! Simplifies an expression by DataFusion's rules, which decided what format 1's state holds.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, cast, lit};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;

use crate::common::error::{Explained, Result};
use crate::plan::{self, Builtin, CONFIG, column_number};
use crate::planner::typing::TypeOfColumn;
use crate::planner::{gap_as_bound, span_of};
use crate::repr::types::{schema_of, storable};

/// Rewrites from the leaves up.
fn rewrite(expr: Expr, mut change: impl FnMut(Expr) -> Expr) -> Result<Expr> {
    Ok(expr.transform_up(|part| Ok(Transformed::yes(change(part)))).explained()?.data)
}

/// Checks integer arithmetic, rounds what is cast to an integer, keeps timestamps in microseconds, and folds constants.
pub(super) fn simplify(expr: &plan::Expr, type_of: TypeOfColumn) -> Result<plan::Expr> {
    let own = plan::Expr::from_logical(exact(expr.to_logical()?, type_of)?, type_of)?;
    Ok(own.rewrite(&mut |part| with_bound(&part, type_of).unwrap_or_else(|| super::cases::reveal(part))))
}

/// `a - b < interval` as `a < b + interval`.
fn with_bound(comparison: &plan::Expr, type_of: TypeOfColumn) -> Option<plan::Expr> {
    let is_bound = |operator: plan::Operator| operator.is_comparison() && operator != plan::Operator::NotEq;
    let (mut gap, operator, limit) = match comparison.as_binary().filter(|(_, operator, _)| is_bound(*operator))? {
        (gap, operator, plan::Expr::Literal(limit)) => (gap, operator, limit),
        (plan::Expr::Literal(limit), operator, gap) => (gap, operator.mirrored(), limit),
        _ => return None,
    };
    while let Some((value, _)) = gap.as_cast() {
        gap = value;
    }
    let (later, plan::Operator::Minus, earlier) = gap.as_binary()? else { return None };
    let data_type = later.data_type(type_of);
    let is_between_times = crate::repr::time::is_timestamp(&data_type) && earlier.data_type(type_of) == data_type;
    Some(gap_as_bound([later, earlier], operator, span_of(limit).filter(|_| is_between_times)?, &data_type))
}

fn exact(expr: Expr, type_of: TypeOfColumn) -> Result<Expr> {
    let read =
        expr.column_refs().into_iter().filter_map(|column| Some((&column.name, type_of(column_number(&column.name)?))));
    let schema = Arc::new(DFSchema::try_from(schema_of(read)).explained()?);
    let context = SimplifyContext::builder().with_schema(schema.clone()).with_config_options(CONFIG.clone());
    let simplifier = ExprSimplifier::new(context.build());
    let expr = match expr.exists(|part| Ok(nanosecond_cast(part).is_some())).explained()? {
        true => simplifier.coerce(rewrite(expr, in_microseconds)?, &schema).explained()?,
        false => expr,
    };
    let exact = rewrite(expr, |part| with_rounding(with_overflow_check(part, &schema), &schema))?;
    let exact = rewrite(exact, |part| match &part {
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })
            if *field.data_type() == DataType::Binary
                && let Ok(DataType::Utf8) = value.get_type(&schema).as_ref().map(storable) =>
        {
            Builtin::BytesOfText { is_strict: matches!(part, Expr::Cast(_)) }.logical_call(vec![*value.clone()])
        }
        _ => part,
    })?;
    simplifier.simplify(exact).explained()
}

fn nanosecond_cast(expr: &Expr) -> Option<(&Expr, DataType)> {
    let Expr::Cast(cast) = expr else { return None };
    let DataType::Timestamp(TimeUnit::Nanosecond, zone) = cast.field.data_type() else { return None };
    Some((&cast.expr, DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
}

/// DataFusion compares a timestamp with text or a date in nanoseconds, which end in the year 2262.
fn in_microseconds(expr: Expr) -> Expr {
    nanosecond_cast(&expr).map(|(inner, data_type)| cast(inner.clone(), data_type)).unwrap_or(expr)
}

fn with_overflow_check(expr: Expr, schema: &DFSchema) -> Expr {
    let integer_type = |expr: &Expr| expr.get_type(schema).ok().filter(DataType::is_integer);
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) if integer_type(&right).is_some()
            && integer_type(&left) == integer_type(&right)
            && let Some(operator) = plan::Operator::from_logical(op) =>
        {
            Builtin::Checked(operator).logical_call(vec![*left, *right])
        }
        Expr::Negative(inner) if let Some(Ok(zero)) = integer_type(&inner).as_ref().map(ScalarValue::new_zero) => {
            Builtin::Checked(plan::Operator::Minus).logical_call(vec![lit(zero), *inner])
        }
        other => other,
    }
}

/// Arrow would drop the fraction of a number that is cast to an integer. PostgreSQL rounds it.
fn with_rounding(mut expr: Expr, schema: &DFSchema) -> Expr {
    if let Expr::Cast(Cast { expr: number, field }) | Expr::TryCast(TryCast { expr: number, field }) = &mut expr
        && field.data_type().is_integer()
    {
        match number.get_type(schema) {
            Ok(DataType::Decimal128(_, 1..)) => **number = cast(*number.clone(), DataType::Decimal128(38, 0)),
            Ok(found) if found.is_floating() => {
                **number = Builtin::RoundHalfEven.logical_call(vec![cast(*number.clone(), DataType::Float64)])
            }
            _ => {}
        }
    }
    expr
}
