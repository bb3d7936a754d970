//! How far a source has been read, in a form that a checkpoint can save.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::kafka::TopicMark;
use crate::change::ChangeBatch;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bookmark {
    /// By the order in which they were found. Of finite files, only those that are not finished.
    pub(super) files: BTreeMap<u32, FileMark>,
    /// How many partition numbers its files have used.
    pub(super) partitions: u32,
    pub(super) finished_bytes: u64,
    pub(super) topic: Option<TopicMark>,
    /// How many runs of rows a generator has given.
    pub(super) runs: u64,
    /// Rows that have been read, and that `rate` has not let out. They are saved as rows.
    #[serde(skip)]
    pub held_back: Option<ChangeBatch>,
}

impl Bookmark {
    /// The bookmark of a whole source, from those of the parts of it that have not ended.
    pub fn unite(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut whole = parts.into_iter().reduce(|mut whole, part| {
            // A node that has not run yet still has the others' files, as they were.
            for (number, mark) in part.files {
                let known = whole.files.entry(number).or_insert_with(|| mark.clone());
                if (mark.is_finished, mark.position.offset) > (known.is_finished, known.position.offset) {
                    *known = mark;
                }
            }
            if let Some((topic, other)) = whole.topic.as_mut().zip(part.topic) {
                topic.unite(other);
            }
            Self { finished_bytes: whole.finished_bytes + part.finished_bytes, ..whole }
        })?;
        if let Some(topic) = &mut whole.topic {
            topic.settle();
        }
        Some(whole)
    }

    /// Whether two readers of a source with no end have the same records yet to come.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let begun = |bookmark: &Self| -> BTreeMap<u64, (Position, bool)> {
            let begun = bookmark.files.values().filter(|file| file.position.offset > 0 || file.is_finished);
            begun.map(|file| (file.inode, (file.position, file.is_finished))).collect()
        };
        let offsets = |bookmark: &Self| bookmark.topic.as_ref().map(|topic| (topic.id, topic.next.clone()));
        self.held_back.is_none()
            && other.held_back.is_none()
            && offsets(self) == offsets(other)
            && begun(self) == begun(other)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FileMark {
    pub path: SavedPath,
    pub inode: u64,
    pub partition: u32,
    /// How many of its bytes the fingerprint is of. There is none until the file is opened.
    pub length: u64,
    pub fingerprint: Option<u64>,
    pub position: Position,
    pub is_finished: bool,
    /// A followed file, while it is open. By this, another reader in this process can finish one that has been removed.
    #[serde(skip)]
    pub handle: Option<Arc<File>>,
}

impl FileMark {
    /// At the start of a file that has not been opened.
    pub(super) fn unread(path: SavedPath, inode: u64, length: u64) -> Self {
        Self {
            path,
            inode,
            partition: 0,
            length,
            fingerprint: None,
            position: Position::default(),
            is_finished: false,
            handle: None,
        }
    }
}

/// A place between two records of a file.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// In rows of a Parquet file, and otherwise in bytes of UTF-8 text.
    pub offset: u64,
    pub line: usize,
    pub text: Text,
    pub is_in_array: bool,
    pub is_in_oversized_line: bool,
}

/// What a file's bytes have been found to be.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Text {
    #[default]
    Ascii,
    Utf8,
    Converted,
}

/// A path as text, or as bytes if it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SavedPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl SavedPath {
    /// Relative, if it is inside `base`.
    pub fn new(path: &Path, base: &Path) -> Self {
        let path = path.strip_prefix(base).unwrap_or(path).as_os_str();
        path.to_str().map_or_else(|| Self::Bytes(path.as_encoded_bytes().to_vec()), |text| Self::Text(text.to_owned()))
    }

    pub fn resolve(&self, base: &Path) -> PathBuf {
        match self {
            Self::Text(text) => base.join(text),
            Self::Bytes(bytes) => base.join(OsString::from_vec(bytes.clone())),
        }
    }
}
