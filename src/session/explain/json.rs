//! EXPLAIN for a program: one JSON object, with the operators in a list.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::{Facts, Note};
use crate::exec::{FilterReport, JoinReport, RouteReport};
use crate::plan::{JoinPlan, NodeId};
use crate::repr::time::millis;
use crate::session::system::status_name;

pub(super) fn render(facts: &Facts) -> String {
    let operators: Vec<Value> = (0..facts.plan.nodes.len()).map(|id| operator(facts, id)).collect();
    let mut whole = json!({ "continuous": facts.plan.continuous, "operators": operators });
    if let Some(query) = facts.query {
        let (status, time) = query.status();
        merge(
            &mut whole,
            json!({ "status": status_name(&status, query), "seconds": time.as_secs_f64(), "result_rows": query.result_rows(), "memory_bytes": query.footprint().0, "spilled_bytes": query.footprint().1 }),
        );
    }
    whole.to_string()
}

fn merge(into: &mut Value, more: Value) {
    if let (Value::Object(into), Value::Object(more)) = (into, more) {
        into.extend(more);
    }
}

fn operator(facts: &Facts, id: NodeId) -> Value {
    let node = &facts.plan.nodes[id];
    let mut operator = json!({
        "node": id,
        "operator": node.operation.name(),
        "detail": node.detail,
        "inputs": node.inputs,
        "retracts": node.retracts,
        "bounded": node.bound.as_ref().is_none_or(|bound| bound.is_bounded),
        "bound": node.bound.as_ref().map(|bound| &bound.reason),
    });
    if let Some(meter) = facts.measured(id) {
        let [rows_in, rows_out, state_rows, state_bytes] =
            [&meter.rows_in, &meter.rows_out, &meter.state_rows, &meter.state_bytes].map(|figure| figure.load(Relaxed));
        merge(
            &mut operator,
            json!({ "rows_in": rows_in, "rows_out": rows_out, "state_rows": state_rows, "state_bytes": state_bytes, "spilled_bytes": meter.spilled_bytes.load(Relaxed), "busy_ms": millis(meter.busy.total()) }),
        );
    }
    if let Some(index) = facts.lookup(id) {
        merge(&mut operator, json!({ "index": index }));
    }
    if let Some(report) = facts.filter(id) {
        merge(&mut operator, filter(&report));
    }
    if let Some((plan, report)) = &facts.joins[id] {
        merge(&mut operator, join(plan, report, facts.layouts(id, plan)));
    }
    merge(&mut operator, facts.cluster_fields(id));
    match facts.sharing_of(id) {
        Some(Note::Shared { with, schedule }) => {
            merge(&mut operator, json!({ "shared_with": with, "schedule": schedule }))
        }
        Some(Note::Apart { reason }) => merge(&mut operator, json!({ "apart": reason })),
        None => {}
    }
    operator
}

fn filter(report: &FilterReport) -> Value {
    let conditions = report.conditions.iter().map(|condition| {
        json!({
            "condition": condition.text, "tested": condition.tested,
            "pass_rate": condition.estimate.map(|estimate| estimate.pass_rate),
            "cost_ns": condition.estimate.map(|estimate| estimate.ns),
        })
    });
    json!({ "conditions": conditions.collect::<Vec<_>>(), "reorder_count": report.reorders })
}

fn join(plan: &JoinPlan, report: &JoinReport, layouts: Vec<&str>) -> Value {
    let stores = plan
        .inputs
        .iter()
        .zip(layouts).map(|(input, layout)| json!({ "input": input.name, "layout": layout, "indexes": input.keys, "bounded": input.bound.is_bounded, "bound": input.bound.reason }));
    let reorders = report.reorders.iter().map(|reorder| {
        json!({
            "cycle": reorder.cycle, "arriving": reorder.arriving, "route": reorder.route,
            "old_order": reorder.from, "new_order": reorder.to, "old_ns": reorder.from_ns, "new_ns": reorder.to_ns,
        })
    });
    let hot_keys = report.hot_keys.iter().map(|hot| json!({ "key": hot.key, "value": hot.value, "share": hot.share }));
    json!({
        "policy": report.policy.name(),
        "cycle": report.cycle,
        "not_fused": plan.split,
        "stores": stores.collect::<Vec<_>>(),
        "orders": report.routes.iter().map(route).collect::<Vec<_>>(),
        "reorders": reorders.collect::<Vec<_>>(),
        "hot_keys": hot_keys.collect::<Vec<_>>(),
    })
}

fn route(route: &RouteReport) -> Value {
    let probes = route.steps.iter().map(|step| {
        json!({
            "probed": step.probed, "key": step.key, "lookups": step.lookups,
            "match_rate": step.match_rate, "fan_out": step.fan_out, "keys": step.keys, "lookup_ns": step.lookup_ns,
        })
    });
    json!({
        "arriving": route.arriving,
        "route": route.name,
        "rows": route.rows,
        "probe_order": route.order(),
        "predicted_ns": route.predicted_ns,
        "measured_ns": route.measured_ns(),
        "as_written_ns": route.written_ns,
        "probing_ms": millis(route.probing),
        "tuning_ms": millis(route.tuning),
        "probes": probes.collect::<Vec<_>>(),
    })
}
