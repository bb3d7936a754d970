//! Finds which files have changed, appeared or gone, at a cost that does not grow with the files that are done.
//!
//! The open files are looked at in every round. Folders are searched for new names only if they have changed. A *full
//! listing* looks at every file, and is made only so often that it takes a small share of the time, or for `WAIT`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Tailer;
use super::known::{Identity, Neighbours, folder_inode, has_bytes_of, is_at};
use crate::common::error::Result;
use crate::common::work::check_cancelled;
use crate::connector::file::list::{FolderStamp, Found, Selection, id_of, sort_by_name};
use crate::connector::file::schedule::FirstRows;
use crate::repr::time::{self, BEGINNING};

/// The pause after a listing, in multiples of the time that it took.
const PAUSE_AFTER_FULL_LISTING: u32 = 30;
const PAUSE_AFTER_SEARCH: u32 = 10;
/// How long a writer that plait cannot see may go on with a file that has been rotated away.
const GRACE: Duration = Duration::from_secs(2);
/// How long a file is remembered after its folder went, if other files are there meanwhile. In microseconds.
const MAX_ABSENCE: i64 = 24 * 3600 * 1_000_000;

pub(super) struct Watch {
    selection: Selection,
    folders: Vec<FolderStamp>,
    full_listings: u64,
    /// When the last of those began.
    pub fully_listed: Instant,
    pub next_full_listing: Instant,
    next_search: Instant,
}

impl Watch {
    pub(super) fn new(selection: Selection) -> Self {
        let now = Instant::now();
        Self {
            selection,
            folders: Vec::new(),
            full_listings: 0,
            fully_listed: now,
            next_full_listing: now,
            next_search: now,
        }
    }
}

/// A file that is no longer where it was.
pub(super) struct Departure {
    noticed: Instant,
    /// Its new name, if it is still in its folder.
    path: Option<PathBuf>,
    /// Whether it went with its folder.
    is_away: bool,
}

impl Tailer {
    /// Schedules the files that have something to be read.
    pub(super) fn find_changes(&mut self, must_list_all: bool) -> Result<()> {
        let now = Instant::now();
        let is_full = must_list_all || now >= self.watch.next_full_listing;
        let mut has_files = true;
        if is_full {
            has_files = self.list_all(now)?;
        } else if now >= self.watch.next_search {
            self.search_folders(now)?;
        }
        self.look_at_open_files()?;
        let due: Vec<u32> = self.retries.extract_if(.., |_, due| *due <= now).map(|(number, _)| number).collect();
        for number in due {
            self.schedule_file(number);
        }
        if is_full {
            self.give_up_departed(has_files)?;
        }
        let followed = self.watch.selection.path.display();
        self.reservation.resize(self.files.bytes).map_err(|error| error.context(format!("following {followed}")))
    }

    pub(super) fn schedule_file(&mut self, number: u32) {
        if !self.scheduled.insert(number) {
            return;
        }
        self.idle.remove(number);
        self.retries.remove(&number);
        match self.holds.as_ref().and_then(|holds| holds.partition(number)) {
            Some(partition) => self.schedule.put_back(number, Some(partition)),
            None => self.schedule.add(number),
        }
    }

    /// Tells whether there is any file.
    fn list_all(&mut self, now: Instant) -> Result<bool> {
        self.watch.full_listings += 1;
        let mut has_files = false;
        let mut listing = self.watch.selection.list_except(&|_, _| false, &mut |found| {
            has_files = true;
            self.files.note_if_done(found, self.watch.full_listings)
        })?;
        self.watch.folders = std::mem::take(&mut listing.folders);
        self.watch.fully_listed = now;
        let listing_time = now.elapsed();

        let mut neighbours = Neighbours::default();
        self.take_in(std::mem::take(&mut listing.files), &mut neighbours)?;
        let taken_in = Instant::now();
        let missing = self.files.all.iter().filter(|(_, file)| file.listed_in < self.watch.full_listings);
        let missing: Vec<u32> = missing.map(|(&number, _)| number).collect();
        for number in missing {
            if self.request.part.has_inode(self.files.all[&number].mark.inode) {
                self.note_departure(number, &mut neighbours)?;
            } else {
                self.forget(number)?;
            }
        }
        self.watch.next_full_listing = now + PAUSE_AFTER_FULL_LISTING * (listing_time + taken_in.elapsed());
        Ok(has_files)
    }

