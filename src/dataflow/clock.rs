//! The engine's one clock.
//!
//! Every change to a collection belongs to an *epoch*: a commit is one, and so is what a view makes of its own input. An
//! epoch is announced at once to every query that it can reach, also through views. Each then waits until all its inputs
//! have said how the epoch changed them, and takes that in one step. So a query that joins a table to a view of it never
//! sees one ahead of the other.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::collection::{Collection, Read};
use super::errors::ErrorSummary;
use super::query::Query;
use super::scheduler::Delivery;
use crate::common::error::Result;
use crate::persist::RunTime;
use crate::repr::change::{ChangeBatch, Epoch};
use crate::state::Transition;

/// Nothing has changed by this epoch.
pub const FIRST_EPOCH: Epoch = 1;

const MAX_HELD_BYTES: usize = 8 << 20;

pub struct Clock(Mutex<Now>);

/// While it is locked, no epoch is half announced. It is locked before any collection or query.
pub struct Now {
    /// The last that was announced.
    pub epoch: Epoch,
    /// The log's number for the last commit that was announced.
    pub logged: u64,
}

/// What one epoch does to one collection.
pub struct Update {
    pub collection: Arc<Collection>,
    /// There are none if they are [too many](Self::unread) to hold.
    pub changes: Vec<ChangeBatch>,
    /// There is none for a stream, nor for a table that has these changes from a checkpoint.
    pub transition: Option<Transition>,
}

impl Update {
    pub fn of_transition(collection: &Arc<Collection>, transition: Transition) -> Result<Self> {
        let (mut changes, mut bytes) = (Vec::new(), 0);
        for rows in transition.rows() {
            bytes += changes.push_mut(rows?).bytes();
            if bytes > MAX_HELD_BYTES {
                changes.clear();
                break;
            }
        }
        changes.retain(|changes| !changes.is_empty());
        Ok(Self { collection: collection.clone(), changes, transition: Some(transition) })
    }

    /// Its transition, if whoever needs its changes must read them from that.
    pub fn unread(&self) -> Option<&Transition> {
        self.transition.as_ref().filter(|transition| self.changes.is_empty() && transition.has_rows())
    }

    pub fn rows(&self) -> impl Iterator<Item = Result<ChangeBatch>> {
        self.changes.iter().cloned().map(Ok).chain(self.unread().into_iter().flat_map(Transition::rows))
    }
}

/// A table, and what then keeps it from being read.
pub type TableErrors = (Arc<Collection>, Option<Arc<ErrorSummary>>);

/// Updates that take effect together.
#[derive(Default)]
pub struct Commit {
    pub updates: Vec<Update>,
    /// For the tables of a source.
    pub errors: Vec<TableErrors>,
    /// Its number in the log. A query whose checkpoint has it is passed over.
    pub logged: Option<u64>,
    /// If it is replayed from the log, when it was made.
    pub replayed_from: Option<RunTime>,
}

pub struct Announced {
    pub epoch: Epoch,
    /// The views and sinks that are to show it.
    pub queries: Vec<Arc<Query>>,
}

impl Default for Clock {
    fn default() -> Self {
        Self(Mutex::new(Now { epoch: FIRST_EPOCH, logged: 0 }))
    }
}

impl Clock {
    pub fn lock(&self) -> MutexGuard<'_, Now> {
        self.0.lock()
    }

    /// Reads collections as of one epoch, which is not before `least`. That is the last which all of them have
    /// completed, unless one has changed since, and then it is the present one.
    pub fn read(&self, collections: &[Arc<Collection>], least: Epoch) -> Vec<Read> {
        if let [only] = collections {
            return vec![only.read(least.max(only.since()))];
        }
        let now = self.lock();
        let changed = collections.iter().map(|collection| collection.since()).fold(least, Epoch::max);
        let are_complete = collections.iter().all(|collection| collection.has_completed(changed));
        let epoch = if are_complete { changed } else { now.epoch };
        collections.iter().map(|collection| collection.read(epoch)).collect()
    }
}

impl Now {
    /// Begins the next epoch.
    pub(super) fn next_epoch(&mut self) -> Announcement<'_> {
        self.epoch += 1;
        Announcement { now: self, logged: None, reached: BTreeMap::new() }
    }

    pub fn announce(&mut self, Commit { updates, errors, logged, replayed_from }: Commit) -> Announced {
        self.logged = self.logged.max(logged.unwrap_or(0));
        let mut announcement = Announcement { logged, ..self.next_epoch() };
        for (table, errors) in &errors {
            table.announce_errors(errors, &mut announcement);
        }
        for update @ Update { collection, changes, transition } in &updates {
            let unread = update.unread();
            for (query, subscriber) in collection.subscribers() {
                match (announcement.reach(&query), unread) {
                    (Some(delivery), Some(unread)) => subscriber.add_unread_to(delivery, &query, collection, unread),
                    (Some(delivery), None) => {
                        subscriber.add_to(delivery, &query, collection, (changes, transition.as_ref()))
                    }
                    (None, _) => {}
                }
            }
        }
        for (_, delivery) in announcement.reached.values_mut() {
            delivery.logged = replayed_from;
        }
        let announced = announcement.send();
        // Last, so that whoever reads these finds that the views have yet to show the epoch.
        for Update { collection, transition, .. } in updates {
            if let Some(transition) = transition {
                collection.advance(transition.new, announced.epoch);
            }
        }
        for (table, _) in errors {
            table.show_errors(announced.epoch);
        }
        announced
    }
}

/// An epoch on its way to the queries that it reaches.
pub(super) struct Announcement<'a> {
    now: &'a mut Now,
    logged: Option<u64>,
    /// By their numbers.
    reached: BTreeMap<u64, (Arc<Query>, Delivery)>,
}

impl Announcement<'_> {
    /// What `query` is to be given, unless it has the epoch already. If it is a view, the epoch
    /// reaches its readers too.
    pub(super) fn reach(&mut self, query: &Arc<Query>) -> Option<&mut Delivery> {
        let mut unvisited = Vec::new();
        if !self.visit(query, &mut unvisited) {
            return None;
        }
        while let Some(view) = unvisited.pop() {
            for (reader, subscriber) in view.subscribers() {
                if self.visit(&reader, &mut unvisited) {
                    self.delivery_to(&reader)?.awaiting.push(subscriber.source);
                }
            }
        }
        self.delivery_to(query)
    }

    fn delivery_to(&mut self, query: &Query) -> Option<&mut Delivery> {
        self.reached.get_mut(&query.number).map(|(_, delivery)| delivery)
    }

    /// Tells whether the epoch is for this query.
    fn visit(&mut self, query: &Arc<Query>, unvisited: &mut Vec<Arc<Collection>>) -> bool {
        if self.logged.is_some_and(|logged| query.had_commits.get() >= Some(&logged)) {
            return false;
        }
        self.reached.entry(query.number).or_insert_with(|| {
            unvisited.extend(query.sink.collection().cloned());
            (query.clone(), Delivery { commit: Some(self.now.epoch), ..Delivery::default() })
        });
        true
    }

    pub(super) fn send(self) -> Announced {
        let epoch = self.now.epoch;
        let mut queries = Vec::new();
        for (query, delivery) in self.reached.into_values() {
            if let Some(view) = query.sink.collection() {
                view.expect(epoch);
            }
            let mut scheduler = query.scheduler.lock();
            if !query.control.is_stopped() {
                scheduler.announce(delivery);
            }
            drop(scheduler);
            query.control.wake();
            if !query.sink.has_client() {
                queries.push(query);
            }
        }
        Announced { epoch, queries }
    }
}
