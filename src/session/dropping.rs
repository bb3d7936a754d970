//! DROP.

use super::Session;
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::coordinator::locks::{Lock, Mode};
use crate::coordinator::registry::Entry;
use crate::sql::{Kind, Name, PUBLIC, SYSTEM_SCHEMAS};

impl Session {
    pub(super) fn drop_relation(&mut self, kind: Kind, name: &Name, if_exists: bool, cascade: bool) -> Result<String> {
        self.in_some_transaction(|session| {
            let (lock, dependents) = session.lock_with_dependents(&name.text)?;
            let shown = if kind == Kind::Schema { name.text.trim_end_matches('.') } else { &name.text };
            if if_exists && session.is_absent(kind, name) {
                return Ok(format!("there is no {kind} {shown}"));
            }
            let entry = session.entry_of_kind(kind, name, "DROP")?;
            let found = entry.relation.kind;
            if let Some(source) = entry.relation.source_name() {
                let error = Error::new(format!("`{name}` belongs to source `{source}`")).of(SqlState::HasDependents);
                return Err(error.at(name.span).help(format!("it goes with DROP SOURCE {source}")));
            }
            let readers = dependents.iter().map(|other| &other.relation);
            let readers = readers.filter(|other| other.kind != Kind::Index && other.upstream.is_none());
            let readers = readers.map(|reader| reader.name.as_str()).collect::<Vec<_>>().join(", ");
            if !readers.is_empty() && !cascade {
                let verb = if found == Kind::Schema { "has" } else { "is read by" };
                let error = Error::new(format!("`{shown}` {verb} {readers}")).of(SqlState::HasDependents);
                return Err(error.at(name.span).help("drop those first, or add CASCADE"));
            }
            let with_kept_rows = |entry: Entry| {
                let kept_rows = session.registry().find(&Relation::name_of_rows(&entry.relation.name)).cloned();
                [entry].into_iter().chain(kept_rows)
            };
            let entries: Vec<Entry> = [entry].into_iter().chain(dependents).flat_map(with_kept_rows).collect();
            session.remove(lock, &entries);
            let others = if readers.is_empty() { readers } else { format!(", and {readers}") };
            Ok(format!("dropped {found} {shown}{others}"))
        })
    }

    /// Drops the view of a CREATE that was interrupted. A sink may
    /// have written rows already, which a second one would repeat.
    pub(super) fn take_back(&mut self, entry: &Entry, interrupted: Error) -> Error {
        let Relation { name, kind, .. } = &*entry.relation;
        let drop_it = |session: &mut Self| {
            let (lock, dependents) = session.lock_with_dependents(name)?;
            let is_defined = session.registry().find(name).is_some_and(|it| it.relation.is(&entry.relation));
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

    /// Whether IF EXISTS passes over it.
    pub(super) fn is_absent(&self, kind: Kind, key: &Name) -> bool {
        let registry = self.registry();
        match kind {
            Kind::Schema => !super::names::has_schema(&registry, key.text.trim_end_matches('.')),
            _ => registry.find(&key.text).is_none() && !super::names::is_system_table(&key.text),
        }
    }

    fn schema_to_change(&self, key: &Name) -> Result<Entry> {
        let (name, registry) = (key.text.trim_end_matches('.'), self.registry());
        let error = match registry.schema(name).and_then(|schema| registry.present(schema)) {
            Some(entry) if entry.relation.kind == Kind::Schema => return Ok(entry.clone()),
            Some(_) => Error::new(format!("`{name}` is a source, not a schema")).of(SqlState::WrongKind),
            None if name == PUBLIC || SYSTEM_SCHEMAS.contains(&name) => {
                Error::new(format!("schema `{name}` cannot be dropped or renamed")).of(SqlState::Forbidden)
            }
            None => super::names::unknown_schema(name),
        };
        Err(error.at(key.span))
    }

    /// `verb` is the statement's first word.
    pub(super) fn entry_of_kind(&self, kind: Kind, name: &Name, verb: &str) -> Result<Entry> {
        if kind == Kind::Schema {
            return self.schema_to_change(name);
        }
        super::names::check_not_system_table(name)?;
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
        let error = error.of(SqlState::WrongKind).at(name.span);
        Err(if verb == "REFRESH" {
            error
        } else {
            error.help(format!("use {verb} {}", found.to_string().to_uppercase()))
        })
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
