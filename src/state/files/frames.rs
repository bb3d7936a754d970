//! A file of checksummed frames, which only grows.
//!
//! Whoever refers to the file knows how much of it counts. What lies beyond was left by a write that failed.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::buffer::Buffer;
use arrow::datatypes::Int64Type;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::{cannot, damaged, open_existing};
use crate::common::error::{Explained, Result};
use crate::repr::change::ChangeBatch;
use crate::repr::types::{batch_of, schema_of};
use crate::state::{Frame, Frames};

const HEADER_BYTES: usize = 32;
const NOTE: u32 = 0;
const INSERTIONS: u32 = 1;
/// Rows whose last column is their count.
const COUNTED: u32 = 2;

/// How much of a file counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub bytes: u64,
    pub frames: u64,
    pub rows: u64,
}

/// The file's name and the frame's place go into it, so that a frame which was moved does not pass.
fn checksum(path: &Path, offset: u64, header: &[u8], payload: &[u8]) -> u64 {
    let mut hasher = XxHash64::with_seed(offset);
    [path.file_name().unwrap_or_default().as_encoded_bytes(), header, payload]
        .iter()
        .for_each(|part| hasher.write(part));
    hasher.finish()
}

fn encode_rows(changes: &ChangeBatch, payload: &mut Vec<u8>) -> Result<()> {
    let mut columns = changes.rows.columns().to_vec();
    columns.extend(changes.diffs.clone().map(|diffs| Arc::new(Int64Array::new(diffs, None)) as _));
    let schema = schema_of(columns.iter().map(|column| ("", column.data_type().clone())));
    let mut writer = StreamWriter::try_new(payload, &schema).explained()?;
    writer.write(&batch_of(&schema, columns, changes.len())?).and_then(|()| writer.finish()).explained()
}

fn decode_rows(payload: Vec<u8>, is_counted: bool) -> Result<ChangeBatch, ArrowError> {
    let malformed = || ArrowError::IpcError("a frame has no rows".into());
    let mut rows = StreamDecoder::new().decode(&mut Buffer::from_vec(payload))?.ok_or_else(malformed)?;
    if !is_counted {
        return Ok(ChangeBatch::inserts(rows));
    }
    let counts = rows.remove_column(rows.num_columns().checked_sub(1).ok_or_else(malformed)?);
    let diffs = counts.as_primitive_opt::<Int64Type>().ok_or_else(malformed)?.values().clone();
    Ok(ChangeBatch { diffs: Some(diffs), ..ChangeBatch::inserts(rows) })
}

/// Writes frames after `extent`, without syncing them.
pub fn write_frames(mut file: &File, path: &Path, mut extent: Extent, frames: Frames) -> Result<Extent> {
    let failed = |error: io::Error| cannot("write", path, &error);
    file.seek(SeekFrom::Start(extent.bytes)).map_err(failed)?;
    let (mut out, mut payload) = (BufWriter::new(file), Vec::new());
    for frame in frames {
        payload.clear();
        let words = match frame? {
            Frame::Note(json) => {
                payload = json;
                [NOTE, 0, 0, 0]
            }
            Frame::Rows(kind, changes) => {
                encode_rows(&changes, &mut payload)?;
                extent.rows += changes.len() as u64;
                [if changes.diffs.is_some() { COUNTED } else { INSERTIONS }, kind, changes.partition, 0]
            }
        };
        let header = [&(payload.len() as u64).to_le_bytes()[..], words.map(u32::to_le_bytes).as_flattened()].concat();
        let checksum = checksum(path, extent.bytes, &header, &payload).to_le_bytes();
        [&header[..], &checksum, &payload].iter().try_for_each(|part| out.write_all(part)).map_err(failed)?;
        (extent.bytes, extent.frames) = (extent.bytes + (HEADER_BYTES + payload.len()) as u64, extent.frames + 1);
    }
    out.flush().map_err(failed).map(|()| extent)
}

/// Adds frames to a file, which is created if need be, and syncs it. If that fails, the file is left as it was.
pub fn append_frames(path: &Path, extent: Extent, frames: Frames) -> Result<Extent> {
    let failed = |error: io::Error| cannot("write", path, &error);
    let file =
        super::private_file().write(true).create(extent.bytes == 0).truncate(false).open(path).map_err(failed)?;
    let written = file.set_len(extent.bytes).map_err(failed).and_then(|()| write_frames(&file, path, extent, frames));
    written
        .and_then(|longer| file.sync_data().map_err(failed).map(|()| longer))
        .inspect_err(|_| _ = file.set_len(extent.bytes))
}

pub struct FrameReader {
    pub file: File,
    pub path: PathBuf,
    pub offset: u64,
    pub end: u64,
}

impl FrameReader {
    fn read_frame(&mut self) -> Result<Frame> {
        let cut_short = || damaged(&self.path, format!("it is cut short in the frame at byte {}", self.offset));
        let read = |bytes: &mut [u8], offset| {
            self.file.read_exact_at(bytes, offset).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => cut_short(),
                _ => cannot("read", &self.path, &error),
            })
        };
        let mut header = [0; HEADER_BYTES];
        read(&mut header, self.offset)?;
        let (longs, words) = (header.as_chunks::<8>().0, header.as_chunks::<4>().0);
        let (length, start) = (u64::from_le_bytes(longs[0]), self.offset + HEADER_BYTES as u64);
        if length > self.end.saturating_sub(start) {
            return Err(cut_short());
        }
        let mut payload = vec![0; length as usize];
        read(&mut payload, start)?;
        if checksum(&self.path, self.offset, &header[..24], &payload) != u64::from_le_bytes(longs[3]) {
            return Err(damaged(&self.path, format!("the frame at byte {} fails its checksum", self.offset)));
        }
        self.offset = start + length;
        let [form, kind, partition] = [2, 3, 4].map(|word| u32::from_le_bytes(words[word]));
        if form == NOTE {
            return Ok(Frame::Note(payload));
        }
        let changes = decode_rows(payload, form == COUNTED).map_err(|error| damaged(&self.path, error))?;
        Ok(Frame::Rows(kind, ChangeBatch { partition, ..changes }))
    }
}

impl Iterator for FrameReader {
    type Item = Result<Frame>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.offset < self.end).then(|| self.read_frame().inspect_err(|_| self.end = 0))
    }
}

pub fn read_frames(path: &Path, bytes: u64) -> Result<Frames> {
    read_frames_from(path, 0, bytes)
}

/// Those from byte `start`, of the first so many `bytes`.
pub fn read_frames_from(path: &Path, start: u64, bytes: u64) -> Result<Frames> {
    let file = open_existing(path, File::options().read(true))?;
    let length = file.metadata().map_err(|error| cannot("read", path, &error))?.len();
    if length < bytes {
        return Err(damaged(path, format!("it has {length} bytes, and should have {bytes}")));
    }
    Ok(Box::new(FrameReader { file, path: path.to_owned(), offset: start, end: bytes }))
}
