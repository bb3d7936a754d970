//! One node's part of a source that is divided among several.

use std::os::unix::fs::MetadataExt;

use crate::catalog::{Connector, SourceOptions};

/// The inode of the folder that a source follows. Nodes that see different ones would not agree on their parts.
pub fn followed_folder(options: &SourceOptions) -> Option<u64> {
    let Connector::File(file) = &options.connector else { return None };
    let mut around = file.path.ancestors().filter(|_| file.follow).filter_map(|path| path.metadata().ok());
    around.find(|found| found.is_dir()).map(|folder| folder.ino())
}

/// Which of how many.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Part(pub usize, pub usize);

impl Part {
    pub const WHOLE: Self = Self(0, 1);

    pub(super) fn is_whole(self) -> bool {
        self.1 == 1
    }

    /// Whether it has the file or the partition with this number.
    pub(super) fn has(self, number: usize) -> bool {
        number % self.1 == self.0
    }

    /// A followed file goes by its inode, which stays when it is renamed. Some file systems give those out in strides.
    pub(super) fn has_inode(self, inode: u64) -> bool {
        self.has(twox_hash::XxHash64::oneshot(0, &inode.to_le_bytes()) as usize)
    }

    /// The first number after `last` that no other part would give to a new file.
    pub(super) fn number_after(self, last: u32) -> u32 {
        (last + 1..).find(|&number| self.has(number as usize)).unwrap_or(last)
    }
}
