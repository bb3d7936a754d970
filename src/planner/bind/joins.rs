//! JOIN, with ON, USING or NATURAL.

use sqlparser::ast::{self, JoinConstraint, JoinOperator, Spanned, TableFactor, TableWithJoins};

use super::Binder;
use super::expr::{ExprContext, written_conjuncts};
use super::from::{Input, call_in, side_by_side};
use super::hints::Hints;
use super::lateral::{Lateral, is_lateral};
use super::scope::{Scope, ScopeColumn};
use super::subquery::has_subquery;
use crate::common::error::{Error, Result, refuse};
use crate::plan::{Expr, Operator};
use crate::planner::expr::{columns_in, conjuncts};
use crate::planner::rel::{ColumnId, ColumnSet, JoinKind};
use crate::planner::typing::Typed;
use crate::sql::{self, Name};

/// A RIGHT join is a LEFT one with its sides swapped.
fn kind_of(join: &ast::Join) -> Result<(JoinKind, bool, &JoinConstraint)> {
    use JoinOperator::*;
    let (kind, on) = match &join.join_operator {
        CrossJoin(on @ JoinConstraint::None) => return Ok((JoinKind::Inner, false, on)),
        Join(on) | Inner(on) => (JoinKind::Inner, on),
        Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) => (JoinKind::Left, on),
        FullOuter(on) => (JoinKind::Full, on),
        Semi(on) | LeftSemi(on) | RightSemi(on) => (JoinKind::Semi, on),
        Anti(on) | LeftAnti(on) | RightAnti(on) => (JoinKind::Anti, on),
        _ => return Err(Error::unsupported("this kind of JOIN").at(join.relation.span())),
    };
    if *on == JoinConstraint::None {
        let error = Error::new("this JOIN has no ON or USING").help("to pair all rows, write CROSS JOIN");
        return Err(error.at(join.relation.span()));
    }
    Ok((kind, matches!(join.join_operator, Right(_) | RightOuter(_) | RightSemi(_) | RightAnti(_)), on))
}

/// A join as it is written. The parser marks an ASOF one as GLOBAL.
struct Joining<'q> {
    table: &'q TableFactor,
    kind: JoinKind,
    is_swapped: bool,
    is_asof: bool,
    constraint: &'q JoinConstraint,
}

impl<'q> Joining<'q> {
    fn of(join: &'q ast::Join) -> Result<Self> {
        let (kind, is_swapped, constraint) = kind_of(join)?;
        Ok(Self { table: &join.relation, kind, is_swapped, is_asof: join.global, constraint })
    }

