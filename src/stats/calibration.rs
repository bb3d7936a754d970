//! Fits the cost model's constants to timings taken while the join runs.
//!
//! A lookup slows as its index leaves the caches, so its cost is a curve over the index's size,
//! with a knot at every factor of four. Each knot starts at a built-in guess and moves towards
//! the timings near it. A knot without timings follows the others.

use serde::{Deserialize, Serialize};

const SMALLEST_KNOT_BYTES: f64 = 16.0 * 1024.0;
const GUESSED_LOOKUP_NS: [f64; 9] = [4.0, 4.0, 4.5, 5.5, 6.5, 8.0, 11.0, 13.0, 15.0];
/// A key too wide for a machine word is encoded, hashed and compared as bytes.
const WIDE_KEY_FACTOR: f64 = 3.0;
const GUESSED_MATCH_NS: f64 = 2.0;
/// How many nanoseconds of timings count as much as the guess.
const GUESS_WEIGHT_NS: f64 = 20_000.0;
/// The share of its timings that the fit keeps from one cycle to the next.
const MEMORY: f64 = 0.9;

/// What the cost of a lookup depends on.
#[derive(Clone, Copy, Debug, Default)]
pub struct IndexSize {
    /// κ: the distinct keys that the index holds.
    pub keys: f64,
    pub wide_keys: bool,
    /// What reading the key adds, where it comes from rows that were spilled.
    pub disk_ns: f64,
}

impl IndexSize {
    /// The two knots on either side, each with its share.
    fn knots(self) -> [(usize, f64); 2] {
        let bytes = self.keys * if self.wide_keys { 64.0 } else { 32.0 };
        let last = GUESSED_LOOKUP_NS.len() - 1;
        let position = ((bytes / SMALLEST_KNOT_BYTES).max(1.0).log2() / 2.0).min(last as f64);
        let below = position as usize;
        [(below, 1.0 - position.fract()), (last.min(below + 1), position.fract())]
    }

    fn guess(self, knot: usize) -> f64 {
        GUESSED_LOOKUP_NS[knot] * if self.wide_keys { WIDE_KEY_FACTOR } else { 1.0 }
    }
}

/// Time measured, against the time that the guess predicted for the same work.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Ratio {
    measured: f64,
    guessed: f64,
}

impl Ratio {
    fn add(&mut self, measured: f64, guessed: f64) {
        // A thread that lost its core says nothing about the cost of the work.
        self.measured += measured.min(guessed * self.or(1.0) * 5.0);
        self.guessed += guessed;
    }

    fn or(&self, fallback: f64) -> f64 {
        (self.measured + fallback * GUESS_WEIGHT_NS) / (self.guessed + GUESS_WEIGHT_NS)
    }

    fn age(&mut self) {
        self.measured *= MEMORY;
        self.guessed *= MEMORY;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Calibration {
    knots: [[Ratio; GUESSED_LOOKUP_NS.len()]; 2],
    all_lookups: Ratio,
    matches: Ratio,
}

impl Calibration {
    /// αq·f(κ): the nanoseconds that one lookup takes.
    pub fn lookup_ns(&self, index: IndexSize) -> f64 {
        let overall = self.all_lookups.or(1.0);
        let ratios = &self.knots[usize::from(index.wide_keys)];
        index.disk_ns
            + index
                .knots()
                .iter()
                .map(|&(knot, share)| share * index.guess(knot) * ratios[knot].or(overall))
                .sum::<f64>()
    }

    /// αm: the nanoseconds that it takes to carry one match on to the next step.
    pub fn match_ns(&self) -> f64 {
        GUESSED_MATCH_NS * self.matches.or(1.0)
    }

    pub fn time_lookups(&mut self, index: IndexSize, lookups: u64, nanos: u64) {
        // The wait for the disk would drown the time of the lookups.
        if index.disk_ns > 0.0 {
            return;
        }
        let knots = index.knots();
        let guess: f64 = knots.iter().map(|&(knot, share)| share * index.guess(knot)).sum();
        let guessed = guess * lookups as f64;
        self.all_lookups.add(nanos as f64, guessed);
        for (knot, share) in knots {
            self.knots[usize::from(index.wide_keys)][knot].add(share * nanos as f64, share * guessed);
        }
    }

    pub fn time_matches(&mut self, matches: u64, nanos: u64) {
        self.matches.add(nanos as f64, GUESSED_MATCH_NS * matches as f64);
    }

    pub fn end_cycle(&mut self) {
        self.knots.iter_mut().flatten().chain([&mut self.all_lookups, &mut self.matches]).for_each(Ratio::age);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_disk_adds_to_a_lookup_and_does_not_bend_the_curve() {
        let (mut calibration, in_memory) = (Calibration::default(), IndexSize { keys: 1e5, ..IndexSize::default() });
        let (before, on_disk) = (calibration.lookup_ns(in_memory), IndexSize { disk_ns: 500.0, ..in_memory });
        calibration.time_lookups(on_disk, 10_000, 9_000_000);
        assert_eq!([in_memory, on_disk].map(|index| calibration.lookup_ns(index)), [before, before + 500.0]);
    }

    #[test]
    fn costs_converge_on_the_timings_at_each_size() {
        let small = IndexSize { keys: 100.0, ..IndexSize::default() };
        let large = IndexSize { keys: 5e6, ..IndexSize::default() };
        let mut calibration = Calibration::default();
        for _ in 0..20 {
            calibration.time_lookups(small, 100_000, 200_000);
            calibration.time_lookups(large, 100_000, 4_000_000);
            calibration.time_matches(100_000, 700_000);
            calibration.end_cycle();
        }
        assert!((calibration.lookup_ns(small) - 2.0).abs() < 0.2);
        assert!((calibration.lookup_ns(large) - 40.0).abs() < 2.0);
        assert!((calibration.match_ns() - 7.0).abs() < 0.2);
    }
}
