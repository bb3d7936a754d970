//! Reads files and generators into changes.
//!
//! A source is read a [`Piece`] at a time. Cutting a piece is quick and done by one worker at a
//! time. Decoding it is the real work, and any number of workers decode pieces at once.

mod csv;
mod json;
mod paced;
mod parquet;
mod text_file;
mod tpcds;
mod values;

use std::path::Path;
use std::time::Instant;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};

use crate::catalog::{Connector, Format, Relation, SourceOptions};
use crate::change::ChangeBatch;
use crate::error::{Error, Explained, Result};
pub use csv::CsvWriter;
pub use tpcds::TABLES as TPCDS_TABLES;

pub const MAX_PIECE_ROWS: usize = 32_768;

pub trait Source: Send {
    fn next(&mut self) -> Result<Next>;
    /// The share of it that has been cut into pieces. It is 1 only once it has ended.
    fn progress(&self) -> f64;
}

pub enum Next {
    Piece(Piece),
    NotBefore(Instant),
    End,
}

pub struct Piece {
    /// No fewer than it has.
    pub rows: usize,
    pub bytes: usize,
    pub decode: Box<dyn FnOnce() -> Result<ChangeBatch> + Send>,
}

/// What looking at a source found.
pub struct Resolved {
    pub schema: SchemaRef,
    pub warnings: Vec<String>,
}

/// Checks a source against its declared columns, or infers them. Fills in the options it detects.
pub fn resolve(name: &str, options: &mut SourceOptions, declared: Option<SchemaRef>) -> Result<Resolved> {
    let mut warnings = Vec::new();
    let schema = match &mut options.connector {
        Connector::Tpcds(tpcds) => tpcds::resolve(name, tpcds, declared)?,
        Connector::File(file) => {
            file.inferred = declared.is_none();
            match file.format {
                Format::Csv => csv::resolve(file, declared)?,
                Format::Json | Format::DebeziumJson => json::resolve(file, declared, &mut warnings)?,
                Format::Parquet => parquet::resolve(&file.path, declared)?,
            }
        }
    };
    Ok(Resolved { schema, warnings })
}

/// Starts reading the given columns of a relation.
pub fn open(relation: &Relation, options: &SourceOptions, columns: &[usize]) -> Result<Box<dyn Source>> {
    let wanted = Wanted::new(relation, columns)?;
    let source = match &options.connector {
        Connector::Tpcds(tpcds) => tpcds::open(tpcds, wanted)?,
        Connector::File(file) => match file.format {
            Format::Csv => csv::open(file, &relation.schema, wanted)?,
            Format::Json | Format::DebeziumJson => json::open(file, wanted)?,
            Format::Parquet => parquet::open(&file.path, wanted)?,
        },
    };
    Ok(match options.rate {
        Some(rate) => Box::new(paced::Paced::new(source, rate)),
        None => source,
    })
}

/// The columns that a query reads.
#[derive(Clone)]
struct Wanted {
    /// Their positions in the relation.
    positions: Vec<usize>,
    /// As declared, with NOT NULL.
    fields: Vec<Field>,
    is_key: Vec<bool>,
    /// As batches have them.
    schema: SchemaRef,
}

impl Wanted {
    fn new(relation: &Relation, positions: &[usize]) -> Result<Self> {
        let declared = relation.schema.project(positions).explained()?;
        let fields: Vec<Field> = declared.fields().iter().map(|field| Field::clone(field)).collect();
        Ok(Self {
            positions: positions.to_vec(),
            is_key: positions.iter().map(|at| relation.primary_key.contains(at)).collect(),
            schema: crate::types::nullable(&declared),
            fields,
        })
    }

    /// The columns at `positions` of a batch from `source`, in their declared types.
    fn convert(&self, batch: &RecordBatch, positions: &[usize], source: &str) -> Result<ChangeBatch> {
        let column = |(field, &at): (&Field, &usize)| {
            crate::types::assign(batch.column(at), field.data_type())
                .map_err(|error| error.context(format!("{source}, column \"{}\"", field.name())))
        };
        let columns = self.fields.iter().zip(positions).map(column).collect::<Result<_>>()?;
        Ok(ChangeBatch::inserts(crate::types::batch_of(&self.schema, columns, batch.num_rows())?))
    }

