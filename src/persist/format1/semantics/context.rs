//! DataFusion's binder of expressions, set up as format 1 had it.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DFSchema, Result as DfResult, TableReference, plan_err};
use datafusion_expr::planner::{ContextProvider, ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion_expr::{AggregateUDF, Expr, ExprSchemable, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF, cast};
use datafusion_sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use sqlparser::ast::{self, BinaryOperator, TimezoneInfo};

use crate::common::error::{Explained, Result};
use crate::plan::{CONFIG, functions};
use crate::repr::types;

static PLANNERS: LazyLock<Vec<Arc<dyn ExprPlanner>>> = LazyLock::new(|| {
    vec![
        Arc::new(DecimalDivision),
        Arc::new(datafusion_functions::core::planner::CoreFunctionPlanner::default()),
        Arc::new(datafusion_functions_nested::planner::NestedFunctionPlanner),
        Arc::new(datafusion_functions_nested::planner::FieldAccessPlanner),
        Arc::new(datafusion_functions::datetime::planner::DatetimeFunctionPlanner),
        Arc::new(datafusion_functions::unicode::planner::UnicodeFunctionPlanner),
    ]
});

pub(super) fn bind(written: ast::Expr, schema: &DFSchema) -> Result<Expr> {
    let options = ParserOptions::new().with_parse_float_as_decimal(true).with_map_string_types_to_utf8view(false);
    SqlToRel::new_with_options(&Scalars, options).sql_to_expr(written, schema, &mut PlannerContext::new()).explained()
}

pub(super) fn type_of_now() -> Result<DataType> {
    datafusion_functions::datetime::now(&CONFIG).call(Vec::new()).get_type(&DFSchema::empty()).explained()
}

/// It knows scalar functions and types, and nothing else.
struct Scalars;

impl ContextProvider for Scalars {
    fn get_table_source(&self, name: TableReference) -> DfResult<Arc<dyn TableSource>> {
        plan_err!("an expression reads {name}")
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &PLANNERS
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Types))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        functions::scalar(name).map(|function| function.kernel.clone())
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, _: &str) -> Option<Arc<AggregateUDF>> {
        None
    }

    fn get_window_meta(&self, _: &str) -> Option<Arc<WindowUDF>> {
        None
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &CONFIG
    }

    fn udf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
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
struct Types;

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
