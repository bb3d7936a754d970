//! The queries that one reading of their sources serves, and which of those readings could become one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Candidate;
use crate::plan::{MAX_MEMBERS, Plan, WindowJoin, columns_to_read};
use crate::runtime::{Query, Standing};

/// A candidate that is running.
#[derive(Clone)]
pub(in crate::engine) struct Partner {
    pub(super) candidate: Arc<Candidate>,
    pub query: Arc<Query>,
}

impl Partner {
    pub(super) fn planned(&self) -> (&Plan, Arc<WindowJoin>) {
        (&self.query.plan, self.candidate.join.clone())
    }

    pub(super) fn columns(&self) -> Vec<Vec<usize>> {
        columns_to_read(&[self.planned()])
    }

    /// Whether `query` joins the same streams on the same keys.
    pub(super) fn has_join_of(&self, query: &Query) -> bool {
        let own = &self.candidate.join;
        query.plan.shareable.as_ref().is_ok_and(|join| {
            let mut streams = own.reads(&self.query.plan).into_iter().zip(join.reads(&query.plan));
            own.signature == join.signature && streams.all(|(own, other)| Arc::ptr_eq(own.0, other.0))
        })
    }
}

/// A host and its members, or a query that runs apart.
pub(super) struct Party {
    pub reader: Arc<Query>,
    pub members: Vec<Partner>,
}

/// By family.
pub(super) fn parties_of(partners: Vec<Partner>) -> Vec<Vec<Party>> {
    let mut families: BTreeMap<u64, BTreeMap<u64, Party>> = BTreeMap::new();
    for partner in partners {
        let reader = partner.query.host().unwrap_or_else(|| partner.query.clone());
        let parties = families.entry(partner.candidate.family).or_default();
        parties.entry(reader.number).or_insert(Party { reader, members: Vec::new() }).members.push(partner);
    }
    families.into_values().map(|parties| parties.into_values().collect()).collect()
}

pub(super) fn members_of(parties: &[Party]) -> impl Iterator<Item = &Partner> + Clone {
    parties.iter().flat_map(|party| &party.members)
}

pub(super) fn have_same_columns<'a>(mut partners: impl Iterator<Item = &'a Partner>) -> bool {
    let first = partners.next().map(Partner::columns);
    partners.all(|partner| Some(partner.columns()) == first)
}

/// Sets of one family's parties that seem to stand at the same place, and may be merged.
pub(super) fn at_same_places(parties: Vec<Party>) -> Vec<Vec<Party>> {
    let is_held_up = |party: &Party| {
        party.members.iter().any(|member| member.query.is_stalled() || member.query.journal.wait().is_some())
    };
    let mut sets: Vec<(Standing, Vec<Party>)> = Vec::new();
    for party in parties.into_iter().filter(|party| !is_held_up(party)) {
        let standing = party.reader.standing_as_host();
        let takes_it = |(place, set): &&mut (Standing, Vec<Party>)| {
            let all = || members_of(set).chain(&party.members);
            place.agrees_with(&standing)
                && all().count() <= MAX_MEMBERS
                && (!all().any(|member| member.candidate.is_wary()) || have_same_columns(all()))
        };
        match sets.iter_mut().find(takes_it) {
            Some((_, set)) => set.push(party),
            None => sets.push((standing, vec![party])),
        }
    }
    sets.into_iter().map(|(_, set)| set).filter(|set| set.len() > 1).collect()
}
