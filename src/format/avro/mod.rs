//! Avro records as rows, and back. Each is read by its writer's schema, so that may change from one record to the next.
//!
//! arrow-avro builds the columns. It cannot take back half a record, or read a type that holds itself, so each record
//! is first walked once to check it and to pick out the wanted values. A value whose type is not its column's, such as
//! a string in a DATE column, is read from its text as in any other format.

mod columns;
mod connect;
mod datum;
mod decoder;
mod infer;
mod resolution;
mod schema;
mod text;
mod write;

pub use datum::{Datum, take_long};
pub use decoder::Decoder;
pub use infer::ReaderSchema;
pub use schema::Schema;
pub use write::{schema_text, write_record};

use crate::common::error::Error;

fn bad_avro(reason: impl std::fmt::Display) -> Error {
    Error::new(format!("bad Avro: {reason}"))
}
