//! A consumer whose fetching ahead fits the memory limit, and that a task can wait for.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rdkafka::bindings::{rd_kafka_queue_destroy, rd_kafka_queue_get_consumer, rd_kafka_queue_length};
use rdkafka::consumer::Consumer as _;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::client::{self, Consumer, Context};
use crate::catalog::Topic;
use crate::common::error::Result;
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
    consumer: ClosedLater<(Consumer, Option<OwnedSemaphorePermit>)>,
    has_events: Arc<Notify>,
}

impl Fetcher {
    pub(super) fn new(topic: &Topic, memory: Option<&Memory>, permit: Option<OwnedSemaphorePermit>) -> Result<Self> {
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
        consumer.set_nonempty_callback(move || notify.notify_one());
        OPEN_FETCHERS.fetch_add(1, Relaxed);
        Ok(Self { consumer: ClosedLater::new((consumer, permit)), has_events })
    }

    /// How many events wait to be polled.
    fn queued(&self) -> usize {
        // SAFETY: the client is alive, and the handle on its queue is checked, and destroyed after its one use.
        unsafe {
            let queue = rd_kafka_queue_get_consumer(self.client().native_ptr());
            if queue.is_null() {
                return 0;
            }
            let queued = rd_kafka_queue_length(queue);
            rd_kafka_queue_destroy(queue);
            queued
        }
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
        &self.consumer.0
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        OPEN_FETCHERS.fetch_sub(1, Relaxed);
    }
}
