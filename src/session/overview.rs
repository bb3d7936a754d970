//! How every view and sink stands, as plain data for the server's metrics and its page.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::Engine;
use super::system::{bad_rows, status_name, trouble};
use crate::catalog::Relation;
use crate::coordinator::replication::SourceReport;
use crate::dataflow::{OperatorStats, Query};
use crate::exec::{JoinReport, RouteReport};
use crate::plan::{JoinPlan, Slot};

/// How many of a route's latest cycles are given.
const CYCLES: usize = 120;

#[derive(Serialize)]
pub(crate) struct Overview {
    pub memory_bytes: usize,
    pub memory_limit: usize,
    pub checkpoint_failures: u64,
    pub queries: Vec<QueryOverview>,
    #[serde(skip)]
    pub sources: Vec<SourceReport>,
}

#[derive(Serialize)]
pub(crate) struct QueryOverview {
    pub name: String,
    pub kind: String,
    pub status: &'static str,
    pub error: Option<String>,
    pub input_rows: u64,
    pub output_changes: u64,
    pub result_rows: i64,
    pub state_rows: u64,
    pub state_bytes: u64,
    pub memory_bytes: usize,
    pub spilled_bytes: usize,
    pub busy_seconds: f64,
    pub checkpoints: u64,
    pub bad_rows: u64,
    pub skipped: u64,
    pub late: u64,
    pub lag: Option<u64>,
    /// In seconds since 1970.
    pub watermark: Option<f64>,
    pub joins: Vec<JoinOverview>,
    /// The older query that its shared join is counted and drawn under.
    shares_join_of: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct JoinOverview {
    pub node: usize,
    pub policy: &'static str,
    pub reorders: u64,
    pub lookups: u64,
    pub inputs: Vec<String>,
    edges: Vec<Edge>,
    routes: Vec<RouteOverview>,
}

/// Two inputs, of which a row of one gives a key into the other.
#[derive(Serialize)]
struct Edge {
    ends: [usize; 2],
    keys: BTreeSet<String>,
}

#[derive(Serialize)]
struct RouteOverview {
    name: String,
    arriving: usize,
    rows: u64,
    order: Vec<String>,
    predicted_ns: f64,
    measured_ns: Option<f64>,
    cycles: Vec<CycleOverview>,
}

#[derive(Serialize)]
struct CycleOverview {
    number: u64,
    predicted_ns: Option<f64>,
    measured_ns: f64,
    is_reordered: bool,
}

impl Engine {
    pub(crate) fn overview(&self) -> Overview {
        let queries = self.coordinator.registry.lock().queries();
        Overview {
            memory_bytes: self.coordinator.memory.used(),
            memory_limit: self.coordinator.memory.limit(),
            checkpoint_failures: self
                .coordinator
                .checkpointer
                .as_ref()
                .map_or(0, |checkpointer| checkpointer.failures.load(Relaxed)),
            queries: queries.iter().map(|(relation, query)| of_query(relation, query, &queries)).collect(),
            sources: self.coordinator.replicators.lock().iter().map(|replicator| replicator.report()).collect(),
        }
    }
}

fn of_query(relation: &Relation, query: &Query, all: &[(Arc<Relation>, Arc<Query>)]) -> QueryOverview {
    let join = |operator: &OperatorStats| {
        operator.join.as_ref().map(|(plan, monitor)| of_join(operator.node, plan, &monitor.report()))
    };
    let (status, operators, (memory_bytes, spilled_bytes)) =
        (query.status().0, query.own_operators(), query.footprint());
    let oldest = query.shares_join_of().and_then(|oldest| all.iter().find(|(_, other)| other.number == oldest));
    QueryOverview {
        name: relation.name.clone(),
        kind: relation.kind.to_string(),
        status: status_name(&status, query),
        error: trouble(&status, query),
        input_rows: query.input_rows(),
        output_changes: query.meter(query.meters.len() - 1).rows_out.load(Relaxed),
        result_rows: query.result_rows(),
        state_rows: query.total(|meter| &meter.state_rows),
        state_bytes: query.total(|meter| &meter.state_bytes),
        memory_bytes,
        spilled_bytes,
        busy_seconds: operators.iter().map(|operator| operator.meter.busy.total().as_secs_f64()).sum(),
        checkpoints: query.checkpoints.load(Relaxed),
        bad_rows: bad_rows(query),
        skipped: query.diagnostics.skipped(),
        late: query.diagnostics.late(),
        lag: query.diagnostics.lag(),
        watermark: query.slowest().and_then(|slowest| slowest.watermark).map(|time| time as f64 / 1e6),
        joins: operators.iter().filter_map(join).collect(),
        shares_join_of: oldest.map(|(relation, _)| relation.name.clone()),
    }
}

fn of_join(node: usize, plan: &JoinPlan, report: &JoinReport) -> JoinOverview {
    let routes = plan.routes.iter().zip(&report.routes);
    JoinOverview {
        node,
        policy: report.policy.name(),
        reorders: report.reorder_count,
        lookups: report.routes.iter().flat_map(|route| &route.steps).map(|step| step.lookups).sum(),
        inputs: plan.inputs.iter().map(|input| input.name.clone()).collect(),
        edges: edges(plan),
        routes: routes.map(|(route, measured)| of_route(route.arriving, measured, report)).collect(),
    }
}

fn edges(plan: &JoinPlan) -> Vec<Edge> {
    let mut edges: BTreeMap<[usize; 2], BTreeSet<String>> = BTreeMap::new();
    for route in &plan.routes {
        let is_known = |&(_, class): &(usize, usize)| {
            route.classes[class].members.iter().any(|member| member.slot == Slot::Arriving)
        };
        for step in route.steps.iter().filter(|step| step.input != route.arriving) {
            let ends = [route.arriving.min(step.input), route.arriving.max(step.input)];
            for lookup in step.accesses.iter().filter(|lookup| lookup.key.iter().any(is_known)) {
                edges.entry(ends).or_default().insert(plan.inputs[step.input].keys[lookup.index].clone());
            }
        }
    }
    edges.into_iter().map(|(ends, keys)| Edge { ends, keys }).collect()
}

fn of_route(arriving: usize, route: &RouteReport, report: &JoinReport) -> RouteOverview {
    let own: Vec<_> = report.cycles.iter().filter(|cycle| cycle.route == route.name).collect();
    let cycle = |at: usize| CycleOverview {
        number: own[at].number,
        predicted_ns: own[at].cycle.predicted.map(|predicted| predicted.ns),
        measured_ns: own[at].cycle.measured.ns,
        is_reordered: at > 0 && own[at - 1].order != own[at].order,
    };
    RouteOverview {
        name: route.name.clone(),
        arriving,
        rows: route.rows,
        order: route.order(),
        predicted_ns: route.predicted_ns,
        measured_ns: route.measured_ns(),
        cycles: (own.len().saturating_sub(CYCLES)..own.len()).map(cycle).collect(),
    }
}
