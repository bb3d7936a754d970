//! One stream, table, view or sink.

use arrow::datatypes::SchemaRef;
use sqlparser::ast::Query;

use super::options::{Connector, Format, SourceOptions};
use crate::sql::Kind;

#[derive(Debug)]
pub struct Relation {
    pub name: String,
    pub kind: Kind,
    /// A column is not nullable if it is declared NOT NULL or is part of the primary key.
    pub schema: SchemaRef,
    pub primary_key: Vec<usize>,
    pub origin: Origin,
    /// The relations that its query names.
    pub depends_on: Vec<String>,
}

/// Where a relation's rows come from.
#[derive(Debug)]
pub enum Origin {
    /// A file or a generator, which each query reads for itself.
    External(SourceOptions),
    /// INSERT and, for a table, UPDATE and DELETE.
    Statements,
    /// A query that is planned into each query that names it.
    Inlined(Box<Query>),
    /// A query that runs in the background.
    Maintained { retracts: bool },
    /// The engine's own figures, as of the start of a query.
    System,
}

impl Relation {
    pub fn source(&self) -> Option<&SourceOptions> {
        match &self.origin {
            Origin::External(source) => Some(source),
            _ => None,
        }
    }

    /// Whether it has no end, so that a query of it can give no final result.
    pub fn is_endless(&self) -> bool {
        self.kind == Kind::Stream && matches!(self.origin, Origin::Statements)
    }

    /// Whether its source gives upserts and deletes, which must be matched with the rows they replace.
    pub fn is_upserted(&self) -> bool {
        let is_debezium = |source: &SourceOptions| matches!(&source.connector, Connector::File(file) if file.format == Format::DebeziumJson);
        match self.source() {
            Some(source) => is_debezium(source) || !self.primary_key.is_empty(),
            None => self.is_endless() && !self.primary_key.is_empty(),
        }
    }

    /// Whether a continuous query of it is given retractions, before any upserts are matched.
    pub fn gives_retractions(&self) -> bool {
        match self.origin {
            Origin::Statements => self.kind == Kind::Table,
            Origin::Maintained { retracts } => retracts,
            Origin::External(_) | Origin::Inlined(_) | Origin::System => false,
        }
    }
}
