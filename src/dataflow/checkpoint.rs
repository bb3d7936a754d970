//! Brings a query to rest between epochs, and saves or restores where it is in its input.
//!
//! At rest, the operators have taken in just what the sources have given and the inbox has delivered, and the result
//! shows all of that.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::errors::ErrorSummary;
use super::network::Signal;
use super::query::Query;
use super::scheduler::{Delivery, SourceState};
use super::uptime::Uptime;
use crate::common::error::{Error, Result};
use crate::connector::{SavedClock, SourceOffset};
use crate::exec::StateHandle;
use crate::persist::RunTime;
use crate::plan::{Plan, Source, Track};
use crate::repr::change::{ChangeBatch, Epoch};
use crate::repr::time::{Reading, watermarks_of, with_watermarks};
use crate::repr::types::{batch_of, nullable};
use crate::state::{Frame, Frames, Transition};

/// It changes whenever a query is given anything: its epochs, and its deliveries.
pub type InputCount = (Epoch, usize);

/// Keeps a query from taking any input, until it is dropped.
pub struct Pause(pub(super) Arc<Query>);

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.scheduler.lock().resume();
        self.0.peers.iter().for_each(|peers| peers.tell_all(&Signal::Resume));
        self.0.control.wake();
    }
}

/// Where a query is in its input. Its rows are saved as frames after it, in the order in which they stand here.
#[derive(Serialize, Deserialize)]
pub struct InputPosition {
    /// Whether the operators have been through an epoch. If not, they have no state.
    pub has_started: bool,
    result_rows: i64,
    skipped: u64,
    late: u64,
    clock: Reading,
    /// In format 1, a ttl went by the clock itself.
    #[serde(default)]
    uptime: Option<Reading>,
    /// How far that is behind the clock.
    #[serde(default)]
    downtime: i64,
    /// Whether it has yet to catch up with what its sources held when it was created.
    #[serde(default)]
    is_catching_up: bool,
    sources: Vec<SourcePosition>,
    inbox: Vec<Undelivered>,
}

#[derive(Serialize, Deserialize)]
struct SourcePosition {
    /// `None` for files or a topic that have ended, and for what is neither.
    #[serde(rename = "bookmark")]
    source_offset: Option<SourceOffset>,
    has_rows_held_back: bool,
    clock: Option<SavedClock>,
    /// What the operators had been told.
    noted: Reading,
}

#[derive(Serialize, Deserialize)]
struct Undelivered {
    commit: Option<u64>,
    #[serde(default)]
    is_first: bool,
    #[serde(default)]
    logged: Option<RunTime>,
    awaiting: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    errors: Vec<(usize, Option<ErrorSummary>)>,
    /// The source of each batch.
    sources: Vec<usize>,
    #[serde(skip)]
    batches: Vec<ChangeBatch>,
    /// The sources that it changes and that are imported or unread. Their whole rows come after all other frames, and the kind of
    /// each frame counts these through the inbox.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    imported: Vec<usize>,
    #[serde(skip)]
    transitions: Vec<Transition>,
}

fn schemas(plan: &Plan) -> Vec<&arrow::datatypes::SchemaRef> {
    plan.scans().map(|node| &plan.nodes[node].schema).collect()
}

impl InputPosition {
    pub fn read(mut frames: Frames, plan: &Plan) -> Result<Self> {
        let mut next = || frames.next().unwrap_or_else(|| Err(Error::new("a frame is missing")));
        let (mut input_position, schemas): (Self, _) = (next()?.read_note()?, schemas(plan));
        if input_position.sources.len() != plan.sources.len() {
            return Err(Error::internal("the checkpoint has other sources than the plan"));
        }
        let mut rows_of = |source: usize| {
            let (_, changes) = next()?.into_rows()?;
            let width = schemas[source].fields().len();
            let rows =
                batch_of(schemas[source], changes.rows.columns().iter().take(width).cloned().collect(), changes.len())?;
            Ok::<_, Error>(changes.with_rows(match watermarks_of(&changes.rows, width) {
                Some(watermarks) => with_watermarks(&rows, watermarks)?,
                None => rows,
            }))
        };
        for (number, source) in input_position.sources.iter_mut().enumerate() {
            if let Some(source_offset) = source.source_offset.as_mut().filter(|_| source.has_rows_held_back) {
                source_offset.held_back = Some(rows_of(number)?);
            }
        }
        for delivery in &mut input_position.inbox {
            delivery.batches = delivery.sources.iter().map(|&source| rows_of(source)).collect::<Result<_>>()?;
        }
        let deliveries = input_position.inbox.iter().enumerate();
        let imported: Vec<(usize, usize)> =
            deliveries.flat_map(|(at, delivery)| delivery.imported.iter().map(move |&source| (at, source))).collect();
        for frame in frames {
            let (kind, changes) = frame?.into_rows()?;
            let found =
                imported.get(kind as usize).and_then(|&(at, source)| Some((at, source, plan.sources[source].read()?)));
            let (at, source, (relation, columns)) = found.ok_or_else(|| Error::new("it has a frame too many"))?;
            let rows = batch_of(&nullable(&relation.schema), changes.rows.columns().to_vec(), changes.len())?;
            input_position.inbox[at].sources.push(source);
            let changes = changes.with_rows(rows);
            let changes = if plan.imported.contains(&source) { changes } else { changes.project(columns)? };
            input_position.inbox[at].batches.push(changes);
        }
        Ok(input_position)
    }

