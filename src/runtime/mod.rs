//! Runs plans as timely dataflows, on a fixed number of worker threads.
//!
//! timely moves batches between workers and tells when an epoch is complete. This module cuts the
//! epochs ([`intake`]), bounds what is in flight ([`control`]), and passes changes from tables and
//! views to the queries that read them ([`feed`]).

mod catch_up;
mod checkpoint;
mod control;
mod dataflow;
mod feed;
mod intake;
mod limits;
mod outflow;
mod parcel;
mod query;
mod sharing;
mod sink;
mod source;
mod timekeeper;

use std::sync::Arc;
use std::thread::{JoinHandle, Thread};

use parking_lot::Mutex;
use timely::communication::WorkerGuards;
use timely::worker::Worker;

use crate::catalog::Settings;
use crate::connector::Writer;
use crate::error::{Error, Result};
pub use catch_up::CatchUp;
pub use checkpoint::{Pause, Standing, Version, check_shapes};
pub use control::Status;
use dataflow::{Blueprint, Running};
pub use feed::{Commit, Feed};
pub use intake::{FIRST_COMMIT, Place};
pub use query::{Input, Launch, Query};
pub use sharing::{Doer, Membership};
pub use sink::{Destination, Event};

/// Deep expressions are evaluated by recursion. Untouched stack costs no memory.
const WORKER_STACK_BYTES: usize = 128 << 20;

pub struct Runtime {
    /// Locked while a dataflow is handed out, since all workers must build them in the same order.
    workers: Mutex<Workers>,
    threads: Vec<Thread>,
    /// Dropped after the workers, which stop every query as they end.
    writers: Mutex<Writers>,
}

/// The threads of sinks. Joins them when dropped, so that their last output is written.
#[derive(Default)]
struct Writers(Vec<JoinHandle<()>>);

impl Drop for Writers {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|thread| _ = thread.join());
    }
}

struct Workers {
    blueprints: Vec<flume::Sender<Blueprint>>,
    started: u64,
    /// Joins the threads when dropped.
    _guards: WorkerGuards<()>,
}

impl Runtime {
    pub fn new(workers: usize) -> Result<Self> {
        let (blueprints, receivers): (Vec<_>, Vec<_>) = (0..workers).map(|_| flume::unbounded()).unzip();
        let run =
            move |worker: &mut Worker| stacker::grow(WORKER_STACK_BYTES, || work(worker, &receivers[worker.index()]));
        let guards = timely::execute(timely::Config::process(workers), run)
            .map_err(|error| Error::new(format!("cannot start the workers: {error}")))?;
        let threads = guards.guards().iter().map(|handle| handle.thread().clone()).collect();
        Ok(Self {
            workers: Mutex::new(Workers { blueprints, started: 0, _guards: guards }),
            threads,
            writers: Mutex::default(),
        })
    }

    /// Starts a query whose result goes to `writer`, and not to the launch's own destination.
    pub fn start_writing(
        &self,
        launch: Launch,
        writer: Box<dyn Writer>,
        settings: &Settings,
    ) -> Result<(Arc<Query>, Pause)> {
        let (sender, orders) = flume::unbounded();
        let (query, pause) = self.start(Launch { destination: Destination::Writer(sender), ..launch }, settings)?;
        let thread = outflow::spawn(writer, orders, &query).inspect_err(|_| query.cancel())?;
        let writers = &mut self.writers.lock().0;
        writers.retain(|thread| !thread.is_finished());
        writers.push(thread);
        Ok((query, pause))
    }

    /// The query runs once its pause is dropped.
    pub fn start(&self, launch: Launch, settings: &Settings) -> Result<(Arc<Query>, Pause)> {
        let mut workers = self.workers.lock();
        workers.started += 1;
        let (query, instances) = Query::new(workers.started, launch, settings, self.threads.clone())?;
        for (sender, blueprint) in
            workers.blueprints.iter().zip(Blueprint::for_each_worker(&query, instances, self.threads.len()))
        {
            sender.send(blueprint).map_err(|_| Error::internal("a worker has died"))?;
        }
        self.threads.iter().for_each(Thread::unpark);
        Ok((query.clone(), Pause(query, None)))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.workers.lock().blueprints.clear();
        self.threads.iter().for_each(Thread::unpark);
    }
}

/// A worker's life: it sleeps unless a message, a timer or a query's waker gives it work.
fn work(worker: &mut Worker, blueprints: &flume::Receiver<Blueprint>) {
    let mut running: Vec<Running> = Vec::new();
    loop {
        let is_closing = blueprints.is_disconnected();
        running.extend(blueprints.try_iter().map(|blueprint| blueprint.build(worker)));
        if is_closing {
            running.iter().for_each(Running::cancel);
            if !worker.has_dataflows() {
                return;
            }
        }
        running.retain(Running::activate_if_woken);
        worker.step_or_park(None);
    }
}
