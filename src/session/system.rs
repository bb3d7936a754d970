//! The `plait.*` tables: what EXPLAIN ANALYZE shows, for SQL to query.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Int64Array, RecordBatch};

use super::listing::{figures, integers, table, texts, times};
use crate::catalog::{Origin, Relation};
use crate::common::error::Result;
use crate::connector::{Diagnostics, as_skip};
use crate::dataflow::{Query, Status};
use crate::exec::{JoinReport, Meter};
use crate::sql::Kind;

pub(super) const INDEXES: &str = "plait.indexes";

pub(super) const NAMES: [&str; 9] = [
    INDEXES,
    "plait.queries",
    "plait.operators",
    "plait.orders",
    "plait.probes",
    "plait.cycles",
    "plait.reorders",
    "plait.errors",
    "plait.cluster",
];

/// How many of each query's standing errors `plait.errors` lists.
const ERRORS_LISTED: usize = 1000;

type Queries = [(Arc<Relation>, Arc<Query>)];

pub(super) fn relation(name: &str) -> Option<Arc<Relation>> {
    let schema = NAMES.contains(&name).then(|| rows(name, &[], &[]))?.ok()?.schema();
    Some(Arc::new(Relation::plain(name, Kind::Table, schema, Origin::System)))
}

/// `own` are the diagnostics of the session's own statements.
pub(super) fn rows(name: &str, queries: &Queries, own: &[Arc<Diagnostics>]) -> Result<RecordBatch> {
    match name {
        "plait.queries" => query_rows(queries),
        INDEXES => super::indexes::listing(&[]),
        "plait.operators" => operator_rows(queries),
        "plait.orders" => order_rows(&joins(queries)),
        "plait.probes" => probe_rows(&joins(queries)),
        "plait.cycles" => cycle_rows(&joins(queries)),
        "plait.cluster" => node_rows(queries),
        "plait.errors" => error_rows(queries, own),
        _ => reorder_rows(&joins(queries)),
    }
}

pub(super) fn status_name(status: &Status, query: &Query) -> &'static str {
    match status {
        Status::Running if query.diagnostics.wait().is_some() => "waiting",
        Status::Running => "running",
        Status::Finished => "finished",
        Status::Failed(_) => "failed",
        Status::Cancelled => "stopped",
    }
}

/// Why it has failed, what it waits for, or an error that stands.
pub(super) fn trouble(status: &Status, query: &Query) -> Option<String> {
    match status {
        Status::Failed(error) => Some(error.message().to_owned()),
        Status::Running => query.diagnostics.wait().or_else(|| Some(query.standing_errors()?.description())),
        _ => None,
    }
}

/// How many have errors that stand, in the query or else in a view that it reads.
pub(super) fn bad_rows(query: &Query) -> u64 {
    query.standing_errors().map_or(0, |errors| errors.rows)
}

fn query_rows(queries: &Queries) -> Result<RecordBatch> {
    let statuses: Vec<_> = queries.iter().map(|(_, query)| query.status()).collect();
    let each = || queries.iter().map(|(_, query)| query);
    let total = |figure: fn(&Meter) -> &AtomicU64| each().map(move |query| query.total(figure));
    table([
        texts("name", queries.iter().map(|(relation, _)| Some(&relation.name))),
        texts("kind", queries.iter().map(|(relation, _)| Some(relation.kind.to_string()))),
        texts("status", statuses.iter().zip(each()).map(|((status, _), query)| Some(status_name(status, query)))),
        figures("progress", each().map(|query| query.progress())),
        figures("seconds", statuses.iter().map(|(_, time)| Some(time.as_secs_f64()))),
        integers("input_rows", each().map(|query| query.input_rows())),
        integers("result_rows", each().map(|query| query.result_rows())),
        integers("state_bytes", total(|meter| &meter.state_bytes)),
        integers("memory_bytes", each().map(|query| query.footprint().0)),
        integers("spilled_bytes", each().map(|query| query.footprint().1)),
        integers("checkpoints", each().map(|query| query.checkpoints.load(Relaxed))),
        integers("dropped_deletes", each().map(|query| query.dropped_deletes())),
        integers("skipped", each().map(|query| query.diagnostics.skipped())),
        integers("late", each().map(|query| query.diagnostics.late())),
        (
            "watermark",
            Arc::new(
                each().map(|query| query.slowest()?.watermark).collect::<arrow::array::TimestampMicrosecondArray>(),
            ),
        ),
        ("lag", Arc::new(each().map(|query| i64::try_from(query.diagnostics.lag()?).ok()).collect::<Int64Array>())),
        texts("error", statuses.iter().zip(each()).map(|((status, _), query)| trouble(status, query))),
        integers("bad_rows", each().map(|query| bad_rows(query))),
    ])
}