    pub fn into_frames(mut self) -> Result<Frames> {
        let mut rows: Vec<ChangeBatch> =
            self.sources.iter_mut().filter_map(|source| source.source_offset.as_mut()?.held_back.take()).collect();
        self.inbox.iter_mut().for_each(|delivery| rows.append(&mut delivery.batches));
        let first = [Frame::note(&self)?].into_iter().chain(rows.into_iter().map(Frame::changes));
        let transitions = self.inbox.into_iter().flat_map(|delivery| delivery.transitions).zip(0..);
        let imported =
            transitions.flat_map(|(transition, kind)| transition.rows().map(move |rows| Ok(Frame::Rows(kind, rows?))));
        Ok(Box::new(first.map(Ok).chain(imported)))
    }

    /// Adds where the followers are in their parts of the sources.
    pub fn unite(&mut self, mut followers: Vec<Vec<SourceState>>) {
        for (number, source) in self.sources.iter_mut().enumerate() {
            let own = (source.source_offset.take(), source.clock.take());
            let mut parts: Vec<SourceState> = followers
                .iter_mut()
                .map(|source_states| std::mem::take(&mut source_states[number]))
                .chain([own])
                .collect();
            parts.sort_by_key(|(source_offset, _)| source_offset.is_none());
            for (source_offset, clock) in &mut parts {
                match (&mut source.clock, clock.take()) {
                    (Some(whole), Some(part)) => whole.unite(part, source_offset.is_none()),
                    (whole, part) => *whole = whole.take().or(part),
                }
            }
            source.source_offset =
                SourceOffset::unite(parts.into_iter().filter_map(|(source_offset, _)| source_offset));
            source.has_rows_held_back =
                source.source_offset.as_ref().is_some_and(|source_offset| source_offset.held_back.is_some());
        }
    }

    /// By source.
    pub fn source_offsets(&self) -> impl Iterator<Item = Option<&SourceOffset>> {
        self.sources.iter().map(|source| source.source_offset.as_ref())
    }

    /// By source.
    pub fn take_source_states(&mut self) -> Vec<SourceState> {
        self.sources.iter_mut().map(|source| (source.source_offset.take(), source.clock.take())).collect()
    }
}

impl Query {
    pub fn pause(self: &Arc<Self>) -> Pause {
        self.scheduler.lock().pause();
        self.peers.iter().for_each(|peers| peers.pause());
        self.control.wake();
        Pause(self.clone())
    }

    /// Whether a query that is paused has come to rest, or has stopped.
    pub fn is_at_rest(&self) -> bool {
        let have_peers_paused = self.peers.as_ref().is_none_or(|peers| peers.have_paused());
        let scheduler = self.scheduler.lock();
        self.control.has_concluded()
            || have_peers_paused
                && !self.control.is_stopped()
                && (!scheduler.is_ending() || self.control.has_ended())
                && scheduler.is_between_epochs()
                && self.control.completed() >= scheduler.epoch()
    }

    /// The state of its operators, in the order of the plan.
    pub fn state_handles(&self) -> Vec<StateHandle> {
        self.handles.concat()
    }

    pub fn is_stopping(&self) -> bool {
        self.control.is_stopped()
    }

    pub fn version(&self) -> InputCount {
        let scheduler = self.scheduler.lock();
        (scheduler.epochs_with_news(!self.plan.marks.is_empty()), scheduler.deliveries() + self.output_revisions())
    }

