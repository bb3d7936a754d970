//! JOIN, with ON, USING or NATURAL.

use sqlparser::ast::{self, JoinConstraint, JoinOperator, Spanned, TableFactor, TableWithJoins};

use super::Binder;
use super::expr::{ExprContext, written_conjuncts};
use super::from::{Input, call_in, side_by_side};
use super::hints::Hints;
use super::scope::{Scope, ScopeColumn};
use crate::common::error::{Error, Result};
use crate::plan::{Expr, Operator};
use crate::planner::expr::{columns_in, conjuncts};
use crate::planner::rel::{ColumnId, ColumnSet, JoinKind};
use crate::planner::typing::Typed;
use crate::sql::{self, Name};

/// A RIGHT join is a LEFT one with its sides swapped.
fn kind_of(join: &ast::Join) -> Result<(JoinKind, bool, &JoinConstraint)> {
    use JoinOperator::{CrossJoin, FullOuter, Inner, Join, Left, LeftAnti, LeftOuter, LeftSemi, Right, RightOuter};
    let (kind, on) = match &join.join_operator {
        CrossJoin(on @ JoinConstraint::None) => return Ok((JoinKind::Inner, false, on)),
        Join(on) | Inner(on) => (JoinKind::Inner, on),
        Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) => (JoinKind::Left, on),
        FullOuter(on) => (JoinKind::Full, on),
        LeftSemi(on) => (JoinKind::Semi, on),
        LeftAnti(on) => (JoinKind::Anti, on),
        _ => return Err(Error::unsupported("this kind of JOIN").at(join.relation.span())),
    };
    if *on == JoinConstraint::None {
        let error = Error::new("this JOIN has no ON or USING").help("to pair all rows, write CROSS JOIN");
        return Err(error.at(join.relation.span()));
    }
    Ok((kind, matches!(join.join_operator, Right(_) | RightOuter(_)), on))
}

/// The last argument of a clause that the parser has written as a call.
fn clause_argument<'q>(factor: &'q TableFactor, clause: &str) -> Option<&'q ast::Expr> {
    sql::plain_values(call_in(factor).filter(|(name, _)| name == clause)?.1)?.pop()
}

/// A join's table, and its WITHIN.
fn without_within(factor: &TableFactor) -> (&TableFactor, Option<&ast::Expr>) {
    match factor {
        TableFactor::NestedJoin { table_with_joins: nested, .. }
            if let Some(span) = nested.joins.last().and_then(|last| clause_argument(&last.relation, sql::WITHIN)) =>
        {
            (&nested.relation, Some(span))
        }
        other => (other, None),
    }
}

