//! Event time: how far each of a query's streams has come.
//!
//! A row is compared with the rows before it in its own partition. Pieces are decoded in parallel, so each takes a
//! [`Turn`] when it is cut, and is judged in that order. What a source says of its partitions waits in the same
//! line. No row is let through below a watermark that an operator would mind, which is why one can be read at any
//! moment.

mod turn;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::SavedClock;
use super::partitions::{PartitionId, Partitions, Signal, SignalQueue};
use super::pooled_time::{Pooled, TimeReport};
use crate::catalog::{EventTime, Relation};
use crate::common::error::Result;
use crate::plan::Lateness;
use crate::repr::change::ChangeBatch;
use crate::repr::time::{self, BEGINNING, Reading, Time, show_time, times_of, watermarks_of};
pub(super) use turn::Turn;

/// The event time of all of one query's streams.
#[derive(Default)]
pub struct Watermarks {
    streams: Mutex<Vec<Stream>>,
    turn_is_over: Condvar,
    has_moved: AtomicBool,
    wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// Whether other nodes read for the same query.
    is_pooled: bool,
}

struct Stream {
    source: usize,
    name: String,
    partitions: Partitions,
    lateness: Arc<Lateness>,
    /// How many turns have been taken, and the first that is not over.
    turns: u64,
    current: u64,
    /// Later turns whose pieces were dropped unread.
    forfeited: BTreeSet<u64>,
    signals: SignalQueue,
    /// While judged rows are held back, the most that may be shown.
    ceiling: Option<Reading>,
    /// If it is an ingestion's own, the signals that the queries have yet to be passed.
    recorded: Option<Vec<Signal>>,
}

impl Stream {
    fn new(source: usize, name: String, rule: EventTime) -> Self {
        Self {
            source,
            name,
            partitions: Partitions::new(rule),
            lateness: Arc::default(),
            turns: 0,
            current: 0,
            forfeited: BTreeSet::new(),
            signals: SignalQueue::default(),
            ceiling: None,
            recorded: None,
        }
    }

    fn pass_forfeited_turns(&mut self) {
        while self.forfeited.remove(&self.current) {
            self.current += 1;
        }
    }

    fn reading(&self) -> Reading {
        let own = self.partitions.reading();
        self.ceiling.map_or(own, |ceiling| own.at_most(ceiling))
    }

    /// What the operators are told.
    fn noted(&self) -> Reading {
        let reading = self.reading();
        if self.partitions.has_ended() { Reading { watermark: time::END, ..reading } } else { reading }
    }

    fn position(&self) -> Option<Time> {
        self.ceiling.map(|ceiling| ceiling.latest).or(self.partitions.position())
    }
}

impl Watermarks {
    pub fn new(is_pooled: bool) -> Arc<Self> {
        Arc::new(Self { is_pooled, ..Self::default() })
    }

    pub fn report(&self) -> Vec<TimeReport> {
        let report = |stream: &Stream| TimeReport {
            source: stream.source,
            reading: stream.reading(),
            reached: stream.partitions.reached(),
            is_idle: stream.partitions.is_idle(),
            has_ended: stream.partitions.has_ended(),
        };
        self.streams.lock().iter().map(report).collect()
    }

    /// Goes as far as all nodes' reports allow.
    pub fn hear(&self, pooled: &Pooled) {
        let streams = &mut *self.streams.lock();
        let Some(at) = streams.iter().position(|stream| stream.source == pooled.source) else { return };
        self.change(streams, at, |Stream { partitions, .. }| {
            partitions.limit = partitions.limit.map(|_| pooled.reached);
            pooled.lead.filter(|_| partitions.is_idle()).into_iter().for_each(|lead| partitions.follow(lead));
        });
    }

    /// The clock of a plan's source that reads these columns of a relation, if that has an event time. Its watermark
    /// stays where it is until it is [started](Self::start).
    pub fn clock(
        self: &Arc<Self>,
        source: usize,
        relation: &Relation,
        columns: &[usize],
        view_time: Option<usize>,
    ) -> Option<StreamClock> {
        let told = view_time.map(|column| EventTime { column, delay: EventTime::TOLD, ..EventTime::default() });
        let rule = told.or(relation.timing.event_time)?;
        let column = columns.iter().position(|&column| column == rule.column)?;
        let streams = &mut *self.streams.lock();
        streams.push(Stream::new(source, relation.name.clone(), rule));
        let is_keyed = !relation.primary_key.is_empty();
        Some(StreamClock {
            watermarks: self.clone(),
            stream: streams.len() - 1,
            rule,
            column,
            width: columns.len(),
            is_keyed,
        })
    }

    /// Says what a source does with rows that are behind its watermark, before any piece is decoded.
    pub fn start(&self, source: usize, lateness: &Lateness) {
        let streams = &mut *self.streams.lock();
        let Some(at) = streams.iter().position(|stream| stream.source == source) else { return };
        self.change(streams, at, |stream| {
            stream.lateness = Arc::new(lateness.clone());
            stream.partitions.is_held = matches!(lateness, Lateness::Postpone { waits_for_end: true });
        });
    }

