//! Plans a query against what is defined, connects its sources, and starts it.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use datafusion_common::ScalarValue;

use super::explain::unbounded_notice;
use super::registry::Entry;
use super::rows::Running;
use super::{Session, system};
use crate::catalog::{Origin, Relation};
use crate::change::ChangeBatch;
use crate::connector::Opening;
use crate::connector::{self, InsertedClock, Journal, Watermarks, Writer};
use crate::error::{Error, Explained, Result};
use crate::planner::{self, Audience, Plan, Source};
use crate::runtime::{Destination, Input, Launch, Query};
use crate::runtime::{Feed, Pause, Place};
use crate::sql::{Kind, Name, Select};
use crate::sqlstate::SqlState;
use crate::state::Account;
use crate::state::net_batches;
use crate::types::{batch_of, cast, nullable};

/// What a query is started with, besides its plan.
pub(super) struct Start {
    pub destination: Destination,
    /// It takes the place of the destination.
    pub writer: Option<Box<dyn Writer>>,
    pub journal: Arc<Journal>,
    pub account: Account,
    pub course: Course,
}

/// What checkpoints have to do with a query.
pub(super) enum Course {
    Unsaved,
    Saved,
    /// By source.
    Resumed(Vec<Place>),
    /// It is resumed as a member of a shared join, and opens no source.
    Hosted,
    /// It is resumed only to be stopped, and opens no source.
    Over,
}

/// What all of a query's sources are opened with.
struct Opener<'a> {
    start: &'a Start,
    watermarks: Arc<Watermarks>,
    continuous: bool,
}

impl Session {
    pub(super) fn entry(&self, name: &Name) -> Result<Entry> {
        self.shared.registry.lock().get(name)
    }

    pub(super) fn plan(&self, query: &sqlparser::ast::Query, audience: Audience) -> Result<Plan> {
        planner::plan_query(query, audience, &self.resolver(), &self.settings)
    }

    pub(super) fn plan_select(&self, select: &Select) -> Result<Plan> {
        self.plan(&select.query, if select.emit_changes { Audience::ChangeReader } else { Audience::Client })
    }

    pub(super) fn start_for_client(&self, plan: Plan) -> Result<Running> {
        let (sender, events) = flume::unbounded();
        Ok(Running::new(self.start_now(plan, Destination::Client(sender))?, events, &self.watcher, &self.shared))
    }

    /// The whole result of a query that must end.
    pub(super) fn collect(&self, plan: Plan) -> Result<Vec<ChangeBatch>> {
        if plan.continuous {
            let error = Error::new("this statement reads a stream that has no end");
            return Err(error.help("to follow a stream, use CREATE MATERIALIZED VIEW"));
        }
        let (limit, running) = (plan.row_limit.unwrap_or(u64::MAX), self.start_for_client(plan)?);
        let (mut batches, mut rows, held) = (Vec::new(), 0, running.query.account.hold(0));
        while let Some(changes) = if rows < limit { running.receive()? } else { None } {
            rows += changes.net_rows().unsigned_abs();
            held.add(changes.bytes())?;
            batches.push(changes);
        }
        Ok(batches)
    }

    /// Starts one of the session's own queries.
    pub(super) fn start_now(&self, plan: Plan, destination: Destination) -> Result<Arc<Query>> {
        let (journal, account) = (self.new_journal(), self.shared.memory.open_account());
        Ok(self.start(plan, Start { destination, writer: None, journal, account, course: Course::Unsaved })?.0)
    }

    /// The query runs once its pause is dropped.
    pub(super) fn start(&self, plan: Plan, start: Start) -> Result<(Arc<Query>, Pause)> {
        let is_fed = |source: &Source| matches!(source, Source::Relation { relation, .. } if matches!(relation.origin, Origin::Statements | Origin::Maintained { .. }));
        let is_resumed = !matches!(start.course, Course::Unsaved | Course::Saved);
        unbounded_notice(&plan).filter(|_| !is_resumed).into_iter().for_each(|notice| start.journal.warn(notice));
        let opener = Opener { start: &start, watermarks: Arc::default(), continuous: plan.continuous };
        let input = |(number, source): (usize, &Source)| self.input(number, source, &opener);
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
        let (watermarks, Start { destination, writer, journal, account, course }) = (opener.watermarks, start);
        let base = (!matches!(course, Course::Unsaved)).then(|| self.base.clone());
        let gives_way = self.reach.is_some() && matches!(destination, Destination::Client(_));
        let launch = Launch { plan, inputs, destination, journal, watermarks, account, base, is_resumed, gives_way };
        match writer {
            Some(writer) => self.shared.runtime.start_writing(launch, writer, &self.settings),
            None => self.shared.runtime.start(launch, &self.settings),
        }
    }

