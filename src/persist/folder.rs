//! A data folder: its lock, its numbered files, and the manifest that says which of those count.

use std::collections::BTreeSet;
use std::fs::{File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::common::error::{Error, Result};
use crate::state::files::{cannot, damaged, private_file, sync_folder};

const MANIFEST: &str = "manifest";
const NEXT_MANIFEST: &str = "manifest.next";
const EXTENSIONS: [&str; 3] = ["state", "log", "amendments"];
/// The lock file takes up so much of the disk, which it gives up for a change that frees more.
const RESERVE_BYTES: usize = 64 << 10;

pub type FileId = u64;

pub struct Folder {
    path: PathBuf,
    next_file: AtomicU64,
    lock: Lock,
}

/// The system lets go of it when the process ends, however that happens.
struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough: a child that another thread is starting shares the file until it runs its program.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn numbered(folder: &Path, id: FileId, extension: &str) -> PathBuf {
    folder.join(format!("{id:012}.{extension}"))
}

pub(super) fn state_file(folder: &Path, id: FileId) -> PathBuf {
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

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let path = path.canonicalize().map_err(|error| cannot("open", path, &error))?;
        let folder = Self { lock: lock(&path)?, path, next_file: AtomicU64::new(1) };
        folder.make_private(&folder.numbered_files()?);
        folder.fill_reserve();
        Ok(folder)
    }

    pub(super) fn manifest_path(&self) -> PathBuf {
        self.path.join(MANIFEST)
    }

    /// There is none if the folder is new.
    pub(super) fn read_manifest(&self) -> Result<Option<Vec<u8>>> {
        let path = self.manifest_path();
        match std::fs::read(&path) {
            Ok(text) => Ok(Some(text)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot("read", &path, &error)),
            Err(_) if self.numbered_files()?.is_empty() => Ok(None),
            Err(_) => Err(damaged(&path, "it is missing")),
        }
    }

    /// Removes the other numbered files, and numbers new ones after them all.
    pub(super) fn keep_only(&self, needed: &BTreeSet<FileId>) -> Result<()> {
        let present = self.numbered_files()?;
        self.next_file.store(present.iter().chain(needed).max().map_or(1, |last| last + 1), SeqCst);
        self.remove(present.difference(needed).copied());
        Ok(())
    }

    /// As far as the disk has room.
    pub fn fill_reserve(&self) {
        let mut file = &self.lock.0;
        let length = file.metadata().map_or(RESERVE_BYTES, |metadata| metadata.len() as usize);
        let _ = file.write_all(&vec![0; RESERVE_BYTES.saturating_sub(length)]);
    }

    pub fn spend_reserve(&self) {
        let _ = self.lock.0.set_len(0).and_then(|()| self.lock.0.sync_all());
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

    pub(super) fn amendments_file(&self, id: FileId) -> PathBuf {
        numbered(&self.path, id, EXTENSIONS[2])
    }

    /// What cannot be removed now is removed when the folder is next opened.
    pub fn remove(&self, files: impl IntoIterator<Item = FileId>) {
        for id in files {
            EXTENSIONS.iter().for_each(|extension| _ = std::fs::remove_file(numbered(&self.path, id, extension)));
        }
    }

    /// Writes the next manifest. It does not count yet.
    pub(super) fn prepare_manifest(&self, text: &str) -> Result<()> {
        let path = self.path.join(NEXT_MANIFEST);
        let write = || -> io::Result<()> {
            let mut file = private_file().write(true).create(true).truncate(true).open(&path)?;
            file.write_all(text.as_bytes())?;
            file.sync_data()
        };
        let written = write().inspect_err(|_| _ = std::fs::remove_file(&path));
        written.map_err(|error| cannot("write", &path, &error)).and_then(|()| sync_folder(&self.path))
    }

    /// Makes the next manifest the one that counts. After an error, either may.
    pub(super) fn install_manifest(&self) -> Result<()> {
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
