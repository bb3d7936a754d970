//! Feeds an operator its input one whole epoch after another, however the batches arrive.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::lasting::Unsaved;
use super::timeline::{Moment, Timeline};
use super::{Meter, Operator, Outlet, Site, StateSize};
use crate::change::{ChangeBatch, ENDED, Epoch, LAST_EPOCH};
use crate::error::Result;
use crate::state::Held;
use crate::time::Time;

pub(super) trait EpochLogic: Send {
    /// Takes part of the open epoch, and gives any output that need not wait for its end.
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>>;

    fn close_epoch(&mut self, _epoch: Epoch, _now: &Moment) -> Result<Vec<ChangeBatch>> {
        Ok(Vec::new())
    }

    /// More of the output so far, for an operator that may have too much to give at once.
    fn next_output(&mut self) -> Result<Option<ChangeBatch>> {
        Ok(None)
    }

    fn has_output(&self) -> bool {
        false
    }

    /// Gives what had to wait for the end of the input.
    fn finish(&mut self) -> Result<Vec<ChangeBatch>> {
        Ok(Vec::new())
    }

    /// When the clock alone will next give it something to do.
    fn alarm(&self) -> Option<Time> {
        None
    }

    fn state_size(&self) -> StateSize {
        StateSize::default()
    }

    /// The memory that it takes and that no store has counted.
    fn uncounted_bytes(&self) -> usize {
        self.state_size().bytes
    }
}

pub(super) struct Epochwise<L> {
    pub logic: L,
    /// If the operator is saved, and saving this would be less than saving all its state.
    pub unsaved: Option<Unsaved<L>>,
    held: Held,
    waiting: BTreeMap<Epoch, Vec<ChangeBatch>>,
    /// The epoch that the logic last had input of, or closed.
    current: Epoch,
    pub timeline: Arc<Timeline>,
    /// The first epoch that has not been looked for in the timeline.
    next_tick: Epoch,
    finished: bool,
    meter: Arc<Meter>,
    metered: StateSize,
}

impl<L: EpochLogic> Epochwise<L> {
    pub(super) fn new(logic: L, site: &Site) -> Self {
        // The first epoch is closed even without input, since `count(*)` of nothing is a row.
        let waiting = BTreeMap::from([(0, Vec::new())]);
        let (timeline, meter, metered) = (site.timeline.clone(), site.meter.clone(), StateSize::default());
        let held = site.account.hold(0);
        Self {
            logic,
            unsaved: None,
            held,
            waiting,
            current: 0,
            timeline,
            next_tick: 0,
            finished: false,
            meter,
            metered,
        }
    }

    /// Tells whether all the output so far has been given.
    fn drain(&mut self, outlet: &mut dyn Outlet) -> Result<bool> {
        while self.logic.has_output() {
            if !outlet.has_room(self.current) || outlet.should_yield() {
                return Ok(false);
            }
            self.logic.next_output()?.into_iter().for_each(|output| outlet.emit(self.current, output));
        }
        self.measure().map(|()| true)
    }

    pub(super) fn measure(&mut self) -> Result<()> {
        let size = self.logic.state_size();
        self.meter.resize(std::mem::replace(&mut self.metered, size), size);
        self.unsaved.take_if(|unsaved| unsaved.outweighs(&self.logic));
        self.held.resize(self.logic.uncounted_bytes() + self.unsaved.as_ref().map_or(0, |unsaved| unsaved.bytes));
        self.held.account().check()
    }

    fn add_ticks(&mut self, frontier: Epoch) {
        if self.timeline.is_used() && self.next_tick < frontier {
            let last = (frontier == ENDED).then_some(LAST_EPOCH);
            for epoch in self.timeline.ticks(self.next_tick, frontier).into_iter().chain(last) {
                self.waiting.entry(epoch).or_default();
            }
            self.next_tick = frontier;
        }
    }
}

impl<L: EpochLogic> Operator for Epochwise<L> {
    /// An input after the first is one whose watermark the logic goes by, and only keeps it running.
    fn accept(&mut self, input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        self.waiting.entry(epoch).or_default().extend((input == 0).then_some(changes));
        Ok(())
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        let frontier = frontiers.iter().copied().min().unwrap_or(ENDED);
        self.add_ticks(frontier);
        while self.drain(outlet)? {
            let Some(mut first) = self.waiting.first_entry().filter(|first| *first.key() <= frontier) else {
                if frontier == ENDED && !std::mem::replace(&mut self.finished, true) {
                    self.current = LAST_EPOCH;
                    self.logic.finish()?.into_iter().for_each(|output| outlet.emit(LAST_EPOCH, output));
                    continue;
                }
                break;
            };
            let epoch = *first.key();
            if first.get().is_empty() && epoch == frontier {
                break;
            }
            self.current = epoch;
            for changes in first.get_mut().drain(..) {
                self.unsaved.iter_mut().for_each(|unsaved| unsaved.push(&changes));
                self.logic.absorb(changes)?.into_iter().for_each(|output| outlet.emit(epoch, output));
            }
            if epoch < frontier {
                first.remove();
                let output = self.logic.close_epoch(epoch, &self.timeline.at(epoch))?;
                output.into_iter().for_each(|output| outlet.emit(epoch, output));
                if self.logic.alarm().is_some_and(|time| self.timeline.set_alarm(time)) {
                    outlet.wake_peers();
                }
            }
        }
        Ok(())
    }

    fn unfinished(&self) -> Option<Epoch> {
        let waiting = self.waiting.keys().next().copied();
        self.logic.has_output().then_some(self.current).or(waiting).or((!self.finished).then_some(LAST_EPOCH))
    }
}

/// A checkpoint looks in from another thread, between epochs.
impl<O: Operator> Operator for Arc<parking_lot::Mutex<O>> {
    fn accept(&mut self, input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        self.lock().accept(input, epoch, changes)
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        self.lock().work(frontiers, outlet)
    }

    fn unfinished(&self) -> Option<Epoch> {
        self.lock().unfinished()
    }
}
