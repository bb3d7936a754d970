//! Runs dpPick's cycles for one join, and reports on it. It outlives the join's stores.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::program::Program;
use crate::catalog::{ProbeOrder, Settings};
use crate::exec::{Meter, StateSize};
use crate::planner::{Cell, Slot};
use crate::planner::{Check, JoinPlan, Role, Route};
use crate::state::Store;
use crate::stats::Remembered;
use crate::stats::{Calibration, Counts, IndexSize, Picker, Reorder, Tally};

const REORDERS_KEPT: usize = 256;
/// A key is hot if it has this share of its input's rows, and this many times the mean key's.
const HOT_SHARE: f64 = 0.01;
const HOT_FACTOR: f64 = 10.0;

pub struct JoinMonitor {
    plan: Arc<JoinPlan>,
    settings: Settings,
    meter: Arc<Meter>,
    arrivals: Vec<AtomicU64>,
    tuning: Mutex<Tuning>,
}

struct Tuning {
    pickers: Vec<Picker>,
    programs: Vec<Option<Arc<Program>>>,
    calibration: Calibration,
    cycle: u64,
    cycle_rows: u64,
    cycle_start: Instant,
    reorder_count: u64,
    reorders: VecDeque<(u64, usize, Reorder)>,
    stores: Vec<StoreFacts>,
}

#[derive(Clone, Default)]
struct StoreFacts {
    size: StateSize,
    /// By index.
    keys: Vec<usize>,
    hot_keys: Vec<HotKey>,
}

#[derive(Clone)]
pub struct HotKey {
    pub key: String,
    pub value: String,
    pub share: f64,
}

pub struct JoinReport {
    pub policy: ProbeOrder,
    pub cycle: u64,
    pub reorder_count: u64,
    pub routes: Vec<RouteReport>,
    pub reorders: Vec<ReorderReport>,
    pub hot_keys: Vec<HotKey>,
}

pub struct RouteReport {
    pub arriving: String,
    /// The arriving input's name, and what tells this route from its others.
    pub name: String,
    /// The changes that the input has delivered.
    pub rows: u64,
    /// In the present order.
    pub steps: Vec<StepReport>,
    /// Each residual predicate, with how it has fared.
    pub filters: Vec<(String, Tally)>,
    pub predicted_ns: f64,
    pub written_ns: f64,
    /// Measured in the latest cycles, oldest first.
    pub recent_ns: Vec<f64>,
}

pub struct StepReport {
    pub probed: String,
    pub role: Role,
    pub key: String,
    pub residual: Option<String>,
    pub lookups: u64,
    pub match_rate: Option<f64>,
    pub fan_out: Option<f64>,
    pub keys: u64,
    pub lookup_ns: Option<f64>,
    /// What the cost model adds for reading its key from disk.
    pub disk_ns: f64,
}

pub struct ReorderReport {
    pub cycle: u64,
    pub arriving: String,
    pub route: String,
    pub from: Vec<String>,
    pub to: Vec<String>,
    pub from_ns: f64,
    pub to_ns: f64,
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
fn disk_ns(route: &Route, step: usize, access: usize, stores: &[Arc<Store>]) -> f64 {
    let of_cell = |cell: &Cell| match cell.slot {
        Slot::Step(other) if cell.column != Cell::MARK => stores[route.steps[other].input].disk_ns(cell.column),
        _ => 0.0,
    };
    let suppliers = |class: usize| route.classes[class].members.iter().filter(|cell| cell.slot != Slot::Step(step));
    route.steps[step].accesses[access]
        .key
        .iter()
        .filter_map(|&(_, class)| suppliers(class).map(of_cell).reduce(f64::min))
        .sum()
}

impl RouteReport {
    pub fn order(&self) -> Vec<String> {
        self.steps.iter().map(|step| step.probed.clone()).collect()
    }

    pub fn measured_ns(&self) -> Option<f64> {
        self.recent_ns.last().copied()
    }
}

impl JoinMonitor {
    pub fn new(plan: &Arc<JoinPlan>, settings: &Settings, meter: &Arc<Meter>) -> Self {
        let tuning = Tuning {
            pickers: plan.routes.iter().map(|route| Picker::new(route.shape.clone(), settings)).collect(),
            programs: vec![None; plan.routes.len()],
            calibration: Calibration::default(),
            cycle: 0,
            cycle_rows: 0,
            cycle_start: Instant::now(),
            reorder_count: 0,
            reorders: VecDeque::new(),
            stores: vec![StoreFacts::default(); plan.inputs.len()],
        };
        Self {
            plan: plan.clone(),
            settings: settings.clone(),
            meter: meter.clone(),
            arrivals: plan.inputs.iter().map(|_| AtomicU64::new(0)).collect(),
            tuning: Mutex::new(tuning),
        }
    }

    pub(super) fn count_arrivals(&self, input: usize, rows: usize) {
        self.arrivals[input].fetch_add(rows as u64, Relaxed);
    }

    /// The program for a batch of arriving rows, and how many of them to sample.
    pub(super) fn begin_batch(&self, route: usize, rows: usize) -> (Arc<Program>, usize) {
        let tuning = &mut *self.tuning.lock();
        let sample_rows = tuning.pickers[route].begin_batch(rows);
        let choice = tuning.pickers[route].choice();
        tuning.programs[route].take_if(|program| program.choice != *choice);
        let compile = || Arc::new(Program::compile(&self.plan.routes[route], choice));
        (tuning.programs[route].get_or_insert_with(compile).clone(), sample_rows)
    }

