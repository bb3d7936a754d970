//! Reads all of a topic's partitions, and gathers their messages into pieces.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{self, Consumer};
use super::decode::{Decoder, Messages};
use super::in_step::PartitionsInStep;
use super::monitor::{Monitor, Offsets, Standing, Survey};
use super::offsets::{ELSEWHERE, TopicMark};
use super::topic_id::topic_id;
use crate::catalog::{Bound, KafkaOptions};
use crate::connector::Journal;
use crate::connector::bookmark::Bookmark;
use crate::connector::pump::{self, Outbox};
use crate::connector::{Part, Piece, Request, Source};
use crate::error::{Error, Result};

/// How soon an idle reader notices a survey, or that its query has gone.
const POLL_TIME: Duration = Duration::from_millis(50);

/// Where `start` and `stop` are, as offsets. The cluster must answer.
fn find_start(inquirer: &Consumer, options: &KafkaOptions, journal: &Journal) -> Result<TopicMark> {
    let topic = &options.topic;
    let count = client::connect_consumer(inquirer, topic)?;
    let offsets = |bound| client::offsets_or_error(inquirer, topic, count, bound);
    let (id, next) = (topic_id(inquirer, &topic.name), offsets(options.start)?);
    let ends = offsets(options.stop.unwrap_or(Bound::Latest))?;
    if matches!(options.stop, Some(Bound::Time(stop)) if stop > chrono::Utc::now().timestamp_millis()) {
        journal.warn(format!("`stop` is in the future, so topic `{}` is read only to where it now ends", topic.name));
    }
    Ok(TopicMark { id, next, ends })
}

pub(in crate::connector) fn starting_point(options: &KafkaOptions, journal: &Journal) -> Result<Bookmark> {
    Ok(Bookmark {
        topic: Some(find_start(&client::inquirer(&options.topic)?, options, journal)?),
        ..Bookmark::default()
    })
}

/// A reading that resumes `from` a checkpoint waits for the cluster for as long as it takes.
pub(in crate::connector) fn open(
    options: &KafkaOptions,
    continuous: bool,
    request: Request,
    from: Option<TopicMark>,
) -> Result<Box<dyn Source>> {
    let (topic, journal, is_resumed) = (options.topic.clone(), request.journal.clone(), from.is_some());
    let inquirer = client::inquirer(&topic)?;
    let (mut mark, part) = (from.map_or_else(|| find_start(&inquirer, options, &journal), Ok)?, request.part);
    mark.next
        .iter_mut()
        .enumerate()
        .filter(|(partition, _)| !part.has(*partition))
        .for_each(|(_, next)| *next = ELSEWHERE);
    let TopicMark { id, next: starts, ends } = mark.clone();
    let is_endless = continuous && options.stop.is_none();
    let standing = Arc::new(Standing {
        offsets: Mutex::new(Offsets { next: Vec::new(), ends: ends.clone(), seen: Instant::now() }),
        lag: journal.add_lag(),
        survey: Mutex::default(),
    });
    standing.update(|offsets| offsets.next.clone_from(&starts));
    let mut in_step = request.clock.clone().map(|clock| PartitionsInStep::new(clock, part));
    in_step
        .iter_mut()
        .for_each(|in_step| if is_resumed { drop(in_step.add_gate()) } else { in_step.grow_to(starts.len()) });
    let reader = Reader {
        in_step,
        part,
        consumer: client::reader(&topic)?,
        topic: topic.name.clone(),
        decoder: Arc::new(Decoder::new(options, request)?),
        standing: standing.clone(),
        is_endless,
        backlog: starts.iter().zip(&ends).map(|(start, end)| (end - start).max(0)).sum(),
        noted: starts.clone(),
        next: starts,
        first_ends: ends,
        awaited: None,
        answered: 0,
    };
    pump::spawn(is_endless, Bookmark { topic: Some(mark), ..Bookmark::default() }, move |outbox| {
        let (tether, mut reader) = (outbox.tether.clone(), reader);
        let monitor = Monitor { inquirer, topic, id, standing, journal };
        if is_resumed {
            reader.resume(monitor.await_topic(&tether)?.len());
        }
        crate::thread::spawn_thread("monitor", move || monitor.run(&tether))?;
        let outcome = reader.run(outbox);
        client::close_later(reader);
        outcome
    })
}

