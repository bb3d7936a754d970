//! Transaction blocks: BEGIN to COMMIT or ROLLBACK, with their modes and savepoints.
//!
//! A write outside a block has a [transaction](super) too, but none of this.

use super::Mark;
use super::variables::Configuration;
use crate::common::error::{Error, Result};
use crate::common::memory::Held;
use crate::common::sqlstate::SqlState;
use crate::session::Session;
use crate::sql::{Isolation, ModeList, Name, Statement, TransactionStatement};

/// What a savepoint is taken to need, besides its name.
const SAVEPOINT_BYTES: usize = 2 << 10;

#[derive(Clone, Copy, Default)]
pub(in crate::session) struct Modes {
    pub isolation: Isolation,
    pub is_read_only: bool,
}

impl Modes {
    fn with(self, listed: ModeList) -> Self {
        Self {
            isolation: listed.isolation.unwrap_or(self.isolation),
            is_read_only: listed.is_read_only.unwrap_or(self.is_read_only),
        }
    }
}

pub(in crate::session) struct Block {
    modes: Modes,
    /// After that its isolation level is fixed.
    has_queried: bool,
    /// From its first SET.
    outcomes: Option<Outcomes>,
    savepoints: Vec<Savepoint>,
}

/// What the session is left with.
#[derive(Clone)]
struct Outcomes {
    on_rollback: Configuration,
    /// It lacks what SET LOCAL has done.
    on_commit: Configuration,
}

struct Savepoint {
    name: String,
    number: u64,
    mark: Mark,
    is_read_only: bool,
    configuration: Configuration,
    outcomes: Option<Outcomes>,
    _held: Held,
}

fn no_block(what: &str) -> Error {
    Error::new(format!("no transaction is open{what}")).help("start one with BEGIN").of(SqlState::NoTransaction)
}

impl Block {
    /// Of several with one name, the newest.
    fn position(&self, name: &Name) -> Result<usize> {
        self.savepoints.iter().rposition(|savepoint| savepoint.name == name.text).ok_or_else(|| {
            Error::new(format!("there is no savepoint `{name}`")).of(SqlState::UnknownSavepoint).at(name.span)
        })
    }
}

impl Session {
    /// Tells what was done.
    pub(crate) fn control(&mut self, statement: &TransactionStatement) -> Result<String> {
        use TransactionStatement::*;
        match statement {
            Begin(listed) => self.begin(*listed).map(|()| "began a transaction".into()),
            Commit { chains } => self.end_block(true, *chains).map(|()| "committed".into()),
            Rollback { chains } => self.end_block(false, *chains).map(|()| "rolled back".into()),
            Savepoint(name) => self.make_savepoint(name).map(|()| format!("made savepoint {name}")),
            Release(name) => self.release_savepoint(name).map(|()| format!("released savepoint {name}")),
            RollbackTo(name) => self.roll_back_to(name).map(|_| format!("rolled back to savepoint {name}")),
            SetModes(listed) => self.set_modes(*listed).map(|()| "set the transaction's modes".into()),
            SetDefaultModes(listed) => {
                self.reconfigure(false, |Configuration { variables, .. }| {
                    variables.default_modes = variables.default_modes.with(*listed);
                    Ok(())
                })?;
                Ok("set the modes of later transactions".into())
            }
        }
    }

    /// Those of the open block, or else those that one would begin with.
    pub(in crate::session) fn modes(&self) -> Modes {
        self.block.as_ref().map_or(self.variables.default_modes, |block| block.modes)
    }

    pub(in crate::session) fn check_writable(&self, command: &str) -> Result<()> {
        if !self.modes().is_read_only {
            return Ok(());
        }
        let error = Error::new(format!("cannot execute {command} in a read-only transaction"));
        Err(error.of(SqlState::ReadOnlyTransaction))
    }

