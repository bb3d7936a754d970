//! Works out which rows are late to which *reader*: one mention of a stream with an event time.
//!
//! A mark promises that no row to come has a lower value. A row that is behind the watermark keeps that promise if the
//! mark's scales take both to the same window. So each reader gets a mark of its own, and the marks that operators act
//! on are traced back to the readers. As that is known only once the whole plan is built, a plan that needs other nodes
//! for it is built twice.

use std::collections::{BTreeSet, HashMap, HashSet};

use arrow::datatypes::DataType;

use super::clocks::Rising;
use super::{Builder, Built, position};
use crate::plan::{Cutoff, Cutoffs, DropLatePlan, Expr, Function, Lateness, Mark, MarkId, NodeId, Operation, Source};
use crate::planner::rel::{ColumnId, Hop, Op, Rel};
use crate::planner::time::expr::reads_clock;
use crate::repr::time::Scale;

/// Readers are numbered in the order in which they are built.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ReaderId(usize);

#[derive(Clone, Copy)]
enum Label {
    Reader(ReaderId),
    /// The time from which this first window is computed, and which can leave out the windows that have closed.
    Hop(ColumnId),
}

/// What one build has found.
#[derive(Default)]
pub(super) struct Reliance {
    /// By reader.
    sources: Vec<usize>,
    labels: HashMap<MarkId, Label>,
    /// Each mark that an operator acts on, and one whose readers' late rows do it no harm.
    acted_on: Vec<(MarkId, Option<MarkId>)>,
    /// The keys, other than windows, by which an aggregate could forget its groups.
    closers: Vec<(ColumnId, MarkId)>,
    /// The nodes that add `proctime()`, with its mark.
    pub processing_times: Vec<(NodeId, MarkId)>,
}

/// What the second build does otherwise.
#[derive(Default)]
pub(super) struct LatePolicy {
    /// By reader, for those that drop rows which their source has kept.
    filters: Vec<Option<Cutoffs>>,
    /// The first windows that leave out those which have closed.
    hops: HashSet<ColumnId>,
    /// The keys whose groups are never forgotten.
    open_keys: HashSet<ColumnId>,
}

impl LatePolicy {
    pub(super) fn changes_nodes(&self) -> bool {
        self.filters.iter().any(Option::is_some) || !self.open_keys.is_empty()
    }
}

/// What a mark asks of one reader.
struct Demand {
    reader: ReaderId,
    cutoff: Cutoff,
    hop: Option<ColumnId>,
}

/// Whether each of a tree's rows comes straight from a stream that only inserts.
fn is_straight_from_streams(rel: &Rel) -> bool {
    match &rel.op {
        Op::Scan(relation, _) => !relation.is_upserted() && rel.event_time().is_some(),
        Op::Filter(conjuncts, _) if conjuncts.iter().any(reads_clock) => false,
        Op::Filter(..) | Op::Map(_) | Op::Union(..) => rel.inputs.iter().all(is_straight_from_streams),
        _ => false,
    }
}

