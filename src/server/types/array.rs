//! Arrays of one dimension, in text and in binary.

use bytes::{Buf, BufMut, BytesMut};

/// Each element's bytes, or `None` for NULL.
type Elements = Vec<Option<Vec<u8>>>;

pub(super) fn push_text_element(text: &[u8], out: &mut BytesMut) {
    let is_special = |byte: &u8| b"{},\"\\\x0b".contains(byte) || byte.is_ascii_whitespace();
    if !text.is_empty() && !text.eq_ignore_ascii_case(b"null") && !text.iter().any(is_special) {
        return out.put_slice(text);
    }
    out.put_u8(b'"');
    for &byte in text {
        out.put_bytes(b'\\', usize::from(matches!(byte, b'"' | b'\\')));
        out.put_u8(byte);
    }
    out.put_u8(b'"');
}

pub(super) fn write_binary_header(length: usize, has_nulls: bool, element: u32, out: &mut BytesMut) {
    [u32::from(length > 0), has_nulls.into(), element].into_iter().for_each(|field| out.put_u32(field));
    if length > 0 {
        out.put_u32(length as u32);
        out.put_u32(1);
    }
}

pub(super) fn read_text(text: &[u8]) -> Option<Elements> {
    let mut rest = text.trim_ascii().strip_prefix(b"{")?.strip_suffix(b"}")?.trim_ascii();
    let mut elements = Vec::new();
    while !rest.is_empty() {
        if !elements.is_empty() {
            rest = rest.strip_prefix(b",")?.trim_ascii_start();
        }
        if let Some(quoted) = rest.strip_prefix(b"\"") {
            let (mut bytes, mut element) = (quoted.iter(), Vec::new());
            loop {
                match *bytes.next()? {
                    b'"' => break,
                    b'\\' => element.push(*bytes.next()?),
                    byte => element.push(byte),
                }
            }
            elements.push(Some(element));
            rest = bytes.as_slice().trim_ascii_start();
        } else {
            let (bare, after) = rest.split_at(memchr::memchr(b',', rest).unwrap_or(rest.len()));
            let bare = bare.trim_ascii_end();
            if bare.is_empty() || bare.iter().any(|byte| b"{}\"\\".contains(byte)) {
                return None;
            }
            elements.push((!bare.eq_ignore_ascii_case(b"null")).then(|| bare.to_vec()));
            rest = after;
        }
    }
    Some(elements)
}

pub(super) fn read_binary(mut bytes: &[u8]) -> Option<Elements> {
    let mut next = || bytes.try_get_i32().ok();
    let (dimensions, _has_nulls, _element) = (next()?, next()?, next()?);
    let (length, _first_index) = match dimensions {
        0 => (0, 1),
        1 => (next()?, next()?),
        _ => return None,
    };
    let element = |_| match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(length) => Some(Some(bytes.split_off(..length)?.to_vec())),
        Err(_) => Some(None),
    };
    (0..length).map(element).collect::<Option<_>>().filter(|_| bytes.is_empty())
}
