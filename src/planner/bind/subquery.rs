//! Turns EXISTS, IN, ANY, ALL and scalar subqueries into joins.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, FunctionArguments, Query, UnaryOperator, visit_expressions};

use super::decorrelate::Decorrelator;
use super::expr::ExprContext;
use super::{Binder, Bound};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{AggregateFunction, Builtin, Expr, Function, Operator};
use crate::planner::expr::{columns_in, conjuncts, is_fallible, substitute};
use crate::planner::rel::{Call, ColumnId, JoinKind, Op, Rel};
use crate::planner::typing::{Typed, coalesce, collected, comparison, row_fields};
use crate::sql::function_name;

/// Of a row's values with those of a subquery's row.
struct Comparison {
    value: Expr,
    /// The ways in which it can be unknown. Keeping those apart leaves equalities that an index can serve.
    unknown: Vec<Vec<Expr>>,
}

pub(super) fn is_subquery(part: &ast::Expr) -> bool {
    match part {
        ast::Expr::Exists { .. } | ast::Expr::InSubquery { .. } | ast::Expr::Subquery(_) => true,
        ast::Expr::AnyOp { right, .. } | ast::Expr::AllOp { right, .. } => matches!(**right, ast::Expr::Subquery(_)),
        other => array_subquery(other).is_some(),
    }
}

/// That of `ARRAY(SELECT ...)`.
fn array_subquery(part: &ast::Expr) -> Option<&Query> {
    let ast::Expr::Function(call @ ast::Function { args: FunctionArguments::Subquery(query), .. }) = part else {
        return None;
    };
    (function_name(call) == "array").then_some(query)
}

/// Whether it is an aggregate without GROUP BY, which has a row even when its input has none.
pub(super) fn has_one_row_at_most(rel: &Rel) -> bool {
    matches!(&rel.core().op, Op::Aggregate { keys, .. } if keys.is_empty())
}

pub(super) fn has_subquery(written: &impl ast::Visit) -> bool {
    let test = |part: &ast::Expr| if is_subquery(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    visit_expressions(written, test).is_break()
}

/// Whether a subquery has any row or, with a comparison, any row for which that holds.
struct Test<'q> {
    subquery: &'q Query,
    comparison: Option<(&'q ast::Expr, Operator)>,
    negated: bool,
}

impl<'q> Test<'q> {
    fn of(written: &'q ast::Expr) -> Option<Self> {
        Some(match written {
            ast::Expr::Nested(inner) => Self::of(inner)?,
            ast::Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
                Self::of(expr).map(|test| Self { negated: !test.negated, ..test })?
            }
            ast::Expr::Exists { subquery, negated } => Self { subquery, comparison: None, negated: *negated },
            ast::Expr::InSubquery { expr, subquery, negated } => {
                Self { subquery, comparison: Some((expr, Operator::Eq)), negated: *negated }
            }
            ast::Expr::AnyOp { left, compare_op, right, .. } | ast::Expr::AllOp { left, compare_op, right } => {
                let ast::Expr::Subquery(subquery) = &**right else { return None };
                let negated = matches!(written, ast::Expr::AllOp { .. });
                let operator = comparison(compare_op)?;
                Self {
                    subquery,
                    comparison: Some((left, if negated { operator.negated()? } else { operator })),
                    negated,
                }
            }
            _ => return None,
        })
    }
}

/// A bound subquery. Columns below `first_own` belong to the queries around it.
pub(super) struct Nested {
    pub bound: Bound,
    pub first_own: ColumnId,
}

impl Nested {
    pub fn columns(&self, wanted: usize) -> Result<Vec<ColumnId>> {
        match self.bound.outputs.len() {
            width if width == wanted => Ok(self.bound.ids()),
            _ if wanted == 1 => Err(Error::new("the subquery must give exactly one column").of(SqlState::Syntax)),
            width => {
                Err(Error::new(format!("a row of {wanted} values is compared with a subquery that gives {width}"))
                    .of(SqlState::Syntax))
            }
        }
    }

    fn has_one_row_at_most(&self) -> bool {
        has_one_row_at_most(&self.bound.rel)
    }
}

