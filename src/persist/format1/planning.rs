//! Plans a query's SQL as format 1 did: with its passes and meanings, and with the answers that it had from files.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlparser::ast::Query;

use super::Environment;
use super::semantics::Format1;
use crate::catalog::{Cluster, Connector, Origin, Relation};
use crate::common::error::{Error, Result};
use crate::connector::InferredSchema;
use crate::persist::{Contents, Record, Saved};
use crate::plan::Plan;
use crate::planner::passes::{CHECK_HINTS, CHOOSE_MESH_JOINS, FUSE_JOINS, PUSH_FILTERS, Pass};
use crate::planner::typing::Semantics;
use crate::planner::{self, Audience, Resolver, Shaping};
use crate::sql::{self, Definition, Kind, Name, Operators, Statement};

/// A pass that is changed so as to give other state leaves its old form here.
const PASSES: &[Pass] = &[CHECK_HINTS, PUSH_FILTERS, CHOOSE_MESH_JOINS, FUSE_JOINS];

/// What the planner had learnt from files and from the cluster.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::persist) struct Answers {
    /// By the path in a FROM.
    files: BTreeMap<String, InferredSchema>,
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

/// Its operators had the precedence that sqlparser gives them.
fn query_of(record: &Record) -> Result<Box<Query>> {
    match record.sql.as_deref().map(|sql| sql::parse_with(sql, Operators::Generic)).transpose()? {
        Some(Statement::Create { definition: Definition::View(query), .. })
        | Some(Statement::Create {
            definition: Definition::MaterializedView { query, .. } | Definition::Sink { query, .. },
            ..
        }) => Ok(query),
        _ => Err(Error::internal("a checkpoint is of no query")),
    }
}

/// Also gives what it uses that has since been corrected.
pub(super) fn plan(
    saved: &Saved,
    answers: &Answers,
    others: &Contents,
    semantics: Format1,
    today: &Environment,
) -> Result<(Plan, Vec<String>)> {
    let semantics = Arc::new(semantics);
    let was_shared = saved.checkpoint.hosted.is_some();
    let resolver = Repeating { today, answers, others, was_shared, semantics: semantics.clone() };
    // No query kept a copy of its join's results, with which to replace those that had expired.
    let plan = planner::plan_query(&*query_of(&saved.definition)?, Audience::ChangeLog, &resolver, today.settings)?;
    Ok((plan, semantics.corrected.lock().iter().cloned().collect()))
}

struct Repeating<'a> {
    today: &'a Environment<'a>,
    answers: &'a Answers,
    others: &'a Contents,
    was_shared: bool,
    semantics: Arc<Format1>,
}

impl Resolver for Repeating<'_> {
    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        let relation = self.today.resolver.relation(name)?;
        let view = self
            .others
            .relations
            .values()
            .map(|saved| &saved.definition)
            .find(|other| other.name == relation.name && other.kind == Kind::View);
        let Some(view) = view else { return Ok(relation) };
        Ok(Arc::new(Relation::plain(&view.name, view.kind, relation.schema.clone(), Origin::Inlined(query_of(view)?))))
    }

    fn semantics(&self) -> Arc<dyn Semantics> {
        self.semantics.clone()
    }

    fn file(&self, path: &Name) -> Result<Arc<Relation>> {
        (self.today.file)(path, self.answers.files.get(&path.text))
    }

    fn size_if_too_large(&self, table: &Relation, columns: &[usize]) -> Option<u64> {
        let Connector::File(file) = &table.source()?.connector else { return None };
        let path = file.path.strip_prefix(self.today.base).unwrap_or(&file.path);
        self.answers.too_large.get(&format!("{} {} {columns:?}", table.name, path.display())).copied()
    }

    fn now(&self) -> DateTime<Utc> {
        self.today.resolver.now()
    }

    fn cluster(&self) -> Option<&Arc<Cluster>> {
        None
    }

    fn shaping(&self, _: Shaping) -> Shaping {
        let ClusterShaping { splits_joins, lifts_conditions } = self.answers.shaping;
        let keeps_apart = (!self.was_shared).then_some("plait 0.1.0 saved it with stores of its own");
        // The groups that it has forgotten could not be revised.
        Shaping {
            splits_joins,
            lifts_conditions,
            forgets_groups: true,
            keeps_first_zero: true,
            ranks_on_arrival: true,
            keeps_apart,
        }
    }

    fn passes(&self) -> &[Pass] {
        PASSES
    }
}
