//! Says when one route's cycle ends, and how many rows to sample for it.
//!
//! A cycle ends with one sample, since many small ones would cost more and be stale by then. It ends by rows, by time,
//! or by surprise: when a step passes a very different share of a batch than it did as the cycle began.

use std::time::{Duration, Instant};

use super::counts::Tally;
use crate::catalog::Settings;

/// The first cycles are short, while nothing is known.
const FIRST_CYCLE_ROWS: u64 = 2048;
const CYCLE_GROWTH: u64 = 4;
/// No more than one of a cycle's rows in this many is sampled.
const MIN_ROWS_A_SAMPLE: u64 = 32;
const MIN_SAMPLE_ON_SURPRISE: usize = 64;
/// About how many sampled rows a forecast rests on, since smoothing forgets the older.
const ROWS_IN_A_FORECAST: usize = 512;
/// The least share of the arriving rows that must fare differently for it to be a surprise.
const MIN_TOLERANCE: f64 = 0.05;

pub struct Pace {
    max_rows: u64,
    max_time: Duration,
    sample_rows: usize,
    /// The rows that this cycle is to have, and has had.
    length: u64,
    rows: u64,
    started: Instant,
    closing: Option<Closing>,
    tolerance: f64,
    /// The rows sampled since the last surprise.
    evidence: usize,
    /// By place in the order, how the cycle's first usual batch fared.
    usual: Vec<Tally>,
    /// Until then, how the first step should fare. Without it, a shift as the cycle begins would pass for usual.
    forecast: Option<Tally>,
}

struct Closing {
    /// The rows of the sample that no batch has been asked for, and that have not been counted.
    unclaimed: usize,
    missing: usize,
    is_surprised: bool,
}

/// What a probe expects of each step, by its place in the order.
#[derive(Default)]
pub struct Expectation {
    usual: Vec<Tally>,
    tolerance: f64,
}

impl Expectation {
    /// `seen` is what the step did with what was left of so many arriving rows.
    pub fn is_upset_by(&self, place: usize, seen: &Tally, arriving: u64) -> bool {
        let Some(usual) = self.usual.get(place) else { return false };
        let (Some(before), Some(now)) = (usual.match_rate(), seen.match_rate()) else { return false };
        let pooled = (usual.passed + seen.passed) as f64 / (usual.tried + seen.tried) as f64;
        let standard_error = (pooled * (1.0 - pooled) * (1.0 / usual.tried as f64 + 1.0 / seen.tried as f64)).sqrt();
        let reach = (seen.tried as f64 / arriving as f64).min(1.0);
        (now - before).abs() > (4.0 * standard_error).max(self.tolerance / reach)
    }
}

impl Pace {
    /// With no `sample_rows`, nothing surprises it.
    pub fn new(settings: &Settings, sample_rows: usize) -> Self {
        Self {
            max_rows: settings.reorder_cycle_rows,
            max_time: settings.reorder_cycle_time,
            sample_rows,
            length: FIRST_CYCLE_ROWS.min(settings.reorder_cycle_rows),
            rows: 0,
            started: Instant::now(),
            closing: None,
            tolerance: MIN_TOLERANCE,
            evidence: 0,
            usual: Vec::new(),
            forecast: None,
        }
    }

    /// How many rows of a batch to sample.
    pub fn begin_batch(&mut self, rows: usize) -> usize {
        self.rows += rows as u64;
        if self.rows >= self.length || self.started.elapsed() >= self.max_time {
            self.close(self.rows.div_ceil(MIN_ROWS_A_SAMPLE) as usize, false);
        }
        self.claim(rows)
    }

    /// How many rows to sample of a batch that was a surprise, unless the cycle is ending already.
    pub fn surprise(&mut self, rows: usize) -> Option<usize> {
        let wanted = (rows / MIN_ROWS_A_SAMPLE as usize).max(MIN_SAMPLE_ON_SURPRISE);
        self.closing.is_none().then(|| {
            self.evidence = 0;
            self.close(wanted, true);
            self.claim(rows)
        })
    }

    fn close(&mut self, wanted: usize, is_surprised: bool) {
        let rows = wanted.min(self.sample_rows);
        self.closing.get_or_insert(Closing { unclaimed: rows, missing: rows, is_surprised });
    }

    fn claim(&mut self, rows: usize) -> usize {
        let Some(closing) = &mut self.closing else { return 0 };
        let claimed = closing.unclaimed.min(rows);
        closing.unclaimed -= claimed;
        claimed
    }

    pub fn count_sampled(&mut self, rows: usize) {
        self.evidence = self.evidence.saturating_add(rows);
        self.closing.iter_mut().for_each(|closing| closing.missing = closing.missing.saturating_sub(rows));
    }

