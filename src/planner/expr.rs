//! What the planner needs to know of an expression over column ids.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;

use super::rel::{ColumnId, ColumnSet, Columns};
use super::time::expr::as_sum;
use crate::plan::{Builtin, CastRules, Expr, Function, Matching, Operator, functions};

pub fn columns_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> ColumnSet {
    exprs.into_iter().flat_map(Expr::parts).filter_map(ColumnId::of).collect()
}

pub fn substitute(expr: Expr, values: &HashMap<ColumnId, Expr>) -> Expr {
    expr.rewrite(&mut |part| ColumnId::of(&part).and_then(|id| values.get(&id)).cloned().unwrap_or(part))
}

pub fn type_of(expr: &Expr, columns: &Columns) -> DataType {
    expr.data_type(&|column| columns.type_of(column))
}

pub fn conjuncts(expr: &Expr) -> Vec<Expr> {
    let is_true = |conjunct: &Expr| *conjunct == Expr::literal(true);
    expr.operands(Operator::And).into_iter().filter(|conjunct| !is_true(conjunct)).cloned().collect()
}

pub fn as_equality(expr: &Expr) -> Option<(&Expr, &Expr, Matching)> {
    match expr.as_binary()? {
        (left, Operator::Eq, right) => Some((left, right, Matching::Equal)),
        (left, Operator::IsNotDistinctFrom, right) => Some((left, right, Matching::NotDistinct)),
        _ => None,
    }
}

pub fn equality(left: Expr, right: Expr, matching: Matching) -> Expr {
    left.test(if matching == Matching::Equal { Operator::Eq } else { Operator::IsNotDistinctFrom }, right)
}

/// Whether one row could make it take any time or memory.
pub fn is_unbounded(expr: &Expr) -> bool {
    expr.parts().filter_map(Expr::as_call).any(|(function, _)| match function {
        Function::Named(name) => functions::scalar(name).is_some_and(|function| !function.is_bounded),
        other => other.overload().is_some_and(|overload| !overload.is_bounded()),
    })
}

/// Whether some row could make it raise an error. Anything not known to be safe could.
pub fn is_fallible(expr: &Expr, columns: &Columns) -> bool {
    expr.parts().any(|part| can_fail(part, columns))
}

/// The same, of its own operation, whatever its children do.
fn can_fail(part: &Expr, columns: &Columns) -> bool {
    if let Some((value, to)) = part.as_cast() {
        let from = type_of(value, columns);
        let checks_range = matches!(part, Expr::Cast(cast) if cast.rules == CastRules::Postgres);
        return !always_converts(&from, to) || checks_range && (&from, to) == (&DataType::Float64, &DataType::Float32);
    }
    let Expr::Call(call) = part else { return false };
    if let Some(overload) = call.function.overload() {
        let divides_safely = matches!(part.as_binary(), Some((_, Operator::Divide | Operator::Modulo, Expr::Literal(by)))
            if matches!(by.cast_to(&DataType::Int64), Ok(ScalarValue::Int64(Some(1..)))));
        return overload.can_fail && !divides_safely && as_sum(part, columns).is_none();
    }
    match (&call.function, &call.arguments[..]) {
        (Function::Binary(Operator::Divide | Operator::Modulo), [_, Expr::Literal(divisor)])
            if let Ok(ScalarValue::Int64(Some(1..))) = divisor.cast_to(&DataType::Int64) =>
        {
            false
        }
        (Function::Binary(operator), _) if operator.is_arithmetic() => {
            !call.result.is_floating() && as_sum(part, columns).is_none()
        }
        (Function::Binary(Operator::IsDistinctFrom | Operator::IsNotDistinctFrom | Operator::StringConcat), _) => false,
        (Function::Binary(operator), _) => !operator.is_logical() && !operator.is_comparison(),
        (Function::Builtin(builtin), _) => !matches!(builtin, Builtin::Time(_)),
        (Function::Named(name), _) => functions::scalar(name).is_none_or(|function| function.can_fail),
        (Function::Like(_), [_, pattern]) => pattern.as_literal().is_none(),
        (Function::Negative, _) => !call.result.is_floating(),
        (Function::SimilarTo(_), _) => true,
        _ => false,
    }
}

pub fn always_converts(from: &DataType, to: &DataType) -> bool {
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
        (_, &crate::repr::types::NUMERIC) => whole_digits(from).is_some(),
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
    let (function, arguments) = match expr {
        Expr::Cast(cast) => return null_if_null(&cast.value),
        Expr::Call(call) => (&call.function, &call.arguments[..]),
        other => return ColumnId::of(other).into_iter().collect(),
    };
    let strict = match function {
        Function::Binary(operator)
            if operator.is_arithmetic() || operator.is_comparison() || *operator == Operator::StringConcat =>
        {
            arguments
        }
        Function::Not | Function::Negative | Function::Like(_) => arguments,
        Function::Builtin(Builtin::Checked(_) | Builtin::Time(_)) => arguments,
        Function::Named(name) if functions::scalar(name).is_some_and(|function| function.is_strict) => arguments,
        Function::Overload(_) if function.overload().is_some_and(|overload| overload.is_strict) => arguments,
        Function::In { .. } | Function::Between { .. } if arguments.len() > 1 => &arguments[..1],
        _ => &[],
    };
    strict.iter().flat_map(null_if_null).collect()
}

/// The columns of which any one, being NULL, keeps `condition` from being true.
pub fn rejected_if_null(condition: &Expr) -> ColumnSet {
    match condition.as_call() {
        Some((Function::Binary(Operator::And), [left, right])) => &rejected_if_null(left) | &rejected_if_null(right),
        Some((Function::Binary(Operator::Or), [left, right])) => &rejected_if_null(left) & &rejected_if_null(right),
        Some((Function::IsNotNull | Function::IsTrue | Function::IsFalse, [inner])) => null_if_null(inner),
        _ => null_if_null(condition),
    }
}

/// An expression as EXPLAIN shows it, with the tables of its columns if `qualified`.
pub fn describe(expr: &Expr, columns: &Columns, qualified: bool) -> String {
    let name_of = |column: usize| {
        let info = &columns[ColumnId::numbered(column)];
        match &info.table {
            Some(table) if qualified => format!("{table}.{}", info.name),
            _ => info.name.clone(),
        }
    };
    crate::common::text::shorten(&expr.describe(&name_of), 200).into_owned()
}

pub fn describe_all(conjuncts: &[Expr], columns: &Columns, qualified: bool) -> String {
    describe(&conjuncts.iter().cloned().reduce(Expr::and).unwrap_or(Expr::literal(true)), columns, qualified)
}

/// Adds a column for `value` to `computed`. Without a name, it is called what it is.
pub fn define(
    columns: &mut Columns,
    name: Option<String>,
    value: Expr,
    computed: &mut Vec<(ColumnId, Expr)>,
) -> ColumnId {
    let found = type_of(&value, columns);
    let wanted = crate::repr::types::storable(&found);
    let name = name.unwrap_or_else(|| describe(&value, columns, false));
    let value = if found == wanted { value } else { value.cast(wanted.clone()) };
    let id = columns.add(name, wanted);
    computed.push((id, value));
    id
}
