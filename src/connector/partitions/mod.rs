//! One stream's watermark, as the least of those of its partitions that are not idle.

mod open;
mod partition;
mod signals;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use arrow::buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};

use crate::catalog::EventTime;
use crate::repr::time::{BEGINNING, Reading, Time};
use open::OpenPartitions;
use partition::{Activity, Partition, Plausibility};
pub(super) use signals::{Signal, SignalQueue};

pub(super) type PartitionId = u32;

/// Files use it to hold the watermark for those that are yet to be opened, and so its start can be set again.
const GATE: PartitionId = 0;

/// A stream's time, as a checkpoint saves it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedClock {
    reading: Reading,
    pub(super) ceiling: Option<Reading>,
    /// The start, the latest and the previous time of each partition that holds the watermark.
    partitions: BTreeMap<PartitionId, [Time; 3]>,
    /// The time that the watermark goes by, for those in the middle of a snapshot.
    #[serde(default)]
    settled: BTreeMap<PartitionId, Time>,
}

impl SavedClock {
    fn settled(&self, id: PartitionId) -> Option<Time> {
        self.settled.get(&id).copied().or_else(|| Some(self.partitions.get(&id)?[1]))
    }

    /// Adds another node's part of the stream. One that has ended holds no watermark.
    pub fn unite(&mut self, other: Self, has_ended: bool) {
        let watermark =
            if has_ended { self.reading.watermark } else { self.reading.watermark.min(other.reading.watermark) };
        self.reading = Reading { watermark, ..self.reading.at_least(other.reading) };
        // A node that has not run yet still has the others' partitions, as they were.
        for (&id, &times) in &other.partitions {
            let settled = self.settled(id).max(other.settled(id));
            let known = self.partitions.entry(id).or_insert(times);
            *known = times.max(*known);
            match settled.filter(|&settled| settled < known[1]) {
                Some(settled) => self.settled.insert(id, settled),
                None => self.settled.remove(&id),
            };
        }
    }
}

/// A partition's next rows.
pub(super) struct Arrivals<'a, F> {
    pub cut: Instant,
    pub times: &'a mut [Time],
    pub diffs: Option<&'a [i64]>,
    /// The rows that are in no order, and so move the watermark only once their run is over.
    pub unordered: Option<&'a BooleanBuffer>,
    /// Whether a row is the first half of an update.
    pub is_half: F,
}

pub(super) struct Partitions {
    rule: EventTime,
    open: OpenPartitions,
    reading: Reading,
    heard: Instant,
    is_idle: bool,
    has_ended: bool,
    is_frozen: bool,
    /// Whether the watermark stays where it is: until the query starts or, for some, until the stream ends.
    pub is_held: bool,
    /// If other nodes read some of the stream, the time that all had reached when they last said.
    pub limit: Option<Time>,
}

impl Partitions {
    pub(super) fn new(rule: EventTime) -> Self {
        Self {
            rule,
            open: OpenPartitions::default(),
            reading: Reading::default(),
            heard: Instant::now(),
            is_idle: false,
            has_ended: false,
            is_frozen: false,
            is_held: true,
            limit: None,
        }
    }

    pub(super) fn save(&self, ceiling: Option<Reading>) -> SavedClock {
        let partitions = self.open.iter().map(|(id, own)| (id, [own.start, own.latest, own.previous])).collect();
        let in_snapshot = self.open.iter().filter(|(_, own)| own.settled < own.latest);
        let settled = in_snapshot.map(|(id, own)| (id, own.settled)).collect();
        SavedClock { reading: self.reading, ceiling, partitions, settled }
    }

    /// Each partition holds the watermark where it did, until its source names it again or ends it.
    pub(super) fn restore(&mut self, saved: &SavedClock) {
        self.reading = saved.reading;
        for (&id, &times) in &saved.partitions {
            let mut partition = Partition::new("what it had read".into(), times, self.heard);
            partition.settled = saved.settled(id).unwrap_or(partition.latest);
            self.open.insert(id, partition);
        }
    }

    pub(super) fn ids(&self) -> Vec<PartitionId> {
        self.open.iter().map(|(id, _)| id).collect()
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
        let (position, _) = self.open.furthest_behind()?;
        Some(if self.is_held { BEGINNING } else { position })
    }

    pub(super) fn position_of(&self, id: PartitionId) -> Time {
        self.open.get(id).map_or(BEGINNING, Partition::position)
    }

    pub(super) fn reached(&self) -> Option<Time> {
        self.open.slowest().map(Partition::position)
    }

    pub(super) fn holder(&self) -> Option<&str> {
        self.open.slowest().map(|partition| partition.name.as_str())
    }

    pub(super) fn apply(&mut self, signal: Signal) {
        match signal {
            Signal::Added { id, name, start, at } => self.add(id, name, start, at),
            Signal::AtEnd(id, at) => self.rest(id, at),
            Signal::AllAtEnd(at) => {
                while let Some((_, id)) = self.open.furthest_behind() {
                    self.rest(id, at);
                }
                while let Some((_, id)) = self.open.quietest().filter(|(heard, _)| self.is_silent(*heard, at)) {
                    self.rest(id, at);
                }
                self.is_idle = self.is_silent(self.heard, at);
            }
            Signal::Ended(id) => drop(self.open.remove(id)),
            Signal::StreamEnded if self.is_frozen => {}
            Signal::StreamEnded => {
                self.has_ended = true;
                self.is_idle = false;
                self.open = OpenPartitions::default();
            }
        }
    }

