//! Works out how long a MultiJoin needs each input's rows, and how far that holds its output's times back.
//!
//! A stored row is needed while some *event* could yet give a result with it, or depend on its being a match. The
//! events are a change of any input, and the end of a padding's wait. A mark says what times the events to come can
//! have, and the join's bounds say which rows those can reach.

use std::collections::HashMap;

use super::Builder;
use super::clocks::Rising;
use crate::plan::{Bound, Expiry, Mark, MarkId, NodeId, Role, Threshold};
use crate::planner::join::route_times::Anchor;
use crate::planner::rel::{ColumnId, JoinGraph, Lifetime};
use crate::planner::time::bounds::{Bounds, edges_of, reach};
use crate::repr::time::{is_timestamp, show_span};

/// One kind of event, in one branch.
struct Event {
    branch: usize,
    /// Its events end with this input.
    input: usize,
    /// The input that such an event has a row of, and the marks of that row's columns.
    subject: usize,
    marks: Vec<(ColumnId, MarkId)>,
    kind: EventKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum EventKind {
    Change,
    /// A padding stops waiting.
    WatermarkStep,
    /// An optional input's new row meets what its old ones matched. Only those are needed for it.
    SecondMatch,
}

/// What a set of events can reach of a column.
struct Horizon {
    mark: MarkId,
    /// The inputs whose events no bound limits, and the furthest that the others' reach.
    unlimited: Vec<usize>,
    furthest: Option<i64>,
}

/// How an input's rows leave its store.
pub(super) struct Retention {
    pub expiry: Option<(Threshold, Expiry)>,
    pub bound: Bound,
}

pub(super) struct JoinTimes<'a> {
    graph: &'a JoinGraph,
    nodes: &'a [NodeId],
    stored: &'a [Vec<ColumnId>],
    names: &'a [String],
    places: &'a HashMap<ColumnId, (usize, usize)>,
    pub bounds: Vec<Bounds<'a>>,
    /// By branch and input, what its padding waits for.
    pub anchors: Vec<Vec<Option<Anchor>>>,
    events: Vec<Event>,
    /// Whether windows are equated that pass at different rates.
    drifts: bool,
}

