//! Frees a store's dead rows, by copying the live ones to a new generation while reads and writes go on.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::generation::Generation;
use super::write::add;
use super::{Version, VersionedStore};
use crate::common::error::Result;
use crate::common::memory::Held;
use crate::common::work::uninterrupted;

/// Dead rows are left in place until they outnumber the live ones and pass one of these sizes.
const COMPACT_FROM_ROWS: usize = 1024;
const COMPACT_FROM_BYTES: usize = 1 << 20;
/// How long a new generation waits for the old one to be unpinned.
const PATIENCE: Duration = Duration::from_secs(1);

impl VersionedStore {
    pub fn wants_compaction(&self) -> bool {
        let head = self.head();
        let dead = head.mark().deaths as usize;
        dead > head.rows() && (dead >= COMPACT_FROM_ROWS || head.bytes() >= COMPACT_FROM_BYTES)
    }

    pub fn is_compacting(&self) -> bool {
        self.is_compacting.load(SeqCst)
    }

    /// For one who may hold a present version for long. Once a compaction has replaced that version's generation,
    /// `keeper` counts it, and so its owner can be evicted to free it.
    pub fn charge_when_superseded(&self, keeper: &Arc<Held>) {
        self.head().generation().add_keeper(keeper);
    }

    /// It does nothing if another thread is at it. After an error the store is as it was.
    pub fn compact(&self) -> Result<()> {
        if self.is_compacting.swap(true, SeqCst) {
            return Ok(());
        }
        let outcome = uninterrupted(|| self.replace_generation());
        self.is_compacting.store(false, SeqCst);
        outcome
    }

    fn replace_generation(&self) -> Result<()> {
        let generation = Generation::new(&self.schema, &self.account)?;
        let mut copied = self.head();
        for index in copied.generation().indexes().iter().filter(|index| index.is_built()) {
            generation.index(&index.spec)?.start_empty();
        }
        for births in copied.scan(&generation.all_columns()) {
            add(&generation, &births?)?;
        }
        // Once without the lock, so that little is left to do while writers wait.
        copied = self.catch_up(&generation, &copied)?;
        let mut is_pinned = self.writer.lock();
        if self.unpinned.wait_while_for(&mut is_pinned, |is_pinned| *is_pinned, PATIENCE).timed_out() {
            return Ok(());
        }
        copied = self.catch_up(&generation, &copied)?;
        generation.keep_only(&self.leased());
        *self.head.lock() = generation.version(copied.0.writes);
        drop(is_pinned);
        copied.generation().charge_keepers();
        Ok(())
    }

    /// Gives `generation` the writes since the version that it has `copied`, and tells what it then has.
    fn catch_up(&self, generation: &Arc<Generation>, copied: &Version) -> Result<Version> {
        let head = self.head();
        let columns = generation.all_columns();
        for deaths in head.deaths_since(copied.mark(), &columns) {
            self.apply(generation, &[deaths?])?;
        }
        for births in head.births_since(copied.mark(), &columns) {
            add(generation, &births?)?;
        }
        Ok(head)
    }
}
