//! Nets a result that can retract, so that its reader sees only what really changed.
//!
//! Workers hash their own batches and pool them, which spares copying every column to an owner.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::array::BooleanArray;
use parking_lot::Mutex;

use super::{Operator, Outlet};
use crate::change::{ChangeBatch, Epoch};
use crate::error::Result;
use crate::state::{Account, Held};
use crate::state::{HashedBatch, net};

type Pooled = Vec<(HashedBatch, Held)>;

pub(super) struct Net {
    retractions_first: bool,
    pool: Arc<Mutex<BTreeMap<Epoch, Pooled>>>,
    account: Account,
    /// What this worker has netted and not yet emitted.
    outbox: VecDeque<(Epoch, ChangeBatch)>,
}

impl Net {
    pub(super) fn new(retractions_first: bool, account: &Account) -> Self {
        Self { retractions_first, account: account.clone(), pool: Arc::default(), outbox: VecDeque::new() }
    }

    pub(super) fn share(&self) -> Self {
        Self { pool: self.pool.clone(), ..Self::new(self.retractions_first, &self.account) }
    }

    fn take_before(&self, frontier: Epoch) -> Option<(Epoch, Pooled)> {
        Some(self.pool.lock().first_entry().filter(|first| *first.key() < frontier)?.remove_entry())
    }

    fn post(&mut self, epoch: Epoch, pooled: Pooled) -> Result<()> {
        let (batches, _held): (Vec<_>, Vec<_>) = pooled.into_iter().unzip();
        let netted = net(batches)?;
        if !self.retractions_first {
            self.outbox.extend(netted.into_iter().map(|changes| (epoch, changes)));
            return Ok(());
        }
        for retractions in [true, false] {
            for changes in &netted {
                let wanted: BooleanArray =
                    (0..changes.len()).map(|row| (changes.diff(row) < 0) == retractions).collect();
                self.outbox.push_back((epoch, changes.filter(&wanted)?));
            }
        }
        Ok(())
    }
}

impl Operator for Net {
    fn accept(&mut self, _input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        let held = self.account.hold(changes.bytes());
        let batch = (HashedBatch::new(changes)?, held);
        self.pool.lock().entry(epoch).or_default().push(batch);
        Ok(())
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        while let Some((epoch, batches)) = self.take_before(frontiers[0]) {
            self.post(epoch, batches)?;
        }
        while let Some((epoch, changes)) = self.outbox.pop_front_if(|(epoch, _)| outlet.has_room(*epoch)) {
            outlet.emit(epoch, changes);
        }
        Ok(())
    }

    fn unfinished(&self) -> Option<Epoch> {
        self.outbox.front().map(|(epoch, _)| *epoch)
    }
}
