//! Keeps a sink that waits for a broker or a disk from holding up the tables and views that it reads.
//!
//! What its writer has yet to take counts as in flight, which slows the query down. If that is too much and the writer
//! is waiting for something outside plait, the sink *stalls*. It then reads no source, but goes on taking commits, and
//! [withholds](super::withheld) their output until the writer has caught up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::control::Lease;
use super::query::Query;

#[derive(Default)]
pub(super) struct WriterBacklog {
    /// One for each write that has been ordered and not done, oldest first. A stall empties them.
    leases: Mutex<VecDeque<Option<Lease>>>,
    is_stalled: AtomicBool,
}

impl WriterBacklog {
    pub(super) fn add(&self, lease: Lease) {
        self.leases.lock().push_back(Some(lease));
    }

    pub(super) fn note_written(&self) {
        self.leases.lock().pop_front();
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.is_stalled.load(SeqCst)
    }
}

impl Query {
    /// For its writer to call while that cannot go on.
    pub(super) fn stall_if_in_the_way(&self) {
        if self.control.in_flight.is_spent()
            && self.diagnostics.wait().is_some()
            && self.scheduler.lock().has_collections()
        {
            let backlog = &self.sink.backlog;
            backlog.is_stalled.store(true, SeqCst);
            backlog.leases.lock().iter_mut().for_each(|lease| *lease = None);
        }
    }

    /// For its writer to call when that has nothing left to do.
    pub(super) fn end_stall(self: &Arc<Self>) {
        if self.sink.backlog.is_stalled.swap(false, SeqCst) {
            self.revise_output();
            self.control.wake();
        }
    }
}
