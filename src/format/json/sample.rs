//! Infers columns from some JSON records, or checks declared ones against them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use serde_json::{Map, Value};

use super::super::debezium::{mongo, typed_fields};
use super::super::infer::Members;
use super::{bad_record, text_of};
use crate::catalog::Format;
use crate::error::{Error, Result};
use crate::format::Journal;

const MISSING_COLUMNS_NAMED: usize = 20;

pub struct Sample {
    is_debezium: bool,
    members: Members,
    /// The first record that was not an object, with its place.
    first_error: Option<Error>,
}

impl Sample {
    pub fn new(format: Format) -> Self {
        Self { is_debezium: format == Format::DebeziumJson, members: Members::default(), first_error: None }
    }

    /// A bad record is left for the query to report.
    pub fn add(&mut self, bytes: &[u8], place: impl FnOnce() -> String) {
        let parse = |text: &str| {
            serde_json::from_str::<Option<Map<String, Value>>>(text).map_err(|error| bad_record(text, &error))
        };
        let plain = text_of(bytes).ok().filter(|_| self.is_debezium).and_then(mongo::plain_event);
        match text_of(plain.as_ref().map_or(bytes, String::as_bytes)).and_then(parse) {
            Ok(Some(row)) if !self.is_debezium => self.members.add_row(&row),
            Ok(Some(envelope)) => {
                let event = envelope.get("payload").and_then(Value::as_object).unwrap_or(&envelope);
                let (names, types): (Vec<_>, Vec<_>) =
                    envelope.get("schema").into_iter().flat_map(typed_fields).unzip();
                crate::text::folded_names(names)
                    .iter()
                    .zip(types)
                    .for_each(|(name, data_type)| self.members.fix(name, data_type));
                let rows = ["after", "before"].into_iter().filter_map(|side| event.get(side)?.as_object());
                rows.for_each(|row| self.members.add_row(row));
            }
            Ok(None) => {}
            Err(error) => _ = self.first_error.get_or_insert_with(|| error.context(place())),
        }
    }

    /// Adds a field whose type is known.
    pub fn add_field(&mut self, field: &Field) {
        self.members.fix(field.name(), field.data_type().clone());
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

    pub fn warn_of_missing<'a>(&self, columns: impl Iterator<Item = &'a String>, source: &str, journal: &Journal) {
        let found: HashSet<String> = self.members.names().map(|name| name.to_lowercase()).collect();
        for column in columns.filter(|column| !found.contains(&column.to_lowercase())).take(MISSING_COLUMNS_NAMED) {
            if self.members.names().any(|name| name == "op") && self.members.names().any(|name| name == "after") {
                return journal
                    .warn(format!("{source} looks like change events, for which the format is 'debezium-json'"));
            }
            if let Some(nearest) = self.members.names().min_by_key(|name| strsim::osa_distance(name, column)) {
                journal.warn(format!(
                    "no record sampled from {source} has the field \"{column}\", which reads as NULL; the nearest is \"{nearest}\""
                ));
            }
        }
    }
}
