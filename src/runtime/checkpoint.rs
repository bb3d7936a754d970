//! Brings a query to rest between epochs, and saves or restores where it is in its input.
//!
//! At rest, the operators have taken in just what the sources have given and the inbox has delivered, and the result
//! shows all of that.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::intake::Delivery;
use super::query::Query;
use crate::change::{ChangeBatch, Epoch};
use crate::connector::{Bookmark, SavedClock};
use crate::error::{Error, Result};
use crate::planner::{Operation, Plan, Source, Track};
use crate::state::{Frame, Frames};
use crate::time::Reading;
use crate::types::{batch_of, describe_columns};

/// Keeps a query from taking any input, until it is dropped.
pub struct Pause(pub(super) Arc<Query>);

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.intake.lock().resume();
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
    pub sources: Vec<SourceStanding>,
    inbox: Vec<Undelivered>,
}

#[derive(Serialize, Deserialize)]
pub struct SourceStanding {
    shape: String,
    /// `None` for files or a topic that have ended, and for what is neither.
    pub bookmark: Option<Bookmark>,
    has_rows_held_back: bool,
    pub clock: Option<SavedClock>,
    /// What the operators had been told.
    noted: Reading,
}

#[derive(Serialize, Deserialize)]
struct Undelivered {
    commit: Option<u64>,
    awaiting: Vec<usize>,
    /// The source of each batch.
    sources: Vec<usize>,
    #[serde(skip)]
    batches: Vec<ChangeBatch>,
}

fn schemas(plan: &Plan) -> Vec<&arrow::datatypes::SchemaRef> {
    plan.nodes.iter().filter(|node| matches!(node.operation, Operation::Scan(_))).map(|node| &node.schema).collect()
}

fn shapes(plan: &Plan) -> Vec<String> {
    let shape = |(source, schema): (&Source, &Arc<_>)| match source {
        Source::Relation { relation, .. } => format!("{} ({})", relation.name, describe_columns(schema)),
        Source::Values(_) => "VALUES".into(),
    };
    plan.sources.iter().zip(schemas(plan)).map(shape).collect()
}

/// It is an error unless a plan has the parts that were saved.
pub fn check_shapes<'a>(saved: impl Iterator<Item = &'a String>, planned: &[String]) -> Result<()> {
    let saved: Vec<&String> = saved.collect();
    let Some(at) = (0..saved.len().max(planned.len())).find(|&at| saved.get(at).copied() != planned.get(at)) else {
        return Ok(());
    };
    let [saved, planned] =
        [saved.get(at).copied(), planned.get(at)].map(|shape| shape.map_or("nothing", String::as_str));
    Err(Error::internal(format!("the checkpoint has {saved} where the plan has {planned}")))
}

impl Standing {
    pub fn read(mut frames: Frames, plan: &Plan) -> Result<Self> {
        let mut next = || frames.next().unwrap_or_else(|| Err(Error::new("a frame is missing")));
        let (mut standing, schemas): (Self, _) = (next()?.read_note()?, schemas(plan));
        check_shapes(standing.sources.iter().map(|source| &source.shape), &shapes(plan))?;
        let mut rows_of = |source: usize| {
            let (_, changes) = next()?.into_rows()?;
            Ok(changes.with_rows(batch_of(schemas[source], changes.rows.columns().to_vec(), changes.len())?))
        };
        for (number, source) in standing.sources.iter_mut().enumerate() {
            if let Some(bookmark) = source.bookmark.as_mut().filter(|_| source.has_rows_held_back) {
                bookmark.held_back = Some(rows_of(number)?);
            }
        }
        for delivery in &mut standing.inbox {
            delivery.batches = delivery.sources.iter().map(|&source| rows_of(source)).collect::<Result<_>>()?;
        }
        Ok(standing)
    }
}

impl Query {
    pub fn pause(self: &Arc<Self>) -> Pause {
        self.intake.lock().pause();
        self.control.wake();
        Pause(self.clone())
    }

