//! Records to columns, and back.
//!
//! Each format first finds the text of the wanted values ([`Cells`]). One piece of code then gives the
//! text its types, so that a value means the same in every format, and a bad record is dealt with alike.

pub mod avro;
mod cells;
pub mod columns;
pub mod conform;
pub mod csv;
mod dates;
pub mod debezium;
mod diagnostics;
pub mod framing;
pub mod infer;
pub mod json;
pub mod json_rows;
mod literals;
pub mod nested;
mod numbers;
pub mod parquet;
pub mod partitioning;
pub mod protobuf;
mod relay;
pub mod spelling;
pub mod typed;
mod values;
pub mod widening;

pub use cells::{Cells, Fault, Origin, Parsed};
pub use csv::CsvWriter;
pub use dates::moment_text;
pub use diagnostics::{Diagnostics, Extract, Skip};
pub use json::{JsonWriter, text_encoder};
pub use relay::{BadColumns, Relay, Suspects};
pub use values::check_readable;