    fn search_folders(&mut self, now: Instant) -> Result<()> {
        if !self.watch.folders.iter().any(FolderStamp::may_have_changed) {
            self.watch.next_search = now + PAUSE_AFTER_SEARCH * now.elapsed();
            return Ok(());
        }
        let is_known = |path: &_, inode| self.files.is_at(path, inode);
        let mut listing = self.watch.selection.list_except(&is_known, &mut |_| false)?;
        self.watch.folders = std::mem::take(&mut listing.folders);
        self.watch.next_search = now + PAUSE_AFTER_SEARCH * now.elapsed();
        self.take_in(std::mem::take(&mut listing.files), &mut Neighbours::default())
    }

    fn look_at_open_files(&mut self) -> Result<()> {
        let numbers: Vec<u32> = self.open.times.keys().chain(self.departures.keys()).copied().collect();
        for number in numbers {
            let moved_to = self.departures.get(&number).and_then(|departure| departure.path.as_ref());
            let metadata = match &self.files.all[&number].mark.handle {
                Some(file) => file.metadata().ok(),
                None => moved_to.and_then(|path| path.metadata().ok()),
            };
            let Some(found) = metadata.map(|metadata| Found::new(PathBuf::new(), &metadata)) else { continue };
            let file = self.file(number)?;
            if file.id == Some(found.id) {
                file.note_version((found.size, found.modified));
                if !file.is_read {
                    self.schedule_file(number);
                }
            }
        }
        Ok(())
    }

    /// All inodes are tried before any path, since a file that was rotated has a successor at its path.
    fn take_in(&mut self, mut listed: Vec<Found>, neighbours: &mut Neighbours) -> Result<()> {
        let part = self.request.part;
        // A saved mark may be of a file that has another inode by now, and so is another node's.
        listed.retain(|found| self.watch.full_listings == 1 || part.has_inode(found.id.1));
        let mut unknown = Vec::new();
        for found in listed {
            check_cancelled()?;
            if let Some(mark) = self.gone.take(&found) {
                self.files.add_again(mark, &found)?;
            }
            match self.files.identify_by_inode(&found)? {
                Identity::Known(number) => self.note_presence(number, &found)?,
                Identity::New if found.size > 0 => unknown.push(found),
                Identity::New | Identity::Vanished => {}
            }
        }
        sort_by_name(&mut unknown);
        for found in unknown {
            check_cancelled()?;
            match self.files.identify_by_path(&found, neighbours)? {
                Identity::Known(number) => self.note_presence(number, &found)?,
                Identity::New if part.has_inode(found.id.1) => {
                    if let Some(displaced) = self.files.at_path(&found.path) {
                        self.note_replacement(displaced, neighbours)?;
                    }
                    self.add_file(&found)?;
                }
                Identity::New | Identity::Vanished => {}
            }
        }
        Ok(())
    }

    pub(super) fn add_file(&mut self, found: &Found) -> Result<()> {
        let number = self.files.add(found);
        self.file(number)?.listed_in = self.watch.full_listings;
        self.schedule_file(number);
        Ok(())
    }

    fn note_presence(&mut self, number: u32, found: &Found) -> Result<()> {
        if !self.request.part.has_inode(found.id.1) {
            return self.forget(number);
        }
        self.departures.remove(&number);
        let is_reopened = !self.files.all[&number].is(found);
        let path = self.files.path_of(number);
        if is_reopened {
            self.close(number)?;
        }
        // A second link to a file is no new name for it.
        if is_reopened || path != found.path && !is_at(&path, found.id) {
            self.files.move_to(number, found);
            self.save(number)?;
            if let Some(holds) = &self.holds {
                holds.rename(number, &found.path);
            }
        }
        let holds_watermark = self.holds.as_ref().is_some_and(|holds| holds.partition(number).is_some());
        let listed_in = self.watch.full_listings;
        let file = self.file(number)?;
        file.listed_in = listed_in;
        file.note_version((found.size, found.modified));
        if is_reopened {
            let is_done = file.mark.is_finished || file.mark.ends_with_line;
            file.is_read = is_done && file.mark.length == found.size && !holds_watermark;
        }
        if !file.is_read {
            self.schedule_file(number);
        }
        Ok(())
    }

    fn note_replacement(&mut self, number: u32, neighbours: &mut Neighbours) -> Result<()> {
        let path = self.files.path_of(number);
        let is_from_earlier_run = self.watch.full_listings == 1;
        if !self.find_departed(number, neighbours)? && is_from_earlier_run {
            self.request.diagnostics.warn(format!(
                "since the last checkpoint, {} was replaced, and the new file is read from its start",
                path.display()
            ));
            if !self.is_away(number) {
                self.forget(number)?;
            }
        }
        Ok(())
    }

