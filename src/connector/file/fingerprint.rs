//! Tells whether a file still has what it had, from a few of its bytes. Its times and its inode change in a copy.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use twox_hash::XxHash64;

use super::list::file_error;
use crate::catalog::FileAccess;
use crate::common::error::{Error, Result};

const SAMPLES: u64 = 16;
const SAMPLE_BYTES: u64 = 4096;
/// How much of each end is kept of a file that grows.
pub(super) const END_BYTES: usize = 256;

/// Of samples that are spread over a file's first `length` bytes, from the first to the last.
pub(super) fn of_samples(file: &File, length: u64) -> io::Result<u64> {
    let mut hasher = XxHash64::with_seed(0);
    let (samples, size) = if length <= SAMPLES * SAMPLE_BYTES { (1, length) } else { (SAMPLES, SAMPLE_BYTES) };
    let mut sample = vec![0; size as usize];
    for number in 0..samples {
        file.read_exact_at(&mut sample, (length - size) * number / (SAMPLES - 1))?;
        hasher.write(&sample);
    }
    Ok(hasher.finish())
}

/// The same, of a file that must still be that long.
pub(super) fn fingerprint(path: &Path, access: &FileAccess, length: u64) -> Result<u64> {
    access.open(path).and_then(|file| of_samples(&file, length)).map_err(|error| {
        if error.kind() == ErrorKind::UnexpectedEof { changed(path) } else { file_error(path, &error) }
    })
}

/// Of a file's first bytes and its last.
pub(super) fn of_ends(first: &[u8], last: &[u8]) -> u64 {
    XxHash64::oneshot(0, &[first, last].concat())
}

/// The first and the last of a file's first `length` bytes.
pub(super) fn ends_of(file: &File, length: u64) -> io::Result<[Vec<u8>; 2]> {
    let size = length.min(END_BYTES as u64);
    let [mut first, mut last] = [0; 2].map(|_| vec![0; size as usize]);
    file.read_exact_at(&mut first, 0)
        .and_then(|()| file.read_exact_at(&mut last, length - size))
        .map(|()| [first, last])
}

pub(super) fn changed(path: &Path) -> Error {
    Error::new(format!("{} was replaced or changed after some of it was read", path.display()))
        .help("put the file back as it was, or start the query afresh")
}
