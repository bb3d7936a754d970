//! Plans a query's SQL as format 1 did: with its passes, and with the answers that it had from files.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::catalog::{Cluster, Connector, Relation};
use crate::connector::Findings;
use crate::engine::Session;
use crate::engine::durable::Record;
use crate::engine::resolver::Answering;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::planner::passes::{CHECK_HINTS, CHOOSE_MESH_JOINS, FUSE_JOINS, PUSH_FILTERS, Pass};
use crate::planner::{self, Audience, Resolver, Shaping};
use crate::sql::{Definition, Name};

/// A pass that is changed so as to give other state leaves its old form here.
const PASSES: &[Pass] = &[CHECK_HINTS, PUSH_FILTERS, CHOOSE_MESH_JOINS, FUSE_JOINS];

/// What the planner had learnt from files and from the cluster.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine::durable) struct Answers {
    /// By the path in a FROM.
    files: BTreeMap<String, Findings>,
    /// The size of each reading of a table that was too large to store, by the table's name, its path and its columns.
    too_large: BTreeMap<String, u64>,
    #[serde(default)]
    shaping: ClusterShaping,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct ClusterShaping {
    splits_joins: bool,
    lifts_conditions: bool,
}

pub(super) fn plan(record: &Record, answers: &Answers, session: &Session) -> Result<Plan> {
    let Some(Definition::MaterializedView(query) | Definition::Sink { query, .. }) = record.definition()? else {
        return Err(Error::internal("a checkpoint is of no query"));
    };
    let resolver = Repeating { today: session.resolver(), session, answers };
    // No query kept a copy of its join's results, with which to replace those that had expired.
    planner::plan_query(&query, Audience::ChangeLog, &resolver, &session.settings)
}

struct Repeating<'a> {
    today: Answering<'a>,
    session: &'a Session,
    answers: &'a Answers,
}

impl Resolver for Repeating<'_> {
    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        self.today.relation(name)
    }

    fn file(&self, path: &Name) -> Result<Arc<Relation>> {
        self.session.file_relation(path, self.answers.files.get(&path.text))
    }

    fn size_if_too_large(&self, table: &Relation, columns: &[usize]) -> Option<u64> {
        let Connector::File(file) = &table.source()?.connector else { return None };
        let path = file.path.strip_prefix(&self.session.base).unwrap_or(&file.path);
        self.answers.too_large.get(&format!("{} {} {columns:?}", table.name, path.display())).copied()
    }

    fn now(&self) -> DateTime<Utc> {
        self.today.now()
    }

    fn cluster(&self) -> Option<&Arc<Cluster>> {
        None
    }

    fn shaping(&self, _: Shaping) -> Shaping {
        let ClusterShaping { splits_joins, lifts_conditions } = self.answers.shaping;
        // The groups that it has forgotten could not be revised.
        Shaping { splits_joins, lifts_conditions, forgets_groups: true }
    }

    fn passes(&self) -> &[Pass] {
        PASSES
    }
}
