//! A commit as a log has it: its batches, and then a note.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::RelationId;
use crate::common::error::{Error, Result};
use crate::repr::time::Time;
use crate::state::Frame;

/// A time at which plait was up.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RunTime {
    /// When that run of plait began.
    pub started: Time,
    pub now: Time,
}

#[derive(Serialize, Deserialize)]
pub struct CommitNote {
    pub commit: u64,
    /// What each batch changes.
    pub relations: Vec<RelationId>,
    /// Format 1 has none.
    #[serde(default)]
    pub time: Option<RunTime>,
}

impl CommitNote {
    /// Leaves the batches in `record`.
    pub fn take(record: &mut Vec<Frame>) -> Result<Self> {
        record.pop().ok_or_else(|| Error::internal("a commit has no note"))?.read_note()
    }
}

/// Enough of one log to tell who needs it.
#[derive(Default)]
pub struct LogSummary {
    pub bytes: u64,
    pub last_commit: u64,
    /// The last that changes each relation.
    pub last_changes: HashMap<RelationId, u64>,
}

impl LogSummary {
    pub fn add(&mut self, note: &CommitNote) {
        self.last_commit = note.commit;
        self.last_changes.extend(note.relations.iter().map(|&relation| (relation, note.commit)));
    }

    pub fn append(&mut self, later: &Self) {
        self.bytes += later.bytes;
        self.last_commit = self.last_commit.max(later.last_commit);
        for (&relation, &commit) in &later.last_changes {
            let last = self.last_changes.entry(relation).or_default();
            *last = commit.max(*last);
        }
    }

    pub fn changes_after(&self, relations: &[RelationId], commit: u64) -> bool {
        relations.iter().any(|relation| self.last_changes.get(relation).is_some_and(|&last| last > commit))
    }
}
