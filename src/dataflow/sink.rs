//! Where a query's result goes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::collection::Collection;
use super::control::{Control, Lease, Status};
use super::doubled_keys::DoubledKeys;
use super::message::Message;
use super::outflow::{Order, Portions};
use super::output::Output;
use super::query::Query;
use super::render::guarded;
use super::stall::WriterBacklog;
use crate::catalog::CENTRE;
use crate::common::error::Result;
use crate::common::memory::Held;
use crate::common::work::is_long_step;
use crate::plan::{Operation, Plan};
use crate::repr::change::{ChangeBatch, ENDED, Epoch};

/// So much of a join's epoch waits for the epoch's end, and thus for its errors, before a writer is given any.
const STREAMED_FROM_BYTES: usize = 32 << 20;

pub enum Destination {
    Client(flume::Sender<Event>),
    View(Arc<Collection>),
    Writer(flume::Sender<Order>),
    Blackhole,
}

pub enum Event {
    /// The query slows down while too many of these are held.
    Changes(ChangeBatch, Option<Arc<Lease>>, Held),
    End(Status),
}

pub(super) struct Sink {
    destination: Destination,
    /// If it is a view's or a sink's.
    pub output: OnceLock<Output>,
    pub backlog: WriterBacklog,
    /// If its writer's keys may be doubled for a while.
    pub doubled_keys: OnceLock<DoubledKeys>,
    /// Whether a writer is given a large epoch's changes as they come. A join's epoch can be of any size, and has no
    /// order to keep.
    is_streamed: bool,
    /// The last epoch that such a writer had changes for, and their size.
    streamed: Mutex<(Epoch, usize)>,
    /// The last epoch that it has had a part of, until that is complete.
    partial: Mutex<Option<Epoch>>,
    /// Other changes for a view or a writer wait here for their epoch to be complete.
    unpublished: Mutex<BTreeMap<Epoch, Vec<(ChangeBatch, Held)>>>,
    /// The LIMIT at which a sink has all its rows, though its input may go on.
    limit: Option<u64>,
    /// The furthest frontier that a worker has seen, and the one before which the epochs have been completed.
    frontier: AtomicU64,
    completed: AtomicU64,
    /// Set by the one thread that is completing epochs.
    is_completing: AtomicBool,
    result_rows: AtomicI64,
    last_commit: AtomicU64,
}

impl Sink {
    pub(super) fn new(destination: Destination, plan: &Plan, control: &Control) -> Self {
        if let Destination::View(collection) = &destination {
            collection.backlog.wake_when_freed(&control.waker);
        }
        let mut last = plan
            .nodes
            .iter()
            .rev()
            .map(|node| &node.operation)
            .skip_while(|operation| matches!(operation, Operation::Project(_)));
        let limit = match (last.next(), &destination) {
            (Some(Operation::Limit { fetch, .. }), Destination::Writer(_) | Destination::Blackhole)
                if !control.holds_on.load(SeqCst) =>
            {
                *fetch
            }
            _ => None,
        };
        Self {
            destination,
            limit,
            output: OnceLock::new(),
            backlog: WriterBacklog::default(),
            doubled_keys: OnceLock::new(),
            streamed: Mutex::default(),
            partial: Mutex::default(),
            is_streamed: !plan.retracts()
                && plan
                    .nodes
                    .iter()
                    .any(|node| matches!(node.operation, Operation::MultiJoin(_) | Operation::MeshJoin(_))),
            unpublished: Mutex::default(),
            frontier: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            is_completing: AtomicBool::new(false),
            result_rows: AtomicI64::new(0),
            last_commit: AtomicU64::new(0),
        }
    }

    pub(super) fn collection(&self) -> Option<&Arc<Collection>> {
        match &self.destination {
            Destination::View(collection) => Some(collection),
            _ => None,
        }
    }

    pub(super) fn has_client(&self) -> bool {
        matches!(self.destination, Destination::Client(_))
    }

    pub(super) fn has_writer(&self) -> bool {
        matches!(self.destination, Destination::Writer(_))
    }

    pub(super) fn write(&self, query: &Query, changes: Vec<ChangeBatch>) {
        if let Destination::Writer(orders) = &self.destination
            && !changes.is_empty()
        {
            self.backlog.add(query.control.in_flight.lease(changes.iter().map(ChangeBatch::bytes).sum()));
            let _ = orders.send(Order::Write(changes));
        }
    }