    /// Moves the watermark of a source that is a materialized view.
    pub fn tell(&self, source: usize, watermark: Time) {
        let streams = &mut *self.streams.lock();
        let Some(at) = streams.iter().position(|stream| stream.source == source) else { return };
        self.change(streams, at, |stream| stream.partitions.follow(watermark));
    }

    /// A source's time, between epochs.
    pub fn save(&self, source: usize) -> Option<SavedClock> {
        self.streams
            .lock()
            .iter()
            .find(|stream| stream.source == source)
            .map(|stream| stream.partitions.save(stream.ceiling))
    }

    pub fn on_change(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.wake.get_or_init(|| Box::new(wake));
    }

    /// Whether [`take_readings`](Self::take_readings) would give anything new.
    pub fn has_moved(&self) -> bool {
        self.has_moved.load(SeqCst)
    }

    /// With each one's source.
    pub fn take_readings(&self) -> Vec<(usize, Reading)> {
        let streams = self.streams.lock();
        self.has_moved.store(false, SeqCst);
        streams.iter().map(|stream| (stream.source, stream.noted())).collect()
    }

    /// The time up to which a source has been read, unless it has nothing more for now.
    pub fn position(&self, source: usize) -> Option<Time> {
        self.streams.lock().iter().find(|stream| stream.source == source)?.position()
    }

    /// Says that nothing more will be cut from a source.
    pub fn end(&self, source: usize) {
        let stream = self.streams.lock().iter().position(|stream| stream.source == source);
        stream.into_iter().for_each(|stream| self.signal(stream, Signal::StreamEnded));
    }

    /// Each stream's name, its watermark, and the partition that holds that where it is.
    pub fn statuses(&self) -> Vec<WatermarkStatus> {
        let status = |stream: &Stream| WatermarkStatus {
            source: stream.source,
            stream: stream.name.clone(),
            watermark: Some(stream.reading().watermark).filter(|&watermark| watermark != BEGINNING),
            held_by: stream.partitions.holder().map(str::to_owned),
            has_ended: stream.partitions.has_ended(),
        };
        self.streams.lock().iter().map(status).collect()
    }

    fn signal(&self, stream: usize, signal: Signal) {
        self.change(&mut self.streams.lock(), stream, |stream| {
            if let Some(recorded) = &mut stream.recorded {
                recorded.push(signal.clone());
            }
            stream.signals.push(stream.turns, signal);
        });
    }

    /// Changes one stream, and then does all that follows from it.
    fn change<T>(&self, streams: &mut [Stream], at: usize, change: impl FnOnce(&mut Stream) -> T) -> T {
        let shown = |streams: &[Stream]| streams.iter().map(Stream::noted).collect::<Vec<_>>();
        let (before, position) = (shown(streams), streams[at].position());
        let stream = &mut streams[at];
        let outcome = change(stream);
        stream.pass_forfeited_turns();
        while let Some(signal) = stream.signals.pop(stream.current) {
            stream.partitions.apply(signal);
        }
        stream.partitions.settle();
        if !self.is_pooled {
            follow_the_active(streams);
        }
        let has_moved = shown(streams) != before;
        self.has_moved.fetch_or(has_moved, SeqCst);
        if has_moved || self.is_pooled || streams[at].position() != position {
            self.wake.get().into_iter().for_each(|wake| wake());
        }
        outcome
    }
}

/// An idle stream keeps up with the slowest active one or, if there is none, with the furthest of all.
fn follow_the_active(streams: &mut [Stream]) {
    let watermarks = |test: fn(&Partitions) -> bool| {
        streams.iter().filter(move |stream| test(&stream.partitions)).map(|stream| stream.reading().watermark)
    };
    let slowest = watermarks(|partitions| !partitions.is_idle() && !partitions.has_ended()).min();
    let lead = slowest.or_else(|| watermarks(|_| true).max()).unwrap_or(BEGINNING);
    streams.iter_mut().filter(|stream| stream.partitions.is_idle()).for_each(|stream| stream.partitions.follow(lead));
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct WatermarkStatus {
    pub source: usize,
    pub stream: String,
    pub watermark: Option<Time>,
    pub held_by: Option<String>,
    pub has_ended: bool,
}

impl std::fmt::Display for WatermarkStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.watermark {
            Some(watermark) => write!(f, "watermark {}", show_time(watermark))?,
            None => f.write_str("no watermark yet")?,
        }
        self.held_by.iter().try_for_each(|holder| write!(f, ", held by {holder}"))
    }
}

/// One stream's handle on its query's [`Watermarks`].
#[derive(Clone)]
pub struct StreamClock {
    watermarks: Arc<Watermarks>,
    stream: usize,
    pub(super) rule: EventTime,
    /// Where the stream's batches have their event time.
    column: usize,
    /// How many columns are read.
    width: usize,
    is_keyed: bool,
}

