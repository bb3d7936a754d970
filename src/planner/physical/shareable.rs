//! Describes a query's window join in terms that other queries have too, so that one join can serve them all.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Builder, extended, position};
use crate::catalog::Relation;
use crate::error::Result;
use crate::plan::{
    Bound, Derivation, Emit, Expr, JoinInput, JoinPlan, Mark, Meaning, NodeId, OnError, Operation, Role, Signature,
    Source, StoredColumn, Track, WindowInput, WindowJoin,
};

use crate::planner::expr::{columns_in, is_fallible, substitute};
use crate::planner::join::keys::Components;
use crate::planner::join::route_times::RouteTimes;
use crate::planner::join::routes::Router;
use crate::planner::rel::{Branch, ColumnId, Conditions, Edge, Equality, JoinGraph, Op, Rel};
use crate::planner::time::bounds::{Bounds, edges_of, reach};
use crate::planner::time::expr::as_sum;
use crate::state::{Matching, StoreSpec};

pub(super) const NOT_ALONE: &str = "only a query whose streams all go into its one join can share that";
const NOT_INNER: &str = "only inner joins are shared";
const NOT_STREAMS: &str = "only streams with a WATERMARK and no PRIMARY KEY or ttl are joined for several queries";
const ENDS: &str = "its input ends, so each query reads it from the start";
const NOT_PLAIN: &str = "more than filters, computed columns and RECENT by event time come before the join";
const RISKY: &str = "a value that is computed before the join can fail, or is random";
const NO_WINDOW: &str = "a window must bound all its inputs, either by RECENT or by their event times";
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

/// The filters and the computed columns above the first node that `stops`, in terms of that node's columns.
fn inlined(rel: &Rel, stops: fn(&Op) -> bool) -> (Vec<Expr>, HashMap<ColumnId, Expr>) {
    if stops(&rel.op) {
        return Default::default();
    }
    let (mut filters, mut values) = inlined(&rel.inputs[0], stops);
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

fn is_scan(op: &Op) -> bool {
    matches!(op, Op::Scan(..))
}

impl Chain<'_> {
    fn meanings(&self, ids: &[ColumnId]) -> Vec<Meaning> {
        let name = |(at, &id): (usize, &ColumnId)| (id, Expr::Column(at));
        let (names, (_, values)) = (self.ids.iter().enumerate().map(name).collect(), inlined(self.rel, is_scan));
        ids.iter().map(|id| Meaning(substitute(substitute(id.expr(), &values), &names))).collect()
    }

    fn sort_key(&self, ids: &[ColumnId]) -> Vec<String> {
        // Saved shared joins have their columns in this order, in which a column is spelt by its number alone.
        let text =
            |Meaning(value)| value.to_logical().map(|value| value.to_string().replace('#', "")).unwrap_or_default();
        self.meanings(ids).into_iter().map(text).collect()
    }
}

