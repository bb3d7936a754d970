//! `COPY ... TO STDOUT` and `COPY ... FROM STDIN`, in PostgreSQL's text, CSV and binary formats.

mod binary;
mod fields;
mod gathered;
mod input;
mod lines;
mod options;
mod output;

use crate::common::error::Error;
use crate::common::sqlstate::SqlState;
pub(super) use input::CopyIn;
pub(super) use output::CopyOut;

/// What the binary format starts with. Its flags and the length of its header's extension follow.
const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// In the binary format, it stands in the place of a row's count of fields.
const TRAILER: i16 = -1;
/// In the text formats, a line of just this ends the data.
const END_MARKER: &[u8] = b"\\.";
/// The characters that the text format writes as a backslash and a letter, and those letters.
const CONTROLS: &[u8] = b"\x08\x0c\n\r\t\x0b";
const CONTROL_LETTERS: &[u8] = b"bfnrtv";

fn malformed(what: impl Into<String>) -> Error {
    Error::new(what).of(SqlState::BadCopyFormat)
}
