//! Moves queries to new hosts: to one for several that stand at the same place, or to several when a host has broken.
//!
//! A host never changes. Its successor opens the sources at its bookmarks and copies its rows, while the queries are at
//! rest. So a merge that fails leaves all as it was.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::host::NewHost;
use super::party::{Party, at_same_places, members_of, parties_of};
use super::{Candidate, PATIENCE, POLL_TIME, Partner, Sharing, WASTE};
use crate::engine::session::on_deep_stack;
use crate::error::{Error, Result};
use crate::plan::columns_to_read;
use crate::runtime::Query;

/// How long queries that a bad value has parted stay so.
const WARY_TIME: Duration = Duration::from_secs(60);
const REST_POLL_TIME: Duration = Duration::from_millis(1);

/// In memory or on disk.
fn stored_bytes(party: &Party) -> usize {
    party.reader.account.used() + party.reader.account.spilled()
}

fn smallest_first(parties: &[Party]) -> Vec<&Party> {
    let mut by_size: Vec<&Party> = parties.iter().collect();
    by_size.sort_by_key(|party| stored_bytes(party));
    by_size
}

/// The largest party's rows are copied a batch at a time. The others' are paired with them in memory, where they are held
/// as batches, as one batch, and as keys.
fn room_to_merge(parties: &[Party]) -> usize {
    let mut by_size = smallest_first(parties);
    let copied = by_size.pop().map_or(0, |largest| largest.reader.account.used());
    copied + 3 * by_size.into_iter().map(stored_bytes).sum::<usize>()
}

impl Sharing {
    /// Does what can be done now for the families that pass `test`. Tells whether more may be possible later.
    pub(super) fn regroup(&self, test: fn(&Candidate) -> bool) -> bool {
        let families = || {
            let is_unsettled = |parties: &Vec<Party>| parties.len() > 1 || parties[0].reader.is_broken();
            let partners = self.partners().into_iter().filter(|partner| test(&partner.candidate)).collect();
            parties_of(partners).into_iter().filter(is_unsettled).collect::<Vec<_>>()
        };
        if families().is_empty() {
            return false;
        }
        let Some(mut not_before) = self.regrouping.try_lock_for(PATIENCE).filter(|_| !self.is_closed.load(SeqCst))
        else {
            return true;
        };
        for parties in families() {
            let (broken, whole): (Vec<Party>, _) = parties.into_iter().partition(|party| party.reader.is_broken());
            broken.into_iter().for_each(|party| self.split(party));
            for parties in if Instant::now() < *not_before { Vec::new() } else { at_same_places(whole) } {
                let started = Instant::now();
                if self.merge(&parties).is_err() && started.elapsed() > POLL_TIME {
                    *not_before = Instant::now() + WASTE * started.elapsed();
                }
            }
        }
        true
    }

    fn merge(&self, parties: &[Party]) -> Result<()> {
        let lacks_room = self.memory.used().saturating_add(room_to_merge(parties)) > self.memory.limit();
        members_of(parties).for_each(|member| member.candidate.lacks_room.store(lacks_room, SeqCst));
        if lacks_room {
            return Err(Error::interrupted());
        }
        let mut members: Vec<Partner> = members_of(parties).cloned().collect();
        members.sort_by_key(|member| member.query.number);
        self.rehost(parties, &[members])
    }

    /// Each new host reads only what all its members do, and so meets just the bad values that they would.
    fn split(&self, party: Party) {
        let mut by_columns: BTreeMap<_, Vec<Partner>> = BTreeMap::new();
        for member in &party.members {
            *member.candidate.wary_until.lock() = Some(Instant::now() + WARY_TIME);
            by_columns.entry(member.columns()).or_default().push(member.clone());
        }
        let host = party.reader.clone();
        match self.rehost(&[party], &by_columns.into_values().collect::<Vec<_>>()) {
            Err(error) if !error.is_interrupted() => host.fail(error),
            _ => {}
        }
    }

    /// Gives each of `groups`, which divide the parties' members, a new host. It is interrupted if now is not the time.
    fn rehost(&self, parties: &[Party], groups: &[Vec<Partner>]) -> Result<()> {
        let queries: Vec<&Arc<Query>> = members_of(parties).map(|member| &member.query).collect();
        let deadline = Instant::now() + PATIENCE;
        let _unsaved = self.keeper.as_ref().map(|keeper| keeper.keep_off(&queries, deadline)).transpose()?;
        let _pauses: Vec<_> = queries.iter().map(|query| query.pause()).collect();
        for query in &queries {
            while !query.wait_for(REST_POLL_TIME, Query::is_at_rest) {
                if Instant::now() > deadline {
                    return Err(Error::interrupted());
                }
            }
        }
        let _no_commits = groups[0][0].candidate.is_fed().then(|| self.announcing.lock());
        let place = parties[0].reader.standing_as_host();
        let is_elsewhere = |party: &Party| !place.agrees_with(&party.reader.standing_as_host());
        if queries.iter().any(|query| query.is_stopping()) || parties[1..].iter().any(is_elsewhere) {
            return Err(Error::interrupted());
        }
        let hosts =
            on_deep_stack(|| groups.iter().map(|members| self.successor(parties, members)).collect::<Result<Vec<_>>>());
        // A query that stops drops its rows, and with the last member a host does.
        if parties.iter().any(|party| party.reader.is_stopping()) {
            return Err(Error::interrupted());
        }
        hosts?.iter_mut().try_for_each(NewHost::serve)
    }

    fn successor(&self, parties: &[Party], members: &[Partner]) -> Result<NewHost> {
        let read = columns_to_read(&members.iter().map(Partner::planned).collect::<Vec<_>>());
        let mut standing = parties[0].reader.standing_as_host();
        standing.narrow_rows(&parties[0].reader.plan, &read)?;
        let host = self.start_host(members, Self::plan_host(members, &read)?, standing, 0)?;
        let by_size = smallest_first(parties);
        let holding = |party: &&Party| {
            let is_in =
                |(_, query): &(usize, &Arc<Query>)| party.members.iter().any(|own| Arc::ptr_eq(&own.query, query));
            party
                .reader
                .holding(&members.iter().map(|member| &member.query).enumerate().filter(is_in).collect::<Vec<_>>())
        };
        let teacher = by_size.iter().rev().map(|party| &*party.reader).find(|reader| reader.plan.shareable.is_err());
        host.query.adopt(by_size.iter().map(holding).collect::<Result<_>>()?, teacher)?;
        Ok(host)
    }
}
