//! Has a standing query read a keyed live stream from the rows that are kept of it, and match no upserts of its own.
//!
//! The query is planned on the stream, so its key and its types are known. The source is then exchanged, and the
//! `Upsert` above it passes rows through.

use std::sync::Arc;

use crate::catalog::Relation;
use crate::common::error::Result;
use crate::plan::{Expression, Lateness, NodeId, Operation, Plan, Source};

/// The source whose upserts a node matches, if kept rows would give the same.
fn exchangeable(plan: &Plan, node: NodeId, uses_time: bool) -> Option<usize> {
    let Operation::Upsert { expiry: None, .. } = plan.nodes[node].operation else { return None };
    let Operation::Scan(source) = plan.nodes[plan.nodes[node].inputs[0]].operation else { return None };
    let Source::Relation { relation, pace: None, lateness: Lateness::Keep, .. } = &plan.sources[source] else {
        return None;
    };
    (relation.keeps_rows() && !(uses_time && relation.timing.event_time.is_some())).then_some(source)
}

/// `rows_of` gives the view that keeps a stream's rows, if these of its columns can be read there.
pub fn read_stream_rows(
    plan: &mut Plan,
    mut rows_of: impl FnMut(&Arc<Relation>, &[usize]) -> Result<Option<Arc<Relation>>>,
) -> Result<()> {
    if !plan.reads().any(|(relation, _)| relation.keeps_rows()) {
        return Ok(());
    }
    let uses_time = plan.uses_marks()?;
    for node in 0..plan.nodes.len() {
        let Some(source) = exchangeable(plan, node, uses_time) else { continue };
        let Source::Relation { relation, columns, .. } = &mut plan.sources[source] else { continue };
        let Some(rows) = rows_of(relation, columns)? else { continue };
        plan.depends_on.push(rows.name.clone());
        let described = rows.describe();
        *relation = rows;

        let upsert = &mut plan.nodes[node];
        let fields = upsert.schema.fields();
        let values = fields.iter().enumerate().map(|(at, field)| Expression::column(at, field.data_type().clone()));
        upsert.operation = Operation::Project(values.collect());
        upsert.detail = format!("the stream's kept rows, {}", upsert.detail);
        upsert.bound = None;
        let scan = upsert.inputs[0];
        plan.nodes[scan].retracts = true;
        plan.nodes[scan].detail = described;
    }
    plan.name_state()
}
