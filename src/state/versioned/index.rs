//! An index of one generation, which serves all its versions.
//!
//! It lists every row that some version may see, so a reader tests each row that it finds. It follows the columns:
//! whoever needs it to have more rows adds them, and that is usually the writer.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use arrow::datatypes::Schema;
use parking_lot::Mutex;

use super::generation::{Generation, Mark, ROWS_AT_ONCE};
use crate::common::error::{Error, Explained, Result};
use crate::common::memory::{Account, Held};
use crate::common::work::check_cancelled;
use crate::plan::IndexSpec;
use crate::state::RowId;
use crate::state::index::{Index, SHARDS};

/// Dead rows are taken out once there are this many, since that locks every shard.
const PRUNE_FROM: u32 = 16;

pub struct SharedIndex {
    pub(super) spec: IndexSpec,
    /// Its rows have only the key's columns.
    pub(super) index: Index,
    columns: Vec<usize>,
    /// The rows that have been added, and the deaths that have been taken out. An error leaves it of no more use.
    progress: Mutex<Result<Mark, Error>>,
    covered: AtomicU32,
    is_built: AtomicBool,
    held: Held,
}

impl SharedIndex {
    pub(super) fn new(spec: &IndexSpec, schema: &Schema, account: &Account) -> Result<Self> {
        let columns = spec.columns();
        let parts = spec.parts.iter().enumerate().map(|(at, &(_, matching))| (at, matching)).collect();
        Ok(Self {
            spec: spec.clone(),
            index: Index::new(&IndexSpec { parts }, &schema.project(&columns).explained()?)?,
            columns,
            progress: Mutex::new(Ok(Mark::default())),
            covered: AtomicU32::new(0),
            is_built: AtomicBool::new(false),
            held: account.hold(0),
        })
    }

    /// For a generation that has no rows yet. The index then follows those that come.
    pub(super) fn start_empty(&self) {
        self.is_built.store(true, SeqCst);
    }

    pub(super) fn is_built(&self) -> bool {
        self.is_built.load(SeqCst)
    }

    pub(super) fn covers(&self, rows: u32) -> bool {
        self.is_built() && self.covered.load(SeqCst) >= rows
    }

    pub(super) fn bytes(&self) -> usize {
        self.held.bytes()
    }

    pub(super) fn growth_for(&self, keys: usize) -> usize {
        self.index.growth_for(keys)
    }

    /// Returns once it has the first so many rows. Building it can be cancelled, and fails if memory runs out.
    pub(super) fn cover(&self, generation: &Generation, rows: u32) -> Result<()> {
        while !self.covers(rows) {
            if !self.is_built() {
                check_cancelled()?;
                self.held.account().check()?;
            }
            if self.advance(|mark| self.add_some(generation, mark, rows))?.rows >= rows {
                self.is_built.store(true, SeqCst);
            }
        }
        Ok(())
    }

    /// Takes out the rows of the first so many deaths.
    pub(super) fn prune(&self, generation: &Generation, deaths: u32) -> Result<()> {
        while self.advance(|mark| self.remove_some(generation, mark, deaths))?.deaths.saturating_add(PRUNE_FROM)
            <= deaths
        {}
        Ok(())
    }

    fn advance(&self, step: impl FnOnce(Mark) -> Result<Mark>) -> Result<Mark> {
        let mut progress = self.progress.lock();
        let before = progress.clone()?;
        *progress = step(before);
        let after = progress.clone()?;
        if after != before {
            self.covered.store(after.rows, SeqCst);
            self.held.resize(self.index.bytes());
        }
        Ok(after)
    }

    fn add_some(&self, generation: &Generation, mut mark: Mark, end: u32) -> Result<Mark> {
        let rows: Vec<RowId> = (mark.rows..end.min(mark.rows.saturating_add(ROWS_AT_ONCE))).collect();
        self.index.track_places(mark.rows as usize + rows.len());
        for batch in generation.gather(&rows, &self.columns)? {
            let keys = self.index.sharded_keys_of(&batch.rows)?;
            for shard in (0..SHARDS).filter(|&shard| !keys.rows_of(shard).is_empty()) {
                self.index.insert(shard, &batch.rows, &keys, mark.rows, None)?;
            }
            mark.rows += batch.len() as u32;
        }
        Ok(mark)
    }

    fn remove_some(&self, generation: &Generation, mut mark: Mark, end: u32) -> Result<Mark> {
        if mark.deaths.saturating_add(PRUNE_FROM) > end {
            return Ok(mark);
        }
        let some = mark.deaths..end.min(mark.deaths.saturating_add(ROWS_AT_ONCE));
        let dead = generation.lives.read().deaths(some).to_vec();
        let mut rest = &dead[..];
        for batch in generation.gather(&dead, &self.columns)? {
            let rows;
            (rows, rest) = rest.split_at(batch.len());
            self.index.remove(&[(self.index.keys_of(&batch.rows)?, rows)]);
            mark.deaths += batch.len() as u32;
        }
        Ok(mark)
    }
}
