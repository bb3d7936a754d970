//! GROUP BY.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;

use sqlparser::ast::{self, Spanned, Visit, Visitor};
use sqlparser::tokenizer::Span;

use super::Binder;
use super::expr::{CallValues, ExprContext};
use super::grouped_windows::window_edge;
use super::grouping_sets::grouping_bits;
use super::scope::{Scope, ScopeColumn, name_parts};
use super::subquery::has_subquery;
use super::values::one_row;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{AggregateFunction, Expr};
use crate::planner::expr::columns_in;
use crate::planner::rel::{Call, ColumnId, ColumnSet, Op, Rel};
use crate::planner::typing::{Typed, is_aggregate};
use crate::sql::{function_name, plain_arguments};

/// What the expressions above a GROUP BY can use.
pub(super) struct Grouping<'q> {
    /// Each key's expression over the input, and its column in the groups.
    keys: HashMap<Expr, ColumnId>,
    /// A key with a subquery is known by its text, since binding it again would join that again.
    written_keys: Vec<(&'q ast::Expr, Typed)>,
    pub results: CallValues<'q>,
    /// The input's columns, which are out of reach.
    inputs: ColumnSet,
    /// The input's names, as a subquery sees them.
    pub scope: Scope,
}

impl Grouping<'_> {
    pub fn has_key(&self, value: &Expr) -> bool {
        self.keys.contains_key(value)
    }

    pub fn written_key(&self, part: &ast::Expr) -> Option<Typed> {
        self.written_keys.iter().find(|(written, _)| *written == part).map(|(_, key)| key.clone())
    }

    /// Where an expression first names a column that is not grouped.
    pub fn stray_name(&self, written: &ast::Expr) -> Span {
        let found = ast::visit_expressions(&without_aggregates(written), |part| {
            match name_parts(part).and_then(|parts| self.scope.column_of(parts)) {
                Some(column) if column.is_ungrouped => ControlFlow::Break(part.span()),
                _ => ControlFlow::Continue(()),
            }
        });
        found.break_value().unwrap_or(Span::empty())
    }

    /// An expression over the input, as one over the groups.
    pub fn rebase(&self, value: Typed, input: &Scope) -> Result<Typed> {
        let expr = value.expr.replacing(&|part| self.keys.get(part).map(|key| key.expr()));
        let Some(&stray) = columns_in([&expr]).intersection(&self.inputs).next() else {
            return Ok(Typed { expr, ..value });
        };
        let is_stray = |column: &&ScopeColumn| columns_in([&column.value().expr]).contains(&stray);
        Err(input
            .columns
            .iter()
            .find(is_stray)
            .map_or_else(|| Error::internal("a column has no name"), |it| it.not_grouped()))
    }
}

/// Whether it has a value for each group.
pub(super) fn is_aggregate_call(call: &ast::Function) -> bool {
    let name = function_name(call);
    call.over.is_none() && (is_aggregate(&name) || is_about_keys(&name))
}

fn is_about_keys(function: &str) -> bool {
    function == "grouping" || window_edge(function).is_some()
}

pub(super) fn without_aggregates(clause: &ast::Expr) -> ast::Expr {
    let mut clause = clause.clone();
    let _ = ast::visit_expressions_mut(&mut clause, |part| {
        if matches!(part, ast::Expr::Function(call) if is_aggregate_call(call)) {
            *part = ast::Expr::value(ast::Value::Null);
        }
        ControlFlow::<()>::Continue(())
    });
    clause
}

/// The calls in an expression that pass a test, outside its subqueries, in the order in which they are written.
pub(super) fn find_calls(written: &ast::Expr, test: fn(&ast::Function) -> bool, found: &mut Vec<ast::Function>) {
    struct Finder<'f> {
        test: fn(&ast::Function) -> bool,
        found: &'f mut Vec<ast::Function>,
        subqueries: usize,
    }

    impl Visitor for Finder<'_> {
        type Break = ();

        fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
            self.subqueries += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
            self.subqueries -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, part: &ast::Expr) -> ControlFlow<()> {
            if let ast::Expr::Function(call) = part
                && self.subqueries == 0
                && (self.test)(call)
            {
                self.found.push(call.clone());
            }
            ControlFlow::Continue(())
        }
    }
    let _ = written.visit(&mut Finder { test, found, subqueries: 0 });
}

