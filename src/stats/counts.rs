//! What a probe counts and times as it runs.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use super::model::{Shape, StepSet};

/// The outcome of testing rows against one index, or against one filter.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub tried: u64,
    pub passed: u64,
    /// The rows that the passing lookups found.
    pub matches: u64,
    pub nanos: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.tried += other.tried;
        self.passed += other.passed;
        self.matches += other.matches;
        self.nanos += other.nanos;
    }

    pub fn match_rate(&self) -> Option<f64> {
        (self.tried > 0).then(|| self.passed as f64 / self.tried as f64)
    }

    pub fn fan_out(&self) -> Option<f64> {
        (self.passed > 0).then(|| self.matches as f64 / self.passed as f64)
    }

    pub fn nanos_each(&self) -> Option<f64> {
        (self.tried > 0).then(|| self.nanos as f64 / self.tried as f64)
    }
}

/// Tallies by step, then by access. They are in one block, since every batch makes its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ByAccess {
    all: Vec<Tally>,
    /// The most accesses that any step has.
    width: usize,
}

impl Index<usize> for ByAccess {
    type Output = [Tally];

    fn index(&self, step: usize) -> &[Tally] {
        &self.all[step * self.width..][..self.width]
    }
}

impl IndexMut<usize> for ByAccess {
    fn index_mut(&mut self, step: usize) -> &mut [Tally] {
        &mut self.all[step * self.width..][..self.width]
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    /// Arriving rows that probed.
    pub rows: u64,
    pub probes: ByAccess,
    /// The same for sampled rows, which no earlier step has thinned.
    pub samples: ByAccess,
    pub filters: Vec<Tally>,
    /// Matches carried on to a later step, and the time that took.
    pub carried: Tally,
    /// For each sampled row, the steps that it passed.
    pub profile: Vec<StepSet>,
    /// Whether the probes each read one slice of a window, and so do not show how many rows match in all of it.
    #[serde(skip)]
    pub is_sliced: bool,
}

impl Counts {
    pub fn new(shape: &Shape) -> Self {
        let width = shape.steps.iter().map(|step| step.accesses.len()).max().unwrap_or(0);
        let by_access = || ByAccess { all: vec![Tally::default(); shape.steps.len() * width], width };
        let filters = vec![Tally::default(); shape.filters.len()];
        Self { probes: by_access(), samples: by_access(), filters, ..Self::default() }
    }

    /// The most rows that any one step has found.
    pub fn most_matches(&self) -> u64 {
        self.probes.all.iter().map(|tally| tally.matches).max().unwrap_or(0)
    }

    /// Adds everything but the profile.
    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.is_sliced |= other.is_sliced;
        self.carried.add(&other.carried);
        let ours = self.probes.all.iter_mut().chain(&mut self.samples.all).chain(&mut self.filters);
        let theirs = other.probes.all.iter().chain(&other.samples.all).chain(&other.filters);
        ours.zip(theirs).for_each(|(ours, theirs)| ours.add(theirs));
    }

    /// Those of sampled rows are left out.
    pub fn lookups(&self) -> u64 {
        self.probes.all.iter().map(|tally| tally.tried).sum()
    }

    /// The time that the cost model sets out to predict.
    pub fn probing_nanos(&self) -> u64 {
        self.probes.all.iter().chain(&self.filters).chain([&self.carried]).map(|tally| tally.nanos).sum()
    }

    pub fn nanos_per_row(&self) -> Option<f64> {
        (self.rows > 0).then(|| self.probing_nanos() as f64 / self.rows as f64)
    }
}
