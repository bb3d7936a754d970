//! Runs dpPick's cycles for one join. It outlives the join's stores.

mod report;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::core::Core;
use super::program::Program;
use crate::catalog::{ProbeOrder, Settings};
use crate::exec::{Meter, StateSize, Stopwatch};
use crate::plan::{Cell, JoinPlan, Route, Slot};
use crate::stats::{Calibration, Counts, Cycle, Expectation, IndexSize, Picker, Remembered, Reorder, SearchTime};
use report::HotKey;
pub use report::{JoinReport, RouteReport, StepReport};

/// Of reorders, and of cycles.
const EVENTS_KEPT: usize = 256;
/// A key is hot if it has this share of its input's rows, and this many times the mean key's.
const HOT_SHARE: f64 = 0.01;
const HOT_FACTOR: f64 = 10.0;

pub struct JoinMonitor {
    plan: Arc<JoinPlan>,
    policy: ProbeOrder,
    meter: Arc<Meter>,
    arrivals: Vec<AtomicU64>,
    /// By route.
    tuning_time: Vec<Stopwatch>,
    tuning: Mutex<Tuning>,
}

struct Tuning {
    pickers: Vec<Picker>,
    programs: Vec<Option<Arc<Program>>>,
    calibration: Calibration,
    search_time: SearchTime,
    probing_nanos: Vec<u64>,
    /// How many have ended, on all routes.
    cycle: u64,
    cycles: Events<Cycle>,
    reorder_count: u64,
    reorders: Events<Reorder>,
    stores: Vec<StoreFacts>,
}

/// The latest, each with its cycle and its route.
type Events<T> = VecDeque<(u64, usize, T)>;

fn keep<T>(events: &mut Events<T>, event: (u64, usize, T)) {
    if events.len() == EVENTS_KEPT {
        events.pop_front();
    }
    events.push_back(event);
}

#[derive(Clone, Default)]
struct StoreFacts {
    size: StateSize,
    /// By index.
    keys: Vec<usize>,
    hot_keys: Vec<HotKey>,
}

/// What a checkpoint saves of dpPick.
#[derive(Serialize, Deserialize)]
pub(super) struct Statistics {
    cycle: u64,
    reorders: u64,
    calibration: Calibration,
    arrivals: Vec<u64>,
    routes: Vec<(String, Remembered)>,
}

/// What it costs to read an access's key from disk. The arriving row's columns are never there.
fn disk_ns(route: &Route, step: usize, access: usize, core: &Core) -> f64 {
    let of_cell = |cell: &Cell| match cell.slot {
        Slot::Step(other) if cell.column != Cell::MARK => core.disk_ns(route.steps[other].input, cell.column),
        _ => 0.0,
    };
    let suppliers = |class: usize| route.classes[class].members.iter().filter(|cell| cell.slot != Slot::Step(step));
    route.steps[step].accesses[access]
        .key
        .iter()
        .filter_map(|&(_, class)| suppliers(class).map(of_cell).reduce(f64::min))
        .sum()
}

impl JoinMonitor {
    pub fn new(plan: &Arc<JoinPlan>, settings: &Settings, meter: &Arc<Meter>) -> Self {
        let tuning = Tuning {
            pickers: plan.routes.iter().map(|route| Picker::new(route.shape.clone(), settings)).collect(),
            programs: vec![None; plan.routes.len()],
            calibration: Calibration::default(),
            search_time: SearchTime::default(),
            cycle: 0,
            cycles: VecDeque::new(),
            probing_nanos: vec![0; plan.routes.len()],
            reorder_count: 0,
            reorders: VecDeque::new(),
            stores: vec![StoreFacts::default(); plan.inputs.len()],
        };
        Self {
            plan: plan.clone(),
            policy: settings.probe_order,
            tuning_time: plan.routes.iter().map(|_| Stopwatch::default()).collect(),
            meter: meter.clone(),
            arrivals: plan.inputs.iter().map(|_| AtomicU64::new(0)).collect(),
            tuning: Mutex::new(tuning),
        }
    }

    pub(super) fn count_arrivals(&self, input: usize, rows: usize) {
        self.arrivals[input].fetch_add(rows as u64, Relaxed);
    }

    /// Counts the time of `work` as the price of choosing orders.
    pub(super) fn timed<T>(&self, route: usize, work: impl FnOnce() -> T) -> T {
        self.tuning_time[route].time(work)
    }

    /// How many of a batch's rows to sample.
    pub(super) fn begin_batch(&self, route: usize, rows: usize) -> usize {
        self.tuning.lock().pickers[route].begin_batch(rows)
    }

    /// The same, for a batch that has upset its expectation.
    pub(super) fn surprise(&self, route: usize, rows: usize) -> usize {
        self.tuning.lock().pickers[route].surprise(rows)
    }

