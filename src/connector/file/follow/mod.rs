//! Keeps reading files as they grow, rotate and appear.
//!
//! Each round finds what has changed ([`watch`]) and reads it ([`read`]). Of a file that is done, only its mark is kept.
//! The queries on one stream share one tailer, its [`ingestion`].

mod chunk;
mod descriptors;
mod gone;
mod holds;
mod ingestion;
mod known;
mod log;
mod output;
mod read;
mod source;
mod watch;
mod writers;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::fingerprint::{END_BYTES, ends_of, of_ends};
use super::list::{Found, Listing, Selection};
use super::memory::Reservation;
use super::schedule::Schedule;
use crate::catalog::{FileAccess, SavedPath};
use crate::common::error::{Error, Result};
use crate::common::work::check_cancelled;
use crate::connector::pump::Step;
use crate::connector::source_offset::{FileMark, SourceOffset};
use crate::connector::{Request, Source};
use crate::repr::time::BEGINNING;
use gone::GoneFiles;
use holds::Holds;
pub(in crate::connector) use ingestion::Ingestion;
use known::{KnownFile, KnownFiles, folder_inode};
use output::{Event, Move, Output};
use read::FileReader;
use source::FollowedFiles;
use watch::{Departure, Watch};
use writers::Writers;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const JUDGING_TIME: Duration = Duration::from_millis(1);

fn unread(found: &Found, base: &Path) -> FileMark {
    FileMark {
        created: found.created,
        folder: folder_inode(&found.path),
        fingerprint: Some(of_ends(&[], &[])),
        ..FileMark::unread(SavedPath::new(&found.path, base), found.id.1, 0)
    }
}

/// An offset at the start of these files, by which they can be found if they are rotated before any is read.
pub(super) fn before(listing: &Listing, access: &FileAccess, base: &Path) -> Result<SourceOffset> {
    let mut source_offset = SourceOffset::default();
    for (found, number) in listing.files.iter().filter(|found| found.size > 0).zip(1..) {
        check_cancelled()?;
        let length = found.size.min(END_BYTES as u64);
        if let Ok([first, last]) = access.open(&found.path).and_then(|file| ends_of(&file, length)) {
            let fingerprint = Some(of_ends(&first, &last));
            source_offset.files.insert(number, FileMark { length, fingerprint, ..unread(found, base) }.into());
        }
    }
    Ok(source_offset)
}

/// Without an `ingestion`, it reads the whole lines that the files now have.
pub(super) fn start(
    selection: Selection,
    ingestion: Option<Arc<Ingestion>>,
    request: Arc<Request>,
    from: Option<SourceOffset>,
) -> Result<Box<dyn Source>> {
    let listing = selection.list()?;
    if listing.files.is_empty() && ingestion.is_some() {
        request.diagnostics.warn(format!("there is no file at {} yet", selection.path.display()));
    }
    let from = match (from, &request.base) {
        (Some(from), _) => from,
        (None, Some(base)) => before(&listing, &request.access, base)?,
        (None, None) => SourceOffset::default(),
    };
    Ok(Box::new(FollowedFiles::new(selection, request, ingestion, from)))
}

/// How far a round has come.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Looking,
    Reading,
    /// Its answer waits until the pieces have been judged that tell which files still hold the watermark.
    Answering,
}

/// Files go by their numbers.
struct Tailer {
    request: Arc<Request>,
    output: Output,
    phase: Phase,
    /// The latest question as the round began, and the last that was answered.
    question: Option<u64>,
    answered: u64,
    watch: Watch,
    files: KnownFiles,
    /// The files that have left the listing, and are not yet given up.
    departures: BTreeMap<u32, Departure>,
    gone: GoneFiles,
    schedule: Schedule,
    scheduled: HashSet<u32>,
    /// When files that have not changed are to be read again, such as for a last line that waits.
    retries: BTreeMap<u32, Instant>,
    /// The files that cannot be read yet, or that grow as fast as they are read. Each with whether `WAIT` waits for it.
    unfinished: HashMap<u32, bool>,
    readers: HashMap<u32, FileReader>,
    /// The files that have a descriptor, and those that have an idle reader, each by the time of its last change.
    open: RecentFiles,
    idle: RecentFiles,
    /// If there is an event time.
    holds: Option<Holds>,
    /// The files that a later one has taken over from, and that may still be written to.
    superseded: BTreeSet<u32>,
    superseded_checked: Instant,
    writers: Writers,
    reservation: Reservation,
}

#[derive(Default)]
struct RecentFiles {
    order: BTreeSet<(SystemTime, u32)>,
    times: HashMap<u32, SystemTime>,
}

impl RecentFiles {
    fn insert(&mut self, number: u32, modified: SystemTime) {
        self.remove(number);
        self.times.insert(number, modified);
        self.order.insert((modified, number));
    }

    fn remove(&mut self, number: u32) {
        if let Some(modified) = self.times.remove(&number) {
            self.order.remove(&(modified, number));
        }
    }

