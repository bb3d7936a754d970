//! Takes a join's epochs through their phases, one epoch at a time, as tasks for any worker.
//!
//! 1. *Settle*: net each retracting input, and find the rows that die.
//! 2. *Write*: append the new rows to the columns and the index shards.
//! 3. *Probe*: send each change along its routes. Nothing writes to the stores meanwhile.
//! 4. *Retire*: remove the dead rows, and those that have expired.
//!
//! An imported input needs only the third, once its indexes have been built. A phase starts when the last one's tasks are all done. A worker with no task decodes the next
//! epoch's input instead.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::core::Core;
use super::import::ImportedInput;
use super::probe::Seeds;
use crate::common::error::Result;
use crate::common::memory::Held;
use crate::common::work::{check_cancelled, is_long_step};
use crate::exec::{Outlet, Site, Timeline};
use crate::plan::{Emit, JoinInput, JoinPlan, Role, Route, StoreLayout, StoreSpec, Trigger};
use crate::repr::change::{ChangeBatch, ENDED, Epoch, LAST_EPOCH};
use crate::repr::time;
use crate::repr::time::BEGINNING;
use crate::state::{Arrival, Deaths, HashedBatch, NETTING_BYTES, RowId, Store, Transition, View, WritePart, net};

const FEW_SEEDS: usize = 16;

pub(super) enum Task {
    Store(usize, StoreWork),
    Probe(Seeds),
    Import(ImportedSeeds),
}

/// Seeds that have yet to be read from an imported input.
pub(super) struct ImportedSeeds {
    route: usize,
    born: bool,
    inserting: bool,
    /// Which of the epoch's births or deaths.
    among: Range<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum StoreWork {
    Settle,
    Write(WritePart),
    Retire,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Settle,
    Write,
    Probe,
    Retire,
}

/// One input's changes in one epoch.
#[derive(Default)]
struct Changes {
    unsettled: Vec<HashedBatch>,
    births: Vec<Arrival>,
    deaths: Vec<Deaths>,
    held: Vec<Held>,
    /// In place of the rest, if the input is imported.
    transition: Option<Transition>,
    /// As they came, and with their keys or what netting them takes.
    rows: usize,
    bytes: usize,
}

impl Changes {
    fn is_empty(&self) -> bool {
        self.unsettled.is_empty() && self.births.is_empty() && self.deaths.is_empty() && self.transition.is_none()
    }
}

#[derive(Default)]
struct Schedule {
    staged: BTreeMap<Epoch, Vec<Changes>>,
    running: Option<(Epoch, Phase)>,
    tasks: VecDeque<Task>,
    /// The tasks of this phase that are queued or taken.
    outstanding: usize,
    /// The first epoch that has not been looked for in the timeline.
    next_tick: Epoch,
}

pub(super) struct JoinScheduler {
    pub core: Core,
    timeline: Arc<Timeline>,
    current: Vec<RwLock<Changes>>,
    schedule: Mutex<Schedule>,
}

impl JoinScheduler {
    pub(super) fn new(plan: &Arc<JoinPlan>, imports: Vec<Option<ImportedInput>>, site: &Site) -> Result<Self> {
        let store = |input: &JoinInput| {
            // An index is not saved, so its key must be there to build it again from.
            let kept = input.store.kept.iter().map(|&is_kept| is_kept || site.is_saved).collect();
            StoreSpec { kept, ..input.store.clone() }
        };
        Ok(Self {
            core: Core {
                imports,
                ..Core::new(
                    plan,
                    &plan.inputs.iter().map(store).collect::<Vec<_>>(),
                    site.settings,
                    &site.account,
                    site.meter,
                    site.errors,
                )?
            },
            current: plan.inputs.iter().map(|_| RwLock::default()).collect(),
            schedule: Mutex::default(),
            timeline: site.timeline.clone(),
        })
    }

    /// Goes on from where time stood when its stores were saved.
    pub(super) fn catch_up(&self) -> Result<()> {
        self.core.moments.write().now = self.timeline.at(0);
        (0..self.core.stores.len()).try_for_each(|input| self.maintain(input, StoreWork::Retire))
    }

