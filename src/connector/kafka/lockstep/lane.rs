//! The events of one partition that have been fetched, and wait for their turn.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::connector::kafka::messages::Messages;
use crate::format::debezium::{LogPosition, Role};

/// About what an event takes besides its key and value.
const EVENT_BYTES: usize = 200;

pub(super) struct Event {
    /// Its message is the so manyth of these.
    pub messages: Arc<Messages>,
    pub number: usize,
    pub role: Role,
    pub is_truncate: bool,
    pub position: LogPosition,
}

impl Event {
    pub(super) fn offset(&self) -> i64 {
        self.messages.envelopes[self.number].offset
    }

    pub(super) fn millis(&self) -> i64 {
        self.messages.envelopes[self.number].millis.unwrap_or(0)
    }

    pub(super) fn bytes(&self) -> usize {
        let envelope = &self.messages.envelopes[self.number];
        EVENT_BYTES + [&envelope.key, &envelope.value].into_iter().flatten().map(|part| part.len()).sum::<usize>()
    }
}

/// What a checkpoint keeps of a lane, besides its offset.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct LaneState {
    /// Whether its last event was taken in its transaction's turn. If so, an event of an earlier one is a repeat.
    pub is_in_turn: bool,
    /// The LSN and the order of its last event in the transaction that is being taken.
    pub last: Option<(u64, u64)>,
}

pub(super) struct Lane {
    /// Each with the offset after the message before it.
    events: VecDeque<(i64, Event)>,
    pub bytes: usize,
    /// The offset after the last one that has been fetched or passed over.
    pub fetched: i64,
    /// The same of the last that held a message.
    after_message: i64,
    pub state: LaneState,
}

impl Lane {
    pub(super) fn new(next: i64, state: LaneState) -> Self {
        Self { events: VecDeque::new(), bytes: 0, fetched: next, after_message: next, state }
    }

    pub(super) fn head(&self) -> Option<&Event> {
        self.events.front().map(|(_, event)| event)
    }

    /// Where reading would go on from.
    pub(super) fn next(&self) -> i64 {
        self.events.front().map_or(self.fetched, |(from, _)| *from)
    }

    /// Whether it is known what comes next, up to this offset.
    pub(super) fn is_known_to(&self, end: i64) -> bool {
        !self.events.is_empty() || self.fetched >= end
    }

    pub(super) fn has_gap_before(&self, offset: i64) -> bool {
        offset > self.after_message
    }

    /// Takes the message at this offset, which gives an event unless it is of no use.
    pub(super) fn push(&mut self, offset: i64, event: Option<Event>) {
        if let Some(event) = event {
            self.bytes += event.bytes();
            self.events.push_back((self.fetched, event));
        }
        (self.fetched, self.after_message) = (offset + 1, offset + 1);
    }

    pub(super) fn pop(&mut self) -> Option<Event> {
        let (_, event) = self.events.pop_front()?;
        self.bytes -= event.bytes();
        Some(event)
    }
}
