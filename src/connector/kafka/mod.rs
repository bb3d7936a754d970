//! Kafka topics as sources and sinks.
//!
//! Partitions are assigned directly and offsets are plait's own. There is no consumer group, so a query
//! can stall for any time without losing its place.

mod client;
mod decode;
mod in_step;
mod live_keys;
mod monitor;
mod offsets;
mod registry;
mod resolve;
mod sender;
mod sink;
mod source;
mod topic_id;
mod transactions;

pub(super) use offsets::TopicMark;
pub(super) use resolve::resolve;
pub(super) use sink::TopicWriter;
pub(super) use source::{open, starting_point};
pub(super) use transactions::Transactions;
