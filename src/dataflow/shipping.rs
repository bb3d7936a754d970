//! Wires the parts of a dataflow that take rows to the workers, and the nodes, where an operator needs them.

use std::sync::Arc;

use timely::dataflow::channels::pact::{Exchange, Pipeline};

use super::errors::Courier;
use super::evaluating::Evaluation;
use super::message::Message;
use super::network::{Packet, Way};
use super::render::{Edge, Wiring};
use crate::catalog::{CENTRE, Cluster};
use crate::exec::{Filter, Routing, RowErrors};
use crate::plan::{Layout, NodeId, Operation};
use crate::stats::Estimate;

/// Each link on the way from a node, as the rank rule takes it.
fn links(cluster: &Cluster, from: usize, hops: &[usize]) -> Vec<Estimate> {
    let senders = [from].into_iter().chain(hops.iter().copied()).map(|node| &cluster.nodes[node]);
    let link = |(sender, &next): (&crate::catalog::Machine, &usize)| Estimate {
        ns: sender.link_cost,
        pass_rate: cluster.nodes[next].cpu_cost / sender.cpu_cost,
    };
    senders.zip(hops).map(link).collect()
}

impl<'s, 'q> Wiring<'s, 'q> {
    fn layout(&self) -> Option<&'q Layout> {
        self.query.plan.layout.as_ref()
    }

    fn ship(&mut self, edge: Edge<'s>, way: Way) -> Edge<'s> {
        let place = (self.worker, self.query.control.waker.workers());
        if place.1 == 1 && self.layout().is_none() {
            return edge;
        }
        let packets =
            self.relay(vec![edge], || Pipeline, move |message, query, meter| way.address(message, place, query, meter));
        let pact = || Exchange::new(|packet: &Packet| packet.worker as u64);
        self.relay(vec![packets], pact, |packet, query, _| Ok(vec![packet.open(query.peers.as_deref())?]))
    }

    /// Takes a plan node's output inward from the edge, if it is there.
    fn inward(&mut self, edge: Edge<'s>, of: NodeId) -> Edge<'s> {
        let way_in = |layout: &Layout| Some(layout.cluster.way_in(layout.outside[of]?, layout.cores));
        self.layout().and_then(way_in).into_iter().flatten().fold(edge, |edge, node| self.ship(edge, Way::Node(node)))
    }

    pub(super) fn brought_in(&mut self, inputs: Vec<Edge<'s>>) -> Vec<Edge<'s>> {
        inputs
            .into_iter()
            .zip(&self.query.plan.nodes[self.node].inputs)
            .map(|(edge, &of)| self.inward(edge, of))
            .collect()
    }

    fn way(&self, input: usize, routing: &Routing) -> Option<Way> {
        match (routing, self.layout(), &self.query.plan.nodes[self.node].operation) {
            (Routing::ByKey(key), ..) => Some(Way::WorkerByKey(key.clone())),
            (Routing::FirstWorker, ..) => Some(Way::FirstWorker),
            (_, None, _) => None,
            (_, Some(Layout { cores: 1, .. }), _) | (.., Operation::Net { .. }) => Some(Way::Node(CENTRE)),
            (.., Operation::MultiJoin(join)) => Some(match join.division.as_ref().map(|keys| &keys[input]) {
                None => Way::Node(CENTRE),
                Some(key) if key.is_empty() => Way::Copies,
                Some(key) => Way::NodeByKey(key.clone()),
            }),
            _ => None,
        }
    }

    /// The inputs of a stateful operator.
    pub(super) fn routed(&mut self, inputs: Vec<Edge<'s>>, routing: &Routing) -> Vec<Edge<'s>> {
        let inputs = self.brought_in(inputs).into_iter().enumerate();
        inputs
            .map(|(input, edge)| self.way(input, routing).into_iter().fold(edge, |edge, way| self.ship(edge, way)))
            .collect()
    }

    /// The query's result, at the centre.
    pub(super) fn gathered(&mut self, result: Edge<'s>) -> Edge<'s> {
        self.node += 1;
        let result = self.inward(result, self.node - 1);
        self.layout().into_iter().fold(result, |result, _| self.ship(result, Way::Node(CENTRE)))
    }

    /// On a cluster, the errors that the followers' operators have met on the way to the `result`.
    pub(super) fn gathered_errors(&mut self, result: Edge<'s>) -> Option<Edge<'s>> {
        self.layout().filter(|_| self.query.plan.keeps_errors)?;
        let courier = Courier::new((self.query.node() != CENTRE).then(|| self.query.errors.clone()));
        let errors = self.stateful(vec![result], Box::new(courier));
        Some(self.ship(errors, Way::Node(CENTRE)))
    }

    pub(super) fn hops(&self) -> &'q [usize] {
        self.layout().map_or(&[], |layout| &layout.hops[self.node])
    }

    /// A filter that has a part on each node of its way. The first measures the conditions, and places them.
    pub(super) fn placed(&mut self, mut edge: Edge<'s>, filter: &Arc<Filter>) -> Edge<'s> {
        let (hops, me) = (self.hops(), self.query.node());
        for hop in 0..=hops.len() {
            let (filter, last) = (filter.clone(), hops.len());
            let links = self.layout().map_or_else(Vec::new, |layout| links(&layout.cluster, me, hops));
            let apply = move |mut message: Message, errors: &mut RowErrors| {
                let mut itinerary =
                    message.itinerary.take().map_or_else(|| filter.itinerary(&message.changes, &links), Ok)?;
                let changes = filter.apply_on_the_way(&message.changes, &mut itinerary, (hop, last), errors)?;
                Ok(Message { changes, itinerary: (hop < last).then_some(itinerary), ..message })
            };
            let evaluation = Evaluation {
                apply: Box::new(apply),
                builds: false,
                counts_input: hop == 0,
                counts_output: hop == last,
            };
            edge = self.evaluating(edge, evaluation);
            edge = hops.get(hop).into_iter().fold(edge, |edge, &next| self.ship(edge, Way::Node(next)));
        }
        edge
    }
}
