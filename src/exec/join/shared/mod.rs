//! One MultiJoin for several queries, its *members*, which join the same streams on the same keys.
//!
//! It stores each row once, for as long as any member's window has it. An epoch's rows are stored as soon as the epoch
//! is complete, and then scan the windows a slice at a time ([`agenda`]), so several epochs probe at once and a small
//! window need not wait for a large one. Each member takes its results from a [`Tap`].

mod agenda;
mod lens;
mod priority;
mod rows;
mod tap;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::core::{Core, Resumed};
use super::probe::{Probe, Seeds};
use crate::change::{ChangeBatch, ENDED, Epoch, coalesce};
use crate::error::Result;
use crate::exec::timeline::Moment;
use crate::exec::{Operator, Outlet, Routing, Site, Stateful, Timeline};
use crate::plan::{SharedPlan, WindowJoin};
use crate::state::{Held, RowId, View};
use crate::time::{Reading, Time, times_of};
use agenda::{Agenda, Begun, Next, Pending, SCAN_BYTES, Scan};
pub(super) use lens::Lens;
use lens::{Extent, Setting};
use rows::Maker;
pub use rows::{FormerPlace, Holding};
pub use tap::{Closing, Tap};
use windows::Windows;

/// A set of members, with a bit for each.
type Members = u64;

/// An epoch whose rows have not been stored.
struct Staged {
    /// By input.
    rows: Vec<Vec<ChangeBatch>>,
    /// By source, before any filter.
    read: Vec<usize>,
    held: Vec<Held>,
}

struct State {
    agenda: Agenda,
    staged: BTreeMap<Epoch, Staged>,
    /// The first epoch that has not been looked for in the timeline.
    next_tick: Epoch,
    /// As of the last epoch that was stored.
    now: Moment,
    /// Whether a worker is changing the stores, and the epoch that it is storing.
    writing: Option<Option<Epoch>>,
    /// Whether rows may have expired since the stores were last changed.
    is_untidy: bool,
}

pub struct SharedJoin {
    core: Core,
    setting: Arc<Setting>,
    timeline: Arc<Timeline>,
    state: Mutex<State>,
}

impl SharedJoin {
    pub(in crate::exec) fn instantiate(plan: &Arc<SharedPlan>, site: &Site) -> Result<Stateful> {
        let setting = Arc::new(Setting {
            plan: plan.clone(),
            windows: Windows::new(&joins(plan)),
            taps: plan.members.iter().map(|member| Arc::new(Tap::new(&member.join))).collect(),
            account: site.account.clone(),
            meter: site.meter.clone(),
        });
        let agenda = Agenda::new(&setting, site.settings.shared_window_schedule);
        let state = State {
            agenda,
            staged: BTreeMap::new(),
            next_tick: 0,
            now: Moment::default(),
            writing: None,
            is_untidy: false,
        };
        let core = Core::new(&plan.first().routes, &plan.stores, site)?;
        let join = Arc::new(Self { core, setting, timeline: site.timeline.clone(), state: Mutex::new(state) });
        let (kept, monitor) = (join.core.kept(Arc::downgrade(&join)), Some(join.core.monitor.clone()));
        let shares = vec![join.clone(); site.workers];
        Ok(Stateful { kept, monitor, shared: Some(join), ..Stateful::of(Routing::Anywhere, shares) })
    }

    pub fn plan(&self) -> &SharedPlan {
        &self.setting.plan
    }

    /// By member.
    pub fn taps(&self) -> &[Arc<Tap>] {
        &self.setting.taps
    }

    /// Stores what its members held, before the first epoch. The largest holding should come last.
    pub fn adopt(&self, mut holdings: Vec<Holding>) -> Result<()> {
        for (input, store) in self.core.stores.iter().enumerate() {
            let rows = Maker { plan: self.plan(), input }.of_holdings(&mut holdings)?;
            store.add_all(rows.map(|changes| self.setting.account.check().and(changes)))?;
        }
        Resumed::resume(self)
    }

