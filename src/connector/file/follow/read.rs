//! Reads the files that are scheduled, and decides when one is finished.
//!
//! A last line without a line break may be half written. A JSON object shows by itself that it is whole. A CSV row is
//! taken once the file has been quiet for a while, no process has it open for writing, and the row has all its values.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::known::has_bytes_of;
use super::output::Event;
use super::{POLL_INTERVAL, Tailer, descriptors};
use crate::catalog::Format;
use crate::common::error::{Error, Result};
use crate::connector::file::OneFile;
use crate::connector::file::fingerprint::{ends_of, of_ends, of_samples};
use crate::connector::file::growing::{Growing, Place};
use crate::connector::file::input::is_compressed;
use crate::connector::file::list::{Found, file_error, id_of, is_absent};
use crate::connector::file::reader::TextReader;
use crate::connector::file::records::Slice;
use crate::connector::file::schedule::FirstRows;
use crate::connector::file::text::TextFile;
use crate::repr::time::Time;

/// How long a file that can only be read whole must have been left alone.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// How long a file must have been left alone to be taken for finished.
const QUIET_TIME: Duration = Duration::from_secs(5);
/// The same for the last line of a log, whose writer is known to end its lines.
const QUIET_TIME_OF_LOG: Duration = Duration::from_secs(60);
/// The same where a file ends as a writer's buffer would, which few finished files do.
const QUIET_TIME_AT_BUFFER_END: Duration = Duration::from_secs(3600);
const BUFFER_BYTES: u64 = 4096;
const WRITER_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A file is kept open so that it can be finished after it is deleted or moved. Only the latest few can be.
const MAX_OPEN_FILES: usize = 64;
/// A reader that is kept need not detect its file's dialect again when the file grows.
const MAX_IDLE_READERS: usize = 1024;
/// A file that grows as fast as it is read must not keep the others waiting.
const MAX_OVERRUN: u64 = 4 << 20;

pub(super) enum FileReader {
    Growing(Box<TextReader>, Arc<Mutex<Place>>),
    /// A compressed, Parquet or Avro file.
    Whole(Box<dyn OneFile>),
}

/// How a turn at reading a file ended.
enum Outcome {
    /// It may have more.
    Sent,
    AtEnd,
    /// It is put off to the next round.
    Unfinished {
        is_awaited: bool,
    },
    /// It is not where it was, and a listing will tell what became of it.
    Missing,
    Rewritten,
}

impl Tailer {
    /// Tells whether all have been read. If not, the query has yet to take what it was sent.
    pub(super) fn read_scheduled(&mut self) -> Result<bool> {
        while !self.output.is_full() {
            if !self.look_ahead()? {
                continue;
            }
            let Some((number, start)) = self.schedule.pop() else {
                self.schedule.move_gate();
                return Ok(true);
            };
            if self.scheduled.remove(&number) {
                self.hold(number, start)?;
                self.schedule.move_gate();
                self.take_turn(number)?;
            }
            while let Some(number) = self.open.pop_beyond(MAX_OPEN_FILES) {
                self.file(number)?.mark.handle = None;
                self.save(number)?;
            }
            while let Some(number) = self.idle.pop_beyond(MAX_IDLE_READERS) {
                self.readers.remove(&number);
            }
            if !self.schedule.has_unseen() {
                self.release_candidates()?;
            }
        }
        Ok(false)
    }

    fn hold(&mut self, number: u32, start: Time) -> Result<()> {
        let path = self.present_path(number);
        if let Some(holds) = self.holds.as_mut().filter(|holds| holds.partition(number).is_none()) {
            let id = holds.hold(number, None, &path, start);
            let partition = holds.partition(number);
            self.file(number)?.mark.partition = id;
            if let Some(FileReader::Growing(reader, _)) = self.readers.get_mut(&number) {
                reader.partition = partition;
            }
        }
        Ok(())
    }

    fn take_turn(&mut self, number: u32) -> Result<()> {
        let started = Instant::now();
        self.unfinished.remove(&number);
        self.superseded.remove(&number);
        match self.read_piece(number)? {
            Outcome::Sent => self.schedule_file(number),
            Outcome::AtEnd => self.note_end(number, started)?,
            Outcome::Unfinished { is_awaited } => {
                self.unfinished.insert(number, is_awaited);
                self.retries.insert(number, started);
            }
            Outcome::Missing => {
                self.close(number)?;
                if self.file(number)?.id.is_some() && !self.departures.contains_key(&number) {
                    self.unfinished.insert(number, true);
                    self.watch.next_full_listing = started;
                }
            }
            Outcome::Rewritten => self.start_again(number)?,
        }
        Ok(())
    }

