//! Turns each input's ttl into conditions of its join: a row matches only those that come within its lifetime.
//!
//! So a result does not depend on when the row is in fact removed.

use super::join_plan::Role;
use super::rel::{ColumnId, Columns, JoinGraph, Lifetime, Op, Rel};
use super::time_expr::scaled;
use crate::time::Scale;
use crate::types::TIMESTAMP;

/// The clock bounds nothing in a query that ends, whose result would otherwise depend on its speed.
pub(super) fn apply(graph: &mut JoinGraph, inputs: &[Rel], columns: &mut Columns, continuous: bool) {
    let is_versions = |input: &Rel| matches!(input.core().op, Op::Versions(..));
    let ttls: Vec<Option<i64>> = inputs.iter().map(|input| input.ttl().filter(|_| !is_versions(input))).collect();
    let times: Vec<Option<ColumnId>> =
        inputs.iter().map(|input| input.event_time().filter(|_| !is_versions(input))).collect();
    let uses_clock = continuous && ttls.iter().zip(&times).any(|(ttl, time)| ttl.is_some() && time.is_none());
    for (at, input) in inputs.iter().enumerate() {
        let stamp = (uses_clock && !is_versions(input)).then(|| columns.add("arrived", TIMESTAMP));
        stamp.inspect(|&stamp| columns[stamp].table = input.core().name.clone());
        let lifetime = ttls[at].zip(times[at].or(stamp)).map(|(ttl, time)| Lifetime { time, ttl });
        let own = &mut graph.timing[at];
        (own.stamp, own.lifetime, own.event_time) = (stamp, lifetime, times[at]);
    }
    let JoinGraph { branches, timing, .. } = graph;
    for (owner, Lifetime { time, ttl }) in
        timing.iter().enumerate().filter_map(|(at, input)| Some((at, input.lifetime?)))
    {
        for (other, its_time) in
            timing.iter().enumerate().filter_map(|(at, input)| Some((at, input.time_like(&timing[owner])?)))
        {
            let condition = its_time.expr().lt_eq(scaled(time.expr(), Scale::Shift(ttl), &columns[its_time].data_type));
            for branch in branches.iter_mut().filter(|_| other != owner) {
                let conditions = match [owner, other].map(|input| branch.parts[input].0 == Role::Inner) {
                    [true, true] => &mut branch.filter,
                    [false, true] => &mut branch.parts[owner].1,
                    [true, false] => &mut branch.parts[other].1,
                    [false, false] => continue,
                };
                conditions.residual.push(condition.clone());
                conditions.from_ttl += 1;
            }
        }
    }
}
