//! Finds the files that a path names.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use glob::{MatchOptions, Pattern};

use super::memory::Reservation;
use crate::catalog::{FileAccess, FileOptions, Format, OnError};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::work::check_cancelled;
use crate::connector::Diagnostics;

/// What a file takes in the set of those seen.
const SEEN_BYTES: usize = 32;
/// A folder that changes twice within this time may show the same time of change after both.
const CLOCK_GRAIN: Duration = Duration::from_secs(2);

/// What stays the same when a file is renamed: its device and inode.
pub(super) type FileId = (u64, u64);

pub(super) struct Found {
    pub path: PathBuf,
    pub id: FileId,
    /// Where the file system keeps it, this tells a new file from the one whose inode it got.
    pub created: Option<u64>,
    pub size: u64,
    pub modified: SystemTime,
}

impl Found {
    pub(super) fn new(path: PathBuf, metadata: &Metadata) -> Self {
        let created = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self {
            path,
            id: id_of(metadata),
            created: created.map(|time| time.as_micros() as u64),
            size: metadata.len(),
            modified: metadata.modified().unwrap_or(UNIX_EPOCH),
        }
    }
}

pub(super) fn id_of(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A folder as it was just before it was looked in.
pub(super) struct FolderStamp {
    path: PathBuf,
    version: Option<(FileId, SystemTime)>,
    is_reliable: bool,
}

impl FolderStamp {
    fn version_of(path: &Path) -> Option<(FileId, SystemTime)> {
        let metadata = path.metadata().ok()?;
        Some((id_of(&metadata), metadata.modified().ok()?))
    }

    fn of(path: &Path) -> Self {
        let version = Self::version_of(path);
        let is_reliable = version.is_none_or(|(_, time)| time.elapsed().is_ok_and(|age| age > CLOCK_GRAIN));
        Self { path: path.to_owned(), version, is_reliable }
    }

    pub(super) fn may_have_changed(&self) -> bool {
        !self.is_reliable || Self::version_of(&self.path) != self.version
    }
}

#[derive(Default)]
pub(super) struct Listing {
    pub files: Vec<Found>,
    pub folders: Vec<FolderStamp>,
    /// How many files were passed over for being of another format, and the first of them.
    others: usize,
    first_other: Option<PathBuf>,
    reservation: Reservation,
}

#[derive(Clone)]
pub(super) struct Selection {
    pub path: PathBuf,
    /// In a folder, files of other formats are passed over.
    format: Option<Format>,
    dead_letter: Option<PathBuf>,
    access: FileAccess,
}

/// What one part of a glob stands for.
enum GlobPart {
    Name(PathBuf),
    Pattern(Pattern),
    /// `**`
    AnyFolders,
}

fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// Spark and Hadoop keep unfinished output and markers under such names. `_day=1` is a partition folder.
fn is_set_aside(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.starts_with(b".") || name.starts_with(b"_") && !name.contains(&b'=')
}

fn extension_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether a file is named as one that is still being written or copied.
fn is_unfinished(path: &Path) -> bool {
    ["tmp", "part", "partial", "inprogress", "crdownload", "_copying_"].contains(&extension_of(path).as_str())
}

impl Selection {
    pub(super) fn new(options: &FileOptions, on_error: &OnError) -> Self {
        Self {
            path: options.path.clone(),
            format: options.has_format.then_some(options.decoding.format.family()),
            dead_letter: on_error.dead_letter.clone(),
            access: options.access.clone(),
        }
    }

    fn is_glob(&self) -> bool {
        has_wildcard(&self.path.to_string_lossy()) && !self.path.exists()
    }

    /// The part of the path before any wildcard.
    pub(super) fn root(&self) -> PathBuf {
        let is_glob = self.is_glob();
        self.path.iter().take_while(|part| !is_glob || !has_wildcard(&part.to_string_lossy())).collect()
    }

    /// The files that there are now, in the order of their names.
    pub(super) fn list(&self) -> Result<Listing> {
        let mut listing = self.list_except(&|_, _| false, &mut |_| false)?;
        sort_by_name(&mut listing.files);
        Ok(listing)
    }

    /// In no order, and without looking at the files that `is_known` tells by their paths and inodes. Those that
    /// `is_done` picks are looked at, but not kept.
    pub(super) fn list_except(
        &self,
        is_known: &dyn Fn(&Path, u64) -> bool,
        is_done: &mut dyn FnMut(&Found) -> bool,
    ) -> Result<Listing> {
        let dead_letter = self.dead_letter.as_ref().and_then(|path| path.metadata().ok());
        let mut walk = Walk {
            selection: self,
            is_known,
            is_done,
            dead_letter: dead_letter.as_ref().map(id_of),
            listing: Listing::default(),
            seen: HashSet::new(),
            unlisted: Vec::new(),
            bytes: 0,
        };
        if self.is_glob() {
            walk.visit_matches(&self.glob_parts()?)?;
        } else {
            walk.visit_named(self.path.clone())?;
        }
        while let Some(folder) = walk.unlisted.pop() {
            walk.visit_folder(&folder)?;
        }
        Ok(walk.listing)
    }

    fn glob_parts(&self) -> Result<Vec<GlobPart>> {
        let part = |name: &OsStr| match &*name.to_string_lossy() {
            "**" => Ok(GlobPart::AnyFolders),
            text if has_wildcard(text) => Pattern::new(text)
                .map(GlobPart::Pattern)
                .map_err(|error| Error::new(format!("{} is not a valid pattern: {}", self.path.display(), error.msg))),
            _ => Ok(GlobPart::Name(name.into())),
        };
        self.path.iter().map(part).collect()
    }

    fn is_of_another_format(&self, path: &Path) -> bool {
        let extension = extension_of(path);
        let is_vague = ["txt", "dat"].contains(&extension.as_str());
        is_unfinished(path)
            || ["md", "crc", "sql", "pdf", "xlsx", "zip"].contains(&extension.as_str())
            || self.format.zip(Format::of_path(path)).is_some_and(|(ours, its)| ours != its && !is_vague)
    }

    /// The files of a path that is not followed, and so must name something.
    pub(super) fn existing(&self, diagnostics: &Diagnostics) -> Result<Listing> {
        let listing = self.list()?;
        if let Some(first) = &listing.first_other {
            let more = if listing.others > 1 { format!(" and {} more", listing.others - 1) } else { String::new() };
            diagnostics.warn(format!("passed over {}{more}, being of another format by name", first.display()));
        }
        match self.path.metadata() {
            Err(_) if listing.files.is_empty() && self.is_glob() => {
                Err(Error::new(format!("no file matches {}", self.path.display())).of(SqlState::UnknownFile))
            }
            Err(error) if listing.files.is_empty() => Err(file_error(&self.path, &error)),
            _ => Ok(listing),
        }
    }
}

/// A listing that is being made. It can be cancelled at every name, which is why it expands globs itself.
struct Walk<'a> {
    selection: &'a Selection,
    is_known: &'a dyn Fn(&Path, u64) -> bool,
    is_done: &'a mut dyn FnMut(&Found) -> bool,
    dead_letter: Option<FileId>,
    listing: Listing,
    seen: HashSet<FileId>,
    /// Folders whose files are all wanted.
    unlisted: Vec<PathBuf>,
    bytes: usize,
}

