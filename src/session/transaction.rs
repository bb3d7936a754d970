//! Changes that take effect together. The writers of a table take turns, so no two transactions can conflict.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::Session;
use super::definitions::UncommittedDefinitions;
use super::uncommitted::Uncommitted;
use crate::common::error::{Error, Result};
use crate::common::memory::{Account, Held, Memory, Purpose};
use crate::coordinator::locks::{Lock, Mode};
use crate::coordinator::registry::Entry;
use crate::dataflow::Collection;
use crate::repr::change::ChangeBatch;

pub(super) struct Transaction {
    /// One for each table or stream that it has written to.
    locks: Vec<Lock>,
    /// From its first CREATE or DROP.
    pub definitions: Option<UncommittedDefinitions>,
    account: Account,
    /// Another thread empties it if its memory is needed.
    writes: Arc<Mutex<Writes>>,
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
        account.when_evicted(move |_| {
            if let Some(writes) = own.upgrade() {
                let mut writes = writes.lock();
                writes.relations.clear();
                writes.count(None);
            }
        });
        Self { locks: Vec::new(), definitions: None, account, writes }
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
        writes.relations.retain(|write| !dropped.iter().any(|entry| Arc::ptr_eq(&entry.relation, &write.relation)));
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
            None => Uncommitted::new(target.relation.clone(), collection.clone()),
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
    pub(super) fn begin(&mut self) -> Result<()> {
        if self.in_transaction() {
            return Err(Error::new("a transaction is open already").help("COMMIT or ROLLBACK first"));
        }
        self.open_transaction();
        Ok(())
    }

    /// For a statement. One that finds no memory fails alone, and does not cost its transaction the changes so far.
    pub(super) fn open_account(&self, purpose: Purpose) -> Account {
        let account = self.coordinator.memory.open_account_for(purpose);
        if let Some(open) = &self.transaction {
            account.spare(&open.account);
        }
        account
    }

    /// The one that is open, or else a new one.
    pub(super) fn open_transaction(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_with(|| Transaction::new(&self.coordinator.memory))
    }

    pub(super) fn end_transaction(&mut self) -> Result<Transaction> {
        self.transaction.take().ok_or_else(|| Error::new("no transaction is open").help("start one with BEGIN"))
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
