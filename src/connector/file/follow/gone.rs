//! Remembers the latest files that have left their folder, so that one which is moved back is not read again.

use std::collections::{HashMap, VecDeque};

use crate::connector::file::list::Found;
use crate::connector::source_offset::SharedMark;

const MAX_FILES: usize = 4096;

/// A file's inode and its time of birth. An inode alone may have been given to another file since.
type Birth = (u64, u64);

#[derive(Default)]
pub(super) struct GoneFiles {
    marks: HashMap<Birth, SharedMark>,
    oldest_first: VecDeque<Birth>,
}

impl GoneFiles {
    pub(super) fn add(&mut self, mark: SharedMark) {
        let Some(created) = mark.created else { return };
        self.oldest_first.push_back((mark.inode, created));
        self.marks.insert((mark.inode, created), mark);
        if self.oldest_first.len() > MAX_FILES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.marks.remove(&oldest);
        }
    }

    pub(super) fn take(&mut self, found: &Found) -> Option<SharedMark> {
        let birth = (found.id.1, found.created?);
        let mark = self.marks.remove(&birth)?;
        self.oldest_first.retain(|other| *other != birth);
        Some(mark)
    }
}
