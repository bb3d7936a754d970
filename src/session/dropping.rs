//! DROP.

use std::sync::Arc;

use super::Session;
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::coordinator::locks::{Lock, Mode};
use crate::coordinator::registry::Entry;
use crate::sql::{Kind, Name};

impl Session {
    pub(super) fn drop_relation(&mut self, kind: Kind, name: &Name, if_exists: bool, cascade: bool) -> Result<String> {
        self.in_some_transaction(|session| {
            let (lock, dependents) = session.lock_with_dependents(&name.text)?;
            if if_exists && session.registry().find(&name.text).is_none() {
                return Ok(format!("there is no {kind} {name}"));
            }
            let entry = session.entry_of_kind(kind, name)?;
            let found = entry.relation.kind;
            if let Some(source) = entry.relation.source_name() {
                let error = Error::new(format!("`{name}` belongs to source `{source}`")).of(SqlState::HasDependents);
                return Err(error.at(name.span).help(format!("it goes with DROP SOURCE {source}")));
            }
            let readers = dependents.iter().map(|other| &other.relation);
            let readers = readers.filter(|other| other.kind != Kind::Index && other.upstream.is_none());
            let readers = readers.map(|reader| reader.name.as_str()).collect::<Vec<_>>().join(", ");
            if !readers.is_empty() && !cascade {
                let error = Error::new(format!("`{name}` is read by {readers}")).of(SqlState::HasDependents);
                return Err(error.at(name.span).help("drop those first, or add CASCADE"));
            }
            let kept_rows = session.registry().find(&Relation::name_of_rows(&name.text)).cloned();
            let entries: Vec<Entry> = [entry].into_iter().chain(kept_rows).chain(dependents).collect();
            session.remove(lock, &entries);
            let others = if readers.is_empty() { readers } else { format!(", and {readers}") };
            Ok(format!("dropped {found} {name}{others}"))
        })
    }

    /// Drops the view of a CREATE that was interrupted. A sink may
    /// have written rows already, which a second one would repeat.
    pub(super) fn take_back(&mut self, entry: &Entry, interrupted: Error) -> Error {
        let Relation { name, kind, .. } = &*entry.relation;
        let drop_it = |session: &mut Self| {
            let (lock, dependents) = session.lock_with_dependents(name)?;
            let is_defined = session.registry().find(name).is_some_and(|it| Arc::ptr_eq(&it.relation, &entry.relation));
            if is_defined && dependents.is_empty() {
                session.remove(lock, std::slice::from_ref(entry));
            }
            Ok(!is_defined || dependents.is_empty())
        };
        if *kind == Kind::MaterializedView && self.in_some_transaction(drop_it).unwrap_or(false) {
            return interrupted;
        }
        interrupted.help(format!("{kind} `{name}` has been created, and goes on"))
    }

    fn entry_of_kind(&self, kind: Kind, name: &Name) -> Result<Entry> {
        let entry = self.registry().get(name).map_err(|error| match kind {
            Kind::Index => Error::new(format!("there is no index `{name}`"))
                .of(SqlState::UnknownRelation)
                .at(name.span)
                .help("SHOW INDEXES lists them"),
            Kind::Function => {
                Error::new(format!("there is no function `{name}`")).of(SqlState::UnknownFunction).at(name.span)
            }
            _ => error,
        })?;
        let found = entry.relation.kind;
        if found == kind || (kind, found) == (Kind::View, Kind::MaterializedView) {
            return Ok(entry);
        }
        let error = Error::new(format!("`{name}` is {}, not {}", found.with_article(), kind.with_article()));
        Err(error.of(SqlState::WrongKind).at(name.span).help(format!("use DROP {}", found.to_string().to_uppercase())))
    }

    /// Locks `name` and all that depends on it, and gives those. One that is not locked yet can gain a reader meanwhile.
    fn lock_with_dependents(&self, name: &String) -> Result<(Lock, Vec<Entry>)> {
        let mut expected = self.registry().dependents(name);
        loop {
            let lock = self.lock_names(Mode::Exclusive.on(expected.iter().chain([name])))?;
            let registry = self.registry();
            let dependents = registry.dependents(name);
            if dependents.iter().all(|dependent| expected.contains(dependent)) {
                return Ok((lock, dependents.iter().filter_map(|name| registry.find(name)).cloned().collect()));
            }
            expected = dependents;
        }
    }

    fn remove(&mut self, lock: Lock, entries: &[Entry]) {
        self.open_transaction().forget(entries);
        self.definitions_mut().remove(lock, entries);
    }
}
