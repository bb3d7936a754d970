//! A table, a materialized view or a stream that INSERT feeds: its rows, how far they are complete, and who follows them.
//!
//! A table shows an epoch as soon as it is announced. A view *expects* it until its query has worked it in, and meanwhile
//! can be read as of the epoch before.

mod missed;
mod reading;
mod resuming;
mod saving;
mod subscribers;

pub use reading::{Read, Seen};
pub(super) use subscribers::Subscriber;

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::clock::{Clock, Commit, FIRST_EPOCH, Update};
use super::control::{Budget, Status};
use super::errors::ErrorSummary;
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::memory::Account;
use crate::common::thread::spawn_thread;
use crate::common::work::is_long_step;
use crate::plan::IndexSpec;
use crate::repr::change::{ChangeBatch, Epoch};
use crate::repr::time::{BEGINNING, Time};
use crate::state::{Identity, IndexLease, Version, VersionedStore};

pub struct Collection {
    name: Mutex<String>,
    /// The changes that readers have been given and have not taken.
    pub(super) backlog: Arc<Budget>,
    state: Mutex<State>,
}

struct State {
    /// `None` for a stream, which keeps no rows, and for a view that has failed.
    rows: Option<Rows>,
    /// The epochs that a view has yet to show, oldest first.
    expected: VecDeque<Epoch>,
    /// The last commit that returned without waiting for it. No read is from before that.
    owed: Epoch,
    /// Reads that wait for it to show an epoch.
    waiting: Vec<(Epoch, flume::Sender<Seen>)>,
    /// For a table, the last commit that a checkpoint has given it.
    saved_commit: u64,
    subscribers: Vec<Arc<Subscriber>>,
    /// How a view's query stands.
    status: Status,
    /// That of a view with an event time, as of its latest rows.
    watermark: Time,
}

impl State {
    /// A watermark that comes with no rows is only noted, unless a subscriber follows it.
    fn must_tell_of(&mut self, watermark: Time) -> bool {
        let is_followed = self.subscribers.iter().any(|subscriber| subscriber.follows_time);
        if !is_followed {
            self.watermark = self.watermark.max(watermark);
        }
        watermark > self.watermark
    }
}

struct Rows {
    store: Arc<VersionedStore>,
    /// As its subscribers know them. That can be partway into the first epoch that it expects.
    latest: Version,
    /// As of the last epoch that is complete.
    readable: Version,
    /// The epoch since which `readable` has held.
    changed_in: Epoch,
    /// The errors that stand beside `latest`, and beside `readable`.
    latest_errors: Option<Arc<ErrorSummary>>,
    readable_errors: Option<Arc<ErrorSummary>>,
}

impl Collection {
    pub fn stream(name: &str) -> Arc<Self> {
        Self::new(name, None)
    }

    /// `primary_key` may be empty.
    pub fn table(name: &str, schema: &SchemaRef, primary_key: &[usize], account: &Account) -> Result<Arc<Self>> {
        let key = primary_key.to_vec();
        Self::keeping(
            name,
            schema,
            if key.is_empty() { Identity::Values(key) } else { Identity::PrimaryKey(key) },
            account,
        )
    }

    /// `key` may be empty. If it is not, it is indexed, and few rows may share a value of it.
    pub fn view(name: &str, schema: &SchemaRef, retracts: bool, key: &[usize], account: &Account) -> Result<Arc<Self>> {
        match retracts {
            true => Self::keeping(name, schema, Identity::Values(key.to_vec()), account),
            false => Self::keeping(name, schema, Identity::AppendOnly(key.to_vec()), account),
        }
    }

    fn keeping(name: &str, schema: &SchemaRef, identity: Identity, account: &Account) -> Result<Arc<Self>> {
        let store = VersionedStore::new(crate::repr::types::nullable(schema), identity, account)?;
        let rows = Rows {
            latest: store.head(),
            readable: store.head(),
            changed_in: FIRST_EPOCH,
            latest_errors: None,
            readable_errors: None,
            store,
        };
        Ok(Self::new(name, Some(rows)))
    }