struct Reader {
    /// If there is an event time.
    in_step: Option<PartitionsInStep>,
    part: Part,
    consumer: Consumer,
    topic: String,
    decoder: Arc<Decoder>,
    standing: Arc<Standing>,
    is_endless: bool,
    /// By partition, the offset after the last one that was read or passed over.
    next: Vec<i64>,
    /// The same, as of the last piece that was sent.
    noted: Vec<i64>,
    /// Where the partitions ended when reading began. A finite read stops there.
    first_ends: Vec<i64>,
    backlog: i64,
    /// The survey whose ends will answer a question.
    awaited: Option<Survey>,
    answered: u64,
}

impl Reader {
    /// Partitions that were added meanwhile are read from their start, and hold the watermark before any other is read.
    fn resume(&mut self, partitions: usize) {
        self.grow_to(if self.is_endless { partitions } else { 0 });
    }

    fn grow_to(&mut self, partitions: usize) {
        for partition in self.next.len()..partitions {
            self.noted.push(*self.next.push_mut(if self.part.has(partition) { 0 } else { ELSEWHERE }));
        }
        self.in_step.iter_mut().for_each(|in_step| in_step.grow_to(self.next.len()));
    }

    /// What moves the bookmark past all that has been gathered of one partition, or of all.
    fn note(&mut self, only: Option<usize>) -> impl FnOnce(&mut Bookmark) + use<> {
        let moved = only.map_or(0..self.next.len(), |partition| partition..partition + 1);
        self.noted[moved.clone()].copy_from_slice(&self.next[moved]);
        let next = self.noted.clone();
        move |bookmark| {
            if let Some(topic) = &mut bookmark.topic {
                topic.next = next;
            }
        }
    }