    pub(super) fn record(&self, route: usize, counts: &Counts, stores: &[Arc<Store>]) {
        let tuning = &mut *self.tuning.lock();
        tuning.pickers[route].record(counts, &mut tuning.calibration);
        tuning.cycle_rows += counts.rows;
        if tuning.cycle_rows < self.settings.reorder_cycle_rows
            && tuning.cycle_start.elapsed() < self.settings.reorder_cycle_time
        {
            return;
        }
        for route in self.end_cycle(tuning, stores) {
            if let Some(reorder) = tuning.pickers[route].choose(&tuning.calibration) {
                tuning.reorder_count += 1;
                if tuning.reorders.len() == REORDERS_KEPT {
                    tuning.reorders.pop_front();
                }
                tuning.reorders.push_back((tuning.cycle, route, reorder));
            }
        }
    }

    /// Brings the forecasts up to date at the end of the input.
    pub(super) fn finish(&self, stores: &[Arc<Store>]) {
        let tuning = &mut *self.tuning.lock();
        if tuning.cycle_rows > 0 {
            self.end_cycle(tuning, stores);
        }
    }

    /// Gives the routes that had any rows.
    fn end_cycle(&self, tuning: &mut Tuning, stores: &[Arc<Store>]) -> Vec<usize> {
        (tuning.cycle, tuning.cycle_rows, tuning.cycle_start) = (tuning.cycle + 1, 0, Instant::now());
        tuning.calibration.end_cycle();
        let had_rows = |&number: &usize| {
            tuning.pickers[number].end_cycle(|step, access| {
                let route = &self.plan.routes[number];
                let index = stores[route.steps[step].input].index(route.steps[step].accesses[access].index);
                IndexSize {
                    keys: index.keys() as f64,
                    wide_keys: index.encoder().is_wide(),
                    disk_ns: disk_ns(route, step, access, stores),
                }
            })
        };
        (0..self.plan.routes.len()).filter(had_rows).collect()
    }

    pub(super) fn measure_store(&self, input: usize, store: &Store) {
        let plan = &self.plan.inputs[input];
        let size = StateSize { rows: store.rows(), bytes: store.bytes() };
        let keys: Vec<usize> = (0..plan.keys.len()).map(|index| store.index(index).keys()).collect();
        let hot_key = |index: usize| {
            let (value, rows) = store.index(index).hottest().filter(|_| !plan.keys[index].is_empty())?;
            let share = rows as f64 / size.rows as f64;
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

    pub fn report(&self) -> JoinReport {
        let tuning = self.tuning.lock();
        let reorder = |(cycle, route, reorder): &(u64, usize, Reorder)| {
            let route: &Route = &self.plan.routes[*route];
            let names = |order: &[usize]| {
                order.iter().map(|&step| self.plan.inputs[route.steps[step].input].name.clone()).collect()
            };
            ReorderReport {
                cycle: *cycle,
                arriving: self.plan.inputs[route.arriving].name.clone(),
                route: route.name.clone(),
                from: names(&reorder.from),
                to: names(&reorder.to),
                from_ns: reorder.from_ns,
                to_ns: reorder.to_ns,
            }
        };
        let routes = self.plan.routes.iter().zip(&tuning.pickers);
        JoinReport {
            policy: self.settings.probe_order,
            cycle: tuning.cycle,
            reorder_count: tuning.reorder_count,
            routes: routes.map(|(route, picker)| self.report_route(&tuning, route, picker)).collect(),
            reorders: tuning.reorders.iter().map(reorder).collect(),
            hot_keys: tuning.stores.iter().flat_map(|facts| facts.hot_keys.clone()).collect(),
        }
    }

    fn report_route(&self, tuning: &Tuning, route: &Route, picker: &Picker) -> RouteReport {
        let total = picker.total();
        let step = |(step, access): (usize, usize)| {
            let plan = &route.steps[step];
            let (index, (match_rate, fan_out)) = (plan.accesses[access].index, picker.rates(step, access));
            StepReport {
                probed: self.plan.inputs[plan.input].name.clone(),
                role: plan.role,
                key: self.plan.inputs[plan.input].keys[index].clone(),
                residual: plan.residual.as_ref().map(|residual| residual.text.clone()),
                lookups: total.probes[step].iter().chain(&total.samples[step]).map(|tally| tally.tried).sum(),
                match_rate,
                fan_out,
                keys: tuning.stores[plan.input].keys.get(index).copied().unwrap_or(0) as u64,
                lookup_ns: total.probes[step][access].nanos_each(),
                disk_ns: picker.disk_ns(step, access),
            }
        };
        let filter = |(check, tally): (&Check, &Tally)| match check {
            Check::Holds(condition) => Some((condition.text.clone(), *tally)),
            Check::Equal(..) | Check::Version { .. } => None,
        };
        let (predicted_ns, written_ns) = picker.predicted_ns(&tuning.calibration);
        RouteReport {
            arriving: self.plan.inputs[route.arriving].name.clone(),
            name: route.name.clone(),
            rows: self.arrivals[route.arriving].load(Relaxed),
            steps: route.shape.accesses_of(&picker.choice().order).map(step).collect(),
            filters: route.checks.iter().zip(&total.filters).filter_map(filter).collect(),
            predicted_ns,
            written_ns,
            recent_ns: picker.recent_ns(),
        }
    }
}
