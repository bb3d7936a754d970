//! The aggregates' names, and the types that each takes and gives.

use arrow::datatypes::DataType;

use super::Typed;
use super::casts::{convert, normalise, require, settled};
use super::compare::sort_key;
use super::resolve::mismatch;
use crate::common::error::{Error, Result};
use crate::plan::functions::{AGGREGATES, COMPOSED_AGGREGATES, is_among};
use crate::plan::{AggregateFunction, Expr};
use crate::repr::types::{INTERVAL, NUMERIC, TIME};

/// Known from other databases, so that they are refused as aggregates and not taken for misspellings.
const UNSUPPORTED: &str = "approx_median approx_percentile_cont bit_and bit_or bit_xor corr covar covar_pop covar_samp \
    regr_intercept regr_r2 regr_slope";

pub fn is_aggregate(name: &str) -> bool {
    AGGREGATES.iter().any(|known| known.names.contains(&name))
        || is_among(COMPOSED_AGGREGATES, name)
        || UNSUPPORTED.split(' ').any(|known| known == name)
}

/// Also gives the first of its names.
pub fn aggregate_named(name: &str) -> Result<(&'static str, AggregateFunction)> {
    let found = AGGREGATES.iter().find(|known| known.names.contains(&name));
    found.map(|known| (known.names[0], known.function.clone())).ok_or_else(|| {
        Error::unsupported(format!("the aggregate {name}")).help("SHOW FUNCTIONS lists those that there are")
    })
}

pub(super) fn signature(
    name: &str,
    function: AggregateFunction,
    argument: Typed,
    is_distinct: bool,
) -> Result<(AggregateFunction, Expr, DataType)> {
    use AggregateFunction::{Avg, Count, Max, Min, Sum};
    let argument = match function {
        _ if name.starts_with("bool_") => require(argument, &DataType::Boolean, name)?,
        Count if is_distinct => sort_key(normalise(settled(argument)?)?)?,
        Count | Min | Max => normalise(settled(argument)?)?,
        _ if argument.is_untyped || argument.data_type.is_null() => convert(argument, &DataType::Float64)?,
        Sum | Avg if argument.data_type == TIME => convert(argument, &INTERVAL)?,
        _ => normalise(argument)?,
    };
    let result = match (&function, &argument.data_type) {
        (Count, _) => DataType::Int64,
        (Min | Max, own) => own.clone(),
        (Sum | Avg, &INTERVAL) if is_distinct => {
            return Err(Error::unsupported(format!("{name}(DISTINCT) of intervals")));
        }
        (Sum | Avg, &INTERVAL) => INTERVAL,
        (Sum, DataType::Int64 | DataType::UInt64) => DataType::Decimal128(38, 0),
        (Sum, whole) if whole.is_integer() => DataType::Int64,
        (Sum, DataType::Decimal128(_, scale)) => DataType::Decimal128(38, *scale),
        (Sum, DataType::Float32) => DataType::Float32,
        (_, float) if float.is_floating() => DataType::Float64,
        (_, exact) if exact.is_numeric() => NUMERIC,
        _ => return Err(mismatch(name, &[&argument])),
    };
    let is_stored_otherwise = result.is_floating() || result.is_nested() || result == INTERVAL;
    let function = match function {
        Min if is_stored_otherwise => AggregateFunction::Least,
        Max if is_stored_otherwise => AggregateFunction::Greatest,
        other => other,
    };
    Ok((function, argument.expr, result))
}
