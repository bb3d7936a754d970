//! Makes a plan node's operator, with a share of it for each worker.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::epochwise::{EpochLogic, Epochwise};
use super::stateful::{Shares, StatefulOperator};
use super::{
    ErrorLog, Filter, JoinMonitor, Mesh, Meter, Operator, Routing, SharedJoinHandle, SharedJoins, TableScan, Timeline,
    Transform, Transitions, Wake,
};
use super::{aggregate, divide, join, limit, net, over, sort, timed, top_n, unnest, upsert};
use crate::catalog::Settings;
use crate::common::error::Result;
use crate::common::memory::Account;
use crate::plan::{AggregatePlan, MeshPlan, NodeId, Operation, Plan};
use crate::state::{Checkpointable, Frame, Frames, VersionedStore, frames_of};

/// A plan node, ready to be run by a number of workers.
pub enum Instance {
    Scan(usize),
    Union,
    Stateless(Arc<Transform>),
    Stateful(Stateful),
}

impl Instance {
    pub fn filter(&self) -> Option<Arc<Filter>> {
        match self {
            Self::Stateless(transform) if let Transform::Filter(filter) = &**transform => Some(filter.clone()),
            _ => None,
        }
    }
}

pub struct Stateful {
    pub routing: Routing,
    pub shares: Vec<Box<dyn Operator>>,
    pub handles: Vec<StateHandle>,
    pub monitor: Option<Arc<JoinMonitor>>,
    pub mesh: Option<Arc<Mesh>>,
    pub shared: Option<Weak<SharedJoinHandle>>,
    /// Where the transitions go of each source that it imports.
    pub importers: Vec<(usize, Weak<Transitions>)>,
}

/// State that a checkpoint saves.
#[derive(Clone)]
pub struct StateHandle {
    /// It is restored only into state of the same name.
    pub name: String,
    pub state: Arc<dyn Checkpointable>,
    pub holders: Holders,
}

/// Which nodes of a cluster have which rows of some state.
#[derive(Clone)]
pub enum Holders {
    Centre,
    /// Each has all, and the centre saves them.
    Copied,
    ByKey(Vec<usize>),
    Any,
}

impl Holders {
    pub fn is_divided(&self) -> bool {
        matches!(self, Self::ByKey(_) | Self::Any)
    }

    /// What one of so many nodes takes of all that was saved.
    pub fn share(&self, frames: Frames, (node, cores): (usize, usize)) -> Frames {
        match self.clone() {
            Self::Centre if node > 0 => frames_of(Vec::new()),
            Self::Centre | Self::Copied => frames,
            Self::Any => Box::new(
                frames
                    .enumerate()
                    .filter(move |(at, frame)| at % cores == node || frame.is_err())
                    .map(|(_, frame)| frame),
            ),
            Self::ByKey(key) => Box::new(frames.map(move |frame| {
                let (kind, changes) = frame?.into_rows()?;
                Ok(Frame::Rows(kind, divide(&changes, &key, cores)?.swap_remove(node)))
            })),
        }
    }
}

impl StateHandle {
    /// An operator's, which is named after its node.
    pub(super) fn unnamed(state: Arc<dyn Checkpointable>) -> Self {
        Self::central(String::new(), state)
    }

    pub fn central(name: String, state: Arc<dyn Checkpointable>) -> Self {
        Self { name, state, holders: Holders::Centre }
    }
}

/// Treats some of a source's rows as bad records, for a fault in this column. It is an error unless they may be skipped,
/// or may stay, and it tells whether they are skipped.
pub type RejectRows =
    Arc<dyn Fn(&arrow::array::RecordBatch, Option<usize>, &crate::common::error::Error) -> Result<bool> + Send + Sync>;

/// Where one node is to run.
pub struct Site<'a> {
    /// The query's number.
    pub query: u64,
    pub wake: &'a Wake,
    pub shared_joins: &'a SharedJoins,
    pub settings: &'a Settings,
    pub workers: usize,
    /// Whether its first worker is the first of all.
    pub is_centre: bool,
    pub meter: &'a Arc<Meter>,
    pub timeline: &'a Arc<Timeline>,
    pub account: Account,
    pub errors: &'a Arc<ErrorLog>,
    /// Whether checkpoints will save its state.
    pub is_saved: bool,
    pub open_table: &'a dyn Fn(&MeshPlan) -> Result<Box<dyn TableScan>>,
    /// That of a source that is imported.
    pub store_of: &'a dyn Fn(usize) -> Option<Arc<VersionedStore>>,
    /// If it takes Debezium's events from a source.
    pub reject: Option<RejectRows>,
}

impl Stateful {
    pub(super) fn of<O: Operator + 'static>(routing: Routing, shares: impl IntoIterator<Item = O>) -> Self {
        let shares = shares.into_iter().map(|share| Box::new(share) as Box<dyn Operator>).collect();
        Self { routing, shares, handles: Vec::new(), monitor: None, mesh: None, shared: None, importers: Vec::new() }
    }
}

