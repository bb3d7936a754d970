//! Counts a reader's buffers and lists against the statement or query that it is working for.

use crate::common::error::Result;
use crate::common::memory::Held;
use crate::common::work::Work;

/// Bytes that count against the memory limit until this is dropped.
#[derive(Default)]
pub(super) struct Reservation {
    held: Option<Held>,
    bytes: usize,
}

impl Reservation {
    pub(super) fn of(bytes: usize) -> Result<Self> {
        let mut reservation = Self::default();
        reservation.resize(bytes)?;
        Ok(reservation)
    }

    /// To be called before the bytes are allocated. It is an error if there is no room for more than it had.
    pub(super) fn resize(&mut self, bytes: usize) -> Result<()> {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if let Some(held) = self.held.as_ref().filter(|_| bytes <= before) {
            held.resize(bytes);
            return Ok(());
        }
        // Taken afresh, since a reader is opened by a statement and then goes on in a query.
        self.held = None;
        if let Some(work) = Work::current() {
            let held = work.account().hold(0);
            held.add(bytes)?;
            self.held = Some(held);
        }
        Ok(())
    }
}
