//! Connects a plan's sources: files, topics, and the rows and changes of tables and views.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use datafusion_common::ScalarValue;

use super::launch::{Course, Start};
use super::locks::Lock;
use super::registry::Entry;
use super::{Session, system};
use crate::catalog::{Origin, Relation};
use crate::change::ChangeBatch;
use crate::connector::{self, Bookmark, InsertedClock, Opening, Part, Watermarks};
use crate::error::{Error, Explained, Result};
use crate::plan::{Plan, Reader, Source};
use crate::runtime::{Destination, Feed, Input, Launch};
use crate::sql::Kind;
use crate::state::{Account, NETTING_BYTES, Snapshot, net_batches};
use crate::types::{batch_of, cast, nullable};

/// What all of a query's sources are opened with.
struct Opener<'a> {
    plan: &'a Plan,
    start: &'a Start,
    starts: Vec<Option<Bookmark>>,
    watermarks: Arc<Watermarks>,
}

/// A table's or a view's rows as a session saw them. They are copied once no lock is held.
struct PresentRows {
    stored: Option<Snapshot>,
    /// Whether the stored rows are too many to copy at once.
    is_large: bool,
    changes: Vec<ChangeBatch>,
}

impl PresentRows {
    fn into_input(self, account: &Account) -> Result<Input> {
        let mut rows = match self.stored {
            Some(stored) if self.is_large && self.changes.is_empty() => {
                return Ok(Input::Reader { source: Box::new(stored.counted_against(account)), is_table: false });
            }
            Some(stored) => stored.collect_within(account)?,
            None => return Ok(Input::Fixed(self.changes)),
        };
        let retracts = self.changes.iter().any(|changes| changes.diffs.is_some());
        rows.extend(self.changes);
        if retracts {
            let working_space = account.hold(0);
            working_space.add(rows.iter().map(|changes| changes.bytes() + NETTING_BYTES * changes.len()).sum())?;
            rows = net_batches(&rows)?;
        }
        Ok(Input::Fixed(rows))
    }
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

    /// If it follows tables or views, no commit reaches them until the lock is dropped.
    pub(super) fn open_sources(
        &self,
        plan: Plan,
        start: Start,
        starts: Vec<Option<Bookmark>>,
    ) -> Result<(Launch, Option<Lock>)> {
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
        let fed = plan.sources.iter().filter(|source| is_fed(source)).filter_map(Source::read);
        // An outpost has no entries, and one that is missing here is reported when it is opened.
        let entries: Vec<Entry> = fed.filter_map(|(relation, _)| self.entry_of(relation).ok()).collect();
        let is_one_look = !plan.continuous && entries.len() == 1;
        let mut no_commits = (!entries.is_empty()).then(|| self.lock_for_reading(&entries, is_one_look)).transpose()?;
        let mut present = Vec::new();
        let mut inputs = Vec::new();
        for (number, (source, opened)) in plan.sources.iter().zip(opened).enumerate() {
            inputs.push(match (opened, source) {
                (Some(opened), _) => opened,
                (None, Source::Relation { relation, columns, only_key, .. })
                    if self.takes_present_rows(&opener, number) =>
                {
                    present.push((number, self.present_rows(relation, columns, only_key.as_deref())?));
                    Input::Fixed(Vec::new())
                }
                (None, _) => input((number, source))?,
            });
        }
        no_commits.take_if(|_| !plan.continuous);
        for (number, rows) in present {
            inputs[number] = rows.into_input(&start.account)?;
        }
        let watermarks = opener.watermarks;
        let Start { destination, journal, account, course, .. } = start;
        let (base, is_resumed) = ((!matches!(course, Course::Unsaved)).then(|| self.base.clone()), course.is_resumed());
        let gives_way = self.reach.is_some() && matches!(destination, Destination::Client(_));
        Ok((
            Launch { plan, inputs, destination, journal, watermarks, account, base, is_resumed, gives_way },
            no_commits,
        ))
    }

    /// Whether a source that is a table or a view is read just once, and on this node.
    fn takes_present_rows(&self, opener: &Opener, number: usize) -> bool {
        let is_here =
            opener.plan.layout.as_ref().is_none_or(|layout| layout.part(number, self.shared.node()).is_some());
        is_here && !opener.plan.continuous && !matches!(opener.start.course, Course::Over | Course::Hosted)
    }

    fn entry_of(&self, relation: &Arc<Relation>) -> Result<Entry> {
        let entry = self.shared.registry.lock().find(&relation.name).cloned();
        entry.filter(|entry| Arc::ptr_eq(&entry.relation, relation)).ok_or_else(|| Error::dropped(&relation.name))
    }

    fn feed_of(&self, relation: &Arc<Relation>) -> Result<Arc<Feed>> {
        self.entry_of(relation)?.feed.ok_or_else(|| Error::dropped(&relation.name))
    }

    fn input(&self, number: usize, source: &Source, opener: &Opener) -> Result<Input> {
        let Start { journal, course, .. } = opener.start;
        let saved = if let Course::Resumed(sources) = course { sources.get(number) } else { None };
        let part = opener.plan.layout.as_ref().map_or(Some((0, 1)), |layout| layout.part(number, self.shared.node()));
        let Some(part) = part.map(|(index, count)| Part(index, count)) else { return Ok(Input::Fixed(Vec::new())) };
        let (relation, columns) = match source {
            _ if matches!(course, Course::Over) => return Ok(Input::Fixed(Vec::new())),
            _ if matches!(course, Course::Hosted) => return Ok(Input::Hosted),
            Source::Values(rows) => {
                return Ok(Input::Fixed(
                    saved.is_none().then(|| ChangeBatch::inserts(rows.clone())).into_iter().collect(),
                ));
            }
            Source::Relation { relation, columns, .. } => (relation, columns),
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
                let feed = self.feed_of(relation)?;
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
        relation: &Arc<Relation>,
        columns: &[usize],
        only_key: Option<&[ScalarValue]>,
    ) -> Result<PresentRows> {
        let feed = self.feed_of(relation)?;
        let projected =
            |changes: Vec<ChangeBatch>| changes.iter().map(|changes| changes.project(columns)).collect::<Result<_>>();
        if let Some(key) = only_key {
            let sought = row_with_key(relation, key)?;
            let uncommitted = self.transaction.as_ref().map_or(Ok(None), |open| open.row_like(&feed, &sought))?;
            let changes = uncommitted.map_or_else(|| feed.row_like(&sought, columns), projected)?;
            return Ok(PresentRows { stored: None, is_large: false, changes });
        }
        let uncommitted = self.transaction.as_ref().map_or(Ok(Vec::new()), |open| open.changes_to(&feed))?;
        let is_large = feed.store().is_some_and(|store| store.bytes() > self.shared.memory.share(1));
        Ok(PresentRows { stored: feed.snapshot(columns)?, is_large, changes: projected(uncommitted)? })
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
