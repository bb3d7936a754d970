//! A file that records are added to one at a time, and that makes all of them last with one sync.
//!
//! It starts with how long it is known to be. That tells a file which lost its end from one whose last record was
//! never finished.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::common::error::Result;
use crate::state::files::{Extent, FrameReader, cannot, damaged, open_existing, private_file, write_frames};
use crate::state::{Frame, frames_of};

const HEADER_BYTES: u64 = 16;
/// A log that has reached the first size is kept ahead of its records by as much as it has, up to the second.
const ROOM_BYTES: (u64, u64) = (64 << 10, 1 << 20);

/// A clone is the log as it then was, and can be synced while the original grows.
#[derive(Clone)]
pub struct Log {
    file: Arc<File>,
    path: Arc<Path>,
    length: u64,
    /// Up to here, zeros may follow its records.
    room_end: u64,
}

/// A number, and its complement as a check.
fn header(length: u64) -> Vec<u8> {
    [length.to_le_bytes(), (!length).to_le_bytes()].concat()
}

impl Log {
    pub fn create(path: PathBuf) -> Result<Self> {
        let create = || -> io::Result<File> {
            let file = private_file().write(true).create(true).truncate(true).open(&path)?;
            file.write_all_at(&header(HEADER_BYTES), 0).and_then(|()| file.sync_data()).map(|()| file)
        };
        let file = create().map_err(|error| cannot("write", &path, &error))?;
        Ok(Self { file: file.into(), path: path.into(), length: HEADER_BYTES, room_end: 0 })
    }

    /// Gives each record to `take`. A record is any number of frames of rows, and then a note.
    pub fn open(path: PathBuf, mut take: impl FnMut(Vec<Frame>) -> Result<()>) -> Result<Self> {
        let file = open_existing(&path, File::options().read(true).write(true))?;
        let end = file.metadata().map_err(|error| cannot("read", &path, &error))?.len();
        let mut found = [0; HEADER_BYTES as usize];
        let promised = file.read_exact_at(&mut found, 0).ok().map(|()| u64::from_le_bytes(found.as_chunks().0[0]));
        let promised =
            promised.filter(|&length| header(length) == found).ok_or_else(|| damaged(&path, "its header is wrong"))?;
        let mut reader = FrameReader { file, path, offset: HEADER_BYTES, end };
        let (mut record, mut length) = (Vec::new(), HEADER_BYTES);
        while let Some(frame) = reader.next() {
            match frame {
                Ok(frame @ Frame::Rows(..)) => record.push(frame),
                Ok(note) => {
                    record.push(note);
                    take(std::mem::take(&mut record))?;
                    length = reader.offset;
                }
                Err(error) if length < promised => return Err(error),
                Err(_) => break,
            }
        }
        let FrameReader { file, path, .. } = reader;
        if length < promised {
            return Err(damaged(&path, format!("it has {end} bytes, and should have {promised}")));
        }
        // A last record that was not synced has now been taken, and so must last.
        file.set_len(length).and_then(|()| file.sync_data()).map_err(|error| cannot("write", &path, &error))?;
        Ok(Self { file: file.into(), path: path.into(), length, room_end: 0 })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Writes zeros for later records to replace. A sync takes half as long if the file has not grown.
    pub fn make_room(&mut self) {
        let (least, most) = ROOM_BYTES;
        if self.length >= least && self.length >= self.room_end {
            let room = self.length.min(most);
            // On a full disk, the record itself may still fit.
            let _ = self.file.write_all_at(&vec![0; room as usize], self.length);
            self.room_end = self.length + room;
        }
    }

    /// If it fails, the record is not there.
    pub fn append(&mut self, record: Vec<Frame>) -> Result<()> {
        let extent = Extent { bytes: self.length, ..Extent::default() };
        let written = write_frames(&self.file, &self.path, extent, frames_of(record));
        self.length = written.inspect_err(|_| _ = self.file.set_len(self.length))?.bytes;
        Ok(())
    }

    /// Makes its records last. After an error, any of those since the last sync may or may not.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(|error| cannot("write", &self.path, &error))?;
        // This may reach the disk late, or never: it must only not come before the records.
        let _ = self.file.write_all_at(&header(self.length), 0);
        Ok(())
    }
}
