//! Looks at the first files of a source, to infer its columns or to check the declared ones.

use std::io::Cursor;

use arrow::datatypes::{DataType, SchemaRef};

use super::list::{Found, Selection};
use super::reader::{Form, piece_rows};
use super::text::{Cut, TextFile, too_long};
use super::{avro, parquet, pipe};
use crate::catalog::{Decoding, FileOptions, Format, OnError};
use crate::connector::{Journal, MAX_PIECE_ROWS};
use crate::error::{Error, Result};
use crate::format::columns::{FieldIndex, Wanted};
use crate::format::infer::{could_be_numbers, settled, type_of_column, wider};
use crate::format::spelling::Evidence;
use crate::format::{check_readable, json};
use crate::types::schema_of;

const FILES_SAMPLED: usize = 8;

pub(in crate::connector) fn resolve(
    options: &mut FileOptions,
    on_error: &OnError,
    declared: Option<SchemaRef>,
    journal: &Journal,
) -> Result<SchemaRef> {
    if options.is_pipe() {
        return resolve_pipe(options, declared, journal);
    }
    let list = |options: &FileOptions| match Selection::new(options, on_error) {
        selection if options.follow => selection.list(),
        selection => selection.existing(&Journal::default()),
    };
    if !options.has_format {
        (options.decoding.format, options.has_format) = (format_of_files(options, &list(options)?.files)?, true);
    }
    let listing = list(options)?;
    let access = &options.access;
    let (decoding, name) = (&mut options.decoding, options.path.display().to_string());
    let mut sampled = listing.files.iter().filter(|found| found.size > 0).take(FILES_SAMPLED).map(|found| &found.path);
    match (decoding.format, declared) {
        (Format::Parquet, declared) => match sampled.next() {
            Some(path) => parquet::resolve(path, access, declared),
            None => declared.ok_or_else(|| nothing_to_infer_from(&name)),
        },
        (Format::Avro, declared) => {
            let paths: Vec<_> = listing.files.iter().filter(|found| found.size > 0).map(|found| &*found.path).collect();
            avro::resolve(&paths, access, decoding, declared, &name, journal)
        }
        (_, declared) => {
            let opening = decoding.clone();
            resolve_text(sampled.map(|path| TextFile::open(path, &opening, access)), decoding, declared, &name, journal)
        }
    }
}

fn nothing_to_infer_from(name: &str) -> Error {
    Error::new(format!("{name} is empty, so its columns cannot be inferred")).help("declare them in CREATE STREAM")
}

fn format_of_files(options: &FileOptions, files: &[Found]) -> Result<Format> {
    let mut formats = files.iter().filter_map(|found| Format::of_path(&found.path));
    formats.next().filter(|&first| formats.all(|other| other == first)).ok_or_else(|| {
        Error::new(format!("no file name tells one format for {}", options.path.display()))
            .help("use CREATE STREAM ... WITH (path = '...', format = 'csv'), or 'json' or 'parquet'")
    })
}

/// A pipe is looked at only if it must be, since that waits for its first records.
fn resolve_pipe(options: &mut FileOptions, declared: Option<SchemaRef>, journal: &Journal) -> Result<SchemaRef> {
    let name = pipe::name(&options.path);
    if matches!(options.decoding.format, Format::Parquet | Format::Avro) {
        return Err(Error::unsupported(format!("reading {} from {name}", options.decoding.format.name())));
    }
    pipe::check_available(&options.path)?;
    if let Some(declared) = declared.as_ref().filter(|_| options.has_format) {
        return check_readable(declared).map(|()| declared.clone());
    }
    let start = pipe::start_of(&options.path, &options.access)?;
    if !options.has_format && start.trim_ascii_start().first().is_some_and(|first| b"{[".contains(first)) {
        options.decoding.format = Format::Json;
    }
    let file = TextFile::new(&name, Box::new(Cursor::new(start)), &options.decoding);
    resolve_text([Ok(file)].into_iter(), &mut options.decoding, declared, &name, journal)
}

pub(in crate::connector) fn infer_from_text(text: Vec<u8>, decoding: &Decoding, name: &str) -> Result<SchemaRef> {
    let file = TextFile::new(name, Box::new(Cursor::new(text)), decoding);
    resolve_text([Ok(file)].into_iter(), &mut decoding.clone(), None, name, &Journal::default())
}

