//! The files that state goes to. docs/format.md describes those of a data folder.

mod folder;
mod frames;
mod log;
mod spill;

pub use folder::{FileId, Folder, Manifest, state_file, sync_folder};
pub use frames::{Extent, append_frames, read_frames};
pub use log::Log;
pub(super) use spill::{SpillFile, Wanted};

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::error::Error;
use crate::sqlstate::SqlState;

/// Rows are in these files, so nobody else may read them.
const FILE_MODE: u32 = 0o600;

fn private_file() -> std::fs::OpenOptions {
    let mut options = std::fs::File::options();
    options.mode(FILE_MODE);
    options
}

pub fn cannot(verb: &str, path: &Path, error: &std::io::Error) -> Error {
    let failed = Error::new(format!("cannot {verb} {}: {error}", path.display())).of(SqlState::InputOutput);
    if error.kind() == std::io::ErrorKind::StorageFull { failed.help("free some space on that disk") } else { failed }
}

fn damaged(path: &Path, how: impl std::fmt::Display) -> Error {
    Error::new(format!("{} is damaged: {how}", path.display())).help("restore the data folder from a copy")
}

fn open_existing(path: &Path, options: &std::fs::OpenOptions) -> crate::error::Result<std::fs::File> {
    options.open(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => damaged(path, "it is missing"),
        _ => cannot("open", path, &error),
    })
}