    fn is_inner_or_left(&self) -> bool {
        !self.is_swapped && matches!(self.kind, JoinKind::Inner | JoinKind::Left)
    }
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
        tables.joins.iter().try_fold(first, |left, join| self.join(left, &Joining::of(join)?, hints))
    }

    pub(super) fn after_comma(&mut self, earlier: Input, tables: &TableWithJoins, hints: &mut Hints) -> Result<Input> {
        let joins = tables.joins.iter().map(Joining::of).collect::<Result<Vec<_>>>()?;
        // Inner and LEFT joins give the same rows if the earlier tables are on their left, where LATERAL can read them.
        if (is_lateral(&tables.relation) || joins.iter().any(|join| is_lateral(join.table)))
            && joins.iter().all(Joining::is_inner_or_left)
        {
            let first = Joining {
                table: &tables.relation,
                kind: JoinKind::Inner,
                is_swapped: false,
                is_asof: false,
                constraint: &JoinConstraint::None,
            };
            return [first].iter().chain(&joins).try_fold(earlier, |left, join| self.join(left, join, hints));
        }
        let next = self.joins(tables, hints)?;
        Ok(Input {
            rel: earlier.rel.join(JoinKind::Inner, next.rel, Vec::new()),
            scope: side_by_side(earlier.scope, next.scope)?,
        })
    }

    fn join(&mut self, mut left: Input, join: &Joining, hints: &mut Hints) -> Result<Input> {
        let &Joining { kind, is_swapped, is_asof, constraint, .. } = join;
        let (factor, within) = without_within(join.table);
        let condition = if let JoinConstraint::On(condition) = constraint { Some(condition) } else { None };
        let Lateral { input: mut right, first_own } = self.right_side(factor, &left, hints)?;
        let (mut joined, mut equalities) = (Scope::default(), Vec::new());
        if let Some(first_own) = first_own {
            let is_plain =
                matches!(constraint, JoinConstraint::On(_) | JoinConstraint::None) && within.is_none() && !is_asof;
            if is_plain
                && join.is_inner_or_left()
                && let Some(input) = self.without_join(&mut left, &mut right, first_own, kind, condition)?
            {
                return Ok(input);
            }
            equalities = self.untie(&mut right.rel, first_own, &left.rel, is_swapped || kind == JoinKind::Full)?;
        }
        let names = shared_names(constraint, &left.scope, &right.scope)?;
        for (at, name) in names.iter().enumerate() {
            let sides = [take(&mut left.scope, name, "left")?, take(&mut right.scope, name, "right")?];
            let operator = if is_asof && at + 1 == names.len() { Operator::GtEq } else { Operator::Eq };
            let (column, equality) = self.using(sides, operator, kind, is_swapped)?;
            joined.columns.push(column);
            equalities.extend(conjuncts(&self.simplify(equality)?));
        }
        let widths = [joined.columns.len(), left.scope.columns.len()];
        let mut scope = side_by_side(left.scope, right.scope)?;
        scope.columns.splice(0..0, joined.columns);
        let (mut left, mut right, place) = (left.rel, right.rel, ExprContext::of(&scope));
        let written = condition.map(written_conjuncts).unwrap_or_default();
        if is_asof {
            refuse(&[
                (!join.is_inner_or_left(), "ASOF in any but an inner or LEFT join"),
                (
                    within.is_some() || clause_argument(factor, sql::AS_OF).is_some(),
                    "ASOF with WITHIN or FOR SYSTEM_TIME",
                ),
                (condition.is_some_and(has_subquery), "a subquery in the ON of an ASOF JOIN"),
            ])?;
            for conjunct in written {
                let test = self.boolean(conjunct, "ON", place, &mut left)?;
                equalities.extend(conjuncts(&self.simplify(test)?));
            }
            let rel = self
                .asof_join(left, right, equalities, kind == JoinKind::Left)
                .map_err(|error| error.at(factor.span()))?;
            return Ok(Input { rel, scope });
        }

        let mut on = Vec::new();
        if let Some(span) = within {
            self.sharing.is_ruled_out = true;
            let mut named = columns_in(&equalities);
            let uncast = |term: &Expr| ColumnId::of(term.as_cast().map_or(term, |(value, _)| value));
            let mut known: ColumnSet = equalities.iter().flat_map(Expr::children).filter_map(uncast).collect();
            named.extend(condition.iter().flat_map(|&condition| scope.named_in(condition)));
            known.extend(condition.iter().flat_map(|condition| super::timed::compared_columns(condition, &scope)));
            on.extend(self.within(span, named, &known, [&left, &right])?);
        }
        if let Some(time) = clause_argument(factor, sql::AS_OF) {
            if !join.is_inner_or_left() {
                return Err(Error::unsupported("FOR SYSTEM_TIME AS OF in any but an inner or LEFT join"));
            }
            if *constraint == JoinConstraint::None {
                return Err(Error::new("a join with AS OF needs ON or USING").at(factor.span()));
            }
            on.extend(self.as_of(time, place, &mut left, &mut right)?);
        }
        if kind == JoinKind::Inner {
            let rel = self.filter(left.join(kind, right, on), (condition, "ON"), equalities, place)?;
            return Ok(Input { rel, scope });
        }
        on.extend(equalities);
        let rel = self.outer_join([left, right], (kind, is_swapped), on, written, place)?;
        if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
            let [first_left, first_right] = [widths[0], widths[0] + widths[1]];
            scope.columns.drain(if is_swapped { first_left..first_right } else { first_right..scope.columns.len() });
        }
        Ok(Input { rel, scope })
    }

    /// The one column that USING makes of two, and their equality.
    fn using(
        &mut self,
        [left, right]: [ScopeColumn; 2],
        operator: Operator,
        kind: JoinKind,
        is_swapped: bool,
    ) -> Result<(ScopeColumn, Expr)> {
        let compared = self.semantics.comparable(left.value(), right.value())?;
        let equality = compared.0.expr.test(operator, compared.1.expr);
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
