//! The calls of aggregates, under a GROUP BY or an OVER.

use std::collections::HashMap;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Spanned,
};

use super::Binder;
use super::expr::ExprContext;
use super::query::sort_options;
use crate::common::error::{Error, Result, refuse};
use crate::plan::functions::{COMPOSED_AGGREGATES, is_among};
use crate::plan::{AggregateFunction, Expr};
use crate::planner::expr::columns_in;
use crate::planner::rel::{Call, ColumnId, ColumnSet, Op, Rel};
use crate::planner::typing::{Accumulated, AggregateUse, Aggregation, SortValue, Typed, aggregate_named, compose};
use crate::repr::types::storable;
use crate::sql::function_name;

/// A call whose parts are bound.
pub(super) struct BoundCall {
    pub call: AggregateUse,
    filter: Option<Expr>,
}

/// The accumulators of a SELECT. Calls that need the same one share it.
#[derive(Default)]
pub(super) struct Accumulators {
    pub calls: Vec<Call>,
    known: HashMap<Accumulated, ColumnId>,
    /// The columns of their filters and arguments.
    inputs: HashMap<Expr, ColumnId>,
}

impl BoundCall {
    fn is_unordered_list(&self) -> bool {
        self.call.name.ends_with("agg") && self.call.order.is_empty() && !self.call.is_distinct
    }
}

/// The PRIMARY KEY of each table that has a column among `read`.
fn keys_of_tables(rel: &Rel, read: &ColumnSet, keys: &mut Vec<ColumnId>) {
    match &rel.op {
        Op::Scan(relation, ids) if ids.iter().any(|id| read.contains(id)) => {
            keys.extend(relation.primary_key.iter().map(|&at| ids[at]));
        }
        Op::Map(computed) => {
            let below = columns_in(computed.iter().filter(|(id, _)| read.contains(id)).map(|(_, value)| value));
            keys_of_tables(&rel.inputs[0], &(read | &below), keys);
        }
        Op::Union(..) | Op::Aggregate { .. } => {}
        op => {
            rel.inputs.iter().for_each(|input| keys_of_tables(input, read, keys));
            // An array's items keep their order.
            if let Op::Unnest(unnest) = op {
                keys.push(unnest.number);
            }
        }
    }
}

