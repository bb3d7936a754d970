//! Reads the messages of one piece, which may be of several types and schemas.

use arrow::datatypes::Fields;
use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor, ReflectMessage};

use super::text::{JsonText, defaults, name_of, reader_fields};
use crate::catalog::ReaderField;
use crate::format::cells::{Cells, Fault};
use crate::format::columns::Wanted;
use crate::format::json::{Names, push_value};
use crate::repr::json::is_json;

pub struct Decoder<'a> {
    /// All the relation's columns.
    relation: &'a Fields,
    wanted: &'a Wanted,
    names: &'a Names,
    reader: &'a [ReaderField],
    plans: Vec<Plan<'a>>,
}

/// How one type of message is read. Both lists are by column.
struct Plan<'a> {
    message: MessageDescriptor,
    fields: Vec<Option<FieldDescriptor>>,
    defaults: Vec<Option<&'a str>>,
}

impl<'a> Decoder<'a> {
    pub fn new(relation: &'a Fields, wanted: &'a Wanted, names: &'a Names, reader: &'a [ReaderField]) -> Self {
        Self { relation, wanted, names, reader, plans: Vec::new() }
    }

    fn plan(&self, message: MessageDescriptor) -> Plan<'a> {
        let reader = reader_fields(self.reader, &message);
        let mut fields = vec![None; self.wanted.fields.len()];
        for field in message.fields() {
            let name = name_of(&field, reader, self.relation);
            let is_renamed = name != field.name();
            if let Some(column) = self.names.find(name, &fields).filter(|&at| !is_renamed || fields[at].is_none()) {
                fields[column] = Some(field);
            }
        }
        let mut by_column = vec![None; fields.len()];
        for (name, json) in defaults(&message, reader) {
            // A message's own key fills in what its value leaves out.
            if let Some(column) = self.names.find(name, &fields).filter(|&column| !self.wanted.is_key[column]) {
                by_column[column] = Some(json);
            }
        }
        Plan { message, fields, defaults: by_column }
    }

    pub fn push_row(&mut self, message: &DynamicMessage, record: u32, cells: &mut Cells) -> Result<(), Fault> {
        let descriptor = message.descriptor();
        let known = self.plans.iter().position(|plan| plan.message == descriptor);
        if known.is_none() {
            self.plans.push(self.plan(descriptor));
        }
        let plan = &self.plans[known.unwrap_or(self.plans.len() - 1)];
        let text = JsonText { reader: self.reader };
        cells.push_row(record, 1, |column, out| {
            let data_type = self.wanted.fields[column].data_type();
            let json =
                plan.fields[column].as_ref().map(|field| text.field(message, field, Some(data_type))).transpose()?;
            push_value(json.as_deref().or(plan.defaults[column]), is_json(data_type), out)
        })
    }
}
