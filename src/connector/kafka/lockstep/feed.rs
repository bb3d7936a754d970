//! Fetches a member's topic into its lanes, and the transaction topic into the log.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;

use super::lane::{Event, Lane, LaneState};
use super::link::Link;
use super::log::Log;
use super::member::Member;
use crate::common::error::{Error, Result};
use crate::common::memory::Memory;
use crate::connector::Diagnostics;
use crate::connector::kafka::client;
use crate::connector::kafka::fetcher::{Fetched, Fetcher};
use crate::connector::kafka::messages::Messages;
use crate::connector::kafka::topic_format::TopicFormat;
use crate::connector::task::blocking;
use crate::format::debezium::{Boundary, LogPosition, Outline, Role, TableName};

/// So much is fetched ahead though nothing waits for it. It is also the least that a lane may hold.
const AHEAD_BYTES: usize = 1 << 20;

pub(super) struct Feed {
    format: Arc<TopicFormat>,
    pub consumer: Arc<Fetcher>,
    partitions: Vec<Partition>,
    /// The mean size of the latest messages.
    message_bytes: usize,
    /// The raw text of the table that the last event named.
    table: [Option<String>; 3],
}

struct Partition {
    next: i64,
    /// Where it ended before the consumer was given it.
    first_end: i64,
    is_paused: bool,
}

impl Feed {
    pub(super) async fn open(format: &Arc<TopicFormat>, memory: &Arc<Memory>) -> Result<Self> {
        let (subscription, memory) = (format.subscription.clone(), memory.clone());
        let consumer = Arc::new(blocking(move || Fetcher::new(&subscription, Some(&memory), None)).await?);
        Ok(Self {
            format: format.clone(),
            consumer,
            partitions: Vec::new(),
            message_bytes: 0,
            table: Default::default(),
        })
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.consumer.queued_bytes(self.message_bytes)
    }

    /// Has it read the partitions that it does not yet, from `starts`.
    pub(super) async fn assign(&mut self, starts: &[i64], ends: &[i64]) -> Result<()> {
        let new: Vec<(usize, i64)> = starts.iter().copied().enumerate().skip(self.partitions.len()).collect();
        if new.is_empty() {
            return Ok(());
        }
        let first_end = |partition: usize| ends.get(partition).copied().unwrap_or(0);
        let added =
            new.iter().map(|&(partition, next)| Partition { next, first_end: first_end(partition), is_paused: false });
        let has_grown = !self.partitions.is_empty();
        self.partitions.extend(added);
        let (consumer, subscription) = (self.consumer.clone(), self.format.subscription.clone());
        blocking(move || {
            if has_grown {
                // Asking makes this client learn of the new partitions too.
                let _ = subscription.look_up(&consumer, client::REQUEST_TIME);
            }
            consumer.assign(&new)
        })
        .await
    }

    /// The messages that are ready, once their schemas are known.
    async fn poll(&mut self, diagnostics: &Diagnostics) -> Result<Arc<Messages>> {
        let messages = self.gather()?;
        self.format.fetch_schemas(&messages, |who, reason| diagnostics.set_wait(who, reason)).await?;
        Ok(Arc::new(messages))
    }

    fn gather(&mut self) -> Result<Messages> {
        let mut batch = [Messages::default()];
        while !Messages::are_full(&batch) {
            match self.consumer.poll(Duration::ZERO) {
                None => break,
                // A fetch can be repeated after a leader changes.
                Some(Fetched::Message(number, message)) => {
                    if let Some(partition) = self.partitions.get_mut(number).filter(|own| message.offset() >= own.next)
                    {
                        partition.next = message.offset() + 1;
                        batch[0].push(number, &message, self.format.reads_headers());
                    }
                }
                // The last offsets may hold no message: compaction and transactions leave gaps.
                Some(Fetched::End(number)) => {
                    if let Some(partition) = self.partitions.get_mut(number) {
                        partition.next = partition.next.max(partition.first_end);
                    }
                }
                Some(Fetched::Error(error)) if client::is_passing(&error) => {}
                Some(Fetched::Error(error)) => return Err(self.explain(&error)),
            }
        }
        for (number, position) in self.consumer.positions() {
            if let Some(partition) = self.partitions.get_mut(number) {
                partition.next = partition.next.max(position);
            }
        }
        let [mut messages] = batch;
        messages.compact();
        self.message_bytes = messages.bytes().checked_div(messages.len()).unwrap_or(self.message_bytes);
        Ok(messages)
    }

    fn explain(&self, error: &rdkafka::error::KafkaError) -> Error {
        let name = &self.format.options.topic.name;
        let reason = self.consumer.context().last_reason().unwrap_or_else(|| error.to_string());
        if !client::is_out_of_range(error) {
            return Error::new(format!("cannot read topic `{name}`: {reason}"));
        }
        let next: Vec<i64> = self.partitions.iter().map(|partition| partition.next).collect();
        Error::new(format!(
            "topic `{name}` has lost offsets that were to be read, from {next:?} by partition: {reason}"
        ))
        .help("records were deleted before they were read, or the topic was created again")
    }

