//! Notes where time stands as each epoch closes, and asks for an epoch when only time has moved.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::query::Query;
use super::scheduler::Delivery;
use super::uptime::Uptime;
use crate::common::error::Result;
use crate::connector::{InsertedClock, Watermarks};
use crate::exec::Timeline;
use crate::persist::RunTime;
use crate::plan::{Plan, Source, Track, WindowPace};
use crate::repr::change::Epoch;
use crate::repr::time::{self, BEGINNING, END, Reading, Time};

/// The clock alone makes no more than one epoch in this many microseconds.
const CLOCK_STEP: i64 = 10_000;

/// Readers that go by the same measure are kept in step.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum Measure {
    EventTime,
    Windows,
}

/// Where the clocks stood as an epoch closed.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct Clocks {
    pub wall: Time,
    pub uptime: Time,
}

#[derive(Default)]
struct SourceTime {
    has_event_time: bool,
    pace: Option<WindowPace>,
    inserted: Option<InsertedClock>,
    has_ended: bool,
    is_end_noted: bool,
}

pub(super) struct Timekeeper {
    pub timeline: Arc<Timeline>,
    pub watermarks: Arc<Watermarks>,
    sources: Vec<SourceTime>,
    /// Whether the result changes with the clock, and so the query goes on after its input has ended.
    pub follows_clock: bool,
    last_noted: Time,
    pub uptime: Uptime,
    /// When it first noted time with no logged commit left to replay.
    caught_up: Option<Time>,
    /// Whether time has yet to be noted since a restart.
    pub is_behind: bool,
}

impl Timekeeper {
    pub(super) fn new(plan: &Plan, timeline: &Arc<Timeline>, watermarks: &Arc<Watermarks>) -> Self {
        for (number, source) in plan.sources.iter().enumerate() {
            if let Source::Relation { lateness, .. } = source {
                watermarks.start(number, lateness);
            }
        }
        let of_source = |source: &Source| match source {
            Source::Relation { pace, .. } => SourceTime {
                has_event_time: source.time_column().is_some(),
                pace: pace.clone(),
                ..SourceTime::default()
            },
            Source::Values(_) => SourceTime::default(),
        };
        Self {
            timeline: timeline.clone(),
            watermarks: watermarks.clone(),
            sources: plan.sources.iter().map(of_source).collect(),
            follows_clock: plan.follows_clock(),
            last_noted: BEGINNING,
            uptime: Uptime::default(),
            caught_up: None,
            is_behind: false,
        }
    }

    pub(super) fn watch_inserts(&mut self, source: usize, clock: InsertedClock) {
        self.sources[source].inserted = Some(clock);
    }

    /// Takes the late rows out of a delivery, and then moves the watermarks that it tells of.
    pub(super) fn screen(&mut self, delivery: &mut Delivery) -> Result<()> {
        for (number, source) in self.sources.iter_mut().enumerate() {
            let Some(clock) = &mut source.inserted else { continue };
            let own = delivery.parts.iter_mut().filter(|(source, _)| *source == number);
            clock.screen(delivery.commit.unwrap_or_default(), own.map(|(_, changes)| changes))?;
        }
        delivery.watermarks.iter().for_each(|&(source, watermark)| self.watermarks.tell(source, watermark));
        Ok(())
    }

    /// Says that no delivery is waiting. Gives the time at which a stream that INSERT feeds will next become idle.
    pub(super) fn found_no_inserts(&mut self, now: Instant) -> Option<Instant> {
        self.sources.iter_mut().filter_map(|source| source.inserted.as_mut()?.found_at_end(now)).min()
    }

    pub(super) fn end(&mut self, source: usize) {
        if !std::mem::replace(&mut self.sources[source].has_ended, true) {
            self.watermarks.end(source);
        }
    }

    /// Whether the operators can be told that a source has ended. They must first be able to see that in the timeline.
    pub(super) fn lets_end(&self, source: usize) -> bool {
        !self.timeline.is_used() || self.sources[source].is_end_noted && !self.follows_clock
    }