impl Binder<'_> {
    pub(super) fn joins(&mut self, tables: &TableWithJoins, hints: &mut Hints) -> Result<Input> {
        let first = self.factor(&tables.relation, hints)?;
        tables.joins.iter().try_fold(first, |left, join| self.join(left, join, hints))
    }

    fn join(&mut self, mut left: Input, join: &ast::Join, hints: &mut Hints) -> Result<Input> {
        let (kind, is_swapped, constraint) = kind_of(join)?;
        let (factor, within) = without_within(&join.relation);
        let mut right = self.factor(factor, hints)?;
        let (mut joined, mut equalities) = (Scope::default(), Vec::new());
        for name in shared_names(constraint, &left.scope, &right.scope)? {
            let sides = [take(&mut left.scope, &name, "left")?, take(&mut right.scope, &name, "right")?];
            let (column, equality) = self.using(sides, kind, is_swapped)?;
            joined.columns.push(column);
            equalities.extend(conjuncts(&self.simplify(equality)?));
        }
        let (right_ids, right_width) = (right.scope.ids(), right.scope.columns.len());
        let mut scope = side_by_side(left.scope, right.scope)?;
        scope.columns.splice(0..0, joined.columns);
        let condition = if let JoinConstraint::On(condition) = constraint { Some(condition) } else { None };
        let (mut left, mut right, place) = (left.rel, right.rel, ExprContext::of(&scope));

        let mut on = Vec::new();
        if let Some(span) = within {
            let mut named = columns_in(&equalities);
            let uncast = |term: &Expr| ColumnId::of(term.as_cast().map_or(term, |(value, _)| value));
            let mut known: ColumnSet = equalities.iter().flat_map(Expr::children).filter_map(uncast).collect();
            named.extend(condition.iter().flat_map(|&condition| scope.named_in(condition)));
            known.extend(condition.iter().flat_map(|condition| super::timed::compared_columns(condition, &scope)));
            on.extend(self.within(span, named, &known, [&left, &right])?);
        }
        if let Some(time) = clause_argument(factor, sql::AS_OF) {
            if is_swapped || !matches!(kind, JoinKind::Inner | JoinKind::Left) {
                return Err(Error::unsupported("FOR SYSTEM_TIME AS OF in any but an inner or LEFT join"));
            }
            if *constraint == JoinConstraint::None {
                return Err(Error::new("a join with AS OF needs ON or USING").at(factor.span()));
            }
            on.push(self.as_of(time, place, &mut left, &mut right)?);
        }
        if kind == JoinKind::Inner {
            let rel = self.filter(left.join(kind, right, on), (condition, "ON"), equalities, place)?;
            return Ok(Input { rel, scope });
        }
        on.extend(equalities);
        for conjunct in condition.map(written_conjuncts).unwrap_or_default() {
            let side = if scope.named_in(conjunct).is_subset(&right_ids) { &mut right } else { &mut left };
            let test = self.boolean(conjunct, "ON", place, side)?;
            on.extend(self.condition(test, side)?);
        }
        if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
            scope.columns.truncate(scope.columns.len() - right_width);
        }
        Ok(Input { rel: if is_swapped { right.join(kind, left, on) } else { left.join(kind, right, on) }, scope })
    }

    /// The one column that USING makes of two, and their equality.
    fn using(
        &mut self,
        [left, right]: [ScopeColumn; 2],
        kind: JoinKind,
        is_swapped: bool,
    ) -> Result<(ScopeColumn, Expr)> {
        let compared = self.semantics.comparable(left.value(), right.value())?;
        let equality = compared.0.expr.test(Operator::Eq, compared.1.expr);
        let mut sources = match kind {
            JoinKind::Full => [&left.sources[..], &right.sources].concat(),
            _ if is_swapped => right.sources.clone(),
            _ => left.sources.clone(),
        };
        if kind == JoinKind::Full || self.semantics.has_postgres_names() {
            let common = self.semantics.common_type(&[&left.value(), &right.value()], "USING")?;
            let coerced = |source| Ok(Typed::new(self.semantics.coerce(source, &common, "USING")?, common.clone()));
            sources = sources.into_iter().map(coerced).collect::<Result<_>>()?;
        }
        Ok((ScopeColumn { table: None, sources, is_joined: false, ..left }, equality))
    }
}

fn shared_names(constraint: &JoinConstraint, left: &Scope, right: &Scope) -> Result<Vec<Name>> {
    match constraint {
        JoinConstraint::Using(names) => {
            let simple = |name: &ast::ObjectName| match &name.0[..] {
                [part] if let Some(ident) = part.as_ident() => Ok(Name::from(ident)),
                _ => Err(Error::new("USING takes column names without their table").at(name.span())),
            };
            names.iter().map(simple).collect()
        }
        JoinConstraint::Natural => {
            let is_right = |name: &str| right.columns.iter().any(|other| other.name == name && !other.is_joined);
            let shared = left.columns.iter().filter(|column| !column.is_joined && is_right(&column.name));
            Ok(shared.map(|column| Name::from(&ast::Ident::with_quote('"', &column.name))).collect())
        }
        _ => Ok(Vec::new()),
    }
}

/// Leaves the column to be reached only by its table's name.
fn take(scope: &mut Scope, name: &Name, side: &str) -> Result<ScopeColumn> {
    let is_sought = |column: &ScopeColumn| column.name == name.text && !column.is_joined;
    let found: Vec<usize> = (0..scope.columns.len()).filter(|&at| is_sought(&scope.columns[at])).collect();
    let [at] = found[..] else {
        let problem = if found.is_empty() { "no" } else { "more than one" };
        let error = Error::new(format!("the {side} side of this join has {problem} column `{name}`")).at(name.span);
        let others = scope.columns.iter().map(|column| &column.name).filter(|other| **other != name.text);
        return Err(error.suggest(&name.text, others));
    };
    scope.columns[at].is_joined = true;
    Ok(scope.columns[at].clone())
}
