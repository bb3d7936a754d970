//! The `plait.*` tables: what EXPLAIN ANALYZE shows, for SQL to query.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Int64Array, RecordBatch};

use super::listing::{figures, integers, table, texts, times};
use crate::catalog::{Origin, Relation};
use crate::connector::Journal;
use crate::error::Result;
use crate::exec::{JoinReport, Meter};
use crate::runtime::{Query, Status};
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

type Queries = [(Arc<Relation>, Arc<Query>)];

pub(super) fn relation(name: &str) -> Option<Arc<Relation>> {
    let schema = NAMES.contains(&name).then(|| rows(name, &[], &[]))?.ok()?.schema();
    Some(Arc::new(Relation::plain(name, Kind::Table, schema, Origin::System)))
}

/// `own` are the journals of the session's own statements.
pub(super) fn rows(name: &str, queries: &Queries, own: &[Arc<Journal>]) -> Result<RecordBatch> {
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
        Status::Running if query.journal.wait().is_some() => "waiting",
        Status::Running => "running",
        Status::Finished => "finished",
        Status::Failed(_) => "failed",
        Status::Cancelled => "stopped",
    }
}

/// Why it has failed, or what it waits for.
pub(super) fn trouble(status: &Status, query: &Query) -> Option<String> {
    match status {
        Status::Failed(error) => Some(error.message().to_owned()),
        Status::Running => query.journal.wait(),
        _ => None,
    }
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
        integers("skipped", each().map(|query| query.journal.skipped())),
        integers("late", each().map(|query| query.journal.late())),
        (
            "watermark",
            Arc::new(
                each().map(|query| query.slowest()?.watermark).collect::<arrow::array::TimestampMicrosecondArray>(),
            ),
        ),
        ("lag", Arc::new(each().map(|query| i64::try_from(query.journal.lag()?).ok()).collect::<Int64Array>())),
        texts("error", statuses.iter().zip(each()).map(|((status, _), query)| trouble(status, query))),
    ])
}

fn error_rows(queries: &Queries, own: &[Arc<Journal>]) -> Result<RecordBatch> {
    let named = queries.iter().map(|(relation, query)| (Some(&relation.name), &query.journal));
    let journals = named.chain(own.iter().map(|journal| (None, journal)));
    let skips: Vec<_> =
        journals.flat_map(|(name, journal)| journal.latest_skips().into_iter().map(move |skip| (name, skip))).collect();
    table([
        texts("query", skips.iter().map(|(name, _)| *name)),
        texts("source", skips.iter().map(|(_, skip)| Some(&skip.source))),
        texts("position", skips.iter().map(|(_, skip)| Some(&skip.position))),
        texts("error", skips.iter().map(|(_, skip)| Some(&skip.error))),
        texts("record", skips.iter().map(|(_, skip)| Some(&skip.record))),
    ])
}

fn operator_rows(queries: &Queries) -> Result<RecordBatch> {
    let doers: Vec<_> = queries
        .iter()
        .flat_map(|(relation, query)| query.own_doers().into_iter().map(move |doer| (relation, query, doer)))
        .collect();
    let nodes = || doers.iter().map(|(_, query, doer)| &query.plan.nodes[doer.node]);
    let metered = |name, figure: fn(&Meter) -> &AtomicU64| {
        integers(name, doers.iter().map(|(.., doer)| figure(&doer.meter).load(Relaxed)))
    };
    let served = |query: &Query, node: usize| {
        query.host().filter(|_| query.is_idle(node)).map_or(1, |host| host.members().len())
    };
    table([
        texts("query", doers.iter().map(|(relation, ..)| Some(&relation.name))),
        integers("node", doers.iter().map(|(.., doer)| doer.node)),
        texts("operator", nodes().map(|node| Some(node.operation.name()))),
        texts("detail", nodes().map(|node| Some(&node.detail))),
        metered("rows_in", |meter| &meter.rows_in),
        metered("rows_out", |meter| &meter.rows_out),
        metered("state_rows", |meter| &meter.state_rows),
        metered("state_bytes", |meter| &meter.state_bytes),
        metered("spilled_bytes", |meter| &meter.spilled_bytes),
        times("busy_ms", doers.iter().map(|(.., doer)| doer.meter.busy.total())),
        integers("queries", doers.iter().map(|(_, query, doer)| served(query, doer.node))),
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
        let monitors = query.own_doers().into_iter().filter_map(|doer| Some((doer.node, doer.join?.1)));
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