    fn input(&self, number: usize, source: &Source, opener: &Opener) -> Result<Input> {
        let Start { journal, course, account, .. } = opener.start;
        let saved = if let Course::Resumed(sources) = course { sources.get(number) } else { None };
        let (relation, columns, only_key) = match source {
            _ if matches!(course, Course::Over) => return Ok(Input::Fixed(Vec::new())),
            _ if matches!(course, Course::Hosted) => return Ok(Input::Hosted),
            Source::Values(changes) => {
                return Ok(Input::Fixed(saved.is_none().then(|| changes.clone()).into_iter().collect()));
            }
            Source::Relation { relation, columns, only_key, .. } => (relation, columns, only_key),
        };
        let clock = opener.watermarks.clock(number, relation, columns);
        clock.iter().zip(saved.and_then(|(_, clock)| clock.as_ref())).for_each(|(clock, saved)| clock.restore(saved));
        match &relation.origin {
            Origin::External(_) | Origin::System if matches!(saved, Some((None, _))) => Ok(Input::Fixed(Vec::new())),
            Origin::External(options) => {
                let (base, from) = (
                    (!matches!(course, Course::Unsaved)).then_some(&*self.base),
                    saved.and_then(|(from, _)| from.clone()),
                );
                let opening =
                    Opening { columns, disputed: &[], continuous: opener.continuous, journal, clock, base, from };
                Ok(Input::Reader {
                    source: connector::open(relation, options, opening)?,
                    is_table: relation.kind == Kind::Table,
                })
            }
            Origin::System => {
                let (queries, own) = (self.shared.registry.lock().queries(), self.journals.lock().clone());
                Ok(Input::Fixed(vec![
                    ChangeBatch::inserts(system::rows(&relation.name, &queries, &own)?).project(columns)?,
                ]))
            }
            _ => {
                let entry = self.shared.registry.lock().find(&relation.name).cloned();
                let feed = entry.filter(|entry| Arc::ptr_eq(&entry.relation, relation)).and_then(|entry| entry.feed);
                let feed = feed.ok_or_else(|| {
                    Error::new(format!("`{}` was dropped", relation.name)).of(SqlState::UnknownRelation)
                })?;
                if !opener.continuous {
                    return self.present_rows(&feed, relation, columns, only_key.as_deref(), account);
                }
                feed.check()?;
                let clock =
                    clock.map(|clock| InsertedClock::new(&relation.name, clock, journal).map(Box::new)).transpose()?;
                Ok(Input::Subscription { feed, columns: columns.clone(), clock, is_resumed: saved.is_some() })
            }
        }
    }

    /// A table's or a view's rows as this session now sees them.
    fn present_rows(
        &self,
        feed: &Arc<Feed>,
        relation: &Relation,
        columns: &[usize],
        only_key: Option<&[ScalarValue]>,
        account: &Account,
    ) -> Result<Input> {
        let uncommitted = self.transaction.as_ref().and_then(|open| open.changes_to(feed));
        let is_large = feed.store().is_some_and(|store| store.bytes() > account.memory().share(1));
        let mut rows = match only_key {
            Some(key) => feed.row_like(&row_with_key(relation, key)?, columns)?,
            None => match feed.snapshot(columns)? {
                Some(rows) if is_large && uncommitted.is_none() => {
                    return Ok(Input::Reader { source: Box::new(rows), is_table: false });
                }
                rows => rows.map_or(Ok(Vec::new()), |rows| rows.collect_within(account))?,
            },
        };
        if let Some(uncommitted) = uncommitted {
            uncommitted.iter().try_for_each(|changes| changes.project(columns).map(|changes| rows.push(changes)))?;
            rows = net_batches(&rows)?;
        }
        Ok(Input::Fixed(rows))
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
