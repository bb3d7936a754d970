//! DataFusion's logical plan to our [`Rel`]. What has no counterpart is refused by name.

mod groups;
mod timed;
mod windows;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use chrono::{DateTime, Utc};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, DFSchemaRef, JoinType, NullEquality, ScalarValue};
use datafusion_expr::expr::Sort;
use datafusion_expr::{self as df, Distinct, ExprSchemable, LogicalPlan, cast, lit};

use super::clauses::TableClause;
use super::context::Table;
use super::normalise::{any, normalise};
use crate::error::{Error, Explained, Result, through_datafusion};
use crate::plan::{AggregateFunction, Expr, Function, Operator};
use crate::planner::compile::Compiler;
use crate::planner::expr::{conjuncts, define, type_of};
use crate::planner::rel::{Call, ColumnId, Columns, JoinKind, Op, Order, Rel, TopN};
use crate::state::check_cancelled;
use crate::types::{self, batch_of, schema_of, storable};

const CLOCK_FUNCTIONS: [&str; 3] = ["now", "current_date", "current_time"];

/// A tree, and the ids of the columns that its logical plan has.
#[derive(Clone)]
pub struct Lowered {
    pub rel: Rel,
    pub columns: Vec<ColumnId>,
}

/// The names that an expression can use.
#[derive(Clone)]
pub struct Scope {
    schema: DFSchemaRef,
    columns: Vec<ColumnId>,
}

pub struct Lowering {
    pub columns: Columns,
    /// The scopes around the subquery that is being lowered, outermost first.
    pub outer: Vec<Scope>,
    now: DateTime<Utc>,
    pub reads_clock: bool,
    /// Stands for `now()` in a query that goes on. In any other, that is a constant.
    clock: Option<ColumnId>,
}

impl Default for Lowering {
    fn default() -> Self {
        Self::at(Utc::now())
    }
}

impl Lowering {
    pub fn at(now: DateTime<Utc>) -> Self {
        Self { columns: Columns::default(), outer: Vec::new(), now, reads_clock: false, clock: None }
    }

    pub fn with_running_clock(now: DateTime<Utc>) -> Self {
        let mut lowering = Self::at(now);
        lowering.clock = Some(lowering.columns.add("now()", types::TIMESTAMP));
        lowering
    }