    pub(super) fn release(&self, portions: Portions) {
        if let Destination::Writer(orders) = &self.destination {
            let _ = orders.send(Order::Release(portions));
        }
    }

    pub(super) fn result_rows(&self) -> i64 {
        self.result_rows.load(SeqCst)
    }

    pub(super) fn count_from(&self, result_rows: i64) {
        self.result_rows.store(result_rows, SeqCst);
    }

    pub(super) fn seal(&self, then: Box<dyn FnOnce() + Send>) {
        match &self.destination {
            Destination::Writer(orders) => drop(orders.send(Order::Seal(then))),
            _ => then(),
        }
    }

    pub(super) fn last_commit(&self) -> u64 {
        self.last_commit.load(SeqCst)
    }

    pub(super) fn accept(&self, epoch: Epoch, message: Message, query: &Arc<Query>) -> Result<()> {
        let output = self.output.get();
        // It has been resumed with nothing left to do, and its operators have no state to go by.
        if output.is_some_and(Output::has_ended) {
            return Ok(());
        }
        let rows = message.changes.net_rows();
        match &self.destination {
            Destination::Client(events) => {
                let held = query.account.hold_in_flight(message.changes.bytes());
                // A client that has gone has also cancelled the query.
                let _ = events.send(Event::Changes(message.changes, message.lease, held));
            }
            Destination::View(_) | Destination::Writer(_) => {
                let bytes = message.changes.bytes();
                self.unpublished.lock().entry(epoch).or_default().push((message.changes, query.account.hold(bytes)));
                if let Some(output) = output.filter(|_| self.streams(epoch, bytes, query)) {
                    self.note_partial(|partial| partial.max(Some(epoch)));
                    let waiting = self.unpublished.lock().remove(&epoch).unwrap_or_default();
                    output.pass_on_early(query, waiting.into_iter().map(|(changes, _)| changes).collect())?;
                }
            }
            Destination::Blackhole => {}
        }
        // Last, so that a sink which has counted its LIMIT has also passed the rows on.
        self.result_rows.fetch_add(rows, SeqCst);
        Ok(())
    }

    fn note_partial(&self, change: impl FnOnce(Option<Epoch>) -> Option<Epoch>) {
        let partial = &mut *self.partial.lock();
        let before = std::mem::replace(partial, change(*partial));
        if let Destination::Writer(orders) = &self.destination
            && before.is_some() != partial.is_some()
        {
            let _ = orders.send(Order::WithinEpoch(partial.is_some()));
        }
    }

    /// Whether an epoch, with so many more bytes, is passed on before it is complete.
    fn streams(&self, epoch: Epoch, bytes: usize, query: &Query) -> bool {
        if !self.is_streamed || !self.has_writer() {
            return false;
        }
        let mut streamed = self.streamed.lock();
        *streamed = (epoch, bytes + if streamed.0 == epoch { streamed.1 } else { 0 });
        streamed.1 > STREAMED_FROM_BYTES.min(query.account.memory().share(1))
    }

    /// Has the epochs before `frontier` completed: by the thread that is at it already, or by this one, or by one of the
    /// pool if a view must take in so much that other queries would miss this worker.
    pub(super) fn advance(&self, query: &Arc<Query>, frontier: Epoch) -> Result<()> {
        self.frontier.fetch_max(frontier, SeqCst);
        while self.completed.load(SeqCst) < self.frontier.load(SeqCst) && !self.is_completing.swap(true, SeqCst) {
            let frontier = self.frontier.load(SeqCst);
            if self.takes_long_before(query, frontier) {
                let query = query.clone();
                let complete = move || {
                    guarded(&query, || query.sink.complete(&query, frontier));
                    guarded(&query, || query.sink.advance(&query, frontier));
                };
                crate::common::io::runtime()?.spawn_blocking(complete);
                return Ok(());
            }
            self.complete(query, frontier)?;
        }
        Ok(())
    }

