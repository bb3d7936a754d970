//! Takes JSON text apart one level at a time, into slices of itself.

use std::borrow::Cow;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    String,
    Number,
    Boolean,
    Array,
    Object,
}

impl Kind {
    /// Of a valid text.
    pub fn of(text: &str) -> Self {
        match text.trim_ascii_start().as_bytes().first() {
            Some(b'{') => Self::Object,
            Some(b'[') => Self::Array,
            Some(b'"') => Self::String,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'n') => Self::Null,
            _ => Self::Number,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::String => "string",
            Self::Number => "number",
            Self::Boolean => "boolean",
            Self::Array => "array",
            Self::Object => "object",
        }
    }
}

fn malformed(text: &str, error: &serde_json::Error) -> Error {
    Error::new(format!("'{}' is not JSON: {error}", shorten(text, 40))).of(SqlState::BadText)
}

/// Gives the value without the spaces around it.
pub fn validate(text: &str) -> Result<&str> {
    serde_json::from_str::<&RawValue>(text).map(RawValue::get).map_err(|error| malformed(text, &error))
}

/// What a string says.
pub fn unquoted(string: &str) -> Result<Cow<'_, str>> {
    let string = string.trim_ascii();
    if !string.contains('\\') {
        return Ok(string[1..string.len() - 1].into());
    }
    let text: String = serde_json::from_str(string).map_err(|error| malformed(string, &error))?;
    if text.contains('\0') {
        return Err(Error::new("\\u0000 in JSON cannot be turned into text").of(SqlState::BadText));
    }
    Ok(text.into())
}

/// As `->>` gives a value: a string without its quotes, and nothing for a null.
pub fn as_text(value: &str) -> Result<Option<Cow<'_, str>>> {
    match Kind::of(value) {
        Kind::Null => Ok(None),
        Kind::String => unquoted(value).map(Some),
        _ => Ok(Some(value.trim_ascii().into())),
    }
}

pub fn elements(array: &str) -> Result<Vec<&str>> {
    let values: Vec<&RawValue> = serde_json::from_str(array).map_err(|error| malformed(array, &error))?;
    Ok(values.into_iter().map(RawValue::get).collect())
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut object: M) -> Result<Self::Value, M::Error> {
        std::iter::from_fn(|| object.next_entry().transpose()).collect()
    }
}

/// As they are written, with any repeated keys.
pub fn members(object: &str) -> Result<Vec<(Cow<'_, str>, &str)>> {
    let found = serde_json::Deserializer::from_str(object).deserialize_map(Members);
    let found = found.map_err(|error| malformed(object, &error))?;
    found.into_iter().map(|(key, value)| Ok((unquoted(key.get())?, value.get()))).collect()
}

/// Of repeated keys, the last counts. Only an object has any.
pub fn member<'a>(value: &'a str, key: &str) -> Result<Option<&'a str>> {
    if Kind::of(value) != Kind::Object {
        return Ok(None);
    }
    Ok(members(value)?.into_iter().rfind(|(own, _)| own == key).map(|(_, value)| value))
}

/// The place that an index stands for among so many. A negative one counts from the end.
pub fn place(index: i64, len: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&at| at < len)
}

/// Only an array has any.
pub fn element(value: &str, index: i64) -> Result<Option<&str>> {
    if Kind::of(value) != Kind::Array {
        return Ok(None);
    }
    let all = elements(value)?;
    Ok(place(index, all.len()).map(|at| all[at]))
}

/// Each step is an object's key, or an array's index as text.
pub fn descend<'a, 's>(
    mut value: &'a str,
    steps: impl IntoIterator<Item = Option<&'s str>>,
) -> Result<Option<&'a str>> {
    for step in steps {
        let next = match (step, Kind::of(value)) {
            (Some(key), Kind::Object) => member(value, key)?,
            (Some(index), _) if let Ok(index) = index.trim_ascii_start().parse::<i32>() => {
                element(value, index.into())?
            }
            _ => None,
        };
        let Some(next) = next else { return Ok(None) };
        value = next;
    }
    Ok(Some(value))
}