    /// Whether every epoch that it has stored has been scanned.
    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.agenda.pending.is_empty() && state.writing.is_none() && !state.is_untidy
    }

    /// By source.
    fn readings(&self, moment: &Moment) -> Vec<Reading> {
        let reading =
            |&[watermark, latest]: &[_; 2]| Reading { watermark: moment.of(watermark), latest: moment.of(latest) };
        self.plan().marks.iter().map(reading).collect()
    }

    fn by_input(&self, by_source: &[Reading]) -> Vec<Reading> {
        self.plan().first().inputs.iter().map(|input| by_source[input.source]).collect()
    }

    fn staged_at<'s>(&self, state: &'s mut State, epoch: Epoch) -> &'s mut Staged {
        state.staged.entry(epoch).or_insert_with(|| Staged {
            rows: vec![Vec::new(); self.core.stores.len()],
            read: vec![0; self.plan().marks.len()],
            held: Vec::new(),
        })
    }

    /// Forgets the rows that neither a scan that waits nor an epoch to come can match. No scan may have begun.
    fn expire(&self) -> Result<()> {
        let (live, readings, mut extents) = {
            let State { agenda, now, .. } = &*self.state.lock();
            let extents: Vec<(Epoch, Vec<Extent>)> =
                agenda.pending.iter().map(|(&epoch, own)| (epoch, own.extents.clone())).collect();
            let oldest = extents.first().map(|(_, oldest)| oldest.iter().map(|extent| extent.before).collect());
            (agenda.live, oldest.unwrap_or_else(|| self.by_input(&self.readings(now))), extents)
        };
        for (input, store) in self.core.stores.iter().enumerate() {
            let born = extents.iter_mut().map(|(_, own)| &mut own[input].born);
            let mut borders: Vec<&mut RowId> = born.flat_map(|born| [&mut born.start, &mut born.end]).collect();
            store.expire_moving(windows::expiry(&joins(self.plan()), live, input, &readings), &mut borders)?;
            self.core.monitor.measure_store(input, &self.core);
        }
        let pending = &mut self.state.lock().agenda.pending;
        extents.into_iter().for_each(|(epoch, moved)| _ = pending.entry(epoch).and_modify(|own| own.extents = moved));
        Ok(())
    }

    /// Stores an epoch's rows, and lists its scans.
    fn admit(&self, epoch: Epoch, Staged { rows, read, .. }: Staged) -> Result<()> {
        let (now, commits) = (self.timeline.at(epoch), self.plan().commits);
        let (before, live, planned) = {
            let state = &mut *self.state.lock();
            (std::mem::replace(&mut state.now, now.clone()), state.agenda.live, state.agenda.plan_scans())
        };
        let (were, readings) = (self.readings(&before), self.readings(&now));
        let commit = (now.of(commits) > before.of(commits)).then(|| now.of(commits).unsigned_abs());
        if commit.is_none() && were == readings && read.iter().all(|&rows| rows == 0) {
            return Ok(());
        }
        let (mut extents, mut scans, mut bytes) = (Vec::new(), Vec::new(), 0);
        let times = self.by_input(&were).into_iter().zip(self.by_input(&readings));
        for (input, (batches, (before, now))) in rows.into_iter().zip(times).enumerate() {
            let (store, sliced) = (&self.core.stores[input], Some(self.core.monitor.first_step(input)));
            let born = coalesce(batches, self.core.batch_rows)?;
            bytes += born.iter().map(ChangeBatch::bytes).sum::<usize>();
            for &(slice, last_slice) in &planned {
                let audience = self.setting.windows.slices[slice].audience & live;
                let scan = |seeds| Scan { epoch, slice, last_slice, input, seeds, sliced, audience };
                scans.extend(born.iter().cloned().map(scan));
            }
            for (slice, own) in self.setting.windows.slices.iter().enumerate() {
                let Some((audience, times)) =
                    windows::leaving(&joins(self.plan()), own.own & live, input, [before.latest, now.latest])
                else {
                    continue;
                };
                for seeds in store.gather(&store.rows_in(0, times, View::New), &store.all_columns())? {
                    bytes += seeds.bytes();
                    let scan = |seeds| Scan { epoch, slice, last_slice: slice, input, seeds, sliced: None, audience };
                    scans.extend(seeds.chunks(self.core.batch_rows).map(scan));
                }
            }
            let first = store.visibility().next_row();
            store.add_all(born.into_iter().map(Ok))?;
            extents.push(Extent { born: first..store.visibility().next_row(), before, now });
            self.core.monitor.measure_store(input, &self.core);
        }
        let (bytes, closing) = (bytes + (scans.len() + 1) * SCAN_BYTES, Closing { readings: readings.into(), commit });
        let pending = Pending {
            extents,
            closing,
            awaited: vec![0; self.taps().len()],
            bytes,
            _held: self.setting.account.hold(bytes),
        };
        let state = &mut *self.state.lock();
        state.agenda.add(epoch, pending, scans, &read);
        state.is_untidy = true;
        Ok(())
    }

    fn begin(&self, scan: Scan, extents: Vec<Extent>) -> Result<Begun> {
        let (columns, Extent { before, now, .. }) = (scan.seeds.rows.columns(), extents[scan.input].clone());
        let (times, recent, inserting) =
            (times_of(&columns[0]), &self.setting.windows.recent[scan.input], scan.sliced.is_some());
        let holding = |latest: Time, time: Time| recent.within(latest.saturating_sub(time));
        let changed = |time: Time| match inserting {
            true => holding(now.latest, time),
            false => holding(before.latest, time) & !holding(now.latest, time),
        };
        let sets = rows::audiences(&columns[columns.len() - 1])?;
        let sets = sets.iter().zip(&times).map(|(set, &time)| set & scan.audience & changed(time)).collect();
        let Scan { epoch, slice, last_slice, sliced, audience, .. } = scan;
        let lens = Some(Box::new(Lens {
            setting: self.setting.clone(),
            epoch,
            extents,
            audience,
            slice,
            last_slice,
            sliced,
            times,
            sets,
        }));
        let seeds = Seeds {
            route: scan.input,
            changes: scan.seeds.clone(),
            rows: Vec::new(),
            born: inserting,
            inserting,
            lens,
        };
        Ok(Begun { probe: Probe::new(&self.core, seeds)?, scan })
    }

    /// Does one thing, and tells whether there was any.
    fn step(&self, frontier: Epoch, outlet: &mut dyn Outlet) -> Result<bool> {
        let mut state = self.state.lock();
        if state.writing.is_some() {
            return Ok(false);
        }
        state.is_untidy |= state.agenda.note_departures();
        let due =
            state.staged.keys().next().copied().filter(|&epoch| epoch < frontier && state.agenda.has_room_for_epoch());
        if state.agenda.is_still() && (due.is_some() || state.is_untidy && state.agenda.pending.is_empty()) {
            let (staged, is_untidy) =
                (due.and_then(|epoch| state.staged.remove_entry(&epoch)), std::mem::take(&mut state.is_untidy));
            state.writing = Some(due);
            drop(state);
            is_untidy.then(|| self.expire()).transpose()?;
            staged.map(|(epoch, staged)| self.admit(epoch, staged)).transpose()?;
            self.state.lock().writing = None;
            outlet.wake_peers();
            return Ok(true);
        }
        let Some(next) = state.agenda.next(due.is_some()) else {
            // By then, a member that has no room is no longer waited for.
            if state.agenda.has_queued() || !state.agenda.is_still() {
                outlet.wake_after(tap::PATIENCE);
            }
            return Ok(false);
        };
        drop(state);
        let Begun { scan, mut probe } = match next {
            Next::Begin(scan, extents) => self.begin(scan, extents)?,
            Next::GoOn(begun) => *begun,
        };
        let is_over =
            probe.run(&self.core, scan.epoch, &mut ForMembers { outlet, setting: &self.setting, scan: &scan })?;
        let agenda = &mut self.state.lock().agenda;
        if is_over {
            agenda.finish(Begun { scan, probe })
        } else {
            agenda.pause(Begun { scan, probe })
        }
        Ok(true)
    }
}

