//! Makes commits.
//!
//! A commit first writes its tables' next versions, which only their writers see. It is then logged, and lets go of its
//! tables. Once the log is synced it is announced, and so becomes an epoch. Its session waits for the views and sinks that
//! it reaches, so that whoever reads them after it has returned finds it there.

use std::sync::Arc;
use std::time::Duration;

use super::Session;
use super::transaction::Transaction;
use crate::common::error::{Error, Result};
use crate::common::memory::Held;
use crate::common::sqlstate::SqlState;
use crate::coordinator::Changes;
use crate::coordinator::checkpointer::Ticket;
use crate::coordinator::registry::Entry;
use crate::dataflow::{Announced, Collection, Commit, Update};
use crate::repr::change::ChangeBatch;
use crate::state::Write;

const FIRST_BACKOFF: Duration = Duration::from_micros(200);
const LONGEST_BACKOFF: Duration = Duration::from_millis(5);

/// A commit that has its place among the others.
enum Ordered {
    Logged(Ticket),
    Announced(Announced),
}

/// A commit that has let go of its tables, and that nobody sees yet unless it needs no sync.
pub(crate) struct PendingCommit {
    /// There is none if it changes nothing.
    ordered: Option<Ordered>,
    written: Vec<Arc<Collection>>,
    /// While deleted rows count, the views have room to retract them. The others count there, and in the tables.
    _deleted: Held,
}

impl PendingCommit {
    pub(super) fn wait(&mut self) -> Result<Option<Announced>> {
        let announced = match self.ordered.take() {
            Some(Ordered::Logged(ticket)) => ticket.wait().map(Some),
            Some(Ordered::Announced(announced)) => Ok(Some(announced)),
            None => Ok(None),
        };
        compact(&self.written);
        announced
    }

    pub(super) async fn announced(&mut self) -> Result<Option<Announced>> {
        if let Some(Ordered::Logged(ticket)) = self.ordered.take_if(|ordered| matches!(ordered, Ordered::Logged(_))) {
            self.ordered = Some(Ordered::Announced(ticket.synced().await?));
        }
        self.wait()
    }
}

pub(super) fn compact(written: &[Arc<Collection>]) {
    for collection in written {
        // After an error the rows are as they were, and the next commit tries again.
        let _ = collection.compact();
    }
}

impl Session {
    /// Returns once every table, view and sink shows the changes.
    pub(super) fn commit(&mut self, transaction: Transaction) -> Result<()> {
        if transaction.definitions.is_some() {
            return self.commit_definitions(transaction);
        }
        let mut pending = self.begin_commit(transaction)?;
        pending.wait()?.map_or(Ok(()), |announced| self.await_views(announced))
    }

    /// Nothing is committed if it fails.
    pub(super) fn begin_commit(&self, mut transaction: Transaction) -> Result<PendingCommit> {
        let changes = self.checked_changes(transaction.take_changes()?)?;
        let written: Vec<Arc<Collection>> = changes.iter().map(|(collection, _)| collection.clone()).collect();
        self.await_readers(&written)?;
        let ordered = (!changes.is_empty()).then(|| self.write_and_order(changes)).transpose()?;
        if ordered.is_some() {
            self.commit_dependencies.lock().clear();
        }
        Ok(PendingCommit { ordered, written, _deleted: transaction.end().0 })
    }

    pub(super) fn checked_changes(&self, writes: Vec<(Entry, Vec<ChangeBatch>)>) -> Result<Changes> {
        let mut changes = Vec::new();
        for (target, batches) in writes {
            self.check_can_take(&target, &batches)?;
            changes.extend(target.collection.map(|collection| (collection, batches)));
        }
        Ok(changes)
    }

    pub(super) fn await_views(&self, Announced { epoch, queries }: Announced) -> Result<()> {
        self.note_seen(epoch);
        let shown = queries.iter().filter(|query| !query.excuses_commit(epoch)).try_for_each(|query| {
            self.watcher.wait(query, |query| query.shows_commit(epoch) || self.coordinator.check_open().is_err())
        });
        self.tell_of_late_rows(epoch, &queries);
        let consolation = "the change is committed, and the views will catch up with it";
        match shown {
            Err(error) if !error.is_interrupted() => return Err(error),
            // A program takes an error to mean that it should try again.
            Err(_) if self.policy.is_some() => self.new_diagnostics().warn(consolation.into()),
            Err(error) => return Err(error.help(consolation)),
            Ok(()) => {}
        }
        Ok(())
    }

    fn check_can_take(&self, target: &Entry, changes: &[ChangeBatch]) -> Result<()> {
        let name = &target.relation.name;
        if self.registry().present(&target.relation).is_none() {
            return Err(
                Error::new(format!("`{name}` was dropped, so nothing was committed")).of(SqlState::UnknownRelation)
            );
        }
        match target.collection.as_ref().and_then(|collection| collection.store()) {
            Some(rows) => rows.check_room_for(changes).map_err(|error| error.context(format!("table `{name}`"))),
            None => Ok(()),
        }
    }

    /// Waits while a reader of these is far behind.
    fn await_readers(&self, written: &[Arc<Collection>]) -> Result<()> {
        let mut backoff = FIRST_BACKOFF;
        while written.iter().any(Collection::is_held_up) {
            self.back_off(backoff)?;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
        Ok(())
    }

    /// Sleeps, unless the statement may not wait, is cancelled, or would wait for an engine that has closed.
    pub(super) fn back_off(&self, time: Duration) -> Result<()> {
        self.check_may_wait()?;
        self.watcher.check()?;
        self.coordinator.check_open()?;
        std::thread::sleep(time);
        Ok(())
    }

    /// Nothing is committed if it fails.
    fn write_and_order(&self, changes: Changes) -> Result<Ordered> {
        let own_log =
            self.coordinator.checkpointer.as_ref().map_or(Ok(None), |checkpointer| checkpointer.log_ahead(&changes))?;
        self.write_tables(changes, |commit| match &self.coordinator.checkpointer {
            Some(checkpointer) => checkpointer.log(commit, own_log).map(Ordered::Logged),
            None => Ok(Ordered::Announced(self.coordinator.announce(commit))),
        })
    }

    /// Writes the tables' next versions, and undoes that unless `order` gives the commit its place.
    pub(super) fn write_tables<T>(&self, changes: Changes, order: impl FnOnce(Commit) -> Result<T>) -> Result<T> {
        let stores: Vec<_> = changes.iter().map(|(collection, _)| collection.store()).collect();
        let mut writes: Vec<Option<Write>> = Vec::new();
        for (store, (_, batches)) in stores.iter().zip(&changes) {
            writes.push(store.as_ref().map(|store| store.write(batches)).transpose()?);
        }
        self.watcher.check()?;
        let update = |((collection, changes), write): (_, &Option<Write>)| Update {
            collection,
            changes,
            transition: write.as_ref().map(Write::transition),
        };
        let commit = Commit { updates: changes.into_iter().zip(&writes).map(update).collect(), ..Commit::default() };
        let ordered = order(commit)?;
        for write in writes.into_iter().flatten() {
            write.finish();
        }
        Ok(ordered)
    }
}
