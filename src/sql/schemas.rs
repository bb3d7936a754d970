//! Schemas, and the keys that relations have in them.
//!
//! A relation is known by one text, its *key*. That is `shop.orders` for `orders` in the schema `shop`, and the bare name
//! for a relation of `public`. A schema's own key is `shop.`, so a table can have the same name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{quoted, split_names};

pub const PUBLIC: &str = "public";
pub const PG_CATALOG: &str = "pg_catalog";
pub const INFORMATION_SCHEMA: &str = "information_schema";
pub const PLAIT: &str = "plait";
/// They hold the system tables, and nothing else.
pub const SYSTEM_SCHEMAS: [&str; 3] = [PG_CATALOG, INFORMATION_SCHEMA, PLAIT];

/// The name of the setting.
pub const SEARCH_PATH: &str = "search_path";
/// In a search path, the schema that is named after the user.
pub const USER_SCHEMA: &str = "$user";

pub fn key_in(schema: &str, name: &str) -> String {
    if schema == PUBLIC { name.to_owned() } else { format!("{schema}.{name}") }
}

pub fn schema_key(schema: &str) -> String {
    format!("{schema}.")
}

/// A key's schema and its own name. That of a relation in `public` can have a dot in it.
pub fn split_key(key: &str, is_schema: impl FnOnce(&str) -> bool) -> (&str, &str) {
    key.split_once('.').filter(|(schema, _)| *schema != PUBLIC && is_schema(schema)).unwrap_or((PUBLIC, key))
}

/// The schemas in which a bare name is sought, in order. They need not exist.
#[derive(Clone, Debug, PartialEq)]
pub struct SearchPath {
    pub schemas: Vec<String>,
    /// As it was set.
    pub text: String,
}

impl Default for SearchPath {
    fn default() -> Self {
        Self::of(vec![USER_SCHEMA.into(), PUBLIC.into()])
    }
}

impl SearchPath {
    pub fn of(schemas: Vec<String>) -> Self {
        Self { text: schemas.iter().map(|schema| quoted(schema)).collect::<Vec<_>>().join(", "), schemas }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Some(Self { schemas: split_names(text, ',')?, text: text.to_owned() })
    }
}

/// The keys that the names in a definition or a stored plan stand for, where those are not the names themselves.
///
/// So a view goes on reading the same relations under any search path, and after they have been renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bindings(BTreeMap<String, String>);

impl Bindings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bind(&mut self, written: String, key: &str) {
        if written != key {
            self.0.insert(written, key.to_owned());
        }
    }

    pub fn key_of<'a>(&'a self, written: &'a str) -> &'a str {
        self.0.get(written).map_or(written, String::as_str)
    }

    pub fn follow_rename(&mut self, old: &str, new: &str) {
        self.0.entry(old.to_owned()).or_insert_with(|| old.to_owned());
        for key in self.0.values_mut().filter(|key| *key == old) {
            new.clone_into(key);
        }
        self.0.retain(|written, key| written != key);
    }
}
