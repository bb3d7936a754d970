//! One stream's watermark, as the least of those of its partitions that are not idle.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::catalog::EventTime;
use crate::time::{self, BEGINNING, Reading, Time};

pub(super) type PartitionId = u32;

/// What a source has found out.
pub(super) enum Signal {
    Added {
        id: PartitionId,
        name: String,
        start: Time,
        at: Instant,
    },
    /// It was polled at this moment, and had nothing more.
    AtEnd(PartitionId, Instant),
    AllAtEnd(Instant),
    Ended(PartitionId),
    StreamEnded,
}

impl Signal {
    pub(super) fn supersedes(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::AtEnd(one, _), Self::AtEnd(other, _)) => one == other,
            (Self::AllAtEnd(_), Self::AllAtEnd(_)) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    Behind,
    AtEnd,
    Idle,
}

struct Partition {
    name: String,
    /// A time that its first rows were seen to have, before any was read.
    start: Time,
    latest: Time,
    /// Of its last row, whether or not that moved `latest`.
    previous: Time,
    activity: Activity,
    heard: Instant,
}

impl Partition {
    fn position(&self) -> Time {
        self.latest.max(self.start)
    }

    /// With a `max_skew`, a leap counts only once the next row bears it out, and never if it leaves the clock behind.
    #[inline]
    fn pass(&mut self, time: Time, skew_and_now: Option<(i64, Time)>) {
        let Some((skew, now)) = skew_and_now else {
            self.latest = self.latest.max(time);
            return;
        };
        let previous = std::mem::replace(&mut self.previous, time);
        let is_near = time <= previous.max(self.latest).saturating_add(skew);
        let borne_out = if is_near { time } else { previous };
        self.latest = if borne_out <= now.saturating_add(skew) { self.latest.max(borne_out) } else { self.latest };
    }
}

/// A stream's time, as a checkpoint saves it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedClock {
    reading: Reading,
    pub(super) ceiling: Option<Reading>,
    /// The start, the latest and the previous time of each partition that holds the watermark.
    partitions: BTreeMap<PartitionId, [Time; 3]>,
}

impl SavedClock {
    /// Adds another node's part of the stream. One that has ended holds no watermark.
    pub fn unite(&mut self, other: Self, has_ended: bool) {
        let watermark =
            if has_ended { self.reading.watermark } else { self.reading.watermark.min(other.reading.watermark) };
        self.reading = Reading { watermark, ..self.reading.at_least(other.reading) };
        // A node that has not run yet still has the others' partitions, as they were.
        for (id, times) in other.partitions {
            let known = self.partitions.entry(id).or_insert(times);
            *known = times.max(*known);
        }
    }

    /// Whether both would judge all that is to come alike. Files are numbered as they are found, so numbers may differ.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let partitions = |clock: &Self| {
            let mut times: Vec<_> = clock
                .partitions
                .values()
                .map(|&[start, latest, previous]| [start.max(latest), latest, previous])
                .collect();
            times.sort_unstable();
            times
        };
        (self.reading, self.ceiling, partitions(self)) == (other.reading, other.ceiling, partitions(other))
    }
}

pub(super) struct Partitions {
    rule: EventTime,
    open: BTreeMap<PartitionId, Partition>,
    reading: Reading,
    heard: Instant,
    is_idle: bool,
    has_ended: bool,
    is_frozen: bool,
    /// If other nodes read some of the stream, the time that all had reached when they last said.
    pub limit: Option<Time>,
}

impl Partitions {
    pub(super) fn new(rule: EventTime) -> Self {
        let (open, reading, heard) = (BTreeMap::new(), Reading::default(), Instant::now());
        Self { rule, open, reading, heard, is_idle: false, has_ended: false, is_frozen: false, limit: None }
    }

    pub(super) fn save(&self, ceiling: Option<Reading>) -> SavedClock {
        let partitions = self.open.iter().map(|(&id, own)| (id, [own.start, own.latest, own.previous])).collect();
        SavedClock { reading: self.reading, ceiling, partitions }
    }

    /// Each partition holds the watermark where it did, until its source names it again or ends it.
    pub(super) fn restore(&mut self, saved: &SavedClock) {
        let partition = |(&id, &[start, latest, previous]): (&PartitionId, &[Time; 3])| {
            (
                id,
                Partition {
                    name: "what it had read".into(),
                    start,
                    latest,
                    previous,
                    activity: Activity::Behind,
                    heard: self.heard,
                },
            )
        };
        (self.reading, self.open) = (saved.reading, saved.partitions.iter().map(partition).collect());
    }

