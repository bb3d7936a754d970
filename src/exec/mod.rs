//! Operators. They are synchronous and know nothing of threads, channels or files.

mod aggregate;
mod epochwise;
mod join;
mod limit;
mod net;
mod predicate;
mod sort;
mod timed;
mod timeline;
mod top_n;
mod transform;
mod unavailable;
mod upsert;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::catalog::Settings;
use crate::change::{ChangeBatch, Epoch};
use crate::error::Result;
use crate::planner::{AggregatePlan, NodeId, Operation, Plan};
use epochwise::{EpochLogic, Epochwise};
pub use join::{JoinMonitor, JoinReport, RouteReport, StepReport};
pub use timeline::Timeline;
pub use transform::{Transform, partition};

/// Where an operator's output goes, and what it may ask of whoever runs it.
pub trait Outlet {
    fn emit(&mut self, epoch: Epoch, changes: ChangeBatch);
    /// Whether this turn's time is up. If so, the operator gets another turn soon.
    fn should_yield(&mut self) -> bool;
    /// Whether output for `epoch` is wanted now. If not, the operator gets a turn once it may be.
    fn has_room(&mut self, epoch: Epoch) -> bool;
    fn is_cancelled(&self) -> bool;
    /// Gives the same operator a turn on the other workers.
    fn wake_peers(&self);
}

/// One worker's share of a stateful operator.
pub trait Operator: Send {
    fn accept(&mut self, input: usize, epoch: Epoch, changes: ChangeBatch) -> Result<()>;
    /// Takes a turn. Each frontier is the earliest epoch that an input may still deliver.
    fn work(&mut self, frontiers: &[Epoch], outlet: &mut dyn Outlet) -> Result<()>;
    /// The earliest epoch for which it has yet to give all its output.
    fn unfinished(&self) -> Option<Epoch>;
}

/// Which worker an operator's input must go to.
#[derive(Clone, Debug)]
pub enum Routing {
    Anywhere,
    FirstWorker,
    ByKey(Vec<usize>),
}

impl Routing {
    fn by(key: Vec<usize>) -> Self {
        if key.is_empty() { Self::FirstWorker } else { Self::ByKey(key) }
    }
}

/// What one plan node has done, summed over workers.
#[derive(Default)]
pub struct Meter {
    pub rows_in: AtomicU64,
    pub rows_out: AtomicU64,
    pub state_rows: AtomicU64,
    pub state_bytes: AtomicU64,
    /// Deletes of rows that were never there.
    pub dropped: AtomicU64,
}

#[derive(Clone, Copy, Default)]
struct StateSize {
    rows: usize,
    bytes: usize,
}

impl Meter {
    /// Replaces one worker's share of the state.
    fn resize(&self, from: StateSize, to: StateSize) {
        self.state_rows.fetch_add((to.rows as u64).wrapping_sub(from.rows as u64), Relaxed);
        self.state_bytes.fetch_add((to.bytes as u64).wrapping_sub(from.bytes as u64), Relaxed);
    }
}

/// A plan node, ready to be run by a number of workers.
pub enum Instance {
    Scan(usize),
    Union,
    Stateless(Arc<Transform>),
    Stateful { routing: Routing, shares: Vec<Box<dyn Operator>>, monitor: Option<Arc<JoinMonitor>> },
}

impl Instance {
    pub fn monitor(&self) -> Option<Arc<JoinMonitor>> {
        match self {
            Self::Stateful { monitor, .. } => monitor.clone(),
            _ => None,
        }
    }
}

/// Makes each worker's share of an operator.
struct Shares<'a> {
    workers: usize,
    meter: &'a Arc<Meter>,
    timeline: &'a Arc<Timeline>,
}

impl Shares<'_> {
    fn of<O: Operator + 'static>(&self, routing: Routing, share: impl Fn(usize) -> Result<O>) -> Result<Instance> {
        let shares = (0..self.workers).map(|worker| Ok(Box::new(share(worker)?) as Box<dyn Operator>));
        Ok(Instance::Stateful { routing, shares: shares.collect::<Result<_>>()?, monitor: None })
    }

    fn epochwise<L: EpochLogic + 'static>(
        &self,
        routing: Routing,
        logic: impl Fn(usize) -> Result<L>,
    ) -> Result<Instance> {
        self.of(routing, |worker| Ok(Epochwise::new(logic(worker)?, self.meter, self.timeline)))
    }
}

