//! The operator that brings a query's input into its dataflow. Decoding is done here, by the workers.

use std::cell::Cell;
use std::iter::Peekable;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use timely::dataflow::Scope;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::scheduling::Activator;

use super::query::Query;
use super::render::{Edge, Port, guarded, set_alarm};
use super::scheduler::{Claim, Delivery};
use crate::common::error::Result;
use crate::common::memory::Held;
use crate::connector::{Next, Source};
use crate::exec::Provenance;
use crate::plan::{NodeId, Operation, Plan};
use crate::repr::change::{ChangeBatch, Epoch, MAX_BATCH_BYTES};
use crate::state::Transition;

/// An edge for each of the plan's sources, and the operator's activator.
pub(super) fn sources<'s>(scope: Scope<'s, Epoch>, query: &Arc<Query>) -> (Vec<Edge<'s>>, Activator) {
    let mut builder = OperatorBuilder::new("Sources".into(), scope);
    let activator = scope.activator_for(builder.operator_info().address);
    let (mut ports, mut edges) = (Vec::new(), Vec::new());
    for (node, meter) in query.plan.nodes.iter().zip(&query.meters) {
        if matches!(node.operation, Operation::Scan(_)) {
            let (output, edge) = builder.new_output();
            ports.push(Port::new(output, query, meter));
            edges.push(edge);
        }
    }
    let is_traced =
        query.plan.scans().map(|scan| query.plan.keeps_errors && can_fail_as_read(&query.plan, scan)).collect();
    let (query, own) = (query.clone(), activator.clone());
    builder.build(move |capabilities| {
        let capabilities = capabilities.into_iter().map(Some).collect();
        let mut sources =
            Sources { query, ports, is_traced, capabilities, activator: own, alarm: Cell::new(None), delivering: None };
        move |_| {
            let query = sources.query.clone();
            if guarded(&query, || sources.take_turn()).is_none() && !query.control.holds_on.load(SeqCst) {
                sources.capabilities.clear();
                sources.delivering = None;
            }
        }
    });
    (edges, activator)
}

/// Whether an expression can fail on the rows of `node` before anything has changed their columns.
fn can_fail_as_read(plan: &Plan, node: NodeId) -> bool {
    let mut readers = plan.nodes.iter().enumerate().filter(|(_, reader)| reader.inputs.contains(&node));
    readers.any(|(id, reader)| match &reader.operation {
        Operation::Filter(predicate) => {
            predicate.conjuncts.iter().any(|conjunct| conjunct.is_fallible) || can_fail_as_read(plan, id)
        }
        Operation::Project(expressions) => expressions.iter().any(|expression| expression.as_column().is_none()),
        _ => false,
    })
}

struct Sources {
    query: Arc<Query>,
    ports: Vec<Port>,
    /// By source, whether its rows go with their provenance.
    is_traced: Vec<bool>,
    capabilities: Vec<Option<Capability<Epoch>>>,
    activator: Activator,
    /// When a turn has already been asked for.
    alarm: Cell<Option<Instant>>,
    delivering: Option<Delivering>,
}

/// Each with its source.
type Parts = Box<dyn Iterator<Item = Result<(usize, ChangeBatch)>>>;

/// What is left of a delivery, which can be a whole table.
struct Delivering {
    epoch: Epoch,
    parts: Peekable<Parts>,
    /// The rows that a query starts with are its own copy. All who read a commit share its rows.
    held: Held,
}

impl Delivering {
    fn new(epoch: Epoch, delivery: Delivery, query: &Query) -> Self {
        let own_parts = delivery.parts.iter().filter(|_| delivery.is_first);
        let held = query.account.hold_in_flight(own_parts.map(|(_, changes)| changes.bytes()).sum());
        let read = |(source, unread): &(usize, Transition)| {
            let (source, columns) =
                (*source, query.plan.sources[*source].read().map_or(&[][..], |(_, columns)| columns));
            unread.columns(columns).map(move |changes| Ok((source, changes?)))
        };
        let unread = delivery.unread.iter().map(read).collect::<Vec<_>>().into_iter().flatten();
        let numbered = |(part, sequence): (Result<_>, u64)| {
            part.map(|(source, changes)| (source, ChangeBatch { sequence, ..changes }))
        };
        let parts: Parts =
            Box::new(delivery.parts.into_iter().map(Ok).chain(unread.zip(delivery.sequence + 1..).map(numbered)));
        Self { epoch, parts: parts.peekable(), held }
    }
}

