//! Puts a cluster's refusal to take messages into words that name its cause.

use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin::TopicSettings;
use crate::common::error::Error;

const WITHOUT_TRANSACTIONS: &str = "guarantee = 'at_least_once' needs no transactions";

/// `None` if the same may succeed later, with a new producer.
pub(super) fn refusal(topic: &str, code: Code, settings: Option<TopicSettings>) -> Option<Error> {
    let is_compacted = settings.is_some_and(|settings| settings.tombstone_retention.is_some());
    let error = Error::new(format!("cannot write to topic `{topic}`: {code}"));
    Some(match code {
        Code::TransactionalIdAuthorizationFailed => error
            .help("the user needs the right to write the transactional ids that start with `plait-`")
            .also_help(WITHOUT_TRANSACTIONS),
        Code::GroupAuthorizationFailed => error
            .help("the user needs the right to read the groups that start with `plait-`")
            .also_help(WITHOUT_TRANSACTIONS),
        Code::TopicAuthorizationFailed => error.help("the user needs the right to write this topic"),
        Code::ClusterAuthorizationFailed => error.help("the user needs the cluster's right to IdempotentWrite"),
        Code::InvalidTransactionTimeout => {
            error.help("set 'kafka.transaction.timeout.ms' to at most the broker's transaction.max.timeout.ms")
        }
        Code::UnsupportedFeature | Code::UnsupportedVersion | Code::UnsupportedForMessageFormat => {
            error.help("the cluster lacks transactions or idempotent producers").also_help(WITHOUT_TRANSACTIONS)
        }
        Code::InvalidRecord if is_compacted => needs_keys(topic),
        Code::InvalidRecord => {
            error.help("a compacted topic takes only messages with keys, and a broker may check more")
        }
        Code::InvalidTimestamp => error.help("this machine's clock is further from the broker's than the topic allows"),
        Code::UnsupportedCompressionType => error.help("choose another 'kafka.compression.type'"),
        Code::InvalidRequiredAcks => error.help("leave out 'kafka.acks'"),
        Code::OffsetMetadataTooLarge => {
            error.help("the broker's offset.metadata.max.bytes must be at least 2048").also_help(WITHOUT_TRANSACTIONS)
        }
        Code::InvalidTopic | Code::PolicyViolation => error,
        _ => return None,
    })
}

pub(super) fn needs_keys(topic: &str) -> Error {
    Error::new(format!("topic `{topic}` is compacted, so it takes only messages with keys"))
        .help("add key = 'column, ...' to the sink")
}

/// One message of so many bytes is more than the topic takes.
pub(super) fn large_message(topic: &str, bytes: usize, settings: Option<TopicSettings>) -> Error {
    let limit = settings.and_then(|settings| settings.max_batch_bytes);
    let known = limit.map_or(String::new(), |limit| format!(", which takes at most {limit}"));
    Error::new(format!("a message of {bytes} bytes is too large for topic `{topic}`{known}"))
        .help("raise the topic's max.message.bytes")
}

/// The same, where it is the producer's own limit that is too low.
pub(super) fn large_for_producer(topic: &str, bytes: usize, limit: usize) -> Error {
    Error::new(format!(
        "a message of {bytes} bytes for topic `{topic}` is too large for the producer's limit of {limit}"
    ))
    .help("raise 'kafka.message.max.bytes', and see that the topic's max.message.bytes is as high")
}

/// Several messages were sent together, and are more than the topic takes.
pub(super) fn large_batch(topic: &str, batch_bytes: usize) -> Error {
    Error::new(format!("a batch of up to {batch_bytes} bytes was too large for topic `{topic}`"))
        .help("its max.message.bytes was just lowered, or cannot be read; set 'kafka.batch.size' to no more than that")
}
