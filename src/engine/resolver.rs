//! Answers the planner's questions about relations and files.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, SubsecRound, Utc};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Session, system};
use crate::catalog::{Cluster, Origin, Relation, SourceOptions};
use crate::connector::{self, Findings, TableFiles};
use crate::error::Result;
use crate::planner::{Resolver, Shaping};
use crate::sql::{Kind, Name, OptionValue};

/// The share of the memory limit, in sixteenths, from which a table is not stored.
const TOO_LARGE: usize = 8;

/// The answers that depend on what files hold. With the same ones, a query gets the same plan after a restart.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Answers {
    /// By the path in a FROM.
    files: BTreeMap<String, Findings>,
    /// The size of each reading of a table that was too large to store, by the table's name, its path and its columns.
    too_large: BTreeMap<String, u64>,
    #[serde(default)]
    shaping: Shaping,
}

/// Notes its answers, or gives those that were noted.
pub(super) struct Answering<'a> {
    session: &'a Session,
    pub answers: Mutex<Answers>,
    is_repeating: bool,
    pub now: DateTime<Utc>,
}

impl Session {
    pub(super) fn resolver(&self) -> Answering<'_> {
        Answering { session: self, answers: Mutex::default(), is_repeating: false, now: Utc::now().trunc_subsecs(6) }
    }

    pub(super) fn resolver_repeating(&self, answers: Answers) -> Answering<'_> {
        Answering { answers: Mutex::new(answers), is_repeating: true, ..self.resolver() }
    }
}

impl Resolver for Answering<'_> {
    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        system::relation(&name.text).map_or_else(|| Ok(self.session.entry(name)?.relation), Ok)
    }

    fn file(&self, path: &Name) -> Result<Arc<Relation>> {
        let written = OptionValue { text: path.text.clone(), span: path.span };
        self.session.check_reach(|reach| reach.check_variables([&written]))?;
        let (mut options, files) = (SourceOptions::for_path(path)?, &mut self.answers.lock().files);
        options.rebase(&self.session.base);
        self.session.check_source(&options)?;
        let schema = match files.get(&path.text) {
            Some(findings) => findings.apply(&path.text, &mut options, true),
            None => connector::resolve(&path.text, &mut options, None, &[], &self.session.new_journal())?,
        };
        files.insert(path.text.clone(), Findings::of(&schema, Some(&options)));
        let name = path.text.rsplit('/').next().unwrap_or_default();
        Ok(Arc::new(Relation {
            is_path: true,
            ..Relation::plain(name, Kind::Stream, schema, Origin::External(Box::new(options)))
        }))
    }

    fn size_if_too_large(&self, table: &Relation, columns: &[usize]) -> Option<u64> {
        let path = match table.source().map(|source| &source.connector) {
            Some(crate::catalog::Connector::File(file)) => {
                file.path.strip_prefix(&self.session.base).unwrap_or(&file.path)
            }
            _ => return None,
        };
        let (key, too_large) =
            (format!("{} {} {columns:?}", table.name, path.display()), &mut self.answers.lock().too_large);
        if !self.is_repeating && !too_large.contains_key(&key) {
            let files = TableFiles::open(table, columns, &Arc::default(), &self.session.base).ok()?;
            too_large.insert(key.clone(), files.stored_bytes(self.session.shared.memory.share(TOO_LARGE) as u64)?);
        }
        too_large.get(&key).copied()
    }

    fn now(&self) -> DateTime<Utc> {
        self.now
    }

    fn cluster(&self) -> Option<&Arc<Cluster>> {
        Some(&self.session.shared.runtime.network.as_ref()?.cluster)
    }

    fn shaping(&self, wanted: Shaping) -> Shaping {
        let shaping = &mut self.answers.lock().shaping;
        *shaping = if self.is_repeating { *shaping } else { wanted };
        *shaping
    }

    fn answers(&self) -> serde_json::Value {
        serde_json::to_value(&*self.answers.lock()).unwrap_or_default()
    }
}
