//! Saves a store's rows, and then the rows that have died and been born since.

use super::Store;
use crate::common::error::Result;
use crate::plan::StoreLayout;
use crate::repr::change::ChangeBatch;
use crate::state::{Checkpointable, Frame, Frames, RowId};

/// How the store differs from what was last saved of it.
pub(super) struct Unsaved {
    /// The rows from this one on are new.
    first_new: RowId,
    deaths: Vec<RowId>,
}

impl Store {
    /// In an append-only store a row dies only by expiring, which it does again when it is restored.
    pub(super) fn note_deaths(&self, rows: impl Iterator<Item = RowId>) {
        if let Some(Unsaved { first_new, deaths }) = self.unsaved.lock().as_mut().filter(|_| self.identity().is_some())
        {
            deaths.extend(rows.filter(|row| row < first_new));
        }
    }

    fn note_saved(&self) -> Option<Unsaved> {
        let first_new = self.visibility().rows as RowId;
        self.unsaved.lock().replace(Unsaved { first_new, deaths: Vec::new() })
    }
}

impl Checkpointable for Store {
    fn rows(&self) -> usize {
        let visibility = self.visibility();
        visibility.rows - visibility.dead
    }

    fn unsaved(&self) -> Option<usize> {
        let rows = self.visibility().rows;
        self.unsaved.lock().as_ref().map(|unsaved| rows - unsaved.first_new as usize + unsaved.deaths.len())
    }

    fn capture(&self, whole: bool) -> Result<Frames> {
        let (first_new, deaths) =
            self.note_saved().filter(|_| !whole).map_or((0, Vec::new()), |unsaved| (unsaved.first_new, unsaved.deaths));
        let (column_store, schema) = (self.column_store.copy(&self.all_columns()), &self.spec.schema);
        let deaths = self.snapshot_of(column_store.clone(), schema.clone(), deaths).map(|rows| Ok(rows?.negated()));
        let births = self.snapshot_of(column_store, schema.clone(), self.live_rows(first_new));
        Ok(Box::new(deaths.chain(births).map(|changes| changes.map(Frame::changes))))
    }

    fn restore(&self, frames: Frames) -> Result<()> {
        let mut batches = frames.map(|frame| Ok(frame?.into_rows()?.1));
        match self.spec.layout {
            StoreLayout::AppendOnly => self.add_all(batches)?,
            _ => batches.try_for_each(|changes| self.replay(changes?))?,
        }
        self.end_replay();
        Ok(())
    }
}

impl Store {
    /// Takes one saved batch, which has only births or only deaths.
    pub fn replay(&self, changes: ChangeBatch) -> Result<()> {
        if changes.is_empty() || changes.diff(0) > 0 {
            self.replace(Vec::new(), vec![changes])
        } else {
            self.apply_netted(vec![changes])
        }
    }

    pub fn end_replay(&self) {
        self.note_saved();
    }
}