/// The keys of a GROUP BY.
#[derive(Default)]
pub(super) struct Keys<'q> {
    /// Each once, with how it was first written.
    values: Vec<(Option<&'q ast::Expr>, Typed)>,
    places: HashMap<Expr, usize>,
    pub sets: Vec<BTreeSet<usize>>,
    /// A window such as `TUMBLE(...)`, and the places of its start and its end.
    pub window: Option<(&'q ast::Function, [usize; 2])>,
}

impl<'q> Keys<'q> {
    /// Gives its place.
    pub fn add(&mut self, written: Option<&'q ast::Expr>, value: Typed) -> usize {
        *self.places.entry(value.expr.clone()).or_insert_with(|| {
            self.values.push((written, value));
            self.values.len() - 1
        })
    }

    pub fn add_to_all_sets(&mut self, value: Typed) -> usize {
        let place = self.add(None, value);
        self.sets.iter_mut().for_each(|set| set.extend([place]));
        place
    }

    pub fn values(&self) -> impl Iterator<Item = &Typed> {
        self.values.iter().map(|(_, value)| value)
    }
}

/// The scans whose whole PRIMARY KEY is among `keys` give their other columns one value in a group.
fn determined_by(rel: &Rel, keys: &ColumnSet, determined: &mut ColumnSet) {
    match &rel.op {
        Op::Scan(relation, ids) => {
            if !relation.primary_key.is_empty() && relation.primary_key.iter().all(|&at| keys.contains(&ids[at])) {
                determined.extend(ids);
            }
        }
        Op::Map(computed) => {
            determined_by(&rel.inputs[0], keys, determined);
            for (id, value) in computed.iter().filter(|_| matches!(rel.core().op, Op::Scan(..))) {
                let read = columns_in([value]);
                if !read.is_empty() && read.is_subset(determined) && !value.is_volatile() {
                    determined.insert(*id);
                }
            }
        }
        _ => rel.inputs.iter().for_each(|input| determined_by(input, keys, determined)),
    }
}

impl Binder<'_> {
    /// Also gives the keys' columns in the groups.
    pub(super) fn group(
        &mut self,
        mut rel: Rel,
        keys: &[ColumnId],
        mut calls: Vec<Call>,
    ) -> Result<(Rel, Vec<ColumnId>)> {
        let (mut pairs, mut shown) = (Vec::new(), Vec::new());
        for &key in keys {
            let own = self.columns.copy(key);
            shown.push(own);
            let Some(sort_key) = self.semantics.sort_key(self.typed(key))? else {
                pairs.push((own, key));
                continue;
            };
            // Values that differ, such as 1 day and 24 hours, are in one group, and it shows one of them.
            let sort_key = self.compute_unnamed([sort_key], &mut rel)?[0];
            pairs.push((self.columns.copy(sort_key), sort_key));
            calls.push(Call::plain(own, AggregateFunction::Min, Some(key)));
        }
        Ok((rel.under(Op::Aggregate { keys: pairs, calls }), shown))
    }

    /// `used` are the input's columns that the clauses above the groups name outside aggregates.
    pub(super) fn grouping<'q>(
        &mut self,
        rel: &mut Rel,
        mut keys: Keys<'q>,
        written_calls: &'q [ast::Function],
        used: impl FnOnce() -> ColumnSet,
        place: ExprContext,
    ) -> Result<Grouping<'q>> {
        let in_all_sets = keys.values().enumerate().filter(|(at, _)| keys.sets.iter().all(|set| set.contains(at)));
        let plain: ColumnSet = in_all_sets.filter_map(|(_, key)| ColumnId::of(&key.expr)).collect();
        let (mut determined, listed) = (ColumnSet::new(), keys.values.len());
        determined_by(rel, &plain, &mut determined);
        if !determined.is_empty() {
            for id in (&determined & &used())
                .into_iter()
                .filter(|id| !keys.places.contains_key(&id.expr()))
                .collect::<Vec<_>>()
            {
                keys.add_to_all_sets(self.typed(id));
            }
        }
        let mut ids = self.compute_unnamed(keys.values().map(|key| key.expr.clone()), rel)?;

        let mut seen = HashSet::new();
        let (about_keys, aggregates): (Vec<_>, Vec<_>) = written_calls
            .iter()
            .filter(|call| seen.insert(*call))
            .partition(|call| is_about_keys(&function_name(call)));
        let (mut calls, mut results) = self.aggregates(&aggregates, place, rel)?;
        let number =
            (keys.sets.len() > 1).then(|| self.for_each_set(rel, &keys.sets, &mut ids, &mut calls)).transpose()?;
        // A group's rows have the very same value in what its keys determine, which so needs no equality of its own.
        let exact: Vec<(ColumnId, ColumnId)> =
            ids.split_off(listed).into_iter().chain(number).map(|id| (self.columns.copy(id), id)).collect();
        (*rel, ids) = self.group(rel.take(), &ids, calls)?;
        if let Op::Aggregate { keys, .. } = &mut rel.op {
            keys.extend(&exact);
        }
        ids.extend(exact.iter().map(|(id, _)| id));
        let number = number.and_then(|_| ids.pop());
        for call in about_keys {
            let value = match window_edge(&function_name(call)) {
                Some(edge) => {
                    self.edge_of_group(call, edge, keys.window.map(|(window, edges)| (window, edges.map(|at| ids[at]))))
                }
                None => {
                    self.keys_named_by(call, &keys, place).and_then(|named| grouping_bits(&keys.sets, &named, number))
                }
            };
            results.insert(call, value.map_err(|error| error.at(call.name.span()))?);
        }

        let keys = keys.values;
        let nested = keys.iter().zip(&ids).filter_map(|((written, _), &id)| Some(((*written)?, self.typed(id))));
        let written_keys = nested.filter(|(written, _)| has_subquery(*written)).collect();
        let keys = keys.into_iter().map(|(_, key)| key.expr).zip(ids).filter(|(key, _)| key.as_literal().is_none());
        let mut grouping = Grouping {
            keys: keys.collect(),
            written_keys,
            results,
            inputs: place
                .scope
                .ids()
                .into_iter()
                .chain(columns_in(place.calls.into_iter().flatten().map(|(_, value)| &value.expr)))
                .collect(),
            scope: Scope::default(),
        };
        let above = |column: &ScopeColumn| match grouping.rebase(column.value(), &Scope::default()) {
            Ok(value) => ScopeColumn { sources: vec![value], ..column.clone() },
            Err(_) => ScopeColumn { is_ungrouped: true, ..column.clone() },
        };
        grouping.scope = Scope::of(place.scope.columns.iter().map(above));
        Ok(grouping)
    }

    /// The places of the arguments of `grouping(...)`.
    fn keys_named_by(&mut self, call: &ast::Function, keys: &Keys, place: ExprContext) -> Result<Vec<usize>> {
        let refusal = || Error::new("grouping takes from 1 to 31 keys of its GROUP BY").of(SqlState::NotGrouped);
        let written = plain_arguments(call).filter(|all| (1..32).contains(&all.len())).ok_or_else(refusal)?;
        let place_of = |written: &ast::Expr| match keys.values.iter().position(|(own, _)| *own == Some(written)) {
            Some(at) => Ok(at),
            None => keys.places.get(&self.scalar(written, place, &mut one_row()?)?.expr).copied().ok_or_else(refusal),
        };
        written.into_iter().map(place_of).collect()
    }
}
