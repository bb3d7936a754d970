//! The defined relations, with the rows and the queries behind them, and how a session sees them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::MutexGuard;

use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::dataflow::{Collection, Query};
use crate::sql::Name;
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
    /// It changes with every CREATE and DROP.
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

/// How a transaction's CREATEs and DROPs make the registry differ, for that transaction alone.
#[derive(Default)]
pub struct Overlay {
    pub created: Registry,
    /// The names of committed entries.
    pub dropped: HashSet<String>,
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

    fn is_dropped(&self, name: &str) -> bool {
        self.overlay.is_some_and(|overlay| overlay.dropped.contains(name))
    }

    pub fn defined(&self, name: &str) -> Option<&Defined> {
        let own = self.overlay.and_then(|overlay| overlay.created.defined(name));
        own.or_else(|| self.committed.defined(name).filter(|_| !self.is_dropped(name)))
    }

    pub fn find(&self, name: &str) -> Option<&Entry> {
        Some(&self.defined(name)?.entry)
    }

    pub fn get(&self, name: &Name) -> Result<Entry> {
        self.find(&name.text).filter(|entry| !entry.is_hidden()).cloned().ok_or_else(|| {
            let error = Error::new(format!("there is no stream, table or view `{name}`"))
                .of(SqlState::UnknownRelation)
                .at(name.span);
            let help = match name.text.contains('.') {
                true => format!("to read a file, put its path in single quotes: FROM '{name}'"),
                false => "SHOW STREAMS, SHOW TABLES and SHOW VIEWS list them".into(),
            };
            let known = self.entries().map(|entry| entry.relation.name.as_str());
            error.help(help).suggest(&name.text, known.chain(self.system_tables.iter().copied()))
        })
    }

    /// Each comes after all that it reads.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let committed = self.committed.entries().filter(|entry| !self.is_dropped(&entry.relation.name));
        let own = self.overlay.into_iter().flat_map(|overlay| overlay.created.entries());
        committed.chain(own).filter(|entry| !entry.is_hidden())
    }

    /// The materialized views and sinks.
    pub fn queries(&self) -> Vec<(Arc<Relation>, Arc<Query>)> {
        queries_among(self.entries())
    }

    /// Everything that reads `name`, directly or not.
    pub fn dependents(&self, name: &str) -> Vec<String> {
        let mut reached = HashSet::from([name]);
        let mut found = Vec::new();
        for Entry { relation, .. } in self.entries() {
            if relation.depends_on.iter().any(|read| reached.contains(read.as_str())) {
                reached.insert(&relation.name);
                found.push(relation.name.clone());
            }
        }
        found
    }
}
