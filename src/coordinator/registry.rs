//! The defined relations, with the rows and the queries behind them, and how a session sees them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::MutexGuard;

use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::dataflow::{Collection, Query};
use crate::sql::{Kind, Name, schema_key};
use crate::state::IndexLease;

#[derive(Clone)]
pub struct Entry {
    pub relation: Arc<Relation>,
    /// For what statements write to, and for a materialized view.
    pub collection: Option<Arc<Collection>>,
    /// For a materialized view or a sink.
    pub query: Option<Arc<Query>>,
}

impl Entry {
    /// Whether it only keeps a stream's rows, and so is in no list.
    fn is_hidden(&self) -> bool {
        Relation::is_name_of_rows(&self.relation.name)
    }
}

/// An entry, with what only its definition needs.
#[derive(Clone)]
pub struct Defined {
    pub entry: Entry,
    /// The [digest](crate::sql::digest) of the statement that made it.
    pub digest: Option<u64>,
    /// For an index.
    pub index: Option<Arc<IndexLease>>,
}

/// Entries in the order of their creation, so each comes after all that it reads.
#[derive(Default)]
pub struct Registry {
    /// By the version that added each.
    defined: BTreeMap<u64, Defined>,
    by_name: HashMap<String, u64>,
    version: u64,
}

impl Registry {
    /// It changes with every CREATE, DROP and rename.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn add(&mut self, defined: Defined) {
        self.version += 1;
        self.by_name.insert(defined.entry.relation.name.clone(), self.version);
        self.defined.insert(self.version, defined);
    }

    pub fn remove(&mut self, name: &str) -> Option<Defined> {
        self.version += 1;
        self.defined.remove(&self.by_name.remove(name)?)
    }

    /// Gives a name another entry, in the same place.
    pub fn replace(&mut self, entry: Entry) {
        if let Some(defined) = self.by_name.get(&entry.relation.name).and_then(|at| self.defined.get_mut(at)) {
            defined.entry = entry;
        }
    }

    /// Gives each entry another name, or other inputs, in the same place. They can swap names. Gives what they were.
    pub fn change(&mut self, changed: impl IntoIterator<Item = (String, Defined)>) -> Vec<Defined> {
        self.version += 1;
        let placed = changed.into_iter().filter_map(|(old, defined)| Some((self.by_name.remove(&old)?, defined)));
        let placed: Vec<(u64, Defined)> = placed.collect();
        let put = |(at, defined): (u64, Defined)| {
            self.by_name.insert(defined.entry.relation.name.clone(), at);
            self.defined.insert(at, defined)
        };
        placed.into_iter().filter_map(put).collect()
    }

    pub fn append(&mut self, later: Self) {
        for defined in later.defined.into_values() {
            self.add(defined);
        }
    }

    fn defined(&self, name: &str) -> Option<&Defined> {
        self.defined.get(self.by_name.get(name)?)
    }

    pub fn find(&self, name: &str) -> Option<&Entry> {
        Some(&self.defined(name)?.entry)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.defined.values().map(|defined| &defined.entry)
    }

    /// The materialized views and sinks.
    pub fn queries(&self) -> Vec<(Arc<Relation>, Arc<Query>)> {
        queries_among(self.entries())
    }
}

fn queries_among<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<(Arc<Relation>, Arc<Query>)> {
    entries
        .filter(|entry| !entry.is_hidden())
        .filter_map(|entry| Some((entry.relation.clone(), entry.query.clone()?)))
        .collect()
}

/// How a transaction's CREATEs, DROPs and renames make the registry differ, for that transaction alone.
#[derive(Default)]
pub struct Overlay {
    pub created: Registry,
    /// The names of committed entries.
    pub dropped: HashSet<String>,
    /// What committed entries have become, by the names that they are committed under.
    changed: HashMap<String, Defined>,
    /// Those names, by the present ones.
    committed_names: HashMap<String, String>,
}

impl Overlay {
    /// The committed entries that it has renamed, or whose inputs it has.
    pub fn changed(&self) -> impl Iterator<Item = &Entry> {
        self.changed.values().map(|defined| &defined.entry)
    }

    fn defined(&self, name: &str) -> Option<&Defined> {
        self.created.defined(name).or_else(|| self.changed.get(self.committed_names.get(name)?))
    }

    /// What a relation has become, if the transaction has created or changed it.
    pub fn present(&self, relation: &Relation) -> Option<&Entry> {
        let named = self.defined(&relation.name).into_iter();
        let all = named.chain(self.created.defined.values()).chain(self.changed.values());
        all.map(|defined| &defined.entry).find(|entry| entry.relation.is(relation))
    }

    /// Gives what `name` was before, unless that is as it was committed.
    pub fn change(&mut self, name: &str, defined: Defined) -> Option<Defined> {
        if self.created.find(name).is_some() {
            return self.created.change([(name.to_owned(), defined)]).pop();
        }
        let (committed, earlier) = self.take_change(name);
        self.put_change(committed, defined);
        earlier
    }

    /// Of a committed entry, gives the name that it is committed under, and what it has become.
    pub fn take_change(&mut self, name: &str) -> (String, Option<Defined>) {
        let Some(committed) = self.committed_names.remove(name) else { return (name.to_owned(), None) };
        let changed = self.changed.remove(&committed);
        (committed, changed)
    }

