//! Recasts a query's window join in terms that other queries have too, so that they can share its stores and probes.
//!
//! The join is first planned as any other, which settles what is late and what the watermarks above it are. The nodes up
//! to it are then replaced: each input is only filtered and computed, and the join itself keeps to the windows.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::{Builder, extended, position};
use crate::catalog::Relation;
use crate::common::error::Result;
use crate::plan::{
    Bound, Emit, Expiry, Expr, Expression, IndexSpec, JoinInput, JoinPlan, Mark, Matching, Node, NodeId, OnError,
    Operation, Role, Route, Signature, Source, StoreSpec, StoredColumn, TimeSpec, Track, WindowInput, WindowJoin,
};
use crate::planner::expr::{columns_in, describe_all, is_fallible, substitute};
use crate::planner::join::division::divide;
use crate::planner::join::keys::Components;
use crate::planner::join::route_times::RouteTimes;
use crate::planner::join::routes::Router;
use crate::planner::rel::{Branch, ColumnId, Conditions, Edge, Equality, JoinGraph, Op, Rel};
use crate::planner::time::bounds::{Bounds, edges_of, reach};
use crate::planner::time::expr::as_sum;
use crate::repr::time::show_span;

pub(super) const NOT_ALONE: &str = "only a query whose streams all go into its one join can share that";
const NOT_INNER: &str = "only inner joins are shared";
const NOT_STREAMS: &str = "only streams with a WATERMARK and no PRIMARY KEY or ttl are joined for several queries";
const ENDS: &str = "its input ends, so each query reads it from the start";
const NOT_PLAIN: &str = "more than filters, computed columns and RECENT by event time come before the join";
const RISKY: &str = "a value that is computed before the join can fail, or is random";
const NO_WINDOW: &str = "a window must bound all its inputs, either by RECENT or by their event times";
const LATENESS: &str = "its mentions of one stream differ in which rows are late to them";
const CLOCK: &str = "it goes by the clock";

/// A MultiJoin as it was built.
pub(super) struct BuiltJoin<'j> {
    pub node: NodeId,
    pub graph: &'j JoinGraph,
    pub rels: &'j [Rel],
    /// By input.
    pub stored: &'j [Vec<ColumnId>],
    pub wanted: &'j [ColumnId],
}

/// What is to take the place of a MultiJoin and all the nodes before it.
pub(super) struct Recast {
    replaced: NodeId,
    nodes: Vec<Node>,
}

/// One input: a stream, and what is done to each of its rows.
struct Chain<'j> {
    /// Its place in the query's own join.
    number: usize,
    rel: &'j Rel,
    relation: &'j Arc<Relation>,
    ids: &'j [ColumnId],
    time: ColumnId,
    recent: Option<i64>,
    /// The time and the keys.
    leading: Vec<ColumnId>,
}

/// The filters and the computed columns above a scan, in terms of its columns.
fn inlined(rel: &Rel) -> (Vec<Expr>, HashMap<ColumnId, Expr>) {
    if matches!(rel.op, Op::Scan(..)) {
        return Default::default();
    }
    let (mut filters, mut values) = inlined(&rel.inputs[0]);
    match &rel.op {
        Op::Filter(conjuncts, _) => filters.extend(conjuncts.iter().map(|own| substitute(own.clone(), &values))),
        Op::Map(computed) => {
            let computed: Vec<_> = computed.iter().map(|(id, own)| (*id, substitute(own.clone(), &values))).collect();
            values.extend(computed);
        }
        _ => {}
    }
    (filters, values)
}

impl Chain<'_> {
    fn meanings(&self, ids: &[ColumnId]) -> Vec<Expr> {
        let name = |(at, &id): (usize, &ColumnId)| (id, Expr::Column(at));
        let (names, (_, values)) = (self.ids.iter().enumerate().map(name).collect(), inlined(self.rel));
        ids.iter().map(|id| substitute(substitute(id.expr(), &values), &names)).collect()
    }

    fn sort_key(&self, ids: &[ColumnId]) -> Vec<String> {
        // Format 1 saved a shared join's columns in this order, in which a column is spelt by its number alone.
        let text = |value: Expr| value.to_logical().map(|value| value.to_string().replace('#', "")).unwrap_or_default();
        self.meanings(ids).into_iter().map(text).collect()
    }
}

