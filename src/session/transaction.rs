//! Changes that take effect together. The writers of a table take turns, so no commit fails for a conflict.

pub(super) mod control;
mod snapshot;
pub(super) mod variables;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::Session;
use super::definitions::{DefinitionsMark, UncommittedDefinitions};
use super::uncommitted::Uncommitted;
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::memory::{Account, Held, Memory, Purpose};
use crate::coordinator::locks::{Lock, Mode};
use crate::coordinator::registry::Entry;
use crate::dataflow::Collection;
use crate::repr::change::ChangeBatch;
use snapshot::Snapshot;

pub(super) struct Transaction {
    /// One for each table or stream that it has written to.
    locks: Vec<Lock>,
    /// From its first CREATE or DROP.
    pub definitions: Option<UncommittedDefinitions>,
    account: Account,
    /// Another thread empties it if its memory is needed.
    writes: Arc<Mutex<Writes>>,
    /// From its first query, if it is REPEATABLE READ. That thread takes this too.
    snapshot: Arc<Mutex<Option<Snapshot>>>,
    /// The tables that it has emptied even of the rows that its snapshot lacks.
    truncated: Vec<Arc<Relation>>,
    savepoints: usize,
}

/// How a transaction stood at a savepoint.
pub(super) struct Mark {
    /// How many savepoints came before it.
    depth: usize,
    locks: usize,
    relations: usize,
    truncated: usize,
    definitions: Option<DefinitionsMark>,
}

struct Writes {
    relations: Vec<Uncommitted>,
    /// The rows that DELETE has found.
    deleted: Held,
    other: Held,
}

impl Writes {
    fn position(&self, collection: &Arc<Collection>) -> Option<usize> {
        self.relations.iter().position(|write| Arc::ptr_eq(&write.collection, collection))
    }

    /// `apart` has been taken out of the relations, and counts too.
    fn count(&self, apart: Option<&Uncommitted>) {
        let all = || self.relations.iter().chain(apart);
        self.deleted.resize(all().map(Uncommitted::deleted_bytes).sum());
        self.other.resize(all().map(Uncommitted::other_bytes).sum());
    }

    fn check(&self) -> Result<()> {
        self.deleted.account().check()?;
        self.other.account().check()
    }
}

impl Transaction {
    pub(super) fn new(memory: &Arc<Memory>) -> Self {
        let account = memory.open_account_for(Purpose::Transaction);
        let deleted = memory.open_account_for(Purpose::Deletion).hold(0);
        let writes = Arc::new(Mutex::new(Writes { relations: Vec::new(), deleted, other: account.hold(0) }));
        let own = Arc::downgrade(&writes);
        let snapshot = Arc::new(Mutex::new(None));
        let own_snapshot = Arc::downgrade(&snapshot);
        account.when_evicted(move |_| {
            if let Some(writes) = own.upgrade() {
                let mut writes = writes.lock();
                writes.relations.clear();
                writes.count(None);
            }
            if let Some(snapshot) = own_snapshot.upgrade() {
                snapshot.lock().take();
            }
        });
        Self { locks: Vec::new(), definitions: None, account, writes, snapshot, truncated: Vec::new(), savepoints: 0 }
    }

    pub(super) fn account(&self) -> &Account {
        &self.account
    }

    /// Makes a savepoint.
    pub(super) fn mark(&mut self) -> Result<Mark> {
        let mut writes = self.writes()?;
        writes.relations.iter_mut().try_for_each(|write| write.compact(&self.account))?;
        writes.relations.iter_mut().for_each(Uncommitted::add_savepoint);
        writes.count(None);
        let mark = Mark {
            depth: self.savepoints,
            locks: self.locks.len(),
            relations: writes.relations.len(),
            truncated: self.truncated.len(),
            definitions: self.definitions.as_ref().map(UncommittedDefinitions::mark),
        };
        drop(writes);
        self.savepoints += 1;
        Ok(mark)
    }

    /// Forgets a savepoint and all later ones.
    pub(super) fn release(&mut self, mark: &Mark) {
        self.keep_savepoints(mark.depth);
    }

    fn keep_savepoints(&mut self, kept: usize) {
        self.savepoints = kept;
        let mut writes = self.writes.lock();
        for write in &mut writes.relations {
            write.release_savepoints(kept);
        }
        writes.relations.retain(|write| !write.is_void());
        writes.count(None);
        drop(writes);
        self.forget_needless_history();
    }

    pub(super) fn forget_needless_history(&mut self) {
        if let Some(definitions) = self.definitions.as_mut().filter(|_| self.savepoints == 0) {
            definitions.forget_history();
        }
    }

    /// Undoes all since a savepoint, and lets go of the locks that were taken for it.
    pub(super) fn roll_back_to(&mut self, mark: &Mark) -> Result<()> {
        let mut writes = self.writes()?;
        writes.relations.truncate(mark.relations);
        for write in &mut writes.relations {
            write.roll_back_to(mark.depth);
        }
        writes.count(None);
        drop(writes);
        match self.definitions.as_mut().zip(mark.definitions) {
            Some((definitions, mark)) => definitions.roll_back_to(mark),
            None => self.definitions = None,
        }
        self.locks.truncate(mark.locks);
        self.truncated.truncate(mark.truncated);
        self.savepoints = mark.depth + 1;
        Ok(())
    }