    fn add(&mut self, id: PartitionId, name: String, start: Time, at: Instant) {
        // A file that starts in the future may have no other row, so its rows must speak for themselves.
        let plausibility = Plausibility::now(self.rule.max_skew);
        let is_in_doubt = plausibility.is_future(start) && !plausibility.is_future(self.reading.latest);
        let start = if is_in_doubt { BEGINNING } else { start };
        let partition = match self.open.remove(id) {
            Some(known) => {
                let start = if id == GATE { start } else { known.start };
                Partition { name, start, activity: Activity::Behind, heard: at, ..known }
            }
            None => Partition::new(name, [start, BEGINNING, BEGINNING], at),
        };
        self.open.insert(id, partition);
        self.heard = at;
        self.is_idle = false;
    }

    fn is_silent(&self, heard: Instant, at: Instant) -> bool {
        let timeout = self.rule.idle_timeout.map(|timeout| Duration::from_micros(timeout.unsigned_abs()));
        timeout.is_some_and(|timeout| at.saturating_duration_since(heard) >= timeout)
    }

    /// Notes that a partition was found at its end.
    fn rest(&mut self, id: PartitionId, at: Instant) {
        let is_silent = self.open.get(id).is_some_and(|partition| self.is_silent(partition.heard, at));
        self.open.edit(id, |partition| {
            partition.activity = if is_silent { Activity::Idle } else { Activity::AtEnd };
            partition.settled = partition.latest;
        });
    }

    /// Moves the watermark up to the slowest partition or, if none holds it, to the latest row of all.
    pub(super) fn settle(&mut self) {
        let reached = self.reached().into_iter().chain(self.limit).min().unwrap_or(self.reading.latest);
        if !self.is_frozen && !self.is_held && self.rule.delay != EventTime::TOLD {
            self.reading.watermark = self.reading.watermark.max(reached.saturating_sub(self.rule.delay));
        }
    }

    pub(super) fn follow(&mut self, watermark: Time) {
        self.reading = self.reading.at_least(Reading { watermark, latest: watermark });
    }

    pub(super) fn freeze(&mut self) {
        self.is_frozen = true;
    }

    /// Takes a partition's next rows, and tells `meet` each one's number, its time and the watermark before it.
    ///
    /// A delete is never behind: it gets the time of the update that it is half of, or else the latest time so far if
    /// its own is earlier.
    pub(super) fn take(
        &mut self,
        id: PartitionId,
        Arrivals { cut, times, diffs, unordered, is_half }: Arrivals<impl Fn(usize) -> bool>,
        mut meet: impl FnMut(usize, Time, Time),
    ) {
        let floor = self.reading.watermark;
        let delay = self.rule.delay;
        let is_held = self.is_held || delay == EventTime::TOLD;
        let plausibility = Plausibility::now(self.rule.max_skew);
        let latest = self.open.edit(id, |partition| {
            partition.activity = Activity::Behind;
            partition.heard = cut;
            for row in 0..times.len() {
                let is_in_order = unordered.is_none_or(|unordered| !unordered.value(row));
                if is_in_order {
                    partition.settled = partition.latest;
                }
                let watermark = if is_held { floor } else { floor.max(partition.settled.saturating_sub(delay)) };
                let is_delete = diffs.is_some_and(|diffs| diffs[row] < 0);
                if is_delete {
                    if is_half(row) {
                        times[row] = times[row + 1];
                        meet(row, times[row], watermark);
                        continue;
                    }
                    times[row] = times[row].max(partition.latest).max(floor);
                }
                meet(row, times[row], watermark);
                if is_delete {
                    partition.pass_delete(times[row], plausibility);
                } else {
                    partition.pass(times[row], plausibility);
                }
                if is_in_order {
                    partition.settled = partition.latest;
                }
            }
            partition.latest
        });
        if let Some(latest) = latest {
            self.heard = cut;
            self.is_idle = false;
            self.reading.latest = self.reading.latest.max(latest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a scan of the partitions for each step, this would take billions of them.
    #[test]
    fn the_slowest_of_fifty_thousand_partitions_holds_the_watermark() {
        const COUNT: u32 = 50_000;
        let mut partitions = Partitions::new(EventTime::default());
        partitions.is_held = false;
        let mut signals = SignalQueue::default();
        let at = Instant::now();
        for id in 1..=COUNT {
            signals.push(1, Signal::Added { id, name: id.to_string(), start: id.into(), at });
        }
        for id in (1..=COUNT).chain(1..=COUNT) {
            signals.push(1, Signal::AtEnd(id, at));
        }
        assert!(signals.pop(0).is_none());
        let mut applied = 0;
        while let Some(signal) = signals.pop(1) {
            partitions.apply(signal);
            partitions.settle();
            applied += 1;
        }
        assert_eq!(applied, 2 * COUNT, "the later of two polls replaces the earlier");
        for id in 1..=COUNT {
            assert_eq!(partitions.holder(), Some(&*id.to_string()));
            let times = &mut [Time::from(COUNT + id)];
            partitions.take(
                id,
                Arrivals { cut: at, times, diffs: None, unordered: None, is_half: |_| false },
                |_, _, _| (),
            );
            assert_eq!(partitions.position(), Some((COUNT + id).into()));
            partitions.apply(Signal::AllAtEnd(at));
            partitions.settle();
            assert_eq!((partitions.position(), partitions.reading().watermark), (None, Time::from(id) + 1));
        }
    }
}
