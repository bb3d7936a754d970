//! Keeps a table's or a view's rows, and passes its changes to the queries that read it.

mod commit;
mod missed;

pub use commit::{Announced, Commit, TableChanges};

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::{Condvar, Mutex};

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
    /// Held while its rows change or are read, which can take long. It is locked before `state`, which never does.
    changing: Mutex<()>,
    state: Mutex<State>,
    commit_applied: Condvar,
    /// For a view, the last commit that has reached its query.
    last_announced: AtomicU64,
    commit_pauses: AtomicUsize,
}

/// No commit that would reach a view is made until this is dropped.
pub struct CommitPause(Arc<Feed>);

impl Drop for CommitPause {
    fn drop(&mut self) {
        self.0.commit_pauses.fetch_sub(1, SeqCst);
    }
}

struct State {
    /// `None` for a stream, which keeps no rows.
    rows: Option<Arc<Store>>,
    /// For a table, the last commit that a checkpoint has given it. For a view, how often it has changed.
    count: u64,
    /// Whether a table's rows lack a commit that has been announced.
    has_unapplied_commit: bool,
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
        let state = Mutex::new(State {
            rows,
            count: 0,
            has_unapplied_commit: false,
            subscribers: Vec::new(),
            status: Status::Running,
        });
        Arc::new(Self {
            name: name.to_owned(),
            backlog: Arc::default(),
            changing: Mutex::default(),
            state,
            commit_applied: Condvar::new(),
            last_announced: AtomicU64::new(0),
            commit_pauses: AtomicUsize::new(0),
        })
    }

    pub fn last_announced(&self) -> u64 {
        self.last_announced.load(SeqCst)
    }

    pub fn pause_commits(self: &Arc<Self>) -> CommitPause {
        self.commit_pauses.fetch_add(1, SeqCst);
        CommitPause(self.clone())
    }

    /// Waits at most for `patience` while its rows are changing, and tells whether they can be read.
    pub fn await_changes_applied(&self, patience: Duration) -> bool {
        self.await_commit_applied(patience) && self.changing.try_lock_for(patience).is_some()
    }

    /// Waits at most for `patience`, and tells whether a table's rows have every commit that has been announced.
    pub fn await_commit_applied(&self, patience: Duration) -> bool {
        let mut state = self.state.lock();
        self.commit_applied.wait_while_for(&mut state, |state| state.has_unapplied_commit, patience);
        !state.has_unapplied_commit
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
        let _unchanging = self.changing.lock();
        self.readable_store()?.map(|rows| rows.snapshot(columns)).transpose()
    }

    fn readable_store(&self) -> Result<Option<Arc<Store>>> {
        let state = self.state.lock();
        self.failure(&state.status).map_or_else(|| Ok(state.rows.clone()), Err)
    }

    /// Why a view cannot be read, if that is so.
    pub fn check(&self) -> Result<()> {
        self.failure(&self.state.lock().status).map_or(Ok(()), Err)
    }

    /// The given columns of the table's row with the same primary key as `row`, if it has one.
    pub fn row_like(&self, row: &RecordBatch, columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        let _unchanging = self.changing.lock();
        let Some(stored) = self.store() else { return Ok(Vec::new()) };
        stored.gather(&stored.find(row)?.into_iter().flatten().collect::<Vec<_>>(), columns)
    }

    /// For each of `rows`, whether the table has a row with its primary key.
    pub fn has_keys(&self, rows: &RecordBatch) -> Result<Vec<bool>> {
        let _unchanging = self.changing.lock();
        match self.store() {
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
        let Some(query) = subscriber.running() else { return Ok(()) };
        let source = subscriber.source;
        let unchanging = self.changing.lock();
        let stored = if is_resumed { None } else { self.readable_store()? };
        let snapshot = stored.map(|rows| rows.snapshot(&subscriber.columns)).transpose()?;
        let mut state = self.state.lock();
        match self.failure(&state.status) {
            // It has stopped since its rows were read.
            Some(error) if !is_resumed => return Err(error),
            _ if matches!(state.status, Status::Finished) => query.intake.lock().end_feed(source),
            _ => {}
        }
        state.subscribers.retain(|subscriber| subscriber.running().is_some_and(|query| !query.is_hosted()));
        state.subscribers.push(subscriber);
        drop((state, unchanging));
        let rows = snapshot.map_or(Ok(Vec::new()), |rows| rows.collect_within(&query.account))?;
        query.intake.lock().prime(source, rows);
        Ok(())
    }

    /// Applies one epoch of a view's netted changes, and passes them on.
    pub(super) fn publish(&self, changes: Vec<ChangeBatch>, commit: Option<u64>) -> Result<()> {
        let commit = commit.filter(|&commit| commit != FIRST_COMMIT);
        let _changing = self.changing.lock();
        if let Some(rows) = self.store() {
            rows.check_room_for(&changes)?;
            rows.apply_netted(changes.clone())?;
        }
        let mut state = self.state.lock();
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
