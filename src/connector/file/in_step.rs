//! Reads files that have an event time: whichever is furthest behind goes next.
//!
//! A file holds the watermark before it is opened, so its first rows are looked at to see where it starts. Files
//! that do not overlap in time are then open one at a time.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::list::Found;
use crate::catalog::OnError;
use crate::connector::columns::Wanted;
use crate::connector::journal::Rejects;
use crate::connector::watermark::Partition;
use crate::connector::{Next, Request, Source, StreamClock};
use crate::error::Result;
use crate::time::{BEGINNING, Time, times_of};

/// The earliest time in a file's first piece. Whatever is wrong with the file is left for its real reading to tell.
pub(super) fn start_of(path: &Path, request: &Request, clock: &StreamClock) -> Time {
    let look = || -> Result<Option<Time>> {
        let journal = Arc::default();
        let quiet = Request {
            schema: request.schema.clone(),
            wanted: Wanted::new(&request.schema, &[], &[clock.rule.column])?,
            decoding: request.decoding.clone(),
            rejects: Rejects::new(&OnError { skips: true, dead_letter: None }, &journal)?,
            journal,
            clock: None,
        };
        let Next::Piece(piece) = super::open_whole(path, &Arc::new(quiet), None)?.next()? else { return Ok(None) };
        let mut times = times_of((piece.decode)()?.rows.column(0));
        times.retain(|&time| time != BEGINNING);
        let is_credible =
            |start: &Time| clock.rule.max_skew.is_none() || times.len() > 1 && *start <= crate::time::now();
        Ok(times.iter().copied().min().filter(is_credible))
    };
    look().ok().flatten().unwrap_or(BEGINNING)
}

struct File {
    found: Found,
    partition: Partition,
    reader: Option<Box<dyn Source>>,
}

pub(super) struct FilesInStep {
    /// Those that have not been looked at, last first.
    unseen: Vec<Found>,
    /// Stands for them, and holds the watermark until there is none.
    gate: Option<Partition>,
    files: Vec<File>,
    has_several: bool,
    done: u64,
    total: u64,
    request: Arc<Request>,
    clock: StreamClock,
}

impl FilesInStep {
    pub(super) fn new(mut unseen: Vec<Found>, request: Arc<Request>, clock: StreamClock) -> Self {
        unseen.reverse();
        let gate = Some(clock.add_partition(0, "the files that are yet to be opened".into(), BEGINNING));
        let (total, has_several) = (unseen.iter().map(|found| found.size).sum(), unseen.len() > 1);
        Self { unseen, gate, files: Vec::new(), has_several, done: 0, total, request, clock }
    }

    fn finish(&mut self, at: usize) {
        let file = self.files.remove(at);
        file.partition.end();
        self.done += file.found.size;
    }
}

impl Source for FilesInStep {
    fn next(&mut self) -> Result<Next> {
        if let Some(found) = self.unseen.pop() {
            let start = if self.has_several { start_of(&found.path, &self.request, &self.clock) } else { BEGINNING };
            let partition =
                self.clock.add_partition(self.files.len() as u32 + 1, found.path.display().to_string(), start);
            self.files.push(File { found, partition, reader: None });
            return Ok(Next::NotBefore(Instant::now()));
        }
        self.gate.take().iter().for_each(Partition::end);
        while let Some(at) = (0..self.files.len()).min_by_key(|&at| self.files[at].partition.position()) {
            let File { found, partition, reader } = &mut self.files[at];
            let reader = match reader {
                Some(reader) => reader,
                None => reader.insert(super::open_whole(&found.path, &self.request, Some(partition.clone()))?),
            };
            let next = reader.next()?;
            if matches!(next, Next::End) || reader.progress() >= 1.0 {
                self.finish(at);
            }
            if !matches!(next, Next::End) {
                return Ok(next);
            }
        }
        Ok(Next::End)
    }

    fn progress(&self) -> f64 {
        let read = |file: &File| file.reader.as_ref().map_or(0.0, |reader| reader.progress() * file.found.size as f64);
        match self.files.is_empty() && self.gate.is_none() {
            true => 1.0,
            false => {
                ((self.done as f64 + self.files.iter().map(read).sum::<f64>()) / self.total.max(1) as f64).min(0.999)
            }
        }
    }
}
