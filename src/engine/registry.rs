//! The defined relations, with the rows and the queries behind them.

use std::collections::HashMap;
use std::sync::Arc;

use crate::catalog::Relation;
use crate::error::{Error, Result};
use crate::runtime::{Collection, Query};
use crate::sql::Name;
use crate::sqlstate::SqlState;

#[derive(Clone)]
pub(super) struct Entry {
    pub relation: Arc<Relation>,
    /// For what statements write to, and for a materialized view.
    pub collection: Option<Arc<Collection>>,
    /// For a materialized view or a sink.
    pub query: Option<Arc<Query>>,
}

/// In the order of their creation, so each comes after all that it reads.
#[derive(Default)]
pub(super) struct Registry {
    pub entries: Vec<Entry>,
    /// By name, the [digest](crate::sql::digest) of the statement that made each.
    digests: HashMap<String, u64>,
}

impl Registry {
    pub(super) fn add(&mut self, entry: Entry, digest: Option<u64>) {
        self.digests.extend(digest.map(|digest| (entry.relation.name.clone(), digest)));
        self.entries.push(entry);
    }

    pub(super) fn remove(&mut self, is_dropped: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let dropped: Vec<Entry> = self.entries.extract_if(.., |entry| is_dropped(entry)).collect();
        for entry in &dropped {
            self.digests.remove(&entry.relation.name);
        }
        dropped
    }

    pub(super) fn digest(&self, name: &str) -> Option<u64> {
        self.digests.get(name).copied()
    }

    pub(super) fn find(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.relation.name == name)
    }

    pub(super) fn get(&self, name: &Name) -> Result<Entry> {
        self.find(&name.text).cloned().ok_or_else(|| {
            let error = Error::new(format!("there is no stream, table or view `{name}`"))
                .of(SqlState::UnknownRelation)
                .at(name.span);
            let help = match name.text.contains('.') {
                true => format!("to read a file, put its path in single quotes: FROM '{name}'"),
                false => "SHOW STREAMS, SHOW TABLES and SHOW VIEWS list them".into(),
            };
            let known = self.entries.iter().map(|entry| entry.relation.name.as_str());
            error.help(help).suggest(&name.text, known.chain(super::system::NAMES))
        })
    }

    /// The materialized views and sinks.
    pub(super) fn queries(&self) -> Vec<(Arc<Relation>, Arc<Query>)> {
        self.entries.iter().filter_map(|entry| Some((entry.relation.clone(), entry.query.clone()?))).collect()
    }

    /// Everything that reads `name`, directly or not.
    pub(super) fn dependents(&self, name: &str) -> Vec<String> {
        let mut found: Vec<String> = Vec::new();
        for Entry { relation, .. } in &self.entries {
            if relation.depends_on.iter().any(|read| read == name || found.contains(read)) {
                found.push(relation.name.clone());
            }
        }
        found
    }
}
