//! The statements that only the server's clients can run: cursors, and COPY to or from the client.

use sqlparser::tokenizer::Token;

use super::parser::Grammar;
use super::statement::{CopyFrom, CopyValue, Name, OptionValue, Select};
use crate::common::error::{Error, Result};

#[derive(Debug)]
pub enum ClientStatement {
    Declare {
        name: Name,
        outlasts_transaction: bool,
        select: Select,
    },
    Fetch(Fetch),
    /// One cursor, or all.
    Close(Option<Name>),
    /// One prepared statement, or all.
    Deallocate(Option<Name>),
    DiscardAll,
    /// Pools send it as they take a connection back. There is nothing to listen to.
    Unlisten,
    CopyOut {
        select: Select,
        options: Vec<(Name, CopyValue)>,
    },
    CopyIn(CopyFrom),
}

#[derive(Debug)]
pub struct Fetch {
    pub cursor: Name,
    /// `None` for ALL.
    pub count: Option<u64>,
    pub options: Vec<(Name, OptionValue)>,
    /// MOVE passes over the rows that FETCH gives.
    pub gives_rows: bool,
}

impl Grammar {
    /// `first` is the statement's first word, which has been taken.
    pub(super) fn client_statement(&mut self, first: &str) -> Result<ClientStatement> {
        match first {
            "DECLARE" => self.declare(),
            "FETCH" | "MOVE" => self.fetch(first == "FETCH").map(ClientStatement::Fetch),
            "CLOSE" => self.name_or_all().map(ClientStatement::Close),
            "UNLISTEN" if self.parser.consume_token(&Token::Mul) => Ok(ClientStatement::Unlisten),
            "UNLISTEN" => self.name().map(|_| ClientStatement::Unlisten),
            "DEALLOCATE" => {
                self.take("PREPARE");
                self.name_or_all().map(ClientStatement::Deallocate)
            }
            _ => self.expect("ALL").map(|()| ClientStatement::DiscardAll),
        }
    }

    fn name_or_all(&mut self) -> Result<Option<Name>> {
        (!self.take("ALL")).then(|| self.name()).transpose()
    }

    fn refuse_words(&mut self, words: &[&str], of: &str) -> Result<()> {
        let span = self.parser.peek_token().span;
        let found = words.iter().find(|word| self.take(word));
        found.map_or(Ok(()), |word| Err(Error::unsupported(format!("{of} {word}")).at(span)))
    }

    fn declare(&mut self) -> Result<ClientStatement> {
        let name = self.name()?;
        self.refuse_words(&["BINARY", "SCROLL"], "a cursor declared")?;
        let _ = self.take("INSENSITIVE") || self.take("ASENSITIVE");
        self.take("NO SCROLL");
        self.expect("CURSOR")?;
        let outlasts_transaction = !self.take("WITHOUT HOLD") && self.take("WITH HOLD");
        self.expect("FOR")?;
        Ok(ClientStatement::Declare { name, outlasts_transaction, select: self.select()? })
    }

    fn fetch(&mut self, gives_rows: bool) -> Result<Fetch> {
        self.refuse_words(&["PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "BACKWARD"], "moving a cursor with")?;
        let _ = self.take("NEXT") || self.take("FORWARD");
        let count = match self.parser.peek_token().token {
            Token::Number(..) | Token::Minus => {
                let count = self.value()?;
                let refusal = || Error::unsupported(format!("moving a cursor by {} rows", count.text)).at(count.span);
                Some(count.text.parse::<u64>().ok().filter(|&count| count > 0).ok_or_else(refusal)?)
            }
            _ => (!self.take("ALL")).then_some(1),
        };
        let _ = self.take("FROM") || self.take("IN");
        Ok(Fetch { cursor: self.name()?, count, options: self.options()?, gives_rows })
    }
}
