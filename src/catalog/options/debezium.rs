//! The options that say how a Debezium connector was configured, for events that do not tell.

use arrow::datatypes::TimeUnit;

use super::Unused;
use crate::catalog::settings::choice;
use crate::common::error::Result;

/// Debezium's `time.precision.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimePrecisionMode {
    /// Each column's precision decides.
    Adaptive,
    /// The same, but every TIME counts microseconds.
    AdaptiveTimeMicroseconds,
    Fixed(TimeUnit),
}

/// What is `None` is told from the values.
#[derive(Clone, Copy, Debug, Default)]
pub struct DebeziumOptions {
    pub base64_decimals: Option<bool>,
    pub base64_bytes: Option<bool>,
    pub time_precision_mode: Option<TimePrecisionMode>,
}

impl DebeziumOptions {
    pub(super) fn parse(options: &mut Unused) -> Result<Self> {
        let decimals = [("base64", true), ("string", false)];
        let bytes = [("base64", true), ("hex", false)];
        let modes = [
            ("adaptive", TimePrecisionMode::Adaptive),
            ("adaptive_time_microseconds", TimePrecisionMode::AdaptiveTimeMicroseconds),
            ("connect", TimePrecisionMode::Fixed(TimeUnit::Millisecond)),
            ("microseconds", TimePrecisionMode::Fixed(TimeUnit::Microsecond)),
            ("nanoseconds", TimePrecisionMode::Fixed(TimeUnit::Nanosecond)),
        ];
        Ok(Self {
            base64_decimals: options.parse("decimal_encoding", |key, value| choice(key, value, &decimals))?,
            base64_bytes: options.parse("binary_encoding", |key, value| choice(key, value, &bytes))?,
            time_precision_mode: options.parse("time_precision_mode", |key, value| choice(key, value, &modes))?,
        })
    }
}
