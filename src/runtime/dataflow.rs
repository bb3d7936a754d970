//! Builds one worker's share of a query's dataflow.
//!
//! A query that fails or is cancelled is not torn down. Its operators drop their state and their
//! capabilities and discard their input, and so the dataflow runs to its end by itself.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use timely::dataflow::channels::pact::{Exchange, ParallelizationContract, Pipeline};
use timely::dataflow::channels::pushers::Output;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::{Capability, Concat};
use timely::dataflow::{Scope, Stream};
use timely::progress::frontier::MutableAntichain;
use timely::progress::operate::FrontierInterest;
use timely::scheduling::Activator;
use timely::worker::Worker;

use super::control::Budget;
use super::parcel::Parcel;
use super::query::Query;
use crate::change::{ChangeBatch, ENDED, Epoch};
use crate::error::{Error, Result};
use crate::exec::Stateful;
use crate::exec::{Instance, Meter, Operator, Outlet, Routing, Transform, partition};
use crate::planner::NodeId;

/// How long an operator may keep its worker from the others, and from other queries.
const TURN: Duration = Duration::from_millis(1);

pub(super) type Edge<'s> = Stream<'s, Epoch, Vec<Parcel>>;

/// One worker's share of a plan node.
enum Share {
    Scan(usize),
    Union,
    Stateless(Arc<Transform>),
    Stateful(Routing, Box<dyn Operator>),
}

pub(super) struct Blueprint {
    query: Arc<Query>,
    shares: Vec<Share>,
}

/// A dataflow that a worker has built.
pub(super) struct Running {
    query: Arc<Query>,
    worker: usize,
    /// The operators that can be waiting for something other than input.
    activators: Vec<Activator>,
    alive: Weak<()>,
}

impl Running {
    /// Tells whether the dataflow still exists.
    pub(super) fn activate_if_woken(&self) -> bool {
        if self.query.control.take_wake(self.worker) {
            self.activators.iter().for_each(Activator::activate);
        }
        self.alive.strong_count() > 0
    }

    pub(super) fn cancel(&self) {
        self.query.cancel();
    }
}

/// Does `work` unless the query has stopped. An error or a panic stops the query.
pub(super) fn guarded<T>(query: &Query, work: impl FnOnce() -> Result<T>) -> Option<T> {
    if query.control.is_stopped() {
        return None;
    }
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)));
    outcome.map_err(|error| query.fail(error)).ok()
}

/// An operator's output.
pub(super) struct Port {
    output: Output<Epoch, Vec<Parcel>>,
    in_flight: Arc<Budget>,
    pub meter: Arc<Meter>,
}

impl Port {
    pub(super) fn new(output: Output<Epoch, Vec<Parcel>>, query: &Query, meter: &Arc<Meter>) -> Self {
        Self { output, in_flight: query.control.in_flight.clone(), meter: meter.clone() }
    }

    pub(super) fn send(&mut self, capability: &Capability<Epoch>, changes: ChangeBatch) {
        let lease = Some(Arc::new(self.in_flight.lease(changes.bytes())));
        self.pass_on(capability, Parcel { changes, worker: 0, lease });
    }

    fn pass_on(&mut self, capability: &Capability<Epoch>, parcel: Parcel) {
        if !parcel.changes.is_empty() {
            self.meter.rows_out.fetch_add(parcel.changes.len() as u64, Relaxed);
            self.output.activate().give(capability, &mut vec![parcel]);
        }
    }
}

impl Blueprint {
    pub(super) fn for_each_worker(query: &Arc<Query>, mut instances: Vec<Instance>, workers: usize) -> Vec<Self> {
        let share = |instance: &mut Instance| match instance {
            Instance::Scan(source) => Share::Scan(*source),
            Instance::Union => Share::Union,
            Instance::Stateless(transform) => Share::Stateless(transform.clone()),
            Instance::Stateful(Stateful { routing, shares, .. }) => Share::Stateful(routing.clone(), shares.remove(0)),
        };
        (0..workers).map(|_| Self { query: query.clone(), shares: instances.iter_mut().map(share).collect() }).collect()
    }

