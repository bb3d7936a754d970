//! Lets commits share syncs of the log.
//!
//! A commit is appended and queued. One thread at a time syncs the log, and announces all that this covers, in order. That
//! is a session's own thread if it finds no sync under way, and one of the pool for the commits that queue up meanwhile.

use std::sync::{Arc, OnceLock};

use parking_lot::{Condvar, Mutex};

use crate::common::error::{Error, Result};
use crate::common::thread::catching_panics;
use crate::dataflow::{Announced, Clock, Commit};
use crate::persist::Log;

pub(super) struct GroupCommit {
    queue: Mutex<Queue>,
    idle: Condvar,
    /// Once it is set, nothing more is committed.
    pub failure: OnceLock<Error>,
    clock: Arc<Clock>,
}

#[derive(Default)]
struct Queue {
    /// Each with where its outcome goes.
    commits: Vec<(Commit, flume::Sender<Result<Announced>>)>,
    /// As it was after the last of them. Any earlier log has been synced.
    log: Option<Log>,
    is_syncing: bool,
}

/// For a commit that is in the log, and has yet to be synced and announced.
pub struct Ticket {
    outcome: flume::Receiver<Result<Announced>>,
    group: Arc<GroupCommit>,
}

impl Ticket {
    /// Returns once its commit will survive a crash, and has been announced.
    pub fn wait(self) -> Result<Announced> {
        if self.group.take_lead() && self.group.sync_queued() {
            self.group.go_on_in_background();
        }
        self.outcome.recv().unwrap_or_else(|_| Err(lost()))
    }

    /// The same, without taking a thread.
    pub async fn synced(self) -> Result<Announced> {
        if self.group.take_lead() {
            self.group.go_on_in_background();
        }
        self.outcome.recv_async().await.unwrap_or_else(|_| Err(lost()))
    }
}

fn lost() -> Error {
    Error::internal("a commit was given no outcome")
}

impl GroupCommit {
    pub(super) fn new(clock: &Arc<Clock>) -> Arc<Self> {
        Arc::new(Self { queue: Mutex::default(), idle: Condvar::new(), failure: OnceLock::new(), clock: clock.clone() })
    }

    /// To be called in the order of the log.
    pub(super) fn queue(self: &Arc<Self>, commit: Commit, log: &Log) -> Ticket {
        let (sender, outcome) = flume::bounded(1);
        let mut queue = self.queue.lock();
        queue.commits.push((commit, sender));
        queue.log = Some(log.clone());
        Ticket { outcome, group: self.clone() }
    }

    /// Tells whether the caller is now the one who must sync.
    fn take_lead(&self) -> bool {
        let mut queue = self.queue.lock();
        !queue.commits.is_empty() && !std::mem::replace(&mut queue.is_syncing, true)
    }

    /// Tells whether more have been queued meanwhile, in which case the caller still has the lead.
    fn sync_queued(&self) -> bool {
        let mut queue = self.queue.lock();
        let (commits, log) = (std::mem::take(&mut queue.commits), queue.log.take());
        drop(queue);
        let synced = log.map_or(Ok(()), |log| self.sync(&log));
        for (commit, session) in commits {
            let announce = || Ok(self.clock.lock().announce(commit));
            let _ = session.send(synced.clone().and_then(|()| catching_panics(announce)));
        }
        let mut queue = self.queue.lock();
        queue.is_syncing = !queue.commits.is_empty();
        if !queue.is_syncing {
            self.idle.notify_all();
        }
        queue.is_syncing
    }

    fn go_on_in_background(self: &Arc<Self>) {
        let group = self.clone();
        let sync_all = move || while group.sync_queued() {};
        match crate::common::io::runtime() {
            Ok(runtime) => drop(runtime.spawn_blocking(sync_all)),
            Err(_) => sync_all(),
        }
    }

    /// A second sync could succeed though the system has dropped what the first could not write. So none is tried.
    pub(super) fn sync(&self, log: &Log) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        log.sync().map_err(|error| {
            let help = "start plait again; the commits that gave this error may or may not be there";
            self.failure.get_or_init(|| error.context("the log cannot be synced").help(help)).clone()
        })
    }

    /// Returns once every commit that has been queued has its outcome. No more may be queued.
    pub(super) fn drain(&self) {
        if self.take_lead() {
            while self.sync_queued() {}
        }
        self.idle.wait_while(&mut self.queue.lock(), |queue| queue.is_syncing);
    }
}
