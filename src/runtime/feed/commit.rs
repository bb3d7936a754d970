//! Takes a write to the queries that it reaches.
//!
//! A commit is announced at once to every query that it can reach, also through views. Each then
//! waits until all its inputs have said how the commit changed them, and takes that as one epoch.
//! So a query that joins a table to a view of it never sees one ahead of the other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Feed;
use crate::change::ChangeBatch;
use crate::error::Result;
use crate::runtime::intake::Delivery;
use crate::runtime::query::Query;
use crate::runtime::uptime::RunTime;
use crate::state::{is_long_step, uninterrupted};

/// Changes to tables and streams that take effect together. No two commits may overlap.
pub struct Commit {
    pub number: u64,
    pub changes: Vec<(Arc<Feed>, Vec<ChangeBatch>)>,
    /// Every query that it reaches, each after those that it reads: the hosts of shared joins, and then the rest by number.
    reached: BTreeMap<(bool, u64), (Arc<Query>, Delivery)>,
}

impl Commit {
    /// Numbers rise from after `FIRST_COMMIT`. A table's changes must be netted. A table or a query that has this
    /// commit from a checkpoint is passed over.
    pub fn prepare(number: u64, changes: Vec<(Arc<Feed>, Vec<ChangeBatch>)>) -> Result<Self> {
        let mut commit = Self { number, changes, reached: BTreeMap::new() };
        let mut unvisited: Vec<_> =
            commit.changes.iter().map(|(feed, batches)| (feed.clone(), Some(batches.clone()))).collect();
        while let Some((feed, batches)) = unvisited.pop() {
            for subscriber in &feed.state.lock().subscribers {
                let is_reached = |query: &Arc<Query>| !query.is_hosted() && query.had_commits.get() < Some(&number);
                let Some(query) = subscriber.running().filter(is_reached) else { continue };
                query.members().iter().for_each(|member| _ = commit.reach(member, &mut unvisited));
                let delivery = commit.reach(&query, &mut unvisited);
                match &batches {
                    Some(batches) => delivery
                        .parts
                        .extend(subscriber.project(batches)?.into_iter().map(|part| (subscriber.source, part))),
                    None => delivery.awaiting.push(subscriber.source),
                }
            }
        }
        Ok(commit)
    }

    fn reach(
        &mut self,
        query: &Arc<Query>,
        unvisited: &mut Vec<(Arc<Feed>, Option<Vec<ChangeBatch>>)>,
    ) -> &mut Delivery {
        let (_, delivery) = self.reached.entry((query.shared_join.is_none(), query.number)).or_insert_with(|| {
            unvisited.extend(query.sink.feed().map(|feed| (feed.clone(), None)));
            (query.clone(), Delivery { commit: Some(self.number), ..Delivery::default() })
        });
        delivery
    }

    /// Says that it comes from the log, and was first made at this time.
    pub fn replayed_from(mut self, time: Option<RunTime>) -> Self {
        self.reached.values_mut().for_each(|(_, delivery)| delivery.logged = time);
        self
    }

    /// The tables and streams that it changes, and the views that it reaches.
    pub fn feeds(&self) -> impl Iterator<Item = &Arc<Feed>> {
        let views = self.reached.values().filter_map(|(query, _)| query.sink.feed());
        self.changes.iter().map(|(feed, _)| feed).chain(views)
    }

    /// Whether it should wait, for a reader that is far behind or one that is about to start.
    pub fn is_held_up(&self) -> bool {
        self.feeds().any(|feed| feed.backlog.is_spent() || feed.commit_pauses.load(SeqCst) > 0)
    }

    /// Until its tables have [applied](TableChanges::apply) it, nobody may read them or write to them.
    pub fn announce(self) -> Announced {
        let mut tables = TableChanges(Vec::new());
        for (feed, changes) in &self.changes {
            let mut state = feed.state.lock();
            if state.rows.is_some() && state.count < self.number {
                state.has_unapplied_commit = true;
                tables.0.push((feed.clone(), changes.clone()));
            }
        }
        let mut background = Vec::new();
        // Readers first, so that each awaits a view before that view can answer.
        for (query, mut delivery) in self.reached.into_values().rev() {
            let bytes = delivery.parts.iter().map(|(_, changes)| changes.bytes()).sum();
            delivery.leases.extend(self.changes.iter().map(|(feed, _)| query.lease(feed, bytes)));
            if let Some(view) = query.sink.feed() {
                view.last_announced.store(self.number, SeqCst);
            }
            let mut intake = query.intake.lock();
            if !query.control.is_stopped() {
                intake.announce(delivery);
            }
            drop(intake);
            query.control.wake();
            background.extend((!query.sink.has_client()).then_some(query));
        }
        Announced { number: self.number, queries: background, tables }
    }
}

pub struct Announced {
    pub number: u64,
    /// The views and sinks that are to show it.
    pub queries: Vec<Arc<Query>>,
    pub tables: TableChanges,
}

/// What a commit that has been announced has yet to do to its tables' rows.
#[must_use]
pub struct TableChanges(Vec<(Arc<Feed>, Vec<ChangeBatch>)>);

impl TableChanges {
    pub fn take_long(&self) -> bool {
        let batches = || self.0.iter().flat_map(|(_, batches)| batches);
        let stores = self.0.iter().filter_map(|(feed, _)| feed.store());
        let rows = batches().map(ChangeBatch::len).chain(stores.map(|store| store.rows_to_compact())).sum();
        is_long_step(rows, batches().map(ChangeBatch::bytes).sum())
    }

    pub fn apply(mut self) -> Result<()> {
        uninterrupted(|| {
            self.0.iter_mut().try_for_each(|(feed, changes)| {
                let _changing = feed.changing.lock();
                feed.store().map_or(Ok(()), |rows| rows.apply_netted(std::mem::take(changes)))
            })
        })
    }
}

impl Drop for TableChanges {
    fn drop(&mut self) {
        for (feed, _) in &self.0 {
            feed.state.lock().has_unapplied_commit = false;
            feed.commit_applied.notify_all();
        }
    }
}
