//! Finds the files that an earlier run was following, wherever they have been moved to since.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::Path;

use super::Follower;
use crate::connector::Bookmark;
use crate::connector::bookmark::{FileMark, SavedPath};
use crate::connector::file::fingerprint::{END_BYTES, ends_of, of_ends};
use crate::connector::file::list::Found;
use crate::connector::pump::Outbox;
use crate::error::Result;

/// A bookmark at the start of these files, by which they can be found if they are rotated before any is read.
pub(in crate::connector::file) fn before(files: &[Found], base: &Path) -> Bookmark {
    let mark = |found: &Found| {
        let length = Some(found.size.min(END_BYTES as u64)).filter(|&length| length > 0)?;
        let [first, last] = File::open(&found.path).and_then(|file| ends_of(&file, length)).ok()?;
        let unread = FileMark::unread(SavedPath::new(&found.path, base), found.id.1, length);
        Some(FileMark { fingerprint: Some(of_ends(&first, &last)), ..unread })
    };
    Bookmark { files: (1..).zip(files.iter().filter_map(mark)).collect(), ..Bookmark::default() }
}

fn is_intact(found: &Found, mark: &FileMark) -> bool {
    File::open(&found.path).is_ok_and(|file| has_bytes_of(&file, mark))
}

fn has_bytes_of(file: &File, mark: &FileMark) -> bool {
    ends_of(file, mark.length).is_ok_and(|[first, last]| Some(of_ends(&first, &last)) == mark.fingerprint)
}

fn still_open(path: &Path, mark: &FileMark) -> Option<Found> {
    let file = mark.handle.as_ref().filter(|file| has_bytes_of(file, mark))?;
    Some(Found::new(path.to_owned(), &file.metadata().ok()?))
}

/// A file that was rotated to a name that is not followed is most likely still in its folder.
fn find_beside(path: &Path, mark: &FileMark) -> Option<Found> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut all = std::fs::read_dir(folder)
        .ok()?
        .flatten()
        .filter_map(|entry| Some(Found::new(entry.path(), &entry.metadata().ok()?)));
    all.find(|found| found.id.1 == mark.inode && is_intact(found, mark))
}

impl Follower {
    /// A file is known by its inode or else, as in a copy of its folder, by its path. Its bytes must agree either way.
    pub(super) fn resume(&mut self, from: Bookmark, outbox: &Outbox) -> Result<()> {
        let (listed, request) = (self.selection.list()?.0, self.request.clone());
        let by_inode: HashMap<u64, &Found> = listed.iter().map(|found| (found.id.1, found)).collect();
        let by_path: HashMap<&Path, &Found> = listed.iter().map(|found| (found.path.as_path(), found)).collect();
        let mut moved = Vec::new();
        for (number, mark) in from.files {
            match by_inode.get(&mark.inode).filter(|found| is_intact(found, &mark)) {
                Some(found) => drop(self.resumed.insert(found.id, (number, mark))),
                None => moved.push((number, mark)),
            }
        }
        for (number, mark) in moved {
            let path = mark.path.resolve(request.base());
            let successor = by_path.get(path.as_path()).filter(|found| !self.resumed.contains_key(&found.id));
            let rotated = find_beside(&path, &mark).or_else(|| still_open(&path, &mark));
            if let Some(found) = rotated.filter(|_| !mark.is_finished) {
                self.resumed.insert(found.id, (number, mark));
                if request.part.has_inode(found.id.1) {
                    self.add_partition(&found);
                    self.read(&found, crate::time::END, outbox)?;
                }
            } else if let Some(found) = successor.filter(|found| is_intact(found, &mark)) {
                self.resumed.insert(found.id, (number, mark));
            } else {
                let fate = if successor.is_some() {
                    "was replaced, and the new file is read from its start"
                } else {
                    "is gone"
                };
                if (successor.is_some() || !mark.is_finished) && request.part.has_inode(mark.inode) {
                    request.journal.warn(format!("since the last checkpoint, {} {fate}", path.display()));
                }
                outbox.edit(move |bookmark| drop(bookmark.files.remove(&number)))?;
            }
        }
        for (_, (number, _)) in self.resumed.extract_if(|id, _| !request.part.has_inode(id.1)) {
            outbox.edit(move |bookmark| drop(bookmark.files.remove(&number)))?;
        }
        let known =
            self.resumed.values().map(|(_, mark)| mark.partition).chain(self.partitions.values().map(|own| own.id));
        let known: HashSet<u32> = known.chain([0]).collect();
        request.clock.iter().for_each(|clock| clock.retain_partitions(|id| known.contains(&id)));
        Ok(())
    }
}
