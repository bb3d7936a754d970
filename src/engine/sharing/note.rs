//! What EXPLAIN says of a query's sharing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Partner;
use super::party::have_same_columns;
use crate::engine::Session;
use crate::plan::{MAX_MEMBERS, Operation, Plan};
use crate::runtime::Query;

pub(in crate::engine) enum Note {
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

/// Why `own` does not share with `other`, which has the same join.
fn why_apart(own: &Partner, other: &Partner) -> String {
    let name = &other.candidate.name;
    if own.candidate.family != other.candidate.family {
        format!("its settings are not those of {name}")
    } else if other.query.host().is_some_and(|host| host.members().len() >= MAX_MEMBERS) {
        format!("the join of {name} serves {MAX_MEMBERS} queries, which is the most")
    } else if (own.candidate.is_wary() || other.candidate.is_wary()) && !have_same_columns([own, other].into_iter()) {
        format!("it reads other columns than {name}, and one of those has just had a bad value")
    } else if own.candidate.lacks_room.load(SeqCst) {
        format!("there is too little memory to merge its rows with those of {name}")
    } else {
        format!("it needs other rows than {name} does, until both have come equally far in their input")
    }
}

impl Session {
    pub(in crate::engine) fn sharing_note(&self, query: &Arc<Query>) -> Option<Note> {
        let (mut own, others): (Vec<Partner>, Vec<Partner>) =
            self.shared.sharing.partners().into_iter().partition(|partner| Arc::ptr_eq(&partner.query, query));
        let (own, members) = (own.pop(), query.host().map_or_else(Vec::new, |host| host.members()));
        let is_member = |other: &&Partner| members.iter().any(|member| Arc::ptr_eq(member, &other.query));
        let with: Vec<String> = others.iter().filter(is_member).map(|other| other.candidate.name.clone()).collect();
        if let Some(own) = own.as_ref().filter(|_| !with.is_empty()) {
            return Some(Note::Shared { with, schedule: own.candidate.settings.shared_window_schedule.name() });
        }
        let streams = joined(&query.plan).filter(|_| !query.is_stopping())?;
        let is_alike = |other: &Arc<Query>| {
            !Arc::ptr_eq(other, query) && !other.is_stopping() && joined(&other.plan).as_ref() == Some(&streams)
        };
        self.shared.registry.lock().queries().iter().find(|(_, other)| is_alike(other))?;
        let reason = match (&query.plan.shareable, own) {
            (Err(reason), _) => reason.clone(),
            (Ok(_), None) => "shared_window_schedule is off".into(),
            (Ok(_), Some(own)) => {
                let same_joins = others.iter().filter(|other| other.has_join_of(query));
                let nearest = same_joins.min_by_key(|other| other.candidate.family != own.candidate.family);
                nearest.map_or("no other query that can share has the same keys".into(), |other| why_apart(&own, other))
            }
        };
        Some(Note::Apart { reason })
    }
}