    pub fn put_change(&mut self, committed: String, defined: Defined) {
        self.committed_names.insert(defined.entry.relation.name.clone(), committed.clone());
        self.changed.insert(committed, defined);
    }

    /// Gives what the registry no longer has.
    pub fn apply_to(self, registry: &mut Registry) -> Vec<Defined> {
        let mut removed: Vec<Defined> = self.dropped.iter().filter_map(|name| registry.remove(name)).collect();
        removed.extend(registry.change(self.changed));
        registry.append(self.created);
        removed
    }
}

/// The relations that one session sees. No CREATE or DROP commits until it is dropped.
pub struct VisibleRelations<'a> {
    committed: MutexGuard<'a, Registry>,
    overlay: Option<&'a Overlay>,
    /// To suggest for a name that is not found.
    system_tables: &'a [&'a str],
}

impl<'a> VisibleRelations<'a> {
    pub fn new(
        committed: MutexGuard<'a, Registry>,
        overlay: Option<&'a Overlay>,
        system_tables: &'a [&'a str],
    ) -> Self {
        Self { committed, overlay, system_tables }
    }

    /// It changes with every CREATE and DROP. There is none while the session's transaction has some of its own.
    pub fn version(&self) -> Option<u64> {
        self.overlay.is_none().then_some(self.committed.version)
    }

    /// What the session's transaction has made of a committed entry.
    fn as_seen<'d>(&'d self, committed: &'d Defined) -> Option<&'d Defined> {
        let (Some(overlay), name) = (self.overlay, &committed.entry.relation.name) else { return Some(committed) };
        (!overlay.dropped.contains(name)).then(|| overlay.changed.get(name).unwrap_or(committed))
    }

    pub fn defined(&self, name: &str) -> Option<&Defined> {
        let committed = || self.as_seen(self.committed.defined(name)?).filter(|seen| seen.entry.relation.name == name);
        self.overlay.and_then(|overlay| overlay.defined(name)).or_else(committed)
    }

    /// That of a relation which was looked up earlier. There is none if it has been dropped, or renamed by another session.
    pub fn present(&self, relation: &Relation) -> Option<&Entry> {
        self.find(&relation.name)
            .filter(|entry| entry.relation.is(relation))
            .or_else(|| self.overlay?.present(relation))
    }

    /// One that CREATE SCHEMA has made, or a source.
    pub fn schema(&self, name: &str) -> Option<&Arc<Relation>> {
        let found = |key: &str| Some(&self.find(key)?.relation).filter(|found| found.as_schema() == Some(name));
        found(&schema_key(name)).or_else(|| found(name))
    }

    pub fn find(&self, name: &str) -> Option<&Entry> {
        Some(&self.defined(name)?.entry)
    }

    pub fn get(&self, name: &Name) -> Result<Entry> {
        self.find(&name.text).filter(|entry| !entry.is_hidden()).cloned().ok_or_else(|| self.unknown(name))
    }

    pub fn unknown(&self, name: &Name) -> Error {
        let error = Error::new(format!("there is no stream, table or view `{name}`"))
            .of(SqlState::UnknownRelation)
            .at(name.span);
        let relations = || self.entries().map(|entry| &entry.relation).filter(|known| known.kind != Kind::Schema);
        let known = || relations().map(|known| known.name.as_str());
        if let Some(other) = known().find(|key| key.split_once('.').is_some_and(|(_, own)| own == name.text)) {
            return error.help(format!("did you mean `{other}`? Its schema is not on the search path"));
        }
        let help = match name.text.split_once('.') {
            Some((schema, _)) if self.schema(schema).is_none() => {
                format!("to read a file, put its path in single quotes: FROM '{name}'")
            }
            _ => "SHOW STREAMS, SHOW TABLES and SHOW VIEWS list them".into(),
        };
        error.help(help).suggest(&name.text, known().chain(self.system_tables.iter().copied()))
    }

    /// With those that are in no list. Each comes after all that it reads.
    pub fn all_defined(&self) -> impl Iterator<Item = &Defined> {
        let committed = self.committed.defined.values().filter_map(|defined| self.as_seen(defined));
        committed.chain(self.overlay.into_iter().flat_map(|overlay| overlay.created.defined.values()))
    }

    /// Each comes after all that it reads.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.all_defined().map(|defined| &defined.entry).filter(|entry| !entry.is_hidden())
    }

    /// The materialized views and sinks.
    pub fn queries(&self) -> Vec<(Arc<Relation>, Arc<Query>)> {
        queries_among(self.entries())
    }

    /// Everything that reads `name`, directly or not. A schema is read by its members.
    pub fn dependents(&self, name: &str) -> Vec<String> {
        let mut reached = HashSet::from([name]);
        let is_schema = self.find(name).is_some_and(|entry| entry.relation.kind == Kind::Schema);
        let mut found = Vec::new();
        for Entry { relation, .. } in self.entries() {
            let is_member = is_schema && relation.name != name && relation.name.starts_with(name);
            if is_member || relation.depends_on.iter().any(|read| reached.contains(read.as_str())) {
                reached.insert(&relation.name);
                found.push(relation.name.clone());
            }
        }
        found
    }
}
