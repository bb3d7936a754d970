//! Tells whether a process has a file open for writing, in which case the file is not finished however quiet it is.
//!
//! Only the processes whose descriptors `/proc` shows are seen: this user's on this machine, or all of them for root.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use crate::connector::file::list::{FileId, id_of};

const MAX_AGE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Writers(Option<(HashSet<FileId>, Instant)>);

impl Writers {
    /// Makes the next question look again.
    pub(super) fn forget(&mut self) {
        self.0 = None;
    }

    pub(super) fn has_open(&mut self, id: FileId) -> bool {
        self.0.take_if(|(_, looked)| looked.elapsed() > MAX_AGE);
        self.0.get_or_insert_with(|| (files_open_for_writing(), Instant::now())).0.contains(&id)
    }
}

fn files_open_for_writing() -> HashSet<FileId> {
    let entries = |folder: &std::path::Path| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files = HashSet::new();
    for process in entries("/proc".as_ref()) {
        if !process.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
            continue;
        }
        for descriptor in entries(&process.path().join("fd")) {
            // The link's own permissions say how the file was opened.
            if descriptor.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
                && let Ok(file) = descriptor.path().metadata()
            {
                files.insert(id_of(&file));
            }
        }
    }
    files
}
