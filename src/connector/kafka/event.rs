//! Takes events off a consumer's queue.
//!
//! The rdkafka crate's own polling does not say which topic has been read to its end, and panics on a header whose name
//! is not UTF-8.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::{NonNull, null, null_mut};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings::rd_kafka_resp_err_t::{RD_KAFKA_RESP_ERR__PARTITION_EOF, RD_KAFKA_RESP_ERR_NO_ERROR};
use rdkafka::bindings::*;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;

use super::client::{Consumer, Context};

pub(super) enum Event<'a> {
    Message(Message<'a>),
    /// A topic's partition has been read to its end.
    End(String, i32),
    Error(KafkaError),
}

/// It must be dropped before its consumer.
pub(super) struct Queue(NonNull<rd_kafka_queue_t>);

// SAFETY: librdkafka locks a queue for each call on it.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

struct Owned(NonNull<rd_kafka_event_t>);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: polling gave the event to this alone.
        unsafe { rd_kafka_event_destroy(self.0.as_ptr()) }
    }
}

impl Queue {
    /// Only a consumer that has a `group.id` has one.
    pub(super) fn of(consumer: &Consumer) -> Option<Self> {
        // SAFETY: the client is alive.
        NonNull::new(unsafe { rd_kafka_queue_get_consumer(consumer.client().native_ptr()) }).map(Self)
    }

    pub(super) fn len(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { rd_kafka_queue_length(self.0.as_ptr()) }
    }

    /// Errors are also told to `context`.
    pub(super) fn poll(&self, context: &Context, timeout: Duration) -> Option<Event<'_>> {
        loop {
            // SAFETY: the queue is alive, and so is the event while it is read. Each pointer is checked before it is
            // followed. A message belongs to its event, and a partition is a copy that is destroyed here.
            unsafe {
                let owned = Owned(NonNull::new(rd_kafka_queue_poll(self.0.as_ptr(), timeout.as_millis() as i32))?);
                let event = owned.0.as_ptr();
                match (rd_kafka_event_type(event), rd_kafka_event_error(event)) {
                    (RD_KAFKA_EVENT_FETCH, _) => {
                        let Some(raw) = rd_kafka_event_message_next(event).as_ref() else { continue };
                        return Some(match raw.err {
                            RD_KAFKA_RESP_ERR_NO_ERROR => {
                                Event::Message(Message { raw, _event: owned, queue: PhantomData })
                            }
                            code => Event::Error(KafkaError::MessageConsumption(code.into())),
                        });
                    }
                    (RD_KAFKA_EVENT_ERROR, RD_KAFKA_RESP_ERR__PARTITION_EOF) => {
                        let Some(place) = rd_kafka_event_topic_partition(event).as_mut() else { continue };
                        let end = Event::End(CStr::from_ptr(place.topic).to_string_lossy().into(), place.partition);
                        rd_kafka_topic_partition_destroy(place);
                        return Some(end);
                    }
                    (RD_KAFKA_EVENT_ERROR, code) => {
                        let reason = CStr::from_ptr(rd_kafka_event_error_string(event)).to_string_lossy();
                        context.error(KafkaError::Global(code.into()), reason.trim());
                        return Some(Event::Error(match rd_kafka_event_error_is_fatal(event) {
                            0 => KafkaError::MessageConsumption(code.into()),
                            _ => KafkaError::MessageConsumptionFatal(code.into()),
                        }));
                    }
                    _ => {}
                }
            }
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this gives up the handle that `of` took.
        unsafe { rd_kafka_queue_destroy(self.0.as_ptr()) }
    }
}

pub(super) struct Message<'a> {
    /// It lives as long as the event.
    raw: *const rd_kafka_message_t,
    _event: Owned,
    queue: PhantomData<&'a Queue>,
}

impl Message<'_> {
    fn raw(&self) -> &rd_kafka_message_t {
        // SAFETY: it is not null, and its event is alive.
        unsafe { &*self.raw }
    }

    /// # Safety
    /// `start` must be null, or the start of so many bytes that this message owns.
    unsafe fn bytes(&self, start: *const c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: by the caller.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    pub(super) fn topic(&self) -> &str {
        // SAFETY: a fetched message holds its topic, whose name is a C string.
        unsafe { CStr::from_ptr(rd_kafka_topic_name(self.raw().rkt)) }.to_str().unwrap_or_default()
    }

    pub(super) fn partition(&self) -> i32 {
        self.raw().partition
    }

    pub(super) fn offset(&self) -> i64 {
        self.raw().offset
    }

    pub(super) fn key(&self) -> Option<&[u8]> {
        // SAFETY: they are the message's own.
        unsafe { self.bytes(self.raw().key, self.raw().key_len) }
    }

    pub(super) fn value(&self) -> Option<&[u8]> {
        // SAFETY: they are the message's own.
        unsafe { self.bytes(self.raw().payload, self.raw().len) }
    }

    /// Since 1970.
    pub(super) fn millis(&self) -> Option<i64> {
        // SAFETY: the message is alive, and the timestamp's kind need not be asked for.
        Some(unsafe { rd_kafka_message_timestamp(self.raw, null_mut()) }).filter(|&millis| millis != -1)
    }

    /// Their names and values, in order.
    pub(super) fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut headers = null_mut();
        // SAFETY: the message is alive.
        let has_any = unsafe { rd_kafka_message_headers(self.raw, &mut headers) } == RD_KAFKA_RESP_ERR_NO_ERROR;
        (0..).map_while(move |at| {
            let (mut name, mut value, mut size) = (null(), null(), 0);
            // SAFETY: the headers belong to the message. One that is found has a C string for its name.
            unsafe {
                let is_found = has_any
                    && rd_kafka_header_get_all(headers, at, &mut name, &mut value, &mut size)
                        == RD_KAFKA_RESP_ERR_NO_ERROR;
                is_found.then(|| (CStr::from_ptr(name).to_bytes(), self.bytes(value, size)))
            }
        })
    }
}