impl Builder<'_> {
    /// `join` is the node that was added last.
    pub(super) fn describe_window(&self, join: &BuiltJoin) -> Result<Result<WindowJoin, &'static str>> {
        let found = self.chains(join).and_then(|chains| Ok((self.windows(join, &chains)?, chains)));
        match found {
            Ok(((ahead, residual), chains)) => self.window_join(join, &chains, ahead, &residual).map(Ok),
            Err(reason) => Ok(Err(reason)),
        }
    }

    /// What is left to check once the whole plan is built.
    pub(super) fn shareable(&mut self) -> Result<Arc<WindowJoin>, &'static str> {
        let join = std::mem::replace(&mut self.window_join, Err(NOT_ALONE))?;
        let later = || self.nodes[join.node + 1..].iter().map(|node| &node.operation);
        if later().any(|operation| matches!(operation, Operation::Scan(_) | Operation::MeshJoin(_))) {
            return Err(NOT_ALONE);
        }
        if self.marks.list.contains(&Mark::Watermark(Track::Clock)) {
            return Err(CLOCK);
        }
        let needs_time = later().any(|operation| match operation {
            Operation::Filter(_) | Operation::Project(_) | Operation::Net { .. } | Operation::TopN(_) => false,
            Operation::Aggregate(groups) => groups.closing.is_some(),
            _ => true,
        });
        Ok(Arc::new(WindowJoin { needs_time, ..join }))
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
        let (stored, (_, values)) = (&join.stored[number], inlined(rel, is_scan));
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

    fn window_join(
        &self,
        join: &BuiltJoin,
        chains: &[Chain],
        ahead: Vec<Vec<Option<i64>>>,
        residual: &[Expr],
    ) -> Result<WindowJoin> {
        let columns: Vec<Vec<ColumnId>> =
            chains.iter().map(|chain| extended(&chain.leading, join.stored[chain.number].iter().copied())).collect();
        let mut places = HashMap::new();
        for (input, ids) in columns.iter().enumerate() {
            places.extend(ids.iter().enumerate().map(|(at, &id)| (id, (input, at))));
        }
        let is_of = |chain: &Chain, source: &Source| matches!(source, Source::Relation { relation, .. } if Arc::ptr_eq(relation, chain.relation));
        let own_source =
            |chain: &Chain| self.sources.iter().position(|source| is_of(chain, source)).unwrap_or_default();
        let sources = extended(&[], chains.iter().map(own_source));
        let mut inputs = Vec::new();
        for (chain, ids) in chains.iter().zip(&columns) {
            let read: Vec<ColumnId> = match &self.sources[own_source(chain)] {
                Source::Relation { columns, .. } => columns.iter().map(|&at| chain.ids[at]).collect(),
                Source::Values(_) => Vec::new(),
            };
            let (holder, from_holder) = match self.aged.iter().find(|(_, has)| has.contains(&chain.time)) {
                Some((age, has)) => ((*age, 0), self.derivation(chain.rel, |op| matches!(op, Op::Age(..)), has, ids)?),
                None => {
                    ((join.node, chain.number), self.derivation(chain.rel, |_| true, &join.stored[chain.number], ids)?)
                }
            };
            inputs.push(WindowInput {
                source: position(&sources, own_source(chain)),
                recent: chain.recent,
                columns: chain
                    .meanings(ids)
                    .into_iter()
                    .zip(ids)
                    .map(|(meaning, &id)| StoredColumn(meaning, self.columns[id].data_type.clone()))
                    .collect(),
                from_source: self.derivation(chain.rel, is_scan, &read, ids)?,
                holder,
                from_holder,
            });
        }
        let (equalities, given) =
            (&join.graph.branches[0].filter.equalities, extended(join.wanted, columns_in(residual)));
        let signature = Signature {
            inputs: chains.iter().map(|chain| (chain.relation.name.clone(), chain.meanings(&chain.leading))).collect(),
            classes: key_classes(equalities, &places),
        };
        Ok(WindowJoin {
            node: join.node,
            signature,
            sources,
            inputs,
            ahead,
            routes: Arc::new(self.key_routes(chains, equalities, &places)?),
            given: given.iter().map(|id| places[id]).collect(),
            given_schema: self.schema(&given),
            residual: self.compiler(&given).predicate(residual, OnError::Fail)?,
            needs_time: true,
        })
    }

    /// From rows that have `has`, at the first node of `rel` that `stops`, to the `wanted` columns at its top.
    fn derivation(
        &self,
        rel: &Rel,
        stops: fn(&Op) -> bool,
        has: &[ColumnId],
        wanted: &[ColumnId],
    ) -> Result<Derivation> {
        let (filters, values) = inlined(rel, stops);
        let compiler = self.compiler(has);
        let value = |id: &ColumnId| compiler.expression(&substitute(id.expr(), &values));
        Ok(Derivation {
            filter: compiler.predicate(&filters, OnError::Keep)?,
            values: wanted.iter().map(value).collect::<Result<_>>()?,
        })
    }

    fn key_routes(
        &self,
        chains: &[Chain],
        equalities: &[Equality],
        places: &HashMap<ColumnId, (usize, usize)>,
    ) -> Result<JoinPlan> {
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
            omitted: None,
            columns: self.columns,
            places,
            output: &[],
            indexes: vec![Vec::new(); count],
            identities: vec![None; count],
        };
        let (names, mut routes) =
            (crate::text::distinct_names(chains.iter().map(|chain| chain.relation.name.clone()), "#"), Vec::new());
        for (input, name) in names.iter().enumerate() {
            routes.extend(router.routes(&branch, times, input, name)?);
        }
        let input = |((chain, name), indexes): ((&Chain, String), Vec<crate::state::IndexSpec>)| JoinInput {
            name,
            keys: indexes
                .iter()
                .map(|index| self.names(index.parts.iter().map(|part| chain.leading[part.0])))
                .collect(),
            store: StoreSpec { indexes, ..StoreSpec::append_only(self.schema(&chain.leading)) },
            expiry: None,
            bound: Bound::by("while any of its queries' windows has it"),
        };
        let inputs = chains.iter().zip(names).zip(router.indexes).map(input).collect();
        Ok(JoinPlan { inputs, routes, schema: self.schema(&[]), emit: Emit::EachEpoch, split: None, division: None })
    }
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
