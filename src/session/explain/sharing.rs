//! What EXPLAIN says of the queries that a join is shared with.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::dataflow::Query;
use crate::exec::MAX_QUERIES;
use crate::plan::{Operation, Plan};
use crate::session::Session;

pub(super) enum Note {
    Shared {
        with: Vec<String>,
        schedule: &'static str,
    },
    /// Another query joins the same streams.
    Apart {
        reason: String,
    },
}

/// The relations that a plan reads, if it joins any that have no end.
fn joined(plan: &Plan) -> Option<BTreeSet<&str>> {
    let is_joined = plan.nodes.iter().any(|node| node.endless && matches!(node.operation, Operation::MultiJoin(_)));
    is_joined.then(|| plan.reads().map(|(relation, _)| relation.name.as_str()).collect())
}

/// Why a query is alone in its shared join, though `others` join the same streams.
fn why_alone(query: &Query, others: &[(String, Arc<Query>)]) -> Option<String> {
    let (own, (_, window)) = (query.shared_join()?, query.plan.window_join()?);
    let has_same_keys =
        |other: &Query| other.plan.window_join().is_some_and(|(_, it)| it.signature == window.signature);
    let alike = others.iter().filter(|(_, other)| has_same_keys(other));
    let alike = alike.filter_map(|(name, other)| Some((name, other.shared_join()?)));
    Some(match alike.min_by_key(|(_, join)| !join.settings().can_share_join_with(own.settings())) {
        None => "no other query that can share has the same keys".into(),
        Some((name, join)) if !join.settings().can_share_join_with(own.settings()) => {
            format!("its settings are not those of {name}")
        }
        Some((name, _)) => format!("the join of {name} served {MAX_QUERIES} queries, which is the most"),
    })
}

impl Session {
    pub(super) fn sharing_note(&self, query: &Arc<Query>) -> Option<Note> {
        let streams = joined(&query.plan).filter(|_| !query.is_stopping())?;
        let mut others = self.coordinator.registry.lock().queries();
        others.retain(|(_, other)| {
            !Arc::ptr_eq(other, query) && !other.is_stopping() && joined(&other.plan).as_ref() == Some(&streams)
        });
        let others: Vec<_> = others.into_iter().map(|(relation, other)| (relation.name.clone(), other)).collect();
        others.first()?;
        let Some(join) = query.shared_join() else { return Some(Note::Apart { reason: query.plan.apart.clone()? }) };
        let sharers = join.queries();
        let with = others.iter().filter(|(_, other)| sharers.contains(&other.number));
        let with: Vec<String> = with.map(|(name, _)| name.clone()).collect();
        match with.is_empty() {
            true => Some(Note::Apart { reason: why_alone(query, &others)? }),
            false => Some(Note::Shared { with, schedule: join.settings().shared_window_schedule.name() }),
        }
    }
}
