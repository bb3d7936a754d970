//! Keeps a table's or a view's rows, and passes its changes to the queries that read it.
//!
//! A commit is announced at once to every query that it can reach, also through views. Each then
//! waits until all its inputs have said how the commit changed them, and takes that as one epoch.
//! So a query that joins a table to a view of it never sees one ahead of the other.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::control::{Budget, Status};
use super::intake::{Delivery, FIRST_COMMIT};
use super::query::{Query, Subscriber};
use crate::change::ChangeBatch;
use crate::error::{Error, Result};
use crate::state::{IndexSpec, Matching, Store, StoreSpec};

pub struct Feed {
    name: String,
    /// The changes that readers have been given and have not taken.
    pub(super) backlog: Arc<Budget>,
    state: Mutex<State>,
}

struct State {
    /// `None` for a stream, which keeps no rows.
    rows: Option<Store>,
    subscribers: Vec<Subscriber>,
    /// How a view's query stands.
    status: Status,
}

impl Feed {
    pub fn stream(name: &str) -> Arc<Self> {
        Self::new(name, None)
    }

    /// A table or a view. `key` may be empty.
    pub fn keeping(name: &str, schema: &SchemaRef, retracts: bool, key: &[usize]) -> Result<Arc<Self>> {
        let schema = crate::types::nullable(schema);
        let key = (!key.is_empty())
            .then(|| IndexSpec { parts: key.iter().map(|&column| (column, Matching::Equal)).collect() });
        let spec = if retracts {
            StoreSpec::retracting(schema, Vec::new(), key, Default::default())
        } else {
            StoreSpec::append_only(schema)
        };
        Ok(Self::new(name, Some(Store::new(&spec)?)))
    }

    fn new(name: &str, rows: Option<Store>) -> Arc<Self> {
        let state = Mutex::new(State { rows, subscribers: Vec::new(), status: Status::Running });
        Arc::new(Self { name: name.to_owned(), backlog: Arc::default(), state })
    }

    /// The given columns of its rows as they now stand.
    pub fn snapshot(&self, columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        self.snapshot_of(&self.state.lock(), columns)
    }

    fn snapshot_of(&self, state: &State, columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        if let Some(error) = self.failure(&state.status) {
            return Err(error);
        }
        state.rows.as_ref().map_or(Ok(Vec::new()), |rows| rows.snapshot(columns))
    }

    /// The given columns of the table's row with the same primary key as `row`, if it has one.
    pub fn row_like(&self, row: &RecordBatch, columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        let state = self.state.lock();
        let Some(stored) = &state.rows else { return Ok(Vec::new()) };
        stored.gather(&stored.find(row)?.into_iter().flatten().collect::<Vec<_>>(), columns)
    }

    /// For each of `rows`, whether the table has a row with its primary key.
    pub fn has_keys(&self, rows: &RecordBatch) -> Result<Vec<bool>> {
        match &self.state.lock().rows {
            Some(stored) => Ok(stored.find(rows)?.iter().map(Option::is_some).collect()),
            None => Ok(vec![false; rows.num_rows()]),
        }
    }

    fn failure(&self, status: &Status) -> Option<Error> {
        match status {
            Status::Running | Status::Finished => None,
            Status::Failed(error) => Some(error.clone().context(format!("view `{}` failed", self.name))),
            Status::Cancelled => Some(Error::new(format!("`{}` was dropped", self.name))),
        }
    }

    pub(super) fn subscribe(&self, subscriber: Subscriber) -> Result<()> {
        let mut state = self.state.lock();
        let rows = self.snapshot_of(&state, &subscriber.columns)?;
        if let Some(query) = subscriber.running() {
            let mut intake = query.intake.lock();
            intake.prime(subscriber.source, rows);
            if matches!(state.status, Status::Finished) {
                intake.end_feed(subscriber.source);
            }
        }
        state.subscribers.retain(|subscriber| subscriber.running().is_some());
        state.subscribers.push(subscriber);
        Ok(())
    }

