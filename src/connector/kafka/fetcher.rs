//! A consumer whose fetching ahead fits the memory limit, and counts against its query.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rdkafka::bindings::{rd_kafka_queue_destroy, rd_kafka_queue_get_consumer, rd_kafka_queue_length};
use rdkafka::consumer::Consumer as _;

use super::client::{self, Consumer, Context};
use super::messages::Messages;
use crate::catalog::Topic;
use crate::change::ChangeBatch;
use crate::connector::Piece;
use crate::error::Result;
use crate::state::{Held, Work};

/// About what librdkafka keeps with each message that it has fetched.
const MESSAGE_OVERHEAD: usize = 400;
const MIN_BUDGET: usize = 512 << 10;
/// More makes reading no faster.
const MAX_BUDGET: usize = 64 << 20;

/// Each has a smaller budget than the last, so that hundreds of views can catch up at once.
static OPEN_FETCHERS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Fetcher {
    consumer: Consumer,
    held: Option<Held>,
    /// The mean size of the latest messages.
    message_bytes: AtomicUsize,
}

impl Fetcher {
    /// For the statement or query that this thread is working for.
    pub(super) fn new(topic: &Topic) -> Result<Arc<Self>> {
        let held = Work::current().map(|work| work.account().hold(0));
        let share = held.as_ref().map_or(usize::MAX, |held| held.account().memory().share(1));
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
        let consumer = client::create(topic, &defaults[..count], Context::default())?;
        OPEN_FETCHERS.fetch_add(1, Relaxed);
        Ok(Arc::new(Self { consumer, held, message_bytes: AtomicUsize::new(0) }))
    }

    /// Counts the messages that wait to be polled.
    pub(super) fn measure(&self) {
        let Some(held) = &self.held else { return };
        // SAFETY: the client is alive, and the handle on its queue is checked, and destroyed after its one use.
        let queued = unsafe {
            let queue = rd_kafka_queue_get_consumer(self.consumer.client().native_ptr());
            if queue.is_null() {
                return;
            }
            let queued = rd_kafka_queue_length(queue);
            rd_kafka_queue_destroy(queue);
            queued
        };
        held.resize(queued * (self.message_bytes.load(Relaxed) + MESSAGE_OVERHEAD));
    }

    /// The messages count until they have been decoded.
    pub(super) fn piece_of(
        &self,
        messages: Messages,
        decode: impl FnOnce(&Messages) -> Result<ChangeBatch> + Send + 'static,
    ) -> Piece {
        let (rows, bytes) = (messages.len(), messages.bytes());
        self.message_bytes.store(bytes / rows.max(1), Relaxed);
        self.measure();
        let held = self.held.as_ref().map(|held| held.account().hold(bytes + size_of_val(&messages.envelopes[..])));
        let decode = move || {
            let _held = held;
            decode(&messages)
        };
        Piece { rows, bytes, decode: Box::new(decode) }
    }
}

impl Deref for Fetcher {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        OPEN_FETCHERS.fetch_sub(1, Relaxed);
    }
}