fn joins(plan: &SharedPlan) -> Vec<&WindowJoin> {
    plan.members.iter().map(|member| &*member.join).collect()
}

impl Resumed for SharedJoin {
    fn core(&self) -> &Core {
        &self.core
    }

    fn resume(&self) -> Result<()> {
        self.state.lock().now = self.timeline.at(0);
        self.expire()
    }
}

impl Operator for Arc<SharedJoin> {
    fn accept(&mut self, source: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        let live = self.state.lock().agenda.live;
        for (input, _) in self.plan().first().inputs.iter().enumerate().filter(|(_, input)| input.source == source) {
            let rows = Maker { plan: self.plan(), input }.of_source(&changes, live)?;
            self.core.monitor.count_arrivals(input, rows.len());
            let held = self.setting.account.hold(rows.bytes());
            let state = &mut *self.state.lock();
            let staged = self.staged_at(state, epoch);
            staged.held.push(held);
            staged.rows[input].extend((!rows.is_empty()).then_some(rows));
        }
        self.staged_at(&mut self.state.lock(), epoch).read[source] += changes.len();
        Ok(())
    }

    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()> {
        let frontier = frontiers.iter().copied().min().unwrap_or(ENDED);
        {
            let state = &mut *self.state.lock();
            let ticks = self.timeline.ticks(state.next_tick, frontier);
            state.next_tick = state.next_tick.max(frontier);
            ticks.into_iter().for_each(|epoch| _ = self.staged_at(state, epoch));
        }
        while !outlet.should_yield() && self.step(frontier, outlet)? {}
        Ok(())
    }

    /// An epoch is over for the dataflow once it is stored. Its members' epochs are their own.
    fn unfinished(&self) -> Option<Epoch> {
        let state = self.state.lock();
        state.writing.flatten().or(state.staged.keys().next().copied())
    }
}

/// The outlet of a scan, whose room is that of its members.
struct ForMembers<'a> {
    outlet: &'a mut dyn Outlet,
    setting: &'a Setting,
    scan: &'a Scan,
}

impl Outlet for ForMembers<'_> {
    fn emit(&mut self, epoch: Epoch, changes: ChangeBatch) {
        self.outlet.emit(epoch, changes);
    }

    fn should_yield(&mut self) -> bool {
        self.outlet.should_yield()
    }

    fn has_room(&mut self, _: Epoch) -> bool {
        self.setting.may_go_on(self.scan)
    }

    fn is_cancelled(&self) -> bool {
        self.outlet.is_cancelled()
    }

    fn wake_peers(&self) {
        self.outlet.wake_peers();
    }

    fn wake_after(&self, delay: Duration) {
        self.outlet.wake_after(delay);
    }
}