    /// The share of an order's cost that the luck of the samples could seem to save: four standard errors of a rate.
    pub fn chance_saving(&self) -> f64 {
        2.0 / (self.forecast_rows() as f64).sqrt()
    }

    fn forecast_rows(&self) -> usize {
        self.evidence.clamp(MIN_SAMPLE_ON_SURPRISE, ROWS_IN_A_FORECAST)
    }

    /// Takes how a batch fared in the present order.
    pub fn note_usual(&mut self, tallies: impl Iterator<Item = Tally>) {
        let mut tallies = tallies.peekable();
        if self.usual.is_empty()
            && self.sample_rows > 0
            && tallies.peek().is_some_and(|first| !self.expectation().is_upset_by(0, first, first.tried))
        {
            self.usual.extend(tallies);
        }
    }

    pub fn expectation(&self) -> Expectation {
        let usual = if self.usual.is_empty() { Vec::from_iter(self.forecast) } else { self.usual.clone() };
        Expectation { usual, tolerance: self.tolerance }
    }

    pub fn is_over(&self) -> bool {
        self.closing.as_ref().is_some_and(|closing| closing.missing == 0)
    }

    pub fn is_surprised(&self) -> bool {
        self.closing.as_ref().is_some_and(|closing| closing.is_surprised)
    }

    /// Input that is sorted or clustered can make every batch a surprise, so each that changes nothing raises the bar.
    pub fn begin_cycle(&mut self, has_reordered: bool, first_match_rate: Option<f64>) {
        let tried = self.forecast_rows() as u64;
        let tally = |rate: f64| Tally { tried, passed: (rate * tried as f64) as u64, ..Tally::default() };
        self.forecast = first_match_rate.filter(|_| self.sample_rows > 0).map(tally);
        let factor = if self.is_surprised() && !has_reordered { 2.0 } else { 0.5 };
        self.tolerance = (self.tolerance * factor).max(MIN_TOLERANCE);
        self.length = self.length.max(self.rows.saturating_mul(CYCLE_GROWTH)).min(self.max_rows);
        (self.rows, self.started, self.closing) = (0, Instant::now(), None);
        self.usual.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace() -> Pace {
        Pace::new(&Settings { reorder_cycle_time: Duration::MAX, ..Settings::default() }, 256)
    }

    fn tally(tried: u64, passed: u64) -> Tally {
        Tally { tried, passed, ..Tally::default() }
    }

    #[test]
    fn cycles_grow_to_their_length_and_each_ends_with_one_sample() {
        let (mut pace, mut ends) = (pace(), Vec::new());
        for batch in 1..=100 {
            let sampled = pace.begin_batch(8192);
            pace.count_sampled(sampled);
            assert_eq!(sampled, if pace.is_over() { 256 } else { 0 });
            if pace.is_over() {
                ends.push(batch);
                pace.begin_cycle(false, None);
            }
        }
        assert_eq!(ends, [1, 5, 21, 53, 85]);
    }

    #[test]
    fn small_batches_share_a_sample() {
        let mut pace = pace();
        let sampled: Vec<usize> = (0..73).map(|_| pace.begin_batch(30)).collect();
        assert_eq!(sampled[67..], [0, 30, 30, 5, 0, 0]);
        pace.count_sampled(60);
        assert!(!pace.is_over());
        pace.count_sampled(5);
        assert!(pace.is_over());
    }

    #[test]
    fn a_surprise_is_beyond_chance_and_touches_many_rows() {
        let mut pace = pace();
        pace.note_usual([tally(8000, 400), tally(400, 200)].into_iter());
        let expected = pace.expectation();
        assert!(expected.is_upset_by(0, &tally(8000, 1000), 8000));
        assert!(!expected.is_upset_by(0, &tally(8, 1), 8));
        assert!(!expected.is_upset_by(1, &tally(400, 400), 8000));
    }

    #[test]
    fn a_shift_as_a_cycle_begins_is_a_surprise_too() {
        let (mut pace, shifted) = (pace(), tally(8000, 7600));
        pace.begin_cycle(false, Some(0.05));
        pace.note_usual([shifted].into_iter());
        assert!(pace.expectation().is_upset_by(0, &shifted, 8000));
        assert!(!pace.expectation().is_upset_by(0, &tally(8000, 450), 8000));
    }

    #[test]
    fn surprises_that_change_nothing_die_out() {
        let mut pace = pace();
        let surprises = (0..20).filter(|_| {
            pace.note_usual([tally(8000, 0)].into_iter());
            let is_upset = pace.expectation().is_upset_by(0, &tally(8000, 8000), 8000);
            is_upset.then(|| pace.surprise(8000).map(|_| pace.begin_cycle(false, None))).is_some()
        });
        assert_eq!(surprises.count(), 5);
    }
}
