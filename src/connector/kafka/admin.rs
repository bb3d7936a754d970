//! Asks a cluster for a topic's id and its settings.
//!
//! The rdkafka crate has no call for the first, and needs a client and a thread of its own for the second.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ptr;
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::{Consumer, REQUEST_TIME};

/// Tells a topic from an earlier one of the same name.
pub type TopicId = (i64, i64);

pub(super) enum Answer<T> {
    Given(T),
    /// The cluster is too old to say, or the user lacks the right to ask.
    Withheld,
    /// Asking again may help.
    Missed,
}

impl<T> Answer<T> {
    pub(super) fn given(self) -> Option<T> {
        if let Self::Given(value) = self { Some(value) } else { None }
    }

    fn of_error(error: rd_kafka_resp_err_t) -> Self {
        match Code::from(error) {
            Code::TopicAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::UnsupportedFeature
            | Code::UnsupportedVersion
            | Code::InvalidRequest
            | Code::PolicyViolation => Self::Withheld,
            _ => Self::Missed,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct TopicSettings {
    /// The largest batch of messages that it takes.
    pub max_batch_bytes: Option<usize>,
    /// If it is compacted, how long a tombstone is sure to stay.
    pub tombstone_retention: Option<Duration>,
    /// Whether messages are deleted for their age or for the topic's size.
    pub has_retention: bool,
}

impl TopicSettings {
    /// Kafka's default for `delete.retention.ms`.
    pub(super) const USUAL_TOMBSTONE_RETENTION: Duration = Duration::from_secs(24 * 3600);

    /// Of two topics that are read as one.
    pub(super) fn combined(self, other: Self) -> Self {
        Self {
            max_batch_bytes: self.max_batch_bytes.into_iter().chain(other.max_batch_bytes).min(),
            tombstone_retention: self.tombstone_retention.into_iter().chain(other.tombstone_retention).min(),
            has_retention: self.has_retention || other.has_retention,
        }
    }

    fn of(entries: &HashMap<String, String>) -> Self {
        let number = |name: &str| entries.get(name)?.parse::<u64>().ok();
        let has_policy = |name: &str| entries.get("cleanup.policy").is_some_and(|policies| policies.contains(name));
        let tombstone_retention =
            number("delete.retention.ms").map_or(Self::USUAL_TOMBSTONE_RETENTION, Duration::from_millis);
        let limits = ["max.message.bytes", "segment.bytes"].into_iter().filter_map(number);
        Self {
            max_batch_bytes: limits.min().map(|bytes| bytes as usize),
            tombstone_retention: has_policy("compact").then_some(tombstone_retention),
            has_retention: has_policy("delete"),
        }
    }
}

/// Has `send` put a request on a queue, and `read` look at the reply if that is no error. Left to itself, librdkafka
/// would ask the controller, which some clusters do not name.
fn ask<T>(
    consumer: &Consumer,
    broker: i32,
    send: impl FnOnce(*mut rd_kafka_t, *const rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
    read: impl FnOnce(*mut rd_kafka_event_t) -> Answer<T>,
) -> Answer<T> {
    let client = consumer.client().native_ptr();
    // SAFETY: `client` outlives the block. The options, the queue and the event are each destroyed once, after their
    // last use. A buffer of no bytes is not written to.
    unsafe {
        let options = rd_kafka_AdminOptions_new(client, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
        let queue = rd_kafka_queue_new(client);
        send(client, options, queue);
        rd_kafka_AdminOptions_destroy(options);
        let event = rd_kafka_queue_poll(queue, REQUEST_TIME.as_millis() as i32);
        let mut answer = Answer::Missed;
        if !event.is_null() {
            answer = match rd_kafka_event_error(event) {
                rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => read(event),
                error => Answer::of_error(error),
            };
            rd_kafka_event_destroy(event);
        }
        rd_kafka_queue_destroy(queue);
        answer
    }
}

pub(super) fn topic_id(consumer: &Consumer, topic: &str, broker: i32) -> Answer<TopicId> {
    match topic_ids(consumer, &[topic], broker) {
        Answer::Given(ids) => ids[0].map_or(Answer::Withheld, Answer::Given),
        Answer::Withheld => Answer::Withheld,
        Answer::Missed => Answer::Missed,
    }
}

/// In the order of their names. A topic has none if the cluster withholds it.
pub(super) fn topic_ids(consumer: &Consumer, topics: &[&str], broker: i32) -> Answer<Vec<Option<TopicId>>> {
    let names: Result<Vec<CString>, _> = topics.iter().copied().map(CString::new).collect();
    let Some(names) = names.ok().filter(|names| !names.is_empty()) else { return Answer::Withheld };
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: `ask` gives a live client, options and queue. The request takes a copy of the collection.
    let send = |client, options, queue| unsafe {
        let topics = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        rd_kafka_DescribeTopics(client, topics, options, queue);
        rd_kafka_TopicCollection_destroy(topics);
    };
    // SAFETY: the event is the reply to that request. Its list is read within its count, and each other pointer into it
    // is checked before it is followed.
    let read = |event| unsafe {
        let mut count = 0;
        let descriptions =
            rd_kafka_DescribeTopics_result_topics(rd_kafka_event_DescribeTopics_result(event), &mut count);
        if count != topics.len() {
            return Answer::Missed;
        }
        let mut ids = Vec::new();
        for description in (0..count).map(|at| *descriptions.add(at)) {
            let error = rd_kafka_TopicDescription_error(description);
            let has_failed = !error.is_null() && Code::from(rd_kafka_error_code(error)) != Code::NoError;
            if has_failed && matches!(Answer::<()>::of_error(rd_kafka_error_code(error)), Answer::Missed) {
                return Answer::Missed;
            }
            let uuid = rd_kafka_TopicDescription_topic_id(description);
            let id = (!has_failed && !uuid.is_null())
                .then(|| (rd_kafka_Uuid_most_significant_bits(uuid), rd_kafka_Uuid_least_significant_bits(uuid)));
            ids.push(id.filter(|id| *id != (0, 0)));
        }
        Answer::Given(ids)
    };
    ask(consumer, broker, send, read)
}

pub(super) fn topic_settings(consumer: &Consumer, topic: &str, broker: i32) -> Answer<TopicSettings> {
    let Ok(name) = CString::new(topic) else { return Answer::Withheld };
    // SAFETY: `ask` gives a live client, options and queue. The request takes a copy of the resource, which is null
    // only for an empty name, and no topic has that.
    let send = |client, options, queue| unsafe {
        let mut resource = rd_kafka_ConfigResource_new(rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, name.as_ptr());
        rd_kafka_DescribeConfigs(client, &mut resource, 1, options, queue);
        rd_kafka_ConfigResource_destroy(resource);
    };
    // SAFETY: the event is the reply to that request. Its lists are read within their counts, and its texts are
    // checked for null and copied.
    let read = |event| unsafe {
        let mut count = 0;
        let resources =
            rd_kafka_DescribeConfigs_result_resources(rd_kafka_event_DescribeConfigs_result(event), &mut count);
        if count != 1 {
            return Answer::Missed;
        }
        let error = rd_kafka_ConfigResource_error(*resources);
        if Code::from(error) != Code::NoError {
            return Answer::of_error(error);
        }
        let list = rd_kafka_ConfigResource_configs(*resources, &mut count);
        let mut entries = HashMap::new();
        for entry in (0..count).map(|at| *list.add(at)) {
            let texts = [rd_kafka_ConfigEntry_name(entry), rd_kafka_ConfigEntry_value(entry)];
            if texts.iter().all(|text| !text.is_null()) {
                let [name, value] = texts.map(|text| CStr::from_ptr(text).to_string_lossy().into_owned());
                entries.insert(name, value);
            }
        }
        Answer::Given(TopicSettings::of(&entries))
    };
    ask(consumer, broker, send, read)
}
