//! A view or a WITH query that is named twice is computed once.
//!
//! Only a whole statement shows which those are. So it is bound once to count, and again if there are any.

use std::collections::{HashMap, HashSet};

use super::decorrelate::read_columns;
use super::{Binder, Bound, Output};
use crate::common::error::Result;
use crate::planner::rel::{ColumnId, Op, Rel};

/// Queries are known by where they are defined.
#[derive(Default)]
pub(super) struct Sharing {
    /// How often each has been named, if it could be shared.
    pub counts: HashMap<String, usize>,
    /// While it binds one of those again. What that names would be computed with it, and so does not count again.
    is_repeating: bool,
    /// Hints and WITHIN are about the tables inside a query, which one reader must not change for another.
    pub is_ruled_out: bool,
    shared: HashMap<String, Option<Bound>>,
}

/// One that only filters and computes is cheaper to repeat with each reader's own filters, and its scan is shared anyway.
fn is_worth_sharing(rel: &Rel) -> bool {
    rel.any_op(&|op| match op {
        Op::Map(computed) => computed.iter().any(|(_, value)| value.is_volatile()),
        Op::Filter(conjuncts, _) => conjuncts.iter().any(|conjunct| conjunct.is_volatile()),
        other => matches!(
            other,
            Op::Join(..) | Op::Aggregate { .. } | Op::TopN(_) | Op::Limit { .. } | Op::Over(_) | Op::Sessions(_)
        ),
    })
}

impl Binder<'_> {
    pub fn repeated_queries(&self) -> HashSet<String> {
        let is_possible = !self.sharing.is_ruled_out && self.semantics.has_postgres_names();
        self.sharing
            .counts
            .iter()
            .filter(|(_, count)| is_possible && **count > 1)
            .map(|(query, _)| query.clone())
            .collect()
    }

    pub fn sharing(mut self, queries: HashSet<String>) -> Self {
        self.sharing.shared = queries.into_iter().map(|query| (query, None)).collect();
        self
    }

    /// Binds the query of this `identity`, unless it is shared and has been bound.
    pub(super) fn named_query(
        &mut self,
        identity: String,
        bind: impl FnOnce(&mut Self) -> Result<Bound>,
    ) -> Result<Bound> {
        if let Some(Some(bound)) = self.sharing.shared.get(&identity) {
            return Ok(self.reader_of(bound.clone()));
        }
        let (first_own, was_repeating) = (self.columns.next_id(), self.sharing.is_repeating);
        self.sharing.is_repeating |= self.sharing.counts.contains_key(&identity);
        let bound = bind(self);
        self.sharing.is_repeating = was_repeating;
        let mut bound = bound?;
        let is_correlated =
            || read_columns(&bound.rel).first().is_some_and(|&id| id < first_own && Some(id) != self.clock);
        // A join goes by the ttl of the streams inside its inputs.
        if !is_worth_sharing(&bound.rel)
            || is_correlated()
            || bound.rel.any_relation(&|relation| relation.timing.ttl.is_some())
        {
            return Ok(bound);
        }
        let number = self.sharing.shared.values().flatten().count();
        let Some(slot) = self.sharing.shared.get_mut(&identity) else {
            *self.sharing.counts.entry(identity).or_default() += usize::from(!was_repeating);
            return Ok(bound);
        };
        bound.rel = bound.rel.under(Op::Shared(number));
        *slot = Some(bound.clone());
        Ok(self.reader_of(bound))
    }

    /// The shared query behind column ids of its own.
    fn reader_of(&mut self, Bound { rel, outputs }: Bound) -> Bound {
        let old: Vec<ColumnId> = rel.columns().into_iter().collect();
        let new: HashMap<ColumnId, ColumnId> = old.iter().map(|&id| (id, self.columns.copy(id))).collect();
        for (&old, &id) in &new {
            self.columns[id].follows = self.columns[old]
                .follows
                .iter()
                .filter_map(|(other, scale)| Some((*new.get(other)?, *scale)))
                .collect();
            self.columns[id].arrival = self.columns[old].arrival.and_then(|number| new.get(&number).copied());
        }
        Bound {
            rel: rel.under(Op::Union(old.iter().map(|id| new[id]).collect(), vec![old])),
            outputs: outputs.into_iter().map(|output| Output { id: new[&output.id], ..output }).collect(),
        }
    }
}
