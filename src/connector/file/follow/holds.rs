//! Which followed files hold the watermark.
//!
//! A file holds it until a later file takes over: one that was found or written after it, and whose rows start where its
//! own end. Daily files thus let go one after another, while the logs of several hosts, which overlap, all hold on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use crate::connector::Part;
use crate::connector::watermark::{Partition, StreamClock};
use crate::repr::time::{BEGINNING, Time};

/// For any key, the latest of the times at which the files with greater keys start.
struct LaterStarts<K>(BTreeMap<K, Time>);

impl<K: Ord + Copy> LaterStarts<K> {
    fn after(&self, key: K) -> Option<Time> {
        self.0.range((Excluded(key), Unbounded)).next().map(|(_, &start)| start)
    }

    /// Only the starts that no greater key matches are kept, so they fall as the keys rise.
    fn add(&mut self, key: K, start: Time) {
        if self.0.range(key..).next().is_some_and(|(_, &later)| later >= start) {
            return;
        }
        while let Some((&earlier, _)) = self.0.range(..key).next_back().filter(|(_, own)| **own <= start) {
            self.0.remove(&earlier);
        }
        self.0.insert(key, start);
    }
}

struct Hold {
    partition: Partition,
    /// Each piece has a clone until it has been decoded.
    in_flight: Arc<()>,
}

/// Files go by their numbers.
pub(super) struct Holds {
    clock: StreamClock,
    part: Part,
    pub last_partition: u32,
    holds: BTreeMap<u32, Hold>,
    /// The earliest time in the first rows of the files that hold the watermark, or are about to.
    starts: BTreeMap<u32, Time>,
    by_number: LaterStarts<u32>,
    by_time_of_change: LaterStarts<SystemTime>,
    /// Read to their ends, and to be judged once their pieces are decoded.
    ended: VecDeque<u32>,
    /// Read to their ends, and judged.
    resting: BTreeSet<u32>,
    has_new_starts: bool,
}

impl Holds {
    pub(super) fn new(clock: StreamClock, part: Part, last_partition: u32) -> Self {
        Self {
            clock,
            part,
            last_partition,
            holds: BTreeMap::new(),
            starts: BTreeMap::new(),
            by_number: LaterStarts(BTreeMap::new()),
            by_time_of_change: LaterStarts(BTreeMap::new()),
            ended: VecDeque::new(),
            resting: BTreeSet::new(),
            has_new_starts: false,
        }
    }

    pub(super) fn partition(&self, number: u32) -> Option<Partition> {
        self.holds.get(&number).map(|hold| hold.partition.clone())
    }

    /// Makes a file a partition, under `id` if an earlier run gave it one.
    pub(super) fn hold(&mut self, number: u32, id: Option<u32>, path: &Path, start: Time) -> u32 {
        let id = id.unwrap_or_else(|| self.part.number_after(self.last_partition));
        self.last_partition = self.last_partition.max(id);
        let partition = self.clock.add_partition(id, path.display().to_string(), start);
        self.holds.insert(number, Hold { partition, in_flight: Arc::default() });
        id
    }

    pub(super) fn rename(&self, number: u32, path: &Path) {
        if let Some(hold) = self.holds.get(&number) {
            self.clock.add_partition(hold.partition.id, path.display().to_string(), BEGINNING);
        }
    }

    /// Tells whether it held the watermark.
    pub(super) fn release(&mut self, number: u32) -> bool {
        self.starts.remove(&number);
        self.resting.remove(&number);
        let Some(hold) = self.holds.remove(&number) else { return false };
        hold.partition.end();
        true
    }

    pub(super) fn lacks_start(&self, number: u32) -> bool {
        !self.starts.contains_key(&number)
    }

    pub(super) fn note_start(&mut self, number: u32, modified: SystemTime, start: Time) {
        self.starts.insert(number, start);
        self.by_number.add(number, start);
        self.by_time_of_change.add(modified, start);
        self.has_new_starts = true;
    }

    /// What a piece of this file has until it has been judged.
    pub(super) fn in_flight(&self, number: u32) -> Option<Arc<()>> {
        self.holds.get(&number).map(|hold| hold.in_flight.clone())
    }

    /// Goes on with a clock that has the same partitions.
    pub(super) fn move_to(&mut self, clock: StreamClock) {
        for hold in self.holds.values_mut() {
            hold.partition = clock.partition(hold.partition.id);
        }
        self.clock = clock;
    }

    pub(super) fn note_end(&mut self, number: u32, at: Instant) {
        if let Some(hold) = self.holds.get(&number) {
            hold.partition.found_at_end(at);
            self.ended.push_back(number);
        }
    }

    /// Says that the files which pass `is_read` had nothing more at this moment.
    pub(super) fn found_at_end(&self, at: Instant, is_read: impl Fn(u32) -> bool) {
        for (_, hold) in self.holds.iter().filter(|(number, _)| is_read(**number)) {
            hold.partition.found_at_end(at);
        }
    }

    pub(super) fn awaits_pieces(&self) -> bool {
        !self.ended.is_empty()
    }

    /// The files of which [`is_superseded`](Self::is_superseded) may have come true.
    pub(super) fn take_candidates(&mut self) -> Vec<u32> {
        let mut candidates = Vec::new();
        if std::mem::take(&mut self.has_new_starts) {
            candidates.extend(&self.resting);
        }
        while let Some(&number) = self.ended.front() {
            if let Some(hold) = self.holds.get(&number) {
                if Arc::strong_count(&hold.in_flight) > 1 {
                    break;
                }
                self.resting.insert(number);
                candidates.push(number);
            }
            self.ended.pop_front();
        }
        candidates
    }

    pub(super) fn is_superseded(&self, number: u32, modified: SystemTime) -> bool {
        let Some(hold) = self.holds.get(&number).filter(|hold| Arc::strong_count(&hold.in_flight) == 1) else {
            return false;
        };
        let Some(later) = self.by_number.after(number).max(self.by_time_of_change.after(modified)) else {
            return false;
        };
        // Rows may be out of order by the delay, so files that start within it of each other count as side by side.
        let delay = self.clock.rule.delay;
        let start = self.starts.get(&number).copied().unwrap_or(BEGINNING);
        later > start.saturating_add(delay) && later >= hold.partition.position().saturating_sub(delay)
    }
}