    pub(super) fn build(self, worker: &mut Worker) -> Running {
        let (Self { query, shares }, alive) = (self, Rc::new(()));
        let activators = worker.dataflow(|scope| {
            let (sources, activator) = super::source::sources(scope, &query);
            let mut wiring = Wiring { scope, query: &query, node: 0, activators: vec![activator] };
            let mut edges: Vec<Edge> = Vec::new();
            for ((node, meter), share) in query.plan.nodes.iter().zip(&query.meters).zip(shares) {
                let inputs = node.inputs.iter().map(|&input| edges[input].clone()).collect();
                wiring.node = edges.len();
                let edge = match share {
                    Share::Scan(source) => sources[source].clone(),
                    Share::Union => wiring.stateless(inputs, meter, |parcel| Ok(vec![parcel])),
                    Share::Stateless(transform) => wiring.stateless(inputs, meter, move |parcel| {
                        Ok(vec![Parcel { changes: transform.apply(parcel.changes)?, ..parcel }])
                    }),
                    Share::Stateful(routing, operator) => wiring.routed(inputs, meter, routing, operator),
                };
                edges.push(match query.plan.shareable.as_ref().is_ok_and(|join| join.node == wiring.node) {
                    true => edge.concat(sources[query.plan.sources.len()].clone()),
                    false => edge,
                });
            }
            edges.pop().into_iter().for_each(|result| wiring.sink(result, alive.clone()));
            wiring.activators
        });
        Running { query, worker: worker.index(), activators, alive: Rc::downgrade(&alive) }
    }
}

fn earliest(frontier: &MutableAntichain<Epoch>) -> Epoch {
    frontier.frontier().first().copied().unwrap_or(ENDED)
}

struct Wiring<'s, 'q> {
    scope: Scope<'s, Epoch>,
    query: &'q Arc<Query>,
    /// The one that is being built.
    node: NodeId,
    activators: Vec<Activator>,
}

impl<'s> Wiring<'s, '_> {
    fn stateless(
        &self,
        edges: Vec<Edge<'s>>,
        meter: &Arc<Meter>,
        apply: impl Fn(Parcel) -> Result<Vec<Parcel>> + 'static,
    ) -> Edge<'s> {
        let mut builder = OperatorBuilder::new("Stateless".into(), self.scope);
        let mut inputs: Vec<_> = edges.into_iter().map(|edge| builder.new_input(edge, Pipeline)).collect();
        (0..inputs.len()).for_each(|input| builder.set_notify_for(input, FrontierInterest::Never));
        let (output, edge) = builder.new_output();
        let (mut port, query) = (Port::new(output, self.query, meter), self.query.clone());
        builder.build(|_| {
            move |_| {
                for input in &mut inputs {
                    input.for_each(|stamp, parcels| {
                        let Some(capability) = stamp.retain_least(0) else { return };
                        for parcel in parcels.drain(..) {
                            port.meter.rows_in.fetch_add(parcel.changes.len() as u64, Relaxed);
                            let results =
                                guarded(&query, || port.meter.busy.time(|| apply(parcel))).into_iter().flatten();
                            results.for_each(|result| port.pass_on(&capability, result));
                        }
                    });
                }
            }
        });
        edge
    }

    fn routed(
        &mut self,
        edges: Vec<Edge<'s>>,
        meter: &Arc<Meter>,
        routing: Routing,
        operator: Box<dyn Operator>,
    ) -> Edge<'s> {
        let workers = self.scope.peers();
        match routing {
            Routing::ByKey(key) if workers > 1 => {
                let addressed = self.stateless(edges, &Arc::default(), move |parcel| {
                    let shares = partition(&parcel.changes, &key, workers)?.into_iter().enumerate();
                    Ok(shares
                        .map(|(worker, changes)| Parcel { changes, worker, lease: parcel.lease.clone() })
                        .collect())
                });
                self.stateful(
                    vec![addressed],
                    || Exchange::new(|parcel: &Parcel| parcel.worker as u64),
                    meter,
                    operator,
                )
            }
            Routing::FirstWorker if workers > 1 => {
                self.stateful(edges, || Exchange::new(|_: &Parcel| 0), meter, operator)
            }
            _ => self.stateful(edges, || Pipeline, meter, operator),
        }
    }

    fn stateful<P: ParallelizationContract<Epoch, Vec<Parcel>>>(
        &mut self,
        edges: Vec<Edge<'s>>,
        pact: impl Fn() -> P,
        meter: &Arc<Meter>,
        operator: Box<dyn Operator>,
    ) -> Edge<'s> {
        let mut builder = OperatorBuilder::new("Stateful".into(), self.scope);
        let mut inputs: Vec<_> = edges.into_iter().map(|edge| builder.new_input(edge, pact())).collect();
        let (output, edge) = builder.new_output();
        let (mut port, query) = (Port::new(output, self.query, meter), self.query.clone());
        let activator = self.scope.activator_for(builder.operator_info().address);
        self.activators.push(activator.clone());
        let (node, meter) = (self.node, meter.clone());
        builder.build(|mut capabilities| {
            let (mut live, alarm) = (capabilities.pop().map(|capability| (operator, capability)), Cell::new(None));
            move |frontiers| {
                let mut arrived = Vec::new();
                for (number, input) in inputs.iter_mut().enumerate() {
                    input.for_each(|stamp, parcels| {
                        let epoch = stamp.least().copied().unwrap_or(ENDED);
                        arrived.extend(parcels.drain(..).map(|parcel| (number, epoch, parcel.changes)));
                    });
                }
                live.take_if(|_| query.is_idle(node));
                let Some((operator, capability)) = &mut live else { return };
                let frontiers: Vec<Epoch> = frontiers.iter().map(earliest).collect();
                let needed = guarded(&query, || {
                    for (input, epoch, changes) in arrived {
                        port.meter.rows_in.fetch_add(changes.len() as u64, Relaxed);
                        meter.busy.time(|| operator.accept(input, epoch, changes))?;
                    }
                    let mut turn = Turn {
                        query: &query,
                        node,
                        port: &mut port,
                        capability,
                        activator: &activator,
                        alarm: &alarm,
                        started: Instant::now(),
                    };
                    meter.busy.time(|| operator.work(&frontiers, &mut turn))?;
                    query.account.check()?;
                    Ok(frontiers.iter().copied().chain(operator.unfinished()).min().unwrap_or(ENDED))
                });
                match needed {
                    Some(ENDED) | None => live = None,
                    Some(epoch) => capability.downgrade(&epoch),
                }
            }
        });
        edge
    }

    /// The sink is the last operator to end, so `alive` lasts as long as any other can need waking.
    fn sink(&self, result: Edge<'s>, alive: Rc<()>) {
        let mut builder = OperatorBuilder::new("Sink".into(), self.scope);
        let (mut input, query) = (builder.new_input(result, Pipeline), self.query.clone());
        builder.build(|_| {
            move |frontiers| {
                let _ = &alive;
                input.for_each(|stamp, parcels| {
                    let epoch = stamp.least().copied().unwrap_or(ENDED);
                    parcels
                        .drain(..)
                        .filter(|_| !query.control.is_stopped())
                        .for_each(|parcel| query.sink.accept(epoch, parcel, &query.account));
                });
                guarded(&query, || query.sink.advance(&query, earliest(&frontiers[0])));
            }
        });
    }
}

