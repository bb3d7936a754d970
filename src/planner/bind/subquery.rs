//! Turns EXISTS, IN, ANY, ALL and scalar subqueries into joins.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, ScalarValue};
use datafusion_expr::expr::SetQuantifier;
use datafusion_expr::{self as df, Subquery};

use super::decorrelate::Decorrelator;

use super::lower::{Lowered, Lowering, Scope};
use crate::error::{Error, Result};
use crate::plan::{AggregateFunction, Builtin, Expr, Function, Operator};
use crate::planner::expr::{columns_in, substitute, type_of};
use crate::planner::rel::{Call, ColumnId, JoinKind, Op, Rel};

type Comparison = (Expr, Operator, Expr);

pub fn is_subquery(expr: &df::Expr) -> bool {
    matches!(
        expr,
        df::Expr::Exists(_) | df::Expr::InSubquery(_) | df::Expr::SetComparison(_) | df::Expr::ScalarSubquery(_)
    )
}

/// The columns that an expression reads, from inside its subqueries too.
pub fn read_columns(expr: &df::Expr) -> Vec<Column> {
    let mut columns = Vec::new();
    let _ = expr.apply(|part| {
        let subquery = match part {
            df::Expr::Column(column) => {
                columns.push(column.clone());
                None
            }
            df::Expr::ScalarSubquery(subquery) => Some(subquery),
            other => Test::of(other).map(|test| test.subquery),
        };
        for outer in subquery.into_iter().flat_map(|subquery| &subquery.outer_ref_columns) {
            if let df::Expr::OuterReferenceColumn(_, column) = outer {
                columns.push(column.clone());
            }
        }
        Ok(TreeNodeRecursion::Continue)
    });
    columns
}

/// Whether a subquery has any row or, with a comparison, any row for which that holds.
struct Test<'a> {
    subquery: &'a Subquery,
    comparison: Option<(&'a df::Expr, Operator)>,
    negated: bool,
}

impl<'a> Test<'a> {
    fn of(expr: &'a df::Expr) -> Option<Self> {
        Some(match expr {
            df::Expr::Not(inner) => Self::of(inner).map(|test| Self { negated: !test.negated, ..test })?,
            df::Expr::Exists(test) => Self { subquery: &test.subquery, comparison: None, negated: test.negated },
            df::Expr::InSubquery(test) => {
                Self { subquery: &test.subquery, comparison: Some((&test.expr, Operator::Eq)), negated: test.negated }
            }
            df::Expr::SetComparison(test) => {
                let negated = test.quantifier == SetQuantifier::All;
                let operator = if negated { test.op.negate()? } else { test.op };
                Self {
                    subquery: &test.subquery,
                    comparison: Some((&test.expr, Operator::from_logical(operator)?)),
                    negated,
                }
            }
            _ => return None,
        })
    }
}

/// A lowered subquery. Columns below `first_own` belong to the queries around it.
struct Nested {
    lowered: Lowered,
    first_own: ColumnId,
}

impl Nested {
    /// Whether it is an aggregate without GROUP BY, which has a row even when its input has none.
    fn has_one_row_at_most(&self) -> bool {
        matches!(&self.lowered.rel.core().op, Op::Aggregate { keys, .. } if keys.is_empty())
    }
}

impl Lowering {
    fn nested(&mut self, subquery: &Subquery, scope: &Scope) -> Result<Nested> {
        let first_own = self.columns.next_id();
        self.outer.push(scope.clone());
        let lowered = self.plan(&subquery.subquery);
        self.outer.pop();
        Ok(Nested { lowered: lowered?, first_own })
    }

    /// The two sides of a test's comparison, of one type.
    fn operands(&mut self, test: &Test, scope: &Scope, rel: &mut Rel) -> Result<(Nested, Option<Comparison>)> {
        let left = test
            .comparison
            .map(|(left, operator)| self.expr(left, scope, rel).map(|left| (left, operator)))
            .transpose()?;
        let nested = self.nested(test.subquery, scope)?;
        let Some((left, operator)) = left else { return Ok((nested, None)) };
        let [right] = nested.lowered.columns[..] else {
            return Err(Error::new("the subquery must give exactly one column"));
        };
        let wanted = self.columns[right].data_type.clone();
        let left = if type_of(&left, &self.columns) == wanted { left } else { left.cast(wanted) };
        Ok((nested, Some((left, operator, right.expr()))))
    }

    fn decorrelated(&mut self, nested: Nested, outer: &Rel) -> Result<(Rel, Vec<Expr>)> {
        Decorrelator { columns: &mut self.columns, first_own: nested.first_own, outer }.decorrelate(nested.lowered.rel)
    }

    /// Joins `rel` to a subquery that is a whole conjunct of WHERE, and tells whether it was one.
    pub fn subquery_filter(&mut self, conjunct: &df::Expr, scope: &Scope, rel: &mut Rel) -> Result<bool> {
        let Some(test) = Test::of(conjunct) else { return Ok(false) };
        let (nested, comparison) = self.operands(&test, scope, rel)?;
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
    pub fn subquery_value(&mut self, expr: &df::Expr, scope: &Scope, rel: &mut Rel) -> Result<Expr> {
        if let df::Expr::ScalarSubquery(subquery) = expr {
            return self.scalar(subquery, scope, rel);
        }
        let test = Test::of(expr).ok_or_else(|| Error::unsupported("this comparison with a subquery"))?;
        let (nested, comparison) = self.operands(&test, scope, rel)?;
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
        Ok(if test.negated { value.is(Function::Not) } else { value })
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

    fn scalar(&mut self, subquery: &Subquery, scope: &Scope, rel: &mut Rel) -> Result<Expr> {
        let mut nested = self.nested(subquery, scope)?;
        let [column] = nested.lowered.columns[..] else {
            return Err(Error::new("the subquery must give exactly one column"));
        };
        let value = if nested.has_one_row_at_most() {
            self.attach_one_row(nested, rel)?
                .map_or(column.expr(), |is_there| Expr::case(vec![(is_there, column.expr())], None))
        } else {
            let (value, rows) = (self.columns.copy(column), self.columns.add("rows", DataType::Int64));
            let calls = vec![
                Call::plain(value, AggregateFunction::Min, Some(column)),
                Call::plain(rows, AggregateFunction::Count, None),
            ];
            nested.lowered = self.group(nested.lowered.rel, &[], calls);
            self.attach_one_row(nested, rel)?;
            let data_type = self.columns[value].data_type.clone();
            Expr::call(Function::Builtin(Builtin::SingleValue), vec![value.expr(), rows.expr()], data_type)
        };
        let expected = subquery.subquery.schema().field(0).data_type();
        Ok(if self.columns[column].data_type == *expected { value } else { value.cast(expected.clone()) })
    }

    /// Gives `rel` the columns of an aggregate without GROUP BY. Gives its HAVING, if it has one.
    ///
    /// The aggregate is grouped by what it reads of the outer row and LEFT joined. A padding then
    /// stands for an empty group, so whatever is computed from the aggregates runs after the join.
    fn attach_one_row(&mut self, nested: Nested, rel: &mut Rel) -> Result<Option<Expr>> {
        let (mut above, mut aggregate) = (Vec::new(), nested.lowered.rel);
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
