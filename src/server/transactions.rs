//! A connection's transactions, as PostgreSQL shows them to a client: open, failed, or just a run of writes.

use pgwire::messages::response::TransactionStatus;

use super::Outcome;
use super::connection::Connection;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::sql::{Statement, TransactionStatement};

impl Connection {
    pub(super) fn check_not_failed(&self) -> Result<()> {
        match self.status {
            TransactionStatus::Error => Err(Error::new("the transaction has failed, and takes no more statements")
                .help("ROLLBACK first, or ROLLBACK TO a savepoint")
                .of(SqlState::TransactionFailed)),
            _ => Ok(()),
        }
    }

    pub(super) fn check_takes(&self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Transaction(statement) if statement.ends_failure() => Ok(()),
            _ => self.check_not_failed(),
        }
    }

    /// Outside a transaction, writes that come one after another in a request stand or fall together.
    pub(super) fn has_run_of_writes(&self) -> bool {
        self.status == TransactionStatus::Idle && self.session.in_transaction()
    }

    pub(super) fn join_or_end_run(&mut self, is_write: bool) -> Outcome {
        if !is_write {
            return self.commit_run_of_writes();
        }
        self.session.gather_writes();
        self.client.sit_on_writes(false);
        Ok(())
    }

    pub(super) fn commit_run_of_writes(&mut self) -> Outcome {
        if self.has_run_of_writes() {
            self.client.sit_on_writes(false);
            self.session.control(&TransactionStatement::Commit { chains: false })?;
        }
        Ok(())
    }

    /// Gives the statement's tag.
    pub(super) fn control(&mut self, statement: TransactionStatement) -> Outcome<&'static str> {
        use TransactionStatement::*;
        let tag = match statement {
            Commit { chains } => return self.end_transaction(self.status != TransactionStatus::Error, chains),
            Rollback { chains } => return self.end_transaction(false, chains),
            Begin(modes) if self.status != TransactionStatus::Idle => {
                self.wire.send_warning("a transaction is open already")?;
                self.session.set_modes(modes)?;
                return Ok("BEGIN");
            }
            RollbackTo(name) => {
                self.portals.close_since(self.session.roll_back_to(&name)?);
                self.client.sit_on_writes(self.session.holds_up_writers());
                self.status = TransactionStatus::Transaction;
                return Ok("ROLLBACK");
            }
            Begin(_) => "BEGIN",
            Savepoint(_) => "SAVEPOINT",
            Release(_) => "RELEASE",
            SetModes(_) | SetDefaultModes(_) => "SET",
        };
        self.session.control(&statement)?;
        if matches!(statement, Begin(_)) {
            self.status = TransactionStatus::Transaction;
        }
        Ok(tag)
    }

    fn end_transaction(&mut self, commits: bool, chains: bool) -> Outcome<&'static str> {
        let was_open = std::mem::replace(&mut self.status, TransactionStatus::Idle) != TransactionStatus::Idle;
        self.client.sit_on_writes(false);
        match (was_open || chains, commits) {
            (false, _) => self.wire.send_warning("no transaction is open")?,
            (true, true) => drop(self.session.control(&TransactionStatement::Commit { chains })?),
            (true, false) => drop(self.session.control(&TransactionStatement::Rollback { chains })?),
        }
        self.portals.end_transaction(commits);
        if chains {
            self.status = TransactionStatus::Transaction;
        }
        Ok(if commits { "COMMIT" } else { "ROLLBACK" })
    }

    /// What the transaction has taken since its last savepoint is freed now, though the client has yet to roll back.
    pub(super) fn fail_transaction(&mut self) {
        match self.session.fail_transaction() {
            Some(savepoint) => self.portals.close_since(savepoint),
            None => self.portals.end_transaction(false),
        }
        self.client.sit_on_writes(self.session.holds_up_writers());
        if self.status == TransactionStatus::Transaction {
            self.status = TransactionStatus::Error;
        }
    }
}
