//! The columns that a stream takes from its types of message, and what it remembers of their fields.

use arrow::datatypes::{DataType, Field, Fields};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, Value};

use super::text::{JsonText, can_be_null};
use super::well_known::{WellKnown, parameter};
use crate::catalog::ReaderField;
use crate::format::avro::ReaderSchema;
use crate::format::columns::column_names;
use crate::format::literals::decimal_type;
use crate::format::widening::union_of;
use crate::repr::json::Flavor;
use crate::repr::types::{INTERVAL, NUMERIC, TIME, timestamp_with_zone};

/// A type that is nested deeper than this is inferred as JSON text, as is one that holds itself.
const MAX_DEPTH: usize = 16;
/// Types that use each other twice double a schema's size at every level.
const MAX_FIELDS: usize = 20_000;

/// It has the columns of them all.
pub fn reader_schema(messages: &[MessageDescriptor]) -> ReaderSchema {
    let mut inference = Inference::default();
    let mut columns = Fields::empty();
    for message in messages {
        columns = union_of(&columns, &inference.message(message));
    }
    ReaderSchema { columns, fields: inference.met }
}

#[derive(Default)]
struct Inference {
    /// The types that enclose the one in hand.
    within: Vec<MessageDescriptor>,
    fields: usize,
    met: Vec<ReaderField>,
}

fn reader_field(field: FieldDescriptor) -> ReaderField {
    let default = (!can_be_null(&field)).then(|| Value::default_value_for_field(&field));
    ReaderField {
        name: field.name().to_owned(),
        aliases: Vec::new(),
        number: Some(field.number()),
        default: default.and_then(|value| JsonText { reader: &[] }.value(&value, &field.kind(), None).ok()),
        fields: Vec::new(),
    }
}

impl Inference {
    fn message(&mut self, message: &MessageDescriptor) -> Fields {
        if self.met.iter().all(|own| own.name != message.full_name()) {
            let (name, fields) = (message.full_name().to_owned(), message.fields().map(reader_field).collect());
            self.met.push(ReaderField { name, aliases: Vec::new(), number: None, default: None, fields });
        }
        // In the order in which they are declared.
        let declared = message.descriptor_proto().field.iter();
        let fields: Vec<FieldDescriptor> = declared.filter_map(|own| message.get_field(own.number() as u32)).collect();
        self.fields += fields.len();
        self.within.push(message.clone());
        let names = column_names(fields.iter().map(FieldDescriptor::name));
        let columns =
            names.iter().zip(&fields).map(|(name, field)| Field::new(name, self.field(field), true)).collect();
        self.within.pop();
        columns
    }

    fn field(&mut self, field: &FieldDescriptor) -> DataType {
        match field {
            _ if field.is_map() => DataType::Utf8,
            _ if field.is_list() => DataType::new_list(self.value(field), true),
            _ => self.value(field),
        }
    }

    fn value(&mut self, field: &FieldDescriptor) -> DataType {
        let message = match field.kind() {
            Kind::Bool => return DataType::Boolean,
            Kind::Float | Kind::Double => return DataType::Float64,
            Kind::Uint64 | Kind::Fixed64 => return DataType::Decimal128(20, 0),
            Kind::String | Kind::Enum(_) => return DataType::Utf8,
            Kind::Bytes => return DataType::Binary,
            Kind::Message(message) => message,
            // A wide type, since a later schema may widen the field.
            _ => return DataType::Int64,
        };
        let has_room = self.within.len() < MAX_DEPTH && self.fields < MAX_FIELDS && !self.within.contains(&message);
        match WellKnown::of(&message) {
            Some(WellKnown::Timestamp) => timestamp_with_zone(),
            Some(WellKnown::Duration) => INTERVAL,
            Some(WellKnown::Date) => DataType::Date32,
            Some(WellKnown::TimeOfDay) => TIME,
            Some(WellKnown::Decimal) if let Some(precision) = parameter(field, "precision") => {
                decimal_type(precision, parameter(field, "scale").unwrap_or(0))
            }
            Some(WellKnown::Decimal | WellKnown::DecimalText) => NUMERIC,
            Some(WellKnown::Wrapper) if let Some(only) = message.get_field(1) => self.value(&only),
            Some(WellKnown::Json) => Flavor::Jsonb.data_type(),
            None if has_room && message.fields().len() > 0 => DataType::Struct(self.message(&message)),
            _ => DataType::Utf8,
        }
    }
}