fn error_rows(queries: &Queries, own: &[Arc<Diagnostics>]) -> Result<RecordBatch> {
    let named = queries.iter().map(|(relation, query)| (Some(&relation.name), &query.diagnostics));
    let recent_diagnostics = named.chain(own.iter().map(|diagnostics| (None, diagnostics)));
    let mut errors = Vec::new();
    for (relation, query) in queries {
        let owner = format!("{} `{}`", relation.kind, relation.name);
        let standing = query.error_rows(ERRORS_LISTED)?.into_iter();
        errors.extend(standing.map(|error| (Some(&relation.name), "standing", as_skip(&owner, error))));
    }
    for (name, diagnostics) in recent_diagnostics {
        let skips = diagnostics.latest_skips().into_iter();
        errors.extend(skips.map(|skip| (name, if skip.is_late { "late" } else { "skipped" }, skip)));
    }
    table([
        texts("query", errors.iter().map(|(name, ..)| *name)),
        texts("source", errors.iter().map(|(.., skip)| Some(&skip.source))),
        texts("position", errors.iter().map(|(.., skip)| Some(&skip.position))),
        texts("error", errors.iter().map(|(.., skip)| Some(&skip.error))),
        texts("record", errors.iter().map(|(.., skip)| Some(&skip.record))),
        texts("status", errors.iter().map(|(_, status, _)| Some(status))),
    ])
}

fn operator_rows(queries: &Queries) -> Result<RecordBatch> {
    let operators: Vec<_> = queries
        .iter()
        .flat_map(|(relation, query)| {
            query.own_operators().into_iter().map(move |operator| (relation, query, operator))
        })
        .collect();
    let nodes = || operators.iter().map(|(_, query, operator)| &query.plan.nodes[operator.node]);
    let metered = |name, figure: fn(&Meter) -> &AtomicU64| {
        integers(name, operators.iter().map(|(.., operator)| figure(&operator.meter).load(Relaxed)))
    };
    table([
        texts("query", operators.iter().map(|(relation, ..)| Some(&relation.name))),
        integers("node", operators.iter().map(|(.., operator)| operator.node)),
        texts("operator", nodes().map(|node| Some(node.operation.name()))),
        texts("detail", nodes().map(|node| Some(&node.detail))),
        metered("rows_in", |meter| &meter.rows_in),
        metered("rows_out", |meter| &meter.rows_out),
        metered("state_rows", |meter| &meter.state_rows),
        metered("state_bytes", |meter| &meter.state_bytes),
        metered("spilled_bytes", |meter| &meter.spilled_bytes),
        times("busy_ms", operators.iter().map(|(.., operator)| operator.meter.busy.total())),
        integers("queries", operators.iter().map(|(.., operator)| operator.queries)),
    ])
}

fn node_rows(queries: &Queries) -> Result<RecordBatch> {
    let mut shares = Vec::new();
    for (relation, query) in queries {
        let names = query.network().into_iter().flat_map(|network| &network.cluster.nodes).map(|node| &node.name);
        shares
            .extend(names.zip(query.figures()).map(|(node, figures)| (&relation.name, node, figures.total(), figures)));
    }
    let metered = |name, figure: fn(&Meter) -> &AtomicU64| {
        integers(name, shares.iter().map(|(_, _, total, _)| figure(total).load(Relaxed)))
    };
    table([
        texts("query", shares.iter().map(|(query, ..)| Some(query))),
        texts("node", shares.iter().map(|(_, node, ..)| Some(node))),
        integers("input_rows", shares.iter().map(|(.., figures)| figures.input_rows)),
        metered("state_rows", |meter| &meter.state_rows),
        metered("state_bytes", |meter| &meter.state_bytes),
        integers("memory_bytes", shares.iter().map(|(.., figures)| figures.memory_bytes)),
        metered("sent_rows", |meter| &meter.sent_rows),
        metered("sent_bytes", |meter| &meter.sent_bytes),
        times("busy_ms", shares.iter().map(|(_, _, total, _)| total.busy.total())),
    ])
}

struct Join {
    query: String,
    node: usize,
    report: JoinReport,
}

fn joins(queries: &Queries) -> Vec<Join> {
    let of_query = |(relation, query): &(Arc<Relation>, Arc<Query>)| {
        let monitors = query.own_operators().into_iter().filter_map(|operator| Some((operator.node, operator.join?.1)));
        monitors
            .map(|(node, monitor)| Join { query: relation.name.clone(), node, report: monitor.report() })
            .collect::<Vec<_>>()
    };
    queries.iter().flat_map(of_query).collect()
}

