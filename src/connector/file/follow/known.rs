//! The files that a tailer knows, and which of them a file in a listing is.
//!
//! A file is known by its inode, so a renamed one is not read again. Failing that it is known by its path, as when rsync
//! replaces it with a longer one or its folder is copied. It must then start with the bytes that have been read.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{File, Metadata};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use twox_hash::XxHash64;

use crate::catalog::SavedPath;
use crate::common::error::Result;
use crate::connector::Request;
use crate::connector::file::fingerprint::{ends_of, of_ends, of_samples};
use crate::connector::file::list::{FileId, Found, file_error, folder_of, id_of, is_absent};
use crate::connector::source_offset::{FileMark, SharedMark};

/// What a file takes in the three maps that lead to it.
const INDEX_BYTES: usize = 80;

/// A file's size and the time of its last change.
pub(super) type SizeAndTime = (u64, SystemTime);

pub(super) struct KnownFile {
    /// As of the last piece that was sent.
    pub mark: SharedMark,
    /// `None` until it has been found in this run, and while its folder is away.
    pub id: Option<FileId>,
    /// As it was last seen, and since when it has been so.
    pub version: SizeAndTime,
    pub changed: Instant,
    /// Whether that version has been read.
    pub is_read: bool,
    /// The last full listing that had it.
    pub listed_in: u64,
}

impl KnownFile {
    fn yet_to_be_found(mark: SharedMark) -> Self {
        let version = (0, UNIX_EPOCH);
        Self { mark, id: None, version, changed: Instant::now(), is_read: false, listed_in: 0 }
    }

    /// Whether this very file was found before in this run, and not one that has since been given its inode.
    pub(super) fn is(&self, found: &Found) -> bool {
        self.id == Some(found.id) && is_same_age(&self.mark, found)
    }

    pub(super) fn note_version(&mut self, version: SizeAndTime) {
        if version != self.version {
            // Only a file that was read to the end of a line shows that its writer ends lines and comes back.
            if self.is_read && self.mark.ends_with_line && version.0 > self.version.0 {
                self.mark.is_log = true;
            }
            self.version = version;
            self.changed = Instant::now();
            self.is_read = false;
        }
    }

    /// By the file's own time or, should that be ahead of the clock, by how long it has been watched.
    pub(super) fn quiet_time(&self) -> Duration {
        self.version.1.elapsed().unwrap_or_default().max(self.changed.elapsed())
    }
}

pub(super) fn has_bytes_of(file: &File, mark: &FileMark) -> bool {
    ends_of(file, mark.length).is_ok_and(|[first, last]| Some(of_ends(&first, &last)) == mark.fingerprint)
}

pub(super) fn folder_inode(path: &Path) -> Option<u64> {
    folder_of(path).metadata().ok().map(|folder| folder.ino())
}

fn is_same_age(mark: &FileMark, found: &Found) -> bool {
    mark.created.is_none() || found.created.is_none() || mark.created == found.created
}

/// Whether a file was there before the `old` one left its path. A replacement is, even if the old one is kept as a backup
/// or a hard link, while a log's successor is made afterwards.
fn was_ready_to_replace(found: &Found, old: &Metadata) -> bool {
    let left = UNIX_EPOCH + Duration::new(old.ctime().max(0).unsigned_abs(), old.ctime_nsec() as u32);
    found.modified <= left || found.created.is_some_and(|micros| UNIX_EPOCH + Duration::from_micros(micros + 1) < left)
}

fn hash_of(path: &Path) -> u64 {
    XxHash64::oneshot(0, path.as_os_str().as_encoded_bytes())
}

/// The names in some folders, by inode. It is read once for all the files that one listing lacks.
#[derive(Default)]
pub(super) struct Neighbours(HashMap<PathBuf, HashMap<u64, PathBuf>>);

impl Neighbours {
    /// A file that was rotated to a name that is not followed is most likely still in its folder.
    pub(super) fn find(&mut self, mark: &FileMark, request: &Request) -> Option<Found> {
        let names =
            self.0.entry(folder_of(&mark.path.resolve(request.base())).to_owned()).or_insert_with_key(|folder| {
                std::fs::read_dir(folder)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| (entry.ino(), entry.path()))
                    .collect()
            });
        let path = names.get(&mark.inode)?;
        let file = request.access.open(path).ok()?;
        let found = Found::new(path.clone(), &file.metadata().ok()?);
        (is_same_age(mark, &found) && has_bytes_of(&file, mark)).then_some(found)
    }
}

/// Files are numbered in the order in which they were found.
pub(super) struct KnownFiles {
    request: Arc<Request>,
    pub all: BTreeMap<u32, Box<KnownFile>>,
    by_inode: BTreeSet<(u64, u32)>,
    /// By the hash of a path, the file that was there last.
    by_path: HashMap<u64, u32>,
    last_number: u32,
    /// What all this takes.
    pub bytes: usize,
}

impl KnownFiles {
    pub(super) fn new(marks: BTreeMap<u32, SharedMark>, request: Arc<Request>) -> Self {
        let mut known = Self {
            request,
            all: BTreeMap::new(),
            by_inode: BTreeSet::new(),
            by_path: HashMap::new(),
            last_number: 0,
            bytes: 0,
        };
        for (number, mark) in marks {
            known.insert(number, KnownFile::yet_to_be_found(mark));
        }
        known
    }

    fn bytes_of(file: &KnownFile) -> usize {
        file.mark.bytes() + size_of::<KnownFile>() + INDEX_BYTES
    }

    pub(super) fn path_of(&self, number: u32) -> PathBuf {
        self.all[&number].mark.path.resolve(self.request.base())
    }