    /// Takes out the oldest, if there are more than `most`.
    fn pop_beyond(&mut self, most: usize) -> Option<u32> {
        let &(_, number) = self.order.first().filter(|_| self.order.len() > most)?;
        self.remove(number);
        Some(number)
    }
}

impl Tailer {
    fn new(
        selection: Selection,
        request: Arc<Request>,
        schedule: Schedule,
        from: SourceOffset,
        output: Output,
    ) -> Self {
        let mut holds = request.clock.clone().map(|clock| Holds::new(clock, request.part, from.partitions));
        if let Some((holds, clock)) = holds.as_mut().zip(request.clock.as_ref()) {
            let mut partitions = HashSet::from([0]);
            for (&number, mark) in from.files.iter().filter(|(_, mark)| mark.partition > 0 && !mark.is_finished) {
                holds.hold(number, Some(mark.partition), &mark.path.resolve(request.base()), BEGINNING);
                partitions.insert(mark.partition);
            }
            clock.retain_partitions(|id| partitions.contains(&id));
        }
        Self {
            files: KnownFiles::new(from.files, request.clone()),
            request,
            output,
            phase: Phase::Looking,
            question: None,
            answered: 0,
            watch: Watch::new(selection),
            departures: BTreeMap::new(),
            gone: GoneFiles::default(),
            schedule,
            scheduled: HashSet::new(),
            retries: BTreeMap::new(),
            unfinished: HashMap::new(),
            readers: HashMap::new(),
            open: RecentFiles::default(),
            idle: RecentFiles::default(),
            holds,
            superseded: BTreeSet::new(),
            superseded_checked: Instant::now(),
            writers: Writers::default(),
            reservation: Reservation::default(),
        }
    }

    /// Goes on with a round, for as long as that needs no waiting.
    fn step(&mut self) -> Result<Step> {
        if self.phase == Phase::Looking {
            let question = Some(self.output.asked());
            let is_asked_anew = std::mem::replace(&mut self.question, question) != question;
            self.writers.forget();
            self.find_changes(is_asked_anew)?;
            self.phase = Phase::Reading;
        }
        let question = self.question.unwrap_or(0);
        if self.phase == Phase::Reading {
            if !self.read_scheduled()? {
                return Ok(Step::Again);
            }
            self.report_ends();
            let is_complete = !self.unfinished.values().any(|&is_awaited| is_awaited);
            if is_complete && !self.output.is_endless() {
                return Ok(Step::End);
            }
            let can_answer = is_complete && question > self.answered;
            self.release_superseded(can_answer)?;
            self.phase = if can_answer { Phase::Answering } else { Phase::Looking };
        }
        if self.phase == Phase::Answering {
            self.release_candidates()?;
            if self.holds.as_ref().is_some_and(Holds::awaits_pieces) {
                return Ok(Step::Pause(JUDGING_TIME));
            }
            self.output.send(Event::Answer(question))?;
            self.answered = question;
            self.phase = Phase::Looking;
        }
        Ok(if self.output.asked() > question { Step::Again } else { Step::Pause(POLL_INTERVAL) })
    }

    /// Only a full listing shows that every file has nothing more.
    fn report_ends(&self) {
        let Some((holds, clock)) = self.holds.as_ref().zip(self.request.clock.as_ref()) else { return };
        if self.unfinished.is_empty() {
            clock.found_at_end(self.watch.fully_listed);
        } else {
            holds.found_at_end(self.watch.fully_listed, |number| !self.unfinished.contains_key(&number));
        }
    }

    fn file(&mut self, number: u32) -> Result<&mut KnownFile> {
        self.files.all.get_mut(&number).map(Box::as_mut).ok_or_else(|| Error::internal("a followed file is not known"))
    }

    /// What moves an offset to where a file is.
    fn move_of(&self, number: u32) -> Move {
        Move(number, self.files.all.get(&number).map(|file| file.mark.clone()))
    }

    fn save(&mut self, number: u32) -> Result<()> {
        self.output.send(Event::Move(self.move_of(number)))
    }

    /// Lets go of a file's reader and its descriptor.
    fn close(&mut self, number: u32) -> Result<()> {
        self.readers.remove(&number);
        self.open.remove(number);
        self.idle.remove(number);
        self.retries.remove(&number);
        self.unfinished.remove(&number);
        self.file(number)?.mark.handle = None;
        Ok(())
    }

    fn release(&mut self, number: u32) -> Result<()> {
        self.superseded.remove(&number);
        if self.holds.as_mut().is_some_and(|holds| holds.release(number)) {
            self.file(number)?.mark.partition = 0;
            self.save(number)?;
        }
        Ok(())
    }

    fn forget(&mut self, number: u32) -> Result<()> {
        self.close(number)?;
        self.release(number)?;
        self.departures.remove(&number);
        self.scheduled.remove(&number);
        self.files.remove(number);
        self.save(number)
    }
}
