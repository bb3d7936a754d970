//! Frees a subquery of the outer query's columns, so that it can be an input of a join.
//!
//! Mostly the conditions that read those columns can be lifted out, to become the join's ON.
//! Otherwise the subquery is computed for each distinct value of them, its *domain*, and joined
//! back on that value.

use std::collections::HashMap;

use crate::common::error::{Error, Result};
use crate::plan::{AggregateFunction, Expr, Function, Matching};
use crate::planner::expr::{as_equality, columns_in, define, equality, substitute};
use crate::planner::rel::{Call, ColumnId, ColumnSet, Columns, JoinKind, Op, Over, Rel, Sessions, TopN};

type Computed = Vec<(ColumnId, Expr)>;

/// Those that the expressions of a tree read. A shared query reads only its own, whose ids can be any.
pub(super) fn read_columns(rel: &Rel) -> ColumnSet {
    let mut read = match &rel.op {
        Op::Shared(_) => return ColumnSet::new(),
        Op::Filter(exprs, _) | Op::Join(_, exprs) => columns_in(exprs),
        Op::Map(computed) => columns_in(computed.iter().map(|(_, value)| value)),
        _ => ColumnSet::new(),
    };
    rel.inputs.iter().for_each(|input| read.extend(read_columns(input)));
    read
}

/// The same rows, but for repeats, without the joins and maps that add none of the `needed` columns. Otherwise each
/// subquery's domain would hold all earlier subqueries, and a plan would double with each.
fn without_attachments(rel: &Rel, needed: &ColumnSet) -> Rel {
    let read = match &rel.op {
        Op::Map(_) | Op::Join(JoinKind::Left | JoinKind::Mark(_), _) if needed.is_subset(&rel.inputs[0].columns()) => {
            return without_attachments(&rel.inputs[0], needed);
        }
        Op::Map(computed) => columns_in(computed.iter().map(|(_, value)| value)),
        Op::Filter(conjuncts, _) => columns_in(conjuncts),
        _ => return rel.clone(),
    };
    let input = without_attachments(&rel.inputs[0], &(&(needed | &read) & &rel.inputs[0].columns()));
    input.under(rel.op.clone())
}

pub struct Decorrelator<'a> {
    pub columns: &'a mut Columns,
    /// Columns below this id belong to the queries around the subquery.
    pub first_own: ColumnId,
    pub outer: &'a Rel,
    /// Only the outer rows that meet it need the subquery, which must raise no error for the others.
    pub guard: Option<Expr>,
    /// Whether a domain leaves out the joins that it needs nothing of. That of a migrated query must stay as it was.
    pub trims_domains: bool,
}

