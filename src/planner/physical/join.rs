//! Builds a MultiJoin's node: its inputs, their stores, and its routes.

use std::collections::HashMap;
use std::sync::Arc;

use super::retention::{JoinTimes, Retention};
use super::shareable::BuiltJoin;
use super::{Builder, position};
use crate::common::error::{Error, Result};
use crate::plan::{
    Bound, Cell, Emit, Expiry, IndexSpec, JoinInput, JoinPlan, Matching, NodeId, Operation, Role, Route, Slot, Source,
    StoreSpec, Threshold, TimeSpec, Track, Trigger, Versions,
};
use crate::planner::expr::columns_in;
use crate::planner::join::division::divide;
use crate::planner::join::route_times::RouteTimes;
use crate::planner::join::routes::Router;
use crate::planner::rel::{ColumnId, ColumnSet, JoinGraph, Op, Rel};

impl Builder<'_> {
    /// A changing input's primary key is stored even if unused: finding a row by it is cheaper than
    /// by all its values. It is not worth that for an input of which only one column is used.
    fn stored_columns(&self, input: &Rel, used: &ColumnSet) -> Vec<ColumnId> {
        let mut stored = &input.columns() & used;
        let changes = self.continuous && input.any_relation(&|read| read.is_upserted() || read.gives_retractions());
        if let Some((key, Matching::Equal)) =
            input.unique_key().filter(|_| changes && (stored.len() > 1 || input.ttl().is_some()))
        {
            stored.extend(key);
        }
        stored.into_iter().collect()
    }

    /// Each input's node and columns. A row waits for the versions that it asks for, and is stamped as it gets there.
    fn join_inputs(
        &mut self,
        graph: &JoinGraph,
        rels: &[Rel],
        used: &ColumnSet,
    ) -> Result<(Vec<NodeId>, Vec<Vec<ColumnId>>)> {
        let mut stored: Vec<Vec<ColumnId>> = rels.iter().map(|rel| self.stored_columns(rel, used)).collect();
        let mut nodes: Vec<NodeId> =
            rels.iter().zip(&stored).map(|(rel, ids)| self.build(rel, ids)).collect::<Result<_>>()?;
        for (versions, (time, _)) in
            graph.timing.iter().enumerate().filter_map(|(at, own)| Some((at, own.as_of.as_ref()?)))
        {
            let asker = stored.iter().position(|ids| ids.contains(time));
            let mark = rels[versions].event_time().and_then(|own| self.final_mark(nodes[versions], own));
            let (asker, mark) = asker.zip(mark).ok_or_else(|| Error::internal("a temporal join has no times"))?;
            let detail =
                format!("until the watermark of {} passes {}", input_names(rels)[versions], self.names([*time]));
            nodes[asker] = self.hold(&(nodes[asker], stored[asker].clone()), *time, mark, None, detail);
            self.keep_running(nodes[asker], nodes[versions]);
        }
        for (input, stamp) in graph.timing.iter().enumerate().filter_map(|(at, own)| Some((at, own.stamp?))) {
            let renews = upserted_scan(&rels[input]).is_some() && unique_index(&rels[input], &stored[input]).is_some();
            (nodes[input], stored[input]) =
                self.stamp((nodes[input], stored[input].clone()), stamp, Track::Uptime, renews);
        }
        Ok((nodes, stored))
    }

    pub(super) fn multi_join(&mut self, graph: &JoinGraph, rels: &[Rel], wanted: &[ColumnId]) -> Result<NodeId> {
        let used = used_columns(graph, rels, wanted);
        let (nodes, stored) = self.join_inputs(graph, rels, &used)?;
        let mut places = HashMap::new();
        for (input, ids) in stored.iter().enumerate() {
            places.extend(ids.iter().enumerate().map(|(at, &id)| (id, (input, at))));
            places.extend(graph.marks[input].map(|mark| (mark, (input, Cell::MARK))));
        }
        if !used.iter().all(|id| places.contains_key(id)) {
            return Err(Error::internal("a join reads a column that none of its inputs has"));
        }
        if graph.has_lookups() && self.nodes[nodes[0]].retracts {
            let error = Error::unsupported("a join as of processing time over rows that can change");
            return Err(error.help("their results could not be taken back; a plain JOIN follows both sides"));
        }
        let names = input_names(rels);
        let times = JoinTimes::new(self, graph, (&nodes, &stored, &names), &places);
        let identity = |at: usize| match &graph.timing[at].as_of {
            Some((_, key)) => Some(index_on(key, Matching::Equal, &stored[at])),
            None => unique_index(&rels[at], &stored[at]).filter(|_| self.nodes[nodes[at]].retracts),
        };
        let identities: Vec<Option<IndexSpec>> = (0..rels.len()).map(identity).collect();
        let mut router = Router {
            columns: self.columns,
            places: &places,
            output: wanted,
            indexes: vec![Vec::new(); rels.len()],
            identities: identities.clone(),
            keeps_errors: self.may_share,
            looked_up: graph.timing.iter().map(|input| input.is_looked_up).collect(),
            omitted: None,
        };
        let version = |at: usize| Some((graph.timing[at].as_of.as_ref()?.0, router.index(at, identities[at].clone()?)));
        let versions: Vec<Option<(ColumnId, usize)>> = (0..rels.len()).map(version).collect();
        let retain = |at: usize| match (versions[at], &rels[at].core().op, rels[at].event_time()) {
            (Some((as_of, index)), Op::Versions(.., is_deleted), Some(own)) => {
                let ((mark, bound), is_deleted) = (times.versions_horizon(self, as_of), places[is_deleted].1);
                let threshold = Threshold { column: places[&own].1, mark, clock_lag: None };
                Retention { expiry: Some((threshold, Expiry::Superseded(Versions { index, is_deleted }))), bound }
            }
            _ => times.retention(self, at),
        };
        let retentions: Vec<Retention> = (0..rels.len()).map(retain).collect();
        let replacement = self.replacement(graph, rels, (&nodes, &stored), &retentions, wanted);
        let given = replacement.as_ref().map_or(wanted, |replacement| &replacement.columns);
        router.output = given;
        let order = |at: usize| times.order(at, &retentions[at]).filter(|_| !self.nodes[nodes[at]].retracts);
        let orders: Vec<Option<ColumnId>> = (0..rels.len()).map(order).collect();
        let mut routes = Vec::new();
        for (input, name) in names.iter().enumerate() {
            for (at, branch) in graph.branches.iter().enumerate() {
                let root = branch.parts.iter().position(|(role, _)| *role == Role::Inner).filter(|&root| root != input);
                let name = root
                    .filter(|_| graph.branches.len() > 1)
                    .map_or(name.clone(), |root| format!("{name} for {}", names[root]));
                let times = RouteTimes {
                    bounds: &times.bounds[at],
                    anchors: &times.anchors[at],
                    orders: &orders,
                    versions: &versions,
                };
                routes.extend(router.routes(branch, times, input, &name)?);
                // The other branches of a FULL join test the same pairs.
                if at == 0 {
                    routes.extend(router.error_routes(branch, times, input, &names)?);
                }
            }
        }
        let mut inputs = Vec::new();
        for (at, (indexes, Retention { expiry, bound })) in router.indexes.into_iter().zip(retentions).enumerate() {
            let column = |id: ColumnId| places[&id].1;
            let time = time_spec(&routes, at, orders[at].map(column), expiry, graph.timing[at].stamp.map(column));
            if let Some((threshold, Expiry::Prompt)) = expiry {
                self.forget_upserts(&rels[at], threshold, &bound);
            }
            let (ids, node) = (&stored[at], &self.nodes[nodes[at]]);
            let keys = indexes.iter().map(|index| self.names(index.parts.iter().map(|part| ids[part.0]))).collect();
            let bound =
                if indexes.is_empty() && !time.is_searched && !node.retracts { Bound::by("not stored") } else { bound };
            let store = match node.retracts {
                true => StoreSpec::retracting(node.schema.clone(), indexes, identities[at].clone(), time),
                // Rows that are found by time are read whole.
                false if !time.columns.is_empty() => {
                    StoreSpec { indexes, time, ..StoreSpec::append_only(node.schema.clone()) }
                }
                false => StoreSpec {
                    indexes,
                    kept: read_back(&routes, at, ids.len()),
                    ..StoreSpec::append_only(node.schema.clone())
                },
            };
            inputs.push(JoinInput {
                name: names[at].clone(),
                store,
                keys,
                expiry: expiry.map(|(threshold, _)| threshold),
                bound,
            });
        }
        let retracts_padding = |route: &Route| matches!(route.trigger, Trigger::OnMatchChange { step } if route.steps[step].role != Role::Semi && route.steps[step].deadline.is_none());
        let revises = routes.iter().any(retracts_padding);
        let (emit, bound) = (if revises { self.emit() } else { Emit::EachEpoch }, self.join_bound(&inputs, &nodes));
        if emit != Emit::AtEnd {
            self.act_on_join_marks(graph, &nodes, &inputs, &times);
        }
        // The results of an expired row stay, however few rows the inputs have.
        let outlives_inputs = inputs.iter().any(|input| matches!(input.store.time.expiry, Some((_, Expiry::Prompt))));
        let positions = |key: Vec<ColumnId>| key.iter().map(|id| places[id].1).collect();
        let division = divide(graph, rels, &places).map(|keys| keys.into_iter().map(positions).collect());
        let plan = JoinPlan {
            inputs,
            routes,
            schema: self.schema(given),
            emit,
            split: graph.split.clone(),
            has_lookups: graph.has_lookups(),
            division,
            window: None,
        };
        let node = self.add(Operation::MultiJoin(Arc::new(plan)), nodes.clone(), self.schema(given), String::new());
        self.nodes[node].bound = Some(bound);
        self.nodes[node].grows |= outlives_inputs;
        self.nodes[node].retracts &= !graph.has_lookups();
        for &id in wanted.iter().chain(&graph.computed_above).filter(|_| times.is_timed()) {
            let rising = times.rising(self, id).map(|rising| self.as_emitted(rising, emit));
            self.clocks[node].columns.extend(rising.map(|rising| (id, rising)));
        }
        if self.may_share && !graph.has_lookups() {
            self.window_join = self.recast_window(&BuiltJoin { node, graph, rels, stored: &stored, wanted })?;
        }
        if revises {
            self.revising(node);
        }
        let Some(replacement) = replacement else { return Ok(node) };
        let given = replacement.columns.clone();
        let node = self.replace(node, rels, (&nodes, &stored), replacement)?;
        Ok(self.pick(node, &given, wanted))
    }

    /// Notes the marks by which a join forgets rows, and gives paddings.
    fn act_on_join_marks(&mut self, graph: &JoinGraph, nodes: &[NodeId], inputs: &[JoinInput], times: &JoinTimes) {
        for (at, input) in inputs.iter().enumerate() {
            let Some(threshold) = input.expiry else { continue };
            // A row that has outlived its own ttl when it comes is joined, and then forgotten.
            let lifetime =
                graph.timing[at].lifetime.filter(|_| matches!(input.store.time.expiry, Some((_, Expiry::Prompt))));
            let own = lifetime.and_then(|lifetime| self.rising(nodes[at], lifetime.time));
            self.act_on_all_but(threshold.mark, own.map(|own| own.mark));
        }
        for anchor in times.anchors.iter().flatten().flatten() {
            self.act_on(anchor.mark);
        }
    }

    fn join_bound(&self, inputs: &[JoinInput], nodes: &[NodeId]) -> Bound {
        match inputs.iter().all(|input| input.bound.is_bounded) {
            _ if nodes.iter().all(|&node| !self.nodes[node].endless) => Bound::by("inputs end"),
            true => Bound::by("see each input"),
            false => Bound::none("no time bound or ttl"),
        }
    }

    /// Has the upserts of an input forget the rows that its ttl removes from the join, if nothing else reads them.
    fn forget_upserts(&mut self, input: &Rel, threshold: Threshold, bound: &Bound) {
        let Some(relation) = upserted_scan(input).filter(|relation| self.is_read_once(relation)) else { return };
        let Some((_, source, nodes)) = self.shared.iter().find(|(other, ..)| Arc::ptr_eq(other, relation)) else {
            return;
        };
        let (Source::Relation { columns, .. }, node) =
            (&self.sources[*source], &mut self.nodes[nodes[nodes.len() - 1]])
        else {
            return;
        };
        let column = relation.timing.event_time.map_or(columns.len(), |time| position(columns, time.column));
        if let Operation::Upsert { expiry, .. } = &mut node.operation {
            (*expiry, node.bound) = (Some(Threshold { column, ..threshold }), Some(bound.clone()));
        }
    }
}

