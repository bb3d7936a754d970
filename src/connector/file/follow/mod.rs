//! Keeps reading files as they grow, rotate and appear. A file is known by its inode, so a renamed one is not read again.

mod resume;

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::OneFile;
use super::fingerprint::{ends_of, of_ends};
use super::growing::{Growing, Place};
use super::input::is_compressed;
use super::list::{FileId, Found, Selection, file_error, id_of};
use super::reader::TextReader;
use super::text::TextFile;
use super::whole::{add_gate, start_of};
use crate::catalog::Format;
use crate::connector::bookmark::{Bookmark, FileMark, SavedPath};
use crate::connector::pump::{self, Outbox};
use crate::connector::watermark::Partition;
use crate::connector::{Next, Request, Source};
use crate::error::Result;
use crate::time::{BEGINNING, END, Time};

pub(super) use resume::before;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a file that can only be read whole must have been left alone.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// How long a writer may go on with a file that has been rotated away.
const GRACE: Duration = Duration::from_secs(2);
/// A file is kept open so that it can be finished after it is renamed. Only the latest few can be.
const MAX_OPEN_FILES: usize = 64;

struct Followed {
    /// `None` once the file has ended.
    reader: Option<Box<dyn OneFile>>,
    /// `None` for a file that is read whole.
    place: Option<Arc<Mutex<Place>>>,
    /// As of the last piece that was sent.
    mark: FileMark,
    /// Its path, size and time when it was last read.
    version: (PathBuf, u64, SystemTime),
    /// When it was last in the listing, or gave rows.
    seen: Instant,
    /// Older files are read first.
    number: u32,
}

fn version_of(found: &Found) -> (PathBuf, u64, SystemTime) {
    (found.path.clone(), found.size, found.modified)
}

impl Followed {
    /// What moves a bookmark to where it is.
    fn edit(&self) -> impl FnOnce(&mut Bookmark) + use<> {
        let (number, mark) = (self.number, self.mark.clone());
        move |bookmark| {
            bookmark.partitions = bookmark.partitions.max(mark.partition);
            bookmark.files.insert(number, mark);
        }
    }

    /// Sends pieces until `is_enough`, which is given how far the file has been read. Tells whether there were any.
    fn drain(&mut self, outbox: &Outbox, mut is_enough: impl FnMut(u64) -> bool) -> Result<bool> {
        let mut has_sent = false;
        while let Some(reader) = &mut self.reader {
            let Next::Piece(piece) = reader.next()? else { break };
            self.mark.position = reader.position();
            if let Some(place) = self.place.as_ref().map(|place| place.lock()) {
                (self.mark.length, self.mark.fingerprint) = (place.offset, Some(place.fingerprint()));
                self.mark.handle.clone_from(&place.file);
            }
            outbox.send(piece, 0.999, self.edit())?;
            has_sent = true;
            if is_enough(self.mark.length) {
                break;
            }
        }
        Ok(has_sent)
    }

    fn forget(self, outbox: &Outbox) -> Result<()> {
        let number = self.number;
        outbox.edit(move |bookmark| drop(bookmark.files.remove(&number)))
    }
}

struct Follower {
    selection: Selection,
    request: Arc<Request>,
    files: HashMap<FileId, Followed>,
    /// The files that an earlier run was reading, with their numbers, until they are opened.
    resumed: HashMap<FileId, (u32, FileMark)>,
    opened: u32,
    /// If there is an event time, the files that may have more rows.
    partitions: HashMap<FileId, Partition>,
    added: u32,
    gate: Option<Partition>,
}

