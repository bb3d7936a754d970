//! `ALTER ... RENAME TO` and `ALTER ... SET SCHEMA`.
//!
//! A rename gives a relation another key, and changes nothing that runs. Whatever reads it gets new
//! [bindings](crate::sql::Bindings), by which its text or its stored plan still finds it.

use std::sync::Arc;

use super::Session;
use super::define::exists_already;
use super::names::new_key;
use crate::catalog::{Origin, Relation};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::coordinator::locks::{Mode, Names};
use crate::coordinator::registry::{Defined, VisibleRelations};
use crate::sql::{Kind, Name, NewName, Rename, function_key, key_in, schema_key, split_key};

/// All that one statement changes.
struct Renaming {
    /// Old and new keys. The first are those of what the statement names.
    keys: Vec<(String, String)>,
    /// Each with the key that it had.
    changed: Vec<(String, Defined)>,
}

impl Renaming {
    fn of(relation: &Relation, to: &NewName, registry: &VisibleRelations) -> Result<Self> {
        let mut keys = new_keys(relation, to, registry)?;
        for (old, new) in keys.clone() {
            let rows = Relation::name_of_rows(&old);
            keys.extend(registry.find(&rows).map(|_| (rows, Relation::name_of_rows(&new))));
        }
        let mut changed = Vec::new();
        for defined in registry.all_defined() {
            let own = &defined.entry.relation;
            let mut bearing =
                keys.iter().filter(|(old, _)| *old == own.name || own.depends_on.contains(old)).peekable();
            if bearing.peek().is_some() {
                let mut defined = defined.clone();
                let relation = Arc::make_mut(&mut defined.entry.relation);
                bearing.for_each(|(old, new)| relation.follow_rename(old, new));
                changed.push((own.name.clone(), defined));
            }
        }
        Ok(Self { keys, changed })
    }

    fn names(&self) -> Names {
        let schemas: Vec<String> =
            self.keys.iter().filter_map(|(_, new)| Some(schema_key(new.split_once('.')?.0))).collect();
        let mut names = Mode::Shared.on(&schemas);
        let keys = self.keys.iter().map(|(_, new)| new).chain(self.changed.iter().map(|(old, _)| old));
        names.extend(Mode::Exclusive.on(keys));
        names
    }
}

/// A schema takes its members with it, and a relation its indexes.
fn new_keys(relation: &Relation, to: &NewName, registry: &VisibleRelations) -> Result<Vec<(String, String)>> {
    let key = &relation.name;
    let split = |key| split_key(key, |schema| registry.schema(schema).is_some());
    let (schema, name) = split(key);
    let own = |new: String| Ok(vec![(key.clone(), new)]);
    match (relation.kind, to) {
        _ if relation.kind == Kind::Source || relation.upstream.is_some() => {
            Err(Error::unsupported("renaming a source or its tables").help("give a view of the table the new name"))
        }
        (Kind::Schema, NewName::Name(new)) => {
            super::schemas::check_schema_name(new, registry)?;
            let members = registry.entries().filter_map(|entry| entry.relation.name.strip_prefix(key));
            Ok(members.map(|member| (key_in(schema, member), key_in(&new.text, member))).collect())
        }
        (Kind::Schema | Kind::Index, NewName::Schema(_)) => {
            let error = Error::new(format!("{} cannot be moved to another schema", relation.kind.with_article()));
            Err(error.of(SqlState::WrongKind))
        }
        (Kind::Function, NewName::Name(new)) => {
            crate::planner::check_function_name(&key_in(schema, &new.text))?;
            own(new_key(registry, schema, &function_key(&new.text))?)
        }
        (Kind::Index, NewName::Name(new)) => own(super::indexes::index_key(registry, schema, &new.text)?),
        (_, NewName::Name(new)) => own(new_key(registry, schema, &new.text)?),
        (_, NewName::Schema(new)) if new.text == schema => Ok(Vec::new()),
        (_, NewName::Schema(new)) => {
            if let Some(function) = name.strip_suffix("()").filter(|_| relation.kind == Kind::Function) {
                crate::planner::check_function_name(&key_in(&new.text, function))?;
            }
            let indexes = registry.entries().filter(|entry| entry.relation.indexed_relation() == Some(key));
            let moved =
                |key: &String| Ok((key.clone(), new_key(registry, &new.text, split_key(key, |own| own == schema).1)?));
            [key].into_iter().chain(indexes.map(|index| &index.relation.name)).map(moved).collect()
        }
    }
}

impl Session {
    pub(super) fn rename(&mut self, Rename { kind, name, if_exists, to }: &Rename) -> Result<String> {
        self.coordinator.check_open()?;
        let (NewName::Name(new) | NewName::Schema(new)) = to;
        self.in_some_transaction(|session| {
            let key = session.likely_key(*kind, name);
            let mut names = Mode::Exclusive.on([&key.text]);
            // What is not locked yet can gain a reader meanwhile.
            let (lock, found, renaming) = loop {
                let lock = session.lock_names(names.clone())?;
                if *if_exists && session.is_absent(*kind, &key) {
                    return Ok(format!("there is no {kind} {name}"));
                }
                let relation = session.relation_to_rename(*kind, &key)?;
                let renaming = Renaming::of(&relation, to, &session.registry()).map_err(|error| error.at(new.span))?;
                let needed = renaming.names();
                if needed.iter().all(|(name, mode)| names.get(name) == Some(mode)) {
                    break (lock, relation.kind, renaming);
                }
                names = needed;
            };
            for (_, text) in &renaming.keys {
                if let Some(other) = session.registry().find(text) {
                    let error = exists_already(other.relation.kind, &Name { text: text.clone(), span: new.span });
                    return Err(error.help("drop or rename that first"));
                }
            }
            session.await_writers(&renaming)?;
            let renamed_sinks = renaming.keys.iter().filter(|(old, _)| session.sinks.contains(old));
            let renamed_sinks: Vec<String> = renamed_sinks.map(|(_, new)| new.clone()).collect();
            session.sinks.extend(renamed_sinks);
            session.definitions_mut().change(lock, renaming.changed);
            let verb = if matches!(to, NewName::Name(_)) { "renamed" } else { "moved" };
            Ok(format!("{verb} {found} {name} to {new}"))
        })
    }

    /// As in PostgreSQL, ALTER TABLE and ALTER INDEX take any relation.
    fn relation_to_rename(&self, kind: Kind, key: &Name) -> Result<Arc<Relation>> {
        let found = self.registry().find(&key.text).map(|entry| entry.relation.kind);
        let is_relation = |found: &Kind| !matches!(found, Kind::Function | Kind::Schema);
        let kind = found.filter(is_relation).filter(|_| matches!(kind, Kind::Table | Kind::Index)).unwrap_or(kind);
        Ok(self.entry_of_kind(kind, key, "ALTER")?.relation)
    }

    /// A table's writers take turns by its key, so none may hold the old one while another gets the new one.
    fn await_writers(&mut self, renaming: &Renaming) -> Result<()> {
        for (old, Defined { entry, .. }) in &renaming.changed {
            if matches!(entry.relation.origin, Origin::Statements) && *old != entry.relation.name {
                let before = self.registry().find(old).cloned().ok_or_else(|| Error::dropped(old))?;
                self.lock_for_writing(&before)?;
                self.lock_for_writing(entry)?;
            }
        }
        Ok(())
    }
}
