//! Gives a collection's rows as of an epoch.

use super::{Collection, State};
use crate::common::error::Result;
use crate::dataflow::clock::FIRST_EPOCH;
use crate::repr::change::Epoch;
use crate::state::Version;

#[derive(Clone)]
pub struct Seen {
    /// A stream has none, and a view with a bad row has its error instead.
    pub version: Result<Option<Version>>,
    /// The epoch since which that has been so.
    pub changed_in: Epoch,
}

pub enum Read {
    Ready(Seen),
    /// A view has yet to show the epoch. What comes is as of just that one, however late it is taken.
    Waiting(flume::Receiver<Seen>),
}

impl State {
    fn has_completed(&self, epoch: Epoch) -> bool {
        self.expected.front().is_none_or(|&first| first > epoch)
    }
}

impl Collection {
    pub(super) fn seen(&self, state: &State) -> Seen {
        let rows = state.rows.as_ref();
        let error = self.failure(&state.status).or_else(|| Some(rows?.readable_errors.as_ref()?.error()));
        Seen {
            version: error.map_or_else(|| Ok(rows.map(|rows| rows.readable.clone())), Err),
            changed_in: rows.map_or(FIRST_EPOCH, |rows| rows.changed_in),
        }
    }

    /// The first epoch as of which it can be read.
    pub(in crate::dataflow) fn since(&self) -> Epoch {
        let state = self.state.lock();
        state.rows.as_ref().map_or(FIRST_EPOCH, |rows| rows.changed_in).max(state.owed)
    }

    pub(in crate::dataflow) fn owe(&self, commit: Epoch) {
        let owed = &mut self.state.lock().owed;
        *owed = commit.max(*owed);
    }

    /// A view may pass over the epochs before this one, since no query follows it and no read waits for one of them. Any
    /// later read or query starts from the last epoch that it expects now, at the earliest.
    pub(in crate::dataflow) fn unobserved_before(&self) -> Epoch {
        let state = self.state.lock();
        let last = state.expected.back().copied().filter(|_| state.subscribers.is_empty());
        state.waiting.iter().map(|(least, _)| *least).fold(last.unwrap_or(0), Epoch::min)
    }

    pub fn has_completed(&self, epoch: Epoch) -> bool {
        self.state.lock().has_completed(epoch)
    }

    /// The latest rows that are complete, unless they are from before `least`.
    pub fn try_read(&self, least: Epoch) -> Option<Seen> {
        let state = self.state.lock();
        state.has_completed(least.max(state.owed)).then(|| self.seen(&state))
    }

    pub(in crate::dataflow) fn read(&self, least: Epoch) -> Read {
        let mut state = self.state.lock();
        if state.has_completed(least) {
            return Read::Ready(self.seen(&state));
        }
        let (sender, receiver) = flume::bounded(1);
        state.waiting.retain(|(_, reader)| !reader.is_disconnected());
        state.waiting.push((least, sender));
        Read::Waiting(receiver)
    }

    /// Whether a table's readers see so many writes. Its writers see one before the log has synced it.
    pub fn has_announced(&self, writes: u64) -> bool {
        self.state.lock().rows.as_ref().is_none_or(|rows| rows.readable.writes() >= writes)
    }
}
