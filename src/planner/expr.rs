//! What the planner needs to know of an expression over column ids.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, Volatility, binary_expr};

use super::functions::checked_operator;
use super::rel::{ColumnId, ColumnSet, Columns};
use super::time_expr::{TimeFunction, as_sum};
use crate::error::{Explained, Result};
use crate::state::Matching;
use crate::types::schema_of;

/// Functions that raise no error for any row, and give NULL for a NULL.
const TOTAL_FUNCTIONS: [&str; 11] = [
    "lower",
    "upper",
    "btrim",
    "ltrim",
    "rtrim",
    "character_length",
    "octet_length",
    "starts_with",
    "ends_with",
    "contains",
    "reverse",
];

/// Further functions whose work follows the size of their arguments. That of `repeat` or `range` follows their value.
const BOUNDED_FUNCTIONS: &str = "abs array_element array_has array_length ascii cardinality ceil checked_arithmetic \
    coalesce concat concat_ws date_bin date_part date_trunc exp floor get_field greatest initcap isnan least left ln \
    log md5 nullif power regexp_like right round round_half_even sha224 sha256 sha384 sha512 signum single_value \
    bytes_of_text split_part sqrt strpos substr to_char to_date to_timestamp translate trunc";

pub(super) fn any(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(true)
}

/// Rewrites from the leaves up.
pub(super) fn rewrite(expr: Expr, mut change: impl FnMut(Expr) -> Expr) -> Expr {
    let rewritten = expr.transform_up(|part| Ok(Transformed::yes(change(part))));
    rewritten.map_or(Expr::Literal(ScalarValue::Null, None), |rewritten| rewritten.data)
}

pub(super) fn columns_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> ColumnSet {
    let mut columns = ColumnSet::new();
    for expr in exprs {
        let _ = expr.apply(|part| {
            columns.extend(ColumnId::of(part));
            Ok(TreeNodeRecursion::Continue)
        });
    }
    columns
}

pub(super) fn substitute(expr: Expr, values: &HashMap<ColumnId, Expr>) -> Expr {
    rewrite(expr, |part| ColumnId::of(&part).and_then(|id| values.get(&id)).cloned().unwrap_or(part))
}

pub(super) fn schema_for(ids: impl IntoIterator<Item = ColumnId>, columns: &Columns) -> Result<DFSchema> {
    DFSchema::try_from(schema_of(ids.into_iter().map(|id| (id.name(), columns[id].data_type.clone())))).explained()
}

pub(super) fn type_of(expr: &Expr, columns: &Columns) -> Result<DataType> {
    match ColumnId::of(expr) {
        Some(id) => Ok(columns[id].data_type.clone()),
        None => expr.get_type(&schema_for(columns_in([expr]), columns)?).explained(),
    }
}

pub(super) fn conjuncts(expr: Expr) -> Vec<Expr> {
    let mut all = datafusion_expr::utils::split_conjunction_owned(expr);
    all.retain(|conjunct| !matches!(conjunct, Expr::Literal(ScalarValue::Boolean(Some(true)), _)));
    all
}

pub(super) fn as_equality(expr: &Expr) -> Option<(&Expr, &Expr, Matching)> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Some((left, right, Matching::Equal)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::IsNotDistinctFrom, right }) => {
            Some((left, right, Matching::NotDistinct))
        }
        _ => None,
    }
}

pub(super) fn equality(left: Expr, right: Expr, matching: Matching) -> Expr {
    binary_expr(left, if matching == Matching::Equal { Operator::Eq } else { Operator::IsNotDistinctFrom }, right)
}

pub(super) fn case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then))).collect();
    Expr::Case(datafusion_expr::Case::new(None, branches, otherwise.map(Box::new)))
}

pub(super) fn is_volatile(expr: &Expr) -> bool {
    any(
        expr,
        |part| matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Volatile),
    )
}

/// Whether some row could make it raise an error. Anything not known to be safe could.
pub(super) fn is_fallible(expr: &Expr, columns: &Columns) -> bool {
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
        Expr::ScalarFunction(call) => !TOTAL_FUNCTIONS.contains(&call.name()) && call.name() != "get_field",
        Expr::Like(like) => !matches!(*like.pattern, Expr::Literal(..)),
        Expr::Negative(_) => !type_is(part, &DataType::is_floating),
        Expr::SimilarTo(_) => true,
        _ => false,
    })
}

/// Whether one row could make it take any time or memory. Any function not known to be safe could.
pub(super) fn is_unbounded(expr: &Expr) -> bool {
    let is_known = |name: &str| TOTAL_FUNCTIONS.into_iter().chain(BOUNDED_FUNCTIONS.split(' ')).any(|own| own == name);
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
pub(super) fn is_widening(from: &DataType, to: &DataType) -> bool {
    from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() <= to.primitive_width()
}

/// The columns of which any one, being NULL, makes `expr` NULL.
pub(super) fn null_if_null(expr: &Expr) -> ColumnSet {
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
            if TOTAL_FUNCTIONS.contains(&call.name())
                || ["abs", "substr", "date_trunc", "date_part", "get_field"].contains(&call.name())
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
pub(super) fn rejected_if_null(condition: &Expr) -> ColumnSet {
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
pub(super) fn describe(expr: &Expr, columns: &Columns, qualified: bool) -> String {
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

pub(super) fn describe_all(conjuncts: &[Expr], columns: &Columns, qualified: bool) -> String {
    describe(&conjuncts.iter().cloned().reduce(Expr::and).unwrap_or(datafusion_expr::lit(true)), columns, qualified)
}
