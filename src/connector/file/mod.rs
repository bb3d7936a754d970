//! Files: one, a folder or a glob of them, or standard input; read to their end, or followed.

mod avro;
mod backlog;
mod dead_letters;
mod differing;
mod encoding;
mod fingerprint;
mod follow;
mod framing;
mod growing;
mod handle;
mod input;
mod list;
mod memory;
mod pages;
mod parquet;
mod pipe;
mod reader;
mod records;
mod resolve;
mod sample;
mod schedule;
mod sink;
mod table;
mod text;
mod whole;
mod write;

use std::path::Path;
use std::sync::Arc;

use super::pump::Step;
use super::source_offset::{Position, SourceOffset};
use super::watermark::Partition;
use super::{Diagnostics, Next, Request, Source, Tether, pump};
use crate::catalog::{FileOptions, Format, OnError};
use crate::common::error::{Error, Result};
use crate::repr::time::BEGINNING;
pub(super) use dead_letters::{DeadLetterFile, SyncingSource, cannot_keep};
pub(super) use follow::Ingestion;
use list::Selection;
pub use pipe::reserve_standard_input;
use reader::TextReader;
pub(super) use resolve::{infer_from_text, resolve};
pub use sink::new_token;
pub(super) use sink::{FolderWriter, StagedFiles};
pub use table::TableFiles;
use text::TextFile;
pub use write::FileWriter;

/// The files that a source would read now.
pub fn files_named(options: &FileOptions) -> Result<Vec<std::path::PathBuf>> {
    Ok(Selection::new(options, &OnError::default()).list()?.files.into_iter().map(|found| found.path).collect())
}

/// The reader of one file.
trait OneFile: Source {
    /// After the pieces that it has given.
    fn position(&self) -> Position;

    /// The records of its next piece, unless it has ended or has nothing for now.
    fn next_slice(&mut self) -> Result<Option<records::Slice>>;
}

/// Followed files have an `ingestion` unless they are read only to where they now end.
pub(super) fn open(
    options: &FileOptions,
    on_error: &OnError,
    ingestion: Option<Arc<Ingestion>>,
    request: Request,
    from: Option<SourceOffset>,
) -> Result<Box<dyn Source>> {
    let (selection, request) = (Selection::new(options, on_error), Arc::new(request));
    if options.is_pipe() && request.base.is_some() {
        let error = Error::new(format!("{} cannot be read again after a restart", pipe::name(&options.path)));
        return Err(error.help("keep its rows with CREATE TABLE t AS SELECT ..., or run without --data-dir"));
    }
    if options.is_pipe() {
        let file =
            TextFile::new(&pipe::name(&options.path), pipe::claim(&options.path, &options.access)?, &request.decoding);
        return Ok(read_pipe(file, request));
    }
    if options.follow {
        return follow::start(selection, ingestion, request, from);
    }
    let from = match from {
        Some(from) => from,
        None => whole::before(&selection.existing(&request.diagnostics)?, request.base()),
    };
    Ok(Box::new(whole::Files::open(from, request)?))
}

pub(super) fn starting_point(
    options: &FileOptions,
    on_error: &OnError,
    diagnostics: &Diagnostics,
    base: &Path,
) -> Result<SourceOffset> {
    let selection = Selection::new(options, on_error);
    Ok(if options.follow {
        follow::before(&selection.list()?, &options.access, base)?
    } else {
        whole::before(&selection.existing(diagnostics)?, base)
    })
}

/// Reads a file that will not change.
fn open_whole(
    path: &Path,
    request: &Arc<Request>,
    partition: Option<Partition>,
    from: Position,
) -> Result<Box<dyn OneFile>> {
    match request.decoding.format {
        Format::Parquet => parquet::open(path, request, partition, from),
        Format::Avro => avro::open(path, request, partition, from),
        _ => Ok(Box::new(TextReader::new(
            TextFile::open(path, &request.decoding, &request.access)?,
            Some(path),
            request.clone(),
            partition,
            from,
        ))),
    }
}

fn read_pipe(file: TextFile, request: Arc<Request>) -> Box<dyn Source> {
    let clock = request.clock.clone();
    let partition = clock.as_ref().map(|clock| clock.add_partition(0, file.name.to_string(), BEGINNING));
    let mut reader = TextReader::new(file, None, request, partition, Position::default());
    pump::spawn(Tether::new(false, None), SourceOffset::default(), move |outbox| {
        pump::take_steps(outbox.clone(), move || {
            match reader.next()? {
                Next::Piece(piece) => outbox.send(piece, 0.0, |_| {})?,
                Next::End => return Ok(Step::End),
                Next::Idle | Next::NotBefore(_) => {
                    if let Some(clock) = &clock {
                        clock.found_at_end(std::time::Instant::now());
                    }
                }
            }
            Ok(Step::Again)
        })
    })
}