    /// The program for the present order.
    pub(super) fn program(&self, route: usize) -> (Arc<Program>, Expectation) {
        let tuning = &mut *self.tuning.lock();
        let choice = tuning.pickers[route].choice();
        tuning.programs[route].take_if(|program| program.choice != *choice);
        let compile = || Arc::new(Program::compile(&self.plan.routes[route], choice));
        (tuning.programs[route].get_or_insert_with(compile).clone(), tuning.pickers[route].expectation())
    }

    /// The step that the present order starts with.
    pub(super) fn first_step(&self, route: usize) -> usize {
        self.tuning.lock().pickers[route].choice().order.first().copied().unwrap_or(0)
    }

    /// Takes the counts of a sample, or those of a batch that probed in `order`.
    pub(super) fn record(&self, route: usize, counts: &Counts, order: &[usize], core: &Core) {
        let tuning = &mut *self.tuning.lock();
        tuning.pickers[route].record(counts, order, &mut tuning.calibration);
        tuning.probing_nanos[route] += counts.probing_nanos();
        let mut reorder = None;
        if tuning.pickers[route].is_cycle_over() {
            self.end_cycle(tuning, route, core);
            reorder = tuning.pickers[route].begin_cycle(&tuning.calibration, &mut tuning.search_time);
        }
        if !counts.profile.is_empty() {
            reorder = reorder.or_else(|| tuning.pickers[route].repair(&tuning.calibration));
        }
        if let Some(reorder) = reorder {
            tuning.reorder_count += 1;
            keep(&mut tuning.reorders, (tuning.cycle, route, reorder));
        }
    }

    /// Brings the forecasts up to date at the end of the input.
    pub(super) fn finish(&self, core: &Core) {
        let tuning = &mut *self.tuning.lock();
        for route in 0..self.plan.routes.len() {
            if tuning.pickers[route].has_open_cycle() {
                self.end_cycle(tuning, route, core);
            }
        }
    }

    fn end_cycle(&self, tuning: &mut Tuning, number: usize, core: &Core) {
        tuning.calibration.end_cycle();
        let cycle = tuning.pickers[number].end_cycle(|step, access| {
            let route = &self.plan.routes[number];
            let (input, index) = (route.steps[step].input, route.steps[step].accesses[access].index);
            IndexSize {
                keys: core.keys(input, index) as f64,
                wide_keys: core.stores[input].index(index).encoder().is_wide(),
                disk_ns: disk_ns(route, step, access, core),
            }
        });
        tuning.cycle += 1;
        cycle.into_iter().for_each(|cycle| keep(&mut tuning.cycles, (tuning.cycle, number, cycle)));
    }

    /// An imported input has no state of the join's own.
    pub(super) fn measure_store(&self, input: usize, core: &Core) {
        let (plan, store) = (&self.plan.inputs[input], &core.stores[input]);
        let size = match core.imports[input] {
            Some(_) => StateSize::default(),
            None => StateSize { rows: store.rows(), bytes: store.bytes() },
        };
        let keys: Vec<usize> = (0..plan.keys.len()).map(|index| core.keys(input, index)).collect();
        let hot_key = |index: usize| {
            let (value, share) = core.hottest(input, index).filter(|_| !plan.keys[index].is_empty())?;
            let is_hot = share >= HOT_SHARE.max((HOT_FACTOR / keys[index] as f64).min(0.5));
            is_hot.then(|| HotKey { key: format!("{}.{}", plan.name, plan.keys[index]), value, share })
        };
        let hot_keys = (0..keys.len()).filter_map(hot_key).collect();
        let before = std::mem::replace(&mut self.tuning.lock().stores[input], StoreFacts { size, keys, hot_keys });
        self.meter.resize(before.size, size);
    }

    pub(super) fn statistics(&self) -> Statistics {
        let tuning = self.tuning.lock();
        let route = |(route, picker): (&Route, &Picker)| (route.name.clone(), picker.remembered());
        Statistics {
            cycle: tuning.cycle,
            reorders: tuning.reorder_count,
            calibration: tuning.calibration.clone(),
            arrivals: self.arrivals.iter().map(|rows| rows.load(Relaxed)).collect(),
            routes: self.plan.routes.iter().zip(&tuning.pickers).map(route).collect(),
        }
    }

    pub(super) fn restore(&self, saved: Statistics) {
        let tuning = &mut *self.tuning.lock();
        (tuning.cycle, tuning.reorder_count, tuning.calibration) = (saved.cycle, saved.reorders, saved.calibration);
        self.arrivals.iter().zip(saved.arrivals).for_each(|(arrivals, rows)| arrivals.store(rows, Relaxed));
        let routes = self.plan.routes.iter().zip(&mut tuning.pickers).zip(saved.routes);
        routes
            .filter(|((route, _), (name, _))| route.name == *name)
            .for_each(|((_, picker), (_, remembered))| picker.recall(remembered));
    }
}
