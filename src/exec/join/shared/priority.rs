//! The schedules: which slice's oldest pending scan runs next.
//!
//! They are those of Hammad, Franklin, Aref and Elmagarmid, "Scheduling for Shared Window Joins over Data Streams".

use crate::catalog::Schedule;
use crate::change::Epoch;

pub(super) struct Priorities {
    schedule: Schedule,
    /// By slice, the most queries that going on from it serves for each microsecond of window.
    throughputs: Vec<f64>,
}

impl Priorities {
    /// `slices` are each window, rising, and how many queries have it.
    pub(super) fn new(schedule: Schedule, slices: &[(i64, u32)]) -> Self {
        let throughput = |next: usize| {
            let (done, mut served) = (next.checked_sub(1).map_or(0, |last| slices[last].0), 0);
            let up_to = |&(window, queries): &(i64, u32)| {
                served += queries;
                f64::from(served) / (window - done).max(1) as f64
            };
            slices[next..].iter().map(up_to).fold(0.0, f64::max)
        };
        Self { schedule, throughputs: (0..slices.len()).map(throughput).collect() }
    }

    /// The slices that may go next, best first. `oldest` is, by slice, the earliest epoch that waits for it.
    pub(super) fn rank(&self, oldest: impl Iterator<Item = Option<Epoch>>) -> Vec<usize> {
        let (mut ready, mut before) = (Vec::new(), Epoch::MAX);
        // A batch goes through the slices in order.
        for (slice, epoch) in oldest.enumerate().filter_map(|(slice, epoch)| Some((slice, epoch?))) {
            ready.extend((epoch < before).then_some(slice));
            before = before.min(epoch);
        }
        match self.schedule {
            Schedule::SmallestWindowFirst => {}
            Schedule::LargestWindowOnly | Schedule::Off => ready.reverse(),
            Schedule::MaxQueryThroughput => {
                ready.sort_by(|&a, &b| self.throughputs[b].total_cmp(&self.throughputs[a]).then(b.cmp(&a)))
            }
        }
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The order in which two batches scan three slices, as batch and slice.
    fn run(schedule: Schedule, slices: &[(i64, u32)]) -> Vec<(Epoch, usize)> {
        let (priorities, mut next) = (Priorities::new(schedule, slices), [0; 3]);
        let mut step = || {
            let slice = *priorities.rank(next.iter().map(|&batch| (batch < 2).then_some(batch))).first()?;
            next[slice] += 1;
            Some((next[slice] - 1, slice))
        };
        std::iter::from_fn(&mut step).collect()
    }

    #[test]
    fn each_schedule_takes_the_scans_in_its_own_order() {
        // The third window is so near the second that a batch which has come that far should finish.
        let slices = [(2, 1), (10, 1), (11, 1)];
        assert_eq!(run(Schedule::LargestWindowOnly, &slices), [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]);
        assert_eq!(run(Schedule::SmallestWindowFirst, &slices), [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (1, 2)]);
        assert_eq!(run(Schedule::MaxQueryThroughput, &slices), [(0, 0), (1, 0), (0, 1), (0, 2), (1, 1), (1, 2)]);
    }

    #[test]
    fn a_priority_is_the_best_rate_of_queries_served() {
        let priorities = Priorities::new(Schedule::MaxQueryThroughput, &[(2, 1), (3, 1), (6, 1)]);
        assert_eq!(priorities.throughputs, [2.0 / 3.0, 1.0, 1.0 / 3.0]);
        let without_second = Priorities::new(Schedule::MaxQueryThroughput, &[(2, 1), (3, 0), (6, 1)]);
        assert_eq!(without_second.throughputs, [0.5, 0.25, 1.0 / 3.0]);
    }
}
