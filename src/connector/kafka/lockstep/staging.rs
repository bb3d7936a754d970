//! A member's events, in the order in which they are to be applied, until its query is given them.

use super::lane::Event;
use super::member::Position;
use crate::connector::MAX_PIECE_ROWS;
use crate::connector::kafka::offsets::TopicMark;

const PORTION_BYTES: usize = 512 << 10;

/// Where a member would go on from.
#[derive(Clone)]
pub(super) struct Mark {
    pub topic: TopicMark,
    pub position: Position,
}

/// The events of one piece.
pub(super) struct Portion {
    pub events: Vec<Event>,
    pub bytes: usize,
    pub after: Mark,
}

#[derive(Default)]
pub(super) struct Staging {
    /// Those of transactions that are whole.
    ready: Vec<Portion>,
    /// Those of the one that is not: full portions, and then the rest.
    partial: Vec<Portion>,
    latest: Vec<Event>,
    latest_bytes: usize,
    pub bytes: usize,
}

fn fits(events: usize, bytes: usize) -> bool {
    events <= MAX_PIECE_ROWS && bytes <= PORTION_BYTES
}

impl Staging {
    /// Tells whether it must now be [sealed](Self::seal).
    pub(super) fn push(&mut self, event: Event) -> bool {
        self.latest_bytes += event.bytes();
        self.bytes += event.bytes();
        self.latest.push(event);
        !fits(self.latest.len() + 1, self.latest_bytes)
    }

    /// Ends a portion.
    pub(super) fn seal(&mut self, after: Mark) {
        let (events, bytes) = (std::mem::take(&mut self.latest), std::mem::take(&mut self.latest_bytes));
        self.partial.push(Portion { events, bytes, after });
    }

    pub(super) fn has_partial(&self) -> bool {
        !self.partial.is_empty() || !self.latest.is_empty()
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// All that it has is whole.
    pub(super) fn commit(&mut self, after: Mark) {
        self.seal(after);
        for mut portion in self.partial.drain(..) {
            match self.ready.last_mut() {
                Some(last) if fits(last.events.len() + portion.events.len(), last.bytes + portion.bytes) => {
                    last.events.append(&mut portion.events);
                    last.bytes += portion.bytes;
                    last.after = portion.after;
                }
                _ => self.ready.push(portion),
            }
        }
    }

    pub(super) fn take_ready(&mut self) -> Vec<Portion> {
        self.bytes -= self.ready.iter().map(|portion| portion.bytes).sum::<usize>();
        std::mem::take(&mut self.ready)
    }

    /// The full portions of a transaction that is too large to wait for. Nothing may be ready.
    pub(super) fn take_partial(&mut self) -> Vec<Portion> {
        self.bytes = self.latest_bytes;
        std::mem::take(&mut self.partial)
    }
}
