//! Makes one of DataFusion's expressions exact, and then one of ours.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, Utc};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, cast, lit};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;

use crate::error::{Explained, Result};
use crate::plan::{self, Builtin, CONFIG};
use crate::planner::rel::{ColumnId, Columns};
use crate::planner::time::expr::with_shifts;
use crate::types::{refuse_text_as_list, schema_of, storable};

pub fn any(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(true)
}

/// Rewrites from the leaves up.
fn rewrite(expr: Expr, mut change: impl FnMut(Expr) -> Expr) -> Result<Expr> {
    Ok(expr.transform_up(|part| Ok(Transformed::yes(change(part)))).explained()?.data)
}

/// Checks integer arithmetic, casts as PostgreSQL does, keeps timestamps in microseconds, and folds constants. Its
/// columns must have been resolved to ids.
pub fn normalise(expr: Expr, columns: &Columns, now: DateTime<Utc>) -> Result<plan::Expr> {
    let is_leaf = matches!(expr, Expr::Column(_) | Expr::Literal(..));
    let expr = if is_leaf { expr } else { exact(expr, columns, now)? };
    let own = plan::Expr::from_logical(expr, &|column| columns.type_of(column))?;
    Ok(own.rewrite(&mut |part| with_shifts(super::cases::reveal(part), columns)))
}

fn exact(expr: Expr, columns: &Columns, now: DateTime<Utc>) -> Result<Expr> {
    let read = expr.column_refs().into_iter().filter_map(|column| ColumnId::named(&column.name));
    let schema = schema_of(read.map(|id| (id.name(), columns[id].data_type.clone())));
    let schema = Arc::new(DFSchema::try_from(schema).explained()?);
    let context = SimplifyContext::builder()
        .with_schema(schema.clone())
        .with_config_options(CONFIG.clone())
        .with_query_execution_start_time(Some(now));
    let simplifier = ExprSimplifier::new(context.build());
    let expr = match any(&expr, |part| nanosecond_cast(part).is_some()) {
        true => simplifier.coerce(rewrite(expr, in_microseconds)?, &schema).explained()?,
        false => expr,
    };
    let mut refusal = Ok(());
    let exact = rewrite(expr, |part| with_rounding(with_overflow_check(part, &schema), &schema))?;
    let exact = rewrite(exact, |part| match &part {
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })
            if let Ok(DataType::Utf8) = value.get_type(&schema).as_ref().map(storable) =>
        {
            if *field.data_type() == DataType::Binary {
                let is_strict = matches!(part, Expr::Cast(_));
                return Builtin::BytesOfText { is_strict }.logical_call(vec![*value.clone()]);
            }
            refusal = refusal.clone().and(refuse_text_as_list(&DataType::Utf8, field.data_type()));
            part
        }
        _ => part,
    })?;
    refusal?;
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
