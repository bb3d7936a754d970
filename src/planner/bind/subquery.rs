//! Turns EXISTS, IN, ANY, ALL and scalar subqueries into joins.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, Query, UnaryOperator, visit_expressions};

use super::decorrelate::Decorrelator;
use super::expr::ExprContext;
use super::{Binder, Bound};
use crate::common::error::{Error, Result};
use crate::plan::{AggregateFunction, Builtin, Expr, Function, Operator};
use crate::planner::expr::{columns_in, substitute};
use crate::planner::rel::{Call, ColumnId, JoinKind, Op, Rel};
use crate::planner::typing::{Typed, comparison};

type Comparison = (Expr, Operator, Expr);

pub(super) fn is_subquery(part: &ast::Expr) -> bool {
    match part {
        ast::Expr::Exists { .. } | ast::Expr::InSubquery { .. } | ast::Expr::Subquery(_) => true,
        ast::Expr::AnyOp { right, .. } | ast::Expr::AllOp { right, .. } => matches!(**right, ast::Expr::Subquery(_)),
        _ => false,
    }
}

pub(super) fn has_subquery(written: &ast::Expr) -> bool {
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
struct Nested {
    bound: Bound,
    first_own: ColumnId,
}

impl Nested {
    fn only_column(&self) -> Result<ColumnId> {
        let [only] = &self.bound.outputs[..] else {
            return Err(Error::new("the subquery must give exactly one column"));
        };
        Ok(only.id)
    }

    /// Whether it is an aggregate without GROUP BY, which has a row even when its input has none.
    fn has_one_row_at_most(&self) -> bool {
        matches!(&self.bound.rel.core().op, Op::Aggregate { keys, .. } if keys.is_empty())
    }
}

impl Binder<'_> {
    fn nested(&mut self, subquery: &Query, place: ExprContext) -> Result<Nested> {
        let first_own = self.columns.next_id();
        self.outer.push(place.grouping.map_or(place.scope, |grouping| &grouping.scope).clone());
        let bound = self.query(subquery);
        self.outer.pop();
        Ok(Nested { bound: bound?, first_own })
    }

    /// The two sides of a test's comparison, of one type.
    fn operands(&mut self, test: &Test, place: ExprContext, rel: &mut Rel) -> Result<(Nested, Option<Comparison>)> {
        let left = test.comparison.map(|(left, _)| self.scalar(left, place, rel)).transpose()?;
        let mut nested = self.nested(test.subquery, place)?;
        let (Some(left), Some((_, operator))) = (left, test.comparison) else { return Ok((nested, None)) };
        let (left, right) = self.semantics.comparable(left, self.typed(nested.only_column()?))?;
        let right = self.compute_unnamed([right.expr], &mut nested.bound.rel)?[0];
        let wanted = &self.columns[right].data_type;
        let left = if left.data_type == *wanted { left.expr } else { left.expr.cast(wanted.clone()) };
        Ok((nested, Some((self.simplify(left)?, operator, right.expr()))))
    }

    fn decorrelated(&mut self, nested: Nested, outer: &Rel) -> Result<(Rel, Vec<Expr>)> {
        Decorrelator { columns: &mut self.columns, first_own: nested.first_own, outer }.decorrelate(nested.bound.rel)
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
            return self.only_value(subquery, place, rel);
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

    fn test_one_row(
        &mut self,
        nested: Nested,
        comparison: Option<(Expr, Operator, Expr)>,
        rel: &mut Rel,
    ) -> Result<Expr> {
        let is_there =
            self.attach_one_row(nested, rel)?.map_or(Expr::literal(true), |having| having.is(Function::IsTrue));
        Ok(comparison.map_or(is_there.clone(), |(left, operator, right)| is_there.and(left.test(operator, right))))
    }

    fn only_value(&mut self, subquery: &Query, place: ExprContext, rel: &mut Rel) -> Result<Typed> {
        let mut nested = self.nested(subquery, place)?;
        let column = nested.only_column()?;
        let data_type = self.columns[column].data_type.clone();
        let value = if nested.has_one_row_at_most() {
            self.attach_one_row(nested, rel)?
                .map_or(column.expr(), |is_there| Expr::case(vec![(is_there, column.expr())], None))
        } else {
            let (value, rows) = (self.columns.copy(column), self.columns.add("rows", DataType::Int64));
            let calls = vec![
                Call::plain(value, AggregateFunction::Min, Some(column)),
                Call::plain(rows, AggregateFunction::Count, None),
            ];
            nested.bound.rel = self.group(nested.bound.rel, &[], calls)?.0;
            self.attach_one_row(nested, rel)?;
            Expr::call(Function::Builtin(Builtin::SingleValue), vec![value.expr(), rows.expr()], data_type.clone())
        };
        Ok(Typed::new(value, data_type))
    }

    /// Gives `rel` the columns of an aggregate without GROUP BY. Gives its HAVING, if it has one.
    ///
    /// The aggregate is grouped by what it reads of the outer row and LEFT joined. A padding then
    /// stands for an empty group, so whatever is computed from the aggregates runs after the join.
    fn attach_one_row(&mut self, nested: Nested, rel: &mut Rel) -> Result<Option<Expr>> {
        let (mut above, mut aggregate) = (Vec::new(), nested.bound.rel);
        while aggregate.is_row_wise() {
            above.push(aggregate.op);
            aggregate = aggregate.inputs.remove(0);
        }
        let mut decorrelator = Decorrelator { columns: &mut self.columns, first_own: nested.first_own, outer: rel };
        let (right, on, counts) = decorrelator.group_by_outer_row(aggregate)?;
        let kind = if on.is_empty() { JoinKind::Inner } else { JoinKind::Left };
        *rel = rel.take().join(kind, right, on).map(counts);
        let mut having = Vec::new();
        for op in above.into_iter().rev() {
            match op {
                Op::Filter(conjuncts, _) => having.extend(conjuncts),
                map => *rel = rel.take().under(map),
            }
        }
        Ok(having.into_iter().reduce(Expr::and))
    }
}

/// What a row of the subquery must meet to make a test true, and the ways to make it unknown.
/// Keeping those apart leaves the first an equality that an index can serve.
fn outcomes(comparison: Option<(Expr, Operator, Expr)>) -> (Vec<Expr>, Vec<Vec<Expr>>) {
    match comparison {
        None => (Vec::new(), Vec::new()),
        Some((left, operator, right)) => {
            let unknown = vec![vec![right.clone().is(Function::IsNull)], vec![left.clone().is(Function::IsNull)]];
            (vec![left.test(operator, right)], unknown)
        }
    }
}
