//! What a source finds out about its partitions, which waits for the pieces that were cut before it.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use super::PartitionId;
use crate::repr::time::Time;

#[derive(Clone)]
pub(in crate::connector) enum Signal {
    Added {
        id: PartitionId,
        name: String,
        start: Time,
        at: Instant,
    },
    /// It was polled at this moment, and had nothing more.
    AtEnd(PartitionId, Instant),
    AllAtEnd(Instant),
    Ended(PartitionId),
    StreamEnded,
}

/// What was polled. Of two polls of it with no piece between them, only the later matters.
#[derive(PartialEq, Eq, Hash)]
enum Polled {
    One(PartitionId),
    All,
}

impl Signal {
    fn polled(&self) -> Option<Polled> {
        match self {
            Self::AtEnd(id, _) => Some(Polled::One(*id)),
            Self::AllAtEnd(_) => Some(Polled::All),
            _ => None,
        }
    }
}

/// The turn that a signal comes before, and its number among all signals.
type Place = (u64, u64);

#[derive(Default)]
pub(in crate::connector) struct SignalQueue {
    waiting: BTreeMap<Place, Signal>,
    last_polls: HashMap<Polled, Place>,
    pushed: u64,
}

impl SignalQueue {
    pub(in crate::connector) fn push(&mut self, turn: u64, signal: Signal) {
        self.pushed += 1;
        let place = (turn, self.pushed);
        if let Some(polled) = signal.polled()
            && let Some(earlier) = self.last_polls.insert(polled, place)
            && earlier.0 == turn
        {
            self.waiting.remove(&earlier);
        }
        self.waiting.insert(place, signal);
    }

    /// The next signal, if it comes no later than before this turn.
    pub(in crate::connector) fn pop(&mut self, turn: u64) -> Option<Signal> {
        let (place, signal) = self.waiting.first_entry().filter(|first| first.key().0 <= turn)?.remove_entry();
        if let Some(polled) = signal.polled()
            && self.last_polls.get(&polled) == Some(&place)
        {
            self.last_polls.remove(&polled);
        }
        Some(signal)
    }
}
