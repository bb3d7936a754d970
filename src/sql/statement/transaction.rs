//! The statements that begin, divide and end a transaction, and that set its modes.

use sqlparser::tokenizer::Token;

use super::Name;
use crate::common::error::{Error, Result};
use crate::sql::parser::{Grammar, word};

#[derive(Debug)]
pub enum TransactionStatement {
    Begin(ModeList),
    /// If it `chains`, another transaction with the same modes follows.
    Commit {
        chains: bool,
    },
    Rollback {
        chains: bool,
    },
    Savepoint(Name),
    Release(Name),
    RollbackTo(Name),
    SetModes(ModeList),
    /// `SET SESSION CHARACTERISTICS`.
    SetDefaultModes(ModeList),
}

impl TransactionStatement {
    /// Whether a transaction that has failed takes it.
    pub fn ends_failure(&self) -> bool {
        matches!(self, Self::Commit { .. } | Self::Rollback { .. } | Self::RollbackTo(_))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// As in PostgreSQL, it behaves as READ COMMITTED.
    ReadUncommitted,
    #[default]
    ReadCommitted,
    RepeatableRead,
}

impl Isolation {
    pub const NAMES: [(&str, Self); 3] = [
        ("read uncommitted", Self::ReadUncommitted),
        ("read committed", Self::ReadCommitted),
        ("repeatable read", Self::RepeatableRead),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    pub fn serializable_refusal() -> Error {
        Error::unsupported("the isolation level SERIALIZABLE").help("use REPEATABLE READ")
    }
}

/// The modes that a statement names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ModeList {
    pub isolation: Option<Isolation>,
    pub is_read_only: Option<bool>,
}

impl Grammar {
    /// `first` is the statement's first word, which has been taken.
    pub(in crate::sql) fn transaction_statement(&mut self, first: &str) -> Result<TransactionStatement> {
        match first {
            "SAVEPOINT" => return self.name().map(TransactionStatement::Savepoint),
            "RELEASE" => return self.savepoint_name().map(TransactionStatement::Release),
            _ => {}
        }
        let _ = self.take("TRANSACTION") || self.take("WORK");
        Ok(match first {
            "BEGIN" | "START" => TransactionStatement::Begin(self.modes()?),
            "COMMIT" | "END" => TransactionStatement::Commit { chains: self.chains() },
            "ROLLBACK" if self.take("TO") => TransactionStatement::RollbackTo(self.savepoint_name()?),
            _ => TransactionStatement::Rollback { chains: self.chains() },
        })
    }

    /// What follows SET, if it is about transactions.
    pub(in crate::sql) fn set_modes(&mut self) -> Result<Option<TransactionStatement>> {
        let statement = if self.take("SESSION CHARACTERISTICS AS TRANSACTION") {
            TransactionStatement::SetDefaultModes
        } else if self.take("TRANSACTION") || self.take("LOCAL TRANSACTION") || self.take("SESSION TRANSACTION") {
            TransactionStatement::SetModes
        } else {
            return Ok(None);
        };
        let next = self.parser.peek_token();
        match word(&next).as_str() {
            "ISOLATION" | "READ" | "DEFERRABLE" | "NOT" => Ok(Some(statement(self.modes()?))),
            "SNAPSHOT" => Err(Error::unsupported("SET TRANSACTION SNAPSHOT").at(next.span)),
            _ => Err(self.expected("ISOLATION LEVEL, READ ONLY or READ WRITE")),
        }
    }

    /// A savepoint can be called `savepoint`.
    fn savepoint_name(&mut self) -> Result<Name> {
        if matches!(self.parser.peek_nth_token(1).token, Token::Word(_)) {
            self.take("SAVEPOINT");
        }
        self.name()
    }

    fn chains(&mut self) -> bool {
        !self.take("AND NO CHAIN") && self.take("AND CHAIN")
    }

    fn modes(&mut self) -> Result<ModeList> {
        let mut modes = ModeList::default();
        loop {
            if self.take("ISOLATION LEVEL") {
                modes.isolation = Some(self.isolation()?);
            } else if self.take("READ ONLY") {
                modes.is_read_only = Some(true);
            } else if self.take("READ WRITE") {
                modes.is_read_only = Some(false);
            } else if !self.take("DEFERRABLE") && !self.take("NOT DEFERRABLE") {
                // Those two bear only on SERIALIZABLE.
                return Ok(modes);
            }
            let _ = self.parser.consume_token(&Token::Comma);
        }
    }

    fn isolation(&mut self) -> Result<Isolation> {
        let span = self.parser.peek_token().span;
        if self.take("SERIALIZABLE") {
            return Err(Isolation::serializable_refusal().at(span));
        }
        let found = Isolation::NAMES.into_iter().find(|(name, _)| self.take(&name.to_uppercase()));
        found.map(|(_, level)| level).ok_or_else(|| self.expected("READ COMMITTED or REPEATABLE READ"))
    }
}