    /// The table must be locked.
    pub(super) fn note_truncated(&mut self, table: &Arc<Relation>) {
        if !self.has_truncated(table) {
            self.truncated.push(table.clone());
        }
    }

    pub(super) fn has_truncated(&self, table: &Arc<Relation>) -> bool {
        self.truncated.iter().any(|own| own.is(table))
    }

    /// It is an error if they have been discarded.
    fn writes(&self) -> Result<MutexGuard<'_, Writes>> {
        let writes = self.writes.lock();
        self.account.check_not_evicted()?;
        Ok(writes)
    }

    /// Gives what `read` makes of its changes to a table, if it has any.
    pub(super) fn read_changes<T>(
        &self,
        collection: &Arc<Collection>,
        read: impl FnOnce(&mut Uncommitted) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut writes = self.writes()?;
        let Some(at) = writes.position(collection) else { return Ok(None) };
        let outcome = read(&mut writes.relations[at]);
        writes.count(None);
        outcome.map(Some)
    }

    pub(super) fn has_locked(&self, name: &str) -> bool {
        self.locks.iter().any(|lock| lock.covers(name))
    }

    pub(super) fn has_written(&self) -> bool {
        !self.locks.is_empty() || self.definitions.is_some()
    }

    /// Discards its changes to what has been dropped.
    pub(super) fn forget(&mut self, dropped: &[Entry]) {
        let mut writes = self.writes.lock();
        for write in &mut writes.relations {
            if dropped.iter().any(|entry| entry.relation.is(&write.relation)) {
                write.note_dropped();
            }
        }
        writes.relations.retain(|write| !write.is_void());
        writes.count(None);
    }

    /// Adds one statement's changes, or none of them.
    pub(super) fn add(&mut self, target: &Entry, changes: Vec<ChangeBatch>) -> Result<()> {
        let collection =
            target.collection.as_ref().ok_or_else(|| Error::internal("a write to a relation without rows"))?;
        let mut writes = self.writes()?;
        let at = writes.position(collection);
        let mut write = match at {
            Some(at) => writes.relations.remove(at),
            None => Uncommitted::new(target.relation.clone(), collection.clone(), self.savepoints),
        };
        let count = |write: &Uncommitted| {
            writes.count(Some(write));
            writes.check()
        };
        let outcome = write.compact(&self.account).and_then(|()| write.add(changes, count));
        let at = at.unwrap_or(writes.relations.len());
        writes.relations.insert(at, write);
        writes.count(None);
        outcome
    }

    /// The changes to commit, each with its target. They go on counting.
    pub(super) fn take_changes(&mut self) -> Result<Vec<(Entry, Vec<ChangeBatch>)>> {
        self.keep_savepoints(0);
        self.snapshot.lock().take();
        let mut writes = self.writes()?;
        self.account.exempt_from_eviction();
        self.account.check_not_evicted()?;
        // They make room for the tables' own.
        writes.relations.iter_mut().for_each(Uncommitted::drop_index);
        writes.count(None);
        let relations = std::mem::take(&mut writes.relations);
        let netted = |write: Uncommitted| {
            let held = if write.only_deletes() { &writes.deleted } else { &writes.other };
            let changes = write.netted(held.account())?;
            Ok((Entry { relation: write.relation, collection: Some(write.collection), query: None }, changes))
        };
        relations.into_iter().map(netted).collect()
    }

    /// Releases its locks. Gives what goes on counting the rows that it deleted, and its other changes.
    pub(super) fn end(self) -> (Held, Held) {
        let writes = self.writes.lock();
        (writes.deleted.hand_over(), writes.other.hand_over())
    }
}

impl Session {
    /// For a statement. One that finds no memory fails alone, and does not cost its transaction the changes so far.
    pub(super) fn open_account(&self, purpose: Purpose) -> Account {
        let account = self.coordinator.memory.open_account_for(purpose);
        if let Some(open) = &self.transaction {
            account.spare(&open.account);
        }
        account
    }

    /// Has the writes from here on commit together, though no block is open.
    pub(crate) fn gather_writes(&mut self) {
        self.open_transaction();
    }

    /// The one that is open, or else a new one.
    pub(super) fn open_transaction(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_with(|| Transaction::new(&self.coordinator.memory))
    }

    pub(super) fn end_transaction(&mut self) -> Result<Transaction> {
        self.transaction.take().ok_or_else(|| Error::internal("no transaction is open"))
    }

    /// No other session writes to `target` until the transaction ends.
    pub(super) fn lock_for_writing(&mut self, target: &Entry) -> Result<()> {
        let name = &target.relation.name;
        if !self.open_transaction().has_locked(name) {
            let (locks, names) = (&self.coordinator.writing, Mode::Exclusive.on([name]));
            let lock = match self.cannot_wait {
                true => locks.try_lock(self.id, names).ok_or_else(Error::interrupted)?,
                false => locks.lock(self.id, names, &self.watcher)?,
            };
            self.open_transaction().locks.push(lock);
            target.collection.iter().for_each(|locked| self.depend_on(locked));
        }
        Ok(())
    }
}