    fn takes_long_before(&self, query: &Query, frontier: Epoch) -> bool {
        if is_long_step(query.errors.rows_before(frontier), 0) {
            return true;
        }
        if self.collection().is_none() && !self.output.get().is_some_and(Output::looks_at_rows) {
            return false;
        }
        let unpublished = self.unpublished.lock();
        let batches = || unpublished.range(..frontier).flat_map(|(_, batches)| batches);
        let rows: usize = batches().map(|(changes, _)| changes.len()).sum();
        rows > 0 && is_long_step(rows, batches().map(|(_, held)| held.bytes()).sum())
    }

    /// The caller has set `is_completing`. It stays set after an error, which stops the query.
    fn complete(&self, query: &Arc<Query>, frontier: Epoch) -> Result<()> {
        if self.completed.fetch_max(frontier, SeqCst) < frontier {
            self.pass_on(query, frontier)?;
        }
        self.is_completing.store(false, SeqCst);
        Ok(())
    }

    fn pass_on(&self, query: &Arc<Query>, frontier: Epoch) -> Result<()> {
        let commits: BTreeMap<Epoch, u64> = query.scheduler.lock().take_commits_before(frontier).into_iter().collect();
        if let Some(output) = self.output.get() {
            let mut complete: BTreeMap<_, _> = self.unpublished.lock().extract_if(..frontier, |_, _| true).collect();
            let with_errors = [query.errors.epochs_before(frontier), output.inheriting_epochs(frontier)].concat();
            // A view's watermark moves even in epochs that give no rows.
            let last = query.plan.result_time.as_ref().map(|_| frontier - 1);
            for epoch in commits.keys().copied().chain(with_errors).chain(last) {
                complete.entry(epoch).or_default();
            }
            for (epoch, batches) in complete {
                let (mut changes, _held): (Vec<ChangeBatch>, Vec<Held>) = batches.into_iter().unzip();
                changes.sort_by_key(|changes| changes.sequence);
                output.pass_on(query, epoch, changes, commits.get(&epoch).copied())?;
            }
            self.doubled_keys.get().map_or(Ok(()), |doubled| doubled.review(query))?;
            self.note_partial(|partial| partial.filter(|&epoch| epoch >= frontier));
            if frontier == ENDED {
                output.end(query)?;
            }
        }
        query.account.check()?;
        query.warn_of_lost_deletes();
        commits.values().for_each(|&commit| _ = self.last_commit.fetch_max(commit, SeqCst));
        if !self.finish_if_done(query, frontier == ENDED) {
            query.control.complete(frontier);
            if !query.scheduler.lock().is_idle_at(frontier) {
                query.control.wake();
            }
        }
        Ok(())
    }

    /// Tells whether it does. Errors that stand keep a query running, since they can still be skipped.
    pub(super) fn finish_if_done(&self, query: &Query, has_ended: bool) -> bool {
        let is_full = self.limit.is_some_and(|limit| self.result_rows().unsigned_abs() >= limit)
            && self.unpublished.lock().is_empty();
        // A follower does not know of those, and so waits for the centre.
        let is_held =
            self.output.get().map_or(query.plan.keeps_errors && query.node() != CENTRE, |output| !output.is_settled());
        let is_done = (has_ended || is_full) && !is_held;
        match &self.destination {
            _ if !is_done => {}
            Destination::Writer(orders) => _ = orders.send(Order::Close),
            _ => query.stop(Status::Finished),
        }
        is_done
    }

    pub(super) fn flush(&self) -> impl Fn(Duration) -> bool {
        let (waiter, flushed) = flume::bounded(0);
        let orders = if let Destination::Writer(orders) = &self.destination { Some(orders) } else { None };
        orders.inspect(|orders| _ = orders.send(Order::Flush(waiter)));
        move |timeout| {
            orders.is_none_or(|orders| {
                orders.is_disconnected() || flushed.recv_timeout(timeout) != Err(flume::RecvTimeoutError::Timeout)
            })
        }
    }

    pub(super) fn close(&self, status: &Status) {
        self.unpublished.lock().clear();
        if let Some(output) = self.output.get() {
            // The writer still has a few seconds, in which its fault may pass.
            if let Some(portions) = output.take_stalled() {
                self.release(portions);
            }
            output.release_memory();
        }
        match &self.destination {
            Destination::Client(events) => _ = events.send(Event::End(status.clone())),
            Destination::View(collection) => collection.close(status),
            Destination::Writer(orders) => _ = orders.send(Order::Close),
            Destination::Blackhole => {}
        }
    }
}
