//! What the ingestion of some files has read, kept until the queries that follow it have taken it.
//!
//! The ingestion stays a few chunks ahead of the fastest of them. One that lags that by more than the log's share of
//! memory loses its place, and so holds up nobody.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::chunk::Chunk;
use super::output::{Event, Move};
use crate::connector::partitions::{PartitionId, Signal};
use crate::connector::pump::PIECES_AHEAD;
use crate::connector::{Piece, Request, SourceOffset, Tether};

/// One query's place in a log.
pub(super) struct Subscriber {
    request: Arc<Request>,
    tether: Arc<Tether>,
    /// The number of the next event to take, and how many chunks come before that.
    next: u64,
    pub chunks: i64,
    /// The last question that it asked, and those that await answers, each after the ingestion's number for it.
    asked: u64,
    questions: VecDeque<(u64, u64)>,
    /// Its clock's numbers for the ingestion's partitions, and the last that it has used.
    partitions: HashMap<PartitionId, PartitionId>,
    last_partition: PartitionId,
}

impl Subscriber {
    pub(super) fn new(
        request: &Arc<Request>,
        tether: &Arc<Tether>,
        partitions: HashMap<PartitionId, PartitionId>,
        last_partition: PartitionId,
    ) -> Self {
        Self {
            request: request.clone(),
            tether: tether.clone(),
            next: 0,
            chunks: 0,
            asked: 0,
            questions: VecDeque::new(),
            partitions,
            last_partition,
        }
    }

    /// Partition 0 is the gate, or in a mark none.
    fn own_partition(&mut self, shared: PartitionId) -> PartitionId {
        if shared == 0 {
            return 0;
        }
        *self.partitions.entry(shared).or_insert_with(|| {
            self.last_partition = self.request.part.number_after(self.last_partition);
            self.last_partition
        })
    }

    pub(super) fn apply(&mut self, Move(number, mut mark): Move, source_offset: &mut SourceOffset) {
        if let Some(mark) = &mut mark {
            let own = self.own_partition(mark.partition);
            if own != mark.partition {
                mark.partition = own;
            }
        }
        Move(number, mark).apply(source_offset);
    }

    fn hear(&mut self, signal: &Signal) {
        let mut own = signal.clone();
        if let Signal::Added { id, .. } | Signal::AtEnd(id, _) | Signal::Ended(id) = &mut own {
            *id = self.own_partition(*id);
        }
        if let Signal::Ended(id) = signal {
            self.partitions.remove(id);
        }
        if let Some(clock) = &self.request.clock {
            clock.signal(own);
        }
    }

    fn answer(&mut self, answered: u64) {
        while let Some((_, own)) = self.questions.pop_front_if(|(shared, _)| *shared <= answered) {
            self.tether.answer(own);
        }
    }
}

pub(super) enum Taken {
    Piece(Piece),
    Nothing,
    /// It has lagged too far, or the ingestion has stopped.
    Detached,
}

#[derive(Default)]
pub(super) struct Log {
    /// Each with the bytes of all that came before it.
    events: VecDeque<(usize, Event<Arc<Chunk>>)>,
    /// The number of the first of those.
    first: u64,
    pushed_bytes: usize,
    pushed_chunks: i64,
    pub subscribers: HashMap<u64, Subscriber>,
    asked: u64,
    /// Whether nothing more will come.
    pub is_closed: bool,
}

impl Log {
    fn end(&self) -> u64 {
        self.first + self.events.len() as u64
    }

    pub(super) fn add(&mut self, number: u64, subscriber: Subscriber) {
        self.subscribers.insert(number, Subscriber { next: self.end(), chunks: self.pushed_chunks, ..subscriber });
    }

    pub(super) fn is_full(&self) -> bool {
        self.subscribers.values().all(|subscriber| self.pushed_chunks - subscriber.chunks >= PIECES_AHEAD as i64)
    }

    /// Takes up the subscribers' new questions as one, and gives the latest.
    pub(super) fn gather_questions(&mut self) -> u64 {
        let question = self.asked + 1;
        for subscriber in self.subscribers.values_mut() {
            let asked = subscriber.tether.asked();
            if std::mem::replace(&mut subscriber.asked, asked) < asked && !subscriber.tether.has_answered(asked) {
                subscriber.questions.push_back((question, asked));
                self.asked = question;
            }
        }
        self.asked
    }

    pub(super) fn warn(&self, warning: &str) {
        for subscriber in self.subscribers.values() {
            subscriber.request.diagnostics.warn(warning.to_owned());
        }
    }

    pub(super) fn push(&mut self, event: Event<Arc<Chunk>>) {
        let before = self.pushed_bytes;
        self.pushed_bytes += size_of_val(&event);
        if let Event::Records(chunk, _) = &event {
            // For its text, and as much again for its values.
            self.pushed_bytes += 2 * chunk.bytes;
            self.pushed_chunks += 1;
        }
        if let Event::Records(_, Move(_, Some(mark))) | Event::Move(Move(_, Some(mark))) = &event {
            self.pushed_bytes += mark.bytes();
        }
        self.events.push_back((before, event));
    }

    /// Wakes the subscribers that have something to take. Each round has signals, so those are passed on without that.
    pub(super) fn tell_subscribers(&mut self) {
        let end = self.end();
        for subscriber in self.subscribers.values_mut() {
            while let Some((_, Event::Signal(signal))) = self.events.get((subscriber.next - self.first) as usize) {
                subscriber.hear(signal);
                subscriber.next += 1;
            }
            if subscriber.next < end || self.is_closed {
                subscriber.tether.tell_news();
            }
        }
    }

    /// Drops what all have taken, and the subscribers that lag by more than `most_bytes`.
    pub(super) fn trim(&mut self, most_bytes: usize) {
        let places = || self.subscribers.values().map(|subscriber| subscriber.next);
        let slowest = places().min().unwrap_or(self.end());
        let fastest = places().max().unwrap_or(self.end());
        let taken_bytes = self.events.get((fastest - self.first) as usize).map_or(self.pushed_bytes, |(at, _)| *at);
        while self.events.pop_front_if(|(at, _)| self.first < slowest || taken_bytes - *at > most_bytes).is_some() {
            self.first += 1;
        }
        for (_, detached) in self.subscribers.extract_if(|_, subscriber| subscriber.next < self.first) {
            detached.tether.tell_news();
        }
    }

    /// Moves a subscriber and its offset past its next chunk or, if it `is_stopped`, up to that.
    pub(super) fn take(&mut self, number: u64, source_offset: &mut SourceOffset, is_stopped: bool) -> Taken {
        let Some(subscriber) = self.subscribers.get_mut(&number) else { return Taken::Detached };
        while let Some((_, event)) = self.events.get((subscriber.next - self.first) as usize) {
            match event {
                Event::Records(..) if is_stopped => return Taken::Nothing,
                Event::Records(chunk, moved) => {
                    subscriber.next += 1;
                    subscriber.chunks += 1;
                    subscriber.apply(moved.clone(), source_offset);
                    let partition = chunk.partition.map(|shared| subscriber.own_partition(shared));
                    let turn = subscriber.request.clock.as_ref().zip(partition).map(|(of, id)| of.partition(id).turn());
                    return Taken::Piece(chunk.piece_for(&subscriber.request, turn));
                }
                Event::Move(moved) => subscriber.apply(moved.clone(), source_offset),
                Event::Answer(question) => subscriber.answer(*question),
                Event::Signal(signal) => subscriber.hear(signal),
            }
            subscriber.next += 1;
        }
        if self.is_closed { Taken::Detached } else { Taken::Nothing }
    }
}
