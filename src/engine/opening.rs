//! Connects a plan's sources: files, topics, and the rows and changes of tables and views.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use datafusion_common::ScalarValue;

use super::gate::Pass;
use super::launch::{Course, Start};
use super::{Session, system};
use crate::catalog::{Origin, Relation};
use crate::change::ChangeBatch;
use crate::connector::{self, Bookmark, InsertedClock, Opening, Part, Watermarks};
use crate::error::{Error, Explained, Result};
use crate::plan::{Plan, Reader, Source};
use crate::runtime::{Destination, Feed, Input, Launch};
use crate::sql::Kind;
use crate::state::{Account, net_batches};
use crate::types::{batch_of, cast, nullable};

/// What all of a query's sources are opened with.
struct Opener<'a> {
    plan: &'a Plan,
    start: &'a Start,
    starts: Vec<Option<Bookmark>>,
    watermarks: Arc<Watermarks>,
}

impl Session {
    /// By source, for those that a new query divides among several nodes.
    pub(super) fn starting_points(&self, plan: &Plan, start: &Start) -> Result<Vec<Option<Bookmark>>> {
        let of_source = |(number, source): (usize, &Source)| {
            let is_divided = plan.layout.as_ref().is_some_and(|layout| layout.readers[number] == Reader::Divided);
            let options = source
                .read()
                .and_then(|(relation, _)| relation.source())
                .filter(|_| is_divided && !start.course.is_resumed());
            options.map(|options| connector::starting_point(options, &start.journal, &self.base)).transpose()
        };
        plan.sources.iter().enumerate().map(of_source).collect()
    }

    /// If it reads a table or a view, no commit is made until the pass is dropped.
    pub(super) fn open_sources(
        &self,
        plan: Plan,
        start: Start,
        starts: Vec<Option<Bookmark>>,
    ) -> Result<(Launch, Option<Pass>)> {
        let is_fed = |source: &Source| {
            source
                .read()
                .is_some_and(|(relation, _)| matches!(relation.origin, Origin::Statements | Origin::Maintained { .. }))
        };
        let opener = Opener { plan: &plan, start: &start, starts, watermarks: Watermarks::new(plan.layout.is_some()) };
        let input = |(number, source): (usize, &Source)| self.input(number, source, &opener);
        // Reaching a topic can take seconds, for which no commit should wait.
        let opened =
            plan.sources.iter().enumerate().map(|source| (!is_fed(source.1)).then(|| input(source)).transpose());
        let opened: Vec<Option<Input>> = opened.collect::<Result<_>>()?;
        let no_commits =
            plan.sources.iter().any(is_fed).then(|| self.shared.committing.enter(&self.watcher)).transpose()?;
        let inputs = opened
            .into_iter()
            .zip(plan.sources.iter().enumerate())
            .map(|(opened, source)| opened.map_or_else(|| input(source), Ok));
        let (inputs, watermarks) = (inputs.collect::<Result<_>>()?, opener.watermarks);
        let Start { destination, journal, account, course, .. } = start;
        let (base, is_resumed) = ((!matches!(course, Course::Unsaved)).then(|| self.base.clone()), course.is_resumed());
        let gives_way = self.reach.is_some() && matches!(destination, Destination::Client(_));
        Ok((
            Launch { plan, inputs, destination, journal, watermarks, account, base, is_resumed, gives_way },
            no_commits,
        ))
    }

    fn input(&self, number: usize, source: &Source, opener: &Opener) -> Result<Input> {
        let Start { journal, course, account, .. } = opener.start;
        let saved = if let Course::Resumed(sources) = course { sources.get(number) } else { None };
        let part = opener.plan.layout.as_ref().map_or(Some((0, 1)), |layout| layout.part(number, self.shared.node()));
        let Some(part) = part.map(|(index, count)| Part(index, count)) else { return Ok(Input::Fixed(Vec::new())) };
        let (relation, columns, only_key) = match source {
            _ if matches!(course, Course::Over) => return Ok(Input::Fixed(Vec::new())),
            _ if matches!(course, Course::Hosted) => return Ok(Input::Hosted),
            Source::Values(rows) => {
                return Ok(Input::Fixed(
                    saved.is_none().then(|| ChangeBatch::inserts(rows.clone())).into_iter().collect(),
                ));
            }
            Source::Relation { relation, columns, only_key, .. } => (relation, columns, only_key),
        };
        let clock = opener.watermarks.clock(number, relation, columns);
        clock.iter().zip(saved.and_then(|(_, clock)| clock.as_ref())).for_each(|(clock, saved)| clock.restore(saved));
        match &relation.origin {
            Origin::External(_) | Origin::System if matches!(saved, Some((None, _))) => Ok(Input::Fixed(Vec::new())),
            Origin::External(options) if let Some(node) = self.shared.other_reader(options) => Err(Error::new(
                format!("only node `{}` can read `{}`, and this statement runs at the centre", node, relation.name),
            )
            .help("keep its rows in a materialized view, and read that")),
            Origin::External(options) => {
                let (base, from) = (
                    (!matches!(course, Course::Unsaved)).then_some(&*self.base),
                    saved.map_or(&opener.starts[number], |(from, _)| from).clone(),
                );
                let opening = Opening {
                    columns,
                    disputed: &[],
                    continuous: opener.plan.continuous,
                    journal,
                    clock,
                    base,
                    from,
                    part,
                };
                Ok(Input::Reader {
                    source: connector::open(relation, options, opening)?,
                    is_table: relation.kind == Kind::Table,
                })
            }
            Origin::System => {
                self.shared.refresh_figures();
                let (queries, own) = (self.shared.registry.lock().queries(), self.journals.lock().clone());
                Ok(Input::Fixed(vec![
                    ChangeBatch::inserts(system::rows(&relation.name, &queries, &own)?).project(columns)?,
                ]))
            }
            _ => {
                let entry = self.shared.registry.lock().find(&relation.name).cloned();
                let feed = entry.filter(|entry| Arc::ptr_eq(&entry.relation, relation)).and_then(|entry| entry.feed);
                let feed = feed.ok_or_else(|| Error::dropped(&relation.name))?;
                if !opener.plan.continuous {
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