    pub(super) fn ids(&self) -> Vec<PartitionId> {
        self.open.keys().copied().collect()
    }

    pub(super) fn reading(&self) -> Reading {
        self.reading
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_idle && !self.is_frozen
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// How far the partitions that have more to give have all been read.
    pub(super) fn position(&self) -> Option<Time> {
        self.open.values().filter(|partition| partition.activity == Activity::Behind).map(Partition::position).min()
    }

    pub(super) fn position_of(&self, id: PartitionId) -> Time {
        self.open.get(&id).map_or(BEGINNING, Partition::position)
    }

    fn slowest(&self) -> Option<&Partition> {
        let holding = self.open.values().filter(|partition| partition.activity != Activity::Idle);
        holding.min_by_key(|partition| partition.position())
    }

    pub(super) fn reached(&self) -> Option<Time> {
        self.slowest().map(Partition::position)
    }

    pub(super) fn holder(&self) -> Option<&str> {
        self.slowest().map(|partition| partition.name.as_str())
    }

    pub(super) fn apply(&mut self, signal: Signal) {
        let timeout = self.rule.idle_timeout.map(|timeout| Duration::from_micros(timeout.unsigned_abs()));
        let is_silent = |heard: Instant, at: Instant| timeout.is_some_and(|timeout| at - heard.min(at) >= timeout);
        let rest = |partition: &mut Partition, at: Instant| {
            partition.activity = if is_silent(partition.heard, at) { Activity::Idle } else { Activity::AtEnd };
        };
        match signal {
            Signal::Added { id, name, start, at } => {
                let [start, latest, previous] = self
                    .open
                    .get(&id)
                    .map_or([start, BEGINNING, BEGINNING], |known| [known.start, known.latest, known.previous]);
                self.open
                    .insert(id, Partition { name, start, latest, previous, activity: Activity::Behind, heard: at });
                (self.heard, self.is_idle) = (at, false);
            }
            Signal::AtEnd(id, at) => self.open.get_mut(&id).into_iter().for_each(|partition| rest(partition, at)),
            Signal::AllAtEnd(at) => {
                self.open.values_mut().for_each(|partition| rest(partition, at));
                self.is_idle = is_silent(self.heard, at);
            }
            Signal::Ended(id) => drop(self.open.remove(&id)),
            Signal::StreamEnded if self.is_frozen => {}
            Signal::StreamEnded => (self.has_ended, self.is_idle, self.open) = (true, false, BTreeMap::new()),
        }
    }

    /// Moves the watermark up to the slowest partition or, if none holds it, to the latest row of all.
    pub(super) fn settle(&mut self) {
        let reached = self.reached().into_iter().chain(self.limit).min().unwrap_or(self.reading.latest);
        if !self.is_frozen {
            self.reading.watermark = self.reading.watermark.max(reached.saturating_sub(self.rule.delay));
        }
    }

    pub(super) fn follow(&mut self, watermark: Time) {
        self.reading = self.reading.at_least(Reading { watermark, latest: watermark });
    }

    pub(super) fn freeze(&mut self) {
        self.is_frozen = true;
    }

    /// Takes a partition's next rows, and gives the late ones, each with the watermark that it is behind. A delete is
    /// never late: it gets the time of the update that it is half of, or else the latest time so far if its own is earlier.
    pub(super) fn judge(
        &mut self,
        id: PartitionId,
        cut: Instant,
        times: &mut [Time],
        diffs: Option<&[i64]>,
        is_half: impl Fn(usize) -> bool,
    ) -> Vec<(usize, Time)> {
        let mut late = Vec::new();
        let Some(partition) = self.open.get_mut(&id) else { return late };
        (partition.activity, partition.heard, self.heard, self.is_idle) = (Activity::Behind, cut, cut, false);
        let (floor, skew_and_now) = (self.reading.watermark, self.rule.max_skew.map(|skew| (skew, time::now())));
        for row in 0..times.len() {
            if diffs.is_some_and(|diffs| diffs[row] < 0) {
                if is_half(row) {
                    times[row] = times[row + 1];
                    continue;
                }
                times[row] = times[row].max(partition.latest).max(floor);
            }
            let watermark = floor.max(partition.latest.saturating_sub(self.rule.delay));
            match times[row] < watermark {
                true => late.push((row, watermark)),
                false => partition.pass(times[row], skew_and_now),
            }
        }
        self.reading.latest = self.reading.latest.max(partition.latest);
        late
    }
}
