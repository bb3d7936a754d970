//! The functions that only the planner calls, and their kernels.

use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion_common::Result as DfResult;
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use serde::{Deserialize, Serialize};

use super::{Expr, Function, Operator};
use crate::common::error::{Error, through_datafusion};
use crate::common::sqlstate::SqlState;
use crate::repr::time::{self, Scale, show_span};
use crate::repr::{serial, types};

/// Unless it says otherwise, it gives the type of its first argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Builtin {
    /// Integer `+`, `-` or `*`, with overflow an error. DataFusion's wrap, also when it folds constants.
    Checked(Operator),
    /// A scalar subquery's value, given how many rows the subquery has.
    SingleValue,
    /// A LIMIT or an OFFSET, which fails if it is negative.
    RowCount,
    RoundHalfEven,
    /// It gives a BYTEA.
    BytesOfText {
        is_strict: bool,
    },
    Time(TimeFunction),
}

/// Functions of time that cannot fail, run fast, and show the planner what they bound.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TimeFunction {
    Scaled(Scale, #[serde(with = "serial::data_type")] DataType),
    /// Whether a time is no more than this far behind the clock. An operator takes its place.
    IsFresh(i64),
    /// The opposite.
    IsDue(i64),
    /// Whether a version, by its time, is the one that held at another. A temporal join takes its place.
    HeldAt,
}

impl TimeFunction {
    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        let result = self.result();
        Expr::call(Function::Builtin(Builtin::Time(self)), arguments, result)
    }

    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let (Function::Builtin(Builtin::Time(function)), arguments) = expr.as_call()? else { return None };
        Some((function, arguments))
    }

    fn result(&self) -> DataType {
        if let Self::Scaled(_, data_type) = self { data_type.clone() } else { DataType::Boolean }
    }

    /// As EXPLAIN shows it.
    pub fn describe(&self, arguments: &[impl Display]) -> String {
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

impl Builtin {
    pub fn negative_row_count() -> Error {
        Error::new("LIMIT and OFFSET cannot be negative")
    }

    /// A call of it that DataFusion can simplify and run.
    pub fn logical_call(self, arguments: Vec<datafusion_expr::Expr>) -> datafusion_expr::Expr {
        ScalarUDF::from(self).call(arguments)
    }
}

static ANY_ARGUMENTS: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));

impl ScalarUDFImpl for Builtin {
    fn name(&self) -> &str {
        match self {
            Self::Checked(_) => "checked_arithmetic",
            Self::SingleValue => "single_value",
            Self::RowCount => "row_count",
            Self::RoundHalfEven => "round_half_even",
            Self::BytesOfText { .. } => "bytes_of_text",
            Self::Time(_) => "time_function",
        }
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    /// DataFusion asks for it with each type, and by default spells out all the arguments.
    fn schema_name(&self, _: &[datafusion_expr::Expr]) -> DfResult<String> {
        Ok(self.name().into())
    }

    fn return_type(&self, arguments: &[DataType]) -> DfResult<DataType> {
        crate::common::work::check_cancelled().map_err(through_datafusion)?;
        Ok(match self {
            Self::BytesOfText { .. } => DataType::Binary,
            Self::Time(function) => function.result(),
            _ => arguments[0].clone(),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let arguments = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        let arguments: Vec<ArrayRef> = arguments.collect::<DfResult<_>>()?;
        let first = &arguments[0];
        Ok(ColumnarValue::Array(match self {
            Self::Checked(Operator::Plus) => numeric::add(first, &arguments[1])?,
            Self::Checked(Operator::Minus) => numeric::sub(first, &arguments[1])?,
            Self::Checked(_) => numeric::mul(first, &arguments[1])?,
            Self::RoundHalfEven => {
                Arc::new(first.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even))
            }
            Self::BytesOfText { is_strict } => types::bytes_of_text(first, *is_strict).map_err(through_datafusion)?,
            Self::SingleValue if arguments[1].as_primitive::<Int64Type>().iter().flatten().any(|rows| rows > 1) => {
                let error = Error::new("a subquery that stands for one value gave more than one row")
                    .of(SqlState::MoreThanOneRow);
                return Err(through_datafusion(error.help("add an aggregate, or ORDER BY ... LIMIT 1")));
            }
            Self::RowCount if first.as_primitive::<Int64Type>().iter().flatten().any(i64::is_negative) => {
                return Err(through_datafusion(Self::negative_row_count()));
            }
            Self::SingleValue | Self::RowCount => first.clone(),
            Self::Time(TimeFunction::Scaled(scale, data_type)) => {
                let scaled = time::raw_times(first).iter().map(|&time| scale.apply(time)).collect();
                time::time_column(Int64Array::new(scaled, first.nulls().cloned()), data_type)
                    .map_err(through_datafusion)?
            }
            Self::Time(_) => return Err(through_datafusion(Error::internal("a condition of time was not planned"))),
        }))
    }
}
