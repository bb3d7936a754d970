//! What one node's share of a query has to do with the other nodes' shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::post::{Fault, Letter, Signal};
use super::{Figures, Network};
use crate::catalog::CENTRE;
use crate::dataflow::control::{Budget, Status};
use crate::dataflow::query::Query;

/// A sender is told each time that this much of what it has sent has been consumed.
const RECEIPT_BYTES: usize = 256 << 10;

pub(in crate::dataflow) struct Peers {
    pub network: Arc<Network>,
    number: u64,
    /// By node, what has come from there and has not been consumed.
    pub arrivals: Vec<Arc<Budget>>,
    /// At the centre, how many requests to pause have not been answered.
    unanswered: AtomicUsize,
    /// At the centre, the followers' latest.
    pub(super) figures: Mutex<Vec<Figures>>,
}

impl Peers {
    pub(in crate::dataflow) fn new(network: &Arc<Network>, number: u64) -> Arc<Self> {
        let arrivals = |node: usize| {
            let (network, untold) = (network.clone(), AtomicUsize::new(0));
            Budget::telling(move |bytes| {
                if untold.fetch_add(bytes, SeqCst) + bytes >= RECEIPT_BYTES {
                    network.post.send(node, Letter::Signal(number, Signal::Taken(untold.swap(0, SeqCst))));
                }
            })
        };
        let arrivals = (0..network.cluster.nodes.len()).map(arrivals).collect();
        Arc::new(Self {
            network: network.clone(),
            number,
            arrivals,
            unanswered: AtomicUsize::new(0),
            figures: Mutex::default(),
        })
    }

    pub(in crate::dataflow) fn is_centre(&self) -> bool {
        self.network.me == CENTRE
    }

    pub(in crate::dataflow) fn count(&self) -> usize {
        self.arrivals.len()
    }

    fn tell(&self, node: usize, signal: Signal) {
        self.network.post.send(node, Letter::Signal(self.number, signal));
    }

    pub(in crate::dataflow) fn tell_all(&self, signal: &Signal) {
        (0..self.count()).filter(|&node| node != self.network.me).for_each(|node| self.tell(node, signal.clone()));
    }

    pub(in crate::dataflow) fn pause(&self) {
        self.unanswered.fetch_add(self.count() - 1, SeqCst);
        self.tell_all(&Signal::Pause);
    }

    /// If so, every epoch that they have closed has been heard of.
    pub(in crate::dataflow) fn have_paused(&self) -> bool {
        self.unanswered.load(SeqCst) == 0
    }

    pub(in crate::dataflow) fn tell_of_end(&self, status: &Status) {
        match status {
            _ if self.is_centre() => self.tell_all(&Signal::Stop),
            Status::Failed(error) => self.tell(CENTRE, Signal::Failed(Fault::of(error))),
            _ => {}
        }
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        self.network.queries.lock().remove(&self.number);
        self.network
            .followers()
            .filter(|_| self.is_centre())
            .for_each(|node| self.network.post.send(node, Letter::Forget(self.number)));
    }
}

impl Query {
    pub(super) fn hear(&self, from: usize, signal: Signal) {
        let Some(peers) = &self.peers else { return };
        match signal {
            Signal::Closed { epoch, clocks, report } => self.scheduler.lock().hear(epoch, from, clocks, report),
            Signal::Pause => {
                self.scheduler.lock().pause();
                peers.tell(CENTRE, Signal::Paused);
            }
            Signal::Paused => {
                peers.unanswered.fetch_sub(1, SeqCst);
                self.control.notify();
            }
            Signal::Resume => self.scheduler.lock().resume(),
            Signal::Ask(question) => self.scheduler.lock().take_question(question),
            Signal::Taken(bytes) => return self.control.in_flight.free(bytes),
            Signal::Failed(fault) => self.fail(fault.on(peers.network.name(from))),
            Signal::Stop => {
                self.cancel();
                self.control.holds_on.store(false, SeqCst);
            }
        }
        self.control.wake();
    }
}
