//! Kafka. Most tests run on librdkafka's mock cluster, or on a real broker if `PLAIT_TEST_KAFKA` has its
//! address. Those that need the real one are ignored unless asked for:
//!
//! ```sh
//! PLAIT_TEST_KAFKA=$(scripts/kafka start) cargo test kafka:: -- --include-ignored --test-threads 1
//! ```

mod avro;
mod broker;
mod cancelling;
pub mod cluster;
mod connect;
mod consumer_groups;
mod debezium;
mod debezium_avro;
mod exactly_once;
mod gaps;
mod headers;
mod http;
mod ingestion;
mod keys;
mod link;
mod memory;
mod oauth;
mod patterns;
mod protobuf;
mod raw;
mod registered_sinks;
mod registry;
mod restarts;
mod sink_topics;
mod sinks;
mod sources;
mod stream_rows;
mod time;
mod whole_transactions;
