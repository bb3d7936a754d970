//! Turns each input's ttl into conditions of its join: a row matches only those that come within its lifetime.
//!
//! So a result does not depend on when the row is in fact removed.

use crate::common::error::{Error, Result};
use crate::plan::{Function, Matching, Role};
use crate::planner::expr::columns_in;
use crate::planner::rel::{ColumnId, Columns, JoinGraph, Lifetime, Op, Rel};
use crate::planner::time::expr::scaled;
use crate::repr::time::Scale;
use crate::repr::types::TIMESTAMP;

/// Refuses a hint on anything but what a join stores.
pub fn check_hints(rel: &Rel, is_stored: bool) -> Result<()> {
    let unused = |hint: &str| {
        Error::new(format!("{hint} names `{}`, which no join reads", rel.name.as_deref().unwrap_or("a subquery")))
    };
    if rel.ttl.is_some() && !is_stored {
        return Err(unused("STATE_TTL").help("a ttl bounds only joins; to bound an aggregate, use a window or RECENT"));
    }
    if rel.is_copied && !is_stored {
        return Err(unused(crate::planner::join::division::HINT));
    }
    let passes_on =
        !matches!(rel.op, Op::Aggregate { .. } | Op::TopN(_) | Op::Limit { .. } | Op::Over(_) | Op::Sessions(_));
    rel.inputs.iter().try_for_each(|input| check_hints(input, matches!(rel.op, Op::Join(..)) || is_stored && passes_on))
}

/// The clock bounds nothing in a query that ends, whose result would otherwise depend on its speed.
pub fn apply(graph: &mut JoinGraph, inputs: &[Rel], columns: &mut Columns, continuous: bool) {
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
                let mut condition = condition.clone();
                let conditions = match [owner, other].map(|input| branch.parts[input].0 == Role::Inner) {
                    [true, true] => &mut branch.filter,
                    [false, true] => &mut branch.parts[owner].1,
                    [true, false] => &mut branch.parts[other].1,
                    [false, false] => {
                        let (earlier, its_own) = if owner < other { (owner, time) } else { (other, its_time) };
                        let (read, on) = (inputs[earlier].columns(), &mut branch.parts[owner.max(other)].1);
                        let equated = on.equalities.iter().filter(|key| read.contains(&key.1)).map(|key| key.2);
                        let written = &on.residual[..on.residual.len() - on.from_ttl];
                        match equated.min_by_key(|matching| *matching != Matching::Equal) {
                            Some(Matching::Equal) => {}
                            None if columns_in(written).is_disjoint(&read) => continue,
                            _ => condition = condition.or(its_own.expr().is(Function::IsNull)),
                        }
                        on
                    }
                };
                conditions.residual.push(condition);
                conditions.from_ttl += 1;
            }
        }
    }
}
