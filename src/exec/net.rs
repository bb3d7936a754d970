//! Nets a result that can retract, so that its reader sees only what really changed.
//!
//! Workers hash their own batches and pool them, which spares copying every column to an owner.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::array::BooleanArray;
use parking_lot::Mutex;

use super::{Operator, Outlet};
use crate::common::error::Result;
use crate::common::memory::{Account, Held};
use crate::common::work::is_long_step;
use crate::repr::change::{ChangeBatch, Epoch};
use crate::state::{HashedBatch, NETTING_BYTES, net};

type Pooled = Vec<(HashedBatch, Held)>;

pub(super) struct Net {
    retractions_first: bool,
    pool: Arc<Mutex<BTreeMap<Epoch, Pooled>>>,
    account: Account,
    /// An epoch that this worker has taken, and that is too large to net in a short turn.
    taken: Option<(Epoch, Pooled)>,
    /// What this worker has netted and not yet emitted.
    outbox: VecDeque<(Epoch, ChangeBatch, Held)>,
}

impl Net {
    pub(super) fn new(retractions_first: bool, account: &Account) -> Self {
        Self { retractions_first, account: account.clone(), pool: Arc::default(), taken: None, outbox: VecDeque::new() }
    }

    pub(super) fn share(&self) -> Self {
        Self { pool: self.pool.clone(), ..Self::new(self.retractions_first, &self.account) }
    }

    fn take_before(&self, frontier: Epoch) -> Option<(Epoch, Pooled)> {
        Some(self.pool.lock().first_entry().filter(|first| *first.key() < frontier)?.remove_entry())
    }

    fn keep(&mut self, epoch: Epoch, changes: ChangeBatch) {
        let held = self.account.hold(changes.bytes());
        self.outbox.push_back((epoch, changes, held));
    }

    fn post(&mut self, epoch: Epoch, pooled: Pooled) -> Result<()> {
        let (batches, held): (Vec<_>, Vec<_>) = pooled.into_iter().unzip();
        let netted = net(batches)?;
        drop(held);
        if !self.retractions_first {
            for changes in netted {
                self.keep(epoch, changes);
            }
            return Ok(());
        }
        for retractions in [true, false] {
            for changes in &netted {
                let wanted: BooleanArray =
                    (0..changes.len()).map(|row| (changes.diff(row) < 0) == retractions).collect();
                self.keep(epoch, changes.filter(&wanted)?);
            }
        }
        Ok(())
    }
}

impl Operator for Net {
    fn accept(&mut self, _input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        let held = self.account.hold(changes.bytes() + NETTING_BYTES * changes.len());
        let batch = (HashedBatch::new(changes)?, held);
        self.pool.lock().entry(epoch).or_default().push(batch);
        Ok(())
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        let mut is_long_turn = false;
        while let Some((epoch, pooled)) = self.taken.take().or_else(|| self.take_before(frontiers[0])) {
            let rows = pooled.iter().map(|(batch, _)| batch.len()).sum();
            let is_long = is_long_step(rows, pooled.iter().map(|(_, held)| held.bytes()).sum());
            if is_long && !outlet.may_take_long() {
                self.taken = Some((epoch, pooled));
                break;
            }
            self.post(epoch, pooled)?;
            is_long_turn |= is_long;
        }
        // The output is for the worker to give, whose turn comes next.
        if is_long_turn {
            return Ok(());
        }
        while let Some((epoch, changes, _)) = self.outbox.pop_front_if(|(epoch, ..)| outlet.has_room(*epoch)) {
            outlet.emit(epoch, changes);
        }
        Ok(())
    }

    fn unfinished(&self) -> Option<Epoch> {
        let taken = self.taken.as_ref().map(|(epoch, _)| *epoch);
        self.outbox.front().map(|(epoch, ..)| *epoch).or(taken)
    }
}
