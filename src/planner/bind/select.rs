//! One SELECT, clause by clause, with the ORDER BY that follows it.

use std::collections::HashMap;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use sqlparser::ast::{self, Distinct, GroupByExpr, NamedWindowExpr, Select, WindowType};

use super::expr::ExprContext;
use super::from::Input;
use super::groups::{Grouping, find_calls, is_aggregate_call, without_aggregates};
use super::items::{Item, Source};
use super::query::{Key, Results, key, order_keys, position, sort_options};
use super::{Binder, Bound, Output, items};
use crate::common::error::{Error, Result, refuse};
use crate::plan::Expr;
use crate::planner::expr::columns_in;
use crate::planner::rel::{ColumnId, ColumnSet, Op, Rel, TopN};
use crate::planner::typing::Typed;
use crate::repr::types::{check_sizes, schema_of};
use crate::sql::{Name, function_name, plain_arguments};

type Ordering<'q> = [(Key<'q>, SortOptions)];

fn refuse_clauses(select: &Select) -> Result<()> {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    refuse(&[
        (select.into.is_some(), "SELECT INTO"),
        (select.top.is_some(), "TOP"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
        (select.exclude.is_some(), "EXCLUDE after the select list"),
        (select.value_table_mode.is_some(), "SELECT AS VALUE"),
        (!modifiers.is_empty(), "GROUP BY with ROLLUP, CUBE or GROUPING SETS"),
    ])
}

fn calls_in<'q>(
    clauses: impl IntoIterator<Item = &'q ast::Expr>,
    test: fn(&ast::Function) -> bool,
) -> Vec<ast::Function> {
    let mut found = Vec::new();
    clauses.into_iter().for_each(|clause| find_calls(clause, test, &mut found));
    found
}