/// Unless `continuous`, it reads the whole lines that the files now have.
pub(super) fn start(
    selection: Selection,
    continuous: bool,
    request: Arc<Request>,
    from: Option<Bookmark>,
) -> Result<Box<dyn Source>> {
    let (listed, _) = selection.list()?;
    if listed.is_empty() && continuous {
        request.journal.warn(format!("there is no file at {} yet", selection.path.display()));
    }
    let from = from.or_else(|| Some(before(&listed, request.base.as_deref()?))).unwrap_or_default();
    let (files, resumed, partitions) = Default::default();
    let (opened, added, gate) =
        (from.files.keys().max().copied().unwrap_or(0), from.partitions, request.clock.as_ref().map(add_gate));
    let mut follower = Follower { selection, request, files, resumed, opened, partitions, added, gate };
    pump::spawn(continuous, from.clone(), move |outbox| {
        follower.resume(from, outbox)?;
        let mut answered = 0;
        while !outbox.tether.is_closed() {
            let (question, started) = (outbox.tether.asked(), Instant::now());
            let (is_complete, listing_time) = follower.read_all(outbox, started)?;
            if is_complete && !continuous {
                break;
            }
            if is_complete && question > answered {
                outbox.answer(question)?;
                answered = question;
            }
            // A folder that is slow to list is listed less often.
            outbox.tether.pause(question, POLL_INTERVAL.max(10 * listing_time));
        }
        Ok(())
    })
}

/// How a turn at reading a file ended.
#[derive(PartialEq, Eq)]
enum Stop {
    AtEnd,
    /// It has passed another file in event time, which should go next.
    Ahead,
    /// It is growing, or cannot be read yet.
    Unfinished {
        has_sent_its_size: bool,
    },
}

impl Follower {
    /// Tells whether all that the files held has been sent, and how long listing them took.
    fn read_all(&mut self, outbox: &Outbox, now: Instant) -> Result<(bool, Duration)> {
        let (mut listed, _) = self.selection.list()?;
        listed.retain(|found| self.request.part.has_inode(found.id.1));
        let listing_time = now.elapsed();
        for found in &listed {
            self.files.entry(found.id).and_modify(|followed| followed.seen = now);
        }
        self.finish_rotated(outbox, now)?;
        let resumed = |found: &Found| self.resumed.get(&found.id).map_or(u32::MAX, |(number, _)| *number);
        listed
            .sort_by_key(|found| self.files.get(&found.id).map_or_else(|| resumed(found), |followed| followed.number));
        let (mut due, unchanged): (VecDeque<Found>, VecDeque<Found>) = listed
            .into_iter()
            .partition(|found| self.files.get(&found.id).is_none_or(|followed| followed.version != version_of(found)));
        self.update_partitions(&due);
        unchanged.iter().for_each(|found| self.found_at_end(found, now));
        let (mut is_complete, mut is_all_read) = (true, true);
        while let Some((found, until)) = self.furthest_behind(&mut due) {
            let started = Instant::now();
            match self.read(&found, until, outbox)? {
                Stop::AtEnd => self.found_at_end(&found, started),
                Stop::Ahead => due.push_back(found),
                Stop::Unfinished { has_sent_its_size } => {
                    (is_complete, is_all_read) = (is_complete && has_sent_its_size, false)
                }
            }
            self.close_quiet_files(outbox)?;
        }
        self.request.clock.iter().filter(|_| is_all_read).for_each(|clock| clock.found_at_end(now));
        Ok((is_complete, listing_time))
    }

    /// New files hold the watermark before any is read, and those that are gone let go of it.
    fn update_partitions(&mut self, due: &VecDeque<Found>) {
        let Some(clock) = &self.request.clock else { return };
        let new: Vec<&Found> =
            due.iter().filter(|found| found.size > 0 && !self.partitions.contains_key(&found.id)).collect();
        let gate = self.gate.take().or_else(|| (!new.is_empty()).then(|| add_gate(clock)));
        new.into_iter().for_each(|found| self.add_partition(found));
        let is_gone = |id: &FileId| !self.files.contains_key(id) && due.iter().all(|found| found.id != *id);
        self.partitions.extract_if(|id, _| is_gone(id)).map(|(_, gone)| gone).chain(gate).for_each(|gone| gone.end());
    }

    fn add_partition(&mut self, found: &Found) {
        let Some(clock) = &self.request.clock else { return };
        let (id, start) = match self.resumed.get(&found.id) {
            Some((_, mark)) if mark.partition > 0 => (mark.partition, BEGINNING),
            _ => (self.added + 1, start_of(&found.path, &self.request, clock)),
        };
        self.added = self.added.max(id);
        self.partitions.insert(found.id, clock.add_partition(id, found.path.display().to_string(), start));
    }