impl StreamClock {
    /// Before its source is opened.
    pub fn restore(&self, saved: &SavedClock) {
        let stream = &mut self.watermarks.streams.lock()[self.stream];
        stream.partitions.restore(saved);
        stream.ceiling = saved.ceiling;
    }

    /// One that belongs to no query, stands where this does, and records its signals. Its batches have only the event
    /// time. There is none while pieces wait to be judged.
    pub(super) fn fork(&self) -> Option<Self> {
        let streams = self.watermarks.streams.lock();
        let own = Some(&streams[self.stream]).filter(|own| own.current == own.turns)?;
        let mut stream = Stream { recorded: Some(Vec::new()), ..Stream::new(0, own.name.clone(), self.rule) };
        stream.partitions.restore(&own.partitions.save(None));
        let watermarks = Arc::new(Watermarks { streams: Mutex::new(vec![stream]), ..Watermarks::default() });
        Some(Self { watermarks, stream: 0, rule: self.rule, column: 0, width: 1, is_keyed: false })
    }

    pub(super) fn take_signals(&self) -> Vec<Signal> {
        self.watermarks.streams.lock()[self.stream].recorded.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(super) fn signal(&self, signal: Signal) {
        self.watermarks.signal(self.stream, signal);
    }

    /// One that has been added.
    pub(super) fn partition(&self, id: PartitionId) -> Partition {
        Partition { clock: self.clone(), id }
    }

    /// Says that other nodes read some of the stream, before its source is opened.
    pub(super) fn divide(&self) {
        self.watermarks.streams.lock()[self.stream].partitions.limit = Some(BEGINNING);
    }

    /// Ends the restored partitions that are no more.
    pub(super) fn retain_partitions(&self, is_kept: impl Fn(PartitionId) -> bool) {
        let open = self.watermarks.streams.lock()[self.stream].partitions.ids();
        open.into_iter()
            .filter(|&id| !is_kept(id))
            .for_each(|id| self.watermarks.signal(self.stream, Signal::Ended(id)));
    }

    /// A partition holds the watermark from now on. No row of it is earlier than `start`, less the delay. One that is
    /// there already only gets the name, but for partition 0, which gets the start too.
    pub(super) fn add_partition(&self, id: PartitionId, name: String, start: Time) -> Partition {
        self.watermarks.signal(self.stream, Signal::Added { id, name, start, at: Instant::now() });
        self.partition(id)
    }

    /// Says that a look at all partitions, made at `at`, found nothing that has not been cut.
    pub(super) fn found_at_end(&self, at: Instant) {
        self.watermarks.signal(self.stream, Signal::AllAtEnd(at));
    }

    /// Keeps the rows that are judged from now on from moving the clock, until they are [released](Self::release).
    pub(super) fn hold_back(&self) {
        self.change(|stream| stream.ceiling = Some(stream.reading()));
    }

    /// Moves the clock past the `given` rows, which come before the `rest`. Gives them as their readers take them.
    pub(super) fn release(&self, given: ChangeBatch, rest: Option<&ChangeBatch>) -> Result<ChangeBatch> {
        let reached = rest.map(|rest| self.reading_between(&given, rest));
        let passes_watermarks = self.change(|stream| {
            stream.ceiling = stream.ceiling.zip(reached).map(|(ceiling, reached)| ceiling.at_least(reached));
            stream.lateness.passes_watermarks()
        });
        if passes_watermarks { Ok(given) } else { given.project(&(0..self.width).collect::<Vec<_>>()) }
    }

    fn reading_between(&self, given: &ChangeBatch, rest: &ChangeBatch) -> Reading {
        let latest = match watermarks_of(&rest.rows, self.width) {
            Some(watermarks) => time::Scale::Shift(self.rule.delay).apply_to_mark(watermarks[0]),
            // Rows that took no turn, or that format 1 saved, have none. None of those is behind.
            None => times_of(given.rows.column(self.column)).into_iter().max().unwrap_or(BEGINNING),
        };
        Reading { watermark: latest.saturating_sub(self.rule.delay), latest }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Stream) -> T) -> T {
        self.watermarks.change(&mut self.watermarks.streams.lock(), self.stream, change)
    }
}

/// A file, or a partition of a topic.
#[derive(Clone)]
pub(super) struct Partition {
    clock: StreamClock,
    pub id: PartitionId,
}

impl Partition {
    /// Taken as a piece is cut. The piece must be decoded, or dropped, before any that is cut after it can be.
    pub(super) fn turn(&self) -> Turn {
        let stream = &mut self.clock.watermarks.streams.lock()[self.clock.stream];
        stream.turns += 1;
        Turn::new(self.clone(), stream.turns - 1)
    }

    /// The time up to which it has been judged.
    pub(super) fn position(&self) -> Time {
        self.clock.watermarks.streams.lock()[self.clock.stream].partitions.position_of(self.id)
    }

    pub(super) fn found_at_end(&self, at: Instant) {
        self.clock.watermarks.signal(self.clock.stream, Signal::AtEnd(self.id, at));
    }

    pub(super) fn end(&self) {
        self.clock.watermarks.signal(self.clock.stream, Signal::Ended(self.id));
    }
}