    /// Whether a query that is paused has come to rest, or has stopped.
    pub fn is_at_rest(&self) -> bool {
        let intake = self.intake.lock();
        self.control.has_concluded()
            || !self.control.is_stopped() && !intake.is_ending() && self.control.completed() >= intake.epoch()
    }

    pub fn is_stopping(&self) -> bool {
        self.control.is_stopped()
    }

    /// It changes whenever the query is given anything.
    pub fn version(&self) -> (Epoch, usize) {
        let intake = self.intake.lock();
        (intake.epochs_opened(), intake.deliveries())
    }

    /// The frames of its [`Standing`]. No commit may be half announced meanwhile.
    pub fn standing(&self) -> Result<Vec<Frame>> {
        let (intake, mut rows) = (self.intake.lock(), Vec::new());
        let timeline = &intake.time.timeline;
        let source = |(number, shape)| {
            let mut bookmark = intake.bookmark(number);
            let held_back = bookmark.as_mut().and_then(|bookmark| bookmark.held_back.take());
            let has_rows_held_back = held_back.map(|changes| rows.push(changes)).is_some();
            let (clock, noted) = (self.watermarks.save(number), timeline.reading(Track::Source(number)));
            SourceStanding { shape, bookmark, has_rows_held_back, clock, noted }
        };
        let sources = shapes(&self.plan).into_iter().enumerate().map(source).collect();
        let undelivered = |Delivery { commit, awaiting, parts, .. }: &Delivery| {
            rows.extend(parts.iter().map(|(_, changes)| changes.clone()));
            let sources = parts.iter().map(|(source, _)| *source).collect();
            Undelivered { commit: *commit, awaiting: awaiting.clone(), sources, batches: Vec::new() }
        };
        let standing = Standing {
            has_started: intake.epoch() > 0 || self.had_started.get() == Some(&true),
            result_rows: self.result_rows(),
            skipped: self.journal.skipped(),
            late: self.journal.late(),
            clock: timeline.reading(Track::Clock),
            sources,
            inbox: intake.inbox.iter().map(undelivered).collect(),
        };
        Ok([Frame::note(&standing)?].into_iter().chain(rows.into_iter().map(Frame::changes)).collect())
    }

    /// Puts a query that has not run where it stood, when it had been told of every commit up to `commit`. Its sources
    /// must have been opened at their bookmarks. `will_answer` tells whether a view has yet to take a commit in.
    pub fn stand_at(&self, standing: Standing, commit: u64, will_answer: impl Fn(&str, u64) -> bool) {
        let mut intake = self.intake.lock();
        let noted = standing.sources.iter().enumerate().map(|(number, source)| (Track::Source(number), source.noted));
        intake.time.timeline.restore(noted.chain([(Track::Clock, standing.clock)]));
        intake.time.is_behind = true;
        if !standing.has_started {
            intake.inbox.clear();
        }
        for Undelivered { commit, mut awaiting, sources, batches } in standing.inbox {
            awaiting.retain(|&source| matches!((&self.plan.sources[source], commit), (Source::Relation { relation, .. }, Some(commit)) if will_answer(&relation.name, commit)));
            intake.announce(Delivery {
                commit,
                awaiting,
                parts: sources.into_iter().zip(batches).collect(),
                leases: Vec::new(),
            });
        }
        self.sink.count_from(standing.result_rows);
        self.journal.restore_counts(standing.skipped, standing.late);
        self.had_started.get_or_init(|| standing.has_started);
        self.had_commits.get_or_init(|| commit);
    }

    /// The last commit that it has been told of and has not taken in.
    pub fn awaited_commit(&self) -> u64 {
        self.intake.lock().inbox.iter().filter_map(|delivery| delivery.commit).max().unwrap_or(0)
    }

    pub fn has_undelivered(&self, commit: u64) -> bool {
        self.intake.lock().inbox.iter().any(|delivery| delivery.commit == Some(commit))
    }

    pub fn is_reading_tables(&self) -> bool {
        !self.control.is_stopped() && self.intake.lock().is_reading_tables()
    }
}
