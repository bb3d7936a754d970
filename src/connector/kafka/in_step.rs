//! Keeps a topic's partitions in step by event time.
//!
//! The client fetches them by size, so a sparse one runs ahead, and its rows would pile up in joins and windows. It is
//! paused until the others have caught up. That throws away what was fetched for it, so a fair lead is allowed.

use std::collections::VecDeque;
use std::time::Instant;

use super::fetcher::Fetcher;
use crate::connector::watermark::{Partition, Turn};
use crate::connector::{Part, StreamClock};
use crate::repr::time::{BEGINNING, END, Time};

/// How many messages a partition may be ahead of the slowest.
const MAX_LEAD: i64 = 100_000;

struct Tracked {
    partition: Partition,
    has_ended: bool,
}

/// A topic's partitions, as one query's clock knows them.
pub(super) struct TimedPartitions {
    clock: StreamClock,
    part: Part,
    tracked: Vec<Tracked>,
}

impl TimedPartitions {
    pub(super) fn new(clock: StreamClock, part: Part) -> Self {
        Self { clock, part, tracked: Vec::new() }
    }

    /// Holds the watermark until it has next grown.
    pub(super) fn add_gate(&self) -> Partition {
        self.clock.add_partition(u32::MAX, "its new partitions".into(), BEGINNING)
    }

    /// `name` gives what the clock is to call a partition: an id, and words.
    pub(super) fn grow_to(&mut self, partitions: usize, name: impl Fn(usize) -> (u32, String)) {
        // The first must not move the watermark before the others hold it.
        let gate = self.add_gate();
        for number in self.tracked.len()..partitions {
            let (id, words) = name(number);
            let partition = self.clock.add_partition(id, words, BEGINNING);
            let has_ended = !self.part.has(number);
            has_ended.then(|| partition.end());
            self.tracked.push(Tracked { partition, has_ended });
        }
        gate.end();
    }

    /// For a partition that is gone.
    pub(super) fn end(&mut self, partition: usize) {
        if let Some(tracked) = self.tracked.get_mut(partition).filter(|tracked| !tracked.has_ended) {
            tracked.has_ended = true;
            tracked.partition.end();
        }
    }

    pub(super) fn turn(&self, partition: usize) -> Turn {
        self.tracked[partition].partition.turn()
    }

    /// Tells the clock which partitions have been read to the `ends` that they had at `seen`, or to their last.
    /// Where `only` one has moved, the others need no word.
    pub(super) fn report(&mut self, next: &[i64], ends: &[i64], seen: Option<Instant>, only: Option<usize>) {
        let is_at_end = |number: usize| ends.get(number).is_some_and(|&end| next[number] >= end);
        if let Some(seen) = seen.filter(|_| ends.len() == next.len() && (0..next.len()).all(is_at_end)) {
            return self.clock.found_at_end(seen);
        }
        let is_reported = |number: usize| only.is_none_or(|only| only == number) && is_at_end(number);
        for (_, tracked) in self.tracked.iter_mut().enumerate().filter(|(number, _)| is_reported(*number)) {
            match seen {
                Some(seen) => tracked.partition.found_at_end(seen),
                None if !std::mem::replace(&mut tracked.has_ended, true) => tracked.partition.end(),
                None => {}
            }
        }
    }

    /// The time up to which each has been judged, unless it has ended.
    pub(super) fn times(&self) -> Vec<Option<Time>> {
        self.tracked.iter().map(|tracked| (!tracked.has_ended).then(|| tracked.partition.position())).collect()
    }
}

#[derive(Default)]
struct Lead {
    /// Times that the partition has reached and the slowest has not, each with its offset then.
    marks: VecDeque<(Time, i64)>,
    is_paused: bool,
}

/// How far each of one consumer's partitions is ahead.
#[derive(Default)]
pub(super) struct Leads(Vec<Lead>);

impl Leads {
    /// `times` are those of a query that keeps up with the consumer. With none, nothing is held back.
    pub(super) fn hold_back(&mut self, consumer: &Fetcher, times: &[Option<Time>], next: &[i64], ends: &[i64]) {
        self.0.resize_with(next.len(), Lead::default);
        let behind = next.iter().zip(ends).zip(times).filter(|((next, end), _)| next < end);
        let slowest = behind.filter_map(|(_, &time)| time).min().unwrap_or(END);
        for (number, Lead { marks, is_paused }) in self.0.iter_mut().enumerate() {
            let time = match times.get(number) {
                Some(None) => continue,
                Some(&Some(time)) => time,
                None => BEGINNING,
            };
            if marks.back().is_none_or(|&(last, _)| last < time) {
                marks.push_back((time, next[number]));
            }
            while marks.pop_front_if(|(time, _)| *time <= slowest).is_some() {}
            let lead = marks.front().map_or(0, |(_, offset)| next[number] - offset);
            let pauses = lead > if *is_paused { MAX_LEAD / 2 } else { MAX_LEAD };
            if pauses != *is_paused {
                *is_paused ^= consumer.set_paused(number, pauses);
            }
        }
    }
}
