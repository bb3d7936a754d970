//! Places a Debezium truncate event among the messages of a topic's other partitions.
//!
//! The event goes to one partition, and the others may have been read to any point before or after it. So the stream is
//! emptied, each other partition is read again from a point that is known to be before the truncate, and events that
//! the database made before it are passed over from then on.

use serde::{Deserialize, Serialize};

use crate::format::debezium::LogPosition;

const MAX_SAMPLES: usize = 64;

/// The offset after a message that has been read, and that message's position.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Sample(i64, LogPosition);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Truncations {
    /// That of the latest truncate.
    floor: Option<LogPosition>,
    /// By partition, oldest first. The older ones are further apart.
    samples: Vec<Vec<Sample>>,
}

impl Truncations {
    /// Events before this are passed over.
    pub(super) fn floor(&self) -> Option<LogPosition> {
        self.floor
    }

    /// Whether a truncate is not overtaken by, or a replay of, one that has been applied.
    pub(super) fn is_news(&self, truncate: &LogPosition) -> bool {
        self.floor.is_none_or(|floor| floor.precedes(truncate))
    }

    pub(super) fn note(&mut self, partition: usize, next: i64, position: LogPosition) {
        self.samples.resize(self.samples.len().max(partition + 1), Vec::new());
        let samples = &mut self.samples[partition];
        if samples.len() == MAX_SAMPLES {
            let recent = samples.split_off(MAX_SAMPLES / 2);
            *samples = samples.iter().copied().step_by(2).chain(recent).collect();
        }
        samples.push(Sample(next, position));
    }

    /// The latest offset of a partition that is known to have only earlier events before it.
    pub(super) fn offset_before(&self, partition: usize, truncate: &LogPosition) -> Option<i64> {
        let sample = self.samples.get(partition)?.iter().rfind(|sample| sample.1.precedes(truncate))?;
        Some(sample.0)
    }

    /// Notes a truncate, after which the partitions are read from `next`.
    pub(super) fn apply(&mut self, truncate: LogPosition, next: &[i64]) {
        self.floor = Some(truncate);
        self.samples = next.iter().map(|&next| vec![Sample(next, LogPosition::FIRST)]).collect();
    }

    /// As much as is worth saving.
    pub(super) fn latest(&self) -> Self {
        Self {
            floor: self.floor,
            samples: self.samples.iter().map(|all| Vec::from_iter(all.last().copied())).collect(),
        }
    }
}
