//! Reads files that do not change: one after another or, if they have an event time, whichever is furthest behind.
//!
//! A file holds the watermark before it is opened, so its first rows are looked at to see where it starts. Files
//! that do not overlap in time are then open one at a time.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::OneFile;
use super::fingerprint::{changed, fingerprint};
use super::list::Found;
use crate::catalog::OnError;
use crate::connector::bookmark::{Bookmark, FileMark, Position, SavedPath};
use crate::connector::columns::Wanted;
use crate::connector::rejects::Rejects;
use crate::connector::watermark::{Partition, StreamClock};
use crate::connector::{Next, Part, Request, Source};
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
            base: None,
            part: Part::WHOLE,
        };
        let Next::Piece(piece) = super::open_whole(path, &Arc::new(quiet), None, Position::default())?.next()? else {
            return Ok(None);
        };
        let mut times = times_of((piece.decode)()?.rows.column(0));
        times.retain(|&time| time != BEGINNING);
        let is_credible =
            |start: &Time| clock.rule.max_skew.is_none() || times.len() > 1 && *start <= crate::time::now();
        Ok(times.iter().copied().min().filter(is_credible))
    };
    look().ok().flatten().unwrap_or(BEGINNING)
}

/// Holds the watermark for files that are not partitions yet.
pub(super) fn add_gate(clock: &StreamClock) -> Partition {
    clock.add_partition(0, "the files that are yet to be opened".into(), BEGINNING)
}

struct File {
    path: PathBuf,
    /// Its position is where it was opened.
    mark: FileMark,
    partition: Option<Partition>,
    reader: Option<Box<dyn OneFile>>,
}

impl File {
    fn open(&mut self, request: &Arc<Request>) -> Result<&mut dyn OneFile> {
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                if request.base.is_some() || self.mark.fingerprint.is_some() {
                    let found = fingerprint(&self.path, self.mark.length)?;
                    if self.mark.fingerprint.replace(found).is_some_and(|earlier| earlier != found) {
                        return Err(changed(&self.path));
                    }
                }
                super::open_whole(&self.path, request, self.partition.clone(), self.mark.position)?
            }
        };
        Ok(&mut **self.reader.insert(reader))
    }
}

pub(super) struct Files {
    files: VecDeque<File>,
    /// How many of them are partitions, until all are.
    gate: Option<(Partition, usize)>,
    finished_bytes: u64,
    total_bytes: u64,
    request: Arc<Request>,
}

/// A bookmark at the start of these files.
pub(super) fn before(files: Vec<Found>, base: &Path) -> Bookmark {
    let mark = |(found, partition): (Found, u32)| {
        let unread = FileMark::unread(SavedPath::new(&found.path, base), found.id.1, found.size);
        (partition, FileMark { partition, ..unread })
    };
    Bookmark { files: files.into_iter().zip(1..).map(mark).collect(), ..Bookmark::default() }
}

impl Files {
    pub(super) fn open(mut from: Bookmark, request: Arc<Request>) -> Result<Self> {
        from.files.retain(|&number, _| request.part.has(number as usize));
        from.finished_bytes *= u64::from(request.part.has(0));
        let gate = request.clock.as_ref().map(|clock| (add_gate(clock), 0));
        request.clock.iter().for_each(|clock| clock.retain_partitions(|id| id == 0 || from.files.contains_key(&id)));
        let file =
            |mark: FileMark| File { path: mark.path.resolve(request.base()), mark, partition: None, reader: None };
        let mut files: VecDeque<File> = from.files.into_values().map(file).collect();
        // A file that cannot be read is better refused by the statement than by its query.
        files.front_mut().filter(|_| gate.is_none()).map(|first| first.open(&request)).transpose()?;
        let total_bytes = from.finished_bytes + files.iter().map(|file| file.mark.length).sum::<u64>();
        Ok(Self { files, gate, finished_bytes: from.finished_bytes, total_bytes, request })
    }

    /// Makes one more file a partition. Tells whether there was one.
    fn look_at_next(&mut self) -> bool {
        let has_several = self.files.len() > 1;
        let (Some((gate, seen)), Some(clock)) = (&mut self.gate, &self.request.clock) else { return false };
        let Some(file) = self.files.get_mut(*seen) else {
            gate.end();
            self.gate = None;
            return false;
        };
        let start = if has_several && file.mark.position.offset == 0 {
            start_of(&file.path, &self.request, clock)
        } else {
            BEGINNING
        };
        file.partition = Some(clock.add_partition(file.mark.partition, file.path.display().to_string(), start));
        *seen += 1;
        true
    }

    fn due(&self) -> Option<usize> {
        let candidates = if self.request.clock.is_some() { self.files.len() } else { self.files.len().min(1) };
        (0..candidates).min_by_key(|&at| self.files[at].partition.as_ref().map(Partition::position))
    }
}

impl Source for Files {
    fn next(&mut self) -> Result<Next> {
        if self.look_at_next() {
            return Ok(Next::NotBefore(Instant::now()));
        }
        while let Some(at) = self.due() {
            let reader = self.files[at].open(&self.request)?;
            let next = reader.next()?;
            if let Some(file) =
                (matches!(next, Next::End) || reader.progress() >= 1.0).then(|| self.files.remove(at)).flatten()
            {
                file.partition.iter().for_each(Partition::end);
                self.finished_bytes += file.mark.length;
            }
            if !matches!(next, Next::End) {
                return Ok(next);
            }
        }
        Ok(Next::End)
    }

    fn progress(&self) -> f64 {
        if self.files.is_empty() && self.gate.is_none() {
            return 1.0;
        }
        let open = self.files.iter().take(if self.request.clock.is_some() { usize::MAX } else { 1 });
        let read: f64 = open.filter_map(|file| Some(file.reader.as_ref()?.progress() * file.mark.length as f64)).sum();
        ((self.finished_bytes as f64 + read) / self.total_bytes.max(1) as f64).min(0.999)
    }

    fn bookmark(&self) -> Bookmark {
        let mark = |File { mark, reader, .. }: &File| {
            (
                mark.partition,
                FileMark {
                    position: reader.as_ref().map_or(mark.position, |reader| reader.position()),
                    ..mark.clone()
                },
            )
        };
        Bookmark {
            files: self.files.iter().map(mark).collect(),
            finished_bytes: self.finished_bytes,
            ..Bookmark::default()
        }
    }
}
