//! A data folder: its lock, its numbered files, and the manifest that says which of those count.

use std::collections::BTreeSet;
use std::fs::{File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash64;

use super::{cannot, damaged, private_file};
use crate::error::{Error, Result};

const FORMAT_VERSION: u32 = 2;
const MAGIC: &str = "plait data";
const MANIFEST: &str = "manifest";
const NEXT_MANIFEST: &str = "manifest.next";
const EXTENSIONS: [&str; 2] = ["state", "log"];

pub type FileId = u64;

pub trait Manifest: Serialize + DeserializeOwned + Default {
    /// Reads one of an earlier version.
    fn upgrade(version: u32, json: &[u8]) -> serde_json::Result<Self>;

    /// The numbered files that it refers to.
    fn files(&self) -> BTreeSet<FileId>;
}

pub struct Folder {
    path: PathBuf,
    next_file: AtomicU64,
    _lock: Lock,
}

/// The system lets go of it when the process ends, however that happens.
struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough: a child that another thread is starting shares the file until it runs its program.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Makes the names in a folder last.
pub fn sync_folder(path: &Path) -> Result<()> {
    File::open(path).and_then(|folder| folder.sync_all()).map_err(|error| cannot("sync", path, &error))
}

fn numbered(folder: &Path, id: FileId, extension: &str) -> PathBuf {
    folder.join(format!("{id:012}.{extension}"))
}

pub fn state_file(folder: &Path, id: FileId) -> PathBuf {
    numbered(folder, id, EXTENSIONS[0])
}

fn lock(folder: &Path) -> Result<Lock> {
    let path = folder.join("lock");
    let file = private_file().append(true).create(true).open(&path).map_err(|error| cannot("open", &path, &error))?;
    match file.try_lock() {
        Ok(()) => Ok(Lock(file)),
        Err(TryLockError::WouldBlock) => {
            Err(Error::new(format!("the data folder {} is in use by another plait", folder.display()))
                .help("stop that one, or choose another --data-dir"))
        }
        Err(TryLockError::Error(error)) => Err(cannot("lock", &path, &error)),
    }
}

fn parse<M: Manifest>(path: &Path, text: &[u8]) -> Result<M> {
    let (first_line, json) = text.split_at(memchr::memchr(b'\n', text).map_or(0, |end| end + 1));
    let first_line = String::from_utf8_lossy(first_line);
    let mut words = first_line.strip_prefix(MAGIC).unwrap_or_default().split_whitespace();
    let version = match words.next().and_then(|version| version.parse::<u32>().ok()) {
        Some(version @ 1..=FORMAT_VERSION) => version,
        Some(newer) if newer > FORMAT_VERSION => {
            let message =
                format!("{} has format version {newer}, and this plait reads up to {FORMAT_VERSION}", path.display());
            return Err(Error::new(message).help("use the newer plait that wrote it"));
        }
        _ => return Err(damaged(path, "its first line is not a manifest's")),
    };
    if words.next() != Some(&checksum(json)) {
        return Err(damaged(path, "it fails its checksum"));
    }
    let manifest = if version == FORMAT_VERSION { serde_json::from_slice(json) } else { M::upgrade(version, json) };
    manifest.map_err(|error| damaged(path, error))
}

fn checksum(json: &[u8]) -> String {
    format!("{:016x}", XxHash64::oneshot(0, json))
}

impl Folder {
    /// Starts it if it is empty, and removes the files that a crash left behind.
    pub fn open<M: Manifest>(path: &Path) -> Result<(Self, M)> {
        let path = path.canonicalize().map_err(|error| cannot("open", path, &error))?;
        let folder = Self { _lock: lock(&path)?, path, next_file: AtomicU64::new(0) };
        let (present, manifest_path) = (folder.numbered_files()?, folder.path.join(MANIFEST));
        folder.make_private(&present);
        let manifest: M = match std::fs::read(&manifest_path) {
            Ok(text) => parse(&manifest_path, &text)?,
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(cannot("read", &manifest_path, &error));
            }
            Err(_) if !present.is_empty() => return Err(damaged(&manifest_path, "it is missing")),
            Err(_) => {
                folder.prepare(&M::default()).and_then(|()| folder.install())?;
                folder.path.parent().map_or(Ok(()), sync_folder).map(|()| M::default())?
            }
        };
        let needed = manifest.files();
        folder.next_file.store(present.iter().chain(&needed).max().map_or(1, |last| last + 1), SeqCst);
        folder.remove(present.difference(&needed).copied());
        Ok((folder, manifest))
    }

    /// Takes from others the rights that they have to the folder and to plait's files in it. Only an owner can, and a
    /// volume's top folder often belongs to someone else, so its files are private by themselves too.
    fn make_private(&self, present: &BTreeSet<FileId>) {
        const SHARED_LIKE_TMP: u32 = 0o1000;
        let numbered = present.iter().flat_map(|&id| EXTENSIONS.map(|extension| numbered(&self.path, id, extension)));
        let named = [MANIFEST, NEXT_MANIFEST].map(|name| self.path.join(name));
        for path in [self.path.clone()].into_iter().chain(named).chain(numbered) {
            let Ok(mode) = path.metadata().map(|metadata| metadata.permissions().mode()) else { continue };
            if mode & 0o077 != 0 && mode & SHARED_LIKE_TMP == 0 {
                let _ = std::fs::set_permissions(&path, Permissions::from_mode(mode & !0o077));
            }
        }
    }

    fn numbered_files(&self) -> Result<BTreeSet<FileId>> {
        let entries = std::fs::read_dir(&self.path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let number = |entry: &std::fs::DirEntry| {
            let name = entry.file_name();
            let (number, extension) = name.to_str()?.split_once('.')?;
            number.parse().ok().filter(|_| number.len() == 12 && EXTENSIONS.contains(&extension))
        };
        Ok(entries.map_err(|error| cannot("read", &self.path, &error))?.iter().filter_map(number).collect())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn new_file(&self) -> FileId {
        self.next_file.fetch_add(1, SeqCst)
    }

    pub fn log_file(&self, id: FileId) -> PathBuf {
        numbered(&self.path, id, EXTENSIONS[1])
    }

    /// What cannot be removed now is removed when the folder is next opened.
    pub fn remove(&self, files: impl IntoIterator<Item = FileId>) {
        for id in files {
            EXTENSIONS.iter().for_each(|extension| _ = std::fs::remove_file(numbered(&self.path, id, extension)));
        }
    }

    /// Writes the next manifest. It does not count yet.
    pub fn prepare(&self, manifest: &impl Manifest) -> Result<()> {
        let path = self.path.join(NEXT_MANIFEST);
        let write = || -> io::Result<()> {
            let json = serde_json::to_string_pretty(manifest)? + "\n";
            let mut file = private_file().write(true).create(true).truncate(true).open(&path)?;
            file.write_all(format!("{MAGIC} {FORMAT_VERSION} {}\n{json}", checksum(json.as_bytes())).as_bytes())?;
            file.sync_data()
        };
        write().map_err(|error| cannot("write", &path, &error)).and_then(|()| sync_folder(&self.path))
    }

    /// Makes the next manifest the one that counts. After an error, either may.
    pub fn install(&self) -> Result<()> {
        let path = self.path.join(MANIFEST);
        std::fs::rename(self.path.join(NEXT_MANIFEST), &path).map_err(|error| cannot("write", &path, &error))?;
        sync_folder(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_ends_though_its_file_is_still_shared() {
        let folder = tempfile::tempdir().unwrap();
        let held = lock(folder.path()).unwrap();
        let _as_a_child_has_it = held.0.try_clone().unwrap();
        assert!(lock(folder.path()).is_err());
        drop(held);
        assert!(lock(folder.path()).is_ok());
    }
}
