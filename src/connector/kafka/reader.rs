//! Reads a topic's partitions, and gathers their messages into pieces.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client;
use super::compaction::{Compaction, patiently};
use super::decode::Decoder;
use super::fetcher::Fetcher;
use super::in_step::PartitionsInStep;
use super::messages::Messages;
use super::monitor::{Standing, Survey};
use super::offsets::ELSEWHERE;
use super::truncation::Truncations;
use crate::catalog::{Bound, Topic};
use crate::change::TRUNCATE;
use crate::connector::Part;
use crate::connector::bookmark::Bookmark;
use crate::connector::pump::Outbox;
use crate::error::{Error, Result};
use crate::format::debezium::{LogPosition, is_truncate};

/// How soon an idle reader notices a survey, or that its query has gone.
const POLL_TIME: Duration = Duration::from_millis(50);

pub(super) struct Reader {
    /// If there is an event time.
    pub in_step: Option<PartitionsInStep>,
    /// If a tombstone deletes a row.
    pub compaction: Option<Compaction>,
    /// If the messages are Debezium's.
    pub truncations: Option<Truncations>,
    pub part: Part,
    pub consumer: Arc<Fetcher>,
    pub topic: Topic,
    pub decoder: Arc<Decoder>,
    pub standing: Arc<Standing>,
    pub is_endless: bool,
    /// By partition, where reading first began.
    pub starts: Vec<i64>,
    /// By partition, the offset after the last one that was read or passed over.
    pub next: Vec<i64>,
    /// The same, as of the last piece that was sent.
    pub noted: Vec<i64>,
    /// Where the partitions ended before this reader was given them. A finite read stops there.
    pub first_ends: Vec<i64>,
    pub backlog: i64,
    /// The survey whose ends will answer a question.
    pub awaited: Option<Survey>,
    pub answered: u64,
}

/// What one turn of polling gave.
#[derive(Default)]
struct Gathered {
    batches: Vec<Messages>,
    /// Whether offsets that hold no message were passed.
    has_gap: bool,
    /// A truncate event that comes after the batches.
    truncate: Option<Truncate>,
}

struct Truncate {
    partition: usize,
    offset: i64,
    position: LogPosition,
}

impl Reader {
    /// Partitions that were added meanwhile are read from their start, and hold the watermark before any other is read.
    pub(super) fn resume(&mut self, ends: Vec<i64>) {
        if self.is_endless {
            self.first_ends = ends;
            self.backlog = self.unread();
        }
        self.grow_to(if self.is_endless { self.first_ends.len() } else { 0 });
    }

    pub(super) fn unread(&self) -> i64 {
        self.next.iter().zip(&self.first_ends).map(|(next, end)| (end - next).max(0)).sum()
    }

    fn progress(&self) -> f64 {
        (1.0 - self.unread() as f64 / self.backlog.max(1) as f64).max(0.0)
    }

    fn grow_to(&mut self, partitions: usize) {
        for partition in self.next.len()..partitions {
            self.noted.push(*self.next.push_mut(if self.part.has(partition) { 0 } else { ELSEWHERE }));
        }
        self.starts.resize(self.next.len(), 0);
        if let Some(in_step) = &mut self.in_step {
            in_step.grow_to(self.next.len());
        }
    }

    /// What moves the bookmark past all that has been gathered of one partition, or of all.
    fn note(&mut self, only: Option<usize>) -> impl FnOnce(&mut Bookmark) + use<> {
        let moved = only.map_or(0..self.next.len(), |partition| partition..partition + 1);
        self.noted[moved.clone()].copy_from_slice(&self.next[moved]);
        let next = self.noted.clone();
        let current_at = self.compaction.as_ref().map(Compaction::current_at);
        let truncations = self.truncations.as_ref().map(Truncations::latest);
        move |bookmark| {
            if let Some(topic) = &mut bookmark.topic {
                topic.next = next;
                topic.current_at = current_at.unwrap_or(topic.current_at);
                topic.truncations = truncations.unwrap_or_default();
            }
        }
    }

    fn assign(&self) -> Result<()> {
        *self.standing.fetcher.lock() = Arc::downgrade(&self.consumer);
        let is_wanted = |&(partition, start): &(usize, i64)| {
            self.part.has(partition) && (self.is_endless || start < self.first_ends[partition])
        };
        client::assign(&self.consumer, &self.topic.name, self.next.iter().copied().enumerate().filter(is_wanted))
    }

