//! Orders the conditions of a filter by rank: cost a row / (1 − pass rate). Independent conditions are cheapest in
//! rising rank.

use super::forecast::Forecaster;
use crate::catalog::Settings;

/// A new order must be predicted to cost less than this share of the current one.
const MARGIN: f64 = 0.9;
/// A sample that was timed at more than this many times its forecast was probably interrupted.
const MAX_SLOWING: f64 = 4.0;

/// What one condition did to a sample of the filter's input.
#[derive(Clone, Copy)]
pub struct Trial {
    pub rows: usize,
    pub passed: usize,
    pub nanos: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Estimate {
    pub ns: f64,
    pub pass_rate: f64,
}

impl Estimate {
    pub(super) fn rank(self) -> f64 {
        if self.pass_rate < 1.0 { self.ns / (1.0 - self.pass_rate) } else { f64::INFINITY }
    }
}

pub struct Ranking {
    /// The cost and the pass rate of each condition.
    forecasts: Vec<(Forecaster, Forecaster)>,
    order: Vec<usize>,
    /// The conditions after this many keep their places.
    movable: usize,
    reorders: u64,
}

impl Ranking {
    pub fn new(conditions: usize, movable: usize, settings: &Settings) -> Self {
        Self {
            forecasts: vec![(Forecaster::for_rate(settings), Forecaster::for_rate(settings)); conditions],
            order: (0..conditions).collect(),
            movable: if settings.reorder_filters { movable } else { 0 },
            reorders: 0,
        }
    }

    pub fn order(&self) -> &[usize] {
        &self.order
    }

    pub fn reorders(&self) -> u64 {
        self.reorders
    }

    pub fn estimate(&self, condition: usize) -> Option<Estimate> {
        let (cost, rate) = &self.forecasts[condition];
        Some(Estimate { ns: cost.next()?.max(f64::EPSILON), pass_rate: rate.next()?.clamp(0.0, 1.0) })
    }

    /// Ends a cycle, with a trial of each condition.
    pub fn observe(&mut self, trials: &[Trial]) {
        for ((cost, rate), trial) in self.forecasts.iter_mut().zip(trials).filter(|(_, trial)| trial.rows > 0) {
            let rows = trial.rows as f64;
            let ceiling = cost.next().filter(|&ns| ns > 0.0).map_or(f64::INFINITY, |ns| ns * MAX_SLOWING);
            let ns = (trial.nanos / rows).min(ceiling);
            cost.observe(ns, ns * MAX_SLOWING);
            // Four standard errors, at the most.
            rate.observe(trial.passed as f64 / rows, 2.0 / rows.sqrt());
        }
        let estimates: Option<Vec<Estimate>> = (0..self.movable).map(|condition| self.estimate(condition)).collect();
        let Some(estimates) = estimates else { return };
        let ranked = by_rank(&estimates);
        if cost_of(&ranked, &estimates) < MARGIN * cost_of(&self.order[..self.movable], &estimates) {
            self.order[..self.movable].copy_from_slice(&ranked);
            self.reorders += 1;
        }
    }
}

fn by_rank(estimates: &[Estimate]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..estimates.len()).collect();
    order.sort_by(|&a, &b| estimates[a].rank().total_cmp(&estimates[b].rank()));
    order
}

fn cost_of(order: &[usize], estimates: &[Estimate]) -> f64 {
    order.iter().rev().fold(0.0, |rest, &condition| estimates[condition].ns + estimates[condition].pass_rate * rest)
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn trial(ns: f64, pass_rate: f64) -> Trial {
        Trial { rows: 1000, passed: (pass_rate * 1000.0) as usize, nanos: ns * 1000.0 }
    }

    fn cheapest(left: &[Estimate]) -> f64 {
        let starting_with = |first: usize| {
            let rest = [&left[..first], &left[first + 1..]].concat();
            left[first].ns + left[first].pass_rate * cheapest(&rest)
        };
        (0..left.len()).map(starting_with).min_by(f64::total_cmp).unwrap_or(0.0)
    }

    #[test]
    fn no_order_is_cheaper_than_rising_rank() {
        let mut dice = SmallRng::seed_from_u64(1);
        for _ in 0..300 {
            let mut estimate = |_| Estimate {
                ns: dice.random_range(0.1..100.0),
                pass_rate: dice.random_range(-0.1..1.1_f64).clamp(0.0, 1.0),
            };
            let estimates: Vec<Estimate> = (0..5).map(&mut estimate).collect();
            assert!(cost_of(&by_rank(&estimates), &estimates) <= cheapest(&estimates) + 1e-9, "{estimates:?}");
        }
    }

    #[test]
    fn a_shift_is_followed_in_one_cycle_and_noise_is_not() {
        let (mut ranking, mut dice) = (Ranking::new(2, 2, &Settings::default()), SmallRng::seed_from_u64(2));
        for _ in 0..200 {
            ranking.observe(&[(); 2].map(|()| trial(dice.random_range(9.0..11.0), dice.random_range(0.48..0.52))));
        }
        assert_eq!(ranking.reorders(), 0);
        ranking.observe(&[trial(10.0, 0.5), trial(10.0, 0.01)]);
        assert_eq!((ranking.order(), ranking.reorders()), (&[1, 0][..], 1));
    }

    #[test]
    fn one_interrupted_sample_changes_no_order() {
        let mut ranking = Ranking::new(2, 2, &Settings::default());
        for cheap in [1.0, 1.0, 1.0, 5000.0, 1.0] {
            ranking.observe(&[trial(cheap, 0.5), trial(20.0, 0.5)]);
        }
        assert_eq!(ranking.reorders(), 0);
    }
}
