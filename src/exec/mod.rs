//! Operators. They are synchronous and know nothing of threads, channels or files.

mod aggregate;
mod epochwise;
mod join;
mod limit;
mod net;
mod predicate;
mod sort;
mod top_n;
mod transform;
mod unavailable;
mod upsert;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::catalog::Settings;
use crate::change::{ChangeBatch, Epoch};
use crate::error::Result;
use crate::planner::{Node, Operation, Plan};
use epochwise::Epochwise;
pub use join::{JoinMonitor, JoinReport, RouteReport, StepReport};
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

pub fn instantiate(
    plan: &Plan,
    node: &Node,
    settings: &Settings,
    workers: usize,
    meter: &Arc<Meter>,
) -> Result<Instance> {
    fn stateful<O: Operator + 'static>(
        routing: Routing,
        workers: usize,
        share: impl Fn(usize) -> Result<O>,
    ) -> Result<Instance> {
        let shares = (0..workers).map(|worker| Ok(Box::new(share(worker)?) as Box<dyn Operator>));
        Ok(Instance::Stateful { routing, shares: shares.collect::<Result<_>>()?, monitor: None })
    }
    let input = node.inputs.first().map_or(node, |&input| &plan.nodes[input]);
    let stateless = |transform| Ok(Instance::Stateless(Arc::new(transform)));
    let batch_rows = settings.batch_rows;
    match &node.operation {
        Operation::Scan(source) => Ok(Instance::Scan(*source)),
        Operation::Union => Ok(Instance::Union),
        Operation::Filter(predicate) => stateless(Transform::Filter(predicate.clone())),
        Operation::Project(expressions) => stateless(Transform::Project(expressions.clone(), node.schema.clone())),
        Operation::Repeat => stateless(Transform::Repeat),
        Operation::MultiJoin(join) => {
            let (shares, monitor) = join::instantiate(join, settings, workers, meter)?;
            Ok(Instance::Stateful { routing: Routing::Anywhere, shares, monitor: Some(monitor) })
        }
        Operation::Aggregate(plan) => stateful(Routing::by((0..plan.keys).collect()), workers, |worker| {
            let groups = aggregate::Aggregate::new(plan, input, &node.schema, batch_rows, worker)?;
            Ok(Epochwise::new(groups, meter))
        }),
        Operation::TopN(plan) => stateful(Routing::by(plan.partition.clone()), workers, |_| {
            Ok(Epochwise::new(top_n::TopN::new(plan, input, &node.schema, batch_rows)?, meter))
        }),
        Operation::Sort(keys) => {
            stateful(Routing::FirstWorker, workers, |_| Ok(Epochwise::new(sort::Sort::new(keys, batch_rows), meter)))
        }
        Operation::Limit { skip, fetch } => {
            stateful(Routing::FirstWorker, workers, |_| Ok(Epochwise::new(limit::Limit::new(*skip, *fetch), meter)))
        }
        Operation::InOrder => {
            stateful(Routing::FirstWorker, workers, |_| Ok(Epochwise::new(sort::InOrder::default(), meter)))
        }
        Operation::Upsert { key, emit, fills_unavailable } => {
            let routed = if key.is_empty() { (0..node.schema.fields().len()).collect() } else { key.clone() };
            stateful(Routing::by(routed), workers, |_| {
                Ok(Epochwise::new(upsert::Upsert::new(&node.schema, key, *emit, *fills_unavailable, meter)?, meter))
            })
        }
        Operation::Net { retractions_first } => {
            let shared = net::Net::new(*retractions_first);
            stateful(Routing::Anywhere, workers, |_| Ok(shared.share()))
        }
    }
}