    pub fn plan(&mut self, plan: &LogicalPlan) -> Result<Lowered> {
        check_cancelled()?;
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::Values(values) => self.values(&values.values, values.schema.as_arrow()),
            LogicalPlan::EmptyRelation(empty) => {
                self.values(&vec![Vec::new(); usize::from(empty.produce_one_row)], empty.schema.as_arrow())
            }
            LogicalPlan::SubqueryAlias(alias) => self.aliased(&alias.input, alias.alias.table()),
            LogicalPlan::Projection(projection) => {
                let (mut rel, scope) = self.input(&projection.input)?;
                let columns = self.compute(&projection.expr, &scope, &mut rel)?;
                Ok(Lowered { rel, columns })
            }
            LogicalPlan::Filter(filter) => {
                let (rel, scope) = self.input(&filter.input)?;
                Ok(Lowered { rel: self.filter(rel, &filter.predicate, &scope)?, columns: scope.columns })
            }
            LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull => self.set_operation(join),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.plan(input)).collect::<Result<_>>()?;
                Ok(self.union(inputs, union.schema.fields().iter().map(|field| storable(field.data_type())).collect()))
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let input = self.plan(input)?;
                Ok(self.group(input.rel, &input.columns, Vec::new()))
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                let (mut rel, scope) = self.input(&distinct.input)?;
                let partition = self.compute(&distinct.on_expr, &scope, &mut rel)?;
                let order = self.order(distinct.sort_expr.as_deref().unwrap_or_default(), &scope, &mut rel)?;
                let first = TopN { partition, order: order.clone(), fetch: Some(1), ..TopN::default() };
                let mut rel = rel.under(Op::TopN(first));
                if !order.is_empty() {
                    rel = rel.under(Op::Sort(order));
                }
                Ok(Lowered { columns: self.compute(&distinct.select_expr, &scope, &mut rel)?, rel })
            }
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Sort(sort) => {
                let (mut rel, scope) = self.input(&sort.input)?;
                let order = self.order(&sort.expr, &scope, &mut rel)?;
                Ok(Lowered { rel: rel.under(Op::Sort(order)), columns: scope.columns })
            }
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Unnest(_) => Err(Error::unsupported("UNNEST")),
            other => Err(Error::unsupported(other.display().to_string().split(':').next().unwrap_or_default())),
        }
    }

    fn input(&mut self, plan: &LogicalPlan) -> Result<(Rel, Scope)> {
        let Lowered { rel, columns } = self.plan(plan)?;
        Ok((rel, Scope { schema: plan.schema().clone(), columns }))
    }

    fn scan(&mut self, scan: &df::TableScan) -> Result<Lowered> {
        let table = scan.source.downcast_ref::<Table>().ok_or_else(|| Error::internal("a table of unknown origin"))?;
        let fields = table.relation.schema.fields().iter();
        let columns: Vec<ColumnId> =
            fields.map(|field| self.columns.add(field.name(), field.data_type().clone())).collect();
        let mut rel = Rel::new(Op::Scan(table.relation.clone(), columns.clone()), Vec::new());
        self.name(&mut rel, scan.table_name.table());
        Ok(Lowered { rel, columns })
    }

    fn aliased(&mut self, input: &LogicalPlan, alias: &str) -> Result<Lowered> {
        let mut lowered = self.plan(input)?;
        self.name(&mut lowered.rel, alias);
        Ok(lowered)
    }

    fn name(&mut self, rel: &mut Rel, name: &str) {
        rel.core_mut().name = Some(name.to_owned());
        if !matches!(rel.core().op, Op::Join(..)) {
            rel.columns().into_iter().for_each(|id| self.columns[id].table = Some(name.to_owned()));
        }
    }

    pub fn values(&mut self, rows: &[Vec<df::Expr>], schema: &Schema) -> Result<Lowered> {
        let (mut columns, mut arrays) = (Vec::new(), Vec::new());
        for (at, field) in schema.fields().iter().enumerate() {
            let data_type = storable(field.data_type());
            let value = |row: &Vec<df::Expr>| {
                let assigned = types::assign(&self.constant(&row[at])?, &data_type);
                assigned.map_err(|error| error.context(format!("column `{}`", field.name())))
            };
            let values: Vec<ArrayRef> = rows.iter().map(value).collect::<Result<_>>()?;
            let values: Vec<_> = values.iter().map(AsRef::as_ref).collect();
            arrays.push(if rows.is_empty() {
                new_empty_array(&data_type)
            } else {
                arrow::compute::concat(&values).explained()?
            });
            columns.push(self.columns.add(field.name(), data_type));
        }
        let schema = schema_of(columns.iter().map(|&id| (id.name(), self.columns[id].data_type.clone())));
        let rel = Rel::new(Op::Values(batch_of(&schema, arrays, rows.len())?, columns.clone()), Vec::new());
        Ok(Lowered { rel, columns })
    }

    /// The value of an expression that reads no column.
    fn constant(&mut self, expr: &df::Expr) -> Result<ArrayRef> {
        check_cancelled()?;
        match expr {
            df::Expr::Literal(value, _) => return value.to_array().explained(),
            df::Expr::Cast(cast) if !cast.field.data_type().is_integer() => {
                return types::cast(&self.constant(&cast.expr)?, cast.field.data_type());
            }
            _ if any(expr, |part| {
                super::subquery::is_subquery(part) || matches!(part, df::Expr::OuterReferenceColumn(..))
            }) =>
            {
                return Err(Error::unsupported("a subquery or a column in VALUES, LIMIT or OFFSET"));
            }
            _ => {}
        }
        let one_row: RecordBatch = batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?;
        let mut rel = Rel::new(Op::Values(one_row.clone(), Vec::new()), Vec::new());
        let expr = self.expr(expr, &Scope { schema: Arc::new(DFSchema::empty()), columns: Vec::new() }, &mut rel)?;
        let compiled = Compiler::new([], &self.columns).expression(&expr)?;
        compiled.evaluate(&one_row).and_then(|value| value.into_array(1)).explained()
    }

    /// An expression over column ids. Its subqueries are joined to `rel`.
    pub fn expr(&mut self, expr: &df::Expr, scope: &Scope, rel: &mut Rel) -> Result<Expr> {
        let lowered = self.expr_with_clock(expr, scope, rel)?;
        let reads_clock = self.clock.is_some_and(|clock| crate::planner::expr::columns_in([&lowered]).contains(&clock));
        if reads_clock { Err(timed::misplaced_clock("now")) } else { Ok(lowered) }
    }

    fn expr_with_clock(&mut self, expr: &df::Expr, scope: &Scope, rel: &mut Rel) -> Result<Expr> {
        check_cancelled()?;
        let resolved = expr.clone().transform_down(|part| {
            let replacement = self.resolve(&part, scope, rel).map_err(through_datafusion)?;
            Ok(match replacement {
                Some(replacement) => Transformed::new(replacement, true, TreeNodeRecursion::Jump),
                None => Transformed::no(part),
            })
        });
        normalise(resolved.explained()?.data.unalias_nested().data, &self.columns, self.now)
    }

    fn resolve(&mut self, part: &df::Expr, scope: &Scope, rel: &mut Rel) -> Result<Option<df::Expr>> {
        let logical = |id: ColumnId| df::Expr::Column(datafusion_common::Column::new_unqualified(id.name()));
        let find = |scope: &Scope, column| {
            let at = scope.schema.maybe_index_of_column(column)?;
            let (id, expected) = (scope.columns[at], scope.schema.field(at).data_type());
            Some(if self.columns[id].data_type == *expected {
                logical(id)
            } else {
                cast(logical(id), expected.clone())
            })
        };
        let missing = |column| Error::new(format!("the column `{column}` cannot be used here"));
        match part {
            df::Expr::Column(column) => find(scope, column).map(Some).ok_or_else(|| missing(column)),
            df::Expr::OuterReferenceColumn(_, column) => {
                self.outer.iter().rev().find_map(|scope| find(scope, column)).map(Some).ok_or_else(|| missing(column))
            }
            _ if super::subquery::is_subquery(part) => self.subquery_value(part, scope, rel)?.to_logical().map(Some),
            df::Expr::ScalarFunction(call) if CLOCK_FUNCTIONS.contains(&call.name()) => {
                self.reads_clock = true;
                match self.clock {
                    Some(clock) if call.name() == "now" => {
                        Ok(Some(cast(logical(clock), part.get_type(&DFSchema::empty()).explained()?)))
                    }
                    Some(_) => Err(timed::misplaced_clock(call.name())),
                    None => Ok(None),
                }
            }
            df::Expr::GroupingSet(_) => Err(Error::unsupported("GROUP BY with ROLLUP, CUBE or GROUPING SETS")),
            df::Expr::Placeholder(_) | df::Expr::ScalarVariable(..) => Err(Error::unsupported("a parameter")),
            df::Expr::AggregateFunction(call) => {
                Err(Error::new(format!("the aggregate {} cannot be used here", call.func.name())))
            }
            df::Expr::WindowFunction(_) => Err(Error::new("a window function cannot be used here")),
            _ => Ok(None),
        }
    }

    /// A column for each expression, added to `rel` unless it has it already.
    fn compute<'a>(
        &mut self,
        exprs: impl IntoIterator<Item = &'a df::Expr>,
        scope: &Scope,
        rel: &mut Rel,
    ) -> Result<Vec<ColumnId>> {
        let (mut ids, mut computed) = (Vec::new(), Vec::new());
        let own = rel.columns();
        for written in exprs {
            let value = match self.expr(written, scope, rel)? {
                // Only a difference in layout, which the operators do not want.
                Expr::Cast(cast) if cast.is_strict && type_of(&cast.value, &self.columns) == storable(&cast.to) => {
                    cast.value
                }
                other => other,
            };
            ids.push(match ColumnId::of(&value).filter(|id| own.contains(id)) {
                Some(id) => id,
                None => {
                    let name = if let df::Expr::Alias(alias) = written {
                        Some(super::names::shown_name(&alias.name))
                    } else {
                        None
                    };
                    define(&mut self.columns, name, value, &mut computed)
                }
            });
        }
        *rel = rel.take().map(computed);
        Ok(ids)
    }

    fn filter(&mut self, mut rel: Rel, predicate: &df::Expr, scope: &Scope) -> Result<Rel> {
        let (nested, plain): (Vec<df::Expr>, Vec<df::Expr>) = written_conjuncts(predicate.clone())
            .into_iter()
            .partition(|conjunct| any(conjunct, super::subquery::is_subquery));
        let mut tests = Vec::new();
        for conjunct in &plain {
            tests.extend(self.condition(conjunct, scope, &mut rel)?);
        }
        for conjunct in &nested {
            if !self.subquery_filter(conjunct, scope, &mut rel)? {
                tests.extend(conjuncts(&self.expr(conjunct, scope, &mut rel)?));
            }
        }
        Ok(rel.filter(tests))
    }

    fn join(&mut self, join: &df::Join) -> Result<Lowered> {
        let (mut left, left_scope) = self.input(&join.left)?;
        if let LogicalPlan::SubqueryAlias(alias) = &*join.right
            && let LogicalPlan::TableScan(scan) = &*alias.input
            && let Some(clause) = scan.source.downcast_ref::<TableClause>()
        {
            return self.table_clause(clause, left, left_scope);
        }
        let (mut right, right_scope) = self.input(&join.right)?;
        let schema = Arc::new(left_scope.schema.join(&right_scope.schema).explained()?);
        let scope = Scope { schema, columns: [&left_scope.columns[..], &right_scope.columns].concat() };
        let keys = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let written = keys.chain(join.filter.clone().into_iter().flat_map(written_conjuncts));
        let (clauses, written): (Vec<df::Expr>, Vec<df::Expr>) =
            written.partition(|conjunct| timed::as_clause(conjunct).is_some());
        let mut on = Vec::new();
        for clause in clauses.iter().filter_map(timed::as_clause) {
            if clause.0 == super::clauses::AS_OF && !matches!(join.join_type, JoinType::Inner | JoinType::Left) {
                return Err(Error::unsupported("FOR SYSTEM_TIME AS OF in any but an inner or LEFT join"));
            }
            on.extend(self.join_clause(clause, &written, &scope, [&mut left, &mut right])?);
        }
        if join.join_type == JoinType::Inner {
            let condition = written.into_iter().reduce(df::Expr::and).unwrap_or(lit(true));
            let rel = self.filter(left.join(JoinKind::Inner, right, on), &condition, &scope)?;
            return Ok(Lowered { rel, columns: scope.columns });
        }
        for conjunct in written {
            let on_right =
                super::subquery::read_columns(&conjunct).iter().all(|column| right_scope.schema.has_column(column));
            on.extend(self.condition(&conjunct, &scope, if on_right { &mut right } else { &mut left })?);
        }
        let (rel, columns) = match join.join_type {
            JoinType::Left => (left.join(JoinKind::Left, right, on), scope.columns),
            JoinType::Right => (right.join(JoinKind::Left, left, on), scope.columns),
            JoinType::Full => (left.join(JoinKind::Full, right, on), scope.columns),
            JoinType::LeftSemi => (left.join(JoinKind::Semi, right, on), left_scope.columns),
            JoinType::LeftAnti => (left.join(JoinKind::Anti, right, on), left_scope.columns),
            other => return Err(Error::unsupported(format!("a {other} join"))),
        };
        Ok(Lowered { rel, columns })
    }

    /// INTERSECT and EXCEPT, which DataFusion gives as joins that would lose the counts of rows.
    fn set_operation(&mut self, join: &df::Join) -> Result<Lowered> {
        let mut sides = Vec::new();
        for (side, plan) in [&join.left, &join.right].into_iter().enumerate() {
            let (mut rel, scope) = self.input(plan)?;
            let keys = join.on.iter().map(|(left, right)| if side == 0 { left } else { right });
            let tags = [lit(i64::from(side == 0)), lit(i64::from(side == 1))];
            sides.push(Lowered { columns: self.compute(keys.chain(&tags), &scope, &mut rel)?, rel });
        }
        let types = sides[0].columns.iter().map(|&id| self.columns[id].data_type.clone()).collect();
        let both = self.union(sides, types);
        let (keys, tags) = both.columns.split_at(join.on.len());
        let counts = ["left rows", "right rows"].map(|name| self.columns.add(name, DataType::Int64));
        let sums = counts.iter().zip(tags).map(|(&count, &tag)| Call::plain(count, AggregateFunction::Sum, Some(tag)));
        let grouped = self.group(both.rel, keys, sums.collect());
        let [left, right] = counts.map(ColumnId::expr);
        let times = match join.join_type {
            JoinType::LeftSemi => Expr::case(vec![(left.clone().test(Operator::Lt, right.clone()), left)], Some(right)),
            _ => {
                let is_more = left.clone().test(Operator::Gt, right.clone());
                let excess = Expr::call(Function::Binary(Operator::Minus), vec![left, right], DataType::Int64);
                Expr::case(vec![(is_more, excess)], Some(Expr::literal(0_i64)))
            }
        };
        let mut computed = Vec::new();
        let times = define(&mut self.columns, Some("times".into()), times, &mut computed);
        Ok(Lowered {
            rel: grouped.rel.map(computed).under(Op::Repeat(times)),
            columns: grouped.columns[..keys.len()].to_vec(),
        })
    }

    fn union(&mut self, inputs: Vec<Lowered>, types: Vec<DataType>) -> Lowered {
        let column =
            |(&first, data_type): (&ColumnId, DataType)| self.columns.add(self.columns[first].name.clone(), data_type);
        let columns: Vec<ColumnId> = inputs[0].columns.iter().zip(types).map(column).collect();
        for (at, &id) in columns.iter().enumerate() {
            self.columns[id].is_window = inputs.iter().all(|input| self.columns[input.columns[at]].is_window);
        }
        let (mut rels, mut sources) = (Vec::new(), Vec::new());
        for input in inputs {
            let (mut ids, mut computed) = (input.columns, Vec::new());
            for (id, &output) in ids.iter_mut().zip(&columns) {
                let wanted = self.columns[output].data_type.clone();
                if self.columns[*id].data_type != wanted {
                    *id = define(&mut self.columns, None, id.expr().cast(wanted), &mut computed);
                }
            }
            rels.push(input.rel.map(computed));
            sources.push(ids);
        }
        Lowered { rel: Rel::new(Op::Union(columns.clone(), sources), rels), columns }
    }

    fn order(&mut self, keys: &[Sort], scope: &Scope, rel: &mut Rel) -> Result<Order> {
        let ids = self.compute(keys.iter().map(|key| &key.expr), scope, rel)?;
        Ok(ids.into_iter().zip(keys).map(|(id, key)| (id, SortOptions::new(!key.asc, key.nulls_first))).collect())
    }

    fn window(&mut self, window: &df::Window) -> Result<Lowered> {
        let (mut rel, scope) = self.input(&window.input)?;
        let mut columns = scope.columns.clone();
        for written in &window.window_expr {
            let call = match written.clone().unalias_nested().data {
                df::Expr::WindowFunction(call) if call.fun.name() == "row_number" && call.params.filter.is_none() => {
                    call
                }
                df::Expr::WindowFunction(call) => {
                    let error = Error::unsupported(format!("the window function {}", call.fun.name()));
                    return Err(error.help("row_number is the one function that takes OVER"));
                }
                other => return Err(Error::unsupported(other)),
            };
            let partition = self.compute(&call.params.partition_by, &scope, &mut rel)?;
            let order = self.order(&call.params.order_by, &scope, &mut rel)?;
            let number = self.columns.add("row_number", DataType::Int64);
            rel = rel.under(Op::TopN(TopN { partition, order, number: Some(number), ..TopN::default() }));
            columns.push(number);
        }
        Ok(Lowered { rel, columns })
    }

    fn limit(&mut self, limit: &df::Limit) -> Result<Lowered> {
        let mut count = |written: &Option<Box<df::Expr>>| -> Result<Option<u64>> {
            let Some(written) = written else { return Ok(None) };
            match ScalarValue::try_from_array(&types::cast(&self.constant(written)?, &DataType::Int64)?, 0)
                .explained()?
            {
                ScalarValue::Int64(Some(..0)) => Err(Error::new("LIMIT and OFFSET cannot be negative")),
                ScalarValue::Int64(Some(count)) => Ok(Some(count.unsigned_abs())),
                _ => Ok(None),
            }
        };
        let (skip, fetch) = (count(&limit.skip)?.unwrap_or(0), count(&limit.fetch)?);
        let Lowered { mut rel, columns } = self.plan(&limit.input)?;
        let mut below = &mut rel;
        while matches!(below.op, Op::Map(_)) {
            below = &mut below.inputs[0];
        }
        match &below.op {
            Op::Sort(order) => {
                let top = TopN { order: order.clone(), skip, fetch, ..TopN::default() };
                below.inputs[0] = below.inputs[0].take().under(Op::TopN(top));
            }
            _ => rel = rel.under(Op::Limit { skip, fetch }),
        }
        Ok(Lowered { rel, columns })
    }
}

fn written_conjuncts(condition: df::Expr) -> Vec<df::Expr> {
    let mut all = df::utils::split_conjunction_owned(condition);
    all.retain(|conjunct| *conjunct != lit(true));
    all
}
