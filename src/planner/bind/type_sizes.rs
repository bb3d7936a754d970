//! Refuses the types that a query computes, if they are [too deep or too large](check_size).

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result as DfResult};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawDictionaryExpr};
use datafusion_expr::{Cast, Expr, LogicalPlan, TryCast};
use datafusion_functions::core::planner::CoreFunctionPlanner;
use datafusion_functions_nested::planner::NestedFunctionPlanner;

use crate::error::through_datafusion;
use crate::plan::functions;
use crate::state::check_cancelled;
use crate::types::{check_size, check_sizes};

/// Any of its nodes' columns could become state.
pub(super) fn check_plan(plan: &LogicalPlan) -> DfResult<()> {
    let checked = plan.apply_with_subqueries(|node| {
        check_cancelled().and_then(|()| check_sizes(node.schema().as_arrow())).map_err(through_datafusion)?;
        node.apply_expressions(check_casts)
    });
    checked.map(drop)
}

pub(super) fn check_casts(expr: &Expr) -> DfResult<TreeNodeRecursion> {
    expr.apply(|part| {
        if let Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) = part {
            check_size(field.data_type()).map_err(through_datafusion)?;
        }
        Ok(TreeNodeRecursion::Continue)
    })
}

/// Has struct and map literals call the table's kernels, which check their types. A type can double in each subquery,
/// and binding takes time by its size, so it is too late to check the finished plan.
#[derive(Debug)]
pub(super) struct CheckedLiterals;

fn checked<T>(mut planned: PlannerResult<T>) -> PlannerResult<T> {
    if let PlannerResult::Planned(Expr::ScalarFunction(call)) = &mut planned
        && let Some(function) = functions::scalar(call.name())
    {
        call.func = function.kernel.clone();
    }
    planned
}

impl ExprPlanner for CheckedLiterals {
    fn plan_struct_literal(&self, fields: Vec<Expr>, is_named: bool) -> DfResult<PlannerResult<Vec<Expr>>> {
        CoreFunctionPlanner::default().plan_struct_literal(fields, is_named).map(checked)
    }

    fn plan_dictionary_literal(
        &self,
        raw: RawDictionaryExpr,
        schema: &DFSchema,
    ) -> DfResult<PlannerResult<RawDictionaryExpr>> {
        CoreFunctionPlanner::default().plan_dictionary_literal(raw, schema).map(checked)
    }

    fn plan_make_map(&self, entries: Vec<Expr>) -> DfResult<PlannerResult<Vec<Expr>>> {
        NestedFunctionPlanner.plan_make_map(entries).map(checked)
    }
}
