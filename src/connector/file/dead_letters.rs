//! Syncs a source's dead-letter file, so that no checkpoint passes a record that a loss of power would take from it.
//!
//! A checkpoint waits for all pieces to be decoded, so it is enough to sync after each piece that added to the file.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::list::own_error;
use crate::catalog::OnError;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::connector::{Next, Piece, Source, SourceOffset, Tether};

pub(in crate::connector) struct DeadLetterFile {
    path: PathBuf,
    file: File,
    synced_length: Mutex<u64>,
}

pub(in crate::connector) fn cannot_keep(path: &Path, error: &io::Error) -> Error {
    own_error(error).unwrap_or_else(|| {
        Error::new(format!("cannot write the dead-letter file {}: {error}", path.display())).of(SqlState::InputOutput)
    })
}

impl DeadLetterFile {
    /// There is none of a device or a pipe, which cannot be synced.
    pub(in crate::connector) fn open(options: &OnError) -> Result<Option<Arc<Self>>> {
        let Some(path) = &options.dead_letter else { return Ok(None) };
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Ok(None);
        }
        let open = || -> io::Result<Self> {
            let file = options.access.append(path)?;
            options.access.locate_output(path)?.0.sync()?;
            Ok(Self { path: path.clone(), synced_length: Mutex::new(file.metadata()?.len()), file })
        };
        open().map(|file| Some(Arc::new(file))).map_err(|error| cannot_keep(path, &error))
    }

    fn sync(&self) -> Result<()> {
        let sync = || -> io::Result<()> {
            let mut synced_length = self.synced_length.lock();
            let length = self.file.metadata()?.len();
            if length != *synced_length {
                self.file.sync_data()?;
                *synced_length = length;
            }
            Ok(())
        };
        sync().map_err(|error| cannot_keep(&self.path, &error))
    }

    /// The same piece, whose decoding ends with a sync.
    pub(super) fn sync_after(self: &Arc<Self>, piece: Piece) -> Piece {
        let file = self.clone();
        let decode = Box::new(move || {
            let changes = (piece.decode)()?;
            file.sync()?;
            Ok(changes)
        });
        Piece { rows: piece.rows, bytes: piece.bytes, decode }
    }
}

pub(in crate::connector) struct SyncingSource {
    pub source: Box<dyn Source>,
    pub dead_letters: Arc<DeadLetterFile>,
}

impl Source for SyncingSource {
    fn next(&mut self) -> Result<Next> {
        match self.source.next()? {
            Next::Piece(piece) => Ok(Next::Piece(self.dead_letters.sync_after(piece))),
            // A record can also be rejected as it is cut.
            other => self.dead_letters.sync().map(|()| other),
        }
    }

    fn progress(&self) -> f64 {
        self.source.progress()
    }

    fn tether(&self) -> Option<Arc<Tether>> {
        self.source.tether()
    }

    fn source_offset(&self) -> SourceOffset {
        self.source.source_offset()
    }
}
