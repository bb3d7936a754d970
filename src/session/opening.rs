//! Connects a plan's sources: files, topics, and the rows and changes of tables and views.

use std::sync::Arc;

use super::launch::Start;
use super::visible::Request;
use super::{Session, system};
use crate::catalog::{Origin, Relation};
use crate::common::error::{Error, Result};
use crate::connector::{self, InsertedClock, Opening, Part, SourceOffset, Watermarks};
use crate::coordinator::StartMode;
use crate::coordinator::registry::Entry;
use crate::dataflow::{Destination, Input, Launch};
use crate::plan::{Plan, ReadBy, Source};
use crate::repr::change::ChangeBatch;
use crate::sql::Kind;

/// What all of a query's sources are opened with.
struct Opener<'a> {
    plan: &'a Plan,
    start: &'a Start,
    starts: Vec<Option<SourceOffset>>,
    watermarks: Arc<Watermarks>,
}

impl Session {
    /// By source, for those that a new query divides among several nodes.
    pub(super) fn starting_points(&self, plan: &Plan, start: &Start) -> Result<Vec<Option<SourceOffset>>> {
        let of_source = |(number, source): (usize, &Source)| {
            let is_divided = plan.layout.as_ref().is_some_and(|layout| layout.readers[number] == ReadBy::Divided);
            let options = source
                .read()
                .and_then(|(relation, _)| relation.source())
                .filter(|_| is_divided && !start.start_mode.is_resumed());
            options.map(|options| connector::starting_point(options, &start.diagnostics, &self.base)).transpose()
        };
        plan.sources.iter().enumerate().map(of_source).collect()
    }

    pub(super) fn open_sources(&self, plan: Plan, start: Start, starts: Vec<Option<SourceOffset>>) -> Result<Launch> {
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
        let Start { destination, diagnostics, account, start_mode, .. } = start;
        let (base, is_resumed) =
            ((!matches!(start_mode, StartMode::Unsaved)).then(|| self.base.clone()), start_mode.is_resumed());
        let gives_way = self.policy.is_some() && matches!(destination, Destination::Client(_));
        Ok(Launch { plan, inputs, destination, diagnostics, watermarks, account, base, is_resumed, gives_way })
    }

    /// Whether a source that is a table or a view is read just once, and on this node.
    fn takes_present_rows(&self, opener: &Opener, number: usize) -> bool {
        let is_here =
            opener.plan.layout.as_ref().is_none_or(|layout| layout.part(number, self.coordinator.node()).is_some());
        is_here && !opener.plan.continuous && !matches!(opener.start.start_mode, StartMode::Over)
    }

    pub(super) fn entry_of(&self, relation: &Arc<Relation>) -> Result<Entry> {
        self.registry().present(relation).cloned().ok_or_else(|| Error::dropped(&relation.name))
    }

    fn input(&self, number: usize, source: &Source, opener: &Opener) -> Result<Input> {
        let Start { diagnostics, start_mode, .. } = opener.start;
        let saved = if let StartMode::Resumed(sources) = start_mode { sources.get(number) } else { None };
        let part =
            opener.plan.layout.as_ref().map_or(Some((0, 1)), |layout| layout.part(number, self.coordinator.node()));
        let Some(part) = part.map(|(index, count)| Part(index, count)) else { return Ok(Input::Fixed(Vec::new())) };
        let (relation, columns) = match source {
            _ if matches!(start_mode, StartMode::Over) => return Ok(Input::Fixed(Vec::new())),
            Source::Values(rows) => {
                return Ok(Input::Fixed(
                    saved.is_none().then(|| ChangeBatch::inserts(rows.clone())).into_iter().collect(),
                ));
            }
            Source::Relation { relation, columns, .. } => (relation, columns),
        };
        let clock = opener.watermarks.clock(number, relation, columns, source.view_time());
        clock.iter().zip(saved.and_then(|(_, clock)| clock.as_ref())).for_each(|(clock, saved)| clock.restore(saved));
        match &relation.origin {
            Origin::External(_) | Origin::System if matches!(saved, Some((None, _))) => Ok(Input::Fixed(Vec::new())),
            Origin::External(options) if let Some(node) = self.coordinator.other_reader(options) => Err(Error::new(
                format!("only node `{}` can read `{}`, and this statement runs at the centre", node, relation.name),
            )
            .help("keep its rows in a materialized view, and read that")),
            Origin::External(options) => {
                let (base, from) = (
                    (!matches!(start_mode, StartMode::Unsaved)).then_some(&*self.base),
                    saved.map_or(&opener.starts[number], |(from, _)| from).clone(),
                );
                let opening = Opening {
                    columns,

                    continuous: opener.plan.continuous,
                    diagnostics,
                    clock,
                    base,
                    from,
                    part,
                    ingestions: &self.coordinator.runtime.ingestions,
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
                self.coordinator.refresh_figures();
                let (queries, own) = (self.registry().queries(), self.recent_diagnostics.lock().clone());
                Ok(Input::Fixed(vec![
                    ChangeBatch::inserts(system::rows(&relation.name, &queries, &own)?).project(columns)?,
                ]))
            }
            _ => {
                let Entry { collection, query: producer, .. } = self.entry_of(relation)?;
                let collection = collection.ok_or_else(|| Error::dropped(&relation.name))?;
                collection.check()?;
                let clock = clock
                    .map(|clock| InsertedClock::new(&relation.name, clock, diagnostics).map(Box::new))
                    .transpose()?;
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
