//! The types of message that stand for one SQL value.

use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor, Value};

use crate::common::error::{Error, Result};
use crate::format::literals::{decimal_text, time_text, timestamp_text};
use crate::repr::time::SECOND;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WellKnown {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    /// Confluent's, whose digits are in bytes.
    Decimal,
    /// Google's, whose digits are text.
    DecimalText,
    /// Its first field is the value.
    Wrapper,
    /// `Struct`, `Value` or `ListValue`.
    Json,
}

impl WellKnown {
    pub(super) fn of(message: &MessageDescriptor) -> Option<Self> {
        Some(match (message.package_name(), message.name()) {
            ("google.protobuf", "Timestamp") => Self::Timestamp,
            ("google.protobuf", "Duration") => Self::Duration,
            ("google.protobuf", "Struct" | "Value" | "ListValue") => Self::Json,
            ("google.protobuf", _) if message.parent_file().name() == "google/protobuf/wrappers.proto" => Self::Wrapper,
            ("google.type", "Date") => Self::Date,
            ("google.type", "TimeOfDay") => Self::TimeOfDay,
            ("google.type", "Decimal") => Self::DecimalText,
            ("confluent.type", "Decimal") => Self::Decimal,
            _ => return None,
        })
    }

    /// As a column reads it. A wrapper and JSON have no text of their own.
    pub(super) fn text(self, message: &DynamicMessage) -> Result<String> {
        let field = |number| message.get_field_by_number(number);
        let integer = |number| field(number).and_then(|own| own.as_i64().or(own.as_i32().map(i64::from))).unwrap_or(0);
        let micros = |seconds: i64, nanos: i64| seconds.checked_mul(SECOND)?.checked_add(nanos / 1000);
        let text = match self {
            Self::Timestamp => micros(integer(1), integer(2)).and_then(timestamp_text).map(|text| text + "Z"),
            Self::Duration => Some(format!("{} seconds {} microseconds", integer(1), integer(2) / 1000)),
            // A zero stands for a part that is left out, as the year of a birthday may be.
            Self::Date => (integer(1) > 0).then(|| format!("{:04}-{:02}-{:02}", integer(1), integer(2), integer(3))),
            Self::TimeOfDay => micros(integer(1) * 3600 + integer(2) * 60 + integer(3), integer(4)).and_then(time_text),
            Self::Decimal => field(1).and_then(|digits| decimal_text(digits.as_bytes()?, integer(3))),
            Self::DecimalText => {
                field(1).and_then(|own| Some(Some(own.as_str()?).filter(|text| !text.is_empty()).unwrap_or("0").into()))
            }
            Self::Wrapper | Self::Json => None,
        };
        let name = || prost_reflect::ReflectMessage::descriptor(message).full_name().to_owned();
        text.ok_or_else(|| Error::new(format!("the {} is out of range", name())))
    }
}

/// One of the `params` that Confluent's `field_meta` option gives a field.
pub(super) fn parameter(field: &FieldDescriptor, name: &str) -> Option<i64> {
    let options = field.options();
    let (_, meta) = options.extensions().find(|(extension, _)| extension.full_name() == "confluent.field_meta")?;
    let params = meta.as_message()?.get_field_by_name("params")?;
    let value: &Value = params.as_map()?.get(&prost_reflect::MapKey::String(name.to_owned()))?;
    value.as_str()?.parse().ok()
}
