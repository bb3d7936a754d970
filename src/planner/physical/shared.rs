//! Builds a query that is named several times just once.
//!
//! Its node must have all the columns that any reader wants, which is known only when all have been built. So a build
//! that finds a column lacking makes the query again, and the whole plan is then built afresh.

use std::collections::HashMap;

use super::{Builder, Built, position};
use crate::common::error::Result;
use crate::plan::NodeId;
use crate::planner::rel::{ColumnId, ColumnSet, Rel};

/// By their numbers.
#[derive(Default)]
pub(super) struct SharedQueries {
    wanted: HashMap<usize, ColumnSet>,
    built: HashMap<usize, Built>,
    has_repeats: bool,
}

impl SharedQueries {
    pub(super) fn unbuilt(self) -> Self {
        Self { wanted: self.wanted, ..Self::default() }
    }

    pub(super) fn is_built_as(&self, node: NodeId) -> bool {
        self.built.values().any(|(own, _)| *own == node)
    }
}

impl Builder<'_> {
    pub(super) fn has_built_twice(&self) -> bool {
        self.shared_queries.has_repeats
    }

    /// Each reader gets a node of its own above it.
    pub(super) fn shared_query(&mut self, number: usize, rel: &Rel, wanted: &[ColumnId]) -> Result<NodeId> {
        let all = self.shared_queries.wanted.entry(number).or_default();
        all.extend(wanted);
        let all: Vec<ColumnId> = all.iter().copied().collect();
        let (node, has) = match self.shared_queries.built.get(&number) {
            Some(built) if built.1 == all => built.clone(),
            earlier => {
                self.shared_queries.has_repeats |= earlier.is_some();
                (self.build(rel, &all)?, all)
            }
        };
        let positions: Vec<usize> = wanted.iter().map(|&id| position(&has, id)).collect();
        self.shared_queries.built.insert(number, (node, has));
        Ok(self.pick_positions(node, &positions, wanted))
    }
}
