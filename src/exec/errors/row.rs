//! The columns of an error row.
//!
//! Its key is a hash of the expression and the values. The rest takes no part, so an error is retracted though its
//! wording has changed, and by a deletion that was read elsewhere.

use std::collections::HashMap;
use std::hash::Hasher;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use serde_json::Value;
use twox_hash::XxHash64;

use super::{Failure, Provenance};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::distinct_names;
use crate::plan::{IndexSpec, Matching};
use crate::repr::change::ChangeBatch;
use crate::repr::to_text;
use crate::repr::types::{batch_of, schema_of};

pub fn error_schema() -> &'static SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let texts = ["expression", "record", "message", "help", "state", "source", "position"]
            .map(|name| (name, DataType::Utf8));
        schema_of([("key", DataType::Int64)].into_iter().chain(texts))
    });
    &SCHEMA
}

pub fn error_key() -> IndexSpec {
    IndexSpec { parts: vec![(0, Matching::Equal)] }
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct ErrorRow {
    pub expression: String,
    /// The input's values, as a JSON object.
    pub record: String,
    pub message: String,
    pub help: Option<String>,
    pub state: SqlState,
    /// The file or the topic that the row was read from, and its place there.
    pub read_at: Option<(String, String)>,
}

impl ErrorRow {
    pub fn read(rows: &RecordBatch, row: usize) -> Self {
        let text = |column: usize| rows.column(column).as_string::<i32>().value(row);
        Self {
            expression: text(1).to_owned(),
            record: text(2).to_owned(),
            message: text(3).to_owned(),
            help: rows.column(4).is_valid(row).then(|| text(4).to_owned()),
            state: serde_json::from_str(text(5)).unwrap_or(SqlState::BadData),
            read_at: rows.column(6).is_valid(row).then(|| (text(6).to_owned(), text(7).to_owned())),
        }
    }
}

/// `failures` are parallel to the `failed` rows.
pub(super) fn error_rows(
    failed: &ChangeBatch,
    names: &Schema,
    failures: &[Failure],
    describe: impl Fn(usize) -> String,
    provenance: &[Provenance],
) -> Result<ChangeBatch> {
    let mut texts = HashMap::new();
    for failure in failures {
        texts.entry(failure.expression).or_insert_with(|| describe(failure.expression));
    }
    let expressions = || failures.iter().map(|failure| &texts[&failure.expression]);
    let records = records(&failed.rows, names)?;
    let places = find_places(&records, names, provenance)?;
    let places = || records.iter().map(|record| places[record.as_str()].as_ref());
    let key = |(expression, record): (&String, &String)| {
        let mut hasher = XxHash64::with_seed(0);
        hasher.write(expression.as_bytes());
        hasher.write(record.as_bytes());
        hasher.finish() as i64
    };
    let errors = || failures.iter().map(|failure| &failure.error);
    let state = |error: &Error| serde_json::to_string(&error.clone().of(SqlState::BadData).state()).ok();
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(expressions().zip(&records).map(key))),
        Arc::new(StringArray::from_iter_values(expressions())),
        Arc::new(StringArray::from_iter_values(&records)),
        Arc::new(StringArray::from_iter_values(errors().map(Error::message))),
        Arc::new(StringArray::from_iter(errors().map(Error::advice))),
        Arc::new(StringArray::from_iter(errors().map(state))),
        Arc::new(StringArray::from_iter(places().map(|place| Some(place?.0)))),
        Arc::new(StringArray::from_iter(places().map(|place| Some(&place?.1)))),
    ];
    Ok(failed.with_rows(batch_of(error_schema(), columns, failed.len())?))
}

/// A source and a position.
type Place<'a> = (&'a str, String);

/// Where each of the `wanted` records was first read, if that is known.
fn find_places<'a>(
    wanted: &'a [String],
    names: &Schema,
    provenance: &'a [Provenance],
) -> Result<HashMap<&'a str, Option<Place<'a>>>> {
    let mut places: HashMap<&str, Option<Place>> = wanted.iter().map(|record| (record.as_str(), None)).collect();
    for Provenance { source, rows, positions } in provenance {
        for (row, record) in records(rows, names)?.iter().enumerate() {
            if let Some(place @ None) = places.get_mut(record.as_str()) {
                *place = Some((source, positions(row)));
            }
        }
    }
    Ok(places)
}

fn records(rows: &RecordBatch, names: &Schema) -> Result<Vec<String>> {
    let mut records = vec![String::from("{"); rows.num_rows()];
    let names = distinct_names(names.fields().iter().map(|field| field.name().clone()), "_");
    for (at, (name, column)) in names.into_iter().zip(rows.columns()).enumerate() {
        let label = format!("{}{}:", if at == 0 { "" } else { "," }, Value::from(name));
        let data_type = column.data_type();
        let is_bare = |text: &str| {
            *data_type == DataType::Boolean || data_type.is_numeric() && text.ends_with(|c: char| c.is_ascii_digit())
        };
        for (record, text) in records.iter_mut().zip(&to_text(column)?) {
            *record += &label;
            match text {
                Some(text) if is_bare(text) => *record += text,
                text => *record += &Value::from(text).to_string(),
            }
        }
    }
    Ok(records.into_iter().map(|record| record + "}").collect())
}