    fn new(name: &str, rows: Option<Rows>) -> Arc<Self> {
        let state = Mutex::new(State {
            rows,
            expected: VecDeque::new(),
            owed: FIRST_EPOCH,
            waiting: Vec::new(),
            saved_commit: 0,
            subscribers: Vec::new(),
            status: Status::Running,
            watermark: BEGINNING,
        });
        Arc::new(Self { name: Mutex::new(name.to_owned()), backlog: Arc::default(), state })
    }

    pub fn name(&self) -> String {
        self.name.lock().clone()
    }

    pub fn rename(&self, name: &str) {
        name.clone_into(&mut self.name.lock());
    }

    pub fn store(&self) -> Option<Arc<VersionedStore>> {
        Some(self.state.lock().rows.as_ref()?.store.clone())
    }

    /// Those that a lookup can use now.
    pub fn indexes(&self) -> Vec<IndexSpec> {
        self.store().map_or_else(Vec::new, |store| store.indexes())
    }

    /// There is none unless it keeps rows.
    pub fn keep_index(&self, spec: IndexSpec) -> Option<IndexLease> {
        Some(self.store()?.keep_index(spec))
    }

    /// For a table, the last commit that a checkpoint has given it.
    pub fn saved_commit(&self) -> u64 {
        self.state.lock().saved_commit
    }

    pub fn set_saved_commit(&self, commit: u64) {
        self.state.lock().saved_commit = commit;
    }

    /// Why a view cannot be read, if that is so.
    pub fn check(&self) -> Result<()> {
        self.failure(&self.state.lock().status).map_or(Ok(()), Err)
    }

    fn failure(&self, status: &Status) -> Option<Error> {
        match status {
            Status::Running | Status::Finished => None,
            Status::Failed(error) if Relation::is_name_of_rows(&self.name()) => Some(error.clone()),
            Status::Failed(error) => Some(error.clone().context(format!("view `{}` failed", self.name()))),
            Status::Cancelled => Some(Error::dropped(&self.name())),
        }
    }

    /// Adds netted changes to a table that nobody else knows of yet.
    pub fn load(&self, changes: &[ChangeBatch]) -> Result<()> {
        let Some(store) = self.store() else { return Ok(()) };
        store.check_room_for(changes)?;
        self.advance(store.write(changes)?.finish().new, FIRST_EPOCH);
        Ok(())
    }

    pub(super) fn expect(&self, epoch: Epoch) {
        let mut state = self.state.lock();
        if matches!(state.status, Status::Running) {
            state.expected.push_back(epoch);
        }
    }

    /// Shows a version that ends an epoch.
    pub(super) fn advance(&self, version: Version, epoch: Epoch) {
        if let Some(rows) = &mut self.state.lock().rows {
            rows.latest = rows.store.renewed(version);
            rows.show_latest(epoch);
        }
    }

    /// Applies one step of a view's netted changes, and passes them on. If they end no epoch that it expects, they
    /// become part of the first that it does, or else an epoch of their own.
    pub(super) fn publish(
        self: &Arc<Self>,
        changes: Vec<ChangeBatch>,
        errors: Option<Arc<ErrorSummary>>,
        watermark: Time,
        ends: Option<Epoch>,
        clock: &Clock,
    ) -> Result<()> {
        let has_changes = changes.iter().any(|changes| !changes.is_empty());
        let is_news = has_changes || ends.is_some() || errors != self.latest_errors();
        let is_news = is_news || self.state.lock().must_tell_of(watermark);
        let Some(store) = self.store().filter(|_| is_news) else { return Ok(()) };
        store.check_room_for(&changes)?;
        let write = store.write(&changes)?;
        let mut now = clock.lock();
        let mut state = self.state.lock();
        if let Some(rows) = &mut state.rows {
            rows.latest_errors = errors;
        }
        state.watermark = state.watermark.max(watermark);
        if ends.is_none() && state.expected.is_empty() {
            drop(state);
            let update = Update { collection: self.clone(), changes, transition: Some(write.finish()) };
            now.announce(Commit { updates: vec![update], ..Commit::default() });
        } else {
            let transition = write.finish_pinned(ends.is_none());
            if let Some(rows) = &mut state.rows {
                rows.latest = transition.new.clone();
            }
            if let Some(epoch) = ends {
                while state.expected.pop_front_if(|first| *first <= epoch).is_some() {}
                self.complete(&mut state, epoch);
            }
            let next = state.expected.front().copied();
            drop(state);
            self.pass_on(&changes, &transition, next);
        }
        drop(now);
        match ends.is_some() || self.state.lock().expected.is_empty() {
            true => self.compact(),
            false => Ok(()),
        }
    }

