//! How far a topic has been read, in a form that a checkpoint can save.

use serde::{Deserialize, Serialize};

use super::admin::TopicId;
use super::lockstep::Position;
use super::roster::SavedPartition;
use super::truncation::Truncations;

/// The offset of a partition that another node reads, or whose topic has left a pattern. It is past any end.
pub const ELSEWHERE: i64 = i64::MAX;

#[derive(Clone, Serialize, Deserialize)]
pub struct TopicMark {
    pub id: Option<TopicId>,
    /// By partition: the first offset that has not been read, and where it ended when reading began.
    pub next: Vec<i64>,
    pub ends: Vec<i64>,
    /// By partition, where reading began.
    #[serde(default)]
    pub starts: Option<Vec<i64>>,
    /// In milliseconds since 1970. No tombstone that is yet to be read, for a row that has been, began to age before this.
    #[serde(default)]
    pub current_at: i64,
    #[serde(default)]
    pub truncations: Truncations,
    /// With a pattern, and only as it is saved: the partitions that its offsets are of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub names: Option<Vec<SavedPartition>>,
    /// Whether a topic that it had read under a pattern has been deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lost_topics: bool,
    /// With a transaction topic, and only as it is saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transactions: Option<Box<Position>>,
}

impl TopicMark {
    /// Adds what another node has read.
    pub fn unite(&mut self, other: Self) {
        self.next.resize(self.next.len().max(other.next.len()), ELSEWHERE);
        self.next.iter_mut().zip(other.next).for_each(|(next, other)| *next = other.min(*next));
    }

    /// Gives an offset to each partition that no node has one for. It has been read to its end or, if it is new, has
    /// not been found by its node.
    pub fn settle(&mut self) {
        for (partition, next) in self.next.iter_mut().enumerate().filter(|(_, next)| **next == ELSEWHERE) {
            *next = self.ends.get(partition).copied().unwrap_or(0);
        }
    }
}
