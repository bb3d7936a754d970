//! Decimals and bytes that come as strings, which are base64 or not as the connector was configured.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use serde::Deserialize;

use super::ambiguous;
use crate::common::text::shorten;
use crate::format::cells::Fault;
use crate::format::literals::decimal_text;

/// A connector writes all its values of a kind in one way, so one that leaves no doubt settles the rest.
pub struct Base64Evidence {
    given: Option<bool>,
    saw_base64: AtomicBool,
    saw_other: AtomicBool,
}

impl Base64Evidence {
    pub fn new(given: Option<bool>) -> Self {
        Self { given, saw_base64: AtomicBool::new(false), saw_other: AtomicBool::new(false) }
    }

    /// Whether a value that could be read in these ways is base64, if anything tells.
    fn judge(&self, is_base64: bool, is_other: bool) -> Option<bool> {
        if self.given.is_some() {
            return self.given;
        }
        if is_base64 && is_other {
            let saw_base64 = self.saw_base64.load(Relaxed);
            return (saw_base64 != self.saw_other.load(Relaxed)).then_some(saw_base64);
        }
        let seen = if is_base64 { &self.saw_base64 } else { &self.saw_other };
        if is_base64 != is_other && !seen.load(Relaxed) {
            seen.store(true, Relaxed);
        }
        Some(is_base64)
    }

    pub fn is_base64_decimal(&self, text: &str) -> Result<bool, Fault> {
        let is_number = text.bytes().all(|byte| byte.is_ascii_digit() || b".-".contains(&byte));
        self.judge(!text.is_empty() && from_base64(text).is_some(), is_number).ok_or_else(|| {
            ambiguous(
                format!("\"{text}\" is ambiguous: it is a number, and also base64"),
                "add decimal_encoding = 'base64' (Debezium's default) or decimal_encoding = 'string'",
            )
        })
    }

    /// `likely_base64` decides where nothing else does.
    pub fn bytes(&self, text: &str, likely_base64: Option<bool>) -> Result<Option<Vec<u8>>, Fault> {
        if text.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let base64 = from_base64(text).or_else(|| BASE64_URL_SAFE.decode(text).ok());
        // Debezium writes no capitals in hex.
        let has_capitals = self.given.is_none() && text.bytes().any(|byte| byte.is_ascii_uppercase());
        let hex = hex::decode(text).ok().filter(|_| !has_capitals);
        match self.judge(base64.is_some(), hex.is_some()).or(likely_base64) {
            Some(is_base64) => Ok(if is_base64 { base64 } else { hex }),
            None => Err(ambiguous(
                format!("\"{}\" is ambiguous: it is hex, and also base64", shorten(text, 40)),
                "add binary_encoding = 'base64' (Debezium's default) or binary_encoding = 'hex'",
            )),
        }
    }
}

pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

/// A NUMERIC with no declared scale comes as `{"scale": 2, "value": "BNI="}`.
pub fn variable_scale_decimal(json: &str) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Parts {
        scale: i64,
        value: String,
    }
    let Parts { scale, value } = serde_json::from_str(json).ok()?;
    decimal_text(&from_base64(&value)?, scale)
}