    /// Applies one epoch of a view's netted changes, and passes them on.
    pub(super) fn publish(&self, changes: Vec<ChangeBatch>, commit: Option<u64>) -> Result<()> {
        let (state, commit) = (self.state.lock(), commit.filter(|&commit| commit != FIRST_COMMIT));
        state.rows.iter().try_for_each(|rows| rows.apply_netted(changes.clone()))?;
        for subscriber in state.subscribers.iter().filter(|_| commit.is_some() || !changes.is_empty()) {
            if let Some(query) = subscriber.running() {
                let changes = subscriber.project(&changes)?;
                let lease = self.backlog.lease(changes.iter().map(ChangeBatch::bytes).sum());
                query.intake.lock().receive(subscriber.source, &changes, commit, lease);
                query.control.wake();
            }
        }
        Ok(())
    }

    /// Ends the feed. Its readers go on if it has finished, and otherwise fail.
    pub fn close(&self, status: &Status) {
        let subscribers = {
            let mut state = self.state.lock();
            state.status = status.clone();
            std::mem::take(&mut state.subscribers)
        };
        for (subscriber, query) in subscribers.iter().filter_map(|subscriber| Some((subscriber, subscriber.running()?)))
        {
            match self.failure(status) {
                Some(error) => query.fail(error),
                None => query.intake.lock().end_feed(subscriber.source),
            }
            query.control.wake();
        }
    }
}

/// Changes to tables and streams that take effect together. No two commits may overlap.
pub struct Commit {
    number: u64,
    changes: Vec<(Arc<Feed>, Vec<ChangeBatch>)>,
    /// Every query that it reaches, by number.
    reached: BTreeMap<u64, (Arc<Query>, Delivery)>,
}

impl Commit {
    /// `earlier` is how many commits came before. A table's changes must be netted.
    pub fn prepare(earlier: u64, changes: Vec<(Arc<Feed>, Vec<ChangeBatch>)>) -> Result<Self> {
        let mut commit = Self { number: FIRST_COMMIT + earlier + 1, changes, reached: BTreeMap::new() };
        let mut unvisited: Vec<_> =
            commit.changes.iter().map(|(feed, batches)| (feed.clone(), Some(batches.clone()))).collect();
        while let Some((feed, batches)) = unvisited.pop() {
            for subscriber in &feed.state.lock().subscribers {
                let Some(query) = subscriber.running() else { continue };
                let (_, delivery) = commit.reached.entry(query.number).or_insert_with(|| {
                    unvisited.extend(query.sink.feed().map(|feed| (feed.clone(), None)));
                    (query.clone(), Delivery { commit: Some(commit.number), ..Delivery::default() })
                });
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

    /// Whether a reader is so far behind that the commit should wait.
    pub fn is_held_up(&self) -> bool {
        let views = self.reached.values().filter_map(|(query, _)| query.sink.feed());
        self.changes.iter().map(|(feed, _)| feed).chain(views).any(|feed| feed.backlog.is_spent())
    }

    /// Gives the commit's number, and the views and sinks that are to show it.
    pub fn apply(self) -> Result<(u64, Vec<Arc<Query>>)> {
        for (feed, changes) in &self.changes {
            feed.state.lock().rows.iter().try_for_each(|rows| rows.apply_netted(changes.clone()))?;
        }
        let mut background = Vec::new();
        // Readers first, so that each awaits a view before that view can answer.
        for (query, mut delivery) in self.reached.into_values().rev() {
            let bytes = delivery.parts.iter().map(|(_, changes)| changes.bytes()).sum();
            delivery.leases.extend(self.changes.iter().map(|(feed, _)| feed.backlog.lease(bytes)));
            let mut intake = query.intake.lock();
            if !query.control.is_stopped() {
                intake.announce(delivery);
            }
            drop(intake);
            query.control.wake();
            background.extend((!query.sink.has_client()).then_some(query));
        }
        Ok((self.number, background))
    }
}
