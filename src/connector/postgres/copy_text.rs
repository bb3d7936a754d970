//! The text format of COPY, as the database writes it and reads it.

use super::rows::TextRows;
use super::walsender::unexpected;
use crate::common::error::Result;

/// Adds one line, with its line feed.
pub(super) fn read_line(line: &[u8], rows: &mut TextRows) -> Result<()> {
    let (mut start, mut column, mut is_escaped) = (0, 0, false);
    for at in memchr::memchr3_iter(b'\t', b'\n', b'\\', line) {
        if line[at] == b'\\' {
            is_escaped = true;
            continue;
        }
        match &line[start..at] {
            _ if column == rows.width() => return Err(unexpected()),
            plain if !is_escaped => rows.push(column, Some(plain)),
            b"\\N" => rows.push(column, None),
            escaped => rows.push(column, Some(&unescape(escaped))),
        }
        (start, column, is_escaped) = (at + 1, column + 1, false);
    }
    if column == rows.width() { Ok(()) } else { Err(unexpected()) }
}

/// COPY TO never writes a byte in octal or hexadecimal.
fn unescape(text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        plain.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => byte,
            Some(b'b') => 0x08,
            Some(b'f') => 0x0c,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'v') => 0x0b,
            Some(other) => other,
        });
    }
    plain
}

/// Adds a tab, and then the value.
pub(super) fn write_value(value: Option<&str>, out: &mut Vec<u8>) {
    out.push(b'\t');
    let Some(value) = value else { return out.extend(b"\\N") };
    for byte in value.bytes() {
        match byte {
            b'\\' => out.extend(b"\\\\"),
            b'\t' => out.extend(b"\\t"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            _ => out.push(byte),
        }
    }
}