    fn note_departure(&mut self, number: u32, neighbours: &mut Neighbours) -> Result<()> {
        if self.departures.contains_key(&number) || self.files.all[&number].mark.away_since.is_some() {
            return Ok(());
        }
        let is_from_earlier_run = self.watch.full_listings == 1;
        let is_found = self.find_departed(number, neighbours)?;
        if is_from_earlier_run && !is_found && !self.files.all[&number].mark.is_finished && !self.is_away(number) {
            let path = self.files.path_of(number);
            self.request.diagnostics.warn(format!("since the last checkpoint, {} is gone", path.display()));
        }
        Ok(())
    }

    /// Notes that a file has left its path. Tells whether the rest of it can still be read.
    fn find_departed(&mut self, number: u32, neighbours: &mut Neighbours) -> Result<bool> {
        let mark = &self.files.all[&number].mark;
        if mark.away_since.is_some() {
            return Ok(false);
        }
        let beside = neighbours.find(mark, &self.request);
        let open = mark.handle.as_ref().filter(|file| has_bytes_of(file, mark));
        let open_id = open.and_then(|file| file.metadata().ok()).map(|metadata| id_of(&metadata));
        let id = beside.as_ref().map(|found| found.id).or(open_id);
        self.file(number)?.id = id;
        if id.is_none() {
            self.close(number)?;
        }
        let path = beside.map(|found| found.path);
        self.departures.insert(number, Departure { noticed: Instant::now(), path, is_away: self.is_away(number) });
        Ok(id.is_some())
    }

    /// Whether the folder that a file was in is missing, or is another, as a mount point is without its file system.
    fn is_away(&self, number: u32) -> bool {
        let folder = folder_inode(&self.files.path_of(number));
        folder.is_none() || self.files.all[&number].mark.folder.is_some_and(|own| folder != Some(own))
    }

    /// Forgets the files that are gone for good. Those whose folder is away are remembered for its return.
    fn give_up_departed(&mut self, has_files: bool) -> Result<()> {
        let is_over = |(number, departure): &(&u32, &Departure)| {
            let quiet_since = departure.noticed.max(self.files.all[*number].changed);
            self.watch.fully_listed >= quiet_since + GRACE && !self.scheduled.contains(*number)
        };
        let over: Vec<u32> = self.departures.iter().filter(is_over).map(|(&number, _)| number).collect();
        for number in over {
            if self.departures[&number].is_away || self.is_away(number) {
                self.set_aside(number)?;
            } else if !self.files.all[&number].id.is_some_and(|id| self.writers.has_open(id)) {
                self.read_last_line(number)?;
                self.close(number)?;
                self.release(number)?;
                self.gone.add(self.files.all[&number].mark.clone());
                self.forget(number)?;
            }
        }
        if !has_files {
            return Ok(());
        }
        let away = self.files.all.iter().filter_map(|(&number, file)| Some((number, file.mark.away_since?)));
        for (number, since) in away.collect::<Vec<_>>() {
            self.release(number)?;
            if time::now() - since > MAX_ABSENCE {
                self.forget(number)?;
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, number: u32) -> Result<()> {
        // Its last line may yet turn out to be whole.
        if self.retries.contains_key(&number) && self.files.all[&number].mark.handle.is_some() {
            return Ok(());
        }
        self.close(number)?;
        self.departures.remove(&number);
        let file = self.file(number)?;
        file.id = None;
        file.mark.away_since = Some(time::now());
        self.save(number)
    }

    /// Where a file can be opened now.
    pub(super) fn present_path(&self, number: u32) -> PathBuf {
        let moved_to = self.departures.get(&number).and_then(|departure| departure.path.clone());
        moved_to.unwrap_or_else(|| self.files.path_of(number))
    }

    /// Finds where some more of the scheduled files start. Tells whether it is time to read.
    pub(super) fn look_ahead(&mut self) -> Result<bool> {
        let Self { schedule, files, holds: Some(holds), request, .. } = self else { return Ok(true) };
        schedule.look_ahead(|number| {
            let Some(file) = files.all.get(&number) else { return BEGINNING };
            let first = FirstRows::of(&files.path_of(number), request);
            if let Some(earliest) = first.earliest {
                holds.note_start(number, file.version.1, earliest);
            }
            first.start
        })
    }
}