    fn open_file(&mut self, number: u32) -> Result<Option<Arc<File>>> {
        let path = self.present_path(number);
        let known = &self.files.all[&number];
        let modified = known.version.1;
        let file = match known
            .mark
            .handle
            .clone()
            .map_or_else(|| self.request.access.open(&path).map(descriptors::shared), Ok)
        {
            Ok(file) if file.metadata().is_ok_and(|metadata| Some(id_of(&metadata)) == known.id) => file,
            Err(error) if !is_absent(&error) => return Err(file_error(&path, &error)),
            _ => return Ok(None),
        };
        self.file(number)?.mark.handle = Some(file.clone());
        self.open.insert(number, modified);
        Ok(Some(file))
    }

    /// Makes a reader that goes on from the file's mark, or else tells why there is none.
    fn begin(&mut self, number: u32, file: &File) -> Result<Option<Outcome>> {
        let path = self.present_path(number);
        let failed = |error| file_error(&path, &error);
        let request = self.request.clone();
        let partition = self.holds.as_ref().and_then(|holds| holds.partition(number));
        let is_whole =
            matches!(request.decoding.format, Format::Parquet | Format::Avro) || is_compressed(file).map_err(failed)?;
        let known = self.file(number)?;
        if is_whole {
            let found = Found::new(path.clone(), &file.metadata().map_err(failed)?);
            known.note_version((found.size, found.modified));
            if known.quiet_time() < SETTLING_TIME {
                return Ok(Some(Outcome::Unfinished { is_awaited: true }));
            }
        }
        let size = known.version.0;
        let mark = &mut known.mark;
        if !has_bytes_of(file, mark) {
            return Ok(Some(Outcome::Rewritten));
        }
        let reader = if !is_whole {
            let place = Arc::<Mutex<Place>>::default();
            let text = TextFile::new(&path.display().to_string(), Box::new(Growing(place.clone())), &request.decoding);
            FileReader::Growing(Box::new(TextReader::new(text, Some(&path), request, partition, mark.position)), place)
        } else if mark.is_finished && mark.length == size {
            return Ok(Some(Outcome::AtEnd));
        } else {
            let [first, last] = ends_of(file, size).map_err(failed)?;
            mark.length = size;
            mark.fingerprint = Some(of_ends(&first, &last));
            mark.samples = None;
            mark.is_finished = false;
            match crate::connector::file::open_whole(&path, &request, partition, mark.position) {
                Err(_) if !path.exists() => return Ok(Some(Outcome::Missing)),
                reader => FileReader::Whole(reader?),
            }
        };
        self.readers.insert(number, reader);
        Ok(None)
    }

    fn read_piece(&mut self, number: u32) -> Result<Outcome> {
        let Some(file) = self.open_file(number)? else { return Ok(Outcome::Missing) };
        if !self.readers.contains_key(&number)
            && let Some(outcome) = self.begin(number, &file)?
        {
            return Ok(outcome);
        }
        let mut reader =
            self.readers.remove(&number).ok_or_else(|| Error::internal("a followed file has no reader"))?;
        let outcome = match &mut reader {
            FileReader::Growing(text, place) => {
                place.lock().file = Some(file);
                let outcome = self.read_growing(number, text, place);
                place.lock().file = None;
                outcome?
            }
            FileReader::Whole(whole) => {
                let Some(piece) = whole.next_slice()? else {
                    self.file(number)?.mark.is_finished = true;
                    return Ok(Outcome::AtEnd);
                };
                self.file(number)?.mark.position = whole.position();
                self.send(number, piece)?;
                Outcome::Sent
            }
        };
        self.readers.insert(number, reader);
        Ok(outcome)
    }

    fn read_growing(&mut self, number: u32, text: &mut TextReader, place: &Mutex<Place>) -> Result<Outcome> {
        let next = text.next_slice()?;
        if place.lock().was_rewritten {
            return Ok(Outcome::Rewritten);
        }
        let piece = match next {
            None if text.has_unended_line() => self.try_unended_line(number, text)?,
            next => next,
        };
        let known = self.file(number)?;
        let mark = &mut known.mark;
        mark.position = text.position();
        mark.length = place.lock().offset;
        mark.fingerprint = Some(place.lock().fingerprint());
        mark.samples = None;
        mark.ends_with_line = text.ends_with_line();
        let has_overrun = mark.length > known.version.0 + MAX_OVERRUN;
        let Some(piece) = piece else { return Ok(Outcome::AtEnd) };
        self.send(number, piece)?;
        Ok(if has_overrun { Outcome::Unfinished { is_awaited: false } } else { Outcome::Sent })
    }

    fn send(&mut self, number: u32, slice: Slice) -> Result<()> {
        let in_flight = self.holds.as_ref().and_then(|holds| holds.in_flight(number));
        self.output.send(Event::Records(Slice { in_flight, ..slice }, self.move_of(number)))
    }

    /// How much longer a file must be left alone to be taken for finished, if any.
    fn time_until_finished(&mut self, number: u32, quiet_time: Duration) -> Option<Duration> {
        let file = &self.files.all[&number];
        let rest = quiet_time.saturating_sub(file.quiet_time());
        if !rest.is_zero() {
            return Some(rest);
        }
        file.id.is_some_and(|id| self.writers.has_open(id)).then_some(WRITER_POLL_INTERVAL)
    }

