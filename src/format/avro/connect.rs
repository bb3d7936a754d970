//! Debezium's events and keys in Avro, as Kafka Connect's JSON converter would have written them.
//!
//! Connect's Avro converter notes each logical type as `connect.name`. So a value means the same by either converter, and
//! one piece of code reads both.

use arrow::datatypes::TimeUnit::{self, Microsecond, Millisecond};
use serde_json::{Value, json};

use super::datum::Datum;
use super::schema::{Content, Count, Schema, Type, TypeId};
use super::text::Target;
use crate::common::error::{Error, Result};
use crate::format::json::object;

/// A type that holds itself is described only so far.
const MAX_DEPTH: usize = 16;
const MAX_TYPES: usize = 20_000;

impl Schema {
    /// Connect's schema of an event's rows or, where it has none, of the whole value.
    pub fn connect_schema(&self) -> &str {
        self.connect_schema.get_or_init(|| {
            let root = self.only_branch(self.root).unwrap_or(self.root);
            let named = |name: &str| match &self[root] {
                Type::Record(fields) => fields.iter().find(|field| field.name == name),
                _ => None,
            };
            let row = named("op").and(named("after")).map_or(root, |after| after.kind);
            self.describe(row, 0, &mut 0).to_string()
        })
    }

    fn describe(&self, id: TypeId, depth: usize, described: &mut usize) -> Value {
        *described += 1;
        let Some(id) = self.only_branch(id).filter(|_| depth < MAX_DEPTH && *described < MAX_TYPES) else {
            return json!({"type": "string"});
        };
        let logical = |name: &str, base: &str| json!({"type": base, "name": format!("io.debezium.{name}")});
        let counted = |unit: TimeUnit, what: &str| {
            let prefix = match unit {
                Millisecond => "",
                Microsecond => "Micro",
                _ => "Nano",
            };
            logical(&format!("time.{prefix}{what}"), "int64")
        };
        let mut schema = match &self[id] {
            Type::Boolean => json!({"type": "boolean"}),
            Type::Integer(Count::Plain) => json!({"type": "int64"}),
            Type::Integer(Count::Days) => logical("time.Date", "int32"),
            Type::Integer(Count::Time(unit)) => counted(*unit, "Time"),
            Type::Integer(Count::Timestamp(unit) | Count::LocalTimestamp(unit)) => counted(*unit, "Timestamp"),
            Type::Float | Type::Double => json!({"type": "double"}),
            Type::Bytes(Content::Raw, _) => json!({"type": "bytes"}),
            Type::Bytes(Content::Uuid | Content::UuidText, _) => logical("data.Uuid", "string"),
            Type::Bytes(Content::Decimal { precision, scale }, _) => json!({
                "type": "bytes",
                "name": "org.apache.kafka.connect.data.Decimal",
                "parameters": {"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()},
            }),
            Type::Array(item) => json!({"type": "array", "items": self.describe(*item, depth + 1, described)}),
            Type::Record(fields) => {
                let fields = fields.iter().map(|field| {
                    let mut member = self.describe(field.kind, depth + 1, described);
                    member["field"] = field.name.as_str().into();
                    member
                });
                json!({"type": "struct", "fields": fields.collect::<Vec<_>>()})
            }
            _ => json!({"type": "string"}),
        };
        if let Some(note) = self.connect_notes.get(&id) {
            schema["name"] = note.name.as_str().into();
            // They hold over Avro's own, in which a decimal that had no precision is given one of 64.
            if !note.parameters.is_empty() {
                schema["parameters"] = note.parameters.clone().into();
            }
        }
        schema
    }
}

impl Datum<'_> {
    /// All of it, as the payload that [`Schema::connect_schema`] describes.
    pub fn connect_payload(mut self) -> Result<String> {
        let json = self.json(self.schema.root, Target { is_connect: true, ..Target::default() })?;
        self.end().map(|()| json)
    }

    /// An event without its rows.
    pub fn event_outline(mut self) -> Result<String> {
        let schema = self.schema;
        let Type::Record(fields) = &schema[self.branch(schema.root)?] else {
            return Err(Error::new("the Avro value is not a record"));
        };
        let mut members = Vec::new();
        for field in fields {
            match field.name.as_str() {
                "before" | "after" => self.skip(field.kind)?,
                name => members.push((name, self.json(field.kind, Target::default())?)),
            }
        }
        Ok(object(members))
    }
}
