//! What EXPLAIN and the system tables show of one join.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{JoinMonitor, Tuning};
use crate::catalog::ProbeOrder;
use crate::plan::{Check, Role, Route};
use crate::stats::{Cycle, Reorder, Tally};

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
    pub cycles: Vec<CycleReport>,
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
    /// The time that depends on the order.
    pub probing: Duration,
    /// The time spent on counting, sampling and searching.
    pub tuning: Duration,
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

pub struct CycleReport {
    pub number: u64,
    pub arriving: String,
    pub route: String,
    pub order: Vec<String>,
    pub cycle: Cycle,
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
    pub fn report(&self) -> JoinReport {
        let tuning = self.tuning.lock();
        let names = |route: &Route, order: &[usize]| {
            order.iter().map(|&step| self.plan.inputs[route.steps[step].input].name.clone()).collect()
        };
        let cycle = |(number, route, cycle): &(u64, usize, Cycle)| {
            let route = &self.plan.routes[*route];
            CycleReport {
                number: *number,
                arriving: self.plan.inputs[route.arriving].name.clone(),
                route: route.name.clone(),
                order: names(route, &cycle.order),
                cycle: cycle.clone(),
            }
        };
        let reorder = |(cycle, route, reorder): &(u64, usize, Reorder)| {
            let route = &self.plan.routes[*route];
            ReorderReport {
                cycle: *cycle,
                arriving: self.plan.inputs[route.arriving].name.clone(),
                route: route.name.clone(),
                from: names(route, &reorder.from),
                to: names(route, &reorder.to),
                from_ns: reorder.from_ns,
                to_ns: reorder.to_ns,
            }
        };
        JoinReport {
            policy: self.policy,
            cycle: tuning.cycle,
            reorder_count: tuning.reorder_count,
            routes: (0..self.plan.routes.len()).map(|route| self.report_route(&tuning, route)).collect(),
            cycles: tuning.cycles.iter().map(cycle).collect(),
            reorders: tuning.reorders.iter().map(reorder).collect(),
            hot_keys: tuning.stores.iter().flat_map(|facts| facts.hot_keys.clone()).collect(),
        }
    }

    fn report_route(&self, tuning: &Tuning, number: usize) -> RouteReport {
        let (route, picker) = (&self.plan.routes[number], &tuning.pickers[number]);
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
            probing: Duration::from_nanos(tuning.probing_nanos[number]),
            tuning: self.tuning_time[number].total(),
        }
    }
}
