//! What the planner needs to know of an expression over column ids.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, Volatility, binary_expr};

use super::rel::{ColumnId, ColumnSet, Columns};
use crate::error::{Explained, Result};
use crate::plan::functions;
use crate::planner::bind::functions::checked_operator;
use crate::planner::time::expr::{TimeFunction, as_sum};
use crate::state::Matching;
use crate::types::schema_of;

pub fn any(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(true)
}

/// Rewrites from the leaves up.
pub fn rewrite(expr: Expr, mut change: impl FnMut(Expr) -> Expr) -> Expr {
    let rewritten = expr.transform_up(|part| Ok(Transformed::yes(change(part))));
    rewritten.map_or(Expr::Literal(ScalarValue::Null, None), |rewritten| rewritten.data)
}

pub fn columns_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> ColumnSet {
    let mut columns = ColumnSet::new();
    for expr in exprs {
        let _ = expr.apply(|part| {
            columns.extend(ColumnId::of(part));
            Ok(TreeNodeRecursion::Continue)
        });
    }
    columns
}

pub fn substitute(expr: Expr, values: &HashMap<ColumnId, Expr>) -> Expr {
    rewrite(expr, |part| ColumnId::of(&part).and_then(|id| values.get(&id)).cloned().unwrap_or(part))
}

pub fn schema_for(ids: impl IntoIterator<Item = ColumnId>, columns: &Columns) -> Result<DFSchema> {
    DFSchema::try_from(schema_of(ids.into_iter().map(|id| (id.name(), columns[id].data_type.clone())))).explained()
}

pub fn type_of(expr: &Expr, columns: &Columns) -> Result<DataType> {
    match ColumnId::of(expr) {
        Some(id) => Ok(columns[id].data_type.clone()),
        None => expr.get_type(&schema_for(columns_in([expr]), columns)?).explained(),
    }
}

pub fn conjuncts(expr: Expr) -> Vec<Expr> {
    let mut all = datafusion_expr::utils::split_conjunction_owned(expr);
    all.retain(|conjunct| !matches!(conjunct, Expr::Literal(ScalarValue::Boolean(Some(true)), _)));
    all
}

pub fn as_equality(expr: &Expr) -> Option<(&Expr, &Expr, Matching)> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Some((left, right, Matching::Equal)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::IsNotDistinctFrom, right }) => {
            Some((left, right, Matching::NotDistinct))
        }
        _ => None,
    }
}

pub fn equality(left: Expr, right: Expr, matching: Matching) -> Expr {
    binary_expr(left, if matching == Matching::Equal { Operator::Eq } else { Operator::IsNotDistinctFrom }, right)
}

pub fn case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then))).collect();
    Expr::Case(datafusion_expr::Case::new(None, branches, otherwise.map(Box::new)))
}

pub fn is_volatile(expr: &Expr) -> bool {
    any(
        expr,
        |part| matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Volatile),
    )
}

/// Whether some row could make it raise an error. Anything not known to be safe could.
pub fn is_fallible(expr: &Expr, columns: &Columns) -> bool {
    let type_is =
        |expr: &Expr, test: &dyn Fn(&DataType) -> bool| type_of(expr, columns).is_ok_and(|found| test(&found));
    any(expr, |part| match part {
        Expr::BinaryExpr(BinaryExpr { op: Operator::Divide | Operator::Modulo, right, .. })
            if let Expr::Literal(divisor, _) = &**right
                && let Ok(ScalarValue::Int64(Some(1..))) = divisor.cast_to(&DataType::Int64) =>
        {
            false
        }
        _ if as_sum(part, columns).is_some() || TimeFunction::of(part).is_some() => false,
        Expr::BinaryExpr(BinaryExpr { op, .. }) if op.is_numerical_operators() => {
            !type_is(part, &DataType::is_floating)
        }
        Expr::BinaryExpr(BinaryExpr { op, .. }) => {
            !(op.is_logic_operator() || op.swap().is_some() && op.negate().is_some() || *op == Operator::StringConcat)
        }
        Expr::Cast(cast) => !type_is(&cast.expr, &|from| always_converts(from, cast.field.data_type())),
        Expr::ScalarFunction(call) => functions::scalar(call.name()).is_none_or(|function| function.can_fail),
        Expr::Like(like) => !matches!(*like.pattern, Expr::Literal(..)),
        Expr::Negative(_) => !type_is(part, &DataType::is_floating),
        Expr::SimilarTo(_) => true,
        _ => false,
    })
}

/// Whether one row could make it take any time or memory. Any function not known to be safe could.
pub fn is_unbounded(expr: &Expr) -> bool {
    let is_known = |name: &str| functions::scalar(name).is_none_or(|function| function.is_bounded);
    any(
        expr,
        |part| matches!(part, Expr::ScalarFunction(call) if !is_known(call.name()) && TimeFunction::of(part).is_none()),
    )
}

