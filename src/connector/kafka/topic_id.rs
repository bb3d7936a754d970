//! A topic's id, which tells it from an earlier topic of the same name. The rdkafka crate has no call for it.

use std::ffi::CString;
use std::ptr;

use rdkafka::bindings::*;
use rdkafka::consumer::Consumer as _;

use super::client::{Consumer, REQUEST_TIME};

/// `None` if the cluster does not say.
pub(super) fn topic_id(consumer: &Consumer, topic: &str) -> Option<(i64, i64)> {
    let (name, client) = (CString::new(topic).ok()?, consumer.client().native_ptr());
    // SAFETY: `client` and `name` outlive the block. Each object that is made here is destroyed once, after
    // its last use. What is read from the event is checked for null first, and is copied before the event goes.
    unsafe {
        let (queue, topics) =
            (rd_kafka_queue_new(client), rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1));
        rd_kafka_DescribeTopics(client, topics, ptr::null(), queue);
        let event = rd_kafka_queue_poll(queue, REQUEST_TIME.as_millis() as i32);
        let result = if event.is_null() { ptr::null() } else { rd_kafka_event_DescribeTopics_result(event) };
        let mut id = None;
        if !result.is_null() {
            let mut count = 0;
            let descriptions = rd_kafka_DescribeTopics_result_topics(result, &mut count);
            let uuid = if count == 1 { rd_kafka_TopicDescription_topic_id(*descriptions) } else { ptr::null() };
            if !uuid.is_null() {
                id = Some((rd_kafka_Uuid_most_significant_bits(uuid), rd_kafka_Uuid_least_significant_bits(uuid)));
            }
        }
        if !event.is_null() {
            rd_kafka_event_destroy(event);
        }
        rd_kafka_TopicCollection_destroy(topics);
        rd_kafka_queue_destroy(queue);
        id.filter(|&id| id != (0, 0))
    }
}
