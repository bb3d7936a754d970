//! Matches a relation's columns to the fields that a source has.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::conform::Fit;
use super::debezium::ColumnHistory;
use crate::common::error::{Error, Explained, Result};
use crate::repr::ColumnType;
use crate::repr::change::{ChangeBatch, TRUNCATE};
use crate::repr::types::{batch_of, column_type, nullable, schema_of};

/// The columns that a query reads.
#[derive(Clone)]
pub struct Wanted {
    /// Their positions in the relation.
    pub positions: Vec<usize>,
    /// As declared, with NOT NULL.
    pub fields: Vec<Field>,
    pub is_key: Vec<bool>,
    /// The position in the relation of its event time.
    pub event_time: Option<usize>,
    /// Which of them the schemas of Debezium's events have had.
    pub history: ColumnHistory,
    /// How values that have types of their own are fitted to them.
    pub fit: Fit,
    /// As batches have them.
    pub schema: SchemaRef,
}

impl Wanted {
    pub fn new(relation: &Schema, primary_key: &[usize], positions: &[usize]) -> Result<Self> {
        let declared = relation.project(positions).explained()?;
        Ok(Self {
            positions: positions.to_vec(),
            fields: declared.fields().iter().map(|field| Field::clone(field)).collect(),
            is_key: positions.iter().map(|at| primary_key.contains(at)).collect(),
            event_time: None,
            history: ColumnHistory::default(),
            fit: Fit::default(),
            schema: nullable(&declared),
        })
    }

    /// These of its columns.
    pub fn only(&self, columns: &[usize]) -> Result<Self> {
        Ok(Self {
            positions: columns.iter().map(|&column| self.positions[column]).collect(),
            fields: columns.iter().map(|&column| self.fields[column].clone()).collect(),
            is_key: columns.iter().map(|&column| self.is_key[column]).collect(),
            schema: self.schema.project(columns).explained()?.into(),
            ..self.clone()
        })
    }

    /// Where it has each column of another.
    pub fn places_of(&self, other: &Self) -> Result<Vec<usize>> {
        let place = |position| self.positions.iter().position(|own| own == position);
        let places: Option<_> = other.positions.iter().map(place).collect();
        places.ok_or_else(|| Error::internal("a column is wanted that is not read"))
    }

    pub fn is_keyed(&self) -> bool {
        self.is_key.contains(&true)
    }

    /// The columns at `positions` of a batch, in their declared types. An error names its column.
    pub fn convert(&self, batch: &RecordBatch, positions: &[usize]) -> Result<ChangeBatch, (&str, Error)> {
        let column = |(field, &at): (_, &usize)| {
            let declared = ColumnType::of(field);
            let values =
                self.fit.conform(batch.column(at), &declared.data_type).and_then(|values| declared.fit(values));
            values.map_err(|error| (field.name().as_str(), error))
        };
        let columns = self.fields.iter().zip(positions).map(column).collect::<Result<_, _>>()?;
        let changes =
            ChangeBatch::inserts(batch_of(&self.schema, columns, batch.num_rows()).map_err(|error| ("", error))?);
        let first_null = self.forbidden_nulls(&changes).next();
        first_null.map_or(Ok(changes), |(_, column, error)| Err((self.fields[column].name(), error)))
    }

    /// The row and column of each NULL where none is allowed.
    pub fn forbidden_nulls(&self, changes: &ChangeBatch) -> impl Iterator<Item = (usize, usize, Error)> {
        let columns = changes.rows.columns().iter().enumerate();
        let suspects = columns.filter(|(at, column)| !self.fields[*at].is_nullable() && column.null_count() > 0);
        suspects.flat_map(move |(at, column)| {
            let rule = if self.is_key[at] {
                "part of the PRIMARY KEY"
            } else if self.event_time == Some(self.positions[at]) {
                "the event time"
            } else {
                "declared NOT NULL"
            };
            // A delete by key says nothing of the other columns, and a truncate nothing of any.
            let is_needed = move |diff: i64| diff > 0 || self.is_key[at] && diff != TRUNCATE;
            let rows = (0..column.len()).filter(move |&row| column.is_null(row) && is_needed(changes.diff(row)));
            rows.map(move |row| (row, at, Error::new(format!("it is NULL, but {rule}"))))
        })
    }
}

