//! CREATE SCHEMA.
//!
//! A schema is an entry without rows. Its members are those whose keys start with its own, and they are dropped with it.

use std::sync::Arc;

use arrow::datatypes::Schema;

use super::Session;
use crate::catalog::{Origin, Relation};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::coordinator::registry::{Entry, VisibleRelations};
use crate::sql::{Definition, Kind, Name, PUBLIC, QualifiedName, SYSTEM_SCHEMAS, schema_key};

pub(super) fn schema_entry(key: &str) -> Entry {
    let relation = Relation::plain(key, Kind::Schema, Arc::new(Schema::empty()), Origin::Schema);
    Entry { relation: Arc::new(relation), collection: None, query: None }
}

/// Refuses a name that a new schema, or a new source, cannot have.
pub(super) fn check_schema_name(Name { text, span }: &Name, registry: &VisibleRelations) -> Result<()> {
    let key = schema_key(text);
    let taken = |kind: Kind| Error::new(format!("there is already {} `{text}`", kind.with_article()));
    let error = match registry.schema(text) {
        Some(other) => taken(other.kind).of(SqlState::DuplicateSchema),
        None if text == PUBLIC || SYSTEM_SCHEMAS.contains(&text.as_str()) => {
            taken(Kind::Schema).of(SqlState::DuplicateSchema)
        }
        None if text.is_empty() || text.contains('.') => Error::new(format!("`{text}` cannot be the name of a schema")),
        None => match registry.entries().find(|entry| entry.relation.name.starts_with(&key)) {
            Some(other) => Error::new(format!("`{}` of public would seem to be in `{text}`", other.relation.name))
                .help("rename that first"),
            None => return Ok(()),
        },
    };
    Err(error.at(*span))
}

impl Session {
    pub(super) fn create_schema(&mut self, name: &QualifiedName, if_not_exists: bool, sql: &str) -> Result<String> {
        let name = Name { text: name.to_string(), span: name.name.span };
        let checked = check_schema_name(&name, &self.registry());
        let key = Name { text: schema_key(&name.text), span: name.span };
        match checked.and_then(|()| self.define(&key, Definition::Schema, sql)) {
            Ok(_) => Ok(format!("created schema {name}")),
            Err(error) if if_not_exists && error.state() == SqlState::DuplicateSchema => {
                Ok(format!("schema {name} exists already"))
            }
            Err(error) => Err(error),
        }
    }
}
