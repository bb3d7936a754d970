//! Gives changes when their time has come, takes them back when it has gone, or notes when they came.
//!
//! A retraction has the time of its insertion, so the two need not be matched.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use arrow::datatypes::SchemaRef;

use super::arrivals::Arrivals;
use super::calendar::Calendar;
use crate::common::error::Result;
use crate::exec::StateSize;
use crate::exec::epochwise::EpochLogic;
use crate::exec::stateful::StatefulOperator;
use crate::exec::timeline::Moment;
use crate::plan::{Emit, MarkId, Threshold};
use crate::repr::change::{ChangeBatch, Epoch, LAST_EPOCH, coalesce};
use crate::repr::time::{self, BEGINNING, Time, times_of};
use crate::state::{Frame, Frames, frames_of};

/// What a mark's passing does to a change.
#[derive(Clone, Copy)]
pub(in crate::exec) enum Passing {
    /// The change is given then, or at once if its time is NULL.
    Gives,
    /// The change is given if it has not been passed, and the opposite change once it is.
    Retracts(Emit),
}

pub(in crate::exec) struct Delay {
    passing: Passing,
    threshold: Threshold,
    batch_rows: usize,
    arrived: Arrivals,
    calendar: Calendar,
}

impl Delay {
    pub(in crate::exec) fn new(threshold: Threshold, passing: Passing, batch_rows: usize) -> Self {
        Self { passing, threshold, batch_rows, arrived: Arrivals::default(), calendar: Calendar::default() }
    }

    /// Keeps the epoch's rows that the mark has not passed. Gives those that it has passed if `gives_passed`, and
    /// otherwise those that it keeps.
    fn sort_arrivals(&mut self, now: &Moment, gives_passed: bool) -> Result<Vec<ChangeBatch>> {
        let (mark, mut given) = (now.of(self.threshold.mark).max(BEGINNING + 1), Vec::new());
        for changes in self.arrived.take() {
            let times = times_of(changes.rows.column(self.threshold.column));
            let (passed, ahead): (Vec<u32>, _) = (0..changes.len() as u32).partition(|&row| times[row as usize] < mark);
            let wanted = if gives_passed { &passed } else { &ahead };
            given.push(if wanted.len() == changes.len() { changes.clone() } else { changes.take(wanted)? });
            self.calendar.add(&changes, &times, ahead)?;
        }
        Ok(given)
    }

    fn take_due(&mut self, now: &Moment) -> Result<Vec<ChangeBatch>> {
        let runs = self.calendar.take_below(now.of(self.threshold.mark))?;
        coalesce(runs.into_iter().map(|run| run.changes).collect(), self.batch_rows)
    }
}

impl EpochLogic for Delay {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.arrived.push(changes);
        Ok(None)
    }

    fn close_epoch(&mut self, epoch: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        let (due, arrived) = (self.take_due(now)?, self.sort_arrivals(now, matches!(self.passing, Passing::Gives))?);
        Ok(match self.passing {
            Passing::Gives => [due, arrived].concat(),
            Passing::Retracts(Emit::AtEnd) if epoch == LAST_EPOCH => {
                self.calendar.take_below(Time::MAX)?.into_iter().map(|run| run.changes).collect()
            }
            Passing::Retracts(Emit::AtEnd) => Vec::new(),
            Passing::Retracts(_) => arrived.into_iter().chain(due.iter().map(ChangeBatch::negated)).collect(),
        })
    }

    fn alarm(&self) -> Option<Time> {
        Some(self.calendar.earliest()?.saturating_add(self.threshold.clock_lag?).saturating_add(1))
    }

    fn state_size(&self) -> StateSize {
        self.calendar.size()
    }

    fn uncounted_bytes(&self) -> usize {
        self.calendar.size().bytes + self.arrived.bytes()
    }
}

impl StatefulOperator for Delay {
    fn save(&self) -> Result<Frames> {
        Ok(frames_of(self.calendar.frames()))
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        self.calendar.add_known(&frame.into_rows()?.1, self.threshold.column)
    }

    fn resume(&mut self, now: &Moment) -> Result<()> {
        self.take_due(now).map(drop)
    }
}

/// In microseconds, how often processing time moves on without input.
const TICK: Time = 100_000;

/// Adds a clock's time as a last column.
pub(in crate::exec) struct Stamp {
    clock: MarkId,
    /// Whether retractions get NULL, so that one does not cancel the insertion of an equal row, which renews it.
    renews: bool,
    ticks: bool,
    schema: SchemaRef,
    arrived: Arrivals,
}

impl Stamp {
    pub(in crate::exec) fn new(clock: MarkId, renews: bool, ticks: bool, schema: &SchemaRef) -> Self {
        Self { clock, renews, ticks, schema: schema.clone(), arrived: Arrivals::default() }
    }
}

impl EpochLogic for Stamp {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.arrived.push(changes);
        Ok(None)
    }

    fn close_epoch(&mut self, _: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        let stamped = |changes: ChangeBatch| {
            let stamp = |row| (!self.renews || changes.diff(row) > 0).then_some(now.of(self.clock));
            let stamps: ArrayRef = Arc::new((0..changes.len()).map(stamp).collect::<TimestampMicrosecondArray>());
            changes.with_column(&self.schema, stamps)
        };
        self.arrived.take().into_iter().map(stamped).collect()
    }

    fn alarm(&self) -> Option<Time> {
        self.ticks.then(|| (time::now() / TICK + 1) * TICK)
    }

    fn uncounted_bytes(&self) -> usize {
        self.arrived.bytes()
    }
}
