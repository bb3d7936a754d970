//! ALTER.

use super::parser::Grammar;
use super::statement::{Kind, Name, OptionValue};
use crate::common::error::{Error, Result};

/// `ALTER MATERIALIZED VIEW | SINK [IF EXISTS] name SET (option = value, ...)`, or `ALTER SOURCE name RESUME`
#[derive(Debug)]
pub struct Alter {
    pub kind: Kind,
    pub name: Name,
    pub if_exists: bool,
    pub options: Vec<(Name, OptionValue)>,
}

impl Grammar {
    pub(super) fn alter(&mut self) -> Result<Alter> {
        let span = self.parser.peek_token().span;
        let unsupported = |what: &str| {
            Error::unsupported(what)
                .help("ALTER can SET (on_error = ..., dead_letter = ...) of a MATERIALIZED VIEW or a SINK, and RESUME a SOURCE")
        };
        let kinds = [Kind::MaterializedView, Kind::View, Kind::Sink, Kind::Source];
        let kind = kinds.into_iter().find(|kind| self.take(&kind.to_string().to_uppercase()));
        let kind = kind.ok_or_else(|| unsupported("this form of ALTER").at(span))?;
        let if_exists = self.take("IF EXISTS");
        let name = self.name()?;
        if kind == Kind::Source && self.take("RESUME") {
            return Ok(Alter { kind, name, if_exists, options: Vec::new() });
        }
        if kind == Kind::Source || !self.take("SET") {
            return Err(unsupported("this form of ALTER").at(self.parser.peek_token().span));
        }
        Ok(Alter { kind, name, if_exists, options: self.option_list(false)? })
    }
}
