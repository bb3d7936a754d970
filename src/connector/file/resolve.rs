//! Looks at the first files of a source, to infer its columns or to check the declared ones.

use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};

use super::list::{Found, Selection};
use super::sample::TextSample;
use super::text::TextFile;
use super::{avro, parquet, pipe};
use crate::catalog::{Decoding, FileOptions, Format, OnError};
use crate::common::error::{Error, Result};
use crate::common::work::check_cancelled;
use crate::connector::{Diagnostics, MAX_PIECE_ROWS};
use crate::format::check_readable;
use crate::format::columns::find_fields;
use crate::format::conform::Fit;
use crate::format::partitioning::{PartitionValues, with_partition_columns};
use crate::format::widening::union_of;

/// Of more files than this, so many are looked at: the first few, the last, and others evenly between.
const FILES_SAMPLED: usize = 1000;
/// The first text files, and the last, give a whole block. The others give a few records.
const FILES_SAMPLED_FULLY: usize = 8;
const RECORDS_OF_OTHER_FILES: usize = 50;

pub(in crate::connector) fn resolve(
    options: &mut FileOptions,
    on_error: &OnError,
    declared: Option<SchemaRef>,
    diagnostics: &Diagnostics,
) -> Result<SchemaRef> {
    if options.is_pipe() {
        return resolve_pipe(options, declared, diagnostics);
    }
    let list = |options: &FileOptions| match Selection::new(options, on_error) {
        selection if options.follow => selection.list(),
        selection => selection.existing(&Diagnostics::default()),
    };
    if !options.has_format {
        (options.decoding.format, options.has_format) = (format_of_files(options, &list(options)?.files)?, true);
    }
    let listing = list(options)?;
    let paths: Vec<&Path> = listing.files.iter().filter(|found| found.size > 0).map(|found| &*found.path).collect();
    let sampled = spread(&paths);
    let is_inferred = declared.is_none();
    let name = options.path.display().to_string();
    let schema = match options.decoding.format {
        _ if sampled.is_empty() && is_inferred => return Err(nothing_to_infer_from(&name)),
        Format::Parquet => resolve_parquet(&sampled, options, declared, &name)?,
        Format::Avro => avro::resolve(&sampled, options, declared, &name, diagnostics)?,
        _ => resolve_text(&sampled, options, declared, &name, diagnostics)?,
    };
    if !is_inferred || options.decoding.format == Format::DebeziumJson {
        return Ok(schema);
    }
    // The folders that the path itself names are the same for all files.
    let root = Selection::new(options, on_error).root();
    let below_root = paths.iter().filter_map(|path| path.strip_prefix(&root).ok());
    Ok(Arc::new(Schema::new(with_partition_columns(schema.fields(), below_root))))
}

fn spread<'a>(paths: &[&'a Path]) -> Vec<&'a Path> {
    if paths.len() <= FILES_SAMPLED {
        return paths.to_vec();
    }
    let (first, rest) = paths.split_at(FILES_SAMPLED_FULLY);
    let count = FILES_SAMPLED - first.len();
    first.iter().copied().chain((1..=count).map(|number| rest[number * rest.len() / count - 1])).collect()
}

fn resolve_parquet(
    paths: &[&Path],
    options: &FileOptions,
    declared: Option<SchemaRef>,
    name: &str,
) -> Result<SchemaRef> {
    let fit = Fit { is_exact: false, unit: options.decoding.timestamp_unit };
    let mut columns = Fields::empty();
    let mut partition = PartitionValues::default();
    for (number, path) in paths.iter().enumerate() {
        check_cancelled()?;
        let footer = match parquet::read_footer(path, &options.access) {
            Ok(footer) => footer,
            // It may be half written. If it is damaged, the query that reads it will say so.
            Err(_) if number > 0 => continue,
            Err(error) => return Err(error),
        };
        if let Some(declared) = declared.as_ref().filter(|_| number == 0) {
            footer.check(path, declared, fit)?;
        }
        columns = union_of(&columns, &footer.columns);
        partition = PartitionValues::of(path);
    }
    let Some(declared) = declared else { return Ok(Arc::new(Schema::new(columns))) };
    let names: Vec<String> = columns.iter().map(|field| field.name().clone()).collect();
    let own = declared.fields().iter().filter(|field| !paths.is_empty() && !partition.has(field.name()));
    find_fields(own.map(AsRef::as_ref), &names, name)?;
    Ok(declared)
}

fn resolve_text(
    paths: &[&Path],
    options: &mut FileOptions,
    declared: Option<SchemaRef>,
    name: &str,
    diagnostics: &Diagnostics,
) -> Result<SchemaRef> {
    declared.as_deref().map_or(Ok(()), check_readable)?;
    let is_inferred = declared.is_none();
    let opening = options.decoding.clone();
    let mut sample = TextSample::new(&mut options.decoding, declared, diagnostics);
    for (number, path) in paths.iter().enumerate() {
        check_cancelled()?;
        let is_full = number < FILES_SAMPLED_FULLY || number + 1 == paths.len();
        if is_full || is_inferred {
            let most = if is_full { MAX_PIECE_ROWS } else { RECORDS_OF_OTHER_FILES };
            let added = TextFile::open(path, &opening, &options.access).and_then(|file| sample.add(file, most));
            // What is wrong with a later file is left for the query that reads it to tell.
            if number < FILES_SAMPLED_FULLY {
                added?;
            }
        }
    }
    sample.finish(name)
}

pub(super) fn nothing_to_infer_from(name: &str) -> Error {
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
fn resolve_pipe(
    options: &mut FileOptions,
    declared: Option<SchemaRef>,
    diagnostics: &Diagnostics,
) -> Result<SchemaRef> {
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
    declared.as_deref().map_or(Ok(()), check_readable)?;
    resolve_bytes(start, &mut options.decoding, declared, &name, diagnostics)
}

pub(in crate::connector) fn infer_from_text(text: Vec<u8>, decoding: &Decoding, name: &str) -> Result<SchemaRef> {
    resolve_bytes(text, &mut decoding.clone(), None, name, &Diagnostics::default())
}

fn resolve_bytes(
    text: Vec<u8>,
    decoding: &mut Decoding,
    declared: Option<SchemaRef>,
    name: &str,
    diagnostics: &Diagnostics,
) -> Result<SchemaRef> {
    let file = TextFile::new(name, Box::new(Cursor::new(text)), decoding);
    let mut sample = TextSample::new(decoding, declared, diagnostics);
    sample.add(file, MAX_PIECE_ROWS)?;
    sample.finish(name)
}