/// The PARTITION BY and ORDER BY of an OVER, with those of the windows that it names.
fn window_of<'q>(over: &'q WindowType, select: &'q Select) -> Result<(&'q [ast::Expr], &'q [ast::OrderByExpr])> {
    let (mut partition, mut order) = (&[][..], &[][..]);
    let mut earlier = &select.named_window[..];
    let (mut spec, mut name) = match over {
        WindowType::WindowSpec(spec) => (Some(spec), None),
        WindowType::NamedWindow(name) => (None, Some(name)),
    };
    loop {
        if let Some(spec) = spec.take() {
            partition = if partition.is_empty() { &spec.partition_by } else { partition };
            order = if order.is_empty() { &spec.order_by } else { order };
            name = spec.window_name.as_ref();
        }
        let Some(sought) = name.take().map(Name::from) else { return Ok((partition, order)) };
        let at = earlier.iter().position(|window| Name::from(&window.0).text == sought.text);
        let at = at.ok_or_else(|| Error::new(format!("there is no window `{sought}`")).at(sought.span))?;
        match &earlier[at].1 {
            NamedWindowExpr::NamedWindow(other) => name = Some(other),
            NamedWindowExpr::WindowSpec(own) => spec = Some(own),
        }
        earlier = &earlier[..at];
    }
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &Select, order_by: Option<&ast::OrderBy>) -> Result<Bound> {
        refuse_clauses(select)?;
        let Input { rel, scope } = self.from(select)?;
        let input = ExprContext::of(&scope);
        let mut rel = self.filter(rel, (select.selection.as_ref(), "WHERE"), Vec::new(), input)?;

        let items = items::expand(select, &scope)?;
        let names: Vec<&str> = items.iter().map(|item| item.name.as_str()).collect();
        let is_same = |left: usize, right: usize| items[left].is_same(&items[right], &scope);
        let results = Results { names: &names, is_same: &is_same, is_postgres: self.semantics.has_postgres_names() };
        let order = order_keys(order_by, &results)?;
        let distinct_on = if let Some(Distinct::On(keys)) = &select.distinct { &keys[..] } else { &[] };
        let distinct_on = distinct_on.iter().map(|on| key(on, &results, "DISTINCT ON")).collect::<Result<Vec<_>>>()?;

        // All that is computed after the groups.
        let mut above: Vec<&ast::Expr> = items.iter().filter_map(Item::written).collect();
        above.extend(select.having.iter().chain(&select.qualify));
        above.extend(order.iter().map(|(key, _)| key).chain(&distinct_on).filter_map(Key::written));
        for window in &select.named_window {
            if let NamedWindowExpr::WindowSpec(spec) = &window.1 {
                above.extend(spec.partition_by.iter().chain(spec.order_by.iter().map(|key| &key.expr)));
            }
        }
        let aggregates = calls_in(above.iter().copied(), is_aggregate_call);
        let grouping = self.groups(select, &items, (&above, &aggregates), input, &mut rel)?;
        let grouped = ExprContext { grouping: grouping.as_ref(), ..input };
        let aliasing = ExprContext { items: &items, prefers_aliases: !results.is_postgres, ..grouped };
        rel = self.filter(rel, (select.having.as_ref(), "HAVING"), Vec::new(), aliasing)?;

        let windows = calls_in(above, |call| call.over.is_some());
        if windows.is_empty() && select.qualify.is_some() {
            return Err(Error::new("QUALIFY needs a window function").help("use WHERE or HAVING"));
        }
        let numbers = self.row_numbers(&windows, select, grouped, &mut rel)?;
        let place = ExprContext { numbers: Some(&numbers), ..aliasing };
        rel = self.filter(rel, (select.qualify.as_ref(), "QUALIFY"), Vec::new(), place)?;

        let values: Vec<Typed> = items.iter().map(|item| self.item(item, place, &mut rel)).collect::<Result<_>>()?;
        check_sizes(&schema_of(names.iter().copied().zip(values.iter().map(|value| value.data_type.clone()))))?;
        if !distinct_on.is_empty() {
            rel = self.first_of_each(rel, (&distinct_on, &order), &values, place)?;
        }
        let named = values.iter().zip(&names).map(|(value, &name)| (value.expr.clone(), Some(name.to_owned())));
        let ids = self.compute(named, &mut rel)?;
        let output = |((id, &name), value): ((ColumnId, &&str), &Typed)| Output {
            id,
            name: name.to_owned(),
            untyped: value.is_untyped.then(|| value.clone()),
        };
        let mut bound = Bound { rel, outputs: ids.into_iter().zip(&names).zip(&values).map(output).collect() };
        let is_distinct = select.distinct == Some(Distinct::Distinct);
        if is_distinct {
            bound = self.distinct(bound)?;
        }
        if distinct_on.is_empty() && !order.is_empty() {
            self.sort(&mut bound, &order, (&values, is_distinct), place)?;
        }
        Ok(bound)
    }

    fn item(&mut self, item: &Item, place: ExprContext, rel: &mut Rel) -> Result<Typed> {
        match (item.source, place.grouping) {
            (Source::Written(written), _) => self.scalar(written, ExprContext { items: &[], ..place }, rel),
            (Source::Column(column), Some(grouping)) => grouping.rebase(column.value(), place.scope),
            (Source::Column(column), None) => Ok(column.value()),
        }
    }

    fn groups<'q>(
        &mut self,
        select: &'q Select,
        items: &'q [Item<'q>],
        (above, aggregates): (&[&ast::Expr], &'q [ast::Function]),
        input: ExprContext<'q>,
        rel: &mut Rel,
    ) -> Result<Option<Grouping<'q>>> {
        let mut keys = Vec::new();
        match &select.group_by {
            GroupByExpr::All(_) => {
                for item in items.iter().filter(|item| calls_in(item.written(), is_aggregate_call).is_empty()) {
                    keys.push((item.written(), self.item(item, input, rel)?));
                }
            }
            GroupByExpr::Expressions(listed, _) => {
                if listed.is_empty() && aggregates.is_empty() && select.having.is_none() {
                    return Ok(None);
                }
                let aliasing = ExprContext { items, ..input };
                for written in listed.iter().flat_map(items::tuple_fields) {
                    keys.push(match position(written, items.len(), "GROUP BY")? {
                        Some(at) => (items[at].written(), self.item(&items[at], input, rel)?),
                        None => (aliasing.aliased(written).or(Some(written)), self.scalar(written, aliasing, rel)?),
                    });
                }
            }
        }
        let used = || {
            let starred = items.iter().filter_map(Item::column).flat_map(|column| columns_in([&column.value().expr]));
            let named = above.iter().flat_map(|&clause| input.scope.named_in(&without_aggregates(clause)));
            starred.chain(named).collect::<ColumnSet>()
        };
        self.grouping(rel, keys, aggregates, used, input).map(Some)
    }

    fn row_numbers<'q>(
        &mut self,
        calls: &'q [ast::Function],
        select: &Select,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<HashMap<&'q ast::Function, ColumnId>> {
        let mut numbers = HashMap::new();
        for (call, over) in calls.iter().filter_map(|call| Some((call, call.over.as_ref()?))) {
            let name = function_name(call);
            if name != "row_number" || call.filter.is_some() || plain_arguments(call).is_none_or(|all| !all.is_empty())
            {
                let error = Error::unsupported(format!("the window function {name}"));
                return Err(error.help("row_number() is the one function that takes OVER"));
            }
            if numbers.contains_key(call) {
                continue;
            }
            let (partition, order) = window_of(over, select)?;
            let keys = partition.iter().chain(order.iter().map(|key| &key.expr));
            let keys = keys.map(|key| self.scalar(key, place, rel)).collect::<Result<_>>()?;
            let mut keys = self.sort_keys(keys, rel)?;
            let sorted = keys.split_off(partition.len()).into_iter().zip(order);
            let order = sorted.map(|(id, key)| Ok((id, sort_options(&key.options)?))).collect::<Result<_>>()?;
            let number = self.columns.add("row_number", DataType::Int64);
            *rel = rel.take().under(Op::TopN(TopN { partition: keys, order, number: Some(number), ..TopN::default() }));
            numbers.insert(call, number);
        }
        Ok(numbers)
    }

    /// DISTINCT ON.
    fn first_of_each(
        &mut self,
        mut rel: Rel,
        (on, order): (&[Key], &Ordering),
        values: &[Typed],
        place: ExprContext,
    ) -> Result<Rel> {
        let mut keys = Vec::new();
        for key in on.iter().chain(order.iter().map(|(key, _)| key)) {
            keys.push(match *key {
                Key::Result(at) => values[at].clone(),
                Key::Written(written) => self.scalar(written, place, &mut rel)?,
            });
        }
        let (distinct, sorted) = keys.split_at(on.len());
        let is_among = |key: &Typed, keys: &[Typed]| keys.iter().any(|other| other.expr == key.expr);
        let leading = sorted.iter().take_while(|key| is_among(key, distinct)).count();
        if leading < sorted.len() && !distinct.iter().all(|key| is_among(key, &sorted[..leading])) {
            return Err(Error::new("ORDER BY must start with what is in DISTINCT ON"));
        }
        let mut partition = self.sort_keys(keys, &mut rel)?;
        let order: Vec<_> =
            partition.split_off(on.len()).into_iter().zip(order.iter().map(|(_, options)| *options)).collect();
        let rel = rel.under(Op::TopN(TopN { partition, order: order.clone(), fetch: Some(1), ..TopN::default() }));
        Ok(if order.is_empty() { rel } else { rel.under(Op::Sort(order)) })
    }

    /// `values` are those of the results. After DISTINCT there is nothing else to sort by.
    fn sort(
        &mut self,
        bound: &mut Bound,
        order: &Ordering,
        (values, is_distinct): (&[Typed], bool),
        place: ExprContext,
    ) -> Result<()> {
        let computed = values.iter().zip(&bound.outputs).filter(|(value, _)| value.expr.as_literal().is_none());
        let results: HashMap<&Expr, ColumnId> = computed.map(|(value, output)| (&value.expr, output.id)).collect();
        let mut keys = Vec::new();
        for (key, _) in order {
            keys.push(match *key {
                Key::Result(at) => self.typed(bound.outputs[at].id),
                Key::Written(written) => {
                    let value = self.scalar(written, place, &mut bound.rel)?;
                    Typed { expr: value.expr.replacing(&|part| results.get(part).map(|id| id.expr())), ..value }
                }
            });
        }
        let read = columns_in(keys.iter().map(|key| &key.expr));
        if is_distinct && !read.is_subset(&bound.rel.columns()) {
            return Err(Error::new("with SELECT DISTINCT, ORDER BY can use only what is selected"));
        }
        let ids = self.sort_keys(keys, &mut bound.rel)?;
        bound.rel = bound.rel.take().under(Op::Sort(ids.into_iter().zip(order.iter().map(|(_, it)| *it)).collect()));
        Ok(())
    }
}
