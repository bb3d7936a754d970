//! Keeps reading files as they grow, rotate and appear.
//!
//! A file is known by its inode, so a renamed one is not read again. Before more of it is read, the bytes
//! that were read last are checked to be still there. If they are not, it was truncated or rewritten.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::input::{Flow, Input, append, is_compressed};
use super::list::{FileId, Found, Selection, file_error, id_of};
use super::reader::TextReader;
use super::text::TextFile;
use crate::catalog::Format;
use crate::connector::pump::{self, Outbox};
use crate::connector::watermark::Partition;
use crate::connector::{Next, Request, Source};
use crate::error::Result;
use crate::time::{BEGINNING, END, Time};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a file that can only be read whole must have been left alone.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// How long a writer may go on with a file that has been rotated away.
const GRACE: Duration = Duration::from_secs(2);
/// A file is kept open so that it can be finished after it is renamed. Only the latest few can be.
const MAX_OPEN_FILES: usize = 64;
const REMEMBERED_BYTES: usize = 256;

/// How far a file has been read.
struct Place {
    path: PathBuf,
    id: FileId,
    file: Option<File>,
    offset: u64,
    first_bytes: Vec<u8>,
    last_bytes: Vec<u8>,
    was_rewritten: bool,
    /// Whether its present end is its last.
    is_final: bool,
}

impl Place {
    fn is_intact(&self, file: &File) -> bool {
        let has = |offset: u64, expected: &[u8]| {
            let mut found = vec![0; expected.len()];
            file.read_exact_at(&mut found, offset).is_ok() && found == expected
        };
        has(0, &self.first_bytes) && has(self.offset - self.last_bytes.len() as u64, &self.last_bytes)
    }
}

fn ends_of(file: &File, size: u64) -> io::Result<Vec<u8>> {
    let length = size.min(REMEMBERED_BYTES as u64);
    let mut ends = vec![0; 2 * length as usize];
    let (first, last) = ends.split_at_mut(length as usize);
    file.read_exact_at(first, 0).and_then(|()| file.read_exact_at(last, size - length)).map(|()| ends)
}

struct Growing(Arc<Mutex<Place>>);

impl Input for Growing {
    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        let place = &mut *self.0.lock();
        let stopped = if place.is_final { Flow::Ended } else { Flow::Paused };
        let mut file = match place.file.take().map_or_else(|| File::open(&place.path), Ok) {
            Ok(file) if id_of(&file.metadata()?) == place.id => file,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => return Ok(stopped),
        };
        let from = bytes.len();
        file.seek(SeekFrom::Start(place.offset))?;
        let read = append(&file, bytes, most)?;
        // Checked after the reading, so that a rewrite cannot come between the two.
        if place.was_rewritten || !place.is_intact(&file) {
            bytes.truncate(from);
            place.was_rewritten = true;
            return Ok(Flow::Paused);
        }
        let new = &bytes[from..];
        place.first_bytes.extend(new.iter().take(REMEMBERED_BYTES - place.first_bytes.len()));
        place.last_bytes.extend(&new[read.saturating_sub(REMEMBERED_BYTES)..]);
        place.last_bytes.drain(..place.last_bytes.len().saturating_sub(REMEMBERED_BYTES));
        (place.offset, place.file) = (place.offset + read as u64, Some(file));
        Ok(if read < most { stopped } else { Flow::More })
    }
}

struct Followed {
    /// `None` for a file that was read whole.
    tail: Option<(TextReader, Arc<Mutex<Place>>)>,
    /// The first and last bytes of a file that was read whole. Its time can change while they do not.
    ends: Vec<u8>,
    /// Its size and time when it was last read.
    version: (u64, SystemTime),
    /// When it was last in the listing, or gave rows.
    seen: Instant,
    /// Older files are read first.
    number: u64,
}

struct Follower {
    selection: Selection,
    request: Arc<Request>,
    files: HashMap<FileId, Followed>,
    opened: u64,
    /// If there is an event time, the files that may have more rows.
    partitions: HashMap<FileId, Partition>,
    added: u32,
}

