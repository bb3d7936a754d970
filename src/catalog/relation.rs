//! One stream, table, view or sink.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};
use sqlparser::ast::{Expr, Ident, ObjectName, Query, visit_expressions_mut};

use super::columns::{ComputedColumn, ViewTime};
use super::identity::Identity;
use super::options::SourceOptions;
use crate::common::error::Error;
use crate::sql::{Bindings, Kind, PUBLIC, QualifiedName, SqlFunction};

/// No statement can give a name that starts like this.
const ROWS_PREFIX: &str = "plait.rows.";

#[derive(Clone, Debug)]
pub struct Relation {
    pub identity: Identity,
    /// Its [key](crate::sql::key_in).
    pub name: String,
    pub kind: Kind,
    /// A column is not nullable if it is declared NOT NULL or is part of the primary key. Of the
    /// computed columns it has only the event time, which comes last.
    pub schema: SchemaRef,
    pub computed: Vec<ComputedColumn>,
    /// By the positions of their columns.
    pub defaults: Vec<(usize, Expr)>,
    pub primary_key: Vec<usize>,
    /// For a materialized view, columns in which no two rows agree, with NULL equal to NULL. There are none if it has
    /// at most one row.
    pub derived_key: Option<Vec<usize>>,
    pub origin: Origin,
    pub timing: super::Timing,
    pub view_time: Option<ViewTime>,
    /// The relations that its query names.
    pub depends_on: Vec<String>,
    /// What the names in its definition mean.
    pub bindings: Bindings,
    /// What those in its stored plan mean.
    pub renamed_inputs: Bindings,
    /// The statement that made it, if it is a view or a materialized view.
    pub sql: Option<Arc<str>>,
    /// If it is a path in a FROM, and was never declared, that path as it was written.
    pub path: Option<String>,
    /// If it is a table of a source, which it then depends on.
    pub upstream: Option<Upstream>,
}

/// The table of a database that one of plait's follows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upstream {
    pub schema: String,
    pub name: String,
    /// The columns by which a change finds its row. With none, it goes by the whole row.
    pub key: Vec<usize>,
}

impl Upstream {
    pub fn quote(schema: &str, name: &str) -> String {
        format!("{}.{}", escape_identifier(schema), escape_identifier(name))
    }

    pub fn quoted_name(&self) -> String {
        Self::quote(&self.schema, &self.name)
    }
}

/// Where a relation's rows come from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// Files, a topic or a generator, which each query reads for itself.
    External(Box<SourceOptions>),
    /// Commits: those of INSERT and, for a table, UPDATE and DELETE, or else those of its source.
    Statements,
    /// A query that is planned into each query that names it.
    Inlined(Box<Query>),
    /// A query that runs in the background.
    Maintained { retracts: bool, grows: bool },
    /// It has no rows, and finds those of the relation that it depends on. Its columns are those of its key.
    Index,
    /// It has no rows. Its one column is its result.
    Function(Box<SqlFunction>),
    /// It has no rows, and no columns.
    Schema,
    /// The engine's own figures, as of the start of a query.
    System,
    /// It is in the data folder, and could not be restored for this reason.
    Unavailable(Error),
}

impl Relation {
    /// One with no key and no event time, that reads no other.
    pub fn plain(name: &str, kind: Kind, schema: SchemaRef, origin: Origin) -> Self {
        Self {
            identity: Identity::default(),
            name: name.to_owned(),
            kind,
            schema,
            computed: Vec::new(),
            defaults: Vec::new(),
            view_time: None,
            primary_key: Vec::new(),
            derived_key: None,
            origin,
            timing: super::Timing::default(),
            depends_on: Vec::new(),
            bindings: Bindings::default(),
            renamed_inputs: Bindings::default(),
            sql: None,
            path: None,
            upstream: None,
        }
    }

    /// Whether they are one relation, though perhaps from before and after a rename.
    pub fn is(&self, other: &Self) -> bool {
        self.identity == other.identity
    }

    /// If it is a schema or a source, the name that its members have before theirs.
    pub fn as_schema(&self) -> Option<&str> {
        match self.kind {
            Kind::Schema => self.name.strip_suffix('.'),
            Kind::Source => Some(&self.name),
            _ => None,
        }
    }

    pub fn keep_sql(&mut self, sql: Option<&str>) {
        self.sql = sql.filter(|_| matches!(self.kind, Kind::View | Kind::MaterializedView)).map(Arc::from);
    }

    /// For when it, or something that it reads, is given another key.
    pub fn follow_rename(&mut self, old: &str, new: &str) {
        if self.name == old {
            new.clone_into(&mut self.name);
        } else if let Some(read) = self.depends_on.iter_mut().find(|read| *read == old) {
            new.clone_into(read);
            self.bindings.follow_rename(old, new);
            if matches!(self.kind, Kind::MaterializedView | Kind::Sink) {
                self.renamed_inputs.follow_rename(old, new);
            }
        }
    }

