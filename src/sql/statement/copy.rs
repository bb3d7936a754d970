//! `COPY`: to a file, to a client, or from one.

use sqlparser::ast::{self, Ident, ObjectName, Query};
use sqlparser::parser::IsOptional;
use sqlparser::tokenizer::Token;

use super::{Name, OptionValue, Select, Statement};
use crate::common::error::{Error, Result};
use crate::sql::client::ClientStatement;
use crate::sql::parser::{Grammar, parse_query, word};

/// `COPY ... FROM STDIN`.
#[derive(Debug)]
pub struct CopyFrom {
    pub table: ObjectName,
    /// With none, all that the table stores.
    pub columns: Vec<ObjectName>,
    pub options: Vec<(Name, CopyValue)>,
}

/// The value of an option of a client's COPY.
#[derive(Clone, Debug)]
pub enum CopyValue {
    Text(OptionValue),
    Columns(Vec<Name>),
    /// `*`
    AllColumns,
}

fn text(text: &str, of: &Name) -> CopyValue {
    CopyValue::Text(OptionValue { text: text.to_owned(), span: of.span })
}

fn select_of(table: ObjectName, columns: Vec<Ident>) -> Result<Box<Query>> {
    let mut query = parse_query("SELECT * FROM t")?;
    if let ast::SetExpr::Select(select) = &mut *query.body
        && let ast::TableFactor::Table { name, .. } = &mut select.from[0].relation
    {
        *name = table;
        if !columns.is_empty() {
            let item = |column| ast::SelectItem::UnnamedExpr(ast::Expr::Identifier(column));
            select.projection = columns.into_iter().map(item).collect();
        }
    }
    Ok(query)
}

impl Grammar {
    /// What follows COPY.
    pub(in crate::sql) fn copy(&mut self, emit_changes: bool) -> Result<Statement> {
        if self.parser.consume_token(&Token::LParen) {
            let query = self.run(|parser| parser.parse_query())?;
            self.expect_token(Token::RParen)?;
            return self.copy_to(Select { query, emit_changes }, Vec::new());
        }
        let mut options = Vec::new();
        let span = self.parser.peek_token().span;
        let after = self.parser.peek_nth_token(1);
        if matches!(after.token, Token::Word(_)) && !["TO", "FROM"].contains(&&*word(&after)) && self.take("BINARY") {
            let key = Name { text: "format".into(), span };
            options.push((key.clone(), text("binary", &key)));
        }
        let table = self.run(|parser| parser.parse_object_name(false))?;
        let columns = self.run(|parser| parser.parse_parenthesized_column_list(IsOptional::Optional, false))?;
        if !self.take("FROM") {
            return self.copy_to(Select { query: select_of(table, columns)?, emit_changes }, options);
        }
        if emit_changes {
            return Err(Error::new("EMIT CHANGES belongs at the end of a SELECT"));
        }
        if !self.take("STDIN") {
            let error = Error::unsupported("COPY from anything but STDIN").at(self.parser.peek_token().span);
            return Err(error.help("use psql's \\copy, or INSERT INTO t SELECT * FROM 'file'"));
        }
        options.extend(self.copy_options()?);
        let next = self.parser.peek_token();
        if word(&next) == "WHERE" {
            return Err(Error::unsupported("WHERE in a COPY").at(next.span));
        }
        let columns = columns.into_iter().map(ObjectName::from).collect();
        Ok(Statement::Client(ClientStatement::CopyIn(CopyFrom { table, columns, options })))
    }

    /// `options` are those that came before the table.
    fn copy_to(&mut self, select: Select, mut options: Vec<(Name, CopyValue)>) -> Result<Statement> {
        self.expect("TO")?;
        if self.take("STDOUT") {
            options.extend(self.copy_options()?);
            return Ok(Statement::Client(ClientStatement::CopyOut { select, options }));
        }
        if select.emit_changes {
            return Err(Error::unsupported("EMIT CHANGES in a COPY to a file").help("use CREATE SINK"));
        }
        if let Some((key, _)) = options.first() {
            return Err(Error::unsupported("COPY BINARY to a file").at(key.span));
        }
        if !matches!(self.parser.peek_token().token, Token::SingleQuotedString(_)) {
            return Err(self.expected("a file's path in quotes, or STDOUT"));
        }
        let path = self.value()?;
        let has_options = self.take("WITH") || self.parser.peek_token().token == Token::LParen;
        let options = if has_options { self.option_list(true)? } else { Vec::new() };
        Ok(Statement::Copy { query: select.query, path, options })
    }

    fn copy_options(&mut self) -> Result<Vec<(Name, CopyValue)>> {
        let mut options = Vec::new();
        let span = self.parser.peek_token().span;
        if self.take("USING DELIMITERS") || self.take("DELIMITERS") {
            options.push((Name { text: "delimiter".into(), span }, CopyValue::Text(self.value()?)));
        }
        self.take("WITH");
        if !self.parser.consume_token(&Token::LParen) {
            while !["", "WHERE"].contains(&&*word(&self.parser.peek_token())) {
                options.push(self.bare_copy_option()?);
            }
            return Ok(options);
        }
        loop {
            options.push(self.listed_copy_option()?);
            if !self.parser.consume_token(&Token::Comma) {
                return self.expect_token(Token::RParen).map(|()| options);
            }
        }
    }

    fn listed_copy_option(&mut self) -> Result<(Name, CopyValue)> {
        let key = self.name()?;
        let _ = self.parser.consume_token(&Token::Eq);
        let value = match self.parser.peek_token().token {
            Token::Comma | Token::RParen => text("true", &key),
            Token::Mul => self.copy_columns()?,
            Token::LParen => {
                self.parser.advance_token();
                let columns = self.copy_columns()?;
                self.expect_token(Token::RParen).map(|()| columns)?
            }
            _ => CopyValue::Text(self.value()?),
        };
        Ok((key, value))
    }

    /// In the syntax from before PostgreSQL 9, which psql's users and several drivers still write.
    fn bare_copy_option(&mut self) -> Result<(Name, CopyValue)> {
        let span = self.parser.peek_token().span;
        let forced = ["FORCE QUOTE", "FORCE NOT NULL", "FORCE NULL"].into_iter().find(|words| self.take(words));
        if let Some(words) = forced {
            return Ok((Name { text: words.to_lowercase().replace(' ', "_"), span }, self.copy_columns()?));
        }
        let key = self.name()?;
        Ok(match key.text.as_str() {
            "csv" | "binary" => (Name { text: "format".into(), span }, text(&key.text, &key)),
            "header" | "freeze" => (key.clone(), text("true", &key)),
            _ => {
                self.take("AS");
                (key, CopyValue::Text(self.value()?))
            }
        })
    }

    fn copy_columns(&mut self) -> Result<CopyValue> {
        if self.parser.consume_token(&Token::Mul) {
            return Ok(CopyValue::AllColumns);
        }
        let names = self.run(|parser| parser.parse_comma_separated(|parser| parser.parse_identifier()))?;
        Ok(CopyValue::Columns(names.iter().map(Name::from).collect()))
    }
}
