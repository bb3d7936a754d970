//! Makes commits, and keeps a query from starting on half of one.
//!
//! Commits are logged and announced one at a time. For that long, each locks the tables that it changes and the views
//! that it reaches, while a query that is starting shares the locks of what it reads. What takes long is done under no
//! lock: a large commit's rows are logged beforehand, and tables and views take them in afterwards. The writer waits for
//! all that it has reached, and a reader only for what it reads.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use flume::RecvTimeoutError;

use super::Session;
use super::durable::OwnLog;
use super::locks::{Lock, Mode};
use super::registry::Entry;
use super::transaction::Transaction;
use super::watcher::TICK;
use crate::change::ChangeBatch;
use crate::error::{Error, Result};
use crate::runtime::{Announced, Commit, Feed, Query, TableChanges};
use crate::sqlstate::SqlState;
use crate::state::Held;
use crate::thread::{catching_panics, spawn_thread};

const FIRST_BACKOFF: Duration = Duration::from_micros(200);
const LONGEST_BACKOFF: Duration = Duration::from_millis(5);

impl Session {
    /// Returns once every table, view and sink shows the changes.
    pub(super) fn commit(&mut self, mut transaction: Transaction) -> Result<()> {
        let mut changes = Vec::new();
        for (target, batches) in transaction.take_changes()? {
            self.check_can_take(&target, &batches)?;
            changes.extend(target.feed.map(|feed| (feed, batches)));
        }
        if changes.is_empty() {
            return Ok(());
        }
        let Announced { number, queries, tables } = self.announce(changes)?;
        // While deleted rows count, the views have room to retract them.
        let (_deleted, other) = transaction.end();
        if !queries.is_empty() {
            // The views count the same rows, and must not fail for having them counted twice.
            other.account().close();
        }
        let shown = self.apply(tables, other).and_then(|()| {
            queries.iter().try_for_each(|query| {
                self.watcher.wait(query, |query| query.shows_commit(number) || self.shared.check_open().is_err())
            })
        });
        self.tell_of_late_rows(number, &queries);
        let consolation = "the change is committed, and the views will catch up with it";
        match shown {
            Err(error) if !error.is_interrupted() => return Err(error),
            // A program takes an error to mean that it should try again.
            Err(_) if self.reach.is_some() => self.new_journal().warn(consolation.into()),
            Err(error) => return Err(error.help(consolation)),
            Ok(()) if queries.iter().any(|query| query.plan.shareable.is_ok()) => self.shared.sharing.settle_fed(),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Nothing may go wrong once a commit is in the log.
    fn check_can_take(&self, target: &Entry, changes: &[ChangeBatch]) -> Result<()> {
        let name = &target.relation.name;
        let defined = self.shared.registry.lock().find(name).map(|entry| entry.relation.clone());
        if !defined.is_some_and(|relation| Arc::ptr_eq(&relation, &target.relation)) {
            return Err(
                Error::new(format!("`{name}` was dropped, so nothing was committed")).of(SqlState::UnknownRelation)
            );
        }
        match target.feed.as_ref().and_then(|feed| feed.store()) {
            Some(rows) => rows.check_room_for(changes).map_err(|error| error.context(format!("table `{name}`"))),
            None => Ok(()),
        }
    }

    /// Nothing is committed if it fails.
    fn announce(&self, changes: Vec<(Arc<Feed>, Vec<ChangeBatch>)>) -> Result<Announced> {
        let mut own_log = self.shared.keeper.as_ref().map_or(Ok(None), |keeper| keeper.log_ahead(&changes))?;
        let mut backoff = FIRST_BACKOFF;
        loop {
            self.watcher.check()?;
            if let Some(announced) = self.try_to_announce(&changes, &mut own_log)? {
                return Ok(announced);
            }
            std::thread::sleep(backoff);
            backoff = LONGEST_BACKOFF.min(backoff * 2);
            self.shared.check_open()?;
        }
    }

    /// Gives up if it would have to wait for long, since no other commit could be made meanwhile.
    fn try_to_announce(
        &self,
        changes: &[(Arc<Feed>, Vec<ChangeBatch>)],
        own_log: &mut Option<OwnLog>,
    ) -> Result<Option<Announced>> {
        let _committing = self.shared.committing.enter(&self.watcher)?;
        let number = self.shared.commits.fetch_add(1, SeqCst) + 1;
        let mut names = Mode::Exclusive.on(changes.iter().map(|(feed, _)| &feed.name));
        loop {
            let Some(lock) = self.shared.opening.try_lock(self.id, names) else { return Ok(None) };
            let Some(_announcing) = self.shared.sharing.announcing.try_lock_for(TICK) else { return Ok(None) };
            let commit = Commit::prepare(number, changes.to_vec())?;
            if commit.is_held_up() {
                return Ok(None);
            }
            if commit.feeds().all(|feed| lock.covers(&feed.name)) {
                return match &self.shared.keeper {
                    Some(keeper) => keeper.commit(commit, own_log.take()).map(Some),
                    None => Ok(Some(commit.announce())),
                };
            }
            // A view that is not locked can gain a reader, which the commit must then reach too.
            names = Mode::Exclusive.on(commit.feeds().map(|feed| &feed.name));
        }
    }

    /// An interrupt ends only the wait. `held` counts the changes until the tables do.
    fn apply(&self, tables: TableChanges, held: Held) -> Result<()> {
        if !tables.take_long() {
            return tables.apply();
        }
        let (give, given) = flume::bounded::<(TableChanges, Held)>(1);
        let (tell, told) = flume::bounded(1);
        let work = move || {
            if let Ok((tables, held)) = given.recv() {
                let outcome = catching_panics(|| tables.apply());
                drop(held);
                let _ = tell.send(outcome);
            }
        };
        // The changes are handed over only once there is a thread, since they must be applied in any case.
        if spawn_thread("commit", work).is_err() {
            return tables.apply();
        }
        let _ = give.send((tables, held));
        loop {
            match told.recv_timeout(TICK) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) => self.watcher.check()?,
                Err(RecvTimeoutError::Disconnected) => return Err(Error::internal("a commit was not applied")),
            }
        }
    }

