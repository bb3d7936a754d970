//! Where a change event stands in its database's log. That orders events across the partitions of a topic.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::super::framing::unframed_object;
use super::super::json::{Names, read_row, text_of};

/// Events that are closer in time than this go by the log, which is exact. Others go by time, since the numbers of a
/// log start again when a database is moved.
const CLOCK_ERROR_MILLIS: u64 = 60_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogPosition {
    millis: i64,
    /// A log file's number, and the place in it. PostgreSQL and Oracle have only the second.
    log: Option<(u64, u64)>,
}

pub(super) fn names<const N: usize>(fields: [&str; N]) -> Names {
    Names::new(fields.map(str::to_owned).iter().map(Some))
}

/// The raw text of some fields of an object. All are `None` if it is no object.
pub(super) fn fields<'a, const N: usize>(object: &'a str, names: &Names) -> [Option<&'a str>; N] {
    let mut values = vec![None; N];
    let is_read = read_row(object, names, &mut values).is_ok();
    std::array::from_fn(|at| values[at].filter(|_| is_read))
}

/// An event's `op` and its `source`, inside Kafka Connect's envelope or not.
fn operation_and_source(event: &[u8]) -> [Option<&str>; 2] {
    static NAMES: LazyLock<Names> = LazyLock::new(|| names(["payload", "op", "source"]));
    let [payload, operation, source] = fields(text_of(unframed_object(event)).unwrap_or_default(), &NAMES);
    match payload.map(|payload| fields(payload, &NAMES)) {
        Some([_, operation, source]) => [operation, source],
        None => [operation, source],
    }
}

/// The kind of database that an event says it is from, such as `postgresql`.
pub fn connector_of(event: &str) -> Option<&str> {
    static NAMES: LazyLock<Names> = LazyLock::new(|| names(["connector"]));
    let [connector] = fields(operation_and_source(event.as_bytes())[1]?, &NAMES);
    Some(connector?.trim_matches('"'))
}

/// Quick for any other event.
pub fn is_truncate(event: &[u8]) -> bool {
    static OPERATION: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\"t\""));
    let follows_op = |at: usize| {
        let before = event[..at].trim_ascii_end().strip_suffix(b":");
        before.is_some_and(|before| before.trim_ascii_end().ends_with(b"\"op\""))
    };
    OPERATION.find_iter(event).any(follows_op) && operation_and_source(event)[0] == Some("\"t\"")
}

impl LogPosition {
    /// Before any event.
    pub const FIRST: Self = Self { millis: i64::MIN, log: None };

    /// An event that does not tell goes by `sent`, its message's timestamp.
    pub fn of(event: &[u8], sent: Option<i64>) -> Self {
        Self::of_source(operation_and_source(event)[1], sent)
    }

    /// The same, from the event's `source`.
    pub(super) fn of_source(source: Option<&str>, sent: Option<i64>) -> Self {
        static NAMES: LazyLock<Names> = LazyLock::new(|| names(["ts_ms", "lsn", "scn", "file", "pos"]));
        let [millis, lsn, scn, file, pos] = fields(source.unwrap_or_default(), &NAMES);
        let number = |raw: Option<&str>| raw?.trim_matches('"').rsplit('.').next()?.parse::<u64>().ok();
        let log = number(lsn).or(number(scn)).map(|place| (0, place)).or(number(file).zip(number(pos)));
        let millis = match millis.and_then(|millis| millis.parse().ok()) {
            Some(millis @ 1..) => millis,
            None if log.is_some() => 0,
            // Some snapshots have a time of zero.
            _ => sent.unwrap_or(0),
        };
        Self { millis, log }
    }

    pub fn precedes(&self, other: &Self) -> bool {
        match self.log.zip(other.log) {
            Some((own, others)) if own != others && self.millis.abs_diff(other.millis) < CLOCK_ERROR_MILLIS => {
                own < others
            }
            _ => self.millis < other.millis,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_go_by_the_log_unless_they_are_far_apart_in_time() {
        let at = |source: &str| LogPosition::of(format!(r#"{{"payload":{{"source":{{{source}}}}}}}"#).as_bytes(), None);
        for (earlier, later) in [
            (r#""ts_ms":5000,"lsn":9"#, r#""ts_ms":5000,"lsn":10"#),
            (r#""ts_ms":6000,"file":"bin.000009","pos":700"#, r#""ts_ms":5000,"file":"bin.000010","pos":4"#),
            (r#""ts_ms":5000,"scn":"99""#, r#""ts_ms":5000,"scn":"100""#),
            (r#""ts_ms":5000,"lsn":900"#, r#""ts_ms":9000000,"lsn":10"#),
            (r#""ts_ms":5000,"lsn":900"#, r#""ts_ms":5001,"lsn":null"#),
        ] {
            assert!(at(earlier).precedes(&at(later)) && !at(later).precedes(&at(earlier)), "{earlier}");
        }
    }

    #[test]
    fn only_the_events_own_op_makes_it_a_truncate() {
        assert!(is_truncate(br#"{"schema":{},"payload":{"op" : "t"}}"#));
        assert!(!is_truncate(br#"{"op":"c","after":{"op":"t","t":"t"}}"#));
    }
}
