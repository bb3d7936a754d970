//! Feeds an operator its input one whole epoch after another, however the batches arrive.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Meter, Operator, Outlet, StateSize};
use crate::change::{ChangeBatch, ENDED, Epoch, LAST_EPOCH};
use crate::error::Result;

pub(super) trait EpochLogic: Send {
    /// Takes part of the open epoch, and gives any output that need not wait for its end.
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>>;

    fn close_epoch(&mut self) -> Result<Vec<ChangeBatch>> {
        Ok(Vec::new())
    }

    /// Gives what had to wait for the end of the input.
    fn finish(&mut self) -> Result<Vec<ChangeBatch>> {
        Ok(Vec::new())
    }

    fn state_size(&self) -> StateSize {
        StateSize::default()
    }
}

pub(super) struct Epochwise<L> {
    logic: L,
    waiting: BTreeMap<Epoch, Vec<ChangeBatch>>,
    finished: bool,
    meter: Arc<Meter>,
    metered: StateSize,
}

impl<L> Epochwise<L> {
    pub(super) fn new(logic: L, meter: &Arc<Meter>) -> Self {
        // The first epoch is closed even without input, since `count(*)` of nothing is a row.
        let waiting = BTreeMap::from([(0, Vec::new())]);
        Self { logic, waiting, finished: false, meter: meter.clone(), metered: StateSize::default() }
    }
}

impl<L: EpochLogic> Operator for Epochwise<L> {
    fn accept(&mut self, _input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        self.waiting.entry(epoch).or_default().push(changes);
        Ok(())
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        let frontier = frontiers[0];
        while let Some(mut first) = self.waiting.first_entry().filter(|first| *first.key() <= frontier) {
            let epoch = *first.key();
            for changes in first.get_mut().drain(..) {
                self.logic.absorb(changes)?.into_iter().for_each(|output| outlet.emit(epoch, output));
            }
            if epoch == frontier {
                break;
            }
            first.remove();
            self.logic.close_epoch()?.into_iter().for_each(|output| outlet.emit(epoch, output));
            let size = self.logic.state_size();
            self.meter.resize(std::mem::replace(&mut self.metered, size), size);
        }
        if frontier == ENDED && !std::mem::replace(&mut self.finished, true) {
            self.logic.finish()?.into_iter().for_each(|output| outlet.emit(LAST_EPOCH, output));
        }
        Ok(())
    }

    fn unfinished(&self) -> Option<Epoch> {
        self.waiting.keys().next().copied().or((!self.finished).then_some(LAST_EPOCH))
    }
}
