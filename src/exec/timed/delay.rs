//! Gives changes when their time has come, takes them back when it has gone, or notes when they came.
//!
//! A retraction has the time of its insertion, so neither operator needs to match the two.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use arrow::datatypes::SchemaRef;

use super::calendar::{Calendar, coalesce};
use crate::change::{ChangeBatch, Epoch, LAST_EPOCH};
use crate::error::Result;
use crate::exec::StateSize;
use crate::exec::epochwise::EpochLogic;
use crate::exec::lasting::Lasting;
use crate::exec::timeline::Moment;
use crate::planner::{Emit, Threshold};
use crate::state::{Frame, Frames, frames_of};
use crate::time::{BEGINNING, Time, times_of};

/// What [`Hold`] and [`Age`] have in common.
struct Waiting {
    threshold: Threshold,
    batch_rows: usize,
    arrived: Vec<ChangeBatch>,
    calendar: Calendar,
}

impl Waiting {
    fn new(threshold: Threshold, batch_rows: usize) -> Self {
        Self { threshold, batch_rows, arrived: Vec::new(), calendar: Calendar::default() }
    }

    /// Keeps the epoch's rows that the mark has not passed. Gives those that it has passed if `gives_passed`, and
    /// otherwise those that it keeps.
    fn sort_arrivals(&mut self, now: &Moment, gives_passed: bool) -> Result<Vec<ChangeBatch>> {
        let (mark, mut given) = (now.of(self.threshold.mark).max(BEGINNING + 1), Vec::new());
        for changes in std::mem::take(&mut self.arrived) {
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

    fn alarm(&self) -> Option<Time> {
        Some(self.calendar.earliest()?.saturating_add(self.threshold.clock_lag?).saturating_add(1))
    }
}

/// Gives each change once its time is below a mark, and at once if that is NULL.
pub(in crate::exec) struct Hold(Waiting);

impl Hold {
    pub(in crate::exec) fn new(threshold: Threshold, batch_rows: usize) -> Self {
        Self(Waiting::new(threshold, batch_rows))
    }
}

impl EpochLogic for Hold {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.0.arrived.push(changes);
        Ok(None)
    }

    fn close_epoch(&mut self, _: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        Ok([self.0.take_due(now)?, self.0.sort_arrivals(now, true)?].concat())
    }

    fn alarm(&self) -> Option<Time> {
        self.0.alarm()
    }

    fn state_size(&self) -> StateSize {
        self.0.calendar.size()
    }
}

/// Gives each change whose time is not below a mark, and the opposite change once it is.
pub(in crate::exec) struct Age(Waiting, Emit);

impl Age {
    pub(in crate::exec) fn new(threshold: Threshold, emit: Emit, batch_rows: usize) -> Self {
        Self(Waiting::new(threshold, batch_rows), emit)
    }
}

impl EpochLogic for Age {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.0.arrived.push(changes);
        Ok(None)
    }

    fn close_epoch(&mut self, epoch: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        let (aged, fresh) = (self.0.take_due(now)?, self.0.sort_arrivals(now, false)?);
        Ok(match self.1 {
            Emit::AtEnd if epoch == LAST_EPOCH => {
                self.0.calendar.take_below(Time::MAX)?.into_iter().map(|run| run.changes).collect()
            }
            Emit::AtEnd => Vec::new(),
            _ => fresh.into_iter().chain(aged.iter().map(ChangeBatch::negated)).collect(),
        })
    }

    fn alarm(&self) -> Option<Time> {
        self.0.alarm()
    }

    fn state_size(&self) -> StateSize {
        self.0.calendar.size()
    }
}

/// Adds the clock's time as a last column.
pub(in crate::exec) struct Stamp {
    /// Whether retractions get NULL, so that one does not cancel the insertion of an equal row, which renews it.
    renews: bool,
    schema: SchemaRef,
    arrived: Vec<ChangeBatch>,
}

impl Stamp {
    pub(in crate::exec) fn new(renews: bool, schema: &SchemaRef) -> Self {
        Self { renews, schema: schema.clone(), arrived: Vec::new() }
    }
}

impl EpochLogic for Stamp {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.arrived.push(changes);
        Ok(None)
    }

    fn close_epoch(&mut self, _: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        let stamped = |changes: ChangeBatch| {
            let stamp = |row| (!self.renews || changes.diff(row) > 0).then_some(now.clock());
            let stamps: ArrayRef = Arc::new((0..changes.len()).map(stamp).collect::<TimestampMicrosecondArray>());
            changes.with_column(&self.schema, stamps)
        };
        std::mem::take(&mut self.arrived).into_iter().map(stamped).collect()
    }
}

impl Lasting for Hold {
    fn save(&self) -> Result<Frames> {
        Ok(frames_of(self.0.calendar.frames()))
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        self.0.calendar.add_known(&frame.into_rows()?.1, self.0.threshold.column)
    }

    fn resume(&mut self, now: &Moment) -> Result<()> {
        self.0.take_due(now).map(drop)
    }
}

impl Lasting for Age {
    fn save(&self) -> Result<Frames> {
        Ok(frames_of(self.0.calendar.frames()))
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        self.0.calendar.add_known(&frame.into_rows()?.1, self.0.threshold.column)
    }

    fn resume(&mut self, now: &Moment) -> Result<()> {
        self.0.take_due(now).map(drop)
    }
}
