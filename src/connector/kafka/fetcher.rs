//! A consumer whose fetching ahead fits the memory limit, and that a task can wait for.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::client::{self, Consumer, Context};
use super::event::{Event, Message, Queue};
use super::subscription::{Subscription, TopicPartition};
use crate::common::error::{Error, Result};
use crate::common::memory::Memory;
use crate::connector::task::ClosedLater;

/// About what librdkafka keeps with each message that it has fetched.
const MESSAGE_OVERHEAD: usize = 400;
const MIN_BUDGET: usize = 512 << 10;
/// More makes reading no faster.
const MAX_BUDGET: usize = 64 << 20;

/// Each has a smaller budget than the last, so that many topics can be read at once.
static OPEN_FETCHERS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Fetcher {
    /// With the permit that it was opened under, which lasts until its threads and sockets have gone.
    consumer: ClosedLater<(Queue, Consumer, Option<OwnedSemaphorePermit>)>,
    has_events: Arc<Notify>,
    subscription: Arc<Subscription>,
    /// With a pattern, the numbers of the partitions that it has been assigned, by topic and partition.
    numbers: RwLock<HashMap<String, HashMap<i32, usize>>>,
}

/// What a consumer gives. Partitions go by their numbers in its subscription.
pub(super) enum Fetched<'a> {
    Message(usize, Message<'a>),
    End(usize),
    Error(KafkaError),
}

impl Fetcher {
    pub(super) fn new(
        subscription: &Arc<Subscription>,
        memory: Option<&Memory>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<Self> {
        let topic = &subscription.topic;
        let share = memory.map_or(usize::MAX, |memory| memory.share(1));
        let budget = (share / (OPEN_FETCHERS.load(Relaxed) + 1)).clamp(MIN_BUDGET, MAX_BUDGET);
        // A fetch can overshoot the queue's bytes by as much again, and small messages grow tenfold once they are queued.
        let sizes = [budget / 4 / 1024, budget * 5 / 8 / MESSAGE_OVERHEAD, (budget / 32).min(1 << 20)];
        let [kilobytes, messages, fetch_bytes] = sizes.map(|size| size.to_string());
        let defaults = [
            // librdkafka wants a name even for direct assignment. The group is never joined.
            ("group.id", "plait"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            // A longer wait would hold up the requests that come behind a fetch.
            ("fetch.wait.max.ms", "100"),
            ("queued.max.messages.kbytes", &kilobytes),
            ("queued.min.messages", &messages),
            // The default is a second, for which a full queue would run dry.
            ("fetch.queue.backoff.ms", "5"),
            ("socket.nagle.disable", "true"),
            ("fetch.message.max.bytes", &fetch_bytes),
        ];
        // The last has a second name, and it is not settled which of the two would win.
        let count = defaults.len() - usize::from(topic.property("max.partition.fetch.bytes").is_some());
        let mut consumer: Consumer = client::create(topic, &defaults[..count], Context::default())?;
        let has_events = Arc::new(Notify::new());
        let notify = has_events.clone();
        consumer.on_events(move || notify.notify_one());
        let queue = Queue::of(&consumer).ok_or_else(|| Error::internal("a consumer has no queue"))?;
        OPEN_FETCHERS.fetch_add(1, Relaxed);
        let consumer = ClosedLater::new((queue, consumer, permit));
        Ok(Self { consumer, has_events, subscription: subscription.clone(), numbers: RwLock::default() })
    }

    /// Has it read these partitions too, each from an offset.
    pub(super) fn assign(&self, starts: &[(usize, i64)]) -> Result<()> {
        for &(number, _) in starts.iter().filter(|_| self.subscription.is_pattern()) {
            let TopicPartition { topic, partition, .. } = self.subscription.partition(number);
            self.numbers.write().entry(topic).or_default().insert(partition, number);
        }
        let list = self.subscription.list(starts.iter().map(|&(number, start)| (number, Offset::Offset(start))));
        let assigned = self.incremental_assign(&list.ok_or_else(|| Error::internal("an offset is negative"))?);
        assigned.map_err(|error| Error::new(format!("cannot read topic `{}`: {error}", self.subscription.topic.name)))
    }

    /// Has it forget a partition of a topic that a pattern matched, if it reads that.
    pub(super) fn unassign(&self, number: usize) {
        let TopicPartition { topic, partition, .. } = self.subscription.partition(number);
        if self.number(&topic, partition) == Some(number) {
            self.numbers.write().entry(topic).or_default().remove(&partition);
            let _ = self.incremental_unassign(&self.list_of(number));
        }
    }

    fn list_of(&self, number: usize) -> TopicPartitionList {
        self.subscription.list([(number, Offset::Invalid)]).unwrap_or_default()
    }

    /// Tells whether it could.
    pub(super) fn set_paused(&self, number: usize, pauses: bool) -> bool {
        let list = self.list_of(number);
        if pauses { self.pause(&list) } else { self.resume(&list) }.is_ok()
    }

    fn number(&self, topic: &str, partition: i32) -> Option<usize> {
        match self.subscription.is_pattern() {
            true => self.numbers.read().get(topic)?.get(&partition).copied(),
            false => Some(partition as usize),
        }
    }

    pub(super) fn poll(&self, timeout: Duration) -> Option<Fetched<'_>> {
        loop {
            let fetched = match self.consumer.0.poll(self.context(), timeout)? {
                Event::Message(message) if !self.subscription.is_pattern() => {
                    Some(Fetched::Message(message.partition() as usize, message))
                }
                Event::Message(message) => {
                    self.number(message.topic(), message.partition()).map(|number| Fetched::Message(number, message))
                }
                Event::End(topic, partition) => self.number(&topic, partition).map(Fetched::End),
                Event::Error(error) => Some(Fetched::Error(error)),
            };
            if fetched.is_some() {
                return fetched;
            }
        }
    }

    /// The offset after the last that it has given or passed over, in each partition that has one.
    pub(super) fn positions(&self) -> Vec<(usize, i64)> {
        let list = self.position().unwrap_or_default();
        let positions = list.elements().into_iter().filter_map(|place| match place.offset() {
            Offset::Offset(position) => Some((self.number(place.topic(), place.partition())?, position)),
            _ => None,
        });
        positions.collect()
    }

    /// How many events wait to be polled.
    fn queued(&self) -> usize {
        self.consumer.0.len()
    }

    /// The memory that those take, if they are messages of this size.
    pub(super) fn queued_bytes(&self, message_bytes: usize) -> usize {
        self.queued() * (message_bytes + MESSAGE_OVERHEAD)
    }

    /// Returns once there may be something to poll, or after `most`.
    pub(super) async fn ready(&self, most: Duration) {
        // The client tells only of an event that finds its queue empty.
        if self.queued() == 0 {
            let _ = tokio::time::timeout(most, self.has_events.notified()).await;
        } else {
            tokio::task::yield_now().await;
        }
    }
}

impl Deref for Fetcher {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer.1
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        OPEN_FETCHERS.fetch_sub(1, Relaxed);
    }
}