    fn alarm(&self) -> Option<Time> {
        self.timeline.alarm().map(|alarm| alarm.max(self.last_noted.saturating_add(CLOCK_STEP)))
    }

    pub(super) fn wake_at(&self, now: Instant) -> Option<Instant> {
        now.checked_add(Duration::from_micros(self.alarm()?.saturating_sub(time::now()).max(0).unsigned_abs()))
    }

    /// Whether time must be noted though no source has moved.
    pub(super) fn is_due(&self) -> bool {
        self.timeline.is_used() && (self.is_behind || self.alarm().is_some_and(|alarm| alarm <= time::now()))
    }

    /// Whether it matters to the result, or to the notices of late rows, where one epoch ends and the next begins.
    pub(super) fn goes_by_time(&self) -> bool {
        self.timeline.is_used() || self.sources.iter().any(|source| source.inserted.is_some())
    }

    /// Whether there is anything to note.
    pub(super) fn has_news(&self) -> bool {
        let has_just_ended = |source: &SourceTime| source.has_ended && !source.is_end_noted && !source.has_event_time;
        self.is_due()
            || self.timeline.is_used() && (self.watermarks.has_moved() || self.sources.iter().any(has_just_ended))
    }

    pub(super) fn note(&mut self, epoch: Epoch, completed: Epoch, is_replaying: bool) {
        if self.timeline.is_used() {
            let ended: Vec<usize> = (0..self.sources.len()).filter(|&source| self.sources[source].has_ended).collect();
            let clocks = self.read_clocks(is_replaying);
            self.note_readings((epoch, completed), clocks, self.watermarks.take_readings(), &ended);
        }
    }

    pub(super) fn has_yet_to_catch_up(&self) -> bool {
        self.timeline.is_used() && self.caught_up.is_none()
    }

    /// As an epoch closes. While logged commits are replayed, only they move the uptime.
    pub(super) fn read_clocks(&mut self, is_replaying: bool) -> Clocks {
        (self.last_noted, self.is_behind) = (time::now(), false);
        self.timeline.clear_alarm();
        let now = self.last_noted;
        if !is_replaying {
            self.uptime.pass(RunTime { started: *self.caught_up.get_or_insert(now), now });
        }
        Clocks { wall: now, uptime: self.uptime.reading() }
    }

    /// `readings` are of the sources that have an event time, and `ended` are any.
    pub(super) fn note_readings(
        &mut self,
        (epoch, completed): (Epoch, Epoch),
        clocks: Clocks,
        mut readings: Vec<(usize, Reading)>,
        ended: &[usize],
    ) {
        let ended = ended.iter().filter(|&&source| !self.sources[source].has_event_time);
        readings.extend(ended.map(|&source| (source, Reading { watermark: END, latest: BEGINNING })));
        readings.iter().for_each(|(source, reading)| self.sources[*source].is_end_noted = reading.watermark == END);
        let readings = readings.into_iter().map(|(source, reading)| (Track::Source(source), reading));
        self.timeline.settle(completed);
        let clocks = [(Track::Clock, Reading::at(clocks.wall)), (Track::Uptime, Reading::at(clocks.uptime))];
        self.timeline.note(epoch, readings.chain(clocks));
    }

    /// How far a reader has come, if it is to be kept in step and has more to give. `rows` are those that it has given.
    pub(super) fn position(&self, source: usize, rows: Option<usize>) -> Option<(Measure, Time)> {
        let own = &self.sources[source];
        let by_time = || own.has_event_time.then(|| self.watermarks.position(source)).flatten();
        let Some(WindowPace { counts_rows, scales }) = &own.pace else { return Some((Measure::EventTime, by_time()?)) };
        let start = if *counts_rows { rows? as Time } else { by_time()? };
        Some((Measure::Windows, scales.iter().fold(start, |position, scale| scale.apply_to_mark(position))))
    }
}

impl Query {
    /// A notice for each stream of which it dropped rows that a commit inserted.
    pub fn late_inserts(&self, commit: u64) -> Vec<String> {
        let scheduler = self.scheduler.lock();
        scheduler.time.sources.iter().filter_map(|source| source.inserted.as_ref()?.notice_of(commit)).collect()
    }
}
