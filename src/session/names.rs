//! Finds the key that a name means under the session's search path.

use super::{Session, system};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::coordinator::registry::VisibleRelations;
use crate::pg_catalog;
use crate::sql::{Kind, Name, PG_CATALOG, PUBLIC, QualifiedName, SYSTEM_SCHEMAS, USER_SCHEMA, key_in, split_key};

pub(super) fn has_schema(registry: &VisibleRelations, schema: &str) -> bool {
    schema == PUBLIC || SYSTEM_SCHEMAS.contains(&schema) || registry.schema(schema).is_some()
}

fn is_own_schema(registry: &VisibleRelations, schema: &str) -> bool {
    registry.schema(schema).is_some_and(|found| found.kind == Kind::Schema)
}

pub(super) fn is_system_table(key: &str) -> bool {
    system::NAMES.contains(&key) || pg_catalog::relation(key).is_some()
}

pub(super) fn check_not_system_table(key: &Name) -> Result<()> {
    if is_system_table(&key.text) {
        let error = Error::new(format!("`{key}` is a system table, which can only be queried"));
        return Err(error.of(SqlState::WrongKind).at(key.span));
    }
    Ok(())
}

pub(super) fn unknown_schema(schema: &str) -> Error {
    Error::new(format!("there is no schema `{schema}`")).of(SqlState::UnknownSchema)
}

/// Of a name in this schema that is about to be given to a relation.
pub(super) fn new_key(registry: &VisibleRelations, schema: &str, name: &str) -> Result<String> {
    if !has_schema(registry, schema) {
        return Err(unknown_schema(schema).help("CREATE SCHEMA makes one"));
    }
    if schema != PUBLIC && !is_own_schema(registry, schema) {
        let what = if SYSTEM_SCHEMAS.contains(&schema) { "a schema of system tables" } else { "a source" };
        return Err(Error::new(format!("`{schema}` is {what}, so nothing can be put in it")).of(SqlState::Forbidden));
    }
    let key = key_in(schema, name);
    if name.is_empty() || split_key(&key, |other| has_schema(registry, other)) != (schema, name) {
        return Err(Error::new(format!("`{name}` cannot be a name")));
    }
    Ok(key)
}

impl Session {
    /// Those of the search path that exist.
    pub(super) fn schemas_on_path(&self, registry: &VisibleRelations) -> Vec<String> {
        let mut schemas: Vec<String> = Vec::new();
        for listed in &self.settings.search_path.schemas {
            let (schema, exists) = match listed == USER_SCHEMA {
                true => (&self.login.user, is_own_schema(registry, &self.login.user)),
                false => (listed, has_schema(registry, listed)),
            };
            if exists && !schemas.contains(schema) {
                schemas.push(schema.clone());
            }
        }
        schemas
    }

    fn find_key(&self, registry: &VisibleRelations, QualifiedName { schema, name }: &QualifiedName) -> Option<String> {
        let found_in = |schema: &str| {
            let key = key_in(schema, &name.text);
            let exists = registry.find(&key).is_some() || SYSTEM_SCHEMAS.contains(&schema) && is_system_table(&key);
            exists.then_some(key)
        };
        if let Some(schema) = schema {
            return found_in(schema);
        }
        let path = self.schemas_on_path(registry);
        let is_catalog_first = name.text.starts_with("pg_") && !path.iter().any(|schema| schema == PG_CATALOG);
        is_catalog_first.then_some(PG_CATALOG).into_iter().chain(path.iter().map(String::as_str)).find_map(found_in)
    }

    /// That of something which exists.
    pub(super) fn key_of(&self, name: &QualifiedName) -> Result<Name> {
        let registry = self.registry();
        let span = name.name.span;
        let key =
            self.find_key(&registry, name).ok_or_else(|| registry.unknown(&Name { text: name.to_string(), span }))?;
        Ok(Name { text: key, span })
    }

    /// The same, or else the key that a CREATE would give it. Another transaction may be creating that.
    pub(super) fn likely_key(&self, kind: Kind, name: &QualifiedName) -> Name {
        let registry = self.registry();
        let text = match kind {
            Kind::Schema => crate::sql::schema_key(&name.to_string()),
            Kind::Source if name.schema.is_none() => name.to_string(),
            _ => self.find_key(&registry, name).unwrap_or_else(|| {
                let schema = name.schema.clone().or_else(|| self.schema_to_create_in(&registry));
                key_in(schema.as_deref().unwrap_or(PG_CATALOG), &name.name.text)
            }),
        };
        Name { text, span: name.name.span }
    }

    fn schema_to_create_in(&self, registry: &VisibleRelations) -> Option<String> {
        self.schemas_on_path(registry).into_iter().find(|schema| schema == PUBLIC || is_own_schema(registry, schema))
    }

    pub(super) fn key_to_create(&self, QualifiedName { schema, name }: &QualifiedName) -> Result<Name> {
        let registry = self.registry();
        let schema = schema.clone().or_else(|| self.schema_to_create_in(&registry)).ok_or_else(|| {
            Error::new(format!("the search path has no schema to create `{name}` in"))
                .of(SqlState::UnknownSchema)
                .help("name its schema, or SET search_path")
        });
        let key = schema.and_then(|schema| new_key(&registry, &schema, &name.text));
        Ok(Name { text: key.map_err(|error| error.at(name.span))?, span: name.span })
    }
}
