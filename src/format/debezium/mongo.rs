//! MongoDB's events, whose documents and keys are strings of its extended JSON, rewritten as ordinary ones.

use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::strings::from_base64;
use crate::common::text::hexadecimal;
use crate::format::literals::timestamp_text;

/// The name of every document's key.
pub const ID: &str = "_id";

/// The same event with objects for its documents, if it has any in strings.
pub fn plain_event(event: &str) -> Option<String> {
    let mut envelope: Value = serde_json::from_str(event).ok()?;
    let mut event = if envelope["payload"].is_object() { envelope["payload"].take() } else { envelope };
    let mut has_documents = false;
    for side in ["before", "after"] {
        if let Some(text) = event[side].as_str() {
            event[side] = plain(serde_json::from_str(text).ok()?);
            has_documents = true;
        }
    }
    has_documents.then(|| event.to_string())
}

/// A key has the one field `id`, which is the document's `_id` in a string.
pub fn plain_key(key: &[u8]) -> Option<String> {
    let envelope: Value = serde_json::from_slice(key).ok()?;
    let key = envelope.get("payload").unwrap_or(&envelope).as_object().filter(|key| key.len() == 1)?;
    Some(json!({ID: plain(serde_json::from_str(key.get("id")?.as_str()?).ok()?)}).to_string())
}

fn plain(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(plain).collect(),
        Value::Object(members) => unwrapped(&members)
            .unwrap_or_else(|| members.into_iter().map(|(name, member)| (name, plain(member))).collect()),
        other => other,
    }
}

/// The value of an object that only names its type, as `{"$numberLong": "7"}` does.
fn unwrapped(members: &Map<String, Value>) -> Option<Value> {
    let (name, value) = members.iter().next()?;
    match name.as_str() {
        "$oid" | "$uuid" | "$symbol" => Some(value.clone()),
        "$numberInt" | "$numberLong" => value.as_str()?.parse::<i64>().ok().map(Value::from),
        "$numberDouble" => {
            let finite = value.as_str()?.parse::<f64>().ok().filter(|number| number.is_finite());
            Some(finite.map_or_else(|| value.clone(), Value::from))
        }
        // With a point, it cannot be taken for base64.
        "$numberDecimal" => value.as_str().map(|digits| match digits.bytes().all(|byte| byte.is_ascii_digit()) {
            true => format!("{digits}.0").into(),
            false => digits.into(),
        }),
        "$date" => match plain(value.clone()) {
            Value::Number(millis) => Some(format!("{}Z", timestamp_text(millis.as_i64()?.checked_mul(1000)?)?).into()),
            text => Some(text),
        },
        "$binary" => {
            let bytes = from_base64(value.get("base64").unwrap_or(value).as_str()?)?;
            let is_uuid = value.get("subType").or(members.get("$type")).is_some_and(|kind| kind == "04");
            let id = Uuid::from_slice(&bytes).ok().filter(|_| is_uuid);
            Some(id.map_or_else(|| hexadecimal(&bytes), |id| id.to_string()).into())
        }
        _ => None,
    }
}
