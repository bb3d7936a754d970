//! Runs dataflows over several processes, on timely's networking.
//!
//! Every node builds the same dataflow, and has a [`Query`] of its own for it. The *centre* says what to build, and the
//! other nodes, the *followers*, obey. Nothing here outlives the loss of a node: each process then starts afresh.

mod figures;
mod link;
mod packet;
mod peers;
mod post;
mod rendezvous;
mod report;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};

use super::query::Query;
use super::workers::Workers;
use crate::catalog::{CENTRE, Cluster};
use crate::common::error::{Error, Result};
use crate::common::thread::spawn_thread;
use crate::exec::Instance;
pub use figures::Figures;
use link::Link;
pub use link::Secret;
pub use packet::Packed;
pub(super) use packet::{Packet, Way};
pub(super) use peers::Peers;
pub(super) use post::Signal;
use post::{Fault, Letter, Post};
use rendezvous::{CONTROL, DATA};
pub use rendezvous::{Connected, Rendezvous};
pub(super) use report::Report;

/// How often the centre fetches the followers' warnings and figures, if no statement does.
const REFRESH_TIME: Duration = Duration::from_secs(1);

type Prepared = (Arc<Query>, Vec<Instance>);

/// One node's end of a cluster.
pub struct Network {
    pub cluster: Arc<Cluster>,
    pub me: usize,
    /// Says why, once a node is lost.
    pub losses: flume::Receiver<Error>,
    /// On a follower, what the centre's engine asks of this one's, each with a ticket for the reply.
    pub requests: flume::Receiver<(u64, Value)>,
    pub(super) workers: Workers,
    post: Post,
    queries: Mutex<HashMap<u64, Weak<Query>>>,
    /// On a follower, its queries until the centre forgets them, and their operators until those are built.
    owned: Mutex<HashMap<u64, Prepared>>,
    refreshing: Mutex<()>,
    tickets: AtomicU64,
    awaited: Mutex<HashMap<u64, flume::Sender<Result<Value, Fault>>>>,
}

pub fn as_message(message: &impl Serialize) -> Result<Value> {
    serde_json::to_value(message).map_err(|error| Error::internal(format!("cannot write to a node: {error}")))
}

pub fn from_message<T: DeserializeOwned>(message: Value) -> Result<T> {
    serde_json::from_value(message).map_err(|error| Error::internal(format!("cannot read a node's message: {error}")))
}

