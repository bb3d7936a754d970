//! What the builder knows of how time passes in each node's output.

use std::collections::{BTreeSet, HashMap};

use super::Builder;
use crate::plan::{Emit, Expr, Mark, MarkId, NodeId, Operation, Source, Track, WindowPace};
use crate::planner::rel::ColumnId;
use crate::planner::time::expr::as_scaled;
use crate::repr::time::Scale;

/// How a column's values rise.
#[derive(Clone, Copy)]
pub(super) struct Rising {
    /// No row that is yet to be inserted has a lower value.
    pub mark: MarkId,
    /// Whether that holds for retractions too.
    pub is_final: bool,
    /// Whether an outer join can make it NULL, which no mark rules out.
    pub is_padded: bool,
    /// The highest value so far, if that is known.
    pub latest: Option<MarkId>,
}

impl Rising {
    pub(super) fn finally(mark: MarkId, latest: Option<MarkId>) -> Self {
        Self { mark, is_final: true, is_padded: false, latest }
    }
}

#[derive(Clone, Default)]
pub(super) struct Clocks {
    pub columns: HashMap<ColumnId, Rising>,
    /// The node has given all its output once these sources have ended. `None` is all input, and the clock too.
    pub ends_with: BTreeSet<Option<usize>>,
}

/// A plan's marks, each listed once.
#[derive(Default)]
pub(super) struct Marks {
    pub list: Vec<Mark>,
    ids: HashMap<Mark, MarkId>,
}

impl Marks {
    pub(super) fn add(&mut self, mark: Mark) -> MarkId {
        match &mark {
            Mark::Least(marks) | Mark::Greatest(marks) if marks.len() == 1 => marks[0],
            Mark::Scaled(mark, Scale::Shift(0)) => *mark,
            _ => *self.ids.entry(mark.clone()).or_insert_with(|| {
                self.list.push(mark);
                MarkId(self.list.len() - 1)
            }),
        }
    }

    /// A mark with the same value, and an id of its own.
    pub(super) fn copy(&mut self, mark: MarkId) -> MarkId {
        self.list.push(Mark::Scaled(mark, Scale::Shift(0)));
        MarkId(self.list.len() - 1)
    }

    pub(super) fn scaled(&mut self, mark: MarkId, scales: &[Scale]) -> MarkId {
        scales.iter().fold(mark, |mark, &scale| self.add(Mark::Scaled(mark, scale)))
    }

    pub(super) fn behind(&mut self, mark: MarkId, span: i64) -> MarkId {
        self.scaled(mark, &[Scale::Shift(-span)])
    }

    pub(super) fn clock(&mut self) -> MarkId {
        self.add(Mark::Watermark(Track::Clock))
    }

    /// Whether a mark is computed from another.
    pub(super) fn goes_by(&self, mark: MarkId, other: MarkId) -> bool {
        let mut reached = vec![false; self.list.len()];
        reached[other.0] = true;
        for at in other.0 + 1..=mark.0 {
            reached[at] = match &self.list[at] {
                Mark::Scaled(below, _) => reached[below.0],
                Mark::Least(marks) | Mark::Greatest(marks) => marks.iter().any(|below| reached[below.0]),
                _ => false,
            };
        }
        reached[mark.0]
    }

    /// Each track that a mark goes by, with the scales that lead from there to it.
    pub(super) fn origins(&self, mark: MarkId) -> Vec<(Track, Vec<Scale>)> {
        let (mut origins, mut seen, mut unvisited) = (Vec::new(), BTreeSet::new(), vec![(mark, Vec::new())]);
        while let Some((mark, scales)) = unvisited.pop() {
            match &self.list[mark.0] {
                _ if !seen.insert(mark.0) => {}
                Mark::Watermark(track) => origins.push((*track, scales)),
                Mark::Scaled(below, scale) => unvisited.push((*below, [&[*scale], &scales[..]].concat())),
                Mark::Least(marks) | Mark::Greatest(marks) => {
                    unvisited.extend(marks.iter().map(|&mark| (mark, scales.clone())))
                }
                Mark::Latest(_) | Mark::End(_) => {}
            }
        }
        origins
    }
}

