//! What time adds to a MultiJoin's routes: the range that a step reads, and what a padding waits for.

use std::collections::HashMap;

use crate::plan::{Cell, Limit, MarkId};
use crate::planner::rel::{ColumnId, Edge};
use crate::planner::time::bounds::{Bounds, reach};

/// An optional input can have no more matches for a row whose `time` is below `mark`.
#[derive(Clone, Copy)]
pub struct Anchor {
    pub time: ColumnId,
    pub mark: MarkId,
}

/// Of one branch.
#[derive(Clone, Copy)]
pub struct RouteTimes<'a> {
    pub bounds: &'a Bounds<'a>,
    /// By input, for those whose padding waits.
    pub anchors: &'a [Option<Anchor>],
    /// By input, the column that its keys' rows are ordered by.
    pub orders: &'a [Option<ColumnId>],
    /// By input, for those of a temporal join: the time that is asked for, and the index of the versions.
    pub versions: &'a [Option<(ColumnId, usize)>],
}

/// How each column that `cell` gives a place to limits the column `own`.
pub fn band(edges: &[Edge], own: ColumnId, cell: impl Fn(ColumnId) -> Option<Cell>) -> Vec<Limit> {
    let [above, below]: [HashMap<ColumnId, i64>; 2] = [false, true].map(|is_below| reach(edges, own, is_below));
    let mut others: Vec<ColumnId> = above.keys().chain(below.keys()).copied().collect();
    others.sort_unstable();
    others.dedup();
    let limit =
        |id| Some(Limit { cell: cell(id)?, least: above.get(&id).map(|most| -most), most: below.get(&id).copied() });
    others.into_iter().filter_map(limit).collect()
}