    /// To be called as any statement starts. A write is refused only once it has been planned, as in PostgreSQL.
    pub(in crate::session) fn admit(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Create { .. } => self.check_writable("CREATE")?,
            Statement::Drop { .. } => self.check_writable("DROP")?,
            Statement::Alter(_) | Statement::Rename(_) => self.check_writable("ALTER")?,
            // A SELECT does this for itself, since it can also be part of a client's statement.
            Statement::Select(_) => return Ok(()),
            Statement::Transaction(_)
            | Statement::Set { .. }
            | Statement::Show(_)
            | Statement::Wait
            | Statement::Refresh(_) => return Ok(()),
            _ => {}
        }
        self.begin_query()
    }

    /// To be called as a statement starts that reads or writes rows, or definitions.
    pub(in crate::session) fn begin_query(&mut self) -> Result<()> {
        let Some(block) = &mut self.block else { return Ok(()) };
        block.has_queried = true;
        if block.modes.isolation == Isolation::RepeatableRead { self.fix_snapshot() } else { Ok(()) }
    }

    /// Whether [`begin_query`](Self::begin_query) may wait.
    pub(in crate::session) fn awaits_snapshot(&self) -> bool {
        self.block.as_ref().is_some_and(|block| block.modes.isolation == Isolation::RepeatableRead)
            && !self.has_snapshot()
    }

    fn begin(&mut self, listed: ModeList) -> Result<()> {
        if self.in_transaction() {
            let error = Error::new("a transaction is open already").help("COMMIT or ROLLBACK first");
            return Err(error.of(SqlState::ActiveTransaction));
        }
        self.open_block(self.modes().with(listed));
        Ok(())
    }

    fn open_block(&mut self, modes: Modes) {
        self.open_transaction();
        self.block = Some(Block { modes, has_queried: false, outcomes: None, savepoints: Vec::new() });
    }

    fn end_block(&mut self, commits: bool, chains: bool) -> Result<()> {
        let transaction = self.transaction.take().ok_or_else(|| no_block(""))?;
        let modes = self.modes();
        let outcomes = self.block.take().and_then(|block| block.outcomes);
        let ended = if commits { self.commit(transaction) } else { Ok(()) };
        if let Some(Outcomes { on_rollback, on_commit }) = outcomes {
            self.configure(if commits && ended.is_ok() { on_commit } else { on_rollback });
        }
        if chains && ended.is_ok() {
            self.open_block(modes);
        }
        ended
    }

    /// Rolls back the open transaction, if there is one.
    pub(crate) fn abandon_transaction(&mut self) {
        let _ = self.end_block(false, false);
    }

    /// After an error, frees what no ROLLBACK could keep. A block stays open, and gives the number of its newest savepoint.
    pub(crate) fn fail_transaction(&mut self) -> Option<u64> {
        let Some(block) = &self.block else {
            self.abandon_transaction();
            return None;
        };
        let restored = block.savepoints.len().checked_sub(1).and_then(|newest| self.restore(newest).ok());
        if restored.is_none() {
            let _ = self.end_block(false, true);
        }
        restored
    }

    /// Outside a block it only warns, as PostgreSQL does.
    pub(crate) fn set_modes(&mut self, listed: ModeList) -> Result<()> {
        let Some(block) = &mut self.block else {
            self.new_diagnostics().warn("no transaction is open, so its modes cannot be set".into());
            return Ok(());
        };
        let modes = block.modes.with(listed);
        let change = if modes.isolation != block.modes.isolation {
            Some("change its isolation level")
        } else {
            (block.modes.is_read_only && !modes.is_read_only).then_some("become READ WRITE")
        };
        if let Some(change) = change.filter(|_| block.has_queried || !block.savepoints.is_empty()) {
            let error = Error::new(format!("a transaction can {change} only before its first query or savepoint"));
            return Err(error.of(SqlState::ActiveTransaction));
        }
        block.modes = modes;
        Ok(())
    }

    /// Changes what is set, until a rollback or, if it `is_local`, until the block ends.
    pub(in crate::session) fn reconfigure(
        &mut self,
        is_local: bool,
        change: impl Fn(&mut Configuration) -> Result<()>,
    ) -> Result<()> {
        let before = self.configuration();
        let mut after = before.clone();
        change(&mut after)?;
        match &mut self.block {
            Some(block) => {
                let outcomes =
                    block.outcomes.get_or_insert_with(|| Outcomes { on_commit: before.clone(), on_rollback: before });
                if !is_local {
                    change(&mut outcomes.on_commit)?;
                }
            }
            None if is_local => {
                self.new_diagnostics().warn("no transaction is open, so SET LOCAL has no effect".into());
                return Ok(());
            }
            None => {}
        }
        self.configure(after);
        Ok(())
    }

    /// The number that the next one will have.
    pub(crate) fn next_savepoint(&self) -> u64 {
        self.next_savepoint
    }

    fn make_savepoint(&mut self, name: &Name) -> Result<()> {
        let configuration = self.configuration();
        let (block, transaction) =
            self.block.as_mut().zip(self.transaction.as_mut()).ok_or_else(|| no_block(" to have a savepoint"))?;
        let held = transaction.account().hold(0);
        held.add(SAVEPOINT_BYTES + name.text.len())?;
        block.savepoints.push(Savepoint {
            name: name.text.clone(),
            number: self.next_savepoint,
            mark: transaction.mark()?,
            is_read_only: block.modes.is_read_only,
            configuration,
            outcomes: block.outcomes.clone(),
            _held: held,
        });
        self.next_savepoint += 1;
        Ok(())
    }

    fn release_savepoint(&mut self, name: &Name) -> Result<()> {
        let (block, transaction) =
            self.block.as_mut().zip(self.transaction.as_mut()).ok_or_else(|| no_block(" to have a savepoint"))?;
        let at = block.position(name)?;
        block.modes.is_read_only = block.savepoints[at].is_read_only;
        transaction.release(&block.savepoints[at].mark);
        block.savepoints.truncate(at);
        Ok(())
    }

    /// Gives its number.
    pub(crate) fn roll_back_to(&mut self, name: &Name) -> Result<u64> {
        let at = self.block.as_ref().ok_or_else(|| no_block(" to have a savepoint"))?.position(name)?;
        self.restore(at)
    }

    /// The savepoint itself stays.
    fn restore(&mut self, at: usize) -> Result<u64> {
        let (block, transaction) = self.block.as_mut().zip(self.transaction.as_mut()).ok_or_else(|| no_block(""))?;
        transaction.roll_back_to(&block.savepoints[at].mark)?;
        block.savepoints.truncate(at + 1);
        let savepoint = &block.savepoints[at];
        let number = savepoint.number;
        block.modes.is_read_only = savepoint.is_read_only;
        if std::mem::replace(&mut block.outcomes, savepoint.outcomes.clone()).is_some() {
            let configuration = savepoint.configuration.clone();
            self.configure(configuration);
        }
        Ok(number)
    }
}