/// The keyed stream that an input is made of, row by row.
fn upserted_scan(input: &Rel) -> Option<&Arc<crate::catalog::Relation>> {
    let Op::Scan(relation, _) = &input.core().op else { return None };
    Some(relation).filter(|relation| relation.is_upserted() && !relation.primary_key.is_empty())
}

fn time_spec(
    routes: &[Route],
    input: usize,
    order: Option<usize>,
    expiry: Option<(Threshold, Expiry)>,
    stamp: Option<usize>,
) -> TimeSpec {
    let anchor = |route: &Route| match route.trigger {
        Trigger::OnWatermark { step } if route.arriving == input => Some(route.steps[step].deadline?.cell.column),
        _ => None,
    };
    let (anchors, expiry): (Vec<usize>, _) =
        (routes.iter().filter_map(anchor).collect(), expiry.map(|(below, how)| (below.column, how)));
    let columns = super::extended(&anchors, order.into_iter().chain(expiry.map(|(column, _)| column)));
    TimeSpec { columns, order, is_searched: !anchors.is_empty(), expiry, stamp }
}

fn used_columns(graph: &JoinGraph, rels: &[Rel], wanted: &[ColumnId]) -> ColumnSet {
    let mut used: ColumnSet = wanted.iter().copied().collect();
    used.extend(graph.timing.iter().filter_map(|own| Some(own.lifetime?.time)));
    used.extend(
        rels.iter()
            .filter_map(|rel| if let Op::Versions(.., is_deleted) = rel.core().op { Some(is_deleted) } else { None }),
    );
    for conditions in
        graph.branches.iter().flat_map(|branch| branch.parts.iter().map(|(_, on)| on).chain([&branch.filter]))
    {
        used.extend(conditions.equalities.iter().flat_map(|key| [key.0, key.1]));
        used.extend(columns_in(&conditions.residual));
    }
    used
}

