//! A source's thread. Whatever goes wrong, it goes back to its last commit and connects again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Replicator;
use super::progress::{self, POSITION, Position, TableState};
use super::replica::Replica;
use crate::common::error::{Error, Result};
use crate::common::thread::catching_panics;
use crate::connector::postgres::{Lsn, Subscription, wait};
use crate::coordinator::checkpointer::Checkpointer;
use crate::coordinator::registry::Entry;
use crate::dataflow::{Clock, Collection};
use crate::repr::change::ChangeBatch;
use crate::state::VersionedStore;

/// How soon it notices a question, or that it is to stop.
pub(super) const POLL_TIME: Duration = Duration::from_millis(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

pub(super) struct Table {
    entry: Entry,
    pub collection: Arc<Collection>,
    pub store: Arc<VersionedStore>,
}

impl Table {
    fn of(entry: Entry) -> Result<Self> {
        let kept = entry.collection.clone().and_then(|collection| Some((collection.store()?, collection)));
        let (store, collection) = kept.ok_or_else(|| Error::new(format!("`{}` has no rows", entry.relation.name)))?;
        Ok(Self { entry, collection, store })
    }
}

/// A source's tables, with what its own rows say of them.
pub(super) struct Tables {
    own: Table,
    pub position: Position,
    replicated: Vec<(Table, TableState)>,
}

impl Tables {
    pub(super) fn load(source: &Entry, entries: Vec<Entry>) -> Result<Self> {
        let own = Table::of(source.clone())?;
        let rows: Vec<ChangeBatch> = own.store.head().scan(&[0, 1]).collect::<Result<_>>()?;
        let with_state = |entry: Entry| {
            let state = progress::read(&rows, &entry.relation.name)?.unwrap_or_default();
            Ok((Table::of(entry)?, state))
        };
        let replicated = entries.into_iter().map(with_state).collect::<Result<_>>()?;
        Ok(Self { own, position: progress::read(&rows, POSITION)?.unwrap_or_default(), replicated })
    }

    pub(super) fn collections(&self) -> impl Iterator<Item = &Arc<Collection>> {
        self.replicated.iter().map(|(table, _)| &table.collection)
    }
}

pub(super) struct Subscriber<'a> {
    pub replicator: &'a Replicator,
    pub clock: &'a Clock,
    pub checkpointer: Option<&'a Checkpointer>,
    /// The source's own rows.
    pub own: &'a Table,
    pub replicas: Vec<Replica<'a>>,
    pub position: Position,
    /// As of the last commit.
    pub saved: Position,
    /// How far the log is known to have it.
    pub durable: Lsn,
    pub committed_at: Instant,
    /// The last request to start afresh that has led to a commit, and the one that is being met.
    pub restarted: (u64, u64),
    /// From a problem until it is following again.
    pub is_held_up: bool,
}

impl<'a> Subscriber<'a> {
    pub(super) fn new(
        replicator: &'a Replicator,
        tables: &'a Tables,
        clock: &'a Clock,
        checkpointer: Option<&'a Checkpointer>,
    ) -> Self {
        let replica = |(table, state): &'a (Table, TableState)| {
            Replica::new(&table.entry.relation, &table.collection, &table.store, state.clone())
        };
        Self {
            replicator,
            clock,
            checkpointer,
            own: &tables.own,
            replicas: tables.replicated.iter().map(replica).collect(),
            position: tables.position.clone(),
            saved: tables.position.clone(),
            durable: tables.position.lsn,
            committed_at: Instant::now(),
            restarted: (0, 0),
            is_held_up: false,
        }
    }

    pub(super) fn name(&self) -> &'a str {
        &self.replicator.source.name
    }

    pub(super) fn subscription(&self) -> Result<&'a Subscription> {
        self.replicator.subscription.as_ref().map_err(Error::clone)
    }

    pub(super) fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        wait(&|| self.replicator.is_stopping(), work)
    }

    /// The same for work that makes a slot, which takes as long as the database's oldest open transaction.
    pub(super) fn wait_for_slot<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.replicator.status.lock().makes_slot_since = Some(Instant::now());
        let outcome = self.wait(work);
        self.replicator.status.lock().makes_slot_since = None;
        outcome
    }

    pub(super) fn check_running(&self) -> Result<()> {
        if self.replicator.is_stopping() { Err(Error::interrupted()) } else { Ok(()) }
    }

    pub(super) fn must_restart(&self) -> bool {
        self.replicator.status.lock().restart_asked > self.restarted.1
    }

    /// Says why it is held up, or that it no longer is.
    pub(super) fn set_problem(&mut self, problem: Option<Error>) {
        self.is_held_up = problem.is_some();
        let reason = problem.as_ref().map(Error::to_string);
        self.replicator.diagnostics.set_wait("its database", reason);
        self.replicator.status.lock().problem = problem;
    }

    pub(super) fn run(mut self) {
        let mut backoff = FIRST_BACKOFF;
        while !self.replicator.is_stopping() {
            let began = Instant::now();
            let outcome = catching_panics(|| self.serve());
            self.roll_back();
            self.replicator.status.lock().copied_rows = None;
            let Some(problem) = outcome.err().filter(|_| !self.replicator.is_stopping()) else { continue };
            self.set_problem(Some(problem));
            backoff = if began.elapsed() > LONGEST_BACKOFF { FIRST_BACKOFF } else { LONGEST_BACKOFF.min(backoff * 2) };
            let (until, asked) = (Instant::now() + backoff, self.replicator.status.lock().asked);
            while Instant::now() < until
                && !self.replicator.is_stopping()
                && self.replicator.status.lock().asked == asked
            {
                std::thread::sleep(POLL_TIME);
            }
        }
    }

    /// Lasts as long as one connection.
    fn serve(&mut self) -> Result<()> {
        if self.position.lost.is_none() || self.must_restart() {
            return self.connect()?.map_or(Ok(()), |connection| self.follow(connection));
        }
        self.set_problem(None);
        while !self.must_restart() {
            let mut status = self.replicator.status.lock();
            if status.restart_asked <= self.restarted.1 {
                status.answered = status.asked;
            }
            drop(status);
            self.check_running()?;
            std::thread::sleep(POLL_TIME);
        }
        Ok(())
    }

    pub(super) fn roll_back(&mut self) {
        for replica in &mut self.replicas {
            replica.roll_back();
            // After an error the rows are as they were, and the next commit tries again.
            let _ = replica.collection.compact();
        }
        self.position = self.saved.clone();
        self.restarted.1 = self.restarted.0;
    }
}