impl Builder<'_> {
    fn label(&mut self, mark: MarkId, label: Label) -> MarkId {
        let copy = self.marks.copy(mark);
        self.reliance.labels.insert(copy, label);
        copy
    }

    /// Gives the reader, and its own mark for the source's `watermark`.
    pub(super) fn add_reader(&mut self, source: usize, watermark: MarkId) -> (ReaderId, MarkId) {
        let reader = ReaderId(self.reliance.sources.len());
        self.reliance.sources.push(source);
        (reader, self.label(watermark, Label::Reader(reader)))
    }

    /// Notes that an operator emits or forgets rows as a mark passes them.
    pub(super) fn act_on(&mut self, mark: MarkId) {
        self.reliance.acted_on.push((mark, None));
    }

    /// The same, where a row that is behind the mark `own` only goes at once.
    pub(super) fn act_on_all_but(&mut self, mark: MarkId, own: Option<MarkId>) {
        self.reliance.acted_on.push((mark, own));
    }

    /// Whether an aggregate forgets the groups whose `key`, which is no window, is below `mark`.
    pub(super) fn forgets_groups(&mut self, key: ColumnId, mark: MarkId) -> bool {
        self.reliance.closers.push((key, mark));
        !self.late_policy.open_keys.contains(&key)
    }

    /// The `wanted` columns of a scan that `has` these, without the rows that are late to a reader. There is no such
    /// node if the source drops those itself.
    pub(super) fn drop_late(
        &mut self,
        reader: ReaderId,
        (scan, has): &Built,
        time: ColumnId,
        wanted: &[ColumnId],
    ) -> Option<Built> {
        let cutoffs = self.late_policy.filters.get(reader.0)?.clone()?;
        let (read, first_open): (Vec<ColumnId>, Vec<ColumnId>) = wanted.iter().partition(|id| has.contains(id));
        let columns = read.iter().map(|&id| position(has, id)).collect();
        let plan = DropLatePlan { cutoffs, time: position(has, time), columns };
        let gives = [read, first_open].concat();
        let detail = format!("by {}", self.names([time]));
        Some((self.add(Operation::DropLate(plan), vec![*scan], self.schema(&gives), detail), gives))
    }

    /// The first of a row's overlapping windows, if a map computes it and could leave out those that have closed.
    pub(super) fn hop_of(&self, map: &Rel, computed: &[(ColumnId, Expr)], wanted: &[ColumnId]) -> Option<ColumnId> {
        let is_first_window = |id: &ColumnId| self.columns[*id].hop.is_some() && wanted.contains(id);
        computed.iter().map(|(id, _)| *id).find(is_first_window).filter(|_| is_straight_from_streams(map))
    }

    /// The value of a first window that no operator has closed.
    pub(super) fn first_open_window(&self, first: ColumnId, value: Expr) -> Expr {
        match self.columns[first].hop.filter(|_| self.late_policy.hops.contains(&first)) {
            Some(hop) => {
                Expr::call(Function::Named("greatest".into()), vec![value, hop.first_open.expr()], DataType::Int64)
            }
            None => value,
        }
    }

    /// Gives both ends of a row's range of windows a mark that can be told from the others.
    pub(super) fn label_hop(&mut self, node: NodeId, first: ColumnId) {
        let Some(Hop { time, last, to_first, .. }) = self.columns[first].hop else { return };
        let Some(own) = self.rising(self.nodes[node].inputs[0], time) else { return };
        let mark = self.label(own.mark, Label::Hop(first));
        let rising = Rising { mark: self.marks.scaled(mark, &[to_first]), latest: None, ..own };
        self.clocks[node].columns.extend([(first, rising), (last, rising)]);
    }

    /// Has processing time go on without input, where an operator waits for it.
    pub(super) fn let_clocks_tick(&mut self) {
        for &(node, own) in &self.reliance.processing_times {
            let is_awaited = self.reliance.acted_on.iter().any(|&(mark, _)| self.marks.goes_by(mark, own));
            if let Operation::Stamp { ticks, .. } = &mut self.nodes[node].operation {
                *ticks = is_awaited && self.continuous;
            }
        }
    }

    fn demands(&self, mark: MarkId) -> Vec<Demand> {
        let mut demands = Vec::new();
        let mut seen = HashSet::new();
        let mut unvisited = vec![(mark, Cutoff::EXACT, None)];
        while let Some((mark, cutoff, hop)) = unvisited.pop() {
            if !seen.insert((mark, cutoff, hop)) {
                continue;
            }
            match (self.reliance.labels.get(&mark), &self.marks.list[mark.0]) {
                (Some(&Label::Reader(reader)), _) => demands.push(Demand { reader, cutoff, hop }),
                (Some(&Label::Hop(first)), Mark::Scaled(below, _)) => {
                    let overlap = self.columns[first].hop.map_or(0, |hop| hop.overlap);
                    unvisited.push((*below, Cutoff { overlap, ..cutoff }, Some(first)));
                }
                (_, Mark::Scaled(below, scale)) => {
                    let cutoff = match *scale {
                        Scale::ToWindow { origin, slide } => Cutoff { origin, slide, overlap: 0 },
                        Scale::Shift(span) if cutoff != Cutoff::EXACT => {
                            Cutoff { origin: cutoff.origin.saturating_sub(span), ..cutoff }
                        }
                        _ => Cutoff::EXACT,
                    };
                    unvisited.push((*below, cutoff, hop));
                }
                (_, Mark::Least(marks) | Mark::Greatest(marks)) => {
                    unvisited.extend(marks.iter().map(|&below| (below, cutoff, hop)));
                }
                (_, Mark::Watermark(_) | Mark::Latest(_) | Mark::End(_)) => {}
            }
        }
        demands
    }

    /// Tells each source what to do with rows that are behind the watermark, and gives what is left for other nodes.
    ///
    /// With `forgets_groups`, a GROUP BY of an event time forgets its groups even where nothing else drops a row.
    pub(super) fn settle_lateness(&mut self, forgets_groups: bool) -> LatePolicy {
        let mut policy = LatePolicy::default();
        let mut demands = Vec::new();
        for &(mark, own) in &self.reliance.acted_on {
            let spared: Vec<ReaderId> = own.iter().flat_map(|&own| self.demands(own)).map(|own| own.reader).collect();
            demands.extend(self.demands(mark).into_iter().filter(|demand| !spared.contains(&demand.reader)));
        }
        let dropping: BTreeSet<ReaderId> = demands.iter().map(|demand| demand.reader).collect();
        for &(key, mark) in &self.reliance.closers {
            let own = self.demands(mark);
            if !forgets_groups && own.iter().any(|demand| !dropping.contains(&demand.reader)) {
                policy.open_keys.insert(key);
            } else {
                demands.extend(own);
            }
        }
        let mut by_reader = vec![BTreeSet::new(); self.reliance.sources.len()];
        for Demand { reader, cutoff, hop } in demands {
            by_reader[reader.0].insert(cutoff);
            policy.hops.extend(hop);
        }
        policy.filters = vec![None; by_reader.len()];
        for (number, source) in self.sources.iter_mut().enumerate() {
            let Source::Relation { relation, lateness: lateness @ Lateness::Keep, .. } = source else { continue };
            let readers = || (0..by_reader.len()).filter(|&reader| self.reliance.sources[reader] == number);
            if relation.is_upserted() {
                // Its readers share the rows that its upserts leave.
                let all = readers().flat_map(|reader| by_reader[reader].iter().copied()).collect();
                *lateness = Lateness::of_readers([simplified(&all)]);
                continue;
            }
            *lateness = Lateness::of_readers(readers().map(|reader| simplified(&by_reader[reader])));
            for reader in readers().filter(|&reader| lateness.passes_watermarks() && !by_reader[reader].is_empty()) {
                policy.filters[reader] = Some(simplified(&by_reader[reader]));
            }
        }
        policy
    }
}

/// Without the windows that an exact cutoff makes needless.
fn simplified(cutoffs: &BTreeSet<Cutoff>) -> Cutoffs {
    let is_needed =
        |cutoff: &Cutoff| *cutoff == Cutoff::EXACT || cutoff.overlap > 0 || !cutoffs.contains(&Cutoff::EXACT);
    Cutoffs(cutoffs.iter().copied().filter(is_needed).collect())
}
