//! Writes pieces of state to files, and reads them back.
//!
//! A piece has a file of its own, which holds it once whole and then its changes. Where many queries are saved at once,
//! their small pieces are instead written whole into shared files, since a sync and a block each would cost far more.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::folder::state_file;
use super::{FileId, Folder};
use crate::common::error::Result;
use crate::common::work::check_cancelled;
use crate::exec::StateHandle;
use crate::state::files::{Extent, append_frames, cannot, private_file, read_frames_from, write_frames};
use crate::state::{Frame, Frames, frames_of};

const SMALL_PIECE_BYTES: u64 = 4 << 10;
/// A shared file stays for as long as one of its pieces counts, so it is kept short.
const SHARED_FILE_BYTES: u64 = 256 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct StateFile {
    pub name: String,
    pub file: FileId,
    /// If the file is shared, the byte at which this piece begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<u64>,
    #[serde(flatten)]
    pub extent: Extent,
}

impl StateFile {
    pub fn frames(&self, folder: &Path) -> Result<Frames> {
        read_frames_from(&state_file(folder, self.file), self.start.unwrap_or(0), self.extent.bytes)
    }

    pub fn has_frames_of(&self, other: &Self) -> bool {
        (self.file, self.start, self.extent) == (other.file, other.start, other.extent)
    }
}

/// What is to be written of one piece of state.
pub struct Capture {
    name: String,
    /// The file that the frames are added to, unless they are the whole state.
    earlier: Option<StateFile>,
    /// `None` if nothing has changed.
    frames: Option<Frames>,
    /// About how many the frames have.
    pub rows: usize,
    may_share: bool,
}

impl Capture {
    /// If it `may_share` a file, it does so once it is small.
    pub fn of(
        StateHandle { name, state, .. }: &StateHandle,
        earlier: Option<StateFile>,
        may_share: bool,
    ) -> Result<Self> {
        let (rows, unsaved) = (state.rows(), state.unsaved());
        // A file is begun afresh once most of it is out of date, or it is in too many pieces to be read quickly.
        let is_worth_keeping = |(earlier, unsaved): &(StateFile, usize)| {
            let can_grow = earlier.start.is_none() && !(may_share && earlier.extent.bytes <= SMALL_PIECE_BYTES);
            earlier.name == *name
                && (*unsaved == 0 || can_grow)
                && earlier.extent.rows + *unsaved as u64 <= 3 * rows as u64 + 1000
                && earlier.extent.frames <= rows as u64 / 64 + 1000
        };
        let (earlier, unsaved) = earlier.zip(unsaved).filter(is_worth_keeping).unzip();
        let frames = (unsaved != Some(0)).then(|| state.capture(earlier.is_none())).transpose()?;
        Ok(Self { name: name.clone(), earlier, frames, rows: unsaved.unwrap_or(rows), may_share })
    }

    pub fn whole(name: String, frames: Frames, may_share: bool) -> Self {
        Self { name, earlier: None, frames: Some(frames), rows: 0, may_share }
    }

    /// To a file of its own.
    pub fn write(self, folder: &Path, new_file: impl FnOnce() -> FileId) -> Result<StateFile> {
        let Self { name, earlier, frames, .. } = self;
        let state =
            earlier.unwrap_or_else(|| StateFile { name, file: new_file(), start: None, extent: Extent::default() });
        let Some(frames) = frames else { return Ok(state) };
        // The statement that asked for the checkpoint may be cancelled meanwhile.
        let frames = Box::new(frames.map(|frame| check_cancelled().and(frame)));
        let extent = append_frames(&state_file(folder, state.file), state.extent, frames)?;
        Ok(StateFile { extent, ..state })
    }

    /// Takes all its frames, if they belong in a shared file.
    fn take_if_small(&mut self) -> Result<Option<Vec<Frame>>> {
        let Some(mut frames) = self.frames.take_if(|_| self.may_share && self.earlier.is_none()) else {
            return Ok(None);
        };
        let mut taken = Vec::new();
        let mut bytes = 0;
        while bytes as u64 <= SMALL_PIECE_BYTES {
            let Some(frame) = frames.next() else { return Ok(Some(taken)) };
            bytes += match taken.push_mut(frame?) {
                Frame::Rows(_, changes) => changes.bytes(),
                Frame::Note(json) => json.len(),
            };
        }
        self.frames = Some(Box::new(taken.into_iter().map(Ok).chain(frames)));
        Ok(None)
    }
}

struct SharedFile {
    id: FileId,
    path: PathBuf,
    file: File,
    length: u64,
}

/// Writes the pieces of one checkpoint. Its files are removed if it is dropped before it has finished.
pub struct StateWriter<'a> {
    folder: &'a Folder,
    new_files: Vec<FileId>,
    /// The last is still being filled.
    shared: Vec<SharedFile>,
}

impl<'a> StateWriter<'a> {
    pub fn new(folder: &'a Folder) -> Self {
        Self { folder, new_files: Vec::new(), shared: Vec::new() }
    }

    pub fn new_file(&mut self) -> FileId {
        *self.new_files.push_mut(self.folder.new_file())
    }

    pub fn write(&mut self, mut capture: Capture) -> Result<StateFile> {
        let Some(frames) = capture.take_if_small()? else {
            return capture.write(self.folder.path(), || self.new_file());
        };
        let shared = self.shared_file()?;
        let start = shared.length;
        let extent =
            write_frames(&shared.file, &shared.path, Extent { bytes: start, ..Extent::default() }, frames_of(frames))?;
        shared.length = extent.bytes;
        Ok(StateFile { name: capture.name, file: shared.id, start: Some(start), extent })
    }

    fn shared_file(&mut self) -> Result<&mut SharedFile> {
        let open = match self.shared.pop_if(|last| last.length < SHARED_FILE_BYTES) {
            Some(last) => last,
            None => {
                let id = self.new_file();
                let path = state_file(self.folder.path(), id);
                let file = private_file().write(true).create_new(true).open(&path);
                SharedFile { id, file: file.map_err(|error| cannot("write", &path, &error))?, path, length: 0 }
            }
        };
        Ok(self.shared.push_mut(open))
    }

    /// Makes all that it has written last, and gives the files that it began.
    pub fn finish(mut self) -> Result<Vec<FileId>> {
        for SharedFile { path, file, .. } in &self.shared {
            file.sync_data().map_err(|error| cannot("write", path, &error))?;
        }
        Ok(std::mem::take(&mut self.new_files))
    }
}

impl Drop for StateWriter<'_> {
    fn drop(&mut self) {
        self.folder.remove(self.new_files.iter().copied());
    }
}
