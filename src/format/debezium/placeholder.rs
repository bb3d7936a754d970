//! The forms of Debezium's placeholder for a large value that an update left alone, and so did not send.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;

use super::strings::{from_base64, variable_scale_decimal};
use crate::format::literals::decimal_text;
use crate::repr::change::UNAVAILABLE_VALUE;

/// Made of the MD5 of the placeholder.
const AS_UUID: &str = "[\"b68a35a7-17ad-35b3-af2a-ae46edb4545a\"]";
/// Of a list that has a number for each of its bytes.
const MAX_LENGTH: usize = 100 * UNAVAILABLE_VALUE.len();

/// As JSON: text, bytes in base64 and in hex, a list of one of those, and an `hstore` as a map and as text.
static FORMS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let texts =
        [UNAVAILABLE_VALUE, &BASE64_STANDARD.encode(UNAVAILABLE_VALUE), &hex::encode(UNAVAILABLE_VALUE)].map(quoted);
    let lists = texts.each_ref().map(|text| format!("[{text}]"));
    let map = format!("{{{0}:{0}}}", texts[0]);
    texts.into_iter().chain(lists).chain([AS_UUID.to_owned(), quoted(&map), map]).collect()
});

#[inline]
pub fn is_placeholder(raw: &str) -> bool {
    (UNAVAILABLE_VALUE.len()..MAX_LENGTH).contains(&raw.len()) && is_any_form(raw)
}

fn is_any_form(raw: &str) -> bool {
    if raw.starts_with('"') {
        return FORMS.iter().any(|form| form == raw);
    }
    let is_unspaced = |form: &String| form.bytes().eq(raw.bytes().filter(|byte| !byte.is_ascii_whitespace()));
    FORMS.iter().any(is_unspaced) || is_list_of_its_bytes(raw)
}

/// That is its form in a list of numbers, dates or times.
fn is_list_of_its_bytes(raw: &str) -> bool {
    let length = UNAVAILABLE_VALUE.len();
    // A decimal of variable scale has a comma of its own.
    if ![length - 1, 2 * length - 1].contains(&memchr::memchr_iter(b',', raw.as_bytes()).count()) {
        return false;
    }
    let items: Vec<&RawValue> = serde_json::from_str(raw).unwrap_or_default();
    items.len() == length && items.iter().zip(UNAVAILABLE_VALUE.bytes()).all(|(item, byte)| is_number(item.get(), byte))
}

fn is_number(item: &str, number: u8) -> bool {
    let is_equal = |digits: &str| digits.parse() == Ok(f64::from(number));
    // In base64 it has a zero for each place of its scale.
    let is_scaled = |digits: String| {
        digits.strip_prefix(&number.to_string()).is_some_and(|zeros| zeros.bytes().all(|digit| digit == b'0'))
    };
    let text = item.trim_matches('"');
    is_equal(text)
        || variable_scale_decimal(item).is_some_and(|digits| is_equal(&digits))
        || from_base64(text).and_then(|bytes| decimal_text(&bytes, 0)).is_some_and(is_scaled)
}
