//! How time passes for a stream: its event time, and how long joins keep its rows.

use super::settings::duration;
use crate::common::error::{Error, Result};
use crate::repr::time::LONGEST_SPAN;
use crate::sql::{Name, OptionValue};

/// Spans are in microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    pub event_time: Option<EventTime>,
    pub ttl: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct EventTime {
    pub column: usize,
    /// How far a row may be behind the latest of its partition.
    pub delay: i64,
    pub idle_timeout: Option<i64>,
    /// How far a row may leap ahead and still move the watermark.
    pub max_skew: Option<i64>,
}

impl EventTime {
    /// The delay of a materialized view's, which no row moves. It is the view that says where it stands.
    pub const TOLD: i64 = i64::MAX;
}

impl Timing {
    pub const OPTIONS: [&str; 3] = ["ttl", "idle_timeout", "max_skew"];

    /// Takes its options out of a WITH clause. The event time's column and delay are left to be filled in.
    pub fn take(options: &mut Vec<(Name, OptionValue)>, has_watermark: bool) -> Result<Self> {
        let [ttl, idle_timeout, max_skew] = Self::OPTIONS.map(|key| {
            let is_flinks = |name: &Name| key == "idle_timeout" && name.text == "scan.watermark.idle-timeout";
            let given: Vec<_> = options.extract_if(.., |(name, _)| name.text == key || is_flinks(name)).collect();
            match &given[..] {
                [] => Ok(None),
                [(name, _)] if key != "ttl" && !has_watermark => {
                    let error = Error::new(format!("`{key}` governs a watermark, and none is declared")).at(name.span);
                    Err(error.help("add WATERMARK FOR ts AS ts - INTERVAL '5' SECOND to the columns"))
                }
                [(_, value)] => span(key, &super::options::with_environment(value)?).map(Some),
                [_, (name, _), ..] => Err(Error::new(format!("the option `{key}` is given twice")).at(name.span)),
            }
        });
        let event_time = EventTime { idle_timeout: idle_timeout?, max_skew: max_skew?, ..EventTime::default() };
        Ok(Self { event_time: has_watermark.then_some(event_time), ttl: ttl? })
    }
}

/// A time such as `'3d'`, in microseconds.
pub fn span(key: &str, value: &OptionValue) -> Result<i64> {
    Ok(duration(key, value)?.as_micros().clamp(1, LONGEST_SPAN as u128) as i64)
}