impl Site<'_> {
    fn each<L: EpochLogic>(&self, logic: impl Fn(usize) -> Result<L>) -> Result<Vec<Epochwise<L>>> {
        (0..self.workers).map(|worker| Ok(Epochwise::new(logic(worker)?, self))).collect()
    }

    /// An operator that has nothing left at the end of an epoch, or runs only in a query that ends.
    fn fleeting<L: EpochLogic + 'static>(&self, routing: Routing, logic: impl Fn() -> L) -> Result<Stateful> {
        Ok(Stateful::of(routing, self.each(|_| Ok(logic()))?))
    }

    fn stateful<L: StatefulOperator + 'static>(
        &self,
        routing: Routing,
        logic: impl Fn(usize) -> Result<L>,
    ) -> Result<Stateful> {
        let shares: Vec<_> = self.each(logic)?.into_iter().map(|share| Arc::new(Mutex::new(share))).collect();
        let state = Shares { routing: routing.clone(), shares: shares.iter().map(Arc::downgrade).collect() };
        let holders = match &routing {
            Routing::Anywhere => Holders::Any,
            Routing::FirstWorker => Holders::Centre,
            Routing::ByKey(key) => Holders::ByKey(key.clone()),
        };
        Ok(Stateful {
            handles: vec![StateHandle { holders, ..StateHandle::unnamed(Arc::new(state)) }],
            ..Stateful::of(routing, shares)
        })
    }
}

pub fn instantiate(plan: &Plan, id: NodeId, site: &Site) -> Result<Instance> {
    let node = &plan.nodes[id];
    let (input, schema) = (node.inputs.first().map_or(node, |&input| &plan.nodes[input]), &node.schema);
    let batch_rows = site.settings.batch_rows;
    let stateful = match &node.operation {
        Operation::Scan(source) => return Ok(Instance::Scan(*source)),
        Operation::Union => return Ok(Instance::Union),
        Operation::Filter(_) | Operation::Project(_) | Operation::Repeat | Operation::Versions => {
            return Transform::of(node, site).map(|transform| Instance::Stateless(Arc::new(transform)));
        }
        Operation::Hold(threshold) => {
            site.stateful(Routing::Anywhere, |_| Ok(timed::Delay::new(*threshold, timed::Passing::Gives, batch_rows)))
        }
        Operation::Age(threshold, emit) => site.stateful(Routing::Anywhere, |_| {
            Ok(timed::Delay::new(*threshold, timed::Passing::Retracts(*emit), batch_rows))
        }),
        Operation::Stamp { clock, renews, ticks } => {
            site.fleeting(Routing::Anywhere, || timed::Stamp::new(*clock, *renews, *ticks, schema))
        }
        Operation::DropLate(plan) => {
            site.fleeting(Routing::Anywhere, || timed::DropLate::new(plan, &input.schema, schema))
        }
        Operation::Replace(plan) => {
            let routing = match &plan.keys[..] {
                [only] => Routing::by(only.index.parts.iter().map(|&(column, _)| column).collect()),
                _ => Routing::FirstWorker,
            };
            site.stateful(routing, |_| timed::Replace::new(plan, schema, &site.account))
        }
        Operation::Number(numbering) => site.stateful(Routing::FirstWorker, |_| {
            Ok(timed::Number::new(*numbering, id, site.timeline, schema, batch_rows))
        }),
        Operation::Spread => site.fleeting(Routing::Anywhere, || timed::Spread::new(schema, batch_rows)),
        Operation::MultiJoin(join) => {
            let imports = node.inputs.iter().map(|&input| plan.import_at(input)).collect();
            join::instantiate(join, imports, plan.continuous, site)
        }
        Operation::MeshJoin(join) => Mesh::instantiate(join, &input.schema, site),
        Operation::Aggregate(plan @ AggregatePlan { has_panes: true, closing: Some(closing), .. }) => site
            .stateful(Routing::by((0..plan.keys - 1).collect()), |_| {
                aggregate::Panes::new(plan, *closing, input, schema, site)
            }),
        Operation::Aggregate(plan) => site.stateful(Routing::by((0..plan.keys).collect()), |worker| {
            aggregate::Aggregate::new(plan, input, schema, site, site.is_centre && worker == 0)
        }),
        Operation::TopN(plan) => {
            site.stateful(Routing::by(plan.partition.clone()), |_| top_n::TopN::new(plan, input, schema, batch_rows))
        }
        Operation::Over(plan) => {
            site.stateful(Routing::by(plan.partition.clone()), |_| over::Over::new(plan, input, schema, site))
        }
        Operation::Sessions(plan) => site.stateful(Routing::by(plan.keys.clone()), |_| {
            timed::Sessions::new(plan, &input.schema, schema, batch_rows)
        }),
        Operation::Unnest(plan) => site.fleeting(Routing::Anywhere, || unnest::Unnest::new(*plan, schema, batch_rows)),
        Operation::Sort(keys) => site.fleeting(Routing::FirstWorker, || sort::Sort::new(keys, batch_rows)),
        Operation::Limit { skip, fetch } => {
            site.stateful(Routing::FirstWorker, |_| Ok(limit::Limit::new(*skip, *fetch)))
        }
        Operation::InOrder => site.fleeting(Routing::FirstWorker, sort::InOrder::default),
        Operation::Upsert { key, emit, fills_unavailable, expiry } => {
            let routed = if key.is_empty() { (0..schema.fields().len()).collect() } else { key.clone() };
            site.stateful(Routing::by(routed), |_| {
                upsert::Upsert::new(schema, key, *emit, *fills_unavailable, *expiry, site)
            })
        }
        Operation::Net { retractions_first } => {
            let shared = net::Net::new(*retractions_first, &site.account);
            Ok(Stateful::of(Routing::Anywhere, (0..site.workers).map(|_| shared.share())))
        }
    };
    let mut stateful = stateful?;
    for (piece, handle) in stateful.handles.iter_mut().enumerate() {
        handle.name = node.state_id.piece(piece);
    }
    Ok(Instance::Stateful(stateful))
}