    fn latest_errors(&self) -> Option<Arc<ErrorSummary>> {
        self.state.lock().rows.as_ref()?.latest_errors.clone()
    }

    /// Has a table's readers find the errors that have been announced.
    pub(super) fn show_errors(&self, epoch: Epoch) {
        if let Some(rows) = &mut self.state.lock().rows {
            rows.show_latest(epoch);
        }
    }

    /// Those that stood beside the rows that a checkpoint has given it.
    pub(super) fn restore_errors(&self, errors: Option<Arc<ErrorSummary>>) {
        if let Some(rows) = &mut self.state.lock().rows {
            rows.latest_errors.clone_from(&errors);
            rows.readable_errors = errors;
        }
    }

    /// Shows the latest rows, also to the reads that no longer need to wait.
    fn complete(&self, state: &mut State, epoch: Epoch) {
        if let Some(rows) = &mut state.rows {
            rows.show_latest(epoch);
        }
        let next = state.expected.front().copied();
        let ready: Vec<_> = state.waiting.extract_if(.., |(least, _)| next.is_none_or(|next| next > *least)).collect();
        for (_, reader) in ready {
            let _ = reader.send(self.seen(state));
        }
    }

    /// Frees its dead rows if they are many. Copying many live ones is left to another thread.
    pub fn compact(self: &Arc<Self>) -> Result<()> {
        let Some(store) = self.store().filter(|store| store.wants_compaction() && !store.is_compacting()) else {
            return Ok(());
        };
        let is_long = is_long_step(store.head().rows(), 0);
        let collection = self.clone();
        let compact = move || {
            store.compact()?;
            collection.renew();
            Ok(())
        };
        match is_long {
            // After an error the rows are as they were, and the next write tries again.
            true => spawn_thread("compaction", move || drop(compact())).map(drop),
            false => compact(),
        }
    }

    /// Lets go of the generation that a compaction has replaced.
    fn renew(&self) {
        let mut state = self.state.lock();
        let Some(rows) = &mut state.rows else { return };
        let renewed = [&rows.latest, &rows.readable].map(|version| rows.store.renewed(version.clone()));
        let old = [rows.latest.clone(), rows.readable.clone()];
        [rows.latest, rows.readable] = renewed;
        // Freed without the lock, which readers need.
        drop(state);
        drop(old);
        for (query, subscriber) in self.subscribers() {
            if query.imports(subscriber.source) {
                query.control.wake();
            }
        }
    }

    /// Ends the collection. Its readers go on if it has finished, and otherwise fail.
    pub fn close(&self, status: &Status) {
        let mut state = self.state.lock();
        let subscribers = std::mem::take(&mut state.subscribers);
        state.status = status.clone();
        let last = state.expected.drain(..).next_back();
        let rows = state.rows.take_if(|_| matches!(status, Status::Failed(_)));
        self.complete(&mut state, last.unwrap_or(FIRST_EPOCH));
        drop(state);
        drop(rows);
        for subscriber in subscribers {
            let Some(query) = subscriber.running() else { continue };
            match self.failure(status) {
                Some(error) => query.fail(error),
                None => query.scheduler.lock().end_collection(subscriber.source),
            }
            query.control.wake();
        }
    }
}

impl Rows {
    fn show_latest(&mut self, epoch: Epoch) {
        if !self.readable.has_rows_of(&self.latest) || self.readable_errors != self.latest_errors {
            self.changed_in = self.changed_in.max(epoch);
        }
        self.readable = self.latest.clone();
        self.readable_errors.clone_from(&self.latest_errors);
    }
}