    fn run(&mut self, outbox: &Outbox) -> Result<()> {
        let is_wanted = |&(partition, start): &(usize, i64)| {
            self.part.has(partition) && (self.is_endless || start < self.first_ends[partition])
        };
        client::assign(&self.consumer, &self.topic, self.next.iter().copied().enumerate().filter(is_wanted))?;
        while !outbox.tether.is_closed() && (self.is_endless || !self.has_reached(&self.first_ends)) {
            let batches = self.gather()?;
            if batches.is_empty() {
                self.pass_markers();
            }
            self.standing.update(|offsets| offsets.next.clone_from(&self.next));
            batches.into_iter().try_for_each(|messages| self.send(messages, outbox))?;
            if self.noted != self.next {
                outbox.edit(self.note(None))?;
            }
            self.keep_in_step();
            self.take_survey()?;
            if let Some(survey) = self.awaited.take() {
                self.pass_markers();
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
        let turn = self.in_step.as_ref().zip(messages.partition()).map(|(in_step, partition)| in_step.turn(partition));
        let edit = self.note(messages.partition().filter(|_| self.in_step.is_some()));
        let (decoder, rows, bytes) = (self.decoder.clone(), messages.len(), messages.bytes());
        let unread: i64 = self.next.iter().zip(&self.first_ends).map(|(next, end)| (end - next).max(0)).sum();
        let piece = Piece { rows, bytes, decode: Box::new(move || decoder.decode(&messages, turn)) };
        outbox.send(piece, 1.0 - unread as f64 / self.backlog.max(1) as f64, edit)
    }

    fn keep_in_step(&mut self) {
        let Some(in_step) = &mut self.in_step else { return };
        let (ends, seen) = match &*self.standing.offsets.lock() {
            offsets if self.is_endless => (offsets.ends.clone(), Some(offsets.seen)),
            _ => (self.first_ends.clone(), None),
        };
        in_step.report(&self.next, &ends, seen);
        in_step.hold_back_leaders(&self.consumer, &self.topic, &self.next, &ends);
    }

    fn has_reached(&self, ends: &[i64]) -> bool {
        self.next.iter().zip(ends).all(|(next, end)| next >= end)
    }

    /// Waits for one message, and takes those that are ready behind it. With an event time, a batch is of one partition.
    fn gather(&mut self) -> Result<Vec<Messages>> {
        let (mut batches, mut timeout) = (Vec::<Messages>::new(), POLL_TIME);
        while !Messages::are_full(&batches) {
            let Some(event) = self.consumer.poll(std::mem::take(&mut timeout)) else { break };
            let (partition, passed) = match event {
                Ok(message) => (message.partition() as usize, Ok(message)),
                Err(KafkaError::PartitionEOF(partition)) => (partition as usize, Err(())),
                Err(error) => {
                    self.check(&error)?;
                    continue;
                }
            };
            let (Some(next), first_end) =
                (self.next.get_mut(partition), self.first_ends.get(partition).copied().unwrap_or(0))
            else {
                continue;
            };
            let was_open = *next < first_end;
            match passed {
                Ok(message) if message.offset() >= *next && (self.is_endless || message.offset() < first_end) => {
                    *next = message.offset() + 1;
                    let takes_it = |batch: &Messages| self.in_step.is_none() || batch.partition() == Some(partition);
                    match batches.iter().rposition(takes_it) {
                        Some(at) => batches[at].push(&message),
                        None => batches.push_mut(Messages::default()).push(&message),
                    }
                }
                // A fetch can be repeated after a leader changes.
                Ok(message) if message.offset() < *next => {}
                // The last offsets may hold no message: compaction and transactions leave gaps.
                _ => *next = first_end.max(*next),
            }
            if !self.is_endless && was_open && *next >= first_end {
                let mut finished = TopicPartitionList::new();
                finished.add_partition(&self.topic, partition as i32);
                let _ = self.consumer.pause(&finished);
            }
        }
        Ok(batches)
    }

    /// A transaction's marker takes up an offset, which the consumer passes without a message.
    fn pass_markers(&mut self) {
        for place in self.consumer.position().iter().flat_map(TopicPartitionList::elements) {
            if let (Some(next), Offset::Offset(position)) =
                (self.next.get_mut(place.partition() as usize), place.offset())
            {
                *next = position.max(*next);
            }
        }
    }

    fn take_survey(&mut self) -> Result<()> {
        let Some(survey) = self.standing.survey.lock().take().transpose()?.filter(|_| self.is_endless) else {
            return Ok(());
        };
        let known = self.next.len();
        if survey.ends.len() > known {
            // Asking makes this client learn of the new partitions too.
            let _ = client::look_up(self.consumer.client(), &self.topic, client::REQUEST_TIME);
            let own = (known..survey.ends.len()).filter(|&partition| self.part.has(partition));
            client::assign(&self.consumer, &self.topic, own.map(|partition| (partition, 0)))?;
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
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                Err(self.lost_offsets(&reason))
            }
            Some(
                Code::TopicAuthorizationFailed
                | Code::BadCompression
                | Code::BadMessage
                | Code::InvalidMessage
                | Code::MessageSizeTooLarge
                | Code::NotImplemented
                | Code::Fatal,
            ) => Err(Error::new(format!("cannot read topic `{}`: {reason}", self.topic))),
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => {
                Err(Error::new(format!("cannot read topic `{}`: {reason}", self.topic)))
            }
            _ => Ok(()),
        }
    }

    fn lost_offsets(&self, reason: &str) -> Error {
        let bounds = |bound| client::offsets(&self.consumer, &self.topic, self.next.len(), bound).unwrap_or_default();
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
                    self.topic
                )
            }
            None => format!(
                "topic `{}` has lost offsets that were to be read, from {:?} by partition: {reason}",
                self.topic, self.next
            ),
        };
        Error::new(message).help("records were deleted before they were read, or the topic was created again")
    }
}