impl Binder<'_> {
    pub(super) fn nested(&mut self, subquery: &Query, place: ExprContext) -> Result<Nested> {
        let first_own = self.columns.next_id();
        self.outer.push(place.grouping.map_or(place.scope, |grouping| &grouping.scope).clone());
        let bound = self.query(subquery);
        self.outer.pop();
        Ok(Nested { bound: bound?, first_own })
    }

    /// The two sides of a test's comparison, of one type.
    fn operands(&mut self, test: &Test, place: ExprContext, rel: &mut Rel) -> Result<(Nested, Option<Comparison>)> {
        let Some((left, operator)) = test.comparison else { return Ok((self.nested(test.subquery, place)?, None)) };
        let fields = row_fields(left).unwrap_or(vec![left]).into_iter().map(|field| self.scalar(field, place, rel));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let mut nested = self.nested(test.subquery, place)?;
        let mut sides = [Vec::new(), Vec::new()];
        for (right, left) in nested.columns(fields.len())?.into_iter().zip(fields) {
            let (left, right) = self.semantics.comparable(left, self.typed(right))?;
            let right = self.compute_unnamed([right.expr], &mut nested.bound.rel)?[0];
            let wanted = self.columns[right].data_type.clone();
            let left = if left.data_type == wanted { left.expr } else { left.expr.cast(wanted.clone()) };
            sides[0].push(self.simplify(left)?);
            sides[1].push(right.expr());
        }
        let value = compared_in_turn(&sides, operator);
        // One NULL need not leave it unknown, if another field decides.
        let is_unknown = (sides[0].len() > 1).then(|| value.clone().is(Function::IsNull));
        let has_null = |side: &Vec<Expr>| side.iter().map(|field| field.clone().is(Function::IsNull)).reduce(Expr::or);
        let unknown =
            sides.iter().rev().map(|side| has_null(side).into_iter().chain(is_unknown.clone()).collect()).collect();
        Ok((nested, Some(Comparison { value, unknown })))
    }

    pub(super) fn decorrelator<'d>(
        &'d mut self,
        first_own: ColumnId,
        outer: &'d Rel,
        guard: Option<Expr>,
    ) -> Decorrelator<'d> {
        Decorrelator {
            trims_domains: self.semantics.has_postgres_names(),
            columns: &mut self.columns,
            first_own,
            outer,
            guard,
        }
    }

    fn decorrelated(&mut self, nested: Nested, outer: &Rel) -> Result<(Rel, Vec<Expr>)> {
        let guard = self.guard_over(outer)?;
        self.decorrelator(nested.first_own, outer, guard).decorrelate(nested.bound.rel)
    }

    /// Of the guards, those that can be tested on these rows. Each may rely on those before it, as in a CASE.
    pub(super) fn guard_over(&self, rel: &Rel) -> Result<Option<Expr>> {
        let columns = if self.guards.is_empty() { return Ok(None) } else { rel.columns() };
        let usable =
            self.guards.iter().take_while(|guard| !guard.is_volatile() && columns_in([*guard]).is_subset(&columns));
        let fails =
            usable.map(|guard| (guard.clone().is(Function::IsNotTrue), Expr::literal(false))).collect::<Vec<_>>();
        (!fails.is_empty()).then(|| self.simplify(Expr::case(fails, Some(Expr::literal(true))))).transpose()
    }

    /// Joins `rel` to a subquery that is a whole conjunct of WHERE, and tells whether it was one.
    pub(super) fn subquery_filter(&mut self, conjunct: &ast::Expr, place: ExprContext, rel: &mut Rel) -> Result<bool> {
        let Some(test) = Test::of(conjunct) else { return Ok(false) };
        let (nested, comparison) = self.operands(&test, place, rel)?;
        if nested.has_one_row_at_most() {
            let holds = self.test_one_row(nested, comparison, rel)?;
            *rel = rel.take().filter(vec![if test.negated { holds.is(Function::Not) } else { holds }]);
            return Ok(true);
        }
        let (right, on) = self.decorrelated(nested, rel)?;
        let (holds, unknown) = outcomes(comparison);
        let (kind, tests) = if test.negated {
            (JoinKind::Anti, [vec![holds], unknown].concat())
        } else {
            (JoinKind::Semi, vec![holds])
        };
        for extra in tests {
            let (right, on) = self.own_copy(right.clone(), [&on[..], &extra].concat());
            *rel = rel.take().join(kind, right, on);
        }
        Ok(true)
    }

    /// Joins `rel` to a subquery, and gives an expression for its value.
    pub(super) fn subquery_value(&mut self, expr: &ast::Expr, place: ExprContext, rel: &mut Rel) -> Result<Typed> {
        if let ast::Expr::Subquery(subquery) = expr {
            if let Some(null) = self.unreached_recursion(subquery, place, rel)? {
                return Ok(null);
            }
            return Ok(self.only_row(subquery, Some(1), place, rel)?.swap_remove(0));
        }
        if let Some(subquery) = array_subquery(expr) {
            return self.array_of(subquery, place, rel);
        }
        let test = Test::of(expr).ok_or_else(|| Error::unsupported("this comparison with a subquery"))?;
        let (nested, comparison) = self.operands(&test, place, rel)?;
        let value = if nested.has_one_row_at_most() {
            self.test_one_row(nested, comparison, rel)?
        } else {
            let (right, on) = self.decorrelated(nested, rel)?;
            let mut mark = |extra: Vec<Expr>| {
                let (right, on) = self.own_copy(right.clone(), [&on[..], &extra].concat());
                let mark = self.columns.add("has a match", DataType::Boolean);
                *rel = rel.take().join(JoinKind::Mark(mark), right, on);
                mark.expr()
            };
            let (holds, unknown) = outcomes(comparison);
            let holds = mark(holds);
            match unknown.into_iter().map(mark).reduce(Expr::or) {
                Some(unknown) => holds.or(unknown.and(Expr::Literal(ScalarValue::Boolean(None)))),
                None => holds,
            }
        };
        Ok(Typed::new(if test.negated { value.is(Function::Not) } else { value }, DataType::Boolean))
    }

    /// The subquery behind new column ids, so that it can be joined more than once.
    fn own_copy(&mut self, right: Rel, on: Vec<Expr>) -> (Rel, Vec<Expr>) {
        let mut read = &columns_in(&on) & &right.columns();
        // A ttl goes by it.
        read.extend(right.event_time());
        let read: Vec<ColumnId> = read.into_iter().collect();
        let fresh: Vec<ColumnId> = read.iter().map(|&id| self.columns.copy(id)).collect();
        let renamed = read.iter().zip(&fresh).map(|(old, new)| (*old, new.expr())).collect();
        let name = right.core().name.clone();
        let copy = Rel { name, ..right.under(Op::Union(fresh, vec![read])) };
        (copy, on.into_iter().map(|conjunct| substitute(conjunct, &renamed)).collect())
    }

    fn test_one_row(&mut self, nested: Nested, comparison: Option<Comparison>, rel: &mut Rel) -> Result<Expr> {
        let is_there =
            self.attach_one_row(nested, rel)?.map_or(Expr::literal(true), |having| having.is(Function::IsTrue));
        Ok(comparison.map_or(is_there.clone(), |comparison| is_there.and(comparison.value)))
    }

    /// The values of a subquery that may have one row at most, and may have to have some `width`.
    pub(super) fn only_row(
        &mut self,
        subquery: &Query,
        width: Option<usize>,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<Vec<Typed>> {
        let mut nested = self.nested(subquery, place)?;
        let columns = nested.columns(width.unwrap_or(nested.bound.outputs.len()))?;
        if nested.has_one_row_at_most() {
            let is_there = self.attach_one_row(nested, rel)?;
            let value = |id: ColumnId| {
                is_there.clone().map_or(id.expr(), |is_there| Expr::case(vec![(is_there, id.expr())], None))
            };
            return Ok(columns.into_iter().map(|id| Typed { expr: value(id), ..self.typed(id) }).collect());
        }
        let values: Vec<ColumnId> = columns.iter().map(|&id| self.columns.copy(id)).collect();
        let rows = self.columns.add("rows", DataType::Int64);
        let least = values.iter().zip(columns).map(|(&value, id)| Call::plain(value, AggregateFunction::Min, Some(id)));
        let calls = least.chain([Call::plain(rows, AggregateFunction::Count, None)]).collect();
        nested.bound.rel = self.group(nested.bound.rel, &[], calls)?.0;
        self.attach_one_row(nested, rel)?;
        let single = |Typed { expr, data_type, .. }| {
            Typed::new(
                Expr::call(Function::Builtin(Builtin::SingleValue), vec![expr, rows.expr()], data_type.clone()),
                data_type,
            )
        };
        Ok(values.into_iter().map(|id| single(self.typed(id))).collect())
    }

    fn array_of(&mut self, subquery: &Query, place: ExprContext, rel: &mut Rel) -> Result<Typed> {
        let mut nested = self.nested(subquery, place)?;
        let (value, own) = (self.typed(nested.columns(1)?[0]), &mut nested.bound.rel);
        let order = Some(self.take_order(own)).filter(|order| !order.is_empty());
        let order = order.unwrap_or_else(|| self.order_of_keys([&value].into_iter(), own));
        let shown = ("array_agg".into(), Some(value.expr.clone()));
        let call = self.call(&shown, collected(value, &order, false)?, &mut Default::default(), own)?;
        let list = self.typed(call.output);
        *own = self.group(own.take(), &[], vec![call])?.0;
        self.attach_one_row(nested, rel)?;
        let empty = ScalarValue::new_default(&list.data_type).explained()?;
        coalesce(vec![list, Typed::literal(empty)])
    }

    /// Gives `rel` the columns of an aggregate without GROUP BY. Gives its HAVING, if it has one.
    ///
    /// The aggregate is grouped by what it reads of the outer row and LEFT joined. A padding then
    /// stands for an empty group, so whatever is computed from the aggregates runs after the join.
    pub(super) fn attach_one_row(&mut self, nested: Nested, rel: &mut Rel) -> Result<Option<Expr>> {
        let (mut above, mut aggregate) = (Vec::new(), nested.bound.rel);
        while aggregate.is_row_wise() {
            above.push(aggregate.op);
            aggregate = aggregate.inputs.remove(0);
        }
        let guard = self.guard_over(rel)?;
        let mut decorrelator = self.decorrelator(nested.first_own, rel, guard.clone());
        let (right, on, counts) = decorrelator.group_by_outer_row(aggregate)?;
        let kind = if on.is_empty() { JoinKind::Inner } else { JoinKind::Left };
        *rel = rel.take().join(kind, right, on).map(counts);
        let mut having = Vec::new();
        for op in above.into_iter().rev() {
            match op {
                Op::Filter(conjuncts, _) => having.extend(conjuncts),
                Op::Map(mut computed) if let Some(guard) = &guard => {
                    for (_, value) in computed.iter_mut().filter(|(_, value)| {
                        is_fallible(value, &self.columns)
                            && !columns_in([value]).iter().all(|&id| id >= nested.first_own)
                    }) {
                        *value = Expr::case(vec![(guard.clone(), value.clone())], None);
                    }
                    *rel = rel.take().map(computed);
                }
                map => *rel = rel.take().under(map),
            }
        }
        Ok(having.into_iter().reduce(Expr::and))
    }
}

/// What a row of the subquery must meet to make a test true, and the ways to make it unknown.
fn outcomes(comparison: Option<Comparison>) -> (Vec<Expr>, Vec<Vec<Expr>>) {
    comparison.map(|Comparison { value, unknown }| (conjuncts(&value), unknown)).unwrap_or_default()
}

/// Rows are equal if all their fields are, and are otherwise in the order of the first that differ.
fn compared_in_turn([left, right]: &[Vec<Expr>; 2], operator: Operator) -> Expr {
    let test = |at: usize, operator| left[at].clone().test(operator, right[at].clone());
    let last = left.len() - 1;
    (0..last).rev().fold(test(last, operator), |rest, at| match operator {
        Operator::Lt | Operator::LtEq => test(at, Operator::Lt).or(test(at, Operator::Eq).and(rest)),
        Operator::Gt | Operator::GtEq => test(at, Operator::Gt).or(test(at, Operator::Eq).and(rest)),
        Operator::NotEq => test(at, operator).or(rest),
        _ => test(at, operator).and(rest),
    })
}
