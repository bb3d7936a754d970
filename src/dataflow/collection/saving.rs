//! A collection's rows, as a checkpoint saves them.

use std::sync::Arc;

use super::Collection;
use crate::common::error::{Error, Result};
use crate::dataflow::clock::FIRST_EPOCH;
use crate::state::{Checkpointable, Frames, Version, VersionedStore};

impl Collection {
    pub(super) fn latest(&self) -> Option<(Arc<VersionedStore>, Version)> {
        self.state.lock().rows.as_ref().map(|rows| (rows.store.clone(), rows.latest.clone()))
    }
}

impl Checkpointable for Collection {
    fn rows(&self) -> usize {
        self.latest().map_or(0, |(_, version)| version.rows())
    }

    fn unsaved(&self) -> Option<usize> {
        self.latest().and_then(|(store, version)| store.unsaved(&version))
    }

    fn capture(&self, whole: bool) -> Result<Frames> {
        let (store, version) = self.latest().ok_or_else(Error::interrupted)?;
        Ok(store.capture(&version, whole))
    }

    fn restore(&self, frames: Frames) -> Result<()> {
        let Some(store) = self.store() else { return Ok(()) };
        store.restore(frames)?;
        self.advance(store.head(), FIRST_EPOCH);
        Ok(())
    }
}
