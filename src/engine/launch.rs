//! Plans a query against what is defined, connects its sources, and starts it.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use datafusion_common::ScalarValue;

use super::explain::unbounded_notice;
use super::registry::Entry;
use super::rows::Running;
use super::{Session, system};
use crate::catalog::{Origin, Relation, SourceOptions};
use crate::change::ChangeBatch;
use crate::connector::{self, InsertedClock, Journal, Watermarks, Writer};
use crate::error::{Error, Explained, Result};
use crate::planner::{self, Audience, Plan, Resolver, Source};
use crate::runtime::{Destination, Input, Launch, Query};
use crate::sql::{Kind, Name, Select};
use crate::state::net_batches;
use crate::types::{batch_of, cast, nullable};

impl Resolver for Session {
    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        system::relation(&name.text).map_or_else(|| Ok(self.entry(name)?.relation), Ok)
    }

    fn file(&self, path: &Name) -> Result<Arc<Relation>> {
        let mut options = SourceOptions::for_path(path)?;
        let schema = connector::resolve(&path.text, &mut options, None, &[], &self.new_journal())?;
        let name = path.text.rsplit('/').next().unwrap_or_default().to_owned();
        let origin = Origin::External(Box::new(options));
        Ok(Arc::new(Relation::plain(&name, Kind::Stream, schema, origin)))
    }
}

impl Session {
    pub(super) fn entry(&self, name: &Name) -> Result<Entry> {
        self.shared.registry.lock().get(name)
    }

    pub(super) fn plan(&self, query: &sqlparser::ast::Query, audience: Audience) -> Result<Plan> {
        planner::plan_query(query, audience, self, &self.settings)
    }

    pub(super) fn plan_select(&self, select: &Select) -> Result<Plan> {
        self.plan(&select.query, if select.emit_changes { Audience::ChangeReader } else { Audience::Client })
    }

    pub(super) fn start_for_client(&self, plan: Plan) -> Result<Running> {
        let (sender, events) = flume::unbounded();
        Ok(Running::new(
            self.start(plan, Destination::Client(sender), None, self.new_journal())?,
            events,
            &self.watcher,
            &self.shared,
        ))
    }

    /// The whole result of a query that must end.
    pub(super) fn collect(&self, plan: Plan) -> Result<Vec<ChangeBatch>> {
        if plan.continuous {
            let error = Error::new("this statement reads a stream that has no end");
            return Err(error.help("to follow a stream, use CREATE MATERIALIZED VIEW"));
        }
        let (limit, running) = (plan.row_limit.unwrap_or(u64::MAX), self.start_for_client(plan)?);
        let (mut batches, mut rows) = (Vec::new(), 0);
        while let Some(changes) = if rows < limit { running.receive()? } else { None } {
            rows += changes.net_rows().unsigned_abs();
            batches.push(changes);
        }
        Ok(batches)
    }

    /// A `writer` takes the place of the destination.
    pub(super) fn start(
        &self,
        plan: Plan,
        destination: Destination,
        writer: Option<Box<dyn Writer>>,
        journal: Arc<Journal>,
    ) -> Result<Arc<Query>> {
        let is_fed = |source: &Source| matches!(source, Source::Relation { relation, .. } if matches!(relation.origin, Origin::Statements | Origin::Maintained { .. }));
        unbounded_notice(&plan).into_iter().for_each(|notice| journal.warn(notice));
        let watermarks = Arc::<Watermarks>::default();
        let input =
            |(number, source): (usize, &Source)| self.input((number, source), plan.continuous, &journal, &watermarks);
        // Reaching a topic can take seconds, for which no commit should wait.
        let opened: Vec<Option<Input>> = plan
            .sources
            .iter()
            .enumerate()
            .map(|source| (!is_fed(source.1)).then(|| input(source)).transpose())
            .collect::<Result<_>>()?;
        let _no_commits =
            plan.sources.iter().any(is_fed).then(|| self.shared.committing.enter(&self.watcher)).transpose()?;
        let inputs = opened
            .into_iter()
            .zip(plan.sources.iter().enumerate())
            .map(|(opened, source)| opened.map_or_else(|| input(source), Ok))
            .collect::<Result<_>>()?;
        let launch = Launch { plan, inputs, destination, journal, watermarks };
        match writer {
            Some(writer) => self.shared.runtime.start_writing(launch, writer, &self.settings),
            None => self.shared.runtime.start(launch, &self.settings),
        }
    }

    fn input(
        &self,
        (number, source): (usize, &Source),
        continuous: bool,
        journal: &Arc<Journal>,
        watermarks: &Arc<Watermarks>,
    ) -> Result<Input> {
        let (relation, columns, only_key) = match source {
            Source::Values(changes) => return Ok(Input::Fixed(vec![changes.clone()])),
            Source::Relation { relation, columns, only_key, .. } => (relation, columns, only_key),
        };
        let clock = watermarks.clock(number, relation, columns);
        match &relation.origin {
            Origin::External(options) => Ok(Input::Reader {
                source: connector::open(relation, options, columns, continuous, journal, clock)?,
                is_table: relation.kind == Kind::Table,
            }),
            Origin::System => {
                let (queries, own) = (self.shared.registry.lock().queries(), self.journals.lock().clone());
                Ok(Input::Fixed(vec![
                    ChangeBatch::inserts(system::rows(&relation.name, &queries, &own)?).project(columns)?,
                ]))
            }
            _ => {
                let entry = self.shared.registry.lock().find(&relation.name).cloned();
                let feed = entry.filter(|entry| Arc::ptr_eq(&entry.relation, relation)).and_then(|entry| entry.feed);
                let feed = feed.ok_or_else(|| Error::new(format!("`{}` was dropped", relation.name)))?;
                if continuous {
                    let clock = clock.map(|clock| InsertedClock::new(&relation.name, clock, journal)).transpose()?;
                    return Ok(Input::Subscription { feed, columns: columns.clone(), clock });
                }
                let mut rows = match only_key {
                    Some(key) => feed.row_like(&row_with_key(relation, key)?, columns)?,
                    None => feed.snapshot(columns)?,
                };
                if let Some(uncommitted) = self.transaction.as_ref().and_then(|open| open.changes_to(&feed)) {
                    uncommitted
                        .iter()
                        .try_for_each(|changes| changes.project(columns).map(|changes| rows.push(changes)))?;
                    rows = net_batches(&rows)?;
                }
                Ok(Input::Fixed(rows))
            }
        }
    }
}

/// One row of a table, NULL in all but its primary key.
fn row_with_key(table: &Relation, key: &[ScalarValue]) -> Result<RecordBatch> {
    let fields = table.schema.fields();
    let column = |at: usize| match table.primary_key.iter().position(|&part| part == at) {
        Some(part) => cast(&key[part].to_array().explained()?, fields[at].data_type()),
        None => Ok(new_null_array(fields[at].data_type(), 1)),
    };
    batch_of(&nullable(&table.schema), (0..fields.len()).map(column).collect::<Result<_>>()?, 1)
}