/// Unless `continuous`, it reads the whole lines that the files now have.
pub(super) fn start(selection: Selection, continuous: bool, request: Arc<Request>) -> Result<Box<dyn Source>> {
    if selection.list()?.0.is_empty() && continuous {
        request.journal.warn(format!("there is no file at {} yet", selection.path.display()));
    }
    let mut follower =
        Follower { selection, request, files: HashMap::new(), opened: 0, partitions: HashMap::new(), added: 0 };
    pump::spawn(continuous, move |outbox| {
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

/// Tells whether there was anything to send.
fn drain(source: &mut dyn Source, outbox: &Outbox, mut is_enough: impl FnMut() -> bool) -> Result<bool> {
    let mut has_sent = false;
    while let Next::Piece(piece) = source.next()? {
        outbox.send(piece, 0.999)?;
        has_sent = true;
        if is_enough() {
            break;
        }
    }
    Ok(has_sent)
}

impl Follower {
    /// Tells whether all that the files held has been sent, and how long listing them took.
    fn read_all(&mut self, outbox: &Outbox, now: Instant) -> Result<(bool, Duration)> {
        let (mut listed, _) = self.selection.list()?;
        let listing_time = now.elapsed();
        for found in &listed {
            self.files.entry(found.id).and_modify(|followed| followed.seen = now);
        }
        self.finish_rotated(outbox, now)?;
        listed.sort_by_key(|found| self.files.get(&found.id).map_or(u64::MAX, |followed| followed.number));
        let (mut due, unchanged): (VecDeque<Found>, VecDeque<Found>) = listed.into_iter().partition(|found| {
            self.files.get(&found.id).is_none_or(|followed| followed.version != (found.size, found.modified))
        });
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
            self.close_quiet_files();
        }
        self.request.clock.iter().filter(|_| is_all_read).for_each(|clock| clock.found_at_end(now));
        Ok((is_complete, listing_time))
    }

    /// New files hold the watermark before any is read, and those that are gone let go of it.
    fn update_partitions(&mut self, due: &VecDeque<Found>) {
        let Some(clock) = &self.request.clock else { return };
        let is_new = |found: &&Found| found.size > 0 && !self.partitions.contains_key(&found.id);
        let new: Vec<&Found> = due.iter().filter(is_new).collect();
        let starts: Vec<Time> =
            new.iter().map(|found| super::in_step::start_of(&found.path, &self.request, clock)).collect();
        let gate =
            (!new.is_empty()).then(|| clock.add_partition(0, "the files that are yet to be opened".into(), BEGINNING));
        for (found, start) in new.into_iter().zip(starts) {
            self.added += 1;
            self.partitions.insert(found.id, clock.add_partition(self.added, found.path.display().to_string(), start));
        }
        let is_gone = |id: &FileId| !self.files.contains_key(id) && due.iter().all(|found| found.id != *id);
        self.partitions.extract_if(|id, _| is_gone(id)).map(|(_, gone)| gone).chain(gate).for_each(|gone| gone.end());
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
            let Some((reader, place)) = &mut followed.tail else { continue };
            if drain(reader, outbox, || false)? {
                followed.seen = now;
            } else if now - followed.seen >= GRACE {
                place.lock().is_final = true;
                drain(reader, outbox, || false)?;
            }
        }
        self.files.retain(|_, followed| now.saturating_duration_since(followed.seen) < GRACE);
        Ok(())
    }

    fn read(&mut self, found: &Found, until: Time, outbox: &Outbox) -> Result<Stop> {
        let partition = self.partitions.get(&found.id).cloned();
        let version = (found.size, found.modified);
        if let Some(Followed { tail: Some((reader, place)), version: last, seen, .. }) = self.files.get_mut(&found.id) {
            place.lock().path.clone_from(&found.path);
            let mut stop = Stop::AtEnd;
            drain(reader, outbox, || {
                // A file that grows as fast as it is read must not keep the others waiting.
                if place.lock().offset > found.size + (4 << 20) {
                    stop = Stop::Unfinished { has_sent_its_size: true };
                } else if partition.as_ref().is_some_and(|partition| partition.position() > until) {
                    stop = Stop::Ahead;
                }
                stop != Stop::AtEnd
            })?;
            (*last, *seen) = (version, Instant::now());
            if !place.lock().was_rewritten {
                return Ok(stop);
            }
            self.forget_rewritten(found);
        }
        let file = match File::open(&found.path) {
            Ok(file) if found.size > 0 && file.metadata().is_ok_and(|metadata| id_of(&metadata) == found.id) => file,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(file_error(&found.path, &error)),
            _ if found.size == 0 => return Ok(Stop::AtEnd),
            _ => return Ok(Stop::Unfinished { has_sent_its_size: false }),
        };
        let is_whole = matches!(self.request.decoding.format, Format::Parquet | Format::Avro)
            || is_compressed(&file).map_err(|error| file_error(&found.path, &error))?;
        self.opened += 1;
        let mut followed =
            Followed { tail: None, ends: Vec::new(), version, seen: Instant::now(), number: self.opened };
        if is_whole {
            if found.modified.elapsed().is_ok_and(|age| age < SETTLING_TIME) {
                return Ok(Stop::Unfinished { has_sent_its_size: false });
            }
            followed.ends = ends_of(&file, found.size).map_err(|error| file_error(&found.path, &error))?;
            if self.files.get(&found.id).is_none_or(|read| (&read.ends, read.version.0) != (&followed.ends, found.size))
            {
                self.forget_rewritten(found);
                drain(&mut *super::open_whole(&found.path, &self.request, partition)?, outbox, || false)?;
            }
            self.partitions.remove(&found.id).iter().for_each(Partition::end);
            self.files.insert(found.id, followed);
            return Ok(Stop::AtEnd);
        }
        let place = Arc::new(Mutex::new(Place {
            path: found.path.clone(),
            id: found.id,
            file: Some(file),
            offset: 0,
            first_bytes: Vec::new(),
            last_bytes: Vec::new(),
            was_rewritten: false,
            is_final: false,
        }));
        let text =
            TextFile::new(&found.path.display().to_string(), Box::new(Growing(place.clone())), &self.request.decoding);
        followed.tail = Some((TextReader::new(text, Some(&found.path), self.request.clone(), partition), place));
        self.files.insert(found.id, followed);
        self.read(found, until, outbox)
    }

    fn forget_rewritten(&mut self, found: &Found) {
        if self.files.remove(&found.id).is_some() {
            self.request
                .journal
                .warn(format!("{} was truncated or rewritten, and is read from its start", found.path.display()));
        }
    }

    fn close_quiet_files(&self) {
        if self.files.len() > MAX_OPEN_FILES {
            let tails =
                self.files.values().filter_map(|followed| Some((followed.version.1, &followed.tail.as_ref()?.1)));
            let mut open: Vec<_> = tails.filter(|(_, place)| place.lock().file.is_some()).collect();
            open.sort_by_key(|(modified, _)| std::cmp::Reverse(*modified));
            open.iter().skip(MAX_OPEN_FILES).for_each(|(_, place)| place.lock().file = None);
        }
    }
}