    /// Its defaults, in a form that calls the same functions in any statement.
    pub fn bound_defaults(&self) -> impl Iterator<Item = (usize, Expr)> {
        self.defaults.iter().cloned().map(|(column, mut value)| {
            let _ = visit_expressions_mut(&mut value, |part| {
                if let Expr::Function(call) = part
                    && let Ok(written) = QualifiedName::of_object(&call.name).map(|name| name.of_function().to_string())
                    && let Some(key) = self.depends_on.iter().find(|key| *key == self.bindings.key_of(&written))
                {
                    let parts = [PUBLIC, key.trim_end_matches("()")].map(|part| Ident::with_quote('"', part));
                    call.name = ObjectName::from(parts.to_vec());
                }
                ControlFlow::<()>::Continue(())
            });
            (column, value)
        })
    }

    pub fn computed_time(&self) -> Option<&ComputedColumn> {
        self.computed.iter().find(|column| column.is_event_time)
    }

    /// The positions of those that a source or an INSERT gives.
    pub fn stored_columns(&self) -> Vec<usize> {
        (0..self.schema.fields().len() - usize::from(self.computed_time().is_some())).collect()
    }

    pub fn stored_schema(&self) -> SchemaRef {
        match self.computed_time() {
            Some(_) => Schema::new(&self.schema.fields()[..self.schema.fields().len() - 1]).into(),
            None => self.schema.clone(),
        }
    }

    /// The columns that a query sees, each with its position if it is stored.
    pub fn visible_columns(&self) -> Vec<(Option<usize>, &Field)> {
        let mut columns: Vec<_> =
            self.stored_columns().into_iter().map(|at| (Some(at), self.schema.field(at))).collect();
        for (place, column) in self.computed.iter().filter_map(|column| Some((column.place?, column))) {
            columns.insert(place, (None, &column.field));
        }
        columns
    }

    pub fn source(&self) -> Option<&SourceOptions> {
        match &self.origin {
            Origin::External(source) => Some(source),
            _ => None,
        }
    }

    /// If it is a table of a source, that one's name.
    pub fn source_name(&self) -> Option<&str> {
        self.depends_on.first().filter(|_| self.upstream.is_some()).map(String::as_str)
    }

    /// If it is an index, the name of the relation that it is on.
    pub fn indexed_relation(&self) -> Option<&str> {
        self.depends_on.first().filter(|_| self.kind == Kind::Index).map(String::as_str)
    }

    /// As EXPLAIN shows a scan of it.
    pub fn describe(&self) -> String {
        if let Some(stream) = self.name.strip_prefix(ROWS_PREFIX) {
            return format!("{stream} (its kept rows)");
        }
        let origin = self.source().map_or_else(|| self.kind.to_string(), SourceOptions::describe);
        format!("{} ({origin})", self.name)
    }

    /// Whether it has no end, so that a query of it can give no final result.
    pub fn is_endless(&self) -> bool {
        self.kind == Kind::Stream && self.can_grow()
    }

    /// Whether a continuous query of it never ends. A finite one reads a table or a view as it now stands.
    pub fn can_grow(&self) -> bool {
        matches!(self.origin, Origin::Statements | Origin::Maintained { .. })
            || self.source().is_some_and(SourceOptions::is_endless)
    }

    /// Whether its rows can pile up without limit. Those of a table that plait keeps are the user's to delete.
    pub fn piles_up(&self) -> bool {
        match self.origin {
            Origin::Maintained { grows, .. } => grows,
            Origin::Statements => self.kind == Kind::Stream,
            _ => self.can_grow(),
        }
    }

    /// Whether its source gives upserts and deletes, which must be matched with the rows they replace.
    pub fn is_upserted(&self) -> bool {
        match self.source() {
            Some(source) => source.is_debezium() || !self.primary_key.is_empty(),
            None => self.is_endless() && !self.primary_key.is_empty(),
        }
    }

    /// Whether it is a keyed live stream or table whose rows are kept once, for all views and sinks.
    pub fn keeps_rows(&self) -> bool {
        let can_be_shared = self.source().is_some_and(SourceOptions::gives_all_the_same_rows);
        can_be_shared
            && self.can_grow()
            && self.is_upserted()
            && self.timing.ttl.is_none()
            && self.computed_time().is_none()
    }

    /// That of the hidden view which has those.
    pub fn name_of_rows(stream: &str) -> String {
        format!("{ROWS_PREFIX}{stream}")
    }

    pub fn is_name_of_rows(name: &str) -> bool {
        name.starts_with(ROWS_PREFIX)
    }

    /// Whether a continuous query of it is given retractions, before any upserts are matched.
    pub fn gives_retractions(&self) -> bool {
        match self.origin {
            Origin::Statements => self.kind == Kind::Table,
            Origin::Maintained { retracts, .. } => retracts,
            Origin::External(_)
            | Origin::Inlined(_)
            | Origin::Index
            | Origin::Function(_)
            | Origin::Schema
            | Origin::System
            | Origin::Unavailable(_) => false,
        }
    }
}