    fn try_unended_line(&mut self, number: u32, text: &mut TextReader) -> Result<Option<Slice>> {
        let is_csv = self.request.decoding.format == Format::Csv;
        if !is_csv && let Some(piece) = text.take_unended_line()? {
            return Ok(Some(piece));
        }
        let file = &self.files.all[&number];
        // What has been read may be newer than the version whose time is known.
        let present = file.mark.handle.as_ref().and_then(|file| file.metadata().ok());
        let has_grown = present.is_some_and(|metadata| metadata.len() != file.version.0);
        let quiet_time = if file.version.0.is_multiple_of(BUFFER_BYTES) {
            QUIET_TIME_AT_BUFFER_END
        } else if file.mark.is_log {
            QUIET_TIME_OF_LOG
        } else {
            QUIET_TIME
        };
        if let Some(wait) = if has_grown { Some(POLL_INTERVAL) } else { self.time_until_finished(number, quiet_time) } {
            self.retries.insert(number, Instant::now() + wait);
            return Ok(None);
        }
        let piece = if is_csv { text.take_unended_line()? } else { None };
        if piece.is_none() {
            let path = self.present_path(number);
            let warning = format!("{}: its last line is not a whole record, and waits for the rest", path.display());
            self.request.diagnostics.warn_once(warning);
        }
        Ok(piece)
    }

    /// Reads a file that is gone for good to its very end.
    pub(super) fn read_last_line(&mut self, number: u32) -> Result<()> {
        let mark = &self.files.all[&number].mark;
        if mark.is_finished || mark.ends_with_line {
            return Ok(());
        }
        let Some(file) = self.open_file(number)? else { return Ok(()) };
        self.hold(number, crate::repr::time::BEGINNING)?;
        if !self.readers.contains_key(&number) && self.begin(number, &file)?.is_some() {
            return Ok(());
        }
        if let Some(FileReader::Growing(_, place)) = self.readers.get(&number) {
            place.lock().is_final = true;
        }
        while matches!(self.read_piece(number)?, Outcome::Sent) {}
        Ok(())
    }

    fn note_end(&mut self, number: u32, started: Instant) -> Result<()> {
        let path = self.present_path(number);
        let file = self.file(number)?;
        file.is_read = true;
        file.mark.samples = file.mark.handle.as_ref().and_then(|handle| of_samples(handle, file.mark.length).ok());
        let modified = file.version.1;
        if file.mark.is_finished {
            self.close(number)?;
            self.release(number)?;
            return self.save(number);
        }
        self.idle.insert(number, modified);
        if let Some(holds) = &mut self.holds {
            // It had no row when it was found, or it was found by an earlier run.
            if holds.lacks_start(number)
                && let Some(earliest) = FirstRows::of(&path, &self.request).earliest
            {
                holds.note_start(number, modified, earliest);
            }
            holds.note_end(number, started);
        }
        self.save(number)
    }

    fn start_again(&mut self, number: u32) -> Result<()> {
        let path = self.present_path(number);
        self.request
            .diagnostics
            .warn(format!("{} was truncated or rewritten, and is read from its start", path.display()));
        let metadata = self.files.all[&number].mark.handle.as_ref().and_then(|file| file.metadata().ok());
        // Added first, so that the watermark is held throughout.
        if let Some(metadata) = metadata.filter(|metadata| metadata.len() > 0 && !self.departures.contains_key(&number))
        {
            self.add_file(&Found::new(path, &metadata))?;
        }
        self.forget(number)
    }

    /// Lets go of the watermark for the finished files that later ones have taken over from. Unless `is_awaited`,
    /// those that may still be written to are looked at only now and then.
    pub(super) fn release_superseded(&mut self, is_awaited: bool) -> Result<()> {
        if is_awaited || self.superseded_checked.elapsed() >= WRITER_POLL_INTERVAL {
            self.superseded_checked = Instant::now();
            for number in std::mem::take(&mut self.superseded) {
                self.release_if_superseded(number)?;
            }
        }
        self.release_candidates()
    }

    pub(super) fn release_candidates(&mut self) -> Result<()> {
        let candidates = self.holds.as_mut().map(|holds| holds.take_candidates()).unwrap_or_default();
        candidates.into_iter().try_for_each(|number| self.release_if_superseded(number))
    }

    fn release_if_superseded(&mut self, number: u32) -> Result<()> {
        let Some((file, holds)) = self.files.all.get(&number).zip(self.holds.as_ref()) else { return Ok(()) };
        if !file.is_read || self.scheduled.contains(&number) || !holds.is_superseded(number, file.version.1) {
            return Ok(());
        }
        let quiet_time = if file.mark.is_log { QUIET_TIME } else { Duration::ZERO };
        if self.retries.contains_key(&number) || self.time_until_finished(number, quiet_time).is_some() {
            self.superseded.insert(number);
            return Ok(());
        }
        self.release(number)
    }
}
