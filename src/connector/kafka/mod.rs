//! Kafka topics as sources and sinks.
//!
//! Partitions are assigned directly and offsets are plait's own. No consumer group is joined, so a query
//! can stall for any time without losing its place. The queries that follow one stream share its [`ingestion`].

mod admin;
mod blocking;
mod chunk;
mod client;
mod compaction;
mod decode;
mod direct;
mod encode;
mod event;
mod fetcher;
mod follower;
mod group;
mod http;
mod in_step;
mod ingestion;
mod inquirer;
mod keys;
mod lockstep;
mod log;
mod marker;
mod messages;
mod metadata;
mod monitor;
mod oauth;
mod offsets;
mod progress;
mod reader;
mod reader_schema;
mod refusal;
mod registry;
mod resolve;
mod roster;
mod sender;
mod sink;
mod source;
mod spool;
mod subscription;
mod sweep;
mod topic_format;
mod transactions;
mod truncation;
mod watch;

pub(super) use admin::TopicId;
pub(super) use group::GroupMember;
pub(super) use ingestion::Ingestion;
pub(super) use lockstep::Group as TransactionGroup;
pub(super) use offsets::TopicMark;
pub(super) use resolve::resolve;
pub(super) use sink::TopicWriter;
pub(super) use source::{open, starting_point};
pub(super) use transactions::Transactions;
