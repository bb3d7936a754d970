//! What a tailer of files gives: to its one query, or to the [log](super::log) that several read.

use std::sync::Arc;

use crate::common::error::Result;
use crate::connector::file::records::Slice;
use crate::connector::partitions::Signal;
use crate::connector::pump::{Outbox, PIECES_AHEAD};
use crate::connector::source_offset::{SharedMark, SourceOffset};
use crate::connector::{Request, StreamClock};

const EVENTS_AT_A_TIME: usize = 1024;

/// Says where the file with this number now is, or that it is forgotten.
#[derive(Clone)]
pub(super) struct Move(pub u32, pub Option<SharedMark>);

impl Move {
    pub(super) fn apply(self, source_offset: &mut SourceOffset) {
        match self {
            Self(number, Some(mark)) => {
                source_offset.partitions = source_offset.partitions.max(mark.partition);
                source_offset.files.insert(number, mark);
            }
            Self(number, None) => drop(source_offset.files.remove(&number)),
        }
    }
}

pub(super) enum Event<R = Slice> {
    Records(R, Move),
    Move(Move),
    Answer(u64),
    /// What the tailer has told its clock. A query's own tailer tells that query's clock.
    Signal(Signal),
}

pub(super) enum Output {
    Own(Outbox, Arc<Request>),
    Shared(Recording),
}

/// The events of one step.
#[derive(Default)]
pub(super) struct Recording {
    pub asked: u64,
    pub clock: Option<StreamClock>,
    events: Vec<Event>,
    slices: usize,
}

impl Recording {
    pub(super) fn new(clock: Option<StreamClock>) -> Self {
        Self { clock, ..Self::default() }
    }

    fn note_signals(&mut self) {
        self.events.extend(self.clock.iter().flat_map(StreamClock::take_signals).map(Event::Signal));
    }

    pub(super) fn take(&mut self) -> Vec<Event> {
        self.note_signals();
        self.slices = 0;
        std::mem::take(&mut self.events)
    }
}

impl Output {
    pub(super) fn is_endless(&self) -> bool {
        match self {
            Self::Own(outbox, _) => outbox.tether.is_endless(),
            Self::Shared(_) => true,
        }
    }

    /// The latest question.
    pub(super) fn asked(&self) -> u64 {
        match self {
            Self::Own(outbox, _) => outbox.tether.asked(),
            Self::Shared(recording) => recording.asked,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        match self {
            Self::Own(outbox, _) => outbox.is_full(),
            Self::Shared(recording) => recording.slices >= PIECES_AHEAD || recording.events.len() >= EVENTS_AT_A_TIME,
        }
    }

    pub(super) fn send(&mut self, event: Event) -> Result<()> {
        match (self, event) {
            (Self::Shared(recording), event) => {
                recording.note_signals();
                recording.slices += usize::from(matches!(event, Event::Records(..)));
                recording.events.push(event);
                Ok(())
            }
            (Self::Own(outbox, request), Event::Records(slice, moved)) => {
                outbox.send(slice.into_piece(request), 0.999, |source_offset| moved.apply(source_offset))
            }
            (Self::Own(outbox, _), Event::Move(moved)) => outbox.edit(|source_offset| moved.apply(source_offset)),
            (Self::Own(outbox, _), Event::Answer(question)) => outbox.answer(question),
            (Self::Own(..), Event::Signal(_)) => Ok(()),
        }
    }
}
