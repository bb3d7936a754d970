//! A file that is read from start to end. Any number may be in progress, and only some keep a descriptor.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::fingerprint::changed;
use super::list::{FileId, id_of};
use crate::catalog::FileAccess;

/// In the whole process. Each further file is opened again for every block.
const MAX_KEPT_OPEN: usize = 128;

static KEPT_OPEN: AtomicUsize = AtomicUsize::new(0);

struct KeptOpen(File);

impl Drop for KeptOpen {
    fn drop(&mut self) {
        KEPT_OPEN.fetch_sub(1, Relaxed);
    }
}

pub(super) struct FileHandle {
    path: PathBuf,
    access: FileAccess,
    id: FileId,
    kept: Option<KeptOpen>,
    pub size: u64,
    pub offset: u64,
}

impl FileHandle {
    pub(super) fn open(path: &Path, access: &FileAccess) -> io::Result<Self> {
        let file = access.open(path)?;
        let metadata = file.metadata()?;
        let has_room = KEPT_OPEN.fetch_add(1, Relaxed) < MAX_KEPT_OPEN;
        let kept = Some(KeptOpen(file)).filter(|_| has_room);
        let id = id_of(&metadata);
        Ok(Self { path: path.to_owned(), access: access.clone(), id, kept, size: metadata.len(), offset: 0 })
    }

    pub(super) fn with_file<T>(&self, task: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        if let Some(KeptOpen(file)) = &self.kept {
            return task(file);
        }
        let file = self.access.open(&self.path)?;
        if id_of(&file.metadata()?) != self.id {
            return Err(io::Error::other(changed(&self.path)));
        }
        task(&file)
    }

    /// Goes on from `offset`. `read` tells how many bytes it took.
    pub(super) fn read_with(&mut self, read: impl FnOnce(&File) -> io::Result<usize>) -> io::Result<usize> {
        let count = self.with_file(|mut file| {
            file.seek(SeekFrom::Start(self.offset))?;
            read(file)
        })?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl io::Read for FileHandle {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.read_with(|mut file| file.read(bytes))
    }
}
