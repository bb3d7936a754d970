//! Joins to a table that reads the tables before it: a LATERAL subquery, or a function such as `unnest`.

use sqlparser::ast::{self, TableFactor};

use super::decorrelate::read_columns;
use super::expr::ExprContext;
use super::from::{Input, side_by_side};
use super::hints::Hints;
use super::scope::Scope;
use super::set_functions::SetCall;
use super::subquery::{Nested, has_one_row_at_most};
use super::{Binder, Bound};
use crate::common::error::{Error, Result};
use crate::plan::{Expr, Function};
use crate::planner::rel::{ColumnId, JoinKind, Op, Rel};
use crate::planner::typing::Typed;
use crate::sql::unbracketed;

pub(super) fn is_lateral(factor: &TableFactor) -> bool {
    matches!(factor, TableFactor::Derived { lateral: true, .. }) || SetCall::of(factor).is_some()
}

/// A join's right side.
pub(super) struct Lateral {
    pub input: Input,
    /// If it reads the left side, the first column that is its own.
    pub first_own: Option<ColumnId>,
}

/// If a tree only computes rows from the values that it reads, its steps from the last to the first.
fn steps_from_nothing(mut rel: &Rel) -> Option<Vec<Op>> {
    let mut steps = Vec::new();
    loop {
        match &rel.op {
            Op::Values(rows, ids) if ids.is_empty() && rows.num_rows() == 1 => return Some(steps),
            Op::Map(_) | Op::Filter(..) | Op::Unnest(_) => steps.push(rel.op.clone()),
            _ => return None,
        }
        rel = &rel.inputs[0];
    }
}

/// Makes the columns NULL wherever the condition is not true.
fn padded_unless(scope: &mut Scope, condition: &Expr) {
    for source in scope.columns.iter_mut().flat_map(|column| &mut column.sources) {
        *source =
            Typed::new(Expr::case(vec![(condition.clone(), source.expr.clone())], None), source.data_type.clone());
    }
}

impl Binder<'_> {
    pub(super) fn right_side(&mut self, factor: &TableFactor, left: &Input, hints: &mut Hints) -> Result<Lateral> {
        if !is_lateral(factor) {
            return Ok(Lateral { input: self.factor(factor, hints)?, first_own: None });
        }
        let first_own = self.columns.next_id();
        self.outer.push(left.scope.clone());
        let input = self.factor(factor, hints);
        self.outer.pop();
        let input = input?;
        let reads_left = !read_columns(&input.rel).is_disjoint(&left.rel.columns());
        Ok(Lateral { input, first_own: reads_left.then_some(first_own) })
    }

    /// Frees the right side of the left's columns, and gives the conditions that tie it to a left row.
    pub(super) fn untie(
        &mut self,
        right: &mut Rel,
        first_own: ColumnId,
        left: &Rel,
        keeps_right: bool,
    ) -> Result<Vec<Expr>> {
        if keeps_right {
            return Err(Error::new("the table of a RIGHT or FULL join cannot read the tables before it"));
        }
        let ties;
        (*right, ties) = self.decorrelator(first_own, left, None).decorrelate(right.take())?;
        Ok(ties)
    }

    /// An inner or LEFT join that needs no join of that kind, since the right side computes its rows from each left row
    /// alone, or has a row for every one. Otherwise both are left as they were.
    pub(super) fn without_join(
        &mut self,
        left: &mut Input,
        right: &mut Input,
        first_own: ColumnId,
        kind: JoinKind,
        condition: Option<&ast::Expr>,
    ) -> Result<Option<Input>> {
        let is_true = |written: &&ast::Expr| matches!(unbracketed(written), ast::Expr::Value(value) if value.value == ast::Value::Boolean(true));
        let condition = condition.filter(|written| !is_true(written));
        let mut is_there = None;
        if let Some(mut steps) = steps_from_nothing(&right.rel) {
            if kind == JoinKind::Left {
                match &mut steps.iter_mut().filter(|step| !matches!(step, Op::Map(_))).collect::<Vec<_>>()[..] {
                    [] => {}
                    [Op::Unnest(unnest)] if condition.is_none() => {
                        unnest.pads = true;
                        is_there = Some(unnest.number.expr().is(Function::IsNotNull));
                    }
                    _ => return Ok(None),
                }
            }
            left.rel = steps.into_iter().rev().fold(left.rel.take(), Rel::under);
        } else if has_one_row_at_most(&right.rel) {
            let bound = Bound { rel: right.rel.take(), outputs: Vec::new() };
            is_there = self.attach_one_row(Nested { bound, first_own }, &mut left.rel)?;
        } else {
            return Ok(None);
        }
        let both = side_by_side(left.scope.clone(), right.scope.clone())?;
        let (mut rel, place) = (left.rel.take(), ExprContext::of(&both));
        if kind == JoinKind::Inner {
            let rel = self.filter(rel, (condition, "ON"), is_there.into_iter().collect(), place)?;
            return Ok(Some(Input { rel, scope: both }));
        }
        let holds = condition.map(|written| self.boolean(written, "ON", place, &mut rel)).transpose()?;
        if let Some(matches) = is_there.into_iter().chain(holds).reduce(Expr::and) {
            padded_unless(&mut right.scope, &matches);
            // Later joins and groups want plain columns.
            let named = right.scope.columns.iter().map(|column| (column.value().expr, Some(column.name.clone())));
            let ids = self.compute(named.collect::<Vec<_>>(), &mut rel)?;
            right.scope.columns.iter_mut().zip(ids).for_each(|(column, id)| column.sources = vec![self.typed(id)]);
        }
        Ok(Some(Input { rel, scope: side_by_side(left.scope.clone(), right.scope.clone())? }))
    }
}