    /// It holds only if the query is at rest, and no commit is half announced.
    pub fn input_position(&self) -> InputPosition {
        let is_catching_up = !self.has_caught_up();
        let scheduler = self.scheduler.lock();
        let timeline = &scheduler.time.timeline;
        let source = |(number, (source_offset, clock)): (usize, SourceState)| {
            let has_rows_held_back =
                source_offset.as_ref().is_some_and(|source_offset| source_offset.held_back.is_some());
            SourcePosition { source_offset, has_rows_held_back, clock, noted: timeline.reading(Track::Source(number)) }
        };
        let sources = scheduler.source_states().into_iter().enumerate().map(source).collect();
        let undelivered =
            |Delivery { commit, is_first, logged, awaiting, parts, transitions, unread, errors, .. }: &Delivery| {
                // The rows that it starts with are found again from the later changes.
                let (imported, transitions) = transitions.iter().filter(|_| !is_first).chain(unread).cloned().unzip();
                let (sources, batches) = parts.iter().cloned().unzip();
                Undelivered {
                    commit: *commit,
                    is_first: *is_first,
                    logged: *logged,
                    awaiting: awaiting.clone(),
                    errors: errors.iter().map(|(source, summary)| (*source, summary.as_deref().cloned())).collect(),
                    sources,
                    batches,
                    imported,
                    transitions,
                }
            };
        InputPosition {
            has_started: scheduler.epoch() > 0 || self.had_started.get() == Some(&true),
            result_rows: self.result_rows(),
            skipped: self.diagnostics.skipped(),
            late: self.diagnostics.late(),
            clock: timeline.reading(Track::Clock),
            uptime: Some(timeline.reading(Track::Uptime)),
            downtime: scheduler.time.uptime.downtime(),
            is_catching_up,
            sources,
            inbox: scheduler.inbox.iter().map(undelivered).collect(),
        }
    }

    /// Puts a query that has not run where it stood, when it had been told of every commit up to `commit`. Its sources
    /// must have been opened at their offsets. `will_answer` tells whether a view has yet to take a commit in.
    pub fn stand_at(&self, input_position: InputPosition, commit: u64, will_answer: impl Fn(&str, u64) -> bool) {
        let mut now = self.clock.lock();
        let mut scheduler = self.scheduler.lock();
        let noted =
            input_position.sources.iter().enumerate().map(|(number, source)| (Track::Source(number), source.noted));
        let uptime = input_position.uptime.unwrap_or(input_position.clock);
        scheduler.time.uptime = Uptime::restored(uptime.watermark, input_position.downtime);
        let clocks = [(Track::Clock, input_position.clock), (Track::Uptime, uptime)];
        scheduler.time.timeline.restore(noted.chain(clocks));
        scheduler.time.is_behind = true;
        if !input_position.has_started {
            scheduler.inbox.clear();
        }
        for Undelivered { commit, is_first, logged, mut awaiting, errors, sources, batches, .. } in input_position.inbox
        {
            awaiting.retain(|&source| matches!((&self.plan.sources[source], commit), (Source::Relation { relation, .. }, Some(commit)) if will_answer(&relation.name, commit)));
            scheduler.announce(Delivery {
                commit,
                is_first,
                logged,
                awaiting,
                parts: sources.into_iter().zip(batches).collect(),
                errors: errors.into_iter().map(|(source, summary)| (source, summary.map(Arc::new))).collect(),
                ..Delivery::default()
            });
        }
        let expected: Vec<Epoch> = scheduler.inbox.iter().filter_map(|delivery| delivery.commit).collect();
        drop(scheduler);
        for epoch in expected {
            now.epoch = now.epoch.max(epoch);
            if let Some(view) = self.sink.collection() {
                view.expect(epoch);
            }
        }
        if !input_position.is_catching_up && !self.takes_whole_transactions() {
            self.hydration.finish();
        }
        self.sink.count_from(input_position.result_rows);
        self.diagnostics.restore_counts(input_position.skipped, input_position.late);
        self.had_started.get_or_init(|| input_position.has_started);
        self.had_commits.get_or_init(|| commit);
    }

    fn tracks(&self) -> impl Iterator<Item = Track> {
        (0..self.plan.sources.len()).map(Track::Source).chain([Track::Clock, Track::Uptime])
    }

    /// What its operators have been told of time.
    pub fn readings(&self) -> Vec<Reading> {
        let timeline = self.scheduler.lock().time.timeline.clone();
        self.tracks().map(|track| timeline.reading(track)).collect()
    }

    /// Gives a follower's share that has not run the [`readings`](Self::readings) of the centre's.
    pub fn go_on_from(&self, readings: Vec<Reading>) {
        self.scheduler.lock().time.timeline.restore(self.tracks().zip(readings));
    }

    /// The last commit that it has been told of and has not taken in.
    pub fn awaited_commit(&self) -> u64 {
        self.scheduler.lock().inbox.iter().filter_map(|delivery| delivery.commit).max().unwrap_or(0)
    }

    pub fn is_reading_tables(&self) -> bool {
        !self.control.is_stopped() && self.scheduler.lock().is_reading_tables()
    }
}
