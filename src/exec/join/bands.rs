//! Cuts what a lookup finds down to the rows that time allows.

use std::ops::RangeInclusive;

use super::reader::RouteReader;
use super::tuples::Tuples;
use crate::common::error::{Error, Result};
use crate::plan::{Cell, Versions, steps_of};
use crate::repr::time::{BEGINNING, END, Time, times_of};
use crate::state::{Matches, NO_ROW, View};
use crate::stats::StepSet;

/// For each tuple, the rows under its key that may match it.
pub(super) struct Found {
    pub first: Vec<Matches>,
    /// A range of times can be two runs of a list.
    pub second: Option<Vec<Matches>>,
}

impl RouteReader<'_> {
    fn times(&self, tuples: &Tuples, cell: Cell) -> Result<Vec<Time>> {
        Ok(times_of(&self.column(tuples, cell)?))
    }

    fn versions(&self, step: usize) -> Result<Versions> {
        let versions = self.core.plan.inputs[self.route.steps[step].input].store.time.versions();
        versions.ok_or_else(|| Error::internal("a temporal join's input has no versions"))
    }

    /// Looks a key up, and narrows what it finds by the times that the `known` steps and the arriving row have.
    pub(super) fn find(
        &self,
        tuples: &Tuples,
        (step, access): (usize, usize),
        key: &[Cell],
        known: StepSet,
    ) -> Result<Found> {
        let (plan, store) = (&self.route.steps[step], self.store(step));
        let mut first = self.lookup(tuples, step, access, key)?;
        if let Some(time) = plan.picks_version(access, known) {
            let held = store.held_at(self.versions(step)?, &first, &self.times(tuples, time)?)?;
            let one = |row| if row == NO_ROW { Matches::NONE } else { Matches::one(row) };
            return Ok(Found { first: held.into_iter().map(one).collect(), second: None });
        }
        if let Some(lens) = &self.seeds.lens {
            return lens.narrow(self, tuples, (step, access), first);
        }
        let ranges = || self.ranges(tuples, step, known);
        let second =
            if plan.band.is_empty() { None } else { store.narrow(plan.accesses[access].index, &mut first, ranges)? };
        Ok(Found { first, second })
    }

    fn ranges(&self, tuples: &Tuples, step: usize, known: StepSet) -> Result<Vec<RangeInclusive<Time>>> {
        let mut ranges = vec![BEGINNING..=END; tuples.len()];
        for limit in self.route.steps[step].band.iter().filter(|limit| steps_of(&[limit.cell]) & !known == 0) {
            for (range, time) in ranges.iter_mut().zip(self.times(tuples, limit.cell)?) {
                // A value at either extreme may have been moved, and so is no guide.
                let offset = |by: Option<i64>| {
                    by.filter(|_| time > BEGINNING + 1 && time < END - 1).map(|by| time.saturating_add(by))
                };
                let start = offset(limit.least).map_or(BEGINNING, |start| start.min(END - 1)).max(*range.start());
                let end = offset(limit.most).map_or(END, |end| end.max(BEGINNING + 1)).min(*range.end());
                *range = if time == BEGINNING { END..=END } else { start..=end };
            }
        }
        Ok(ranges)
    }

    /// Whether the version that each tuple has of `step` is the one that held at its time.
    pub(super) fn has_right_version(&self, tuples: &Tuples, step: usize, time: Cell) -> Result<Vec<bool>> {
        self.store(step).were_held(self.versions(step)?, tuples.rows(step), &self.times(tuples, time)?)
    }

    /// If a step's padding waits for the watermark, whether it has stopped waiting for each tuple.
    pub(super) fn are_past_deadline(&self, tuples: &Tuples, step: usize) -> Result<Option<Vec<bool>>> {
        let Some(deadline) = self.route.steps[step].deadline else { return Ok(None) };
        let moments = self.core.moments.read();
        let moment = if self.view(step) == View::New { &moments.now } else { &moments.before };
        let mark = moment.of(deadline.mark).max(BEGINNING + 1);
        Ok(Some(self.times(tuples, deadline.cell)?.into_iter().map(|time| time < mark).collect()))
    }
}
