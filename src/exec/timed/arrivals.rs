//! The open epoch's input. A window or a join can make that any size, so it counts as memory.

use crate::repr::change::ChangeBatch;

#[derive(Default)]
pub(super) struct Arrivals {
    batches: Vec<ChangeBatch>,
    bytes: usize,
}

impl Arrivals {
    pub(super) fn push(&mut self, changes: ChangeBatch) {
        self.bytes += changes.bytes();
        self.batches.push(changes);
    }

    pub(super) fn take(&mut self) -> Vec<ChangeBatch> {
        std::mem::take(self).batches
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}
