//! Keeps a table's or a view's rows, and passes its changes to the queries that read it.

mod commit;
mod missed;

pub use commit::Commit;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::control::{Budget, Status};
use super::intake::FIRST_COMMIT;
use super::query::Subscriber;
use crate::change::ChangeBatch;
use crate::error::{Error, Result};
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
            Status::Cancelled => Some(Error::dropped(&self.name)),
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
