//! The grammar of CREATE INDEX.

use sqlparser::tokenizer::Token;

use super::parser::{Grammar, word};
use super::statement::{Definition, IndexDefinition, Name, Statement};
use crate::common::error::{Error, Result};

impl Grammar {
    /// What follows CREATE INDEX.
    pub(super) fn create_index(&mut self) -> Result<Statement> {
        // No index holds up a writer while it is built.
        self.take("CONCURRENTLY");
        let if_not_exists = self.take("IF NOT EXISTS");
        let next = self.parser.peek_token();
        let name = (word(&next) != "ON").then(|| self.name()).transpose()?;
        if if_not_exists && name.is_none() {
            return Err(Error::new("IF NOT EXISTS needs the index's name").at(next.span));
        }
        self.expect("ON")?;
        let relation = self.object_name()?;
        if self.take("USING") {
            let method = self.name()?;
            if !["hash", "btree"].contains(&method.text.as_str()) {
                let error = Error::unsupported(format!("an index USING {method}")).at(method.span);
                return Err(error.help("an index finds rows by equality; leave USING out"));
            }
        }
        let columns = self.indexed_columns()?;
        self.refuse_index_clauses()?;
        let is_named = name.is_some();
        let name = name.unwrap_or_else(|| {
            let parts: Vec<&str> = columns.iter().map(|column| column.text.as_str()).collect();
            Name { text: format!("{}_{}_idx", relation.name, parts.join("_")), span: relation.name.span }
        });
        let definition = Definition::Index(IndexDefinition { relation, columns, is_named });
        Ok(Statement::Create { name: name.into(), if_not_exists, definition })
    }

    fn indexed_columns(&mut self) -> Result<Vec<Name>> {
        let expression = |span| {
            Error::unsupported("an index on anything but columns")
                .at(span)
                .help("compute the value in a materialized view, and index that column")
        };
        self.expect_token(Token::LParen)?;
        let mut columns = Vec::new();
        loop {
            let first = self.parser.peek_token();
            if matches!(first.token, Token::LParen | Token::Number(..) | Token::SingleQuotedString(_)) {
                return Err(expression(first.span));
            }
            columns.push(self.name()?);
            // An order makes no difference to a search by equality.
            let _ = self.take("ASC") || self.take("DESC");
            let _ = self.take("NULLS FIRST") || self.take("NULLS LAST");
            match self.parser.peek_token().token {
                Token::Comma => self.parser.advance_token(),
                Token::RParen | Token::EOF => return self.expect_token(Token::RParen).map(|()| columns),
                _ => return Err(expression(first.span)),
            }
        }
    }

    fn refuse_index_clauses(&self) -> Result<()> {
        let next = self.parser.peek_token();
        let (what, help) = match word(&next).as_str() {
            "WHERE" => ("a partial index", "index a materialized view of those rows"),
            "INCLUDE" => ("INCLUDE", "a lookup gives every column without it"),
            "WITH" => ("an option of an index", "leave WITH out"),
            _ => return Ok(()),
        };
        Err(Error::unsupported(what).at(next.span).help(help))
    }
}
