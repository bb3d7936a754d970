//! LIMIT and OFFSET over an input that never retracts.

use super::epochwise::EpochLogic;
use super::stateful::StatefulOperator;
use crate::common::error::Result;
use crate::repr::change::ChangeBatch;
use crate::state::{Frame, Frames, frames_of};

pub(super) struct Limit {
    to_skip: u64,
    to_give: u64,
}

impl Limit {
    pub(super) fn new(skip: u64, fetch: Option<u64>) -> Self {
        Self { to_skip: skip, to_give: fetch.unwrap_or(u64::MAX) }
    }

    pub(super) fn is_reached(&self) -> bool {
        self.to_give == 0
    }
}

impl EpochLogic for Limit {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        if self.to_give == 0 {
            return Ok(None);
        }
        let share_of = |row: usize| {
            let count = changes.diff(row).unsigned_abs();
            let skipped = count.min(self.to_skip);
            let given = (count - skipped).min(self.to_give);
            self.to_skip -= skipped;
            self.to_give -= given;
            given as i64
        };
        changes.recounted((0..changes.len()).map(share_of).collect()).map(Some)
    }
}

impl StatefulOperator for Limit {
    fn save(&self) -> Result<Frames> {
        Ok(frames_of(vec![Frame::note(&[self.to_skip, self.to_give])?]))
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        [self.to_skip, self.to_give] = frame.read_note()?;
        Ok(())
    }

    fn saved_rows(&self) -> Option<usize> {
        None
    }
}
