//! A batch of partial results, as row ids. Columns are gathered only when something reads them.

use std::cell::RefCell;
use std::sync::Arc;

use crate::plan::{Cell, Matching};
use crate::state::{Keys, Matches, RowId};

#[derive(Clone, Default)]
pub(super) enum Part {
    #[default]
    Unbound,
    Rows(Vec<RowId>),
    /// Matches that are not expanded yet.
    Lists(Vec<Matches>, Listing),
}

/// Where the rows of some matches are.
#[derive(Clone)]
pub(super) enum Listing {
    /// In this index of the input's store, along with those that the probe does not see.
    Index(usize),
    Copied(Arc<Vec<RowId>>),
}

impl Part {
    /// Matches of which none is empty. Where each is a single row, there is nothing to expand.
    pub(super) fn of(matches: Vec<Matches>, listing: Listing) -> Self {
        match matches.iter().fold(true, |all, found| all & (found.len() == 1)) {
            true => Self::Rows(matches.iter().map(|found| found.only()).collect()),
            false => Self::Lists(matches, listing),
        }
    }
}

/// The keys that some cells make.
pub(super) struct Encoded {
    pub cells: Vec<(Cell, Matching)>,
    pub keys: Keys,
}

#[derive(Default)]
pub(super) struct Tuples {
    /// Positions in the batch of arriving rows.
    pub arriving: Vec<u32>,
    /// By step.
    pub parts: Vec<Part>,
    /// Those of their last lookup, since the next is often by the same key.
    pub last_keys: RefCell<Option<Encoded>>,
}

pub(super) fn pick<T: Copy>(values: &[T], positions: &[u32]) -> Vec<T> {
    positions.iter().map(|&at| values[at as usize]).collect()
}

/// The positions below `len` that `keep` accepts, found without a branch on its answer.
#[inline(always)]
pub(super) fn positions_where(len: usize, mut keep: impl FnMut(usize) -> bool) -> Vec<u32> {
    let (mut positions, mut kept) = (vec![0; len], 0);
    for at in 0..len {
        positions[kept] = at as u32;
        kept += usize::from(keep(at));
    }
    positions.truncate(kept);
    positions
}

impl Tuples {
    pub(super) fn new(arriving: Vec<u32>, steps: usize) -> Self {
        Self { arriving, parts: vec![Part::Unbound; steps], ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.arriving.len()
    }

    /// The rows of a step that is expanded.
    pub(super) fn rows(&self, step: usize) -> &[RowId] {
        match &self.parts[step] {
            Part::Rows(rows) => rows,
            _ => &[],
        }
    }

    /// The tuples at `positions`, which may repeat.
    pub(super) fn pick(&self, positions: &[u32]) -> Self {
        let part = |part: &Part| match part {
            Part::Unbound => Part::Unbound,
            Part::Rows(rows) => Part::Rows(pick(rows, positions)),
            Part::Lists(lists, listing) => Part::Lists(pick(lists, positions), listing.clone()),
        };
        Self {
            arriving: pick(&self.arriving, positions),
            parts: self.parts.iter().map(part).collect(),
            ..Self::default()
        }
    }

    /// Keeps the tuples at `positions`, which rise.
    pub(super) fn retain(&mut self, positions: &[u32]) {
        if positions.len() < self.len() {
            *self = self.pick(positions);
        }
    }

    pub(super) fn split_off(&mut self, at: usize) -> Self {
        let part = |part: &mut Part| match part {
            Part::Unbound => Part::Unbound,
            Part::Rows(rows) => Part::Rows(rows.split_off(at)),
            Part::Lists(lists, listing) => Part::Lists(lists.split_off(at), listing.clone()),
        };
        self.last_keys.take();
        Self {
            arriving: self.arriving.split_off(at),
            parts: self.parts.iter_mut().map(part).collect(),
            ..Self::default()
        }
    }
}
