//! ALTER.

use super::QualifiedName;
use super::parser::Grammar;
use super::statement::{Kind, Name, OptionValue, Statement};
use crate::common::error::{Error, Result};

/// `ALTER MATERIALIZED VIEW | SINK [IF EXISTS] name SET (option = value, ...)`, or `ALTER SOURCE name RESUME`
#[derive(Debug)]
pub struct Alter {
    pub kind: Kind,
    pub name: QualifiedName,
    pub if_exists: bool,
    pub options: Vec<(Name, OptionValue)>,
}

/// `ALTER kind [IF EXISTS] name RENAME TO other`, or `... SET SCHEMA other`
#[derive(Debug)]
pub struct Rename {
    pub kind: Kind,
    pub name: QualifiedName,
    pub if_exists: bool,
    pub to: NewName,
}

#[derive(Debug)]
pub enum NewName {
    Name(Name),
    Schema(Name),
}

impl Grammar {
    pub(super) fn alter(&mut self) -> Result<Statement> {
        let unsupported = |grammar: &Self| {
            Error::unsupported("this form of ALTER").at(grammar.parser.peek_token().span).help(
                "ALTER can RENAME TO, SET SCHEMA, SET (on_error = ..., dead_letter = ...) of a MATERIALIZED VIEW or a \
                 SINK, and RESUME a SOURCE",
            )
        };
        let kind = self.kind().map_err(|_| unsupported(self))?;
        let if_exists = self.take("IF EXISTS");
        let name = self.existing_name_of(kind)?;
        if self.take("RENAME TO") {
            return Ok(Statement::Rename(Rename { kind, name, if_exists, to: NewName::Name(self.name()?) }));
        }
        if self.take("SET SCHEMA") {
            return Ok(Statement::Rename(Rename { kind, name, if_exists, to: NewName::Schema(self.name()?) }));
        }
        let options = match kind {
            Kind::Source if self.take("RESUME") => Vec::new(),
            Kind::MaterializedView | Kind::View | Kind::Sink if self.take("SET") => self.option_list(false)?,
            _ => return Err(unsupported(self)),
        };
        Ok(Statement::Alter(Alter { kind, name, if_exists, options }))
    }
}
