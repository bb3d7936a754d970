//! Brings a query to rest between epochs, and saves or restores where it is in its input.
//!
//! At rest, the operators have taken in just what the sources have given and the inbox has delivered, and the result
//! shows all of that.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cluster::Signal;
use super::errors::ErrorSummary;
use super::intake::{Delivery, Place};
use super::query::Query;
use super::uptime::Uptime;
use crate::change::{ChangeBatch, Epoch};
use crate::connector::{Bookmark, SavedClock};
use crate::error::{Error, Result};
use crate::exec::Kept;
use crate::persist::RunTime;
use crate::plan::{Plan, Source, Track};
use crate::state::{Frame, Frames, Transition};
use crate::time::{Reading, watermarks_of, with_watermarks};
use crate::types::{batch_of, nullable};

/// It changes whenever a query is given anything: its epochs, and its deliveries.
pub type Version = (Epoch, usize);

/// Keeps a query from taking any input, until it is dropped.
pub struct Pause(pub(super) Arc<Query>);

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.intake.lock().resume();
        self.0.peers.iter().for_each(|peers| peers.tell_all(&Signal::Resume));
        self.0.control.wake();
    }
}

/// Where a query is in its input. Its rows are saved as frames after it, in the order in which they stand here.
#[derive(Serialize, Deserialize)]
pub struct Standing {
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
    sources: Vec<SourceStanding>,
    inbox: Vec<Undelivered>,
}

#[derive(Serialize, Deserialize)]
struct SourceStanding {
    /// `None` for files or a topic that have ended, and for what is neither.
    bookmark: Option<Bookmark>,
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
    /// The sources that it changes and that are imported. Their whole rows come after all other frames, and the kind of
    /// each frame counts these through the inbox.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    imported: Vec<usize>,
    #[serde(skip)]
    transitions: Vec<Transition>,
}

fn schemas(plan: &Plan) -> Vec<&arrow::datatypes::SchemaRef> {
    plan.scans().map(|node| &plan.nodes[node].schema).collect()
}

impl Standing {
    pub fn read(mut frames: Frames, plan: &Plan) -> Result<Self> {
        let mut next = || frames.next().unwrap_or_else(|| Err(Error::new("a frame is missing")));
        let (mut standing, schemas): (Self, _) = (next()?.read_note()?, schemas(plan));
        if standing.sources.len() != plan.sources.len() {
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
        for (number, source) in standing.sources.iter_mut().enumerate() {
            if let Some(bookmark) = source.bookmark.as_mut().filter(|_| source.has_rows_held_back) {
                bookmark.held_back = Some(rows_of(number)?);
            }
        }
        for delivery in &mut standing.inbox {
            delivery.batches = delivery.sources.iter().map(|&source| rows_of(source)).collect::<Result<_>>()?;
        }
        let deliveries = standing.inbox.iter().enumerate();
        let imported: Vec<(usize, usize)> =
            deliveries.flat_map(|(at, delivery)| delivery.imported.iter().map(move |&source| (at, source))).collect();
        for frame in frames {
            let (kind, changes) = frame?.into_rows()?;
            let found = imported
                .get(kind as usize)
                .and_then(|&(at, source)| Some((at, source, plan.sources[source].read()?.0)));
            let (at, source, relation) = found.ok_or_else(|| Error::new("it has a frame too many"))?;
            let rows = batch_of(&nullable(&relation.schema), changes.rows.columns().to_vec(), changes.len())?;
            standing.inbox[at].sources.push(source);
            standing.inbox[at].batches.push(changes.with_rows(rows));
        }
        Ok(standing)
    }

    pub fn into_frames(mut self) -> Result<Frames> {
        let mut rows: Vec<ChangeBatch> =
            self.sources.iter_mut().filter_map(|source| source.bookmark.as_mut()?.held_back.take()).collect();
        self.inbox.iter_mut().for_each(|delivery| rows.append(&mut delivery.batches));
        let first = [Frame::note(&self)?].into_iter().chain(rows.into_iter().map(Frame::changes));
        let transitions = self.inbox.into_iter().flat_map(|delivery| delivery.transitions).zip(0..);
        let imported =
            transitions.flat_map(|(transition, kind)| transition.rows().map(move |rows| Ok(Frame::Rows(kind, rows?))));
        Ok(Box::new(first.map(Ok).chain(imported)))
    }

    /// Adds where the outposts are in their parts of the sources.
    pub fn unite(&mut self, mut outposts: Vec<Vec<Place>>) {
        for (number, source) in self.sources.iter_mut().enumerate() {
            let own = (source.bookmark.take(), source.clock.take());
            let mut parts: Vec<Place> =
                outposts.iter_mut().map(|places| std::mem::take(&mut places[number])).chain([own]).collect();
            parts.sort_by_key(|(bookmark, _)| bookmark.is_none());
            for (bookmark, clock) in &mut parts {
                match (&mut source.clock, clock.take()) {
                    (Some(whole), Some(part)) => whole.unite(part, bookmark.is_none()),
                    (whole, part) => *whole = whole.take().or(part),
                }
            }
            source.bookmark = Bookmark::unite(parts.into_iter().filter_map(|(bookmark, _)| bookmark));
            source.has_rows_held_back = source.bookmark.as_ref().is_some_and(|bookmark| bookmark.held_back.is_some());
        }
    }

    /// By source.
    pub fn take_places(&mut self) -> Vec<Place> {
        self.sources.iter_mut().map(|source| (source.bookmark.take(), source.clock.take())).collect()
    }
}

impl Query {
    pub fn pause(self: &Arc<Self>) -> Pause {
        self.intake.lock().pause();
        self.peers.iter().for_each(|peers| peers.pause());
        self.control.wake();
        Pause(self.clone())
    }