    pub(super) fn stage(&self, input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()> {
        self.core.monitor.count_arrivals(input, changes.len());
        let store = &self.core.stores[input];
        let mut ready = Changes { rows: changes.len(), bytes: changes.bytes(), ..Changes::default() };
        if self.core.plan.inputs[input].store.layout == StoreLayout::AppendOnly {
            ready.bytes += ready.births.push_mut(store.arrival(changes)?).key_bytes();
        } else {
            ready.bytes += NETTING_BYTES * changes.len();
            ready.unsettled.push(HashedBatch::new(changes)?);
        }
        ready.held.push(store.account().hold(ready.bytes));
        let epoch = if self.core.plan.emit == Emit::AtEnd { LAST_EPOCH } else { epoch };
        let mut schedule = self.schedule.lock();
        let all = self.staged_at(&mut schedule, epoch);
        all[input].rows += ready.rows;
        all[input].bytes += ready.bytes;
        all[input].births.append(&mut ready.births);
        all[input].held.append(&mut ready.held);
        all[input].unsettled.append(&mut ready.unsettled);
        Ok(())
    }

    fn staged_at<'s>(&self, schedule: &'s mut Schedule, epoch: Epoch) -> &'s mut Vec<Changes> {
        schedule.staged.entry(epoch).or_insert_with(|| self.core.stores.iter().map(|_| Changes::default()).collect())
    }

    pub(super) fn stage_transitions(&self) {
        for (input, imported) in self.imports() {
            // Locked first, so that another worker finds each either waiting or staged.
            let schedule = &mut *self.schedule.lock();
            while let Some((epoch, transition)) = imported.transitions.pop() {
                self.core.monitor.count_arrivals(input, transition.changes());
                self.staged_at(schedule, epoch)[input].transition = Some(transition);
            }
        }
    }

    fn imports(&self) -> impl Iterator<Item = (usize, &ImportedInput)> {
        self.core.imports.iter().enumerate().filter_map(|(input, imported)| Some((input, imported.as_ref()?)))
    }

    /// Time alone can pad a row or expire it, so an epoch in which it moved is gone through even without input.
    pub(super) fn stage_ticks(&self, frontiers: &[Epoch]) {
        if !self.core.plan.is_timed() || self.core.plan.emit == Emit::AtEnd {
            return;
        }
        let (schedule, frontier) = (&mut *self.schedule.lock(), frontiers.iter().copied().min().unwrap_or(ENDED));
        if schedule.next_tick < frontier {
            let ticks = self.timeline.ticks(std::mem::replace(&mut schedule.next_tick, frontier), frontier);
            let last = (frontier == ENDED).then_some(LAST_EPOCH);
            ticks.into_iter().chain(last).for_each(|epoch| _ = self.staged_at(schedule, epoch));
        }
    }

    pub(super) fn unfinished(&self) -> Option<Epoch> {
        let schedule = self.schedule.lock();
        schedule.running.map(|(epoch, _)| epoch).or_else(|| schedule.staged.keys().next().copied())
    }

