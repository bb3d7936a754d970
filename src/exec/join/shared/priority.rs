//! The schedules: which slice's oldest pending scan runs next.
//!
//! They are those of Hammad, Franklin, Aref and Elmagarmid, "Scheduling for Shared Window Joins over Data Streams".

use crate::catalog::Schedule;

pub(super) struct Priorities {
    schedule: Schedule,
    /// Each span, rising, with the most queries that going on from its slice serves for each microsecond of window.
    throughputs: Vec<(i64, f64)>,
}

impl Priorities {
    /// `spans` has that of each query's window.
    pub(super) fn new(schedule: Schedule, mut spans: Vec<i64>) -> Self {
        spans.sort_unstable();
        let throughput = |first: usize| {
            let done = first.checked_sub(1).map_or(0, |last| spans[last]);
            let up_to = |(&span, served): (&i64, u32)| f64::from(served) / (span - done).max(1) as f64;
            (spans[first], spans[first..].iter().zip(1..).map(up_to).fold(0.0, f64::max))
        };
        let firsts = (0..spans.len()).filter(|&at| at == 0 || spans[at - 1] < spans[at]);
        Self { schedule, throughputs: firsts.map(throughput).collect() }
    }

    fn throughput(&self, span: i64) -> f64 {
        self.throughputs.get(self.throughputs.partition_point(|(other, _)| *other < span)).map_or(0.0, |own| own.1)
    }

    /// The slices that may go next, best first. `oldest` has each by its span, rising, with the earliest round that waits
    /// for it.
    pub(super) fn rank(&self, oldest: impl Iterator<Item = (i64, u64)>) -> Vec<i64> {
        let (mut ready, mut before) = (Vec::new(), u64::MAX);
        // A round goes through the slices in order.
        for (span, round) in oldest {
            ready.extend((round < before).then_some(span));
            before = before.min(round);
        }
        match self.schedule {
            Schedule::SmallestWindowFirst => {}
            Schedule::LargestWindowOnly | Schedule::Off => ready.reverse(),
            Schedule::MaxQueryThroughput => {
                ready.sort_by(|&a, &b| self.throughput(b).total_cmp(&self.throughput(a)).then(b.cmp(&a)))
            }
        }
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The order in which two rounds scan three slices, as round and slice.
    fn run(schedule: Schedule, spans: [i64; 3]) -> Vec<(u64, usize)> {
        let (priorities, mut next) = (Priorities::new(schedule, spans.to_vec()), [0; 3]);
        let mut step = || {
            let best = *priorities.rank(spans.into_iter().zip(next).filter(|(_, round)| *round < 2)).first()?;
            let slice = spans.iter().position(|&span| span == best)?;
            next[slice] += 1;
            Some((next[slice] - 1, slice))
        };
        std::iter::from_fn(&mut step).collect()
    }

    #[test]
    fn each_schedule_takes_the_scans_in_its_own_order() {
        // The third window is so near the second that a round which has come that far should finish.
        let spans = [2, 10, 11];
        assert_eq!(run(Schedule::LargestWindowOnly, spans), [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]);
        assert_eq!(run(Schedule::SmallestWindowFirst, spans), [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (1, 2)]);
        assert_eq!(run(Schedule::MaxQueryThroughput, spans), [(0, 0), (1, 0), (0, 1), (0, 2), (1, 1), (1, 2)]);
    }

    #[test]
    fn a_priority_is_the_best_rate_of_queries_served() {
        let priorities = Priorities::new(Schedule::MaxQueryThroughput, vec![2, 6, 3]);
        assert_eq!(priorities.throughputs, [(2, 2.0 / 3.0), (3, 1.0), (6, 1.0 / 3.0)]);
        let with_twins = Priorities::new(Schedule::MaxQueryThroughput, vec![2, 6, 6]);
        assert_eq!(with_twins.throughputs, [(2, 0.5), (6, 0.5)]);
    }
}
