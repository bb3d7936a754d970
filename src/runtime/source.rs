//! The operator that brings a query's input into its dataflow. Decoding is done here, by the workers.

use std::sync::Arc;
use std::time::Instant;

use timely::dataflow::Scope;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::scheduling::Activator;

use super::dataflow::{Edge, Port, guarded};
use super::intake::Claim;
use super::query::Query;
use crate::change::{ChangeBatch, Epoch};
use crate::connector::Next;
use crate::error::Result;
use crate::planner::Operation;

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
    let (query, own) = (query.clone(), activator.clone());
    builder.build(move |capabilities| {
        let capabilities = capabilities.into_iter().map(Some).collect();
        let mut sources = Sources { query, ports, capabilities, activator: own, alarm: None };
        move |_| {
            let query = sources.query.clone();
            if guarded(&query, || sources.take_turn()).is_none() {
                sources.capabilities.clear();
            }
        }
    });
    (edges, activator)
}

struct Sources {
    query: Arc<Query>,
    ports: Vec<Port>,
    capabilities: Vec<Option<Capability<Epoch>>>,
    activator: Activator,
    /// When a turn has already been asked for.
    alarm: Option<Instant>,
}

impl Sources {
    /// Brings in one piece, so that the operators downstream get it while it is still in the cache.
    fn take_turn(&mut self) -> Result<()> {
        let query = self.query.clone();
        let may_deliver = !query.control.in_flight.is_spent();
        let open_epoch = query.intake.lock().epoch();
        let may_read = may_deliver
            && !query.is_held_back(0, open_epoch)
            && !query.sink.feed().is_some_and(|feed| feed.backlog.is_spent());
        let (claim, mut wakes_peers) = {
            let mut intake = query.intake.lock();
            let epoch = intake.epoch();
            (intake.claim(query.control.completed(), may_deliver, may_read)?, intake.epoch() != epoch)
        };
        match claim {
            Claim::Read { source, epoch, sequence, mut reader } => {
                self.let_go_before(epoch);
                let next = self.ports[source].meter.busy.time(|| reader.next())?;
                let has_ended = {
                    let mut intake = query.intake.lock();
                    intake.return_reader(source, epoch, reader, &next);
                    // A query that stopped meanwhile could not let go of this source.
                    if query.control.is_stopped() {
                        intake.release();
                    }
                    intake.has_ended(source)
                };
                if std::mem::take(&mut wakes_peers) || has_ended {
                    query.control.wake();
                }
                if let Next::Piece(piece) = next {
                    let changes = self.ports[source].meter.busy.time(piece.decode)?;
                    self.emit(source, epoch, &ChangeBatch { sequence, ..changes });
                }
                self.activator.activate();
            }
            Claim::Deliver { epoch, delivery } => {
                delivery.parts.iter().for_each(|(source, changes)| self.emit(*source, epoch, changes));
                self.activator.activate();
            }
            Claim::Busy => {
                std::thread::yield_now();
                self.activator.activate();
            }
            Claim::Idle(Some(time)) => self.set_alarm(time),
            Claim::Idle(None) => {}
        }
        if wakes_peers {
            query.control.wake();
        }
        let intake = query.intake.lock();
        self.let_go_before(intake.epoch());
        self.capabilities
            .iter_mut()
            .enumerate()
            .filter(|(source, _)| intake.is_over(*source))
            .for_each(|(_, held)| *held = None);
        Ok(())
    }

    fn let_go_before(&mut self, epoch: Epoch) {
        self.capabilities.iter_mut().flatten().for_each(|capability| capability.downgrade(&epoch));
    }

    fn set_alarm(&mut self, time: Instant) {
        let now = Instant::now();
        if self.alarm.is_none_or(|alarm| alarm <= now || time < alarm) {
            self.alarm = Some(time);
            self.activator.activate_after(time.saturating_duration_since(now));
        }
    }

    fn emit(&mut self, source: usize, epoch: Epoch, changes: &ChangeBatch) {
        if let Some(capability) = &self.capabilities[source] {
            let capability = capability.delayed(&epoch);
            changes.chunks(self.query.batch_rows).for_each(|chunk| self.ports[source].send(&capability, chunk));
        }
    }
}
