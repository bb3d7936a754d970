//! How far a source has been read, in a form that a checkpoint can save.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use super::kafka::TopicMark;
use super::{Next, Source, Tether};
use crate::catalog::SavedPath;
use crate::common::error::Result;
use crate::format::BadColumns;
use crate::format::debezium::ColumnHistory;
use crate::repr::change::ChangeBatch;
use crate::repr::time::Time;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceOffset {
    /// By the order in which they were found. Of finite files, only those that are not finished.
    pub(super) files: BTreeMap<u32, SharedMark>,
    /// How many partition numbers its files have used.
    pub(super) partitions: u32,
    pub(super) finished_bytes: u64,
    pub(super) topic: Option<TopicMark>,
    /// If its records are Debezium's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) columns: Option<ColumnHistory>,
    /// If its query keeps a stream's rows for others.
    #[serde(skip_serializing_if = "BadColumns::is_empty")]
    pub(super) bad_columns: BadColumns,
    /// How many runs of rows a generator has given.
    pub(super) runs: u64,
    /// Rows that have been read, and that `rate` has not let out. They are saved as rows.
    #[serde(skip)]
    pub held_back: Option<ChangeBatch>,
}

impl SourceOffset {
    /// The offset of a whole source, from those of the parts of it that have not ended.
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
}

/// There is one for every followed file, so what has its default value is not saved.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FileMark {
    pub path: SavedPath,
    pub inode: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub partition: u32,
    /// How many of its bytes the fingerprint is of. There is none until the file is opened.
    pub length: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub fingerprint: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub position: Position,
    #[serde(skip_serializing_if = "is_default")]
    pub is_finished: bool,
    /// The rest is only of a followed file. This is a closer fingerprint, taken when it has been read to its end.
    #[serde(skip_serializing_if = "is_default")]
    pub samples: Option<u64>,
    /// In microseconds since 1970, if the file system tells.
    #[serde(skip_serializing_if = "is_default")]
    pub created: Option<u64>,
    /// The inode of its folder, and since when that has been missing.
    #[serde(skip_serializing_if = "is_default")]
    pub folder: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub away_since: Option<Time>,
    /// Whether `length` is at the position, and at the end of a line.
    #[serde(skip_serializing_if = "is_default")]
    pub ends_with_line: bool,
    /// Whether it has grown after it so ended.
    #[serde(skip_serializing_if = "is_default")]
    pub is_log: bool,
    /// While it is open. By this, another reader in this process can finish one that has been removed.
    #[serde(skip)]
    pub handle: Option<Arc<File>>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl FileMark {
    /// At the start of a file that has not been opened.
    pub(super) fn unread(path: SavedPath, inode: u64, length: u64) -> Self {
        Self { path, inode, length, ..Self::default() }
    }

    /// About what it takes in memory, once shared, with its place in a map.
    pub(super) fn bytes(&self) -> usize {
        let path = match &self.path {
            SavedPath::Text(text) => text.len(),
            SavedPath::Bytes(bytes) => bytes.len(),
        };
        size_of::<Self>() + 48 + path
    }
}

/// A reader and its offsets have one copy of a mark, until it is changed.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct SharedMark(#[serde(with = "crate::repr::serial::shared")] Arc<FileMark>);

impl From<FileMark> for SharedMark {
    fn from(mark: FileMark) -> Self {
        Self(Arc::new(mark))
    }
}

impl Deref for SharedMark {
    type Target = FileMark;

    fn deref(&self) -> &FileMark {
        &self.0
    }
}

impl DerefMut for SharedMark {
    fn deref_mut(&mut self) -> &mut FileMark {
        Arc::make_mut(&mut self.0)
    }
}

/// A place between two records of a file.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Position {
    /// In rows of a Parquet file, and otherwise in bytes of UTF-8 text.
    pub offset: u64,
    pub line: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub text: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub is_in_array: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_in_oversized_line: bool,
    /// Whether the record before it had no line break.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_break: bool,
}

/// What a file's bytes have been found to be.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Text {
    #[default]
    Ascii,
    Utf8,
    /// From an encoding that an option or a byte-order mark tells, from UTF-16, or else from Windows-1252.
    Converted,
    /// From another encoding, which was guessed.
    Guessed(#[serde(with = "encoding_name")] &'static Encoding),
}

mod encoding_name {
    use encoding_rs::Encoding;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(encoding: &&'static Encoding, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(encoding.name())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'static Encoding, D::Error> {
        Encoding::for_label(String::deserialize(deserializer)?.as_bytes())
            .ok_or_else(|| Error::custom("no such encoding"))
    }
}

/// A source of Debezium's events, whose offsets also say which columns those have had.
pub(super) struct WithHistory {
    pub source: Box<dyn Source>,
    pub history: ColumnHistory,
}

impl Source for WithHistory {
    fn next(&mut self) -> Result<Next> {
        self.source.next()
    }

    fn progress(&self) -> f64 {
        self.source.progress()
    }

    fn tether(&self) -> Option<Arc<Tether>> {
        self.source.tether()
    }

    fn source_offset(&self) -> SourceOffset {
        SourceOffset { columns: Some(self.history.clone()), ..self.source.source_offset() }
    }
}