    fn found_at_end(&self, found: &Found, at: Instant) {
        self.partitions.get(&found.id).into_iter().for_each(|partition| partition.found_at_end(at));
    }

    /// The file to read next, and the event time at which another is further behind.
    fn furthest_behind(&self, due: &mut VecDeque<Found>) -> Option<(Found, Time)> {
        if self.partitions.is_empty() {
            return Some((due.pop_front()?, END));
        }
        let position = |found: &Found| self.partitions.get(&found.id).map_or(END, Partition::position);
        let next = due.remove((0..due.len()).min_by_key(|&at| position(&due[at]))?)?;
        Some((next, due.iter().map(position).min().unwrap_or(END)))
    }

    fn finish_rotated(&mut self, outbox: &Outbox, now: Instant) -> Result<()> {
        let mut gone: Vec<&mut Followed> = self.files.values_mut().filter(|followed| followed.seen < now).collect();
        gone.sort_by_key(|followed| followed.number);
        for followed in gone {
            if followed.drain(outbox, |_| false)? {
                followed.seen = now;
            } else if let Some(place) = followed.place.as_ref().filter(|_| now - followed.seen >= GRACE) {
                place.lock().is_final = true;
                followed.drain(outbox, |_| false)?;
            }
        }
        let mut forgotten = self.files.extract_if(|_, followed| now.saturating_duration_since(followed.seen) >= GRACE);
        forgotten.try_for_each(|(_, followed)| followed.forget(outbox))
    }

    fn read(&mut self, found: &Found, until: Time, outbox: &Outbox) -> Result<Stop> {
        self.note_name(found, outbox)?;
        if self.files.get(&found.id).is_none_or(|followed| followed.place.is_none()) {
            let stop = self.open(found, outbox)?;
            if self.files.get(&found.id).is_none_or(|followed| followed.place.is_none()) {
                return Ok(stop);
            }
        }
        let (Some(followed), mut stop) = (self.files.get_mut(&found.id), Stop::AtEnd) else { return Ok(Stop::AtEnd) };
        followed.drain(outbox, |offset| {
            // A file that grows as fast as it is read must not keep the others waiting.
            if offset > found.size + (4 << 20) {
                stop = Stop::Unfinished { has_sent_its_size: true };
            } else if self.partitions.get(&found.id).is_some_and(|partition| partition.position() > until) {
                stop = Stop::Ahead;
            }
            stop != Stop::AtEnd
        })?;
        (followed.version, followed.seen) = (version_of(found), Instant::now());
        if !followed.place.as_ref().is_some_and(|place| place.lock().was_rewritten) {
            return Ok(stop);
        }
        self.forget_rewritten(found, outbox).and_then(|()| self.read(found, until, outbox))
    }

    fn note_name(&mut self, found: &Found, outbox: &Outbox) -> Result<()> {
        let Some(followed) = self.files.get_mut(&found.id).filter(|followed| followed.version.0 != found.path) else {
            return Ok(());
        };
        followed.place.iter().for_each(|place| place.lock().path.clone_from(&found.path));
        (followed.version.0, followed.mark.path) =
            (found.path.clone(), SavedPath::new(&found.path, self.request.base()));
        if let Some((clock, partition)) = self.request.clock.as_ref().zip(self.partitions.get(&found.id)) {
            clock.add_partition(partition.id, found.path.display().to_string(), BEGINNING);
        }
        outbox.edit(followed.edit())
    }

