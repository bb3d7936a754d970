//! Marks: the times that operators go by, as functions of how far the sources have come.
//!
//! A mark never falls. Each operator gives all that is due in the epoch in which it becomes due, so the mark of any
//! column in a plan follows from the sources' alone.

use serde::{Deserialize, Serialize};

use super::dataflow::NodeId;
use crate::repr::time::Scale;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredMarkId", into = "StoredMarkId")]
pub struct MarkId(pub usize);

/// It is tagged so that the naming of state can find it, wherever a plan has it.
#[derive(Serialize, Deserialize)]
struct StoredMarkId {
    mark_id: usize,
}

impl From<MarkId> for StoredMarkId {
    fn from(MarkId(mark_id): MarkId) -> Self {
        Self { mark_id }
    }
}

impl From<StoredMarkId> for MarkId {
    fn from(stored: StoredMarkId) -> Self {
        Self(stored.mark_id)
    }
}

/// Something whose progress is noted in each epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Track {
    Source(usize),
    /// How many rows this node has numbered.
    Rows(NodeId),
    Clock,
    /// The clock, less the time for which plait was down. A ttl goes by it.
    Uptime,
}

/// It reads only the marks before it in the plan's list.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Mark {
    Watermark(Track),
    Latest(Track),
    /// The beginning until this source, or else all input, has ended, and then the end.
    End(Option<usize>),
    Scaled(MarkId, Scale),
    Least(Vec<MarkId>),
    Greatest(Vec<MarkId>),
}

/// A row has passed it once the row's value in `column` is below `mark`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Threshold {
    pub column: usize,
    pub mark: MarkId,
    /// If the mark goes by the clock, how far behind it is.
    pub clock_lag: Option<i64>,
}

/// The order in which rows are numbered.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Numbering {
    Arrival,
    /// By partition and then by arrival. The numbers rise, but with gaps.
    InPartition,
    /// By event time, and so only once the watermark has passed.
    ByTime(Threshold),
}

/// What a source is kept in step with other sources by, where that is not its event time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WindowPace {
    /// Whether it starts from the number of rows read, rather than from their time.
    pub counts_rows: bool,
    /// What leads from there to a window.
    pub scales: Vec<Scale>,
}

/// Whether some state has a limit, and what sets that or would.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bound {
    pub is_bounded: bool,
    pub reason: String,
}

impl Bound {
    pub fn by(reason: impl Into<String>) -> Self {
        Self { is_bounded: true, reason: reason.into() }
    }

    pub fn none(reason: impl Into<String>) -> Self {
        Self { is_bounded: false, reason: reason.into() }
    }
}
