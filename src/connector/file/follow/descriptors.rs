//! One descriptor for each followed file, however many queries are catching up with it.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::connector::file::list::{FileId, id_of};

const FEW: usize = 64;

/// With how many there may be before those that have been closed are cleared out. An inode is not reused while it is open.
static OPEN: Mutex<(BTreeMap<FileId, Weak<File>>, usize)> = Mutex::new((BTreeMap::new(), FEW));

/// Each query opens a file first, since it may not be allowed to.
pub(super) fn shared(opened: File) -> Arc<File> {
    let Ok(metadata) = opened.metadata() else { return Arc::new(opened) };
    let (open, most) = &mut *OPEN.lock();
    if open.len() > *most {
        open.retain(|_, file| file.strong_count() > 0);
        *most = FEW.max(2 * open.len());
    }
    let known = open.entry(id_of(&metadata)).or_default();
    known.upgrade().unwrap_or_else(|| {
        let file = Arc::new(opened);
        *known = Arc::downgrade(&file);
        file
    })
}
