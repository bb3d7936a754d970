//! How far one file or partition has come, and which of its rows are believed.

use std::time::Instant;

use crate::repr::time::{self, BEGINNING, DAY, SECOND, Time};

/// By default, a row is in doubt if it leaps further than this, or is further than this ahead of the clock.
const MAX_LEAP: i64 = 366 * DAY;
const MAX_CLOCK_ERROR: i64 = 60 * SECOND;

/// What decides whether a row's time may move the watermark.
#[derive(Clone, Copy)]
pub(super) struct Plausibility {
    max_skew: Option<i64>,
    /// The latest time that is not in the future.
    present: Time,
}

impl Plausibility {
    pub(super) fn now(max_skew: Option<i64>) -> Self {
        Self { max_skew, present: time::now().saturating_add(max_skew.unwrap_or(MAX_CLOCK_ERROR)) }
    }

    pub(super) fn is_future(self, time: Time) -> bool {
        time > self.present
    }

    /// By default, the latest time that is believed of a row that stands alone.
    #[inline]
    fn horizon(self, latest: Time) -> Time {
        match latest {
            BEGINNING => self.present,
            _ if self.is_future(latest) => latest.saturating_add(MAX_LEAP),
            _ => latest.saturating_add(MAX_LEAP).min(self.present),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Behind,
    AtEnd,
    Idle,
}

pub(super) struct Partition {
    pub name: String,
    /// A time that its first rows were seen to have, before any was read.
    pub start: Time,
    pub latest: Time,
    /// The time that its watermark goes by. It lags `latest` during a run of rows that are in no order.
    pub settled: Time,
    /// The time of its last row, if the next may have to bear that out.
    pub previous: Time,
    pub activity: Activity,
    pub heard: Instant,
}

impl Partition {
    pub(super) fn new(name: String, [start, latest, previous]: [Time; 3], heard: Instant) -> Self {
        Self { name, start, latest, settled: latest, previous, activity: Activity::Behind, heard }
    }

    pub(super) fn position(&self) -> Time {
        self.settled.max(self.start)
    }

    #[inline]
    pub(super) fn pass(&mut self, time: Time, plausibility: Plausibility) {
        match plausibility.max_skew {
            None => self.pass_by_default(time, plausibility),
            Some(skew) => self.pass_within(time, skew, plausibility),
        }
    }

    /// A delete that has the time of a row in doubt is most likely that row's own, and so bears nothing out.
    pub(super) fn pass_delete(&mut self, time: Time, plausibility: Plausibility) {
        if plausibility.max_skew.is_some() || time <= plausibility.horizon(self.latest) {
            self.pass(time, plausibility);
        } else {
            self.previous = BEGINNING;
        }
    }

    /// Two rows in doubt, one after the other, bear out the earlier of their times.
    #[inline]
    fn pass_by_default(&mut self, time: Time, plausibility: Plausibility) {
        let doubted = std::mem::replace(&mut self.previous, BEGINNING);
        if time > plausibility.horizon(self.latest) {
            self.latest = self.latest.max(doubted.min(time));
            if time > plausibility.horizon(self.latest) {
                self.previous = time;
                return;
            }
        }
        self.latest = self.latest.max(time);
    }

    /// A leap counts only once the next row bears it out, and never if it leaves the clock behind.
    #[inline]
    fn pass_within(&mut self, time: Time, skew: i64, plausibility: Plausibility) {
        let previous = std::mem::replace(&mut self.previous, time);
        let is_near = time <= previous.max(self.latest).saturating_add(skew);
        let borne_out = if is_near { time } else { previous };
        if !plausibility.is_future(borne_out) {
            self.latest = self.latest.max(borne_out);
        }
    }
}
