//! Runs plans as timely dataflows, on a fixed number of worker threads.
//!
//! timely moves batches between workers and tells when an epoch is complete. This module cuts the
//! epochs ([`scheduler`]), bounds what is in flight ([`control`]), and passes changes from tables and
//! views to the queries that read them ([`collection`]).

mod alignment;
mod aside;
mod catch_up;
mod checkpoint;
mod clock;
mod collection;
mod control;
mod doubled_keys;
mod errors;
mod evaluating;
mod imports;
mod limits;
mod lockstep;
mod message;
mod network;
mod outflow;
mod output;
mod query;
mod render;
mod scheduler;
mod shipping;
mod sink;
mod source;
mod stall;
mod stateful;
mod timekeeper;
mod totals;
mod uptime;
mod withheld;
mod workers;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::catalog::Settings;
use crate::common::error::{Error, Result};
use crate::connector::{Ingestions, Writer};
use crate::exec::{Instance, SharedJoins};
pub use alignment::{Alignment, LiveSource};
pub use catch_up::CatchUp;
pub use checkpoint::{InputCount, InputPosition, Pause};
pub use clock::{Announced, Clock, Commit, TableErrors, Update};
pub use collection::{Collection, Read, Seen};
pub use control::Status;
pub use errors::{ErrorSummary, Owner};
use network::Peers;
pub use network::{Figures, Network, Packed, Rendezvous, Secret, as_message, from_message};
pub use query::{Input, Launch, Query};
pub use scheduler::SourceState;
pub use sink::{Destination, Event};
pub use totals::OperatorStats;
use workers::Workers;

pub struct Runtime {
    pub clock: Arc<Clock>,
    /// For the queries that run in this process alone.
    workers: Workers,
    pub network: Option<Arc<Network>>,
    pub ingestions: Ingestions,
    started: AtomicU64,
    shared_joins: SharedJoins,
    /// Dropped after the workers, which stop every query as they end.
    writers: Mutex<Writers>,
}

/// The tasks of sinks. Waits for them when dropped, so that their last output is written.
#[derive(Default)]
struct Writers(Vec<flume::Receiver<()>>);

impl Drop for Writers {
    fn drop(&mut self) {
        for ended in self.0.drain(..) {
            let _ = ended.recv();
        }
    }
}

impl Runtime {
    pub fn new(workers: usize, network: Option<Arc<Network>>, clock: Arc<Clock>) -> Result<Self> {
        Ok(Self {
            clock,
            workers: Workers::in_process(workers)?,
            network,
            ingestions: Ingestions::default(),
            started: AtomicU64::new(0),
            shared_joins: SharedJoins::default(),
            writers: Mutex::default(),
        })
    }

    fn prepare(&self, number: u64, launch: Launch, settings: &Settings) -> Result<(Arc<Query>, Vec<Instance>)> {
        let network = self.network.as_ref().filter(|_| launch.plan.layout.is_some());
        let (threads, peers) = (
            network.map_or(&self.workers, |network| &network.workers).threads.clone(),
            network.map(|network| Peers::new(network, number)),
        );
        Query::new(number, launch, settings, threads, peers, self)
            .inspect(|(query, _)| network.iter().for_each(|network| network.enlist(query)))
    }

    /// The query runs once its pause is dropped. A `writer` takes the place of the launch's destination. On a cluster,
    /// `brief` must have each follower [prepare](Self::prepare_share) its share.
    pub fn start(
        &self,
        mut launch: Launch,
        writer: Option<Box<dyn Writer>>,
        settings: &Settings,
        brief: impl FnOnce(&Query) -> Result<()>,
    ) -> Result<(Arc<Query>, Pause)> {
        let (sender, orders) = flume::unbounded();
        if writer.is_some() {
            launch.destination = Destination::Writer(sender);
        }
        let (query, instances) = self.prepare(self.started.fetch_add(1, SeqCst) + 1, launch, settings)?;
        match &query.peers {
            Some(peers) => brief(&query).and_then(|()| peers.network.build_everywhere(&query, instances)),
            None => self.workers.build(&query, instances, || {}),
        }
        .inspect_err(|_| query.cancel())?;
        if let Some(writer) = writer {
            writer
                .unique_keys()
                .map_or(Ok(()), |keys| query.bear_doubled_keys(keys))
                .inspect_err(|_| query.cancel())?;
            let ended = outflow::spawn(writer, orders, &query).inspect_err(|_| query.cancel())?;
            let writers = &mut self.writers.lock().0;
            writers.retain(|ended| !ended.is_disconnected());
            writers.push(ended);
        }
        query.begin_catching_up();
        Ok((query.clone(), Pause(query)))
    }

    /// On a follower, makes its share of the centre's query with this number.
    pub fn prepare_share(&self, number: u64, launch: Launch, settings: &Settings) -> Result<Arc<Query>> {
        let (query, instances) = self.prepare(number, launch, settings)?;
        let peers = query.peers.as_ref().ok_or_else(|| Error::internal("a follower has no part in its plan"))?;
        peers.network.keep(query.clone(), instances);
        Ok(query)
    }
}
