//! The integration tests. They share one binary, because each further one links DataFusion again.

mod changes;
mod command_line;
mod examples;
mod files;
mod fusion;
mod memory;
mod properties;
mod reference;
mod reordering;
mod runtime;
mod sql_logic;
mod support;