fn resolve_text(
    files: impl Iterator<Item = Result<TextFile>>,
    decoding: &mut Decoding,
    declared: Option<SchemaRef>,
    name: &str,
    journal: &Journal,
) -> Result<SchemaRef> {
    declared.iter().try_for_each(|schema| check_readable(schema))?;
    let (mut records, mut columns) = (json::Sample::new(decoding.format), Vec::new());
    for file in files {
        let mut file = file?;
        // The query that reads the file will tell of its titles.
        let Some(form) = Form::detect(&mut file, decoding, declared.as_deref(), false, &Journal::default())? else {
            continue;
        };
        match (&form, &declared) {
            (Form::Csv(_), Some(schema)) => {
                drop(form.syntax(decoding, schema, &Wanted::new(schema, &[], &[])?, &file.name)?)
            }
            (Form::Csv(dialect), None) if dialect.names().is_empty() => {
                if let Cut::Oversized(start) = file.next_block(form.framing(), 1)? {
                    return Err(too_long().context(format!("{}, line {}", file.name, start.line_at(0))));
                }
            }
            (Form::Csv(dialect), None) => {
                // Columns that a header named must be found by name in every file.
                if columns.is_empty() && decoding.header.is_none() {
                    if !dialect.has_header() {
                        journal.warn(format!(
                            "{} seems to have no header; if its first line is one, add header = true",
                            file.name
                        ));
                    }
                    decoding.header = dialect.has_header().then_some(true);
                }
                widen(&mut columns, infer_csv(&mut file, &form, decoding, journal)?);
            }
            (Form::Json(framing), _) => {
                let block = match file.next_block(*framing, MAX_PIECE_ROWS)? {
                    Cut::Block(block) => block,
                    Cut::Oversized(start) if declared.is_none() => {
                        return Err(too_long().context(format!("{}, line {}", file.name, start.line_at(0))));
                    }
                    _ => continue,
                };
                for record in framing.json_records(&block.bytes).into_iter().take(if declared.is_some() {
                    1000
                } else {
                    usize::MAX
                }) {
                    records.add(&block.bytes[record.clone()], || {
                        format!("{}, line {}", file.name, block.line_at(record.start))
                    });
                }
            }
        }
    }
    match declared {
        Some(schema) => {
            records.warn_of_missing(schema.fields().iter().map(|field| field.name()), name, journal);
            Ok(schema)
        }
        None if decoding.format != Format::Csv => records.infer(name),
        None if columns.is_empty() => Err(nothing_to_infer_from(name)),
        None => Ok(schema_of(columns.into_iter().map(|(name, found)| (name, settled(found))))),
    }
}

/// The first file gives the columns, and the others can only widen their types.
fn widen(columns: &mut Vec<(String, DataType)>, found: Vec<(String, DataType)>) {
    if columns.is_empty() {
        *columns = found;
        return;
    }
    let names: Vec<String> = found.iter().map(|(name, _)| name.clone()).collect();
    let index = FieldIndex::new(&names);
    for (name, data_type) in columns {
        if let Some(at) = index.find(name) {
            *data_type = wider(data_type.clone(), found[at].1.clone());
        }
    }
}

fn infer_csv(
    file: &mut TextFile,
    form: &Form,
    decoding: &Decoding,
    journal: &Journal,
) -> Result<Vec<(String, DataType)>> {
    let Form::Csv(dialect) = form else { return Ok(Vec::new()) };
    let names = dialect.names();
    let as_text = schema_of(names.iter().map(|(name, _)| (name, DataType::Utf8)));
    let all = Wanted::new(&as_text, &[], &(0..names.len()).collect::<Vec<_>>())?;
    let block = file.sample(form.framing(), piece_rows(names.len()));
    let (cells, _) = form.syntax(decoding, &as_text, &all, &file.name)?.cells(&block);
    let mut evidence = Evidence::new(form.given_spelling(decoding), names.len());
    for column in (0..names.len()).filter(|&column| could_be_numbers(cells.texts(column))) {
        evidence.add_numbers(column, cells.texts(column));
        if dialect.delimiter == b',' && evidence.has_decimal_commas(column) {
            let name = &names[column].0;
            journal.warn(format!(
                "{}: \"{name}\" is taken for numbers with decimal commas; if it holds lists, declare it VARCHAR",
                file.name
            ));
        }
    }
    let typed = |(column, (name, _)): (usize, &(String, bool))| {
        (name.clone(), type_of_column(cells.texts(column), &evidence.spelling(column)))
    };
    let mut columns: Vec<(String, DataType)> = names.iter().enumerate().map(typed).collect();
    // A spreadsheet pads its rows with fields that have neither a name nor a value.
    let has_header = names.iter().any(|(_, is_named)| *is_named);
    while has_header && columns.last().is_some_and(|(_, found)| found.is_null() && !names[columns.len() - 1].1) {
        columns.pop();
    }
    Ok(columns)
}