impl Builder<'_> {
    /// How a column of a node rises, if it is known to.
    pub(super) fn rising(&mut self, node: NodeId, id: ColumnId) -> Option<Rising> {
        let known = &self.clocks[node].columns;
        let (own, scales) =
            self.columns.floors(id).into_iter().find_map(|(other, scales)| Some((*known.get(&other)?, scales)))?;
        Some(self.scaled(own, &scales))
    }

    fn scaled(&mut self, own: Rising, scales: &[Scale]) -> Rising {
        Rising {
            mark: self.marks.scaled(own.mark, scales),
            latest: own.latest.map(|latest| self.marks.scaled(latest, scales)),
            ..own
        }
    }

    /// The mark below which none of a node's changes can be any more.
    pub(super) fn final_mark(&mut self, node: NodeId, id: ColumnId) -> Option<MarkId> {
        self.rising(node, id).filter(|rising| rising.is_final).map(|rising| rising.mark)
    }

    /// The mark below which a group with this key can get no more rows.
    pub(super) fn closing_mark(&mut self, node: NodeId, id: ColumnId) -> Option<MarkId> {
        self.rising(node, id).filter(|rising| rising.is_final && !rising.is_padded).map(|rising| rising.mark)
    }

    pub(super) fn end_mark(&mut self, node: NodeId) -> MarkId {
        let ends = self.clocks[node].ends_with.iter().map(|&source| self.marks.add(Mark::End(source))).collect();
        self.marks.add(Mark::Least(ends))
    }

    /// Notes how the columns that a projection computes rise.
    pub(super) fn note_computed(&mut self, node: NodeId, ids: &[ColumnId], values: &[Expr]) {
        let input = self.nodes[node].inputs[0];
        for (&id, value) in ids.iter().zip(values) {
            let Some((from, scales)) = as_scaled(value, self.columns) else { continue };
            let rising = self.rising(input, from).map(|own| self.scaled(own, &scales));
            self.clocks[node].columns.extend(rising.map(|rising| (id, rising)));
        }
    }

    /// Gives a node the columns of its one input, for rows that it may retract at any time.
    pub(super) fn inherit_for_insertions(&mut self, node: NodeId) {
        let mut columns = self.clocks[self.nodes[node].inputs[0]].columns.clone();
        for rising in columns.values_mut() {
            *rising = self.as_emitted(Rising { is_final: false, ..*rising }, self.emit());
        }
        self.clocks[node].columns = columns;
    }

    /// Output that waits for the end of the input has come nowhere until then.
    pub(super) fn as_emitted(&mut self, rising: Rising, emit: Emit) -> Rising {
        if emit == Emit::AtEnd { Rising { mark: self.marks.add(Mark::End(None)), ..rising } } else { rising }
    }

    /// Has the sources of a column of window ids read in step by those. Gives how long a window takes in each.
    pub(super) fn pace_by(&mut self, mark: MarkId) -> Vec<(bool, i64)> {
        let mut slides = Vec::new();
        for (track, scales) in self.marks.origins(mark) {
            let Some(&Scale::ToWindow { slide, .. }) =
                scales.iter().rfind(|scale| !matches!(scale, Scale::Shift(_) | Scale::AtLeast(_)))
            else {
                continue;
            };
            let source = match track {
                Track::Source(source) => Some(source),
                Track::Rows(node) => self.only_source(node),
                Track::Clock | Track::Uptime => None,
            };
            let counts_rows = matches!(track, Track::Rows(_));
            if let Some(Source::Relation { pace, .. }) = source.map(|source| &mut self.sources[source]) {
                pace.get_or_insert(WindowPace { counts_rows, scales });
            }
            slides.push((counts_rows, slide));
        }
        slides
    }

    fn only_source(&self, node: NodeId) -> Option<usize> {
        match (&self.nodes[node].operation, &self.nodes[node].inputs[..]) {
            (Operation::Scan(source), _) => Some(*source),
            (_, [only]) => self.only_source(*only),
            _ => None,
        }
    }
}
