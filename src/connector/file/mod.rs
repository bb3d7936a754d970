//! Files: one, a folder or a glob of them, or standard input; read to their end, or followed.

mod avro;
mod encoding;
mod follow;
mod framing;
mod in_step;
mod input;
mod list;
mod parquet;
mod pipe;
mod reader;
mod resolve;
mod sink;
mod text;
mod write;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use super::watermark::Partition;
use super::{Next, Request, Source, pump};
use crate::catalog::{FileOptions, Format, OnError};
use crate::error::Result;
use crate::time::BEGINNING;
use list::{Found, Selection};
pub use pipe::reserve_standard_input;
use reader::TextReader;
pub(super) use resolve::{infer_from_text, resolve};
pub(super) use sink::FolderWriter;
use text::TextFile;
pub use write::FileWriter;

pub(super) fn open(
    options: &FileOptions,
    on_error: &OnError,
    continuous: bool,
    request: Request,
) -> Result<Box<dyn Source>> {
    let (selection, request) = (Selection::new(options, on_error), Arc::new(request));
    if pipe::is_pipe(&options.path) {
        let file = TextFile::new(&pipe::name(&options.path), pipe::claim(&options.path)?, &request.decoding);
        return read_pipe(file, request);
    }
    if options.follow {
        return follow::start(selection, continuous, request);
    }
    let existing = selection.existing(&request.journal)?;
    if let Some(clock) = request.clock.clone() {
        return Ok(Box::new(in_step::FilesInStep::new(existing, request, clock)));
    }
    let waiting: VecDeque<Found> = existing.into();
    let total = waiting.iter().map(|found| found.size).sum();
    let mut files = Files { waiting, current: None, done: 0, total, request };
    files.open_next()?;
    Ok(Box::new(files))
}

/// Reads a file that will not change.
fn open_whole(path: &Path, request: &Arc<Request>, partition: Option<Partition>) -> Result<Box<dyn Source>> {
    match request.decoding.format {
        Format::Parquet => parquet::open(path, request, partition),
        _ => Ok(Box::new(TextReader::new(
            TextFile::open(path, &request.decoding)?,
            Some(path),
            request.clone(),
            partition,
        ))),
    }
}

fn read_pipe(file: TextFile, request: Arc<Request>) -> Result<Box<dyn Source>> {
    let clock = request.clock.clone();
    let partition = clock.as_ref().map(|clock| clock.add_partition(0, file.name.to_string(), BEGINNING));
    let mut reader = TextReader::new(file, None, request, partition);
    pump::spawn(false, move |outbox| {
        while !outbox.tether.is_closed() {
            match reader.next()? {
                Next::Piece(piece) => outbox.send(piece, 0.0)?,
                Next::End => break,
                Next::Idle | Next::NotBefore(_) => {
                    clock.iter().for_each(|clock| clock.found_at_end(std::time::Instant::now()))
                }
            }
        }
        Ok(())
    })
}

/// One file after another.
struct Files {
    waiting: VecDeque<Found>,
    /// With its size.
    current: Option<(Box<dyn Source>, u64)>,
    done: u64,
    total: u64,
    request: Arc<Request>,
}

impl Files {
    fn open_next(&mut self) -> Result<()> {
        self.done += self.current.take().map_or(0, |(_, size)| size);
        if let Some(found) = self.waiting.pop_front() {
            self.current = Some((open_whole(&found.path, &self.request, None)?, found.size));
        }
        Ok(())
    }
}

impl Source for Files {
    fn next(&mut self) -> Result<Next> {
        while let Some((source, _)) = &mut self.current {
            match source.next()? {
                Next::End => self.open_next()?,
                next => return Ok(next),
            }
        }
        Ok(Next::End)
    }

    fn progress(&self) -> f64 {
        match &self.current {
            Some((source, size)) if source.progress() < 1.0 || !self.waiting.is_empty() => {
                ((self.done as f64 + source.progress() * *size as f64) / self.total.max(1) as f64).min(0.999)
            }
            _ => 1.0,
        }
    }
}
