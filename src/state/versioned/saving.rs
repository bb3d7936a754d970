//! Saves a store's rows, and then the rows that have died and been born since.

use std::sync::Arc;

use super::generation::Mark;
use super::write::add;
use super::{Version, VersionedStore};
use crate::common::error::Result;
use crate::state::{Frame, Frames};

impl VersionedStore {
    /// Where the last capture was, if that is in the same generation.
    fn saved_mark(&self, version: &Version) -> Option<Mark> {
        let saved = self.saved.lock();
        let (generation, mark) = saved.as_ref()?;
        (generation.as_ptr() == Arc::as_ptr(version.generation())).then_some(*mark)
    }

    fn note_saved(&self, version: &Version) {
        *self.saved.lock() = Some((Arc::downgrade(version.generation()), version.mark()));
    }

    /// How many rows the changes from the last capture to `version` have. `None` if only the whole will do.
    pub fn unsaved(&self, version: &Version) -> Option<usize> {
        let saved = self.saved_mark(version)?;
        Some((version.mark().rows - saved.rows) as usize + (version.mark().deaths - saved.deaths) as usize)
    }

    /// Each frame has only deaths or only births.
    pub fn capture(&self, version: &Version, whole: bool) -> Frames {
        let saved = self.saved_mark(version).filter(|_| !whole).unwrap_or_default();
        self.note_saved(version);
        let columns = version.generation().all_columns();
        let changes = version.deaths_since(saved, &columns).chain(version.births_since(saved, &columns));
        Box::new(changes.map(|changes| changes.map(Frame::changes)))
    }

    pub fn restore(&self, frames: Frames) -> Result<()> {
        for frame in frames {
            let (_, changes) = frame?.into_rows()?;
            match changes.is_empty() || changes.diff(0) > 0 {
                true => self.write_by(|generation| add(generation, &changes))?.finish(),
                false => self.write(&[changes])?.finish(),
            };
            if self.wants_compaction() {
                self.compact()?;
            }
        }
        self.note_saved(&self.head());
        Ok(())
    }
}
