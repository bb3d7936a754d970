//! The threads of one timely computation, and the dataflows that they are given to build.

use std::sync::Arc;
use std::thread::Thread;

use parking_lot::Mutex;
use timely::communication::{AllocatorBuilder, WorkerGuards};
use timely::worker::Worker;

use super::query::Query;
use super::render::{Blueprint, Running};
use crate::common::error::{Error, Result};
use crate::exec::Instance;

/// Deep expressions are evaluated by recursion. Untouched stack costs no memory.
pub(super) const STACK_BYTES: usize = 128 << 20;

pub(super) struct Workers {
    pub threads: Vec<Thread>,
    /// Locked while a dataflow is handed out, since all workers must build them in the same order. The guards join the
    /// threads when dropped.
    blueprints: Mutex<(Vec<flume::Sender<Blueprint>>, WorkerGuards<()>)>,
}

fn cannot_start(error: String) -> Error {
    Error::new(format!("cannot start the workers: {error}"))
}

impl Workers {
    pub(super) fn in_process(count: usize) -> Result<Self> {
        Self::on(timely::CommunicationConfig::Process(count).try_build().map_err(cannot_start)?.0)
    }

    pub(super) fn on(builders: Vec<AllocatorBuilder>) -> Result<Self> {
        let (senders, receivers): (Vec<_>, Vec<_>) = builders.iter().map(|_| flume::unbounded()).unzip();
        let run = move |worker: &mut Worker| {
            let own = worker.index() % receivers.len();
            stacker::grow(STACK_BYTES, || work(worker, own, &receivers[own]));
        };
        let guards =
            timely::execute::execute_from(builders, Box::new(()), Default::default(), run).map_err(cannot_start)?;
        let threads = guards.guards().iter().map(|handle| handle.thread().clone()).collect();
        Ok(Self { threads, blueprints: Mutex::new((senders, guards)) })
    }

    /// `meanwhile` is done in the same order as the dataflows are built.
    pub(super) fn build(&self, query: &Arc<Query>, instances: Vec<Instance>, meanwhile: impl FnOnce()) -> Result<()> {
        let (senders, _) = &*self.blueprints.lock();
        meanwhile();
        for (sender, blueprint) in senders.iter().zip(Blueprint::for_each_worker(query, instances, senders.len())) {
            sender.send(blueprint).map_err(|_| Error::internal("a worker has died"))?;
        }
        self.threads.iter().for_each(Thread::unpark);
        Ok(())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.blueprints.lock().0.clear();
        self.threads.iter().for_each(Thread::unpark);
    }
}

/// A worker's life: it sleeps unless a message, a timer or a query's waker gives it work. `own` is its number in its process.
fn work(worker: &mut Worker, own: usize, blueprints: &flume::Receiver<Blueprint>) {
    let mut running: Vec<Running> = Vec::new();
    loop {
        let is_closing = blueprints.is_disconnected();
        running.extend(blueprints.try_iter().map(|blueprint| blueprint.build(worker, own)));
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
