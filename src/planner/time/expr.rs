//! Rewrites expressions of time as [`TimeFunction`]s, and reads what those bound.

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion_common::ScalarValue;

use crate::plan::{Expr, Operator, TimeFunction};
use crate::planner::expr::type_of;
use crate::planner::rel::{ColumnId, Columns};
use crate::repr::time::{DAY, LONGEST_SPAN, Scale, is_timestamp};

pub fn scaled(time: Expr, scale: Scale, data_type: &DataType) -> Expr {
    TimeFunction::Scaled(scale, data_type.clone()).call(vec![time])
}

pub fn reads_clock(expr: &Expr) -> bool {
    expr.parts()
        .any(|part| matches!(TimeFunction::of(part), Some((TimeFunction::IsFresh(_) | TimeFunction::IsDue(_), _))))
}

/// A constant interval's months, and the rest of it in microseconds.
fn interval(value: &ScalarValue) -> Option<(i64, i64)> {
    let (months, nanoseconds) = match *value {
        ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano { months, days, nanoseconds })) => {
            (months, i128::from(days) * i128::from(DAY) * 1000 + i128::from(nanoseconds))
        }
        ScalarValue::DurationMicrosecond(Some(micros)) => (0, i128::from(micros) * 1000),
        ScalarValue::DurationNanosecond(Some(nanoseconds)) => (0, i128::from(nanoseconds)),
        _ => return None,
    };
    let is_modest = months.unsigned_abs() <= 120_000 && (nanoseconds / 1000).abs() <= i128::from(LONGEST_SPAN);
    (is_modest && nanoseconds % 1000 == 0).then_some((i64::from(months), (nanoseconds / 1000) as i64))
}

/// The length of an interval that has no months.
pub fn span_of(value: &ScalarValue) -> Option<i64> {
    interval(value).filter(|(months, _)| *months == 0).map(|(_, span)| span)
}

/// The most that an interval can add to a time.
pub fn longest_span_of(value: &ScalarValue) -> Option<i64> {
    interval(value).map(|(months, span)| months * 31 * DAY + span)
}

/// The length by which an interval compares, in which a month is 30 days.
pub fn length_of(value: &ScalarValue) -> Option<i64> {
    interval(value).map(|(months, span)| months * 30 * DAY + span)
}

/// A TIMESTAMP plus or minus a constant interval, as that time and the months and microseconds added to it.
pub fn as_sum<'e>(expr: &'e Expr, columns: &Columns) -> Option<(&'e Expr, i64, i64)> {
    let (time, value, sign) = match expr.as_binary()? {
        (time, Operator::Plus, Expr::Literal(value)) | (Expr::Literal(value), Operator::Plus, time) => (time, value, 1),
        (time, Operator::Minus, Expr::Literal(value)) => (time, value, -1),
        _ => return None,
    };
    let (months, span) = interval(value)?;
    is_timestamp(&type_of(time, columns)).then_some((time, sign * months, sign * span))
}

/// Rewrites `t + interval` as a shift.
pub fn with_shifts(expr: Expr, columns: &Columns) -> Expr {
    match as_sum(&expr, columns) {
        Some((time, 0, span)) => scaled(time.clone(), Scale::Shift(span), &type_of(time, columns)),
        _ => expr,
    }
}

/// `later - earlier < span` as `later < earlier + span`, from which a join learns how long to keep its rows.
pub fn gap_as_bound([later, earlier]: [&Expr; 2], operator: Operator, span: i64, data_type: &DataType) -> Expr {
    later.clone().test(operator, scaled(earlier.clone(), Scale::Shift(span), data_type))
}

/// Any but `<>`, which bounds nothing.
pub fn as_comparison(expr: &Expr) -> Option<(&Expr, Operator, &Expr)> {
    expr.as_binary().filter(|(_, op, _)| op.is_comparison() && *op != Operator::NotEq)
}

/// A cast between TIMESTAMP and TIMESTAMPTZ changes no value, since every zone here is UTC.
fn without_zone<'e>(expr: &'e Expr, columns: &Columns) -> &'e Expr {
    match expr.as_cast() {
        Some((value, to)) if is_timestamp(to) && is_timestamp(&type_of(value, columns)) => without_zone(value, columns),
        _ => expr,
    }
}

/// The column that a time is computed from, and the scales that lead from there to it, in order.
pub fn as_scaled(expr: &Expr, columns: &Columns) -> Option<(ColumnId, Vec<Scale>)> {
    let expr = without_zone(expr, columns);
    match expr {
        _ if let Some((TimeFunction::Scaled(scale, _), [inner])) = TimeFunction::of(expr) => {
            as_scaled(inner, columns).map(|(id, scales)| (id, [&scales[..], &[*scale]].concat()))
        }
        _ => {
            let is_time =
                |id: &ColumnId| is_timestamp(&columns[*id].data_type) || columns[*id].data_type == DataType::Int64;
            ColumnId::of(expr).filter(is_time).map(|id| (id, Vec::new()))
        }
    }
}

/// The column that a time is at a fixed distance from, and the least and the most that this distance can be.
pub fn as_offset(expr: &Expr, columns: &Columns) -> Option<(ColumnId, i64, i64)> {
    if let Some((time, months, span)) = as_sum(without_zone(expr, columns), columns) {
        let (id, least, most) = as_offset(time, columns)?;
        let (short, long) = (months * 28 * DAY + span, months * 31 * DAY + span);
        return Some((id, least.checked_add(short.min(long))?, most.checked_add(short.max(long))?));
    }
    let (id, scales) = as_scaled(expr, columns)?;
    let add = |sum: i64, scale: &Scale| if let Scale::Shift(span) = scale { sum.checked_add(*span) } else { None };
    scales.iter().try_fold(0, add).map(|span| (id, span, span))
}