/// A name without what people vary: case, and spaces and punctuation between words.
fn loose_name(name: &str) -> String {
    name.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-')).flat_map(char::to_lowercase).collect()
}

/// The names that SQL knows a file's fields by: in lower case, and all different.
pub fn column_names<S: AsRef<str>>(fields: impl IntoIterator<Item = S>) -> Vec<String> {
    let name = |(field, number): (S, usize)| match field.as_ref().trim() {
        "" => format!("column{number}"),
        name => name.to_owned(),
    };
    crate::common::text::folded_names(fields.into_iter().zip(1..).map(name))
}

/// Finds which of a file's fields holds a column: by its own name, by the name that SQL knows it by, or loosely.
pub struct FieldIndex<'a> {
    fields: &'a [String],
    exact: HashMap<&'a str, usize>,
    folded: OnceCell<HashMap<String, usize>>,
    loose: OnceCell<HashMap<String, usize>>,
}

/// Of equal names, the first.
fn positions<K: Eq + Hash>(names: impl Iterator<Item = K>) -> HashMap<K, usize> {
    let mut positions = HashMap::new();
    for (at, name) in names.enumerate() {
        positions.entry(name).or_insert(at);
    }
    positions
}

impl<'a> FieldIndex<'a> {
    pub fn new(fields: &'a [String]) -> Self {
        let exact = positions(fields.iter().map(String::as_str));
        Self { fields, exact, folded: OnceCell::new(), loose: OnceCell::new() }
    }

    pub fn find(&self, column: &str) -> Option<usize> {
        let folded = || self.folded.get_or_init(|| positions(column_names(self.fields).into_iter()));
        let loose = || self.loose.get_or_init(|| positions(self.fields.iter().map(|field| loose_name(field))));
        self.exact.get(column).or_else(|| folded().get(column)).or_else(|| loose().get(&loose_name(column))).copied()
    }
}

/// For a single column.
pub fn find_field(column: &str, fields: &[String]) -> Option<usize> {
    FieldIndex::new(fields).find(column)
}

/// For each of `columns`, the field of `source` that holds it.
pub fn find_fields<'a>(
    columns: impl IntoIterator<Item = &'a Field>,
    fields: &[String],
    source: &str,
) -> Result<Vec<usize>> {
    let index = FieldIndex::new(fields);
    let find = |column: &Field| index.find(column.name()).ok_or_else(|| no_such_field(column.name(), fields, source));
    columns.into_iter().map(find).collect()
}

/// For each of `columns`, the field that holds it, if there is one. `a_b` does not take the field of the column `ab`.
pub fn match_fields<'a>(columns: impl Iterator<Item = &'a String> + Clone, fields: &[String]) -> Vec<Option<usize>> {
    let index = FieldIndex::new(fields);
    let all: HashSet<String> = columns.clone().map(|column| column.to_lowercase()).collect();
    let names = column_names(fields);
    let is_free = |column: &str, at: usize| {
        let field = fields[at].to_lowercase();
        names[at] == column || field == column.to_lowercase() || !all.contains(&field)
    };
    columns.map(|column| index.find(column).filter(|&at| is_free(column, at))).collect()
}

pub fn no_such_field(column: &str, fields: &[String], source: &str) -> Error {
    let error = Error::new(format!("{source} has no column \"{column}\""));
    error.help(format!("it has {}", crate::common::text::shorten(&fields.join(", "), 200))).suggest(column, fields)
}

pub fn field_names(schema: &Schema) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

/// The columns of a source that knows its own: those declared, if it has them, or else all.
pub fn resolve_typed(own: &Schema, declared: Option<SchemaRef>, source: &str) -> Result<SchemaRef> {
    let Some(declared) = declared else {
        let types = own.fields().iter().map(|field| column_type(field.data_type()));
        return Ok(schema_of(column_names(field_names(own)).into_iter().zip(types)));
    };
    let positions = find_fields(declared.fields().iter().map(AsRef::as_ref), &field_names(own), source)?;
    for (column, at) in declared.fields().iter().zip(positions) {
        let checked = Fit::default().check(own.field(at).data_type(), column.data_type());
        checked.map_err(|error| error.context(format!("{source}, column \"{}\"", column.name())))?;
    }
    Ok(declared)
}
