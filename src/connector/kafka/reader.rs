//! Reads a topic's partitions, and gathers their messages into the entries of one log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use tokio::sync::Notify;

use super::chunk::Chunk;
use super::client;
use super::fetcher::{Fetched, Fetcher};
use super::in_step::{Leads, TimedPartitions};
use super::ingestion::{Demand, Ingestion};
use super::log::{Content, Entry, Span, Truncate};
use super::messages::{Envelope, Messages, framed_value};
use super::monitor::await_offsets;
use super::offsets::ELSEWHERE;
use super::subscription::TopicPartition;
use crate::catalog::Bound;
use crate::common::error::{Error, Result};
use crate::common::memory::Memory;
use crate::connector::task::blocking;
use crate::format::debezium::{LogPosition, is_truncate};

/// How soon an idle reader notices a new partition, or that one may be resumed.
const POLL_TIME: Duration = Duration::from_millis(50);
/// How long it keeps its consumer while other logs wait for one.
const TURN_TIME: Duration = Duration::from_secs(2);

pub(super) struct TopicReader {
    pub ingestion: Arc<Ingestion>,
    /// The number of its log, and the signal that this is no longer full.
    pub log: u64,
    pub has_room: Arc<Notify>,
    pub memory: Arc<Memory>,
    pub is_endless: bool,
    /// Where the partitions ended before this reader was given them. A finite read stops there.
    pub first_ends: Vec<i64>,
    /// By partition, the offset after the last one that was read or passed over.
    pub next: Vec<i64>,
    /// The mean size of the latest messages.
    pub message_bytes: usize,
}

/// What one turn of polling gave.
#[derive(Default)]
struct Gathered {
    batches: Vec<Messages>,
    /// Whether offsets that hold no message were passed.
    has_gap: bool,
    /// One message that comes after the batches, and may be a truncate event. It can take its schema to tell.
    suspect: Option<Messages>,
    /// One that the client does not retry, and that comes after them.
    error: Option<KafkaError>,
}

