//! The clock that a ttl goes by, which stands still while plait is down.
//!
//! After a crash it first passes the times of the logged commits, so that they join as they did before.

use crate::persist::RunTime;
use crate::repr::time::{BEGINNING, Time};

pub(super) struct Uptime {
    /// The last time at which plait is known to have been up.
    last_up: Time,
    downtime: i64,
}

impl Default for Uptime {
    fn default() -> Self {
        Self { last_up: BEGINNING, downtime: 0 }
    }
}

impl Uptime {
    /// Goes on from a [`reading`](Self::reading) and its [`downtime`](Self::downtime).
    pub(super) fn restored(reading: Time, downtime: i64) -> Self {
        match reading {
            // A query that never asks the time has no reading, though it has counted the downtime of replayed commits.
            BEGINNING => Self::default(),
            _ => Self { last_up: reading.saturating_add(downtime), downtime },
        }
    }

    pub(super) fn pass(&mut self, time: RunTime) {
        if self.last_up != BEGINNING {
            self.downtime = self.downtime.saturating_add(time.started.saturating_sub(self.last_up).max(0));
        }
        self.last_up = self.last_up.max(time.now);
    }

    pub(super) fn reading(&self) -> Time {
        self.last_up.saturating_sub(self.downtime)
    }

    pub(super) fn downtime(&self) -> i64 {
        self.downtime
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_time_between_runs_is_left_out() {
        let mut uptime = Uptime::default();
        let runs = [(0, 100), (0, 105), (500, 502), (500, 510), (900, 900)];
        let readings = runs.map(|(started, now)| {
            uptime = Uptime::restored(uptime.reading(), uptime.downtime());
            uptime.pass(RunTime { started, now });
            uptime.reading()
        });
        assert_eq!(readings, [100, 105, 107, 115, 115]);
    }

    #[test]
    fn downtime_without_a_reading_starts_afresh() {
        let mut uptime = Uptime::restored(BEGINNING, 400);
        uptime.pass(RunTime { started: 900, now: 905 });
        assert_eq!((uptime.reading(), uptime.downtime()), (905, 0));
    }
}