impl<'a> JoinTimes<'a> {
    pub(super) fn new(
        builder: &mut Builder,
        graph: &'a JoinGraph,
        (nodes, stored, names): (&'a [NodeId], &'a [Vec<ColumnId>], &'a [String]),
        places: &'a HashMap<ColumnId, (usize, usize)>,
    ) -> Self {
        let bounds =
            graph.branches.iter().map(|branch| Bounds::new(branch, &graph.facts, places, builder.columns)).collect();
        let mut times = Self {
            graph,
            nodes,
            stored,
            names,
            places,
            bounds,
            anchors: Vec::new(),
            events: Vec::new(),
            drifts: false,
        };
        (0..graph.branches.len()).for_each(|branch| times.list_events(builder, branch));
        let mut slides = Vec::new();
        for id in times.bounds.iter().flat_map(Bounds::all).flat_map(|edge| [edge.low, edge.high]) {
            slides.extend(
                builder.final_mark(nodes[places[&id].0], id).map(|mark| builder.pace_by(mark)).unwrap_or_default(),
            );
        }
        times.drifts = slides.iter().any(|&(counts_rows, slide)| counts_rows || slide != slides[0].1);
        times
    }

    fn is_versions(&self, input: usize) -> bool {
        self.graph.timing[input].as_of.is_some()
    }

    fn list_events(&mut self, builder: &mut Builder, branch: usize) {
        let mut anchors = vec![None; self.nodes.len()];
        for (input, (role, _)) in
            self.graph.branches[branch].parts.iter().enumerate().filter(|(input, _)| {
                self.graph.timing[*input].as_of.is_none() && !self.graph.timing[*input].is_looked_up
            })
        {
            let marked = |&id: &ColumnId| Some((id, builder.final_mark(self.nodes[input], id)?));
            let marks = self.stored[input].iter().filter_map(marked).collect();
            self.events.push(Event { branch, input, subject: input, marks, kind: EventKind::Change });
            if *role == Role::Inner {
                continue;
            }
            anchors[input] = self.anchor(builder, branch, input, false).filter(|_| *role != Role::Semi);
            let kind = if anchors[input].is_some() { EventKind::WatermarkStep } else { EventKind::SecondMatch };
            let anchor = anchors[input].or_else(|| self.anchor(builder, branch, input, true));
            let subject = anchor.map_or(input, |anchor| self.places[&anchor.time].0);
            let marks = anchor.map(|anchor| (anchor.time, anchor.mark)).into_iter().collect();
            self.events.push(Event { branch, input, subject, marks, kind });
        }
        self.anchors.push(anchors);
    }

    /// A time of another input that an optional input's ON keeps its matches from exceeding by more than so much.
    fn anchor(&self, builder: &mut Builder, branch: usize, input: usize, with_ttl: bool) -> Option<Anchor> {
        let mut edges = edges_of(&self.graph.branches[branch].parts[input].1, with_ttl, builder.columns);
        edges.retain(|edge| self.places[&edge.low].0 == input && !builder.nodes[self.nodes[input]].retracts);
        edges.retain(|edge| self.places[&edge.high].0 != input && !self.is_versions(self.places[&edge.high].0));
        edges.sort_by_key(|edge| edge.excess);
        edges.iter().find_map(|edge| {
            let mark = builder.final_mark(self.nodes[input], edge.low)?;
            let (mark, end) = (builder.marks.behind(mark, edge.excess), builder.end_mark(self.nodes[input]));
            Some(Anchor { time: edge.high, mark: builder.marks.add(Mark::Greatest(vec![mark, end])) })
        })
    }

    /// Whether time has any part in the join.
    pub(super) fn is_timed(&self) -> bool {
        self.events.iter().any(|event| !event.marks.is_empty())
            || self.graph.timing.iter().any(|own| own.lifetime.is_some() || own.as_of.is_some() || own.is_looked_up)
    }

    /// The least value of `id` in any result of the events that `counts`. Its input is `holder`, unless it is computed later.
    fn horizon(
        &self,
        builder: &mut Builder,
        id: ColumnId,
        holder: Option<usize>,
        counts: impl Fn(&Event) -> bool,
    ) -> Horizon {
        let (mut marks, mut unlimited, mut furthest) = (Vec::new(), Vec::new(), None);
        let floors: Vec<_> =
            builder.columns.floors(id).into_iter().filter(|(floor, _)| self.places.contains_key(floor)).collect();
        for event in self.events.iter().filter(|event| counts(event)) {
            let edges = self.bounds[event.branch].given(holder.into_iter().chain([event.subject]));
            let mut limits = vec![builder.end_mark(self.nodes[event.input])];
            for (floor, scales) in floors.iter().filter(|_| !event.marks.is_empty()) {
                let above = reach(&edges, *floor, false);
                for (mark, most) in event.marks.iter().filter_map(|(time, mark)| Some((*mark, *above.get(time)?))) {
                    let limit = builder.marks.behind(mark, most);
                    limits.push(builder.marks.scaled(limit, scales));
                    furthest = furthest.max(Some(if *floor == id { most } else { 0 }));
                }
            }
            unlimited.extend((limits.len() == 1 && !unlimited.contains(&event.input)).then_some(event.input));
            marks.push(builder.marks.add(Mark::Greatest(limits)));
        }
        Horizon { mark: builder.marks.add(Mark::Least(marks)), unlimited, furthest }
    }

    /// How a column of the join's result rises, if it does.
    pub(super) fn rising(&self, builder: &mut Builder, id: ColumnId) -> Option<Rising> {
        let holder = self.places.get(&id).map(|(input, _)| *input);
        let own = holder.and_then(|input| builder.rising(self.nodes[input], id).filter(|_| !self.is_versions(input)));
        if holder.is_some() && own.is_none() {
            return None;
        }
        let horizon = self.horizon(builder, id, holder, |event| event.kind != EventKind::SecondMatch);
        let is_final = !horizon.unlimited.iter().any(|&input| builder.nodes[self.nodes[input]].endless);
        let is_optional = |input: usize| self.graph.branches.iter().any(|branch| branch.parts[input].0 != Role::Inner);
        let is_padded = holder.is_some_and(is_optional) || own.is_some_and(|own| own.is_padded);
        Some(Rising { mark: horizon.mark, is_final, is_padded, latest: own.and_then(|own| own.latest) })
    }

    fn threshold(&self, id: ColumnId, mark: MarkId) -> Threshold {
        let (input, column) = self.places[&id];
        let ttls = self.graph.timing.iter().filter_map(|own| Some(own.lifetime?.ttl));
        Threshold { column, mark, clock_lag: ttls.min().filter(|_| self.graph.timing[input].stamp == Some(id)) }
    }

    /// The time column of an input that the most events are bounded from, and their horizon.
    fn best_horizon(&self, builder: &mut Builder, input: usize) -> Option<(ColumnId, Horizon)> {
        let retracts = builder.nodes[self.nodes[input]].retracts;
        let needs_it = |event: &Event| match event.kind {
            EventKind::Change => event.input != input || retracts,
            EventKind::WatermarkStep => true,
            EventKind::SecondMatch => event.input == input,
        };
        let is_bounded = |id: &&ColumnId| self.bounds.iter().flat_map(Bounds::all).any(|edge| edge.high == **id);
        let candidates = self.stored[input].iter().filter(is_bounded).filter(|_| self.is_timed());
        let mut horizons: Vec<_> =
            candidates.map(|&id| (id, self.horizon(builder, id, Some(input), needs_it))).collect();
        horizons.retain(|(_, horizon)| horizon.furthest.is_some());
        let is_endless = |other: &&usize| builder.nodes[self.nodes[**other]].endless;
        horizons.into_iter().min_by_key(|(_, horizon)| {
            (horizon.unlimited.iter().filter(is_endless).count(), horizon.unlimited.len(), horizon.furthest)
        })
    }

    /// The inputs whose changes could need any row of `input` at any time.
    fn unlimited(&self, builder: &Builder, input: usize, horizon: Option<&Horizon>) -> Vec<usize> {
        let needs_own = builder.nodes[self.nodes[input]].retracts;
        let others = (0..self.nodes.len()).filter(|&other| !self.is_versions(other) && (other != input || needs_own));
        horizon.map_or_else(|| others.collect(), |horizon| horizon.unlimited.clone())
    }

    /// Whether only its ttl can remove an input's rows.
    fn needs_ttl(&self, builder: &mut Builder, input: usize) -> Option<Lifetime> {
        let lifetime =
            self.graph.timing[input].lifetime.filter(|_| builder.continuous && self.graph.branches.len() == 1)?;
        let horizon = self.best_horizon(builder, input).map(|(_, horizon)| horizon);
        let goes_on =
            |&other: &usize| builder.nodes[self.nodes[other]].endless || builder.nodes[self.nodes[other]].retracts;
        self.unlimited(builder, input, horizon.as_ref()).iter().any(goes_on).then_some(lifetime)
    }

    /// The mark below which a row has outlived its ttl. An optional input's must outlast the rows that it matches, or
    /// their padding would be retracted without having been given.
    fn ttl_mark(&self, builder: &mut Builder, input: usize) -> Option<MarkId> {
        let (Lifetime { time, ttl }, timing, parts) =
            (self.needs_ttl(builder, input)?, &self.graph.timing, &self.graph.branches[0].parts);
        let mut marks = Vec::new();
        if parts[input].0 == Role::Inner {
            for (other, its_time) in
                timing.iter().enumerate().filter_map(|(other, own)| Some((other, own.time_like(&timing[input])?)))
            {
                let node = self.nodes[other];
                marks.push(match builder.rising(node, its_time) {
                    Some(rising) => builder.marks.behind(rising.mark, ttl),
                    // Its rows are held back, and may come with any time.
                    None if builder.nodes[node].endless => return None,
                    None => builder.end_mark(node),
                });
            }
            let waits = self.horizon(builder, time, Some(input), |event| event.kind == EventKind::WatermarkStep);
            marks = (!marks.is_empty())
                .then(|| marks.into_iter().chain(waits.unlimited.is_empty().then_some(waits.mark)).collect())?;
        } else {
            let is_alike =
                |other: &usize| timing[*other].lifetime.map(|own| own.time) == timing[*other].time_like(&timing[input]);
            let mut inner = (0..parts.len()).filter(|&other| parts[other].0 == Role::Inner).filter(is_alike);
            let outlasted = inner.find_map(|other| self.ttl_mark(builder, other))?;
            marks.push(builder.marks.behind(outlasted, ttl));
        }
        Some(builder.marks.add(Mark::Least(marks)))
    }

    pub(super) fn retention(&self, builder: &mut Builder, input: usize) -> Retention {
        if self.graph.has_lookups() {
            return Retention {
                expiry: None,
                bound: builder.bound_by_input(self.nodes[input], "any of its rows may be looked up"),
            };
        }
        let lifetime = self.graph.timing[input].lifetime;
        let by_ttl = |builder: &Builder, own: Lifetime| {
            Bound::by(format!("ttl {} by {}", show_span(own.ttl), builder.names([own.time])))
        };
        if let Some((own, mark)) = lifetime.zip(self.ttl_mark(builder, input)) {
            return Retention {
                expiry: Some((self.threshold(own.time, mark), Expiry::Prompt)),
                bound: by_ttl(builder, own),
            };
        }
        let (node, best) = (self.nodes[input], self.best_horizon(builder, input));
        let mut unlimited = self.unlimited(builder, input, best.as_ref().map(|(_, horizon)| horizon));
        unlimited.retain(|&other| builder.nodes[self.nodes[other]].endless);
        let best = best.filter(|_| unlimited.is_empty());
        let bound = match &best {
            Some(_) if self.drifts && builder.nodes[node].grows => {
                Bound::none("its windows and the others' pass at different rates")
            }
            Some((time, _)) if let Some(own) = lifetime.filter(|own| own.time == *time) => by_ttl(builder, own),
            Some((time, _)) if self.graph.timing[input].stamp == Some(*time) => Bound::by("by the other inputs' ttl"),
            Some((time, horizon))
                if is_timestamp(&builder.columns[*time].data_type) && !builder.columns[*time].is_window =>
            {
                // A strict bound is a microsecond short.
                let span = horizon.furthest.unwrap_or(0).max(0).unsigned_abs().next_multiple_of(1000) as i64;
                Bound::by(format!("until the watermark is {} past {}", show_span(span), builder.names([*time])))
            }
            Some(_) => Bound::by("until its windows close"),
            None if !builder.nodes[node].grows => builder.bound_by_input(node, ""),
            None if unlimited.is_empty() => Bound::by("only until the other inputs have given all they will"),
            None if lifetime.is_some() => {
                Bound::none("its ttl cannot apply while rows that it matches are kept for good")
            }
            None => {
                let others: Vec<&str> =
                    unlimited.iter().filter(|&&other| other != input).map(|&other| &self.names[other][..]).collect();
                Bound::none(if others.is_empty() {
                    "its rows can change, and it has no ttl".into()
                } else {
                    format!("no time bound to {}, and no ttl", others.join(", "))
                })
            }
        };
        Retention { expiry: best.map(|(time, horizon)| (self.threshold(time, horizon.mark), Expiry::Lazy)), bound }
    }

    /// The column by which it pays to order each key's rows: one that conditions give a range to.
    pub(super) fn order(&self, input: usize, retention: &Retention) -> Option<ColumnId> {
        let is_ranged = |id: &ColumnId| {
            self.bounds.iter().flat_map(Bounds::all).any(|edge| edge.is_range && [edge.low, edge.high].contains(id))
        };
        match retention.expiry.map(|(threshold, expiry)| (self.stored[input][threshold.column], expiry)) {
            Some((_, Expiry::Prompt)) => None,
            own => own.map(|(id, _)| id).into_iter().chain(self.stored[input].iter().copied()).find(is_ranged),
        }
    }

    /// The time before which only a key's last version can be asked for, and whether that ever moves.
    pub(super) fn versions_horizon(&self, builder: &mut Builder, as_of: ColumnId) -> (MarkId, Bound) {
        let horizon =
            self.horizon(builder, as_of, Some(self.places[&as_of].0), |event| event.kind != EventKind::SecondMatch);
        let time = builder.names([as_of]);
        let bound = match horizon.unlimited.iter().find(|&&input| builder.nodes[self.nodes[input]].endless) {
            None => Bound::by(format!("a version for each key, and those that {time} can still ask for")),
            Some(&input) => Bound::none(format!("a change of {} may ask for any version", self.names[input])),
        };
        (horizon.mark, bound)
    }
}