/// What the query calls each input, with a number added where that is not enough.
fn input_names(rels: &[Rel]) -> Vec<String> {
    fn name_of(rel: &Rel) -> String {
        let of_inputs = || rel.inputs.iter().map(name_of).collect::<Vec<_>>().join("+");
        rel.name.clone().unwrap_or_else(|| if rel.inputs.is_empty() { "values".into() } else { of_inputs() })
    }
    crate::common::text::distinct_names(
        rels.iter().map(|rel| crate::common::text::shorten(&name_of(rel), 40).into_owned()),
        "#",
    )
}

/// An index on the input's unique key, if the join stores all of that anyway.
fn unique_index(rel: &Rel, stored: &[ColumnId]) -> Option<IndexSpec> {
    let (key, matching) = rel.unique_key().filter(|(key, _)| key.iter().all(|id| stored.contains(id)))?;
    Some(index_on(&key, matching, stored))
}

fn index_on(key: &[ColumnId], matching: Matching, stored: &[ColumnId]) -> IndexSpec {
    let mut parts: Vec<_> = key.iter().map(|&id| (position(stored, id), matching)).collect();
    parts.sort_unstable();
    IndexSpec { parts }
}

/// Which of an input's columns any route reads from its store.
fn read_back(routes: &[Route], input: usize, columns: usize) -> Vec<bool> {
    let mut read = vec![false; columns];
    for route in routes {
        let Some(step) = route.steps.iter().position(|step| step.input == input) else { continue };
        let mut cells: Vec<Cell> = route.output.iter().flatten().copied().collect();
        cells.extend(route.checks.iter().flat_map(|check| check.cells()));
        let conditions = route.steps.iter().flat_map(|step| &step.residual).chain(&route.last_check);
        cells.extend(conditions.flat_map(|condition| &condition.cells));
        cells.extend(route.steps.iter().flat_map(|step| &step.band).map(|limit| limit.cell));
        for (number, class) in route.classes.iter().enumerate() {
            let is_supplied = class.members.iter().any(|cell| cell.slot == Slot::Arriving);
            let is_in_every_key = |cell: &Cell| {
                route.steps[step].accesses.iter().all(|lookup| lookup.key.contains(&(cell.column, number)))
            };
            cells.extend(
                class
                    .members
                    .iter()
                    .filter(|cell| cell.slot == Slot::Step(step) && !(is_supplied && is_in_every_key(cell))),
            );
        }
        for cell in cells.iter().filter(|cell| cell.slot == Slot::Step(step) && cell.column != Cell::MARK) {
            read[cell.column] = true;
        }
    }
    read
}
