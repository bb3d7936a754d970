//! Connects a plan's sources: files, topics, and the rows and changes of tables and views.

use std::sync::Arc;

use super::launch::{Course, Start};
use super::registry::Entry;
use super::visible::Request;
use super::{Session, system};
use crate::catalog::{Origin, Relation};
use crate::change::ChangeBatch;
use crate::connector::{self, Bookmark, InsertedClock, Opening, Part, Watermarks};
use crate::error::{Error, Result};
use crate::plan::{Plan, Reader, Source};
use crate::runtime::{Destination, Input, Launch};
use crate::sql::Kind;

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

    pub(super) fn open_sources(&self, plan: Plan, start: Start, starts: Vec<Option<Bookmark>>) -> Result<Launch> {
        let opener = Opener { plan: &plan, start: &start, starts, watermarks: Watermarks::new(plan.layout.is_some()) };
        let mut inputs = Vec::new();
        let mut present = Vec::new();
        for (number, source) in plan.sources.iter().enumerate() {
            inputs.push(match source {
                Source::Relation { relation, columns, sought, .. }
                    if matches!(relation.origin, Origin::Statements | Origin::Maintained { .. })
                        && self.takes_present_rows(&opener, number) =>
                {
                    present.push((number, self.entry_of(relation)?, columns, sought));
                    Input::Fixed(Vec::new())
                }
                _ => self.input(number, source, &opener)?,
            });
        }
        let entries: Vec<Entry> = present.iter().map(|(_, entry, ..)| entry.clone()).collect();
        let versions = if entries.is_empty() { Vec::new() } else { self.read(&entries)? };
        for ((number, entry, columns, sought), version) in present.into_iter().zip(versions) {
            let version = version.ok_or_else(|| Error::dropped(&entry.relation.name))?;
            let imported = entry.collection.as_ref().filter(|_| plan.imported.contains(&number));
            inputs[number] = match imported.and_then(|own| own.store()) {
                Some(store) => Input::Imported(store, version),
                None => {
                    let request = Request { entry: &entry, columns, sought };
                    self.visible_rows(&request, &version, &start.account)?.into_input(&start.account)?
                }
            };
        }
        let watermarks = opener.watermarks;
        let Start { destination, journal, account, course, .. } = start;
        let (base, is_resumed) = ((!matches!(course, Course::Unsaved)).then(|| self.base.clone()), course.is_resumed());
        let gives_way = self.reach.is_some() && matches!(destination, Destination::Client(_));
        Ok(Launch { plan, inputs, destination, journal, watermarks, account, base, is_resumed, gives_way })
    }

    /// Whether a source that is a table or a view is read just once, and on this node.
    fn takes_present_rows(&self, opener: &Opener, number: usize) -> bool {
        let is_here =
            opener.plan.layout.as_ref().is_none_or(|layout| layout.part(number, self.shared.node()).is_some());
        is_here && !opener.plan.continuous && !matches!(opener.start.course, Course::Over)
    }

    pub(super) fn entry_of(&self, relation: &Arc<Relation>) -> Result<Entry> {
        let entry = self.registry().find(&relation.name).cloned();
        entry.filter(|entry| Arc::ptr_eq(&entry.relation, relation)).ok_or_else(|| Error::dropped(&relation.name))
    }

    fn input(&self, number: usize, source: &Source, opener: &Opener) -> Result<Input> {
        let Start { journal, course, .. } = opener.start;
        let saved = if let Course::Resumed(sources) = course { sources.get(number) } else { None };
        let part = opener.plan.layout.as_ref().map_or(Some((0, 1)), |layout| layout.part(number, self.shared.node()));
        let Some(part) = part.map(|(index, count)| Part(index, count)) else { return Ok(Input::Fixed(Vec::new())) };
        let (relation, columns) = match source {
            _ if matches!(course, Course::Over) => return Ok(Input::Fixed(Vec::new())),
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

                    continuous: opener.plan.continuous,
                    journal,
                    clock,
                    base,
                    from,
                    part,
                    ingestions: &self.shared.runtime.ingestions,
                };
                Ok(Input::Reader {
                    source: connector::open(relation, options, opening)?,
                    is_table: relation.kind == Kind::Table,
                })
            }
            Origin::System if relation.name == system::INDEXES => {
                Ok(Input::Fixed(vec![ChangeBatch::inserts(self.index_rows(None)?).project(columns)?]))
            }
            Origin::System => {
                self.shared.refresh_figures();
                let (queries, own) = (self.registry().queries(), self.journals.lock().clone());
                Ok(Input::Fixed(vec![
                    ChangeBatch::inserts(system::rows(&relation.name, &queries, &own)?).project(columns)?,
                ]))
            }
            _ => {
                let Entry { collection, query: producer, .. } = self.entry_of(relation)?;
                let collection = collection.ok_or_else(|| Error::dropped(&relation.name))?;
                collection.check()?;
                let clock =
                    clock.map(|clock| InsertedClock::new(&relation.name, clock, journal).map(Box::new)).transpose()?;
                Ok(Input::Subscription {
                    collection,
                    producer,
                    columns: columns.clone(),
                    clock,
                    is_resumed: saved.is_some(),
                })
            }
        }
    }
}
