//! Keeps the tables of each source equal to those of its database.
//!
//! They are tables like any other, except that only the source's thread writes to them. It makes one commit of one or more
//! whole upstream transactions, with its [position](progress), and acknowledges the slot once the log has that.
//!
//! ```text
//! slot ──▶ stream ──▶ replicas ──▶ commit: log, epoch ──▶ acknowledge
//!                        ▲
//!         snapshot ──────┘   at first, and for a change that the stream does not carry
//! ```

mod committing;
mod connecting;
mod copying;
mod following;
mod progress;
mod replica;
mod subscriber;
mod upserts;
mod watching;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Coordinator;
use super::registry::Entry;
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::thread::spawn_thread;
use crate::connector::Diagnostics;
use crate::connector::postgres::{Lsn, Subscription, is_passing, wait};
use crate::dataflow::{Collection, Commit, TableErrors, Update};
pub use progress::schema;
use progress::{POSITION, Position};
use subscriber::{Subscriber, Tables};

/// How long it may take to remove a source's slot and publication.
const REMOVING_TIME: Duration = Duration::from_secs(10);

/// What sessions have of a source that is running.
pub struct Replicator {
    pub source: Arc<Relation>,
    /// It is an error if a restored source's options cannot be read, as when a variable is not set.
    pub subscription: Result<Subscription>,
    pub diagnostics: Diagnostics,
    status: Mutex<Status>,
    is_stopping: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Status {
    /// As of the last commit.
    position: Position,
    /// Why it is waiting to connect again.
    problem: Option<Error>,
    /// How often it has been asked to catch up, and the last of those that it has done.
    asked: u64,
    answered: u64,
    /// The same, for the questions that also ask it to start afresh.
    restart_asked: u64,
    makes_slot_since: Option<Instant>,
    /// Those that the copy under way has brought.
    copied_rows: Option<u64>,
}

/// How a source stands.
pub struct SourceReport {
    pub name: String,
    pub unreadable_tables: usize,
    pub state: &'static str,
    pub lsn: Option<Lsn>,
    pub copied_rows: Option<u64>,
    pub error: Option<Error>,
}

impl Replicator {
    /// The number of a question, which it answers once it has all that the database has committed by now.
    pub fn ask(&self) -> u64 {
        let status = &mut *self.status.lock();
        status.asked += 1;
        // It tries again now, and the user may have mended that.
        status.problem.take_if(|problem| !is_passing(problem));
        status.asked
    }

    /// The same, after it has made a new slot and copied its tables again.
    pub fn ask_to_restart(&self) -> u64 {
        let status = &mut *self.status.lock();
        status.asked += 1;
        (status.restart_asked, status.problem) = (status.asked, None);
        status.asked
    }

    /// It is an error if that needs more than patience.
    pub fn has_answered(&self, question: u64) -> Result<bool> {
        let status = self.status.lock();
        if status.answered >= question { Ok(true) } else { self.check(&status).map(|()| false) }
    }

    /// Whether its tables can be read. It is an error if that needs more than patience.
    pub fn is_loaded(&self) -> Result<bool> {
        let status = self.status.lock();
        let is_settled =
            status.position.is_loaded || status.position.lost.is_some() && status.restart_asked <= status.answered;
        if is_settled { Ok(true) } else { self.check(&status).map(|()| false) }
    }

    fn check(&self, status: &Status) -> Result<()> {
        match status.problem.as_ref().filter(|problem| !is_passing(problem)) {
            Some(problem) => Err(problem.clone().context(format!("source `{}` is held up", self.source.name))),
            None if self.is_stopping() => Err(Error::dropped(&self.source.name)),
            None => Ok(()),
        }
    }

    /// The first that keeps one of its tables from being read.
    pub fn standing_error(&self) -> Option<Error> {
        self.status.lock().position.errors.values().next().map(|fault| fault.error())
    }