    pub(super) fn run(&mut self, outbox: &Outbox) -> Result<()> {
        self.assign()?;
        while !outbox.tether.is_closed() && (self.is_endless || !self.has_reached(&self.first_ends)) {
            let Gathered { batches, has_gap, truncate } = self.gather()?;
            let progress = self.progress();
            if let Some(compaction) = self.compaction.as_mut().filter(|_| has_gap) {
                compaction.mind_gap(&self.starts, progress, outbox)?;
            }
            batches.into_iter().try_for_each(|messages| self.send(messages, outbox))?;
            if let Some(truncate) = truncate {
                self.truncate(&truncate, outbox)?;
            }
            self.standing.update(|offsets| offsets.next.clone_from(&self.next));
            if let Some(compaction) = &mut self.compaction {
                let offsets = self.standing.offsets.lock();
                compaction.note_progress(&self.next, &offsets.ends, offsets.seen);
            }
            // Before any answer, so that a checkpoint after a WAIT is past all that the topic held.
            if self.noted != self.next {
                outbox.edit(self.note(None))?;
            }
            self.keep_in_step();
            self.take_survey()?;
            if let Some(survey) = self.awaited.take() {
                if self.has_reached(&survey.ends) {
                    outbox.answer(survey.question)?;
                    self.answered = survey.question;
                } else {
                    self.awaited = Some(survey);
                }
            }
        }
        Ok(())
    }

    fn send(&mut self, messages: Messages, outbox: &Outbox) -> Result<()> {
        self.decoder.fetch_schemas(&messages, &outbox.tether)?;
        if let Some(truncations) = self.truncations.as_mut().filter(|_| self.next.len() > 1) {
            for (partition, position) in messages.last_positions() {
                truncations.note(partition, self.next[partition], position);
            }
        }
        let floor = self.truncations.as_ref().and_then(Truncations::floor);
        let turn = self.in_step.as_ref().zip(messages.partition()).map(|(in_step, partition)| in_step.turn(partition));
        let edit = self.note(messages.partition().filter(|_| self.in_step.is_some()));
        let decoder = self.decoder.clone();
        let piece = self.consumer.piece_of(messages, move |messages| decoder.decode(messages, floor, turn));
        outbox.send(piece, self.progress(), edit)
    }

    /// Empties the stream, and goes back in each other partition to before the truncate.
    fn truncate(&mut self, truncate: &Truncate, outbox: &Outbox) -> Result<()> {
        self.next[truncate.partition] = truncate.offset + 1;
        if let Some(truncations) = self.truncations.as_mut().filter(|_| self.next.len() > 1) {
            if !truncations.is_news(&truncate.position) {
                return Ok(());
            }
            let back = |(partition, &next): (usize, &i64)| match partition == truncate.partition {
                true => next,
                false => {
                    truncations.offset_before(partition, &truncate.position).unwrap_or(self.starts[partition]).min(next)
                }
            };
            let mut rewound: Vec<i64> = self.next.iter().enumerate().map(back).collect();
            let goes_back = rewound != self.next;
            if goes_back {
                // What was fetched ahead goes with the old client.
                client::close_later(std::mem::replace(&mut self.consumer, Fetcher::new(&self.topic)?));
                let firsts = patiently(&outbox.tether, || {
                    client::offsets(&self.consumer, &self.topic.name, rewound.len(), Bound::Earliest)
                })?;
                for ((rewound, first), &next) in rewound.iter_mut().zip(firsts).zip(&self.next) {
                    *rewound = first.clamp(*rewound, next);
                }
            }
            truncations.apply(truncate.position, &rewound);
            self.next = rewound;
            if goes_back {
                self.assign()?;
            }
        }
        let edit = self.note(None);
        outbox.send(self.decoder.directive(TRUNCATE), self.progress(), edit)
    }

    fn keep_in_step(&mut self) {
        let Some(in_step) = &mut self.in_step else { return };
        let (ends, seen) = match &*self.standing.offsets.lock() {
            offsets if self.is_endless => (offsets.ends.clone(), Some(offsets.seen)),
            _ => (self.first_ends.clone(), None),
        };
        in_step.report(&self.next, &ends, seen);
        in_step.hold_back_leaders(&self.consumer, &self.topic.name, &self.next, &ends);
    }

    fn has_reached(&self, ends: &[i64]) -> bool {
        self.next.iter().zip(ends).all(|(next, end)| next >= end)
    }

