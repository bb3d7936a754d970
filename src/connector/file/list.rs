//! Finds the files that a path names.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use glob::MatchOptions;

use crate::catalog::{FileOptions, Format, OnError};
use crate::connector::Journal;
use crate::error::{Error, Result};
use crate::sqlstate::SqlState;

/// What stays the same when a file is renamed: its device and inode.
pub(super) type FileId = (u64, u64);

pub(super) struct Found {
    pub path: PathBuf,
    pub id: FileId,
    pub size: u64,
    pub modified: SystemTime,
}

impl Found {
    pub(super) fn new(path: PathBuf, metadata: &Metadata) -> Self {
        Self {
            path,
            id: id_of(metadata),
            size: metadata.len(),
            modified: metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH),
        }
    }
}

pub(super) fn id_of(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

pub(super) struct Selection {
    pub path: PathBuf,
    /// In a folder, files of other formats are passed over.
    format: Option<Format>,
    dead_letter: Option<PathBuf>,
}

impl Selection {
    pub(super) fn new(options: &FileOptions, on_error: &OnError) -> Self {
        let format = options.has_format.then_some(options.decoding.format.family());
        Self { path: options.path.clone(), format, dead_letter: on_error.dead_letter.clone() }
    }

    fn is_glob(&self) -> bool {
        self.path.to_string_lossy().contains(['*', '?', '[']) && !self.path.exists()
    }

    /// The files that there are now, in the order of their names, and those of other formats.
    pub(super) fn list(&self) -> Result<(Vec<Found>, Vec<PathBuf>)> {
        let roots: Vec<PathBuf> = if self.is_glob() {
            let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
            let paths = glob::glob_with(&self.path.to_string_lossy(), options).map_err(|error| {
                Error::new(format!("{} is not a valid pattern: {}", self.path.display(), error.msg))
            })?;
            paths.collect::<Result<_, _>>().map_err(|error| file_error(error.path(), error.error()))?
        } else {
            vec![self.path.clone()]
        };
        let dead_letter =
            self.dead_letter.as_ref().and_then(|path| path.metadata().ok()).map(|metadata| id_of(&metadata));
        let (mut files, mut others, mut seen) = (Vec::new(), Vec::new(), std::collections::HashSet::new());
        let mut unvisited: Vec<(PathBuf, bool)> = roots.into_iter().map(|root| (root, true)).collect();
        while let Some((path, is_named)) = unvisited.pop() {
            let metadata = match path.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                other => other.map_err(|error| file_error(&path, &error))?,
            };
            let id = id_of(&metadata);
            if !seen.insert(id) {
                continue;
            }
            if metadata.is_dir() {
                unvisited.extend(visible_entries(&path)?.into_iter().map(|entry| (entry, false)));
            } else if Some(id) == dead_letter && path == self.path {
                return Err(Error::new(format!("{} cannot be its own dead-letter file", path.display())));
            } else if !is_named && self.is_of_another_format(&path) {
                others.push(path);
            } else if metadata.is_file() && Some(id) != dead_letter {
                files.push(Found::new(path, &metadata));
            }
        }
        files.sort_by_cached_key(|found| natural_key(&found.path));
        Ok((files, others))
    }

    fn is_of_another_format(&self, path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_vague = ["txt", "dat"].contains(&extension.as_str());
        ["md", "crc", "tmp", "part", "sql", "pdf", "xlsx", "zip"].contains(&extension.as_str())
            || self.format.zip(Format::of_path(path)).is_some_and(|(ours, its)| ours != its && !is_vague)
    }

    /// The files of a path that is not followed, and so must name something.
    pub(super) fn existing(&self, journal: &Journal) -> Result<Vec<Found>> {
        let (files, others) = self.list()?;
        if let Some(first) = others.iter().min() {
            let more = if others.len() > 1 { format!(" and {} more", others.len() - 1) } else { String::new() };
            journal.warn(format!("passed over {}{more}, being of another format by name", first.display()));
        }
        match self.path.metadata() {
            Err(_) if files.is_empty() && self.is_glob() => {
                Err(Error::new(format!("no file matches {}", self.path.display())).of(SqlState::UnknownFile))
            }
            Err(error) if files.is_empty() => Err(file_error(&self.path, &error)),
            _ => Ok(files),
        }
    }
}

/// A name that starts with a dot or an underscore is an unfinished file or a marker.
fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(|error| file_error(folder, &error))?,
    };
    let is_visible = |entry: &std::fs::DirEntry| !entry.file_name().to_string_lossy().starts_with(['.', '_']);
    Ok(entries.into_iter().filter(is_visible).map(|entry| entry.path()).collect())
}

/// Sorts `part-2` before `part-10`.
fn natural_key(path: &Path) -> (Vec<u8>, PathBuf) {
    let runs = path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let padding = |run: &[u8]| if run[0].is_ascii_digit() { 24_usize.saturating_sub(run.len()) } else { 0 };
    (runs.flat_map(|run| std::iter::repeat_n(b'0', padding(run)).chain(run.iter().copied())).collect(), path.to_owned())
}

pub(super) fn file_error(path: &Path, error: &std::io::Error) -> Error {
    if error.kind() != ErrorKind::NotFound {
        return Error::new(format!("cannot read {}: {error}", path.display())).of(SqlState::InputOutput);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let siblings = std::fs::read_dir(folder.unwrap_or(Path::new("."))).into_iter().flatten().flatten().take(10_000);
    let names = siblings.map(|entry| entry.file_name().to_string_lossy().into_owned());
    let error = Error::new(format!("there is no file {}", path.display())).of(SqlState::UnknownFile);
    let error = match std::env::current_dir() {
        Ok(current) if path.is_relative() => error.help(format!("the path is taken from {}", current.display())),
        _ => error,
    };
    error.suggest(&path.file_name().unwrap_or_default().to_string_lossy(), names)
}