    /// Starts to follow a file or, if it can only be read whole, reads it unless it has been.
    fn open(&mut self, found: &Found, outbox: &Outbox) -> Result<Stop> {
        let failed = |error: io::Error| file_error(&found.path, &error);
        let handed = self.resumed.get(&found.id).and_then(|(_, mark)| mark.handle.clone());
        let file = match handed.map_or_else(|| File::open(&found.path).map(Arc::new), Ok) {
            Ok(file) if found.size > 0 && file.metadata().is_ok_and(|metadata| id_of(&metadata) == found.id) => file,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(error)),
            _ if found.size == 0 => return Ok(Stop::AtEnd),
            _ => return Ok(Stop::Unfinished { has_sent_its_size: false }),
        };
        let (request, partition) = (self.request.clone(), self.partitions.get(&found.id).cloned());
        if !matches!(request.decoding.format, Format::Parquet | Format::Avro)
            && !is_compressed(&file).map_err(failed)?
        {
            self.forget_rewritten(found, outbox)?;
            let mut followed = self.begin(found);
            followed.mark.handle = Some(file.clone());
            let place = Arc::new(Mutex::new(Place::at_start(found, file)));
            let text =
                TextFile::new(&found.path.display().to_string(), Box::new(Growing(place.clone())), &request.decoding);
            followed.reader =
                Some(Box::new(TextReader::new(text, Some(&found.path), request, partition, followed.mark.position)));
            outbox.edit(followed.edit())?;
            self.files.insert(found.id, Followed { place: Some(place), ..followed });
            return Ok(Stop::AtEnd);
        }
        if found.modified.elapsed().is_ok_and(|age| age < SETTLING_TIME) {
            return Ok(Stop::Unfinished { has_sent_its_size: false });
        }
        // Its time can change while its bytes do not.
        let [first, last] = ends_of(&file, found.size).map_err(failed)?;
        let contents = (found.size, Some(of_ends(&first, &last)));
        if self.resumed.get(&found.id).is_some_and(|(_, mark)| mark.is_finished || mark.position.offset > 0) {
            let resumed = self.begin(found);
            self.files.insert(found.id, resumed);
        }
        if self.files.get(&found.id).is_some_and(|read| (read.mark.length, read.mark.fingerprint) != contents) {
            self.forget_rewritten(found, outbox)?;
        }
        let mut followed = self.files.remove(&found.id).unwrap_or_else(|| self.begin(found));
        if !followed.mark.is_finished {
            (followed.mark.length, followed.mark.fingerprint) = contents;
            followed.reader = Some(super::open_whole(&found.path, &request, partition, followed.mark.position)?);
            followed.drain(outbox, |_| false)?;
            (followed.reader, followed.mark.is_finished) = (None, true);
            outbox.edit(followed.edit())?;
        }
        self.partitions.remove(&found.id).iter().for_each(Partition::end);
        self.files.insert(found.id, Followed { version: version_of(found), seen: Instant::now(), ..followed });
        Ok(Stop::AtEnd)
    }

    /// A file at its start, or where an earlier run left it.
    fn begin(&mut self, found: &Found) -> Followed {
        let (path, inode) = (SavedPath::new(&found.path, self.request.base()), found.id.1);
        let partition = self.partitions.get(&found.id).map_or(0, |own| own.id);
        let (number, mark) = match self.resumed.remove(&found.id) {
            Some((number, mark)) => (number, FileMark { path, inode, partition, ..mark }),
            None => {
                self.opened = self.request.part.number_after(self.opened);
                let fingerprint = Some(of_ends(&[], &[]));
                (self.opened, FileMark { partition, fingerprint, ..FileMark::unread(path, inode, 0) })
            }
        };
        Followed { reader: None, place: None, mark, version: version_of(found), seen: Instant::now(), number }
    }

    fn forget_rewritten(&mut self, found: &Found, outbox: &Outbox) -> Result<()> {
        let Some(followed) = self.files.remove(&found.id) else { return Ok(()) };
        self.request
            .journal
            .warn(format!("{} was truncated or rewritten, and is read from its start", found.path.display()));
        followed.forget(outbox)
    }

    fn close_quiet_files(&mut self, outbox: &Outbox) -> Result<()> {
        if self.files.len() <= MAX_OPEN_FILES {
            return Ok(());
        }
        let is_open =
            |followed: &&mut Followed| followed.place.as_ref().is_some_and(|place| place.lock().file.is_some());
        let mut open: Vec<&mut Followed> = self.files.values_mut().filter(is_open).collect();
        open.sort_by_key(|followed| std::cmp::Reverse(followed.version.2));
        open.into_iter().skip(MAX_OPEN_FILES).try_for_each(|followed| {
            followed.place.iter().for_each(|place| place.lock().file = None);
            followed.mark.handle = None;
            outbox.edit(followed.edit())
        })
    }
}