    /// Waits for one message, and takes those that are ready behind it. With an event time, a batch is of one partition.
    fn gather(&mut self) -> Result<Gathered> {
        let mut gathered = Gathered::default();
        let mut timeout = POLL_TIME;
        while !Messages::are_full(&gathered.batches) {
            let Some(event) = self.consumer.poll(std::mem::take(&mut timeout)) else { break };
            let (partition, message) = match event {
                Ok(message) => (message.partition() as usize, Some(message)),
                Err(KafkaError::PartitionEOF(partition)) => (partition as usize, None),
                Err(error) => {
                    self.check(&error)?;
                    continue;
                }
            };
            let first_end = self.first_ends.get(partition).copied().unwrap_or(0);
            let Some(next) = self.next.get_mut(partition) else { continue };
            let was_open = *next < first_end;
            match message {
                Some(message) if message.offset() >= *next && (self.is_endless || message.offset() < first_end) => {
                    gathered.has_gap |= message.offset() > *next;
                    if let Some(event) =
                        message.payload().filter(|event| self.truncations.is_some() && is_truncate(event))
                    {
                        let position = LogPosition::of(event, message.timestamp().to_millis());
                        gathered.truncate = Some(Truncate { partition, offset: message.offset(), position });
                        break;
                    }
                    *next = message.offset() + 1;
                    let takes_it = |batch: &Messages| self.in_step.is_none() || batch.partition() == Some(partition);
                    match gathered.batches.iter().rposition(takes_it) {
                        Some(at) => gathered.batches[at].push(&message),
                        None => gathered.batches.push_mut(Messages::default()).push(&message),
                    }
                }
                // A fetch can be repeated after a leader changes.
                Some(message) if message.offset() < *next => {}
                // The last offsets may hold no message: compaction and transactions leave gaps.
                _ => {
                    gathered.has_gap |= was_open;
                    *next = first_end.max(*next);
                }
            }
            if !self.is_endless && was_open && *next >= first_end {
                let mut finished = TopicPartitionList::new();
                finished.add_partition(&self.topic.name, partition as i32);
                let _ = self.consumer.pause(&finished);
            }
        }
        // The consumer is past a truncate that the reader is not past yet.
        if gathered.truncate.is_none() && (self.awaited.is_some() || !Messages::are_full(&gathered.batches)) {
            gathered.has_gap |= self.pass_markers();
        }
        Ok(gathered)
    }

    /// A transaction's marker takes up an offset, which the consumer passes without a message. The bookmark must pass it
    /// too, or it would look like a lost record once it is deleted. Tells whether there was one.
    fn pass_markers(&mut self) -> bool {
        let mut has_moved = false;
        for place in self.consumer.position().iter().flat_map(TopicPartitionList::elements) {
            if let (Some(next), Offset::Offset(position)) =
                (self.next.get_mut(place.partition() as usize), place.offset())
                && position > *next
            {
                *next = position;
                has_moved = true;
            }
        }
        has_moved
    }

    fn take_survey(&mut self) -> Result<()> {
        let Some(survey) = self.standing.survey.lock().take().transpose()?.filter(|_| self.is_endless) else {
            return Ok(());
        };
        let known = self.next.len();
        if survey.ends.len() > known {
            // Asking makes this client learn of the new partitions too.
            let _ = client::look_up(self.consumer.client(), &self.topic.name, client::REQUEST_TIME);
            let own = (known..survey.ends.len()).filter(|&partition| self.part.has(partition));
            client::assign(&self.consumer, &self.topic.name, own.map(|partition| (partition, 0)))?;
            self.grow_to(survey.ends.len());
        }
        if survey.question > self.answered && self.awaited.is_none() {
            self.awaited = Some(survey);
        }
        Ok(())
    }

    /// librdkafka retries whatever can pass, and the monitor tells of the wait.
    fn check(&self, error: &KafkaError) -> Result<()> {
        let reason = self.consumer.context().last_reason().unwrap_or_else(|| error.to_string());
        if client::is_passing(error) {
            Ok(())
        } else if client::is_out_of_range(error) {
            Err(self.lost_offsets(&reason))
        } else {
            Err(Error::new(format!("cannot read topic `{}`: {reason}", self.topic.name)))
        }
    }

    fn lost_offsets(&self, reason: &str) -> Error {
        let bounds =
            |bound| client::offsets(&self.consumer, &self.topic.name, self.next.len(), bound).unwrap_or_default();
        let held = bounds(Bound::Earliest).into_iter().zip(bounds(Bound::Latest));
        let lost = self
            .next
            .iter()
            .zip(held)
            .enumerate()
            .find(|(_, (next, (first, end)))| **next != ELSEWHERE && !(first..=end).contains(next));
        let message = match lost {
            Some((partition, (next, (first, end)))) => {
                format!(
                    "topic `{}`, partition {partition}: offset {next} is gone; it now starts at {first} and ends at {end}",
                    self.topic.name
                )
            }
            None => format!(
                "topic `{}` has lost offsets that were to be read, from {:?} by partition: {reason}",
                self.topic.name, self.next
            ),
        };
        Error::new(message).help("records were deleted before they were read, or the topic was created again")
    }
}
