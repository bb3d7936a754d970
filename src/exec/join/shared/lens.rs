//! What one probe of a shared join sees, and which members each of its results goes to.
//!
//! The stores may have the rows of later epochs, so the rows of an epoch are told by their ids. One step is cut down to
//! a slice, and each result is therefore found in just one slice. It is then tested against every member's own window.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;

use super::rows::audiences;
use super::windows::{Reach, Windows};
use super::{Members, Tap};
use crate::change::{ChangeBatch, Epoch};
use crate::error::Result;
use crate::exec::Meter;
use crate::exec::join::bands::Found;
use crate::exec::join::reader::Reader;
use crate::exec::join::tuples::{Tuples, pick, positions_where};
use crate::plan::{Cell, MemberPlan, SharedPlan, Slot};
use crate::state::{Account, Matches, RowId};
use crate::stats::{bit, members};
use crate::time::{BEGINNING, END, Reading, Time};
use crate::types::batch_of;

/// What stays the same for as long as a join lasts.
pub(super) struct Setting {
    pub plan: Arc<SharedPlan>,
    pub windows: Windows,
    pub taps: Vec<Arc<Tap>>,
    pub account: Account,
    pub meter: Arc<Meter>,
}

/// One input, in one epoch.
#[derive(Clone)]
pub(super) struct Extent {
    pub born: Range<RowId>,
    pub before: Reading,
    pub now: Reading,
}

pub(in crate::exec::join) struct Lens {
    pub(super) setting: Arc<Setting>,
    pub(super) epoch: Epoch,
    /// By input.
    pub(super) extents: Vec<Extent>,
    pub(super) audience: Members,
    pub(super) slice: usize,
    pub(super) last_slice: usize,
    /// The step that reads only those slices. Rows that leave a window have none, and read all up to it.
    pub(super) sliced: Option<usize>,
    /// Those of the seeds.
    pub(super) times: Vec<Time>,
    pub(super) sets: Vec<Members>,
}

impl Lens {
    /// Whether the seeds have scanned an earlier slice.
    pub(in crate::exec::join) fn is_repeat(&self) -> bool {
        self.sliced.is_some() && self.slice > 0
    }

    /// The latest time that RECENT goes by, for the rows of a step.
    fn latest(&self, reader: &Reader, step: usize) -> Time {
        let plan = &reader.route.steps[step];
        let extent = &self.extents[plan.input];
        if plan.earlier || reader.seeds.inserting { extent.now.latest } else { extent.before.latest }
    }

    fn reach(&self, reader: &Reader, slice: usize, step: usize) -> Reach {
        self.setting.windows.slices[slice].reach[reader.route.arriving][reader.route.steps[step].input]
    }

    /// From a seed's time to the times that a step reads, and those among them that earlier slices have read.
    fn ranges(
        &self,
        reader: &Reader,
        step: usize,
    ) -> impl Fn(Time) -> (RangeInclusive<Time>, Option<RangeInclusive<Time>>) + use<> {
        let is_sliced = self.sliced == Some(step) && !reader.is_sampling;
        let widest = self.setting.windows.slices.iter().rposition(|slice| slice.own & self.audience != 0);
        let outer = self.reach(reader, widest.filter(|_| !is_sliced).unwrap_or(self.last_slice), step);
        let inner = self.slice.checked_sub(1).filter(|_| is_sliced).map(|slice| self.reach(reader, slice, step));
        let latest = self.latest(reader, step);
        move |time| (outer.around(time, latest), inner.map(|inner| inner.around(time, latest)))
    }

    pub(in crate::exec::join) fn narrow(
        &self,
        reader: &Reader,
        tuples: &Tuples,
        (step, access): (usize, usize),
        mut first: Vec<Matches>,
    ) -> Result<Found> {
        let ranges = self.ranges(reader, step);
        let runs = |tuple: usize| match ranges(self.times[tuples.arriving[tuple] as usize]) {
            (outer, None) => [Some(outer), None],
            (outer, Some(inner)) => [
                (*inner.start() > BEGINNING).then(|| *outer.start()..=inner.start() - 1),
                (*inner.end() < END).then(|| inner.end() + 1..=*outer.end()),
            ],
        };
        let second =
            reader.store(step).narrow_to_runs(reader.route.steps[step].accesses[access].index, &mut first, runs);
        Ok(Found { first, second })
    }