impl TopicReader {
    pub(super) async fn run(mut self) -> Result<()> {
        while !self.has_ended() {
            while self.ingestion.demand(self.log, 0)?.is_full {
                self.has_room.notified().await;
            }
            let permit = self.ingestion.consumers.clone().acquire_owned().await.ok();
            let (subscription, memory) = (self.ingestion.subscription().clone(), self.memory.clone());
            let consumer = Arc::new(blocking(move || Fetcher::new(&subscription, Some(&memory), permit)).await?);
            self.assign(&consumer, 0).await?;
            self.take_turn(&consumer).await?;
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        !self.is_endless && self.next.iter().zip(&self.first_ends).all(|(next, end)| next >= end)
    }

    fn first_end(&self, partition: usize) -> i64 {
        self.first_ends.get(partition).copied().unwrap_or(0)
    }

    fn stop(&self, partition: usize) -> i64 {
        if self.is_endless { ELSEWHERE } else { self.first_end(partition) }
    }

    /// Has the consumer read the partitions from number `first` on.
    async fn assign(&mut self, consumer: &Arc<Fetcher>, first: usize) -> Result<()> {
        self.leave_deleted_topics(consumer).await?;
        let starts = self.next.iter().copied().enumerate().skip(first);
        let starts: Vec<(usize, i64)> = starts.filter(|&(partition, start)| start < self.stop(partition)).collect();
        let (consumer, subscription) = (consumer.clone(), self.ingestion.subscription().clone());
        blocking(move || {
            if first > 0 {
                // Asking makes this client learn of the new partitions too.
                let name = Some(subscription.topic.name.as_str()).filter(|_| !subscription.is_pattern());
                let _ = consumer.fetch_metadata(name, client::REQUEST_TIME);
            }
            consumer.assign(&starts)
        })
        .await
    }

    /// Each follower finds out for itself whether it has missed anything of those.
    async fn leave_deleted_topics(&mut self, consumer: &Arc<Fetcher>) -> Result<()> {
        for (&number, _) in self.ingestion.subscription().gone().range(..self.next.len()) {
            if std::mem::replace(&mut self.next[number], ELSEWHERE) != ELSEWHERE {
                let consumer = consumer.clone();
                blocking(move || {
                    consumer.unassign(number);
                    Ok(())
                })
                .await?;
            }
        }
        Ok(())
    }

    /// Reads until the end, or until another log is to have a consumer instead.
    async fn take_turn(&mut self, consumer: &Arc<Fetcher>) -> Result<()> {
        let began = Instant::now();
        let mut leads = Leads::default();
        let mut has_read = false;
        while !self.has_ended() {
            let Demand { is_full, is_contested, topic_ends, pacer } =
                self.ingestion.demand(self.log, consumer.queued_bytes(self.message_bytes))?;
            // On a slow link, turns that ended before their first fetch would get nobody anywhere.
            let may_yield = has_read || is_full || self.next.iter().zip(&topic_ends).all(|(next, end)| next >= end);
            if is_contested && may_yield && began.elapsed() >= TURN_TIME {
                break;
            }
            if is_full {
                let _ = tokio::time::timeout(POLL_TIME, self.has_room.notified()).await;
                continue;
            }
            self.leave_deleted_topics(consumer).await?;
            if self.is_endless && topic_ends.len() > self.next.len() {
                self.grow_to(consumer, topic_ends.len()).await?;
            }
            if self.ingestion.has_event_time {
                let times = pacer.and_then(|pacer| pacer.progress.lock().timed.as_ref().map(TimedPartitions::times));
                let ends = if self.is_endless { &topic_ends } else { &self.first_ends };
                leads.hold_back(consumer, &times.unwrap_or_default(), &self.next, ends);
            }
            let before = self.next.clone();
            let mut gathered = self.gather(consumer);
            let error = gathered.error.take();
            has_read |= self.publish(before, gathered).await?;
            if let Some(error) = error {
                return Err(self.explain(consumer, &error).await);
            }
            if !self.has_ended() {
                consumer.ready(POLL_TIME).await;
            }
        }
        Ok(())
    }

    async fn grow_to(&mut self, consumer: &Arc<Fetcher>, partitions: usize) -> Result<()> {
        let known = self.next.len();
        let part = self.ingestion.part;
        self.next.extend((known..partitions).map(|partition| if part.has(partition) { 0 } else { ELSEWHERE }));
        self.ingestion.with_log(self.log, |log, _| log.grow(&self.next));
        self.assign(consumer, known).await
    }

    /// Adds entries for all that lies between the offsets `before` and the present ones. Tells whether there were any.
    async fn publish(
        &mut self,
        mut before: Vec<i64>,
        Gathered { batches, has_gap, suspect, .. }: Gathered,
    ) -> Result<bool> {
        let ingestion = &self.ingestion;
        let fetched = Instant::now();
        let mut entries = Vec::new();
        let mut add = |content, only: Option<usize>, next: &[i64]| {
            let partitions = only.map_or(0..next.len(), |partition| partition..partition + 1);
            let span = |partition: usize| {
                let from = std::mem::replace(&mut before[partition], next[partition]);
                (from < next[partition]).then_some(Span { partition, from, to: next[partition] })
            };
            let spans: Vec<Span> = partitions.filter_map(span).collect();
            if !spans.is_empty() {
                entries.push(Entry { content, spans, has_gap, fetched });
            }
        };
        for messages in batches {
            ingestion.format.fetch_schemas(&messages, |who, reason| ingestion.set_wait(who, reason)).await?;
            self.message_bytes = messages.bytes() / messages.len().max(1);
            let only = messages.partition().filter(|_| ingestion.has_event_time);
            add(Content::Messages(Chunk::new(messages)), only, &self.next);
        }
        add(Content::Nothing, None, &self.next);
        if let Some(message) = suspect {
            ingestion.format.fetch_schemas(&message, |who, reason| ingestion.set_wait(who, reason)).await?;
            let Envelope { partition, offset, millis, .. } = message.envelopes[0];
            let event = ingestion.format.outline(message.part(&message.envelopes[0].value).unwrap_or_default());
            let content = match is_truncate(&event) {
                true => {
                    let firsts = match self.next.len() {
                        1 => Vec::new(),
                        partitions => await_offsets(ingestion, partitions, Bound::Earliest).await?,
                    };
                    Content::Truncate(Truncate { partition, position: LogPosition::of(&event, millis), firsts })
                }
                false => Content::Messages(Chunk::new(message)),
            };
            self.next[partition] = offset + 1;
            add(content, Some(partition), &self.next);
        }
        let has_entries = !entries.is_empty();
        if has_entries {
            ingestion.publish(self.log, entries);
        }
        Ok(has_entries)
    }

    /// Takes the messages that are ready. With an event time, a batch is of one partition.
    fn gather(&mut self, consumer: &Fetcher) -> Gathered {
        let mut gathered = Gathered::default();
        let (format, is_by_partition) = (self.ingestion.format.clone(), self.ingestion.has_event_time);
        let keeps_headers = format.reads_headers();
        while !Messages::are_full(&gathered.batches) {
            let Some(event) = consumer.poll(Duration::ZERO) else { break };
            let (partition, message) = match event {
                Fetched::Message(partition, message) => (partition, Some(message)),
                Fetched::End(partition) => (partition, None),
                // librdkafka retries these, and the monitor tells of the wait.
                Fetched::Error(error) if client::is_passing(&error) => continue,
                Fetched::Error(error) => {
                    gathered.error = Some(error);
                    return gathered;
                }
            };
            let (first_end, stop) = (self.first_end(partition), self.stop(partition));
            let Some(next) = self.next.get_mut(partition) else { continue };
            let was_open = *next < stop;
            match message {
                Some(message) if (*next..stop).contains(&message.offset()) => {
                    gathered.has_gap |= message.offset() > *next;
                    if format.has_truncates() && framed_value(&message).is_some_and(|event| format.may_truncate(&event))
                    {
                        gathered.suspect.insert(Messages::default()).push(partition, &message, keeps_headers);
                        return gathered;
                    }
                    *next = message.offset() + 1;
                    let takes_it = |batch: &Messages| !is_by_partition || batch.partition() == Some(partition);
                    match gathered.batches.iter().rposition(takes_it) {
                        Some(at) => gathered.batches[at].push(partition, &message, keeps_headers),
                        None => gathered.batches.push_mut(Messages::default()).push(partition, &message, keeps_headers),
                    }
                }
                // A fetch can be repeated after a leader changes.
                Some(message) if message.offset() < *next => {}
                // The last offsets may hold no message: compaction and transactions leave gaps.
                _ => {
                    gathered.has_gap |= *next < first_end;
                    *next = first_end.max(*next);
                }
            }
            if was_open && *next >= stop {
                consumer.set_paused(partition, true);
            }
        }
        gathered.has_gap |= self.pass_markers(consumer);
        gathered
    }

    /// A transaction's marker takes up an offset, which the consumer passes without a message. The offset must pass it
    /// too, or it would look like a lost record once it is deleted. Tells whether there was one.
    fn pass_markers(&mut self, consumer: &Fetcher) -> bool {
        let mut has_moved = false;
        for (partition, position) in consumer.positions() {
            if let Some(next) = self.next.get_mut(partition).filter(|next| position > **next) {
                *next = position;
                has_moved = true;
            }
        }
        has_moved
    }

    async fn explain(&self, consumer: &Fetcher, error: &KafkaError) -> Error {
        let reason = consumer.context().last_reason().unwrap_or_else(|| error.to_string());
        if !client::is_out_of_range(error) {
            return Error::new(format!("cannot read topic `{}`: {reason}", self.ingestion.topic().name));
        }
        let (ingestion, next) = (self.ingestion.clone(), self.next.clone());
        blocking(move || Ok(lost_offsets(&ingestion, &next, &reason))).await.unwrap_or_else(|error| error)
    }
}

fn lost_offsets(ingestion: &Ingestion, next: &[i64], reason: &str) -> Error {
    let name = &ingestion.topic().name;
    let bounds = |bound| ingestion.subscription().offsets(&ingestion.inquirer, next.len(), bound).unwrap_or_default();
    let held = bounds(Bound::Earliest).into_iter().zip(bounds(Bound::Latest));
    let lost = next
        .iter()
        .zip(held)
        .enumerate()
        .find(|(_, (next, (first, end)))| **next != ELSEWHERE && !(first..=end).contains(next));
    let message = match lost {
        Some((number, (next, (first, end)))) => {
            let TopicPartition { topic, partition, .. } = ingestion.subscription().partition(number);
            format!(
                "topic `{topic}`, partition {partition}: offset {next} is gone; it now starts at {first} and ends at {end}"
            )
        }
        None => format!("topic `{name}` has lost offsets that were to be read, from {next:?} by partition: {reason}"),
    };
    Error::new(message).help("records were deleted before they were read, or the topic was created again")
}