impl Builder<'_> {
    /// `join` is the node that was added last.
    pub(super) fn recast_window(&mut self, join: &BuiltJoin) -> Result<Result<Recast, &'static str>> {
        let found = self.chains(join).and_then(|chains| Ok((self.windows(join, &chains)?, chains)));
        match found {
            Ok(((ahead, residual), chains)) => self.recast(join, &chains, ahead, &residual).map(Ok),
            Err(reason) => Ok(Err(reason)),
        }
    }

    /// Once the whole plan is built, puts the shared join in its place, or says why there is none.
    pub(super) fn share_window(&mut self) -> Result<(), &'static str> {
        let Recast { replaced, mut nodes } = std::mem::replace(&mut self.window_join, Err(NOT_ALONE))?;
        let is_source = |node: &Node| matches!(node.operation, Operation::Scan(_) | Operation::MeshJoin(_));
        if self.nodes[replaced + 1..].iter().any(is_source) {
            return Err(NOT_ALONE);
        }
        if self.marks.list.contains(&Mark::Watermark(Track::Clock)) {
            return Err(CLOCK);
        }
        if self.sources.iter().any(|it| matches!(it, Source::Relation { lateness, .. } if lateness.passes_watermarks()))
        {
            return Err(LATENESS);
        }
        let last = nodes.len() - 1;
        let renumber = |node: &mut NodeId| *node = *node - replaced + last;
        for mut node in self.nodes.split_off(replaced + 1) {
            node.inputs.iter_mut().for_each(renumber);
            nodes.push(node);
        }
        for mark in &mut self.marks.list {
            if let Mark::Watermark(Track::Rows(node)) | Mark::Latest(Track::Rows(node)) = mark {
                renumber(node);
            }
        }
        self.nodes = nodes;
        Ok(())
    }

    fn chains<'j>(&self, join: &BuiltJoin<'j>) -> Result<Vec<Chain<'j>>, &'static str> {
        let [branch] = &join.graph.branches[..] else { return Err(NOT_INNER) };
        if branch.parts.iter().any(|(role, _)| *role != Role::Inner) {
            return Err(NOT_INNER);
        }
        let mut chains = (0..join.rels.len()).map(|number| self.chain(join, number)).collect::<Result<Vec<_>, _>>()?;
        let is_read = |source: &Source| matches!(source, Source::Relation { .. });
        if self.scanned.len() != chains.len() || !self.sources.iter().all(is_read) {
            return Err(NOT_ALONE);
        }
        chains.sort_by_cached_key(|chain| (chain.relation.name.clone(), chain.sort_key(&chain.leading)));
        Ok(chains)
    }

    fn chain<'j>(&self, join: &BuiltJoin<'j>, number: usize) -> Result<Chain<'j>, &'static str> {
        let (rel, is_risky) = (&join.rels[number], |expr: &Expr| is_fallible(expr, self.columns) || expr.is_volatile());
        let (mut below, mut age) = (rel, None);
        let (relation, ids) = loop {
            match &below.op {
                Op::Scan(relation, ids) => break (relation, ids),
                Op::Age(time, kept) if age.is_none() => age = Some((*time, *kept)),
                Op::Filter(conjuncts, OnError::Keep) if !conjuncts.iter().any(Expr::is_volatile) => {}
                Op::Filter(conjuncts, _) if conjuncts.iter().any(is_risky) => return Err(RISKY),
                Op::Filter(..) | Op::Map(_) if !below.is_opaque => {}
                _ => return Err(NOT_PLAIN),
            }
            below = &below.inputs[0];
        };
        let is_plain = !relation.is_upserted() && rel.ttl().is_none() && join.graph.timing[number].stamp.is_none();
        let time = relation.timing.event_time.filter(|_| is_plain).map(|time| ids[time.column]).ok_or(NOT_STREAMS)?;
        if !relation.is_endless() {
            return Err(ENDS);
        }
        if age.is_some_and(|(by, _)| by != time) || self.marks.list.contains(&Mark::Watermark(Track::Clock)) {
            return Err(CLOCK);
        }
        let (stored, (_, values)) = (&join.stored[number], inlined(rel));
        let is_computed_safely = |id: &ColumnId| values.get(id).is_none_or(|value| !is_risky(value));
        let is_in_use = |id: &&ColumnId| stored.contains(id) || below_reads(rel, **id);
        if !values.keys().filter(is_in_use).all(is_computed_safely) {
            return Err(RISKY);
        }
        let mut chain =
            Chain { number, rel, relation, ids, time, recent: age.map(|(_, kept)| kept), leading: Vec::new() };
        let equalities = join.graph.branches[0].filter.equalities.iter();
        let mut keys: Vec<ColumnId> =
            equalities.flat_map(|key| [key.0, key.1]).filter(|id| stored.contains(id)).collect();
        keys.sort_by_cached_key(|&id| chain.sort_key(&[id]));
        chain.leading = extended(&[time], keys);
        Ok(chain)
    }

    /// How far the inputs' times can be ahead of each other, and the conditions that this does not cover.
    #[expect(clippy::type_complexity)]
    fn windows(&self, join: &BuiltJoin, chains: &[Chain]) -> Result<(Vec<Vec<Option<i64>>>, Vec<Expr>), &'static str> {
        let filter = &join.graph.branches[0].filter;
        if chains.iter().all(|chain| chain.recent.is_some()) {
            return Ok((vec![vec![None; chains.len()]; chains.len()], filter.residual.clone()));
        }
        let is_time = |id: ColumnId| chains.iter().any(|chain| chain.time == id);
        let between_times = |conditions: &Conditions| -> Vec<Edge> {
            let edges = edges_of(conditions, true, self.columns).into_iter();
            edges.filter(|edge| edge.low != edge.high && is_time(edge.low) && is_time(edge.high)).collect()
        };
        let edges = between_times(filter);
        let from = |own: &Chain| {
            let most = reach(&edges, own.time, false);
            chains.iter().map(|other| most.get(&other.time).copied().filter(|_| other.time != own.time)).collect()
        };
        let ahead: Vec<Vec<Option<i64>>> = chains.iter().map(from).collect();
        let is_window =
            |a: usize, b: usize| ahead[a][b].zip(ahead[b][a]).is_some_and(|(there, back)| there + back >= 0);
        let is_bounded = (0..chains.len()).all(|a| chains[a].recent.is_none() && (0..a).all(|b| is_window(a, b)));
        // Months differ in length, so a bound with them is only near its condition.
        let is_covered = |condition: &&Expr| {
            let alone = Conditions { residual: vec![(*condition).clone()], ..Conditions::default() };
            !between_times(&alone).is_empty() && !condition.parts().any(|part| as_sum(part, self.columns).is_some())
        };
        let residual = filter.residual.iter().filter(|condition| !is_covered(condition)).cloned().collect();
        is_bounded.then_some((ahead, residual)).ok_or(NO_WINDOW)
    }

    fn recast(
        &mut self,
        join: &BuiltJoin,
        chains: &[Chain],
        ahead: Vec<Vec<Option<i64>>>,
        residual: &[Expr],
    ) -> Result<Recast> {
        let columns: Vec<Vec<ColumnId>> =
            chains.iter().map(|chain| extended(&chain.leading, join.stored[chain.number].iter().copied())).collect();
        let mut places = HashMap::new();
        for (input, ids) in columns.iter().enumerate() {
            places.extend(ids.iter().enumerate().map(|(at, &id)| (id, (input, at))));
        }
        let mut nodes = Vec::new();
        for scan in &self.nodes[..join.node] {
            if let Operation::Scan(source) = scan.operation {
                nodes.push(like(scan, Operation::Scan(source), Vec::new(), scan.schema.clone(), scan.detail.clone()));
            }
        }
        let (mut inputs, mut keys, mut input_nodes) = (Vec::new(), Vec::new(), Vec::new());
        for (chain, ids) in chains.iter().zip(&columns) {
            let is_read = |source: &Source| source.read().is_some_and(|(read, _)| Arc::ptr_eq(read, chain.relation));
            let source = self.sources.iter().position(is_read).unwrap_or_default();
            input_nodes.push(self.add_input(&mut nodes, chain, source, ids)?);
            let stored =
                |(value, &id): (Expr, &ColumnId)| StoredColumn { value, data_type: self.columns[id].data_type.clone() };
            let mut leading: Vec<StoredColumn> = chain.meanings(ids).into_iter().zip(ids).map(stored).collect();
            let values = leading.split_off(chain.leading.len());
            let [watermark, latest] =
                [Mark::Watermark, Mark::Latest].map(|mark| self.marks.add(mark(Track::Source(source))));
            keys.push((chain.relation.name.clone(), leading));
            inputs.push(WindowInput { recent: chain.recent, watermark, latest, values });
        }
        let equalities = &join.graph.branches[0].filter.equalities;
        let given = extended(join.wanted, columns_in(residual));
        let signature = Signature { inputs: keys, classes: key_classes(equalities, &places) };
        let window = WindowJoin { signature, inputs, ahead, output: given.iter().map(|id| places[id]).collect() };
        let (inputs, routes) = self.key_routes(join, chains, equalities, &places)?;
        let own = &self.nodes[join.node];
        let plan = JoinPlan {
            has_lookups: false,
            inputs,
            routes,
            schema: self.schema(&given),
            emit: Emit::EachEpoch,
            split: join.graph.split.clone(),
            division: division(join, chains, &places),
            window: Some(Arc::new(window)),
        };
        let shared = like(own, Operation::MultiJoin(Arc::new(plan)), input_nodes, self.schema(&given), String::new());
        nodes.push(Node { bound: own.bound.clone(), ..shared });
        if !residual.is_empty() {
            let filter = Operation::Filter(self.compiler(&given).predicate(residual, OnError::Fail)?);
            let detail = describe_all(residual, self.columns, false);
            nodes.push(like(own, filter, vec![nodes.len() - 1], self.schema(&given), detail));
        }
        if given.len() > join.wanted.len() {
            let column = |(at, &id): (usize, &ColumnId)| Expression::column(at, self.columns[id].data_type.clone());
            let picked = Operation::Project(join.wanted.iter().enumerate().map(column).collect());
            let detail = self.names(join.wanted.iter().copied());
            nodes.push(like(own, picked, vec![nodes.len() - 1], self.schema(join.wanted), detail));
        }
        Ok(Recast { replaced: join.node, nodes })
    }

    /// Adds the nodes that make the `wanted` columns of an input from a source, whose scan has its number. Gives the last.
    fn add_input(&self, nodes: &mut Vec<Node>, chain: &Chain, source: usize, wanted: &[ColumnId]) -> Result<NodeId> {
        let read = self.sources[source].read().map_or(&[][..], |(_, columns)| columns);
        let has: Vec<ColumnId> = read.iter().map(|&at| chain.ids[at]).collect();
        let ((filters, values), compiler) = (inlined(chain.rel), self.compiler(&has));
        let mut last = source;
        if !filters.is_empty() {
            let filter = Operation::Filter(compiler.predicate(&filters, OnError::Keep)?);
            let detail = describe_all(&filters, self.columns, false);
            nodes.push(like(&nodes[source], filter, vec![last], nodes[source].schema.clone(), detail));
            last = nodes.len() - 1;
        }
        if has != wanted {
            let value = |id: &ColumnId| compiler.expression(&substitute(id.expr(), &values));
            let values = Operation::Project(wanted.iter().map(value).collect::<Result<_>>()?);
            nodes.push(like(
                &nodes[source],
                values,
                vec![last],
                self.schema(wanted),
                self.names(wanted.iter().copied()),
            ));
            last = nodes.len() - 1;
        }
        Ok(last)
    }

    /// Each input's store of its time and its keys, and the routes over those.
    fn key_routes(
        &self,
        join: &BuiltJoin,
        chains: &[Chain],
        equalities: &[Equality],
        places: &HashMap<ColumnId, (usize, usize)>,
    ) -> Result<(Vec<JoinInput>, Vec<Route>)> {
        let count = chains.len();
        let filter = Conditions { equalities: equalities.to_vec(), ..Conditions::default() };
        let branch = Branch { parts: vec![(Role::Inner, Conditions::default()); count], filter };
        let bounds = Bounds::new(&branch, &[], places, self.columns);
        let times = RouteTimes {
            bounds: &bounds,
            anchors: &vec![None; count],
            orders: &vec![None; count],
            versions: &vec![None; count],
        };
        let mut router = Router {
            keeps_errors: false,
            looked_up: vec![false; count],
            omitted: None,
            columns: self.columns,
            places,
            output: &[],
            indexes: vec![Vec::new(); count],
            identities: vec![None; count],
        };
        let (names, mut routes) = (
            crate::common::text::distinct_names(chains.iter().map(|chain| chain.relation.name.clone()), "#"),
            Vec::new(),
        );
        for (input, name) in names.iter().enumerate() {
            routes.extend(router.routes(&branch, times, input, name)?);
        }
        let time =
            TimeSpec { columns: vec![0], order: Some(0), expiry: Some((0, Expiry::Lazy)), ..TimeSpec::default() };
        let bound = |chain: &Chain| match (chain.recent, &self.nodes[join.node].operation) {
            (None, Operation::MultiJoin(private)) => private.inputs[chain.number].bound.clone(),
            (kept, _) => {
                Bound::by(format!("the last {} by {}", show_span(kept.unwrap_or(0) + 1), self.names([chain.time])))
            }
        };
        let input = |((chain, name), indexes): ((&Chain, String), Vec<IndexSpec>)| JoinInput {
            name,
            keys: indexes
                .iter()
                .map(|index| self.names(index.parts.iter().map(|part| chain.leading[part.0])))
                .collect(),
            store: StoreSpec { indexes, time: time.clone(), ..StoreSpec::append_only(self.schema(&chain.leading)) },
            expiry: None,
            bound: bound(chain),
        };
        Ok((chains.iter().zip(names).zip(router.indexes).map(input).collect(), routes))
    }
}

