//! One SELECT, clause by clause, with the ORDER BY that follows it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

use arrow::compute::SortOptions;
use sqlparser::ast::{self, Distinct, GroupByExpr, NamedWindowExpr, Select};

use super::expr::{CallValues, ExprContext};
use super::from::Input;
use super::grouped_windows::as_group_window;
use super::grouping_sets::written_sets;
use super::groups::{Grouping, Keys, find_calls, is_aggregate_call, without_aggregates};
use super::items::{Item, Source};
use super::over::check_takes_over;
use super::query::{Key, Results, key, order_keys, position};
use super::set_functions::set_calls;
use super::{Binder, Bound, Output, items};
use crate::common::error::{Error, Result, refuse};
use crate::plan::Expr;
use crate::planner::expr::columns_in;
use crate::planner::rel::{ColumnId, ColumnSet, Op, Rel, TopN};
use crate::planner::typing::Typed;
use crate::repr::types::{check_sizes, schema_of};

type Ordering<'q> = [(Key<'q>, SortOptions)];

fn refuse_clauses(select: &Select) -> Result<()> {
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
        (
            matches!(&select.group_by, GroupByExpr::All(modifiers) if !modifiers.is_empty()),
            "GROUP BY ALL with ROLLUP or CUBE",
        ),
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

/// A key's expression, unless a star stands for it, and its place in the select list if it is taken from there.
type WrittenKey<'q> = (Option<&'q ast::Expr>, Option<usize>);

/// The grouping sets, if there is a GROUP BY.
fn group_keys<'q>(
    select: &'q Select,
    items: &'q [Item<'q>],
    input: ExprContext<'q>,
) -> Result<Option<Vec<Vec<WrittenKey<'q>>>>> {
    let listed = |at: usize| (items[at].written(), Some(at));
    let key = |written: &'q ast::Expr| {
        let aliased = ExprContext { items, ..input }.aliased(written);
        let aliased = aliased
            .and_then(|value| items.iter().position(|item| item.written().is_some_and(|own| std::ptr::eq(own, value))));
        Ok(position(written, items.len(), "GROUP BY")?.or(aliased).map_or((Some(written), None), listed))
    };
    match &select.group_by {
        GroupByExpr::All(_) => {
            let is_key = |&at: &usize| {
                calls_in(items[at].written(), |call| is_aggregate_call(call) || call.over.is_some()).is_empty()
            };
            Ok(Some(vec![(0..items.len()).filter(is_key).map(listed).collect()]))
        }
        GroupByExpr::Expressions(keys, modifiers) if keys.is_empty() && modifiers.is_empty() => Ok(None),
        GroupByExpr::Expressions(keys, modifiers) => written_sets(keys, modifiers)?
            .into_iter()
            .map(|set| set.into_iter().map(key).collect())
            .collect::<Result<_>>()
            .map(Some),
    }
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &Select, order_by: Option<&ast::OrderBy>) -> Result<Bound> {
        refuse_clauses(select)?;
        self.with_aggregates_of_subqueries(|binder, asked| {
            let mut input = binder.from(select)?;
            if let GroupByExpr::Expressions(keys, modifiers) = &select.group_by
                && written_sets(keys, modifiers)?.len() > 1
            {
                binder.tell_columns_apart(&mut input);
            }
            binder.select_from(input, select, order_by, asked)
        })
    }

    /// `asked` are the aggregates of this query that stand in its subqueries.
    pub(super) fn select_from(
        &mut self,
        Input { rel, scope }: Input,
        select: &Select,
        order_by: Option<&ast::OrderBy>,
        asked: &[ast::Function],
    ) -> Result<Bound> {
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
        let windows = calls_in(above.iter().copied(), |call| call.over.is_some());
        windows.iter().try_for_each(check_takes_over)?;
        let mut aggregates = calls_in(above.iter().copied(), is_aggregate_call);
        aggregates.retain(|call| self.outer_owner(call, &scope).is_none());
        aggregates.extend_from_slice(asked);
        let keys = group_keys(select, &items, input)?;
        let [grouped_sets, sets] =
            [keys.iter().flatten().flatten().filter_map(|(written, _)| *written).collect(), above.clone()]
                .map(|clauses| if results.is_postgres { set_calls(clauses) } else { Vec::new() });
        let mut in_keys = CallValues::new();
        self.listed_sets(&grouped_sets, &mut in_keys, input, &mut rel)?;
        let input = ExprContext { calls: Some(&in_keys), ..input };
        let is_grouped = !aggregates.is_empty() || select.having.is_some();
        let keys = keys.or_else(|| is_grouped.then(|| vec![Vec::new()]));
        let mut grouping =
            keys.map(|keys| self.groups(keys, &items, (&above, &aggregates), input, &mut rel)).transpose()?;
        if let Some(Grouping { scope, results, .. }) = &mut grouping {
            scope.aggregates = asked.iter().map(|call| (call.clone(), results[call].clone())).collect();
        }
        let grouped = ExprContext { grouping: grouping.as_ref(), ..input };
        let aliasing = ExprContext { items: &items, prefers_aliases: !results.is_postgres, ..grouped };
        rel = self.filter(rel, (select.having.as_ref(), "HAVING"), Vec::new(), aliasing)?;

        if windows.is_empty() && select.qualify.is_some() {
            return Err(Error::new("QUALIFY needs a window function").help("use WHERE or HAVING"));
        }
        let mut calls = self.window_functions(&windows, select, grouped, &mut rel)?;
        calls.extend(in_keys.clone());
        let place = ExprContext { calls: Some(&calls), ..aliasing };
        rel = self.filter(rel, (select.qualify.as_ref(), "QUALIFY"), Vec::new(), place)?;
        self.listed_sets(&sets, &mut calls, grouped, &mut rel)?;
        let place = ExprContext { calls: Some(&calls), ..aliasing };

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
        sets: Vec<Vec<WrittenKey<'q>>>,
        items: &'q [Item<'q>],
        (above, aggregates): (&[&ast::Expr], &'q [ast::Function]),
        input: ExprContext<'q>,
        rel: &mut Rel,
    ) -> Result<Grouping<'q>> {
        let (mut keys, mut places, mut windows) = (Keys::default(), HashMap::new(), Vec::new());
        for set in sets {
            let mut own = BTreeSet::new();
            for key @ (written, item) in set {
                if let Some(window) = written.and_then(as_group_window) {
                    windows.push(window);
                    continue;
                }
                if let Entry::Vacant(place) = places.entry(key) {
                    let value = match (item, written) {
                        (Some(at), _) => self.item(&items[at], input, rel)?,
                        (_, Some(written)) => self.scalar(written, ExprContext { items, ..input }, rel)?,
                        _ => continue,
                    };
                    place.insert(keys.add(written, value));
                }
                own.insert(places[&key]);
            }
            keys.sets.push(own);
        }
        self.group_window(&windows, &mut keys, input, rel)?;
        let used = || {
            let starred = items.iter().filter_map(Item::column).flat_map(|column| columns_in([&column.value().expr]));
            let named = above.iter().flat_map(|&clause| input.scope.named_in(&without_aggregates(clause)));
            starred.chain(named).collect::<ColumnSet>()
        };
        self.grouping(rel, keys, aggregates, used, input)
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
