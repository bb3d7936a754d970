//! Files of frames, and the files that cold rows are spilled to.

mod frames;
mod spill;

pub use frames::{Extent, FrameReader, append_frames, read_frames, read_frames_from, write_frames};
pub(super) use spill::{SpillFile, Wanted};

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::common::error::Error;
use crate::common::sqlstate::SqlState;

/// Rows are in these files, so nobody else may read them.
const FILE_MODE: u32 = 0o600;

pub fn private_file() -> std::fs::OpenOptions {
    let mut options = std::fs::File::options();
    options.mode(FILE_MODE);
    options
}

/// Makes the names in a folder last.
pub fn sync_folder(path: &Path) -> crate::common::error::Result<()> {
    std::fs::File::open(path).and_then(|folder| folder.sync_all()).map_err(|error| cannot("sync", path, &error))
}

pub fn cannot(verb: &str, path: &Path, error: &std::io::Error) -> Error {
    let failed = Error::new(format!("cannot {verb} {}: {error}", path.display())).of(SqlState::InputOutput);
    if error.kind() == std::io::ErrorKind::StorageFull { failed.help("free some space on that disk") } else { failed }
}

pub fn damaged(path: &Path, how: impl std::fmt::Display) -> Error {
    Error::new(format!("{} is damaged: {how}", path.display())).help("restore the data folder from a copy")
}

pub fn open_existing(path: &Path, options: &std::fs::OpenOptions) -> crate::common::error::Result<std::fs::File> {
    options.open(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => damaged(path, "it is missing"),
        _ => cannot("open", path, &error),
    })
}
