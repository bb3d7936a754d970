//! The latest sampled rows, and the steps that each of them passed.

use super::model::{StepSet, bit, members};

/// It holds 64 rows for each word.
#[derive(Clone, Debug)]
pub struct Profile<const WORDS: usize> {
    /// By step, a bit for each row that passed it.
    passed: Vec<[u64; WORDS]>,
    held: [u64; WORDS],
    added: usize,
}

impl<const WORDS: usize> Profile<WORDS> {
    /// As many rows as this are imagined to behave independently, which tames small samples.
    const INDEPENDENT_ROWS: f64 = 32.0;

    pub fn new(steps: usize) -> Self {
        Self { passed: vec![[0; WORDS]; steps], held: [0; WORDS], added: 0 }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.passed.len());
    }

    /// Once it is full, a row replaces the oldest.
    pub fn add(&mut self, passed: StepSet) {
        let (word, place) = (self.added / 64 % WORDS, self.added % 64);
        for (step, rows) in self.passed.iter_mut().enumerate() {
            rows[word] = rows[word] & !(1 << place) | (passed >> step & 1) << place;
        }
        self.held[word] |= 1 << place;
        self.added = (self.added + 1) % (64 * WORDS);
    }

    /// How many rows passed all of `steps`.
    pub fn passing(&self, steps: StepSet) -> f64 {
        let rows =
            members(steps).fold(self.held, |rows, step| std::array::from_fn(|at| rows[at] & self.passed[step][at]));
        rows.iter().map(|word| word.count_ones()).sum::<u32>().into()
    }

    /// How many times likelier a row is to pass `step` once it has passed `bound`. A customer who made one kind of
    /// return is likelier to have made another.
    pub fn lift(&self, bound: StepSet, step: usize) -> f64 {
        let passing_alone = if bound == 0 { 0.0 } else { self.passing(bit(step)) };
        if passing_alone == 0.0 {
            return 1.0;
        }
        let alone = passing_alone / self.passing(0);
        (self.passing(bound | bit(step)) / alone + Self::INDEPENDENT_ROWS)
            / (self.passing(bound) + Self::INDEPENDENT_ROWS)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_counts_the_latest_rows() {
        let (mut dice, mut profile, mut rows) = (SmallRng::seed_from_u64(1), Profile::<2>::new(4), Vec::new());
        for _ in 0..400 {
            profile.add(*rows.push_mut(dice.random_range(0..16)));
            let steps = dice.random_range(0..16);
            let expected = rows.iter().rev().take(128).filter(|&&passed| passed & steps == steps).count();
            assert_eq!(profile.passing(steps), expected as f64);
        }
    }
}
