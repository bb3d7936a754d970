//! Makes DataFusion's expressions exact, and then runnable.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::utils::split_binary;
use datafusion_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, binary_expr, cast, lit};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::create_physical_expr;

use super::expr::{any, case, columns_in, describe, is_fallible, is_unbounded, rewrite, schema_for};
use super::rel::Columns;
use crate::error::{Error, Explained, Result};
use crate::plan::{Conjunct, Expression, OnError, Predicate};
use crate::planner::bind::context::CONFIG;
use crate::planner::bind::functions::{bytes_of_text, checked, round_half_even};
use crate::planner::time::expr::{reads_clock, with_shifts};
use crate::types::{refuse_text_as_list, storable};

/// Checks integer arithmetic, casts as PostgreSQL does, keeps timestamps in microseconds, and folds constants.
pub fn normalise(expr: Expr, columns: &Columns, now: chrono::DateTime<chrono::Utc>) -> Result<Expr> {
    if matches!(expr, Expr::Column(_) | Expr::Literal(..)) {
        return Ok(expr);
    }
    let schema = Arc::new(schema_for(columns_in([&expr]), columns)?);
    let context = SimplifyContext::builder()
        .with_schema(schema.clone())
        .with_config_options(CONFIG.clone())
        .with_query_execution_start_time(Some(now));
    let simplifier = ExprSimplifier::new(context.build());
    let expr = match any(&expr, |part| nanosecond_cast(part).is_some()) {
        true => simplifier.coerce(rewrite(expr, in_microseconds), &schema).explained()?,
        false => expr,
    };
    let mut refusal = Ok(());
    let exact = rewrite(expr, |part| with_rounding(with_overflow_check(part, &schema), &schema));
    let exact = rewrite(exact, |part| match &part {
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })
            if let Ok(DataType::Utf8) = value.get_type(&schema).as_ref().map(storable) =>
        {
            if *field.data_type() == DataType::Binary {
                return bytes_of_text(*value.clone(), matches!(part, Expr::Cast(_)));
            }
            refusal = refusal.clone().and(refuse_text_as_list(&DataType::Utf8, field.data_type()));
            part
        }
        _ => part,
    });
    refusal?;
    Ok(rewrite(simplifier.simplify(exact).explained()?, |part| with_shifts(part, columns)))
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
        }) if integer_type(&right).is_some() && integer_type(&left) == integer_type(&right) => {
            checked(*left, op, *right)
        }
        Expr::Negative(inner) if let Some(Ok(zero)) = integer_type(&inner).as_ref().map(ScalarValue::new_zero) => {
            checked(lit(zero), Operator::Minus, *inner)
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
            Ok(found) if found.is_floating() => **number = round_half_even(cast(*number.clone(), DataType::Float64)),
            _ => {}
        }
    }
    expr
}

pub fn expression(expr: &Expr, schema: &DFSchema, columns: &Columns) -> Result<Expression> {
    if reads_clock(expr) {
        let error = Error::unsupported("now() in the ON of an outer join, unless the time is the optional side's own,");
        return Err(error.help("move the condition to WHERE, or into a subquery"));
    }
    let guarded = guard(expr.clone(), columns);
    let mut properties = ExecutionProps::new();
    properties.mark_start_execution(CONFIG.clone());
    create_physical_expr(&guarded, schema, &properties, &PhysicalPlanningContext::default()).explained()
}

/// DataFusion runs the right side of AND and OR on rows that the left side has already decided.
fn guard(expr: Expr, columns: &Columns) -> Expr {
    let guarded = expr.transform_down(|part| match &part {
        Expr::BinaryExpr(BinaryExpr { op, .. }) if op.is_logic_operator() && is_fallible(&part, columns) => {
            let deciding = *op == Operator::Or;
            let (risky, safe): (Vec<Expr>, Vec<Expr>) =
                split_binary(&part, *op).into_iter().cloned().partition(|operand| is_fallible(operand, columns));
            let operands: Vec<Expr> =
                safe.into_iter().chain(risky.into_iter().map(|risky| guard(risky, columns))).collect();
            let decided =
                |operand: &Expr| if deciding { operand.clone().is_true() } else { operand.clone().is_false() };
            let branches =
                operands[..operands.len() - 1].iter().map(|operand| (decided(operand), lit(deciding))).collect();
            let undecided = operands.into_iter().reduce(|left, right| binary_expr(left, *op, right));
            Ok(Transformed::new(case(branches, undecided), true, TreeNodeRecursion::Jump))
        }
        _ => Ok(Transformed::no(part)),
    });
    guarded.map_or(lit(ScalarValue::Null), |guarded| guarded.data)
}

pub fn predicate(conjuncts: &[Expr], on_error: OnError, schema: &DFSchema, columns: &Columns) -> Result<Predicate> {
    let compiled = |conjunct: &Expr| {
        let read = columns_in([conjunct]);
        let positions = read.iter().map(|id| schema.as_arrow().index_of(&id.name()).explained());
        Ok(Conjunct {
            expression: expression(conjunct, &schema_for(read.iter().copied(), columns)?, columns)?,
            columns: positions.collect::<Result<_>>()?,
            is_fallible: is_fallible(conjunct, columns),
            is_unbounded: is_unbounded(conjunct),
            text: describe(conjunct, columns, false),
        })
    };
    let mut conjuncts = conjuncts.iter().map(compiled).collect::<Result<Vec<_>>>()?;
    conjuncts.sort_by_key(|conjunct| (conjunct.is_unbounded, conjunct.is_fallible));
    Ok(Predicate { conjuncts, on_error })
}
