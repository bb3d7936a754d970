//! The bytes of a file that grows.
//!
//! Before more of it is read, the bytes that were read first and last are checked to be still there. If they are not,
//! it was truncated or rewritten.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fingerprint::{END_BYTES, ends_of, of_ends};
use super::input::{Flow, Input, append};

/// How far a file has been read.
#[derive(Default)]
pub(super) struct Place {
    /// It is lent for each turn at reading, so that a reader at rest has no descriptor.
    pub file: Option<Arc<File>>,
    pub offset: u64,
    first_bytes: Vec<u8>,
    last_bytes: Vec<u8>,
    pub was_rewritten: bool,
    /// Whether its present end is its last.
    pub is_final: bool,
}

impl Place {
    /// Of what has been read.
    pub(super) fn fingerprint(&self) -> u64 {
        of_ends(&self.first_bytes, &self.last_bytes)
    }

    fn is_intact(&self, file: &File) -> bool {
        let has = |offset: u64, expected: &[u8]| {
            let mut found = vec![0; expected.len()];
            file.read_exact_at(&mut found, offset).is_ok() && found == expected
        };
        has(0, &self.first_bytes) && has(self.offset - self.last_bytes.len() as u64, &self.last_bytes)
    }
}

/// Leaves the file's own position alone, since a reader's successor may have the same handle.
struct ReadFrom<'a>(&'a File, u64);

impl Read for ReadFrom<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(bytes, self.1).inspect(|&read| self.1 += read as u64)
    }
}

pub(super) struct Growing(pub Arc<Mutex<Place>>);

impl Input for Growing {
    fn seek(&mut self, offset: u64) -> io::Result<bool> {
        let place = &mut *self.0.lock();
        let Some(Ok(ends)) = place.file.as_ref().map(|file| ends_of(file, offset)) else { return Ok(false) };
        ([place.first_bytes, place.last_bytes], place.offset) = (ends, offset);
        Ok(true)
    }

    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        let place = &mut *self.0.lock();
        let stopped = if place.is_final { Flow::Ended } else { Flow::Paused };
        let Some(file) = place.file.clone() else { return Ok(Flow::Paused) };
        let from = bytes.len();
        let read = append(ReadFrom(&file, place.offset), bytes, most)?;
        // Checked after the reading, so that a rewrite cannot come between the two.
        if place.was_rewritten || !place.is_intact(&file) {
            bytes.truncate(from);
            place.was_rewritten = true;
            return Ok(Flow::Paused);
        }
        let new = &bytes[from..];
        place.first_bytes.extend(new.iter().take(END_BYTES - place.first_bytes.len()));
        place.last_bytes.extend(&new[read.saturating_sub(END_BYTES)..]);
        place.last_bytes.drain(..place.last_bytes.len().saturating_sub(END_BYTES));
        place.offset += read as u64;
        Ok(if read < most { stopped } else { Flow::More })
    }
}
