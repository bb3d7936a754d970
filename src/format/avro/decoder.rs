//! Reads the records of one piece, which may have several schemas.

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use arrow::datatypes::Fields;
use arrow_avro::reader::{DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use serde_json::{Value, json};

use super::columns::{as_column, direct_schema, record_of};
use super::datum::Datum;
use super::resolution::resolve;
use super::schema::{Schema, Type, TypeId};
use super::text::Target;
use crate::catalog::ReaderField;
use crate::common::error::{Error, Explained, Result};
use crate::format::cells::{Cells, Fault, Parsed, Span};
use crate::format::columns::Wanted;
use crate::format::json::{Names, push_text};
use crate::repr::types::batch_of;

/// The two branches of `["null", T]`, as Avro writes them.
const ABSENT: u8 = 0;
const PRESENT: u8 = 2;

pub struct Decoder<'a> {
    /// All the relation's columns.
    relation: &'a Fields,
    wanted: &'a Wanted,
    names: &'a Names,
    reader: &'a [ReaderField],
    plans: Vec<Plan<'a>>,
    /// In the order of their records.
    rows: Vec<DirectRow>,
    /// Of the record in hand: what arrow-avro is to read, and the JSON of its other values by column.
    picked: Vec<u8>,
    texts: Vec<Option<String>>,
}

/// How one type of record is read.
struct Plan<'a> {
    schema: &'a Schema,
    record: TypeId,
    steps: Vec<Step<'a>>,
    /// By column.
    defaults: Vec<Option<&'a str>>,
    /// The columns that arrow-avro fills, in the order of their fields.
    direct_columns: Vec<usize>,
    arrow: arrow_avro::reader::Decoder,
    rows: usize,
}

/// What becomes of one field.
struct Step<'a> {
    kind: TypeId,
    column: Option<usize>,
    is_direct: bool,
    within: &'a [ReaderField],
}

/// Where arrow-avro has put a record's values.
struct DirectRow {
    record: u32,
    plan: usize,
    row: usize,
}

fn refused(error: impl std::fmt::Display) -> Error {
    Error::internal(format!("arrow-avro refused what had been checked: {error}"))
}

fn arrow_decoder(record: &Value) -> Result<arrow_avro::reader::Decoder> {
    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    store.set(Fingerprint::Id(1), AvroSchema::new(record.to_string())).map_err(refused)?;
    let builder = ReaderBuilder::new().with_writer_schema_store(store).with_batch_size(usize::MAX);
    builder.with_decoder_mode(DecoderMode::UnframedDatum).build_decoder().map_err(refused)
}

impl<'a> Decoder<'a> {
    pub fn new(relation: &'a Fields, wanted: &'a Wanted, names: &'a Names, reader: &'a [ReaderField]) -> Self {
        let texts = vec![None; wanted.fields.len()];
        Self { relation, wanted, names, reader, plans: Vec::new(), rows: Vec::new(), picked: Vec::new(), texts }
    }

