//! Gives the operands of each expression a common type.
//!
//! DataFusion does that, except where a float meets a decimal: it would make both DECIMAL(30,15),
//! and so lose small values and fail on large ones. Those decimals are made DOUBLE first.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Column, DFSchema, Result};
use datafusion_expr::expr_rewriter::NamePreserver;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, Values, cast};
use datafusion_optimizer::analyzer::AnalyzerRule;
use datafusion_optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion_optimizer::simplify_expressions::ExprSimplifier;

use crate::plan::CONFIG;

/// The functions whose arguments must all have one type.
const UNIFYING_FUNCTIONS: [&str; 7] = ["coalesce", "nvl", "nullif", "greatest", "least", "make_array", "nanvl"];

pub fn plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    TypeCoercion::new().analyze(plan.transform_up_with_subqueries(floats_first)?.data, &CONFIG)
}

/// An expression that reads no column.
pub fn constant(expr: Expr) -> Result<Expr> {
    let nothing = Arc::new(DFSchema::empty());
    let coercer = ExprSimplifier::new(SimplifyContext::builder().with_schema(nothing.clone()).build());
    coercer.coerce(in_expr(expr, &nothing)?.data, &nothing)
}

fn floats_first(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let has_floats = |plan: &&LogicalPlan| plan.schema().fields().iter().any(|field| field.data_type().is_floating());
    let follows_floats = plan.inputs().iter().any(has_floats);
    let changed = match plan {
        LogicalPlan::Union(mut union) => {
            let types_at =
                |at: usize| union.inputs.iter().map(move |input| input.schema().field(at).data_type().clone());
            let mixed: Vec<bool> = (0..union.schema.fields().len()).map(|at| is_mixed(types_at(at))).collect();
            if !mixed.contains(&true) {
                return Ok(Transformed::no(LogicalPlan::Union(union)));
            }
            union.inputs = union.inputs.into_iter().map(|input| with_doubles(input, &mixed)).collect::<Result<_>>()?;
            Transformed::yes(LogicalPlan::Union(union))
        }
        LogicalPlan::Values(values) => in_values(values)?,
        mut other => {
            let (schema, names) = (merge_schema(&other.inputs()), NamePreserver::new(&other));
            if let LogicalPlan::Join(join) = &mut other {
                join.on.iter_mut().for_each(|(left, right)| _ = unify(vec![left, right], &schema));
            }
            other.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(in_expr(expr, &schema)?.update_data(|expr| name.restore(expr)))
            })?
        }
    };
    if changed.transformed || follows_floats { changed.map_data(LogicalPlan::recompute_schema) } else { Ok(changed) }
}

/// DataFusion has already cast each value to its column's type, so the list is built again.
fn in_values(values: Values) -> Result<Transformed<LogicalPlan>> {
    let nothing = DFSchema::empty();
    let mut rows = values.values.clone();
    let mut changed = false;
    for at in 0..values.schema.fields().len() {
        for value in rows.iter_mut().map(|row| &mut row[at]) {
            let computed = in_expr(std::mem::take(value), &nothing)?;
            (*value, changed) = (computed.data, changed | computed.transformed);
        }
        let uncast = |value: &Expr| match value {
            Expr::Cast(added)
                if added.field.data_type().is_decimal()
                    && added.expr.get_type(&nothing).is_ok_and(|from| from.is_floating()) =>
            {
                Some(*added.expr.clone())
            }
            _ => None,
        };
        let is_implicit =
            |value: &Expr| value.get_type(&nothing).is_ok_and(|found| matches!(found, DataType::Decimal128(_, 15 | 7)));
        if rows.iter().any(|row| is_implicit(&row[at]) && uncast(&row[at]).is_some()) {
            rows.iter_mut()
                .for_each(|row| row[at] = cast(uncast(&row[at]).unwrap_or_else(|| row[at].clone()), DataType::Float64));
            changed = true;
        }
    }
    match changed {
        true => LogicalPlanBuilder::values(rows)?.build().map(Transformed::yes),
        false => Ok(Transformed::no(LogicalPlan::Values(values))),
    }
}

fn with_doubles(input: Arc<LogicalPlan>, mixed: &[bool]) -> Result<Arc<LogicalPlan>> {
    let column = |((table, field), &is_mixed)| {
        let column = Column::from((table, field));
        let (table, name, value) = (column.relation.clone(), column.name.clone(), Expr::Column(column));
        if is_mixed { cast(value, DataType::Float64).alias_qualified(table, name) } else { value }
    };
    let columns = input.schema().iter().zip(mixed).map(column).collect();
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns, input)?)))
}

fn in_expr(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut part| {
        let changed = match &mut part {
            Expr::BinaryExpr(binary) if !binary.op.is_logic_operator() => {
                unify(vec![&mut binary.left, &mut binary.right], schema)
            }
            Expr::Between(range) => unify(vec![&mut range.expr, &mut range.low, &mut range.high], schema),
            Expr::InList(test) => unify(test.list.iter_mut().chain([&mut *test.expr]).collect(), schema),
            Expr::ScalarFunction(call) if UNIFYING_FUNCTIONS.contains(&call.name()) => {
                unify(call.args.iter_mut().collect(), schema)
            }
            Expr::Case(case) => {
                let (mut whens, mut thens): (Vec<_>, Vec<_>) =
                    case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
                whens.extend(case.expr.as_deref_mut());
                thens.extend(case.else_expr.as_deref_mut());
                unify(whens, schema) | unify(thens, schema)
            }
            Expr::InSubquery(test) => with_subquery(&mut test.expr, &mut test.subquery.subquery, schema)?,
            Expr::SetComparison(test) => with_subquery(&mut test.expr, &mut test.subquery.subquery, schema)?,
            _ => false,
        };
        Ok(Transformed::new_transformed(part, changed))
    })
}

fn with_subquery(value: &mut Expr, subquery: &mut Arc<LogicalPlan>, schema: &DFSchema) -> Result<bool> {
    let listed = subquery.schema().fields().iter().map(|field| field.data_type().clone());
    let mixed = subquery.schema().fields().len() == 1 && is_mixed(listed.chain(value.get_type(schema)));
    if mixed {
        (*value, *subquery) = (cast(value.clone(), DataType::Float64), with_doubles(subquery.clone(), &[true])?);
    }
    Ok(mixed)
}

fn is_mixed(types: impl Iterator<Item = DataType>) -> bool {
    let (floats, decimals) = types.fold((false, false), |(floats, decimals), found| {
        (floats | found.is_floating(), decimals | found.is_decimal())
    });
    floats && decimals
}

/// Tells whether any operand was cast.
fn unify(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let types: Vec<DataType> =
        operands.iter().map(|operand| operand.get_type(schema).unwrap_or(DataType::Null)).collect();
    let mixed = is_mixed(types.iter().cloned());
    for (operand, _) in operands.into_iter().zip(types).filter(|(_, found)| mixed && found.is_decimal()) {
        *operand = cast(operand.clone(), DataType::Float64);
    }
    mixed
}
