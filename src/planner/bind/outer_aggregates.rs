//! An aggregate that reads only an outer query's columns belongs to that query.
//!
//! Only binding the subquery shows whose its names are. By then the groups are made, so that query is bound again.

use std::ops::ControlFlow;

use sqlparser::ast::{self, visit_expressions};

use super::decorrelate::read_columns;
use super::scope::{Scope, name_parts};
use super::subquery::{has_subquery, is_subquery};
use super::{Binder, Bound};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::planner::rel::{ColumnSet, Rel};
use crate::planner::typing::Typed;

/// In one statement. Queries that are bound again can hold others, which doubles the work at each level.
const MAX_REBINDINGS: usize = 200;

#[derive(Default)]
pub(super) struct OuterAggregates {
    /// A call that its query has not computed, and how many scopes are around that query.
    missing: Option<(ast::Function, usize)>,
    rebindings: usize,
}

impl Binder<'_> {
    /// `bind` takes the aggregates that the SELECT's subqueries have asked of it.
    pub(super) fn with_aggregates_of_subqueries(
        &mut self,
        mut bind: impl FnMut(&mut Self, &[ast::Function]) -> Result<Bound>,
    ) -> Result<Bound> {
        let (mut asked, depth) = (Vec::new(), self.outer.len());
        loop {
            let counts = self.sharing.counts.clone();
            let bound = bind(self, &asked);
            let own = self.outer_aggregates.missing.take_if(|(_, owner)| bound.is_err() && *owner == depth);
            let Some((call, _)) = own.filter(|(call, _)| !asked.contains(call)) else { return bound };
            self.outer_aggregates.rebindings += 1;
            if self.outer_aggregates.rebindings > MAX_REBINDINGS {
                let error = Error::new("the subqueries have too many aggregates of the queries around them");
                return Err(error.of(SqlState::OverLimit).help("compute those in a subquery in FROM"));
            }
            asked.push(call);
            self.sharing.counts = counts;
        }
    }

    fn has_outer_owners(&self) -> bool {
        // A migrated query must keep the groups that it had.
        !self.outer.is_empty() && self.semantics.has_postgres_names()
    }

    /// The place among the outer scopes of the query that an aggregate belongs to, unless that is the one of `own`.
    pub(super) fn outer_owner(&self, call: &ast::Function, own: &Scope) -> Option<usize> {
        if !self.has_outer_owners() {
            return None;
        }
        let mut innermost = None;
        let visit = visit_expressions(call, |part| {
            let Some(parts) = name_parts(part) else {
                return if is_subquery(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
            };
            let outer = self.outer.iter().rposition(|scope| scope.column_of(parts).is_some());
            match outer.filter(|_| own.column_of(parts).is_none()) {
                Some(at) if self.outer[at].is_of_arguments => {}
                Some(at) => innermost = innermost.max(Some(at)),
                None => return ControlFlow::Break(()),
            }
            ControlFlow::Continue(())
        });
        innermost.filter(|_| visit.is_continue())
    }

    /// Refuses an outer query's aggregate whose names did not show that, as when they are in a subquery of its own.
    /// `read` are the columns of its values, once those subqueries are joined to `rel`.
    pub(super) fn check_is_own(&self, call: &ast::Function, mut read: ColumnSet, own: &Scope, rel: &Rel) -> Result<()> {
        if !self.has_outer_owners() {
            return Ok(());
        }
        if has_subquery(call) {
            read.extend(read_columns(rel));
            let named: ColumnSet = self.outer.iter().chain([own]).flat_map(|scope| scope.named_in(call)).collect();
            read = &read & &named;
        }
        if !read.is_empty() && self.outer.iter().any(|scope| !scope.is_of_arguments && read.is_subset(&scope.ids())) {
            let error = Error::unsupported("this aggregate of an outer query's columns");
            return Err(error.help("compute it in that query"));
        }
        Ok(())
    }

    pub(super) fn outer_aggregate(&mut self, call: &ast::Function, owner: usize) -> Option<Typed> {
        let computed = self.outer[owner].aggregates.iter().find(|(own, _)| own == call);
        if computed.is_none() {
            self.outer_aggregates.missing = Some((call.clone(), owner));
        }
        computed.map(|(_, value)| value.clone())
    }
}