    /// Refuses a NULL where none is allowed. `place` says where a row is.
    fn check_nulls(&self, changes: &ChangeBatch, place: impl Fn(usize) -> String) -> Result<()> {
        for ((field, is_key), column) in self.fields.iter().zip(&self.is_key).zip(changes.rows.columns()) {
            if field.is_nullable() || column.null_count() == 0 {
                continue;
            }
            // A delete by key says nothing of the other columns.
            if let Some(row) = (0..column.len()).find(|&row| column.is_null(row) && (*is_key || changes.diff(row) > 0))
            {
                let rule = if *is_key { "part of the PRIMARY KEY" } else { "declared NOT NULL" };
                return Err(Error::new(format!("{}, column \"{}\": it is NULL, but {rule}", place(row), field.name())));
            }
        }
        Ok(())
    }
}

fn file_error(path: &Path, error: &std::io::Error) -> Error {
    if error.kind() != std::io::ErrorKind::NotFound {
        return Error::new(format!("cannot read {}: {error}", path.display()));
    }
    if path.to_string_lossy().contains(['*', '?']) {
        return Error::unsupported("a path with wildcards").help("read each file, and join them with UNION ALL");
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let siblings = std::fs::read_dir(folder.unwrap_or(Path::new("."))).into_iter().flatten().flatten().take(10_000);
    let names = siblings.map(|entry| entry.file_name().to_string_lossy().into_owned());
    let error = Error::new(format!("there is no file {}", path.display()));
    let error = match std::env::current_dir() {
        Ok(current) if path.is_relative() => error.help(format!("the path is taken from {}", current.display())),
        _ => error,
    };
    error.suggest(&path.file_name().unwrap_or_default().to_string_lossy(), names)
}

/// Opens a regular file, and gives its size.
fn open_file(path: &Path) -> Result<(std::fs::File, u64)> {
    if path == Path::new("-") {
        return Err(Error::unsupported("reading data from standard input"));
    }
    let metadata = std::fs::metadata(path).map_err(|error| file_error(path, &error))?;
    if !metadata.is_file() {
        return Err(Error::new(format!("{} is not a regular file", path.display())).help("the path must name one file"));
    }
    Ok((std::fs::File::open(path).map_err(|error| file_error(path, &error))?, metadata.len()))
}

/// A name without what people vary: case, and spaces and punctuation between words.
fn loose_name(name: &str) -> String {
    name.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-')).flat_map(char::to_lowercase).collect()
}

/// The names that SQL knows a file's fields by: in lower case, and all different.
fn column_names<S: AsRef<str>>(fields: impl IntoIterator<Item = S>) -> Vec<String> {
    let name = |(field, number): (S, usize)| match field.as_ref().trim() {
        "" => format!("column{number}"),
        name => name.to_lowercase(),
    };
    crate::text::distinct_names(fields.into_iter().zip(1..).map(name), "_")
}

/// Which of a file's `fields` holds a column.
fn find_field(column: &str, fields: &[String]) -> Option<usize> {
    let by = |same: &dyn Fn(&String) -> bool| fields.iter().position(same);
    by(&|field| field == column)
        .or_else(|| column_names(fields).iter().position(|name| name == column))
        .or_else(|| by(&|field| loose_name(field) == loose_name(column)))
}

/// For each of `columns`, the field of `source` that holds it.
fn find_fields<'a>(
    columns: impl IntoIterator<Item = &'a Field>,
    fields: &[String],
    source: &str,
) -> Result<Vec<usize>> {
    let find = |column: &Field| {
        find_field(column.name(), fields).ok_or_else(|| {
            let error = Error::new(format!("{source} has no column \"{}\"", column.name()));
            error
                .help(format!("it has {}", crate::text::shorten(&fields.join(", "), 200)))
                .suggest(column.name(), fields)
        })
    };
    columns.into_iter().map(find).collect()
}

fn field_names(schema: &Schema) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

/// The columns of a source that knows its own: those declared, if it has them, or else all.
fn resolve_typed(own: &Schema, declared: Option<SchemaRef>, source: &str) -> Result<SchemaRef> {
    let Some(declared) = declared else {
        let types = own.fields().iter().map(|field| crate::types::canonical(field.data_type()));
        return Ok(crate::types::schema_of(column_names(field_names(own)).into_iter().zip(types)));
    };
    let positions = find_fields(declared.fields().iter().map(AsRef::as_ref), &field_names(own), source)?;
    for (column, at) in declared.fields().iter().zip(positions) {
        if !arrow::compute::can_cast_types(own.field(at).data_type(), column.data_type()) {
            let [found, wanted] = [own.field(at), column].map(|field| crate::types::sql_name(field.data_type()));
            return Err(Error::new(format!(
                "{source}, column \"{}\": {found} cannot be read as {wanted}",
                column.name()
            )));
        }
    }
    Ok(declared)
}
