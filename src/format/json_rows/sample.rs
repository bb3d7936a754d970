//! Infers columns from some JSON records, or checks declared ones against them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use serde_json::Value;

use super::super::debezium::{mongo, typed_fields};
use super::shape::Members;
use crate::catalog::Format;
use crate::common::error::{Error, Result};
use crate::format::Diagnostics;
use crate::format::json::{Member, bad_record, members, text_of};

const MISSING_COLUMNS_NAMED: usize = 20;

pub struct Sample {
    is_debezium: bool,
    members: Members,
    /// The first record that was not an object, with its place.
    first_error: Option<Error>,
}

impl Sample {
    pub fn new(format: Format) -> Self {
        Self { is_debezium: format.is_debezium(), members: Members::default(), first_error: None }
    }

    /// A bad record is left for the query to report.
    pub fn add(&mut self, bytes: &[u8], place: impl FnOnce() -> String) {
        let plain = text_of(bytes).ok().filter(|_| self.is_debezium).and_then(mongo::plain_event);
        let bytes = plain.as_ref().map_or(bytes, String::as_bytes);
        let row = text_of(bytes).and_then(|text| members(text).map_err(|error| bad_record(text, &error)));
        match row {
            Ok(envelope) if self.is_debezium => self.add_event(&envelope),
            Ok(row) => self.members.add_row(&row),
            Err(error) => _ = self.first_error.get_or_insert_with(|| error.context(place())),
        }
    }

    fn add_event(&mut self, envelope: &[Member]) {
        fn field<'a>(object: &[Member<'a>], name: &str) -> Option<&'a str> {
            object.iter().find(|(own, _)| own == name).map(|(_, value)| *value)
        }
        let schema: Option<Value> = field(envelope, "schema").and_then(|schema| serde_json::from_str(schema).ok());
        let (names, types): (Vec<_>, Vec<_>) = schema.iter().flat_map(typed_fields).unzip();
        for (name, data_type) in crate::common::text::folded_names(names).iter().zip(types) {
            self.members.fix(name, data_type);
        }
        let payload = field(envelope, "payload").and_then(|payload| members(payload).ok());
        let event = payload.as_deref().unwrap_or(envelope);
        for row in ["after", "before"].into_iter().filter_map(|side| members(field(event, side)?).ok()) {
            self.members.add_row(&row);
        }
    }

    /// Adds a field whose type is known.
    pub fn add_field(&mut self, field: &Field) {
        self.members.fix(field.name(), field.data_type().clone());
    }

    /// What a user should know of how the types were chosen.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        self.members.add_remarks("", &mut remarks);
        remarks
    }

    pub fn infer(self, source: &str) -> Result<SchemaRef> {
        match (self.members.fields(), self.first_error) {
            (Some(fields), _) => Ok(Arc::new(Schema::new(fields))),
            (None, Some(error)) => Err(error),
            (None, None) => {
                let count = if self.members.names().next().is_some() { "too many" } else { "no" };
                Err(Error::new(format!("{source} has {count} fields to infer columns from"))
                    .help("declare them in CREATE STREAM"))
            }
        }
    }

    pub fn warn_of_missing<'a>(
        &self,
        columns: impl Iterator<Item = &'a String>,
        source: &str,
        diagnostics: &Diagnostics,
    ) {
        let found: HashSet<String> = self.members.names().map(|name| name.to_lowercase()).collect();
        for column in columns.filter(|column| !found.contains(&column.to_lowercase())).take(MISSING_COLUMNS_NAMED) {
            if self.members.names().any(|name| name == "op") && self.members.names().any(|name| name == "after") {
                return diagnostics
                    .warn(format!("{source} looks like change events, for which the format is 'debezium-json'"));
            }
            if let Some(nearest) = self.members.names().min_by_key(|name| strsim::osa_distance(name, column)) {
                diagnostics.warn(format!(
                    "no record sampled from {source} has the field \"{column}\", which reads as NULL; the nearest is \"{nearest}\""
                ));
            }
        }
    }
}