    /// Returns once these tables and views all show the same commits, as they do until the lock is dropped. If the
    /// query `is_one_look` at one of them, it is enough that this shows the commits made so far.
    pub(super) fn lock_for_reading(&self, read: &[Entry], is_one_look: bool) -> Result<Lock> {
        let views: Vec<(&Arc<Feed>, &Arc<Query>)> =
            read.iter().filter_map(|entry| entry.feed.as_ref().zip(entry.query.as_ref())).collect();
        // A view takes in no commit until it has read its files, and shows nothing until then.
        let shows = |query: &Query, commit: u64| {
            query.shows_commit(commit) || query.is_reading_tables() || self.shared.check_open().is_err()
        };
        let mut pauses = Vec::new();
        loop {
            for (feed, query) in &views {
                let commit = feed.last_announced();
                self.watcher.wait(query, |query| shows(query, commit))?;
            }
            let names = Mode::Shared.on(read.iter().map(|entry| &entry.relation.name));
            let are_idle = || read.iter().flat_map(|entry| &entry.feed).all(|feed| feed.await_changes_applied(TICK));
            // Asked beforehand too, so that a wait for one table keeps no commit from another.
            if are_idle()
                && let Some(lock) = self.shared.opening.try_lock(self.id, names)
                && are_idle()
            {
                let behind: Vec<_> =
                    views.iter().filter(|(feed, query)| !shows(query, feed.last_announced())).collect();
                if is_one_look || behind.is_empty() {
                    return Ok(lock);
                }
                // Or a view that is written to all the time would never be found up to date.
                pauses.extend(behind.iter().map(|(feed, _)| feed.pause_commits()));
            }
            self.watcher.check()?;
        }
    }
}
