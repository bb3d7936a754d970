//! Takes slow work off a worker, so that other queries go on.
//!
//! An operator's turn is short unless its expressions are slow, which shows only once it has the rows. It then gives
//! the turn up, and has it done on a thread of its own. Each operator has at most one such thread on each worker.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use timely::scheduling::Activator;

use super::query::Query;
use super::workers::STACK_BYTES;
use crate::common::error::Result;
use crate::common::thread::{catching_panics, spawn_thread};
use crate::exec::Outlet;
use crate::plan::NodeId;
use crate::repr::change::{ChangeBatch, Epoch, MAX_BATCH_BYTES};

/// How long an operator works aside before its output is passed on.
const TURN: Duration = Duration::from_millis(50);

/// Work on another thread. Dropping it waits for nothing: the thread ends when it sees that its query has stopped.
pub(super) struct Aside<T>(flume::Receiver<Result<T>>);

impl<T: Send + 'static> Aside<T> {
    /// The query is woken once `work` is done.
    pub(super) fn start(query: &Arc<Query>, work: impl FnOnce(&Query) -> Result<T> + Send + 'static) -> Result<Self> {
        let (sender, receiver) = flume::bounded(1);
        let query = query.clone();
        spawn_thread("slow work", move || {
            let work = || query.control.work.enter(|| catching_panics(|| work(&query)));
            if sender.send(stacker::grow(STACK_BYTES, work)).is_ok() {
                query.control.wake();
            }
        })?;
        Ok(Self(receiver))
    }

    pub(super) fn outcome(&self) -> Result<Option<T>> {
        self.0.try_recv().ok().transpose()
    }
}

/// The operators of one dataflow that want a turn when their query is next woken, and not at every wake.
#[derive(Clone, Default)]
pub(super) struct Sleepers(Rc<RefCell<Vec<Activator>>>);

impl Sleepers {
    pub(super) fn add(&self, activator: &Activator) {
        self.0.borrow_mut().push(activator.clone());
    }

    pub(super) fn wake(&self) {
        for activator in self.0.borrow_mut().drain(..) {
            activator.activate();
        }
    }
}

/// What a stateful operator did in a turn aside, for its worker to pass on.
#[derive(Default)]
pub(super) struct Deferred {
    pub output: Vec<(Epoch, ChangeBatch)>,
    pub alarm: Cell<Option<Instant>>,
    /// Whether it had more to do when its time was up.
    pub was_cut_short: bool,
}

/// One turn of a stateful operator, away from its worker.
pub(super) struct TurnAside<'a> {
    query: &'a Query,
    node: NodeId,
    started: Instant,
    bytes: usize,
    pub deferred: Deferred,
}

impl<'a> TurnAside<'a> {
    pub(super) fn new(query: &'a Query, node: NodeId) -> Self {
        Self { query, node, started: Instant::now(), bytes: 0, deferred: Deferred::default() }
    }
}

impl Outlet for TurnAside<'_> {
    fn emit(&mut self, epoch: Epoch, changes: ChangeBatch) {
        self.bytes += changes.bytes();
        self.deferred.output.push((epoch, changes));
    }

    fn should_yield(&mut self) -> bool {
        self.deferred.was_cut_short = self.bytes >= MAX_BATCH_BYTES || self.started.elapsed() >= TURN;
        self.deferred.was_cut_short
    }

    fn has_room(&mut self, epoch: Epoch) -> bool {
        self.query.has_room(self.node, epoch)
    }

    fn is_cancelled(&self) -> bool {
        self.query.control.is_stopped()
    }

    fn wake_peers(&self) {
        self.query.control.wake();
    }

    fn wake_after(&self, delay: Duration) {
        let time = Instant::now() + delay;
        self.deferred.alarm.set(Some(self.deferred.alarm.get().map_or(time, |earlier| earlier.min(time))));
    }
}