    /// For each tuple, the members that it is a result of.
    fn recipients(&self, reader: &Reader, tuples: &Tuples) -> Result<Vec<Members>> {
        let (Windows { ahead, recent, .. }, route) = (&self.setting.windows, reader.route);
        let (mut sets, mut times) = (pick(&self.sets, &tuples.arriving), vec![Vec::new(); self.extents.len()]);
        times[route.arriving] = pick(&self.times, &tuples.arriving);
        for (step, plan) in route.steps.iter().enumerate() {
            let (rows, store, born) = (tuples.rows(step), reader.store(step), &self.extents[plan.input].born);
            let end = if plan.earlier || !reader.seeds.inserting { born.start } else { born.end };
            let own = audiences(&store.column(store.schema().fields().len() - 1).gather(rows, false)?)?;
            for ((set, own), &row) in sets.iter_mut().zip(own.iter()).zip(rows) {
                *set &= if row < end { *own } else { 0 };
            }
            times[plan.input] = store.order_times(rows);
            if self.sliced == Some(step) {
                let ranges = self.ranges(reader, step);
                for ((set, time), &seed) in sets.iter_mut().zip(&times[plan.input]).zip(&times[route.arriving]) {
                    let (outer, inner) = ranges(seed);
                    *set =
                        if outer.contains(time) && !inner.is_some_and(|inner| inner.contains(time)) { *set } else { 0 };
                }
            }
            let latest = self.latest(reader, step);
            recent[plan.input].restrict(
                &mut sets,
                self.audience,
                times[plan.input].iter().map(|&time| latest.saturating_sub(time)),
            );
        }
        for (a, b) in (0..times.len()).flat_map(|a| (0..times.len()).map(move |b| (a, b))) {
            ahead[a][b].restrict(
                &mut sets,
                self.audience,
                times[a].iter().zip(&times[b]).map(|(&a, &b)| b.saturating_sub(a)),
            );
        }
        Ok(sets)
    }

    pub(in crate::exec::join) fn deliver(&self, reader: &Reader, tuples: &Tuples) -> Result<()> {
        let sets = self.recipients(reader, tuples)?;
        let wanted = positions_where(sets.len(), |at| sets[at] != 0);
        let (mut tuples, mut sets) = (tuples.pick(&wanted), pick(&sets, &wanted));
        let mut cells: Vec<Cell> = Vec::new();
        for member in members(sets.iter().fold(0, |any, set| any | set)) {
            cells.extend(cells_of(reader, &self.setting.plan.members[member]));
        }
        cells.sort_unstable();
        cells.dedup();
        while !sets.is_empty() {
            let fitting = reader.tuples_that_fit(&tuples, &cells);
            let rest = (tuples.split_off(fitting), sets.split_off(fitting));
            self.hand_out(reader, &cells, reader.columns(&tuples, &cells)?, &sets)?;
            (tuples, sets) = rest;
        }
        Ok(())
    }

    /// Each column is gathered once. A member that has every row is given the columns themselves.
    fn hand_out(&self, reader: &Reader, cells: &[Cell], columns: Vec<ArrayRef>, sets: &[Members]) -> Result<()> {
        let Setting { plan, taps, account, meter, .. } = &*self.setting;
        let (any, all) = sets.iter().fold((0, Members::MAX), |(any, all), set| (any | set, all & set));
        let diffs = (!reader.seeds.inserting).then(|| vec![-1; sets.len()].into());
        let sizes: Vec<usize> = columns.iter().map(|column| column.get_buffer_memory_size()).collect();
        let held = Arc::new(account.hold(sizes.iter().sum()));
        meter.rows_out.fetch_add(sets.len() as u64, std::sync::atomic::Ordering::Relaxed);
        for member in members(any) {
            let places =
                || cells_of(reader, &plan.members[member]).map(|cell| cells.partition_point(|other| *other < cell));
            let rows = batch_of(
                &plan.members[member].join.given_schema,
                places().map(|at| columns[at].clone()).collect(),
                sets.len(),
            )?;
            let (changes, bytes) = (
                ChangeBatch { diffs: diffs.clone(), ..ChangeBatch::inserts(rows) },
                places().map(|at| sizes[at]).sum(),
            );
            if all & bit(member) != 0 {
                taps[member].push(self.epoch, changes, bytes, &held);
                continue;
            }
            let is_own = BooleanBuffer::collect_bool(sets.len(), |at| sets[at] & bit(member) != 0);
            let own = changes.filter(&BooleanArray::new(is_own, None))?;
            let bytes = bytes * own.len() / sets.len();
            taps[member].push(self.epoch, own, bytes, &Arc::new(account.hold(bytes)));
        }
        Ok(())
    }
}

/// Where the values are that a member is given.
fn cells_of(reader: &Reader, member: &MemberPlan) -> impl Iterator<Item = Cell> {
    member.join.given.iter().map(|&(input, column)| Cell {
        slot: reader.route.steps.iter().position(|step| step.input == input).map_or(Slot::Arriving, Slot::Step),
        column: member.stored[input][column],
    })
}
