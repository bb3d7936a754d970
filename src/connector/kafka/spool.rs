//! The files in which a sink's messages wait for their transactions.
//!
//! A piece is a note of the run that wrote it, frames of keys and values, and a note of how many frames came before.

use std::hash::{BuildHasher, RandomState};
use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BinaryBuilder};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::marker::Run;
use crate::common::error::{Error, Result};
use crate::connector::retry::retrying;
use crate::connector::staging::Staging;
use crate::connector::{Diagnostics, GivesUp};
use crate::repr::change::{ChangeBatch, MAX_BATCH_BYTES};
use crate::repr::types::{batch_of, cast, schema_of};
use crate::state::files::{Extent, append_frames, cannot, read_frames};
use crate::state::{Frame, Frames, frames_of};

/// A piece's file stays until all of it has been committed.
const PIECE_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    run: Run,
}

pub(super) struct Spool {
    staging: Arc<Staging>,
    diagnostics: Arc<Diagnostics>,
    run: Run,
    keys: BinaryBuilder,
    values: BinaryBuilder,
    messages: usize,
    written: Extent,
}

impl Spool {
    pub(super) fn new(staging: &Arc<Staging>, diagnostics: &Arc<Diagnostics>) -> Self {
        Self {
            diagnostics: diagnostics.clone(),
            staging: staging.clone(),
            run: Run(RandomState::new().hash_one(std::time::SystemTime::now()).max(1)),
            keys: BinaryBuilder::new(),
            values: BinaryBuilder::new(),
            messages: 0,
            written: Extent::default(),
        }
    }

    pub(super) fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, gives_up: GivesUp) -> Result<()> {
        self.keys.append_option(key);
        self.values.append_option(value);
        self.messages += 1;
        match self.buffered_bytes() >= MAX_BATCH_BYTES {
            true if self.written.bytes >= PIECE_BYTES => self.seal(gives_up),
            true => self.write(false, gives_up),
            false => Ok(()),
        }
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.keys.values_slice().len() + self.values.values_slice().len() + 2 * size_of::<i32>() * self.messages
    }

    fn write(&mut self, is_last: bool, gives_up: GivesUp) -> Result<()> {
        let columns: Vec<ArrayRef> = vec![Arc::new(self.keys.finish()), Arc::new(self.values.finish())];
        let schema = schema_of([("", DataType::Binary), ("", DataType::Binary)]);
        let mut frames = Vec::new();
        if self.written.frames == 0 {
            frames.push(Frame::note(&Header { run: self.run })?);
        }
        frames.push(Frame::changes(ChangeBatch::inserts(batch_of(
            &schema,
            columns,
            std::mem::take(&mut self.messages),
        )?)));
        if is_last {
            frames.push(Frame::note(&(self.written.frames + frames.len() as u64))?);
        }
        let path = self.staging.piece_path(self.staging.pieces().end);
        self.written = retrying(&|| "the data folder".into(), &self.diagnostics, gives_up, || {
            self.staging.create_spool()?;
            let written = append_frames(&path, self.written, frames_of(frames.clone()))?;
            if is_last {
                self.staging.sync_spool()?;
            }
            Ok(written)
        })?;
        Ok(())
    }

    pub(super) fn seal(&mut self, gives_up: GivesUp) -> Result<()> {
        if self.messages > 0 || self.written.bytes > 0 {
            self.write(true, gives_up)?;
            self.staging.add_piece(std::mem::take(&mut self.written).bytes);
        }
        Ok(())
    }
}

pub(super) struct PieceReader {
    pub run: Run,
    path: PathBuf,
    frames: Peekable<Frames>,
    frames_read: u64,
}

impl PieceReader {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let bytes = path.metadata().map_err(|error| cannot("read", path, &error))?.len();
        let mut frames = read_frames(path, bytes)?.peekable();
        let header = match frames.next_if(|frame| !matches!(frame, Ok(Frame::Rows(..)))) {
            Some(frame) => Some(frame?.read_note::<Header>()?),
            None => None,
        };
        Ok(Self {
            frames_read: u64::from(header.is_some()),
            run: header.map_or(Run::UNNAMED, |header| header.run),
            path: path.to_owned(),
            frames,
        })
    }

    /// Some keys, and their values.
    pub(super) fn next_messages(&mut self) -> Result<Option<(BinaryArray, BinaryArray)>> {
        let earlier = self.frames_read;
        self.frames_read += 1;
        match self.frames.next().transpose()? {
            Some(Frame::Rows(_, messages)) => {
                // An older piece has them as text.
                let [keys, values] = [0, 1].map(|column| cast(messages.rows.column(column), &DataType::Binary));
                Ok(Some((keys?.as_binary().clone(), values?.as_binary().clone())))
            }
            Some(last) if last.read_note::<u64>().is_ok_and(|frames| frames == earlier) => Ok(None),
            _ => Err(Error::new(format!("{} is damaged: it is cut short", self.path.display()))),
        }
    }
}