fn always_converts(from: &DataType, to: &DataType) -> bool {
    let whole_digits = |data_type: &DataType| match data_type {
        DataType::Decimal128(precision, scale) => Some(i32::from(*precision) - i32::from(*scale)),
        other if other.is_integer() => other.primitive_width().map(|bytes| [3, 5, 10, 20][bytes.ilog2() as usize]),
        _ => None,
    };
    match (from, to) {
        (DataType::Timestamp(own, _), DataType::Timestamp(other, _)) if own == other => true,
        _ if from == to || from.is_null() || is_widening(from, to) => true,
        (DataType::Decimal128(_, from_scale), DataType::Decimal128(_, to_scale)) if to_scale < from_scale => false,
        (_, DataType::Decimal128(..)) => whole_digits(from).is_some_and(|digits| Some(digits) <= whole_digits(to)),
        (_, DataType::Float32 | DataType::Float64) => from.is_numeric(),
        (_, DataType::Utf8 | DataType::Utf8View) => from.is_numeric() || from.is_string(),
        _ => false,
    }
}

/// Whether it goes from one signed integer to a wider one, and so keeps values apart.
pub fn is_widening(from: &DataType, to: &DataType) -> bool {
    from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() <= to.primitive_width()
}

/// The columns of which any one, being NULL, makes `expr` NULL.
pub fn null_if_null(expr: &Expr) -> ColumnSet {
    let all = |parts: &[&Expr]| parts.iter().flat_map(|part| null_if_null(part)).collect();
    match expr {
        Expr::Column(_) => ColumnId::of(expr).into_iter().collect(),
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if op.is_numerical_operators() || *op == Operator::StringConcat || is_plain_comparison(*op) =>
        {
            all(&[left, right])
        }
        Expr::Cast(cast) => null_if_null(&cast.expr),
        Expr::TryCast(cast) => null_if_null(&cast.expr),
        Expr::Not(inner) | Expr::Negative(inner) => null_if_null(inner),
        Expr::Like(like) => all(&[&like.expr, &like.pattern]),
        Expr::InList(list) if !list.list.is_empty() => null_if_null(&list.expr),
        Expr::Between(between) => null_if_null(&between.expr),
        Expr::ScalarFunction(call)
            if functions::scalar(call.name()).is_some_and(|function| function.is_strict)
                || checked_operator(call).is_some()
                || TimeFunction::of(expr).is_some() =>
        {
            all(&call.args.iter().collect::<Vec<_>>())
        }
        _ => ColumnSet::new(),
    }
}

fn is_plain_comparison(op: Operator) -> bool {
    matches!(op, Operator::Eq | Operator::NotEq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
}

/// The columns of which any one, being NULL, keeps `condition` from being true.
pub fn rejected_if_null(condition: &Expr) -> ColumnSet {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            &rejected_if_null(left) | &rejected_if_null(right)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            &rejected_if_null(left) & &rejected_if_null(right)
        }
        Expr::IsNotNull(inner) | Expr::IsTrue(inner) | Expr::IsFalse(inner) => null_if_null(inner),
        other => null_if_null(other),
    }
}

/// An expression as EXPLAIN shows it, with the tables of its columns if `qualified`.
pub fn describe(expr: &Expr, columns: &Columns, qualified: bool) -> String {
    let text = |text: String| Expr::Column(datafusion_common::Column::new_unqualified(text));
    let readable = rewrite(expr.clone(), |part| match part {
        _ if let Some(id) = ColumnId::of(&part) => text(match &columns[id].table {
            Some(table) if qualified => format!("{table}.{}", columns[id].name),
            _ => columns[id].name.clone(),
        }),
        Expr::Literal(value, _) => text(match value.to_array() {
            Ok(array)
                if value.is_null() || value.data_type().is_numeric() || value.data_type() == DataType::Boolean =>
            {
                crate::types::show_value(&array, 0)
            }
            Ok(array) => format!("'{}'", crate::types::show_value(&array, 0)),
            Err(_) => value.to_string(),
        }),
        Expr::Cast(cast) => *cast.expr,
        _ if let Some((function, arguments)) = TimeFunction::of(&part) => text(function.describe(arguments)),
        Expr::ScalarFunction(ref call) if let Some(operator) = checked_operator(call) => {
            binary_expr(call.args[0].clone(), operator, call.args[1].clone())
        }
        other => other,
    });
    crate::text::shorten(&readable.to_string(), 200).into_owned()
}

pub fn describe_all(conjuncts: &[Expr], columns: &Columns, qualified: bool) -> String {
    describe(&conjuncts.iter().cloned().reduce(Expr::and).unwrap_or(datafusion_expr::lit(true)), columns, qualified)
}
