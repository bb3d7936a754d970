//! Expressions of time, in forms that cannot fail, run fast, and show the planner what they bound.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, Int64Array};
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion_common::{Result as DfResult, ScalarValue};
use datafusion_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    binary_expr,
};

use crate::error::{Error, through_datafusion};
use crate::planner::expr::{any, type_of};
use crate::planner::rel::{ColumnId, Columns};
use crate::time::{self, DAY, LONGEST_SPAN, Scale, is_timestamp, show_span};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TimeFunction {
    Scaled(Scale, DataType),
    /// Whether a time is no more than this far behind the clock. An operator takes its place.
    IsFresh(i64),
    /// The opposite.
    IsDue(i64),
    /// Whether a version, by its time, is the one that held at another. A temporal join takes its place.
    HeldAt,
}

static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));

impl TimeFunction {
    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(datafusion_expr::expr::ScalarFunction::new_udf(Arc::new(ScalarUDF::from(self)), arguments))
    }

    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    /// As EXPLAIN shows it.
    pub fn describe(&self, arguments: &[Expr]) -> String {
        let plus = |span: i64| match span {
            0 => String::new(),
            ..0 => format!(" - {}", show_span(-span)),
            _ => format!(" + {}", show_span(span)),
        };
        // Marks are exclusive, which moves a bound by a microsecond.
        let is_strict = |lag: i64| lag % 1000 != 0;
        let time = &arguments[0];
        match *self {
            Self::Scaled(Scale::Shift(span), DataType::Int64) => format!("{time} + {span}"),
            Self::Scaled(Scale::Shift(span), _) => format!("{time}{}", plus(span)),
            Self::Scaled(Scale::AtLeast(least), _) => format!("greatest({time}, {least})"),
            Self::Scaled(Scale::ToWindow { .. }, _) => format!("window of {time}"),
            Self::Scaled(Scale::FromWindow { .. }, _) => format!("time of {time}"),
            Self::IsFresh(lag) if is_strict(lag) => format!("{time} > now(){}", plus(-lag - 1)),
            Self::IsFresh(lag) => format!("{time} >= now(){}", plus(-lag)),
            Self::IsDue(lag) if is_strict(lag) => format!("{time} <= now(){}", plus(-lag - 1)),
            Self::IsDue(lag) => format!("{time} < now(){}", plus(-lag)),
            Self::HeldAt => format!("{time} as of {}", arguments[1]),
        }
    }
}

impl ScalarUDFImpl for TimeFunction {
    fn name(&self) -> &str {
        "time_function"
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(if let Self::Scaled(_, data_type) = self { data_type.clone() } else { DataType::Boolean })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let Self::Scaled(scale, data_type) = self else {
            return Err(through_datafusion(Error::internal("a condition of time was not planned")));
        };
        let column = call.args[0].to_array(call.number_rows)?;
        let scaled = time::raw_times(&column).iter().map(|&time| scale.apply(time)).collect();
        let scaled = time::time_column(Int64Array::new(scaled, column.nulls().cloned()), data_type);
        Ok(ColumnarValue::Array(scaled.map_err(through_datafusion)?))
    }
}

pub fn scaled(time: Expr, scale: Scale, data_type: &DataType) -> Expr {
    TimeFunction::Scaled(scale, data_type.clone()).call(vec![time])
}

pub fn reads_clock(expr: &Expr) -> bool {
    any(expr, |part| matches!(TimeFunction::of(part), Some((TimeFunction::IsFresh(_) | TimeFunction::IsDue(_), _))))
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

/// A TIMESTAMP plus or minus a constant interval, as that time and the months and microseconds added to it.
pub fn as_sum<'e>(expr: &'e Expr, columns: &Columns) -> Option<(&'e Expr, i64, i64)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    let (time, value, sign) = match (&**left, op, &**right) {
        (time, Operator::Plus, Expr::Literal(value, _)) | (Expr::Literal(value, _), Operator::Plus, time) => {
            (time, value, 1)
        }
        (time, Operator::Minus, Expr::Literal(value, _)) => (time, value, -1),
        _ => return None,
    };
    let (months, span) = interval(value)?;
    type_of(time, columns).is_ok_and(|found| is_timestamp(&found)).then_some((time, sign * months, sign * span))
}

/// Rewrites `t + interval` as a shift, and `a - b < interval` as `a < b + interval`.
pub fn with_shifts(expr: Expr, columns: &Columns) -> Expr {
    let shifted = |time: &Expr, span| Some(scaled(time.clone(), Scale::Shift(span), &type_of(time, columns).ok()?));
    let rewritten = || {
        if let Some((time, 0, span)) = as_sum(&expr, columns) {
            return shifted(time, span);
        }
        let (mut gap, op, limit) = match as_comparison(&expr)? {
            (gap, op, Expr::Literal(limit, _)) => (gap, op, limit),
            (Expr::Literal(limit, _), op, gap) => (gap, op.swap()?, limit),
            _ => return None,
        };
        while let Expr::Cast(cast) = gap {
            gap = &cast.expr;
        }
        let between = |gap: &Expr| match gap {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) => {
                let data_type = type_of(left, columns).ok().filter(is_timestamp)?;
                (type_of(right, columns).ok()? == data_type).then(|| (*left.clone(), *right.clone()))
            }
            _ => None,
        };
        let (later, earlier) = between(gap)?;
        Some(binary_expr(later, op, shifted(&earlier, span_of(limit)?)?))
    };
    rewritten().unwrap_or(expr)
}

pub fn as_comparison(expr: &Expr) -> Option<(&Expr, Operator, &Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    let compares = matches!(op, Operator::Eq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
    compares.then_some((left, *op, right))
}

/// A cast between TIMESTAMP and TIMESTAMPTZ changes no value, since every zone here is UTC.
fn without_zone<'e>(expr: &'e Expr, columns: &Columns) -> &'e Expr {
    match expr {
        Expr::Cast(cast)
            if is_timestamp(cast.field.data_type())
                && type_of(&cast.expr, columns).is_ok_and(|from| is_timestamp(&from)) =>
        {
            without_zone(&cast.expr, columns)
        }
        other => other,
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
