//! The forecasts for one access or one filter.

use super::calibration::IndexSize;
use super::counts::Tally;
use super::forecast::Forecaster;
use super::model::Estimate;
use crate::catalog::Settings;

/// Fewer observations than this wait for the next cycle's.
const MIN_OBSERVATIONS: u64 = 48;
const GUESSED_MATCH_RATE: f64 = 0.5;
/// A match rate that misses its forecast by this much more than chance explains has shifted.
const SHIFT: f64 = 0.1;

#[derive(Clone, Debug)]
pub(super) struct Tracker {
    unused: Tally,
    pub match_rate: Forecaster,
    pub fan_out: Forecaster,
    pub keys: Forecaster,
    /// As of the last cycle.
    pub size: IndexSize,
}

impl Tracker {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            unused: Tally::default(),
            match_rate: Forecaster::for_rate(settings),
            fan_out: Forecaster::for_rate(settings),
            keys: Forecaster::for_count(settings),
            size: IndexSize::default(),
        }
    }

    /// After a surprise something is known to have shifted, so less is needed to show that this has.
    pub(super) fn observe(&mut self, tally: &Tally, is_surprised: bool) {
        self.unused.add(tally);
        if self.unused.tried < MIN_OBSERVATIONS {
            return;
        }
        let seen = std::mem::take(&mut self.unused);
        if let Some(rate) = seen.match_rate() {
            let worst_standard_error = 0.5 / (seen.tried as f64).sqrt();
            let tolerance = if is_surprised { 2.0 * worst_standard_error } else { SHIFT + 4.0 * worst_standard_error };
            self.match_rate.observe(rate, tolerance);
        }
        if let Some(fan_out) = seen.fan_out() {
            self.fan_out.observe(fan_out, f64::INFINITY);
        }
    }

    pub(super) fn observe_size(&mut self, size: IndexSize) {
        self.keys.observe(size.keys, f64::INFINITY);
        self.size = size;
    }

    pub(super) fn estimate(&self, cost_ns: f64) -> Estimate {
        Estimate {
            match_rate: self.match_rate.next().unwrap_or(GUESSED_MATCH_RATE).clamp(0.001, 1.0),
            fan_out: self.fan_out.next().unwrap_or(1.0).max(1.0),
            cost_ns,
        }
    }

    pub(super) fn index_size(&self) -> IndexSize {
        IndexSize { keys: self.keys.next().unwrap_or(0.0).max(0.0), ..self.size }
    }
}