    pub fn report(&self) -> SourceReport {
        let standing = self.standing_error();
        let Status { position, problem, copied_rows, makes_slot_since, .. } = &*self.status.lock();
        let is_slow = makes_slot_since.is_some_and(|time| time.elapsed() > Duration::from_secs(1));
        let slow =
            is_slow.then(|| Error::new("a copy cannot begin before the database's open transactions have ended"));
        let problem = slow.or_else(|| problem.clone());
        let state = match (&problem, &position.lost) {
            (Some(_), _) => "waiting",
            _ if copied_rows.is_some() => "copying",
            (_, Some(_)) => "stopped",
            _ if !position.is_loaded => "copying",
            _ => "streaming",
        };
        let lsn = position.system.as_ref().map(|_| position.lsn);
        SourceReport {
            name: self.source.name.clone(),
            unreadable_tables: position.errors.len(),
            state,
            lsn,
            copied_rows: *copied_rows,
            error: problem.or(standing),
        }
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }

    /// Stops it, and removes its slot and its publication. The error says how to do that by hand.
    fn release(&self) -> Result<()> {
        self.stop();
        let kept = |error: Error| {
            error.context(format!("the database may still have the slot of source `{}`", self.source.name))
        };
        let subscription = self.subscription.as_ref().map_err(|error| kept(error.clone()))?;
        let deadline = Instant::now() + REMOVING_TIME;
        wait(&|| Instant::now() > deadline, subscription.remove()).map_err(|error| {
            let reason = if error.is_interrupted() { Error::new("it does not answer") } else { error };
            kept(reason)
                .help(format!("a slot keeps its log from being removed, so run there: {}", subscription.removal()))
        })
    }
}

impl Coordinator {
    /// Keeps a new source's tables from being read as empty.
    pub fn mark_uncopied(&self, tables: &[Entry]) {
        let errors = errors_in(&Position::default(), tables.iter().filter_map(|table| table.collection.as_ref()));
        self.announce(Commit { errors, ..Commit::default() });
    }

    /// Starts following the database of a source that has been committed.
    pub fn start_source(&self, source: &Entry, subscription: Result<Subscription>) -> Result<()> {
        let is_own = |entry: &&Entry| entry.relation.source_name() == Some(&source.relation.name);
        let entries: Vec<Entry> = self.registry.lock().entries().filter(is_own).cloned().collect();
        let tables = Tables::load(source, entries)?;
        let position = tables.position.clone();
        let clock = self.runtime.clock.clone();
        clock.lock().announce(Commit { errors: errors_in(&position, tables.collections()), ..Commit::default() });
        let replicator = Arc::new(Replicator {
            source: source.relation.clone(),
            subscription,
            diagnostics: Diagnostics::default(),
            status: Mutex::new(Status { position, ..Status::default() }),
            is_stopping: AtomicBool::new(false),
            thread: Mutex::default(),
        });
        let (own, checkpointer) = (replicator.clone(), self.checkpointer.clone());
        let work = move || Subscriber::new(&own, &tables, &clock, checkpointer.as_deref()).run();
        *replicator.thread.lock() = Some(spawn_thread("source", work)?);
        self.replicators.lock().push(replicator);
        Ok(())
    }

    pub fn replicator(&self, source: &str) -> Option<Arc<Replicator>> {
        self.replicators.lock().iter().rfind(|replicator| replicator.source.name == source).cloned()
    }

    /// For a relation that has been dropped, if it is a source.
    pub fn release_source(&self, dropped: &Relation) -> Result<()> {
        let own = self.replicators.lock().extract_if(.., |own| own.source.is(dropped)).next();
        own.map_or(Ok(()), |replicator| replicator.release())
    }

    /// Without a data folder nothing will follow their databases again, so they leave nothing there.
    pub(super) fn stop_sources(&self) {
        for replicator in std::mem::take(&mut *self.replicators.lock()) {
            match self.checkpointer {
                Some(_) => replicator.stop(),
                None => drop(replicator.release()),
            }
        }
    }
}

fn errors_in<'a>(position: &Position, tables: impl Iterator<Item = &'a Arc<Collection>>) -> Vec<TableErrors> {
    tables.map(|table| (table.clone(), position.errors_of(&table.name()))).collect()
}

/// The errors that stand beside a source's tables after a logged update of its own rows.
pub(super) fn errors_after<'a>(
    update: &Update,
    tables: impl Iterator<Item = &'a Arc<Collection>>,
) -> Result<Vec<TableErrors>> {
    Ok(progress::read(&update.changes, POSITION)?.map_or_else(Vec::new, |position| errors_in(&position, tables)))
}