pub fn instantiate(
    plan: &Plan,
    id: NodeId,
    settings: &Settings,
    workers: usize,
    meter: &Arc<Meter>,
    timeline: &Arc<Timeline>,
) -> Result<Instance> {
    let node = &plan.nodes[id];
    let input = node.inputs.first().map_or(node, |&input| &plan.nodes[input]);
    let stateless = |transform| Ok(Instance::Stateless(Arc::new(transform)));
    let (batch_rows, each) = (settings.batch_rows, Shares { workers, meter, timeline });
    match &node.operation {
        Operation::Scan(source) => Ok(Instance::Scan(*source)),
        Operation::Union => Ok(Instance::Union),
        Operation::Filter(predicate) => stateless(Transform::Filter(predicate.clone())),
        Operation::Project(expressions) => stateless(Transform::Project(expressions.clone(), node.schema.clone())),
        Operation::Repeat => stateless(Transform::Repeat),
        Operation::Versions => stateless(Transform::Versions(node.schema.clone())),
        Operation::Hold(threshold) => {
            each.epochwise(Routing::Anywhere, |_| Ok(timed::Hold::new(*threshold, batch_rows)))
        }
        Operation::Age(threshold, emit) => {
            each.epochwise(Routing::Anywhere, |_| Ok(timed::Age::new(*threshold, *emit, batch_rows)))
        }
        Operation::Stamp { renews } => {
            each.epochwise(Routing::Anywhere, |_| Ok(timed::Stamp::new(*renews, &node.schema)))
        }
        Operation::Number(numbering) => each.epochwise(Routing::FirstWorker, |_| {
            Ok(timed::Number::new(*numbering, id, timeline, &node.schema, batch_rows))
        }),
        Operation::Spread => each.epochwise(Routing::Anywhere, |_| Ok(timed::Spread::new(&node.schema, batch_rows))),
        Operation::MultiJoin(join) => {
            let (shares, monitor) = join::instantiate(join, settings, workers, meter, timeline)?;
            Ok(Instance::Stateful { routing: Routing::Anywhere, shares, monitor: Some(monitor) })
        }
        Operation::Aggregate(plan @ AggregatePlan { has_panes: true, closing: Some(closing), .. }) => each
            .epochwise(Routing::by((0..plan.keys - 1).collect()), |_| {
                aggregate::Panes::new(plan, *closing, input, &node.schema, batch_rows)
            }),
        Operation::Aggregate(plan) => each.epochwise(Routing::by((0..plan.keys).collect()), |worker| {
            aggregate::Aggregate::new(plan, input, &node.schema, batch_rows, worker)
        }),
        Operation::TopN(plan) => each.epochwise(Routing::by(plan.partition.clone()), |_| {
            top_n::TopN::new(plan, input, &node.schema, batch_rows)
        }),
        Operation::Sort(keys) => each.epochwise(Routing::FirstWorker, |_| Ok(sort::Sort::new(keys, batch_rows))),
        Operation::Limit { skip, fetch } => {
            each.epochwise(Routing::FirstWorker, |_| Ok(limit::Limit::new(*skip, *fetch)))
        }
        Operation::InOrder => each.epochwise(Routing::FirstWorker, |_| Ok(sort::InOrder::default())),
        Operation::Upsert { key, emit, fills_unavailable, expiry } => {
            let routed = if key.is_empty() { (0..node.schema.fields().len()).collect() } else { key.clone() };
            each.epochwise(Routing::by(routed), |_| {
                upsert::Upsert::new(&node.schema, key, *emit, *fills_unavailable, *expiry, meter)
            })
        }
        Operation::Net { retractions_first } => {
            let shared = net::Net::new(*retractions_first);
            each.of(Routing::Anywhere, |_| Ok(shared.share()))
        }
    }
}
