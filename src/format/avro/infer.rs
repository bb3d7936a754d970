//! The columns, defaults and aliases that a stream takes from the schemas of its source.

use arrow::datatypes::{DataType, Field, Fields};

use super::resolution::resolve;
use super::schema::{Content, Count, RecordField, Schema, Type, TypeId};
use super::text::default_json;
use crate::catalog::ReaderField;
use crate::format::columns::column_names;
use crate::format::literals::decimal_type;
use crate::format::widening::union_of;
use crate::repr::types::{INTERVAL, NUMERIC, TIME, TIMESTAMP, UUID, timestamp_with_zone};

/// A type that is nested deeper than this is inferred as JSON text, as is one that holds itself.
const MAX_DEPTH: usize = 16;
/// Named types can double a schema's size at every level.
const MAX_FIELDS: usize = 20_000;

#[derive(Default)]
pub struct ReaderSchema {
    pub columns: Fields,
    /// Only those that have a default or an alias, at any depth.
    pub fields: Vec<ReaderField>,
}

impl ReaderSchema {
    /// Adds the columns of a schema that is older than those before it. Tells whether it describes records.
    pub fn add(&mut self, schema: &Schema) -> bool {
        let branches = schema.branches(schema.root);
        let mut has_records = false;
        for &branch in &branches {
            let Type::Record(fields) = &schema[branch] else { continue };
            let own = Inference { schema, within: vec![branch], fields: 0 }.record(fields);
            let known = self.columns.clone();
            let names = column_names(resolve(fields, &self.fields, Some(&known)).fields.iter().map(|(name, _)| name));
            let renamed = own.columns.iter().zip(names).map(|(column, name)| Field::clone(column).with_name(name));
            self.columns = union_of(&known, &renamed.collect());
            // One kind of record has no say in the fields of another.
            for field in own.fields.into_iter().filter(|_| branches.len() == 1) {
                if !known.iter().any(|column| column.name().eq_ignore_ascii_case(&field.name)) {
                    self.fields.push(field);
                }
            }
            has_records = true;
        }
        has_records
    }
}

struct Inference<'a> {
    schema: &'a Schema,
    /// The records that enclose the type in hand.
    within: Vec<TypeId>,
    fields: usize,
}

impl Inference<'_> {
    fn record(&mut self, fields: &[RecordField]) -> ReaderSchema {
        self.fields += fields.len();
        let (mut columns, mut own) = (Vec::new(), Vec::new());
        for (field, name) in fields.iter().zip(column_names(fields.iter().map(|field| &field.name))) {
            let (data_type, within) = self.type_of(field.kind);
            columns.push(Field::new(name, data_type, true));
            let default = field.default.as_ref().and_then(|default| default_json(self.schema, field.kind, default));
            let default = default.filter(|json| json != "null");
            if default.is_some() || !field.aliases.is_empty() || !within.is_empty() {
                let aliases = field.aliases.clone();
                own.push(ReaderField { name: field.name.clone(), aliases, number: None, default, fields: within });
            }
        }
        ReaderSchema { columns: columns.into(), fields: own }
    }

    fn type_of(&mut self, id: TypeId) -> (DataType, Vec<ReaderField>) {
        let schema = self.schema;
        let Some(id) = schema.only_branch(id) else { return (DataType::Utf8, Vec::new()) };
        let has_room = self.within.len() < MAX_DEPTH && self.fields < MAX_FIELDS && !self.within.contains(&id);
        self.within.push(id);
        let found = match &schema[id] {
            Type::Array(item) if has_room => {
                let (item, fields) = self.type_of(*item);
                (DataType::new_list(item, true), fields)
            }
            Type::Record(fields) if has_room && !fields.is_empty() => {
                let ReaderSchema { columns, fields } = self.record(fields);
                (DataType::Struct(columns), fields)
            }
            other => (scalar_type(other), Vec::new()),
        };
        self.within.pop();
        found
    }
}

fn scalar_type(kind: &Type) -> DataType {
    match kind {
        Type::Boolean => DataType::Boolean,
        // Wide types, since a later schema may widen the field.
        Type::Integer(Count::Plain) => DataType::Int64,
        Type::Float | Type::Double => DataType::Float64,
        Type::Integer(Count::Days) => DataType::Date32,
        Type::Integer(Count::Time(_)) => TIME,
        Type::Integer(Count::Timestamp(_)) => timestamp_with_zone(),
        Type::Integer(Count::LocalTimestamp(_)) => TIMESTAMP,
        Type::Bytes(Content::Raw, _) => DataType::Binary,
        Type::Bytes(Content::Uuid | Content::UuidText, _) => UUID,
        Type::Bytes(Content::Decimal { precision, scale }, _) => decimal_type((*precision).into(), (*scale).into()),
        Type::Bytes(Content::BigDecimal, _) => NUMERIC,
        Type::Bytes(Content::Duration, _) => INTERVAL,
        _ => DataType::Utf8,
    }
}
