//! Feeds an operator its input one whole epoch after another, however the batches arrive.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::stateful::Unsaved;
use super::timeline::{Moment, Timeline};
use super::{ErrorLog, Meter, Operator, Outlet, RowErrors, Site, StateSize};
use crate::common::error::Result;
use crate::common::memory::Held;
use crate::common::work::{check_cancelled, is_long_step};
use crate::repr::change::{ChangeBatch, ENDED, Epoch, LAST_EPOCH, MAX_BATCH_BYTES};
use crate::repr::time::Time;

/// The state is measured after each so many bytes of input.
const MEASURE_BYTES: usize = 2 * MAX_BATCH_BYTES;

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

    /// Those that its output so far has met.
    fn take_errors(&mut self) -> RowErrors {
        RowErrors::fatal()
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

enum Step {
    Absorb(Epoch),
    Close(Epoch),
    Finish,
}

pub(super) struct Epochwise<L> {
    pub logic: L,
    /// If the operator is saved, and saving this would be less than saving all its state.
    pub unsaved: Option<Unsaved<L>>,
    held: Held,
    waiting: BTreeMap<Epoch, Vec<(ChangeBatch, usize)>>,
    /// Counts those. The limits of an epoch bound them.
    in_flight: Held,
    waiting_bytes: usize,
    /// Output of the current epoch that was too much to give at once.
    outbox: VecDeque<(ChangeBatch, usize)>,
    outbox_bytes: usize,
    /// How many rows the logic has had since it last closed an epoch.
    absorbed: usize,
    /// The epoch that the logic last had input of, or closed.
    current: Epoch,
    pub timeline: Arc<Timeline>,
    /// The first epoch that has not been looked for in the timeline.
    next_tick: Epoch,
    finished: bool,
    errors: Arc<ErrorLog>,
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
            in_flight: held.account().hold_in_flight(0),
            waiting_bytes: 0,
            held,
            waiting,
            outbox: VecDeque::new(),
            outbox_bytes: 0,
            absorbed: 0,
            current: 0,
            timeline,
            next_tick: 0,
            finished: false,
            errors: site.errors.clone(),
            meter,
            metered,
        }
    }

    fn has_output(&self) -> bool {
        !self.outbox.is_empty() || self.logic.has_output()
    }

    /// Tells whether all the output so far has been given.
    fn drain(&mut self, outlet: &mut dyn Outlet) -> Result<bool> {
        while self.has_output() && outlet.has_room(self.current) && !outlet.should_yield() {
            let output = match self.outbox.pop_front() {
                Some((output, bytes)) => {
                    self.outbox_bytes -= bytes;
                    Some(output)
                }
                None => self.logic.next_output()?,
            };
            if let Some(output) = output {
                outlet.emit(self.current, output);
            }
        }
        self.measure().map(|()| !self.has_output())
    }

    /// Gives a little output at once, and keeps more until there is room for it.
    fn give(&mut self, output: Vec<ChangeBatch>, outlet: &mut dyn Outlet) {
        let mut given = 0;
        for changes in output {
            let bytes = changes.bytes();
            if given < MEASURE_BYTES {
                given += bytes;
                outlet.emit(self.current, changes);
            } else {
                self.outbox_bytes += bytes;
                self.outbox.push_back((changes, bytes));
            }
        }
    }

    fn absorb(&mut self, batches: Vec<(ChangeBatch, usize)>, outlet: &mut dyn Outlet) -> Result<()> {
        let mut unmeasured = 0;
        for (changes, bytes) in batches {
            self.waiting_bytes -= bytes;
            self.absorbed += changes.len();
            if let Some(unsaved) = &mut self.unsaved {
                unsaved.push(&changes);
            }
            if let Some(output) = self.logic.absorb(changes)? {
                outlet.emit(self.current, output);
            }
            unmeasured += bytes;
            if unmeasured >= MEASURE_BYTES {
                unmeasured = 0;
                check_cancelled()?;
                self.measure()?;
            }
        }
        Ok(())
    }

    fn close_epoch(&mut self, outlet: &mut dyn Outlet) -> Result<()> {
        self.absorbed = 0;
        let output = self.logic.close_epoch(self.current, &self.timeline.at(self.current))?;
        self.give(output, outlet);
        if self.logic.alarm().is_some_and(|time| self.timeline.set_alarm(time)) {
            outlet.wake_peers();
        }
        Ok(())
    }

    /// What can be done next, and whether that may take long.
    fn next_step(&self, frontier: Epoch) -> Option<(Step, bool)> {
        let is_large = is_long_step(self.metered.rows, self.metered.bytes);
        match self.waiting.first_key_value().filter(|(epoch, _)| **epoch <= frontier) {
            Some((&epoch, batches)) if !batches.is_empty() => {
                Some((Step::Absorb(epoch), is_long_step(0, batches.iter().map(|(_, bytes)| bytes).sum())))
            }
            // Time alone can make any part of the state due.
            Some((&epoch, _)) if epoch < frontier => {
                Some((Step::Close(epoch), is_large && (is_long_step(self.absorbed, 0) || self.timeline.is_used())))
            }
            None if frontier == ENDED && !self.finished => Some((Step::Finish, is_large)),
            _ => None,
        }
    }

    /// Follows every step, and so also reports the errors that the step has met.
    pub(super) fn measure(&mut self) -> Result<()> {
        self.errors.report(self.current, self.logic.take_errors())?;
        let size = self.logic.state_size();
        self.meter.resize(std::mem::replace(&mut self.metered, size), size);
        self.unsaved.take_if(|unsaved| unsaved.outweighs(&self.logic));
        let unsaved = self.unsaved.as_ref().map_or(0, |unsaved| unsaved.bytes);
        self.held.resize(self.logic.uncounted_bytes() + unsaved + self.outbox_bytes);
        self.in_flight.resize(self.waiting_bytes);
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
        let waiting = self.waiting.entry(epoch).or_default();
        if input == 0 {
            let bytes = changes.bytes();
            self.waiting_bytes += bytes;
            waiting.push((changes, bytes));
        }
        Ok(())
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        let frontier = frontiers.iter().copied().min().unwrap_or(ENDED);
        self.add_ticks(frontier);
        while self.drain(outlet)? {
            let Some((step, is_long)) = self.next_step(frontier) else { break };
            if is_long && !outlet.may_take_long() {
                break;
            }
            match step {
                Step::Absorb(epoch) => {
                    self.current = epoch;
                    let batches = self.waiting.insert(epoch, Vec::new()).unwrap_or_default();
                    self.absorb(batches, outlet)?;
                }
                Step::Close(epoch) => {
                    self.current = epoch;
                    self.waiting.remove(&epoch);
                    self.close_epoch(outlet)?;
                }
                Step::Finish => {
                    (self.current, self.finished) = (LAST_EPOCH, true);
                    let output = self.logic.finish()?;
                    self.give(output, outlet);
                }
            }
            // The rest is for the worker, whose turn comes next.
            if is_long {
                return self.measure();
            }
        }
        Ok(())
    }

    fn unfinished(&self) -> Option<Epoch> {
        let waiting = self.waiting.keys().next().copied();
        self.has_output().then_some(self.current).or(waiting).or((!self.finished).then_some(LAST_EPOCH))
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