/// A node whose output changes and grows as that of `model` does.
fn like(model: &Node, operation: Operation, inputs: Vec<NodeId>, schema: SchemaRef, detail: String) -> Node {
    let Node { retracts, endless, grows, .. } = *model;
    Node { retracts, endless, grows, detail, ..Node::new(operation, inputs, schema) }
}

/// The key is in the same order in every query, so that they all send a row to the same node.
fn division(join: &BuiltJoin, chains: &[Chain], places: &HashMap<ColumnId, (usize, usize)>) -> Option<Vec<Vec<usize>>> {
    let as_written = places.iter().map(|(&id, &(input, at))| (id, (chains[input].number, at))).collect();
    let keys = divide(join.graph, join.rels, &as_written)?;
    let keys: Vec<Vec<usize>> =
        chains.iter().map(|chain| keys[chain.number].iter().map(|id| places[id].1).collect()).collect();
    let first = keys.iter().find(|key| !key.is_empty())?;
    let mut order: Vec<usize> = (0..first.len()).collect();
    order.sort_by_key(|&part| first[part]);
    Some(keys.iter().map(|key| order.iter().filter_map(|&part| key.get(part).copied()).collect()).collect())
}

/// Whether a filter in a chain reads a column.
fn below_reads(rel: &Rel, id: ColumnId) -> bool {
    matches!(&rel.op, Op::Filter(conjuncts, _) if columns_in(conjuncts).contains(&id))
        || rel.inputs.iter().any(|input| below_reads(input, id))
}

/// The same for any set of equalities that says the same.
fn key_classes(
    equalities: &[Equality],
    places: &HashMap<ColumnId, (usize, usize)>,
) -> Vec<(Matching, Vec<(usize, usize)>)> {
    let mut cells: Vec<(usize, usize)> = places.values().copied().collect();
    cells.sort_unstable();
    let mut classes = Vec::new();
    for matching in [Matching::Equal, Matching::NotDistinct] {
        let (mut components, mut members) = (Components::new(cells.len()), vec![Vec::new(); cells.len()]);
        for key in equalities.iter().filter(|key| key.2 == matching) {
            components.connect(position(&cells, places[&key.0]), position(&cells, places[&key.1]));
        }
        cells.iter().enumerate().for_each(|(at, &cell)| members[components.of(at)].push(cell));
        classes.extend(members.into_iter().filter(|class| class.len() > 1).map(|class| (matching, class)));
    }
    classes
}