    /// Tells whether anything came.
    pub(super) async fn fill_log(&mut self, log: &mut Log, diagnostics: &Diagnostics) -> Result<bool> {
        let messages = self.poll(diagnostics).await?;
        for (number, record) in messages.values() {
            let envelope = &messages.envelopes[number as usize];
            let boundary = Boundary::parse(&self.format.outline(record)).ok_or_else(|| {
                let place = format!("{}, offset {}", self.format.source, envelope.offset);
                Error::new(format!("{place}: the record is not the BEGIN or the END of a transaction"))
                    .help("`transaction_topic` names Debezium's <topic.prefix>.transaction, in the stream's format")
            })?;
            log.push(envelope.offset, envelope.millis.unwrap_or(0), boundary);
        }
        let next = self.partitions.first().map_or(log.next, |only| only.next);
        Ok(std::mem::replace(&mut log.next, next) < next)
    }

    /// Whether a member can use more. One partition may have to be read far ahead to reach another's next event.
    pub(super) fn is_wanted_by(member: &Member) -> bool {
        member.lanes.iter().map(|lane| lane.bytes).sum::<usize>() < AHEAD_BYTES
            || member.lanes.iter().any(|lane| lane.head().is_none())
    }

    /// Tells whether anything came.
    pub(super) async fn fill_lanes(&mut self, member: &mut Member, link: &Link) -> Result<bool> {
        let ends = member.looks.latest().map(|look| look.ends.clone()).unwrap_or_default();
        member.lanes.resize_with(ends.len().max(member.lanes.len()), || Lane::new(0, LaneState::default()));
        self.assign(&member.lanes.iter().map(Lane::next).collect::<Vec<_>>(), &ends).await?;
        self.pause_full_lanes(member);
        if !Self::is_wanted_by(member) {
            return Ok(false);
        }
        let messages = self.poll(&link.diagnostics).await?;
        for (number, envelope) in messages.envelopes.iter().enumerate() {
            let has_gap = member.lanes[envelope.partition].has_gap_before(envelope.offset);
            member.has_gap |= has_gap;
            let event =
                |role, is_truncate, position| Event { messages: messages.clone(), number, role, is_truncate, position };
            let event = match messages.part(&envelope.value).map(|value| self.format.outline(value)) {
                // A tombstone says nothing new unless compaction has removed its delete.
                None => has_gap.then(|| event(Role::Loose, false, LogPosition::FIRST)),
                Some(text) => {
                    let Outline { role, is_truncate, position, table } = Outline::of(&text, envelope.millis);
                    self.check_table(table, member)?;
                    if role == Role::Bare && member.is_in_step {
                        link.diagnostics.warn_once(format!(
                            "{} has changes that name no transaction, and are shown as they come; give the connector \
                             provide.transaction.metadata=true",
                            self.format.source
                        ));
                    }
                    Some(event(role, is_truncate, position))
                }
            };
            member.lanes[envelope.partition].push(envelope.offset, event);
        }
        let mut has_moved = messages.len() > 0;
        for (lane, partition) in member.lanes.iter_mut().zip(&self.partitions) {
            let has_gap = std::mem::replace(&mut lane.fetched, partition.next) < partition.next;
            member.has_gap |= has_gap;
            has_moved |= has_gap;
        }
        Ok(has_moved)
    }

    fn pause_full_lanes(&mut self, member: &Member) {
        let most = (member.room / member.lanes.len().max(1)).max(AHEAD_BYTES);
        for (number, (lane, partition)) in member.lanes.iter().zip(&mut self.partitions).enumerate() {
            let pauses = lane.bytes > if partition.is_paused { most / 2 } else { most };
            if pauses != partition.is_paused && self.consumer.set_paused(number, pauses) {
                partition.is_paused = pauses;
            }
        }
    }

    /// A transaction numbers its events by table, so a topic can have only one.
    fn check_table(&mut self, raw: [Option<&str>; 3], member: &mut Member) -> Result<()> {
        if raw[2].is_none() || raw == self.table.each_ref().map(Option::as_deref) {
            return Ok(());
        }
        self.table = raw.map(|part| part.map(str::to_owned));
        let table = TableName::new(raw);
        match &member.position.table {
            None => member.learn_table(table),
            Some(known) if *known == table => {}
            Some(known) => {
                let error = Error::new(format!("{} has events of both {known} and {table}", self.format.source));
                return Err(error.help("with `transaction_topic`, each table needs a topic of its own"));
            }
        }
        Ok(())
    }
}
