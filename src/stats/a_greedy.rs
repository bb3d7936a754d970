//! A-Greedy (Babu et al., SIGMOD 2004), a baseline for dpPick.
//!
//! It keeps a window of the sampled rows that some step dropped. Each step must drop nearly as many of those that reach
//! it, for its cost, as any later step would. From the first that does not, the order is rebuilt greedily.

use super::model::{Model, StepSet, bit, members};
use super::profile::Profile;

const SAMPLE_EVERY: usize = 100;
/// How near to the best a step must be to keep its place.
const SLACK: f64 = 0.9;

pub struct AGreedy {
    dropped: Profile<16>,
    all: StepSet,
    unsampled_rows: usize,
}

impl AGreedy {
    pub fn new(all: StepSet) -> Self {
        Self { dropped: Profile::new(all.count_ones() as usize), all, unsampled_rows: 0 }
    }

    /// How many rows of a batch to sample.
    pub fn begin_batch(&mut self, rows: usize) -> usize {
        let unsampled = self.unsampled_rows + rows;
        self.unsampled_rows = unsampled % SAMPLE_EVERY;
        unsampled / SAMPLE_EVERY
    }

    pub fn observe(&mut self, sampled: &[StepSet]) {
        sampled.iter().filter(|&&passed| passed != self.all).for_each(|&passed| self.dropped.add(passed));
    }

    pub fn repaired(&self, model: &Model, order: &[usize]) -> Vec<usize> {
        let mut is_violated = false;
        model.shape.order_by(|bound, candidates| {
            let reaching = self.dropped.passing(bound);
            let merit =
                |step| (reaching - self.dropped.passing(bound | bit(step))) / model.estimate(bound, step).cost_ns;
            let (best_merit, best) =
                members(candidates).map(|step| (merit(step), step)).max_by(|a, b| a.0.total_cmp(&b.0))?;
            let present = order[bound.count_ones() as usize];
            is_violated = is_violated || merit(present) < SLACK * best_merit;
            Some(if is_violated { best } else { present })
        })
    }
}