impl Walk<'_> {
    fn count_kept(&mut self, path: &Path) -> Result<()> {
        self.count(size_of::<Found>() + path.as_os_str().len())
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        const STEP: usize = 64 << 10;
        let before = self.bytes;
        self.bytes += bytes;
        if self.bytes / STEP == before / STEP {
            return Ok(());
        }
        let listed = self.selection.path.display();
        self.listing.reservation.resize(self.bytes).map_err(|error| error.context(format!("listing {listed}")))
    }

    fn check_access(&self, path: &Path) -> Result<()> {
        self.selection.access.check_reading(path).map_err(|error| file_error(path, &error))
    }

    fn for_each_entry(
        &mut self,
        folder: &Path,
        mut take: impl FnMut(&mut Self, PathBuf, &DirEntry) -> Result<()>,
    ) -> Result<()> {
        let opened = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        self.check_access(opened)?;
        self.count_kept(folder)?;
        self.listing.folders.push(FolderStamp::of(opened));
        let entries = match std::fs::read_dir(opened) {
            Err(error) if is_absent(&error) => return Ok(()),
            other => other.map_err(|error| file_error(opened, &error))?,
        };
        for entry in entries {
            check_cancelled()?;
            let entry = entry.map_err(|error| file_error(opened, &error))?;
            take(self, folder.join(entry.file_name()), &entry)?;
        }
        Ok(())
    }

    fn visit_matches(&mut self, parts: &[GlobPart]) -> Result<()> {
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        // Each with the number of parts that it has matched.
        let mut unvisited = vec![(PathBuf::new(), 0)];
        let mut searched = HashSet::new();
        while let Some((path, matched)) = unvisited.pop() {
            let is_last = matched + 1 == parts.len();
            match parts.get(matched) {
                None => self.visit_named(path)?,
                Some(GlobPart::Name(name)) => unvisited.push((path.join(name), matched + 1)),
                Some(GlobPart::Pattern(pattern)) => self.for_each_entry(&path, |walk, path, entry| {
                    if !pattern.matches_with(&entry.file_name().to_string_lossy(), options) {
                        return Ok(());
                    }
                    // A wildcard does not reach what is set aside, unless that is plainly a file of data.
                    let is_asked_for = pattern.as_str().starts_with(['.', '_']);
                    let is_data = || is_last && Format::of_path(&path).is_some() && !is_folder(entry);
                    if is_set_aside(&entry.file_name()) && !is_asked_for && !is_data() {
                        return Ok(());
                    }
                    if is_last {
                        let is_named = !(pattern.as_str().ends_with('*') && is_unfinished(&path));
                        return walk.visit_entry(path, entry, is_named);
                    }
                    if is_folder(entry) {
                        unvisited.push((path, matched + 1));
                    }
                    Ok(())
                })?,
                Some(GlobPart::AnyFolders) => {
                    // Links can lead round in a circle.
                    if path.metadata().is_ok_and(|folder| !searched.insert((id_of(&folder), matched))) {
                        continue;
                    }
                    self.for_each_entry(&path, |_, path, entry| {
                        if is_folder(entry) && !is_set_aside(&entry.file_name()) {
                            unvisited.push((path, matched + usize::from(is_last)));
                        }
                        Ok(())
                    })?;
                    if !is_last {
                        unvisited.push((path, matched + 1));
                    }
                }
            }
        }
        Ok(())
    }

    fn visit_folder(&mut self, folder: &Path) -> Result<()> {
        self.for_each_entry(folder, |walk, path, entry| match is_set_aside(&entry.file_name()) {
            true => Ok(()),
            false => walk.visit_entry(path, entry, false),
        })
    }

    fn visit_named(&mut self, path: PathBuf) -> Result<()> {
        check_cancelled()?;
        self.check_access(&path)?;
        self.listing.folders.push(FolderStamp::of(folder_of(&path)));
        let metadata = path.metadata();
        self.visit(path, metadata, true)
    }

    fn visit_entry(&mut self, path: PathBuf, entry: &DirEntry, is_named: bool) -> Result<()> {
        if (self.is_known)(&path, entry.ino()) {
            return Ok(());
        }
        let mut metadata = entry.metadata();
        if metadata.as_ref().is_ok_and(Metadata::is_symlink) {
            self.check_access(&path)?;
            metadata = path.metadata();
        }
        self.visit(path, metadata, is_named)
    }

    fn visit(&mut self, path: PathBuf, metadata: io::Result<Metadata>, is_named: bool) -> Result<()> {
        let metadata = match metadata {
            Err(error) if is_absent(&error) => return Ok(()),
            other => other.map_err(|error| file_error(&path, &error))?,
        };
        let id = id_of(&metadata);
        if Some(id) == self.dead_letter && path == self.selection.path {
            return Err(Error::new(format!("{} cannot be its own dead-letter file", path.display())));
        }
        if !metadata.is_dir() && !is_named && self.selection.is_of_another_format(&path) {
            self.listing.others += 1;
            if self.listing.first_other.as_ref().is_none_or(|first| path < *first) {
                self.listing.first_other = Some(path);
            }
        } else if self.seen.insert(id) {
            self.count(SEEN_BYTES)?;
            if metadata.is_dir() {
                self.count_kept(&path)?;
                self.unlisted.push(path);
            } else if metadata.is_file() && Some(id) != self.dead_letter {
                let found = Found::new(path, &metadata);
                if !(self.is_done)(&found) {
                    self.count_kept(&found.path)?;
                    self.listing.files.push(found);
                }
            }
        }
        Ok(())
    }
}

fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && entry.path().is_dir())
}

/// Whether there is nothing at a path, as opposed to something that cannot be read.
pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::StaleNetworkFileHandle)
}

/// Sorts `part-2` before `part-10`.
pub(super) fn sort_by_name(files: &mut [Found]) {
    files.sort_by_cached_key(|found| {
        let path = found.path.as_os_str().as_encoded_bytes();
        let mut key = Vec::with_capacity(path.len() + 16);
        let mut zeros = Vec::new();
        for run in path.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            let digits = &run[run.iter().take_while(|&&byte| byte == b'0').count()..];
            if run[0].is_ascii_digit() {
                // A longer number is a greater one. No name is longer than 255 bytes.
                key.extend([b'0', digits.len() as u8]);
                zeros.push(!((run.len() - digits.len()) as u8));
            }
            key.extend_from_slice(digits);
        }
        key.push(0);
        key.append(&mut zeros);
        key
    });
}

/// An error of plait's own that has come through an interface for I/O.
pub(super) fn own_error(error: &io::Error) -> Option<Error> {
    error.get_ref()?.downcast_ref::<Error>().cloned()
}

pub(super) fn read_error(name: impl std::fmt::Display, error: &io::Error) -> Error {
    own_error(error).unwrap_or_else(|| Error::new(format!("cannot read {name}: {error}")).of(SqlState::InputOutput))
}

pub(super) fn file_error(path: &Path, error: &io::Error) -> Error {
    if error.kind() != ErrorKind::NotFound {
        return read_error(path.display(), error);
    }
    let siblings = std::fs::read_dir(folder_of(path)).into_iter().flatten().flatten().take(10_000);
    let names = siblings.map(|entry| entry.file_name().to_string_lossy().into_owned());
    let error = Error::new(format!("there is no file {}", path.display())).of(SqlState::UnknownFile);
    let error = match std::env::current_dir() {
        Ok(current) if path.is_relative() => error.help(format!("the path is taken from {}", current.display())),
        _ => error,
    };
    error.suggest(&path.file_name().unwrap_or_default().to_string_lossy(), names)
}
