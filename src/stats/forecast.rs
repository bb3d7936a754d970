//! Forecasts the next cycle's value of a statistic by double exponential smoothing.
//!
//! With observation y and damping φ:
//!
//! ```text
//! level' = a·y + (1 − a)(level + φ·trend)
//! trend' = b·(level' − level) + (1 − b)·φ·trend
//! forecast = level' + φ·trend'
//! ```

use std::collections::VecDeque;

use crate::catalog::{Forecast, Settings};

/// The values of `a` that are tried. The one that would have forecast the history best is used.
const LEVEL_WEIGHTS: [f64; 3] = [0.2, 0.5, 0.8];
const TREND_WEIGHT: f64 = 0.2;
const RATE_DAMPING: f64 = 0.8;

#[derive(Clone, Debug)]
pub struct Forecaster {
    history: VecDeque<f64>,
    capacity: usize,
    damping: f64,
    next: Option<f64>,
}

impl Forecaster {
    /// Holt's linear trend, for a count that keeps growing.
    pub fn for_count(settings: &Settings) -> Self {
        Self::new(settings, 1.0)
    }

    /// A damped trend, for a rate that levels off.
    pub fn for_rate(settings: &Settings) -> Self {
        Self::new(settings, RATE_DAMPING)
    }

    fn new(settings: &Settings, damping: f64) -> Self {
        let capacity = match settings.forecast {
            Forecast::Holt => settings.forecast_history,
            Forecast::Last => 1,
        };
        Self { history: VecDeque::new(), capacity, damping, next: None }
    }

    /// The forecast, unclamped, once anything has been observed.
    pub fn next(&self) -> Option<f64> {
        self.next
    }

    pub fn history(&self) -> Vec<f64> {
        self.history.iter().copied().collect()
    }

    /// Adds a cycle's value. One further than `tolerance` from its forecast is an abrupt shift,
    /// after which the history says nothing about the future.
    pub fn observe(&mut self, value: f64, tolerance: f64) {
        if self.next.is_some_and(|next| (value - next).abs() > tolerance) {
            self.history.clear();
        }
        if self.history.len() == self.capacity {
            self.history.pop_front();
        }
        self.history.push_back(value);
        let fits = LEVEL_WEIGHTS.iter().map(|&weight| self.smooth(weight));
        self.next = fits.min_by(|a, b| a.squared_error.total_cmp(&b.squared_error)).map(|fit| fit.forecast);
    }

    fn smooth(&self, level_weight: f64) -> Fit {
        let (mut level, mut trend, mut squared_error) = (self.history[0], 0.0, 0.0);
        for &value in self.history.iter().skip(1) {
            let expected = level + self.damping * trend;
            squared_error += (value - expected) * (value - expected);
            let next_level = level_weight * value + (1.0 - level_weight) * expected;
            trend = TREND_WEIGHT * (next_level - level) + (1.0 - TREND_WEIGHT) * self.damping * trend;
            level = next_level;
        }
        Fit { forecast: level + self.damping * trend, squared_error }
    }
}

struct Fit {
    forecast: f64,
    squared_error: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(mut forecaster: Forecaster, values: impl IntoIterator<Item = f64>, tolerance: f64) -> f64 {
        values.into_iter().for_each(|value| forecaster.observe(value, tolerance));
        forecaster.next().unwrap()
    }

    #[test]
    fn holt_extends_a_line_and_damping_falls_short_of_it() {
        let settings = Settings::default();
        let line = || (0..50).map(|cycle| f64::from(cycle) * 10.0);
        let holt = after(Forecaster::for_count(&settings), line(), f64::INFINITY);
        let damped = after(Forecaster::for_rate(&settings), line(), f64::INFINITY);
        assert!((holt - 500.0).abs() < 0.1, "{holt}");
        assert!(damped > 490.0 && damped < holt - 1.0, "{damped}");
    }

    #[test]
    fn noise_is_smoothed_unless_the_forecast_is_the_last_value() {
        let noisy = || (0..40).map(|cycle| if cycle % 2 == 0 { 0.4 } else { 0.6 });
        let smoothed = after(Forecaster::for_rate(&Settings::default()), noisy(), 0.5);
        assert!((smoothed - 0.5).abs() < 0.03, "{smoothed}");
        let last = Settings { forecast: Forecast::Last, ..Settings::default() };
        assert_eq!(after(Forecaster::for_rate(&last), noisy(), 0.5), 0.6);
    }

    #[test]
    fn an_abrupt_shift_is_followed_at_once() {
        let shifting = std::iter::repeat_n(1.0, 30).chain([0.02]);
        assert_eq!(after(Forecaster::for_rate(&Settings::default()), shifting, 0.2), 0.02);
    }
}