    fn insert(&mut self, number: u32, file: KnownFile) {
        self.bytes += Self::bytes_of(&file);
        self.last_number = self.last_number.max(number);
        self.by_inode.insert((file.mark.inode, number));
        self.by_path.insert(hash_of(&file.mark.path.resolve(self.request.base())), number);
        self.all.insert(number, Box::new(file));
    }

    pub(super) fn remove(&mut self, number: u32) -> Option<KnownFile> {
        let file = self.all.remove(&number)?;
        self.bytes -= Self::bytes_of(&file);
        self.by_inode.remove(&(file.mark.inode, number));
        let hash = hash_of(&file.mark.path.resolve(self.request.base()));
        if self.by_path.get(&hash) == Some(&number) {
            self.by_path.remove(&hash);
        }
        Some(*file)
    }

    pub(super) fn add(&mut self, found: &Found) -> u32 {
        let number = self.request.part.number_after(self.last_number);
        let file = KnownFile {
            mark: super::unread(found, self.request.base()).into(),
            id: Some(found.id),
            version: (found.size, found.modified),
            changed: Instant::now(),
            is_read: false,
            listed_in: 0,
        };
        self.insert(number, file);
        number
    }

    /// Knows a file again that was given up and has come back, unless it has been rewritten.
    pub(super) fn add_again(&mut self, mut mark: SharedMark, found: &Found) -> Result<()> {
        if self.test(found, |file| has_bytes_of(file, &mark))? == Some(true) {
            mark.path = SavedPath::new(&found.path, self.request.base());
            self.insert(self.request.part.number_after(self.last_number), KnownFile::yet_to_be_found(mark));
        }
        Ok(())
    }

    /// Says that a known file is now this one.
    pub(super) fn move_to(&mut self, number: u32, found: &Found) {
        let Some(mut file) = self.remove(number) else { return };
        file.id = Some(found.id);
        file.mark.path = SavedPath::new(&found.path, self.request.base());
        file.mark.inode = found.id.1;
        file.mark.created = found.created;
        file.mark.folder = folder_inode(&found.path);
        file.mark.away_since = None;
        self.insert(number, file);
    }

    pub(super) fn at_path(&self, path: &Path) -> Option<u32> {
        let number = *self.by_path.get(&hash_of(path))?;
        (self.path_of(number) == path).then_some(number)
    }

    pub(super) fn is_at(&self, path: &Path, inode: u64) -> bool {
        let file = self.by_path.get(&hash_of(path)).map(|number| &self.all[number]);
        file.is_some_and(|file| file.id.is_some_and(|id| id.1 == inode))
    }

    /// Whether a file has been read just as it was found, in which case it is noted as listed.
    pub(super) fn note_if_done(&mut self, found: &Found, listing: u64) -> bool {
        let Some(file) = self.by_path.get(&hash_of(&found.path)).and_then(|number| self.all.get_mut(number)) else {
            return false;
        };

        // One that the last listing lacked has yet to be welcomed back.
        let is_done = file.is(found)
            && file.is_read
            && file.version == (found.size, found.modified)
            && file.listed_in + 1 == listing;
        if is_done {
            file.listed_in = listing;
        }
        is_done
    }

    fn test(&self, found: &Found, test: impl FnOnce(&File) -> bool) -> Result<Option<bool>> {
        match self.request.access.open(&found.path) {
            Ok(file) => Ok(Some(test(&file))),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(file_error(&found.path, &error)),
        }
    }

    pub(super) fn identify_by_inode(&self, found: &Found) -> Result<Identity> {
        for &(_, number) in self.by_inode.range((found.id.1, 0)..=(found.id.1, u32::MAX)) {
            let known = &self.all[&number];
            let is_it = match known.id {
                _ if !is_same_age(&known.mark, found) => Some(false),
                Some(id) if id == found.id => Some(true),
                // Another device has the same inode, unless this one has been mounted again.
                Some(id) if is_at(&self.path_of(number), id) => Some(false),
                _ => self.test(found, |file| has_bytes_of(file, &known.mark))?,
            };
            match is_it {
                Some(true) => return Ok(Identity::Known(number)),
                Some(false) => {}
                None => return Ok(Identity::Vanished),
            }
        }
        Ok(Identity::New)
    }

    pub(super) fn identify_by_path(&self, found: &Found, neighbours: &mut Neighbours) -> Result<Identity> {
        let Some(number) = self.at_path(&found.path) else { return Ok(Identity::New) };
        let mark = &self.all[&number].mark;
        let has_samples = |file: &File| mark.samples.is_none() || of_samples(file, mark.length).ok() == mark.samples;
        match self.test(found, |file| has_bytes_of(file, mark) && has_samples(file))? {
            None => return Ok(Identity::Vanished),
            Some(false) => return Ok(Identity::New),
            Some(true) => {}
        }
        // A log's successor may start as it did. The log itself then lives on under another name.
        let open = mark.handle.as_ref().and_then(|file| file.metadata().ok());
        let predecessor = open
            .filter(|old| old.nlink() > 0 && mark.folder == folder_inode(&found.path))
            .or_else(|| neighbours.find(mark, &self.request)?.path.metadata().ok());
        let was_rotated = mark.inode != found.id.1 && predecessor.is_some_and(|old| !was_ready_to_replace(found, &old));
        Ok(if was_rotated { Identity::New } else { Identity::Known(number) })
    }
}

pub(super) fn is_at(path: &Path, id: FileId) -> bool {
    path.metadata().is_ok_and(|metadata| id_of(&metadata) == id)
}

pub(super) enum Identity {
    Known(u32),
    New,
    /// It has gone since it was listed, so nothing can be told.
    Vanished,
}
