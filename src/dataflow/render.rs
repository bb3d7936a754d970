//! Builds one worker's share of a query's dataflow.
//!
//! A query that fails or is cancelled is not torn down. Its operators drop their state and their
//! capabilities and discard their input, and so the dataflow runs to its end by itself.

use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use timely::dataflow::channels::pact::{ParallelizationContract, Pipeline};
use timely::dataflow::channels::pushers::Output;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::{Scope, Stream};
use timely::progress::frontier::MutableAntichain;
use timely::progress::operate::FrontierInterest;
use timely::scheduling::Activator;
use timely::worker::Worker;

use super::aside::Sleepers;
use super::control::Budget;
use super::evaluating::Evaluation;
use super::message::Message;
use super::query::Query;
use super::stateful::{Arrivals, Runner};
use crate::common::error::Result;
use crate::common::thread::catching_panics;
use crate::exec::{Instance, Meter, Operator, Provenance, Routing, RowErrors, Stateful, Transform};
use crate::plan::NodeId;
use crate::repr::change::{ChangeBatch, ENDED, Epoch};

pub(super) type Edge<'s> = Stream<'s, Epoch, Vec<Message>>;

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
    sleepers: Sleepers,
    alive: Weak<()>,
}

impl Running {
    /// Tells whether the dataflow still exists.
    pub(super) fn activate_if_woken(&self) -> bool {
        if self.query.control.take_wake(self.worker) {
            self.activators.iter().for_each(Activator::activate);
            self.sleepers.wake();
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
    query.control.work.enter(|| catching_panics(work)).map_err(|error| query.fail(error)).ok()
}

/// An operator's output.
pub(super) struct Port {
    output: Output<Epoch, Vec<Message>>,
    in_flight: Arc<Budget>,
    pub meter: Arc<Meter>,
}

impl Port {
    pub(super) fn new(output: Output<Epoch, Vec<Message>>, query: &Query, meter: &Arc<Meter>) -> Self {
        Self { output, in_flight: query.control.in_flight.clone(), meter: meter.clone() }
    }

    pub(super) fn send(&mut self, capability: &Capability<Epoch>, changes: ChangeBatch) {
        self.send_traced(capability, changes, None);
    }

    pub(super) fn send_traced(
        &mut self,
        capability: &Capability<Epoch>,
        changes: ChangeBatch,
        provenance: Option<Arc<[Provenance]>>,
    ) {
        if !changes.is_empty() {
            self.meter.rows_out.fetch_add(changes.len() as u64, Relaxed);
            let lease = Some(Arc::new(self.in_flight.lease(changes.bytes())));
            self.output.activate().give(capability, &mut vec![Message { changes, lease, itinerary: None, provenance }]);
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

    /// `own` is the worker's number in its process.
    pub(super) fn build(self, worker: &mut Worker, own: usize) -> Running {
        let (Self { query, shares }, alive) = (self, Rc::new(()));
        let sleepers = Sleepers::default();
        let activators = worker.dataflow(|scope| {
            let (sources, activator) = super::source::sources(scope, &query);
            let mut wiring = Wiring {
                scope,
                query: &query,
                node: 0,
                worker: own,
                activators: vec![activator],
                sleepers: sleepers.clone(),
            };
            let mut edges: Vec<Edge> = Vec::new();
            for (node, share) in query.plan.nodes.iter().zip(shares) {
                let inputs: Vec<Edge> = node.inputs.iter().map(|&input| edges[input].clone()).collect();
                wiring.node = edges.len();
                let edge = match share {
                    Share::Scan(source) => sources[source].clone(),
                    Share::Union => {
                        let inputs = wiring.brought_in(inputs);
                        wiring.union(inputs)
                    }
                    Share::Stateless(transform) => match &*transform {
                        Transform::Filter(filter) if !wiring.hops().is_empty() => {
                            wiring.placed(inputs[0].clone(), filter)
                        }
                        _ => wiring.transformed(inputs[0].clone(), transform),
                    },
                    Share::Stateful(routing, operator) => {
                        let inputs = wiring.routed(inputs, &routing);
                        wiring.stateful(inputs, operator)
                    }
                };
                edges.push(edge);
            }
            if let Some(result) = edges.pop() {
                let gathered = wiring.gathered(result.clone());
                let errors = wiring.gathered_errors(result);
                wiring.sink(gathered, errors, alive.clone());
            }
            wiring.activators
        });
        Running { query, worker: own, activators, sleepers, alive: Rc::downgrade(&alive) }
    }
}

fn earliest(frontier: &MutableAntichain<Epoch>) -> Epoch {
    frontier.frontier().first().copied().unwrap_or(ENDED)
}

pub(super) struct Wiring<'s, 'q> {
    pub scope: Scope<'s, Epoch>,
    pub query: &'q Arc<Query>,
    /// The one that is being built. Past the last, it is the way to the sink.
    pub node: NodeId,
    /// Its number in its process.
    pub worker: usize,
    activators: Vec<Activator>,
    pub sleepers: Sleepers,
}

impl<'s> Wiring<'s, '_> {
    pub(super) fn meter(&self) -> Arc<Meter> {
        self.query.meters.get(self.node).unwrap_or(&self.query.gathering).clone()
    }

    /// An operator that turns each thing into others at once. Its time counts for the node that is being built.
    pub(super) fn relay<A: 'static, B: Clone + 'static, P: ParallelizationContract<Epoch, Vec<A>>>(
        &mut self,
        streams: Vec<Stream<'s, Epoch, Vec<A>>>,
        pact: impl Fn() -> P,
        apply: impl Fn(A, &Query, &Meter) -> Result<Vec<B>> + 'static,
    ) -> Stream<'s, Epoch, Vec<B>> {
        let mut builder = OperatorBuilder::new("Stateless".into(), self.scope);
        let mut inputs: Vec<_> = streams.into_iter().map(|stream| builder.new_input(stream, pact())).collect();
        (0..inputs.len()).for_each(|input| builder.set_notify_for(input, FrontierInterest::Never));
        let ((mut output, stream), query, meter) = (builder.new_output(), self.query.clone(), self.meter());
        if query.control.holds_on.load(SeqCst) {
            self.activators.push(self.scope.activator_for(builder.operator_info().address));
        }
        builder.build(|_| {
            let mut unfinished = Vec::new();
            move |_| {
                for input in &mut inputs {
                    input.for_each(|stamp, things| {
                        let Some(capability) = stamp.retain_least(0) else { return };
                        for thing in things.drain(..) {
                            match guarded(&query, || meter.busy.time(|| apply(thing, &query, &meter))) {
                                Some(results) => results
                                    .into_iter()
                                    .for_each(|result| output.activate().give(&capability, &mut vec![result])),
                                None => unfinished.push(capability.clone()),
                            }
                        }
                    });
                }
                if !query.control.holds_on.load(SeqCst) {
                    unfinished.clear();
                }
            }
        });
        stream
    }

    fn union(&mut self, edges: Vec<Edge<'s>>) -> Edge<'s> {
        self.relay(
            edges,
            || Pipeline,
            |message: Message, _, meter| {
                meter.rows_in.fetch_add(message.changes.len() as u64, Relaxed);
                meter.rows_out.fetch_add(message.changes.len() as u64, Relaxed);
                Ok(vec![message])
            },
        )
    }

    fn transformed(&mut self, edge: Edge<'s>, transform: Arc<Transform>) -> Edge<'s> {
        let builds = transform.builds();
        let apply = move |message: Message, errors: &mut RowErrors| {
            Ok(Message { changes: transform.apply(message.changes, errors)?, ..message })
        };
        self.evaluating(edge, Evaluation { apply: Box::new(apply), builds, counts_input: true, counts_output: true })
    }

    pub(super) fn stateful(&mut self, edges: Vec<Edge<'s>>, operator: Box<dyn Operator>) -> Edge<'s> {
        let (mut builder, meter) = (OperatorBuilder::new("Stateful".into(), self.scope), &self.meter());
        let mut inputs: Vec<_> = edges.into_iter().map(|edge| builder.new_input(edge, Pipeline)).collect();
        let (output, edge) = builder.new_output();
        let port = Port::new(output, self.query, meter);
        let activator = self.scope.activator_for(builder.operator_info().address);
        self.activators.push(activator.clone());
        let (query, node) = (self.query.clone(), self.node);
        builder.build(|mut capabilities| {
            let mut live =
                capabilities.pop().map(|capability| Runner::new(&query, node, operator, port, capability, activator));
            let mut arrivals = Arrivals::default();
            move |frontiers| {
                for (number, input) in inputs.iter_mut().enumerate() {
                    input.for_each(|stamp, messages| {
                        let epoch = stamp.least().copied().unwrap_or(ENDED);
                        arrivals.messages.extend(messages.drain(..).map(|message| (number, epoch, message)));
                    });
                }
                arrivals.frontiers = frontiers.iter().map(earliest).collect();
                match live.as_mut().and_then(|runner| guarded(&query, || runner.take_turn(&mut arrivals))) {
                    Some(false) => return,
                    None if query.control.holds_on.load(SeqCst) => {}
                    Some(true) | None => live = None,
                }
                arrivals.messages.clear();
            }
        });
        edge
    }

    /// The sink is the last operator to end, so `alive` lasts as long as any other can need waking.
    fn sink(&self, result: Edge<'s>, errors: Option<Edge<'s>>, alive: Rc<()>) {
        let mut builder = OperatorBuilder::new("Sink".into(), self.scope);
        let mut inputs: Vec<_> =
            [result].into_iter().chain(errors).map(|edge| builder.new_input(edge, Pipeline)).collect();
        let query = self.query.clone();
        builder.build(|_| {
            move |frontiers| {
                let _ = &alive;
                for (number, input) in inputs.iter_mut().enumerate() {
                    input.for_each(|stamp, messages| {
                        let epoch = stamp.least().copied().unwrap_or(ENDED);
                        for message in messages.drain(..) {
                            guarded(&query, || match number {
                                0 => query.sink.accept(epoch, message, &query),
                                _ => query.errors.add(epoch, &message.changes),
                            });
                        }
                    });
                }
                let frontier = frontiers.iter().map(earliest).min().unwrap_or(ENDED);
                guarded(&query, || query.sink.advance(&query, frontier));
            }
        });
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
