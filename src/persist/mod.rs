//! The files of a data folder, as docs/format.md describes them. Nothing here knows of a running engine.
//!
//! The [`manifest`] lists every definition, the [`state_files`] of its last checkpoint, and the [`log`]s of the
//! [`commits`] that some checkpoint lacks. A file counts only once the manifest lists it.

mod commits;
mod folder;
pub mod format1;
mod log;
mod manifest;
mod manifest_file;
mod relations;
mod state_files;
mod stored_plan;

pub use commits::{CommitNote, LogSummary, RunTime};
pub use folder::{FileId, Folder};
pub use log::Log;
pub use manifest::{Checkpoint, Contents, Creator, Record, Saved};
pub use manifest_file::ManifestFile;
pub use relations::RelationId;
pub use state_files::{Capture, StateFile, StateWriter};
pub use stored_plan::{FileResolver, StoredPlan};
