//! The file that a store's cold pages go to. It has no name, so it goes with its store, even in a crash.

use std::fs::{File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

/// Reading this much that is not wanted costs about as much as another call.
const MAX_GAP: u64 = 4096;
const MAX_READ: u64 = 256 << 10;
/// The time of one value, and how many timed values that guess counts as.
const GUESSED_READ_NS: u64 = 1000;
const GUESS_WEIGHT: u64 = 64;

pub struct SpillFile {
    file: File,
    folder: PathBuf,
    length: AtomicU64,
    values_read: AtomicU64,
    nanos_reading: AtomicU64,
}

/// One value to be read, and where in the output it goes.
pub struct Wanted {
    pub offset: u64,
    pub len: usize,
    pub to: usize,
}

fn failed(verb: &str, folder: &Path, error: &std::io::Error) -> Error {
    Error::new(format!("cannot {verb} spilled rows in {}: {error}", folder.display())).of(SqlState::InputOutput)
}

impl SpillFile {
    pub fn create(folder: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(|error| failed("write", folder, &error))?;
        // Some file systems have no permissions.
        let _ = file.set_permissions(Permissions::from_mode(super::FILE_MODE));
        let (values_read, nanos_reading) = (GUESS_WEIGHT.into(), (GUESS_WEIGHT * GUESSED_READ_NS).into());
        Ok(Self { file, folder: folder.to_owned(), length: AtomicU64::new(0), values_read, nanos_reading })
    }

    /// Gives the offset that the bytes went to. One thread writes at a time.
    pub fn append(&self, bytes: &[u8]) -> Result<u64> {
        let written = self.file.write_all_at(bytes, self.length.load(Relaxed));
        written.map_err(|error| failed("write", &self.folder, &error))?;
        Ok(self.length.fetch_add(bytes.len() as u64, Relaxed))
    }

    /// Reads a batch of values in the order of the file, and neighbours in one call.
    pub fn read(&self, mut wanted: Vec<Wanted>, out: &mut [u8]) -> Result<()> {
        let (started, mut scratch) = (Instant::now(), Vec::new());
        wanted.sort_unstable_by_key(|value| value.offset);
        let mut rest = &wanted[..];
        while let Some(first) = rest.first() {
            let mut end = first.offset + first.len as u64;
            let is_near = |value: &&Wanted| {
                let is_near = value.offset <= end + MAX_GAP && value.offset < first.offset + MAX_READ;
                end = if is_near { end.max(value.offset + value.len as u64) } else { end };
                is_near
            };
            let run;
            (run, rest) = rest.split_at(rest.iter().take_while(is_near).count());
            scratch.resize((end - first.offset) as usize, 0);
            self.file
                .read_exact_at(&mut scratch, first.offset)
                .map_err(|error| failed("read", &self.folder, &error))?;
            for value in run {
                out[value.to..][..value.len]
                    .copy_from_slice(&scratch[(value.offset - first.offset) as usize..][..value.len]);
            }
        }
        self.values_read.fetch_add(wanted.len() as u64, Relaxed);
        self.nanos_reading.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        Ok(())
    }

    /// What reading one value has cost.
    pub fn read_ns(&self) -> f64 {
        self.nanos_reading.load(Relaxed) as f64 / self.values_read.load(Relaxed) as f64
    }
}