    fn plan(&self, schema: &'a Schema, record: TypeId) -> Result<Plan<'a>> {
        let Type::Record(fields) = &schema[record] else { return Err(Error::new("the Avro value is not a record")) };
        let resolution = resolve(fields, self.reader, Some(self.relation));
        let mut field_of = vec![None; self.wanted.fields.len()];
        for (at, (name, _)) in resolution.fields.iter().enumerate() {
            if let Some(column) = self.names.find(name, &field_of) {
                field_of[column] = Some(at);
            }
        }
        let mut defaults = vec![None; field_of.len()];
        for (name, json) in resolution.defaults {
            if let Some(column) = self.names.find(name, &field_of).filter(|&column| field_of[column].is_none()) {
                defaults[column] = Some(json);
            }
        }
        let (mut steps, mut direct_columns, mut direct_types) = (Vec::new(), Vec::new(), Vec::new());
        for (at, (field, (_, within))) in fields.iter().zip(resolution.fields).enumerate() {
            let column = field_of.iter().position(|&own| own == Some(at));
            // A key is text, so that a message's own key can fill in what its value leaves out.
            let direct = column.filter(|&column| !self.wanted.is_key[column]).and_then(|column| {
                direct_schema(schema, schema.only_branch(field.kind)?, self.wanted.fields[column].data_type())
            });
            steps.push(Step { kind: field.kind, column, is_direct: direct.is_some(), within });
            if let Some((column, direct)) = column.zip(direct) {
                direct_columns.push(column);
                direct_types.push(json!(["null", direct]));
            }
        }
        let arrow = arrow_decoder(&record_of(direct_types))?;
        Ok(Plan { schema, record, steps, defaults, direct_columns, arrow, rows: 0 })
    }

    /// Adds a row to `cells`, with NULL for each value that [`Self::finish`] will supply.
    pub fn push_row(&mut self, datum: &mut Datum<'a>, record: u32, cells: &mut Cells) -> Result<(), Fault> {
        let schema = datum.schema;
        let kind = datum.branch(schema.root)?;
        let known = self.plans.iter().position(|plan| std::ptr::eq(plan.schema, schema) && plan.record == kind);
        let number = known.unwrap_or(self.plans.len());
        if known.is_none() {
            self.plans.push(self.plan(schema, kind)?);
        }
        let plan = &mut self.plans[number];
        self.picked.clear();
        self.texts.fill(None);
        for step in &plan.steps {
            let Some(column) = step.column else {
                datum.skip(step.kind)?;
                continue;
            };
            let target =
                Target { column: Some(self.wanted.fields[column].data_type()), fields: step.within, is_connect: false };
            let text = step.read(datum, target, &mut self.picked);
            self.texts[column] = text.map_err(|error| Fault { column: Some(column), ..error.into() })?;
        }
        cells.push_row(record, 1, |column, out| match self.texts[column].as_deref().or(plan.defaults[column]) {
            None => Ok(Span::NULL),
            json => push_text(json, out),
        })?;
        plan.arrow.decode(&self.picked).map_err(refused)?;
        self.rows.push(DirectRow { record, plan: number, row: plan.rows });
        plan.rows += 1;
        Ok(())
    }

    /// Whether any record so far has had a field for a column.
    pub fn has_field(&self, column: usize) -> bool {
        self.plans.iter().flat_map(|plan| &plan.steps).any(|step| step.column == Some(column))
    }

    /// Puts the values that arrow-avro has read among those that were read from text.
    pub fn finish(mut self, mut parsed: Parsed) -> Result<Parsed> {
        let mut direct: Vec<Vec<Option<ArrayRef>>> = vec![vec![None; self.plans.len()]; self.wanted.fields.len()];
        for (number, plan) in self.plans.iter_mut().enumerate() {
            let Some(batch) = plan.arrow.flush().map_err(refused)? else { continue };
            for (&column, values) in plan.direct_columns.iter().zip(batch.columns()) {
                direct[column][number] = Some(as_column(values, self.wanted.fields[column].data_type())?);
            }
        }
        // A tombstone's row is not among them, and a record that proved bad has no row.
        let mut rows = self.rows.iter().peekable();
        let row_of = |&record: &u32| {
            while rows.next_if(|row| row.record < record).is_some() {}
            rows.next_if(|row| row.record == record)
        };
        let rows: Vec<Option<&DirectRow>> = parsed.records.iter().map(row_of).collect();
        let is_aligned = rows.len() == self.rows.len() && rows.iter().all(Option::is_some);
        let merge = |(from_text, direct): (&ArrayRef, &Vec<Option<ArrayRef>>)| match &direct[..] {
            [Some(only)] if is_aligned && from_text.null_count() == from_text.len() => Ok(only.clone()),
            _ => merged(from_text, direct, &rows),
        };
        let columns = parsed.changes.rows.columns().iter().zip(&direct).map(merge).collect::<Result<_>>()?;
        parsed.changes.rows = batch_of(&self.wanted.schema, columns, rows.len())?;
        Ok(parsed)
    }
}

/// `direct` is by plan.
fn merged(from_text: &ArrayRef, direct: &[Option<ArrayRef>], rows: &[Option<&DirectRow>]) -> Result<ArrayRef> {
    if direct.iter().all(Option::is_none) {
        return Ok(from_text.clone());
    }
    let sources = direct.iter().map(|values| values.as_ref().unwrap_or(from_text)).chain([from_text]);
    let pick = |(at, row): (usize, &Option<&DirectRow>)| match row {
        Some(row) if direct[row.plan].is_some() && from_text.is_null(at) => (row.plan, row.row),
        _ => (direct.len(), at),
    };
    let picks: Vec<(usize, usize)> = rows.iter().enumerate().map(pick).collect();
    interleave(&sources.map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &picks).explained()
}

impl Step<'_> {
    /// Adds the field's value to `picked` if it can be read directly, and otherwise gives it as JSON.
    fn read(&self, datum: &mut Datum, target: Target, picked: &mut Vec<u8>) -> Result<Option<String>> {
        let start = datum.rest;
        if let Some(column) = target.column.filter(|_| self.is_direct) {
            let kind = datum.branch(self.kind)?;
            let value = datum.rest;
            if matches!(datum.schema[kind], Type::Null) {
                picked.push(ABSENT);
                return Ok(None);
            }
            if datum.fits(kind, column)? {
                picked.push(PRESENT);
                picked.extend_from_slice(&value[..value.len() - datum.rest.len()]);
                return Ok(None);
            }
            picked.push(ABSENT);
            datum.rest = start;
        }
        datum.json(self.kind, target).map(Some)
    }
}