    /// Whether a query that is paused has come to rest, or has stopped.
    pub fn is_at_rest(&self) -> bool {
        let have_peers_paused = self.peers.as_ref().is_none_or(|peers| peers.have_paused());
        let intake = self.intake.lock();
        self.control.has_concluded()
            || have_peers_paused
                && !self.control.is_stopped()
                && (!intake.is_ending() || self.control.has_ended())
                && intake.is_between_epochs()
                && self.control.completed() >= intake.epoch()
    }

    /// The state of its operators, in the order of the plan.
    pub fn kept(&self) -> Vec<Kept> {
        self.kept.concat()
    }

    pub fn is_stopping(&self) -> bool {
        self.control.is_stopped()
    }

    pub fn version(&self) -> Version {
        let intake = self.intake.lock();
        (intake.epochs_opened(), intake.deliveries() + self.output_revisions())
    }

    /// It holds only if the query is at rest, and no commit is half announced.
    pub fn standing(&self) -> Standing {
        let is_catching_up = !self.has_caught_up();
        let intake = self.intake.lock();
        let timeline = &intake.time.timeline;
        let source = |(number, (bookmark, clock)): (usize, Place)| {
            let has_rows_held_back = bookmark.as_ref().is_some_and(|bookmark| bookmark.held_back.is_some());
            SourceStanding { bookmark, has_rows_held_back, clock, noted: timeline.reading(Track::Source(number)) }
        };
        let sources = intake.places().into_iter().enumerate().map(source).collect();
        let undelivered =
            |Delivery { commit, is_first, logged, awaiting, parts, transitions, errors, .. }: &Delivery| {
                // The rows that it starts with are found again from the later changes.
                let (imported, transitions) = transitions.iter().filter(|_| !is_first).cloned().unzip();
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
        Standing {
            has_started: intake.epoch() > 0 || self.had_started.get() == Some(&true),
            result_rows: self.result_rows(),
            skipped: self.journal.skipped(),
            late: self.journal.late(),
            clock: timeline.reading(Track::Clock),
            uptime: Some(timeline.reading(Track::Uptime)),
            downtime: intake.time.uptime.downtime(),
            is_catching_up,
            sources,
            inbox: intake.inbox.iter().map(undelivered).collect(),
        }
    }

    /// Puts a query that has not run where it stood, when it had been told of every commit up to `commit`. Its sources
    /// must have been opened at their bookmarks. `will_answer` tells whether a view has yet to take a commit in.
    pub fn stand_at(&self, standing: Standing, commit: u64, will_answer: impl Fn(&str, u64) -> bool) {
        let mut now = self.clock.lock();
        let mut intake = self.intake.lock();
        let noted = standing.sources.iter().enumerate().map(|(number, source)| (Track::Source(number), source.noted));
        let uptime = standing.uptime.unwrap_or(standing.clock);
        intake.time.uptime = Uptime::restored(uptime.watermark, standing.downtime);
        let clocks = [(Track::Clock, standing.clock), (Track::Uptime, uptime)];
        intake.time.timeline.restore(noted.chain(clocks));
        intake.time.is_behind = true;
        if !standing.has_started {
            intake.inbox.clear();
        }
        for Undelivered { commit, is_first, logged, mut awaiting, errors, sources, batches, .. } in standing.inbox {
            awaiting.retain(|&source| matches!((&self.plan.sources[source], commit), (Source::Relation { relation, .. }, Some(commit)) if will_answer(&relation.name, commit)));
            intake.announce(Delivery {
                commit,
                is_first,
                logged,
                awaiting,
                parts: sources.into_iter().zip(batches).collect(),
                errors: errors.into_iter().map(|(source, summary)| (source, summary.map(Arc::new))).collect(),
                ..Delivery::default()
            });
        }
        let expected: Vec<Epoch> = intake.inbox.iter().filter_map(|delivery| delivery.commit).collect();
        drop(intake);
        for epoch in expected {
            now.epoch = now.epoch.max(epoch);
            if let Some(view) = self.sink.collection() {
                view.expect(epoch);
            }
        }
        if !standing.is_catching_up {
            self.hydration.finish();
        }
        self.sink.count_from(standing.result_rows);
        self.journal.restore_counts(standing.skipped, standing.late);
        self.had_started.get_or_init(|| standing.has_started);
        self.had_commits.get_or_init(|| commit);
    }

    fn tracks(&self) -> impl Iterator<Item = Track> {
        (0..self.plan.sources.len()).map(Track::Source).chain([Track::Clock, Track::Uptime])
    }

    /// What its operators have been told of time.
    pub fn readings(&self) -> Vec<Reading> {
        let timeline = self.intake.lock().time.timeline.clone();
        self.tracks().map(|track| timeline.reading(track)).collect()
    }

    /// Gives an outpost's share that has not run the [`readings`](Self::readings) of the centre's.
    pub fn go_on_from(&self, readings: Vec<Reading>) {
        self.intake.lock().time.timeline.restore(self.tracks().zip(readings));
    }

    /// The last commit that it has been told of and has not taken in.
    pub fn awaited_commit(&self) -> u64 {
        self.intake.lock().inbox.iter().filter_map(|delivery| delivery.commit).max().unwrap_or(0)
    }

    pub fn is_reading_tables(&self) -> bool {
        !self.control.is_stopped() && self.intake.lock().is_reading_tables()
    }
}