impl Binder<'_> {
    /// The value of each call, over the results of the accumulators.
    pub(super) fn aggregates<'q>(
        &mut self,
        written: &[&'q ast::Function],
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<(Vec<Call>, HashMap<&'q ast::Function, Typed>)> {
        let is_composed = |call: &&ast::Function| is_among(COMPOSED_AGGREGATES, &function_name(call));
        let given_order = if written.iter().any(is_composed) { self.take_order(rel) } else { Vec::new() };
        let (mut accumulators, mut results, mut composed) = (Accumulators::default(), HashMap::new(), Vec::new());
        for &call in written {
            let at_call = |error: Error| error.at(call.name.span());
            let bound = self.aggregate_call(call, place, rel).map_err(at_call)?;
            if is_composed(&call) {
                composed.push((call, bound));
            } else {
                results.insert(call, self.accumulate(bound, &mut accumulators, rel).map_err(at_call)?);
            }
        }
        let arbitrary_order = self.arbitrary_order(composed.iter().map(|(_, bound)| bound), rel);
        for (call, mut bound) in composed {
            (bound.call.given_order, bound.call.arbitrary_order) = (given_order.clone(), arbitrary_order.clone());
            let value = self.accumulate(bound, &mut accumulators, rel);
            results.insert(call, value.map_err(|error| error.at(call.name.span()))?);
        }
        Ok((accumulators.calls, results))
    }

    /// The order that a subquery's ORDER BY gives its rows, which then need no sorting, or else that of their event time.
    pub(super) fn take_order(&mut self, rel: &mut Rel) -> Vec<SortValue> {
        let Some(order) = rel.order().cloned() else {
            return rel
                .event_time()
                .map(|time| (self.typed(time), SortOptions::new(false, false)))
                .into_iter()
                .collect();
        };
        let sort = rel.core_mut();
        *sort = Rel { name: sort.name.take(), ..sort.inputs.remove(0) };
        order.into_iter().map(|(id, options)| (self.typed(id), options)).collect()
    }

    /// An order that the calls which name none can share, so that the items of their lists line up.
    pub(super) fn arbitrary_order<'b>(&self, calls: impl Iterator<Item = &'b BoundCall>, rel: &Rel) -> Vec<SortValue> {
        let lists: Vec<&BoundCall> = calls.filter(|bound| bound.is_unordered_list()).collect();
        let values = || lists.iter().flat_map(|bound| &bound.call.arguments);
        self.order_of_keys(values(), rel)
            .into_iter()
            .chain(
                values()
                    .filter(|value| {
                        lists.len() > 1
                            && value.expr.as_literal().is_none()
                            && self.semantics.sort_key((*value).clone()).is_ok()
                    })
                    .map(|value| (value.clone(), SortOptions::new(false, false))),
            )
            .collect()
    }

    /// By the keys of the tables that some values come from.
    pub(super) fn order_of_keys<'v>(&self, values: impl Iterator<Item = &'v Typed>, rel: &Rel) -> Vec<SortValue> {
        let (mut keys, available) = (Vec::new(), rel.columns());
        keys_of_tables(rel, &columns_in(values.map(|value| &value.expr)), &mut keys);
        keys.retain(|id| available.contains(id));
        keys.into_iter().map(|id| (self.typed(id), SortOptions::new(false, false))).collect()
    }

    pub(super) fn aggregate_call(
        &mut self,
        written: &ast::Function,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<BoundCall> {
        let mut name = function_name(written);
        let is_composed = is_among(COMPOSED_AGGREGATES, &name);
        if !is_composed {
            name = aggregate_named(&name)?.0.to_owned();
        }
        let FunctionArguments::List(list) = &written.args else {
            return Err(Error::new(format!("{name} takes an argument in brackets")));
        };
        fn ordered(clause: &FunctionArgumentClause) -> Option<&Vec<ast::OrderByExpr>> {
            if let FunctionArgumentClause::OrderBy(keys) = clause { Some(keys) } else { None }
        }
        let is_plain = written.null_treatment.is_none() && list.clauses.iter().all(|clause| ordered(clause).is_some());
        refuse(&[
            (!is_composed && list.args.len() > 1, &format!("{name} with several arguments")),
            (!is_plain || !is_composed && !written.within_group.is_empty(), &format!("this form of {name}")),
        ])?;
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let filter = written.filter.as_ref().map(|filter| self.boolean(filter, "FILTER", place, rel)).transpose()?;
        let mut arguments = Vec::new();
        for argument in &list.args {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => arguments.push(self.scalar(value, place, rel)?),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" => {}
                _ => return Err(Error::new(format!("{name} takes one value"))),
            }
        }
        if written.over.is_none() {
            let values = arguments.iter().map(|value| &value.expr).chain(&filter);
            self.check_is_own(written, columns_in(values), place.scope, rel)?;
        }
        let mut order = Vec::new();
        // An order changes nothing for the others.
        for key in
            list.clauses.iter().filter_map(ordered).flatten().chain(&written.within_group).filter(|_| is_composed)
        {
            order.push((self.scalar(&key.expr, place, rel)?, sort_options(&key.options)?));
        }
        let is_within_group = !written.within_group.is_empty();
        let call = AggregateUse {
            name,
            arguments,
            order,
            is_within_group,
            is_distinct,
            given_order: Vec::new(),
            arbitrary_order: Vec::new(),
        };
        Ok(BoundCall { call, filter })
    }

    /// Gives a call's value, over the results of the accumulators that it adds.
    pub(super) fn accumulate(
        &mut self,
        BoundCall { call, filter }: BoundCall,
        accumulators: &mut Accumulators,
        rel: &mut Rel,
    ) -> Result<Typed> {
        let shown = (call.name.clone(), call.arguments.first().map(|value| value.expr.clone()));
        let Aggregation { parts, finish } = if is_among(COMPOSED_AGGREGATES, &call.name) {
            compose(call)?
        } else {
            Aggregation::plain(self.accumulator(call)?)
        };
        let mut results = Vec::new();
        for part in parts {
            let condition = filter.clone().into_iter().chain(part.condition).reduce(Expr::and);
            let part = Accumulated { condition, ..part };
            if !accumulators.known.contains_key(&part) {
                let call = self.call(&shown, part.clone(), accumulators, rel)?;
                accumulators.known.insert(part.clone(), call.output);
                accumulators.calls.push(call);
            }
            results.push(self.typed(accumulators.known[&part]));
        }
        finish(results)
    }

    fn accumulator(&self, AggregateUse { name, mut arguments, is_distinct, .. }: AggregateUse) -> Result<Accumulated> {
        let all_rows = Accumulated {
            function: AggregateFunction::Count,
            argument: None,
            condition: None,
            is_distinct: false,
            result: DataType::Int64,
        };
        let is_never_null = |value: &Typed| value.expr.as_literal().is_some_and(|value| !value.is_null());
        if name == "count" && !is_distinct && arguments.iter().all(is_never_null) {
            return Ok(all_rows);
        }
        let argument = arguments.pop().ok_or_else(|| Error::new(format!("{name} takes one value")))?;
        let (function, argument, result) = self.semantics.aggregate(&name, argument, is_distinct)?;
        Ok(Accumulated { function, argument: Some(argument), is_distinct, result, ..all_rows })
    }

    /// A column with the value, which other calls may have asked for already.
    fn input(&mut self, value: Expr, accumulators: &mut Accumulators, rel: &mut Rel) -> Result<ColumnId> {
        // A migrated query must keep the columns that it has logged.
        let can_share = self.semantics.has_postgres_names() && !value.is_volatile();
        if let Some(&known) = accumulators.inputs.get(&value).filter(|_| can_share) {
            return Ok(known);
        }
        let id = self.compute_unnamed([value.clone()], rel)?[0];
        accumulators.inputs.insert(value, id);
        Ok(id)
    }

    /// It is named after the aggregate that it serves, and that one's first argument.
    pub(super) fn call(
        &mut self,
        (name, written): &(String, Option<Expr>),
        part: Accumulated,
        accumulators: &mut Accumulators,
        rel: &mut Rel,
    ) -> Result<Call> {
        let Accumulated { function, argument, condition, is_distinct, result } = part;
        let filter = condition.clone().map(|test| self.input(test, accumulators, rel)).transpose()?;
        // A row that the filter leaves out must raise no error.
        let argument = argument.map(|argument| match condition {
            Some(condition) if !matches!(argument, Expr::Column(_)) => Expr::case(vec![(condition, argument)], None),
            _ => argument,
        });
        let argument = argument.map(|value| self.input(value, accumulators, rel)).transpose()?;
        let shown = match written.as_ref().filter(|_| is_among(COMPOSED_AGGREGATES, name)) {
            Some(written) => crate::planner::expr::describe(written, &self.columns, false),
            None => argument.map_or("*", |id| &self.columns[id].name).to_owned(),
        };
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
