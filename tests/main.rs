//! The integration tests. They share one binary, because each further one links DataFusion again.

mod bad_records;
mod changes;
mod command_line;
mod debezium;
mod detection;
mod durability;
mod examples;
mod files;
mod filter_order;
mod following;
mod fusion;
mod fuzzing;
mod inserting_batches;
mod kafka;
mod memory;
mod mesh;
mod properties;
mod reference;
mod reordering;
mod runtime;
mod sharing;
mod spilling;
mod sql_logic;
mod support;
mod time;
mod writing;
