//! Tells when a query may have missed tombstones, because a compacted topic removed them before they were read.
//!
//! A tombstone stays for the topic's `delete.retention.ms`. A query that has been behind for longer, and comes to a gap
//! in the offsets, may have missed one. It then needs a [sweep](super::sweep).

use std::time::{Duration, Instant};

use super::log::Entry;
use super::offsets::TopicMark;

/// A query that was up to date this recently is taken to have missed nothing, whatever the topic's settings. It also
/// spares the cluster a question at each gap.
const QUIET_TIME: Duration = Duration::from_secs(10);
/// A query that is always too far behind spends at most one part in so many of its time on sweeps.
const REST_FACTOR: u32 = 10;

pub(super) fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

fn millis_of(moment: Instant) -> i64 {
    now_millis() - moment.elapsed().as_millis() as i64
}

pub(super) struct Compaction {
    opened: Instant,
    /// Where the partitions ended at some time, until the query gets there.
    target: Option<(Vec<i64>, i64)>,
    quiet_until: Instant,
}

impl Compaction {
    pub(super) fn new(is_resumed: bool) -> Self {
        let opened = Instant::now();
        Self { opened, target: None, quiet_until: opened + if is_resumed { Duration::ZERO } else { QUIET_TIME } }
    }

    /// The query is at `mark`, and the partitions had these `ends` at `seen`.
    pub(super) fn note_progress(&mut self, mark: &mut TopicMark, ends: &[i64], seen: Instant) {
        let next = &mark.next;
        let has_reached =
            |ends: &[i64]| ends.len() <= next.len() && next.iter().zip(ends).all(|(next, end)| next >= end);
        if has_reached(ends) {
            self.target = None;
            self.quiet_until = self.quiet_until.max(seen + QUIET_TIME);
        }
        self.target.get_or_insert_with(|| (ends.to_vec(), millis_of(seen)));
        if let Some((_, at)) = self.target.take_if(|(ends, _)| has_reached(ends)) {
            mark.current_at = mark.current_at.max(at);
        }
    }

    /// To be asked before the query passes an entry.
    pub(super) fn may_have_missed_tombstones(&mut self, mark: &mut TopicMark, entry: &Entry) -> bool {
        // Rows that were fetched for others are only as current as that.
        if entry.fetched < self.opened {
            self.opened = entry.fetched;
            mark.current_at = mark.current_at.min(millis_of(entry.fetched));
            self.quiet_until = self.quiet_until.min(entry.fetched + QUIET_TIME);
        }
        entry.has_gap && Instant::now() >= self.quiet_until
    }

    /// After a sweep that `began` then, or that proved needless.
    pub(super) fn rest(&mut self, began: Instant) {
        self.quiet_until = Instant::now() + QUIET_TIME.max(began.elapsed() * REST_FACTOR);
    }
}
