//! GROUP BY and aggregate calls.

use std::collections::HashMap;
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned, Visit, Visitor,
};
use sqlparser::tokenizer::Span;

use super::Binder;
use super::expr::ExprContext;
use super::scope::{Scope, ScopeColumn, name_parts};
use super::subquery::has_subquery;
use crate::common::error::{Error, Result, refuse};
use crate::plan::{AggregateFunction, Expr};
use crate::planner::expr::columns_in;
use crate::planner::rel::{Call, ColumnId, ColumnSet, Op, Rel};
use crate::planner::typing::{Typed, aggregate_named, is_aggregate};
use crate::repr::types::storable;
use crate::sql::function_name;

/// What the expressions above a GROUP BY can use.
pub(super) struct Grouping<'q> {
    /// Each key's expression over the input, and its column in the groups.
    keys: HashMap<Expr, ColumnId>,
    /// A key with a subquery is known by its text, since binding it again would join that again.
    written_keys: Vec<(&'q ast::Expr, Typed)>,
    pub results: HashMap<&'q ast::Function, ColumnId>,
    /// The input's columns, which are out of reach.
    inputs: ColumnSet,
    /// The input's names, as a subquery sees them.
    pub scope: Scope,
}

impl Grouping<'_> {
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

pub(super) fn is_aggregate_call(call: &ast::Function) -> bool {
    call.over.is_none() && is_aggregate(&function_name(call))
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

/// An aggregate's call, bound but not yet computed.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Aggregate {
    name: &'static str,
    function: AggregateFunction,
    argument: Option<Expr>,
    filter: Option<Expr>,
    is_distinct: bool,
    result: DataType,
}

/// The scans whose whole PRIMARY KEY is among `keys` give their other columns one value in a group.
fn determined_by(rel: &Rel, keys: &ColumnSet, determined: &mut ColumnSet) {
    match &rel.op {
        Op::Scan(relation, ids) => {
            if !relation.primary_key.is_empty() && relation.primary_key.iter().all(|&at| keys.contains(&ids[at])) {
                determined.extend(ids);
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
        mut keys: Vec<(Option<&'q ast::Expr>, Typed)>,
        written_calls: &'q [ast::Function],
        used: impl FnOnce() -> ColumnSet,
        place: ExprContext,
    ) -> Result<Grouping<'q>> {
        let mut seen = std::collections::HashSet::new();
        keys.retain(|(_, key)| seen.insert(key.expr.clone()));
        let plain: ColumnSet = keys.iter().filter_map(|(_, key)| ColumnId::of(&key.expr)).collect();
        let mut determined = ColumnSet::new();
        determined_by(rel, &plain, &mut determined);
        if !determined.is_empty() {
            let further = &(&determined & &used()) - &plain;
            keys.extend(further.into_iter().map(|id| (None, self.typed(id))));
        }
        let ids = self.compute_unnamed(keys.iter().map(|(_, key)| key.expr.clone()), rel)?;

        let (mut calls, mut results, mut known) = (Vec::new(), HashMap::new(), HashMap::new());
        for written in written_calls {
            if results.contains_key(written) {
                continue;
            }
            let aggregate = self.aggregate(written, place, rel).map_err(|error| error.at(written.name.span()))?;
            if !known.contains_key(&aggregate) {
                let call = self.call(aggregate.clone(), rel)?;
                known.insert(aggregate.clone(), call.output);
                calls.push(call);
            }
            results.insert(written, known[&aggregate]);
        }
        let (grouped, ids) = self.group(rel.take(), &ids, calls)?;
        *rel = grouped;

        let nested = keys.iter().zip(&ids).filter_map(|((written, _), &id)| Some(((*written)?, self.typed(id))));
        let written_keys = nested.filter(|(written, _)| has_subquery(written)).collect();
        let keys = keys.into_iter().map(|(_, key)| key.expr).zip(ids).filter(|(key, _)| key.as_literal().is_none());
        let mut grouping = Grouping {
            keys: keys.collect(),
            written_keys,
            results,
            inputs: place.scope.ids(),
            scope: Scope::default(),
        };
        let above = |column: &ScopeColumn| match grouping.rebase(column.value(), &Scope::default()) {
            Ok(value) => ScopeColumn { sources: vec![value], ..column.clone() },
            Err(_) => ScopeColumn { is_ungrouped: true, ..column.clone() },
        };
        grouping.scope = Scope { columns: place.scope.columns.iter().map(above).collect() };
        Ok(grouping)
    }

    fn aggregate(&mut self, written: &ast::Function, place: ExprContext, rel: &mut Rel) -> Result<Aggregate> {
        let (name, function) = aggregate_named(&function_name(written))?;
        let FunctionArguments::List(list) = &written.args else {
            return Err(Error::new(format!("{name} takes an argument in brackets")));
        };
        refuse(&[
            (list.args.len() > 1, &format!("{name} with several arguments")),
            (!written.within_group.is_empty() || written.null_treatment.is_some(), &format!("this form of {name}")),
            // An order changes nothing for any of the aggregates that there are.
            (
                list.clauses.iter().any(|it| !matches!(it, ast::FunctionArgumentClause::OrderBy(_))),
                &format!("this form of {name}"),
            ),
        ])?;
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let filter = written.filter.as_ref().map(|filter| self.boolean(filter, "FILTER", place, rel)).transpose()?;
        let all_rows =
            Aggregate { name, function, argument: None, filter, is_distinct: false, result: DataType::Int64 };
        let counts_rows = name == "count" && !is_distinct;
        let argument = match list.args.first() {
            Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))) => self.scalar(argument, place, rel)?,
            None | Some(FunctionArg::Unnamed(FunctionArgExpr::Wildcard)) if counts_rows => return Ok(all_rows),
            _ => return Err(Error::new(format!("{name} takes one value"))),
        };
        if counts_rows && argument.expr.as_literal().is_some_and(|value| !value.is_null()) {
            return Ok(all_rows);
        }
        let read = columns_in([&argument.expr]);
        if !read.is_empty() && self.outer.iter().any(|scope| read.is_subset(&scope.ids())) {
            let error = Error::unsupported("an aggregate of an outer query's columns alone");
            return Err(error.help("compute it in that query"));
        }
        let (function, argument, result) = self.semantics.aggregate(name, argument, is_distinct)?;
        Ok(Aggregate { function, argument: Some(argument), is_distinct, result, ..all_rows })
    }

    fn call(&mut self, aggregate: Aggregate, rel: &mut Rel) -> Result<Call> {
        let Aggregate { name, function, argument, filter: condition, is_distinct, result } = aggregate;
        let filter = self.compute_unnamed(condition.clone(), rel)?.pop();
        // A row that the filter leaves out must raise no error.
        let argument = argument.map(|argument| match condition {
            Some(condition) if !matches!(argument, Expr::Column(_)) => Expr::case(vec![(condition, argument)], None),
            _ => argument,
        });
        let argument = self.compute_unnamed(argument, rel)?.pop();
        let shown = argument.map_or("*", |id| &self.columns[id].name);
        let shown = format!("{name}({}{shown})", if is_distinct { "DISTINCT " } else { "" });
        let is_extreme = function.is_extreme();
        let result = argument.filter(|_| is_extreme).map_or(storable(&result), |id| self.columns[id].data_type.clone());
        Ok(Call {
            output: self.columns.add(shown, result),
            function,
            argument,
            filter,
            distinct: is_distinct && !is_extreme,
        })
    }
}
