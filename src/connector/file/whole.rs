//! Reads files that do not change.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::OneFile;
use super::fingerprint::{changed, fingerprint};
use super::list::Listing;
use super::memory::Reservation;
use super::schedule::{FirstRows, Schedule};
use crate::catalog::SavedPath;
use crate::common::error::Result;
use crate::common::work::check_cancelled;
use crate::connector::source_offset::{FileMark, SharedMark, SourceOffset};
use crate::connector::watermark::Partition;
use crate::connector::{Next, Request, Source};
use crate::repr::time::{BEGINNING, Time};

struct OpenFile {
    reader: Box<dyn OneFile>,
    partition: Option<Partition>,
    /// The share of it that has been cut into pieces.
    progress: f64,
}

pub(super) struct Files {
    /// Those that are not finished, by their numbers. An open one's position is where it was opened.
    marks: BTreeMap<u32, SharedMark>,
    open: BTreeMap<u32, OpenFile>,
    schedule: Schedule,
    finished_bytes: u64,
    /// What has been read of the open files.
    open_bytes: f64,
    total_bytes: u64,
    request: Arc<Request>,
    reservation: Option<Reservation>,
}

/// An offset at the start of these files.
pub(super) fn before(listing: &Listing, base: &Path) -> SourceOffset {
    let mut source_offset = SourceOffset::default();
    for (found, partition) in listing.files.iter().zip(1..) {
        let unread = FileMark::unread(SavedPath::new(&found.path, base), found.id.1, found.size);
        source_offset.files.insert(partition, FileMark { partition, ..unread }.into());
    }
    source_offset
}

impl Files {
    pub(super) fn open(mut from: SourceOffset, request: Arc<Request>) -> Result<Self> {
        from.files.retain(|&number, _| request.part.has(number as usize));
        from.finished_bytes *= u64::from(request.part.has(0));
        let mut schedule = Schedule::new(request.clock.clone());
        if let Some(clock) = &request.clock {
            clock.retain_partitions(|id| id == 0 || from.files.contains_key(&id));
        }
        for &number in from.files.keys() {
            schedule.add(number);
        }
        let mut files = Self {
            total_bytes: from.finished_bytes + from.files.values().map(|mark| mark.length).sum::<u64>(),
            marks: from.files,
            open: BTreeMap::new(),
            schedule,
            finished_bytes: from.finished_bytes,
            open_bytes: 0.0,
            request,
            reservation: None,
        };
        // A file that cannot be read is better refused by the statement than by its query.
        if let Some(&first) = files.marks.keys().next().filter(|_| files.request.clock.is_none()) {
            let file = files.open_file(first, BEGINNING)?;
            files.open.insert(first, file);
        }
        Ok(files)
    }

    fn open_file(&mut self, number: u32, start: Time) -> Result<OpenFile> {
        let request = &self.request;
        let mark = &self.marks[&number];
        let path = mark.path.resolve(request.base());
        let position = mark.position;
        if request.base.is_some() || mark.fingerprint.is_some() {
            let found = fingerprint(&path, &request.access, mark.length)?;
            if mark.fingerprint.is_some_and(|earlier| earlier != found) {
                return Err(changed(&path));
            }
            self.marks.entry(number).and_modify(|mark| mark.fingerprint = Some(found));
        }
        let partition =
            request.clock.as_ref().map(|clock| clock.add_partition(number, path.display().to_string(), start));
        let reader = super::open_whole(&path, request, partition.clone(), position)?;
        Ok(OpenFile { reader, partition, progress: 0.0 })
    }

    fn look_ahead(&mut self) -> Result<bool> {
        let Self { marks, schedule, request, .. } = self;
        schedule.look_ahead(|number| match &marks[&number] {
            mark if marks.len() == 1 || mark.position.offset > 0 => BEGINNING,
            mark => FirstRows::of(&mark.path.resolve(request.base()), request).start,
        })
    }

    fn read(&mut self, number: u32, mut file: OpenFile) -> Result<Next> {
        let next = file.reader.next()?;
        let length = self.marks[&number].length;
        self.open_bytes -= file.progress * length as f64;
        file.progress = file.reader.progress();
        if matches!(next, Next::End) || file.progress >= 1.0 {
            if let Some(partition) = file.partition {
                partition.end();
            }
            self.marks.remove(&number);
            self.finished_bytes += length;
        } else {
            self.open_bytes += file.progress * length as f64;
            self.schedule.put_back(number, file.partition.clone());
            self.open.insert(number, file);
        }
        Ok(next)
    }
}

impl Source for Files {
    fn next(&mut self) -> Result<Next> {
        if self.reservation.is_none() {
            self.reservation = Some(Reservation::of(self.marks.values().map(|mark| mark.bytes()).sum())?);
        }
        while self.look_ahead()? {
            let Some((number, start)) = self.schedule.pop() else {
                self.schedule.move_gate();
                return Ok(Next::End);
            };
            let file = match self.open.remove(&number) {
                Some(file) => file,
                None => self.open_file(number, start)?,
            };
            self.schedule.move_gate();
            match self.read(number, file)? {
                Next::End => check_cancelled()?,
                next => return Ok(next),
            }
        }
        Ok(Next::NotBefore(Instant::now()))
    }

    fn progress(&self) -> f64 {
        if self.marks.is_empty() {
            return 1.0;
        }
        ((self.finished_bytes as f64 + self.open_bytes) / self.total_bytes.max(1) as f64).min(0.999)
    }

    fn source_offset(&self) -> SourceOffset {
        let mut files = self.marks.clone();
        for (number, file) in &self.open {
            files.entry(*number).and_modify(|mark| mark.position = file.reader.position());
        }
        SourceOffset { files, finished_bytes: self.finished_bytes, ..SourceOffset::default() }
    }
}
