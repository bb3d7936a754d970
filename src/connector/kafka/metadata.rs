//! What a message has besides its value, as the text that a column reads.

use std::borrow::Cow;
use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field};

use super::keys::{Key, KeyReader};
use super::messages::{Envelope, Messages};
use super::subscription::Subscription;
use crate::catalog::Metadata;
use crate::common::error::{Error, Result};
use crate::common::text::{hexadecimal, shorten};
use crate::format::json::{object, quoted};
use crate::format::moment_text;
use crate::format::nested::{member_type, part_type};
use crate::repr::json::is_json;
use crate::repr::types::sql_name;

/// One message, and what it takes to read it.
pub(super) struct MessageView<'a> {
    pub messages: &'a Messages,
    pub envelope: &'a Envelope,
    pub keys: KeyReader<'a>,
    pub subscription: &'a Subscription,
}

impl<'a> MessageView<'a> {
    pub(super) fn key(&self) -> Option<&'a [u8]> {
        self.messages.part(&self.envelope.key)
    }

    pub(super) fn text(&self, metadata: Metadata, column: &DataType) -> Result<Option<Cow<'a, [u8]>>> {
        let Envelope { partition, offset, millis, .. } = *self.envelope;
        let text = match metadata {
            Metadata::Key => match self.key() {
                Some(key) if *column != DataType::Binary => {
                    return Ok(match (KeyReader { is_connect: false, ..self.keys }).read(key, column)? {
                        Key::Object(text) | Key::Value(text) => Some(text),
                        Key::Null => None,
                    });
                }
                key => key.map(hexadecimal),
            },
            Metadata::Partition if !self.subscription.is_pattern() => Some(partition.to_string()),
            Metadata::Partition => Some(self.subscription.partition(partition).partition.to_string()),
            Metadata::Topic => Some(self.subscription.partition(partition).topic),
            Metadata::Offset => Some(offset.to_string()),
            Metadata::Timestamp if column.is_integer() => millis.map(|millis| millis.to_string()),
            Metadata::Timestamp => millis.map(|millis| moment_text(millis.saturating_mul(1000))),
            Metadata::Headers => Some(self.headers(column)?),
        };
        Ok(text.map(|text| text.into_bytes().into()))
    }

    /// As JSON: a list of them all, or an object with the last of each name.
    fn headers(&self, column: &DataType) -> Result<String> {
        let headers = self.messages.headers(self.envelope).map(|(name, value)| (String::from_utf8_lossy(name), value));
        let mut members = Vec::new();
        if let DataType::List(_) = column {
            let value_type = member_type(part_type(Some(column)), "value");
            for (name, value) in headers {
                members.push(object([("key", quoted(&name)), ("value", header_json(&name, value, value_type)?)]));
            }
            return Ok(format!("[{}]", members.join(",")));
        }
        let is_whole = is_json(column) || !matches!(column, DataType::Struct(_));
        let by_name: BTreeMap<_, _> = headers.collect();
        let wanted = by_name.iter().filter(|(name, _)| is_whole || member_type(Some(column), name).is_some());
        let members =
            wanted.map(|(name, value)| Ok((name, header_json(name, *value, member_type(Some(column), name))?)));
        Ok(object(members.collect::<Result<Vec<_>>>()?))
    }
}

fn header_json(name: &str, value: Option<&[u8]>, column: Option<&DataType>) -> Result<String> {
    match value {
        None => Ok("null".into()),
        Some(bytes) if column == Some(&DataType::Binary) => Ok(quoted(&hexadecimal(bytes))),
        Some(bytes) => str::from_utf8(bytes).map(quoted).map_err(|_| {
            Error::new(format!("the header \"{}\" is not UTF-8", shorten(name, 40)))
                .help("declare the column MAP<VARCHAR, BYTEA>")
        }),
    }
}

/// Refuses a type that cannot hold a message's headers.
pub(super) fn check_headers(column: &Field) -> Result<()> {
    let has_pairs =
        ["key", "value"].iter().all(|name| member_type(part_type(Some(column.data_type())), name).is_some());
    match column.data_type() {
        DataType::Map(..) | DataType::Struct(_) | DataType::Utf8 => Ok(()),
        DataType::List(_) if has_pairs => Ok(()),
        other if is_json(other) => Ok(()),
        other => Err(Error::new(format!("\"{}\" is a {}, which cannot hold headers", column.name(), sql_name(other)))
            .help("declare it MAP<VARCHAR, BYTEA>")),
    }
}
