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
use crate::sqlstate::SqlState;
use crate::state::{Account, Snapshot};
use crate::state::{IndexSpec, Matching, Store, StoreSpec};

pub struct Feed {
    pub name: String,
    /// The changes that readers have been given and have not taken.
    pub(super) backlog: Arc<Budget>,
    state: Mutex<State>,
}

struct State {
    /// `None` for a stream, which keeps no rows.
    rows: Option<Arc<Store>>,
    /// For a table, the last commit that a checkpoint has given it. For a view, how often it has changed.
    count: u64,
    subscribers: Vec<Subscriber>,
    /// How a view's query stands.
    status: Status,
}

impl Feed {
    pub fn stream(name: &str) -> Arc<Self> {
        Self::new(name, None)
    }

    /// A table or a view. `key` may be empty.
    pub fn keeping(
        name: &str,
        schema: &SchemaRef,
        retracts: bool,
        key: &[usize],
        account: &Account,
    ) -> Result<Arc<Self>> {
        let schema = crate::types::nullable(schema);
        let key = (!key.is_empty())
            .then(|| IndexSpec { parts: key.iter().map(|&column| (column, Matching::Equal)).collect() });
        let spec = if retracts {
            StoreSpec::retracting(schema, Vec::new(), key, Default::default())
        } else {
            StoreSpec::append_only(schema)
        };
        Ok(Self::new(name, Some(Arc::new(Store::new(&spec, account)?))))
    }

    fn new(name: &str, rows: Option<Arc<Store>>) -> Arc<Self> {
        let state = Mutex::new(State { rows, count: 0, subscribers: Vec::new(), status: Status::Running });
        Arc::new(Self { name: name.to_owned(), backlog: Arc::default(), state })
    }

    pub fn store(&self) -> Option<Arc<Store>> {
        self.state.lock().rows.clone()
    }

    /// For a view, a number that changes whenever its rows do.
    pub fn publications(&self) -> u64 {
        self.state.lock().count
    }

    /// Goes on from a checkpoint: for a table, from this commit, and for a view, from so many publications.
    pub fn count_from(&self, count: u64) {
        self.state.lock().count = count;
    }

    /// The given columns of its rows as they now stand. A stream has none.
    pub fn snapshot(&self, columns: &[usize]) -> Result<Option<Snapshot>> {
        self.snapshot_of(&self.state.lock(), columns)
    }

    fn snapshot_of(&self, state: &State, columns: &[usize]) -> Result<Option<Snapshot>> {
        self.failure(&state.status).map_or(Ok(()), Err)?;
        state.rows.as_ref().map(|rows| rows.snapshot(columns)).transpose()
    }

    /// Why a view cannot be read, if that is so.
    pub fn check(&self) -> Result<()> {
        self.failure(&self.state.lock().status).map_or(Ok(()), Err)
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
            Status::Cancelled => Some(Error::new(format!("`{}` was dropped", self.name)).of(SqlState::UnknownRelation)),
        }
    }

    pub(super) fn subscribe(&self, subscriber: Subscriber, is_resumed: bool) -> Result<()> {
        let mut state = self.state.lock();
        let snapshot = if is_resumed { None } else { self.snapshot_of(&state, &subscriber.columns)? };
        if let Some(query) = subscriber.running() {
            let rows = snapshot.map_or(Ok(Vec::new()), |rows| rows.collect_within(&query.account))?;
            let mut intake = query.intake.lock();
            intake.prime(subscriber.source, rows);
            if matches!(state.status, Status::Finished) {
                intake.end_feed(subscriber.source);
            }
        }
        state.subscribers.retain(|subscriber| subscriber.running().is_some_and(|query| !query.is_hosted()));
        state.subscribers.push(subscriber);
        Ok(())
    }

    /// Applies one epoch of a view's netted changes, and passes them on.
    pub(super) fn publish(&self, changes: Vec<ChangeBatch>, commit: Option<u64>) -> Result<()> {
        let (mut state, commit) = (self.state.lock(), commit.filter(|&commit| commit != FIRST_COMMIT));
        state.rows.iter().try_for_each(|rows| rows.apply_netted(changes.clone()))?;
        let is_news = commit.is_some() || !changes.is_empty();
        state.count += u64::from(changes.iter().any(|changes| !changes.is_empty()));
        for subscriber in state.subscribers.iter().filter(|_| is_news) {
            if let Some(query) = subscriber.running() {
                let changes = subscriber.project(&changes)?;
                let lease = query.lease(self, changes.iter().map(ChangeBatch::bytes).sum());
                let mut intake = query.intake.lock();
                if !query.control.is_stopped() {
                    intake.receive(subscriber.source, &changes, commit, lease);
                }
                drop(intake);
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
            state.rows.take_if(|_| matches!(status, Status::Failed(_)));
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
    pub number: u64,
    pub changes: Vec<(Arc<Feed>, Vec<ChangeBatch>)>,
    /// Every query that it reaches, each after those that it reads: the hosts of shared joins, and then the rest by number.
    reached: BTreeMap<(bool, u64), (Arc<Query>, Delivery)>,
}

impl Commit {
    /// Numbers rise from after [`FIRST_COMMIT`]. A table's changes must be netted. A table or a query that has this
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

    /// Whether a reader is so far behind that the commit should wait.
    pub fn is_held_up(&self) -> bool {
        let views = self.reached.values().filter_map(|(query, _)| query.sink.feed());
        self.changes.iter().map(|(feed, _)| feed).chain(views).any(|feed| feed.backlog.is_spent())
    }

    /// Gives the commit's number, and the views and sinks that are to show it.
    pub fn apply(self) -> Result<(u64, Vec<Arc<Query>>)> {
        for (feed, changes) in &self.changes {
            let state = feed.state.lock();
            state
                .rows
                .iter()
                .filter(|_| state.count < self.number)
                .try_for_each(|rows| rows.apply_netted(changes.clone()))?;
        }
        let mut background = Vec::new();
        // Readers first, so that each awaits a view before that view can answer.
        for (query, mut delivery) in self.reached.into_values().rev() {
            let bytes = delivery.parts.iter().map(|(_, changes)| changes.bytes()).sum();
            delivery.leases.extend(self.changes.iter().map(|(feed, _)| query.lease(feed, bytes)));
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
