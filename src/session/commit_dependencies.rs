//! The commits that a session's writes have built on.
//!
//! A commit lets go of its tables before it is synced, so their next writer sees rows that nobody else does yet, and that a
//! crash could undo. If that writer commits in turn, the order of the log makes this safe. Otherwise it waits for those
//! commits before it reads, or reports an error.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Session;
use crate::common::error::Result;
use crate::dataflow::Collection;

const SYNC_POLL_TIME: Duration = Duration::from_micros(100);

/// Each table that it has locked, and how many writes that had had by then.
pub(super) type CommitDependencies = Vec<(Weak<Collection>, u64)>;

impl Session {
    pub(super) fn depend_on(&self, locked: &Arc<Collection>) {
        let mut dependencies = self.commit_dependencies.lock();
        dependencies.retain(|(table, _)| table.as_ptr() != Arc::as_ptr(locked));
        dependencies.push((Arc::downgrade(locked), locked.store().map_or(0, |store| store.head().writes())));
    }

    /// Tells whether all have been announced. From then on it reads nothing from before them.
    pub(super) fn settle_dependencies(&self) -> bool {
        let mut dependencies = self.commit_dependencies.lock();
        if dependencies.is_empty() {
            return true;
        }
        dependencies.retain(|(table, writes)| table.upgrade().is_some_and(|table| !table.has_announced(*writes)));
        self.note_seen(self.coordinator.runtime.clock.lock().epoch);
        dependencies.is_empty()
    }

    pub(super) fn await_dependencies(&self) -> Result<()> {
        while !self.settle_dependencies() {
            self.back_off(SYNC_POLL_TIME)?;
        }
        Ok(())
    }
}