/// One turn of a stateful operator.
struct Turn<'a> {
    query: &'a Query,
    node: NodeId,
    port: &'a mut Port,
    capability: &'a Capability<Epoch>,
    activator: &'a Activator,
    alarm: &'a Cell<Option<Instant>>,
    started: Instant,
}

impl Outlet for Turn<'_> {
    fn emit(&mut self, epoch: Epoch, changes: ChangeBatch) {
        self.port.send(&self.capability.delayed(&epoch), changes);
    }

    fn should_yield(&mut self) -> bool {
        let is_over = self.started.elapsed() >= TURN;
        if is_over {
            self.activator.activate();
        }
        is_over
    }

    /// Output waits for the earlier epochs to pass the sink, or it would pile up in between.
    fn has_room(&mut self, epoch: Epoch) -> bool {
        epoch <= self.query.control.completed()
            && !self.query.control.in_flight.is_spent()
            && !self.query.is_held_back(self.node, epoch)
    }

    fn is_cancelled(&self) -> bool {
        self.query.control.is_stopped()
    }

    fn wake_peers(&self) {
        self.query.control.wake();
    }

    fn wake_after(&self, delay: Duration) {
        set_alarm(self.activator, self.alarm, Instant::now() + delay);
    }
}

/// Asks for a turn at `time`, unless `alarm` says that one will come before.
pub(super) fn set_alarm(activator: &Activator, alarm: &Cell<Option<Instant>>, time: Instant) {
    let now = Instant::now();
    if alarm.get().is_none_or(|alarm| alarm <= now || time < alarm) {
        alarm.set(Some(time));
        activator.activate_after(time.saturating_duration_since(now));
    }
}