impl Sources {
    /// Brings in one piece, so that the operators downstream get it while it is still in the cache.
    fn take_turn(&mut self) -> Result<()> {
        if self.delivering.is_some() {
            return self.deliver_some();
        }
        let query = self.query.clone();
        let may_deliver = !query.control.in_flight.is_spent();
        let open_epoch = query.scheduler.lock().epoch();
        let may_read = may_deliver
            && !query.sink.backlog.is_stalled()
            && !query.is_held_back(0, open_epoch)
            && query.readers_have_room();
        let first_in_flight = query.first_in_flight();
        let unobserved = query.sink.collection().map_or(0, |view| view.unobserved_before());
        let (claim, mut wakes_peers, released) = {
            let mut scheduler = query.scheduler.lock();
            let epoch = scheduler.epoch();
            (
                scheduler.claim((query.control.completed(), first_in_flight), may_deliver, may_read, unobserved)?,
                scheduler.epoch() != epoch,
                scheduler.released(),
            )
        };
        match claim {
            Claim::Read { source, epoch, sequence, reader } => {
                self.let_go_before(released);
                self.read(source, (epoch, sequence), reader, std::mem::take(&mut wakes_peers))?;
                self.activator.activate();
            }
            Claim::Deliver { epoch, mut delivery } => {
                query.inherit_errors(epoch, std::mem::take(&mut delivery.errors))?;
                for (source, transition) in &delivery.transitions {
                    query.give_transition(*source, epoch, transition);
                }
                self.delivering = Some(Delivering::new(epoch, *delivery, &query));
                self.deliver_some()?;
            }
            Claim::Busy => {
                std::thread::yield_now();
                self.activator.activate();
            }
            Claim::Idle(Some(time)) => set_alarm(&self.activator, &self.alarm, time),
            Claim::Idle(None) => {}
        }
        if wakes_peers {
            query.control.wake();
        }
        if self.delivering.is_some() {
            return Ok(());
        }
        let scheduler = query.scheduler.lock();
        self.let_go_before(scheduler.released());
        for (_, held) in self.capabilities.iter_mut().enumerate().filter(|(source, _)| scheduler.is_over(*source)) {
            *held = None;
        }
        Ok(())
    }

    /// Brings in a batch's worth of the delivery, if there is room. The query is woken once there is.
    fn deliver_some(&mut self) -> Result<()> {
        let Some(mut delivering) = self.delivering.take() else { return Ok(()) };
        // Or the epoch before would wait for this one.
        let released = self.query.scheduler.lock().released();
        self.let_go_before(released.min(delivering.epoch));
        if !self.query.control.in_flight.is_spent() {
            let mut bytes = 0;
            while let Some((source, changes)) = delivering.parts.next_if(|_| bytes < MAX_BATCH_BYTES).transpose()? {
                bytes += changes.bytes();
                self.emit(source, delivering.epoch, &changes, None);
            }
            delivering.held.resize(delivering.held.bytes().saturating_sub(bytes));
            self.activator.activate();
            if delivering.parts.peek().is_none() {
                return Ok(());
            }
        }
        self.delivering = Some(delivering);
        Ok(())
    }

    fn read(
        &mut self,
        source: usize,
        (epoch, sequence): (Epoch, u64),
        mut reader: Box<dyn Source>,
        wakes_peers: bool,
    ) -> Result<()> {
        let next = self.ports[source].meter.busy.time(|| reader.next())?;
        let has_ended = {
            let mut scheduler = self.query.scheduler.lock();
            scheduler.return_reader(source, epoch, reader, &next);
            // A query that stopped meanwhile could not let go of this source.
            if self.query.control.is_stopped() {
                scheduler.release();
            }
            scheduler.has_ended(source)
        };
        if wakes_peers || has_ended {
            self.query.control.wake();
        }
        let Next::Piece(piece) = next else { return Ok(()) };
        let (changes, provenance) = self.ports[source].meter.busy.time(|| match self.is_traced[source] {
            true => piece.decode_traced().map(|(changes, provenance)| (changes, Some(provenance))),
            false => (piece.decode)().map(|changes| (changes, None)),
        })?;
        self.emit(source, epoch, &ChangeBatch { sequence, ..changes }, provenance);
        Ok(())
    }

    fn let_go_before(&mut self, epoch: Epoch) {
        self.capabilities.iter_mut().flatten().for_each(|capability| capability.downgrade(&epoch));
    }

    fn emit(&mut self, source: usize, epoch: Epoch, changes: &ChangeBatch, provenance: Option<Arc<[Provenance]>>) {
        if let Some(capability) = &self.capabilities[source] {
            let capability = capability.delayed(&epoch);
            for chunk in changes.chunks(self.query.batch_rows) {
                self.ports[source].send_traced(&capability, chunk, provenance.clone());
            }
        }
    }
}