fn order_rows(joins: &[Join]) -> Result<RecordBatch> {
    let routes = || joins.iter().flat_map(|join| join.report.routes.iter().map(move |route| (join, route)));
    table([
        texts("query", routes().map(|(join, _)| Some(&join.query))),
        integers("node", routes().map(|(join, _)| join.node)),
        texts("arriving", routes().map(|(_, route)| Some(&route.arriving))),
        texts("route", routes().map(|(_, route)| Some(&route.name))),
        integers("rows", routes().map(|(_, route)| route.rows)),
        texts("probe_order", routes().map(|(_, route)| Some(route.order().join(", ")))),
        figures("predicted_ns", routes().map(|(_, route)| Some(route.predicted_ns))),
        figures("measured_ns", routes().map(|(_, route)| route.measured_ns())),
        figures("as_written_ns", routes().map(|(_, route)| Some(route.written_ns))),
        times("probing_ms", routes().map(|(_, route)| route.probing)),
        times("tuning_ms", routes().map(|(_, route)| route.tuning)),
    ])
}

fn probe_rows(joins: &[Join]) -> Result<RecordBatch> {
    let routes = || joins.iter().flat_map(|join| join.report.routes.iter().map(move |route| (join, route)));
    let steps = || {
        routes().flat_map(|(join, route)| {
            route.steps.iter().zip(1_usize..).map(move |(step, place)| (join, route, step, place))
        })
    };
    table([
        texts("query", steps().map(|(join, ..)| Some(&join.query))),
        integers("node", steps().map(|(join, ..)| join.node)),
        texts("arriving", steps().map(|(_, route, ..)| Some(&route.arriving))),
        texts("route", steps().map(|(_, route, ..)| Some(&route.name))),
        integers("step", steps().map(|(.., place)| place)),
        texts("probed", steps().map(|(_, _, step, _)| Some(&step.probed))),
        texts("key", steps().map(|(_, _, step, _)| Some(&step.key))),
        integers("lookups", steps().map(|(_, _, step, _)| step.lookups)),
        figures("match_rate", steps().map(|(_, _, step, _)| step.match_rate)),
        figures("fan_out", steps().map(|(_, _, step, _)| step.fan_out)),
        integers("keys", steps().map(|(_, _, step, _)| step.keys)),
        figures("lookup_ns", steps().map(|(_, _, step, _)| step.lookup_ns)),
        figures("disk_ns", steps().map(|(_, _, step, _)| Some(step.disk_ns))),
    ])
}

fn cycle_rows(joins: &[Join]) -> Result<RecordBatch> {
    let reports = || joins.iter().flat_map(|join| join.report.cycles.iter().map(move |report| (join, report)));
    let cycles = || reports().map(|(_, report)| &report.cycle);
    table([
        texts("query", reports().map(|(join, _)| Some(&join.query))),
        integers("node", reports().map(|(join, _)| join.node)),
        integers("cycle", reports().map(|(_, report)| report.number)),
        texts("arriving", reports().map(|(_, report)| Some(&report.arriving))),
        texts("route", reports().map(|(_, report)| Some(&report.route))),
        integers("rows", cycles().map(|cycle| cycle.rows)),
        texts("probe_order", reports().map(|(_, report)| Some(report.order.join(", ")))),
        figures("predicted_ns", cycles().map(|cycle| Some(cycle.predicted?.ns))),
        figures("measured_ns", cycles().map(|cycle| Some(cycle.measured.ns))),
        figures("predicted_lookups", cycles().map(|cycle| Some(cycle.predicted?.lookups))),
        figures("measured_lookups", cycles().map(|cycle| Some(cycle.measured.lookups))),
    ])
}

fn reorder_rows(joins: &[Join]) -> Result<RecordBatch> {
    let reorders = || joins.iter().flat_map(|join| join.report.reorders.iter().map(move |reorder| (join, reorder)));
    table([
        texts("query", reorders().map(|(join, _)| Some(&join.query))),
        integers("node", reorders().map(|(join, _)| join.node)),
        integers("cycle", reorders().map(|(_, reorder)| reorder.cycle)),
        texts("arriving", reorders().map(|(_, reorder)| Some(&reorder.arriving))),
        texts("route", reorders().map(|(_, reorder)| Some(&reorder.route))),
        texts("old_order", reorders().map(|(_, reorder)| Some(reorder.from.join(", ")))),
        texts("new_order", reorders().map(|(_, reorder)| Some(reorder.to.join(", ")))),
        figures("old_ns", reorders().map(|(_, reorder)| Some(reorder.from_ns))),
        figures("new_ns", reorders().map(|(_, reorder)| Some(reorder.to_ns))),
    ])
}