impl Network {
    pub fn start(Connected { cluster, me, workers, mut streams }: Connected) -> Result<Arc<Self>> {
        let ((loss, losses), (request, requests), names) = (flume::unbounded(), flume::unbounded(), cluster.clone());
        let lose = move |node: usize, reason: String| {
            drop(loss.send(Error::new(format!("lost node `{}`: {reason}", names.nodes[node].name))))
        };
        let mut builders = |channel: usize, threads: usize| {
            let link = |node: usize| {
                let lose = lose.clone();
                streams
                    .remove(&(node, channel))
                    .map(|stream| Link::new(stream, move |error| lose(node, error.to_string())))
                    .transpose()
            };
            let (links, hooks) =
                ((0..cluster.nodes.len()).map(link).collect::<std::io::Result<_>>()?, Hooks::default());
            let local = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), None);
            let (builders, threads) = initialize_networking_from_sockets(local, links, me, threads, hooks)?;
            // They run for as long as the process.
            std::mem::forget(threads);
            Ok::<Vec<_>, std::io::Error>(builders.into_iter().map(AllocatorBuilder::Tcp).collect())
        };
        let both = builders(CONTROL, 1).and_then(|control| Ok((control, builders(DATA, workers)?)));
        let (mut control, data) =
            both.map_err(|error| Error::new(format!("cannot start the cluster's connections: {error}")))?;
        let ((post, inbox), (queries, owned, refreshing, tickets, awaited)) =
            (Post::open(control.remove(0), lose)?, Default::default());
        let network = Arc::new(Self {
            cluster,
            me,
            losses,
            requests,
            workers: Workers::on(data)?,
            post,
            queries,
            owned,
            refreshing,
            tickets,
            awaited,
        });
        let own = network.clone();
        spawn_thread("letters", move || inbox.iter().for_each(|(from, letter)| own.open(from, letter, &request)))?;
        if me == CENTRE {
            let own = network.clone();
            spawn_thread("figures", move || {
                loop {
                    std::thread::sleep(REFRESH_TIME);
                    own.refresh_all();
                }
            })?;
        }
        Ok(network)
    }

    pub fn name(&self, node: usize) -> &str {
        &self.cluster.nodes[node].name
    }

    pub fn followers(&self) -> std::ops::Range<usize> {
        CENTRE + 1..self.cluster.nodes.len()
    }

    pub fn query(&self, number: u64) -> Option<Arc<Query>> {
        self.queries.lock().get(&number)?.upgrade()
    }

    /// Returns once all these followers have replied. If one is lost, it never does.
    pub fn ask<T: DeserializeOwned>(
        &self,
        requests: impl IntoIterator<Item = (usize, impl Serialize)>,
    ) -> Result<Vec<T>> {
        let requests = requests.into_iter().map(|(node, request)| Ok((node, as_message(&request)?)));
        self.exchange(requests.collect::<Result<_>>()?, Letter::Request)
    }

    fn exchange<M, T: DeserializeOwned>(
        &self,
        messages: Vec<(usize, M)>,
        letter: fn(u64, M) -> Letter,
    ) -> Result<Vec<T>> {
        let send = |(node, message): (usize, M)| {
            let (ticket, (sender, reply)) = (self.tickets.fetch_add(1, SeqCst), flume::bounded(1));
            self.awaited.lock().insert(ticket, sender);
            self.post.send(node, letter(ticket, message));
            (node, reply)
        };
        let awaited: Vec<_> = messages.into_iter().map(send).collect();
        let replies: Vec<_> = awaited.into_iter().map(|(node, reply)| (node, reply.recv())).collect();
        let read = |(node, reply): (usize, Result<Result<Value, Fault>, _>)| {
            from_message(reply.map_err(|_| Error::interrupted())?.map_err(|fault| fault.on(self.name(node)))?)
        };
        replies.into_iter().map(read).collect()
    }

    pub fn reply(&self, ticket: u64, outcome: Result<Value>) {
        self.post.send(CENTRE, Letter::Reply(ticket, outcome.map_err(|error| Fault::of(&error))));
    }

    pub(super) fn enlist(&self, query: &Arc<Query>) {
        self.queries.lock().insert(query.number, Arc::downgrade(query));
    }

    /// A follower builds a dataflow when the centre does, since all workers must build them in the same order.
    pub(super) fn keep(&self, query: Arc<Query>, instances: Vec<Instance>) {
        self.owned.lock().insert(query.number, (query, instances));
    }

    pub(super) fn build_everywhere(&self, query: &Arc<Query>, instances: Vec<Instance>) -> Result<()> {
        self.workers.build(query, instances, || {
            self.followers().for_each(|node| self.post.send(node, Letter::Build(query.number)))
        })
    }

    fn open(&self, from: usize, letter: Letter, requests: &flume::Sender<(u64, Value)>) {
        match letter {
            Letter::Heartbeat => {}
            Letter::Build(number) => {
                if let Some((query, instances)) = self.owned.lock().get_mut(&number) {
                    self.workers
                        .build(query, std::mem::take(instances), || {})
                        .unwrap_or_else(|error| query.fail(error));
                }
            }
            Letter::Signal(number, signal) => {
                self.query(number).iter().for_each(|query| query.hear(from, signal.clone()))
            }
            Letter::Forget(number) => {
                let forgotten = self.owned.lock().remove(&number);
                forgotten.iter().for_each(|(query, _)| query.hear(from, Signal::Stop));
            }
            Letter::Request(ticket, request) => drop(requests.send((ticket, request))),
            Letter::Figures(ticket, numbers) => self.reply(ticket, as_message(&self.figures_of(&numbers))),
            Letter::Reply(ticket, outcome) => {
                self.awaited.lock().remove(&ticket).iter().for_each(|reply| drop(reply.send(outcome.clone())))
            }
        }
    }
}
