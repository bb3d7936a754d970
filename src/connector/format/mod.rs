//! Records to columns, and back.
//!
//! Each format first finds the text of the wanted values ([`Cells`]). One piece of code then gives the
//! text its types, so that a value means the same in every format, and a bad record is dealt with alike.

pub(super) mod avro;
mod cells;
pub(super) mod csv;
mod dates;
pub(super) mod debezium;
pub(super) mod infer;
pub(super) mod json;
mod nested;
mod numbers;
pub(super) mod spelling;
mod values;

pub(super) use cells::{Cells, Fault, Origin};
pub use csv::CsvWriter;
pub(super) use dates::moment_text;
pub use json::{JsonWriter, text_encoder};
pub(super) use values::check_readable;
