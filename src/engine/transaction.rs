//! Changes that take effect together. Writers take turns, so no two can conflict.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arrow::array::ArrayRef;

use super::Session;
use super::gate::Pass;
use super::registry::Entry;
use super::watcher::TICK;
use crate::catalog::Relation;
use crate::change::ChangeBatch;
use crate::error::{Error, Result};
use crate::runtime::{Commit, Feed};
use crate::sql::Kind;
use crate::sqlstate::SqlState;
use crate::state::{KeyEncoder, KeyTable, Matching, net_batches};
use crate::types::show_value;

#[derive(Default)]
pub(super) struct Transaction {
    writing: Option<Pass>,
    writes: Vec<Write>,
}

/// The uncommitted changes to one table or stream.
struct Write {
    relation: Arc<Relation>,
    feed: Arc<Feed>,
    changes: Vec<ChangeBatch>,
    /// The primary keys that the changes name, and how many rows each now has.
    keys: KeyTable,
    rows_by_key: Vec<i64>,
}

impl Transaction {
    pub(super) fn changes_to(&self, feed: &Arc<Feed>) -> Option<&[ChangeBatch]> {
        self.writes.iter().find(|write| Arc::ptr_eq(&write.feed, feed)).map(|write| &write.changes[..])
    }

    pub(super) fn has_written(&self) -> bool {
        self.writing.is_some()
    }

    /// Discards its changes to what has been dropped.
    pub(super) fn forget(&mut self, dropped: &[Entry]) {
        self.writes.retain(|write| !dropped.iter().any(|entry| Arc::ptr_eq(&entry.relation, &write.relation)));
    }

    /// Adds one statement's changes, or none of them.
    pub(super) fn add(&mut self, target: &Entry, changes: Vec<ChangeBatch>) -> Result<()> {
        let feed = target.feed.as_ref().ok_or_else(|| Error::internal("a write to a relation without rows"))?;
        let at = self.writes.iter().position(|write| Arc::ptr_eq(&write.feed, feed)).unwrap_or_else(|| {
            let (relation, feed) = (target.relation.clone(), feed.clone());
            self.writes.push(Write {
                relation,
                feed,
                changes: Vec::new(),
                keys: KeyTable::default(),
                rows_by_key: Vec::new(),
            });
            self.writes.len() - 1
        });
        let write = &mut self.writes[at];
        if write.relation.kind == Kind::Table && !write.relation.primary_key.is_empty() {
            write.claim_keys(&changes)?;
        }
        write.changes.extend(changes);
        Ok(())
    }
}

impl Write {
    fn key_columns(&self, changes: &ChangeBatch) -> Vec<ArrayRef> {
        self.relation.primary_key.iter().map(|&column| changes.rows.column(column).clone()).collect()
    }

    /// Keys are checked at the end of the statement, so one UPDATE can swap two.
    fn claim_keys(&mut self, batches: &[ChangeBatch]) -> Result<()> {
        let mut claims = Vec::new();
        for changes in batches {
            let columns = self.key_columns(changes);
            let encoder = KeyEncoder::new(columns.iter().map(|column| (column.data_type(), Matching::Equal)))?;
            let is_committed = self.feed.has_keys(&changes.rows)?;
            for (row, key) in self.keys.number(&encoder.encode(&columns, changes.len())?).into_iter().enumerate() {
                if key as usize == self.rows_by_key.len() {
                    self.rows_by_key.push(i64::from(is_committed[row]));
                }
                claims.push((key as usize, changes, row));
            }
        }
        claims.iter().for_each(|&(key, changes, row)| self.rows_by_key[key] += changes.diff(row));
        let Some(&(_, changes, row)) = claims.iter().find(|(key, ..)| self.rows_by_key[*key] > 1) else {
            return Ok(());
        };
        claims.iter().for_each(|&(key, changes, row)| self.rows_by_key[key] -= changes.diff(row));
        let names = self.relation.primary_key.iter().map(|&column| self.relation.schema.field(column).name());
        let parts: Vec<String> = names
            .zip(self.key_columns(changes))
            .map(|(name, column)| format!("{name} = {}", show_value(&column, row)))
            .collect();
        let error = Error::new(format!("duplicate primary key in `{}`: {}", self.relation.name, parts.join(", ")))
            .of(SqlState::DuplicateKey);
        Err(error.help("use UPDATE to change a row; a stream with a PRIMARY KEY replaces rows instead"))
    }
}

impl Session {
    pub(super) fn begin(&mut self) -> Result<()> {
        if self.in_transaction() {
            return Err(Error::new("a transaction is open already").help("COMMIT or ROLLBACK first"));
        }
        self.transaction = Some(Transaction::default());
        Ok(())
    }

    pub(super) fn end_transaction(&mut self) -> Result<Transaction> {
        self.transaction.take().ok_or_else(|| Error::new("no transaction is open").help("start one with BEGIN"))
    }

    pub(super) fn lock_for_writing(&mut self) -> Result<()> {
        let open = self.transaction.get_or_insert_default();
        if open.writing.is_none() {
            open.writing = Some(self.shared.writing.enter(&self.watcher)?);
        }
        Ok(())
    }

    /// Returns once every view and sink shows the changes.
    pub(super) fn commit(&mut self, transaction: Transaction) -> Result<()> {
        let mut changes = Vec::new();
        for Write { relation, feed, changes: batches, .. } in transaction.writes {
            if !self
                .shared
                .registry
                .lock()
                .find(&relation.name)
                .is_some_and(|entry| Arc::ptr_eq(&entry.relation, &relation))
            {
                return Err(Error::new(format!("`{}` was dropped, so nothing was committed", relation.name))
                    .of(SqlState::UnknownRelation));
            }
            if let Some(rows) = feed.store().filter(|_| batches.iter().map(ChangeBatch::net_rows).sum::<i64>() > 0) {
                rows.account().check_room().map_err(|error| error.context(format!("table `{}`", relation.name)))?;
            }
            changes.push((feed, if relation.kind == Kind::Table { net_batches(&batches)? } else { batches }));
        }
        let (_committing, announcing, commit) = loop {
            let committing = self.shared.committing.enter(&self.watcher)?;
            let announcing = self.shared.sharing.announcing.lock();
            let commit = Commit::prepare(self.shared.commits.fetch_add(1, SeqCst) + 1, changes.clone())?;
            if !commit.is_held_up() {
                break (committing, announcing, commit);
            }
            drop((announcing, committing));
            std::thread::sleep(TICK / 8);
            self.watcher.check().and_then(|()| self.shared.check_open())?;
        };
        let (number, queries) = match &self.shared.keeper {
            Some(keeper) => keeper.commit(commit)?,
            None => commit.apply()?,
        };
        drop(announcing);
        let shown = queries.iter().try_for_each(|query| {
            self.watcher.wait(query, |query| query.shows_commit(number) || self.shared.check_open().is_err())
        });
        let consolation = "the change is committed, and the views will catch up with it";
        match shown {
            // A program takes an error to mean that it should try again.
            Err(_) if self.reach.is_some() => self.new_journal().warn(consolation.into()),
            shown => shown.map_err(|error| error.help(consolation))?,
        }
        self.shared.sharing.settle_fed();
        Ok(())
    }
}
