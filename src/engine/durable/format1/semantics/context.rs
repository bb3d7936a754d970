//! The aggregates, window functions, operators and types that DataFusion binds: its own, and ours where its would be wrong.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{DFSchema, Result as DfResult, not_impl_err, plan_err};
use datafusion_expr::function::{AccumulatorArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ExprSchemable, PartitionEvaluator, Signature, Volatility, WindowUDF,
    WindowUDFImpl, cast,
};
use sqlparser::ast::{self, BinaryOperator, TimezoneInfo};

use crate::types;

pub struct Functions {
    pub aggregate: HashMap<String, Arc<AggregateUDF>>,
    pub window: HashMap<String, Arc<WindowUDF>>,
    pub planners: Vec<Arc<dyn ExprPlanner>>,
}

pub static FUNCTIONS: LazyLock<Functions> = LazyLock::new(|| {
    macro_rules! by_name {
        ($functions:expr) => {{
            let mut named = HashMap::new();
            for function in $functions {
                named.extend(function.aliases().iter().map(|alias| (alias.clone(), function.clone())));
                named.insert(function.name().to_owned(), function);
            }
            named
        }};
    }
    let average = Arc::new(AggregateUDF::from(Average(Signature::user_defined(Volatility::Immutable))));
    let row_number = Arc::new(WindowUDF::from(RowNumber(Signature::nullary(Volatility::Immutable))));
    let mut aggregate =
        by_name!(datafusion_functions_aggregate::all_default_aggregate_functions().into_iter().chain([average]));
    aggregate.extend(aggregate.get("var").cloned().map(|variance| ("variance".to_owned(), variance)));
    aggregate.remove("mean");
    Functions {
        aggregate,
        window: by_name!(datafusion_functions_window::all_default_window_functions().into_iter().chain([row_number])),
        planners: vec![
            Arc::new(DecimalDivision),
            Arc::new(datafusion_functions::core::planner::CoreFunctionPlanner::default()),
            Arc::new(datafusion_functions_nested::planner::NestedFunctionPlanner),
            Arc::new(datafusion_functions_nested::planner::FieldAccessPlanner),
            Arc::new(datafusion_functions::datetime::planner::DatetimeFunctionPlanner),
            Arc::new(datafusion_functions::unicode::planner::UnicodeFunctionPlanner),
            Arc::new(datafusion_functions_aggregate::planner::AggregateFunctionPlanner),
            Arc::new(datafusion_functions_window::planner::WindowFunctionPlanner),
        ],
    }
});

pub fn function_names() -> impl Iterator<Item = &'static str> {
    crate::plan::functions::names().chain(FUNCTIONS.aggregate.keys().chain(FUNCTIONS.window.keys()).map(String::as_str))
}

/// The signature of `avg`, which gives a DOUBLE. DataFusion's cuts a decimal off after four more digits.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Average(Signature);

impl AggregateUDFImpl for Average {
    fn name(&self) -> &str {
        "avg"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, arguments: &[DataType]) -> DfResult<Vec<DataType>> {
        match arguments {
            [DataType::Null] => Ok(vec![DataType::Float64]),
            [number] if number.is_numeric() => Ok(vec![number.clone()]),
            _ => plan_err!("avg takes one number"),
        }
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> DfResult<Box<dyn Accumulator>> {
        not_impl_err!("plait runs its own aggregates")
    }
}

/// The signature of `row_number`, which gives a BIGINT. DataFusion's is unsigned.
#[derive(Debug, PartialEq, Eq, Hash)]
struct RowNumber(Signature);

impl WindowUDFImpl for RowNumber {
    fn name(&self) -> &str {
        "row_number"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn field(&self, call: WindowUDFFieldArgs) -> DfResult<FieldRef> {
        Ok(Field::new(call.name(), DataType::Int64, false).into())
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> DfResult<Box<dyn PartitionEvaluator>> {
        not_impl_err!("plait numbers rows itself")
    }
}

/// Divides decimals as DOUBLEs. DataFusion would cut `1.0 / 3` off at 0.33333.
#[derive(Debug)]
struct DecimalDivision;

impl ExprPlanner for DecimalDivision {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> DfResult<PlannerResult<RawBinaryExpr>> {
        if raw.op != BinaryOperator::Divide {
            return Ok(PlannerResult::Original(raw));
        }
        Ok(match (raw.left.get_type(schema), raw.right.get_type(schema)) {
            (Ok(left), Ok(right))
                if left.is_numeric() && right.is_numeric() && (left.is_decimal() || right.is_decimal()) =>
            {
                PlannerResult::Planned(cast(raw.left, DataType::Float64) / cast(raw.right, DataType::Float64))
            }
            _ => PlannerResult::Original(raw),
        })
    }
}

/// Gives times microseconds, where DataFusion's nanoseconds would end in the year 2262.
#[derive(Debug)]
pub struct Types;

impl TypePlanner for Types {
    fn plan_type_field(&self, written: &ast::DataType) -> DfResult<Option<FieldRef>> {
        let data_type = match written {
            ast::DataType::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => types::timestamp_with_zone(),
            ast::DataType::Timestamp(..) | ast::DataType::Datetime(_) => types::TIMESTAMP,
            ast::DataType::Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => types::TIME,
            ast::DataType::CharacterVarying(_) | ast::DataType::Character(_) => DataType::Utf8,
            ast::DataType::Blob(_) | ast::DataType::Bytes(_) | ast::DataType::Varbinary(_) => DataType::Binary,
            _ => return Ok(None),
        };
        Ok(Some(Field::new("", data_type, true).into()))
    }
}