impl Decorrelator<'_> {
    /// The subquery on its own, and the conditions that tie it to an outer row.
    pub fn decorrelate(&mut self, subquery: Rel) -> Result<(Rel, Vec<Expr>)> {
        match self.lift(subquery.clone()) {
            Some(lifted) => Ok(lifted),
            None => self.for_each_outer_value(subquery),
        }
    }

    /// The same for an aggregate without GROUP BY, which is left without a row for an empty group.
    /// Also gives its counts, as they are to be computed after a LEFT join.
    pub fn group_by_outer_row(&mut self, mut aggregate: Rel) -> Result<(Rel, Vec<Expr>, Computed)> {
        let input = aggregate.inputs.remove(0);
        let (input, conditions) = match self.lift_equalities(input.clone()) {
            Some(lifted) => lifted,
            None => {
                let (input, conditions) = self.for_each_outer_value(input)?;
                self.as_keys(input, conditions).ok_or_else(|| Error::internal("a domain is not joined on its keys"))?
            }
        };
        let Op::Aggregate { keys, calls } = &mut aggregate.op else { return Err(Error::internal("not an aggregate")) };
        let on = self.add_keys(keys, conditions);
        let counts = self.counts_or_zero(calls);
        aggregate.inputs.push(input);
        Ok((aggregate, on, counts))
    }

    fn outer_columns(&self, rel: &Rel) -> ColumnSet {
        read_columns(rel).into_iter().filter(|&id| id < self.first_own).collect()
    }

    fn is_correlated(&self, expr: &Expr) -> bool {
        columns_in([expr]).first().is_some_and(|&id| id < self.first_own)
    }

    /// Lifts out every condition that reads an outer column, if nothing else reads one.
    fn lift(&mut self, mut rel: Rel) -> Option<(Rel, Vec<Expr>)> {
        if self.outer_columns(&rel).is_empty() {
            return Some((rel, Vec::new()));
        }
        if let Op::Limit { skip, fetch } = rel.op {
            rel.op = Op::TopN(TopN { skip, fetch, ..TopN::default() });
        }
        let mut lifted = Vec::new();
        let liftable_inputs = match &mut rel.op {
            Op::Filter(conjuncts, _) => {
                lifted.extend(conjuncts.extract_if(.., |conjunct| self.is_correlated(conjunct)));
                1
            }
            Op::Map(computed) if !computed.iter().any(|(_, value)| self.is_correlated(value)) => 1,
            Op::Sort(_) | Op::Repeat(_) | Op::Unnest(_) => 1,
            Op::Join(JoinKind::Inner, on) if !on.iter().any(|conjunct| self.is_correlated(conjunct)) => 2,
            Op::Join(kind, on)
                if *kind != JoinKind::Full && !on.iter().any(|conjunct| self.is_correlated(conjunct)) =>
            {
                1
            }
            Op::Aggregate { keys, .. } if keys.is_empty() => return None,
            Op::Aggregate { .. } | Op::TopN(_) | Op::Over(_) => return self.lift_through_groups(rel),
            _ => return None,
        };
        for (at, input) in rel.inputs.iter_mut().enumerate() {
            match self.lift(input.take()) {
                Some((free, conditions)) if at < liftable_inputs || conditions.is_empty() => {
                    *input = free;
                    lifted.extend(conditions);
                }
                _ => return None,
            }
        }
        Some((rel, lifted))
    }

    /// An equality with an outer value picks one group, so its own side becomes one more key.
    fn lift_through_groups(&mut self, mut rel: Rel) -> Option<(Rel, Vec<Expr>)> {
        let (input, conditions) = self.lift_equalities(rel.inputs.remove(0))?;
        rel.inputs.push(input);
        let on = match &mut rel.op {
            Op::Aggregate { keys, .. } => self.add_keys(keys, conditions),
            Op::TopN(TopN { partition, .. }) | Op::Over(Over { partition, .. }) => {
                partition.extend(conditions.iter().map(|key| key.own));
                conditions.into_iter().map(|key| equality(key.own.expr(), key.outer, key.matching)).collect()
            }
            _ => return None,
        };
        Some((rel, on))
    }

    fn add_keys(&mut self, keys: &mut Vec<(ColumnId, ColumnId)>, conditions: Vec<OuterKey>) -> Vec<Expr> {
        let add = |key: OuterKey| {
            let grouped = self.columns.copy(key.own);
            keys.push((grouped, key.own));
            equality(grouped.expr(), key.outer, key.matching)
        };
        conditions.into_iter().map(add).collect()
    }

    fn lift_equalities(&mut self, rel: Rel) -> Option<(Rel, Vec<OuterKey>)> {
        let (rel, conditions) = self.lift(rel)?;
        self.as_keys(rel, conditions)
    }

    fn as_keys(&mut self, rel: Rel, conditions: Vec<Expr>) -> Option<(Rel, Vec<OuterKey>)> {
        let (mut keys, mut computed) = (Vec::new(), Vec::new());
        for condition in &conditions {
            let (left, right, matching) = as_equality(condition)?;
            let (own, outer) = if self.is_correlated(left) { (right, left) } else { (left, right) };
            if self.is_correlated(own) || columns_in([outer]).last().is_some_and(|&id| id >= self.first_own) {
                return None;
            }
            let own = ColumnId::of(own).unwrap_or_else(|| define(self.columns, None, own.clone(), &mut computed));
            keys.push(OuterKey { own, outer: outer.clone(), matching });
        }
        Some((rel.map(computed), keys))
    }

    /// Gives each count a new column, and defines the old one as that or, where it is padded, zero.
    fn counts_or_zero(&mut self, calls: &mut [Call]) -> Computed {
        let or_zero = |call: &mut Call| {
            let (old, new) = (call.output, self.columns.copy(call.output));
            call.output = new;
            (old, Expr::case(vec![(new.expr().is(Function::IsNull), Expr::literal(0_i64))], Some(new.expr())))
        };
        calls.iter_mut().filter(|call| call.function == AggregateFunction::Count).map(or_zero).collect()
    }

    fn for_each_outer_value(&mut self, subquery: Rel) -> Result<(Rel, Vec<Expr>)> {
        let free: Vec<ColumnId> = self.outer_columns(&subquery).into_iter().collect();
        let (rel, copies) = self.over_domain(subquery, &free)?;
        Ok((rel, same_values(&copies, &free)))
    }

    /// The distinct values of the `free` columns, under new ids.
    fn domain(&mut self, free: &[ColumnId]) -> (Rel, Vec<ColumnId>) {
        let copies: Vec<ColumnId> = free.iter().map(|&id| self.columns.copy(id)).collect();
        // One of a query further out is read like a constant, until the subquery around this one is freed in its turn.
        let (available, mut far) = (self.outer.columns(), Vec::new());
        let needed = &free.iter().copied().chain(columns_in(&self.guard)).collect::<ColumnSet>() & &available;
        let outer = if self.trims_domains { without_attachments(self.outer, &needed) } else { self.outer.clone() };
        let source =
            |&id: &ColumnId| if available.contains(&id) { id } else { define(self.columns, None, id.expr(), &mut far) };
        let keys = copies.iter().copied().zip(free.iter().map(source)).collect();
        (
            outer
                .filter(self.guard.iter().cloned().collect())
                .map(far)
                .under(Op::Aggregate { keys, calls: Vec::new() }),
            copies,
        )
    }

    /// `rel` for every value of the `free` columns, and the columns that hold that value.
    fn over_domain(&mut self, mut rel: Rel, free: &[ColumnId]) -> Result<(Rel, Vec<ColumnId>)> {
        if self.outer_columns(&rel).is_empty() {
            let (domain, copies) = self.domain(free);
            return Ok((domain.join(JoinKind::Inner, rel, Vec::new()), copies));
        }
        let mut all_copies = Vec::new();
        for (at, input) in rel.inputs.iter_mut().enumerate() {
            if at == 0
                || matches!(rel.op, Op::Union(..) | Op::Join(JoinKind::Full, _))
                || !self.outer_columns(input).is_empty()
            {
                let copies;
                (*input, copies) = self.over_domain(input.take(), free)?;
                all_copies.push(copies);
            }
        }
        let copies = all_copies[0].clone();
        let values: HashMap<ColumnId, Expr> = free.iter().copied().zip(copies.iter().map(|id| id.expr())).collect();
        let localise = |expr: &mut Expr| *expr = substitute(expr.clone(), &values);
        match &mut rel.op {
            Op::Join(JoinKind::Full, on) => {
                on.iter_mut().for_each(localise);
                on.extend(same_values(&all_copies[1], &copies));
                let mut computed = Vec::new();
                let either = |(left, right): (&ColumnId, &ColumnId)| {
                    let value =
                        Expr::case(vec![(left.expr().is(Function::IsNotNull), left.expr())], Some(right.expr()));
                    define(self.columns, None, value, &mut computed)
                };
                let united = copies.iter().zip(&all_copies[1]).map(either).collect();
                return Ok((rel.map(computed), united));
            }
            Op::Filter(exprs, _) | Op::Join(_, exprs) => {
                exprs.iter_mut().for_each(localise);
                exprs.extend(all_copies.get(1).into_iter().flat_map(|right| same_values(right, &copies)));
            }
            Op::Map(computed) => computed.iter_mut().for_each(|(_, value)| localise(value)),
            Op::TopN(TopN { partition, .. })
            | Op::Over(Over { partition, .. })
            | Op::Sessions(Sessions { keys: partition, .. }) => partition.extend(&copies),
            &mut Op::Limit { skip, fetch } => {
                rel.op = Op::TopN(TopN { partition: copies.clone(), skip, fetch, ..TopN::default() })
            }
            Op::Union(own, sources) => {
                let united: Vec<ColumnId> = copies.iter().map(|&id| self.columns.copy(id)).collect();
                own.extend(&united);
                sources.iter_mut().zip(all_copies).for_each(|(source, copies)| source.extend(copies));
                return Ok((rel, united));
            }
            Op::Aggregate { keys, calls } => {
                let counts = keys.is_empty().then(|| self.counts_or_zero(calls));
                let grouped: Vec<ColumnId> = copies.iter().map(|&id| self.columns.copy(id)).collect();
                keys.extend(grouped.iter().copied().zip(copies));
                let Some(counts) = counts else { return Ok((rel, grouped)) };
                let (domain, every) = self.domain(free);
                return Ok((domain.join(JoinKind::Left, rel, same_values(&grouped, &every)).map(counts), every));
            }
            Op::Number(..) | Op::Age(..) => {
                return Err(Error::unsupported(
                    "RECENT or a window of rows over a subquery that reads the query around it",
                ));
            }
            Op::Spread(_)
            | Op::Stamp(_)
            | Op::Versions(..)
            | Op::Unnest(_)
            | Op::Arrival { .. }
            | Op::LookedUp
            | Op::Shared(_) => {}
            Op::Sort(_) | Op::Repeat(_) | Op::Scan(..) | Op::Values(..) | Op::MultiJoin(_) | Op::MeshJoin(_) => {}
        }
        Ok((rel, copies))
    }
}

/// A column of the subquery that must equal a value of the outer row.
struct OuterKey {
    own: ColumnId,
    outer: Expr,
    matching: Matching,
}

pub(super) fn same_values(left: &[ColumnId], right: &[ColumnId]) -> Vec<Expr> {
    left.iter().zip(right).map(|(left, right)| equality(left.expr(), right.expr(), Matching::NotDistinct)).collect()
}
