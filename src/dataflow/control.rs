//! What a query's workers share besides data: whether it runs, how far it is, and what is in flight.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::common::error::{Error, Result};
use crate::common::memory::{Account, Held};
use crate::common::work::Work;
use crate::repr::change::{ENDED, Epoch, MAX_BATCH_BYTES};

/// Producers pause while this much of their output has not been taken.
const BUDGET_BYTES: usize = 32 << 20;
/// What a batch takes besides its values, which is most of a small one.
const BATCH_BYTES: usize = 512;

#[derive(Clone, Debug)]
pub enum Status {
    Running,
    Finished,
    Failed(Error),
    Cancelled,
}

/// Gives a query's operators a turn on every worker.
pub(super) struct Waker {
    workers: Vec<(Thread, AtomicBool)>,
}

impl Waker {
    pub(super) fn workers(&self) -> usize {
        self.workers.len()
    }

    pub(super) fn wake(&self) {
        for (thread, is_woken) in &self.workers {
            if !is_woken.swap(true, SeqCst) {
                thread.unpark();
            }
        }
    }
}

/// Counts bytes that were produced and not yet consumed.
pub(super) struct Budget {
    limit: usize,
    bytes: AtomicUsize,
    producer: Mutex<Option<Arc<Waker>>>,
    /// For a producer on another node.
    on_free: Option<Box<dyn Fn(usize) + Send + Sync>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { limit: BUDGET_BYTES, bytes: AtomicUsize::new(0), producer: Mutex::default(), on_free: None }
    }
}

impl Budget {
    pub(super) fn of(limit: usize, producer: &Arc<Waker>) -> Arc<Self> {
        Arc::new(Self { limit, producer: Mutex::new(Some(producer.clone())), ..Self::default() })
    }

    pub(super) fn telling(on_free: impl Fn(usize) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { on_free: Some(Box::new(on_free)), ..Self::default() })
    }

    pub(super) fn is_spent(&self) -> bool {
        self.bytes.load(SeqCst) > self.limit
    }

    pub(super) fn is_spent_twice(&self) -> bool {
        self.bytes.load(SeqCst) > 2 * self.limit
    }

    pub(super) fn wake_when_freed(&self, producer: &Arc<Waker>) {
        *self.producer.lock() = Some(producer.clone());
    }

    pub(super) fn lease(self: &Arc<Self>, bytes: usize) -> Lease {
        Lease { budget: self.clone(), bytes: self.charge(bytes), _held: None }
    }

    /// For a batch that may be one very large row, which then counts against the account.
    pub(super) fn counted_lease(self: &Arc<Self>, bytes: usize, account: &Account) -> Result<Lease> {
        let held = (bytes > MAX_BATCH_BYTES).then(|| account.hold(bytes));
        account.check()?;
        Ok(Lease { budget: self.clone(), bytes: self.charge(bytes), _held: held })
    }

    /// Gives what is to be freed once a batch of this size has been consumed.
    pub(super) fn charge(&self, bytes: usize) -> usize {
        self.bytes.fetch_add(bytes + BATCH_BYTES, SeqCst);
        bytes + BATCH_BYTES
    }

    pub(super) fn free(&self, bytes: usize) {
        let before = self.bytes.fetch_sub(bytes, SeqCst);
        if before > self.limit && before - bytes <= self.limit {
            self.producer.lock().iter().for_each(|producer| producer.wake());
        }
        self.on_free.iter().for_each(|on_free| on_free(bytes));
    }
}

/// Travels with a batch, and frees its share of the budget when dropped.
pub struct Lease {
    budget: Arc<Budget>,
    pub(super) bytes: usize,
    _held: Option<Held>,
}

impl Lease {
    /// Has it also count against an account.
    pub(super) fn counted(mut self, account: &Account) -> Self {
        self._held = Some(account.hold(self.bytes));
        self
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.free(self.bytes);
    }
}

pub(super) struct Control {
    pub waker: Arc<Waker>,
    pub in_flight: Arc<Budget>,
    /// Every earlier epoch has passed the sink.
    completed: AtomicU64,
    is_stopped: Arc<AtomicBool>,
    /// What a thread enters to work for the query. It is cancelled once the query stops.
    pub work: Work,
    /// Whether its operators keep their capabilities though it has stopped. A follower's do until the centre has stopped
    /// too, which would otherwise take an epoch that lacks their rows for complete.
    pub holds_on: AtomicBool,
    started: Instant,
    /// With how long the query ran, once it has stopped.
    status: Mutex<(Status, Duration)>,
    changed: Condvar,
    /// The same for tasks.
    pub advanced: Notify,
    pub listener: OnceLock<flume::Sender<()>>,
}

impl Control {
    pub(super) fn new(threads: Vec<Thread>, is_follower: bool, account: &Account) -> Self {
        let waker =
            Arc::new(Waker { workers: threads.into_iter().map(|thread| (thread, AtomicBool::new(false))).collect() });
        let in_flight = Budget::of(account.memory().share(1).min(BUDGET_BYTES), &waker);
        let is_stopped = Arc::<AtomicBool>::default();
        Self {
            waker,
            in_flight,
            completed: AtomicU64::new(0),
            work: Work::new(account.clone(), is_stopped.clone()),
            is_stopped,
            holds_on: AtomicBool::new(is_follower),
            started: Instant::now(),
            status: Mutex::new((Status::Running, Duration::ZERO)),
            changed: Condvar::new(),
            advanced: Notify::new(),
            listener: OnceLock::new(),
        }
    }

    pub(super) fn wake(&self) {
        self.waker.wake();
    }

    pub(super) fn take_wake(&self, worker: usize) -> bool {
        let is_woken = &self.waker.workers[worker].1;
        is_woken.load(SeqCst) && is_woken.swap(false, SeqCst)
    }

    pub(super) fn completed(&self) -> Epoch {
        self.completed.load(SeqCst)
    }

    /// Whether all its input has passed the sink, and only errors keep it from finishing.
    pub(super) fn has_ended(&self) -> bool {
        self.completed() == ENDED
    }

    pub(super) fn complete(&self, frontier: Epoch) {
        self.completed.store(frontier, SeqCst);
        self.notify();
    }

    /// Has the waiters look again.
    pub(super) fn notify(&self) {
        // Under the lock, so that a waiter has either not looked yet or is already asleep.
        let _status = self.status.lock();
        self.changed.notify_all();
        self.advanced.notify_waiters();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped.load(SeqCst)
    }

    /// Stops the operators, and tells whether they were running until now.
    pub(super) fn stop(&self) -> bool {
        let was_running = !self.is_stopped.swap(true, SeqCst);
        self.wake();
        was_running
    }

    /// Tells the waiters, once the query's readers know.
    pub(super) fn conclude(&self, outcome: Status) {
        *self.status.lock() = (outcome, self.started.elapsed());
        self.changed.notify_all();
        self.advanced.notify_waiters();
        self.listener.get().inspect(|listener| _ = listener.send(()));
    }

    pub(super) fn has_concluded(&self) -> bool {
        !matches!(self.status.lock().0, Status::Running)
    }

    pub(super) fn status(&self) -> (Status, Duration) {
        match self.status.lock().clone() {
            (Status::Running, _) => (Status::Running, self.started.elapsed()),
            stopped => stopped,
        }
    }

    /// Sleeps until the query stops or gets past `seen`, or at most for `timeout`.
    pub(super) fn await_change(&self, seen: Epoch, timeout: Duration) {
        let mut status = self.status.lock();
        if self.completed() == seen && matches!(status.0, Status::Running) {
            self.changed.wait_for(&mut status, timeout);
        }
    }
}