    pub(super) fn next_task(&self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<Option<(Epoch, Task)>> {
        let schedule = &mut *self.schedule.lock();
        let frontier = frontiers.iter().copied().min().unwrap_or(ENDED);
        while schedule.running.is_none() {
            let Some(&epoch) = schedule.staged.keys().next().filter(|&&epoch| epoch < frontier) else {
                if frontier == ENDED {
                    self.core.monitor.finish(&self.core);
                }
                self.imports().for_each(|(_, imported)| imported.rest());
                return Ok(None);
            };
            self.abandon_idle_indexes(schedule, frontiers);
            for (current, changes) in self.current.iter().zip(schedule.staged.remove(&epoch).unwrap_or_default()) {
                *current.write() = changes;
            }
            if self.core.plan.is_timed() {
                let moments = &mut *self.core.moments.write();
                moments.before = std::mem::replace(&mut moments.now, self.timeline.at(epoch));
            }
            self.begin(schedule, epoch, Some(Phase::Settle), outlet)?;
        }
        Ok(match schedule.running {
            Some((epoch, phase)) if phase != Phase::Probe || outlet.has_room(epoch) => {
                schedule.tasks.pop_front().map(|task| (epoch, task))
            }
            _ => None,
        })
    }

    /// An index is of no more use once every input whose changes probe it has ended.
    fn abandon_idle_indexes(&self, schedule: &Schedule, frontiers: &[Epoch]) {
        if !frontiers.contains(&ENDED) {
            return;
        }
        let is_live =
            |input: usize| frontiers[input] != ENDED || schedule.staged.values().any(|all| !all[input].is_empty());
        let is_taken = |route: &&Route| is_live(route.arriving) || matches!(route.trigger, Trigger::OnWatermark { .. });
        let mut is_probed: Vec<Vec<bool>> =
            self.core.plan.inputs.iter().map(|input| vec![false; input.keys.len()]).collect();
        for step in self.core.plan.routes.iter().filter(is_taken).flat_map(|route| &route.steps) {
            self.core.plan.inputs[step.input]
                .store
                .time
                .versions()
                .inspect(|versions| is_probed[step.input][versions.index] = true);
            step.accesses.iter().for_each(|lookup| is_probed[step.input][lookup.index] = true);
        }
        for (store, is_probed) in self.core.stores.iter().zip(is_probed) {
            (0..is_probed.len()).filter(|&index| !is_probed[index]).for_each(|index| store.abandon_index(index));
        }
    }

    pub(super) fn finish_task(&self, outlet: &mut dyn Outlet) -> Result<()> {
        let schedule = &mut *self.schedule.lock();
        schedule.outstanding -= 1;
        match schedule.running {
            Some((epoch, phase)) if schedule.outstanding == 0 => self.begin(schedule, epoch, phase.next(), outlet),
            _ => Ok(()),
        }
    }

    /// Starts the first phase, from `phase` on, that has any task. With none, the epoch is over.
    fn begin(
        &self,
        schedule: &mut Schedule,
        epoch: Epoch,
        mut phase: Option<Phase>,
        outlet: &mut dyn Outlet,
    ) -> Result<()> {
        while let Some(starting) = phase {
            schedule.tasks = self.tasks_of(starting)?.into();
            if !schedule.tasks.is_empty() {
                break;
            }
            phase = starting.next();
        }
        schedule.outstanding = schedule.tasks.len();
        schedule.running = phase.map(|phase| (epoch, phase));
        if phase.is_none() {
            for (input, imported) in self.imports() {
                if self.current[input].write().transition.take().is_some() {
                    self.core.monitor.measure_store(input, &self.core);
                }
                imported.rest();
            }
            self.core.claims.lock().clear();
        }
        let is_kept =
            |(input, store): &(&JoinInput, &Arc<Store>)| phase.is_none() && store.rows() > 0 && input.expiry.is_some();
        for (input, _) in self.core.plan.inputs.iter().zip(&self.core.stores).filter(is_kept) {
            // Looking a few times in each ttl is enough, since the join's conditions decide what matches.
            // A restart goes on from the last look, so they are never far apart.
            if let Some(ttl) = input.expiry.and_then(|expiry| expiry.clock_lag) {
                self.timeline.set_alarm(time::now().saturating_add((ttl / 4).min(10 * time::SECOND)));
            }
        }
        // Waking another worker takes longer than a few rows do.
        let is_brief =
            || schedule.tasks.iter().all(|task| matches!(task, Task::Import(seeds) if seeds.among.len() <= FEW_SEEDS));
        if schedule.outstanding == 0 || schedule.outstanding > 1 && !is_brief() {
            outlet.wake_peers();
        }
        Ok(())
    }

    fn tasks_of(&self, phase: Phase) -> Result<Vec<Task>> {
        if phase == Phase::Probe {
            let mut tasks: Vec<Task> = (0..self.core.stores.len()).flat_map(|input| self.probes_of(input)).collect();
            for (number, route) in self.core.plan.routes.iter().enumerate() {
                if let Trigger::OnWatermark { step } = route.trigger {
                    tasks.extend(self.probes_on_watermark(number, route, step)?);
                }
            }
            return Ok(tasks);
        }
        let mut tasks = Vec::new();
        for (input, (store, changes)) in self.core.stores.iter().zip(&self.current).enumerate() {
            let changes = &mut *changes.write();
            if let Some(imported) = &self.core.imports[input] {
                if phase == Phase::Settle && !imported.begin(changes.transition.clone())? {
                    changes.rows = imported.read(|transition| transition.new.rows()).unwrap_or(0);
                    tasks.push(Task::Store(input, StoreWork::Settle));
                }
                continue;
            }
            let work = match phase {
                Phase::Settle if !changes.unsettled.is_empty() => vec![StoreWork::Settle],
                Phase::Write if !changes.births.is_empty() => {
                    changes.births.sort_by_key(|arrival| arrival.changes.sequence);
                    if !store.is_probed() {
                        continue;
                    }
                    store.admit(&mut changes.births)?;
                    store.write_parts(&changes.births).into_iter().map(StoreWork::Write).collect()
                }
                Phase::Retire
                    if !changes.is_empty() || self.threshold(input).is_some_and(|(_, has_moved)| has_moved) =>
                {
                    vec![StoreWork::Retire]
                }
                _ => continue,
            };
            tasks.extend(work.into_iter().map(|work| Task::Store(input, work)));
        }
        Ok(tasks)
    }

    /// A batch takes its routes one after another, since they read much the same memory.
    fn probes_of(&self, input: usize) -> Vec<Task> {
        let changes = self.current[input].read();
        if let Some(transition) = &changes.transition {
            return self.imported_probes_of(input, transition);
        }
        let is_taken = |route: &Route| route.arriving == input && !matches!(route.trigger, Trigger::OnWatermark { .. });
        let births = changes.births.iter().map(|born| (&born.changes, true, born.first_row, &[][..]));
        let deaths = changes.deaths.iter().map(|dead| (&dead.changes, false, 0, &dead.rows[..]));
        let mut tasks = Vec::new();
        for (changes, born, first_row, dead_rows) in births.chain(deaths) {
            for (start, changes) in (0..).step_by(self.core.batch_rows).zip(changes.chunks(self.core.batch_rows)) {
                let id_of = |at: usize| if born { first_row + at as RowId } else { dead_rows[at] };
                for (number, route) in self.core.plan.routes.iter().enumerate().filter(|(_, route)| is_taken(route)) {
                    for inserting in signs(route, born).into_iter().filter(|&sign| self.can_match(route, sign)) {
                        let rows = match route.trigger {
                            Trigger::Row | Trigger::OnWatermark { .. } => Vec::new(),
                            Trigger::OnMatchChange { .. } => (start..start + changes.len()).map(id_of).collect(),
                        };
                        tasks.push(Task::Probe(Seeds {
                            route: number,
                            changes: changes.clone(),
                            rows,
                            born,
                            inserting,
                            lens: None,
                        }));
                    }
                }
            }
        }
        tasks
    }

    fn imported_probes_of(&self, input: usize, transition: &Transition) -> Vec<Task> {
        let routes = || self.core.plan.routes.iter().enumerate().filter(|(_, route)| route.arriving == input);
        let mut tasks = Vec::new();
        for born in [true, false] {
            let mut taken = Vec::new();
            for (number, route) in routes() {
                let possible = signs(route, born).into_iter().filter(|&sign| self.can_match(route, sign));
                taken.extend(possible.map(|inserting| (number, inserting)));
            }
            let len = transition.len(born);
            for start in (0..len).step_by(self.core.batch_rows) {
                let among = start..len.min(start + self.core.batch_rows);
                let seeds = |&(route, inserting)| ImportedSeeds { route, born, inserting, among: among.clone() };
                tasks.extend(taken.iter().map(seeds).map(Task::Import));
            }
        }
        tasks
    }

    /// Reads seeds, and gives their first batch. The others become tasks of their own.
    pub(super) fn read_seeds(
        &self,
        ImportedSeeds { route, born, inserting, among }: ImportedSeeds,
    ) -> Result<Option<Seeds>> {
        let Some(imported) = &self.core.imports[self.core.plan.routes[route].arriving] else { return Ok(None) };
        let seeds = |changes| Seeds { route, changes, rows: Vec::new(), born, inserting, lens: None };
        let mut all = imported.changes(born, among)?.into_iter().map(seeds);
        let first = all.next();
        for more in all {
            let schedule = &mut *self.schedule.lock();
            schedule.outstanding += 1;
            schedule.tasks.push_front(Task::Probe(more));
        }
        Ok(first)
    }

    /// The time below which an input's rows have expired, and whether this epoch moved it.
    fn threshold(&self, input: usize) -> Option<(i64, bool)> {
        let (mark, moments) = (self.core.plan.inputs[input].expiry?.mark, self.core.moments.read());
        Some((moments.now.of(mark), moments.now.of(mark) != moments.before.of(mark)))
    }

    /// The probes of the stored rows for which this epoch has ended a step's wait.
    fn probes_on_watermark(&self, number: usize, route: &Route, step: usize) -> Result<Vec<Task>> {
        let Some(deadline) = route.steps[step].deadline.filter(|_| self.can_match(route, true)) else {
            return Ok(Vec::new());
        };
        let (store, moments) = (&self.core.stores[route.arriving], self.core.moments.read());
        let times = moments.before.of(deadline.mark).max(BEGINNING + 1)..moments.now.of(deadline.mark);
        let view = if route.arriving < route.steps[step].input { View::Stable } else { View::New };
        let rows = if times.is_empty() { Vec::new() } else { store.rows_in(deadline.cell.column, times, view) };
        let seeds = |changes| {
            Task::Probe(Seeds { route: number, changes, rows: Vec::new(), born: true, inserting: true, lens: None })
        };
        Ok(store
            .gather(&rows, &store.all_columns())?
            .iter()
            .flat_map(|all| all.chunks(self.core.batch_rows))
            .map(seeds)
            .collect())
    }

    /// Nothing is probed while an input that every result needs a row of is empty.
    fn can_match(&self, route: &Route, inserting: bool) -> bool {
        route
            .steps
            .iter()
            .filter(|step| matches!(step.role, Role::Inner))
            .all(|step| !self.core.is_empty(step.input, super::reader::view_of(step, inserting)))
    }

    /// Whether a task would keep its worker from other queries. An epoch has no bound if it is a commit, the output of
    /// another join, or all of a finite input.
    pub(super) fn takes_long(&self, input: usize, work: StoreWork) -> bool {
        let changes = self.current[input].read();
        match work {
            StoreWork::Settle | StoreWork::Write(_) => is_long_step(changes.rows, changes.bytes),
            StoreWork::Retire => {
                let deaths: usize = changes.deaths.iter().map(|deaths| deaths.rows.len()).sum();
                is_long_step(deaths + self.core.stores[input].rows_to_compact(), changes.bytes)
            }
        }
    }

    /// An epoch that is large beside the memory limit is counted as it is stored, and not only at its end.
    fn write(&self, input: usize, part: WritePart) -> Result<()> {
        let store = &self.core.stores[input];
        let changes = self.current[input].read();
        let step = store.account().memory().share(1);
        if changes.bytes <= 2 * step {
            return store.write(part, &changes.births);
        }
        let pieces = if matches!(part, WritePart::Column(_)) { changes.bytes / step.max(1) } else { 1 };
        for births in changes.births.chunks(changes.births.len().div_ceil(pieces).max(1)) {
            check_cancelled()?;
            store.write(part, births)?;
            store.measure();
            store.account().check()?;
        }
        Ok(())
    }

    pub(super) fn maintain(&self, input: usize, work: StoreWork) -> Result<()> {
        let store = &self.core.stores[input];
        match work {
            StoreWork::Settle if let Some(imported) = &self.core.imports[input] => imported.build_indexes()?,
            StoreWork::Settle => {
                let changes = &mut *self.current[input].write();
                let births;
                (births, changes.deaths) = store.settle(net(std::mem::take(&mut changes.unsettled))?)?;
                store.mark_dying(&changes.deaths)?;
                changes.births = births.into_iter().map(|born| store.arrival(born)).collect::<Result<_>>()?;
            }
            StoreWork::Write(part) => self.write(input, part)?,
            StoreWork::Retire => {
                store.retire(&std::mem::take(&mut *self.current[input].write()).deaths)?;
                self.threshold(input).into_iter().try_for_each(|(threshold, _)| store.expire(threshold))?;
                self.core.monitor.measure_store(input, &self.core);
            }
        }
        Ok(())
    }
}

/// Whether the results that a birth or a death starts on `route` are insertions, retractions or both.
fn signs(route: &Route, born: bool) -> Vec<bool> {
    let Trigger::OnMatchChange { step } = route.trigger else { return vec![born] };
    match route.steps[step].role {
        Role::Inner | Role::Semi => vec![born],
        Role::Left | Role::Anti => vec![!born],
        Role::Mark if route.steps[step].deadline.is_some() => vec![true],
        Role::Mark => vec![false, true],
    }
}

impl Phase {
    fn next(self) -> Option<Self> {
        match self {
            Self::Settle => Some(Self::Write),
            Self::Write => Some(Self::Probe),
            Self::Probe => Some(Self::Retire),
            Self::Retire => None,
        }
    }
}
