//! The passes that lead from a bound query to the tree that a plan is built of.
//!
//! A stored plan has been through them already, so they can change freely. Only the migration of format 1 needs those
//! that it lists to go on giving the same state.

use super::join::fuse;
use super::join::ttl;
use super::rel::{ColumnId, Columns, Rel};
use super::rewrite::{inlining, mesh, pushdown};
use super::{Resolver, Shaping};
use crate::catalog::Settings;
use crate::common::error::Result;
use crate::common::work::check_cancelled;

#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub name: &'static str,
    pub run: fn(Rel, &mut PassContext) -> Result<Rel>,
}

/// What a pass knows besides the tree.
pub struct PassContext<'a> {
    pub columns: Columns,
    /// The query's own columns.
    pub output: &'a [ColumnId],
    pub continuous: bool,
    pub shaping: Shaping,
    pub settings: &'a Settings,
    pub resolver: &'a dyn Resolver,
}

/// In the order in which they run.
pub const PASSES: &[Pass] = &[CHECK_HINTS, LIMIT_INLINING, PUSH_FILTERS, CHOOSE_MESH_JOINS, FUSE_JOINS];

pub const CHECK_HINTS: Pass = Pass { name: "check hints", run: |rel, _| ttl::check_hints(&rel, false).map(|()| rel) };

pub const LIMIT_INLINING: Pass = Pass {
    name: "limit inlining",
    run: |mut rel, _| {
        inlining::limit(&mut rel);
        Ok(rel)
    },
};

pub const PUSH_FILTERS: Pass =
    Pass { name: "push filters", run: |rel, query| Ok(pushdown::push_filters(rel, &query.columns)) };

pub const CHOOSE_MESH_JOINS: Pass = Pass {
    name: "choose mesh joins",
    run: |rel, query| mesh::choose(rel, query.output, &mut query.columns, query.resolver, query.settings.mesh_join),
};

pub const FUSE_JOINS: Pass = Pass {
    name: "fuse joins",
    run: |rel, query| fuse::fuse(rel, &mut query.columns, query.settings.multi_join, query.continuous, query.shaping),
};

pub(super) fn run(mut rel: Rel, query: &mut PassContext) -> Result<Rel> {
    for pass in query.resolver.passes() {
        check_cancelled()?;
        tracing::trace!(pass = pass.name);
        rel = (pass.run)(rel, query)?;
    }
    Ok(rel)
}
