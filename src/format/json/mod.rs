//! Finds the values in JSON text, and writes rows as JSON.

mod record;
mod scan;
mod write;

use std::borrow::Cow;

use super::cells::{Fault, Span};
use super::values::not_utf8;
use crate::common::error::Error;
pub use record::{Event, Member, Names, Values, is_json, items, members, read_row};
pub use write::{JsonWriter, text_encoder};

/// Adds a value's text to a buffer: a string without its quotes, and anything else as it is.
#[inline(always)]
pub fn push_text(value: Option<&str>, out: &mut Cow<[u8]>) -> Result<Span, Fault> {
    Ok(match value {
        None | Some("null") => Span::NULL,
        Some(raw) if !raw.starts_with('"') => Span::pushed(out, raw.as_bytes()),
        Some(raw) if raw.bytes().any(|byte| byte == b'\\') => Span::pushed(out, unescaped(raw)?.as_bytes()),
        Some(raw) => Span::pushed(out, &raw.as_bytes()[1..raw.len() - 1]),
    })
}

/// The same, but if it `is_document`, a string keeps its quotes.
#[inline(always)]
pub fn push_value(value: Option<&str>, is_document: bool, out: &mut Cow<[u8]>) -> Result<Span, Fault> {
    match value {
        Some(raw) if is_document && raw != "null" => Ok(Span::pushed(out, raw.as_bytes())),
        _ => push_text(value, out),
    }
}

pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// One that is not finite is a string.
pub fn float(number: impl Into<f64> + std::fmt::Debug + Copy) -> String {
    if number.into().is_finite() { format!("{number:?}") } else { format!("\"{number:?}\"") }
}

/// Of names, each with its value as JSON.
pub fn object<K: AsRef<str>>(members: impl IntoIterator<Item = (K, String)>) -> String {
    let members = members.into_iter().map(|(name, value)| format!("{}:{value}", quoted(name.as_ref())));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

pub fn unescaped(raw: &str) -> Result<String, Error> {
    serde_json::from_str(raw).map_err(|error| malformed(&error))
}

fn malformed(error: &serde_json::Error) -> Error {
    let message = error.to_string();
    Error::new(format!(
        "bad JSON at character {}: {}",
        error.column(),
        message.split(" at line ").next().unwrap_or_default()
    ))
}

pub fn bad_record(record: &str, error: &serde_json::Error) -> Error {
    if record.trim_start().starts_with('{') { malformed(error) } else { Error::new("this is not a JSON object") }
}

#[inline]
pub fn text_of(record: &[u8]) -> Result<&str, Error> {
    simdutf8::basic::from_utf8(record).map_err(|_| match record {
        [0, ..] => Error::new("this is not JSON, and may be Avro").help("add format = 'avro' and a schema_registry"),
        _ => not_utf8(),
    })
}
