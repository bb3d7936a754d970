//! The rows that a COPY FROM has read so far.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::common::error::Result;
use crate::common::memory::{Account, Held};
use crate::repr::change::ChangeBatch;

/// Another thread empties it if its memory is needed.
pub(super) struct Gathered(Arc<Mutex<(Vec<ChangeBatch>, Held)>>);

impl Gathered {
    pub(super) fn new(account: &Account) -> Self {
        let rows = Arc::new(Mutex::new((Vec::new(), account.hold(0))));
        let evicted = Arc::downgrade(&rows);
        account.when_evicted(move |_| {
            if let Some(rows) = evicted.upgrade() {
                let (batches, held) = &mut *rows.lock();
                batches.clear();
                held.set(0);
            }
        });
        Self(rows)
    }

    pub(super) fn add(&self, rows: Vec<ChangeBatch>) -> Result<()> {
        let (batches, held) = &mut *self.0.lock();
        held.add(rows.iter().map(ChangeBatch::bytes).sum())?;
        batches.extend(rows);
        Ok(())
    }

    /// They no longer count here. It is an error if they have been discarded.
    pub(super) fn take(&self) -> Result<Vec<ChangeBatch>> {
        let (batches, held) = &mut *self.0.lock();
        held.account().exempt_from_eviction();
        held.account().check_not_evicted()?;
        held.set(0);
        Ok(std::mem::take(batches))
    }
}
